#include <math.h>
#include <string.h>

#include "io/files.h"
#include "io/hdf5/format.h"
#include "support/network.h"

struct work {
    struct qs_snapshot snapshot;
    struct qs_tensor *samples;
    struct test_source storage;
    const struct qs_source *source;
    struct qs_job job;
};

static void set(struct qs_quantized *quantized, size_t layer, const char *settings)
{
    g_autofree struct qs_plan *plan = qs_plan_copy(quantized->plan);
    g_autofree char *text = g_strdelimit(g_strdup(settings), "'", '"');
    json_auto_t *json = json_loads(text, 0, nullptr);

    plan->seed = UINT64_MAX - 1;
    assert_ok(qs_settings_update(&plan->layers[layer], json, QS_FROM_NAME_RULE, &test_error) == 0);
    assert_ok(qs_quantized_set_plan(quantized, plan, &test_error) == 0);
}

static void start(struct work *work)
{
    *work = (struct work){.samples = test_small_samples(), .job = qs_job_default()};
    work->source = test_source(&work->storage, work->samples);
    work->snapshot.quantized =
        qs_quantized_new(test_small_model(), work->source->shapes, &test_error);
    assert_ok(work->snapshot.quantized != nullptr);
    set(work->snapshot.quantized, 0, "{'weight_bits': 4, 'calibrator': 'kl', 'equalize': true}");
    set(work->snapshot.quantized, 1,
        "{'weight_bits': 3, 'granularity': 'tensor', 'equalize': true}");
}

static void fit(const struct work *work, struct qs_quantized *quantized)
{
    assert_ok(test_fit(quantized, work->source, &work->job) == 0);
}

static void finish(struct work *work)
{
    qs_quantized_free(work->snapshot.quantized);
    qs_metrics_free(work->snapshot.metrics);
    qs_tensor_free(work->samples);
}

static void assert_same_work(const struct qs_quantized *a, const struct qs_quantized *b)
{
    assert_int_equal(a->rescaled, b->rescaled);
    assert_int_equal(a->calibrated, b->calibrated);
    assert_true(a->plan->seed == b->plan->seed);
    assert_memory_equal(a->plan->layers, b->plan->layers, a->layer_count * sizeof *a->plan->layers);
    for (size_t i = 0; i < a->graph->value_count; i++) {
        assert_memory_equal(&a->quantizers[i].grid, &b->quantizers[i].grid, sizeof(struct qs_grid));
        assert_int_equal(!a->quantizers[i].statistics, !b->quantizers[i].statistics);
        if (a->quantizers[i].statistics)
            assert_memory_equal(a->quantizers[i].statistics, b->quantizers[i].statistics,
                                qs_statistics_size(a->quantizers[i].statistics));
    }
    for (size_t i = 0; i < a->layer_count; i++) {
        const struct qs_fit *first = a->layers[i].fit;
        const struct qs_fit *second = b->layers[i].fit;

        assert_int_equal(a->layers[i].fresh, b->layers[i].fresh);
        assert_int_equal(!first, !second);
        if (first && first->weight_count) {
            assert_memory_equal(first->codes, second->codes,
                                first->weight_count * (first->bits > 8 ? 2 : 1));
            assert_memory_equal(first->trace, second->trace,
                                first->trace_count * sizeof *first->trace);
            assert_true(first->accuracy.sqnr_db == second->accuracy.sqnr_db);
        }
    }
}

static struct qs_snapshot *reopen(const struct work *work)
{
    assert_ok(qs_snapshot_save(&work->snapshot, "work.h5", &test_error) == 0);
    struct qs_snapshot *loaded = qs_snapshot_load("work.h5", &test_error);
    assert_ok(loaded != nullptr);
    assert_same_work(work->snapshot.quantized, loaded->quantized);
    return loaded;
}

/* Fits both, and compares what they then compute. */
static void assert_same_future(const struct work *work)
{
    g_autoptr(qs_snapshot) loaded = reopen(work);

    fit(work, work->snapshot.quantized);
    fit(work, loaded->quantized);
    g_autoptr(qs_tensor) expected = test_simulate(work->snapshot.quantized, work->samples);
    g_autoptr(qs_tensor) actual = test_simulate(loaded->quantized, work->samples);
    assert_memory_equal(expected->data, actual->data, qs_tensor_bytes(expected));
}

static void work_goes_on_from_any_stage(G_GNUC_UNUSED void **state)
{
    struct work work;

    start(&work);
    assert_same_future(&work);
    assert_true(work.snapshot.quantized->rescaled);
    assert_same_future(&work);
    set(work.snapshot.quantized, 2, "{'weight_bits': 4, 'granularity': 'block', 'block_size': 16}");
    assert_false(work.snapshot.quantized->layers[2].fresh);
    assert_same_future(&work);
    set(work.snapshot.quantized, 1, "{'skip': true}");
    set(work.snapshot.quantized, 2, "{'weight_bits': 'float'}");
    assert_same_future(&work);
    assert_same_future(&work);
    finish(&work);
}

static void metrics_session_and_tensors_are_kept(G_GNUC_UNUSED void **state)
{
    json_auto_t *session = json_pack("{ss s[fn]}", "policy", "-- größe\r\n", "history", 0.1);
    g_autoptr(GHashTable) tensors = qs_loaded_tensors_new();
    struct work work;

    start(&work);
    fit(&work, work.snapshot.quantized);
    g_hash_table_insert(tensors, g_strdup("adam/m"), qs_tensor_share(work.samples));
    work.snapshot.metrics =
        qs_measure(work.snapshot.quantized, work.source, &work.job, &test_error);
    work.snapshot.session = session;
    work.snapshot.tensors = tensors;
    g_autoptr(qs_snapshot) loaded = reopen(&work);
    assert_true(qs_quantized_ready(loaded->quantized));
    assert_true(json_equal(loaded->session, session));
    assert_true(loaded->metrics->output.sqnr_db == work.snapshot.metrics->output.sqnr_db);
    assert_true(loaded->metrics->layers[2].cosine_error ==
                work.snapshot.metrics->layers[2].cosine_error);
    assert_true(isnan(loaded->metrics->values[QS_TOP1]));
    const struct qs_tensor *kept = g_hash_table_lookup(loaded->tensors, "adam/m");
    assert_memory_equal(kept->data, work.samples->data, qs_tensor_bytes(work.samples));
    finish(&work);
}

static void the_first_format_still_opens(G_GNUC_UNUSED void **state)
{
    g_autofree char *path = test_fixture("snapshot-v1.h5");
    g_autoptr(qs_snapshot) snapshot = qs_snapshot_load(path, &test_error);
    g_autoptr(qs_tensor) samples = test_small_samples();

    assert_ok(snapshot != nullptr);
    assert_true(qs_quantized_ready(snapshot->quantized));
    g_autoptr(qs_tensor) exact = test_run(snapshot->quantized->model, samples);
    g_autoptr(qs_tensor) simulated = test_simulate(snapshot->quantized, samples);
    assert_near(test_sqnr(exact, simulated), snapshot->metrics->output.sqnr_db, 0.1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(work_goes_on_from_any_stage),
        test_in_folder(metrics_session_and_tensors_are_kept),
        test_in_folder(the_first_format_still_opens),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
