/* The running values that are kept beside each histogram. */
#include "quantscope/statistics.h"

#include <float.h>

#include "base/vector.h"
#include "quant/histogram.h"

constexpr int LANES = 256;     /* running values at a time */
constexpr int FLOAT_RUN = 256; /* terms that a sum may take in float before it moves to double */

static size_t size_for(size_t channel_count)
{
    return sizeof(struct qs_statistics) + channel_count * sizeof(struct qs_channel);
}

struct qs_statistics *qs_statistics_new(size_t channel_count)
{
    struct qs_statistics *statistics = g_atomic_rc_box_alloc(size_for(channel_count));

    statistics->channel_count = channel_count;
    qs_statistics_clear(statistics);
    return statistics;
}

struct qs_statistics *qs_statistics_share(struct qs_statistics *statistics)
{
    return statistics ? g_atomic_rc_box_acquire(statistics) : nullptr;
}

void qs_statistics_free(struct qs_statistics *statistics)
{
    if (statistics)
        g_atomic_rc_box_release(statistics);
}

size_t qs_statistics_size(const struct qs_statistics *statistics)
{
    return size_for(statistics->channel_count);
}

void qs_statistics_clear(struct qs_statistics *statistics)
{
    size_t channel_count = statistics->channel_count;

    memset(statistics, 0, size_for(channel_count));
    statistics->whole_numbers = true;
    statistics->values.top = QS_LOWEST_TOP;
    statistics->inlier_max = INFINITY;
    statistics->channel_count = channel_count;
}

static double per_channel(const struct qs_statistics *statistics, double sum)
{
    uint64_t count = statistics->count + statistics->non_finite;

    return count ? sum * (double)statistics->channel_count / (double)count : 0;
}

double qs_channel_mean(const struct qs_statistics *statistics, size_t channel)
{
    return per_channel(statistics, statistics->channels[channel].sum);
}

double qs_channel_mean_square(const struct qs_statistics *statistics, size_t channel)
{
    return per_channel(statistics, statistics->channels[channel].square_sum);
}

static void join(struct qs_channel *into, const struct qs_channel *from)
{
    into->min = MIN(into->min, from->min);
    into->max = MAX(into->max, from->max);
    into->sum += from->sum;
    into->square_sum += from->square_sum;
}

/* Sums down the columns of a rows x width block. Column j belongs to channel
 * (first + j) / run % channel_count. */
QS_VECTORIZED static void add_columns(struct qs_statistics *statistics, const float *values,
                                      size_t rows, size_t stride, size_t width, size_t first,
                                      size_t run)
{
    float min[LANES], max[LANES], sum[LANES], square_sum[LANES];
    size_t channel = first / run % statistics->channel_count;
    size_t left = run - first % run;

    for (size_t j = 0; j < width; j++) {
        min[j] = max[j] = sum[j] = values[j];
        square_sum[j] = values[j] * values[j];
    }
    for (size_t i = 1; i < rows; i++) {
        for (size_t j = 0; j < width; j++) {
            float x = values[i * stride + j];

            min[j] = qs_at_most(min[j], x);
            max[j] = qs_at_least(max[j], x);
            sum[j] += x;
            square_sum[j] += x * x;
        }
    }
    for (size_t j = 0; j < width; j++) {
        join(&statistics->channels[channel],
             &(struct qs_channel){min[j], max[j], sum[j], qs_at_most(square_sum[j], FLT_MAX)});
        if (--left == 0) {
            left = run;
            channel = channel + 1 == statistics->channel_count ? 0 : channel + 1;
        }
    }
}

/* The values are rows of `width`, a multiple of the length after which the channels repeat. */
static void add_rows(struct qs_statistics *statistics, const float *values, size_t count,
                     size_t width, size_t run, size_t offset)
{
    size_t rows = count / width;

    for (size_t row = 0; row < rows; row += FLOAT_RUN)
        for (size_t first = 0; first < width; first += LANES)
            add_columns(statistics, values + row * width + first, MIN(FLOAT_RUN, rows - row), width,
                        MIN(LANES, width - first), offset + first, run);
    if (count % width)
        add_rows(statistics, values + rows * width, count % width, count % width, run, offset);
}

