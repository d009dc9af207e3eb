#include "quant/histogram.h"

#include "base/vector.h"

constexpr int BIN_SHIFT =
    16; /* leaves a float's exponent and the 7 bits that number an octave's bins */
constexpr uint32_t MAGNITUDE = 0x7fffffffU;
constexpr int ZERO_SLOTS = 16;
constexpr int CHUNK = 1024;

/* The shifted bits of the lower edge that bin 0 would have if it did not reach down to zero. */
static int32_t first_key(const struct qs_histogram *histogram)
{
    return (histogram->top - QS_OCTAVES + 127) * QS_OCTAVE_BINS;
}

double qs_histogram_edge(const struct qs_histogram *histogram, size_t bin)
{
    if (bin == QS_BINS)
        return ldexp(1, histogram->top);
    return bin ? qs_bits_float((uint32_t)(first_key(histogram) + (int32_t)bin) << BIN_SHIFT) : 0;
}

size_t qs_histogram_bin(const struct qs_histogram *histogram, double magnitude)
{
    int32_t key = (int32_t)(qs_float_bits((float)magnitude) >> BIN_SHIFT);

    return (size_t)CLAMP(key - first_key(histogram), 0, QS_BINS);
}

QS_VECTORIZED static uint32_t peak_bits(const float *values, size_t count)
{
    uint32_t peak = 0;

    for (size_t i = 0; i < count; i++)
        peak = MAX(peak, qs_float_bits(values[i]) & MAGNITUDE);
    return peak;
}

uint32_t qs_peak_bits(const float *values, size_t count)
{
    return peak_bits(values, count);
}

float qs_sample_peak(const struct qs_tensor *tensor, size_t row, size_t rows)
{
    size_t count = qs_tensor_count(tensor);
    size_t first = count * row / rows;

    return qs_bits_float(
        peak_bits((const float *)tensor->data + first, count * (row + 1) / rows - first));
}

/* Adds counts whose bins start `shift` bins lower. */
static void add_shifted(uint64_t *into, const uint64_t *from, size_t shift)
{
    for (size_t bin = 0; bin < MIN(shift, QS_BINS); bin++)
        into[0] += from[bin];
    for (size_t bin = shift; bin < QS_BINS; bin++)
        into[bin - shift] += from[bin];
}

void qs_histogram_raise(struct qs_histogram *histogram, int32_t top)
{
    if (top <= histogram->top)
        return;
    for (int sign = 0; sign < 2; sign++) {
        uint64_t moved[QS_BINS] = {};

        add_shifted(moved, histogram->counts[sign],
                    (size_t)(top - histogram->top) * QS_OCTAVE_BINS);
        memcpy(histogram->counts[sign], moved, sizeof moved);
    }
    histogram->top = top;
}

void qs_histogram_merge(struct qs_histogram *into, const struct qs_histogram *from)
{
    qs_histogram_raise(into, from->top);
    into->zeros += from->zeros;
    for (int sign = 0; sign < 2; sign++)
        add_shifted(into->counts[sign], from->counts[sign],
                    (size_t)(into->top - from->top) * QS_OCTAVE_BINS);
}

/* Half of what follows a ReLU is zero. Spreading the zeros over several slots keeps each increment
 * from waiting for the one before. */
QS_VECTORIZED static void count_values(struct qs_histogram *histogram, const float *values,
                                       size_t count)
{
    uint32_t tally[2 * QS_BINS + ZERO_SLOTS] = {};
    uint32_t slots[CHUNK];
    int32_t first = first_key(histogram);

    for (size_t done = 0; done < count; done += CHUNK) {
        uint32_t length = (uint32_t)MIN(CHUNK, count - done);
        const float *chunk = values + done;

        for (uint32_t i = 0; i < length; i++) {
            uint32_t bits = qs_float_bits(chunk[i]);
            int32_t bin = MAX((int32_t)((bits & MAGNITUDE) >> BIN_SHIFT) - first, 0);

            slots[i] = bits & MAGNITUDE ? (uint32_t)bin + (bits >> 31) * QS_BINS
                                        : 2 * QS_BINS + i % ZERO_SLOTS;
        }
#pragma GCC unroll 8
        for (uint32_t i = 0; i < length; i++)
            tally[slots[i]]++;
    }
    for (size_t sign = 0; sign < 2; sign++)
        for (size_t bin = 0; bin < QS_BINS; bin++)
            histogram->counts[sign][bin] += tally[sign * QS_BINS + bin];
    for (size_t slot = 0; slot < ZERO_SLOTS; slot++)
        histogram->zeros += tally[2 * (size_t)QS_BINS + slot];
}

void qs_histogram_add(struct qs_histogram *histogram, const float *values, size_t count, float peak)
{
    qs_histogram_raise(histogram, (int32_t)(qs_float_bits(peak) >> 23) - 126);
    count_values(histogram, values, count);
}

/* Spreads a weight evenly from `start` to `end`, in units of bins; what falls outside is lost. */
static void spread(double *bins, size_t bin_count, double start, double end, double weight)
{
    double density = weight / (end - start);

    start = MAX(start, 0);
    end = MIN(end, (double)bin_count);
    for (size_t bin = start < end ? (size_t)start : bin_count; (double)bin < end; bin++)
        bins[bin] += density * (MIN(end, (double)bin + 1) - MAX(start, (double)bin));
}

void qs_histogram_resample(const struct qs_histogram *histogram, double low, double high,
                           double *bins, size_t bin_count)
{
    double scale = (double)bin_count / (high - low);

    memset(bins, 0, bin_count * sizeof *bins);
    if (!(high > low) || !bin_count)
        return;
    if (low <= 0 && high >= 0)
        bins[MIN((size_t)(-low * scale), bin_count - 1)] = (double)histogram->zeros;
    for (int sign = 0; sign < 2; sign++) {
        double reach = sign ? -low : high;

        for (size_t bin = 0; bin < QS_BINS; bin++) {
            double inner = qs_histogram_edge(histogram, bin);
            double outer = qs_histogram_edge(histogram, bin + 1);

            if (!histogram->counts[sign][bin] || inner > reach)
                continue;
            /* The range usually ends at the largest value, so its bin is kept whole. */
            if (outer > reach) {
                inner = MIN(inner, reach * (1 - 1e-6));
                outer = reach;
            }
            spread(bins, bin_count, ((sign ? -outer : inner) - low) * scale,
                   ((sign ? -inner : outer) - low) * scale, (double)histogram->counts[sign][bin]);
        }
    }
}
