/* The fast convolutions and products against their definitions, on seeded random geometry. */
#include <math.h>

#include "base/random.h"
#include "ops/linear/linear.h"
#include "quantscope/exec.h"
#include "support/support.h"

struct geometry {
    size_t images, groups, channels, outputs; /* the last two for each group */
    int64_t in[2], kernel[2], stride[2], dilation[2], pads[4];
};

static int64_t pick(uint64_t *state, const int64_t *choices, size_t count)
{
    return choices[qs_random_next(state) % count];
}

/* The three kinds lean towards the patch, depthwise and Winograd methods. */
static struct geometry random_geometry(uint64_t *state, int kind)
{
    struct geometry g = {
        .images = (size_t)pick(state, LIST(int64_t, 1, 2, 3)),
        .groups = (size_t)pick(state, LIST(int64_t, 1, 1, 2, 3)),
        .channels = (size_t)pick(state, LIST(int64_t, 1, 3, 8, 35)),
        .outputs = (size_t)pick(state, LIST(int64_t, 1, 2, 9, 70)),
    };

    for (int axis = 0; axis < 2; axis++) {
        g.in[axis] = pick(state, LIST(int64_t, 9, 10, 12, 15));
        g.kernel[axis] = kind == 2 ? 3 : pick(state, LIST(int64_t, 1, 1, 2, 3, 5));
        g.stride[axis] = kind == 2 ? 1 : pick(state, LIST(int64_t, 1, 1, 2, 3));
        g.dilation[axis] = kind == 2 ? 1 : pick(state, LIST(int64_t, 1, 1, 2));
        g.pads[axis] = pick(state, LIST(int64_t, 0, 0, 1, 2));
        g.pads[axis + 2] = pick(state, LIST(int64_t, 0, 0, 1, 3));
    }
    if (kind == 1) {
        g.groups = (size_t)pick(state, LIST(int64_t, 3, 8, 12, 16, 40));
        g.channels = g.outputs = 1;
    } else if (kind == 2) {
        g.groups = 1;
        g.channels = (size_t)pick(state, LIST(int64_t, 16, 24, 33));
        g.outputs = (size_t)pick(state, LIST(int64_t, 16, 20, 70));
    }
    return g;
}

static float *at(const struct qs_tensor *t, size_t n, size_t c, int64_t y, int64_t x)
{
    const size_t *dim = t->shape.dim;

    if (y < 0 || y >= (int64_t)dim[2] || x < 0 || x >= (int64_t)dim[3])
        return nullptr;
    return (float *)t->data + ((n * dim[1] + c) * dim[2] + (size_t)y) * dim[3] + (size_t)x;
}

/* One filter between one pair of planes. The window slides over the input of a Conv, and over the
 * output of a ConvTranspose. */
static void add_plane(const struct geometry *g, bool transposed, const float *filter,
                      const struct qs_tensor *x, size_t c, struct qs_tensor *y, size_t m, size_t n)
{
    const struct qs_shape *steps = transposed ? &x->shape : &y->shape;

    for (int64_t p = 0; p < (int64_t)(steps->dim[2] * steps->dim[3]); p++) {
        int64_t row = p / (int64_t)steps->dim[3];
        int64_t column = p % (int64_t)steps->dim[3];

        for (int64_t tap = 0; tap < g->kernel[0] * g->kernel[1]; tap++) {
            int64_t i = row * g->stride[0] + tap / g->kernel[1] * g->dilation[0] - g->pads[0];
            int64_t j = column * g->stride[1] + tap % g->kernel[1] * g->dilation[1] - g->pads[1];
            float *from = transposed ? at(x, n, c, row, column) : at(x, n, c, i, j);
            float *to = transposed ? at(y, n, m, i, j) : at(y, n, m, row, column);

            if (from && to)
                *to += *from * filter[tap];
        }
    }
}

