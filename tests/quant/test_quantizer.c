/* The quantizer as a whole: what it depends on, what goes stale, and where quantizers sit. */
#include "support/network.h"

enum {
    STEM,
    DEPTHWISE,
    CONV,
    CONV1,
    CONV2,
    HEAD,
    LAYERS
};

static void start(struct trial *trial)
{
    trial_start(trial, net_residual(), net_samples(SHAPE(101, 3, 8, 8), 1));
    trial_set(trial, QS_NONE, "{'weight_bits': 4, 'iterations': 30}");
}

static uint64_t digest_with(int threads, size_t memory, bool no_metrics)
{
    struct trial trial;

    start(&trial);
    trial.job = (struct qs_job){.threads = threads, .memory = memory, .no_metrics = no_metrics};
    trial_fit(&trial);
    uint64_t digest = trial_digest(&trial);
    trial_end(&trial);
    return digest;
}

static void resources_do_not_change_the_result(void **)
{
    uint64_t expected = digest_with(1, (size_t)1 << 30, false);

    assert_int_equal(digest_with(3, (size_t)1 << 30, true), expected);
    assert_int_equal(digest_with(2, (size_t)1 << 20, false), expected);
    assert_int_equal(digest_with(1, 1, false), expected);
}

static void fitting_beats_nearest_on_unseen_samples(void **)
{
    g_autoptr(qs_tensor) unseen = net_samples(SHAPE(100, 3, 8, 8), 2);
    const char *plans[] = {"{'rounding': 'nearest', 'bias_correction': false}",
                           "{'bias_correction': true}", "{'rounding': 'gptq'}",
                           "{'rounding': 'adaround'}", "{'effort': 'high'}"};
    double decibels[G_N_ELEMENTS(plans)];
    struct trial trial;

    start(&trial);
    for (size_t i = 0; i < G_N_ELEMENTS(plans); i++) {
        trial_set(&trial, QS_NONE, plans[i]);
        trial_fit(&trial);
        decibels[i] = trial_sqnr(&trial, unseen);
    }
    assert_true(decibels[1] > decibels[0] + 3);
    for (size_t i = 2; i < G_N_ELEMENTS(plans); i++)
        assert_true(decibels[i] > decibels[1] + 3);
    trial_end(&trial);
}

static void assert_fresh_below(const struct trial *trial, size_t first_stale)
{
    for (size_t i = 0; i < LAYERS; i++)
        assert_int_equal(trial->q->layers[i].fresh, i < first_stale);
}

static void an_edit_makes_stale_only_what_it_reaches(void **)
{
    struct trial trial;
    struct trial direct;

    start(&trial);
    trial_fit(&trial);
    const struct qs_fit *kept = trial.q->layers[CONV].fit;
    trial_set(&trial, CONV2, "{'threshold': 1.5}");
    assert_fresh_below(&trial, CONV2);
    trial_set(&trial, CONV2, "{'threshold': 'auto'}");
    assert_fresh_below(&trial, LAYERS);
    trial_set(&trial, CONV2, "{'weight_bits': 2}");
    assert_false(qs_quantized_ready(trial.q));
    trial_fit(&trial);
    assert_ptr_equal(trial.q->layers[CONV].fit, kept);

    start(&direct);
    trial_set(&direct, CONV2, "{'weight_bits': 2}");
    trial_fit(&direct);
    assert_int_equal(trial_digest(&trial), trial_digest(&direct));
    trial_end(&direct);
    trial_end(&trial);
}

static bool count_down(void *context, const struct qs_progress *progress)
{
    assert_true(progress->fraction >= 0 && progress->fraction <= 1 + 1e-9);
    return --*(int *)context != 0;
}

static void cancelled_work_goes_on_to_the_same_result(void **)
{
    struct trial trial;
    int reports;
    int cancellations = 0;

    start(&trial);
    trial.job.report = count_down;
    trial.job.context = &reports;
    for (reports = 1; test_fit(trial.q, &trial.storage.source, &trial.job) < 0;) {
        assert_ok(test_error.cancelled);
        reports = 1 + 7 * ++cancellations;
    }
    assert_true(cancellations > 5);
    assert_int_equal(trial_digest(&trial), digest_with(1, (size_t)1 << 30, false));
    trial_end(&trial);
}

