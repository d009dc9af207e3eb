/* Pad, whose negative amounts crop. */
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"
#include "ops/view.h"

enum mode {
    CONSTANT,
    REFLECT,
    EDGE,
    WRAP,
};
static const char *const modes[] = {"constant", "reflect", "edge", "wrap", nullptr};

struct padding {
    int mode;
    struct qs_strided_view kept; /* of the input, after cropping */
    ptrdiff_t before[QS_MAX_RANK], after[QS_MAX_RANK];
};

static int pad_axis(struct padding *padding, int axis, int64_t before, int64_t after,
                    struct qs_error *err)
{
    int64_t left = (int64_t)padding->kept.shape.dim[axis];

    /* Cropping past the input eats into the constants on its other side. */
    if (padding->mode == CONSTANT && MIN(before, after) < -left && MAX(before, after) > 0) {
        after = before + after + left;
        before = -left;
    }
    if (MIN(before, after) < -left || MAX(before, after) > INT32_MAX ||
        left + MIN(before, 0) + MIN(after, 0) < (padding->mode != CONSTANT && (before || after)))
        return qs_error_set(err, "cannot pad axis %d by %" G_GINT64_FORMAT " and %" G_GINT64_FORMAT,
                            axis, before, after);
    left += MIN(before, 0) + MIN(after, 0);
    padding->kept = qs_view_slice(padding->kept, axis, -MIN(before, 0), (size_t)left, 1);
    padding->before[axis] = MAX(before, 0);
    padding->after[axis] = MAX(after, 0);
    return 0;
}

static int read_padding(const struct qs_call *call, struct padding *padding, struct qs_error *err)
{
    int rank = call->in[0]->shape.rank;
    struct qs_list pads;
    struct qs_list axes;

    *padding = (struct padding){.mode = qs_choice_attr(call->node, "mode", modes, err),
                                .kept = qs_view_of(call->in[0])};
    if (padding->mode < 0 || qs_list_input(call, 1, &pads, err) < 0 ||
        qs_list_input(call, 3, &axes, err) < 0 || qs_list_to_axes(&axes, rank, err) < 0)
        return -1;
    if (axes.count == 0)
        axes = qs_list_counting(rank);
    if (qs_expect_count(call, 1, 2 * (size_t)axes.count, err) < 0)
        return -1;
    for (int i = 0; i < axes.count; i++)
        if (pad_axis(padding, (int)axes.at[i], pads.at[i], pads.at[axes.count + i], err) < 0)
            return -1;
    return 0;
}

static int infer_pad(const struct qs_call *call, struct qs_error *err)
{
    struct qs_tensor *output = call->out[0];
    struct padding padding;

    if (read_padding(call, &padding, err) < 0 ||
        qs_expect_type(call, 2, call->in[0]->dtype, err) < 0)
        return -1;
    qs_output_like(output, call->in[0]);
    for (int axis = 0; axis < output->shape.rank; axis++)
        output->shape.dim[axis] =
            padding.kept.shape.dim[axis] + (size_t)(padding.before[axis] + padding.after[axis]);
    return 0;
}

/* The place within [0, length) whose value an outside place repeats. */
static ptrdiff_t source_of(int mode, ptrdiff_t place, ptrdiff_t length)
{
    ptrdiff_t period = mode == WRAP ? length : 2 * (length - 1);

    if (mode == EDGE || length == 1)
        return CLAMP(place, 0, length - 1);
    place = (place % period + period) % period;
    return place < length ? place : period - place;
}

/* Grows `filled` along one axis, from its own contents. */
static struct qs_strided_view extend(struct qs_strided_view filled, const struct padding *padding,
                                     int axis)
{
    ptrdiff_t length = (ptrdiff_t)filled.shape.dim[axis];
    ptrdiff_t before = padding->before[axis];
    ptrdiff_t outside = before + padding->after[axis];

    for (ptrdiff_t i = 0; i < outside; i++) {
        ptrdiff_t place = i < before ? i - before : i - before + length;

        qs_view_copy(qs_view_slice(filled, axis, place, 1, 1),
                     qs_view_slice(filled, axis, source_of(padding->mode, place, length), 1, 1));
    }
    return qs_view_slice(filled, axis, -before, (size_t)(length + outside), 1);
}

static int run_pad(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_tensor *value = qs_call_input(call, 2);
    struct qs_strided_view filled = qs_view_of(call->out[0]);
    int rank = filled.shape.rank;
    struct padding padding;

    if (read_padding(call, &padding, err) < 0)
        return -1;
    if (padding.mode == CONSTANT)
        qs_tensor_fill(call->out[0], value && qs_tensor_count(value) ? value : nullptr);
    for (int axis = 0; axis < rank; axis++)
        filled = qs_view_slice(filled, axis, padding.before[axis], padding.kept.shape.dim[axis], 1);
    qs_view_copy(filled, padding.kept);
    for (int axis = rank - 1; axis >= 0 && padding.mode != CONSTANT; axis--)
        filled = extend(filled, &padding, axis);
    return 0;
}

const struct qs_op qs_op_pad = {
    .name = "Pad",
    .since = 13,
    .min_inputs = 2,
    .max_inputs = 4,
    .layout = QS_LAYOUT_ANY,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_pad,
    .run = run_pad,
    .backward = qs_move_backward,
};
