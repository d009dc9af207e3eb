/* Convolutions with one filter for each channel, which are too thin for a matrix product. */
#include "base/vector.h"
#include "ops/linear/conv.h"

constexpr int PIXELS = 4; /* neighbouring outputs that share each load of a weight */

static bool depthwise_suits(const struct qs_conv *conv)
{
    return conv->rows.channels == 1 && conv->rows.outputs == 1 && conv->rows.groups > 1;
}

/* As [taps][channels]. */
static void depthwise_pack(const struct qs_conv *conv, const float *matrix, float *packed)
{
    for (size_t tap = 0; tap < conv->rows.taps; tap++)
        for (size_t channel = 0; channel < conv->in_channels; channel++)
            *packed++ = matrix[channel * conv->rows.taps + tap];
}

/* The part of the window that is inside the input, for one or several outputs of a row. */
struct span {
    const float *input, *weights, *bias; /* at the first tap and channel 0 */
    float *output;
    ptrdiff_t rows, columns, channels;
    ptrdiff_t row_step, column_step, pixel_step, weight_row_step;
};

QS_INLINE void convolve_block(const struct span *s, ptrdiff_t channel, int pixels, int lanes)
{
    float sums[PIXELS][QS_LANES];

    for (int p = 0; p < pixels; p++)
#pragma omp simd
        for (int lane = 0; lane < lanes; lane++)
            sums[p][lane] = s->bias[channel + lane];
    for (ptrdiff_t i = 0; i < s->rows; i++) {
        const float *input = s->input + i * s->row_step + channel;
        const float *weights = s->weights + i * s->weight_row_step + channel;

        for (ptrdiff_t j = 0; j < s->columns; j++)
            for (int p = 0; p < pixels; p++)
#pragma omp simd
                for (int lane = 0; lane < lanes; lane++)
                    sums[p][lane] += input[j * s->column_step + p * s->pixel_step + lane] *
                                     weights[j * s->channels + lane];
    }
    for (int p = 0; p < pixels; p++)
#pragma omp simd
        for (int lane = 0; lane < lanes; lane++)
            s->output[p * s->channels + channel + lane] = sums[p][lane];
}

/* The last block of channels overlaps the one before rather than running over the end. */
QS_INLINE void convolve_channels(const struct span *s, int pixels, int lanes)
{
    for (ptrdiff_t channel = 0; channel < s->channels; channel += lanes)
        convolve_block(s, MIN(channel, s->channels - lanes), pixels, lanes);
}

QS_INLINE void convolve(const struct span *s, int pixels)
{
    if (s->channels >= QS_LANES)
        convolve_channels(s, pixels, QS_LANES);
    else if (s->channels >= QS_LANES / 2)
        convolve_channels(s, pixels, QS_LANES / 2);
    else
        convolve_channels(s, pixels, 1);
}

QS_VECTORIZED static void convolve_row(const struct qs_conv *conv, const float *weights,
                                       const float *bias, ptrdiff_t image, ptrdiff_t y)
{
    const struct qs_window *w = &conv->window;
    ptrdiff_t channels = (ptrdiff_t)conv->in_channels;
    struct qs_taps down = qs_taps_inside(w, 0, y);
    ptrdiff_t top = image * w->in[0] + down.origin + down.first * w->dilation[0];
    struct span s = {
        .bias = bias,
        .channels = channels,
        .row_step = w->dilation[0] * w->in[1] * channels,
        .column_step = w->dilation[1] * channels,
        .pixel_step = w->stride[1] * channels,
        .weight_row_step = w->kernel[1] * channels,
    };

    for (ptrdiff_t x = 0; x < w->out[1];) {
        struct qs_taps across = qs_taps_inside(w, 1, x);
        ptrdiff_t left = across.origin + across.first * w->dilation[1];
        bool several = across.first == 0 && x + PIXELS <= w->out[1] &&
                       qs_taps_inside(w, 1, x + PIXELS - 1).end == w->kernel[1];

        s.columns = across.end - across.first;
        s.rows = s.columns ? down.end - down.first : 0;
        s.input = conv->input + (s.rows ? (top * w->in[1] + left) * channels : 0);
        s.weights = weights + (s.rows ? (down.first * w->kernel[1] + across.first) * channels : 0);
        s.output = conv->output + ((image * w->out[0] + y) * w->out[1] + x) * channels;
        if (several)
            convolve(&s, PIXELS);
        else
            convolve(&s, 1);
        x += several ? PIXELS : 1;
    }
}

static int depthwise_run(const struct qs_conv *conv, const float *packed, struct qs_error *err)
{
    ptrdiff_t height = conv->window.out[0];
    size_t row_size = (size_t)conv->window.out[1] * conv->out_channels;
    float *bias = qs_call_scratch(conv->call, conv->out_channels * sizeof(float), err);

    if (!bias)
        return -1;
    qs_fill_rows(bias, 1, conv->bias, conv->out_channels);
    for (ptrdiff_t row = 0; row < (ptrdiff_t)conv->images * height; row++) {
        convolve_row(conv, packed, bias, row / height, row % height);
        qs_stages_apply(conv->call, (size_t)row * row_size, row_size);
    }
    return 0;
}

const struct qs_conv_method qs_conv_depthwise = {
    .suits = depthwise_suits,
    .packed_numerator = 1,
    .packed_denominator = 1,
    .pack = depthwise_pack,
    .run = depthwise_run,
};
