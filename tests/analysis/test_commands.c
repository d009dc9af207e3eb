/* The analysis commands on trained models, as a user calls them. */
#include "experiment/values.h"
#include "quantscope/command.h"
#include "support/support.h"

static json_t *parse(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');

    return json_loads(quoted, 0, nullptr);
}

static struct qs_experiment *open_model(const char *model, const char *data, const char *text)
{
    g_autoptr(json_t) given = parse(text);
    g_autoptr(json_t) options = json_pack("{si si}", "samples", 64, "threads", 1);
    const char *name;
    json_t *value;

    json_object_foreach (given, name, value)
        assert_ok(qs_options_set(options, name, value, &test_error) == 0);
    struct qs_experiment *experiment =
        qs_experiment_open(model, data, options, nullptr, &test_error);
    assert_ok(experiment != nullptr);
    return experiment;
}

static struct qs_experiment *open_demo(const char *options)
{
    const char *root = g_getenv("QS_SOURCE") ? g_getenv("QS_SOURCE") : "..";
    g_autofree char *model = g_build_filename(root, "data", "demo.h5", nullptr);
    g_autofree char *data = g_build_filename(root, "data", "demo-samples.h5", nullptr);

    return open_model(model, data, options);
}

static json_t *run(struct qs_experiment *experiment, const char *name, const char *arguments)
{
    json_t *result = qs_command_run(experiment, name, parse(arguments), &test_error);

    assert_ok(result != nullptr);
    return result;
}

static void assert_refused(struct qs_experiment *experiment, const char *name,
                           const char *arguments, const char *mention)
{
    struct qs_error err;

    assert_null(qs_command_run(experiment, name, parse(arguments), &err));
    assert_mentions(err.message, mention);
}

static double metric(struct qs_experiment *experiment, const char *name)
{
    g_autoptr(json_t) metrics = run(experiment, "metrics", "{}");

    return qs_number_at(metrics, name);
}

static void assert_first(struct qs_experiment *experiment, const char *kind, size_t layer,
                         const char *mention)
{
    g_autoptr(json_t) findings = run(experiment, "findings", "{'samples': 24}");
    const json_t *first = json_array_get(findings, 0);

    assert_true(qs_flag_at(first, "alarm"));
    assert_string_equal(qs_text_at(first, "kind"), kind);
    assert_int_equal(qs_size_at(first, "layer"), layer);
    assert_mentions(qs_text_at(first, "text"), mention);
}

static void the_healthy_demo_raises_no_alarm(void **)
{
    g_autoptr(qs_experiment) experiment = open_demo("{}");
    g_autoptr(json_t) inputs = run(experiment, "inputs", "{}");
    g_autoptr(json_t) findings = run(experiment, "findings", "{'samples': 24}");

    assert_true(qs_flag_at(inputs, "ok") && qs_flag_at(inputs, "checked"));
    assert_false(qs_flag_at(json_array_get(findings, 0), "alarm"));
    assert_refused(experiment, "fix", "{}", "no alarm");
    assert_refused(experiment, "fix", "{'number': 99}", "no finding 99");
    assert_refused(experiment, "sensitivity", "{'samples': 0}", "positive whole number");
    assert_refused(experiment, "search", "{'goal': {'sqnr': 20}}", "min_sqnr");
}

static void wrong_preprocessing_comes_first_and_is_mended(void **)
{
    g_autoptr(qs_experiment) experiment = open_demo("{'scale': '1/255', 'rounding': 'nearest'}");

    assert_true(metric(experiment, "top1") < 0.3);
    assert_first(experiment, "preprocessing", 1, "no preprocessing");
    json_decref(run(experiment, "fix", "{}"));
    assert_true(metric(experiment, "top1") > 0.8);
}

static void a_fix_is_one_step_that_can_be_undone(void **)
{
    g_autoptr(qs_experiment) experiment = open_demo("{'rounding': 'nearest'}");
    double healthy = metric(experiment, "sqnr_db");

    json_decref(run(experiment, "threshold", "{'layers': 7, 'value': 0.2}"));
    assert_first(experiment, "threshold", 7, "block3.pointwise");
    json_decref(run(experiment, "fix", "{'number': 1}"));
    assert_near(metric(experiment, "sqnr_db"), healthy, 0.5);
    json_decref(run(experiment, "undo", "{}"));
    assert_true(metric(experiment, "sqnr_db") < healthy - 10);
}

static void the_baseline_is_nearest_rounding_and_changes_nothing(void **)
{
    g_autoptr(qs_experiment) experiment = open_demo("{'weights': 4}");
    g_autoptr(qs_experiment) nearest = open_demo("{'weights': 4, 'rounding': 'nearest'}");
    g_autoptr(json_t) baseline = run(experiment, "baseline", "{}");

    assert_near(qs_number_at(baseline, "sqnr_db"), metric(nearest, "sqnr_db"), 1e-3);
    assert_false(qs_experiment_quantized(experiment)->calibrated);
}

static void a_search_edits_the_plan_only_if_it_succeeds(void **)
{
    g_autoptr(qs_experiment) experiment = open_demo("{'rounding': 'nearest', 'samples': 16}");
    const struct qs_quantized *q = qs_experiment_quantized(experiment);
    g_autoptr(json_t) failed = run(experiment, "search", "{'goal': {'max_size': '1 kB'}}");
    g_autoptr(json_t) met = nullptr;
    size_t limit = 3 * qs_size_at(failed, "bytes") / 2;
    g_autofree char *goal = g_strdup_printf("{'goal': {'max_size': %zu}}", limit);
    size_t bytes = 0;

    assert_false(qs_flag_at(failed, "met"));
    assert_mentions(qs_text_at(failed, "text"), "the nearest has");
    assert_int_equal(q->plan->layers[0].origin[QS_WEIGHT_BITS], QS_FROM_DEFAULT);
    met = run(experiment, "search", goal);
    for (size_t i = 0; i < q->layer_count; i++)
        bytes += qs_layer_bytes(q, i);
    assert_true(qs_flag_at(met, "met") && bytes <= limit);
    assert_int_equal(bytes, qs_size_at(met, "bytes"));
}

static void forgotten_preprocessing_of_resnet_20_is_found(void **)
{
    static const char *const mistakes[] = {"{}", "{'scale': '1/255'}",
                                           "{'scale': '1/255', 'mean': 0.5, 'std': 0.5}"};
    g_autofree char *model = test_shared_path("models/onnx/cifar10-resnet20.onnx");
    g_autofree char *data = test_shared_path("data/cifar10-calib.h5");

    for (size_t i = 0; i < G_N_ELEMENTS(mistakes); i++) {
        g_autoptr(qs_experiment) experiment = open_model(model, data, mistakes[i]);
        g_autoptr(json_t) inputs = run(experiment, "inputs", "{}");

        assert_false(qs_flag_at(inputs, "ok"));
        assert_mentions(qs_text_at(inputs, "verdict"),
                        "--scale 1/255 --mean 0.485,0.456,0.406 --std 0.229,0.224,0.225");
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_healthy_demo_raises_no_alarm),
        cmocka_unit_test(wrong_preprocessing_comes_first_and_is_mended),
        cmocka_unit_test(a_fix_is_one_step_that_can_be_undone),
        cmocka_unit_test(the_baseline_is_nearest_rounding_and_changes_nothing),
        cmocka_unit_test(a_search_edits_the_plan_only_if_it_succeeds),
        cmocka_unit_test(forgotten_preprocessing_of_resnet_20_is_found),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
