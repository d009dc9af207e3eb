/* Attention over one axis of steps. */
#include <math.h>

#include "io/keras/layer.h"

constexpr double MASKED_SCORE = -1e9;

/* Joins a mask of [batch, queries, keys] to those so far. */
static int both(struct qs_keras_builder *b, int mask, int other)
{
    if (mask == QS_NONE || other == QS_NONE)
        return mask == QS_NONE ? qs_build_cast(b, other, QS_BOOL) : mask;
    return qs_build_binary(b, "And", mask, other);
}

static int step_mask(struct qs_keras_call *call, const char *name, int x, int new_axis)
{
    int mask = qs_keras_mask(call, name, x);

    return mask == QS_NONE ? QS_NONE
                           : qs_build_unsqueeze(call->b, qs_build_plain(call->b, mask), new_axis);
}

/* The length of axis 1, as a list of one; a constant if it is fixed. */
static int step_count(struct qs_keras_builder *b, int x)
{
    size_t steps = qs_build_shape(b, x).dim[1];

    if (steps != QS_DYNAMIC)
        return qs_build_ints(b, QS_LIST(int64_t, (int64_t)steps));
    return qs_build_slice(b, qs_build_node(b, "Shape", &x, 1, nullptr), 0, 1, 2);
}

static int causal_mask(struct qs_keras_builder *b, int query, int key)
{
    int sizes[3] = {qs_build_ints(b, QS_LIST(int64_t, 1))};

    sizes[1] = step_count(b, query);
    sizes[2] = step_count(b, key);
    int ones = qs_build_node(b, "Concat", sizes, 3, json_pack("{si}", "axis", 0));
    ones = qs_build_node(b, "Expand", QS_INPUTS(qs_build_float(b, 1), ones), nullptr);
    return qs_build_node(b, "Trilu", &ones, 1, json_pack("{si}", "upper", 0));
}

static int masked_softmax(struct qs_keras_builder *b, int scores, int mask)
{
    if (mask != QS_NONE) {
        int hidden = qs_build_binary(b, "Sub", qs_build_float(b, 1), mask);

        hidden = qs_build_binary(b, "Mul", hidden, qs_build_float(b, MASKED_SCORE));
        scores = qs_build_binary(b, "Add", scores, hidden);
    }
    return qs_build_node(b, "Softmax", &scores, 1, json_pack("{si}", "axis", -1));
}

/* From [batch, steps, features], with the kernel's heads and depth put in the given order. */
static int project_heads(struct qs_keras_call *call, const char *part, int x,
                         const int64_t order[4], double scale)
{
    struct qs_keras_builder *b = call->b;
    int kernel = qs_keras_weight(call);
    int bias = qs_keras_optional_weight(call, "use_bias");

    kernel = qs_build_binary(b, "Mul", kernel, qs_build_float(b, scale));
    if (bias != QS_NONE)
        bias = qs_build_binary(b, "Mul", bias, qs_build_float(b, scale));
    b->part = part;
    return qs_build_transpose(b, qs_keras_project(b, qs_build_plain(b, x), kernel, bias, 1), order,
                              4);
}

/* For scores of [batch, heads, queries, keys]. */
static int attention_mask(struct qs_keras_call *call, int query, int key, int value)
{
    struct qs_keras_builder *b = call->b;
    int given = qs_build_plain(b, qs_keras_operand(call, qs_keras_option(call, "attention_mask")));
    int mask = step_mask(call, "query_mask", query, 2);

    mask = both(b, mask, step_mask(call, "value_mask", value, 1));
    mask = both(b, mask, step_mask(call, "key_mask", key, 1));
    if (qs_keras_flag(call, "use_causal_mask", false))
        mask = both(b, mask, causal_mask(b, qs_build_plain(b, query), qs_build_plain(b, value)));
    if (mask != QS_NONE)
        mask = qs_build_unsqueeze(b, mask, 1);
    while (given != QS_NONE && !b->failed && qs_build_rank(b, given) < 4)
        given = qs_build_unsqueeze(b, given, -3);
    return both(b, mask, given);
}

/* Keras 3 takes the masks off the tensors that attention has used, for all later layers. */
static void consume_masks(struct qs_keras_builder *b, const int *inputs, size_t count)
{
    for (size_t i = 0; i < count && b->major >= 3 && !b->failed; i++)
        qs_build_value(b, inputs[i])->mask = QS_NONE;
}

