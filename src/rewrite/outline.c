/* Ranks and types, as far as they follow from the graph alone. Sizes may depend on the data. */
#include <string.h>

#include "base/element.h"
#include "rewrite/editor.h"

static const struct qs_outline unknown = {QS_UNKNOWN, QS_UNKNOWN, QS_UNKNOWN, false};

static struct qs_outline of_input(const struct qs_editor *editor, int node, size_t index)
{
    int value = qs_edit_input(editor, node, index);

    return value == QS_NONE ? unknown : qs_edit_usage(editor, value)->outline;
}

static int sum(int a, int b)
{
    return a < 0 || b < 0 || a > INT16_MAX || b > INT16_MAX ? QS_UNKNOWN : a + b;
}

static int difference(int a, int b)
{
    return b < 0 || a < b ? QS_UNKNOWN : a - b;
}

static int larger(int a, int b)
{
    return a < 0 || b < 0 ? QS_UNKNOWN : MAX(a, b);
}

/* Asks the op what it makes of scalars of the inputs' types, with `guess` for those not known. */
static int type_given(const struct qs_editor *editor, int index, enum qs_dtype guess)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    struct qs_tensor scalars[] = {{.dtype = QS_FLOAT}, {.dtype = QS_INT64}, {.dtype = QS_BOOL}};
    g_autofree const struct qs_tensor **inputs =
        g_new0(const struct qs_tensor *, node->input_count);
    struct qs_tensor output = {};
    struct qs_call call = {.node = node, .in = inputs, .out = (struct qs_tensor *[]){&output}};
    struct qs_error ignored;

    for (size_t i = 0; i < node->input_count; i++) {
        int dtype = of_input(editor, index, i).dtype;

        inputs[i] = &scalars[dtype == QS_UNKNOWN ? (int)guess : dtype];
    }
    return node->op->infer(&call, &ignored) < 0 ? QS_UNKNOWN : (int)output.dtype;
}

/* The type is known if every guess that the op accepts leads to the same one. */
static int elementwise_type(const struct qs_editor *editor, int node)
{
    int found = QS_UNKNOWN;

    for (enum qs_dtype guess = QS_FLOAT; guess <= QS_BOOL; guess++) {
        int dtype = type_given(editor, node, guess);

        if (dtype != QS_UNKNOWN && found != QS_UNKNOWN && dtype != found)
            return QS_UNKNOWN;
        found = MAX(found, dtype);
    }
    return found;
}

static struct qs_outline of_elementwise(const struct qs_editor *editor, int node)
{
    struct qs_outline result = {elementwise_type(editor, node), 0, 1, false};

    for (size_t i = 0; i < qs_edit_node(editor, node)->input_count; i++) {
        if (qs_edit_input(editor, node, i) != QS_NONE) {
            result.rank = larger(result.rank, of_input(editor, node, i).rank);
            result.count = larger(result.count, of_input(editor, node, i).count);
        }
    }
    result.count = result.rank == 1 ? result.count : QS_UNKNOWN;
    return result;
}

static struct qs_outline of_linear(const struct qs_editor *editor, int node)
{
    const struct qs_op *op = qs_edit_node(editor, node)->op;
    int left = of_input(editor, node, 0).rank;
    int right = of_input(editor, node, 1).rank;
    struct qs_outline result = {QS_FLOAT, op == &qs_op_gemm ? 2 : right, QS_UNKNOWN, true};

    if (op == &qs_op_matmul) {
        result.dtype = of_input(editor, node, 0).dtype;
        result.rank = difference(larger(left, right), left == 1 || right == 1);
    }
    return result;
}

/* The length of a list after a Slice with constant bounds. */
static int sliced_count(const struct qs_editor *editor, int node, int length)
{
    const struct qs_tensor list = {.shape = {1, {(size_t)length}}, .data = (int64_t[1]){}};
    const struct qs_tensor *inputs[5] = {&list};
    struct qs_tensor output = {};
    struct qs_call call = {qs_edit_node(editor, node), inputs, (struct qs_tensor *[]){&output},
                           .scratch = nullptr};
    struct qs_error ignored;

    for (size_t i = 1; i < G_N_ELEMENTS(inputs); i++) {
        inputs[i] = qs_edit_constant(editor, node, i);
        if (!inputs[i] && qs_edit_input(editor, node, i) != QS_NONE)
            return QS_UNKNOWN;
    }
    return length < 0 || qs_op_slice.infer(&call, &ignored) < 0 ? QS_UNKNOWN
                                                                : (int)output.shape.dim[0];
}

