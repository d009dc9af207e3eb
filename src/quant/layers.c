/* Finding the layers of a graph, and what the plan means for each. */
#include <xxhash.h>

#include "base/random.h"
#include "quant/state.h"

constexpr int MEAN_TOKENS = 512;

const struct qs_node *qs_layer_node(const struct qs_quantized *q, size_t layer)
{
    return &q->graph->nodes[q->layers[layer].node];
}

const float *qs_layer_bias(const struct qs_quantized *q, size_t layer)
{
    const struct qs_tensor *bias =
        qs_graph_constant(q->graph, qs_node_input(qs_layer_node(q, layer), 2));

    return bias ? bias->data : nullptr;
}

static bool is_layer(const struct qs_node *node)
{
    return node->op->linear && node->outputs[0] != QS_NONE;
}

static int find_result(const struct qs_quantized *q, int output)
{
    int reader = qs_link_sole_reader(&q->private_state->links[output]);
    const struct qs_node *node = reader == QS_NONE ? nullptr : &q->graph->nodes[reader];
    struct qs_stage stage;

    if (node && node->op->stage && node->inputs[0] == output &&
        node->op->stage(q->graph, node, &stage) && stage.kind == QS_STAGE_CLAMP)
        return node->outputs[0];
    return output;
}

static int find_shortcut(const struct qs_quantized *q, const struct qs_layer *layer)
{
    const struct qs_quantized_private *own = q->private_state;
    int reader = qs_link_sole_reader(&own->links[layer->output]);
    const struct qs_node *sum = reader == QS_NONE ? nullptr : &q->graph->nodes[reader];

    if (!sum || !(sum->op->traits & QS_OP_SUMS) || sum->input_count != 2)
        return QS_NONE;
    int other = sum->inputs[sum->inputs[0] == layer->output];
    if (qs_graph_constant(q->graph, other) || own->links[other].producer >= layer->node ||
        !qs_shape_equal(&own->tensors[other].shape, &layer->output_shape))
        return QS_NONE;
    return other;
}

int qs_layer_sum(const struct qs_quantized *q, const struct qs_layer *layer)
{
    int sum = qs_link_sole_reader(&q->private_state->links[layer->output]);

    return find_result(q, q->graph->nodes[sum].outputs[0]);
}

/* Rounding needs a constant bias of one value for each row, or none. */
static bool has_weights(const struct qs_graph *graph, const struct qs_node *node,
                        struct qs_rows *rows)
{
    int bias = qs_node_input(node, 2);

    return qs_node_rows(graph, node, rows) && !qs_graph_constant(graph, node->inputs[0]) &&
           (bias == QS_NONE ||
            (qs_graph_constant(graph, bias) &&
             qs_tensor_count(qs_graph_constant(graph, bias)) == qs_rows_count(rows)));
}

static const struct qs_tensor *describe(const struct qs_quantized *q, int value)
{
    const struct qs_tensor *constant = qs_graph_constant(q->graph, value);

    return constant ? constant : &q->private_state->tensors[value];
}

static void describe_layer(struct qs_quantized *q, size_t index, int node_index)
{
    struct qs_quantized_private *own = q->private_state;
    const struct qs_node *node = &q->graph->nodes[node_index];
    struct qs_layer *layer = &q->layers[index];
    struct qs_tensor *output = &own->tensors[node->outputs[0]];
    const struct qs_tensor *in[] = {describe(q, node->inputs[0]), describe(q, node->inputs[1])};
    bool swapped = qs_graph_constant(q->graph, node->inputs[0]) != nullptr;

    layer->node = node_index;
    layer->input = node->inputs[swapped];
    layer->output = node->outputs[0];
    layer->operand =
        qs_graph_constant(q->graph, node->inputs[!swapped]) ? QS_NONE : node->inputs[1];
    layer->input_shape = in[swapped]->shape;
    layer->output_shape = output->shape;
    layer->result = find_result(q, layer->output);
    layer->weight = has_weights(q->graph, node, &layer->rows)
                        ? qs_graph_constant(q->graph, node->inputs[1])
                        : nullptr;
    layer->shortcut = layer->weight ? find_shortcut(q, layer) : QS_NONE;
    layer->params = layer->weight ? qs_tensor_count(layer->weight) : 0;
    layer->macs =
        node->op->linear->macs(&(struct qs_call){.node = node, .in = in, .out = &output}) /
        own->batching.smallest;

    own->node_layers[node_index] = (int)index;
    if (layer->weight)
        own->weight_digests[index] =
            XXH3_64bits(layer->weight->data, qs_tensor_bytes(layer->weight));
    if (layer->weight && qs_layer_bias(q, index))
        own->weight_digests[index] +=
            XXH3_64bits(qs_layer_bias(q, index), qs_rows_count(&layer->rows) * sizeof(float));
}