/* Each channel has `run` values in a row, and then comes the next. */
static void add_channels(struct qs_statistics *statistics, const float *values, size_t count,
                         size_t run)
{
    size_t period = run * statistics->channel_count;
    const size_t short_row = LANES / 4;

    for (size_t i = 0; !statistics->samples && i < statistics->channel_count; i++)
        statistics->channels[i].min = statistics->channels[i].max = values[i * run];
    if (run >= LANES)
        for (size_t first = 0; first < count; first += run)
            add_rows(statistics, values + first, run, short_row, run, first);
    else
        add_rows(statistics, values, count, period * MAX(short_row / period, 1), run, 0);
    statistics->min = statistics->samples ? statistics->min : values[0];
    statistics->max = statistics->samples ? statistics->max : values[0];
    for (size_t i = 0; i < statistics->channel_count; i++) {
        statistics->min = MIN(statistics->min, statistics->channels[i].min);
        statistics->max = MAX(statistics->max, statistics->channels[i].max);
    }
}

float qs_statistics_peak(const struct qs_statistics *statistics)
{
    return MAX(-statistics->min, statistics->max);
}

static bool are_whole(const float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != truncf(values[i]))
            return false;
    return true;
}

/* Gives the largest magnitude of all. */
static float add_peaks(struct qs_statistics *statistics, const struct qs_tensor *tensor,
                       const size_t *numbers, size_t sample_count)
{
    float record = statistics->samples ? qs_statistics_peak(statistics) : -1;
    float largest = 0;

    for (size_t i = 0; i < sample_count; i++) {
        float peak = qs_sample_peak(tensor, i, sample_count);

        if (peak > record) {
            record = peak;
            statistics->peak_sample = numbers ? numbers[i] : i;
        }
        largest = MAX(largest, peak);
        statistics->peaks[qs_float_bits(peak) >> 23]++;
        statistics->peak_sum += peak;
    }
    return largest;
}

void qs_statistics_add(struct qs_statistics *statistics, const struct qs_tensor *tensor,
                       int channel_axis, const size_t *numbers, size_t sample_count, size_t padding)
{
    size_t count = qs_tensor_count(tensor);
    struct qs_tensor finite = *tensor;
    g_autofree float *cleaned = nullptr;
    ptrdiff_t strides[QS_MAX_RANK];
    size_t non_finite = 0;

    if (!count || count % statistics->channel_count)
        return;
    /* Non-finite values go through as zeros, which every range holds anyway. */
    if (qs_peak_bits(tensor->data, count) >= qs_float_bits(INFINITY)) {
        finite.data = cleaned = g_memdup2(tensor->data, count * sizeof *cleaned);
        for (size_t i = 0; i < count; i++) {
            non_finite += !isfinite(cleaned[i]);
            cleaned[i] = isfinite(cleaned[i]) ? cleaned[i] : 0;
        }
    }
    qs_tensor_strides(tensor, strides);
    if (channel_axis != QS_NONE && tensor->shape.dim[channel_axis] != statistics->channel_count)
        channel_axis = QS_NONE;

    float peak = add_peaks(statistics, &finite, numbers, sample_count);
    qs_histogram_add(&statistics->values, finite.data, count, peak);
    add_channels(statistics, finite.data, count,
                 channel_axis == QS_NONE ? 1 : (size_t)strides[channel_axis]);
    statistics->whole_numbers = statistics->whole_numbers && are_whole(finite.data, count);
    statistics->values.zeros -= non_finite + padding;
    statistics->non_finite += non_finite;
    statistics->count += count - non_finite - padding;
    statistics->samples += sample_count;
}

void qs_statistics_merge(struct qs_statistics *into, const struct qs_statistics *from)
{
    if (!from->samples)
        return;
    if (!into->samples) {
        memcpy(into, from, qs_statistics_size(from));
        return;
    }
    if (qs_statistics_peak(from) > qs_statistics_peak(into) ||
        (qs_statistics_peak(from) == qs_statistics_peak(into) &&
         from->peak_sample < into->peak_sample))
        into->peak_sample = from->peak_sample;
    into->min = MIN(into->min, from->min);
    into->max = MAX(into->max, from->max);
    into->count += from->count;
    into->non_finite += from->non_finite;
    into->samples += from->samples;
    into->peak_sum += from->peak_sum;
    into->whole_numbers = into->whole_numbers && from->whole_numbers;
    qs_histogram_merge(&into->values, &from->values);
    for (size_t i = 0; i < G_N_ELEMENTS(into->peaks); i++)
        into->peaks[i] += from->peaks[i];
    for (size_t i = 0; i < into->channel_count; i++)
        join(&into->channels[i], &from->channels[i]);
}
