/* Planted faults must be named first and mended by their fix; handled ones must still be named. */
#include <math.h>

#include "analysis/trials.h"

static GPtrArray *findings_of(struct trial *trial)
{
    struct qs_study study = study_of(trial);

    trial_fit(trial);
    GPtrArray *findings = qs_find_faults(&study, &test_error);
    assert_ok(findings != nullptr);
    return findings;
}

/* Ends the trial. The output is judged on `input`. */
static void assert_mended(struct trial *trial, const struct qs_tensor *input, const char *kind,
                          int layer, const char *mention)
{
    g_autoptr(GPtrArray) findings = findings_of(trial);
    const struct qs_finding *first = findings->pdata[0];
    double before = trial_sqnr(trial, input);

    assert_string_equal(first->kind, kind);
    assert_int_equal(first->layer, layer);
    assert_true(first->alarm);
    assert_mentions(first->text, mention);
    apply_changes(trial, first->changes);
    assert_true(trial_sqnr(trial, input) > MAX(before + 6, 30));
    trial_end(trial);
}

/* The note of a kind, in a list that must have no alarm. */
static const struct qs_finding *note_of(const GPtrArray *findings, const char *kind)
{
    const struct qs_finding *note = nullptr;

    for (guint i = 0; i < findings->len; i++) {
        const struct qs_finding *finding = findings->pdata[i];

        assert_false(finding->alarm);
        note = !note && g_str_equal(finding->kind, kind) ? finding : note;
    }
    assert_non_null(note);
    return note;
}

/* Ends the trial. */
static void assert_noted(struct trial *trial, const char *kind, const char *mention)
{
    g_autoptr(GPtrArray) findings = findings_of(trial);

    assert_mentions(note_of(findings, kind)->text, mention);
    trial_end(trial);
}

static struct qs_graph *dense_input(size_t width)
{
    struct qs_graph *graph = qs_graph_new("dense");

    test_input(graph, "x", SHAPE(QS_DYNAMIC, width));
    return graph;
}

static void start(struct trial *trial, struct qs_graph *graph, int output, size_t width)
{
    qs_graph_add_output(graph, output, QS_FLOAT);
    trial_start(trial, graph, net_samples(SHAPE(256, width), 1));
}

static int constant(struct qs_graph *graph, const float *values, size_t count)
{
    return qs_graph_add_value(graph, "constant", qs_tensor_of(QS_FLOAT, 1, count, values));
}

static void a_two_bit_layer(void **)
{
    struct trial trial;

    start_residual(&trial, "{}");
    trial_set(&trial, 3, "{'weight_bits': 2, 'rounding': 'nearest', 'bias_correction': false}");
    assert_mended(&trial, trial.samples, "few_bits", 3, "2 bits are too few for its weights");
}

static void a_bad_threshold(void **)
{
    struct trial trial;

    start_residual(&trial, "{}");
    trial_set(&trial, 3, "{'threshold': 0.3}");
    assert_mended(&trial, trial.samples, "threshold", 3, "clips");
    start_residual(&trial, "{}");
    trial_set(&trial, 3, "{'threshold': 2000}");
    assert_mended(&trial, trial.samples, "threshold", 3, "so wide");
}

/* The same function as without the fault: one channel is blown up, and shrunk again. */
static void start_outlier_channel(struct trial *trial)
{
    struct qs_graph *graph = dense_input(16);
    int y = net_unary(graph, "Relu", net_dense(graph, "first", 0, 16, 16));

    y = net_dense(graph, "second", y, 16, 16);
    for (size_t k = 0; k < 16; k++)
        net_last_constant(graph, 1)[16 * k + 5] *= 200;
    y = net_dense(graph, "third", net_unary(graph, "Relu", y), 16, 16);
    for (size_t row = 0; row < 16; row++)
        net_last_constant(graph, 1)[16 * 5 + row] /= 200;
    start(trial, graph, net_dense(graph, "last", net_unary(graph, "Relu", y), 16, 8), 16);
}

static void an_outlier_channel(void **)
{
    struct trial trial;

    start_outlier_channel(&trial);
    trial_set(&trial, QS_NONE, "{'equalize': false, 'smooth': false}");
    assert_mended(&trial, trial.samples, "unequal_channels", 2, "channel 5 of its input");
    start_outlier_channel(&trial);
    assert_noted(&trial, "unequal_channels", "third: channel 5");
}

