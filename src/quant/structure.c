/* Finding the layers of a graph, and the tensors beside them. */
#include <xxhash.h>

#include "quant/histogram.h"
#include "quant/private.h"

struct qs_structure {
    struct qs_graph *graph;
    struct qs_shape *input_shapes;
    struct qs_batching batching;
    struct qs_link *links;
    struct qs_tensor *tensors;
    uint8_t *effects;
    int *node_layers;
    struct qs_layer *layers; /* without fits */
    size_t layer_count;
};

bool qs_is_clamp(const struct qs_graph *graph, const struct qs_node *node)
{
    struct qs_stage stage;

    return node->op->stage && node->op->stage(graph, node, &stage) && stage.kind == QS_STAGE_CLAMP;
}

static int find_result(const struct qs_structure *s, int output)
{
    int reader = qs_link_sole_reader(&s->links[output]);
    const struct qs_node *node = reader == QS_NONE ? nullptr : &s->graph->nodes[reader];

    return node && node->inputs[0] == output && qs_is_clamp(s->graph, node) ? node->outputs[0]
                                                                            : output;
}

static int find_shortcut(const struct qs_structure *s, const struct qs_layer *layer)
{
    int reader = qs_link_sole_reader(&s->links[layer->output]);
    const struct qs_node *sum = reader == QS_NONE ? nullptr : &s->graph->nodes[reader];

    if (!sum || !(sum->op->traits & QS_OP_SUMS) || sum->input_count != 2)
        return QS_NONE;
    int other = sum->inputs[sum->inputs[0] == layer->output];
    if (qs_graph_constant(s->graph, other) || s->links[other].producer >= layer->node ||
        !qs_shape_equal(&s->tensors[other].shape, &layer->output_shape))
        return QS_NONE;
    return other;
}

