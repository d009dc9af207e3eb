/* The quantized model measured against the float one. */
#ifndef QUANTSCOPE_METRICS_H
#define QUANTSCOPE_METRICS_H

#include "quantscope/quantized.h"

struct qs_metrics {
    size_t samples;
    struct qs_accuracy output; /* over all outputs together */
    double margin_db;          /* half the 95% interval of its SQNR, or NaN */
    double worst_db;           /* the least SQNR of an output or of a part of one, or NaN */
    struct qs_accuracy rows[QS_MAX_ROWS]; /* as in qs_scores */
    struct qs_accuracy *outputs;          /* one for each model output */
    double *equal; /* the same: the share of its integers or decisions that are unchanged, or NaN */
    size_t output_count;
    /* By the rows of qs_metric_table; NaN where one does not apply. */
    double values[QS_MAX_METRICS], float_values[QS_MAX_METRICS];
    /* Each layer's output, with the error of all before it. For a layer with a shortcut this is the
     * error that remains after the Add. */
    struct qs_accuracy *layers;
    size_t layer_count;
    /* The layer whose input these samples clip most, if far more than the calibration data did; or
     * SIZE_MAX. And what SQNR that alone leaves. */
    size_t clipped_layer;
    double clipped_db;
};

/* Nothing known yet. */
struct qs_metrics *qs_metrics_new(size_t output_count, size_t layer_count);
void qs_metrics_free(struct qs_metrics *metrics);
typedef struct qs_metrics qs_metrics;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_metrics, qs_metrics_free)
/* The quantized model must be ready. */
[[nodiscard]] struct qs_metrics *qs_measure(const struct qs_quantized *quantized,
                                            const struct qs_source *source,
                                            const struct qs_job *job, struct qs_error *err);

#endif
