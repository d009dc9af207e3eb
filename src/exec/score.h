/* The metrics of a run's outputs. */
#pragma once

#include "exec/runner.h"
#include "quantscope/metric.h"

struct qs_sample_outcome {
    struct qs_error_sums sums;
    double classes[QS_SIDES]; /* the float model's best class and the other's, from 1; or 0 */
};

/* Where a comparison is added up. All but the first may be nullptr. */
struct qs_tally {
    struct qs_scores *scores;
    struct qs_output_sums *outputs;    /* one for each output */
    struct qs_sample_outcome *samples; /* one for each sample of the source, which is set */
};

/* Compares the outputs of the lane's finished float machine with those of another. */
[[nodiscard]] int qs_lane_score(struct qs_lane *lane, const struct qs_machine *exact,
                                const struct qs_machine *actual, const struct qs_tally *tally,
                                struct qs_error *err);
/* The same for a whole run of two graphs with the same ports, without `outputs`. */
[[nodiscard]] int qs_score_models(const struct qs_graph *exact, const struct qs_graph *actual,
                                  const struct qs_batching *batching,
                                  const struct qs_source *source, const char *stage,
                                  const struct qs_job *job, const struct qs_tally *tally,
                                  struct qs_error *err);
