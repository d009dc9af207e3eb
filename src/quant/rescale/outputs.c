/* Factors for a convolution's output that is quantized only so that the convolution can run in
 * integers, and then goes on in float, as before a SiLU or HardSwish. */
#include <math.h>

#include "quant/rescale/private.h"

constexpr double HEADROOM = 1.5; /* above a channel's peak in the original */
constexpr double SMALLEST_FACTOR = 1.0 / 64;

static bool goes_on_in_float(const struct qs_quantized *q, size_t index)
{
    const struct qs_layer *layer = &q->layers[index];
    const struct qs_quantizer *quantizer = &q->quantizers[layer->output];
    const struct qs_link *link = &q->links[layer->output];

    for (size_t i = 0; i < link->reader_count; i++)
        if (q->graph->nodes[link->readers[i]].op->traits & QS_OP_SUMS)
            return false;
    return layer->weight && quantizer->enabled && quantizer->layer == (int)index &&
           quantizer->leader == layer->output &&
           quantizer->statistics->channel_count == qs_rows_count(&layer->rows);
}

/* How much of the tensor's range each channel needs, at most 1. */
static void add_needs(const struct qs_statistics *statistics, bool symmetric, float *needs)
{
    float low = 0;
    float high = 0;

    for (size_t c = 0; c < statistics->channel_count; c++) {
        low = MIN(low, statistics->channels[c].min);
        high = MAX(high, statistics->channels[c].max);
    }
    high = symmetric ? MAX(high, -low) : high;
    low = symmetric ? -high : low;
    for (size_t c = 0; c < statistics->channel_count; c++) {
        const struct qs_channel *channel = &statistics->channels[c];

        needs[c] = MAX(needs[c], channel->max > 0 ? channel->max / high : 0);
        needs[c] = MAX(needs[c], channel->min < 0 ? channel->min / low : 0);
    }
}

double qs_output_factors(const struct qs_channel_statistics *original, size_t layer, float *factors)
{
    const struct qs_quantized *q = original->first;
    const struct qs_quantizer *quantizer = &q->quantizers[q->layers[layer].output];
    size_t channels = qs_rows_count(&q->layers[layer].rows);
    double logarithms = 0;

    /* Rows that share a scale would pay for it. */
    if (!goes_on_in_float(q, layer) || qs_layer_setting(q, layer, QS_GRANULARITY) == QS_PER_TENSOR)
        return 1;
    /* The peak of few values says little. */
    double headroom =
        HEADROOM * (1 + 8 / sqrt((double)MAX(quantizer->statistics->count / channels, 1)));
    for (size_t c = 0; c < channels; c++)
        factors[c] = 0;
    add_needs(quantizer->statistics, quantizer->scheme.symmetric, factors);
    add_needs(original->second[q->layers[layer].output], quantizer->scheme.symmetric, factors);
    for (size_t c = 0; c < channels; c++) {
        factors[c] = (float)CLAMP(headroom * factors[c], SMALLEST_FACTOR, 1);
        logarithms += logf(factors[c]);
    }
    return exp(-2 * logarithms / (double)channels);
}
