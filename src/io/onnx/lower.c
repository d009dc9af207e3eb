#include "io/onnx/lower.h"

#include <math.h>
#include <string.h>

#include "ops/emit.h"
#include "ops/table.h"

constexpr int NEGATIVE_AXES = 11; /* the opset that brought them */

/* The attribute that input 1 was until the op took its present form, if it can go back there. */
static const char *former_attribute(const struct qs_graph *graph, const struct qs_node *node)
{
    const struct qs_tensor *list = qs_graph_constant(graph, qs_node_input(node, 1));

    if ((qs_node_input(node, 1) != QS_NONE && !list) ||
        (qs_attr_int(node, "noop_with_empty_axes", 0) && !(list && qs_tensor_count(list))))
        return nullptr;
    for (const struct qs_moved_attribute *moved = qs_moved_attributes; moved->op; moved++)
        if (qs_moved_attribute_applies(moved, node->op) && moved->opset > NEGATIVE_AXES)
            return moved->name;
    return nullptr;
}

/* Newer ops in terms of older ones: those that the import fuses, in PyTorch's forms, which runtimes
 * recognise too, and those that are newer than the runtimes. */
typedef int decomposition(struct qs_emitter e, const struct qs_node *node, const int *in);

static int with_number(struct qs_emitter e, const struct qs_op *op, int x, double number)
{
    return qs_emit_binary(e, op, x, qs_emit_float(e, number));
}

static int mean_of_last_axis(struct qs_emitter e, int x)
{
    return qs_emit_binary(e, &qs_op_reduce_mean, x, qs_emit_ints(e, &(int64_t){-1}, 1));
}

static int layer_norm(struct qs_emitter e, const struct qs_node *node, const int *in)
{
    int centred = qs_emit_binary(e, &qs_op_sub, in[0], mean_of_last_axis(e, in[0]));
    int variance = mean_of_last_axis(e, with_number(e, &qs_op_pow, centred, 2));
    int sum = with_number(e, &qs_op_add, variance, qs_attr_float(node, "epsilon", 1e-5F));
    int unit = qs_emit_binary(e, &qs_op_div, centred, qs_emit_unary(e, &qs_op_sqrt, sum));
    int scaled = qs_emit_binary(e, &qs_op_mul, unit, in[1]);

    return in[2] == QS_NONE ? scaled : qs_emit_binary(e, &qs_op_add, scaled, in[2]);
}

static int gelu(struct qs_emitter e, const struct qs_node *node, const int *in)
{
    int curve;

    if (strcmp(qs_attr_text(node, "approximate", "none"), "tanh") == 0) {
        int cubic = with_number(e, &qs_op_mul, with_number(e, &qs_op_pow, in[0], 3), 0.044715);
        int sum = qs_emit_binary(e, &qs_op_add, in[0], cubic);

        curve = qs_emit_unary(e, &qs_op_tanh, with_number(e, &qs_op_mul, sum, sqrt(2 / G_PI)));
    } else {
        curve = qs_emit_unary(e, &qs_op_erf, with_number(e, &qs_op_div, in[0], G_SQRT2));
    }
    int gate = with_number(e, &qs_op_add, curve, 1);
    return with_number(e, &qs_op_mul, qs_emit_binary(e, &qs_op_mul, in[0], gate), 0.5);
}

/* e^x - 1 = tanh(x / 2) (e^x + 1), which keeps the digits of a small x. */
static int exp_minus_one(struct qs_emitter e, const struct qs_node *, const int *in)
{
    int ratio = qs_emit_unary(e, &qs_op_tanh, with_number(e, &qs_op_mul, in[0], 0.5));
    int sum = with_number(e, &qs_op_add, qs_emit_unary(e, &qs_op_exp, in[0]), 1);

    return qs_emit_binary(e, &qs_op_mul, ratio, sum);
}

/* log(u) + (x - (u - 1)) / u with u = 1 + x, which gives back what rounding u has lost. */
static int log_of_one_plus(struct qs_emitter e, const struct qs_node *, const int *in)
{
    int u = with_number(e, &qs_op_add, in[0], 1);
    int lost = qs_emit_binary(e, &qs_op_sub, in[0], with_number(e, &qs_op_sub, u, 1));
    int correction = qs_emit_binary(e, &qs_op_div, lost, u);

    return qs_emit_binary(e, &qs_op_add, qs_emit_unary(e, &qs_op_log, u), correction);
}

static int hard_swish(struct qs_emitter e, const struct qs_node *, const int *in)
{
    int gate = qs_emit_unary(e, &qs_op_hard_sigmoid, in[0]);

    qs_attr_set_float(qs_emitted(e), "alpha", 1.0F / 6);
    return qs_emit_binary(e, &qs_op_mul, in[0], gate);
}

/* The older op puts channels innermost, which makes no difference if each is a sample of its own.
 */
static int space_to_depth(struct qs_emitter e, const struct qs_node *node, const int *in)
{
    int planes =
        qs_emit_binary(e, &qs_op_reshape, in[0], qs_emit_ints(e, (int64_t[]){-1, 1, 0, 0}, 4));
    int moved = qs_emit_unary(e, &qs_op_space_to_depth, planes);

    qs_attr_set_int(qs_emitted(e), "blocksize", qs_attr_int(node, "blocksize", 1));
    int whole = qs_emit_unary(e, &qs_op_shape, in[0]);
    int batch = qs_emit_binary(e, &qs_op_gather, whole, qs_emit_ints(e, &(int64_t){0}, 1));
    int shape = qs_emit_binary(e, &qs_op_concat, batch, qs_emit_ints(e, (int64_t[]){-1, 0, 0}, 3));
    qs_attr_set_int(qs_emitted(e), "axis", 0);
    return qs_emit_binary(e, &qs_op_reshape, moved, shape);
}

