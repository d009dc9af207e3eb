/* The metrics of a run's outputs. */
#pragma once

#include "exec/runner.h"
#include "quantscope/metric.h"

/* Pairs an output of the lane's finished float machine with that of another finished machine, with
 * zeros for padding. Gives 1, or 0 if they cannot be compared. It lasts until the next call. */
[[nodiscard]] int qs_lane_pair(struct qs_lane *lane, const struct qs_machine *exact,
                               const struct qs_machine *actual, size_t output,
                               struct qs_output_pair *pair, struct qs_error *err);
/* Adds every output's pair to the scores. */
[[nodiscard]] int qs_lane_score(struct qs_lane *lane, const struct qs_machine *exact,
                                const struct qs_machine *actual, struct qs_scores *scores,
                                struct qs_error *err);
/* The same for a whole run of two graphs with the same ports. */
[[nodiscard]] int qs_score_models(const struct qs_graph *exact, const struct qs_graph *actual,
                                  const struct qs_batching *batching,
                                  const struct qs_source *source, const char *stage,
                                  const struct qs_job *job, struct qs_scores *scores,
                                  struct qs_error *err);
