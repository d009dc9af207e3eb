/* Choosing a region's factors: a few families of them, judged by the rounding noise that the plan's
 * quantizers would then add to the output of each sink, as a share of that output. */
#include "base/vector.h"
#include "quant/balance/region.h"

#define WIDEST_RATIO 256.0 /* between a region's largest size of channel and any other */
#define FITTED_NOISE 0.25  /* of rounding on moments, beside rounding to nearest */

/* What one layer's weights look like from the side of the region's channels. */
struct profile {
    size_t layer;
    float *peaks;  /* sinks: [rows][channels of the row's group], over the taps; sources: [rows] */
    double *gains; /* sinks: for each channel, the sum of its squared weights */
    double weight_noise; /* squared error of one weight, for a largest weight of 1 */
    double input_power;  /* sources: the squared length of a row of inputs */
    bool shared_step;
};

struct study {
    const struct qs_quantizer *q;
    size_t channels;
    struct profile *sinks, *sources;
    size_t sink_count, source_count;
};

/* The widths are those that the layer has when it is not skipped, so that skipping moves nothing.
 */
static double noise_of(const struct qs_quantizer *q, size_t layer, enum qs_setting setting)
{
    double bits = qs_layer_setting(q, layer, setting);

    return bits > q->plan->target->widest_bits ? 0 : exp2(-2 * bits) / 12;
}

static const struct qs_statistics *input_of(const struct qs_quantizer *q, size_t layer)
{
    return q->sites[q->layers[layer].input].statistics;
}

static struct profile profile_of(const struct qs_quantizer *q, size_t layer)
{
    bool fitted = qs_roundings[(size_t)qs_layer_setting(q, layer, QS_ROUNDING)].solve != NULL;

    return (struct profile){
        .layer = layer,
        .weight_noise = 4 * noise_of(q, layer, QS_WEIGHT_BITS) * (fitted ? FITTED_NOISE : 1),
        .shared_step = qs_layer_setting(q, layer, QS_GRANULARITY) == QS_PER_TENSOR,
    };
}

static struct profile profile_sink(const struct qs_quantizer *q, size_t layer, const float *weights)
{
    const struct qs_rows *rows = &q->layers[layer].rows;
    struct profile p = profile_of(q, layer);

    p.peaks = g_new0(float, qs_rows_count(rows) * rows->channels);
    p.gains = g_new0(double, rows->groups * rows->channels);
    for (size_t row = 0; row < qs_rows_count(rows); row++) {
        float *peaks = p.peaks + row * rows->channels;
        double *gains = p.gains + row / rows->outputs * rows->channels;

        for (size_t tap = 0; tap < rows->taps; tap++, weights += rows->channels) {
            for (size_t c = 0; c < rows->channels; c++) {
                peaks[c] = qs_at_least(peaks[c], fabsf(weights[c]));
                gains[c] += (double)weights[c] * weights[c];
            }
        }
    }
    return p;
}

static struct profile profile_source(const struct qs_quantizer *q, size_t layer,
                                     const float *weights)
{
    const struct qs_rows *rows = &q->layers[layer].rows;
    const struct qs_statistics *input = input_of(q, layer);
    size_t width = qs_rows_width(rows);
    struct profile p = profile_of(q, layer);

    p.peaks = g_new0(float, qs_rows_count(rows));
    for (size_t row = 0; row < qs_rows_count(rows); row++)
        for (size_t k = 0; k < width; k++)
            p.peaks[row] = qs_at_least(p.peaks[row], fabsf(weights[row * width + k]));
    for (size_t c = 0; c < input->channel_count; c++)
        p.input_power +=
            qs_channel_mean_square(input, c) * (double)width / (double)input->channel_count;
    return p;
}

QS_VECTORIZED static float largest_product(const float *a, const float *b, size_t count)
{
    uint32_t largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = MAX(largest, qs_float_bits(a[i] * b[i]));
    return qs_bits_float(largest);
}

