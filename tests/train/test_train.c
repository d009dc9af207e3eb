/* The trainer on small networks. */
#include <glib/gstdio.h>
#include <math.h>
#include <unistd.h>

#include "io/snapshot/training.h"
#include "support/network.h"
#include "train/trainer.h"

constexpr int SAMPLES = 160;
#define FOUR_BITS "{'weight_bits':4,'activation_bits':4,'rounding':'nearest'}"

static void start(struct trial *trial, const char *settings)
{
    trial_start(trial, net_residual(), net_samples(SHAPE(SAMPLES, 3, 8, 8), 1));
    trial_set(trial, QS_NONE, settings);
    trial_fit(trial);
}

static struct qs_training *training_of(const char *text)
{
    g_autofree char *quoted = g_strdelimit(g_strdup(text), "'", '"');
    json_auto_t *given = json_loads(quoted, 0, nullptr);
    struct qs_train_options options = qs_train_options_default();

    assert_non_null(given);
    options.value[QS_TRAIN_STEPS] = 40;
    options.value[QS_TRAIN_BATCH] = 8;
    assert_ok(qs_train_options_update(&options, given, &test_error) == 0);
    return qs_training_new(&options);
}

/* To the end, or to the given step. */
static int advance(struct trial *trial, struct qs_training *training, size_t stop)
{
    struct qs_trainer *trainer =
        qs_trainer_new(training, trial->q, &(struct qs_fitter){.source = &trial->storage.source},
                       &trial->job, &test_error);
    int rc = trainer ? 0 : -1;

    while (rc == 0 && !qs_training_finished(training) && training->history.step < stop)
        rc = qs_trainer_advance(trainer, &test_error);
    qs_trainer_free(trainer);
    return rc;
}

static struct qs_training_history train(struct trial *trial, const char *options)
{
    struct qs_training *training = training_of(options);

    assert_ok(advance(trial, training, SIZE_MAX) == 0);
    struct qs_training_history history = training->history;
    qs_training_free(training);
    assert_true(qs_quantized_ready(trial->q));
    return history;
}

static void every_method_improves_unseen_samples(void **)
{
    static const char *const cases[][2] = {
        {FOUR_BITS, "{}"},
        {"{'weight_bits':3,'rounding':'nearest'}", "{'optimizer':'sgd','schedule':'linear'}"},
        {"{'weight_bits':3,'rounding':'nearest'}", "{'ranges':'moving','weight_steps':'absmax'}"},
        {"{'weight_bits':3,'rounding':'nearest','granularity':'tensor','symmetric':false}",
         "{'ranges':'window','window':5,'weight_steps':'fixed'}"},
        {"{'weight_bits':'float','activation_bits':4,'calibrator':'minmax'}",
         "{'learning_rate':0.1,'steps':100}"},
        {"{'weight_bits':3,'activation_bits':'float','rounding':'nearest','granularity':'block',"
         "'block_size':4}",
         "{}"},
    };
    g_autoptr(qs_tensor) unseen = net_samples(SHAPE(128, 3, 8, 8), 2);

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct trial trial;
        double before;

        start(&trial, cases[i][0]);
        before = trial_sqnr(&trial, unseen);
        train(&trial, cases[i][1]);
        if (!(trial_sqnr(&trial, unseen) > before + 0.15))
            fail_msg("%s %s: from %.2f to %.2f dB", cases[i][0], cases[i][1], before,
                     trial_sqnr(&trial, unseen));
        trial_end(&trial);
    }
}

static void a_ruinous_rate_leaves_the_fit_as_it_was(void **)
{
    struct trial trial;

    start(&trial, FOUR_BITS);
    uint64_t before = trial_digest(&trial);
    assert_int_equal(train(&trial, "{'learning_rate':100,'schedule':'constant'}").best, 0);
    assert_int_equal(trial_digest(&trial), before);
    trial_end(&trial);
}

/* A run that cannot move measures exactly what the quantizer holds. */
static void the_quantizer_holds_the_best_state_exactly(void **)
{
    struct trial trial;

    start(&trial, FOUR_BITS);
    struct qs_training_history first = train(&trial, "{}");
    struct qs_training_history second = train(&trial, "{'learning_rate':0,'steps':1}");
    assert_true(first.best > 0);
    assert_true(second.points[0].sqnr_db == first.points[first.best].sqnr_db);
    trial_end(&trial);
}

static void threads_and_accumulation_change_nothing(void **)
{
    static const char *const options[] = {"{'batch':14,'ranges':'moving'}",
                                          "{'batch':7,'accumulate':2,'ranges':'moving'}"};
    uint64_t digests[2];

    for (int i = 0; i < 2; i++) {
        struct trial trial;

        start(&trial, "{'weight_bits':3,'rounding':'nearest'}");
        trial.job.threads = 1 + 2 * i;
        assert_true(train(&trial, options[i]).best > 0);
        digests[i] = trial_digest(&trial);
        trial_end(&trial);
    }
    assert_int_equal(digests[0], digests[1]);
}

