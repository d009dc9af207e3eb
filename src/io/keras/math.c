/* Merging layers, and arithmetic written on tensors. */
#include <math.h>
#include <string.h>

#include "io/keras/layer.h"
#include "ops/table.h"

/* A step counts in Keras 2 if it does in every masked operand, and in Keras 3 if it does in any. */
int qs_keras_merged_mask(struct qs_keras_builder *b, const GArray *operands)
{
    int mask = QS_NONE;

    for (size_t i = 0; i < operands->len && !b->failed; i++) {
        int own = qs_build_value(b, g_array_index(operands, int, i))->mask;

        if (own == QS_NONE && b->major >= 3)
            return QS_NONE;
        if (own != QS_NONE && own != mask)
            mask =
                mask == QS_NONE ? own : qs_build_binary(b, b->major >= 3 ? "Or" : "And", mask, own);
    }
    return mask;
}

/* A merging layer takes a list. It adds missing axes after the batch, where an op adds them before.
 */
static int merge(struct qs_keras_call *call, const char *op)
{
    struct qs_keras_builder *b = call->b;
    g_autoptr(GArray) operands = qs_keras_operands(call);
    int y = QS_NONE;
    int rank = 0;

    for (size_t i = 0; i < operands->len; i++)
        rank = MAX(rank, qs_build_rank(b, g_array_index(operands, int, i)));
    for (size_t i = 0; i < operands->len && !b->failed; i++) {
        int x = g_array_index(operands, int, i);

        while (!b->failed && qs_build_rank(b, x) < rank)
            x = qs_build_unsqueeze(b, qs_build_plain(b, x), 1);
        y = i == 0 ? x : qs_build_binary(b, op, y, x);
    }
    /* The classes merge masks, and tf.add_n does not. */
    bool is_op = strcmp(qs_keras_class(call->layer), "TFOpLambda") == 0;
    int mask = is_op ? QS_NONE : qs_keras_merged_mask(b, operands);
    if (!b->failed)
        qs_build_value(b, y)->mask = mask;
    return y;
}

static bool is_merging_layer(const struct qs_keras_call *call)
{
    return json_array_size(call->args) == 1 && !qs_keras_option(call, "y|x2") &&
           json_is_array(json_array_get(call->args, 0));
}

static int first_operand(const struct qs_keras_call *call)
{
    return qs_keras_operand(call, qs_keras_argument(call, 0, "x|x1|a"));
}

static int second_operand(const struct qs_keras_call *call)
{
    return qs_keras_operand(call, qs_keras_argument(call, 1, "y|x2|b|bias"));
}

static int convert_binary(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    const char *op = call->type->op;

    if (is_merging_layer(call)) {
        if (b->major >= 3 && strcmp(op, "Add") != 0 && strcmp(op, "Sub") != 0 &&
            qs_keras_is_masked(call))
            return qs_build_fail(b, "its input is masked, which is not supported here");
        return merge(call, op);
    }
    int x = first_operand(call);
    if (strcmp(op, "Div") == 0)
        x = qs_build_cast(b, x, QS_FLOAT);
    return qs_build_binary(b, op, x, second_operand(call));
}

static int convert_average(struct qs_keras_call *call)
{
    size_t count = json_array_size(json_array_get(call->args, 0));

    if (!is_merging_layer(call))
        return qs_build_fail(call->b, "a list of tensors is needed");
    int sum = merge(call, "Add");
    return qs_build_binary(call->b, "Div", sum, qs_build_float(call->b, (double)count));
}

static int convert_not_equal(struct qs_keras_call *call)
{
    int x = first_operand(call);

    x = qs_build_binary(call->b, "Equal", x, second_operand(call));
    return qs_build_map(call->b, "Not", &x, 1, nullptr);
}

static int convert_not(struct qs_keras_call *call)
{
    return qs_build_map(call->b, "Not", QS_INPUTS(qs_build_cast(call->b, call->x, QS_BOOL)),
                        nullptr);
}

static int convert_where(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int operands[3];

    operands[0] =
        qs_build_cast(b, qs_keras_operand(call, qs_keras_argument(call, 0, "condition")), QS_BOOL);
    operands[1] =
        qs_build_cast(b, qs_keras_operand(call, qs_keras_argument(call, 1, "x|x1")), QS_FLOAT);
    operands[2] =
        qs_build_cast(b, qs_keras_operand(call, qs_keras_argument(call, 2, "y|x2")), QS_FLOAT);
    qs_build_align(b, operands, 3);
    int y = qs_build_node(b, "Where", operands, 3, nullptr);
    return qs_build_arranged(b, y,
                             (struct qs_arrangement){.moved = qs_build_is_moved(b, operands[0])});
}