static struct qs_tensor *by_definition(const struct geometry *g, bool transposed,
                                       const struct qs_tensor *const *in)
{
    struct qs_shape shape = {4, {g->images, g->groups * g->outputs}};

    for (int axis = 0; axis < 2; axis++) {
        int64_t spare =
            (g->kernel[axis] - 1) * g->dilation[axis] - g->pads[axis] - g->pads[axis + 2];

        shape.dim[2 + axis] =
            1 + (size_t)(transposed ? (g->in[axis] - 1) * g->stride[axis] + spare
                                    : (g->in[axis] - 1 - spare) / g->stride[axis]);
    }
    struct qs_tensor *y = qs_tensor_new(QS_FLOAT, &shape, &test_error);
    for (size_t i = 0; i < qs_tensor_count(y); i++)
        ((float *)y->data)[i] =
            (float)qs_tensor_get(in[2], i / (shape.dim[2] * shape.dim[3]) % shape.dim[1]);
    for (size_t n = 0; n < g->images; n++) {
        for (size_t m = 0; m < shape.dim[1]; m++) {
            for (size_t k = 0; k < g->channels; k++) {
                size_t c = m / g->outputs * g->channels + k;
                const float *filter =
                    transposed ? at(in[1], c, m % g->outputs, 0, 0) : at(in[1], m, k, 0, 0);

                add_plane(g, transposed, filter, in[0], c, y, m, n);
            }
        }
    }
    return y;
}

/* The rows view and `gather` must reproduce the op, since all rounding is built on them. */
static void check_rows(const struct qs_node *node, const struct qs_tensor *const *in,
                       struct qs_tensor *y)
{
    g_autoptr(qs_tensor) x = qs_tensor_copy(in[0], &test_error);
    size_t plane = y->shape.dim[2] * y->shape.dim[3];
    size_t positions[] = {0, plane / 2, y->shape.dim[0] * plane - 1};
    g_autofree float *matrix = g_new(float, qs_tensor_count(in[1]));
    struct qs_rows rows;

    assert_true(node->op->linear->rows(node, &in[1]->shape, &rows));
    size_t width = qs_rows_width(&rows);
    g_autofree float *patches = g_new(float, 3 * rows.groups * width);
    x->channels_last = true;
    qs_tensor_assign(x, in[0]);
    qs_rows_pack(&rows, in[1]->data, matrix, sizeof(float));
    node->op->linear->gather(&(struct qs_call){.node = node,
                                               .in = (const struct qs_tensor *[]){x, in[1], in[2]},
                                               .out = &y},
                             positions, 3, patches);
    for (size_t i = 0; i < 3; i++) {
        for (size_t row = 0; row < qs_rows_count(&rows); row++) {
            double sum = qs_tensor_get(in[2], row);

            for (size_t k = 0; k < width; k++)
                sum += matrix[row * width + k] *
                       patches[(i * rows.groups + row / rows.outputs) * width + k];
            assert_near(sum, at(y, positions[i] / plane, row, 0, 0)[positions[i] % plane], 1e-3);
        }
    }
}

static void check_convolution(const struct geometry *g, bool transposed, uint64_t seed)
{
    g_autoptr(qs_graph) graph = qs_graph_new("conv");
    size_t height = (size_t)g->kernel[0];
    size_t width = (size_t)g->kernel[1];
    g_autoptr(qs_tensor) x = test_random(
        SHAPE(g->images, g->groups * g->channels, (size_t)g->in[0], (size_t)g->in[1]), 1, seed);
    g_autoptr(qs_tensor) weight =
        test_random(transposed ? SHAPE(g->groups * g->channels, g->outputs, height, width)
                               : SHAPE(g->groups * g->outputs, g->channels, height, width),
                    1, seed + 1);
    g_autoptr(qs_tensor) bias = test_random(SHAPE(g->groups * g->outputs), 1, seed + 2);
    const struct qs_tensor *in[] = {x, weight, bias};
    g_autoptr(qs_tensor) expected = by_definition(g, transposed, in);
    g_autoptr(qs_tensor) actual = nullptr;

    test_node(graph, "y", transposed ? &qs_op_conv_transpose : &qs_op_conv, LIST(int, 0, 0, 0));
    struct qs_node *node = test_last_node(graph);
    qs_attr_set_int(node, "group", (int64_t)g->groups);
    qs_attr_set_ints(node, "strides", g->stride, 2);
    qs_attr_set_ints(node, "dilations", g->dilation, 2);
    qs_attr_set_ints(node, "pads", g->pads, 4);
    assert_ok(qs_node_evaluate(node, in, &actual, &test_error) == 0);
    assert_true(test_sqnr(expected, actual) > 100);
    check_rows(node, in, expected);
}

