/* Choosing a region's factors: products of powers of each channel's sizes, judged by the rounding
 * noise that the plan's quantizers would then add to the output of each sink, as a share of it.
 *
 * A scale of least error is close to twice a p-norm mean of the weights that share it: p = 4 for
 * narrow codes, which clip much, and p = 8 for wide ones. Unlike a maximum that adds up. */
#include "base/vector.h"
#include "quant/rescale/private.h"

/* Tuned on MobileNets, ResNet-20 and MiniLM. */
static const struct {
    double widest_ratio; /* between a region's largest size of channel and any other */
    double fitted_noise; /* of rounding with a Hessian, beside rounding to nearest */
    /* A clipped peak has neighbours that clip with it, and its error does not average out. */
    double clipping_weight;
    size_t pooled_rows; /* of a group, at most; more are pooled */
} tuning = {.widest_ratio = 256, .fitted_noise = 0.25, .clipping_weight = 300, .pooled_rows = 32};

/* What one layer's weights look like from the side of the region's channels. */
struct profile {
    size_t layer;
    double p;
    bool shared_scale;
    double weight_noise; /* squared error of one weight, for a p-norm mean of 1 */
    double *moments;     /* means of |w|^p. Sources: [rows]. Sinks: [groups][pools][channels] */
    size_t pools;
    double *gains;         /* sinks: for each channel, the sum of its squared weights */
    double plain_clipping; /* sinks: with no rescaling */
    double input_power;    /* sources: the squared length of a row of inputs */
};

struct study {
    const struct qs_channel_statistics *original;
    const struct qs_quantized *q; /* the original's */
    size_t channels;
    struct profile *sinks, *sources;
    size_t sink_count, source_count;
    double *raised; /* room for one number a channel */
};

/* The widths are those that the layer has when it is not skipped, so that skipping moves nothing.
 */
static double noise_of(const struct qs_quantized *q, size_t layer, enum qs_setting setting)
{
    double bits = qs_layer_setting(q, layer, setting);

    return bits > q->plan->target->widest_bits ? 0 : exp2(-2 * bits) / 12;
}

static const struct qs_statistics *input_of(const struct qs_quantized *q, size_t layer)
{
    return q->quantizers[q->layers[layer].input].statistics;
}

/* What the mean of an input does to the error goes into the bias. */
static double variance_of(const struct qs_statistics *input, size_t channel)
{
    return MAX(qs_channel_mean_square(input, channel) - pow(qs_channel_mean(input, channel), 2), 0);
}

QS_INLINE double raise_to(double x, double p)
{
    double fourth = x * x * x * x;

    return p == 4 ? fourth : fourth * fourth;
}

static struct profile profile_of(const struct qs_quantized *q, size_t layer)
{
    /* At 8 bits a convolution often falls back to nearest rounding, and must be as good as that. */
    bool fitted = qs_layer_rounding(q, layer)->solve &&
                  (qs_layer_setting(q, layer, QS_WEIGHT_BITS) < 8 || !qs_is_convolution(q, layer));

    return (struct profile){
        .layer = layer,
        .p = qs_layer_setting(q, layer, QS_WEIGHT_BITS) <= 5 ? 4 : 8,
        .shared_scale = qs_layer_setting(q, layer, QS_GRANULARITY) == QS_PER_TENSOR,
        .weight_noise =
            16 * noise_of(q, layer, QS_WEIGHT_BITS) * (fitted ? tuning.fitted_noise : 1),
    };
}

QS_VECTORIZED static struct profile profile_sink(const struct qs_quantized *q, size_t layer,
                                                 const float *weights)
{
    const struct qs_rows *rows = &q->layers[layer].rows;
    struct profile sink = profile_of(q, layer);

    sink.pools = MIN(rows->outputs, tuning.pooled_rows);
    sink.moments = g_new0(double, rows->groups *sink.pools * rows->channels);
    sink.gains = g_new0(double, rows->groups * rows->channels);
    double share = (double)sink.pools / (double)(rows->outputs * rows->taps);
    for (size_t row = 0; row < qs_rows_count(rows); row++) {
        size_t group = row / rows->outputs;
        double *moments = sink.moments + (group * sink.pools + row % sink.pools) * rows->channels;
        double *gains = sink.gains + group * rows->channels;

        for (size_t tap = 0; tap < rows->taps; tap++, weights += rows->channels) {
            for (size_t c = 0; c < rows->channels; c++) {
                moments[c] += share * raise_to(weights[c], sink.p);
                gains[c] += (double)weights[c] * weights[c];
            }
        }
    }
    return sink;
}

