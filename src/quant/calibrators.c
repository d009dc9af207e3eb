/* The ways to choose an activation's range. Each is a pure function of the statistics. */
#include <math.h>

#include "quant/histogram.h"

constexpr int KL_BINS = 2048;
constexpr int KL_STRIDE = 8;

static struct qs_range observed(const struct qs_statistics *statistics)
{
    return (struct qs_range){MIN(statistics->min, 0), MAX(statistics->max, 0)};
}

static struct qs_range minmax(const struct qs_statistics *statistics, const struct qs_scheme *)
{
    return observed(statistics);
}

static struct qs_range absmax(const struct qs_statistics *statistics, const struct qs_scheme *)
{
    float peak = qs_statistics_peak(statistics);

    return (struct qs_range){statistics->min < 0 ? -peak : 0, peak};
}

static struct qs_range average(const struct qs_statistics *statistics, const struct qs_scheme *)
{
    return qs_range_within(statistics, statistics->peak_sum / (double)MAX(statistics->samples, 1));
}

static struct qs_range percentile(const struct qs_statistics *statistics,
                                  const struct qs_scheme *scheme)
{
    const struct qs_histogram *histogram = &statistics->values;
    double to_clip = (double)statistics->count * (1 - scheme->percentile / 100);

    for (size_t bin = QS_BINS; bin-- > 0;) {
        double count = (double)(histogram->counts[0][bin] + histogram->counts[1][bin]);

        if (count > to_clip) {
            double start = qs_histogram_edge(histogram, bin);
            double end = MIN(qs_histogram_edge(histogram, bin + 1), qs_statistics_peak(statistics));

            return qs_range_within(statistics, end - (end - start) * to_clip / count);
        }
        to_clip -= count;
    }
    return observed(statistics); /* nearly all zeros: clipping would leave nothing */
}

/* Sums of the count, x and x * x over the bins below each bin, for one sign. */
struct tail_sums {
    double count[QS_BINS + 1], first[QS_BINS + 1], second[QS_BINS + 1];
};

struct error_model {
    const struct qs_histogram *histogram;
    const struct qs_scheme *scheme;
    struct tail_sums sides[2];
};

/* Leaves out what lies beyond the inlier_max. */
static struct error_model *error_model_new(const struct qs_statistics *statistics,
                                           const struct qs_scheme *scheme)
{
    struct error_model *model = g_new0(struct error_model, 1);
    const struct qs_histogram *histogram = &statistics->values;
    size_t last = qs_histogram_bin(histogram, statistics->inlier_max);

    model->histogram = histogram;
    model->scheme = scheme;
    for (size_t bin = 0; bin < QS_BINS; bin++) {
        double x = (qs_histogram_edge(histogram, bin) + qs_histogram_edge(histogram, bin + 1)) / 2;

        for (int sign = 0; sign < 2; sign++) {
            struct tail_sums *side = &model->sides[sign];
            double count = bin <= last ? (double)histogram->counts[sign][bin] : 0;

            side->count[bin + 1] = side->count[bin] + count;
            side->first[bin + 1] = side->first[bin] + count * x;
            side->second[bin + 1] = side->second[bin] + count * x * x;
        }
    }
    return model;
}

/* Values under half a scale become zero, those past the range its end, and the rest err evenly. */
static double squared_error(const struct error_model *model, struct qs_range range)
{
    struct qs_grid grid = qs_grid_for(range, model->scheme);
    struct qs_range reach = qs_grid_range(&grid);
    double scale = grid.scale;
    double error = 0;

    for (int sign = 0; sign < 2; sign++) {
        const struct tail_sums *side = &model->sides[sign];
        double limit = fabsf(sign ? reach.low : reach.high);
        size_t small = qs_histogram_bin(model->histogram, scale / 2);
        size_t large = MIN(qs_histogram_bin(model->histogram, limit + scale / 2) + 1, QS_BINS);

        error +=
            side->second[small] + (side->count[large] - side->count[small]) * scale * scale / 12;
        error += side->second[QS_BINS] - side->second[large] -
                 2 * limit * (side->first[QS_BINS] - side->first[large]) +
                 limit * limit * (side->count[QS_BINS] - side->count[large]);
    }
    return error;
}

