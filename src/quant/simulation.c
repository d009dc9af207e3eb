/* The quantized model as a float graph. */
#include <string.h>

#include "quant/state.h"

static bool includes(const unsigned char *parts, int layer, enum qs_part part)
{
    return !parts || (parts[layer] & part);
}

static void replace(int *values, size_t count, int old, int new)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] == old)
            values[i] = new;
}

/* Where all readers see the quantized value it takes the place, and the name, of the float one. */
static void add_quantizer(const struct qs_quantized *q, struct qs_graph *graph, int value)
{
    const struct qs_link *link = &q->private_state->links[value];
    const char *name = q->graph->values[value].name;
    g_autofree char *node_name = g_strconcat(name, ".quantizer", nullptr);
    bool in_place = q->quantizers[value].for_all && link->producer != QS_NONE;
    int other = qs_graph_add_derived(graph, name, in_place ? ".float" : ".quantized", nullptr);

    if (in_place)
        replace(graph->nodes[link->producer].outputs, graph->nodes[link->producer].output_count,
                value, other);
    for (size_t i = 0; !in_place && i < link->reader_count; i++) {
        struct qs_node *reader = &graph->nodes[link->readers[i]];

        if (qs_reads_quantized(q, link->readers[i], value))
            replace(reader->inputs, reader->input_count, value, other);
    }
    qs_quantize_node_set_grid(qs_graph_add_node(graph, node_name, &qs_op_quantize,
                                                in_place ? &other : &value, 1,
                                                in_place ? &value : &other, 1),
                              &q->quantizers[value].grid);
}

static void follow_with_quantizer(const struct qs_quantized *q, const unsigned char *parts,
                                  struct qs_graph *graph, int value, GArray *order)
{
    int node = (int)graph->node_count;

    if (value == QS_NONE || !q->quantizers[value].enabled ||
        !includes(parts, q->quantizers[value].layer, QS_PART_ACTIVATIONS))
        return;
    add_quantizer(q, graph, value);
    g_array_append_val(order, node);
}

int qs_simulation_update(struct qs_simulation *simulation, const struct qs_quantized *q,
                         size_t index, struct qs_error *err)
{
    const struct qs_layer *layer = &q->layers[index];
    struct qs_node *node = &simulation->graph->nodes[simulation->layer_nodes[index]];

    if (layer->fit->bits == QS_FLOAT_BITS)
        return 0;
    struct qs_tensor *weight = qs_fit_weights(layer->fit, &layer->rows, &layer->weight->shape, err);
    if (!weight)
        return -1;
    qs_graph_set_constant(simulation->graph, node->inputs[1], weight);
    qs_graph_set_constant(simulation->graph, node->inputs[2],
                          qs_tensor_of(QS_FLOAT, 1, layer->fit->row_count, layer->fit->bias));
    return 0;
}

/* Weights may be shared between layers, but their codes are not. */
static int give_own_constants(struct qs_simulation *simulation, const struct qs_quantized *q,
                              size_t index, struct qs_error *err)
{
    const struct qs_layer *layer = &q->layers[index];
    struct qs_graph *graph = simulation->graph;
    struct qs_node *node = &graph->nodes[simulation->layer_nodes[index]];

    qs_node_set_input(node, 1, qs_graph_add_derived(graph, layer->name, ".fitted_weight", nullptr));
    qs_node_set_input(node, 2, qs_graph_add_derived(graph, layer->name, ".fitted_bias", nullptr));
    return layer->fresh ? qs_simulation_update(simulation, q, index, err) : 0;
}

struct qs_simulation *qs_simulation_draft(const struct qs_quantized *q, const unsigned char *parts,
                                          struct qs_error *err)
{
    struct qs_simulation *simulation = g_new(struct qs_simulation, 1);
    struct qs_graph *graph = qs_graph_copy(q->graph);
    g_autoptr(GArray) order = g_array_new(false, false, sizeof(int));

    *simulation = (struct qs_simulation){graph, g_new(int, q->layer_count + 1)};
    for (size_t i = 0; i < graph->input_count; i++)
        follow_with_quantizer(q, parts, graph, graph->inputs[i].value, order);
    for (int i = 0; i < (int)q->graph->node_count; i++) {
        const struct qs_node *node = &q->graph->nodes[i];

        if (q->private_state->node_layers[i] != QS_NONE)
            simulation->layer_nodes[q->private_state->node_layers[i]] = (int)order->len;
        g_array_append_val(order, i);
        for (size_t j = 0; j < node->output_count; j++)
            follow_with_quantizer(q, parts, graph, node->outputs[j], order);
    }
    qs_graph_keep_nodes(graph, (const int *)(void *)order->data, order->len);

    for (size_t i = 0; simulation && i < q->layer_count; i++)
        if (qs_layer_weight_bits(q, i) != QS_FLOAT_BITS &&
            includes(parts, (int)i, QS_PART_WEIGHTS) &&
            give_own_constants(simulation, q, i, err) < 0)
            g_clear_pointer(&simulation, qs_simulation_free);
    return simulation;
}

struct qs_simulation *qs_simulation_new(const struct qs_quantized *q, const unsigned char *parts,
                                        struct qs_error *err)
{
    if (!qs_quantized_ready(q)) {
        qs_error_set(err, "the model is not yet quantized under its present settings");
        return nullptr;
    }
    return qs_simulation_draft(q, parts, err);
}

void qs_simulation_free(struct qs_simulation *simulation)
{
    if (!simulation)
        return;
    qs_graph_free(simulation->graph);
    g_free(simulation->layer_nodes);
    g_free(simulation);
}
