/* The quantized model as a float graph. */
#include "quant/private.h"

static void replace(int *values, size_t count, int old, int new)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] == old)
            values[i] = new;
}

/* Where all readers see the quantized value it takes the place, and the name, of the float one. */
static void add_quantizer(const struct qs_quantized *q, struct qs_graph *graph, int value)
{
    const struct qs_link *link = &q->links[value];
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

struct draft {
    const struct qs_quantized *q;
    struct qs_simulation *simulation;
    int *order;
    int count;
};

static void append(struct draft *d, int node, struct qs_role role)
{
    d->simulation->roles[d->count] = role;
    d->order[d->count++] = node;
}

static void follow_with_quantizer(struct draft *d, int value)
{
    if (value == QS_NONE || !d->q->quantizers[value].enabled)
        return;
    append(d, (int)d->simulation->graph->node_count,
           (struct qs_role){QS_PART_ACTIVATIONS, d->q->quantizers[value].layer, value});
    add_quantizer(d->q, d->simulation->graph, value);
}

void qs_simulation_set_fit(struct qs_simulation *simulation, const struct qs_quantized *q,
                           size_t index, const struct qs_fit *fit)
{
    const struct qs_layer *layer = &q->layers[index];
    struct qs_graph *graph = simulation->graph;
    const struct qs_node *node = &graph->nodes[simulation->layer_nodes[index]];

    if (!fit || fit->bits == QS_FLOAT_BITS)
        return;
    qs_graph_set_constant(graph, node->inputs[1],
                          qs_fit_weights(fit, &layer->rows, &layer->weight->shape));
    qs_graph_set_constant(graph, node->inputs[2],
                          qs_tensor_of(QS_FLOAT, 1, fit->row_count, fit->bias));
}

/* Weights may be shared between layers, but their codes are not. */
static void give_own_constants(const struct draft *d, size_t index)
{
    const struct qs_layer *layer = &d->q->layers[index];
    struct qs_graph *graph = d->simulation->graph;
    struct qs_node *node = &graph->nodes[layer->node];
    const char *const suffixes[] = {".fitted_weight", ".fitted_bias"};

    for (size_t i = 0; i < G_N_ELEMENTS(suffixes); i++) {
        struct qs_tensor *exact =
            qs_tensor_share(qs_graph_constant(graph, qs_node_input(node, 1 + i)));
        g_autofree float *zeros = exact ? nullptr : g_new0(float, qs_layer_channels(layer));

        exact = exact ? exact : qs_tensor_of(QS_FLOAT, 1, qs_layer_channels(layer), zeros);
        qs_node_set_input(node, 1 + i,
                          qs_graph_add_derived(graph, layer->name, suffixes[i], exact));
    }
}

static struct qs_role place_weights(const struct draft *d, int index)
{
    const struct qs_node *node = &d->q->graph->nodes[index];
    int layer = d->q->node_layers[index];

    if (layer != QS_NONE) {
        d->simulation->layer_nodes[layer] = d->count;
        if (qs_layer_weight_bits(d->q, (size_t)layer) == QS_FLOAT_BITS)
            return (struct qs_role){};
        give_own_constants(d, (size_t)layer);
        return (struct qs_role){QS_PART_WEIGHTS, layer, index};
    }
    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != QS_NONE && d->q->quantizers[node->inputs[i]].fit)
            return (struct qs_role){QS_PART_WEIGHTS, d->q->quantizers[node->inputs[i]].layer,
                                    index};
    return (struct qs_role){};
}

/* A layer that reads the table too has a fit of its own, or wants it float. */
static void code_table(const struct qs_quantized *q, struct qs_graph *graph, int value)
{
    const struct qs_tensor *table = qs_graph_constant(graph, value);
    const struct qs_link *link = &q->links[value];
    struct qs_rows rows = qs_constant_rows(table);
    int coded =
        qs_graph_add_derived(graph, q->quantizers[value].name, ".fitted",
                             qs_fit_weights(q->quantizers[value].fit, &rows, &table->shape));

    for (const int *reader = link->readers; reader < link->readers + link->reader_count; reader++)
        if (q->node_layers[*reader] == QS_NONE)
            replace(graph->nodes[*reader].inputs, graph->nodes[*reader].input_count, value, coded);
}

struct qs_simulation *qs_simulation_draft(const struct qs_quantized *q)
{
    size_t most = q->graph->node_count + q->graph->value_count;
    struct qs_simulation *simulation = g_new(struct qs_simulation, 1);
    g_autofree int *order = g_new(int, most);
    struct draft draft = {q, simulation, order, 0};

    *simulation = (struct qs_simulation){qs_graph_copy(q->graph), g_new(int, q->layer_count + 1),
                                         g_new(struct qs_role, most)};
    for (int value = 0; value < (int)q->graph->value_count; value++)
        if (q->quantizers[value].fit)
            code_table(q, simulation->graph, value);
    for (size_t i = 0; i < q->graph->input_count; i++)
        follow_with_quantizer(&draft, q->graph->inputs[i].value);
    for (int i = 0; i < (int)q->graph->node_count; i++) {
        append(&draft, i, place_weights(&draft, i));
        for (size_t j = 0; j < q->graph->nodes[i].output_count; j++)
            follow_with_quantizer(&draft, q->graph->nodes[i].outputs[j]);
    }
    qs_graph_keep_nodes(simulation->graph, order, (size_t)draft.count);
    for (size_t i = 0; i < q->layer_count; i++)
        if (q->layers[i].fresh)
            qs_simulation_set_fit(simulation, q, i, q->layers[i].fit);
    return simulation;
}

struct qs_simulation *qs_simulation_new(const struct qs_quantized *q, struct qs_error *err)
{
    if (!qs_quantized_ready(q)) {
        qs_error_set(err, "the model is not yet quantized under its present settings");
        return nullptr;
    }
    return qs_simulation_draft(q);
}

void qs_simulation_free(struct qs_simulation *simulation)
{
    if (!simulation)
        return;
    qs_graph_free(simulation->graph);
    g_free(simulation->layer_nodes);
    g_free(simulation->roles);
    g_free(simulation);
}
