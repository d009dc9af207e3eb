/* Folding batch norm, and arithmetic with per-channel constants, into the layer before. */
#include <math.h>

#include "base/memory.h"
#include "rewrite/layers.h"

/* What a node does to one channel: x * gain + offset. */
struct affine {
    double gain, offset;
};

static bool batch_norm_fits(const struct qs_editor *editor, int node, int layer, size_t channels)
{
    const struct qs_node *producer = qs_edit_node(editor, layer);

    /* It scales axis 1, which holds a product's channels only if that is the last axis. */
    if (producer->op->layout != QS_LAYOUT_CHANNELS_LAST &&
        qs_edit_usage(editor, producer->outputs[0])->info.rank != 2)
        return false;
    for (size_t i = 1; i < 5; i++) {
        const struct qs_tensor *constant = qs_edit_constant(editor, node, i);

        if (!constant || constant->dtype != QS_FLOAT || qs_tensor_count(constant) != channels)
            return false;
    }
    return true;
}

static bool is_affine(const struct qs_editor *editor, int node, size_t side, int layer,
                      size_t channels)
{
    const struct qs_op *op = qs_edit_node(editor, node)->op;

    if (op == &qs_op_batch_normalization)
        return side == 0 && batch_norm_fits(editor, node, layer, channels);
    return (op == &qs_op_add || op == &qs_op_sub || op == &qs_op_mul ||
            (op == &qs_op_div && side == 0)) &&
           qs_edit_is_per_channel(editor, layer, channels,
                                  qs_edit_constant(editor, node, 1 - side));
}

static double operand(const struct qs_editor *editor, int node, size_t index, size_t channel)
{
    return qs_channel_value(qs_edit_constant(editor, node, index), channel);
}

/* `side` is the input through which the layer's output arrives. */
static struct affine affine_of(const struct qs_editor *editor, int index, size_t side,
                               size_t channel)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    double constant = operand(editor, index, 1 - side, channel);

    if (node->op == &qs_op_add)
        return (struct affine){1, constant};
    if (node->op == &qs_op_sub)
        return side == 0 ? (struct affine){1, -constant} : (struct affine){-1, constant};
    if (node->op != &qs_op_batch_normalization)
        return (struct affine){node->op == &qs_op_mul ? constant : 1 / constant, 0};
    double gain =
        constant / sqrt(operand(editor, index, 4, channel) + qs_attr_float(node, "epsilon", 1e-5F));
    return (struct affine){gain, operand(editor, index, 2, channel) -
                                     gain * operand(editor, index, 3, channel)};
}

static int scale_weight(struct qs_editor *editor, int layer, const struct qs_rows *rows,
                        const struct affine *maps)
{
    const struct qs_tensor *old = qs_edit_constant(editor, layer, 1);
    size_t width = qs_rows_width(rows);
    g_autofree float *matrix = qs_alloc(qs_tensor_count(old), sizeof *matrix, editor->err);
    struct qs_tensor *weight = matrix ? qs_tensor_new(QS_FLOAT, &old->shape, editor->err) : nullptr;

    if (!weight)
        return -1;
    qs_rows_pack(rows, old->data, matrix, sizeof *matrix);
    for (size_t row = 0, count = qs_rows_count(rows); row < count; row++)
        for (size_t k = 0; k < width; k++)
            matrix[row * width + k] = (float)(matrix[row * width + k] * maps[row].gain);
    qs_rows_unpack(rows, matrix, weight->data, sizeof *matrix);
    qs_edit_set_constant(editor, layer, 1, "weight", weight);
    return 0;
}

/* `means` is nullptr for zeros. */
static struct qs_tensor *map_means(const struct qs_tensor *means, const struct affine *maps,
                                   size_t channels)
{
    g_autofree float *mapped = g_new(float, channels);

    for (size_t c = 0; c < channels; c++)
        mapped[c] = (float)((means ? qs_tensor_get(means, c) : 0) * maps[c].gain + maps[c].offset);
    return qs_tensor_of(QS_FLOAT, 1, channels, mapped);
}

