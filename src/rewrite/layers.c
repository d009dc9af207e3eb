/* Bringing weighted layers to the one form that the quantizer knows. */
#include "rewrite/layers.h"

#include <string.h>

#include "ops/common.h"

bool qs_edit_rows(const struct qs_editor *editor, int index, struct qs_rows *rows)
{
    const struct qs_tensor *weight = qs_edit_constant(editor, index, 1);
    const struct qs_node *node = weight ? qs_edit_node(editor, index) : nullptr;

    return node && node->op->linear && weight->dtype == QS_FLOAT && qs_tensor_count(weight) > 0 &&
           node->op->linear->rows(node, &weight->shape, rows);
}

bool qs_edit_is_per_channel(const struct qs_editor *editor, int layer, size_t channels,
                            const struct qs_tensor *tensor)
{
    const struct qs_node *node = qs_edit_node(editor, layer);
    int rank = MAX(qs_edit_usage(editor, node->outputs[0])->info.rank, 1);
    int from_end = node->op->layout == QS_LAYOUT_CHANNELS_LAST ? rank - 1 : 1;

    if (!tensor || tensor->dtype != QS_FLOAT || tensor->shape.rank > rank)
        return false;
    return qs_tensor_count(tensor) == 1 ||
           (qs_tensor_count(tensor) == channels && tensor->shape.rank >= from_end &&
            tensor->shape.dim[tensor->shape.rank - from_end] == channels);
}

static void swap_last_axes(struct qs_editor *editor, int transpose, int rank)
{
    struct qs_list order = qs_list_counting(rank);

    order.at[rank - 2] = rank - 1;
    order.at[rank - 1] = rank - 2;
    qs_attr_set_ints(qs_edit_node(editor, transpose), "perm", order.at, (size_t)rank);
}

static int transposed(struct qs_editor *editor, int node, int value, int rank)
{
    int result = qs_emit_unary(qs_edit_emitter(editor, node), &qs_op_transpose, value);

    swap_last_axes(editor, (int)editor->graph->node_count - 1, rank);
    return result;
}

static int scaled(struct qs_editor *editor, int node, int value, float factor)
{
    struct qs_emitter e = qs_edit_emitter(editor, node);

    return qs_emit_binary(e, &qs_op_mul, value,
                          qs_emit_value(e, "factor", qs_tensor_of(QS_FLOAT, 0, 1, &factor)));
}

/* Moves input 2 into an Add of its own. If that turns out to be per channel, it is folded back. */
static int detach_bias(struct qs_editor *editor, int node)
{
    const struct qs_node *layer = qs_edit_node(editor, node);
    float beta = qs_attr_float(layer, "beta", 1);
    int bias = qs_edit_input(editor, node, 2);

    if (layer->op->layout == QS_LAYOUT_CHANNELS_LAST) {
        size_t axes = (size_t)CLAMP(qs_edit_constant(editor, node, 1)->shape.rank - 1, 1, 3);
        struct qs_tensor *shape = qs_tensor_of(QS_INT64, 1, axes, (int64_t[]){-1, 1, 1});
        struct qs_emitter e = qs_edit_emitter(editor, node);

        bias = qs_emit_binary(e, &qs_op_reshape, bias, qs_emit_value(e, "bias_shape", shape));
    }
    if (beta != 0)
        qs_edit_insert_after(editor, node, &qs_op_add,
                             beta == 1 ? bias : scaled(editor, node, bias, beta));
    qs_edit_set_input(editor, node, 2, QS_NONE);
    qs_attr_remove(qs_edit_node(editor, node), "beta");
    return 1;
}

/* W x is (x' W')', in which the constant is on the right. */
static int swap_operands(struct qs_editor *editor, int node)
{
    const struct qs_node *layer = qs_edit_node(editor, node);
    bool is_gemm = layer->op == &qs_op_gemm;
    bool weight_is_transposed = is_gemm && qs_attr_int(layer, "transA", 0);
    bool data_is_transposed = is_gemm && qs_attr_int(layer, "transB", 0);
    int weight = qs_edit_input(editor, node, 0);
    int data = qs_edit_input(editor, node, 1);
    int rank = is_gemm ? 2 : qs_edit_usage(editor, data)->info.rank;

    if (rank < 1)
        return 0;
    if (qs_edit_input(editor, node, 2) != QS_NONE)
        return detach_bias(editor, node);
    if (!weight_is_transposed)
        weight = transposed(editor, node, weight, 2);
    if (!data_is_transposed && rank > 1)
        data = transposed(editor, node, data, rank);
    qs_edit_set_input(editor, node, 2, data); /* keeps it alive while the two change places */
    qs_edit_set_input(editor, node, 1, weight);
    qs_edit_set_input(editor, node, 0, data);
    qs_edit_set_input(editor, node, 2, QS_NONE);
    qs_attr_remove(qs_edit_node(editor, node), "transA");
    qs_attr_remove(qs_edit_node(editor, node), "transB");
    if (rank > 1)
        swap_last_axes(editor, qs_edit_insert_after(editor, node, &qs_op_transpose, QS_NONE), rank);
    return 1;
}

static bool has_weight_on_left(const struct qs_editor *editor, int node)
{
    const struct qs_op *op = qs_edit_node(editor, node)->op;
    const struct qs_tensor *left = qs_edit_constant(editor, node, 0);

    return (op == &qs_op_gemm || op == &qs_op_matmul) && left && left->dtype == QS_FLOAT &&
           left->shape.rank == 2 && !qs_edit_constant(editor, node, 1) &&
           qs_edit_usage(editor, qs_edit_input(editor, node, 1))->producer < node;
}

