#include "exec/score.h"

int qs_lane_pair(struct qs_lane *lane, const struct qs_machine *exact,
                 const struct qs_machine *actual, size_t output, struct qs_output_pair *pair,
                 struct qs_error *err)
{
    const struct qs_machine *machines[QS_SIDES] = {exact, actual};
    const struct qs_tensor *views[QS_SIDES];
    const int64_t *labels = lane->source->labels;

    for (size_t side = 0; side < QS_SIDES; side++) {
        views[side] = qs_lane_output(lane, side, machines[side], output, err);
        if (views[side] && views[side]->dtype == QS_FLOAT)
            views[side] = qs_lane_unpadded(lane, QS_SIDES + side, views[side], nullptr, err);
        if (!views[side])
            return -1;
    }
    *pair = (struct qs_output_pair){views[QS_EXACT], views[QS_ROUNDED], output, lane->batch.count,
                                    labels ? labels + lane->batch.first : nullptr};
    return pair->exact->dtype == QS_FLOAT && qs_shape_equal(&pair->exact->shape, &pair->actual->shape);
}

int qs_lane_score(struct qs_lane *lane, const struct qs_machine *exact,
                  const struct qs_machine *actual, struct qs_scores *scores, struct qs_error *err)
{
    for (size_t i = 0; i < qs_machine_graph(exact)->output_count; i++) {
        struct qs_output_pair pair;
        int rc = qs_lane_pair(lane, exact, actual, i, &pair, err);

        if (rc < 0)
            return -1;
        if (rc)
            qs_scores_add(scores, &pair);
    }
    return 0;
}

static int score_batch(struct qs_lane *lane, struct qs_error *err)
{
    for (enum qs_side side = 0; side < QS_SIDES; side++)
        if (qs_lane_finish(lane, side, nullptr, err) < 0)
            return -1;
    return qs_lane_score(lane, lane->machines[QS_EXACT], lane->machines[QS_ROUNDED], lane->sums, err);
}

int qs_score_models(const struct qs_graph *exact, const struct qs_graph *actual,
                    const struct qs_batching *batching, const struct qs_source *source,
                    const char *stage, const struct qs_job *job, struct qs_scores *scores,
                    struct qs_error *err)
{
    g_autoptr(qs_runner) runner = qs_runner_new(exact, actual, batching, job);

    return qs_runner_run(runner, &(struct qs_run){source, score_batch, .sums = scores, .sum_bytes = sizeof *scores, .stage = stage}, err);
}