static double sink_weight_noise(const struct study *s, const struct profile *sink,
                                const float *factors)
{
    const struct qs_rows *rows = &s->q->layers[sink->layer].rows;
    const struct qs_statistics *input = input_of(s->q, sink->layer);
    double own_steps = 0;
    double all_power = 0;
    double largest = 0;

    for (size_t group = 0; sink->weight_noise > 0 && group < rows->groups; group++) {
        size_t first = group * rows->channels;
        double power = 0;

        for (size_t c = first; c < first + rows->channels; c++)
            power +=
                (double)rows->taps * qs_channel_mean_square(input, c) / factors[c] / factors[c];
        for (size_t row = group * rows->outputs; row < (group + 1) * rows->outputs; row++) {
            double peak = largest_product(sink->peaks + row * rows->channels, factors + first,
                                          rows->channels);

            own_steps += peak * peak * power;
            all_power += power;
            largest = MAX(largest, peak);
        }
    }
    return sink->weight_noise * (sink->shared_step ? largest * largest * all_power : own_steps);
}

/* What is added alike to every rescaled channel: by the sink's quantizer, and by sources whose rows
 * share a step. */
static double even_noise(const struct study *s, const struct profile *sink, const float *factors)
{
    const struct qs_statistics *input = input_of(s->q, sink->layer);
    bool symmetric = s->q->plan->target->symmetric_only ||
                     qs_layer_setting(s->q, sink->layer, QS_SYMMETRIC) == 1;
    double low = 0;
    double high = 0;
    double noise;

    for (size_t c = 0; c < s->channels; c++) {
        low = MIN(low, input->channels[c].min / factors[c]);
        high = MAX(high, input->channels[c].max / factors[c]);
    }
    noise = pow(symmetric ? 2 * MAX(high, -low) : high - low, 2) *
            noise_of(s->q, sink->layer, QS_ACTIVATION_BITS);
    for (const struct profile *source = s->sources; source < s->sources + s->source_count;
         source++) {
        double largest = 0;

        for (size_t c = 0; source->shared_step && c < s->channels; c++)
            largest = MAX(largest, source->peaks[c] / factors[c]);
        noise += largest * largest * source->weight_noise * source->input_power;
    }
    return noise;
}

static double noise_with(const struct study *s, const float *factors)
{
    double total = 0;

    for (const struct profile *sink = s->sinks; sink < s->sinks + s->sink_count; sink++) {
        double signal = 0;
        double gain = 0;

        for (size_t c = 0; c < s->channels; c++) {
            signal += sink->gains[c] * qs_channel_mean_square(input_of(s->q, sink->layer), c);
            gain += sink->gains[c] * factors[c] * factors[c];
        }
        if (signal > 0)
            total += (gain * even_noise(s, sink, factors) + sink_weight_noise(s, sink, factors)) /
                     signal;
    }
    return total;
}

enum size {
    ACTIVATION,
    SINK_WEIGHT,
    SOURCE_WEIGHT,
    SIZES,
};

/* A channel that the samples never moved counts as one of middling size: blowing it up would make
 * it an outlier if it ever did move. */
static void tame(double *sizes, size_t count)
{
    double largest = 0;
    double mean = 0;

    for (size_t c = 0; c < count; c++) {
        largest = MAX(largest, sizes[c]);
        mean += sizes[c] / (double)count;
    }
    for (size_t c = 0; c < count; c++)
        sizes[c] = largest > 0 ? MAX(sizes[c] > 0 ? sizes[c] : mean, largest / WIDEST_RATIO) : 1;
}