static void one_scale_for_unequal_filters(void **)
{
    struct trial trial;

    start_outlier_channel(&trial);
    trial_set(&trial, QS_NONE, "{'equalize': false, 'smooth': false, 'activation_bits': 'float'}");
    trial_set(&trial, 1, "{'granularity': 'tensor'}");
    trial_set(&trial, 2, "{'skip': true}");
    assert_mended(&trial, trial.samples, "unequal_channels", 1, "filter 5");
}

/* Boxes of 0 to 640 beside scores of 0 to 1, and then perhaps a layer that needs both. */
static void start_detector(struct trial *trial, bool with_reader)
{
    struct qs_graph *graph = dense_input(16);
    int boxes =
        net_binary(graph, "Mul", net_unary(graph, "Sigmoid", net_dense(graph, "boxes", 0, 16, 4)),
                   constant(graph, LIST(float, 640)));
    int scores = net_unary(graph, "Sigmoid", net_dense(graph, "scores", 0, 16, 4));
    int y = net_binary(graph, "Concat", boxes, scores);

    qs_attr_set_int(test_last_node(graph), "axis", 1);
    if (with_reader) {
        y = net_dense(graph, "reader", y, 8, 8);
        for (size_t i = 0; i < 4 * 8; i++)
            net_last_constant(graph, 1)[i] /= 640;
    }
    start(trial, graph, y, 16);
}

static void mixed_units(void **)
{
    struct trial trial;

    start_detector(&trial, true);
    trial_set(&trial, QS_NONE, "{'smooth': false}");
    assert_mended(&trial, trial.samples, "mixed_units", 2, "Concat 'Concat'");
    start_detector(&trial, true);
    assert_noted(&trial, "mixed_units", "not put on one grid");
    start_detector(&trial, false);
    assert_noted(&trial, "mixed_units", "not put on one grid");
}

static void start_with_outlier(struct trial *trial, const char *settings)
{
    struct qs_graph *graph = dense_input(16);

    start(trial, graph, net_dense(graph, "dense", 0, 16, 8), 16);
    ((float *)trial->samples->data)[16 * 80 + 3] = 1e4F;
    trial_set(trial, QS_NONE, settings);
}

static void a_outlier_sample(void **)
{
    g_autoptr(qs_tensor) ordinary = net_samples(SHAPE(64, 16), 2);
    struct trial trial;

    start_with_outlier(&trial, "{'calibrator': 'minmax'}");
    assert_mended(&trial, ordinary, "outliers", 0, "sample 80");
    start_with_outlier(&trial, "{}");
    assert_noted(&trial, "outliers", "sample 80 reaches 1e+04");
}

static void a_sentinel_that_is_quantized(void **)
{
    struct qs_graph *graph = dense_input(4);
    int y = net_binary(graph, "Add", net_dense(graph, "first", 0, 4, 4),
                       constant(graph, LIST(float, 0, 0, 0, -1e4F)));
    struct trial trial;

    y = net_dense(graph, "second", y, 4, 4);
    for (size_t row = 0; row < 4; row++)
        net_last_constant(graph, 1)[3 * 4 + row] = 0;
    start(&trial, graph, y, 4);
    trial_set(&trial, QS_NONE, "{'smooth': false, 'rounding': 'nearest'}");
    assert_mended(&trial, trial.samples, "sentinel", 1, "-1e+04");
}

static void masks_that_stay_float(void **)
{
    static const float masks[] = {-INFINITY, -3.4e38F, -1e4F};

    for (size_t i = 0; i < G_N_ELEMENTS(masks); i++) {
        struct qs_graph *graph = dense_input(4);
        int y = net_binary(graph, "Add", net_dense(graph, "scores", 0, 4, 4),
                           constant(graph, LIST(float, 0, 0, 0, masks[i])));
        struct trial trial;

        start(&trial, graph, net_dense(graph, "values", net_unary(graph, "Softmax", y), 4, 4), 4);
        assert_noted(&trial, "sentinel", "25% of 'Add'");
    }
}