static int convert_clip(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int low = qs_build_float(b, qs_keras_number(call, "x_min|clip_value_min", -G_MAXFLOAT));
    int high = qs_build_float(b, qs_keras_number(call, "x_max|clip_value_max", G_MAXFLOAT));

    return qs_build_map(b, "Clip", QS_INPUTS(qs_build_cast(b, call->x, QS_FLOAT), low, high),
                        nullptr);
}

/* True if a Clip has just brought the value within the range of the integer type. */
static bool is_clipped_to(const struct qs_graph *graph, int x, const struct qs_element_info *type)
{
    double span = ldexp(1, 8 * (int)type->size);
    double lowest = type->kind == 'i' ? -span / 2 : 0;

    for (const struct qs_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        if (node->outputs[0] != x || node->op != &qs_op_clip)
            continue;
        return qs_tensor_get(qs_graph_constant(graph, node->inputs[1]), 0) >= lowest &&
               qs_tensor_get(qs_graph_constant(graph, node->inputs[2]), 0) < lowest + span;
    }
    return false;
}

/* A cast of float32 to itself gives the same tensor, with its mask. */
static int convert_cast(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    const char *name = json_string_value(qs_keras_option(call, "dtype"));
    int element = qs_element_named(name);
    bool from_float = qs_build_dtype(b, call->x) == QS_FLOAT;

    if (element < 0)
        return qs_build_fail(b, "a cast to '%s' is not supported", name ? name : "?");
    const struct qs_element_info *type = &qs_elements[element];
    bool wraps = qs_element_wraps(type);
    if (type->dtype == QS_FLOAT && element != QS_F32 && qs_keras_is_masked(call))
        return qs_build_fail(b, "its input is masked, which is not supported here");
    if (type->dtype != QS_INT64)
        return qs_build_cast(b, call->x, type->dtype);
    if (wraps && from_float && !is_clipped_to(b->graph, call->x, type))
        return qs_build_fail(
            b, "what a float beyond the range of %s becomes depends on the backend; clip it first",
            name);
    /* Even between integers this is a node, for its result wraps around elsewhere than its input.
     */
    int y = qs_build_map(b, "Cast", &call->x, 1,
                         json_pack("{si}", "to", wraps ? type->onnx_type : QS_ONNX_INT64));
    if (!b->failed)
        qs_build_value(b, y)->narrow = wraps;
    return y;
}

static bool has_item(const struct qs_keras_list *list, int64_t item)
{
    for (size_t i = 0; i < list->count; i++)
        if (list->item[i] == item)
            return true;
    return false;
}

static int convert_reduction(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_unflattened(b, call->x);
    struct qs_keras_list axes = qs_keras_axes(call, x);
    bool keeps = qs_keras_flag(call, "keepdims", false);
    bool moved = qs_build_is_moved(b, x) && (keeps || !has_item(&axes, 1));

    if (!qs_keras_option(call, "axis") || has_item(&axes, 0))
        return qs_build_fail(b, "it reduces over the batch, so samples would affect each other");
    /* Logical reductions are the least and greatest of 0 and 1. The mean of integers is an integer
     * to TensorFlow, and a float to Keras 3. */
    bool whole = qs_build_dtype(b, x) == QS_INT64 &&
                 (b->major < 3 || strcmp(call->type->op, "ReduceMean") != 0);
    int y = qs_build_cast(b, x, whole ? QS_INT64 : QS_FLOAT);
    y = qs_build_node(b, call->type->op, QS_INPUTS(y, qs_build_ints(b, axes.item, axes.count)),
                      json_pack("{si}", "keepdims", keeps));
    return qs_build_arranged(b, y, (struct qs_arrangement){.moved = moved});
}

static int convert_logical_reduction(struct qs_keras_call *call)
{
    call->x = qs_build_cast(call->b, call->x, QS_BOOL);
    return qs_build_cast(call->b, convert_reduction(call), QS_BOOL);
}

static int swap_last_axes(struct qs_keras_builder *b, int x)
{
    int rank = qs_build_rank(b, x);
    int64_t order[QS_MAX_RANK] = {};

    if (rank < 2)
        return qs_build_fail(b, "a matrix is needed");
    for (int axis = 0; axis < rank; axis++)
        order[axis] = axis < rank - 2 ? axis : 2 * rank - 3 - axis;
    return qs_build_transpose(b, x, order, (size_t)rank);
}

static int convert_matmul(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_cast(b, qs_build_plain(b, first_operand(call)), QS_FLOAT);
    int y = qs_build_cast(b, qs_build_plain(b, second_operand(call)), QS_FLOAT);

    if (qs_keras_flag(call, "transpose_a", false) || qs_keras_flag(call, "adjoint_a", false))
        x = swap_last_axes(b, x);
    if (qs_keras_flag(call, "transpose_b", false) || qs_keras_flag(call, "adjoint_b", false))
        y = swap_last_axes(b, y);
    return qs_build_node(b, "MatMul", QS_INPUTS(x, y), nullptr);
}