static const struct qs_quantizer *quantizer(const struct trial *trial, int value)
{
    return &trial->q->quantizers[value];
}

static void quantizers_sit_where_the_target_needs_them(void **)
{
    struct trial trial;

    start(&trial);
    trial_set(&trial, QS_NONE, "{'rounding': 'nearest', 'smooth': false}");
    trial_fit(&trial);
    const struct qs_layer *layers = trial.q->layers;
    assert_true(quantizer(&trial, layers[STEM].result)->for_all);
    assert_false(quantizer(&trial, layers[STEM].output)->enabled);
    assert_int_equal(quantizer(&trial, layers[STEM].result)->grid.zero_point, 0);
    assert_true(quantizer(&trial, layers[CONV].output)->for_all);
    assert_true(quantizer(&trial, layers[CONV1].input)->for_all);
    assert_false(quantizer(&trial, layers[HEAD].output)->enabled);

    g_autofree struct qs_plan *plan = qs_plan_copy(trial.q->plan);
    plan->target = qs_target_find("tensorrt", &test_error);
    assert_ok(qs_quantized_set_plan(trial.q, plan, &test_error) == 0);
    trial_fit(&trial);
    assert_false(quantizer(&trial, layers[CONV].output)->enabled);
    assert_true(quantizer(&trial, layers[CONV].shortcut)->for_all);
    assert_int_equal(quantizer(&trial, layers[CONV].input)->grid.lowest, -128);
    assert_int_equal(quantizer(&trial, layers[CONV].input)->grid.zero_point, 0);

    plan->layers[CONV].value[QS_SYMMETRIC] = 0;
    assert_int_equal(qs_quantized_set_plan(trial.q, plan, &test_error), -1);
    assert_mentions(test_error.message, "'one.conv'");
    trial_end(&trial);
}

static void a_skipped_layer_sees_a_float_input(void **)
{
    struct trial trial;

    start(&trial);
    trial_set(&trial, CONV2, "{'skip': true}");
    assert_int_equal(qs_layer_weight_bits(trial.q, CONV2), QS_FLOAT_BITS);
    assert_int_equal(qs_layer_activation_bits(trial.q, CONV2), QS_FLOAT_BITS);
    assert_int_equal(qs_layer_activation_bits(trial.q, CONV1), 8);
    trial_set(&trial, QS_NONE, "{'skip': true}");
    trial_fit(&trial);
    assert_true(trial_sqnr(&trial, trial.samples) > 100);
    trial_end(&trial);
}

static void bad_settings_name_what_is_valid(void **)
{
    const char *cases[][2] = {
        {"{\"wieght_bits\": 4}", "did you mean 'weight_bits'"},
        {"{\"weight_bits\": 12}", "2 to 8, 16 or \"float\", not 12"},
        {"{\"calibrator\": \"KL\"}", "percentile, kl"},
        {"{\"skip\": 1}", "true or false"},
        {"{\"skip\": true, \"iterations\": 2.5}", "whole number"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct qs_settings settings = qs_settings_default();
        json_auto_t *object = json_loads(cases[i][0], 0, nullptr);

        assert_int_equal(qs_settings_update(&settings, object, QS_FROM_EDIT, &test_error), -1);
        assert_mentions(test_error.message, cases[i][1]);
        assert_true(settings.value[QS_SKIP] == 0);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(resources_do_not_change_the_result),
        cmocka_unit_test(fitting_beats_nearest_on_unseen_samples),
        cmocka_unit_test(an_edit_makes_stale_only_what_it_reaches),
        cmocka_unit_test(cancelled_work_goes_on_to_the_same_result),
        cmocka_unit_test(quantizers_sit_where_the_target_needs_them),
        cmocka_unit_test(a_skipped_layer_sees_a_float_input),
        cmocka_unit_test(bad_settings_name_what_is_valid),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
