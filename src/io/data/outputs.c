/* A model's outputs, streamed to HDF5. */
#include <string.h>

#include "io/hdf5/writer.h"
#include "quantscope/dataset.h"

struct output {
    char *name, *path;
    struct qs_shape row; /* the shape so far, with an axis 0 of length 1; rank 0 at first */
};

struct qs_output_writer {
    struct qs_h5_writer *file;
    size_t count;
    struct output outputs[];
};

/* A slash would make a group, so it becomes an underscore; the attribute `name` has the original.
 */
static char *dataset_path(const char *name, GHashTable *taken)
{
    char *path =
        g_strdelimit(g_strdup(*name && strcmp(name, ".") != 0 ? name : "output"), "/", '_');

    while (g_hash_table_contains(taken, path)) {
        g_autofree char *base = path;

        path = g_strdup_printf("%s_%u", base, g_hash_table_size(taken));
    }
    g_hash_table_add(taken, path);
    return path;
}

struct qs_output_writer *qs_output_writer_new(const char *path, const struct qs_graph *model,
                                              struct qs_error *err)
{
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    struct qs_h5_writer *file = qs_h5_create(path, err);
    struct qs_output_writer *writer;

    if (!file)
        return nullptr;
    writer = g_malloc0(sizeof *writer + model->output_count * sizeof *writer->outputs);
    writer->file = file;
    writer->count = model->output_count;
    for (size_t i = 0; i < writer->count; i++) {
        writer->outputs[i].name = g_strdup(model->values[model->outputs[i].value].name);
        writer->outputs[i].path = dataset_path(writer->outputs[i].name, taken);
    }
    return writer;
}

static int add_output(struct qs_h5_writer *file, struct output *output, size_t first,
                      const struct qs_tensor *tensor, struct qs_error *err)
{
    struct qs_shape shape = tensor->shape.rank ? tensor->shape : (struct qs_shape){1, {1}};
    struct qs_shape row = shape;
    bool is_new = output->row.rank == 0;

    row.dim[0] = 1;
    if (!is_new && !qs_shape_equal(&row, &output->row))
        return qs_error_set(err,
                            "the output '%s' changes its shape from %s to %s at sample %zu, so one "
                            "dataset cannot hold it",
                            output->name, qs_shape_text(&output->row).text,
                            qs_shape_text(&row).text, first);
    output->row = row;
    qs_h5_append(file, output->path, qs_element_of(tensor->dtype), &shape, tensor->data);
    if (is_new)
        qs_h5_set_text(file, output->path, "name", output->name);
    return qs_h5_check(file, err);
}

int qs_output_writer_add(void *writer, size_t first, G_GNUC_UNUSED size_t count,
                         const struct qs_tensor *const *outputs, struct qs_error *err)
{
    struct qs_output_writer *self = writer;

    for (size_t i = 0; i < self->count; i++)
        if (add_output(self->file, &self->outputs[i], first, outputs[i], err) < 0)
            return -1;
    return 0;
}

int qs_output_writer_finish(struct qs_output_writer *writer, struct qs_error *err)
{
    return qs_h5_finish(writer->file, err);
}

void qs_output_writer_free(struct qs_output_writer *writer)
{
    if (!writer)
        return;
    qs_h5_writer_free(writer->file);
    for (size_t i = 0; i < writer->count; i++) {
        g_free(writer->outputs[i].name);
        g_free(writer->outputs[i].path);
    }
    g_free(writer);
}