/* Tries one end, or both together, at ever smaller shares of the whole range. */
static void search_end(const struct error_model *model, struct qs_range whole, bool low, bool high,
                       struct qs_range *best, double *least)
{
    const int tries_per_octave = 24;
    struct qs_range start = *best;

    for (int i = 0; i <= 12 * tries_per_octave; i++) {
        float share = exp2f((float)-i / (float)tries_per_octave);
        struct qs_range range = {low ? whole.low * share : start.low,
                                 high ? whole.high * share : start.high};
        double error = squared_error(model, range);

        if (error < *least) {
            *least = error;
            *best = range;
        }
    }
}

/* A grid with a scale of 1 holds small integers, such as pixels, exactly. */
static bool fits_whole_numbers(const struct qs_statistics *statistics,
                               const struct qs_scheme *scheme, struct qs_range *range)
{
    float codes = (float)((1 << (scheme->bits - scheme->symmetric)) - 1);
    struct qs_range exact = {scheme->symmetric ? 0 : range->low, 0};

    exact.high = exact.low + codes;
    if (!statistics->whole_numbers || qs_statistics_peak(statistics) == 0 ||
        range->high > exact.high || -range->low > codes)
        return false;
    *range = exact;
    return true;
}

static struct qs_range least_squares(const struct qs_statistics *statistics,
                                     const struct qs_scheme *scheme)
{
    g_autofree struct error_model *model = error_model_new(statistics, scheme);
    struct qs_range whole =
        qs_range_within(statistics, MIN(qs_statistics_peak(statistics), statistics->inlier_max));
    struct qs_range best = whole;
    /* Clipping must gain clearly: data that already lies on a grid gains nothing by it. */
    double least = 0.95 * squared_error(model, whole);

    /* A float format's error is in proportion to the value, so clipping gains it nothing. */
    if (scheme->format != QS_INT || fits_whole_numbers(statistics, scheme, &whole) ||
        (scheme->keeps_peaks && scheme->bits >= 8))
        return whole;
    search_end(model, whole, true, true, &best, &least);
    for (int round = 0; !scheme->symmetric && whole.low < 0 && round < 4; round++)
        search_end(model, whole, round % 2 == 0, round % 2 == 1, &best, &least);
    return best;
}

static struct qs_range powers_of_two(const struct qs_statistics *statistics,
                                     const struct qs_scheme *scheme)
{
    struct qs_range best = observed(statistics);
    double least = INFINITY;

    for (int shift = 3; shift >= 0; shift--) {
        struct qs_range range =
            qs_range_within(statistics, ldexp(qs_statistics_peak(statistics), -shift));
        struct qs_grid grid = qs_grid_for(range, scheme);
        struct qs_estimate estimate = qs_grid_estimate(&grid, statistics);

        if (estimate.rounding + estimate.clipping < least) {
            least = estimate.rounding + estimate.clipping;
            best = range;
        }
    }
    return best;
}

/* How far the mean and the standard deviation move, with each bin taken at its centre. */
static double moment_distance(const struct qs_histogram *histogram, const struct qs_grid *grid,
                              double count)
{
    struct qs_range reach = qs_grid_range(grid);
    double sum[2] = {};
    double square[2] = {};
    double noise = (double)grid->scale * grid->scale / 12;

    for (size_t i = 0; i < 2 * (size_t)QS_BINS; i++) {
        size_t sign = i / QS_BINS;
        size_t bin = i % QS_BINS;
        double share = (double)histogram->counts[sign][bin] / count;
        double start = share > 0 ? qs_histogram_edge(histogram, bin) : 0;
        double width = share > 0 ? qs_histogram_edge(histogram, bin + 1) - start : 0;
        double x = (start + width / 2) * (sign ? -1 : 1);
        /* A bin that is wide beside the scale keeps its centre and gains the rounding noise. */
        bool wide = 4 * width > grid->scale;
        double rounded = wide ? x : nearbyint(x / grid->scale) * grid->scale;
        double y = CLAMP(rounded, reach.low, reach.high);

        sum[0] += share * x;
        sum[1] += share * y;
        square[0] += share * x * x;
        square[1] += share * (y * y + (wide && y == rounded ? noise : 0));
    }
    return fabs(sum[0] - sum[1]) + fabs(sqrt(MAX(square[0] - sum[0] * sum[0], 0)) -
                                        sqrt(MAX(square[1] - sum[1] * sum[1], 0)));
}

