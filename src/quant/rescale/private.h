/* Choosing the factors of regions. */
#pragma once

#include "quant/private.h"
#include "quant/rescale/region.h"

/* The model as it came, observed on two sets of samples. Factors are made from the first and judged
 * on both, since a channel's peak in a few samples can be far below its peak in others. */
struct qs_channel_statistics {
    struct qs_quantized *first;
    struct qs_statistics **second; /* for each value */
    double share;                  /* of all samples that each set is */
};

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
