/* Fits: holding codes, and decoding them. */
#include "quantscope/fit.h"

#include "base/memory.h"
#include "base/vector.h"

struct qs_fit *qs_fit_new(const struct qs_fit *layout, struct qs_error *err)
{
    struct qs_fit *fit = g_atomic_rc_box_dup(sizeof *layout, (void *)layout);
    size_t scale_count = qs_size_multiply(fit->scale_rows, fit->blocks);

    fit->scales = qs_alloc_zeroed(scale_count, sizeof *fit->scales, err);
    fit->zero_points = qs_alloc_zeroed(scale_count, sizeof *fit->zero_points, err);
    fit->codes = qs_alloc_zeroed(fit->weight_count, fit->bits > 8 ? 2 : 1, err);
    fit->bias = qs_alloc_zeroed(fit->row_count, sizeof *fit->bias, err);
    if (!fit->scales || !fit->zero_points || !fit->codes || !fit->bias)
        g_clear_pointer(&fit, qs_fit_free);
    return fit;
}

struct qs_fit *qs_fit_share(const struct qs_fit *fit)
{
    return fit ? g_atomic_rc_box_acquire((struct qs_fit *)fit) : nullptr;
}

static void clear_fit(void *data)
{
    struct qs_fit *fit = data;

    g_free(fit->scales);
    g_free(fit->zero_points);
    g_free(fit->codes);
    g_free(fit->bias);
}

void qs_fit_free(struct qs_fit *fit)
{
    if (fit)
        g_atomic_rc_box_release_full(fit, clear_fit);
}

int16_t *qs_fit_codes(const struct qs_fit *fit, const struct qs_rows *rows, struct qs_error *err)
{
    g_autofree int16_t *codes = qs_alloc(fit->weight_count, sizeof *codes, err);

    for (size_t i = 0; codes && i < fit->weight_count; i++)
        codes[i] = (int16_t)qs_fit_code(fit, i);
    if (!codes || !rows)
        return g_steal_pointer(&codes);
    int16_t *matrix = qs_alloc(fit->weight_count, sizeof *matrix, err);
    if (matrix)
        qs_rows_pack(rows, codes, matrix, sizeof *matrix);
    return matrix;
}

int qs_fit_set_codes(struct qs_fit *fit, const struct qs_rows *rows, const int16_t *codes,
                     struct qs_error *err)
{
    g_autofree int16_t *arranged = rows ? qs_alloc(fit->weight_count, sizeof *codes, err) : nullptr;

    if (rows && !arranged)
        return -1;
    if (rows)
        qs_rows_unpack(rows, codes, arranged, sizeof *codes);
    codes = rows ? arranged : codes;
    if (fit->bits > 8)
        memcpy(fit->codes, codes, fit->weight_count * sizeof *codes);
    for (size_t i = 0, count = fit->bits > 8 ? 0 : fit->weight_count; i < count; i++)
        ((int8_t *)fit->codes)[i] = (int8_t)codes[i];
    return 0;
}

struct decoder {
    struct qs_decoder base;
    struct qs_fit *fit;
    struct qs_rows rows;
};

/* `count` codes in a row, whose scales are `stride` entries apart. */
QS_VECTORIZED static void decode_run(const struct qs_fit *fit, size_t first, size_t count,
                                     size_t entry, size_t stride, float *restrict to)
{
    const struct qs_format *uneven = qs_uneven(fit->format);
    const float *scales = fit->scales + entry;
    const int16_t *zero_points = fit->zero_points + entry;
    const int8_t *bytes = (const int8_t *)fit->codes + first;

    if (!uneven && fit->bits <= 8 && stride == 1)
        for (size_t i = 0; i < count; i++)
            to[i] = scales[i] * (float)(bytes[i] - zero_points[i]);
    else if (!uneven && fit->bits <= 8 && stride == 0)
        for (size_t i = 0; i < count; i++)
            to[i] = scales[0] * (float)(bytes[i] - zero_points[0]);
    else
        for (size_t i = 0; i < count; i++)
            to[i] = scales[i * stride] *
                    qs_level_of(uneven, qs_fit_code(fit, first + i) - zero_points[i * stride]);
}

static void decode(const struct qs_decoder *base, size_t first, size_t count, float *to)
{
    const struct qs_fit *fit = ((const struct decoder *)base)->fit;
    const struct qs_rows *rows = &((const struct decoder *)base)->rows;
    size_t width = qs_rows_width(rows);
    size_t stride = fit->scale_rows > 1 ? fit->blocks : 0;

    count = MIN(count, fit->row_count - first);
    if (rows->axis == 0) {
        /* Each row lies in one piece, in whatever order. */
        for (size_t row = 0; row < count; row++)
            for (size_t k = 0; k < width; k += fit->block_size)
                decode_run(fit, (first + row) * width + k, MIN(fit->block_size, width - k),
                           (first + row) * stride + k / fit->block_size, 0, to + row * width + k);
    } else if (rows->taps == 1 && rows->groups == 1) {
        for (size_t k = 0; k < width; k++)
            decode_run(fit, k * rows->outputs + first, count, first * stride + k / fit->block_size,
                       stride, to + k * count);
    } else {
        /* A transposed convolution: [inputs][outputs][taps]. */
        for (size_t i = 0; i < fit->weight_count; i += rows->taps)
            decode_run(fit, i, rows->taps, i / rows->taps % rows->outputs * stride, 0, to + i);
    }
}

static void free_decoder(struct qs_decoder *base)
{
    qs_fit_free(((struct decoder *)base)->fit);
    g_free(base);
}

struct qs_tensor *qs_fit_weights(const struct qs_fit *fit, const struct qs_rows *rows,
                                 const struct qs_shape *shape)
{
    struct decoder decoder = {{decode, free_decoder}, qs_fit_share(fit), *rows};

    return qs_tensor_coded(shape, g_memdup2(&decoder, sizeof decoder));
}

const struct qs_fit *qs_fit_of(const struct qs_tensor *weights)
{
    return ((const struct decoder *)weights->decoder)->fit;
}

size_t qs_fit_bytes(const struct qs_fit *fit)
{
    size_t scales = fit->scale_rows * fit->blocks;
    size_t codes = fit->weight_count + (fit->symmetric ? 0 : scales);

    return qs_divide_up(codes * (size_t)fit->bits, 8) + (scales + fit->row_count) * sizeof(float);
}

void qs_fit_limit_pairs(const struct qs_fit *fit, float *levels)
{
    size_t width = fit->weight_count / fit->row_count;
    float limit = (float)fit->pair_limit;

    for (size_t row = 0; fit->pair_limit && row < fit->row_count; row++, levels += width) {
        for (size_t k = 0; k + 1 < width; k += 2) {
            float sum = levels[k] + levels[k + 1];
            float excess = sum - CLAMP(sum, -limit, limit);

            levels[k] -= truncf(excess / 2);
            levels[k + 1] -= excess - truncf(excess / 2);
        }
    }
}
