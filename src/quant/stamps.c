/* Which grids and fits still hold. The settings table says what each setting affects.
 *
 * Each value gets a digest of everything that was quantized on the way to it, so a change makes
 * stale exactly the layers that it reaches, and undoing it revives them. */
#include "base/random.h"
#include "quant/private.h"

uint64_t qs_rescale_key(const struct qs_quantized *q)
{
    uint64_t key = g_str_hash(q->plan->target->name);
    bool wanted = false;

    for (size_t i = 0; i < q->layer_count; i++) {
        wanted |= q->layers[i].weight && (qs_layer_setting(q, i, QS_EQUALIZE) != 0 ||
                                          qs_layer_setting(q, i, QS_SMOOTH) != 0);
        key = qs_settings_digest(&q->plan->layers[i], QS_AFFECTS_RESCALING, key);
    }
    for (size_t i = 0; i < q->plan->tensor_count; i++) {
        const struct qs_tensor_settings *tensor = &qs_plan_tensors(q->plan)[i];

        key =
            qs_settings_digest(&tensor->settings, QS_AFFECTS_RESCALING, qs_mix(key, tensor->value));
    }
    return wanted ? key : 0;
}

static struct qs_grid choose_grid(const struct qs_quantized *q,
                                  const struct qs_quantizer *quantizer)
{
    const struct qs_statistics *statistics = q->quantizers[quantizer->leader].statistics;
    const double *settings = quantizer->settings.value;

    return qs_grid_for(
        settings[QS_THRESHOLD] != QS_AUTO
            ? qs_range_within(statistics, settings[QS_THRESHOLD])
            : qs_calibrators[(size_t)settings[QS_CALIBRATOR]].range(statistics, &quantizer->scheme),
        &quantizer->scheme);
}

void qs_choose_grids(struct qs_quantized *q, bool keep)
{
    for (size_t value = 0; value < q->graph->value_count; value++) {
        struct qs_quantizer *quantizer = &q->quantizers[value];
        uint64_t stamp = qs_mix(qs_mix(1, quantizer->leader), quantizer->scheme.is_signed);

        if (quantizer->coded)
            continue;
        stamp = qs_settings_digest(&quantizer->settings, QS_AFFECTS_GRID, stamp);
        if (!quantizer->enabled)
            quantizer->grid = (struct qs_grid){};
        else if (!keep && stamp != quantizer->stamp)
            quantizer->grid = q->calibrated ? choose_grid(q, quantizer) : (struct qs_grid){};
        quantizer->stamp = quantizer->grid.scale > 0 ? stamp : 0;
    }
}

/* The digest of a value as a node sees it. */
static uint64_t as_read(const struct qs_quantized *q, const uint64_t *digests, int node, int value)
{
    uint64_t digest = value == QS_NONE ? 0 : digests[value];

    if (!qs_reads_quantized(q, node, value))
        return digest;
    const struct qs_grid *grid = &q->quantizers[value].grid;
    digest = qs_mix(qs_mix(digest, grid->scale), grid->format);
    return qs_mix(qs_mix(digest, grid->lowest - grid->zero_point),
                  grid->highest - grid->zero_point);
}

/* The layout adds what the target decides. */
static uint64_t stamp_codes(const struct qs_fit *layout, const struct qs_settings *settings,
                            uint64_t stamp)
{
    stamp = qs_mix(qs_mix(stamp, (double)layout->scale_rows), (double)layout->block_size);
    return qs_settings_digest(settings, QS_AFFECTS_CODES,
                              qs_mix(qs_mix(stamp, layout->pair_limit), layout->highest));
}

static uint64_t stamp_layer(const struct qs_quantized *q, size_t index, const uint64_t *digests)
{
    const struct qs_layer *layer = &q->layers[index];
    struct qs_fit layout = qs_layer_layout(q, index);

    if (layout.bits == QS_FLOAT_BITS)
        return qs_mix(layer->digest, 0);
    uint64_t stamp = stamp_codes(&layout, &q->plan->layers[index],
                                 qs_mix(layer->digest, qs_layer_bias_scale(q, index)));
    if (!qs_layer_needs_hessian(q, index))
        return stamp;
    stamp = qs_settings_digest(&q->plan->layers[index], QS_AFFECTS_SOLVER, stamp);
    stamp = qs_random_stream(stamp, q->plan->seed);
    for (size_t i = index; qs_layer_needs_fisher(q, index) && i < q->layer_count; i++)
        stamp = qs_random_stream(stamp, q->layers[i].digest);
    stamp = qs_random_stream(stamp, as_read(q, digests, layer->node, layer->input));
    return qs_random_stream(stamp, as_read(q, digests, layer->node, layer->shortcut));
}

void qs_stamp_weights(struct qs_quantized *q)
{
    g_autofree uint64_t *digests = g_new0(uint64_t, q->graph->value_count);

    for (int value = 0; value < (int)q->graph->value_count; value++) {
        struct qs_quantizer *quantizer = &q->quantizers[value];

        if (quantizer->coded) {
            struct qs_fit layout = qs_constant_layout(q, value);

            digests[value] = stamp_codes(&layout, &quantizer->settings, 0);
        }
        if (digests[value] != quantizer->stamp)
            g_clear_pointer(&quantizer->fit, qs_fit_free);
        quantizer->stamp = quantizer->coded ? digests[value] : quantizer->stamp;
    }
    for (size_t i = 0; i < q->graph->node_count; i++) {
        const struct qs_node *node = &q->graph->nodes[i];
        int index = q->node_layers[i];
        uint64_t digest = 0;

        for (size_t j = 0; j < node->input_count; j++)
            if (node->inputs[j] != QS_NONE &&
                (!qs_graph_constant(q->graph, node->inputs[j]) || digests[node->inputs[j]]))
                digest = qs_random_stream(digest, as_read(q, digests, (int)i, node->inputs[j]));
        if (index != QS_NONE) {
            struct qs_layer *layer = &q->layers[index];

            layer->stamp = stamp_layer(q, (size_t)index, digests);
            layer->fresh = layer->fit && layer->fit_stamp == layer->stamp;
            digest = qs_random_stream(digest, layer->stamp);
        }
        for (size_t j = 0; j < node->output_count; j++)
            if (node->outputs[j] != QS_NONE)
                digests[node->outputs[j]] = digest;
    }
}