static struct profile profile_source(const struct qs_quantized *q, size_t layer,
                                     const float *weights)
{
    const struct qs_rows *rows = &q->layers[layer].rows;
    const struct qs_statistics *input = input_of(q, layer);
    size_t width = qs_rows_width(rows);
    struct profile source = profile_of(q, layer);

    source.moments = g_new0(double, qs_rows_count(rows));
    for (size_t row = 0; source.shared_scale && row < qs_rows_count(rows); row++)
        for (size_t k = 0; k < width; k++)
            source.moments[row] += raise_to(weights[row * width + k], source.p) / (double)width;
    for (size_t c = 0; c < input->channel_count; c++)
        source.input_power += variance_of(input, c) * (double)width / (double)input->channel_count;
    return source;
}

static double sink_weight_noise(const struct study *s, const struct profile *sink,
                                const float *factors)
{
    const struct qs_rows *rows = &s->q->layers[sink->layer].rows;
    const struct qs_statistics *input = input_of(s->q, sink->layer);
    const double *moments = sink->moments;
    double own_scales = 0;
    double all_power = 0;
    double all_moments = 0;

    for (size_t first = 0; sink->weight_noise > 0 && first < s->channels; first += rows->channels) {
        double power = 0;

        for (size_t c = first; c < first + rows->channels; c++) {
            power += (double)rows->taps * variance_of(input, c) / factors[c] / factors[c];
            s->raised[c] = raise_to(factors[c], sink->p) / (double)rows->channels;
        }
        for (size_t pool = 0; pool < sink->pools; pool++, moments += rows->channels) {
            double moment = 0;

            for (size_t c = 0; c < rows->channels; c++)
                moment += moments[c] * s->raised[first + c];
            own_scales += pow(moment, 2 / sink->p) * power;
            all_moments += moment / (double)(rows->groups * sink->pools);
            all_power += power;
        }
    }
    return sink->weight_noise * (double)rows->outputs / (double)sink->pools *
           (sink->shared_scale ? pow(all_moments, 2 / sink->p) * all_power : own_scales);
}

static struct qs_range rescaled_range(const struct qs_statistics *statistics, const float *factors,
                                      struct qs_range range)
{
    for (size_t c = 0; c < statistics->channel_count; c++) {
        range.low = MIN(range.low, statistics->channels[c].min / factors[c]);
        range.high = MAX(range.high, statistics->channels[c].max / factors[c]);
    }
    return range;
}

/* Of the quantizer that a layer's settings put on a value, with a range that holds both sets. */
static double rounding_noise(const struct study *s, size_t layer, int value, const float *factors)
{
    bool symmetric =
        s->q->plan->target->symmetric_only || qs_layer_setting(s->q, layer, QS_SYMMETRIC) == 1;
    struct qs_range range =
        rescaled_range(s->q->quantizers[value].statistics, factors, (struct qs_range){});

    range = rescaled_range(s->original->second[value], factors, range);
    return pow(symmetric ? 2 * qs_range_threshold(range) : range.high - range.low, 2) *
           noise_of(s->q, layer, QS_ACTIVATION_BITS);
}

/* What the first set's range clips off the second set's peaks, as it reaches a sink's output. The
 * real range is that of all samples, which unseen ones pass that much less often. */
static double clipping_noise(const struct study *s, const struct profile *sink,
                             const float *factors)
{
    int value = s->q->layers[sink->layer].input;
    const struct qs_statistics *unseen = s->original->second[value];
    struct qs_range range =
        rescaled_range(s->q->quantizers[value].statistics, factors, (struct qs_range){});
    double tokens = (double)MAX(unseen->count, 1) / (double)s->channels;
    /* The search would go right up to the second set's peaks, so leave room for a third set's. */
    double room = 1 + 1 / sqrt((double)MAX(unseen->samples, 1));
    double sum = 0;

    for (size_t c = 0; s->q->quantizers[value].enabled && c < s->channels; c++)
        sum += sink->gains[c] *
               (pow(MAX(room * unseen->channels[c].max - range.high * factors[c], 0), 2) +
                pow(MIN(room * unseen->channels[c].min - range.low * factors[c], 0), 2));
    return tuning.clipping_weight * s->original->share * sum / tokens;
}

