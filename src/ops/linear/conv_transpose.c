/* ConvTranspose: each input pixel times the weights gives a window of outputs, which add up. */
#include "base/memory.h"
#include "base/vector.h"
#include "ops/linear/conv.h"

struct qs_rows qs_rows_transposed(const struct qs_rows *rows)
{
    struct qs_rows turned = *rows;

    turned.outputs = rows->channels;
    turned.output_stride = rows->channel_stride;
    turned.channels = rows->outputs;
    turned.channel_stride = rows->output_stride;
    return turned;
}

/* For each group, the panels of a channels x (taps * outputs) matrix. */
void *qs_conv_transpose_pack(const struct qs_conv *conv, const float *weight, struct qs_error *err)
{
    struct qs_rows by_channel = qs_rows_transposed(&conv->rows);
    size_t width = qs_rows_width(&by_channel);
    size_t count = qs_rows_count(&by_channel) * width;
    g_autofree float *matrix = qs_alloc(count, sizeof(float), err);
    float *packed = matrix ? qs_alloc(count, sizeof(float), err) : nullptr;

    if (!packed)
        return nullptr;
    qs_rows_pack(&by_channel, weight, matrix, sizeof(float));
    for (size_t at = 0; at < count; at += conv->rows.group_stride)
        qs_panels_pack(packed + at, matrix + at, conv->rows.channels, width, width, 1);
    return packed;
}

/* Adds one input pixel's products, [taps][outputs], to one group's channels of the output. */
QS_VECTORIZED static void scatter(const struct qs_conv *conv, size_t position,
                                  const float *products, float *output)
{
    const struct qs_window *w = &conv->window;
    ptrdiff_t row = (ptrdiff_t)position / w->in[1];
    ptrdiff_t top = row % w->in[0] * w->stride[0] - w->before[0];
    ptrdiff_t left = (ptrdiff_t)position % w->in[1] * w->stride[1] - w->before[1];
    ptrdiff_t image = row / w->in[0];

    for (ptrdiff_t i = 0; i < w->kernel[0]; i++) {
        for (ptrdiff_t j = 0; j < w->kernel[1]; j++, products += conv->rows.outputs) {
            ptrdiff_t y = top + i * w->dilation[0];
            ptrdiff_t x = left + j * w->dilation[1];

            if (y < 0 || y >= w->out[0] || x < 0 || x >= w->out[1])
                continue;
            float *to =
                output + (size_t)((image * w->out[0] + y) * w->out[1] + x) * conv->out_channels;
#pragma omp simd
            for (size_t c = 0; c < conv->rows.outputs; c++)
                to[c] += products[c];
        }
    }
}

int qs_conv_transpose_compute(const struct qs_conv *conv, struct qs_error *err)
{
    const struct qs_call *call = conv->call;
    const struct qs_window *w = &conv->window;
    size_t count = conv->images * (size_t)(w->out[0] * w->out[1]) * conv->out_channels;
    size_t positions = conv->images * (size_t)(w->in[0] * w->in[1]);
    struct qs_product product = {.depth = conv->rows.channels,
                                 .width = conv->rows.taps * conv->rows.outputs,
                                 .a_stride = conv->in_channels,
                                 .c_stride = conv->rows.taps * conv->rows.outputs};
    size_t tile = qs_tile_rows(product.depth, product.width);

    product.c = qs_call_scratch(call, tile * product.width * sizeof(float), err);
    if (!product.c)
        return -1;
    qs_fill_rows(conv->output, count / conv->out_channels, conv->bias, conv->out_channels);
    for (size_t first = 0; first < positions; first += tile) {
        product.rows = MIN(tile, positions - first);
        for (size_t group = 0; group < conv->rows.groups; group++) {
            product.a = conv->input + first * conv->in_channels + group * product.depth;
            product.panels = (const float *)call->prepared + group * conv->rows.group_stride;
            qs_panels_multiply(&product);
            for (size_t i = 0; i < product.rows; i++)
                scatter(conv, first + i, product.c + i * product.width,
                        conv->output + group * conv->rows.outputs);
        }
    }
    qs_stages_apply(call, 0, count);
    return 0;
}

/* The input coordinate that reaches an output coordinate through a tap, or -1. */
static ptrdiff_t origin(const struct qs_window *w, int axis, ptrdiff_t out, ptrdiff_t tap)
{
    ptrdiff_t offset = out + w->before[axis] - tap * w->dilation[axis];

    if (offset < 0 || offset % w->stride[axis] || offset / w->stride[axis] >= w->in[axis])
        return -1;
    return offset / w->stride[axis];
}

void qs_conv_transpose_patch(const struct qs_conv *conv, struct qs_pixel pixel, float *to)
{
    const struct qs_window *w = &conv->window;

    for (size_t tap = 0; tap < conv->rows.taps; tap++) {
        ptrdiff_t y = origin(w, 0, pixel.y, (ptrdiff_t)tap / w->kernel[1]);
        ptrdiff_t x = origin(w, 1, pixel.x, (ptrdiff_t)tap % w->kernel[1]);
        size_t at = (size_t)((pixel.image * w->in[0] + y) * w->in[1] + x);

        qs_conv_patch_tap(&conv->rows, tap,
                          y < 0 || x < 0 ? nullptr : conv->input + at * conv->in_channels, to);
    }
}