static void reopen(struct trial *trial, struct qs_training **training)
{
    json_auto_t *session = json_object();
    g_autoptr(GHashTable) tensors = qs_training_store(*training, session);
    g_autoptr(qs_snapshot) loaded = nullptr;
    g_autofree char *path = nullptr;

    close(g_file_open_tmp("checkpoint-XXXXXX.h5", &path, nullptr));
    assert_ok(qs_snapshot_save(&(struct qs_snapshot){trial->q, nullptr, session, tensors, nullptr},
                               path, &test_error) == 0);
    assert_ok((loaded = qs_snapshot_load(path, &test_error)) != nullptr);
    g_unlink(path);
    qs_training_free(*training);
    qs_quantized_free(trial->q);
    trial->q = g_steal_pointer(&loaded->quantized);
    assert_ok(qs_training_load(loaded, training, &test_error) == 0);
}

static bool count_down(void *context, const struct qs_progress *)
{
    return --*(int *)context != 0;
}

static void a_broken_run_ends_as_an_unbroken_one(void **)
{
    static const char *const options[] = {"{}", "{'optimizer':'sgd','ranges':'window','window':3}"};

    for (size_t i = 0; i < G_N_ELEMENTS(options); i++) {
        struct qs_training *training = training_of(options[i]);
        struct trial whole;
        struct trial broken;
        struct qs_training_history history;
        int reports;
        int breaks = 0;

        start(&whole, FOUR_BITS);
        history = train(&whole, options[i]);
        start(&broken, FOUR_BITS);
        broken.job.report = count_down;
        broken.job.context = &reports;
        for (reports = 1; advance(&broken, training, SIZE_MAX) < 0; reports = 35 + breaks++) {
            assert_true(test_error.cancelled);
            reopen(&broken, &training);
        }
        assert_true(breaks > 2);
        assert_int_equal(trial_digest(&broken), trial_digest(&whole));
        assert_int_equal(training->history.count, history.count);
        assert_memory_equal(training->history.points + 1, history.points + 1,
                            (history.count - 1) * sizeof *history.points);
        qs_training_free(training);
        trial_end(&whole);
        trial_end(&broken);
    }
}

static void damaged_state_is_refused(void **)
{
    struct qs_training *training = training_of("{}");
    struct trial trial;

    start(&trial, FOUR_BITS);
    assert_ok(advance(&trial, training, 3) == 0);
    ((float *)training->arrays[QS_TRAIN_PARAMETERS]->data)[5] = NAN;
    assert_int_equal(advance(&trial, training, 5), -1);
    assert_mentions(test_error.message, "does not fit the model");
    trial.storage.source.count--;
    assert_int_equal(advance(&trial, training, 5), -1);
    assert_mentions(test_error.message, "other samples");
    qs_training_free(training);
    trial_end(&trial);
}

static void the_plan_is_obeyed_and_the_result_outlasts_a_refit(void **)
{
    struct trial trial;

    start(&trial, FOUR_BITS);
    trial_set(&trial, 0, "{'threshold':2.5}");
    trial_set(&trial, 2, "{'skip':true}");
    trial_fit(&trial);
    struct qs_grid chosen = trial.q->quantizers[trial.q->layers[0].input].grid;
    assert_true(train(&trial, "{}").best > 0);
    assert_memory_equal(&trial.q->quantizers[trial.q->layers[0].input].grid, &chosen,
                        sizeof chosen);
    assert_int_equal(trial.q->layers[2].fit->bits, QS_FLOAT_BITS);
    uint64_t trained = trial_digest(&trial);
    trial_set(&trial, 2, "{'skip':true}");
    trial_fit(&trial);
    assert_int_equal(trial_digest(&trial), trained);
    trial_end(&trial);
}

static bool adds_on_one_grid(const struct qs_quantized *q, const struct qs_layer *layer)
{
    float step = q->quantizers[layer->output].grid.scale;

    return layer->shortcut != QS_NONE && step > 0 &&
           q->quantizers[layer->shortcut].grid.scale == step &&
           q->quantizers[qs_layer_sum(q, layer)].grid.scale == step;
}

static size_t count_ties(const struct qs_quantized *q)
{
    size_t count = 0;

    for (size_t i = 0; i < q->layer_count; i++)
        count += adds_on_one_grid(q, &q->layers[i]);
    return count;
}

static void learned_ranges_share_a_step_across_an_add(void **)
{
    for (int learned = 0; learned < 2; learned++) {
        struct trial trial;

        start(&trial, FOUR_BITS);
        assert_int_equal(count_ties(trial.q), 0);
        assert_true(train(&trial, learned ? "{}" : "{'ranges':'fixed'}").best > 0);
        assert_int_equal(count_ties(trial.q) > 0, learned);
        trial_end(&trial);
    }
}

