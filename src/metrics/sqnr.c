/* Squared error: SQNR and cosine error. */
#include "quantscope/metric.h"

#include "base/vector.h"

constexpr int LANES = 256;
constexpr int FLOAT_RUN = 256; /* terms that a sum may take in float before it moves to double */
constexpr double WORST_RATIO = 1e20;
constexpr double LEAST_VARIANCE = 2.5; /* of a sample's noise over the mean */

/* Sums down the columns of a rows x width block; column j is channel (first + j) % channels. Where
 * the float model itself is not finite there is nothing to compare. */
QS_VECTORIZED static void compare_columns(const float *exact, const float *actual, size_t rows,
                                          size_t stride, size_t width, size_t first,
                                          struct qs_error_sums *sums, size_t channels)
{
    float signal[LANES] = {}, cross[LANES] = {}, noise[LANES] = {};

    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < width; j++) {
            bool tame = fabsf(exact[i * stride + j]) < 1e17F;
            float y = tame ? exact[i * stride + j] : 0;
            float error = tame ? actual[i * stride + j] - y : 0;

            signal[j] += y * y;
            cross[j] += y * error;
            noise[j] += error * error;
        }
    }
    for (size_t j = 0, channel = first % channels; j < width; j++) {
        sums[channel].signal += signal[j];
        sums[channel].cross += cross[j];
        sums[channel].noise += noise[j];
        channel = channel + 1 == channels ? 0 : channel + 1;
    }
}

void qs_compare(const float *exact, const float *actual, size_t count, struct qs_error_sums *sums,
                size_t channels)
{
    for (size_t width = channels * MAX(LANES / 4 / channels, 1); count; width = count) {
        size_t rows = count / width;

        for (size_t row = 0; row < rows; row += FLOAT_RUN)
            for (size_t first = 0; first < width; first += LANES)
                compare_columns(exact + row * width + first, actual + row * width + first,
                                MIN(FLOAT_RUN, rows - row), width, MIN(LANES, width - first), first,
                                sums, channels);
        exact += rows * width;
        actual += rows * width;
        count -= rows * width;
    }
}

double qs_noise_ratio(const struct qs_error_sums *sums)
{
    double ratio = sums->noise == 0 ? 0 : sums->noise / sums->signal;

    return ratio < WORST_RATIO ? ratio : WORST_RATIO;
}

double qs_decibels(double signal, double noise)
{
    if (isnan(noise) || isinf(noise) || (noise > 0 && !(signal > 0)))
        return -QS_MAX_DB;
    return noise > 0 ? CLAMP(10 * log10(signal / noise), -QS_MAX_DB, QS_MAX_DB) : QS_MAX_DB;
}

/* 1 - cos, from the part of the error that is at right angles to the signal: taking a cosine near
 * 1 from 1 would lose its digits. */
static double cosine_error(const struct qs_error_sums *sums)
{
    double along = sums->signal + sums->cross;
    double across = MAX(sums->noise * sums->signal - sums->cross * sums->cross, 0);
    double half_sine = sin(atan2(sqrt(across), along) / 2);

    if (sums->noise <= 0)
        return 0;
    return (along != 0 || across > 0) && isfinite(half_sine) ? 2 * half_sine * half_sine : 1;
}

struct qs_accuracy qs_accuracy_of(const struct qs_error_sums *channels, size_t count)
{
    struct qs_accuracy accuracy = {.known = true, .worst_channel_db = QS_MAX_DB};
    struct qs_error_sums all = {};

    for (size_t i = 0; i < count; i++)
        qs_error_sums_add(&all, &channels[i]);
    for (size_t i = 0; i < count; i++) {
        double decibels = qs_decibels(channels[i].signal, channels[i].noise);
        /* A dead channel would always be the worst, and says nothing. */
        bool alive = channels[i].signal > 1e-10 * all.signal / (double)count;

        if (alive && decibels < accuracy.worst_channel_db) {
            accuracy.worst_channel_db = decibels;
            accuracy.worst_channel = i;
        }
    }
    accuracy.sqnr_db = qs_decibels(all.signal, all.noise);
    accuracy.worst_channel_db = MIN(accuracy.worst_channel_db, accuracy.sqnr_db);
    accuracy.cosine_error = cosine_error(&all);
    return accuracy;
}

static void add(union qs_metric_sums *sums, const struct qs_output_pair *outputs)
{
    qs_error_sums_add(&sums->errors, &outputs->sums->errors);
}

static double value(const union qs_metric_sums *sums)
{
    return qs_decibels(sums->errors.signal, sums->errors.noise);
}

/* That of the worst output or part, so that large boxes cannot hide ruined scores. */
static double loss(const union qs_metric_sums *sums, const struct qs_scores *all)
{
    double worst = qs_noise_ratio(&sums->errors);

    for (const struct qs_error_sums *row = all->rows; row < all->rows + QS_MAX_ROWS; row++)
        worst = row->signal > 0 ? MAX(worst, qs_noise_ratio(row)) : worst;
    return worst;
}

void qs_scores_add_sample(struct qs_scores *scores, const struct qs_error_sums *sample)
{
    scores->samples++;
    scores->signal_signal += sample->signal * sample->signal;
    scores->signal_noise += sample->signal * sample->noise;
    scores->noise_noise += sample->noise * sample->noise;
}

/* The variance of the logarithm of a ratio of sums, by the delta method. A few samples that are
 * clipped make much of the noise, and a small set may hold none: so there is a floor. */
double qs_score_margin(const struct qs_scores *scores)
{
    const struct qs_error_sums *sums = &scores->of[QS_SQNR].errors;
    double freedom = scores->samples - 1;
    double variance = scores->noise_noise / (sums->noise * sums->noise) +
                      scores->signal_signal / (sums->signal * sums->signal) -
                      2 * scores->signal_noise / (sums->signal * sums->noise);
    double student = 1.96 + 2.4 / freedom + 3 / (freedom * freedom);

    if (freedom < 1 || !isfinite(variance))
        return freedom >= 1 && sums->noise == 0 ? 0 : NAN;
    return 10 / M_LN10 * student * sqrt(MAX(variance * scores->samples, LEAST_VARIANCE) / freedom);
}

const struct qs_metric qs_metric_sqnr = {"sqnr_db", add, value, .loss = loss};
