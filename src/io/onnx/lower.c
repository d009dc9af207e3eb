#include "io/onnx/lower.h"

#include <math.h>
#include <string.h>

#include "ops/emit.h"
#include "ops/table.h"

constexpr int NEGATIVE_AXES = 11; /* the opset that brought them */

/* Attributes that are newer than their op. One that has its default, as text or as every number
 * of a list, is left out. */
static const struct late_attribute {
    const char *op, *name;
    int opset;
    int64_t default_number;
    const char *text; /* the default, or with `only_text` the one value that is new */
    bool only_text;
} late_attributes[] = {
    {"AveragePool", "dilations", 19, 1, nullptr, false},
    {"Pad", "mode", 19, 0, "wrap", true},
    {"Reshape", "allowzero", 14, 0, nullptr, false},
    {"Resize", "antialias", 18, 0, nullptr, false},
    {"Resize", "axes", 18, INT64_MIN, nullptr, false},
    {"Resize", "keep_aspect_ratio_policy", 18, 0, "stretch", false},
    {"Resize", "coordinate_transformation_mode", 19, 0, "half_pixel_symmetric", true},
    {"ScatterElements", "reduction", 18, 0, "none", false},
    {"ScatterND", "reduction", 18, 0, "none", false},
    {"Shape", "start", 15, 0, nullptr, false},
    {"Shape", "end", 15, INT64_MAX, nullptr, false},
    {"SpaceToDepth", "mode", 28, 0, "DCR", false},
    {"Split", "num_outputs", 18, 0, nullptr, false},
};

static bool has_default(const struct qs_attr *attr, const struct late_attribute *late)
{
    if (!attr->tensor)
        return late->text && strcmp(attr->text, late->text) == 0;
    for (size_t i = 0; i < qs_tensor_count(attr->tensor); i++)
        if (qs_tensor_get(attr->tensor, i) != (double)late->default_number)
            return false;
    return true;
}

/* The opset that the attribute needs, or -1 if it is to be left out. */
static int attribute_opset(const struct qs_node *node, const struct qs_attr *attr)
{
    if (g_str_has_prefix(attr->name, "expected_"))
        return -1;
    for (size_t i = 0; i < G_N_ELEMENTS(late_attributes); i++) {
        const struct late_attribute *late = &late_attributes[i];

        if (strcmp(late->op, node->op->name) != 0 || strcmp(late->name, attr->name) != 0)
            continue;
        if (late->only_text)
            return has_default(attr, late) ? late->opset : 0;
        return has_default(attr, late) ? -1 : late->opset;
    }
    return 0;
}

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

/* Newer ops in terms of older ones. The forms are PyTorch's, which runtimes recognise and fuse. */
typedef int decomposition(struct qs_emitter e, const struct qs_node *node, const int *in);

static int with_number(struct qs_emitter e, const struct qs_op *op, int x, double number)
{
    return qs_emit_binary(e, op, x, qs_emit_float(e, number));
}

static int mean_of_last_axis(struct qs_emitter e, int x)
{
    return qs_emit_binary(e, &qs_op_reduce_mean, x, qs_emit_ints(e, &(int64_t){-1}, 1));
}

static int rms_norm(struct qs_emitter e, const struct qs_node *node, const int *in)
{
    int variance = mean_of_last_axis(e, with_number(e, &qs_op_pow, in[0], 2));
    int sum = with_number(e, &qs_op_add, variance, qs_attr_float(node, "epsilon", 1e-5F));
    int unit = qs_emit_binary(e, &qs_op_div, in[0], qs_emit_unary(e, &qs_op_sqrt, sum));

    return qs_emit_binary(e, &qs_op_mul, unit, in[1]);
}

