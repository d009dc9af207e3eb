/* Ops that reorder or repeat elements. */
#include <string.h>

#include "base/memory.h"
#include "ops/backward/backward.h"
#include "ops/broadcast.h"
#include "ops/table.h"
#include "ops/view.h"

static struct qs_strided_view permute(struct qs_strided_view from, const int64_t *order)
{
    struct qs_strided_view view = from;

    for (int axis = 0; axis < from.shape.rank; axis++) {
        view.shape.dim[axis] = from.shape.dim[order[axis]];
        view.strides[axis] = from.strides[order[axis]];
    }
    return view;
}

static int transposed_view(const struct qs_call *call, struct qs_strided_view *view,
                           struct qs_error *err)
{
    int rank = call->in[0]->shape.rank;
    struct qs_list order;

    *view = qs_view_of(call->in[0]);
    if (qs_list_attr(call->node, "perm", &order, err) < 0)
        return -1;
    if (order.count == 0)
        for (; order.count < rank; order.count++)
            order.at[order.count] = rank - 1 - order.count;
    if (order.count != rank)
        return qs_error_set(err, "'perm' has %d entries, but the input is %s", order.count,
                            qs_shape_text(&view->shape).text);
    if (qs_list_to_axes(&order, rank, err) < 0)
        return -1;
    *view = permute(*view, order.at);
    return 0;
}

static int infer_transpose(const struct qs_call *call, struct qs_error *err)
{
    struct qs_strided_view view;

    if (transposed_view(call, &view, err) < 0)
        return -1;
    qs_output_set(call->out[0], call->in[0]->dtype, &view.shape);
    /* If the innermost axis becomes the channels, it can stay innermost. */
    call->out[0]->channels_last =
        view.shape.rank >= 3 && view.strides[1] == 1 && view.shape.dim[1] > 1;
    return 0;
}

static int run_transpose(const struct qs_call *call, struct qs_error *err)
{
    struct qs_strided_view view;

    if (transposed_view(call, &view, err) < 0)
        return -1;
    qs_view_copy(qs_view_of(call->out[0]), view);
    return 0;
}

/* An op that copies the elements of input 0 to other places. */
#define MOVING(op_name, opset, inputs, more_traits)                                                \
    .name = (op_name), .since = (opset), .min_inputs = (inputs), .max_inputs = (inputs),           \
    .layout = QS_LAYOUT_ANY, .traits = QS_OP_SELECTS | (more_traits), .backward = qs_move_backward

const struct qs_op qs_op_transpose = {MOVING("Transpose", 1, 1, QS_OP_KEEPS_RANK),
                                      .infer = infer_transpose, .run = run_transpose};

static int infer_expand(const struct qs_call *call, struct qs_error *err)
{
    struct qs_list sizes;
    struct qs_shape shape;

    if (qs_list_input(call, 1, &sizes, err) < 0 || qs_list_to_shape(&sizes, &shape, err) < 0 ||
        qs_broadcast_shape(&shape, &call->in[0]->shape, err) < 0)
        return -1;
    qs_output_set(call->out[0], call->in[0]->dtype, &shape);
    return 0;
}

static int run_expand(const struct qs_call *call, struct qs_error *)
{
    qs_broadcast_copy(call->out[0], call->in[0]);
    return 0;
}

const struct qs_op qs_op_expand = {MOVING("Expand", 8, 2, 0), .rank = QS_RANK_AT_LEAST_N,
                                   .infer = infer_expand, .run = run_expand};

static int infer_tile(const struct qs_call *call, struct qs_error *err)
{
    struct qs_shape *shape = &call->out[0]->shape;
    struct qs_list list;
    struct qs_shape repeats;

    qs_output_like(call->out[0], call->in[0]);
    if (qs_expect_count(call, 1, (size_t)shape->rank, err) < 0 ||
        qs_list_input(call, 1, &list, err) < 0 || qs_list_to_shape(&list, &repeats, err) < 0)
        return -1;
    for (int axis = 0; axis < shape->rank; axis++)
        shape->dim[axis] *= repeats.dim[axis];
    return 0;
}

