#include "io/onnx/deployment.h"

#include <math.h>
#include <string.h>

#include "ops/table.h"

static bool fuses_qdq(const struct qs_deployment *d)
{
    return d->quantized->plan->target->fuses_qdq;
}

/* The values that a simulation adds are all floats. */
enum qs_dtype qs_deployment_dtype(const struct qs_deployment *d, int value)
{
    const struct qs_tensor *constant = qs_graph_constant(d->graph, value);

    if (constant)
        return constant->dtype;
    return value != QS_NONE && (size_t)value < d->quantized->graph->value_count
               ? d->quantized->tensors[value].dtype
               : QS_FLOAT;
}

static int if_quantizer(const struct qs_deployment *d, int node)
{
    return node != QS_NONE && d->simulation->roles[node].part == QS_PART_ACTIVATIONS ? node
                                                                                     : QS_NONE;
}

static int quantizer_before(const struct qs_deployment *d, int value)
{
    return if_quantizer(d, d->links[value].producer);
}

static int sole_reader(const struct qs_deployment *d, int node)
{
    int output = d->graph->nodes[node].outputs[0];

    return output == QS_NONE ? QS_NONE : qs_link_sole_reader(&d->links[output]);
}

static struct qs_stage stage_of(const struct qs_deployment *d, int index)
{
    const struct qs_node *node = &d->graph->nodes[index];
    struct qs_stage stage;

    if (!node->op->stage || !node->op->stage(d->graph, node, &stage))
        stage = (struct qs_stage){.kind = QS_STAGE_ADD};
    return stage;
}

static enum qs_onnx_type type_of(const struct qs_deployment *d, int quantizer)
{
    struct qs_grid grid = stage_of(d, quantizer).grid;

    return qs_code_type(grid.format, grid.lowest, grid.highest, 8);
}

static bool is_wide(const struct qs_deployment *d, int quantizer)
{
    return qs_code_bits(type_of(d, quantizer)) > 8;
}

bool qs_deployment_absorbs(const struct qs_deployment *d, int node)
{
    if (node == QS_NONE || !fuses_qdq(d) || stage_of(d, node).kind != QS_STAGE_CLAMP)
        return false;
    int quantizer = if_quantizer(d, sole_reader(d, node));
    /* Two quantizers in a row would be merged into one with another grid. */
    return quantizer != QS_NONE && !is_wide(d, quantizer) &&
           quantizer_before(d, d->graph->nodes[node].inputs[0]) == QS_NONE;
}

struct qs_activation qs_deployment_activation(const struct qs_deployment *d, int node, int *input)
{
    struct qs_grid grid = stage_of(d, node).grid;
    struct qs_activation activation = {grid, type_of(d, node), fuses_qdq(d) && !is_wide(d, node)};
    int before = d->links[d->graph->nodes[node].inputs[0]].producer;

    *input = d->graph->nodes[node].inputs[0];
    if (qs_deployment_absorbs(d, before)) {
        /* Rounding keeps order, so clamping before it is clamping to the rounded bounds after. */
        activation.grid.lowest = qs_grid_code(&grid, stage_of(d, before).low);
        activation.grid.highest = qs_grid_code(&grid, stage_of(d, before).high);
        *input = d->graph->nodes[before].inputs[0];
    }
    return activation;
}

static const struct qs_node *node_of(const struct qs_deployment *d, size_t layer)
{
    return &d->graph->nodes[d->simulation->layer_nodes[layer]];
}

static const struct qs_fit *fit_of(const struct qs_deployment *d, size_t layer)
{
    const struct qs_fit *fit = d->quantized->layers[layer].fit;

    return fit && qs_layer_weight_bits(d->quantized, layer) != QS_FLOAT_BITS ? fit : nullptr;
}

bool qs_deployment_parameters(const struct qs_deployment *d, size_t layer,
                              struct qs_parameters *parameters)
{
    const struct qs_node *node = node_of(d, layer);
    int input = quantizer_before(d, node->inputs[0]);
    bool integer_bias = d->quantized->plan->target->integer_bias && input != QS_NONE;

