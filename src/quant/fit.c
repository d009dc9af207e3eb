/* Fits, and the figures that describe them. */
#include "quantscope/fit.h"

#include <math.h>

#include "base/memory.h"
#include "quant/state.h"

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

    for (size_t i = 0; i < count; i++) {
        all.signal += channels[i].signal;
        all.cross += channels[i].cross;
        all.noise += channels[i].noise;
    }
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

struct qs_fit *qs_fit_new(size_t row_count, size_t weight_count, size_t scale_rows, size_t blocks,
                          struct qs_error *err)
{
    struct qs_fit *fit = g_new(struct qs_fit, 1);
    size_t scale_count = qs_size_multiply(scale_rows, blocks);

    *fit = (struct qs_fit){
        .bits = QS_FLOAT_BITS,
        .scale_rows = scale_rows,
        .blocks = blocks,
        .scales = qs_alloc_zeroed(scale_count, sizeof *fit->scales, err),
        .zero_points = qs_alloc_zeroed(scale_count, sizeof *fit->zero_points, err),
        .codes = qs_alloc_zeroed(weight_count, sizeof *fit->codes, err),
        .bias = qs_alloc_zeroed(row_count, sizeof *fit->bias, err),
        .row_count = row_count,
        .weight_count = weight_count,
    };
    if (!fit->scales || !fit->zero_points || !fit->codes || !fit->bias)
        g_clear_pointer(&fit, qs_fit_free);
    return fit;
}

void qs_fit_free(struct qs_fit *fit)
{
    if (!fit)
        return;
    g_free(fit->scales);
    g_free(fit->zero_points);
    g_free(fit->codes);
    g_free(fit->bias);
    g_free(fit);
}

struct qs_tensor *qs_fit_weights(const struct qs_fit *fit, const struct qs_rows *rows,
                                 const struct qs_shape *shape, struct qs_error *err)
{
    size_t width = qs_rows_width(rows);
    g_autofree int16_t *codes = qs_alloc(fit->weight_count, sizeof *codes, err);
    g_autofree float *matrix = qs_alloc(fit->weight_count, sizeof *matrix, err);
    struct qs_tensor *weights = codes && matrix ? qs_tensor_new(QS_FLOAT, shape, err) : nullptr;

    if (!weights)
        return nullptr;
    qs_rows_pack(rows, fit->codes, codes, sizeof *codes);
    for (size_t row = 0; row < fit->row_count; row++) {
        for (size_t block = 0; block < fit->blocks; block++) {
            size_t entry = row % fit->scale_rows * fit->blocks + block;
            size_t end = row * width + MIN((block + 1) * fit->block_size, width);
            float scale = fit->scales[entry];
            int zero_point = fit->zero_points[entry];

            for (size_t i = row * width + block * fit->block_size; i < end; i++)
                matrix[i] = scale * (float)(codes[i] - zero_point);
        }
    }
    qs_rows_unpack(rows, matrix, weights->data, sizeof *matrix);
    return weights;
}

size_t qs_packed_bytes(int bits, size_t weights, size_t scales, size_t rows, bool zero_points)
{
    size_t codes = weights + (zero_points ? scales : 0);

    return qs_divide_up(codes * (size_t)bits, 8) + (scales + rows) * sizeof(float);
}

size_t qs_fit_bytes(const struct qs_fit *fit)
{
    size_t scales = fit->scale_rows * fit->blocks;
    bool zero_points = false;

    for (size_t i = 0; i < scales; i++)
        zero_points = zero_points || fit->zero_points[i];
    return qs_packed_bytes(fit->bits, fit->weight_count, scales, fit->row_count, zero_points);
}