/* Writes one copy, then doubles what is filled along each axis in turn. */
static int run_tile(const struct qs_call *call, struct qs_error *)
{
    const struct qs_shape *shape = &call->out[0]->shape;
    struct qs_strided_view filled = qs_view_of(call->out[0]);

    if (qs_shape_count(shape) == 0)
        return 0;
    filled.shape = call->in[0]->shape;
    qs_view_copy(filled, qs_view_of(call->in[0]));
    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        while (filled.shape.dim[axis] < shape->dim[axis]) {
            size_t done = filled.shape.dim[axis];
            size_t more = MIN(done, shape->dim[axis] - done);

            qs_view_copy(qs_view_slice(filled, axis, (ptrdiff_t)done, more, 1), filled);
            filled.shape.dim[axis] += more;
        }
    }
    return 0;
}

const struct qs_op qs_op_tile = {MOVING("Tile", 6, 2, QS_OP_KEEPS_RANK), .infer = infer_tile,
                                 .run = run_tile};

/* Views a deep tensor and its wide counterpart as [N][C][H][block][W][block]. */
static void view_blocks(const struct qs_node *node, struct qs_strided_view *deep,
                        struct qs_strided_view *wide)
{
    ptrdiff_t block = qs_attr_int(node, "blocksize", 0);
    ptrdiff_t channels = (ptrdiff_t)wide->shape.dim[1];
    bool channels_outermost = strcmp(qs_attr_text(node, "mode", "DCR"), "CRD") == 0;
    const ptrdiff_t *d = deep->strides;
    const ptrdiff_t *w = wide->strides;
    ptrdiff_t channel = channels_outermost ? d[1] * block * block : d[1];
    ptrdiff_t column = channels_outermost ? d[1] : d[1] * channels;
    const size_t *dim = deep->shape.dim;
    struct qs_shape shape = {
        6, {dim[0], (size_t)channels, dim[2], (size_t)block, dim[3], (size_t)block}};
    struct qs_strided_view deep_blocks = {
        deep->data, deep->size, shape, {d[0], channel, d[2], column * block, d[3], column}};
    struct qs_strided_view wide_blocks = {
        wide->data, wide->size, shape, {w[0], w[1], w[2] * block, w[2], w[3] * block, w[3]}};

    *deep = deep_blocks;
    *wide = wide_blocks;
}

static int infer_blocks(const struct qs_call *call, struct qs_error *err)
{
    size_t block = (size_t)qs_attr_int(call->node, "blocksize", 0);
    bool widens = call->node->op == &qs_op_depth_to_space;
    size_t *dim = call->out[0]->shape.dim;

    if (qs_expect_rank(call->in[0], 4, 4, err) < 0)
        return -1;
    qs_output_like(call->out[0], call->in[0]);
    if (block < 1 || block > INT16_MAX ||
        (widens ? dim[1] % (block * block) : dim[2] % block + dim[3] % block) != 0)
        return qs_error_set(err, "'blocksize' does not divide the input %s",
                            qs_shape_text(&call->in[0]->shape).text);
    dim[1] = widens ? dim[1] / (block * block) : dim[1] * block * block;
    for (int axis = 2; axis < 4; axis++)
        dim[axis] = widens ? dim[axis] * block : dim[axis] / block;
    return 0;
}

static int run_blocks(const struct qs_call *call, struct qs_error *)
{
    struct qs_strided_view from = qs_view_of(call->in[0]);
    struct qs_strided_view to = qs_view_of(call->out[0]);

    if (call->node->op == &qs_op_depth_to_space)
        view_blocks(call->node, &from, &to);
    else
        view_blocks(call->node, &to, &from);
    qs_view_copy(to, from);
    return 0;
}

const struct qs_op qs_op_depth_to_space = {MOVING("DepthToSpace", 11, 1, QS_OP_KEEPS_RANK),
                                           .infer = infer_blocks, .run = run_blocks};

const struct qs_op qs_op_space_to_depth = {MOVING("SpaceToDepth", 1, 1, QS_OP_KEEPS_RANK),
                                           .infer = infer_blocks, .run = run_blocks};