    *parameters = (struct qs_parameters){
        .name = node->name,
        .fit = fit_of(d, layer),
        .rows = &d->quantized->layers[layer].rows,
        .weight = qs_graph_constant(d->graph, node->inputs[1]),
        .float_weight = d->options.float_weights,
        .input_scale = integer_bias ? stage_of(d, input).grid.scale : 0,
    };
    return parameters->fit != nullptr;
}

static bool zero_points_equal(const struct qs_fit *fit, int16_t wanted)
{
    for (size_t i = 0; i < fit->scale_rows * fit->blocks; i++)
        if (fit->zero_points[i] != wanted)
            return false;
    return true;
}

static bool is_convolution(const struct qs_deployment *d, size_t layer)
{
    return node_of(d, layer)->op->layout == QS_LAYOUT_CHANNELS_LAST;
}

/* ONNX Runtime's integer convolution fails on these when it is first run. */
static bool has_mixed_zero_points(const struct qs_deployment *d, size_t layer)
{
    const struct qs_fit *fit = fit_of(d, layer);

    return fit && is_convolution(d, layer) && !zero_points_equal(fit, fit->zero_points[0]);
}

static bool has_float_parameters(const struct qs_deployment *d, size_t layer)
{
    struct qs_parameters parameters;

    if (qs_deployment_parameters(d, layer, &parameters))
        return parameters.fit->blocks == 1 && !qs_bias_is_integer(&parameters);
    return parameters.weight || qs_node_input(node_of(d, layer), 2) != QS_NONE;
}

static const char *operand_obstacle(const struct qs_deployment *d, size_t layer)
{
    const struct qs_node *node = node_of(d, layer);
    const struct qs_fit *fit = fit_of(d, layer);
    int inputs[] = {quantizer_before(d, node->inputs[0]), quantizer_before(d, node->inputs[1])};

    if (!fit && qs_graph_constant(d->graph, node->inputs[1]))
        return "its weights are float";
    if (fit && fit->blocks > 1)
        return "blocked weights are multiplied in float";
    if (inputs[0] == QS_NONE || (!fit && inputs[1] == QS_NONE))
        return "its input is float";
    if (is_wide(d, inputs[0]) ||
        (fit ? qs_code_bits(qs_weight_type(fit)) > 8 : is_wide(d, inputs[1])))
        return "there is no kernel for more than 8 bits";
    return nullptr;
}

/* The Q that the runtime can move back to the node, across clamps and selections; or QS_NONE. */
static int quantizer_ahead(const struct qs_deployment *d, int node)
{
    do
        node = sole_reader(d, node);
    while (node != QS_NONE && (d->graph->nodes[node].op->traits & QS_OP_SELECTS ||
                               stage_of(d, node).kind == QS_STAGE_CLAMP));
    return if_quantizer(d, node);
}

/* An integer product can give floats, but not if it is followed by a clamp or a wide Q. */
static bool has_obstructed_output(const struct qs_deployment *d, size_t layer)
{
    int node = d->simulation->layer_nodes[layer];
    int next = sole_reader(d, node);
    int ahead = quantizer_ahead(d, node);

    if (is_convolution(d, layer) || next == QS_NONE || operand_obstacle(d, layer))
        return false;
    return (stage_of(d, next).kind == QS_STAGE_CLAMP && !qs_deployment_absorbs(d, next)) ||
           (ahead != QS_NONE && is_wide(d, ahead));
}

/* Between a DQ and a Q, ONNX Runtime quantizes float weights and biases on its own. */
bool qs_deployment_isolates_output(const struct qs_deployment *d, size_t layer)
{
    if (!fuses_qdq(d) || quantizer_before(d, node_of(d, layer)->inputs[0]) == QS_NONE)
        return false;
    if (has_mixed_zero_points(d, layer) || has_float_parameters(d, layer))
        return quantizer_ahead(d, d->simulation->layer_nodes[layer]) != QS_NONE;
    return has_obstructed_output(d, layer);
}

