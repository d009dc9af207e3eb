/* Rescaling channels without changing what the model computes.
 *
 * Channel c of a region's tensors is divided by a factor, and the layers that read them (its sinks)
 * multiply their weights by it. Equalisation (Nagel et al., 2019) folds the division into the
 * layers that write the tensors (its sources); smoothing (Xiao et al., 2023) leaves it as a Mul. */
#ifndef QS_QUANT_REGION_H
#define QS_QUANT_REGION_H

#include "quant/state.h"

struct qs_region {
    GArray *sources, *sinks; /* layers, as size_t; no sources means smoothing */
    size_t channels;
};

/* The regions of a calibrated quantizer's graph, in the order of their first sinks. */
GPtrArray *qs_regions_find(const struct qs_quantized *original);

/* A layer's weights while they are being rescaled. */
struct qs_scaled_layer {
    float *weights; /* [rows][width] */
    float *bias;    /* or nullptr */
    bool changed, rows_changed;
};

/* The factors that the plan's quantizers would make the least noise with, and by what ratio that
 * noise is less than with none. */
double qs_region_factors(const struct qs_region *region,
                         const struct qs_channel_statistics *original,
                         const struct qs_scaled_layer *layers, float *factors);

/* The same for a layer's output, whose channels a Mul then restores. Gives 1, and no factors, if
 * the output is not of the kind. */
double qs_output_factors(const struct qs_channel_statistics *original, size_t layer,
                         float *factors);

static inline size_t qs_layer_at(const GArray *layers, guint index)
{
    return g_array_index(layers, size_t, index);
}

#endif
