/* Gradients of Conv and ConvTranspose. That of the input is another convolution. */
#include <cblas.h>

#include "base/memory.h"
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/linear/conv.h"

constexpr int PATCH_FLOATS = 32768; /* gathered at a time */

static bool is_depthwise(const struct qs_conv *conv)
{
    return !conv->transposed && qs_conv_depthwise.suits(conv);
}

/* Conv and ConvTranspose with the same window undo each other's shapes. */
static struct qs_conv reversed(const struct qs_conv *conv)
{
    struct qs_conv back = *conv;

    back.rows = qs_rows_transposed(&conv->rows);
    back.in_channels = conv->out_channels;
    back.out_channels = conv->in_channels;
    back.bias = nullptr;
    memcpy(back.window.in, conv->window.out, sizeof back.window.in);
    memcpy(back.window.out, conv->window.in, sizeof back.window.out);
    return back;
}

static bool is_dense(const struct qs_conv *conv)
{
    return conv->window.stride[0] == 1 && conv->window.stride[1] == 1;
}

/* Without strides the reverse of a Conv is also a Conv, with the taps in the opposite order. That
 * opens the faster methods to it. */
static struct qs_conv mirrored(const struct qs_conv *conv)
{
    struct qs_conv back = reversed(conv);
    struct qs_window *w = &back.window;

    back.rows.tap_stride = -back.rows.tap_stride;
    for (int axis = 0; axis < 2; axis++) {
        w->before[axis] = (w->kernel[axis] - 1) * w->dilation[axis] - w->before[axis];
        w->after[axis] = (w->kernel[axis] - 1) * w->dilation[axis] - w->after[axis];
    }
    return back;
}

void *qs_conv_prepare_backward(const struct qs_call *call, struct qs_error *err)
{
    const float *weight = call->in[1]->data;
    struct qs_conv conv;

    if (qs_conv_describe(call, &conv, err) < 0)
        return nullptr;
    struct qs_conv back = !conv.transposed && is_dense(&conv) ? mirrored(&conv) : reversed(&conv);
    if (conv.transposed)
        return qs_conv_pack(&back, weight, err);
    if (is_dense(&conv))
        return qs_conv_pack(&back, weight + conv.rows.taps - 1, err);
    if (!is_depthwise(&conv))
        return qs_conv_transpose_pack(&back, weight, err);
    float *by_tap = qs_alloc(qs_tensor_count(call->in[1]), sizeof *by_tap, err);
    if (by_tap)
        qs_strided_copy(by_tap, (ptrdiff_t[]){1, (ptrdiff_t)conv.in_channels}, weight,
                        (ptrdiff_t[]){(ptrdiff_t)conv.rows.taps, 1},
                        &(struct qs_shape){2, {conv.in_channels, conv.rows.taps}}, sizeof *by_tap);
    return by_tap;
}

/* Pairs each output of a depthwise convolution with each input under its window. The product of
 * `from` and the weights is added to the inputs or, `to_weights`, that with the inputs to the
 * weights, which are [taps][channels]. */
QS_VECTORIZED static void pair_depthwise(const struct qs_conv *conv, const float *from,
                                         float *inputs, float *weights, bool to_weights)
{
    const struct qs_window *w = &conv->window;
    ptrdiff_t channels = (ptrdiff_t)conv->in_channels;

    for (ptrdiff_t row = 0; row < (ptrdiff_t)conv->images * w->out[0]; row++) {
        struct qs_taps down = qs_taps_inside(w, 0, row % w->out[0]);
        ptrdiff_t top = row / w->out[0] * w->in[0] + down.origin;

        for (ptrdiff_t x = 0; x < w->out[1]; x++, from += channels) {
            struct qs_taps across = qs_taps_inside(w, 1, x);

            for (ptrdiff_t i = down.first; i < down.end; i++) {
                for (ptrdiff_t j = across.first; j < across.end; j++) {
                    ptrdiff_t pixel = (top + i * w->dilation[0]) * w->in[1] + across.origin;
                    float *input = inputs + (pixel + j * w->dilation[1]) * channels;
                    float *weight = weights + (i * w->kernel[1] + j) * channels;
                    float *to = to_weights ? weight : input;
                    const float *factor = to_weights ? input : weight;

#pragma omp simd
                    for (ptrdiff_t c = 0; c < channels; c++)
                        to[c] += from[c] * factor[c];
                }
            }
        }
    }
}

static int add_depthwise_weights(const struct qs_conv *conv, const float *from, float *sums,
                                 struct qs_error *err)
{
    size_t taps = conv->rows.taps;
    size_t bytes = taps * conv->in_channels * sizeof(float);
    float *by_tap = qs_call_scratch(conv->call, bytes, err);

