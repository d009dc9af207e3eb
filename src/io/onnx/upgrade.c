/* Bringing nodes of older opsets to the form that the ops follow. */
#include <string.h>

#include "io/onnx/format.h"
#include "ops/emit.h"
#include "ops/table.h"

const struct qs_moved_attribute qs_moved_attributes[] = {
    {"Clip", "min", 1, 11},     {"Clip", "max", 2, 11},       {"Pad", "pads", 1, 11},
    {"Pad", "value", 2, 11},    {"ReduceSum", "axes", 1, 13}, {"Reduce", "axes", 1, 18},
    {"Reshape", "shape", 1, 5}, {"Resize", "scales", 1, 9},   {"Slice", "starts", 1, 10},
    {"Slice", "ends", 2, 10},   {"Slice", "axes", 3, 10},     {"Split", "split", 1, 13},
    {"Squeeze", "axes", 1, 13}, {"TopK", "k", 1, 10},         {"Unsqueeze", "axes", 1, 13},
    {nullptr, nullptr, 0, 0},
};

bool qs_moved_attribute_applies(const struct qs_moved_attribute *moved, const struct qs_op *op)
{
    return strcmp(moved->op, op->traits & QS_OP_REDUCES ? "Reduce" : op->name) == 0 ||
           strcmp(moved->op, op->name) == 0;
}

static const struct {
    const char *retired, *successor;
} successors[] = {
    {"Dropout", "Identity"},
    {"Erfc", "Erf"}, /* not ONNX, but what tf2onnx writes for GELU */
    {"Scatter", "ScatterElements"},
    {"Upsample", "Resize"},
};

/* These mean nothing to inference in float, and other opsets than their own reject them. */
static const char *const ignored_attributes[] = {
    "broadcast", "consumed_inputs", "is_test",       "momentum",
    "ratio",     "round_mode",      "saturate",      "seed",
    "spatial",   "stash_type",      "storage_order", "training_mode",
};

/* What the ops read, or what cannot change their float results. Any other attribute is from an
 * opset that we do not know. */
static const char *const known_attributes[] = {"align_corners",
                                               "allowzero",
                                               "alpha",
                                               "antialias",
                                               "approximate",
                                               "auto_pad",
                                               "axes",
                                               "axis",
                                               "batch_dims",
                                               "beta",
                                               "bias",
                                               "blocksize",
                                               "ceil_mode",
                                               "center_point_box",
                                               "coordinate_transformation_mode",
                                               "count_include_pad",
                                               "cubic_coeff_a",
                                               "detect_negative",
                                               "detect_positive",
                                               "dilations",
                                               "dtype",
                                               "end",
                                               "epsilon",
                                               "equation",
                                               "exclude_outside",
                                               "exclusive",
                                               "extrapolation_value",
                                               "fmod",
                                               "gamma",
                                               "group",
                                               "interleaved",
                                               "is_causal",
                                               "k",
                                               "keep_aspect_ratio_policy",
                                               "keepdims",
                                               "kernel_shape",
                                               "kv_num_heads",
                                               "lambd",
                                               "largest",
                                               "left_window_size",
                                               "mode",
                                               "nearest_mode",
                                               "noop_with_empty_axes",
                                               "num_groups",
                                               "num_heads",
                                               "num_outputs",
                                               "output_height",
                                               "output_padding",
                                               "output_shape",
                                               "output_width",
                                               "p",
                                               "padding_mode",
                                               "pads",
                                               "perm",
                                               "q_num_heads",
                                               "qk_matmul_output_mode",
                                               "reduction",
                                               "reverse",
                                               "right_window_size",
                                               "rotary_embedding_dim",
                                               "sampling_ratio",
                                               "scale",
                                               "select_last_index",
                                               "size",
                                               "softcap",
                                               "softmax_precision",
                                               "sorted",
                                               "spatial_scale",
                                               "start",
                                               "strides",
                                               "to",
                                               "transA",
                                               "transB",
                                               "upper",
                                               "value",
                                               nullptr};

const struct qs_op *qs_onnx_op_find(const char *op_type)
{
    for (size_t i = 0; i < G_N_ELEMENTS(successors); i++)
        if (strcmp(op_type, successors[i].retired) == 0)
            return qs_op_find(successors[i].successor);
    return qs_op_find(op_type);
}