static struct qs_tensor *varied(const struct qs_tensor *samples, float jitter, float shift)
{
    struct qs_tensor *result = qs_tensor_new(QS_FLOAT, &samples->shape, &test_error);
    struct test_source storage;
    struct qs_graph model = {.values = &(struct qs_value){.name = (char[]){"x"}},
                             .inputs =
                                 &(struct qs_port){.dtype = QS_FLOAT, .shape = samples->shape},
                             .input_count = 1};
    struct qs_variation variation = {.samples = test_source(&storage, samples),
                                     .model = &model,
                                     .jitter = jitter,
                                     .shift = shift};
    const struct qs_source *source = qs_variation_source(&variation);

    assert_ok(source->read(source, 0, source->count, &result, &test_error) == 0);
    return result;
}

static void jitter_keeps_order_extremes_and_whole_numbers(void **)
{
    g_autoptr(qs_tensor) ramps = test_random(SHAPE(50, 256), 1, 1);
    size_t moved = 0;

    for (size_t i = 0; i < qs_tensor_count(ramps); i++)
        ((float *)ramps->data)[i] = (float)(i % 256);
    g_autoptr(qs_tensor) bent = varied(ramps, 0.125F, 0.5F);
    for (size_t i = 0; i < qs_tensor_count(ramps); i++) {
        double value = qs_tensor_get(bent, i);

        assert_true(value == round(value));
        if (i % 256 == 0 || i % 256 == 255)
            assert_true(value == (double)(i % 256));
        else
            assert_true(value >= qs_tensor_get(bent, i - 1));
        moved += value != (double)(i % 256);
    }
    assert_true(moved > qs_tensor_count(ramps) / 2);
}

static void pictures_move_alike_in_either_layout(void **)
{
    g_autoptr(qs_tensor) planar = test_random(SHAPE(20, 3, 9, 7), 1, 1);
    g_autoptr(qs_tensor) packed = test_random(SHAPE(20, 9, 7, 3), 1, 1);
    g_autoptr(qs_tensor) moved_planar = varied(planar, 0.08F, 0.5F);
    size_t moved = 0;

    for (size_t i = 0; i < qs_tensor_count(packed); i++)
        ((float *)packed->data)[i] =
            (float)qs_tensor_get(planar, i / 189 * 189 + i % 3 * 63 + i % 189 / 3);
    g_autoptr(qs_tensor) moved_packed = varied(packed, 0.08F, 0.5F);
    for (size_t i = 0; i < qs_tensor_count(packed); i++) {
        assert_true(qs_tensor_get(moved_packed, i) ==
                    qs_tensor_get(moved_planar, i / 189 * 189 + i % 3 * 63 + i % 189 / 3));
        moved += qs_tensor_get(moved_packed, i) != qs_tensor_get(packed, i);
    }
    assert_true(moved > qs_tensor_count(packed) / 2);
}

/* Labels that the float model knows nothing of can only be learned from the labels. */
static void labels_are_learned_through_scores_or_probabilities(void **)
{
    for (int softmax = 0; softmax < 2; softmax++) {
        struct qs_graph *graph = qs_graph_new("labelled");
        int scores = net_dense(graph, "head", test_input(graph, "x", SHAPE(QS_DYNAMIC, 4)), 4, 2);
        struct qs_training *training = training_of("{'loss':'labels'}");
        int64_t labels[SAMPLES];
        struct qs_training_history history;
        struct trial trial;

        qs_graph_add_output(graph, softmax ? net_unary(graph, "Softmax", scores) : scores,
                            QS_FLOAT);
        trial_start(&trial, graph, test_random(SHAPE(SAMPLES, 4), 1, 3));
        trial_set(&trial, QS_NONE, FOUR_BITS);
        trial_fit(&trial);
        assert_int_equal(advance(&trial, training, SIZE_MAX), -1);
        assert_mentions(test_error.message, "needs labels");
        for (size_t i = 0; i < SAMPLES; i++)
            labels[i] = qs_tensor_get(trial.samples, 4 * i) > 0;
        trial.storage.source.labels = labels;
        history = train(&trial, "{'loss':'labels','learning_rate':1,'steps':300}");
        assert_true(history.points[history.best].held_out_loss <
                    history.points[0].held_out_loss / 2);
        labels[7] = 2;
        assert_int_equal(advance(&trial, training, SIZE_MAX), -1);
        assert_mentions(test_error.message, "sample 7 has the label 2");
        qs_training_free(training);
        trial_end(&trial);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_method_improves_unseen_samples),
        cmocka_unit_test(a_ruinous_rate_leaves_the_fit_as_it_was),
        cmocka_unit_test(the_quantizer_holds_the_best_state_exactly),
        cmocka_unit_test(threads_and_accumulation_change_nothing),
        cmocka_unit_test(a_broken_run_ends_as_an_unbroken_one),
        cmocka_unit_test(damaged_state_is_refused),
        cmocka_unit_test(the_plan_is_obeyed_and_the_result_outlasts_a_refit),
        cmocka_unit_test(learned_ranges_share_a_step_across_an_add),
        cmocka_unit_test(jitter_keeps_order_extremes_and_whole_numbers),
        cmocka_unit_test(pictures_move_alike_in_either_layout),
        cmocka_unit_test(labels_are_learned_through_scores_or_probabilities),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
