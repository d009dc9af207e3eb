/* The scan, the breakdown and the search against whole runs of separate simulations. */
#include <math.h>

#include "analysis/trials.h"
#include "quantscope/exec.h"

/* Layer `odd` gets `its` parts, and all others `others`. */
static double brute_force(const struct trial *trial, size_t odd, unsigned its, unsigned others)
{
    g_autoptr(qs_tensor) exact = trial_run(trial, trial->samples, false);
    g_autoptr(qs_tensor) output = nullptr;
    const struct qs_tensor *input = trial->samples;

    g_autoptr(qs_simulation) simulation = qs_simulation_new(trial->q, &test_error);
    assert_ok(simulation);
    for (size_t i = 0; i < simulation->graph->node_count; i++) {
        const struct qs_role *role = &simulation->roles[i];
        struct qs_node *node = &simulation->graph->nodes[i];

        if (!role->part || (((size_t)role->layer == odd ? its : others) & role->part))
            continue;
        if (role->part == QS_PART_ACTIVATIONS)
            node->op = qs_op_find("Identity");
        for (size_t j = 1; role->part == QS_PART_WEIGHTS && j <= 2; j++)
            node->inputs[j] = qs_node_input(&trial->q->graph->nodes[role->source], j);
    }
    assert_ok(qs_graph_evaluate(simulation->graph, &input, &output, &test_error) == 0);
    return test_sqnr(exact, output);
}

static struct qs_sensitivity *scan(struct trial *trial, size_t samples)
{
    struct qs_study study = study_of(trial);

    trial_fit(trial);
    study.samples = samples;
    struct qs_sensitivity *result = qs_scan_sensitivity(&study, &test_error);
    assert_ok(result != nullptr);
    return result;
}

static void the_scan_equals_one_simulation_per_layer(void **)
{
    static const char *const plans[] = {
        "{'rounding': 'nearest', 'weight_bits': 5}",
        "{'rounding': 'nearest', 'symmetric': true, 'activation_bits': 6}",
        "{'rounding': 'nearest', 'weight_bits': 'float'}",
    };

    for (size_t plan = 0; plan < G_N_ELEMENTS(plans); plan++) {
        struct trial trial;
        struct qs_sensitivity *result;

        start_residual(&trial, plans[plan]);
        result = scan(&trial, 96);
        assert_near(result->sqnr_db, trial_sqnr(&trial, trial.samples), 0.05);
        for (size_t i = 0; i < result->layer_count; i++) {
            const struct qs_layer_sensitivity *layer = &result->layers[i];

            assert_near(layer->only_db, brute_force(&trial, i, QS_PART_BOTH, 0), 0.05);
            assert_near(layer->except_db, brute_force(&trial, i, 0, QS_PART_BOTH), 0.05);
        }
        assert_near(result->layers[0].alone_db, result->layers[0].accumulated_db, 0.05);
        qs_sensitivity_free(result);
        trial_end(&trial);
    }
}

static void a_scan_does_not_depend_on_earlier_ones(void **)
{
    struct qs_sensitivity *results[2];

    for (int earlier = 0; earlier < 2; earlier++) {
        struct trial trial;

        start_residual(&trial, "{'weight_bits': 4, 'equalize': false, 'smooth': false}");
        if (earlier)
            qs_sensitivity_free(scan(&trial, 32));
        trial_set(&trial, 2, "{'weight_bits': 2}");
        trial_set(&trial, 3, "{'skip': true}");
        results[earlier] = scan(&trial, 32);
        trial_end(&trial);
    }
    for (size_t i = 0; i < results[0]->layer_count; i++)
        assert_true(results[0]->layers[i].only_db == results[1]->layers[i].only_db);
    qs_sensitivity_free(results[0]);
    qs_sensitivity_free(results[1]);
}

static void the_layers_that_repair_a_fault_are_not_blamed(void **)
{
    struct trial trial;

    start_residual(&trial, "{'activation_bits': 'float'}");
    trial_set(&trial, 1, "{'weight_bits': 2}");
    struct qs_sensitivity *result = scan(&trial, 96);
    assert_int_equal(result->layers[1].rank, 0);
    assert_true(result->layers[1].except_db > result->sqnr_db + 10);
    /* By its real codes the next layer would look bad too. */
    assert_true(result->layers[2].only_db > brute_force(&trial, 2, QS_PART_BOTH, 0) + 10);
    assert_true(result->layers[2].alone_db > result->layers[2].accumulated_db + 10);
    qs_sensitivity_free(result);
    trial_end(&trial);
}