/* The first layer to ask decides along which axis the channels lie. */
static void watch(struct qs_quantized *q, size_t layer, int value)
{
    if (value == QS_NONE || q->private_state->watches[value].observed ||
        qs_graph_constant(q->graph, value))
        return;
    struct qs_watch *entry = &q->private_state->watches[value];
    const struct qs_shape *shape = &q->private_state->tensors[value].shape;
    *entry = (struct qs_watch){.observed = true, .channel_axis = QS_NONE, .channel_count = 1};
    if (q->layers[layer].weight && shape->rank) {
        bool spatial = qs_layer_node(q, layer)->op->layout == QS_LAYOUT_CHANNELS_LAST;

        entry->channel_axis = spatial ? 1 : shape->rank - 1;
        entry->channel_count = MAX(shape->dim[entry->channel_axis], 1);
    }
}

static void choose_watches(struct qs_quantized *q)
{
    for (size_t i = 0; i < q->layer_count; i++)
        if (q->layers[i].weight)
            watch(q, i, q->layers[i].input);
    for (size_t i = 0; i < q->layer_count; i++) {
        watch(q, i, q->layers[i].result);
        watch(q, i, q->layers[i].shortcut);
    }
    for (size_t i = 0; i < q->layer_count; i++) {
        watch(q, i, q->layers[i].input);
        watch(q, i, q->layers[i].operand);
    }
}

void qs_release_graph(struct qs_quantized *q)
{
    struct qs_quantized_private *own = q->private_state;

    for (size_t value = 0; q->graph && value < q->graph->value_count; value++)
        g_free(q->quantizers[value].statistics);
    g_clear_pointer(&q->quantizers, g_free);
    g_clear_pointer(&q->graph, qs_graph_free);
    g_clear_pointer(&own->links, g_free);
    g_clear_pointer(&own->tensors, g_free);
    g_clear_pointer(&own->watches, g_free);
    g_clear_pointer(&own->node_layers, g_free);
    g_clear_pointer(&own->weight_digests, g_free);
    g_clear_pointer(&own->twins, qs_quantized_free);
    q->calibrated = false;
}

/* Layers take their names from the model, which outlives each graph. */
static void name_layers(struct qs_quantized *q)
{
    const struct qs_graph *model = q->model;

    for (size_t i = 0; i < model->node_count; i++)
        q->layer_count += is_layer(&model->nodes[i]);
    q->layers = g_new0(struct qs_layer, q->layer_count + 1);
    for (size_t i = 0, layer = 0; i < model->node_count; i++)
        if (is_layer(&model->nodes[i]))
            q->layers[layer++] =
                (struct qs_layer){.name = model->nodes[i].name, .op = model->nodes[i].op->name};
}

