/* Decomposing Attention into the products and the softmax that it stands for. */
#include "base/element.h"
#include "rewrite/editor.h"

static int length_of(struct qs_emitter e, int value, int64_t axis)
{
    int shape = qs_emit_unary(e, &qs_op_shape, value);

    return qs_emit_binary(e, &qs_op_gather, shape, qs_emit_int(e, axis));
}

static int count_to(struct qs_emitter e, int length)
{
    int zero = qs_emit_int(e, 0);

    return qs_emit_ternary(e, &qs_op_range, zero, length, qs_emit_int(e, 1));
}

static int transpose(struct qs_emitter e, int value, const int64_t order[4])
{
    int result = qs_emit_unary(e, &qs_op_transpose, value);

    qs_attr_set_ints(qs_emitted(e), "perm", order, 4);
    return result;
}

static const int64_t heads_and_tokens[] = {0, 2, 1, 3};

static int split_heads(struct qs_emitter e, int value, int64_t heads)
{
    int shape = qs_emit_ints(e, (int64_t[]){0, 0, heads, -1}, 4);

    return transpose(e, qs_emit_binary(e, &qs_op_reshape, value, shape), heads_and_tokens);
}

/* Repeats each head of keys or values for the queries' heads that share it. */
static int share_heads(struct qs_emitter e, int value, int queries)
{
    int wanted = length_of(e, queries, 1);
    int present = length_of(e, value, 1);
    int scaled = qs_emit_binary(e, &qs_op_mul, count_to(e, wanted), present);
    int result =
        qs_emit_binary(e, &qs_op_gather, value, qs_emit_binary(e, &qs_op_div, scaled, wanted));

    qs_attr_set_int(qs_emitted(e), "axis", 1);
    return result;
}

static int scale_scores(struct qs_emitter e, int node, int scores, int queries)
{
    float scale = qs_attr_float(&e.graph->nodes[node], "scale", 0);
    float cap = qs_attr_float(&e.graph->nodes[node], "softcap", 0);

    if (scale != 0) {
        scores = qs_emit_binary(e, &qs_op_mul, scores, qs_emit_float(e, scale));
    } else {
        int width = qs_emit_unary(e, &qs_op_cast, length_of(e, queries, 3));

        qs_attr_set_int(qs_emitted(e), "to", QS_ONNX_FLOAT);
        scores = qs_emit_binary(e, &qs_op_div, scores, qs_emit_unary(e, &qs_op_sqrt, width));
    }
    if (cap > 0) {
        int limit = qs_emit_float(e, cap);

        scores = qs_emit_binary(
            e, &qs_op_mul,
            qs_emit_unary(e, &qs_op_tanh, qs_emit_binary(e, &qs_op_div, scores, limit)), limit);
    }
    return scores;
}

/* Also gives `allowed`, which is true where a query may see a key, or QS_NONE if it always may. */
static int mask_scores(const struct qs_editor *editor, int node, int scores, int *allowed)
{
    struct qs_emitter e = qs_edit_emitter(editor, node);
    int mask = qs_edit_input(editor, node, 3);

    *allowed = mask;
    if (mask != QS_NONE && qs_edit_usage(editor, mask)->info.dtype != QS_BOOL) {
        scores = qs_emit_binary(e, &qs_op_add, scores, mask);
        *allowed = qs_emit_binary(e, &qs_op_greater_or_equal, mask, qs_emit_float(e, -G_MAXFLOAT));
    }
    if (qs_attr_int(qs_edit_node(editor, node), "is_causal", 0)) {
        int keys = count_to(e, length_of(e, scores, 3));
        int queries = count_to(e, length_of(e, scores, 2));
        int column =
            qs_emit_binary(e, &qs_op_unsqueeze, queries, qs_emit_ints(e, (int64_t[]){1}, 1));
        int visible = qs_emit_binary(e, &qs_op_less_or_equal, keys, column);

        *allowed = mask == QS_NONE ? visible : qs_emit_binary(e, &qs_op_and, *allowed, visible);
    }
    return *allowed == QS_NONE
               ? scores
               : qs_emit_ternary(e, &qs_op_where, *allowed, scores, qs_emit_float(e, -G_MAXFLOAT));
}

/* A query that may see no key gives zeros, where the softmax would give the mean of the values. */
static int clear_masked_queries(struct qs_emitter e, int result, int allowed)
{
    int ones = qs_emit_unary(e, &qs_op_cast, allowed);

    qs_attr_set_int(qs_emitted(e), "to", QS_ONNX_FLOAT);
    int any = qs_emit_binary(e, &qs_op_reduce_max, ones, qs_emit_ints(e, (int64_t[]){-1}, 1));
    return qs_emit_binary(e, &qs_op_mul, result, any);
}

/* Queries, keys and values have 4 axes, or 3 if the node says how to split them into heads. */
static int rank_of_inputs(const struct qs_editor *editor, int node)
{
    int rank = qs_attr_find(qs_edit_node(editor, node), "q_num_heads") ? QS_UNKNOWN : 4;

    for (size_t i = 0; i < 3 && rank == QS_UNKNOWN; i++)
        rank = qs_edit_usage(editor, qs_edit_input(editor, node, i))->info.rank;
    return rank;
}

int qs_decompose_attention(struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    int64_t heads[] = {qs_attr_int(node, "q_num_heads", 0), qs_attr_int(node, "kv_num_heads", 0)};
    struct qs_emitter e = qs_edit_emitter(editor, index);
    int inputs[3];

    if (node->op != &qs_op_attention)
        return 0;
    int rank = rank_of_inputs(editor, index);
    if (qs_attr_int(node, "left_window_size", -1) >= 0 ||
        qs_attr_int(node, "right_window_size", -1) >= 0)
        return qs_error_set(editor->err, "Attention with a sliding window is not supported");
    if (rank != 3 && rank != 4)
        return qs_error_set(editor->err,
                            "the inputs of Attention must be known to have 3 or 4 axes");
    for (size_t i = 0; i < 3; i++) {
        inputs[i] = qs_edit_input(editor, index, i);
        if (rank == 3)
            inputs[i] = split_heads(e, inputs[i], heads[i > 0]);
        if (i > 0 && (heads[0] == 0 || heads[0] != heads[1]))
            inputs[i] = share_heads(e, inputs[i], inputs[0]);
    }
    int value = qs_emit_binary(e, &qs_op_matmul, inputs[0],
                               transpose(e, inputs[1], (int64_t[]){0, 1, 3, 2}));
    int allowed;
    value = mask_scores(editor, index, scale_scores(e, index, value, inputs[0]), &allowed);
    value = qs_emit_binary(e, &qs_op_matmul, qs_emit_unary(e, &qs_op_softmax, value), inputs[2]);
    if (qs_edit_input(editor, index, 3) != QS_NONE)
        value = clear_masked_queries(e, value, allowed);
    if (rank == 3) {
        value = transpose(e, value, heads_and_tokens);
        value = qs_emit_binary(e, &qs_op_reshape, value, qs_emit_ints(e, (int64_t[]){0, 0, -1}, 3));
    }
    qs_edit_become(editor, index, &qs_op_identity, &value, 1);
    return 1;
}