static struct qs_outline of_same_rank(const struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    struct qs_outline first = of_input(editor, index, 0);
    struct qs_outline result = {first.dtype, first.rank, QS_UNKNOWN, false};
    size_t axes;

    if (node->op == &qs_op_transpose && qs_attr_ints(node, "perm", &axes) && axes > 0)
        result.rank = (int)axes;
    if (node->op == &qs_op_slice && first.rank == 1)
        result.count = sliced_count(editor, index, first.count);
    if (node->op == &qs_op_concat) {
        result.count = 0;
        for (size_t i = 0; i < node->input_count; i++) {
            result.rank = MAX(result.rank, of_input(editor, index, i).rank);
            result.count = sum(result.count, of_input(editor, index, i).count);
        }
    }
    return result;
}

static int reshaped_rank(const struct qs_node *node, struct qs_outline first,
                         struct qs_outline second)
{
    const struct qs_op *op = node->op;

    if (op == &qs_op_reshape)
        return second.count;
    if (op == &qs_op_flatten)
        return 2;
    if (op == &qs_op_expand)
        return larger(first.rank, second.count);
    if (op == &qs_op_unsqueeze)
        return sum(first.rank, second.count);
    if (op == &qs_op_gather)
        return difference(sum(first.rank, second.rank), 1);
    if (op != &qs_op_squeeze && qs_attr_int(node, "keepdims", 1))
        return first.rank;
    return second.count > 0 ? difference(first.rank, second.count) : QS_UNKNOWN;
}

static int shape_count(const struct qs_node *node, int rank)
{
    const struct qs_tensor input = {.shape.rank = rank};
    struct qs_tensor output = {};
    struct qs_call call = {node, (const struct qs_tensor *[]){&input},
                           (struct qs_tensor *[]){&output}, .scratch = nullptr};
    struct qs_error ignored;

    return rank < 0 || qs_op_shape.infer(&call, &ignored) < 0 ? QS_UNKNOWN
                                                              : (int)output.shape.dim[0];
}

static struct qs_outline of_output(const struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    const struct qs_op *op = node->op;
    struct qs_outline first = of_input(editor, index, 0);
    struct qs_outline second = of_input(editor, index, 1);
    const struct qs_attr *value = qs_attr_find(node, "value");

    if (op->linear)
        return of_linear(editor, index);
    if (op->traits & QS_OP_ELEMENTWISE)
        return of_elementwise(editor, index);
    if (op->traits & QS_OP_KEEPS_RANK)
        return of_same_rank(editor, index);
    if (op == &qs_op_reshape || op == &qs_op_flatten || op == &qs_op_squeeze ||
        op == &qs_op_unsqueeze)
        return (struct qs_outline){first.dtype, reshaped_rank(node, first, second), first.count,
                                   false};
    if (op == &qs_op_gather)
        return (struct qs_outline){first.dtype, reshaped_rank(node, first, second),
                                   first.rank == 1 ? second.count : QS_UNKNOWN, false};
    if (op == &qs_op_expand || g_str_has_prefix(op->name, "Reduce"))
        return (struct qs_outline){first.dtype, reshaped_rank(node, first, second), QS_UNKNOWN,
                                   false};
    if (op->traits & QS_OP_SELECTS)
        return (struct qs_outline){first.dtype, QS_UNKNOWN, QS_UNKNOWN, false};
    if (op == &qs_op_shape)
        return (struct qs_outline){QS_INT64, 1, shape_count(node, first.rank), false};
    if (op == &qs_op_range)
        return (struct qs_outline){first.dtype, 1, QS_UNKNOWN, false};
    if (op == &qs_op_constant_of_shape)
        return (struct qs_outline){value && value->tensor ? (int)value->tensor->dtype : QS_FLOAT,
                                   first.count, QS_UNKNOWN, false};
    return unknown;
}

void qs_edit_outline(struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    struct qs_outline outline = of_output(editor, index);
    struct qs_outline rest = node->op == &qs_op_split ? outline : unknown;

    if (outline.rank == 0)
        outline.count = 1;
    if (outline.rank > QS_MAX_RANK)
        outline.rank = QS_UNKNOWN;
    for (size_t i = 0; i < node->input_count; i++)
        outline.after_layer |= of_input(editor, index, i).after_layer;
    rest.after_layer = outline.after_layer;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != QS_NONE)
            qs_edit_usage(editor, node->outputs[i])->outline = i == 0 ? outline : rest;
}
