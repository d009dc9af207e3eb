/* Any convolution, as a product of its input patches with the weights, a tile at a time. */
#include <string.h>

#include "base/memory.h"
#include "ops/linear/conv.h"

struct qs_pixel qs_conv_pixel(const struct qs_conv *conv, size_t position)
{
    const ptrdiff_t *out = conv->window.out;
    ptrdiff_t row = (ptrdiff_t)position / out[1];

    return (struct qs_pixel){row / out[0], row % out[0], (ptrdiff_t)position % out[1]};
}

static void advance(const struct qs_conv *conv, struct qs_pixel *pixel)
{
    if (++pixel->x < conv->window.out[1])
        return;
    pixel->x = 0;
    if (++pixel->y < conv->window.out[0])
        return;
    pixel->y = 0;
    pixel->image++;
}

void qs_conv_patch_tap(const struct qs_rows *rows, size_t tap, const float *channels, float *to)
{
    size_t width = qs_rows_width(rows);

    to += tap * rows->channels;
    for (size_t group = 0; group < rows->groups; group++, to += width) {
        if (rows->channels == 1)
            *to = channels ? channels[group] : 0;
        else if (channels)
            memcpy(to, channels + group * rows->channels, rows->channels * sizeof *to);
        else
            memset(to, 0, rows->channels * sizeof *to);
    }
}

void qs_conv_patch(const struct qs_conv *conv, struct qs_pixel pixel, float *to)
{
    const struct qs_window *w = &conv->window;
    ptrdiff_t channels = (ptrdiff_t)conv->in_channels;
    struct qs_taps down = qs_taps_inside(w, 0, pixel.y);
    struct qs_taps across = qs_taps_inside(w, 1, pixel.x);
    ptrdiff_t run = across.end - across.first;

    if ((size_t)((down.end - down.first) * run) < conv->rows.taps)
        memset(to, 0, conv->rows.taps * conv->in_channels * sizeof *to);
    for (ptrdiff_t i = down.first; run && i < down.end; i++) {
        ptrdiff_t y = pixel.image * w->in[0] + down.origin + i * w->dilation[0];
        ptrdiff_t x = across.origin + across.first * w->dilation[1];
        ptrdiff_t tap = i * w->kernel[1] + across.first;
        const float *from = conv->input + (y * w->in[1] + x) * channels;

        if (conv->rows.groups == 1 && w->dilation[1] == 1)
            memcpy(to + tap * channels, from, (size_t)(run * channels) * sizeof *to);
        else
            for (ptrdiff_t j = 0; j < run; j++)
                qs_conv_patch_tap(&conv->rows, (size_t)(tap + j),
                                  from + j * w->dilation[1] * channels, to);
    }
}

static bool patches_suit(const struct qs_conv *)
{
    return true;
}

static void patches_pack(const struct qs_conv *conv, const float *matrix, float *packed)
{
    size_t depth = qs_rows_width(&conv->rows);
    size_t size = depth * conv->rows.outputs;

    for (size_t group = 0; group < conv->rows.groups; group++)
        qs_panels_pack(packed + group * size, matrix + group * size, depth, conv->rows.outputs, 1,
                       depth);
}

/* Then the input is its own matrix of patches. */
static bool is_pointwise(const struct qs_conv *conv)
{
    const struct qs_window *w = &conv->window;

    return conv->rows.taps == 1 && w->stride[0] == 1 && w->stride[1] == 1 &&
           w->out[0] == w->in[0] && w->out[1] == w->in[1];
}

static int patches_run(const struct qs_conv *conv, const float *packed, struct qs_error *err)
{
    size_t positions = conv->images * (size_t)(conv->window.out[0] * conv->window.out[1]);
    struct qs_product product = {
        .depth = qs_rows_width(&conv->rows),
        .width = conv->rows.outputs,
        .a_stride = conv->rows.taps * conv->in_channels,
        .c_stride = conv->out_channels,
        .accumulate = true,
    };
    size_t tile = qs_tile_rows(product.depth, product.width);
    float *patches = qs_call_scratch(conv->call, tile * product.a_stride * sizeof(float), err);
    bool pointwise = is_pointwise(conv);
    struct qs_pixel pixel = {};

    if (!patches)
        return -1;
    for (size_t first = 0; first < positions; first += tile) {
        const float *inputs = pointwise ? conv->input + first * product.a_stride : patches;
        float *outputs = conv->output + first * conv->out_channels;

        product.rows = MIN(tile, positions - first);
        for (size_t i = 0; !pointwise && i < product.rows; i++, advance(conv, &pixel))
            qs_conv_patch(conv, pixel, patches + i * product.a_stride);
        qs_fill_rows(outputs, product.rows, conv->bias, conv->out_channels);
        for (size_t group = 0; group < conv->rows.groups; group++) {
            product.a = inputs + group * product.depth;
            product.panels = packed + group * product.depth * product.width;
            product.c = outputs + group * product.width;
            qs_panels_multiply(&product);
        }
        qs_stages_apply(conv->call, first * conv->out_channels, product.rows * conv->out_channels);
    }
    return 0;
}

const struct qs_conv_method qs_conv_patches = {
    .suits = patches_suit,
    .packed_numerator = 1,
    .packed_denominator = 1,
    .pack = patches_pack,
    .run = patches_run,
};