static bool has_the_layers(const struct qs_quantized *q, const struct qs_graph *graph)
{
    size_t count = 0;

    for (const struct qs_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (is_layer(node) && g_strcmp0(q->layers[count++].name, node->name) != 0)
            return false;
    return count == q->layer_count && graph->input_count == q->model->input_count &&
           graph->output_count == q->model->output_count;
}

int qs_adopt_graph(struct qs_quantized *q, struct qs_graph *graph, struct qs_error *err)
{
    struct qs_quantized_private *own = q->private_state;
    g_autoptr(qs_graph) owned = graph;
    g_autofree struct qs_tensor *tensors = g_new0(struct qs_tensor, graph->value_count);
    struct qs_batching batching;

    if (!q->layers)
        name_layers(q);
    if (!has_the_layers(q, graph))
        return qs_error_set(err, "the rescaled graph does not have the model's layers");
    if (qs_batching_choose(graph, q->input_shapes, &batching, tensors, err) < 0)
        return -1;
    /* The model's own batches are kept, so that rescaling one layer disturbs no other. */
    if (!q->graph)
        own->batching = batching;

    qs_release_graph(q);
    q->graph = g_steal_pointer(&owned);
    q->quantizers = g_new0(struct qs_quantizer, graph->value_count);
    own->tensors = g_steal_pointer(&tensors);
    own->links = qs_graph_links(graph);
    own->watches = g_new0(struct qs_watch, graph->value_count);
    own->node_layers = g_new(int, graph->node_count);
    own->weight_digests = g_new0(uint64_t, q->layer_count);
    for (size_t i = 0, layer = 0; i < graph->node_count; i++) {
        own->node_layers[i] = QS_NONE;
        if (is_layer(&graph->nodes[i]))
            describe_layer(q, layer++, (int)i);
    }
    choose_watches(q);
    return 0;
}

double qs_layer_setting(const struct qs_quantized *q, size_t layer, enum qs_setting setting)
{
    return q->plan->layers[layer].value[setting];
}

static int allowed_bits(const struct qs_quantized *q, size_t layer, enum qs_setting setting)
{
    int bits = (int)qs_layer_setting(q, layer, setting);

    return qs_layer_setting(q, layer, QS_SKIP) != 0 || bits > q->plan->target->widest_bits
               ? QS_FLOAT_BITS
               : bits;
}

int qs_layer_weight_bits(const struct qs_quantized *q, size_t layer)
{
    return q->layers[layer].weight ? allowed_bits(q, layer, QS_WEIGHT_BITS) : QS_FLOAT_BITS;
}

int qs_layer_wanted_bits(const struct qs_quantized *q, size_t layer)
{
    return allowed_bits(q, layer, QS_ACTIVATION_BITS);
}

int qs_layer_activation_bits(const struct qs_quantized *q, size_t layer)
{
    const struct qs_layer *entry = &q->layers[layer];

    return qs_reads_quantized(q, entry->node, entry->input)
               ? q->quantizers[entry->input].scheme.bits
               : QS_FLOAT_BITS;
}

bool qs_layer_is_symmetric(const struct qs_quantized *q, size_t layer)
{
    return qs_layer_setting(q, layer, QS_SYMMETRIC) != 0;
}

const struct qs_rounding *qs_layer_rounding(const struct qs_quantized *q, size_t layer)
{
    return &qs_roundings[(size_t)qs_layer_setting(q, layer, QS_ROUNDING)];
}

bool qs_layer_needs_hessian(const struct qs_quantized *q, size_t layer)
{
    return qs_layer_weight_bits(q, layer) != QS_FLOAT_BITS && qs_layer_rounding(q, layer)->solve;
}

/* The smallest block that the target has a kernel for. */
static size_t block_size(const struct qs_quantized *q, size_t layer)
{
    double size = qs_layer_setting(q, layer, QS_BLOCK_SIZE);

    return size != QS_AUTO ? (size_t)size : q->plan->target->symmetric_only ? 64 : 32;
}

struct qs_fit qs_layer_layout(const struct qs_quantized *q, size_t index)
{
    const struct qs_layer *layer = &q->layers[index];
    double granularity = qs_layer_setting(q, index, QS_GRANULARITY);
    struct qs_fit fit = {.bits = qs_layer_weight_bits(q, index)};
    bool is_matrix = layer->weight && layer->weight->shape.rank == 2;

    if (fit.bits == QS_FLOAT_BITS)
        return fit;
    fit.highest = (1 << (fit.bits - 1)) - 1;
    /* Runtimes expect full-width symmetric weights to leave out the lowest code. */
    fit.lowest = -fit.highest - !(fit.bits >= 8 && qs_layer_is_symmetric(q, index));
    fit.row_count = qs_rows_count(&layer->rows);
    fit.weight_count = layer->params;
    fit.scale_rows = layer->weight->shape.dim[layer->rows.axis];
    /* TensorRT's documents disagree on a transposed convolution's channel axis. */
    if (granularity == QS_PER_TENSOR ||
        (q->plan->target->symmetric_only && layer->rows.axis && !is_matrix))
        fit.scale_rows = 1;
    fit.block_size = qs_rows_width(&layer->rows);
    if (granularity == QS_PER_BLOCK && is_matrix)
        fit.block_size = MIN(block_size(q, index), fit.block_size);
    fit.blocks = qs_divide_up(qs_rows_width(&layer->rows), fit.block_size);
    return fit;
}

size_t qs_layer_bytes(const struct qs_quantized *q, size_t index)
{
    const struct qs_layer *layer = &q->layers[index];
    struct qs_fit fit = qs_layer_layout(q, index);

    if (!layer->weight)
        return 0;
    return qs_packed_bytes(fit.bits, layer->params, fit.scale_rows * fit.blocks,
                           qs_rows_count(&layer->rows), !qs_layer_is_symmetric(q, index));
}

float qs_layer_bias_scale(const struct qs_quantized *q, size_t layer)
{
    /* Runtimes round a float bias to this grid themselves. No integer kernel takes wider operands,
     * and their product would leave the bias no room. */
    bool integer = qs_layer_activation_bits(q, layer) <= 8 && qs_layer_weight_bits(q, layer) <= 8 &&
                   qs_layer_layout(q, layer).blocks == 1;

    return integer ? q->quantizers[q->layers[layer].input].grid.scale : 0;
}

bool qs_layer_needs_fisher(const struct qs_quantized *q, size_t layer)
{
    return qs_layer_needs_hessian(q, layer) &&
           qs_layer_setting(q, layer, QS_EFFORT) == QS_EFFORT_HIGH;
}

/* The mean of each of a layer's inputs, from the means of its channels: windows near an edge see
 * padding, so the patches of an image made of those means are averaged. */
int qs_layer_mean_inputs(const struct qs_quantized *q, size_t index, double *means,
                         struct qs_error *err)
{
    const struct qs_layer *layer = &q->layers[index];
    const struct qs_node *node = qs_layer_node(q, index);
    const struct qs_statistics *statistics = q->quantizers[layer->input].statistics;
    size_t width = layer->rows.groups * qs_rows_width(&layer->rows);
    size_t tokens = qs_shape_count(&layer->output_shape) / qs_rows_count(&layer->rows);
    size_t count = MIN(tokens, MEAN_TOKENS);
    g_autoptr(qs_tensor) input = qs_tensor_new(QS_FLOAT, &layer->input_shape, err);
    g_autofree float *patch = g_new(float, width);
    struct qs_tensor output = {.shape = layer->output_shape};
    const struct qs_tensor *in[] = {input, layer->weight, nullptr};
    uint64_t random = 0;

    if (!input)
        return -1;
    if (statistics->channel_count != layer->rows.groups * layer->rows.channels)
        return 0;
    for (size_t i = 0, total = qs_tensor_count(input); i < total; i++)
        ((float *)input->data)[i] = i < statistics->channel_count
                                        ? (float)qs_channel_mean(statistics, i)
                                        : ((float *)input->data)[i - statistics->channel_count];
    for (size_t i = 0; i < count; i++) {
        size_t token = qs_stratified(i, count, tokens, &random);

        node->op->linear->gather(
            &(struct qs_call){.node = node, .in = in, .out = (struct qs_tensor *[]){&output}},
            &token, 1, patch);
        for (size_t k = 0; k < width; k++)
            means[k] += patch[k] / (double)count;
    }
    return 0;
}
