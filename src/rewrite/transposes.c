/* Moving Transposes towards the outputs, so that those around channels-last layers cancel. */
#include <string.h>

#include "ops/common.h"
#include "rewrite/editor.h"

/* False unless a Transpose with a valid 'perm' writes the value. */
static bool order_of(const struct qs_editor *editor, int value, struct qs_list *order)
{
    int node = qs_edit_producer(editor, value, &qs_op_transpose);
    struct qs_error ignored;

    return node != QS_NONE &&
           qs_list_attr(qs_edit_node(editor, node), "perm", order, &ignored) == 0 &&
           order->count > 0 && order->count <= QS_MAX_RANK &&
           qs_list_to_axes(order, order->count, &ignored) >= 0;
}

static bool same_order(const struct qs_list *a, const struct qs_list *b)
{
    return a->count == b->count && memcmp(a->at, b->at, (size_t)a->count * sizeof *a->at) == 0;
}

static int before_transpose(const struct qs_editor *editor, int value)
{
    return qs_edit_input(editor, qs_edit_usage(editor, value)->producer, 0);
}

int qs_merge_transposes(struct qs_editor *editor, int node)
{
    int input = qs_edit_input(editor, node, 0);
    struct qs_list outer;
    struct qs_list inner;

    if (!order_of(editor, qs_edit_node(editor, node)->outputs[0], &outer))
        return 0;
    struct qs_list unchanged = qs_list_counting(outer.count);
    if (same_order(&outer, &unchanged)) {
        qs_edit_become(editor, node, &qs_op_identity, &input, 1);
        return 1;
    }
    if (!order_of(editor, input, &inner) || inner.count != outer.count)
        return 0;
    for (int axis = 0; axis < outer.count; axis++)
        outer.at[axis] = inner.at[outer.at[axis]];
    qs_attr_set_ints(qs_edit_node(editor, node), "perm", outer.at, (size_t)outer.count);
    qs_edit_set_input(editor, node, 0, before_transpose(editor, input));
    return 1;
}

/* The constant that the given transposition turns into this one. */
static struct qs_tensor *untranspose(const struct qs_tensor *constant, const struct qs_list *order,
                                     struct qs_error *err)
{
    int missing = order->count - constant->shape.rank;
    struct qs_shape shape = {.rank = order->count};
    ptrdiff_t from[QS_MAX_RANK] = {};
    ptrdiff_t own[QS_MAX_RANK];

    qs_tensor_strides(constant, own);
    for (int axis = 0; axis < order->count; axis++) {
        shape.dim[order->at[axis]] = axis < missing ? 1 : constant->shape.dim[axis - missing];
        from[order->at[axis]] = axis < missing ? 0 : own[axis - missing];
    }
    struct qs_tensor *result = qs_tensor_new(constant->dtype, &shape, err);
    if (result) {
        qs_tensor_strides(result, own);
        qs_strided_copy(result->data, own, constant->data, from, &shape,
                        qs_dtype_size(constant->dtype));
    }
    return result;
}

/* True if some inputs are transposed, all in the same order, and the others are constants. */
static bool common_order(const struct qs_editor *editor, int node, struct qs_list *order)
{
    int widest_constant = 0;

    order->count = 0;
    for (size_t i = 0; i < qs_edit_node(editor, node)->input_count; i++) {
        int value = qs_edit_input(editor, node, i);
        const struct qs_tensor *constant = qs_graph_constant(editor->graph, value);
        struct qs_list own;

        if (constant)
            widest_constant = MAX(widest_constant, constant->shape.rank);
        if (constant || value == QS_NONE)
            continue;
        if (!order_of(editor, value, &own) || (order->count && !same_order(order, &own)))
            return false;
        *order = own;
    }
    return order->count > 0 && widest_constant <= order->count;
}

static int transpose_result(struct qs_editor *editor, int node, const struct qs_list *order)
{
    int transpose = qs_edit_insert_after(editor, node, &qs_op_transpose, QS_NONE);

    qs_attr_set_ints(qs_edit_node(editor, transpose), "perm", order->at, (size_t)order->count);
    return 1;
}

