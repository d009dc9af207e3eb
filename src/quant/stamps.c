/* Which fits still hold. Each value gets a digest of everything that was quantized on the way to
 * it, so a change makes stale exactly the layers that it reaches, and undoing it revives them. */
#include <string.h>

#include "base/random.h"
#include "quant/state.h"

static const enum qs_setting weight_settings[] = {QS_WEIGHT_RANGE, QS_ROUNDING, QS_BIAS_CORRECTION};

uint64_t qs_mix(uint64_t hash, double value)
{
    uint64_t bits;

    memcpy(&bits, &value, sizeof bits);
    return qs_random_stream(hash, bits);
}

/* The digest of a value as a node sees it. */
static uint64_t as_read(const struct qs_quantized *q, const uint64_t *digests, int node, int value)
{
    uint64_t digest = value == QS_NONE ? 0 : digests[value];

    if (!qs_reads_quantized(q, node, value))
        return digest;
    const struct qs_grid *grid = &q->quantizers[value].grid;
    return qs_mix(qs_mix(qs_mix(digest, grid->scale), grid->lowest - grid->zero_point),
                  grid->highest - grid->zero_point);
}

static uint64_t stamp_of(const struct qs_quantized *q, size_t index, const uint64_t *digests)
{
    const struct qs_layer *layer = &q->layers[index];
    struct qs_fit layout = qs_layer_layout(q, index);
    uint64_t stamp = qs_mix(q->private_state->weight_digests[index], layout.bits);

    if (layout.bits == QS_FLOAT_BITS)
        return stamp;
    stamp = qs_mix(qs_mix(stamp, (double)layout.scale_rows), (double)layout.block_size);
    stamp = qs_mix(qs_mix(stamp, qs_layer_is_symmetric(q, index)), qs_layer_bias_scale(q, index));
    for (size_t i = 0; i < G_N_ELEMENTS(weight_settings); i++)
        stamp = qs_mix(stamp, qs_layer_setting(q, index, weight_settings[i]));
    if (!qs_layer_needs_hessian(q, index))
        return stamp;
    stamp = qs_mix(stamp, qs_layer_setting(q, index, QS_ITERATIONS));
    stamp = qs_mix(stamp, qs_layer_setting(q, index, QS_EFFORT));
    stamp = qs_random_stream(stamp, q->plan->seed);
    for (size_t i = index; qs_layer_needs_fisher(q, index) && i < q->layer_count; i++)
        stamp = qs_random_stream(stamp, q->private_state->weight_digests[i]);
    stamp = qs_random_stream(stamp, as_read(q, digests, layer->node, layer->input));
    return qs_random_stream(stamp, as_read(q, digests, layer->node, layer->shortcut));
}

void qs_stamp_layers(struct qs_quantized *q)
{
    g_autofree uint64_t *digests = g_new0(uint64_t, q->graph->value_count);

    for (size_t i = 0; i < q->graph->node_count; i++) {
        const struct qs_node *node = &q->graph->nodes[i];
        int index = q->private_state->node_layers[i];
        uint64_t digest = 0;

        for (size_t j = 0; j < node->input_count; j++)
            if (node->inputs[j] != QS_NONE && !qs_graph_constant(q->graph, node->inputs[j]))
                digest = qs_random_stream(digest, as_read(q, digests, (int)i, node->inputs[j]));
        if (index != QS_NONE) {
            struct qs_layer *layer = &q->layers[index];

            layer->stamp = stamp_of(q, (size_t)index, digests);
            layer->fresh = layer->fit && layer->fit->stamp == layer->stamp;
            digest = qs_random_stream(digest, layer->stamp);
        }
        for (size_t j = 0; j < node->output_count; j++)
            if (node->outputs[j] != QS_NONE)
                digests[node->outputs[j]] = digest;
    }
}