/* The first opset that has the node as it is. */
static int first_opset(const struct qs_node *node)
{
    return node->op == &qs_op_space_to_depth && strcmp(qs_attr_text(node, "mode", ""), "CRD") == 0
               ? 28
               : node->op->since;
}

/* nullptr if the node has none. */
static decomposition *decomposition_of(const struct qs_node *node)
{
    static const struct {
        const struct qs_op *op;
        decomposition *emit;
    } table[] = {
        {&qs_op_gelu, gelu},
        {&qs_op_hard_swish, hard_swish},
        {&qs_op_layer_normalization, layer_norm},
        {&qs_op_space_to_depth, space_to_depth},
        {&qs_op_expm1, exp_minus_one},
        {&qs_op_log1p, log_of_one_plus},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        if (table[i].op == node->op && node->output_count == 1 &&
            qs_attr_int(node, "axis", -1) == -1)
            return table[i].emit;
    return nullptr;
}

int qs_onnx_lowest_opset(const struct qs_graph *graph, const struct qs_node *node)
{
    if (decomposition_of(node) || former_attribute(graph, node) ||
        (node->op->traits & QS_OP_SOFTMAX_AXIS && qs_attr_int(node, "axis", -1) == -1))
        return NEGATIVE_AXES;
    return node->op->since;
}

size_t qs_onnx_input_count(const struct qs_graph *graph, const struct qs_node *node, int opset)
{
    return opset < node->op->since && former_attribute(graph, node) ? 1 : node->input_count;
}

/* NOLINTNEXTLINE(misc-no-recursion): the parts are never decomposed */
static void write_decomposed(struct qs_builder *builder, const struct qs_node *node,
                             const char *const *inputs, const char *output)
{
    struct qs_graph *parts = qs_graph_new("");
    int operands[3] = {QS_NONE, QS_NONE, QS_NONE};

    g_ptr_array_add(builder->graphs, parts);
    for (size_t i = 0; i < node->input_count && *inputs[i]; i++)
        operands[i] = qs_graph_add_value(parts, inputs[i], nullptr);
    size_t given = parts->value_count;
    decomposition_of(node)((struct qs_emitter){parts, node->name}, node, operands);
    g_autofree const char **names = g_new0(const char *, parts->value_count);
    for (size_t i = 0; i < parts->value_count; i++)
        names[i] = i < given ? inputs[i] : qs_builder_name(builder, parts->values[i].name, "");
    for (size_t n = 0; n < parts->node_count; n++) {
        const struct qs_node *part = &parts->nodes[n];
        const char *in[3] = {};

        for (size_t i = 0; i < qs_onnx_input_count(parts, part, builder->opset); i++) {
            const struct qs_tensor *constant = qs_graph_constant(parts, part->inputs[i]);

            in[i] = names[part->inputs[i]];
            if (constant)
                qs_builder_initializer(builder, in[i], (int)qs_type_of(constant->dtype),
                                       &constant->shape, constant->data);
        }
        qs_onnx_write_node(builder, parts, part, in,
                           (const char *[]){names[part->outputs[0]], nullptr});
    }
    qs_builder_rename_result(builder, output);
}

static bool is_written(const struct qs_node *node, const char *attribute, bool in_former_form)
{
    return !g_str_has_prefix(attribute, "expected_") &&
           !(in_former_form && strcmp(attribute, "noop_with_empty_axes") == 0) &&
           !(node->op == &qs_op_space_to_depth && strcmp(attribute, "mode") == 0);
}

/* NOLINTNEXTLINE(misc-no-recursion): the parts are never decomposed */
void qs_onnx_write_node(struct qs_builder *builder, const struct qs_graph *graph,
                        const struct qs_node *node, const char *const *inputs,
                        const char *const *outputs)
{
    bool lowered = builder->opset < first_opset(node);
    const char *former = lowered ? former_attribute(graph, node) : nullptr;
    struct qs_tensor *list = qs_graph_constant(graph, qs_node_input(node, 1));

    if (lowered && decomposition_of(node)) {
        write_decomposed(builder, node, inputs, outputs[0]);
        return;
    }
    qs_builder_node(builder, node->name, node->op->name, inputs, outputs);
    for (size_t i = 0; i < node->attr_count; i++)
        if (is_written(node, node->attrs[i].name, former != nullptr))
            qs_builder_attribute(builder, &node->attrs[i]);
    if (former && list)
        qs_builder_attribute(builder, &(struct qs_attr){(char *)former, list, nullptr});
    if (lowered && node->op->traits & QS_OP_SOFTMAX_AXIS && !qs_attr_find(node, "axis"))
        qs_builder_int(builder, "axis", -1);
    if (node->op == &qs_op_split && builder->opset >= 18 && !inputs[1] &&
        !qs_attr_find(node, "num_outputs"))
        qs_builder_int(builder, "num_outputs", (int64_t)node->output_count);
}