/* The value where a source has a quantizer that is not a sink's, or QS_NONE. */
static int own_quantizer(const struct study *s, const struct profile *source)
{
    int value = s->q->layers[source->layer].result;
    const struct qs_quantizer *quantizer = &s->q->quantizers[value];

    return quantizer->enabled && quantizer->layer == (int)source->layer &&
                   quantizer->statistics->channel_count == s->channels
               ? value
               : QS_NONE;
}

/* What the sources add alike to every rescaled channel: by rounding their outputs, and by rows that
 * share a scale. */
static double source_noise(const struct study *s, const float *factors)
{
    double noise = 0;

    for (const struct profile *source = s->sources; source < s->sources + s->source_count;
         source++) {
        double moment = 0;

        for (size_t c = 0; source->shared_scale && c < s->channels; c++)
            moment += source->moments[c] / raise_to(factors[c], source->p) / (double)s->channels;
        noise += pow(moment, 2 / source->p) * source->weight_noise * source->input_power;
        if (own_quantizer(s, source) != QS_NONE)
            noise += rounding_noise(s, source->layer, own_quantizer(s, source), factors);
    }
    return noise;
}

static double noise_with(const struct study *s, const float *factors)
{
    double from_sources = source_noise(s, factors);
    double total = 0;

    for (const struct profile *sink = s->sinks; sink < s->sinks + s->sink_count; sink++) {
        int value = s->q->layers[sink->layer].input;
        const struct qs_statistics *input = input_of(s->q, sink->layer);
        /* A ReLU's zeros carry no noise. */
        double open = 1 - (double)input->values.zeros / (double)MAX(input->count, 1);
        double even = open * (from_sources + rounding_noise(s, sink->layer, value, factors));
        /* Less clipping than before would be luck, and does not count. */
        double clipping = MAX(clipping_noise(s, sink, factors) - sink->plain_clipping, 0);
        double noise = sink_weight_noise(s, sink, factors) + clipping;
        double signal = 0;

        for (size_t c = 0; c < s->channels; c++) {
            signal += sink->gains[c] * qs_channel_mean_square(input, c);
            noise += sink->gains[c] * factors[c] * factors[c] * even;
        }
        total += signal > 0 ? noise / signal : 0;
    }
    return total;
}

enum size {
    PEAK,
    DEVIATION,
    SINK_WEIGHT,
    SOURCE_WEIGHT,
    SIZES,
};

/* Turns sizes into logarithms, the largest being 0. A channel that the samples never moved counts
 * as one of middling size: blowing it up would make it an outlier if it ever did move. */
static void take_logarithms(double *sizes, size_t count)
{
    double largest = 0;
    double mean = 0;

    for (size_t c = 0; c < count; c++) {
        largest = MAX(largest, sizes[c]);
        mean += sizes[c] / (double)count;
    }
    for (size_t c = 0; c < count; c++)
        sizes[c] =
            largest > 0
                ? log(MAX((sizes[c] > 0 ? sizes[c] : mean) / largest, 1 / tuning.widest_ratio))
                : 0;
}

