/* Each rewrite must keep the function, reach the promised form, and have nothing left to do. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "ops/common.h"
#include "ops/table.h"
#include "quantscope/exec.h"
#include "quantscope/rewrite.h"
#include "support/support.h"

#define NODE(op, ...) test_node(graph, #op, &qs_op_##op, LIST(int, __VA_ARGS__))

static int weights(struct qs_graph *graph, const struct qs_shape *shape)
{
    return qs_graph_add_value(graph, "weights", test_random(shape, 0.5, graph->value_count));
}

static int positive(struct qs_graph *graph, const struct qs_shape *shape)
{
    int value = weights(graph, shape);
    struct qs_tensor *tensor = qs_graph_constant(graph, value);

    for (size_t i = 0; i < qs_tensor_count(tensor); i++)
        qs_tensor_put(tensor, i, 0.5 + fabs(qs_tensor_get(tensor, i)));
    return value;
}

static int number(struct qs_graph *graph, float value)
{
    return qs_graph_add_value(graph, "number", qs_tensor_of(QS_FLOAT, 0, 1, &value));
}

static int integers(struct qs_graph *graph, const int64_t *values, size_t count)
{
    return qs_graph_add_value(graph, "integers", qs_tensor_of(QS_INT64, 1, count, values));
}

static int batch_norm(struct qs_graph *graph, int x, size_t channels)
{
    const struct qs_shape *shape = SHAPE(channels);

    return NODE(batch_normalization, x, weights(graph, shape), weights(graph, shape),
                weights(graph, shape), positive(graph, shape));
}

static int transpose(struct qs_graph *graph, int x, const int64_t *order, size_t count)
{
    int result = NODE(transpose, x);

    qs_attr_set_ints(test_last_node(graph), "perm", order, count);
    return result;
}

static char *ops_of(const struct qs_graph *graph)
{
    GString *text = g_string_new(nullptr);

    for (size_t i = 0; i < graph->node_count; i++)
        g_string_append_printf(text, "%s%s", i ? " " : "", graph->nodes[i].op->name);
    return g_string_free(text, false);
}

static void assert_normal_layers(const struct qs_graph *graph)
{
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct qs_node *node = &graph->nodes[i];
        const struct qs_tensor *bias = qs_graph_constant(graph, qs_node_input(node, 2));
        struct qs_rows rows;

        if (!qs_node_rows(graph, node, &rows))
            continue;
        assert_true(qs_node_input(node, 2) == QS_NONE ||
                    (bias && qs_shape_equal(&bias->shape, SHAPE(qs_rows_count(&rows)))));
        assert_true(qs_attr_float(node, "alpha", 1) == 1 && qs_attr_float(node, "beta", 1) == 1);
        assert_int_equal(qs_attr_int(node, "transA", 0), 0);
    }
}

/* Makes `result` an output and simplifies the graph, which must then consist of `ops` if given. */
static void check(struct qs_graph *graph, int result, const char *ops)
{
    g_autoptr(qs_tensor) input = test_random(&graph->inputs[0].shape, 1, 7);
    const struct qs_tensor *inputs[] = {input};
    struct qs_tensor *before[2];
    struct qs_tensor *after[2];

    qs_graph_add_output(graph, result, QS_FLOAT);
    g_autoptr(qs_graph) original = qs_graph_copy(graph);
    assert_ok(qs_graph_simplify(graph, &test_error) == 0);
    g_autofree char *once = ops_of(graph);
    assert_ok(qs_graph_simplify(graph, &test_error) == 0);
    g_autofree char *twice = ops_of(graph);
    assert_string_equal(once, ops ? ops : twice);
    assert_string_equal(once, twice);
    assert_normal_layers(graph);
    assert_ok(qs_graph_evaluate(original, inputs, before, &test_error) == 0);
    assert_ok(qs_graph_evaluate(graph, inputs, after, &test_error) == 0);
    for (size_t i = 0; i < graph->output_count; i++) {
        assert_string_equal(graph->values[graph->outputs[i].value].name,
                            original->values[original->outputs[i].value].name);
        assert_true(test_sqnr(before[i], after[i]) > 90);
        qs_tensor_free(before[i]);
        qs_tensor_free(after[i]);
    }
}