static void convolutions_match_their_definition(void **)
{
    uint64_t random = 1;

    for (int i = 0; i < 120; i++) {
        struct geometry g = random_geometry(&random, i % 3);

        check_convolution(&g, i % 4 == 3, random);
    }
}

static void deep_products_match_their_definition(void **)
{
    const size_t rows = 131;
    const size_t depth = 600;
    const size_t width = 70;
    g_autoptr(qs_graph) graph = qs_graph_new("product");
    g_autoptr(qs_tensor) a = test_random(SHAPE(1, rows, depth), 1, 1);
    g_autoptr(qs_tensor) b = test_random(SHAPE(depth, width), 1, 2);
    g_autoptr(qs_tensor) bias = test_random(SHAPE(width), 1, 3);
    g_autoptr(qs_tensor) expected = qs_tensor_new(QS_FLOAT, SHAPE(1, rows, width), &test_error);
    g_autoptr(qs_tensor) actual = nullptr;

    for (size_t i = 0; i < rows * width; i++) {
        double sum = qs_tensor_get(bias, i % width);

        for (size_t k = 0; k < depth; k++)
            sum +=
                qs_tensor_get(a, i / width * depth + k) * qs_tensor_get(b, k * width + i % width);
        ((float *)expected->data)[i] = (float)sum;
    }
    test_node(graph, "y", &qs_op_matmul, LIST(int, 0, 0, 0));
    assert_ok(qs_node_evaluate(graph->nodes, (const struct qs_tensor *[]){a, b, bias}, &actual,
                               &test_error) == 0);
    assert_true(test_sqnr(expected, actual) > 110);
}

static void grids_round_ties_to_even_and_saturate(void **)
{
    /* An odd zero point must not change which neighbour is even. */
    struct qs_grid grid = {.scale = 2, .zero_point = 3, .lowest = 0, .highest = 15};
    float values[] = {1, 3, 5, -1, -3, -100, 100};
    float expected[] = {0, 4, 4, 0, -4, -6, 24};

    qs_grid_apply(&grid, values, values, G_N_ELEMENTS(values));
    for (size_t i = 0; i < G_N_ELEMENTS(values); i++)
        assert_true(values[i] == expected[i]);
}

static void a_wrong_shape_names_the_node(void **)
{
    g_autoptr(qs_graph) graph = qs_graph_new("conv");
    g_autoptr(qs_tensor) x = test_random(SHAPE(1, 4, 8, 8), 1, 1);
    g_autoptr(qs_tensor) weight = test_random(SHAPE(2, 3, 3, 3), 1, 2);
    struct qs_tensor *y = nullptr;

    test_node(graph, "stem", &qs_op_conv, LIST(int, 0, 0));
    assert_int_equal(
        qs_node_evaluate(graph->nodes, (const struct qs_tensor *[]){x, weight}, &y, &test_error),
        -1);
    assert_mentions(test_error.message, "'stem' (Conv): the input [1, 4, 8, 8] does not fit");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(convolutions_match_their_definition),
        cmocka_unit_test(deep_products_match_their_definition),
        cmocka_unit_test(grids_round_ties_to_even_and_saturate),
        cmocka_unit_test(a_wrong_shape_names_the_node),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
