/* Where the activation quantizers sit, and their grids.
 *
 * A layer's settings govern its input. Its output gets a quantizer of its own only where the target
 * needs one for an integer kernel, and even then a layer that reads it has the last word. */
#include "quant/state.h"

static const enum qs_setting grid_settings[] = {QS_ACTIVATION_BITS, QS_SYMMETRIC, QS_CALIBRATOR,
                                                QS_PERCENTILE, QS_THRESHOLD};

static struct qs_scheme scheme_of(const struct qs_quantized *q, size_t layer)
{
    const struct qs_target *target = q->plan->target;

    return (struct qs_scheme){
        .bits = qs_layer_wanted_bits(q, layer),
        .symmetric = target->symmetric_only || qs_layer_setting(q, layer, QS_SYMMETRIC) == 1,
        .is_signed = target->symmetric_only,
        .percentile = qs_layer_setting(q, layer, QS_PERCENTILE),
    };
}

/* Among the layers that read one tensor, the most deliberate settings win, then the widest. */
static int claim(const struct qs_quantized *q, size_t layer)
{
    enum qs_origin origin = QS_FROM_DEFAULT;

    for (size_t i = 0; i < G_N_ELEMENTS(grid_settings); i++)
        origin = MAX(origin, q->plan->layers[layer].origin[grid_settings[i]]);
    return 2 * ((int)origin * QS_FLOAT_BITS + qs_layer_wanted_bits(q, layer)) +
           (qs_layer_setting(q, layer, QS_THRESHOLD) != QS_AUTO);
}

static void assign(struct qs_quantized *q, int value, size_t layer, int leader)
{
    struct qs_quantizer *quantizer = &q->quantizers[value];

    quantizer->enabled = true;
    quantizer->layer = (int)layer;
    quantizer->leader = leader;
    quantizer->scheme = scheme_of(q, layer);
}

static void request_input(struct qs_quantized *q, int value, size_t layer)
{
    if (value != QS_NONE && q->private_state->watches[value].observed &&
        (!q->quantizers[value].enabled ||
         claim(q, layer) > claim(q, (size_t)q->quantizers[value].layer)))
        assign(q, value, layer, value);
}

static bool is_selection(const struct qs_node *node, int input)
{
    return (node->op->traits & QS_OP_SELECTS) && node->inputs[0] == input;
}

/* Marks the values that reach, unchanged, a layer that wants its input float. */
static bool *find_wanted_float(const struct qs_quantized *q)
{
    bool *wanted = g_new0(bool, q->graph->value_count);

    for (size_t i = q->graph->node_count; i-- > 0;) {
        const struct qs_node *node = &q->graph->nodes[i];
        int layer = q->private_state->node_layers[i];

        if (layer != QS_NONE && qs_layer_wanted_bits(q, (size_t)layer) == QS_FLOAT_BITS)
            wanted[node->inputs[0]] = wanted[node->inputs[1]] = true;
        for (size_t j = 0; (node->op->traits & QS_OP_SELECTS) && j < node->output_count; j++)
            if (node->outputs[j] != QS_NONE && wanted[node->outputs[j]])
                wanted[node->inputs[0]] = true;
    }
    return wanted;
}

static bool has_integer_convolution(const struct qs_quantized *q, size_t layer)
{
    return qs_layer_node(q, layer)->op->linear->needs_quantized_output &&
           qs_layer_weight_bits(q, layer) <= 8 && qs_layer_wanted_bits(q, layer) <= 8;
}

/* The last quantized value that `value` becomes through selections that nothing else reads. */
static int end_of_chain(const struct qs_quantized *q, int value)
{
    for (int at = value; !q->quantizers[at].enabled;) {
        int reader = qs_link_sole_reader(&q->private_state->links[at]);
        const struct qs_node *node = reader == QS_NONE ? nullptr : &q->graph->nodes[reader];

        if (!node || !is_selection(node, at) || node->output_count != 1)
            break;
        at = node->outputs[0];
        if (q->quantizers[at].enabled)
            return at;
    }
    return value;
}

static void request_for_all(struct qs_quantized *q, int value, size_t layer)
{
    int end = end_of_chain(q, value);

    assign(q, value, q->quantizers[end].enabled ? (size_t)q->quantizers[end].layer : layer,
           q->quantizers[end].enabled ? q->quantizers[end].leader : value);
    q->quantizers[value].for_all = true;
}

static void place_output(struct qs_quantized *q, size_t index, const bool *wanted_float)
{
    const struct qs_layer *layer = &q->layers[index];
    const struct qs_quantizer *result = &q->quantizers[layer->result];

    if (!q->plan->target->quantizes_outputs) {
        /* The Add joins the integer kernel only if its other input is quantized too. */
        if (layer->shortcut != QS_NONE && !wanted_float[layer->shortcut])
            request_for_all(q, layer->shortcut, index);
        return;
    }
    if (wanted_float[layer->result])
        return;
    request_for_all(q, layer->result, index);
    /* A symmetric grid does not stand in for the ReLU, so the kernel needs the same grid before it.
     * Rounding twice to one grid changes nothing. */
    if (result->scheme.symmetric && layer->result != layer->output) {
        assign(q, layer->output, (size_t)result->layer, result->leader);
        q->quantizers[layer->output].for_all = true;
    }
}

static bool has_threshold(const struct qs_quantized *q, int value)
{
    size_t layer = (size_t)q->quantizers[value].layer;

    return q->layers[layer].input == value && qs_layer_setting(q, layer, QS_THRESHOLD) != QS_AUTO;
}

