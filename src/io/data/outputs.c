/* A model's outputs, streamed to HDF5. One that differs in shape between samples becomes a group,
 * so outputs that may do so wait in a temporary file until the last has been seen. */
#include <string.h>

#include "base/memory.h"
#include "io/atomic.h"
#include "io/file.h"
#include "io/hdf5/writer.h"
#include "quantscope/dataset.h"

struct output {
    char *name, *path;
    struct qs_shape sample; /* the latest one's shape; rank 0 at first */
    bool varies, is_named;
};

/* One output of one batch. */
struct piece {
    size_t output, first, count, bytes;
    enum qs_element element;
    struct qs_shape shape;
};

struct qs_output_writer {
    struct qs_h5_writer *file;
    const struct qs_source *source;
    struct qs_atomic *spool; /* pieces, each followed by its data; or nullptr */
    size_t spooled;          /* bytes */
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

/* Whether only a run can show that an output keeps one shape. */
static bool may_vary(const struct qs_graph *model, const struct qs_source *source)
{
    for (size_t i = 0; i < model->output_count; i++) {
        const struct qs_shape *shape = &model->outputs[i].shape;

        if (shape->rank < 0)
            return true;
        for (int axis = 1; axis < shape->rank; axis++)
            if (shape->dim[axis] == QS_DYNAMIC)
                return true;
    }
    return source->own_shapes != nullptr;
}

struct qs_output_writer *qs_output_writer_new(const char *path, const struct qs_graph *model,
                                              const struct qs_source *source, struct qs_error *err)
{
    g_autoptr(GHashTable) taken = g_hash_table_new(g_str_hash, g_str_equal);
    struct qs_output_writer *writer =
        g_malloc0(sizeof *writer + model->output_count * sizeof *writer->outputs);

    writer->count = model->output_count;
    writer->source = source;
    for (size_t i = 0; i < writer->count; i++) {
        writer->outputs[i].name = g_strdup(model->values[model->outputs[i].value].name);
        writer->outputs[i].path = dataset_path(writer->outputs[i].name, taken);
    }
    writer->file = qs_h5_create(path, err);
    if (writer->file && (!may_vary(model, source) || (writer->spool = qs_atomic_begin(path, err))))
        return writer;
    qs_output_writer_free(writer);
    return nullptr;
}

/* Notes whether the pieces so far still make one array. */
static void compare_shape(struct output *output, const struct piece *piece, bool own_shapes)
{
    struct qs_shape sample = piece->shape;

    /* Between samples of one shape, a varying axis 0 is a list, as of detections, to be joined. */
    sample.dim[0] = own_shapes ? sample.dim[0] / piece->count : 1;
    output->varies |= output->sample.rank && !qs_shape_equal(&sample, &output->sample);
    output->sample = sample;
}

static void put_samples(struct qs_output_writer *writer, const struct output *output,
                        const struct piece *piece, const char *data)
{
    const struct qs_source *source = writer->source;
    struct qs_shape shape = piece->shape;
    size_t count = shape.dim[0] % piece->count ? 1 : piece->count;

    shape.dim[0] /= count;
    for (size_t sample = piece->first; sample < piece->first + count; sample++) {
        g_autofree char *path = g_strdup_printf("%s/%zu", output->path, sample);

        qs_h5_put_array(writer->file, path, piece->element, &shape, data);
        if (source->names)
            qs_h5_set_text(writer->file, path, "sample",
                           source->names[source->numbers ? source->numbers[sample] : sample]);
        data += piece->bytes / count;
    }
}

static int put_piece(struct qs_output_writer *writer, const struct piece *piece, const void *data,
                     struct qs_error *err)
{
    struct output *output = &writer->outputs[piece->output];

    if (output->varies)
        put_samples(writer, output, piece, data);
    else
        qs_h5_append(writer->file, output->path, piece->element, &piece->shape, data);
    if (!output->is_named)
        qs_h5_set_text(writer->file, output->path, "name", output->name);
    output->is_named = true;
    return qs_h5_check(writer->file, err);
}

static int add_piece(struct qs_output_writer *writer, const struct piece *piece, const void *data,
                     struct qs_error *err)
{
    struct output *output = &writer->outputs[piece->output];

    compare_shape(output, piece, writer->source->own_shapes);
    if (writer->spool) {
        writer->spooled += sizeof *piece + piece->bytes;
        if (qs_atomic_append(writer->spool, piece, sizeof *piece, err) < 0)
            return -1;
        return qs_atomic_append(writer->spool, data, piece->bytes, err);
    }
    if (output->varies)
        return qs_error_set(err,
                            "the output '%s' changes its shape to %s at sample %zu, though the "
                            "model declares it fixed",
                            output->name, qs_shape_text(&piece->shape).text, piece->first);
    return put_piece(writer, piece, data, err);
}

int qs_output_writer_add(void *writer, size_t first, size_t count,
                         const struct qs_tensor *const *outputs, struct qs_error *err)
{
    struct qs_output_writer *self = writer;

    for (size_t i = 0; i < self->count; i++) {
        const struct qs_tensor *tensor = outputs[i];
        struct piece piece = {
            .output = i,
            .first = first,
            .count = count,
            .bytes = qs_tensor_bytes(tensor),
            .element = qs_element_of(tensor->dtype),
            .shape = tensor->shape.rank ? tensor->shape : (struct qs_shape){1, {1}},
        };

        if (add_piece(self, &piece, tensor->data, err) < 0)
            return -1;
    }
    return 0;
}

int qs_output_writer_finish(struct qs_output_writer *writer, struct qs_error *err)
{
    struct piece piece;

    for (size_t at = 0; at < writer->spooled; at += sizeof piece + piece.bytes) {
        if (qs_file_read(writer->spool->fd, &piece, sizeof piece, at, err) < 0)
            return -1;
        g_autofree void *data = qs_alloc(piece.bytes, 1, err);
        if (!data ||
            qs_file_read(writer->spool->fd, data, piece.bytes, at + sizeof piece, err) < 0 ||
            put_piece(writer, &piece, data, err) < 0)
            return -1;
    }
    return qs_h5_finish(writer->file, err);
}

void qs_output_writer_free(struct qs_output_writer *writer)
{
    if (!writer)
        return;
    qs_atomic_free(writer->spool);
    qs_h5_writer_free(writer->file);
    for (size_t i = 0; i < writer->count; i++) {
        g_free(writer->outputs[i].name);
        g_free(writer->outputs[i].path);
    }
    g_free(writer);
}