/* As [SIZES][channels]. */
static double *channel_sizes(const struct study *s)
{
    double *sizes = g_new0(double, SIZES * s->channels);

    for (size_t c = 0; c < s->channels; c++) {
        double *size = sizes + c;

        for (const struct profile *sink = s->sinks; sink < s->sinks + s->sink_count; sink++) {
            const struct qs_channel *channel = &input_of(s->q, sink->layer)->channels[c];

            size[ACTIVATION * s->channels] =
                MAX(size[ACTIVATION * s->channels], MAX(channel->max, -channel->min));
            size[SINK_WEIGHT * s->channels] =
                hypot(size[SINK_WEIGHT * s->channels], sqrt(sink->gains[c]));
        }
        for (size_t i = 0; i < s->source_count; i++)
            size[SOURCE_WEIGHT * s->channels] =
                MAX(size[SOURCE_WEIGHT * s->channels], s->sources[i].peaks[c]);
    }
    for (size_t kind = 0; kind < SIZES; kind++)
        tame(sizes + kind * s->channels, s->channels);
    return sizes;
}

/* The largest activation keeps its size, so a threshold means the same whatever the factors. */
static void make_factors(const double *sizes, size_t channels, const double *powers, float *factors)
{
    double before = 0;
    double after = 0;

    for (size_t c = 0; c < channels; c++) {
        double exponent = 0;

        for (size_t kind = 0; kind < SIZES; kind++)
            exponent += powers[kind] * log(sizes[kind * channels + c] / sizes[kind * channels]);
        factors[c] = (float)exp(exponent);
        before = MAX(before, sizes[ACTIVATION * channels + c]);
        after = MAX(after, sizes[ACTIVATION * channels + c] / factors[c]);
    }
    for (size_t c = 0; c < channels; c++)
        factors[c] *= (float)(after / before);
}

static double search(const struct study *s, float *best)
{
    static const double powers[][SIZES] = {
        {0, 0, 0},       {0.25, 0, 0},     {0.5, 0, 0},        {0.75, 0, 0},
        {0.9, 0, 0},     {0, -0.5, 0},     {0.25, -0.25, 0},   {0.5, -0.25, 0},
        {0.5, -0.5, 0},  {0.75, -0.25, 0}, {0, 0, 0.5},        {0, 0, 0.9},
        {0, -0.25, 0.5}, {0, -0.5, 0.5},   {0.25, -0.25, 0.5}, {0.25, 0, 0.5},
    };
    g_autofree double *sizes = channel_sizes(s);
    g_autofree float *factors = g_new(float, s->channels);
    bool shared = false;
    double plain = 0;
    double least = 0;

    for (size_t i = 0; i < s->source_count; i++)
        shared = shared || s->sources[i].shared_step;
    for (size_t i = 0; i < G_N_ELEMENTS(powers) && (shared || powers[i][SOURCE_WEIGHT] == 0); i++) {
        double noise;

        make_factors(sizes, s->channels, powers[i], factors);
        noise = noise_with(s, factors);
        plain = i ? plain : noise;
        if (!i || noise < least) {
            least = noise;
            memcpy(best, factors, s->channels * sizeof *best);
        }
    }
    return least > 0 ? plain / least : 1;
}

double qs_region_factors(const struct qs_region *region, const struct qs_quantizer *survey,
                         const struct qs_scaled_layer *layers, float *factors)
{
    size_t count = region->sinks->len + region->sources->len;
    g_autofree struct profile *profiles = g_new(struct profile, count);
    struct study study = {survey,
                          region->channels,
                          profiles,
                          profiles + region->sinks->len,
                          region->sinks->len,
                          region->sources->len};
    double gain;

    for (guint i = 0; i < region->sinks->len; i++)
        study.sinks[i] = profile_sink(survey, qs_layer_at(region->sinks, i),
                                      layers[qs_layer_at(region->sinks, i)].weights);
    for (guint i = 0; i < region->sources->len; i++)
        study.sources[i] = profile_source(survey, qs_layer_at(region->sources, i),
                                          layers[qs_layer_at(region->sources, i)].weights);
    gain = search(&study, factors);
    for (size_t i = 0; i < count; i++) {
        g_free(profiles[i].peaks);
        g_free(profiles[i].gains);
    }
    return gain;
}