static void assert_list(const struct qs_finding *finding, const char *name, const char *expected)
{
    const json_t *layer = json_array_get(json_object_get(finding->details, "layers"), 0);
    g_autofree char *text = json_dumps(json_object_get(layer, name), 0);

    assert_string_equal(text, expected);
}

static void dead_channels_are_listed(void **)
{
    struct qs_graph *graph = dense_input(6);
    int y = net_dense(graph, "first", 0, 6, 8);
    struct trial trial;

    for (size_t k = 0; k < 6; k++)
        net_last_constant(graph, 1)[8 * k + 2] = 0;
    net_last_constant(graph, 2)[6] = -1000;
    start(&trial, graph, net_dense(graph, "second", net_unary(graph, "Relu", y), 8, 3), 6);
    g_autoptr(GPtrArray) findings = findings_of(&trial);
    assert_list(note_of(findings, "dead_channels"), "zero_filters", "[2]");
    assert_list(note_of(findings, "dead_channels"), "never_fire", "[6]");
    trial_end(&trial);
}

static void a_crowded_bias_is_named(void **)
{
    struct qs_graph *graph = dense_input(6);
    int y = net_dense(graph, "dense", 0, 6, 2);
    struct trial trial;

    for (size_t i = 0; i < 12; i++)
        net_last_constant(graph, 1)[i] *= 1e-7F;
    net_last_constant(graph, 2)[0] = 5;
    net_last_constant(graph, 2)[1] = -4.5F;
    start(&trial, graph, y, 6);
    assert_noted(&trial, "bias_headroom", "dense: 2 channels");
}

static void start_all_ones(struct trial *trial, size_t width, size_t samples)
{
    struct qs_graph *graph = dense_input(width);

    qs_graph_add_output(graph, net_dense(graph, "dense", 0, width, 3), QS_FLOAT);
    for (size_t i = 0; i < 3 * width; i++)
        net_last_constant(graph, 1)[i] = 1;
    trial_start(trial, graph, net_samples(SHAPE(samples, width), 1));
    for (size_t i = 0; i < samples * width; i++)
        ((float *)trial->samples->data)[i] = (float)(i % 256);
    trial_set(trial, QS_NONE,
              "{'rounding': 'nearest', 'weight_range': 'absmax', 'smooth': false, "
              "'overflow_fix': false}");
}

static void saturating_pairs_are_counted_and_the_overflow_fix_ends_them(void **)
{
    struct trial trial;

    start_all_ones(&trial, 10, 64);
    g_autoptr(GPtrArray) before = findings_of(&trial);
    assert_mentions(note_of(before, "saturation")->text, "15 pairs");
    apply_changes(&trial, note_of(before, "saturation")->changes);
    assert_int_equal(trial.q->layers[0].fit->pair_limit, 128);
    g_autoptr(GPtrArray) after = findings_of(&trial);
    assert_int_equal(after->len, 0);
    trial_end(&trial);
}

static void a_sum_that_could_overflow_is_named(void **)
{
    struct trial trial;

    /* 70,000 x 255 x 127 is past 2^31. */
    start_all_ones(&trial, 70000, 8);
    assert_noted(&trial, "accumulator", "3 channels");
}

static void discarded_nan_is_counted(void **)
{
    struct qs_graph *graph = dense_input(8);
    int kept =
        qs_graph_add_value(graph, "kept", qs_tensor_of(QS_INT64, 1, 3, (int64_t[]){0, 1, 2}));
    int y = net_binary(graph, "Gather", net_unary(graph, "Sqrt", 0), kept);
    struct trial trial;

    qs_attr_set_int(test_last_node(graph), "axis", 1);
    start(&trial, graph, net_dense(graph, "dense", y, 3, 4), 8);
    for (size_t i = 0; i < qs_tensor_count(trial.samples); i++)
        ((float *)trial.samples->data)[i] =
            i % 16 == 7 ? -1 : fabsf(((float *)trial.samples->data)[i]);
    assert_noted(&trial, "non_finite", "128 NaN or infinite values in 'Sqrt'");
}

static void too_few_samples(void **)
{
    struct qs_graph *graph = dense_input(300);
    struct trial trial;

    start(&trial, graph, net_dense(graph, "dense", 0, 300, 4), 300);
    assert_noted(&trial, "few_samples", "at least 300");
}

