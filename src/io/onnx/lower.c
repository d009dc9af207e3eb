#include "io/onnx/lower.h"

#include <math.h>
#include <string.h>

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

static bool is_softmax(const struct qs_node *node)
{
    return node->op == &qs_op_softmax || node->op == &qs_op_log_softmax ||
           node->op == &qs_op_hardmax;
}

static bool can_spell_out(const struct qs_node *node)
{
    if (node->op == &qs_op_layer_normalization || node->op == &qs_op_rms_normalization)
        return node->output_count == 1 && qs_attr_int(node, "axis", -1) == -1;
    return node->op == &qs_op_gelu || node->op == &qs_op_hard_swish || node->op == &qs_op_swish ||
           node->op == &qs_op_mish;
}

int qs_onnx_lowest_opset(const struct qs_graph *graph, const struct qs_node *node)
{
    int opset = node->op->since;

    if (can_spell_out(node) || former_attribute(graph, node) ||
        (is_softmax(node) && qs_attr_int(node, "axis", -1) == -1))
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

/* The spelled-out forms are PyTorch's, which runtimes recognise and fuse again. */
struct speller {
    struct qs_builder *builder;
    const struct qs_node *node;
};

static const char *apply(struct speller s, const char *op_type, const char *first,
                         const char *second)
{
    return qs_builder_step(s.builder, s.node->name, op_type, first, second);
}

static const char *apply_number(struct speller s, const char *op_type, const char *first,
                                double number)
{
    return apply(s, op_type, first,
                 qs_builder_scalar(s.builder, s.node->name, ".constant", (float)number));
}

static const char *mean_of_last_axis(struct speller s, const char *x)
{
    static int64_t last = -1;
    static struct qs_tensor axes = {.dtype = QS_INT64, .shape = {1, {1}}, .data = &last};
    const char *name = s.builder->opset < qs_op_reduce_mean.since
                           ? nullptr
                           : qs_builder_name(s.builder, s.node->name, ".axes");
    const char *mean = apply(s, "ReduceMean", x, name);

    if (name)
        qs_builder_initializer(s.builder, name, QS_ONNX_INT64, &axes.shape, axes.data);
    else
        qs_builder_attribute(s.builder, &(struct qs_attr){"axes", &axes, nullptr});
    return mean;
}

static void spell_norm(struct speller s, const char *const *inputs)
{
    bool centres = s.node->op == &qs_op_layer_normalization;
    const char *x =
        centres ? apply(s, "Sub", inputs[0], mean_of_last_axis(s, inputs[0])) : inputs[0];
    const char *variance = mean_of_last_axis(s, apply_number(s, "Pow", x, 2));
    const char *sum = apply_number(s, "Add", variance, qs_attr_float(s.node, "epsilon", 1e-5F));
    const char *scaled =
        apply(s, "Mul", apply(s, "Div", x, apply(s, "Sqrt", sum, nullptr)), inputs[1]);

    if (inputs[2] && *inputs[2])
        apply(s, "Add", scaled, inputs[2]);
}

static void spell_gelu(struct speller s, const char *x)
{
    const char *curve;

    if (strcmp(qs_attr_text(s.node, "approximate", "none"), "tanh") == 0) {
        const char *cubic = apply_number(s, "Mul", apply_number(s, "Pow", x, 3), 0.044715);

        curve = apply(s, "Tanh", apply_number(s, "Mul", apply(s, "Add", x, cubic), sqrt(2 / G_PI)),
                      nullptr);
    } else {
        curve = apply(s, "Erf", apply_number(s, "Div", x, G_SQRT2), nullptr);
    }
    apply_number(s, "Mul", apply(s, "Mul", x, apply_number(s, "Add", curve, 1)), 0.5);
}

static const char *spell_gate(struct speller s, const char *x)
{
    float alpha = qs_attr_float(s.node, "alpha", 1);

    if (s.node->op == &qs_op_mish)
        return apply(s, "Tanh", apply(s, "Softplus", x, nullptr), nullptr);
    if (s.node->op == &qs_op_swish)
        return apply(s, "Sigmoid", alpha == 1 ? x : apply_number(s, "Mul", x, alpha), nullptr);
    const char *gate = apply(s, "HardSigmoid", x, nullptr);
    qs_builder_float(s.builder, "alpha", 1.0F / 6);
    return gate;
}

static void spell_out(struct speller s, const char *const *inputs, const char *output)
{
    if (s.node->op == &qs_op_gelu)
        spell_gelu(s, inputs[0]);
    else if (s.node->input_count > 1)
        spell_norm(s, inputs);
    else
        apply(s, "Mul", inputs[0], spell_gate(s, inputs[0]));
    qs_builder_rename_result(s.builder, output);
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

void qs_onnx_write_node(struct qs_builder *builder, const struct qs_graph *graph,
                        const struct qs_node *node, const char *const *inputs,
                        const char *const *outputs)
{
    bool lowered = builder->opset < node->op->since;
    const char *former = lowered ? former_attribute(graph, node) : nullptr;
    struct qs_tensor *list = qs_graph_constant(graph, qs_node_input(node, 1));

    if (lowered && can_spell_out(node)) {
        spell_out((struct speller){builder, node}, inputs, outputs[0]);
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
    if (lowered && is_softmax(node) && !qs_attr_find(node, "axis"))
        qs_builder_int(builder, "axis", -1);
    if (node->op == &qs_op_split && builder->opset >= 18 && !inputs[1] &&
        !qs_attr_find(node, "num_outputs"))
        qs_builder_int(builder, "num_outputs", (int64_t)node->output_count);
}
