/* Which quantizers act, and with whose settings.
 *
 * A layer's settings govern its inputs. Other tensors are quantized where the target's rules need
 * that for an integer kernel, and even then a layer that reads one has the last word. Settings for
 * the tensor itself come before all of these. */
#include "quant/private.h"

static unsigned needs_of(const struct qs_quantized *q, const struct qs_node *node)
{
    return qs_target_rule(q->plan->target, node->op)->needs;
}

/* Among the layers that read one tensor, the most deliberate settings win, then the widest. */
static int claim(const struct qs_quantized *q, const struct qs_settings *settings)
{
    enum qs_origin origin = QS_FROM_DEFAULT;

    for (int i = 0; i < QS_SETTING_COUNT; i++)
        if (qs_setting_table[i].affects & QS_AFFECTS_GRID)
            origin = MAX(origin, settings->origin[i]);
    return 2 * ((int)origin * QS_FLOAT_BITS + qs_activation_bits(q->plan->target, settings)) +
           (settings->value[QS_THRESHOLD] != QS_AUTO);
}

/* Turns on a quantizer that has its own grid, unless its settings say float. */
static void lead(struct qs_quantized *q, int value, size_t layer,
                 const struct qs_settings *settings)
{
    const struct qs_target *target = q->plan->target;
    struct qs_quantizer *quantizer = &q->quantizers[value];
    struct qs_scheme scheme = {
        .format = (int)settings->value[QS_ACTIVATION_FORMAT],
        .bits = qs_activation_bits(target, settings),
        .symmetric = target->symmetric_only || settings->value[QS_SYMMETRIC] == 1,
        .is_signed = target->signed_activations,
        .keeps_peaks = q->effects[value] & QS_PEAKS_DECIDE,
        .percentile = settings->value[QS_PERCENTILE],
    };

    if (scheme.bits == QS_FLOAT_BITS)
        return;
    quantizer->enabled = true;
    quantizer->layer = (int)layer;
    quantizer->leader = value;
    quantizer->settings = *settings;
    quantizer->scheme = scheme;
}

/* Puts a value on the grid of another, for all its readers. */
static void share_grid(struct qs_quantized *q, int value, int other)
{
    struct qs_quantizer *quantizer = &q->quantizers[value];

    quantizer->enabled = quantizer->for_all = true;
    quantizer->layer = q->quantizers[other].layer;
    quantizer->leader = q->quantizers[other].leader;
    quantizer->settings = q->quantizers[other].settings;
    quantizer->scheme = q->quantizers[other].scheme;
}

static bool is_float_edge(const struct qs_quantized *q, int value)
{
    return value != QS_NONE && q->tensors[value].dtype == QS_FLOAT &&
           !qs_graph_constant(q->graph, value);
}

static void request_input(struct qs_quantized *q, int value, size_t layer)
{
    if (!is_float_edge(q, value))
        return;
    struct qs_settings settings = qs_settings_for(q, layer, value);
    if (!q->quantizers[value].enabled ||
        claim(q, &settings) > claim(q, &q->quantizers[value].settings))
        lead(q, value, layer, &settings);
}

/* The settings that the plan gives the tensor itself, or the defaults. */
static struct qs_settings own_settings(const struct qs_quantized *q, int value)
{
    int rule = q->quantizers[value].rule;

    return rule == QS_NONE ? qs_settings_default() : qs_plan_tensors(q->plan)[rule].settings;
}

/* Marks the values that are, or reach unchanged, one that is wanted float. */
static bool *find_wanted_float(const struct qs_quantized *q)
{
    bool *wanted = g_new0(bool, q->graph->value_count);

    for (int value = 0; value < (int)q->graph->value_count; value++) {
        if (q->quantizers[value].rule != QS_NONE) {
            struct qs_settings own = own_settings(q, value);

            wanted[value] = qs_activation_bits(q->plan->target, &own) == QS_FLOAT_BITS;
        }
    }
    for (size_t i = q->graph->node_count; i-- > 0;) {
        const struct qs_node *node = &q->graph->nodes[i];
        int layer = q->node_layers[i];

        if (layer != QS_NONE && qs_layer_wanted_bits(q, (size_t)layer) == QS_FLOAT_BITS)
            wanted[node->inputs[0]] = wanted[node->inputs[1]] = true;
        for (size_t j = 0; (node->op->traits & QS_OP_SELECTS) && j < node->output_count; j++)
            if (node->outputs[j] != QS_NONE && wanted[node->outputs[j]])
                wanted[node->inputs[0]] = true;
    }
    return wanted;
}