static void move_attributes(struct qs_emitter e, struct qs_node *node)
{
    for (const struct qs_moved_attribute *moved = qs_moved_attributes; moved->op; moved++) {
        const struct qs_attr *attr = qs_attr_find(node, moved->name);

        if (!attr || !attr->tensor || !qs_moved_attribute_applies(moved, node->op))
            continue;
        struct qs_tensor *tensor = attr->tensor;
        /* Integers become lists, and floats stay as they are. */
        tensor = tensor->dtype == QS_INT64
                     ? qs_tensor_of(QS_INT64, 1, qs_tensor_count(tensor), tensor->data)
                     : qs_tensor_share(tensor);
        qs_node_set_input(node, moved->input, qs_emit_value(e, moved->name, tensor));
        qs_attr_remove(node, moved->name);
    }
}

static void rename_mode(struct qs_node *node, const char *old, const char *present)
{
    if (strcmp(qs_attr_text(node, "mode", ""), old) == 0)
        qs_attr_set_text(node, "mode", present);
}

static void upgrade_resize(struct qs_node *node, bool has_region)
{
    const char *mapping = "coordinate_transformation_mode";

    rename_mode(node, "bilinear", "linear");
    if (!has_region) {
        qs_node_set_input(node, 2, qs_node_input(node, 1));
        qs_attr_set_text(node, mapping, "asymmetric");
        qs_attr_set_text(node, "nearest_mode", "floor");
    }
    if (strcmp(qs_attr_text(node, mapping, ""), "tf_crop_and_resize") != 0)
        qs_node_set_input(node, 1, QS_NONE);
    /* Opset 11 had no way to omit the scales, and gave an empty list instead. */
    if (qs_node_input(node, 3) != QS_NONE)
        node->inputs[2] = QS_NONE;
}

/* In opset 10 the nearest place is found by rounding up along an axis that shrinks, and down along
 * one that grows. Where both may occur, the node shrinks and a second one enlarges. */
static void upgrade_nearest(struct qs_emitter e, struct qs_node *node)
{
    int scales = qs_node_input(node, 2);
    const struct qs_tensor *fixed = qs_graph_constant(e.graph, scales);
    bool shrinks = !fixed;
    bool grows = !fixed;

    for (size_t i = 0; fixed && i < qs_tensor_count(fixed); i++) {
        shrinks |= qs_tensor_get(fixed, i) < 1;
        grows |= qs_tensor_get(fixed, i) > 1;
    }
    if (shrinks)
        qs_attr_set_text(node, "nearest_mode", "ceil");
    if (!shrinks || !grows || scales == QS_NONE || !node->output_count)
        return;
    int output = node->outputs[0];
    int one = qs_emit_float(e, 1);
    int shrunk = node->outputs[0] = qs_emit_value(e, "shrunk", nullptr);
    int down = node->inputs[2] = qs_emit_value(e, "down", nullptr);
    qs_emit_node(e, &qs_op_min, (int[]){scales, one}, 2, down);
    int up = qs_emit_binary(e, &qs_op_max, scales, one);
    qs_emit_node(e, &qs_op_resize, (int[]){shrunk, QS_NONE, up}, 3, output);
    qs_attr_set_text(qs_emitted(e), "coordinate_transformation_mode", "asymmetric");
    qs_attr_set_text(qs_emitted(e), "nearest_mode", "floor");
}

/* Before opset 13 the axes from `axis` on were taken together. */
static void upgrade_softmax(struct qs_emitter e, struct qs_node *node)
{
    int64_t axis = qs_attr_int(node, "axis", 1);
    int input = qs_node_input(node, 0);
    int output = node->output_count ? node->outputs[0] : QS_NONE;
    int parts[2];

    if (axis == -1 || input == QS_NONE || output == QS_NONE)
        return;
    int flat = qs_emit_value(e, "flat", nullptr);
    parts[0] = qs_emit_value(e, "result", nullptr);
    parts[1] = qs_emit_value(e, "shape", nullptr);
    node->inputs[0] = flat;
    node->outputs[0] = parts[0];
    qs_attr_remove(node, "axis");
    qs_emit_node(e, &qs_op_flatten, &input, 1, flat);
    qs_attr_set_int(qs_emitted(e), "axis", axis);
    qs_emit_node(e, &qs_op_shape, &input, 1, parts[1]);
    qs_emit_node(e, &qs_op_reshape, parts, 2, output);
}