static void an_even_loss_blames_no_layer(void **)
{
    struct trial trial;

    start_residual(&trial, "{'weight_bits': 3, 'rounding': 'nearest'}");
    g_autoptr(GPtrArray) findings = findings_of(&trial);
    const struct qs_finding *first = findings->pdata[0];
    double before = trial_sqnr(&trial, trial.samples);
    assert_string_equal(first->kind, "spread");
    assert_mentions(first->text, "weights make");
    apply_changes(&trial, first->changes);
    assert_true(trial_sqnr(&trial, trial.samples) > before + 3);
    trial_end(&trial);
}

static void a_batch_norm_on_the_input_gives_each_channel_its_scale(void **)
{
    static const float stored_mean[] = {1000, -3, 0.02F};
    static const float stored_std[] = {250, 2, 0.001F};
    struct qs_graph *graph = dense_input(3);
    int ones = constant(graph, LIST(float, 1, 1, 1));
    int zeros = constant(graph, LIST(float, 0, 0, 0));
    int y = test_node(graph, "norm", qs_op_find("BatchNormalization"),
                      LIST(int, 0, ones, zeros, zeros, ones));
    struct qs_tensor *samples = test_random(SHAPE(64, 3), 1, 1);
    struct qs_input_check *checks[2];
    struct trial trial;

    qs_graph_add_output(graph, net_dense(graph, "dense", y, 3, 4), QS_FLOAT);
    trial_start(&trial, graph, samples);
    struct qs_study study = study_of(&trial);
    checks[0] = qs_check_inputs(&study, &test_error);
    for (size_t i = 0; i < qs_tensor_count(samples); i++)
        ((float *)samples->data)[i] =
            ((float *)samples->data)[i] * stored_std[i % 3] + stored_mean[i % 3];
    checks[1] = qs_check_inputs(&study, &test_error);
    assert_ok(checks[0] && checks[1]);
    assert_int_equal(checks[0]->state, QS_INPUT_MATCHES);
    assert_int_equal(checks[1]->state, QS_INPUT_WRONG);
    for (size_t c = 0; c < 3; c++) {
        assert_near(checks[1]->remedy.mean[c], stored_mean[c], 0.3 * stored_std[c]);
        assert_near(checks[1]->remedy.std[c], stored_std[c], 0.25 * stored_std[c]);
    }
    qs_input_check_free(checks[0]);
    qs_input_check_free(checks[1]);
    trial_end(&trial);
}

static void held_out_data_on_another_scale_is_an_alarm(void **)
{
    g_autoptr(qs_tensor) other = test_random(SHAPE(32, 3, 8, 8), 100, 2);
    struct test_source storage;
    struct trial trial;

    start_residual(&trial, "{'rounding': 'nearest'}");
    trial_fit(&trial);
    struct qs_study study = study_of(&trial);
    study.evaluation = test_source(&storage, other);
    g_autoptr(GPtrArray) findings = qs_find_faults(&study, &test_error);
    assert_ok(findings != nullptr);
    assert_string_equal(((struct qs_finding *)findings->pdata[0])->kind, "drift");
    trial_end(&trial);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_two_bit_layer),
        cmocka_unit_test(a_bad_threshold),
        cmocka_unit_test(an_outlier_channel),
        cmocka_unit_test(one_scale_for_unequal_filters),
        cmocka_unit_test(mixed_units),
        cmocka_unit_test(a_outlier_sample),
        cmocka_unit_test(a_sentinel_that_is_quantized),
        cmocka_unit_test(masks_that_stay_float),
        cmocka_unit_test(dead_channels_are_listed),
        cmocka_unit_test(a_crowded_bias_is_named),
        cmocka_unit_test(saturating_pairs_are_counted_and_the_overflow_fix_ends_them),
        cmocka_unit_test(a_sum_that_could_overflow_is_named),
        cmocka_unit_test(discarded_nan_is_counted),
        cmocka_unit_test(too_few_samples),
        cmocka_unit_test(an_even_loss_blames_no_layer),
        cmocka_unit_test(a_batch_norm_on_the_input_gives_each_channel_its_scale),
        cmocka_unit_test(held_out_data_on_another_scale_is_an_alarm),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
