/* Post-training quantization: rescaling, statistics, and a fit for each weight.
 *
 * The quantized model can be read between calls, and from within job->report. After a failed or
 * cancelled call it is whole: finished layers keep their fits, and the next call goes on from
 * there. The result depends on the model, samples and plan alone, not on the way there. */
#ifndef QUANTSCOPE_FITTER_H
#define QUANTSCOPE_FITTER_H

#include "quantscope/quantized.h"

/* The samples to fit on, and what they have shown that holds under any plan. It serves any number
 * of quantized models of one float model. */
struct qs_fitter {
    const struct qs_source *source; /* borrowed */
    /* Borrowed samples that nothing is fitted on, by which the fits are judged; or nullptr. */
    const struct qs_source *validation;
    struct qs_channel_statistics *original; /* private */
};

struct qs_fitter *qs_fitter_new(const struct qs_source *source, const struct qs_source *validation);
void qs_fitter_free(struct qs_fitter *fitter);
typedef struct qs_fitter qs_fitter;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_fitter, qs_fitter_free)

/* Gathers the statistics, unless they are there. */
[[nodiscard]] int qs_fitter_calibrate(struct qs_fitter *fitter, struct qs_quantized *quantized,
                                      const struct qs_job *job, struct qs_error *err);
/* Calibrates if the plan needs it, then fits each weight that is not fresh. */
[[nodiscard]] int qs_fitter_fit(struct qs_fitter *fitter, struct qs_quantized *quantized,
                                const struct qs_job *job, struct qs_error *err);

#endif