/* The first quantized value that `value` is, or becomes through selections that nothing else reads;
 * or QS_NONE. */
static int end_of_chain(const struct qs_quantized *q, int value)
{
    while (!q->quantizers[value].enabled) {
        int reader = qs_link_sole_reader(&q->links[value]);
        const struct qs_node *node = reader == QS_NONE ? nullptr : &q->graph->nodes[reader];

        if (!node || !(node->op->traits & QS_OP_SELECTS) || node->inputs[0] != value ||
            node->output_count != 1 || node->outputs[0] == QS_NONE ||
            q->quantizers[value].rule != QS_NONE)
            return QS_NONE;
        value = node->outputs[0];
    }
    return value;
}

static void request_for_all(struct qs_quantized *q, int value, size_t layer,
                            const bool *wanted_float)
{
    if (!is_float_edge(q, value) || wanted_float[value])
        return;
    struct qs_settings settings = qs_settings_for(q, layer, value);
    if (end_of_chain(q, value) == QS_NONE)
        lead(q, value, layer, &settings);
    if (end_of_chain(q, value) != QS_NONE)
        share_grid(q, value, end_of_chain(q, value));
}

static void serve_layer(struct qs_quantized *q, size_t index, const bool *wanted_float)
{
    const struct qs_layer *layer = &q->layers[index];
    const struct qs_quantizer *result = &q->quantizers[layer->result];
    unsigned needs = needs_of(q, qs_layer_node(q, index));

    if (qs_layer_weight_bits(q, index) > 8 || qs_layer_wanted_bits(q, index) > 8)
        return;
    if (needs & QS_NEEDS_SHORTCUT)
        request_for_all(q, layer->shortcut, index, wanted_float);
    if (!(needs & QS_NEEDS_OUTPUT))
        return;
    request_for_all(q, layer->result, index, wanted_float);
    /* A symmetric grid does not stand in for the ReLU, so the kernel needs the same grid before it.
     * Rounding twice to one grid changes nothing. */
    if (result->for_all && result->scheme.symmetric && !wanted_float[layer->result])
        share_grid(q, layer->output, layer->result);
}

static void serve_node(struct qs_quantized *q, int index, const bool *wanted_float)
{
    const struct qs_node *node = &q->graph->nodes[index];

    if (!(needs_of(q, node) & QS_NEEDS_EDGES) || !q->layer_count)
        return;
    for (size_t i = 0; i < node->input_count + node->output_count; i++)
        request_for_all(
            q, i < node->input_count ? node->inputs[i] : node->outputs[i - node->input_count],
            (size_t)qs_layer_near(q, index), wanted_float);
}

static bool is_table(const struct qs_quantized *q, int value)
{
    const struct qs_tensor *constant = qs_graph_constant(q->graph, value);
    const struct qs_link *link = &q->links[value];

    for (size_t i = 0; i < link->reader_count; i++)
        if (q->node_layers[link->readers[i]] == QS_NONE)
            return constant && constant->dtype == QS_FLOAT && constant->shape.rank >= 2 &&
                   qs_tensor_count(constant) && !link->is_output;
    return false;
}

/* A width or a format that is given for a tensor quantizes it, wherever it is. */
static void serve_rule(struct qs_quantized *q, int value)
{
    struct qs_quantizer *quantizer = &q->quantizers[value];
    struct qs_settings own = own_settings(q, value);
    const struct qs_link *link = &q->links[value];
    int layer = qs_layer_near(q, link->reader_count ? link->readers[0] : link->producer);

    if (is_table(q, value) && (own.origin[QS_WEIGHT_BITS] || own.origin[QS_WEIGHT_FORMAT])) {
        quantizer->layer = layer;
        quantizer->settings = own;
        quantizer->coded = qs_weight_bits(q->plan->target, &own) != QS_FLOAT_BITS;
    } else if (is_float_edge(q, value) && !quantizer->enabled &&
               (own.origin[QS_ACTIVATION_BITS] || own.origin[QS_ACTIVATION_FORMAT])) {
        struct qs_settings settings = qs_settings_for(q, (size_t)layer, value);

        settings.value[QS_SKIP] = own.value[QS_SKIP];
        lead(q, value, (size_t)layer, &settings);
        quantizer->for_all = quantizer->enabled;
    }
}

