/* Ops that read or change a shape and leave the elements in their order. */
#include <string.h>

#include "base/memory.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

static int run_copy(const struct qs_call *call, struct qs_error *)
{
    struct qs_tensor flat = *call->in[0];

    flat.data = call->out[0]->data;
    flat.channels_last = call->out[0]->channels_last;
    qs_tensor_assign(&flat, call->in[0]);
    return 0;
}

/* Channels-last memory can stay as it is if only the spatial axes are regrouped. */
static int set_reshaped(const struct qs_call *call, const struct qs_shape *shape)
{
    const struct qs_tensor *input = call->in[0];

    qs_output_set(call->out[0], input->dtype, shape);
    call->out[0]->channels_last = input->channels_last && shape->rank >= 3 &&
                                  shape->dim[0] == input->shape.dim[0] &&
                                  shape->dim[1] == input->shape.dim[1];
    return 0;
}

static int infer_identity(const struct qs_call *call, struct qs_error *)
{
    return set_reshaped(call, &call->in[0]->shape);
}

/* An op that copies its input under another shape. */
#define RESHAPING(op_name, opset, least, most, more_traits)                                        \
    .name = (op_name), .since = (opset), .min_inputs = (least), .max_inputs = (most),              \
    .layout = QS_LAYOUT_ANY, .traits = QS_OP_SELECTS | (more_traits), .run = run_copy,             \
    .backward = qs_reshape_backward

const struct qs_op qs_op_identity = {
    RESHAPING("Identity", 1, 1, 1, QS_OP_KEEPS_RANK | QS_OP_HOMOGENEOUS), .infer = infer_identity};

static int infer_reshape(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *from = &call->in[0]->shape;
    bool zero_copies = qs_attr_int(call->node, "allowzero", 0) == 0;
    struct qs_list sizes;
    struct qs_shape shape;
    int open = -1;

    if (qs_list_input(call, 1, &sizes, err) < 0)
        return -1;
    for (int i = 0; i < sizes.count; i++) {
        if (sizes.at[i] == 0 && zero_copies && i < from->rank) {
            sizes.at[i] = (int64_t)from->dim[i];
        } else if (sizes.at[i] == -1 && open < 0) {
            sizes.at[i] = 1;
            open = i;
        }
    }
    if (qs_list_to_shape(&sizes, &shape, err) < 0)
        return -1;
    if (open >= 0)
        shape.dim[open] = qs_shape_count(from) / MAX(qs_shape_count(&shape), 1);
    if (qs_shape_count(&shape) == qs_shape_count(from))
        return set_reshaped(call, &shape);
    if (open >= 0)
        shape.dim[open] = QS_DYNAMIC;
    return qs_error_set(err, "cannot reshape %s to %s", qs_shape_text(from).text,
                        qs_shape_text(&shape).text);
}

const struct qs_op qs_op_reshape = {RESHAPING("Reshape", 5, 2, 2, QS_OP_RESHAPES),
                                    .rank = QS_RANK_N, .infer = infer_reshape};

static int infer_flatten(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *from = &call->in[0]->shape;
    int64_t wanted = qs_attr_int(call->node, "axis", 1);
    int axis = wanted == from->rank ? from->rank : qs_axis(wanted, from->rank, err);

    if (axis < 0)
        return -1;
    return set_reshaped(
        call, &(struct qs_shape){
                  2, {qs_shape_product(from, 0, axis), qs_shape_product(from, axis, from->rank)}});
}

const struct qs_op qs_op_flatten = {RESHAPING("Flatten", 11, 1, 1, QS_OP_RESHAPES),
                                    .rank = QS_RANK_MATRIX, .infer = infer_flatten};

static int infer_squeeze(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *from = &call->in[0]->shape;
    struct qs_shape shape = {};
    struct qs_list axes;
    int mask =
        qs_list_input(call, 1, &axes, err) < 0 ? -1 : qs_list_to_axes(&axes, from->rank, err);

    if (mask < 0)
        return -1;
    for (int axis = 0; axis < from->rank; axis++) {
        if (mask ? !(mask & 1 << axis) : from->dim[axis] != 1)
            shape.dim[shape.rank++] = from->dim[axis];
        else if (from->dim[axis] != 1)
            return qs_error_set(err, "cannot squeeze axis %d of %s", axis,
                                qs_shape_text(from).text);
    }
    return set_reshaped(call, &shape);
}

const struct qs_op qs_op_squeeze = {RESHAPING("Squeeze", 13, 1, 2, QS_OP_RESHAPES),
                                    .rank = QS_RANK_MINUS_N, .infer = infer_squeeze};

static int infer_unsqueeze(const struct qs_call *call, struct qs_error *err)
{
    const size_t *next = call->in[0]->shape.dim;
    struct qs_shape shape = {};
    struct qs_list axes;

    if (qs_list_input(call, 1, &axes, err) < 0 ||
        qs_expect_rank(call->in[0], 0, QS_MAX_RANK - axes.count, err) < 0)
        return -1;
    shape.rank = call->in[0]->shape.rank + axes.count;
    int mask = qs_list_to_axes(&axes, shape.rank, err);
    if (mask < 0)
        return -1;
    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = mask & 1 << axis ? 1 : *next++;
    return set_reshaped(call, &shape);
}

const struct qs_op qs_op_unsqueeze = {RESHAPING("Unsqueeze", 13, 2, 2, QS_OP_RESHAPES),
                                      .rank = QS_RANK_PLUS_N, .infer = infer_unsqueeze};

static int64_t shape_bound(const struct qs_call *call, const char *name, int64_t fallback)
{
    int64_t rank = call->in[0]->shape.rank;
    int64_t bound = qs_attr_int(call->node, name, fallback);

    return bound < 0 ? MAX(bound + rank, 0) : MIN(bound, rank);
}

static int infer_shape(const struct qs_call *call, struct qs_error *)
{
    int64_t count = shape_bound(call, "end", QS_MAX_RANK) - shape_bound(call, "start", 0);

    qs_output_set(call->out[0], QS_INT64, &(struct qs_shape){1, {(size_t)MAX(count, 0)}});
    return 0;
}

static int run_shape(const struct qs_call *call, struct qs_error *)
{
    const size_t *dims = call->in[0]->shape.dim + shape_bound(call, "start", 0);
    int64_t *to = call->out[0]->data;

    for (size_t i = 0; i < call->out[0]->shape.dim[0]; i++)
        to[i] = (int64_t)dims[i];
    return 0;
}

const struct qs_op qs_op_shape = {
    .name = "Shape",
    .since = 1,
    .min_inputs = 1,
    .max_inputs = 1,
    .layout = QS_LAYOUT_ANY,
    .rank = QS_RANK_LIST,
    .infer = infer_shape,
    .run = run_shape,
    .backward = qs_zero_backward,
};

static int infer_size(const struct qs_call *call, struct qs_error *)
{
    qs_output_set(call->out[0], QS_INT64, &(struct qs_shape){});
    return 0;
}

static int run_size(const struct qs_call *call, struct qs_error *)
{
    qs_tensor_put(call->out[0], 0, (double)qs_tensor_count(call->in[0]));
    return 0;
}

const struct qs_op qs_op_size = {
    .name = "Size",
    .since = 1,
    .min_inputs = 1,
    .max_inputs = 1,
    .layout = QS_LAYOUT_ANY,
    .infer = infer_size,
    .run = run_size,
    .backward = qs_zero_backward,
};
