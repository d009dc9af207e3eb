/* Oddities of the model's tensors, most of which the defaults have dealt with. */
#include <math.h>

#include "analysis/findings/inquiry.h"

constexpr int RESCALED_RATIO = 16;
constexpr int FEW_SAMPLES = 32;
constexpr int FAR_TOO_FEW_SAMPLES = 8;

static int producer_of(const struct qs_quantized *q, int value)
{
    return q->links[value].producer;
}

static int layer_of_value(const struct qs_quantized *q, int value)
{
    int producer = producer_of(q, value);

    return qs_layer_near(q, producer + 1);
}

/* Calibration sees more samples than the inspection, but fewer tensors. */
static double non_finite_in(const struct qs_inquiry *inquiry, int value)
{
    const struct qs_statistics *statistics = inquiry->q->quantizers[value].statistics;

    return statistics ? (double)statistics->non_finite : inquiry->sightings[value].non_finite;
}

/* The first value in graph order to pass a test, and how many do. */
static int first_value(const struct qs_inquiry *inquiry,
                       bool (*test)(const struct qs_inquiry *inquiry, int value), size_t *count)
{
    int first = QS_NONE;

    *count = 0;
    for (int value = 0; value < (int)inquiry->q->graph->value_count; value++) {
        if (!test(inquiry, value))
            continue;
        if (!(*count)++ || producer_of(inquiry->q, value) < producer_of(inquiry->q, first))
            first = value;
    }
    return first;
}

static bool is_non_finite(const struct qs_inquiry *inquiry, int value)
{
    const struct qs_sighting *sighting = &inquiry->sightings[value];

    /* Minus infinity in a mask is a sentinel. */
    return non_finite_in(inquiry, value) > 0 &&
           !(sighting->masked > 0 && sighting->masked >= sighting->non_finite &&
             !inquiry->q->links[value].is_output);
}

static void note_non_finite(const struct qs_inquiry *inquiry)
{
    const struct qs_quantized *q = inquiry->q;
    size_t tensors;
    int value = first_value(inquiry, is_non_finite, &tensors);
    bool reaches_output = false;

    if (value == QS_NONE)
        return;
    for (size_t i = 0; i < q->graph->output_count; i++)
        reaches_output = reaches_output || is_non_finite(inquiry, q->graph->outputs[i].value);
    struct qs_finding *finding = qs_note(
        inquiry, "non_finite", layer_of_value(q, value),
        "the float model makes %.0f NaN or infinite values in '%s' over %zu samples, and has some "
        "in %zu tensor%s; %s",
        non_finite_in(inquiry, value), q->graph->values[value].name,
        q->quantizers[value].statistics ? inquiry->study->calibration->count : inquiry->inspected,
        tensors, qs_plural(tensors),
        reaches_output ? "they reach its output" : "they are in no range and reach no output");
    finding->alarm = reaches_output;
    qs_detail(finding, "count", non_finite_in(inquiry, value));
    qs_detail(finding, "tensors", (double)tensors);
}

static bool is_float_sentinel(const struct qs_inquiry *inquiry, int value)
{
    return qs_holds_sentinel(&inquiry->sightings[value]) && !inquiry->q->quantizers[value].enabled;
}

static void note_sentinel(const struct qs_inquiry *inquiry)
{
    size_t tensors;
    int value = first_value(inquiry, is_float_sentinel, &tensors);

    if (value == QS_NONE || qs_was_found(inquiry, "sentinel"))
        return;
    const struct qs_sighting *sighting = &inquiry->sightings[value];
    qs_detail(qs_note(inquiry, "sentinel", layer_of_value(inquiry->q, value),
                      "%.0f%% of '%s' is a mask value far below zero; such sentinels stay float "
                      "(%zu tensor%s)",
                      100 * sighting->masked / sighting->count,
                      inquiry->q->graph->values[value].name, tensors, qs_plural(tensors)),
              "tensors", (double)tensors);
}

static double outlier_ratio(const struct qs_quantized *q, int value)
{
    const struct qs_statistics *statistics = q->quantizers[value].statistics;

    return statistics && statistics->inlier_max > 0
               ? qs_statistics_peak(statistics) / statistics->inlier_max
               : 0;
}

static bool has_outlier(const struct qs_inquiry *inquiry, int value)
{
    return outlier_ratio(inquiry->q, value) > 8;
}

static void note_outlier(const struct qs_inquiry *inquiry)
{
    const struct qs_quantized *q = inquiry->q;
    size_t tensors;
    int value = first_value(inquiry, has_outlier, &tensors);

    if (value == QS_NONE || qs_was_found(inquiry, "outliers"))
        return;
    const struct qs_statistics *statistics = q->quantizers[value].statistics;
    bool left_out =
        qs_range_threshold(qs_grid_range(&q->quantizers[value].grid)) < 2 * statistics->inlier_max;
    qs_detail(qs_note(inquiry, "outliers", layer_of_value(q, value),
                      "sample %" G_GUINT64_FORMAT
                      " reaches %.3g in '%s', where ordinary samples stay within %.3g%s",
                      statistics->peak_sample, qs_statistics_peak(statistics),
                      q->graph->values[value].name, statistics->inlier_max,
                      left_out ? "; it was left out of the range" : ""),
              "sample", (double)statistics->peak_sample);
}