static void threads_do_not_change_the_scan(void **)
{
    struct trial trial;
    struct qs_sensitivity *results[2];

    start_residual(&trial, "{'weight_bits': 4}");
    results[0] = scan(&trial, 96);
    trial.job.threads = 3;
    results[1] = scan(&trial, 96);
    for (size_t i = 0; i < results[0]->layer_count; i++)
        assert_true(results[0]->layers[i].only_db == results[1]->layers[i].only_db &&
                    results[0]->layers[i].except_db == results[1]->layers[i].except_db);
    qs_sensitivity_free(results[0]);
    qs_sensitivity_free(results[1]);
    trial_end(&trial);
}

static void a_fault_is_found_among_two_thousand_nodes(void **)
{
    enum {
        LAYERS = 500,
        GUILTY = 321
    };
    struct qs_graph *graph = qs_graph_new("deep");
    int x = test_input(graph, "x", SHAPE(QS_DYNAMIC, 8));
    int small = qs_graph_add_value(graph, "small", qs_tensor_of(QS_FLOAT, 0, 1, &(float){0.01F}));
    struct trial trial;

    for (int i = 0; i < LAYERS; i++) {
        int branch = net_unary(graph, "Tanh", net_dense(graph, "dense", x, 8, 8));

        x = net_binary(graph, "Add", x, net_binary(graph, "Mul", branch, small));
    }
    qs_graph_add_output(graph, x, QS_FLOAT);
    trial_start(&trial, graph, net_samples(SHAPE(8, 8), 1));
    trial_set(&trial, QS_NONE,
              "{'rounding': 'nearest', 'activation_bits': 'float', 'bias_correction': false, "
              "'equalize': false, 'smooth': false}");
    trial_set(&trial, GUILTY, "{'weight_bits': 2}");
    trial.job.no_metrics = true;
    struct qs_sensitivity *result = scan(&trial, 8);
    assert_int_equal(result->layers[GUILTY].rank, 0);
    assert_false(result->layers[GUILTY].estimated);
    assert_near(result->layers[GUILTY].only_db, brute_force(&trial, GUILTY, QS_PART_BOTH, 0), 0.05);
    qs_sensitivity_free(result);
    trial_end(&trial);
}

static struct qs_breakdown *break_down(struct trial *trial)
{
    struct qs_study study = study_of(trial);

    trial_fit(trial);
    struct qs_breakdown *result = qs_break_down(&study, &test_error);
    assert_ok(result != nullptr);
    return result;
}

static void the_breakdown_equals_separate_simulations(void **)
{
    int64_t labels[96];
    struct trial trial;

    start_residual(&trial, "{'rounding': 'nearest', 'weight_bits': 6, 'activation_bits': 6}");
    g_autoptr(qs_tensor) exact = trial_run(&trial, trial.samples, false);
    for (size_t i = 0; i < 96; i++) {
        const float *scores = (const float *)exact->data + 10 * i;

        labels[i] = 0;
        for (int64_t class = 1; class < 10; class++)
            labels[i] = scores[class] > scores[labels[i]] ? class : labels[i];
        labels[i] = i < 48 ? labels[i] : (labels[i] + 1) % 10;
    }
    trial.storage.source.labels = labels;
    struct qs_breakdown *result = break_down(&trial);
    for (unsigned parts = 1; parts <= QS_PART_BOTH; parts++)
        assert_near(result->modes[parts].sqnr_db, brute_force(&trial, 0, parts, parts), 0.05);
    assert_near(result->modes[0].top1, 0.5, 1e-9);
    /* Wilson's interval for 48 of 96 runs from 0.4019 to 0.5981. */
    assert_near(result->modes[0].top1_margin, 0.0981, 1e-4);
    for (size_t i = 0; i < 96; i++) {
        struct qs_tensor sample = {QS_FLOAT, *SHAPE(1, 3, 8, 8),
                                   .data = (float *)trial.samples->data + i * 3 * 64};
        double decibels = trial_sqnr(&trial, &sample);

        assert_true(decibels > result->worst[0].sqnr_db - 0.2);
        if (i == result->worst[0].sample)
            assert_near(decibels, result->worst[0].sqnr_db, 0.2);
    }
    qs_breakdown_free(result);
    trial_end(&trial);
}