static int layer_norm(struct qs_emitter e, const struct qs_node *node, const int *in)
{
    int centred = qs_emit_binary(e, &qs_op_sub, in[0], mean_of_last_axis(e, in[0]));
    int scaled = rms_norm(e, node, (int[]){centred, in[1]});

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

static int mish(struct qs_emitter e, const struct qs_node *, const int *in)
{
    int gate = qs_emit_unary(e, &qs_op_tanh, qs_emit_unary(e, &qs_op_softplus, in[0]));

    return qs_emit_binary(e, &qs_op_mul, in[0], gate);
}

static int swish(struct qs_emitter e, const struct qs_node *node, const int *in)
{
    float alpha = qs_attr_float(node, "alpha", 1);
    int x = alpha == 1 ? in[0] : with_number(e, &qs_op_mul, in[0], alpha);

    return qs_emit_binary(e, &qs_op_mul, in[0], qs_emit_unary(e, &qs_op_sigmoid, x));
}

static int hard_swish(struct qs_emitter e, const struct qs_node *, const int *in)
{
    int gate = qs_emit_unary(e, &qs_op_hard_sigmoid, in[0]);

    qs_attr_set_float(qs_emitted(e), "alpha", 1.0F / 6);
    return qs_emit_binary(e, &qs_op_mul, in[0], gate);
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
        {&qs_op_mish, mish},
        {&qs_op_swish, swish},
        {&qs_op_layer_normalization, layer_norm},
        {&qs_op_rms_normalization, rms_norm},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(table); i++)
        if (table[i].op == node->op && node->output_count == 1 &&
            qs_attr_int(node, "axis", -1) == -1)
            return table[i].emit;
    return nullptr;
}

int qs_onnx_lowest_opset(const struct qs_graph *graph, const struct qs_node *node)
{
    int opset = node->op->since;

    if (decomposition_of(node) || former_attribute(graph, node) ||
        (node->op->traits & QS_OP_SOFTMAX_AXIS && qs_attr_int(node, "axis", -1) == -1))
        opset = NEGATIVE_AXES;
    if (node->op == &qs_op_pad && qs_node_input(node, 3) != QS_NONE)
        opset = 18;
    for (size_t i = 0; i < node->attr_count; i++)
        opset = MAX(opset, attribute_opset(node, &node->attrs[i]));
    return opset;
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

/* Inside the graph every float is a float32 and every integer an int64. */
static void write_cast(struct qs_builder *builder, const struct qs_node *node, const char *input,
                       const char *const *outputs)
{
    struct qs_error ignored;
    int64_t to = qs_attr_int(node, "to", 0);
    const struct qs_element_info *type = qs_type_find(to, &ignored);

    if (type->dtype == QS_INT64 && type->size < 8) {
        input = qs_builder_step(builder, node->name, "Cast", input, nullptr);
        qs_builder_int(builder, "to", to);
    }
    qs_builder_node(builder, node->name, "Cast", (const char *[]){input, nullptr}, outputs);
    qs_builder_int(builder, "to", qs_type_of(type->dtype));
}

/* NOLINTNEXTLINE(misc-no-recursion): the parts are never decomposed */
void qs_onnx_write_node(struct qs_builder *builder, const struct qs_graph *graph,
                        const struct qs_node *node, const char *const *inputs,
                        const char *const *outputs)
{
    bool lowered = builder->opset < node->op->since;
    const char *former = lowered ? former_attribute(graph, node) : nullptr;
    struct qs_tensor *list = qs_graph_constant(graph, qs_node_input(node, 1));

    if (lowered && decomposition_of(node)) {
        write_decomposed(builder, node, inputs, outputs[0]);
        return;
    }
    if (node->op == &qs_op_cast) {
        write_cast(builder, node, inputs[0], outputs);
        return;
    }
    qs_builder_node(builder, node->name, node->op->name, inputs, outputs);
    for (size_t i = 0; i < node->attr_count; i++)
        if (attribute_opset(node, &node->attrs[i]) >= 0 &&
            !(former && strcmp(node->attrs[i].name, "noop_with_empty_axes") == 0))
            qs_builder_attribute(builder, &node->attrs[i]);
    if (former && list)
        qs_builder_attribute(builder, &(struct qs_attr){(char *)former, list, nullptr});
    if (lowered && node->op->traits & QS_OP_SOFTMAX_AXIS && !qs_attr_find(node, "axis"))
        qs_builder_int(builder, "axis", -1);
    if (node->op == &qs_op_split && builder->opset >= 18 && !inputs[1] &&
        !qs_attr_find(node, "num_outputs"))
        qs_builder_int(builder, "num_outputs", (int64_t)node->output_count);
}