static struct qs_range matched_moments(const struct qs_statistics *statistics,
                                       const struct qs_scheme *scheme)
{
    struct qs_range best = observed(statistics);
    double least = INFINITY;

    for (int percent = 30; percent <= 100 && statistics->count; percent += 2) {
        struct qs_range range =
            qs_range_within(statistics, qs_statistics_peak(statistics) * percent / 100);
        struct qs_grid grid = qs_grid_for(range, scheme);
        double distance = moment_distance(&statistics->values, &grid, (double)statistics->count);

        if (distance <= least) {
            least = distance;
            best = range;
        }
    }
    return best;
}

/* Sums over the equal bins of magnitude below each bin: of p, of p ln p, and of bins with p > 0. */
struct kl_sums {
    double mass[KL_BINS + 1], entropy[KL_BINS + 1], filled[KL_BINS + 1];
};

static double p_log_p(double p)
{
    return p > 0 ? p * log(p) : 0;
}

/* Between the first `kept` bins with the tail folded into the last, and those bins without the tail
 * pooled into `levels` even groups. */
static double divergence(const struct kl_sums *sums, size_t kept, size_t levels)
{
    double total = sums->mass[KL_BINS];
    double tail = total - sums->mass[kept];
    double last = sums->mass[kept] - sums->mass[kept - 1];
    double result = sums->entropy[kept - 1] + p_log_p(last + tail);

    if (last <= 0)
        return INFINITY;
    for (size_t group = 0; group < levels; group++) {
        size_t start = group * kept / levels;
        size_t end = (group + 1) * kept / levels;
        double mass = sums->mass[end] - sums->mass[start];

        if (mass > 0)
            result -= (mass + (end == kept ? tail : 0)) *
                      log(mass / (sums->filled[end] - sums->filled[start]));
    }
    return result / total + log(sums->mass[kept] / total);
}

/* Exact zeros are left out: every grid holds them, and their spike would swamp the first group. */
static struct qs_range least_divergence(const struct qs_statistics *statistics,
                                        const struct qs_scheme *scheme)
{
    bool two_sided = scheme->symmetric || (statistics->min < 0 && statistics->max > 0);
    size_t levels = (size_t)1 << (scheme->bits - two_sided);
    g_autofree struct kl_sums *sums = g_new0(struct kl_sums, 1);
    g_autofree double *bins = g_new(double, 2 * (size_t)KL_BINS);
    double peak = qs_statistics_peak(statistics);
    double least = INFINITY;
    size_t best = KL_BINS;

    if (peak == 0)
        return observed(statistics);
    qs_histogram_resample(&statistics->values, -peak, peak, bins, 2 * (size_t)KL_BINS);
    bins[KL_BINS] -= (double)statistics->values.zeros;
    for (size_t i = 0; i < KL_BINS; i++) {
        double p = MAX(bins[KL_BINS + i] + bins[KL_BINS - 1 - i], 0);

        sums->mass[i + 1] = sums->mass[i] + p;
        sums->entropy[i + 1] = sums->entropy[i] + p_log_p(p);
        sums->filled[i + 1] = sums->filled[i] + (p > 0);
    }
    for (size_t kept = KL_BINS; kept >= MAX(levels, KL_BINS / 16); kept -= KL_STRIDE) {
        /* Clipping most of the values can leave two equal spikes, which diverge by nothing. */
        double value = sums->mass[kept] < 0.99 * sums->mass[KL_BINS]
                           ? INFINITY
                           : divergence(sums, kept, levels);

        if (value < least) {
            least = value;
            best = kept;
        }
    }
    return qs_range_within(statistics, peak * (double)best / KL_BINS);
}

const struct qs_calibrator qs_calibrators[] = {
    {"mse", "Least squared error, leaving out outlier samples", least_squares},
    {"minmax", "From the smallest value to the largest", minmax},
    {"absmax", "Out to the largest magnitude on both sides", absmax},
    {"avg", "The mean of each sample's largest magnitude", average},
    {"percentile", "The magnitude below which a given percentage lies", percentile},
    {"kl", "Least Kullback-Leibler divergence", least_divergence},
    {"emd", "Least change of the mean and the standard deviation", matched_moments},
    {"ptf", "The best of the largest magnitude over 1, 2, 4 and 8", powers_of_two},
    {},
};
