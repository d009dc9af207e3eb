#include "ops/broadcast.h"

#include <string.h>

struct loop {
    ptrdiff_t length;
    ptrdiff_t step[QS_MAX_OPERANDS];
};

void qs_broadcast_strides(const struct qs_tensor *tensor, int rank, ptrdiff_t strides[QS_MAX_RANK])
{
    int missing = rank - tensor->shape.rank;
    ptrdiff_t own[QS_MAX_RANK];

    qs_tensor_strides(tensor, own);
    for (int axis = 0; axis < rank; axis++) {
        bool repeats = axis < missing || tensor->shape.dim[axis - missing] == 1;

        strides[axis] = repeats ? 0 : own[axis - missing];
    }
}

/* The axis that lies `depth` places out from the innermost in memory. */
static int axis_at_depth(const struct qs_tensor *tensor, int depth)
{
    int rank = tensor->shape.rank;

    if (!tensor->channels_last || depth == rank - 1)
        return rank - 1 - depth;
    return depth == 0 ? 1 : rank - depth;
}

static bool continues(const struct loop *inner, const struct loop *outer, int count)
{
    for (int k = 0; k < count; k++)
        if (outer->step[k] != inner->step[k] * inner->length)
            return false;
    return true;
}

/* From the innermost outwards, with axes joined where every operand runs on. */
static int plan_loops(const struct qs_tensor *const *operands, int count,
                      struct loop loops[QS_MAX_RANK])
{
    const struct qs_shape *shape = &operands[0]->shape;
    ptrdiff_t strides[QS_MAX_OPERANDS][QS_MAX_RANK];
    int loop_count = 0;

    for (int k = 0; k < count; k++)
        qs_broadcast_strides(operands[k], shape->rank, strides[k]);
    for (int depth = 0; depth < shape->rank; depth++) {
        int axis = axis_at_depth(operands[0], depth);
        struct loop loop = {.length = (ptrdiff_t)shape->dim[axis]};

        if (loop.length == 1)
            continue;
        for (int k = 0; k < count; k++)
            loop.step[k] = strides[k][axis];
        if (loop_count && continues(&loops[loop_count - 1], &loop, count))
            loops[loop_count - 1].length *= loop.length;
        else
            loops[loop_count++] = loop;
    }
    for (int i = loop_count; i < QS_MAX_RANK; i++)
        loops[i] = (struct loop){.length = 1};
    return loop_count;
}

void qs_walk(const struct qs_tensor *const *operands, int count, qs_plane_kernel *kernel,
             const void *context)
{
    struct loop loops[QS_MAX_RANK];
    int loop_count = plan_loops(operands, count, loops);
    struct qs_plane plane = {.rows = loops[1].length, .count = loops[0].length, .context = context};
    ptrdiff_t total = (ptrdiff_t)qs_tensor_count(operands[0]);
    ptrdiff_t planes = total ? total / plane.rows / plane.count : 0;
    ptrdiff_t sizes[QS_MAX_OPERANDS];

    for (int k = 0; k < count; k++) {
        sizes[k] = (ptrdiff_t)qs_dtype_size(operands[k]->dtype);
        plane.step[k] = loops[0].step[k];
        plane.row_bytes[k] = loops[1].step[k] * sizes[k];
    }
    for (ptrdiff_t number = 0; number < planes; number++) {
        ptrdiff_t rest = number;

        for (int k = 0; k < count; k++)
            plane.data[k] = operands[k]->data;
        for (int i = 2; i < loop_count; i++) {
            for (int k = 0; k < count; k++)
                plane.data[k] += rest % loops[i].length * loops[i].step[k] * sizes[k];
            rest /= loops[i].length;
        }
        kernel(&plane);
    }
}

int qs_broadcast_shape(struct qs_shape *shape, const struct qs_shape *other, struct qs_error *err)
{
    struct qs_shape result = {.rank = MAX(shape->rank, other->rank)};

    for (int back = 1; back <= result.rank; back++) {
        size_t a = back <= shape->rank ? shape->dim[shape->rank - back] : 1;
        size_t b = back <= other->rank ? other->dim[other->rank - back] : 1;

        if (a != b && a != 1 && b != 1)
            return qs_error_set(err, "the shapes %s and %s do not broadcast together",
                                qs_shape_text(shape).text, qs_shape_text(other).text);
        result.dim[result.rank - back] = a == 1 ? b : a;
    }
    *shape = result;
    return 0;
}

int qs_expect_broadcast(const struct qs_tensor *tensor, const struct qs_shape *shape,
                        struct qs_error *err)
{
    struct qs_shape joint = *shape;

    if (tensor &&
        (qs_broadcast_shape(&joint, &tensor->shape, err) < 0 || !qs_shape_equal(&joint, shape)))
        return qs_error_set(err, "the shape %s does not broadcast to %s",
                            qs_shape_text(&tensor->shape).text, qs_shape_text(shape).text);
    return 0;
}

void qs_broadcast_copy(struct qs_tensor *to, const struct qs_tensor *from)
{
    ptrdiff_t to_strides[QS_MAX_RANK];
    ptrdiff_t from_strides[QS_MAX_RANK];

    qs_tensor_strides(to, to_strides);
    qs_broadcast_strides(from, to->shape.rank, from_strides);
    qs_strided_copy(to->data, to_strides, from->data, from_strides, &to->shape,
                    qs_dtype_size(to->dtype));
}

int qs_infer_broadcast(const struct qs_call *call, enum qs_dtype dtype, struct qs_error *err)
{
    struct qs_tensor *output = call->out[0];
    const struct qs_tensor *largest = call->in[0];

    qs_output_set(output, dtype, &call->in[0]->shape);
    for (size_t i = 1; i < call->node->input_count; i++) {
        const struct qs_tensor *input = call->in[i];

        if (!input)
            return qs_error_set(err, "input %zu is missing", i);
        if (qs_broadcast_shape(&output->shape, &input->shape, err) < 0)
            return -1;
        /* A tie goes to channels-last, which the next convolution will want. */
        if (qs_tensor_count(input) + input->channels_last > qs_tensor_count(largest))
            largest = input;
    }
    output->channels_last = largest->channels_last && largest->shape.rank == output->shape.rank;
    return 0;
}