/* As [SIZES][channels]. */
static double *channel_sizes(const struct study *s)
{
    double *sizes = g_new0(double, SIZES * s->channels);
    double *of[SIZES];

    for (size_t kind = 0; kind < SIZES; kind++)
        of[kind] = sizes + kind * s->channels;
    for (size_t c = 0; c < s->channels; c++) {
        for (const struct profile *sink = s->sinks; sink < s->sinks + s->sink_count; sink++) {
            const struct qs_statistics *input = input_of(s->q, sink->layer);

            of[PEAK][c] = MAX(of[PEAK][c], MAX(input->channels[c].max, -input->channels[c].min));
            of[DEVIATION][c] = hypot(of[DEVIATION][c], sqrt(variance_of(input, c)));
            of[SINK_WEIGHT][c] = hypot(of[SINK_WEIGHT][c], sqrt(sink->gains[c]));
        }
        for (size_t i = 0; i < s->source_count; i++)
            of[SOURCE_WEIGHT][c] =
                hypot(of[SOURCE_WEIGHT][c], pow(s->sources[i].moments[c], 1 / s->sources[i].p));
    }
    for (size_t kind = 0; kind < SIZES; kind++)
        take_logarithms(of[kind], s->channels);
    return sizes;
}

/* The largest activation keeps its size, so a threshold means the same whatever the factors. */
static void make_factors(const double *sizes, size_t channels, const double *powers, float *factors)
{
    double peak = -INFINITY;

    for (size_t c = 0; c < channels; c++) {
        double exponent = 0;

        for (size_t kind = 0; kind < SIZES; kind++)
            exponent += powers[kind] * sizes[kind * channels + c];
        factors[c] = (float)exponent;
        peak = MAX(peak, sizes[PEAK * channels + c] - factors[c]);
    }
    for (size_t c = 0; c < channels; c++)
        factors[c] = expf(factors[c] + (float)peak);
}

/* The peaks are those of a few samples, so they are never equalized fully. */
static bool are_allowed(const double *powers)
{
    return powers[PEAK] >= 0 && powers[DEVIATION] >= 0 && powers[PEAK] + powers[DEVIATION] < 0.9 &&
           powers[SINK_WEIGHT] <= 0 && powers[SINK_WEIGHT] >= -1 && powers[SOURCE_WEIGHT] >= 0 &&
           powers[SOURCE_WEIGHT] <= 1;
}

/* Takes the best move along any one power for as long as that gains, then does so with half moves.
 */
static double search(const struct study *s, float *factors)
{
    g_autofree double *sizes = channel_sizes(s);
    double best[SIZES] = {};
    double stride = 0.25;
    double plain;

    make_factors(sizes, s->channels, best, factors);
    for (size_t i = 0; i < s->sink_count; i++)
        s->sinks[i].plain_clipping = clipping_noise(s, &s->sinks[i], factors);
    double least = plain = noise_with(s, factors);
    while (stride > 0.1) {
        double start[SIZES];
        double before = least;

        memcpy(start, best, sizeof start);
        for (int move = 0; move < 2 * SIZES; move++) {
            double powers[SIZES];

            memcpy(powers, start, sizeof powers);
            powers[move / 2] += move % 2 ? stride : -stride;
            if (!are_allowed(powers))
                continue;
            make_factors(sizes, s->channels, powers, factors);
            double noise = noise_with(s, factors);
            if (noise < 0.995 * before && noise < least) {
                least = noise;
                memcpy(best, powers, sizeof best);
            }
        }
        stride /= least < before ? 1 : 2;
    }
    make_factors(sizes, s->channels, best, factors);
    return least > 0 ? plain / least : 1;
}

double qs_region_factors(const struct qs_region *region,
                         const struct qs_channel_statistics *original,
                         const struct qs_scaled_layer *layers, float *factors)
{
    size_t count = region->sinks->len + region->sources->len;
    g_autofree struct profile *profiles = g_new(struct profile, count);
    g_autofree double *raised = g_new(double, region->channels);
    struct study study = {original,
                          original->first,
                          region->channels,
                          profiles,
                          profiles + region->sinks->len,
                          region->sinks->len,
                          region->sources->len,
                          raised};

    for (guint i = 0; i < region->sinks->len; i++) {
        size_t layer = qs_layer_at(region->sinks, i);

        study.sinks[i] = profile_sink(original->first, layer, layers[layer].weights);
    }
    for (guint i = 0; i < region->sources->len; i++) {
        size_t layer = qs_layer_at(region->sources, i);

        study.sources[i] = profile_source(original->first, layer, layers[layer].weights);
    }
    double gain = search(&study, factors);
    for (size_t i = 0; i < count; i++) {
        g_free(profiles[i].moments);
        g_free(profiles[i].gains);
    }
    return gain;
}
