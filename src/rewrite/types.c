/* Types and ranks, as far as they follow from the graph alone. Ranks follow the rule in the op's
 * row. For types and the lengths of lists, its `infer` is asked about stand-ins for the inputs. */
#include "rewrite/editor.h"

static const struct qs_value_info unknown = {QS_UNKNOWN, QS_UNKNOWN, QS_UNKNOWN, false};

static struct qs_value_info of_input(const struct qs_editor *editor, int node, size_t index)
{
    int value = qs_edit_input(editor, node, index);

    return value == QS_NONE ? unknown : qs_edit_usage(editor, value)->info;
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

/* Infers the one output from stand-ins of `shape` that hold ones, and whose type is `guess` where
 * it is not known. With `constants`, those after input 0 stand for themselves. */
static bool infer(const struct qs_editor *editor, int index, enum qs_dtype guess,
                  struct qs_shape shape, bool constants, struct qs_tensor *output)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    struct qs_tensor stand_ins[] = {{QS_FLOAT, shape, .data = &(float){1}},
                                    {QS_INT64, shape, .data = &(int64_t){1}},
                                    {QS_BOOL, shape, .data = &(bool){true}}};
    g_autofree const struct qs_tensor **in = g_new0(const struct qs_tensor *, node->input_count);

    for (size_t i = 0; i < node->input_count; i++) {
        int dtype = of_input(editor, index, i).dtype;

        in[i] = constants && i > 0 ? qs_edit_constant(editor, index, i)
                                   : &stand_ins[dtype == QS_UNKNOWN ? (int)guess : dtype];
        if (!in[i] && node->inputs[i] != QS_NONE)
            return false;
    }
    return node->op->infer(&(struct qs_call){.node = node, .in = in, .out = &output},
                           &(struct qs_error){}) == 0;
}

static int type_of(const struct qs_editor *editor, int index)
{
    const struct qs_op *op = qs_edit_node(editor, index)->op;
    int found = QS_UNKNOWN;

    if (op->linear && op != &qs_op_matmul)
        return QS_FLOAT;
    if (op->linear || op->traits & (QS_OP_KEEPS_RANK | QS_OP_SELECTS | QS_OP_REDUCES))
        return of_input(editor, index, 0).dtype;
    if (!(op->traits & QS_OP_ELEMENTWISE) && op->rank == QS_RANK_BY_TRAITS)
        return QS_UNKNOWN;
    /* The type is known if every guess that the op accepts leads to the same one. */
    for (enum qs_dtype guess = QS_FLOAT; guess <= QS_BOOL; guess++) {
        struct qs_tensor output = {};

        if (!infer(editor, index, guess, (struct qs_shape){}, false, &output))
            continue;
        if (found != QS_UNKNOWN && found != (int)output.dtype)
            return QS_UNKNOWN;
        found = (int)output.dtype;
    }
    return found;
}

static int rank_of(const struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    const struct qs_op *op = node->op;
    int first = of_input(editor, index, 0).rank;
    int second = of_input(editor, index, 1).rank;
    int n = of_input(editor, index, op->max_inputs > 1).count;
    int without_n = n > 0 ? difference(first, n) : QS_UNKNOWN;
    const int by_rule[] = {
        [QS_RANK_LIST] = 1,
        [QS_RANK_MATRIX] = 2,
        [QS_RANK_N] = n,
        [QS_RANK_AT_LEAST_N] = larger(first, n),
        [QS_RANK_PLUS_N] = sum(first, n),
        [QS_RANK_MINUS_N] = without_n,
        [QS_RANK_INDEXED] = difference(sum(first, second), 1),
    };
    size_t axes;

    if (op->rank != QS_RANK_BY_TRAITS)
        return by_rule[op->rank];
    if (op->linear && op->layout == QS_LAYOUT_CHANNELS_LAST)
        return second;
    if (op->linear)
        return difference(larger(first, second), first == 1 || second == 1);
    if (op->traits & QS_OP_REDUCES)
        return qs_attr_int(node, "keepdims", 1) ? first : without_n;
    if (op == &qs_op_transpose && qs_attr_ints(node, "perm", &axes) && axes > 0)
        return (int)axes;
    for (size_t i = 1; i < node->input_count; i++) {
        if (op->traits & QS_OP_JOINS)
            first = MAX(first, of_input(editor, index, i).rank);
        else if (op->traits & QS_OP_ELEMENTWISE && node->inputs[i] != QS_NONE)
            first = larger(first, of_input(editor, index, i).rank);
    }
    return op->traits & (QS_OP_ELEMENTWISE | QS_OP_KEEPS_RANK) ? first : QS_UNKNOWN;
}

static int count_of(const struct qs_editor *editor, int index, int rank)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    const struct qs_op *op = node->op;
    struct qs_value_info first = of_input(editor, index, 0);
    struct qs_tensor list = {};
    int count = first.count;

    if ((op == &qs_op_shape && first.rank >= 0 &&
         infer(editor, index, QS_FLOAT, (struct qs_shape){.rank = first.rank}, true, &list)) ||
        (op == &qs_op_slice && first.rank == 1 && count >= 0 &&
         infer(editor, index, QS_INT64, (struct qs_shape){1, {(size_t)count}}, true, &list)))
        return (int)list.shape.dim[0];
    if (op->rank == QS_RANK_INDEXED && first.rank == 1)
        return of_input(editor, index, 1).count;
    if (!(op->traits & QS_OP_JOINS || (op->traits & QS_OP_ELEMENTWISE && rank == 1)))
        return op->traits & QS_OP_RESHAPES ? count : QS_UNKNOWN;
    for (size_t i = 1; i < node->input_count; i++)
        if (node->inputs[i] != QS_NONE)
            count =
                (op->traits & QS_OP_JOINS ? sum : larger)(count, of_input(editor, index, i).count);
    return count;
}

void qs_edit_infer_types(struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    int rank = rank_of(editor, index);
    struct qs_value_info info = {type_of(editor, index), rank > QS_MAX_RANK ? QS_UNKNOWN : rank,
                                 rank == 0 ? 1 : count_of(editor, index, rank),
                                 node->op->linear != nullptr};
    struct qs_value_info rest = node->op == &qs_op_split ? info : unknown;

    for (size_t i = 0; i < node->input_count; i++)
        info.after_layer |= of_input(editor, index, i).after_layer;
    rest.after_layer = info.after_layer;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != QS_NONE)
            qs_edit_usage(editor, node->outputs[i])->info = i == 0 ? info : rest;
}
