/* Why a layer's weights or activations cost what the scan has measured, and what to do about it. */
#include <math.h>

#include "analysis/findings/inquiry.h"
#include "analysis/probe.h"
#include "quant/rescale/region.h"

constexpr int UNEQUAL_RATIO = 8;
constexpr int UNEQUAL_ROWS_RATIO = 4;
constexpr double TOO_WIDE_RATIO = 2.5;
constexpr int USUAL_BITS = 8;
constexpr int WIDE_BITS = 16;

struct suspect {
    const struct qs_inquiry *inquiry;
    const struct qs_quantized *q;
    size_t layer;
    char *cost; /* ends each text */

    int value; /* the quantized tensor in question, or QS_NONE */
    const struct qs_quantizer *quantizer;
    const struct qs_statistics *statistics;
    const char *tensor; /* how the text calls it */
};

static const struct qs_statistics *statistics_of(const struct qs_quantized *q, int value)
{
    return q->quantizers[q->quantizers[value].leader].statistics;
}

static json_t *real_or_null(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *qs_explain_quantizer(const struct qs_quantized *q, int value)
{
    const struct qs_quantizer *quantizer = &q->quantizers[value];
    const struct qs_statistics *statistics = statistics_of(q, value);

    if (!quantizer->enabled || !statistics || quantizer->grid.scale <= 0)
        return json_null();
    struct qs_estimate estimate = qs_grid_estimate(&quantizer->grid, statistics);
    double error = estimate.clipping + estimate.rounding;
    /* The shift of the mean is part of both other errors, and is taken out of each in proportion.
     */
    double shift = MIN(pow(estimate.mean_shift, 2) / error, 1);

    return json_pack("{ss so so so so so sI sI so so sI}", "tensor", q->graph->values[value].name,
                     "sqnr_db", real_or_null(qs_decibels(estimate.signal, error)), "clipping",
                     real_or_null((1 - shift) * estimate.clipping / error), "rounding",
                     real_or_null((1 - shift) * estimate.rounding / error), "mean_shift",
                     real_or_null(error > 0 ? shift : NAN), "clipped_share",
                     real_or_null(estimate.clipped_share), "levels_used",
                     (json_int_t)estimate.levels_used, "levels",
                     (json_int_t)quantizer->grid.highest - quantizer->grid.lowest + 1, "threshold",
                     real_or_null(qs_range_threshold(qs_grid_range(&quantizer->grid))), "peak",
                     real_or_null(qs_statistics_peak(statistics)), "peak_sample",
                     (json_int_t)statistics->peak_sample);
}

/* Noise over signal, with each channel counting the same: a narrow one may matter as much. */
static double damage_at(const struct qs_quantized *q, int value)
{
    const struct qs_statistics *statistics = statistics_of(q, value);
    struct qs_estimate estimate = qs_grid_estimate(&q->quantizers[value].grid, statistics);
    double rounding = pow(q->quantizers[value].grid.scale, 2) / 12;
    double damage =
        estimate.signal > 0 ? (estimate.clipping + estimate.rounding) / estimate.signal : 0;

    for (size_t c = 0; c < statistics->channel_count; c++) {
        double signal = qs_channel_mean_square(statistics, c);

        if (signal > 0)
            damage += MIN(rounding / signal, 1) / (double)statistics->channel_count;
    }
    return damage;
}

static void look_at(struct suspect *s, int value)
{
    const struct qs_layer *layer = &s->q->layers[s->layer];

    s->value = s->q->quantizers[value].leader;
    s->quantizer = &s->q->quantizers[s->value];
    s->statistics = s->quantizer->statistics;
    s->tensor = s->value == layer->result || s->value == layer->output ? "output" : "input";
}

static void choose_quantizer(struct suspect *s)
{
    double worst = -1;

    for (int value = 0; value < (int)s->q->graph->value_count; value++) {
        const struct qs_quantizer *quantizer = &s->q->quantizers[value];
        double damage =
            quantizer->enabled && quantizer->layer == (int)s->layer ? damage_at(s->q, value) : -1;

        if (damage > worst) {
            worst = damage;
            look_at(s, value);
        }
    }
}

/* The layers that read one tensor share its quantizer, so they must agree. */
static void change_readers(const struct suspect *s, struct qs_finding *finding,
                           enum qs_setting setting, json_t *value)
{
    for (size_t i = 0; i < s->q->layer_count; i++) {
        const struct qs_layer *layer = &s->q->layers[i];
        const struct qs_quantizer *input = &s->q->quantizers[layer->input];

        if (i == s->layer || (input->enabled && input->leader == s->value))
            qs_change(s->inquiry, finding, i, setting, json_incref(value));
    }
    json_decref(value);
}

static struct qs_finding *leave_float(const struct suspect *s, struct qs_finding *finding)
{
    qs_offer(finding, "leave the layer's activations float");
    change_readers(s, finding, QS_ACTIVATION_BITS, json_string("float"));
    return finding;
}

static struct qs_finding *widen_activations(const struct suspect *s, struct qs_finding *finding)
{
    int bits = s->quantizer->scheme.bits < USUAL_BITS ? USUAL_BITS : WIDE_BITS;

    if (bits <= s->quantizer->scheme.bits || bits > s->q->plan->target->widest_bits)
        return leave_float(s, finding);
    qs_offer(finding, "give the layer %d-bit activations", bits);
    change_readers(s, finding, QS_ACTIVATION_BITS, json_integer(bits));
    return finding;
}

static bool is_among(const GArray *layers, size_t layer)
{
    for (guint i = 0; i < layers->len; i++)
        if (qs_layer_at(layers, i) == layer)
            return true;
    return false;
}

/* Offers to rescale the input's channels if that can be done and the plan forbids it. */
static bool offer_rescaling(const struct suspect *s, struct qs_finding *finding)
{
    g_autofree struct qs_plan *plan = qs_plan_copy(s->q->plan);
    struct qs_error ignored;

    for (size_t i = 0; i < plan->layer_count; i++)
        plan->layers[i].value[QS_EQUALIZE] = plan->layers[i].value[QS_SMOOTH] = QS_AUTO;
    g_autoptr(qs_quantized) willing = qs_quantized_afresh(s->q, plan, &ignored);
    g_autoptr(GPtrArray) regions = willing ? qs_regions_find(willing) : g_ptr_array_new();
    for (guint i = 0; i < regions->len; i++) {
        const struct qs_region *region = g_ptr_array_index(regions, i);
        enum qs_setting setting = region->sources->len ? QS_EQUALIZE : QS_SMOOTH;

        for (guint j = 0; is_among(region->sinks, s->layer) && j < region->sinks->len; j++) {
            if (qs_layer_setting(s->q, qs_layer_at(region->sinks, j), setting) != 0)
                continue;
            qs_change(s->inquiry, finding, qs_layer_at(region->sinks, j), setting, json_true());
            qs_offer(finding, "rescale the channels (%s)", qs_setting_table[setting].name);
        }
    }
    return finding->fix != nullptr;
}

static struct qs_finding *even_out(const struct suspect *s, struct qs_finding *finding)
{
    bool is_input = s->value == s->q->quantizers[s->q->layers[s->layer].input].leader;

    return is_input && offer_rescaling(s, finding) ? finding : widen_activations(s, finding);
}

static struct qs_finding *blame_sentinel(const struct suspect *s)
{
    if (!qs_holds_sentinel(&s->inquiry->sightings[s->value]) || isfinite(s->statistics->inlier_max))
        return nullptr;
    return leave_float(s, qs_note(s->inquiry, "sentinel", (int)s->layer,
                                  "its %s holds the sentinel %.3g, which takes the whole grid; %s",
                                  s->tensor, s->statistics->min, s->cost));
}

static struct qs_finding *restore_range(const struct suspect *s, struct qs_finding *finding,
                                        bool by_hand, double usual)
{
    if (by_hand)
        change_readers(s, finding, QS_THRESHOLD, json_string("auto"));
    if (qs_layer_setting(s->q, s->layer, QS_CALIBRATOR) != 0)
        change_readers(s, finding, QS_CALIBRATOR, json_string(qs_calibrators[0].name));
    qs_offer(finding, "let the %s calibrator choose the range (%.3g)", qs_calibrators[0].name,
             usual);
    return finding;
}

/* A range that the default calibrator would not have chosen, and that is much worse than its. */
static struct qs_finding *blame_range(const struct suspect *s)
{
    bool by_hand = s->value == s->q->layers[s->layer].input &&
                   qs_layer_setting(s->q, s->layer, QS_THRESHOLD) != QS_AUTO;
    const char *calibrator =
        qs_calibrators[(size_t)qs_layer_setting(s->q, s->layer, QS_CALIBRATOR)].name;
    struct qs_range range = qs_calibrators[0].range(s->statistics, &s->quantizer->scheme);
    struct qs_grid grid = qs_grid_for(range, &s->quantizer->scheme);
    struct qs_estimate now = qs_grid_estimate(&s->quantizer->grid, s->statistics);
    struct qs_estimate best = qs_grid_estimate(&grid, s->statistics);
    double threshold = qs_range_threshold(qs_grid_range(&s->quantizer->grid));
    double usual = qs_range_threshold(range);
    struct qs_finding *finding;

    if (threshold < usual && now.clipping > 2 * (best.clipping + best.rounding))
        finding = qs_note(s->inquiry, "threshold", (int)s->layer,
                          "the threshold %.3g (%s) clips %.2g%% of its %s; %s", threshold,
                          by_hand ? "set by hand" : calibrator, 100 * now.clipped_share, s->tensor,
                          s->cost);
    else if (s->quantizer->grid.scale < TOO_WIDE_RATIO * grid.scale)
        return nullptr;
    else if (by_hand)
        finding = qs_note(s->inquiry, "threshold", (int)s->layer,
                          "the threshold %.3g (set by hand) is so wide that its input uses %zu "
                          "levels; %s",
                          threshold, now.levels_used, s->cost);
    else
        finding =
            qs_note(s->inquiry, "outliers", (int)s->layer,
                    "outliers stretch the %s range of its %s to %.3g, where %.3g would do "
                    "(sample %" G_GUINT64_FORMAT " set the maximum); %s",
                    calibrator, s->tensor, threshold, usual, s->statistics->peak_sample, s->cost);
    return restore_range(s, finding, by_hand, usual);
}

static struct qs_finding *note_mixture(const struct suspect *s)
{
    struct qs_mixture mixture = qs_mixture_behind(s->inquiry, s->value);
    const struct qs_value *values = s->q->graph->values;
    const struct qs_sighting *sightings = s->inquiry->sightings;

    if (!mixture.node)
        return nullptr;
    return qs_note(s->inquiry, "mixed_units", (int)s->layer,
                   "Concat '%s' puts '%s' (up to %.3g) on one grid with '%s' (up to %.3g); %s",
                   mixture.node->name, values[mixture.small].name, sightings[mixture.small].peak,
                   values[mixture.large].name, sightings[mixture.large].peak, s->cost);
}

static struct qs_finding *note_imbalance(const struct suspect *s)
{
    size_t widest;
    double ratio = qs_channel_imbalance(s->statistics, nullptr, &widest);

    if (ratio < UNEQUAL_RATIO)
        return nullptr;
    struct qs_finding *finding =
        qs_note(s->inquiry, "unequal_channels", (int)s->layer,
                "channel %zu of its %s is %.0f times as wide as the median one; %s", widest,
                s->tensor, ratio, s->cost);
    qs_detail(finding, "channel", (double)widest);
    return finding;
}

static struct qs_finding *note_unevenness(const struct suspect *s)
{
    struct qs_finding *finding = note_mixture(s);

    return finding ? finding : note_imbalance(s);
}

static struct qs_finding *blame_width(const struct suspect *s)
{
    double peak = qs_statistics_peak(s->statistics);
    double typical = sqrt(qs_grid_estimate(&s->quantizer->grid, s->statistics).signal);
    int bits = s->quantizer->scheme.bits;

    /* An outlier sample that stretched the range would have been blamed already. */
    if (bits >= USUAL_BITS && peak > 64 * typical && isinf(s->statistics->inlier_max))
        return qs_note(s->inquiry, "outliers", (int)s->layer,
                       "its %s is typically %.3g but reaches %.3g (in sample %" G_GUINT64_FORMAT
                       "); %s",
                       s->tensor, typical, peak, s->statistics->peak_sample, s->cost);
    return qs_note(s->inquiry, "few_bits", (int)s->layer, "%d bits are too few for its %s; %s",
                   bits, s->tensor, s->cost);
}

static struct qs_finding *blame_activations(struct suspect *s)
{
    choose_quantizer(s);
    if (s->value == QS_NONE)
        return nullptr;
    struct qs_finding *finding = blame_sentinel(s);
    if (!finding)
        finding = blame_range(s);
    if (!finding) {
        finding = note_unevenness(s);
        finding = finding ? even_out(s, finding) : widen_activations(s, blame_width(s));
    }
    json_object_set_new(finding->details, "site", qs_explain_quantizer(s->q, s->value));
    return finding;
}

/* The width of most other layers. */
static int common_weight_bits(const struct qs_quantized *q, size_t except)
{
    size_t counts[QS_FLOAT_BITS + 1] = {};
    int common = USUAL_BITS;

    for (size_t i = 0; i < q->layer_count; i++)
        counts[qs_layer_weight_bits(q, i)] += i != except;
    for (int bits = USUAL_BITS; bits > 0; bits--)
        common = counts[bits] > counts[common] ? bits : common;
    return common;
}

static struct qs_finding *widen_weights(const struct suspect *s, struct qs_finding *finding)
{
    int bits = qs_layer_weight_bits(s->q, s->layer);
    int common = common_weight_bits(s->q, s->layer);

    if (bits >= USUAL_BITS) {
        qs_offer(finding, "leave the layer's weights float");
        qs_change(s->inquiry, finding, s->layer, QS_WEIGHT_BITS, json_string("float"));
        return finding;
    }
    bits = common > bits ? common : USUAL_BITS;
    qs_offer(finding, "give the layer %d-bit weights", bits);
    qs_change(s->inquiry, finding, s->layer, QS_WEIGHT_BITS, json_integer(bits));
    return finding;
}

static struct qs_finding *blame_granularity(const struct suspect *s)
{
    const struct qs_layer *layer = &s->q->layers[s->layer];
    size_t rows = qs_layer_channels(layer);
    g_autofree double *peaks = qs_row_peaks(layer);
    g_autofree size_t *order = qs_order_falling(peaks, rows);
    double ratio = peaks[order[0]] / peaks[order[rows / 2]];

    if (qs_layer_setting(s->q, s->layer, QS_GRANULARITY) != QS_PER_TENSOR ||
        !(ratio > UNEQUAL_ROWS_RATIO))
        return nullptr;
    struct qs_finding *finding =
        qs_note(s->inquiry, "unequal_channels", (int)s->layer,
                "one scale serves all its weights, though filter %zu is %.0f times as large as "
                "the median one; %s",
                order[0], MIN(ratio, 1e9), s->cost);
    qs_detail(finding, "channel", (double)order[0]);
    qs_offer(finding, "give each of the layer's channels its own scale");
    qs_change(s->inquiry, finding, s->layer, QS_GRANULARITY, json_string("channel"));
    return finding;
}

static struct qs_finding *blame_weights(struct suspect *s)
{
    int bits = qs_layer_weight_bits(s->q, s->layer);
    bool narrower = bits < common_weight_bits(s->q, s->layer);

    if (bits == QS_FLOAT_BITS)
        return nullptr;
    struct qs_finding *finding = narrower ? nullptr : blame_granularity(s);
    if (finding)
        return finding;
    /* Wide inputs meet small weights, which a scale made for the others rounds away. */
    look_at(s, s->q->layers[s->layer].input);
    finding = narrower || !s->statistics ? nullptr : note_unevenness(s);
    if (finding)
        return offer_rescaling(s, finding) ? finding : widen_weights(s, finding);
    return widen_weights(s, qs_note(s->inquiry, "few_bits", (int)s->layer,
                                    "%d bits are too few for its weights; %s", bits, s->cost));
}

struct qs_finding *qs_blame(const struct qs_inquiry *inquiry, size_t layer, enum qs_part part,
                            double only_db)
{
    g_autofree char *cost = g_strdup_printf("that alone leaves the output %.1f dB", only_db);
    struct suspect suspect = {inquiry, inquiry->q, layer, cost, .value = QS_NONE};
    struct qs_finding *finding =
        part == QS_PART_WEIGHTS ? blame_weights(&suspect) : blame_activations(&suspect);

    if (finding) {
        qs_detail(finding, "only_db", only_db);
        json_object_set_new(finding->details, "part",
                            json_string(part == QS_PART_WEIGHTS ? "weights" : "activations"));
    }
    return finding;
}
