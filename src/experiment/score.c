/* The user's own metric, for the float model and the quantized one. */
#include "exec/runner.h"
#include "experiment/state.h"

struct scoring {
    struct qs_scorer *scorer;
    double sums[QS_SIDES];
};

int qs_score_use_file(struct qs_experiment *experiment, const char *path, struct qs_error *err)
{
    const struct qs_language *language = experiment->host.language;
    g_autofree char *text = qs_text_file_read(path, err);

    if (!text)
        return -1;
    if (!language)
        return qs_error_set(err, "%s: this program cannot run metrics", path);
    struct qs_scorer *scorer = language->scorer(path, text, &experiment->host, err);
    if (!scorer)
        return -1;
    qs_experiment_set_scorer(experiment, scorer);
    qs_experiment_protect(experiment, path);
    return 0;
}

/* Appends a copy of one sample's share of an output. */
static int take_sample(struct qs_lane *lane, enum qs_side side, size_t output, size_t sample,
                       GPtrArray *to, struct qs_error *err)
{
    const struct qs_tensor *all =
        qs_lane_result(lane, 0, lane->machines[side],
                       qs_machine_graph(lane->machines[side])->outputs[output].value, err);
    size_t count = lane->batch.count;

    if (!all)
        return -1;
    if (count > 1 && (all->shape.rank == 0 || all->shape.dim[0] % count != 0))
        return qs_error_set(err, "output %zu cannot be split into samples", output + 1);
    struct qs_tensor part = *all;
    part.shape.dim[0] /= count;
    part.data = (char *)part.data + sample * qs_tensor_bytes(&part);
    g_ptr_array_add(to, qs_tensor_copy(&part, err));
    return to->pdata[to->len - 1] ? 0 : -1;
}

static int run_both(struct qs_lane *lane, struct qs_error *err)
{
    return qs_lane_finish(lane, QS_EXACT, nullptr, err) < 0
               ? -1
               : qs_lane_finish(lane, QS_ROUNDED, nullptr, err);
}

/* As a merge, since the scorer can serve only one thread at a time. */
static int score_batch(struct qs_lane *lane, struct qs_error *err)
{
    struct scoring *scoring = lane->context;
    size_t outputs = qs_machine_graph(lane->machines[QS_EXACT])->output_count;
    const int64_t *labels = lane->source->labels;

    for (size_t sample = 0; sample < lane->batch.count; sample++) {
        g_autoptr(GPtrArray) both = g_ptr_array_new_with_free_func((GDestroyNotify)qs_tensor_free);

        for (size_t i = 0; i < QS_SIDES * outputs; i++)
            if (take_sample(lane, i / outputs, i % outputs, sample, both, err) < 0)
                return -1;
        const struct qs_tensor *const *exact = (const struct qs_tensor *const *)both->pdata;
        for (size_t side = 0; side < QS_SIDES; side++) {
            double score;

            if (scoring->scorer->score(scoring->scorer, exact + side * outputs, exact, outputs,
                                       labels ? &labels[lane->batch.first + sample] : nullptr,
                                       &score, err) < 0)
                return -1;
            scoring->sums[side] += score;
        }
    }
    return 0;
}

json_t *qs_score_graph(struct qs_experiment *experiment, const struct qs_graph *quantized,
                       const struct qs_source *source, struct qs_error *err)
{
    const struct qs_quantized *q = experiment->quantized;
    g_autoptr(qs_runner) runner =
        qs_runner_new(q->model, quantized, &q->batching, &experiment->job);
    struct scoring scoring = {.scorer = experiment->results.scorer};

    if (qs_runner_run(runner,
                      &(struct qs_run){source, run_both, score_batch, &scoring, .stage = "scoring",
                                       .per_task = 1, .on_every_rank = true},
                      err) < 0)
        return nullptr;
    return json_pack("{so so}", "float",
                     qs_json_number(scoring.sums[QS_EXACT] / (double)source->count), "quantized",
                     qs_json_number(scoring.sums[QS_ROUNDED] / (double)source->count));
}

json_t *qs_score(struct qs_experiment *experiment, const struct qs_source *source,
                 struct qs_error *err)
{
    g_autoptr(qs_simulation) simulation = qs_simulation_new(experiment->quantized, err);

    return simulation ? qs_score_graph(experiment, simulation->graph, source, err) : nullptr;
}