/* ONNX Runtime turns a float product with a DQ weight into MatMulNBits, which rounds the input to 8
 * bits. That is what 4-bit blocks are for, and is slight beside their own error. */
bool qs_deployment_isolates_weight(const struct qs_deployment *d, size_t layer)
{
    const struct qs_fit *fit = fit_of(d, layer);

    return fuses_qdq(d) && fit && !is_convolution(d, layer) &&
           qs_code_bits(qs_weight_type(fit)) == 8 && !qs_deployment_verdict(d, layer).integer;
}

/* QLinearAveragePool counts the cells past the padding too, and has no dilations. */
bool qs_deployment_isolates_node(const struct qs_deployment *d, int index)
{
    const struct qs_node *node = &d->graph->nodes[index];

    return fuses_qdq(d) && node->op == &qs_op_average_pool &&
           ((qs_attr_int(node, "ceil_mode", 0) && qs_attr_int(node, "count_include_pad", 0)) ||
            qs_attr_find(node, "dilations"));
}

static const char *fusion_obstacle(const struct qs_deployment *d, size_t layer)
{
    const struct qs_node *node = node_of(d, layer);
    int next = sole_reader(d, d->simulation->layer_nodes[layer]);
    int output = if_quantizer(d, qs_deployment_absorbs(d, next) ? sole_reader(d, next) : next);
    const struct qs_op_rule *rule = qs_target_rule(d->quantized->plan->target, node->op);

    if (rule->float_reason)
        return rule->float_reason;
    if (has_mixed_zero_points(d, layer))
        return "its channels have different zero points";
    if (has_float_parameters(d, layer))
        return "its bias is float";
    if (!(rule->needs & QS_NEEDS_OUTPUT))
        return nullptr;
    if (output == QS_NONE)
        return "its output is read as float";
    return is_wide(d, output) ? "its output has more than 8 bits" : nullptr;
}

struct qs_verdict qs_deployment_verdict(const struct qs_deployment *d, size_t layer)
{
    const char *reason = operand_obstacle(d, layer);

    if (!reason && fuses_qdq(d))
        reason = fusion_obstacle(d, layer);
    return (struct qs_verdict){reason == nullptr, reason};
}

static int check_blocks(const struct qs_deployment *d, struct qs_error *err)
{
    const struct qs_target *target = d->quantized->plan->target;

    for (size_t layer = 0; target->block_bits && layer < d->quantized->layer_count; layer++) {
        const struct qs_fit *fit = fit_of(d, layer);

        if (fit && fit->blocks > 1 &&
            (qs_code_bits(qs_weight_type(fit)) != target->block_bits ||
             (fit->block_size != target->block_size && fit->block_size != 2 * target->block_size) ||
             qs_rows_width(&d->quantized->layers[layer].rows) % fit->block_size != 0))
            return qs_error_set(err,
                                "layer '%s': %s takes only blocks of %zu or %zu %d-bit weights "
                                "that divide the inputs evenly",
                                node_of(d, layer)->name, target->name, target->block_size,
                                2 * target->block_size, target->block_bits);
    }
    return 0;
}

struct qs_deployment *qs_deployment_new(const struct qs_quantized *quantized,
                                        const struct qs_export_options *options,
                                        struct qs_error *err)
{
    g_autoptr(qs_deployment) d = g_new0(struct qs_deployment, 1);

    d->quantized = quantized;
    if (options)
        d->options = *options;
    d->simulation = qs_simulation_new(quantized, err);
    if (!d->simulation)
        return nullptr;
    d->graph = d->simulation->graph;
    d->links = qs_graph_links(d->graph);
    return check_blocks(d, err) < 0 ? nullptr : g_steal_pointer(&d);
}

void qs_deployment_free(struct qs_deployment *deployment)
{
    if (!deployment)
        return;
    qs_simulation_free(deployment->simulation);
    g_free(deployment->links);
    g_free(deployment);
}
