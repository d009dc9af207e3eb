/* Cutting tensors apart and joining them. All keep the layout of what they are given. */
#include "base/memory.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"
#include "ops/view.h"

static struct qs_strided_view slice_axis(struct qs_strided_view view, int axis, int64_t start,
                                         int64_t end, int64_t step)
{
    int64_t length = (int64_t)view.shape.dim[axis];
    int64_t backwards = step < 0;

    if (length == 0)
        return view;
    start = CLAMP(start < 0 ? start + length : start, 0, length - backwards);
    end = CLAMP(end < 0 ? end + length : end, -backwards, length - backwards);
    step = CLAMP(step, -length, length);
    int64_t span = backwards ? start - end : end - start;
    return qs_view_slice(view, axis, start, qs_divide_up((size_t)MAX(span, 0), (size_t)ABS(step)),
                         step);
}

static int sliced_view(const struct qs_call *call, struct qs_strided_view *view,
                       struct qs_error *err)
{
    struct qs_list starts;
    struct qs_list ends;
    struct qs_list axes;
    struct qs_list steps;

    *view = qs_view_of(call->in[0]);
    if (qs_list_input(call, 1, &starts, err) < 0 || qs_list_input(call, 2, &ends, err) < 0 ||
        qs_list_input(call, 3, &axes, err) < 0 || qs_list_input(call, 4, &steps, err) < 0)
        return -1;
    if (axes.count == 0)
        axes = qs_list_counting(starts.count);
    if (ends.count != starts.count || axes.count != starts.count ||
        (steps.count && steps.count != starts.count))
        return qs_error_set(err, "starts, ends, axes and steps differ in length");
    if (qs_list_to_axes(&axes, view->shape.rank, err) < 0)
        return -1;
    for (int i = 0; i < axes.count; i++) {
        int64_t step = steps.count ? steps.at[i] : 1;

        if (step == 0)
            return qs_error_set(err, "a step cannot be 0");
        *view = slice_axis(*view, (int)axes.at[i], starts.at[i], ends.at[i], step);
    }
    return 0;
}

static int infer_slice(const struct qs_call *call, struct qs_error *err)
{
    struct qs_strided_view view;

    if (sliced_view(call, &view, err) < 0)
        return -1;
    qs_output_like(call->out[0], call->in[0]);
    call->out[0]->shape = view.shape;
    return 0;
}

static int run_slice(const struct qs_call *call, struct qs_error *err)
{
    struct qs_strided_view view;

    if (sliced_view(call, &view, err) < 0)
        return -1;
    qs_view_copy(qs_view_of(call->out[0]), view);
    return 0;
}

const struct qs_op qs_op_slice = {
    .name = "Slice",
    .since = 11,
    .min_inputs = 3,
    .max_inputs = 5,
    .layout = QS_LAYOUT_ANY,
    .traits = QS_OP_SELECTS | QS_OP_KEEPS_RANK,
    .infer = infer_slice,
    .run = run_slice,
    .backward = qs_move_backward,
};

static int infer_split(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_tensor *sizes = qs_call_input(call, 1);
    size_t parts = call->node->output_count;
    int axis = qs_axis_attr(call, 0, err);

    if (axis < 0 || qs_expect_type(call, 1, QS_INT64, err) < 0 ||
        qs_expect_count(call, 1, parts, err) < 0)
        return -1;
    size_t left = call->in[0]->shape.dim[axis];
    size_t even = qs_divide_up(left, parts);
    for (size_t i = 0; i < parts; i++) {
        size_t size = sizes ? (size_t)((const int64_t *)sizes->data)[i] : MIN(even, left);

        if (size > left || (i == parts - 1 && size != left))
            return qs_error_set(err, "the parts do not add up to axis %d of %s", axis,
                                qs_shape_text(&call->in[0]->shape).text);
        qs_output_like(call->out[i], call->in[0]);
        call->out[i]->shape.dim[axis] = size;
        left -= size;
    }
    return 0;
}

static int run_split(const struct qs_call *call, struct qs_error *err)
{
    struct qs_strided_view whole = qs_view_of(call->in[0]);
    int axis = qs_axis_attr(call, 0, err);
    size_t first = 0;

    for (size_t i = 0; i < call->node->output_count; i++) {
        size_t size = call->out[i]->shape.dim[axis];

        qs_view_copy(qs_view_of(call->out[i]),
                     qs_view_slice(whole, axis, (ptrdiff_t)first, size, 1));
        first += size;
    }
    return 0;
}

const struct qs_op qs_op_split = {
    .name = "Split",
    .since = 13,
    .min_inputs = 1,
    .max_inputs = 2,
    .max_outputs = SIZE_MAX,
    .layout = QS_LAYOUT_ANY,
    .traits = QS_OP_SELECTS | QS_OP_KEEPS_RANK,
    .infer = infer_split,
    .run = run_split,
    .backward = qs_move_backward,
};

static int infer_concat(const struct qs_call *call, struct qs_error *err)
{
    struct qs_tensor *output = call->out[0];
    int axis = qs_axis_attr(call, 1, err);

    if (axis < 0 || qs_expect_all(call, call->in[0]->dtype, err) < 0)
        return -1;
    qs_output_like(output, call->in[0]);
    for (size_t i = 1; i < call->node->input_count; i++) {
        const struct qs_tensor *part = call->in[i];
        struct qs_shape expected = output->shape;

        if (!part)
            return qs_error_set(err, "input %zu is missing", i);
        expected.dim[axis] = axis < part->shape.rank ? part->shape.dim[axis] : 0;
        if (!qs_shape_equal(&expected, &part->shape))
            return qs_error_set(err, "cannot join %s and %s along axis %d",
                                qs_shape_text(&call->in[0]->shape).text,
                                qs_shape_text(&part->shape).text, axis);
        output->shape.dim[axis] += expected.dim[axis];
        output->channels_last |= part->channels_last;
    }
    return 0;
}

static int run_concat(const struct qs_call *call, struct qs_error *err)
{
    struct qs_strided_view whole = qs_view_of(call->out[0]);
    int axis = qs_axis_attr(call, 1, err);
    size_t first = 0;

    for (size_t i = 0; i < call->node->input_count; i++) {
        size_t size = call->in[i]->shape.dim[axis];

        qs_view_copy(qs_view_slice(whole, axis, (ptrdiff_t)first, size, 1),
                     qs_view_of(call->in[i]));
        first += size;
    }
    return 0;
}

const struct qs_op qs_op_concat = {
    .name = "Concat",
    .since = 11,
    .min_inputs = 1,
    .max_inputs = SIZE_MAX,
    .layout = QS_LAYOUT_ANY,
    .traits = QS_OP_JOINS | QS_OP_KEEPS_RANK,
    .infer = infer_concat,
    .run = run_concat,
    .backward = qs_move_backward,
};