int qs_sink_transpose(struct qs_editor *editor, int index)
{
    struct qs_node *node = qs_edit_node(editor, index);
    bool joins = node->op->traits & QS_OP_JOINS;
    struct qs_list order;

    if (!(joins || node->op->traits & QS_OP_ELEMENTWISE) || !common_order(editor, index, &order))
        return 0;
    if (joins) {
        int axis = qs_axis(qs_attr_int(node, "axis", 1), order.count, editor->err);

        if (axis < 0)
            return -1;
        qs_attr_set_int(node, "axis", order.at[axis]);
    }
    for (size_t i = 0; i < node->input_count; i++) {
        int value = qs_edit_input(editor, index, i);
        struct qs_tensor *constant = qs_graph_constant(editor->graph, value);

        if (!constant && value != QS_NONE) {
            qs_edit_set_input(editor, index, i, before_transpose(editor, value));
        } else if (constant && qs_tensor_count(constant) != 1) {
            constant = untranspose(constant, &order, editor->err);
            if (!constant)
                return -1;
            qs_edit_set_constant(editor, index, i, "operand", constant);
        }
    }
    return transpose_result(editor, index, &order);
}

/* For a Pad of every axis. False if the amounts are not one constant pair for each. */
static bool untranspose_pads(struct qs_list *pads, const struct qs_list *order)
{
    struct qs_list old = *pads;

    for (int axis = 0; axis < order->count; axis++) {
        pads->at[order->at[axis]] = old.at[axis];
        pads->at[order->count + order->at[axis]] = old.at[order->count + axis];
    }
    return pads->count == 2 * order->count;
}

/* For a reduction. If that drops its axes, they are taken out of `order` too. */
static bool untranspose_axes(struct qs_list *axes, bool keep, struct qs_list *order)
{
    struct qs_error ignored;
    int reduced = qs_list_to_axes(axes, order->count, &ignored);
    struct qs_list old = *order;

    /* One over the last axis may be part of a layer norm, which is fused only as it stands. */
    if (reduced <= 0 || reduced >> (order->count - 1))
        return false;
    for (int i = 0; i < axes->count; i++)
        axes->at[i] = old.at[axes->at[i]];
    order->count = 0;
    for (int axis = 0; axis < old.count; axis++) {
        int64_t source = old.at[axis];

        for (int i = 0; !keep && i < axes->count; i++)
            source -= axes->at[i] < old.at[axis];
        if (keep || !(reduced & 1 << axis))
            order->at[order->count++] = source;
    }
    return true;
}

int qs_sink_transpose_past_axes(struct qs_editor *editor, int index)
{
    struct qs_node *node = qs_edit_node(editor, index);
    const struct qs_tensor *constant = qs_edit_constant(editor, index, 1);
    int input = qs_edit_input(editor, index, 0);
    struct qs_list order;
    struct qs_list list = {};
    bool movable = false;

    if (!constant || constant->dtype != QS_INT64 ||
        qs_tensor_count(constant) > G_N_ELEMENTS(list.at) || !order_of(editor, input, &order))
        return 0;
    list.count = (int)qs_tensor_count(constant);
    memcpy(list.at, constant->data, qs_tensor_bytes(constant));
    if (node->op == &qs_op_pad && qs_edit_input(editor, index, 3) == QS_NONE)
        movable = untranspose_pads(&list, &order);
    else if (node->op->traits & QS_OP_REDUCES)
        movable = untranspose_axes(&list, qs_attr_int(node, "keepdims", 1) != 0, &order);
    if (!movable)
        return 0;
    qs_edit_set_input(editor, index, 0, before_transpose(editor, input));
    qs_edit_set_constant(editor, index, 1, "axes",
                         qs_tensor_of(QS_INT64, 1, (size_t)list.count, list.at));
    return transpose_result(editor, index, &order);
}
