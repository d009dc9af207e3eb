/* Fitting one layer, given what is known of its inputs. */
#ifndef QS_QUANT_LAYER_FIT_H
#define QS_QUANT_LAYER_FIT_H

#include "quant/rounding/problem.h"
#include "quant/state.h"

struct qs_fit_request {
    size_t layer;
    const float *weights;               /* as [rows][width]; nullptr if they stay float */
    const struct qs_hessian_sums *sums; /* nullptr if the rounding needs none */
    const struct qs_fisher *fisher;
    struct qs_progress from, to;
};

/* On success the layer has a new fit, and is fresh. */
[[nodiscard]] int qs_fit_layer(struct qs_quantized *q, const struct qs_fit_request *request,
                               const struct qs_job *job, struct qs_error *err);

#endif
