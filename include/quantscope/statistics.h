/* What one pass of the float model learns about a tensor, and the ranges chosen from it. */
#ifndef QUANTSCOPE_STATISTICS_H
#define QUANTSCOPE_STATISTICS_H

#include "quantscope/op.h"

/* Bins follow the bits of a float: 128 to an octave, over the 24 octaves below the largest
 * magnitude, the first bin also taking everything smaller. So an outlier costs ordinary values no
 * resolution, and histograms merge exactly in any order. */
constexpr int QS_OCTAVE_BINS = 128;
constexpr int QS_OCTAVES = 24;
constexpr int QS_BINS = QS_OCTAVE_BINS * QS_OCTAVES;

struct qs_histogram {
    int32_t top;                 /* every magnitude is below 2^top */
    uint64_t zeros;              /* exact zeros, which are in no bin */
    uint64_t counts[2][QS_BINS]; /* by magnitude, for positive then negative values */
};

/* The lower edge of a bin's magnitudes, for bins 0 to QS_BINS. */
double qs_histogram_edge(const struct qs_histogram *histogram, size_t bin);
/* Spreads the counts, zeros included, over equal bins from low to high. */
void qs_histogram_resample(const struct qs_histogram *histogram, double low, double high,
                           double *bins, size_t bin_count);

struct qs_channel {
    float min, max;
    double sum, square_sum;
};

/* Non-finite values are counted and are in nothing else. */
struct qs_statistics {
    uint64_t count, non_finite, samples;
    float min, max;
    bool whole_numbers;   /* every value is an integer */
    uint64_t peak_sample; /* the one with the largest magnitude, numbered as in its file */
    double peak_sum;      /* of each sample's largest magnitude */
    struct qs_histogram values;
    uint64_t peaks[256]; /* samples, by the biased float exponent of their largest magnitude */
    /* An outlier sample is a rare sample that somewhere in the model is many times larger than all
     * others. If there are any, this is the largest magnitude of the ordinary samples; otherwise
     * infinity. */
    float inlier_max;
    size_t channel_count;
    /* Along the axis that the layer beside the tensor sees, as if all samples were ordinary. */
    struct qs_channel channels[];
};

/* Statistics are single blocks, and may be shared once they are complete. */
struct qs_statistics *qs_statistics_new(size_t channel_count);
/* Both accept nullptr. */
struct qs_statistics *qs_statistics_share(struct qs_statistics *statistics);
void qs_statistics_free(struct qs_statistics *statistics);
typedef struct qs_statistics qs_statistics;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_statistics, qs_statistics_free)
size_t qs_statistics_size(const struct qs_statistics *statistics);
/* Adds a float tensor that holds `sample_count` samples, numbered by `numbers` (or from 0), with
 * its channels along `channel_axis` (QS_NONE for a single channel). So many of its zeros are
 * `padding`. */
void qs_statistics_add(struct qs_statistics *statistics, const struct qs_tensor *tensor,
                       int channel_axis, const size_t *numbers, size_t sample_count,
                       size_t padding);
void qs_statistics_clear(struct qs_statistics *statistics);
void qs_statistics_merge(struct qs_statistics *into, const struct qs_statistics *from);
/* The largest magnitude. */
float qs_statistics_peak(const struct qs_statistics *statistics);
double qs_channel_mean(const struct qs_statistics *statistics, size_t channel);
double qs_channel_mean_square(const struct qs_statistics *statistics, size_t channel);

struct qs_range {
    float low, high; /* low <= 0 <= high */
};

struct qs_calibrator {
    const char *name;
    const char *help;
    struct qs_range (*range)(const struct qs_statistics *statistics,
                             const struct qs_scheme *scheme);
};

/* The default first; ends with a nullptr name. */
extern const struct qs_calibrator qs_calibrators[];

/* The observed range cut off at a magnitude. */
struct qs_range qs_range_within(const struct qs_statistics *statistics, double threshold);
float qs_range_threshold(struct qs_range range);
/* The scale is finite and positive for any range. */
struct qs_grid qs_grid_for(struct qs_range range, const struct qs_scheme *scheme);
struct qs_range qs_grid_range(const struct qs_grid *grid);

/* What a grid would do to the observed values. Errors and signal are means of squares. */
struct qs_estimate {
    double signal, rounding, clipping;
    double mean_shift;    /* of quantized less float */
    double clipped_share; /* 0 to 1 */
    size_t levels_used;
};

struct qs_estimate qs_grid_estimate(const struct qs_grid *grid,
                                    const struct qs_statistics *statistics);

#endif
