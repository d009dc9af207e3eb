/* The ONNX project's own test cases, as Debian's libonnx-testdata installs them.
 * Usage: test_conformance [FOLDER LEAST_PASSED], for other cases in the same layout. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "io/onnx/parse.h"
#include "quantscope/exec.h"
#include "quantscope/onnx.h"
#include "support/support.h"

#define CASES "/usr/share/libonnx-testdata/data"

static struct qs_tensor *read_tensor(const char *folder, const char *kind, size_t number,
                                     const struct qs_port *port)
{
    g_autofree char *path = g_strdup_printf("%s/test_data_set_0/%s_%zu.pb", folder, kind, number);
    g_autofree char *bytes = nullptr;
    gsize size;

    assert_true(g_file_get_contents(path, &bytes, &size, nullptr));
    QsOnnx__Tensor *proto = qs_onnx__tensor__unpack(nullptr, size, (const uint8_t *)bytes);
    assert_non_null(proto);
    /* The cases store bfloat16 values as uint16. */
    if (port->onnx_type == QS_ONNX_BFLOAT16)
        proto->data_type = QS_ONNX_BFLOAT16;
    struct qs_tensor *tensor = qs_onnx_tensor_read(
        &(struct qs_onnx_file){.fd = -1, .folder = (char *)folder}, proto, &test_error);
    qs_onnx__tensor__free_unpacked(proto, nullptr);
    return tensor;
}

static int compare(const struct qs_tensor *expected, const struct qs_tensor *actual,
                   double tolerance)
{
    if (expected->dtype != actual->dtype || !qs_shape_equal(&expected->shape, &actual->shape))
        return qs_error_set(&test_error, "got %s %s, not %s %s", qs_dtype_name(actual->dtype),
                            qs_shape_text(&actual->shape).text, qs_dtype_name(expected->dtype),
                            qs_shape_text(&expected->shape).text);
    for (size_t i = 0; i < qs_tensor_count(expected); i++) {
        double want = qs_tensor_get(expected, i);
        double got = qs_tensor_get(actual, i);
        double slack = expected->dtype == QS_FLOAT ? 1e-6 + tolerance * fabs(want) : 0;

        if (got != want && !(fabs(got - want) <= slack) && !(isnan(got) && isnan(want)))
            return qs_error_set(&test_error, "element %zu is %.9g, not %.9g", i, got, want);
    }
    return 0;
}

/* Their answers were rounded to 16 bits after each step, and ours are not. */
static const char *const rounded_often[] = {
    "test_attention_4d_causal_bf16",
    "test_attention_4d_causal_bf16_expanded",
    "test_attention_4d_causal_padded_kv_bf16_expanded",
    "test_attention_4d_gqa_with_past_and_present_fp16_expanded",
    nullptr,
};

static int run_case(const char *folder, double roundings)
{
    g_autofree char *path = g_build_filename(folder, "model.onnx", nullptr);
    g_autoptr(qs_graph) graph = qs_onnx_read(path, &test_error);
    g_autoptr(GPtrArray) inputs = g_ptr_array_new_with_free_func((GDestroyNotify)qs_tensor_free);
    g_autoptr(GPtrArray) outputs = g_ptr_array_new_with_free_func((GDestroyNotify)qs_tensor_free);

    if (!graph)
        return -1;
    for (size_t i = 0; i < graph->input_count; i++) {
        g_ptr_array_add(inputs, read_tensor(folder, "input", i, &graph->inputs[i]));
        if (!inputs->pdata[i])
            return -1;
    }
    g_ptr_array_set_size(outputs, (int)graph->output_count);
    if (qs_graph_evaluate(graph, (const struct qs_tensor *const *)inputs->pdata,
                          (struct qs_tensor **)outputs->pdata, &test_error) < 0)
        return -1;
    for (size_t i = 0; i < graph->output_count; i++) {
        g_autoptr(qs_tensor) expected = read_tensor(folder, "output", i, &graph->outputs[i]);
        double tolerance = graph->outputs[i].onnx_type == QS_ONNX_BFLOAT16 ? 0x1p-7 : 1e-3;

        if (!expected || compare(expected, outputs->pdata[i], roundings * tolerance) < 0)
            return -1;
    }
    return 0;
}

static bool was_refused(void)
{
    return g_regex_match_simple(
        "unsupported op|(not|(only|at most) .* (is|are)) supported|must be a tensor"
        "|Attention cannot take 7 inputs"                         /* a cache's lengths */
        "|\\(Gemm\\): cannot multiply \\[\\d+((, \\d+){2,})?\\]", /* opset 29's other ranks */
        test_error.message, 0, 0);
}

static const char *const disputed[] = {
    /* These align the corners of an output of fractional length. PyTorch and ONNX Runtime use its
     * real length, and an export has to run as simulated. */
    "test_resize_downsample_scales_cubic_align_corners",
    "test_resize_downsample_scales_linear_align_corners",
    /* Doubles are computed as floats, in which this input is -1. */
    "test_log1p_near_negative_one_float64",
    nullptr,
};

static void run_suite(const char *root, int64_t least_passed)
{
    g_autoptr(GDir) cases = g_dir_open(root, 0, nullptr);
    int passed = 0;
    int refused = 0;
    int failed = 0;

    if (!cases)
        skip();
    for (const char *name; (name = g_dir_read_name(cases));) {
        g_autofree char *folder = g_build_filename(root, name, nullptr);

        if (g_strv_contains(disputed, name))
            continue;
        if (run_case(folder, g_strv_contains(rounded_often, name) ? 2 : 1) == 0) {
            passed++;
        } else if (was_refused()) {
            refused++;
        } else {
            print_error("%s: %s\n", name, test_error.message);
            failed++;
        }
    }
    print_message("%s: %d passed, %d refused as unsupported\n", root, passed, refused);
    assert_int_equal(failed, 0);
    assert_in_range(passed, least_passed, INT_MAX);
}

static void test_node_cases(void **)
{
    run_suite(CASES "/node", 701);
}

static void test_pytorch_modules(void **)
{
    run_suite(CASES "/pytorch-converted", 66);
}

static void test_given_cases(void **state)
{
    char **argv = *state;

    run_suite(argv[1], g_ascii_strtoll(argv[2], nullptr, 10));
}

int main(int argc, char **argv)
{
    const struct CMUnitTest given[] = {cmocka_unit_test_prestate(test_given_cases, (void *)argv)};
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_node_cases),
        cmocka_unit_test(test_pytorch_modules),
    };

    if (argc == 3)
        return cmocka_run_group_tests(given, nullptr, nullptr);
    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
