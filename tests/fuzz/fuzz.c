#include "fuzz/fuzz.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/random.h"
#include "quantscope/exec.h"
#include "quantscope/model.h"
#include "quantscope/quantized.h"

constexpr size_t LARGEST_BLOCK = (size_t)1 << 20;
constexpr int OPEN_SIZE = 2; /* of a dynamic axis */

int __real_posix_memalign(void **block, size_t alignment, size_t size);

/* qs_alloc comes here. A small machine keeps valid but huge models from passing for hangs, and
 * has every path of a failed allocation taken. */
int __wrap_posix_memalign(void **block, size_t alignment, size_t size)
{
    return size > LARGEST_BLOCK ? ENOMEM : __real_posix_memalign(block, alignment, size);
}

static void remove_file(void)
{
    remove(fuzz_path());
}

const char *fuzz_path(void)
{
    static char *path;

    if (!path) {
        close(g_file_open_tmp("quantscope-fuzz-XXXXXX", &path, nullptr));
        atexit(remove_file);
    }
    return path;
}

void fuzz_write(const void *data, size_t size)
{
    if (!g_file_set_contents_full(fuzz_path(), data, (gssize)size, G_FILE_SET_CONTENTS_CONSISTENT,
                                  0600, nullptr))
        g_error("cannot write %s", fuzz_path());
}

zip_t *fuzz_zip_begin(void)
{
    return zip_open(fuzz_path(), ZIP_CREATE | ZIP_TRUNCATE, nullptr);
}

void fuzz_zip_add(zip_t *zip, const char *name, const void *data, size_t size)
{
    zip_int64_t index = zip_file_add(zip, name, zip_source_buffer(zip, data, size, 0), 0);

    zip_set_file_compression(zip, (zip_uint64_t)index, ZIP_CM_STORE, 0);
}

void fuzz_check_refusal(const struct qs_error *err)
{
    const char *file = strstr(err->message, fuzz_path());

    if (!file || strlen(file) <= strlen(fuzz_path()) + strlen(": ")) {
        fprintf(stderr, "ERROR: the message lacks the file or the cause: '%s'\n", err->message);
        abort();
    }
}

void fuzz_run_zeros(const struct qs_graph *graph, const struct qs_shape *shapes)
{
    size_t count = graph->input_count + graph->output_count;
    g_autofree struct qs_tensor **tensors = g_new0(struct qs_tensor *, count + 1);
    struct qs_error err = {};
    size_t made = 0;

    while (made < graph->input_count &&
           (tensors[made] = qs_tensor_new(graph->inputs[made].dtype, &shapes[made], &err)))
        made++;
    if (made == graph->input_count &&
        qs_graph_evaluate(graph, (const struct qs_tensor *const *)tensors, tensors + made, &err) ==
            0)
        made = count;
    for (size_t i = 0; i < made; i++)
        qs_tensor_free(tensors[i]);
}

static struct qs_shape sample_shape(const struct qs_port *port)
{
    struct qs_shape shape = port->shape;

    if (shape.rank < 0)
        return (struct qs_shape){2, {1, OPEN_SIZE}};
    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] == QS_DYNAMIC)
            shape.dim[axis] = axis == 0 ? 1 : OPEN_SIZE;
    return shape;
}

void fuzz_model(void)
{
    struct qs_error err = {};
    struct qs_graph *graph = qs_model_read(fuzz_path(), &err);

    if (!graph) {
        fuzz_check_refusal(&err);
        return;
    }
    g_autofree struct qs_shape *shapes = g_new0(struct qs_shape, graph->input_count + 1);
    for (size_t i = 0; i < graph->input_count; i++)
        shapes[i] = sample_shape(&graph->inputs[i]);
    fuzz_run_zeros(graph, shapes);
    qs_quantized_free(qs_quantized_new(graph, shapes, &err));
}

size_t fuzz_below(uint64_t *random, size_t bound)
{
    return qs_random_next(random) % bound;
}

int64_t fuzz_integer(uint64_t *random, int64_t old)
{
    uint64_t nudge = fuzz_below(random, 3) - 1;
    uint64_t power = (uint64_t)1 << fuzz_below(random, 64);

    switch (fuzz_below(random, 8)) {
    case 0:
        return (int64_t)((uint64_t)old + nudge);
    case 1:
        return (int64_t)(power + nudge);
    case 2:
        return (int64_t)(nudge - power);
    case 3:
        return (int64_t)((uint64_t)INT64_MAX + nudge);
    case 4:
        return 0;
    default:
        return (int64_t)fuzz_below(random, 14) - 4;
    }
}

const char *fuzz_op_name(uint64_t *random)
{
    size_t count = 1;

    while (qs_ops[count])
        count++;
    return qs_ops[fuzz_below(random, count)]->name;
}
