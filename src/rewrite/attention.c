/* Spelling out Attention as the products and the softmax that it stands for. */
#include "base/element.h"
#include "rewrite/editor.h"

/* Every step is named after the node, and the last one's index is kept for its attributes. */
struct speller {
    struct qs_editor *editor;
    int node, last;
};

static int apply(struct speller *s, const struct qs_op *op, int a, int b, int c)
{
    s->last = qs_edit_new_node(s->editor, s->node, op, (int[]){a, b, c},
                               1U + (b != QS_NONE) + (c != QS_NONE));
    return qs_edit_node(s->editor, s->last)->outputs[0];
}

static int binary(struct speller *s, const struct qs_op *op, int a, int b)
{
    return apply(s, op, a, b, QS_NONE);
}

static int unary(struct speller *s, const struct qs_op *op, int a)
{
    return apply(s, op, a, QS_NONE, QS_NONE);
}

static int constant(struct speller *s, enum qs_dtype dtype, int rank, size_t count,
                    const void *values)
{
    return qs_edit_new_value(s->editor, s->node, "constant",
                             qs_tensor_of(dtype, rank, count, values));
}

static int integer(struct speller *s, int64_t value)
{
    return constant(s, QS_INT64, 0, 1, &value);
}

static int number(struct speller *s, float value)
{
    return constant(s, QS_FLOAT, 0, 1, &value);
}

static int length_of(struct speller *s, int value, int64_t axis)
{
    int shape = unary(s, &qs_op_shape, value);

    return binary(s, &qs_op_gather, shape, integer(s, axis));
}

static int count_to(struct speller *s, int length)
{
    int zero = integer(s, 0);

    return apply(s, &qs_op_range, zero, length, integer(s, 1));
}

static int transpose(struct speller *s, int value, const int64_t order[4])
{
    int result = unary(s, &qs_op_transpose, value);

    qs_attr_set_ints(qs_edit_node(s->editor, s->last), "perm", order, 4);
    return result;
}

static const int64_t heads_and_tokens[] = {0, 2, 1, 3};

static int split_heads(struct speller *s, int value, int64_t heads)
{
    int shape = constant(s, QS_INT64, 1, 4, (int64_t[]){0, 0, heads, -1});

    return transpose(s, binary(s, &qs_op_reshape, value, shape), heads_and_tokens);
}

/* Repeats each head of keys or values for the queries' heads that share it. */
static int share_heads(struct speller *s, int value, int queries)
{
    int wanted = length_of(s, queries, 1);
    int present = length_of(s, value, 1);
    int scaled = binary(s, &qs_op_mul, count_to(s, wanted), present);
    int result = binary(s, &qs_op_gather, value, binary(s, &qs_op_div, scaled, wanted));

    qs_attr_set_int(qs_edit_node(s->editor, s->last), "axis", 1);
    return result;
}

static int scale_scores(struct speller *s, int scores, int queries)
{
    float scale = qs_attr_float(qs_edit_node(s->editor, s->node), "scale", 0);
    float cap = qs_attr_float(qs_edit_node(s->editor, s->node), "softcap", 0);

    if (scale != 0) {
        scores = binary(s, &qs_op_mul, scores, number(s, scale));
    } else {
        int width = unary(s, &qs_op_cast, length_of(s, queries, 3));

        qs_attr_set_int(qs_edit_node(s->editor, s->last), "to", QS_ONNX_FLOAT);
        scores = binary(s, &qs_op_div, scores, unary(s, &qs_op_sqrt, width));
    }
    if (cap > 0) {
        int limit = number(s, cap);

        scores = binary(s, &qs_op_mul, unary(s, &qs_op_tanh, binary(s, &qs_op_div, scores, limit)),
                        limit);
    }
    return scores;
}

/* Also gives `allowed`, which is true where a query may see a key, or QS_NONE if it always may. */
static int mask_scores(struct speller *s, int scores, int mask, int *allowed)
{
    *allowed = mask;
    if (mask != QS_NONE && qs_edit_usage(s->editor, mask)->outline.dtype != QS_BOOL) {
        scores = binary(s, &qs_op_add, scores, mask);
        *allowed = binary(s, &qs_op_greater_or_equal, mask, number(s, -G_MAXFLOAT));
    }
    if (qs_attr_int(qs_edit_node(s->editor, s->node), "is_causal", 0)) {
        int keys = count_to(s, length_of(s, scores, 3));
        int queries = count_to(s, length_of(s, scores, 2));
        int column =
            binary(s, &qs_op_unsqueeze, queries, constant(s, QS_INT64, 1, 1, (int64_t[]){1}));
        int visible = binary(s, &qs_op_less_or_equal, keys, column);

        *allowed = mask == QS_NONE ? visible : binary(s, &qs_op_and, *allowed, visible);
    }
    return *allowed == QS_NONE ? scores
                               : apply(s, &qs_op_where, *allowed, scores, number(s, -G_MAXFLOAT));
}

/* A query that may see no key gives zeros, where the softmax would give the mean of the values. */
static int clear_masked_queries(struct speller *s, int result, int allowed)
{
    int ones = unary(s, &qs_op_cast, allowed);

    qs_attr_set_int(qs_edit_node(s->editor, s->last), "to", QS_ONNX_FLOAT);
    int any = binary(s, &qs_op_reduce_max, ones, constant(s, QS_INT64, 1, 1, (int64_t[]){-1}));
    return binary(s, &qs_op_mul, result, any);
}

/* Queries, keys and values have 4 axes, or 3 if the node says how to split them into heads. */
static int rank_of_inputs(const struct qs_editor *editor, int node)
{
    int rank = qs_attr_find(qs_edit_node(editor, node), "q_num_heads") ? QS_UNKNOWN : 4;

    for (size_t i = 0; i < 3 && rank == QS_UNKNOWN; i++)
        rank = qs_edit_usage(editor, qs_edit_input(editor, node, i))->outline.rank;
    return rank;
}

int qs_spell_attention(struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    int64_t heads[] = {qs_attr_int(node, "q_num_heads", 0), qs_attr_int(node, "kv_num_heads", 0)};
    struct speller s = {editor, index, QS_NONE};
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
            inputs[i] = split_heads(&s, inputs[i], heads[i > 0]);
        if (i > 0 && (heads[0] == 0 || heads[0] != heads[1]))
            inputs[i] = share_heads(&s, inputs[i], inputs[0]);
    }
    int value =
        binary(&s, &qs_op_matmul, inputs[0], transpose(&s, inputs[1], (int64_t[]){0, 1, 3, 2}));
    int mask = qs_edit_input(editor, index, 3);
    int allowed;
    value = mask_scores(&s, scale_scores(&s, value, inputs[0]), mask, &allowed);
    value = binary(&s, &qs_op_matmul, unary(&s, &qs_op_softmax, value), inputs[2]);
    if (mask != QS_NONE)
        value = clear_masked_queries(&s, value, allowed);
    if (rank == 3) {
        value = transpose(&s, value, heads_and_tokens);
        value =
            binary(&s, &qs_op_reshape, value, constant(&s, QS_INT64, 1, 3, (int64_t[]){0, 0, -1}));
    }
    qs_edit_become(editor, index, &qs_op_identity, &value, 1);
    return 1;
}
