/* The ways to compute a convolution. All read and write channels-last tensors. */
#pragma once

#include "ops/linear/linear.h"
#include "ops/window.h"

constexpr int QS_LANES = 16; /* channels that the hand-shaped loops take at a time */

/* A validated call. */
struct qs_conv {
    const struct qs_call *call;
    bool transposed; /* the call is a ConvTranspose */
    struct qs_window window;
    struct qs_rows rows;
    size_t images;
    size_t in_channels, out_channels;
    const float *input, *bias;
    float *output;
};

struct qs_conv_method {
    bool (*suits)(const struct qs_conv *conv);
    /* Floats that `pack` writes for each weight, as a fraction. */
    size_t packed_numerator, packed_denominator;
    /* `matrix` is the weight as [rows][K]. */
    void (*pack)(const struct qs_conv *conv, const float *matrix, float *packed);
    int (*run)(const struct qs_conv *conv, const float *packed, struct qs_error *err);
};

extern const struct qs_conv_method qs_conv_depthwise;
extern const struct qs_conv_method qs_conv_winograd;
extern const struct qs_conv_method qs_conv_patches;

/* Adds the gradient of a Conv's weights, as [rows][K], given that of its output. */
bool qs_winograd_suits_gradient(const struct qs_conv *conv);
[[nodiscard]] int qs_winograd_add_gradient(const struct qs_conv *conv, const float *from,
                                           float *sums, struct qs_error *err);

/* An output position. */
struct qs_pixel {
    ptrdiff_t image, y, x;
};

struct qs_pixel qs_conv_pixel(const struct qs_conv *conv, size_t position);
/* Writes the inputs under the window at an output position, as [groups][K]. */
void qs_conv_patch(const struct qs_conv *conv, struct qs_pixel pixel, float *to);
void qs_conv_transpose_patch(const struct qs_conv *conv, struct qs_pixel pixel, float *to);
/* Writes one tap of such a patch from an input pixel's channels, or from zeros for nullptr. */
void qs_conv_patch_tap(const struct qs_rows *rows, size_t tap, const float *channels, float *to);

/* Fills `conv` for either direction; a transposed weight has its input channels first. */
[[nodiscard]] int qs_conv_describe(const struct qs_call *call, struct qs_conv *conv,
                                   struct qs_error *err);

/* What `prepare` and `run` do, given the geometry. The weight is read through conv->rows, and the
 * packed form is taken from conv->call. */
[[nodiscard]] void *qs_conv_pack(const struct qs_conv *conv, const float *weight,
                                 struct qs_error *err);
[[nodiscard]] int qs_conv_compute(const struct qs_conv *conv, struct qs_error *err);
[[nodiscard]] void *qs_conv_transpose_pack(const struct qs_conv *conv, const float *weight,
                                           struct qs_error *err);
[[nodiscard]] int qs_conv_transpose_compute(const struct qs_conv *conv, struct qs_error *err);
/* The same weight with inputs and outputs exchanged. */
struct qs_rows qs_rows_transposed(const struct qs_rows *rows);

/* The taps [first, end) along an axis that fall inside the input, for an output coordinate. */
struct qs_taps {
    ptrdiff_t first, end;
    ptrdiff_t origin; /* the input coordinate of tap 0 */
};

static inline struct qs_taps qs_taps_inside(const struct qs_window *w, int axis, ptrdiff_t out)
{
    struct qs_taps taps = {0, w->kernel[axis], out * w->stride[axis] - w->before[axis]};

    while (taps.first < taps.end && taps.origin + taps.first * w->dilation[axis] < 0)
        taps.first++;
    while (taps.first < taps.end && taps.origin + (taps.end - 1) * w->dilation[axis] >= w->in[axis])
        taps.end--;
    return taps;
}