/* As a matrix for each sample, with the summed axis at `place`. */
static int dot_operand(struct qs_keras_call *call, int x, int64_t given_axis, int place)
{
    struct qs_keras_builder *b = call->b;
    int plain = qs_build_plain(b, x);
    int axis = qs_build_axis(b, plain, given_axis);

    if (qs_build_rank(b, plain) > 3 || axis == 0)
        return qs_build_fail(b, "only vectors and matrices are supported");
    if (qs_keras_flag(call, "normalize", false))
        plain = qs_keras_unit_length(b, plain, &(struct qs_keras_list){1, {axis}});
    if (qs_build_rank(b, plain) == 2)
        return qs_build_unsqueeze(b, plain, 3 - place);
    return axis == place ? plain : swap_last_axes(b, plain);
}

static int convert_dot(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    g_autoptr(GArray) operands = qs_keras_operands(call);
    struct qs_keras_list axes = qs_keras_sizes(call, "axes", 2, -1);
    const int *pair = &g_array_index(operands, int, 0);

    if (operands->len != 2)
        return qs_build_fail(b, "a list of two tensors is needed");
    int x = dot_operand(call, pair[0], axes.item[0], 2);
    x = qs_build_node(b, "MatMul", QS_INPUTS(x, dot_operand(call, pair[1], axes.item[1], 1)),
                      nullptr);
    if (qs_build_rank(b, pair[0]) == 3 && qs_build_rank(b, pair[1]) == 3)
        return x;
    return qs_build_reshape(b, x, QS_LIST(int64_t, 0, -1));
}

/* Inception-ResNet's, in keras.applications. */
static int convert_scaled_sum(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    g_autoptr(GArray) operands = qs_keras_operands(call);
    int scale = qs_build_float(b, qs_keras_number(call, "scale", 1));

    if (operands->len != 2)
        return qs_build_fail(b, "a list of two tensors is needed");
    return qs_build_binary(b, "Add", call->x,
                           qs_build_binary(b, "Mul", g_array_index(operands, int, 1), scale));
}

const struct qs_keras_type qs_keras_math[] = {
    {"Add|tf.add|tf.add_n|op.Add|op.AddV2", convert_binary, .op = "Add",
     .masking = QS_MASK_COMPUTED},
    {"Subtract|tf.subtract|op.Sub", convert_binary, .op = "Sub", .masking = QS_MASK_COMPUTED},
    {"Multiply|tf.multiply|op.Mul", convert_binary, .op = "Mul", .masking = QS_MASK_COMPUTED},
    {"Divide|TrueDivide|tf.divide|tf.truediv|op.RealDiv", convert_binary, .op = "Div"},
    {"Maximum|tf.maximum|op.Maximum", convert_binary, .op = "Max", .masking = QS_MASK_COMPUTED},
    {"Minimum|tf.minimum|op.Minimum", convert_binary, .op = "Min", .masking = QS_MASK_COMPUTED},
    {"Power|tf.pow|op.Pow", convert_binary, .op = "Pow"},
    {"Equal|tf.equal|tf.eq", convert_binary, .op = "Equal"},
    {"Less|tf.less", convert_binary, .op = "Less"},
    {"LessEqual|tf.less_equal", convert_binary, .op = "LessOrEqual"},
    {"Greater|tf.greater", convert_binary, .op = "Greater"},
    {"GreaterEqual|tf.greater_equal", convert_binary, .op = "GreaterOrEqual"},
    {"LogicalAnd|tf.logical_and", convert_binary, .op = "And"},
    {"LogicalOr|tf.logical_or", convert_binary, .op = "Or"},
    {"tf.bias_add", convert_binary, .op = "Add"},
    {"NotEqual|tf.not_equal|tf.ne", .convert = convert_not_equal},
    {"LogicalNot|tf.logical_not", .convert = convert_not},
    {"Where|tf.where", .convert = convert_where},
    {"Average", convert_average, .masking = QS_MASK_REFUSED},
    {"Clip|tf.clip_by_value", .convert = convert_clip},
    {"Cast|tf.cast", convert_cast, .masking = QS_MASK_COMPUTED},
    {"Mean|tf.reduce_mean", convert_reduction, .op = "ReduceMean"},
    {"Sum|tf.reduce_sum", convert_reduction, .op = "ReduceSum"},
    {"Max|Amax|tf.reduce_max", convert_reduction, .op = "ReduceMax"},
    {"Min|Amin|tf.reduce_min", convert_reduction, .op = "ReduceMin"},
    {"Prod|tf.reduce_prod", convert_reduction, .op = "ReduceProd"},
    {"Any|tf.reduce_any", convert_logical_reduction, .op = "ReduceMax"},
    {"All|tf.reduce_all", convert_logical_reduction, .op = "ReduceMin"},
    {"Matmul|tf.matmul", .convert = convert_matmul},
    {"Dot", .convert = convert_dot},
    {"CustomScaleLayer", .convert = convert_scaled_sum},
    {},
};