static void test_affine_chain_folds_into_grouped_layers(void **)
{
    for (int transposed = 0; transposed < 2; transposed++) {
        g_autoptr(qs_graph) graph = qs_graph_new("chain");
        int x = test_input(graph, "x", SHAPE(2, 4, 6, 6));

        x = transposed ? NODE(conv_transpose, x, weights(graph, SHAPE(4, 3, 3, 3)))
                       : NODE(conv, x, weights(graph, SHAPE(6, 2, 3, 3)));
        qs_attr_set_int(test_last_node(graph), "group", 2);
        x = NODE(sub, weights(graph, SHAPE(6, 1, 1)), batch_norm(graph, NODE(identity, x), 6));
        x = NODE(div, NODE(mul, number(graph, 3), x), positive(graph, SHAPE(1, 6, 1, 1)));
        check(graph, NODE(add, x, number(graph, 1)), transposed ? "ConvTranspose" : "Conv");
    }
}

static void test_only_exact_folds_are_made(void **)
{
    static const char *const expected[] = {"Conv Mul", "Conv Add", "Conv Div",
                                           "Conv BatchNormalization",
                                           "Conv BatchNormalization Add"};

    for (size_t kind = 0; kind < G_N_ELEMENTS(expected); kind++) {
        g_autoptr(qs_graph) graph = qs_graph_new("inexact");
        int x = NODE(conv, test_input(graph, "x", SHAPE(1, 2, 4, 4)),
                     weights(graph, SHAPE(4, 2, 1, 1)));

        if (kind == 0) /* along the width, which is as long as the channels */
            x = NODE(mul, x, weights(graph, SHAPE(4)));
        if (kind == 1) /* adds an axis */
            x = NODE(add, x, weights(graph, SHAPE(1, 1, 4, 1, 1)));
        if (kind == 2)
            x = NODE(div, number(graph, 1), x);
        if (kind == 3)
            x = batch_norm(graph, qs_graph_add_output(graph, x, QS_FLOAT)->value, 4);
        if (kind == 4)
            x = NODE(add, batch_norm(graph, x, 4), x);
        check(graph, x, expected[kind]);
    }
}

static void test_shared_constants_stay_apart(void **)
{
    g_autoptr(qs_graph) graph = qs_graph_new("shared");
    int weight = weights(graph, SHAPE(3, 3, 1, 1));
    int bias = weights(graph, SHAPE(3));
    int x =
        batch_norm(graph, NODE(conv, test_input(graph, "x", SHAPE(1, 3, 4, 4)), weight, bias), 3);

    check(graph, NODE(conv, batch_norm(graph, NODE(conv, x, weight, bias), 3), weight, bias),
          "Conv Conv Conv");
}

static void test_every_form_of_gemm(void **)
{
    const struct qs_shape biases[] = {{0, {}},     {1, {1}},    {1, {4}},
                                      {2, {1, 4}}, {2, {4, 1}}, {2, {4, 4}}};

    for (size_t form = 0; form < 16 * G_N_ELEMENTS(biases); form++) {
        g_autoptr(qs_graph) graph = qs_graph_new("gemm");
        int x = test_input(graph, "x", SHAPE(4, 4));
        int weight = weights(graph, SHAPE(4, 4));
        int bias = weights(graph, &biases[form / 16]);
        size_t layers = 0;

        x = form & 8 ? NODE(gemm, weight, x, bias) : NODE(gemm, x, weight, bias);
        qs_attr_set_int(test_last_node(graph), "transA", form & 1);
        qs_attr_set_int(test_last_node(graph), "transB", form >> 1 & 1);
        qs_attr_set_float(test_last_node(graph), "alpha", form & 4 ? 0.5F : 1);
        qs_attr_set_float(test_last_node(graph), "beta", form & 4 ? -2 : 1);
        check(graph, batch_norm(graph, x, 4), form < 64 && !(form & 9) ? "Gemm" : nullptr);
        for (size_t i = 0; i < graph->node_count; i++)
            layers += qs_node_rows(graph, &graph->nodes[i], &(struct qs_rows){});
        assert_int_equal(layers, 1);
    }
}

static void test_matmul_gets_a_bias_and_its_weight_on_the_right(void **)
{
    g_autoptr(qs_graph) graph = qs_graph_new("matmul");
    int x = NODE(matmul, test_input(graph, "x", SHAPE(2, 3, 5)), weights(graph, SHAPE(1, 5, 3)));

    x = batch_norm(graph, NODE(add, weights(graph, SHAPE(3)), x),
                   3); /* over axis 1, not the last */
    x = NODE(add, NODE(matmul, weights(graph, SHAPE(4, 3)), x), weights(graph, SHAPE(4, 1)));
    check(graph, x, "MatMul BatchNormalization Transpose MatMul Transpose");
}

