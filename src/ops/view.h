/* A strided window onto a tensor's memory, for ops that only move elements. */
#pragma once

#include "quantscope/tensor.h"

struct qs_strided_view {
    char *data;
    size_t size; /* of an element */
    struct qs_shape shape;
    ptrdiff_t strides[QS_MAX_RANK];
};

static inline struct qs_strided_view qs_view_of(const struct qs_tensor *tensor)
{
    struct qs_strided_view view = {tensor->data, qs_dtype_size(tensor->dtype), tensor->shape, {}};

    qs_tensor_strides(tensor, view.strides);
    return view;
}

/* Keeps `count` places along the axis, `step` apart from `first` on. */
static inline struct qs_strided_view qs_view_slice(struct qs_strided_view view, int axis,
                                                   ptrdiff_t first, size_t count, ptrdiff_t step)
{
    view.shape.dim[axis] = count;
    /* Shapes are also inferred for tensors that have no data yet. */
    if (view.data && qs_shape_count(&view.shape))
        view.data += first * view.strides[axis] * (ptrdiff_t)view.size;
    view.strides[axis] *= step;
    return view;
}

/* The views have one shape. */
static inline void qs_view_copy(struct qs_strided_view to, struct qs_strided_view from)
{
    qs_strided_copy(to.data, to.strides, from.data, from.strides, &to.shape, to.size);
}
