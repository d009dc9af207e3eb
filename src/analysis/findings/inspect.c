/* A look at every tensor of the float model, not only those that may be quantized. */
#include <math.h>

#include "analysis/findings/inquiry.h"
#include "analysis/probe.h"
#include "base/vector.h"

constexpr int MOST_SAMPLES = 256;
constexpr float MASK_BELOW = -5000.0F;
constexpr float LARGE_ABOVE = 500.0F;
constexpr int MIXED_RATIO = 30;

QS_VECTORIZED static void sight(const float *values, size_t count, double weight,
                                struct qs_sighting *sighting)
{
    uint32_t non_finite = 0;
    uint32_t masked = 0;
    uint32_t large = 0;
    uint32_t peak = 0;

    for (size_t i = 0; i < count; i++) {
        uint32_t bits = qs_float_bits(fabsf(values[i]));
        bool finite = bits < qs_float_bits(INFINITY);

        non_finite += !finite;
        masked += values[i] < MASK_BELOW;
        large +=
            (values[i] > LARGE_ABOVE) | ((values[i] < -LARGE_ABOVE) & (values[i] >= MASK_BELOW));
        peak = MAX(peak, finite ? bits : 0);
    }
    sighting->count += (double)count;
    sighting->non_finite += non_finite;
    sighting->masked += masked;
    sighting->large += large;
    sighting->peak += weight * qs_bits_float(peak);
}

static int see(void *context, int value, const struct qs_tensor *tensor, struct qs_error *)
{
    const struct qs_lane *lane = context;

    if (tensor->dtype == QS_FLOAT)
        sight(tensor->data, qs_tensor_count(tensor),
              (double)lane->batch.count / (double)lane->source->count,
              (struct qs_sighting *)lane->sums + value);
    return 0;
}

static int inspect_batch(struct qs_lane *lane, struct qs_error *err)
{
    return qs_lane_finish(lane, QS_EXACT, &(struct qs_observer){lane->context, see, lane}, err);
}

static int inspect_graph(const struct qs_inquiry *inquiry, const struct qs_graph *graph,
                         const struct qs_source *source, struct qs_sighting **sightings,
                         struct qs_error *err)
{
    g_autofree bool *all = memset(g_new(bool, graph->value_count), true, graph->value_count);

    *sightings = g_new0(struct qs_sighting, graph->value_count);
    return qs_study_run(inquiry->study, graph,
                        &(struct qs_run){source, inspect_batch, .context = all, *sightings,
                                         graph->value_count * sizeof **sightings,
                                         .stage = "inspecting"},
                        err);
}

static bool has_joins(const struct qs_graph *graph)
{
    for (size_t i = 0; i < graph->node_count; i++)
        if (graph->nodes[i].op->traits & QS_OP_JOINS)
            return true;
    return false;
}

int qs_inspect(struct qs_inquiry *inquiry, struct qs_error *err)
{
    const struct qs_quantized *q = inquiry->q;
    g_autofree struct qs_source *source =
        qs_source_spread(inquiry->study->calibration, qs_affordable(q, 16, MOST_SAMPLES));

    inquiry->inspected = source->count;
    if (inspect_graph(inquiry, q->graph, source, &inquiry->sightings, err) < 0)
        return -1;
    if (q->rescaled && has_joins(q->model))
        return inspect_graph(inquiry, q->model, source, &inquiry->original, err);
    return 0;
}

/* Data that merely has a wide range also has values in between. */
bool qs_holds_sentinel(const struct qs_sighting *sighting)
{
    return sighting->masked > 0.002 * sighting->count && sighting->masked < sighting->count &&
           sighting->large == 0;
}

struct qs_mixture qs_mixture_at(const struct qs_graph *graph, const struct qs_sighting *sightings,
                                const struct qs_node *node)
{
    struct qs_mixture mixture = {nullptr, QS_NONE, QS_NONE};

    for (size_t i = 0; (node->op->traits & QS_OP_JOINS) && i < node->input_count; i++) {
        int value = node->inputs[i];

        if (value == QS_NONE || qs_graph_constant(graph, value) || sightings[value].peak == 0)
            continue;
        if (mixture.small == QS_NONE || sightings[value].peak < sightings[mixture.small].peak)
            mixture.small = value;
        if (mixture.large == QS_NONE || sightings[value].peak > sightings[mixture.large].peak)
            mixture.large = value;
    }
    if (mixture.small != QS_NONE &&
        sightings[mixture.large].peak > MIXED_RATIO * sightings[mixture.small].peak)
        mixture.node = node;
    return mixture;
}

struct qs_mixture qs_mixture_behind(const struct qs_inquiry *inquiry, int value)
{
    const struct qs_quantized *q = inquiry->q;
    const struct qs_link *links = q->links;

    while (links[value].producer != QS_NONE) {
        const struct qs_node *node = &q->graph->nodes[links[value].producer];

        if (!(node->op->traits & (QS_OP_SELECTS | QS_OP_HOMOGENEOUS)) ||
            (node->op->traits & QS_OP_JOINS))
            return qs_mixture_at(q->graph, inquiry->sightings, node);
        value = node->inputs[0];
    }
    return (struct qs_mixture){};
}

double qs_channel_imbalance(const struct qs_statistics *statistics, const float *factors,
                            size_t *widest)
{
    g_autofree double *peaks = g_new(double, statistics->channel_count);
    size_t alive = 0;

    for (size_t c = 0; c < statistics->channel_count; c++) {
        peaks[c] = MAX(-statistics->channels[c].min, statistics->channels[c].max) *
                   (factors ? factors[c] : 1);
        alive += peaks[c] > 0;
    }
    g_autofree size_t *order = qs_order_falling(peaks, statistics->channel_count);
    *widest = order[0];
    return alive ? peaks[order[0]] / peaks[order[alive / 2]] : 1;
}