static const char *fate_of_mixture(const struct qs_inquiry *inquiry, const char *concat)
{
    const struct qs_quantized *q = inquiry->q;
    bool mixed = false;

    for (int value = 0; value < (int)q->graph->value_count; value++) {
        struct qs_mixture mixture = qs_mixture_behind(inquiry, value);

        if (!mixture.node || !g_str_equal(mixture.node->name, concat))
            continue;
        if (q->quantizers[value].enabled)
            return "they share one grid";
        mixed = true;
    }
    return mixed ? "they are not put on one grid" : "they were rescaled to match";
}

static void note_mixtures(const struct qs_inquiry *inquiry)
{
    const struct qs_quantized *q = inquiry->q;
    const struct qs_graph *graph = inquiry->original ? q->model : q->graph;
    const struct qs_sighting *sightings =
        inquiry->original ? inquiry->original : inquiry->sightings;

    if (qs_was_found(inquiry, "mixed_units"))
        return;
    for (size_t i = 0; i < graph->node_count; i++) {
        struct qs_mixture mixture = qs_mixture_at(graph, sightings, &graph->nodes[i]);

        if (!mixture.node || mixture.node->outputs[0] == QS_NONE)
            continue;
        int joined = qs_graph_find_value(q->graph, graph->values[mixture.node->outputs[0]].name);
        qs_note(inquiry, "mixed_units", joined == QS_NONE ? QS_NONE : layer_of_value(q, joined),
                "Concat '%s' joins '%s' (up to %.3g) with '%s' (up to %.3g); %s",
                mixture.node->name, graph->values[mixture.small].name,
                sightings[mixture.small].peak, graph->values[mixture.large].name,
                sightings[mixture.large].peak, fate_of_mixture(inquiry, mixture.node->name));
    }
}

static void note_rescaling(const struct qs_inquiry *inquiry)
{
    const struct qs_quantized *q = inquiry->q;
    double worst = RESCALED_RATIO;
    size_t layers = 0;
    size_t channel = 0;
    int layer = QS_NONE;

    for (size_t i = 0; i < q->layer_count; i++) {
        const struct qs_attr *factors = qs_attr_find(qs_layer_node(q, i), QS_INPUT_FACTORS);
        const struct qs_statistics *input = q->quantizers[q->layers[i].input].statistics;
        size_t widest;

        if (!input || !factors || !factors->tensor || factors->tensor->dtype != QS_FLOAT ||
            qs_tensor_count(factors->tensor) != input->channel_count)
            continue;
        double now = qs_channel_imbalance(input, nullptr, &widest);
        double ratio = qs_channel_imbalance(input, factors->tensor->data, &widest);
        if (ratio < RESCALED_RATIO || ratio < 2 * now)
            continue;
        layers++;
        if (ratio >= worst) {
            worst = ratio;
            layer = (int)i;
            channel = widest;
        }
    }
    if (layers)
        qs_detail(qs_note(inquiry, "unequal_channels", layer,
                          "channel %zu of its input was %.0f times as wide as the median one; such "
                          "channels were rescaled before %zu layer%s",
                          channel, worst, layers, qs_plural(layers)),
                  "channel", (double)channel);
}

static void note_sample_count(const struct qs_inquiry *inquiry)
{
    const struct qs_quantized *q = inquiry->q;
    size_t samples = inquiry->study->calibration->count;
    size_t needed = FEW_SAMPLES;
    int layer = QS_NONE;
    struct qs_finding *finding;

    for (size_t i = 0; i < q->layer_count; i++) {
        size_t width = qs_layer_needs_hessian(q, i) ? qs_rows_width(&q->layers[i].rows) : 0;
        size_t enough = qs_divide_up(width, qs_layer_tokens(q, i));

        if (enough > needed) {
            needed = enough;
            layer = (int)i;
        }
    }
    if (samples >= needed)
        return;
    if (layer == QS_NONE)
        finding = qs_note(inquiry, "few_samples", layer,
                          "too few samples (%zu) to trust the ranges; give at least %zu", samples,
                          needed);
    else
        finding = qs_note(inquiry, "few_samples", layer,
                          "too few samples (%zu) for its %zu inputs, so its rounding may do worse "
                          "on other data; give at least %zu",
                          samples, qs_rows_width(&q->layers[layer].rows), needed);
    finding->alarm = samples < FAR_TOO_FEW_SAMPLES;
    qs_detail(finding, "needed", (double)needed);
}

void qs_note_tensors(const struct qs_inquiry *inquiry)
{
    note_sample_count(inquiry);
    note_non_finite(inquiry);
    note_outlier(inquiry);
    note_mixtures(inquiry);
    note_sentinel(inquiry);
    note_rescaling(inquiry);
}