static void weights_are_not_blamed_for_the_clipping_that_they_repair(void **)
{
    struct trial trial;

    start_residual(&trial, "{}");
    trial_set(&trial, 0, "{'threshold': 1}");
    struct qs_breakdown *result = break_down(&trial);
    assert_true(result->modes[QS_PART_WEIGHTS].sqnr_db > 40);
    assert_true(result->modes[QS_PART_ACTIVATIONS].sqnr_db < 20);
    qs_breakdown_free(result);
    trial_end(&trial);
}

static size_t bytes_of(const struct trial *trial)
{
    size_t bytes = 0;

    for (size_t i = 0; i < trial->q->layer_count; i++)
        bytes += qs_layer_bytes(trial->q, i);
    return bytes;
}

static struct qs_search *search(const struct qs_study *study, double min_sqnr_db, size_t max_bytes)
{
    struct qs_search *result =
        qs_search_mixed_precision(study, &(struct qs_goal){min_sqnr_db, max_bytes}, &test_error);

    assert_ok(result != nullptr);
    return result;
}

static void the_search_beats_uniform_widths_and_keeps_its_word(void **)
{
    const double goal = 33;
    g_autoptr(qs_tensor) held_out = net_samples(SHAPE(96, 3, 8, 8), 2);
    struct test_source storage;
    struct trial trial;

    start_residual(&trial, "{}");
    struct qs_study study = study_of(&trial);
    study.evaluation = test_source(&storage, held_out);
    struct qs_search *result = search(&study, goal, 0);
    assert_true(result->met);
    for (int bits = 2; bits == 2 || trial_sqnr(&trial, held_out) < goal; bits++) {
        g_autofree char *settings = g_strdup_printf("{'weight_bits': %d}", bits);

        trial_set(&trial, QS_NONE, settings);
        trial_fit(&trial);
    }
    assert_true(result->result.bytes < bytes_of(&trial));
    apply_changes(&trial, result->changes);
    assert_int_equal(bytes_of(&trial), result->result.bytes);
    assert_near(trial_sqnr(&trial, held_out), result->result.sqnr_db, 0.05);
    assert_true(result->result.sqnr_db >= goal);
    qs_search_free(result);
    trial_end(&trial);
}

static void a_size_is_kept_or_said_to_be_out_of_reach(void **)
{
    struct trial trial;
    struct qs_search *results[3];

    start_residual(&trial, "{'rounding': 'nearest', 'weight_bits': 2}");
    struct qs_study study = study_of(&trial);
    results[0] = search(&study, NAN, 5000);
    assert_true(results[0]->met);
    assert_in_range(results[0]->result.bytes, 4700, 5000);
    assert_int_equal(results[0]->samples, 24);
    results[1] = search(&study, NAN, 100);
    assert_false(results[1]->met);
    assert_int_equal(results[1]->result.bytes, bytes_of(&trial));
    results[2] = search(&study, 150, 0);
    assert_false(results[2]->met);
    assert_in_range((int)results[2]->result.sqnr_db, 35, 100);
    for (size_t i = 0; i < G_N_ELEMENTS(results); i++)
        qs_search_free(results[i]);
    trial_end(&trial);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_scan_equals_one_simulation_per_layer),
        cmocka_unit_test(a_scan_does_not_depend_on_earlier_ones),
        cmocka_unit_test(the_layers_that_repair_a_fault_are_not_blamed),
        cmocka_unit_test(threads_do_not_change_the_scan),
        cmocka_unit_test(a_fault_is_found_among_two_thousand_nodes),
        cmocka_unit_test(the_breakdown_equals_separate_simulations),
        cmocka_unit_test(weights_are_not_blamed_for_the_clipping_that_they_repair),
        cmocka_unit_test(the_search_beats_uniform_widths_and_keeps_its_word),
        cmocka_unit_test(a_size_is_kept_or_said_to_be_out_of_reach),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
