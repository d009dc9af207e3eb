/* Formats, tensors' own settings, targets, copies, padding and samples of several shapes. */
#include <math.h>

#include "io/files.h"
#include "quantscope/snapshot.h"
#include "support/network.h"

static void set_tensor(struct trial *trial, const char *name, const char *settings)
{
    g_autofree char *text = g_strdelimit(g_strdup(settings), "'", '"');
    g_autofree struct qs_plan *plan = qs_plan_copy(trial->q->plan);
    json_auto_t *object = json_loads(text, 0, nullptr);
    int value = qs_graph_find_value(trial->q->model, name);

    assert_int_not_equal(value, QS_NONE);
    assert_ok(qs_settings_update(qs_plan_tensor(&plan, value), object, QS_FROM_EDIT, &test_error) ==
              0);
    assert_ok(qs_quantized_set_plan(trial->q, plan, &test_error) == 0);
}

static void set_target(struct trial *trial, const struct qs_target *target)
{
    g_autofree struct qs_plan *plan = qs_plan_copy(trial->q->plan);

    plan->target = target;
    assert_ok(qs_quantized_set_plan(trial->q, plan, &test_error) == 0);
}

static const struct qs_quantizer *quantizer_of(const struct trial *trial, const char *name)
{
    return &trial->q->quantizers[qs_graph_find_value(trial->q->graph, name)];
}

static void every_format_rounds_to_its_nearest_level(void **)
{
    uint64_t random = 1;

    for (int format = QS_INT + 1; qs_formats[format]; format++) {
        const struct qs_format *f = qs_formats[format];
        float low = f->level(f->lowest);
        float high = f->level(f->highest);

        for (int32_t code = f->lowest; code < f->highest; code++) {
            assert_true(f->level(code) < f->level(code + 1));
            assert_int_equal(f->code(f->level(code)), code);
            assert_int_equal(f->code((f->level(code) + f->level(code + 1)) / 2) % 2, 0);
        }
        for (int i = 0; i < 2000; i++) {
            float x = (float)(test_normal(&random) * exp(3 * test_normal(&random)));
            struct qs_neighbours near = qs_neighbours_of(f, x, low, high);
            float least = INFINITY;

            for (int32_t code = f->lowest; code <= f->highest; code++)
                least = fminf(least, fabsf(f->level(code) - x));
            assert_near(fabsf(qs_nearest_level(f, x, low, high) - x), least, 0);
            assert_true(near.below <= fmaxf(x, low) && near.below + near.gap >= fminf(x, high));
            assert_int_equal(f->code(near.below + near.gap), f->code(near.below) + 1);
        }
    }
}

static void each_rounding_works_on_uneven_levels(void **)
{
    static const char *const roundings[] = {"{'rounding': 'nearest'}", "{'rounding': 'gptq'}",
                                            "{'rounding': 'adaround'}"};
    double decibels[G_N_ELEMENTS(roundings)];
    struct trial trial;

    trial_start(&trial, net_residual(), net_samples(SHAPE(128, 3, 8, 8), 1));
    set_target(&trial, qs_target_find("tensorrt", &test_error));
    trial_set(&trial, QS_NONE, "{'weight_format': 'fp8', 'activation_bits': 'float'}");
    for (size_t i = 0; i < G_N_ELEMENTS(roundings); i++) {
        trial_set(&trial, QS_NONE, roundings[i]);
        trial_fit(&trial);
        decibels[i] = trial_sqnr(&trial, trial.samples);
    }
    assert_true(decibels[0] > 25);
    assert_true(decibels[1] > decibels[0] + 3 && decibels[2] > decibels[0] + 3);
    trial_end(&trial);
}

/* x -> rows of a table -> dense -> Sigmoid -> Tanh -> dense, for [N, tokens] numbers below 40. */
static struct qs_graph *net_with_table(void)
{
    struct qs_graph *graph = qs_graph_new("table");
    int x = test_input(graph, "x", SHAPE(QS_DYNAMIC, QS_DYNAMIC));
    int ids = test_node(graph, "ids", qs_op_find("Cast"), &x, 1);

    qs_attr_set_int(test_last_node(graph), "to", 7);
    int table = qs_graph_add_value(graph, "table", test_random(SHAPE(40, 16), 1, 3));
    int rows = test_node(graph, "rows", qs_op_find("Gather"), LIST(int, table, ids));
    int first = test_node(
        graph, "first", qs_op_find("MatMul"),
        LIST(int, rows, qs_graph_add_value(graph, "w1", test_random(SHAPE(16, 24), 0.3, 4))));
    int gate = test_node(graph, "gate", qs_op_find("Sigmoid"), &first, 1);
    int bent = test_node(graph, "bent", qs_op_find("Tanh"), &gate, 1);
    int y = test_node(
        graph, "y", qs_op_find("MatMul"),
        LIST(int, bent, qs_graph_add_value(graph, "w2", test_random(SHAPE(24, 5), 0.3, 5))));