static void test_first_batch_norm_leaves_its_expectations(void **)
{
    g_autoptr(qs_graph) graph = qs_graph_new("expectations");
    int x =
        NODE(conv, test_input(graph, "x", SHAPE(1, 2, 4, 4)), weights(graph, SHAPE(1, 2, 1, 1)));

    x = NODE(batch_normalization, x, number(graph, 3), number(graph, 5), number(graph, 7),
             number(graph, 4));
    x = NODE(conv, NODE(mul, x, number(graph, 2)), weights(graph, SHAPE(2, 1, 1, 1)));
    check(graph, batch_norm(graph, x, 2), "Conv Conv");
    assert_near(qs_attr_float(&graph->nodes[0], "expected_mean", 0), 10, 1e-4);
    assert_near(qs_attr_float(&graph->nodes[0], "expected_variance", 0), 36, 1e-3);
    assert_null(qs_attr_find(&graph->nodes[1], "expected_mean"));
}

static int channels_last_conv(struct qs_graph *graph, int x)
{
    x = NODE(conv, transpose(graph, x, LIST(int64_t, 0, 3, 1, 2)),
             weights(graph, SHAPE(4, 4, 1, 1)));
    return transpose(graph, x, LIST(int64_t, 0, 2, 3, 1));
}

static void test_transposes_between_layers_cancel(void **)
{
    g_autoptr(qs_graph) graph = qs_graph_new("channels last");
    int x = channels_last_conv(graph, test_input(graph, "x", SHAPE(2, 5, 6, 4)));

    x = NODE(relu, NODE(add, x, weights(graph, SHAPE(4))));
    x = NODE(concat, NODE(mul, x, NODE(sigmoid, x)), x);
    qs_attr_set_int(test_last_node(graph), "axis", 2);
    x = channels_last_conv(graph,
                           NODE(pad, x, integers(graph, LIST(int64_t, 0, 1, 0, 0, 0, 2, 3, 0))));
    x = NODE(reduce_mean, x, integers(graph, LIST(int64_t, 1, 2)));
    qs_attr_set_int(test_last_node(graph), "keepdims", 0);
    check(graph, x, "Transpose Conv Relu Sigmoid Mul Concat Conv ReduceMean");
}

static void test_spelled_out_functions_are_fused(void **)
{
    g_autoptr(qs_graph) graph = qs_graph_new("functions");
    int axes = integers(graph, LIST(int64_t, 2));
    int x = test_input(graph, "x", SHAPE(2, 3, 8));
    int part = NODE(sub, x, NODE(reduce_mean, x, axes));

    x = NODE(add, NODE(reduce_mean, NODE(pow, part, number(graph, 2)), axes), number(graph, 0.1F));
    x = NODE(mul, NODE(div, part, NODE(sqrt, x)), weights(graph, SHAPE(8)));
    x = NODE(add, x, weights(graph, SHAPE(8)));
    part = NODE(add, NODE(erf, NODE(div, x, number(graph, G_SQRT2))), number(graph, 1));
    x = NODE(mul, NODE(mul, x, number(graph, 0.5F)), part);
    part = NODE(clip, NODE(add, x, number(graph, 3)), number(graph, 0), number(graph, 6));
    x = NODE(div, NODE(mul, x, part), number(graph, 6));
    part = NODE(add, NODE(erf, NODE(div, x, number(graph, 1.4F))), number(graph, 1)); /* no GELU */
    x = NODE(mul, NODE(mul, x, part), number(graph, 0.5F));
    check(graph, x, "LayerNormalization Gelu HardSwish Div Erf Add Mul Mul");
}

