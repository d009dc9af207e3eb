/* The geometry of a sliding window, for convolutions and pooling. */
#pragma once

#include "quantscope/op.h"

/* Always two axes, height then width; a 1-D op has a height of 1. */
struct qs_window {
    ptrdiff_t in[2], out[2];
    ptrdiff_t kernel[2], stride[2], dilation[2];
    ptrdiff_t before[2], after[2]; /* padding */
};

/* Reads strides, dilations, pads, auto_pad and ceil_mode for an input of rank 3 or 4. `kernel` has
 * an entry for each of its spatial axes. */
[[nodiscard]] int qs_window_read(const struct qs_node *node, const struct qs_shape *input,
                                 const size_t *kernel, struct qs_window *window,
                                 struct qs_error *err);
/* The same for a transposed convolution, with output_padding and output_shape. Input i meets
 * output i * stride + tap * dilation - before. */
[[nodiscard]] int qs_window_read_transposed(const struct qs_node *node,
                                            const struct qs_shape *input, const size_t *kernel,
                                            struct qs_window *window, struct qs_error *err);
/* Makes `output` the channels-last float result for that input. */
void qs_window_output(const struct qs_window *window, const struct qs_shape *input, size_t channels,
                      struct qs_tensor *output);