static const struct qs_tensor *recorded(const struct qs_node *layer, const char *name,
                                        size_t channels)
{
    const struct qs_attr *attr = qs_attr_find(layer, name);

    return attr && attr->tensor && qs_tensor_count(attr->tensor) == channels ? attr->tensor
                                                                             : nullptr;
}

/* The statistics that a first layer's batch norm saw in training tell whether the data is
 * preprocessed as it was then. They are kept in terms of the layer's present output. */
static void keep_training_statistics(struct qs_editor *editor, int node, int index,
                                     const struct affine *maps, size_t channels)
{
    struct qs_node *layer = qs_edit_node(editor, index);
    const struct qs_tensor *mean = recorded(layer, "expected_mean", channels);
    const struct qs_tensor *variance = recorded(layer, "expected_variance", channels);

    if (qs_edit_node(editor, node)->op == &qs_op_batch_normalization &&
        !qs_edit_usage(editor, qs_edit_input(editor, index, 0))->info.after_layer) {
        mean = qs_edit_constant(editor, node, 3);
        variance = qs_edit_constant(editor, node, 4);
    }
    if (!mean || !variance)
        return;
    g_autofree float *scaled = g_new(float, channels);
    for (size_t c = 0; c < channels; c++)
        scaled[c] = (float)(qs_tensor_get(variance, c) * maps[c].gain * maps[c].gain);
    qs_attr_set_tensor(layer, "expected_mean", map_means(mean, maps, channels));
    qs_attr_set_tensor(layer, "expected_variance", qs_tensor_of(QS_FLOAT, 1, channels, scaled));
}

static int fold(struct qs_editor *editor, int node, size_t side, int layer,
                const struct qs_rows *rows)
{
    size_t channels = qs_rows_count(rows);
    g_autofree struct affine *maps = g_new(struct affine, channels);
    const struct qs_tensor *bias = qs_edit_constant(editor, layer, 2);
    bool scales = false;
    bool shifts = false;

    for (size_t c = 0; c < channels; c++) {
        maps[c] = affine_of(editor, node, side, c);
        /* Infinities and mask sentinels do not distribute over a sum. */
        if (!(fabs(maps[c].gain) < 1e18 && fabs(maps[c].offset) < 1e18))
            return 0;
        scales |= maps[c].gain != 1;
        shifts |= maps[c].offset != 0;
    }
    if (scales && scale_weight(editor, layer, rows, maps) < 0)
        return -1;
    if (bias || shifts)
        qs_edit_set_constant(editor, layer, 2, "bias", map_means(bias, maps, channels));
    keep_training_statistics(editor, node, layer, maps, channels);
    return qs_edit_bypass(editor, node, qs_edit_input(editor, node, side));
}

/* A layer that still has a scale or an odd bias is normalised first, in a later sweep. */
static bool is_normalized(const struct qs_editor *editor, int layer, size_t channels)
{
    const struct qs_node *node = qs_edit_node(editor, layer);
    const struct qs_tensor *bias = qs_edit_constant(editor, layer, 2);

    return qs_attr_float(node, "alpha", 1) == 1 && qs_attr_float(node, "beta", 1) == 1 &&
           (qs_edit_input(editor, layer, 2) == QS_NONE ||
            (bias && qs_shape_equal(&bias->shape, &(struct qs_shape){1, {channels}})));
}

int qs_fold_affine(struct qs_editor *editor, int node)
{
    for (size_t side = 0; side < 2; side++) {
        int value = qs_edit_input(editor, node, side);
        const struct qs_usage *usage = value == QS_NONE ? nullptr : qs_edit_usage(editor, value);
        struct qs_rows rows;

        if (usage && usage->uses == 1 && qs_edit_rows(editor, usage->producer, &rows) &&
            is_normalized(editor, usage->producer, qs_rows_count(&rows)) &&
            is_affine(editor, node, side, usage->producer, qs_rows_count(&rows)))
            return fold(editor, node, side, usage->producer, &rows);
    }
    return 0;
}
