/* Rounding against finite differences, brute force and direct measurement. */
#include "quant/rounding/adaround.h"
#include "support/network.h"

static double objective(double alpha, double slope, double beta)
{
    double h = CLAMP(1.2 / (1 + exp(-alpha)) - 0.1, 0, 1);

    return slope * h + (beta > 0 ? QS_LAMBDA * (1 - pow(fabs(2 * h - 1), beta)) : 0);
}

static void gradient_matches_finite_differences(void **)
{
    const float betas[] = {0, 2, 7.5F, 20};
    const double nudge = 1e-5;

    for (int i = -30; i <= 30; i++) {
        for (size_t b = 0; b < G_N_ELEMENTS(betas); b++) {
            float alpha = 0.13F * (float)i + 0.01F;
            float slope = 0.05F * (float)(i % 7);
            double expected = (objective(alpha + nudge, slope, betas[b]) -
                               objective(alpha - nudge, slope, betas[b])) /
                              (2 * nudge);

            assert_near(qs_adaround_gradient(qs_rectified_sigmoid(alpha), slope, betas[b]),
                        expected, 2e-5);
        }
    }
    for (int i = 1; i < 20; i++)
        assert_near(qs_rectified_sigmoid(qs_rectified_sigmoid_inverse((float)i / 20)),
                    (float)i / 20, 1e-5);
}

static void start_dense(struct trial *trial, size_t inputs, size_t outputs, size_t samples,
                        uint64_t seed)
{
    struct qs_graph *graph = qs_graph_new("dense");
    int x = test_input(graph, "x", SHAPE(QS_DYNAMIC, inputs));

    qs_graph_add_output(graph, net_dense(graph, "dense", x, inputs, outputs), QS_FLOAT);
    trial_start(trial, graph, net_samples(SHAPE(samples, inputs), seed));
    trial_set(trial, QS_NONE, "{'activation_bits': 'float', 'smooth': false}");
}

/* The variance of one output's error over the samples, for the given codes. */
static double error_of(const struct trial *trial, size_t row, const int *codes)
{
    const struct qs_layer *layer = &trial->q->layers[0];
    size_t count = trial->samples->shape.dim[0];
    size_t inputs = layer->rows.channels;
    double sum = 0;
    double squares = 0;

    for (size_t n = 0; n < count; n++) {
        double error = 0;

        for (size_t k = 0; k < inputs; k++)
            error += ((float *)trial->samples->data)[n * inputs + k] *
                     ((double)layer->fit->scales[row] * codes[k] -
                      ((float *)layer->weight->data)[k * layer->rows.outputs + row]);
        sum += error;
        squares += error * error;
    }
    return squares / (double)count - pow(sum / (double)count, 2);
}

static void tiny_layers_come_near_the_best_codes(void **)
{
    enum {
        INPUTS = 5,
        OUTPUTS = 12,
        LEVELS = 4
    };
    const char *plans[] = {"{'rounding': 'adaround'}", "{'rounding': 'gptq'}"};
    const double bounds[] = {1.01, 1.1};

    for (size_t plan = 0; plan < G_N_ELEMENTS(plans); plan++) {
        struct trial trial;
        double ours = 0;
        double best = 0;

        start_dense(&trial, INPUTS, OUTPUTS, 128, plan);
        trial_set(&trial, QS_NONE, "{'weight_bits': 2}");
        trial_set(&trial, QS_NONE, plans[plan]);
        trial_fit(&trial);
        for (size_t row = 0; row < OUTPUTS; row++) {
            double least = INFINITY;
            int codes[INPUTS];

            for (int choice = 0; choice < 1 << (2 * INPUTS); choice++) {
                for (int k = 0; k < INPUTS; k++)
                    codes[k] = (choice >> (2 * k)) % LEVELS - LEVELS / 2;
                least = fmin(least, error_of(&trial, row, codes));
            }
            for (size_t k = 0; k < INPUTS; k++)
                codes[k] = qs_fit_code(trial.q->layers[0].fit, k * OUTPUTS + row);
            ours += error_of(&trial, row, codes);
            best += least;
        }

        assert_true(ours >= best * (1 - 1e-9) && ours < bounds[plan] * best);
        trial_end(&trial);
    }
}