int qs_layer_sum(const struct qs_quantized *q, const struct qs_layer *layer)
{
    int sum = qs_link_sole_reader(&q->links[layer->output]);

    return find_result(q->structure, q->graph->nodes[sum].outputs[0]);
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

static const struct qs_tensor *describe(const struct qs_structure *s, int value)
{
    const struct qs_tensor *constant = qs_graph_constant(s->graph, value);

    return constant ? constant : &s->tensors[value];
}

static int describe_layer(struct qs_structure *s, struct qs_layer *layer, struct qs_error *err)
{
    const struct qs_node *node = &s->graph->nodes[layer->node];
    struct qs_tensor *output = &s->tensors[node->outputs[0]];
    const struct qs_tensor *in[] = {describe(s, node->inputs[0]), describe(s, node->inputs[1])};
    bool swapped = qs_graph_constant(s->graph, node->inputs[0]) != nullptr;

    layer->input = node->inputs[swapped];
    layer->output = node->outputs[0];
    layer->operand =
        qs_graph_constant(s->graph, node->inputs[!swapped]) ? QS_NONE : node->inputs[1];
    layer->input_shape = in[swapped]->shape;
    layer->output_shape = output->shape;
    layer->result = find_result(s, layer->output);
    layer->shortcut = QS_NONE;
    layer->macs =
        node->op->linear->macs(&(struct qs_call){.node = node, .in = in, .out = &output}) /
        s->batching.smallest;
    if (!has_weights(s->graph, node, &layer->rows))
        return 0;
    layer->weight = qs_graph_constant(s->graph, node->inputs[1]);
    layer->shortcut = find_shortcut(s, layer);
    layer->params = qs_tensor_count(layer->weight);
    for (size_t i = 1; i <= 2; i++) {
        const struct qs_tensor *part = qs_graph_constant(s->graph, qs_node_input(node, i));

        if (part && !isfinite(qs_sample_peak(part, 0, 1)))
            return qs_error_set(err, "layer '%s' has NaN or infinity in its weights or bias",
                                layer->name);
        layer->digest += part ? XXH3_64bits(part->data, qs_tensor_bytes(part)) : 0;
    }
    return 0;
}

/* Layers take their names from the model, which outlives each rescaling. */
static int find_layers(struct qs_structure *s, const struct qs_structure *model,
                       struct qs_error *err)
{
    bool alike = !model || (s->graph->input_count == model->graph->input_count &&
                            s->graph->output_count == model->graph->output_count);

    for (int i = 0; alike && i < (int)s->graph->node_count; i++) {
        const struct qs_node *node = &s->graph->nodes[i];
        bool is_layer = node->op->linear && node->outputs[0] != QS_NONE;
        const char *name = model ? model->layers[s->layer_count].name : node->name;

        s->node_layers[i] = is_layer ? (int)s->layer_count : QS_NONE;
        if (!is_layer)
            continue;
        alike = g_strcmp0(name, node->name) == 0;
        s->layers = g_renew(struct qs_layer, s->layers, s->layer_count + 2);
        s->layers[s->layer_count++] = (struct qs_layer){name, node->op->name, .node = i};
        s->layers[s->layer_count] = (struct qs_layer){};
        if (describe_layer(s, &s->layers[s->layer_count - 1], err) < 0)
            return -1;
    }
    if (!alike || (model && s->layer_count != model->layer_count))
        return qs_error_set(err, "the rescaled graph does not have the model's layers");
    return 0;
}

struct qs_structure *qs_structure_new(struct qs_graph *graph, const struct qs_shape *input_shapes,
                                      const struct qs_structure *model, struct qs_error *err)
{
    struct qs_structure *s = g_atomic_rc_box_new(struct qs_structure);
    size_t inputs = model ? model->graph->input_count : graph->input_count;

    *s = (struct qs_structure){.graph = graph,
                               .input_shapes =
                                   g_new0(struct qs_shape, MAX(inputs, graph->input_count) + 1),
                               .links = qs_graph_links(graph),
                               .tensors = g_new0(struct qs_tensor, graph->value_count),
                               .node_layers = g_new(int, graph->node_count),
                               .layers = g_new0(struct qs_layer, 1)};
    memcpy(s->input_shapes, input_shapes, inputs * sizeof *input_shapes);
    if (qs_batching_choose(graph, s->input_shapes, &s->batching, s->tensors, err) < 0 ||
        find_layers(s, model, err) < 0)
        g_clear_pointer(&s, qs_structure_free);
    else
        s->effects = qs_find_effects(graph, s->tensors);
    return s;
}

struct qs_structure *qs_structure_share(struct qs_structure *structure)
{
    return g_atomic_rc_box_acquire(structure);
}

static void clear_structure(void *data)
{
    struct qs_structure *s = data;

    qs_graph_free(s->graph);
    g_free(s->input_shapes);
    g_free(s->links);
    g_free(s->tensors);
    g_free(s->effects);
    g_free(s->node_layers);
    g_free(s->layers);
}

void qs_structure_free(struct qs_structure *structure)
{
    if (structure)
        g_atomic_rc_box_release_full(structure, clear_structure);
}

/* The first layer to ask decides along which axis the channels lie. */
static void mark_beside(struct qs_quantized *q, size_t layer, int value)
{
    if (value == QS_NONE || q->quantizers[value].beside_layer || qs_graph_constant(q->graph, value))
        return;
    int rank = q->tensors[value].shape.rank;
    q->quantizers[value].beside_layer = true;
    if (q->layers[layer].weight && rank)
        q->quantizers[value].channel_axis = qs_is_convolution(q, layer) ? 1 : rank - 1;
}

size_t qs_channel_count(const struct qs_quantized *q, int value)
{
    int axis = q->quantizers[value].channel_axis;

    return axis == QS_NONE ? 1 : MAX(q->tensors[value].shape.dim[axis], 1);
}

static void start_quantizers(struct qs_quantized *q)
{
    q->quantizers = g_new(struct qs_quantizer, q->graph->value_count);
    for (size_t value = 0; value < q->graph->value_count; value++)
        q->quantizers[value] =
            (struct qs_quantizer){.name = q->graph->values[value].name, .channel_axis = QS_NONE};
    for (size_t i = 0; i < q->layer_count; i++)
        if (q->layers[i].weight)
            mark_beside(q, i, q->layers[i].input);
    for (size_t i = 0; i < q->layer_count; i++) {
        mark_beside(q, i, q->layers[i].result);
        mark_beside(q, i, q->layers[i].shortcut);
    }
    for (size_t i = 0; i < q->layer_count; i++) {
        mark_beside(q, i, q->layers[i].input);
        mark_beside(q, i, q->layers[i].operand);
    }
}

void qs_release_quantizers(struct qs_quantized *q)
{
    for (size_t value = 0; q->quantizers && value < q->graph->value_count; value++) {
        qs_statistics_free(q->quantizers[value].statistics);
        qs_fit_free(q->quantizers[value].fit);
    }
    g_clear_pointer(&q->quantizers, g_free);
    q->calibrated = false;
}

void qs_adopt_structure(struct qs_quantized *q, struct qs_structure *s)
{
    const struct qs_structure *model = q->model_structure;

    qs_release_quantizers(q);
    qs_structure_free(q->structure);
    q->model = model->graph;
    q->input_shapes = model->input_shapes;
    /* The model's own batches are kept, so that rescaling one layer disturbs no other. */
    q->batching = model->batching;
    q->structure = s;
    q->graph = s->graph;
    q->rescaled = s != model;
    q->links = s->links;
    q->tensors = s->tensors;
    q->effects = s->effects;
    q->node_layers = s->node_layers;
    q->layer_count = s->layer_count;
    if (!q->layers)
        q->layers = g_new0(struct qs_layer, s->layer_count + 1);
    for (size_t i = 0; i < s->layer_count; i++) {
        struct qs_layer before = q->layers[i];

        q->layers[i] = s->layers[i];
        q->layers[i].fit = before.fit;
        q->layers[i].fit_stamp = before.fit_stamp;
        q->layers[i].too_wide = before.too_wide;
    }
    start_quantizers(q);
}
