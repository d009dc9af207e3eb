/* The input is an .npz file, or .npy files end to end. Those are also tried as the members of an
 * .npz, whose checksums would otherwise keep every change from the code behind them. */
#include <string.h>

#include "fuzz/fuzz.h"
#include "quantscope/dataset.h"
#include "quantscope/model.h"

#define NPY_MAGIC "\x93NUMPY"
constexpr int MOST_READ = 4; /* samples */

const char fuzz_name[] = "arrays";

static void read_samples(const struct qs_source *source, enum qs_dtype dtype)
{
    struct qs_shape shape = source->shapes[0];
    struct qs_error err = {};

    shape.dim[0] = MIN(source->count, MOST_READ);
    g_autoptr(qs_tensor) batch = qs_tensor_new(dtype, &shape, &err);
    if (batch && source->read(source, source->count - shape.dim[0], shape.dim[0], &batch, &err) < 0)
        fuzz_check_refusal(&err);
}

static void feed(enum qs_dtype dtype, struct qs_shape shape, const struct qs_data_options *options)
{
    g_autoptr(qs_graph) model = qs_graph_new("model");
    int input = qs_graph_add_value(model, "image", nullptr);
    struct qs_error err = {};

    qs_graph_add_input(model, input, dtype)->shape = shape;
    qs_graph_add_output(model, input, dtype);
    g_autoptr(qs_dataset) dataset = qs_dataset_open(fuzz_path(), model, options, &err);
    if (dataset)
        read_samples(&dataset->source, dtype);
    else
        fuzz_check_refusal(&err);
}

static void try_file(void)
{
    struct qs_error err = {};

    json_decref(qs_file_describe(fuzz_path(), &err));
    feed(QS_FLOAT, (struct qs_shape){4, {QS_DYNAMIC, 3, QS_DYNAMIC, QS_DYNAMIC}},
         &(struct qs_data_options){.samples = 3, .scale = 0.5, .mean = {3, {1, 2, 3}}});
    feed(QS_INT64, (struct qs_shape){.rank = -1}, &(struct qs_data_options){});
}

static void write_archive(const uint8_t *data, const uint8_t *end)
{
    static const char *const names[] = {"image.npy", "labels.npy", "other.npy"};
    zip_t *zip = fuzz_zip_begin();

    for (size_t i = 0; i < G_N_ELEMENTS(names) && data < end; i++) {
        const uint8_t *next =
            memmem(data + 1, (size_t)(end - data - 1), NPY_MAGIC, strlen(NPY_MAGIC));

        next = next ? next : end;
        fuzz_zip_add(zip, names[i], data, (size_t)(next - data));
        data = next;
    }
    zip_close(zip);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_write(data, size);
    try_file();
    if (size > 0 && data[0] == (uint8_t)NPY_MAGIC[0]) {
        write_archive(data, data + size);
        try_file();
    }
    return 0;
}