static void the_sums_give_the_measured_error(void **)
{
    const char *plans[] = {
        "{'weight_bits': 3}",
        "{'weight_bits': 8, 'rounding': 'gptq'}",
        "{'weight_bits': 4, 'symmetric': false, 'granularity': 'tensor'}",
        "{'weight_bits': 4, 'granularity': 'block', 'block_size': 16}",
        "{'weight_bits': 4, 'bias_correction': false, 'weight_range': 'absmax'}",
        "{'weight_bits': 4, 'effort': 'high'}",
    };

    for (size_t plan = 0; plan < G_N_ELEMENTS(plans); plan++) {
        struct trial trial;
        const struct qs_fit *fit;

        start_dense(&trial, 40, 9, 500, plan);
        for (size_t i = 0; i < qs_tensor_count(trial.samples); i++)
            ((float *)trial.samples->data)[i] += 3;
        trial_set(&trial, QS_NONE, plans[plan]);
        trial_fit(&trial);
        fit = trial.q->layers[0].fit;
        assert_near(fit->accuracy.sqnr_db, trial_sqnr(&trial, trial.samples), 0.02);
        assert_true(fit->accuracy.sqnr_db > fit->nearest.sqnr_db + 1);
        for (size_t i = 0; i < fit->weight_count; i++)
            assert_true(qs_fit_code(fit, i) >= fit->lowest && qs_fit_code(fit, i) <= fit->highest);
        trial_end(&trial);
    }
}

static void adaround_beats_gptq_on_inputs_that_are_much_alike(void **)
{
    for (uint64_t seed = 0; seed < 4; seed++) {
        struct trial trial;
        double gptq;

        start_dense(&trial, 48, 16, 2000, seed);
        trial_set(&trial, QS_NONE, "{'weight_bits': 4, 'rounding': 'gptq'}");
        trial_fit(&trial);
        gptq = trial_sqnr(&trial, trial.samples);
        trial_set(&trial, QS_NONE, "{'rounding': 'adaround'}");
        trial_fit(&trial);
        assert_true(trial_sqnr(&trial, trial.samples) > gptq);
        trial_end(&trial);
    }
}

static void the_trace_shows_rounding_being_decided(void **)
{
    struct trial trial;

    start_dense(&trial, 64, 16, 500, 1);
    trial_set(&trial, QS_NONE, "{'weight_bits': 4, 'iterations': 230}");
    trial_fit(&trial);
    const struct qs_fit *fit = trial.q->layers[0].fit;
    const struct qs_trace_point *last = &fit->trace[fit->trace_count - 1];
    assert_int_equal(last->iteration, 230);
    assert_true(fit->trace[0].undecided > 0.7 && last->undecided < 0.2);
    assert_true(last->cosine_error < 0.7 * fit->trace[0].cosine_error);
    assert_true(last->flipped > 0.05);
    trial_end(&trial);
}

static void fewer_samples_than_inputs_do_no_harm(void **)
{
    g_autoptr(qs_tensor) unseen = net_samples(SHAPE(300, 200), 99);
    const size_t counts[] = {1, 2, 20, 150};

    for (size_t i = 0; i < G_N_ELEMENTS(counts); i++) {
        struct trial trial;
        double fitted;

        start_dense(&trial, 200, 20, counts[i], 5);
        trial_set(&trial, QS_NONE, "{'weight_bits': 4}");
        trial_fit(&trial);
        fitted = trial_sqnr(&trial, unseen);
        trial_set(&trial, QS_NONE, "{'rounding': 'nearest', 'bias_correction': false}");
        trial_fit(&trial);
        assert_true(fitted > trial_sqnr(&trial, unseen) - 0.5);
        trial_end(&trial);
    }
}

static void inputs_that_were_dead_keep_their_weights(void **)
{
    g_autoptr(qs_tensor) unseen = net_samples(SHAPE(300, 32), 99);
    struct trial trial;

    start_dense(&trial, 32, 8, 400, 5);
    for (size_t i = 0; i < qs_tensor_count(trial.samples); i += 4)
        ((float *)trial.samples->data)[i] = 0;
    trial_fit(&trial);
    assert_true(trial_sqnr(&trial, unseen) > 38);
    trial_end(&trial);
}

static void a_very_wide_layer_is_rounded_without_sums(void **)
{
    struct trial trial;

    start_dense(&trial, 100000, 2, 16, 5);
    trial_fit(&trial);
    assert_true(trial.q->plan->layers[0].value[QS_ROUNDING] == QS_NEAREST);
    assert_true(trial_sqnr(&trial, trial.samples) > 35);
    trial_end(&trial);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(gradient_matches_finite_differences),
        cmocka_unit_test(tiny_layers_come_near_the_best_codes),
        cmocka_unit_test(the_sums_give_the_measured_error),
        cmocka_unit_test(adaround_beats_gptq_on_inputs_that_are_much_alike),
        cmocka_unit_test(the_trace_shows_rounding_being_decided),
        cmocka_unit_test(fewer_samples_than_inputs_do_no_harm),
        cmocka_unit_test(inputs_that_were_dead_keep_their_weights),
        cmocka_unit_test(a_very_wide_layer_is_rounded_without_sums),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