/* A selection of values that are on a grid is on that grid, and stays in integers if it says so. */
static void follow(struct qs_quantized *q, int from, int to)
{
    const struct qs_quantizer *source = &q->quantizers[from];
    struct qs_quantizer *quantizer = &q->quantizers[to];

    if (quantizer->enabled && source->leader != to &&
        (has_threshold(q, to) ||
         claim(q, (size_t)quantizer->layer) > claim(q, (size_t)source->layer) ||
         quantizer->scheme.bits != source->scheme.bits))
        return;
    assign(q, to, (size_t)source->layer, source->leader);
    quantizer->for_all = true;
}

static bool is_clamp(const struct qs_graph *graph, const struct qs_node *node)
{
    struct qs_stage stage;

    return node->op->stage && node->op->stage(graph, node, &stage) && stage.kind == QS_STAGE_CLAMP;
}

/* Keeps what lies between integer convolutions in integers too. */
static void extend_integer_region(struct qs_quantized *q, const bool *wanted_float)
{
    g_autofree bool *integer_sum = g_new0(bool, q->graph->value_count);

    for (size_t i = 0; i < q->graph->node_count; i++) {
        const struct qs_node *node = &q->graph->nodes[i];
        int input = qs_node_input(node, 0);
        int output = node->outputs[0];

        if (input == QS_NONE || output == QS_NONE)
            continue;
        if (is_selection(node, input) && q->quantizers[input].for_all)
            for (size_t j = 0; j < node->output_count; j++)
                if (node->outputs[j] != QS_NONE &&
                    q->private_state->tensors[node->outputs[j]].dtype == QS_FLOAT)
                    follow(q, input, node->outputs[j]);
        for (size_t j = 0; (node->op->traits & QS_OP_SUMS) && j < node->input_count; j++)
            integer_sum[output] |= q->quantizers[node->inputs[j]].for_all;
        integer_sum[output] |= integer_sum[input] && is_clamp(q->graph, node);
        if (integer_sum[output] && q->quantizers[output].enabled && !wanted_float[output] &&
            !q->private_state->links[output].is_output)
            q->quantizers[output].for_all = true;
    }
}

void qs_place(struct qs_quantized *q)
{
    g_autofree bool *wanted_float = find_wanted_float(q);

    for (size_t value = 0; value < q->graph->value_count; value++) {
        struct qs_quantizer *quantizer = &q->quantizers[value];

        *quantizer = (struct qs_quantizer){.statistics = quantizer->statistics,
                                           .layer = QS_NONE,
                                           .leader = (int)value,
                                           .grid = quantizer->grid};
    }
    for (size_t i = 0; i < q->layer_count; i++) {
        if (qs_layer_wanted_bits(q, i) != QS_FLOAT_BITS) {
            request_input(q, q->layers[i].input, i);
            request_input(q, q->layers[i].operand, i);
        }
    }
    for (size_t i = 0; i < q->layer_count; i++)
        if (has_integer_convolution(q, i))
            place_output(q, i, wanted_float);
    if (q->plan->target->quantizes_outputs)
        extend_integer_region(q, wanted_float);
    qs_choose_grids(q);
}

bool qs_reads_quantized(const struct qs_quantized *q, int node, int value)
{
    int layer = q->private_state->node_layers[node];

    if (value == QS_NONE || !q->quantizers[value].enabled)
        return false;
    return q->quantizers[value].for_all ||
           (layer != QS_NONE && qs_layer_wanted_bits(q, (size_t)layer) != QS_FLOAT_BITS &&
            (value == q->layers[layer].input || value == q->layers[layer].operand));
}

static uint64_t grid_key(const struct qs_quantized *q, int value)
{
    const struct qs_quantizer *quantizer = &q->quantizers[value];
    size_t layer = (size_t)quantizer->layer;
    uint64_t key = qs_mix(qs_mix(1, quantizer->leader), quantizer->scheme.is_signed);

    key = qs_mix(key, q->layers[layer].input == quantizer->leader);
    for (size_t i = 0; i < G_N_ELEMENTS(grid_settings); i++)
        key = qs_mix(key, qs_layer_setting(q, layer, grid_settings[i]));
    return key;
}

static struct qs_grid choose_grid(const struct qs_quantized *q,
                                  const struct qs_quantizer *quantizer)
{
    const struct qs_statistics *statistics = q->quantizers[quantizer->leader].statistics;
    size_t layer = (size_t)quantizer->layer;
    double threshold = qs_layer_setting(q, layer, QS_THRESHOLD);
    const struct qs_calibrator *calibrator =
        &qs_calibrators[(size_t)qs_layer_setting(q, layer, QS_CALIBRATOR)];

    if (threshold != QS_AUTO && q->layers[layer].input == quantizer->leader)
        return qs_grid_for(qs_range_within(statistics, threshold), &quantizer->scheme);
    return qs_grid_for(calibrator->range(statistics, &quantizer->scheme), &quantizer->scheme);
}

void qs_choose_grids(struct qs_quantized *q)
{
    for (size_t value = 0; value < q->graph->value_count; value++) {
        struct qs_quantizer *quantizer = &q->quantizers[value];
        uint64_t *known = &q->private_state->watches[value].grid_key;
        uint64_t key = quantizer->enabled && q->calibrated ? grid_key(q, (int)value) : 0;

        if (!key)
            quantizer->grid = (struct qs_grid){};
        else if (key != *known)
            quantizer->grid = choose_grid(q, quantizer);
        *known = key;
    }
}

void qs_keep_grids(struct qs_quantized *q)
{
    for (size_t value = 0; value < q->graph->value_count; value++) {
        const struct qs_quantizer *quantizer = &q->quantizers[value];

        q->private_state->watches[value].grid_key =
            quantizer->enabled && quantizer->grid.scale > 0 ? grid_key(q, (int)value) : 0;
    }
}