/* A selection of values that are on a grid is on that grid, and stays in integers if it says so. */
static void follow(struct qs_quantized *q, int from, int to)
{
    const struct qs_quantizer *source = &q->quantizers[from];
    const struct qs_quantizer *own = &q->quantizers[to];
    bool keeps_own = own->rule != QS_NONE ||
                     (own->enabled && (own->settings.value[QS_THRESHOLD] != QS_AUTO ||
                                       claim(q, &own->settings) > claim(q, &source->settings) ||
                                       own->scheme.bits != source->scheme.bits));

    if (source->leader == to || !keeps_own)
        share_grid(q, to, from);
}

/* Keeps what lies between integer kernels in integers too. */
static void extend_integer_region(struct qs_quantized *q, const bool *wanted_float)
{
    g_autofree bool *integer_sum = g_new0(bool, q->graph->value_count);

    for (size_t i = 0; i < q->graph->node_count; i++) {
        const struct qs_node *node = &q->graph->nodes[i];
        unsigned needs = needs_of(q, node);
        int input = qs_node_input(node, 0);
        int output = node->outputs[0];

        if (input == QS_NONE || output == QS_NONE)
            continue;
        for (size_t j = 0; (needs & QS_KEEPS_GRID) && j < node->output_count; j++)
            if (q->quantizers[input].for_all && is_float_edge(q, node->outputs[j]))
                follow(q, input, node->outputs[j]);
        for (size_t j = 0; (needs & QS_JOINS_INTEGERS) && j < node->input_count; j++)
            integer_sum[output] |= q->quantizers[node->inputs[j]].for_all;
        integer_sum[output] |= integer_sum[input] && qs_is_clamp(q->graph, node);
        if (integer_sum[output] && q->quantizers[output].enabled && !wanted_float[output] &&
            !q->links[output].is_output)
            q->quantizers[output].for_all = true;
    }
}

static void reset(struct qs_quantized *q)
{
    for (int value = 0; value < (int)q->graph->value_count; value++) {
        struct qs_quantizer *quantizer = &q->quantizers[value];

        quantizer->enabled = quantizer->for_all = quantizer->coded = false;
        quantizer->layer = quantizer->rule = QS_NONE;
        quantizer->leader = value;
        quantizer->scheme = (struct qs_scheme){};
    }
    for (size_t i = 0; i < q->plan->tensor_count; i++) {
        const char *name = q->model->values[qs_plan_tensors(q->plan)[i].value].name;
        int value = qs_graph_find_value(q->graph, name);

        if (value != QS_NONE)
            q->quantizers[value].rule = (int)i;
    }
}

void qs_place(struct qs_quantized *q)
{
    reset(q);
    g_autofree bool *wanted_float = find_wanted_float(q);
    for (size_t i = 0; i < q->layer_count; i++) {
        if (qs_layer_wanted_bits(q, i) != QS_FLOAT_BITS) {
            request_input(q, q->layers[i].input, i);
            request_input(q, q->layers[i].operand, i);
        }
    }
    for (size_t i = 0; i < q->layer_count; i++)
        serve_layer(q, i, wanted_float);
    for (int node = 0; node < (int)q->graph->node_count; node++)
        serve_node(q, node, wanted_float);
    for (int value = 0; value < (int)q->graph->value_count; value++)
        if (q->quantizers[value].rule != QS_NONE)
            serve_rule(q, value);
    extend_integer_region(q, wanted_float);
    for (size_t value = 0; value < q->graph->value_count; value++)
        if (q->quantizers[value].enabled && !q->quantizers[q->quantizers[value].leader].statistics)
            q->calibrated = false;
}

bool qs_reads_quantized(const struct qs_quantized *q, int node, int value)
{
    int layer = q->node_layers[node];

    if (value == QS_NONE || !q->quantizers[value].enabled)
        return false;
    return q->quantizers[value].for_all ||
           (layer != QS_NONE && qs_layer_wanted_bits(q, (size_t)layer) != QS_FLOAT_BITS &&
            (value == q->layers[layer].input || value == q->layers[layer].operand));
}