    if (!by_tap)
        return -1;
    pair_depthwise(conv, from, (float *)conv->input, memset(by_tap, 0, bytes), true);
    for (size_t channel = 0; channel < conv->in_channels; channel++)
        for (size_t tap = 0; tap < taps; tap++)
            *sums++ += by_tap[tap * conv->in_channels + channel];
    return 0;
}

static size_t output_positions(const struct qs_conv *conv)
{
    return conv->images * (size_t)(conv->window.out[0] * conv->window.out[1]);
}

/* `patches` is [count][groups][K]. */
static void add_patch_products(const struct qs_conv *conv, const float *from, const float *patches,
                               size_t count, float *sums)
{
    const struct qs_rows *rows = &conv->rows;
    size_t width = qs_rows_width(rows);

    for (size_t group = 0; group < rows->groups; group++)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)rows->outputs, (int)width,
                    (int)count, 1, from + group * rows->outputs, (int)conv->out_channels,
                    patches + group * width, (int)(rows->groups * width), 1,
                    sums + group * rows->outputs * width, (int)width);
}

static int add_gathered_weights(const struct qs_conv *conv, const float *from, float *sums,
                                struct qs_error *err)
{
    size_t total = output_positions(conv);
    size_t width = conv->rows.taps * conv->in_channels;
    size_t tile = MAX(PATCH_FLOATS / width, 128);
    size_t *positions =
        qs_call_scratch(conv->call, tile * (sizeof *positions + width * sizeof(float)), err);

    if (!positions)
        return -1;
    for (size_t first = 0; first < total; first += tile) {
        size_t count = MIN(tile, total - first);
        float *patches = (float *)(positions + tile);

        for (size_t i = 0; i < count; i++)
            positions[i] = first + i;
        conv->call->node->op->linear->gather(conv->call, positions, count, patches);
        add_patch_products(conv, from + first * conv->out_channels, patches, count, sums);
    }
    return 0;
}

static int add_weights(const struct qs_conv *conv, const float *from, float *sums,
                       struct qs_error *err)
{
    const struct qs_window *w = &conv->window;

    if (is_depthwise(conv))
        return add_depthwise_weights(conv, from, sums, err);
    if (!conv->transposed && qs_winograd_suits_gradient(conv))
        return qs_winograd_add_gradient(conv, from, sums, err);
    if (conv->rows.taps > 1 || !is_dense(conv) || w->in[0] != w->out[0] || w->in[1] != w->out[1] ||
        w->before[0] || w->before[1])
        return add_gathered_weights(conv, from, sums, err);
    add_patch_products(conv, from, conv->input, output_positions(conv), sums);
    return 0;
}

static int reverse_parameters(const struct qs_reverse *reverse, const struct qs_conv *conv,
                              struct qs_error *err)
{
    const float *from = reverse->from[0]->data;
    struct qs_tensor *by_bias = conv->call->node->input_count > 2 ? reverse->to[2] : nullptr;

    qs_zero_gradients(reverse, 2);
    if (by_bias)
        qs_add_rows(by_bias->data, from, output_positions(conv), conv->out_channels);
    if (reverse->sums.bias)
        qs_add_rows(reverse->sums.bias, from, output_positions(conv), conv->out_channels);
    if (reverse->sums.weights && add_weights(conv, from, reverse->sums.weights, err) < 0)
        return -1;
    if (!reverse->to[1])
        return 0;
    g_autofree float *matrix =
        qs_alloc_zeroed(qs_tensor_count(reverse->to[1]), sizeof *matrix, err);
    if (!matrix || add_weights(conv, from, matrix, err) < 0)
        return -1;
    qs_rows_unpack(&conv->rows, matrix, reverse->to[1]->data, sizeof *matrix);
    return 0;
}

int qs_conv_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    struct qs_conv conv;

    if (qs_conv_describe(&reverse->call, &conv, err) < 0 ||
        reverse_parameters(reverse, &conv, err) < 0)
        return -1;
    if (!reverse->to[0])
        return 0;
    struct qs_conv back = !conv.transposed && is_dense(&conv) ? mirrored(&conv) : reversed(&conv);
    back.input = reverse->from[0]->data;
    back.output = reverse->to[0]->data;
    if (conv.transposed || is_dense(&conv))
        return qs_conv_compute(&back, err);
    if (!is_depthwise(&conv))
        return qs_conv_transpose_compute(&back, err);
    memset(back.output, 0, qs_tensor_bytes(reverse->to[0]));
    pair_depthwise(&conv, back.input, back.output, (float *)reverse->call.prepared, false);
    return 0;
}
