/* What the analyses share: how many samples they can afford, and fits made on the side. */
#pragma once

#include "exec/score.h"
#include "quantscope/analysis.h"

/* How many samples can go through the model `passes` times in some seconds, up to `most`. It
 * depends on the model alone, so results do not depend on the machine. */
size_t qs_affordable(const struct qs_quantized *q, double passes, size_t most);
/* The samples to measure on, held out if there are such. Release with g_free. */
struct qs_source *qs_study_samples(const struct qs_study *study, double passes, size_t most);
/* Fits a model on the side, whose layers mean nothing to whoever watches the real one. */
[[nodiscard]] int qs_trial_fit(struct qs_fitter *fitter, struct qs_quantized *trial,
                               const struct qs_job *job, struct qs_error *err);
/* A new model under another plan, fitted that way. */
[[nodiscard]] struct qs_quantized *qs_trial_new(const struct qs_study *study,
                                                const struct qs_plan *plan,
                                                const struct qs_source *source,
                                                struct qs_error *err);
/* Runs `run` with one float graph of the study's model. */
[[nodiscard]] int qs_study_run(const struct qs_study *study, const struct qs_graph *graph,
                               const struct qs_run *run, struct qs_error *err);

/* metrics.c: qs_measure, which also gives each layer a new array with the SQNR of its channels. */
[[nodiscard]] struct qs_metrics *qs_measure_channels(const struct qs_quantized *q,
                                                     const struct qs_source *source,
                                                     double **channel_db, const struct qs_job *job,
                                                     struct qs_error *err);

/* A new array with, for each layer, a fit on the float model's own inputs, or nullptr where the
 * weights stay float. The fits last until the next call. `plan` is the model's own, or one that
 * differs in the weights' settings.
 *
 * A real fit also repairs the error of the layers before it. Taken out of that setting its codes
 * would bring in the opposite of that error, and be blamed for it. */
[[nodiscard]] const struct qs_fit **
qs_isolated_fits(const struct qs_study *study, const struct qs_plan *plan, struct qs_error *err);
