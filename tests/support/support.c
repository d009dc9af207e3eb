#include "support/support.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/random.h"

struct qs_error test_error;

void test_check(bool ok, const char *text, const char *file, int line)
{
    if (!ok) {
        print_error("%s failed: %s\n", text, test_error.message);
        _fail(file, line);
    }
}

void test_near(double a, double b, double tolerance, const char *file, int line)
{
    if (!(a == b || fabs(a - b) <= tolerance)) {
        print_error("%.9g is not within %g of %.9g\n", a, tolerance, b);
        _fail(file, line);
    }
}

void test_mentions(const char *text, const char *part, const char *file, int line)
{
    if (!strstr(text, part)) {
        print_error("\"%s\" does not mention \"%s\"\n", text, part);
        _fail(file, line);
    }
}

char *test_shared_path(const char *relative)
{
    const char *folder = getenv("QS_SHARED");

    if (!folder || !*folder)
        skip();
    return g_build_filename(folder, relative, nullptr);
}

double test_normal(uint64_t *state)
{
    double radius = sqrt(-2 * log(1 - qs_random_uniform(state)));

    return radius * cos(2 * G_PI * qs_random_uniform(state));
}

struct qs_tensor *test_random(const struct qs_shape *shape, double deviation, uint64_t seed)
{
    struct qs_tensor *tensor = qs_tensor_new(QS_FLOAT, shape, &test_error);
    uint64_t state = qs_random_stream(seed, 0);

    assert_ok(tensor != nullptr);
    for (size_t i = 0, count = qs_shape_count(shape); i < count; i++)
        ((float *)tensor->data)[i] = (float)(deviation * test_normal(&state));
    return tensor;
}

double test_sqnr(const struct qs_tensor *reference, const struct qs_tensor *actual)
{
    double signal = 0;
    double noise = 0;

    assert_string_equal(qs_shape_text(&actual->shape).text, qs_shape_text(&reference->shape).text);
    for (size_t i = 0, count = qs_tensor_count(reference); i < count; i++) {
        signal += pow(qs_tensor_get(reference, i), 2);
        noise += pow(qs_tensor_get(reference, i) - qs_tensor_get(actual, i), 2);
    }
    return noise == 0 ? INFINITY : 10 * log10(signal / noise);
}

int test_input(struct qs_graph *graph, const char *name, const struct qs_shape *shape)
{
    int value = qs_graph_add_value(graph, name, nullptr);

    qs_graph_add_input(graph, value, QS_FLOAT)->shape = *shape;
    return value;
}

int test_node(struct qs_graph *graph, const char *name, const struct qs_op *op, const int *inputs,
              size_t input_count)
{
    int output = qs_graph_add_value(graph, name, nullptr);

    assert_non_null(op);
    qs_graph_add_node(graph, name, op, inputs, input_count, &output, 1);
    return output;
}

struct qs_node *test_last_node(struct qs_graph *graph)
{
    return &graph->nodes[graph->node_count - 1];
}

static int read_samples(const struct qs_source *source, size_t first, size_t count,
                        struct qs_tensor *const *inputs, struct qs_error *)
{
    const struct test_source *storage = source->context;
    size_t bytes = qs_tensor_bytes(storage->samples) / storage->samples->shape.dim[0];

    memcpy(inputs[0]->data, (const char *)storage->samples->data + first * bytes, count * bytes);
    return 0;
}

const struct qs_source *test_source(struct test_source *storage, const struct qs_tensor *samples)
{
    *storage = (struct test_source){
        .source = {.count = samples->shape.dim[0],
                   .input_count = 1,
                   .shapes = &storage->shape,
                   .read = read_samples,
                   .context = storage},
        .shape = samples->shape,
        .samples = samples,
    };
    storage->shape.dim[0] = 1;
    return &storage->source;
}