    qs_graph_add_output(graph, y, QS_FLOAT);
    return graph;
}

static struct qs_tensor *token_samples(size_t count, size_t tokens)
{
    struct qs_tensor *samples = test_random(SHAPE(count, tokens), 100, 6);

    for (size_t i = 0; i < count * tokens; i++)
        ((float *)samples->data)[i] = floorf(fmodf(fabsf(((float *)samples->data)[i]), 39)) + 1;
    return samples;
}

static void any_tensor_can_have_a_quantizer(void **)
{
    struct trial trial;

    trial_start(&trial, net_with_table(), token_samples(32, 6));
    trial_set(&trial, QS_NONE, "{'skip': true}");
    set_tensor(&trial, "gate", "{'activation_bits': 4}");
    trial_fit(&trial);
    double coarse = trial_sqnr(&trial, trial.samples);
    set_tensor(&trial, "gate", "{'activation_bits': 8}");
    trial_fit(&trial);
    assert_near(trial_sqnr(&trial, trial.samples) - coarse, 24.6, 2); /* 17 times the levels */

    set_tensor(&trial, "gate", "{'skip': true}");
    set_tensor(&trial, "table", "{'weight_bits': 4}");
    trial_fit(&trial);
    coarse = trial_sqnr(&trial, trial.samples);
    set_tensor(&trial, "table", "{'weight_bits': 8}");
    assert_false(qs_quantized_ready(trial.q));
    trial_fit(&trial);
    assert_near(trial_sqnr(&trial, trial.samples) - coarse, 24, 3);

    trial_set(&trial, QS_NONE, "{'skip': false}");
    set_tensor(&trial, "bent", "{'activation_bits': 'float'}");
    set_tensor(&trial, "w1", "{'weight_bits': 3}");
    trial_fit(&trial);
    assert_int_equal(qs_layer_activation_bits(trial.q, 0), 8);
    assert_int_equal(qs_layer_activation_bits(trial.q, 1), QS_FLOAT_BITS);
    assert_int_equal(trial.q->layers[0].fit->bits, 3);
    assert_int_equal(trial.q->layers[1].fit->bits, 8);
    trial_end(&trial);
}

static void a_snapshot_keeps_tensors_and_formats(void **)
{
    struct trial trial;

    trial_start(&trial, net_with_table(), token_samples(32, 6));
    set_target(&trial, qs_target_find("tensorrt", &test_error));
    trial_set(&trial, 1, "{'weight_format': 'fp8', 'activation_format': 'fp8'}");
    set_tensor(&trial, "table", "{'weight_bits': 5}");
    set_tensor(&trial, "gate", "{'activation_bits': 6}");
    trial_fit(&trial);
    assert_ok(qs_snapshot_save(&(struct qs_snapshot){.quantized = trial.q}, "s.h5", &test_error) ==
              0);
    g_autoptr(qs_snapshot) loaded = qs_snapshot_load("s.h5", &test_error);
    assert_ok(loaded && qs_quantized_ready(loaded->quantized));
    g_autoptr(qs_tensor) before = trial_run(&trial, trial.samples, true);
    g_autoptr(qs_tensor) after = test_simulate(loaded->quantized, trial.samples);
    assert_memory_equal(before->data, after->data, qs_tensor_bytes(before));
    trial_end(&trial);
}

static void a_target_is_data(void **)
{
    const struct qs_target every_edge = {
        "npu", (const struct qs_op_rule[]){{"Sigmoid", .needs = QS_NEEDS_EDGES}, {}},
        (const char *const[]){"int", nullptr}, .widest_bits = 8};
    struct trial trial;

    trial_start(&trial, net_with_table(), token_samples(32, 6));
    trial_fit(&trial);
    assert_false(quantizer_of(&trial, "first")->enabled || quantizer_of(&trial, "gate")->enabled);
    set_target(&trial, &every_edge);
    trial_fit(&trial);
    assert_true(quantizer_of(&trial, "first")->for_all && quantizer_of(&trial, "gate")->for_all);
    assert_near(qs_grid_range(&quantizer_of(&trial, "gate")->grid).high, 1, 0.1);
    trial_end(&trial);
}

static void a_copy_outlives_changes_to_its_original(void **)
{
    struct trial trial;

    trial_start(&trial, net_residual(), net_samples(SHAPE(32, 3, 8, 8), 1));
    trial_fit(&trial);
    uint64_t digest = trial_digest(&trial);
    struct qs_quantized *copy = qs_quantized_copy(trial.q);
    trial_set(&trial, QS_NONE, "{'weight_bits': 3, 'activation_bits': 5, 'equalize': true}");
    trial_fit(&trial);
    assert_int_not_equal(trial_digest(&trial), digest);
    qs_quantized_free(trial.q);
    trial.q = copy;
    assert_true(qs_quantized_ready(copy));
    assert_int_equal(trial_digest(&trial), digest);
    trial_end(&trial);
}