/* Every axis has one length, so that any step fits anywhere and a mixed-up axis goes unrefused. */
static int random_step(struct qs_graph *graph, uint64_t choice, int x, int y)
{
    static const int64_t orders[][4] = {{0, 2, 3, 1}, {0, 3, 1, 2}, {0, 1, 3, 2}};
    const struct qs_shape operands[] = {{0, {}}, {1, {3}}, {3, {3, 1, 1}}, {2, {3, 1}}};
    uint64_t detail = choice / 12;

    switch (choice % 12) {
    case 0:
        return NODE(conv, x, weights(graph, SHAPE(3, 3, 1, 1)));
    case 1:
        return detail % 2 ? NODE(matmul, x, weights(graph, SHAPE(1, 3, 3)))
                          : NODE(matmul, weights(graph, SHAPE(3, 3)), x);
    case 2:
        return batch_norm(graph, x, 3);
    case 3:
        return NODE(mul, x, weights(graph, &operands[detail % 4]));
    case 4:
        return NODE(sub, weights(graph, &operands[detail % 4]), x);
    case 5:
        return NODE(sum, x, y);
    case 6:
        return NODE(identity, x);
    case 7:
        return NODE(tanh, x);
    case 8:
        return NODE(add, y, NODE(reduce_max, x, integers(graph, LIST(int64_t, detail % 4))));
    default:
        return transpose(graph, x, orders[detail % 3], 4);
    }
}

static void test_random_graphs(void **)
{
    for (uint64_t seed = 0; seed < 500; seed++) {
        g_autoptr(qs_graph) graph = qs_graph_new("random");
        uint64_t random = seed;
        int values[16] = {test_input(graph, "x", SHAPE(3, 3, 3, 3))};

        for (size_t i = 1; i < G_N_ELEMENTS(values); i++) {
            int earlier = values[qs_random_next(&random) % i];

            values[i] = random_step(graph, qs_random_next(&random), values[i - 1], earlier);
        }
        qs_graph_add_output(graph, values[seed % 15], QS_FLOAT);
        check(graph, values[15], nullptr);
    }
}

static void test_long_chain(void **)
{
    g_autoptr(qs_graph) graph = qs_graph_new("long");
    int x = channels_last_conv(graph, test_input(graph, "x", SHAPE(1, 2, 2, 4)));

    for (int i = 0; i < 10000; i++)
        x = NODE(mul, NODE(identity, x), number(graph, -1));
    check(graph, x, "Transpose Conv Transpose");
}

static void test_shortcut_runs_before_the_layer_it_joins(void **)
{
    g_autoptr(qs_graph) graph = qs_graph_new("residual");
    int x = test_input(graph, "x", SHAPE(2, 2));
    int path = NODE(matmul, NODE(relu, NODE(matmul, x, weights(graph, SHAPE(2, 2)))),
                    weights(graph, SHAPE(2, 2)));

    check(graph, NODE(add, path, NODE(gemm, x, weights(graph, SHAPE(2, 2)))),
          "MatMul Relu Gemm MatMul Add");
}

static void test_broken_structure_is_refused(void **)
{
    static const char *const messages[] = {"cycle", "never defined", "defined twice",
                                           "cannot take 2 inputs"};

    for (size_t kind = 0; kind < G_N_ELEMENTS(messages); kind++) {
        g_autoptr(qs_graph) graph = qs_graph_new("broken");
        int x = test_input(graph, "x", SHAPE(2));
        int result = NODE(relu, NODE(relu, x));

        qs_graph_add_output(graph, result, QS_FLOAT);
        if (kind < 2)
            graph->nodes[0].inputs[0] =
                kind == 0 ? result : qs_graph_add_value(graph, "lost", nullptr);
        if (kind == 2)
            graph->nodes[0].outputs[0] = x;
        if (kind == 3)
            qs_node_set_input(&graph->nodes[0], 1, x);
        assert_int_equal(qs_graph_simplify(graph, &test_error), -1);
        assert_mentions(test_error.message, messages[kind]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_affine_chain_folds_into_grouped_layers),
        cmocka_unit_test(test_only_exact_folds_are_made),
        cmocka_unit_test(test_shared_constants_stay_apart),
        cmocka_unit_test(test_every_form_of_gemm),
        cmocka_unit_test(test_matmul_gets_a_bias_and_its_weight_on_the_right),
        cmocka_unit_test(test_first_batch_norm_leaves_its_expectations),
        cmocka_unit_test(test_transposes_between_layers_cancel),
        cmocka_unit_test(test_spelled_out_functions_are_fused),
        cmocka_unit_test(test_random_graphs),
        cmocka_unit_test(test_long_chain),
        cmocka_unit_test(test_shortcut_runs_before_the_layer_it_joins),
        cmocka_unit_test(test_broken_structure_is_refused),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