/* Makes a node that computes erf give 1 - erf. */
static void complement(struct qs_emitter e, struct qs_node *node)
{
    int output = node->outputs[0];
    int parts[2];

    parts[0] = qs_emit_value(e, "one", qs_tensor_of(QS_FLOAT, 0, 1, (float[]){1}));
    parts[1] = qs_emit_value(e, "result", nullptr);
    node->outputs[0] = parts[1];
    qs_emit_node(e, &qs_op_sub, parts, 2, output);
}

static int upgrade_type(struct qs_node *node, const char *name, struct qs_error *err)
{
    const struct qs_element_info *type = qs_type_find(qs_attr_int(node, name, 0), err);

    if (type && (!qs_element_wraps(type) || node->op != &qs_op_cast))
        qs_attr_set_int(node, name, qs_type_of(type->dtype));
    return type ? 0 : -1;
}

static bool is_training(const struct qs_graph *graph, const struct qs_node *node)
{
    const struct qs_tensor *flag = qs_graph_constant(graph, qs_node_input(node, 2));

    if (node->op == &qs_op_identity && qs_node_input(node, 2) != QS_NONE)
        return !flag || qs_tensor_count(flag) != 1 || qs_tensor_get(flag, 0) != 0;
    return qs_attr_int(node, "training_mode", 0) != 0;
}

int qs_onnx_upgrade(struct qs_graph *graph, const char *op_type, int64_t opset,
                    struct qs_error *err)
{
    struct qs_node *node = &graph->nodes[graph->node_count - 1];
    struct qs_emitter e = {graph, node->name};
    const struct qs_op *op = node->op;
    const struct qs_tensor *slope = qs_graph_constant(graph, qs_node_input(node, 1));

    if (is_training(graph, node))
        return qs_error_set(
            err, "%s in training mode is not supported; export the model for inference", op_type);
    if ((qs_attr_int(node, "broadcast", 0) && qs_attr_find(node, "axis")) ||
        (op == &qs_op_prelu && opset < 7 && slope && qs_tensor_count(slope) > 1))
        return qs_error_set(err, "broadcasting as before opset 7 is not supported");
    for (size_t i = 0; i < G_N_ELEMENTS(ignored_attributes); i++)
        qs_attr_remove(node, ignored_attributes[i]);
    move_attributes(e, node);
    for (size_t i = 0; i < node->attr_count; i++)
        if (!g_strv_contains(known_attributes, node->attrs[i].name))
            return qs_error_set(err, "the attribute '%s' of %s is not supported",
                                node->attrs[i].name, op_type);
    if (op == &qs_op_identity)
        node->input_count = MIN(node->input_count, 1);
    if (op == &qs_op_resize)
        upgrade_resize(node, opset >= 11 && strcmp(op_type, "Upsample") != 0);
    if (op == &qs_op_grid_sample) {
        rename_mode(node, "bilinear", "linear");
        rename_mode(node, "bicubic", "cubic");
    }
    if (op == &qs_op_roi_align && opset < 16 &&
        !qs_attr_find(node, "coordinate_transformation_mode"))
        qs_attr_set_text(node, "coordinate_transformation_mode", "output_half_pixel");
    while (node->input_count && node->inputs[node->input_count - 1] == QS_NONE)
        node->input_count--;
    if (op == &qs_op_cast || (op == &qs_op_eye_like && qs_attr_find(node, "dtype")))
        return upgrade_type(node, op == &qs_op_cast ? "to" : "dtype", err);
    if (opset < 13 && op->traits & QS_OP_SOFTMAX_AXIS)
        upgrade_softmax(e, node);
    else if (opset == 10 && strcmp(op_type, "Resize") == 0 &&
             strcmp(qs_attr_text(node, "mode", "nearest"), "nearest") == 0)
        upgrade_nearest(e, node);
    else if (strcmp(op_type, "Erfc") == 0 && node->output_count)
        complement(e, node);
    return 0;
}