/* Sample i is the first 2 + i % 5 tokens of a row: by itself, or followed by zeros. */
static int read_lengths(const struct qs_source *source, size_t first, size_t count,
                        struct qs_tensor *const *inputs, struct qs_error *)
{
    const struct qs_tensor *samples = source->context;
    size_t length = inputs[0]->shape.dim[1];

    for (size_t row = 0; row < count; row++)
        for (size_t i = 0; i < length; i++)
            ((float *)inputs[0]->data)[row * length + i] =
                i < 2 + (first + row) % 5 ? (float)qs_tensor_get(samples, (first + row) * 6 + i)
                                          : 0;
    return 0;
}

static void padding_counts_as_little_as_what_is_not_there(void **)
{
    g_autoptr(qs_tensor) samples = token_samples(40, 6);
    struct qs_shape own[40];
    struct qs_source sources[] = {{40, 1, SHAPE(1, 6), .mask = 1, .read = read_lengths, samples},
                                  {40, 1, SHAPE(1, 6), own, .read = read_lengths, samples}};
    struct qs_job job = {.threads = 2, .memory = 1 << 30};
    g_autoptr(qs_quantized) padded = qs_quantized_new(net_with_table(), SHAPE(1, 6), &test_error);
    g_autoptr(qs_quantized) cut = qs_quantized_copy(padded);

    for (size_t i = 0; i < 40; i++)
        own[i] = *SHAPE(1, 2 + i % 5);
    assert_ok(test_fit(padded, &sources[0], &job) == 0 && test_fit(cut, &sources[1], &job) == 0);
    for (size_t i = 0; i < 2; i++) {
        const struct qs_statistics *a = padded->quantizers[padded->layers[i].input].statistics;
        const struct qs_statistics *b = cut->quantizers[cut->layers[i].input].statistics;

        assert_int_equal(a->count, 160 * a->channel_count);
        assert_int_equal(a->count, b->count);
        assert_near(qs_channel_mean(a, 3), qs_channel_mean(b, 3), 1e-5);
        assert_near(padded->layers[i].fit->nearest.sqnr_db, cut->layers[i].fit->nearest.sqnr_db,
                    0.5);
    }
    g_autoptr(qs_metrics) with = qs_measure(padded, &sources[0], &job, &test_error);
    g_autoptr(qs_metrics) without = qs_measure(padded, &sources[1], &job, &test_error);
    assert_ok(with && without);
    assert_near(with->output.sqnr_db, without->output.sqnr_db, 0.01);
    assert_near(with->layers[0].sqnr_db, without->layers[0].sqnr_db, 0.01);
}

/* Past 64 MB of matrices, products decode their weights a tile at a time. */
static void large_models_run_on_their_codes(void **)
{
    struct qs_graph *graph = qs_graph_new("large");
    int x = test_input(graph, "x", SHAPE(QS_DYNAMIC, 3000));
    int w = qs_graph_add_value(graph, "w", test_random(SHAPE(3000, 3000), 0.02, 1));
    int first = test_node(graph, "first", qs_op_find("MatMul"), LIST(int, x, w));
    int second = test_node(graph, "second", qs_op_find("Gemm"), LIST(int, first, w));
    struct trial trial;

    qs_attr_set_int(test_last_node(graph), "transB", 1);
    qs_graph_add_output(graph, second, QS_FLOAT);
    trial_start(&trial, graph, test_random(SHAPE(3, 3000), 1, 2));
    trial_set(&trial, QS_NONE,
              "{'rounding': 'nearest', 'weight_range': 'absmax', 'activation_bits': 'float', "
              "'smooth': false, 'equalize': false}");
    trial_fit(&trial);
    /* Each layer's scale is about 3.7 / 127 deviations, and its error a twelfth of that squared. */
    assert_near(trial_sqnr(&trial, trial.samples), -10 * log10(2 * pow(3.7 / 127, 2) / 12), 3.5);
    trial_end(&trial);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_format_rounds_to_its_nearest_level),
        cmocka_unit_test(each_rounding_works_on_uneven_levels),
        cmocka_unit_test(any_tensor_can_have_a_quantizer),
        test_in_folder(a_snapshot_keeps_tensors_and_formats),
        cmocka_unit_test(a_target_is_data),
        cmocka_unit_test(a_copy_outlives_changes_to_its_original),
        cmocka_unit_test(padding_counts_as_little_as_what_is_not_there),
        cmocka_unit_test(large_models_run_on_their_codes),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
