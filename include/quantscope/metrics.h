/* The quantized model measured against the float one. */
#ifndef QUANTSCOPE_METRICS_H
#define QUANTSCOPE_METRICS_H

#include "quantscope/quantized.h"

/* Shares are 0 to 1, and NaN where they do not apply. */
struct qs_metrics {
    size_t samples;
    struct qs_accuracy output;   /* over all float outputs together */
    struct qs_accuracy *outputs; /* one for each model output */
    size_t output_count;
    double agreement;                          /* on the best class, if output 0 is class scores */
    double top1, top5, float_top1, float_top5; /* if there are labels as well */
    /* Each layer's output, with the error of all before it. For a layer with a shortcut this is the
     * error that remains after the Add. */
    struct qs_accuracy *layers;
    size_t layer_count;
};

/* Nothing known yet. */
struct qs_metrics *qs_metrics_new(size_t output_count, size_t layer_count);
void qs_metrics_free(struct qs_metrics *metrics);
/* The quantizer must be ready. */
[[nodiscard]] struct qs_metrics *qs_measure(const struct qs_quantized *quantized,
                                            const struct qs_source *source,
                                            const struct qs_job *job, struct qs_error *err);

#endif
