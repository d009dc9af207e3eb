/* The ops that multiply by a weight, and the kernels that they share. */
#pragma once

#include "quantscope/op.h"

extern const struct qs_op qs_op_conv;
extern const struct qs_op qs_op_conv_transpose;
extern const struct qs_op qs_op_gemm;
/* Beyond ONNX, it takes an optional third input: a bias along the output's last axis. */
extern const struct qs_op qs_op_matmul;

/* Refuses inputs that are not float, and a bias (input 2) that is not `rows` values. Pass 0 rows to
 * leave the bias unchecked. */
[[nodiscard]] int qs_linear_check(const struct qs_call *call, size_t rows, struct qs_error *err);
/* Input 2, or nullptr. */
const float *qs_linear_bias(const struct qs_call *call);
/* Starts `count` rows of a result as copies of the bias, or as zeros for nullptr. */
void qs_fill_rows(float *to, size_t count, const float *bias, size_t width);
/* Applies the call's stages to `count` finished elements of its output, starting at `first`. */
void qs_stages_apply(const struct qs_call *call, size_t first, size_t count);

/* A stack of rows x depth times depth x width products. A vector counts as one row on the left and
 * as one column on the right. */
struct qs_stack {
    size_t rows, depth, width;
    struct qs_shape batch;
};

/* False if the shapes cannot be multiplied. */
bool qs_stack_describe(const struct qs_shape *a, const struct qs_shape *b, struct qs_stack *stack);
/* Which of an operand's matrices belongs to an entry of the broadcast batch. */
size_t qs_stack_index(const struct qs_shape *operand, const struct qs_shape *batch, size_t entry);

constexpr int QS_PANEL_WIDTH = 64;

/* Repacks a depth x width matrix as row-major panels of QS_PANEL_WIDTH columns (the last may be
 * narrower), so that products read it in order. Element (k, n) of the source is from[k *
 * depth_stride + n * width_stride]. */
void qs_panels_pack(float *panels, const float *from, size_t depth, size_t width,
                    size_t depth_stride, size_t width_stride);

/* c = a * panels, or c += a * panels. a is rows x depth and c is rows x width. */
struct qs_product {
    size_t rows, depth, width;
    const float *a, *panels;
    float *c;
    size_t a_stride, c_stride; /* between rows */
    bool accumulate;
};

void qs_panels_multiply(const struct qs_product *product);
/* How many rows to multiply at a time so that they are still in cache for what comes next. */
size_t qs_tile_rows(size_t depth, size_t width);
