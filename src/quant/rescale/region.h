/* Rescaling channels without changing what the model computes.
 *
 * Channel c of a region's tensors is divided by a factor, and the layers that read them (its sinks)
 * multiply their weights by it. Cross-layer equalization (Nagel et al., 2019) folds the division
 * into the layers that write the tensors (its sources); SmoothQuant (Xiao et al., 2023) leaves it
 * as a Mul. */
#pragma once

#include "quantscope/quantized.h"

struct qs_region {
    GArray *sources, *sinks; /* layers, as size_t; no sources means SmoothQuant */
    size_t channels;
};

/* The regions of a model, in the order of their first sinks. */
GPtrArray *qs_regions_find(const struct qs_quantized *original);

static inline size_t qs_layer_at(const GArray *layers, guint index)
{
    return g_array_index(layers, size_t, index);
}