static void refuse_dropout(struct qs_keras_call *call)
{
    if (qs_keras_is_training(call) && qs_keras_number(call, "dropout", 0) > 0)
        qs_build_fail(call->b, "it is called with training=True, so its output is random");
}

static int convert_multi_head(struct qs_keras_call *call)
{
    static const int64_t heads_first[] = {0, 2, 1, 3};
    static const int64_t steps_last[] = {0, 2, 3, 1};
    struct qs_keras_builder *b = call->b;
    int query = qs_keras_operand(call, qs_keras_argument(call, 0, "query"));
    int value = qs_keras_operand(call, qs_keras_argument(call, 1, "value"));
    int key = qs_keras_operand(call, qs_keras_argument(call, 2, "key"));
    bool gives_scores = qs_keras_flag(call, "return_attention_scores", false);

    if (qs_build_rank(b, query) != 3 || qs_build_rank(b, value) != 3 ||
        qs_keras_flag(call, "use_gate", false) || qs_keras_option(call, "sliding_window"))
        return qs_build_fail(b,
                             "only attention over one axis, without gate or window, is supported");
    refuse_dropout(call);
    b->named = true;
    key = key == QS_NONE ? value : key;
    int mask = attention_mask(call, query, key, value);
    consume_masks(b, QS_INPUTS(query, key, value));
    query = project_heads(call, "query", query, heads_first,
                          1 / sqrt((double)MAX(qs_keras_integer(call, "key_dim", 1), 1)));
    key = project_heads(call, "key", key, steps_last, 1);
    value = project_heads(call, "value", value, heads_first, 1);
    b->part = "scores";
    int y = masked_softmax(b, qs_build_node(b, "MatMul", QS_INPUTS(query, key), nullptr), mask);
    /* Where a query may see no key, these cases give zeros, and the others equal shares. */
    if (mask != QS_NONE &&
        (qs_keras_flag(call, "softmax_robust_masking", false) ||
         (b->major >= 3 && (gives_scores || qs_keras_number(call, "dropout", 0) > 0))))
        y = qs_build_binary(b, "Mul", y, mask);
    if (gives_scores)
        json_array_append_new(call->more, qs_keras_tensor(y));
    b->part = "mix";
    y = qs_build_transpose(b, qs_build_node(b, "MatMul", QS_INPUTS(y, value), nullptr), heads_first,
                           4);
    key = qs_keras_weight(call);
    b->part = "output";
    return qs_keras_project(b, y, key, qs_keras_optional_weight(call, "use_bias"), 2);
}

/* Takes [query, value] or [query, value, key]. */
static int convert_attention(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    g_autoptr(GArray) operands = qs_keras_operands(call);
    int query = qs_build_plain(b, call->x);
    int mask = QS_NONE;

    if (operands->len < 2 || qs_build_rank(b, query) != 3 ||
        qs_keras_is(call, "score_mode", "concat"))
        return qs_build_fail(b, "only dot-product attention over one axis is supported");
    refuse_dropout(call);
    int key = qs_build_plain(b, g_array_index(operands, int, operands->len - 1));
    if (qs_keras_flag(call, "use_causal_mask", false) || qs_keras_flag(call, "causal", false))
        mask = causal_mask(b, query, key);
    b->part = "scores";
    int y = qs_build_node(b, "MatMul",
                          QS_INPUTS(query, qs_build_transpose(b, key, QS_LIST(int64_t, 0, 2, 1))),
                          nullptr);
    if (qs_keras_flag(call, "use_scale", false))
        y = qs_build_binary(b, "Mul", y, qs_keras_weight(call));
    y = masked_softmax(b, y, mask);
    if (qs_keras_flag(call, "return_attention_scores", false))
        json_array_append_new(call->more, qs_keras_tensor(y));
    b->part = "mix";
    return qs_build_node(b, "MatMul",
                         QS_INPUTS(y, qs_build_plain(b, g_array_index(operands, int, 1))), nullptr);
}

const struct qs_keras_type qs_keras_attention[] = {
    {"MultiHeadAttention", convert_multi_head, .masking = QS_MASK_KEPT, .trained = 4,
     .optional = {"use_bias", "use_bias", "use_bias", "use_bias"}},
    {"Attention", convert_attention, .masking = QS_MASK_REFUSED, .optional = {"use_scale"}},
    {},
};