/* True for a MatMul by one matrix with leading axes of length 1, which add none to the result. */
static bool has_padded_matrix(const struct qs_editor *editor, int node)
{
    const struct qs_tensor *weight = qs_edit_constant(editor, node, 1);

    return qs_edit_node(editor, node)->op == &qs_op_matmul && weight && weight->shape.rank > 2 &&
           qs_shape_product(&weight->shape, 0, weight->shape.rank - 2) == 1 &&
           qs_edit_usage(editor, qs_edit_input(editor, node, 0))->info.rank >= weight->shape.rank;
}

static int drop_leading_axes(struct qs_editor *editor, int node)
{
    struct qs_tensor *matrix = qs_tensor_copy(qs_edit_constant(editor, node, 1), editor->err);

    if (!matrix)
        return -1;
    const size_t *last = matrix->shape.dim + matrix->shape.rank - 2;
    matrix->shape = (struct qs_shape){2, {last[0], last[1]}};
    qs_edit_set_constant(editor, node, 1, "weight", matrix);
    return 1;
}

int qs_normalize_layer(struct qs_editor *editor, int node)
{
    struct qs_node *layer = qs_edit_node(editor, node);
    const struct qs_tensor *bias = qs_edit_constant(editor, node, 2);
    float alpha = qs_attr_float(layer, "alpha", 1);
    struct qs_rows rows;

    if (has_weight_on_left(editor, node))
        return swap_operands(editor, node);
    if (has_padded_matrix(editor, node))
        return drop_leading_axes(editor, node);
    if (!qs_edit_rows(editor, node, &rows))
        return 0;
    if (qs_attr_int(layer, "transA", 0)) {
        qs_attr_remove(layer, "transA");
        qs_edit_set_input(editor, node, 0,
                          transposed(editor, node, qs_edit_input(editor, node, 0), 2));
        return 1;
    }
    if (alpha != 1) {
        qs_attr_remove(layer, "alpha");
        qs_edit_set_input(editor, node, 1,
                          scaled(editor, node, qs_edit_input(editor, node, 1), alpha));
        return 1;
    }
    if (qs_edit_input(editor, node, 2) == QS_NONE) {
        qs_attr_remove(layer, "beta");
        return 0;
    }
    if (bias && layer->op->layout == QS_LAYOUT_CHANNELS_LAST &&
        qs_tensor_count(bias) != qs_rows_count(&rows))
        return qs_error_set(editor->err, "the bias has the shape %s, but there are %zu channels",
                            qs_shape_text(&bias->shape).text, qs_rows_count(&rows));
    if (bias && qs_shape_equal(&bias->shape, &(struct qs_shape){1, {qs_rows_count(&rows)}}) &&
        qs_attr_float(layer, "beta", 1) == 1)
        return 0;
    return detach_bias(editor, node);
}

/* The amounts of a Pad that only adds zeros around the spatial axes, or nullptr. */
static const int64_t *spatial_zeros(const struct qs_editor *editor, int pad, int rank)
{
    const struct qs_tensor *pads = qs_edit_constant(editor, pad, 1);
    const struct qs_tensor *value = qs_edit_constant(editor, pad, 2);

    if (!pads || pads->dtype != QS_INT64 || qs_tensor_count(pads) != 2 * (size_t)rank ||
        strcmp(qs_attr_text(qs_edit_node(editor, pad), "mode", "constant"), "constant") != 0 ||
        qs_edit_input(editor, pad, 3) != QS_NONE)
        return nullptr;
    if (qs_edit_input(editor, pad, 2) != QS_NONE &&
        (!value || (qs_tensor_count(value) && qs_tensor_get(value, 0) != 0)))
        return nullptr;
    const int64_t *amounts = pads->data;
    for (int i = 0; i < 2 * rank; i++)
        if (amounts[i] < 0 || amounts[i] > (i % rank < 2 ? 0 : INT16_MAX))
            return nullptr;
    return amounts;
}

int qs_fold_padding(struct qs_editor *editor, int node)
{
    struct qs_node *conv = qs_edit_node(editor, node);
    int pad = qs_edit_producer(editor, qs_edit_input(editor, node, 0), &qs_op_pad);
    const struct qs_tensor *weight = qs_edit_constant(editor, node, 1);
    const char *automatic = qs_attr_text(conv, "auto_pad", "NOTSET");
    int axes = weight ? weight->shape.rank - 2 : 0;
    struct qs_list pads = {};

    if (conv->op != &qs_op_conv || axes < 1 || g_str_has_prefix(automatic, "SAME"))
        return 0;
    const int64_t *amounts = spatial_zeros(editor, pad, axes + 2);
    if (!amounts)
        return 0;
    if (strcmp(automatic, "VALID") != 0 && qs_list_attr(conv, "pads", &pads, editor->err) < 0)
        return -1;
    if (pads.count != 0 && pads.count != 2 * axes)
        return 0;
    for (int i = 0; i < 2 * axes; i++) {
        if (pads.at[i] < 0 || pads.at[i] > INT16_MAX)
            return 0;
        pads.at[i] += amounts[i < axes ? i + 2 : i + 4];
    }
    qs_attr_remove(conv, "auto_pad");
    qs_attr_set_ints(conv, "pads", pads.at, 2 * (size_t)axes);
    qs_edit_set_input(editor, node, 0, qs_edit_input(editor, pad, 0));
    return 1;
}
