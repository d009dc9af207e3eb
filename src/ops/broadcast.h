/* Walking several tensors together, whatever their layouts, with NumPy's broadcasting. */
#pragma once

#include "ops/common.h"

constexpr int QS_MAX_OPERANDS = 4;

/* The part of an op's definition that all elementwise ops share. */
#define QS_ELEMENTWISE(op_name, opset, least, most, more_traits)                                   \
    .name = (op_name), .since = (opset), .min_inputs = (least), .max_inputs = (most),              \
    .layout = QS_LAYOUT_ANY, .traits = QS_OP_ELEMENTWISE | (more_traits)

/* The two innermost loops of a walk. Element i of a row of operand k is step[k] * i elements past
 * the row's start, and step[0] is 1. */
struct qs_plane {
    ptrdiff_t rows, count;
    char *data[QS_MAX_OPERANDS];
    ptrdiff_t step[QS_MAX_OPERANDS];
    ptrdiff_t row_bytes[QS_MAX_OPERANDS];
    const void *context;
};

#define QS_ROW(plane, operand, row)                                                                \
    ((void *)((plane)->data[operand] + (row) * (plane)->row_bytes[operand]))

typedef void qs_plane_kernel(const struct qs_plane *plane);

/* Visits operand 0 in memory order. The others must broadcast to its shape. */
void qs_walk(const struct qs_tensor *const *operands, int count, qs_plane_kernel *kernel,
             const void *context);

/* Widens `shape` so that `other` broadcasts to it. */
[[nodiscard]] int qs_broadcast_shape(struct qs_shape *shape, const struct qs_shape *other,
                                     struct qs_error *err);
/* Fails unless the tensor, if any, broadcasts to `shape` without widening it. */
[[nodiscard]] int qs_expect_broadcast(const struct qs_tensor *tensor, const struct qs_shape *shape,
                                      struct qs_error *err);
/* The tensor's strides as seen from a shape of that rank: 0 along each axis that repeats it. */
void qs_broadcast_strides(const struct qs_tensor *tensor, int rank, ptrdiff_t strides[QS_MAX_RANK]);
/* Fills `to` with `from`, which has its type and broadcasts to its shape. */
void qs_broadcast_copy(struct qs_tensor *to, const struct qs_tensor *from);
/* Gives output 0 that type, the shape of all the inputs together, and the layout of most data. */
[[nodiscard]] int qs_infer_broadcast(const struct qs_call *call, enum qs_dtype dtype,
                                     struct qs_error *err);
