/* What the analyses share: how many samples they can afford, and fits made on the side. */
#ifndef QS_ANALYSIS_STUDY_H
#define QS_ANALYSIS_STUDY_H

#include "analysis/compare.h"
#include "quantscope/analysis.h"

typedef struct qs_quantized qs_trial;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_trial, qs_quantized_free)

/* How many samples can go through the model `passes` times in some seconds, up to `most`. It
 * depends on the model alone, so results do not depend on the machine. */
size_t qs_affordable(const struct qs_quantized *q, double passes, size_t most);
/* The samples to measure on, held out if there are such. Release with g_free. */
struct qs_source *qs_study_samples(const struct qs_study *study, double passes, size_t most);
/* A quantizer of the same model that has done no work yet. */
[[nodiscard]] struct qs_quantized *qs_trial_new(const struct qs_quantized *q,
                                                const struct qs_plan *plan, struct qs_error *err);
[[nodiscard]] int qs_trial_fit(struct qs_quantized *trial, const struct qs_source *source,
                               const struct qs_job *job, struct qs_error *err);
/* The output tokens of a layer in one sample; at least 1. */
size_t qs_layer_tokens(const struct qs_quantized *q, size_t index);

/* A new array with, for each layer, a fit on the float model's own inputs, or nullptr where the
 * weights stay float. The fits last until the next call. `plan` is the quantizer's own, or one that
 * differs in the weights' settings.
 *
 * A real fit also repairs the error of the layers before it. Taken out of that setting its codes
 * would bring in the opposite of that error, and be blamed for it. */
[[nodiscard]] const struct qs_fit **qs_solo_fits(const struct qs_study *study,
                                                 const struct qs_plan *plan, struct qs_error *err);

#endif
