/* Writing and reading ONNX files: float nodes come back as they were, and damage is refused. */
#include <glib/gstdio.h>
#include <string.h>

#include "base/element.h"
#include "base/random.h"
#include "ops/table.h"
#include "quantscope/exec.h"
#include "quantscope/export.h"
#include "quantscope/onnx.h"
#include "quantscope/rewrite.h"
#include "support/network.h"

#define NODE(op, ...) test_node(graph, #op, &qs_op_##op, LIST(int, __VA_ARGS__))

static char *path;

static int weights(struct qs_graph *graph, const struct qs_shape *shape)
{
    return qs_graph_add_value(graph, "weights", test_random(shape, 0.5, graph->value_count));
}

static struct qs_graph *new_model(void)
{
    struct qs_graph *graph = qs_graph_new("model");
    int axes = qs_graph_add_value(graph, "axes", qs_tensor_of(QS_INT64, 1, 1, (int64_t[]){2}));
    int x = test_input(graph, "x", SHAPE(QS_DYNAMIC, 2, 6, 8));

    x = NODE(relu, NODE(conv, x, weights(graph, SHAPE(4, 2, 3, 1)), weights(graph, SHAPE(4))));
    x = NODE(hard_swish, NODE(conv, x, weights(graph, SHAPE(4, 4, 1, 1))));
    x = NODE(layer_normalization, NODE(reduce_mean, x, axes), weights(graph, SHAPE(8)),
             weights(graph, SHAPE(8)));
    x = NODE(gelu, NODE(matmul, NODE(squeeze, x, axes), weights(graph, SHAPE(8, 3)),
                        weights(graph, SHAPE(3))));
    qs_graph_add_output(graph, NODE(softmax, x), QS_FLOAT);
    graph->inputs[0].onnx_type = graph->outputs[0].onnx_type = QS_ONNX_FLOAT16;
    assert_ok(qs_graph_simplify(graph, &test_error) == 0);
    return graph;
}

static struct qs_export_report *export_with(const char *settings, bool float_weights)
{
    g_autoptr(qs_tensor) samples = test_random(SHAPE(8, 2, 6, 8), 1, 1);
    struct test_source storage;
    const struct qs_source *source = test_source(&storage, samples);
    struct qs_quantized *quantized = qs_quantized_new(new_model(), source->shapes, &test_error);
    g_autofree struct qs_plan *plan = qs_plan_copy(quantized->plan);
    json_t *object = json_loads(settings, 0, nullptr);
    struct qs_job job = {.threads = 1, .memory = SIZE_MAX};

    for (size_t i = 0; i < plan->layer_count; i++)
        assert_ok(qs_settings_update(&plan->layers[i], object, QS_FROM_OPTION, &test_error) == 0);
    assert_ok(qs_quantized_set_plan(quantized, plan, &test_error) == 0);
    assert_ok(test_fit(quantized, source, &job) == 0);
    struct qs_export_report *report =
        qs_export_onnx(quantized, path, &(struct qs_export_options){float_weights}, &test_error);
    assert_ok(report != nullptr);
    json_decref(object);
    qs_quantized_free(quantized);
    return report;
}

static struct qs_tensor *evaluate(const struct qs_graph *graph)
{
    g_autoptr(qs_tensor) input = test_random(SHAPE(2, 2, 6, 8), 1, 2);
    struct qs_tensor *outputs[8] = {};

    if (graph->input_count == 1 && graph->output_count == 1)
        (void)qs_graph_evaluate(graph, (const struct qs_tensor *[]){input}, outputs, &test_error);
    return outputs[0];
}

static void test_float_model_comes_back(void **)
{
    g_autofree struct qs_export_report *report =
        export_with("{\"skip\": true, \"smooth\": false}", false);
    g_autoptr(qs_graph) original = new_model();
    g_autoptr(qs_graph) read = qs_onnx_read(path, &test_error);
    g_autoptr(qs_tensor) expected = evaluate(original);

    assert_ok(read != nullptr);
    assert_int_equal(report->opset, 20);
    assert_int_equal(read->inputs[0].onnx_type, QS_ONNX_FLOAT16);
    assert_int_equal(read->node_count, original->node_count);
    for (size_t i = 0; i < read->node_count; i++)
        assert_ptr_equal(read->nodes[i].op, original->nodes[i].op);
    g_autoptr(qs_tensor) actual = evaluate(read);
    assert_true(test_sqnr(expected, actual) > 120);
}

static void test_opsets_and_verdicts(void **)
{
    static const struct {
        const char *settings;
        int opset;
        size_t integer_count;
        const char *reason; /* of the last layer */
    } plans[] = {
        {"{}", 20, 3, nullptr},
        {"{\"granularity\": \"tensor\", \"activation_bits\": 5}", 20, 3, nullptr},
        {"{\"activation_bits\": \"float\"}", 20, 0, "input is float"},
        {"{\"activation_bits\": 12}", 21, 0, "more than 8 bits"},
        {"{\"weight_bits\": 4, \"granularity\": \"block\", \"block_size\": 3}", 21, 2, "blocked"},
    };

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(plans); i++) {
        g_autofree struct qs_export_report *report = export_with(plans[i / 2].settings, i % 2);

        assert_int_equal(report->opset, plans[i / 2].opset);
        assert_int_equal(report->integer_count, plans[i / 2].integer_count);
        if (plans[i / 2].reason)
            assert_mentions(report->layers[2].reason, plans[i / 2].reason);
        assert_null(qs_onnx_read(path, &test_error));
        assert_mentions(test_error.message, "already quantized");
    }
}

static void test_damaged_files(void **)
{
    g_autofree struct qs_export_report *report =
        export_with("{\"skip\": true, \"smooth\": false}", false);
    g_autofree char *whole = nullptr;
    uint64_t random = 0;
    int refused = 0;

    assert_true(g_file_get_contents(path, &whole, nullptr, nullptr));
    for (int i = 0; i < 1000; i++) {
        g_autofree char *bytes = g_memdup2(whole, report->bytes);
        size_t place = qs_random_next(&random) % report->bytes;
        g_autoptr(qs_graph) graph = nullptr;

        bytes[place] = (char)(bytes[place] ^ 1 << qs_random_next(&random) % 8);
        g_unlink(path);
        assert_true(g_file_set_contents_full(path, bytes, (gssize)(i % 10 ? report->bytes : place),
                                             G_FILE_SET_CONTENTS_CONSISTENT, 0600, nullptr));
        graph = qs_onnx_read(path, &test_error);
        if (graph) {
            qs_tensor_free(evaluate(graph));
        } else {
            assert_mentions(test_error.message, path);
            refused++;
        }
    }
    assert_in_range(refused, 250, 999);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_float_model_comes_back),
        cmocka_unit_test(test_opsets_and_verdicts),
        cmocka_unit_test(test_damaged_files),
    };
    g_autofree char *folder = g_dir_make_tmp("quantscope-XXXXXX", nullptr);

    path = g_build_filename(folder, "model.onnx", nullptr);
    int failed = cmocka_run_group_tests(tests, nullptr, nullptr);
    g_unlink(path);
    g_rmdir(folder);
    g_free(path);
    return failed;
}
