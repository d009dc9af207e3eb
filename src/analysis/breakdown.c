/* The float model, weights only, activations only and both, on the same samples. */
#include <math.h>

#include "analysis/probe.h"

constexpr int MOST_SAMPLES = 2000;
constexpr double Z_95 = 1.959964;

/* Half of Wilson's interval, which unlike the usual one does not vanish at 0 and 100%. */
static double margin(const union qs_metric_sums *sums)
{
    double count = sums->count;

    if (count <= 0)
        return NAN;
    return Z_95 * sqrt(sums->hits * (count - sums->hits) / count + Z_95 * Z_95 / 4) /
           (count + Z_95 * Z_95);
}

static struct qs_mode mode_of(const struct qs_probe *probe, unsigned parts,
                              const struct qs_scores *scores)
{
    return (struct qs_mode){
        .graph = qs_probe_graph(probe, parts),
        .sqnr_db = qs_score_value(scores, QS_SQNR),
        .agreement = qs_score_value(scores, QS_AGREEMENT),
        .top1 = qs_score_value(scores, QS_TOP1),
        .top1_margin = margin(&scores->of[QS_TOP1]),
        .top5 = qs_score_value(scores, QS_TOP5),
        .top5_margin = margin(&scores->of[QS_TOP5]),
    };
}

static void list_worst(struct qs_breakdown *result, const struct qs_sample_outcome *samples)
{
    const struct qs_source *source = result->source;
    g_autofree double *harm = g_new(double, source->count);

    for (size_t i = 0; i < source->count; i++)
        harm[i] = qs_noise_ratio(&samples[i].sums);
    g_autofree size_t *order = qs_order_falling(harm, source->count);
    result->worst_count = MIN(source->count, QS_WORST_SAMPLES);
    for (size_t i = 0; i < result->worst_count; i++) {
        size_t sample = order[i];

        result->worst[i] = (struct qs_worst_sample){
            .sample = source->numbers[sample],
            .sqnr_db = qs_decibels(1, harm[sample]),
            .label = source->labels ? source->labels[sample] : -1,
            .float_class = (int64_t)samples[sample].classes[QS_EXACT] - 1,
            .quantized_class = (int64_t)samples[sample].classes[QS_ROUNDED] - 1,
        };
    }
}

static int measure_real_fits(const struct qs_study *study, struct qs_breakdown *result,
                             struct qs_error *err)
{
    size_t layers = study->quantized->layer_count;
    const struct qs_variant variants[] = {{QS_EXACT, QS_PART_BOTH, 0, layers},
                                          {QS_EXACT, QS_PART_ACTIVATIONS, 0, layers},
                                          {QS_EXACT, 0, 0, layers}};
    struct qs_scores outcomes[G_N_ELEMENTS(variants)];
    g_autofree struct qs_sample_outcome *samples =
        g_new(struct qs_sample_outcome, result->source->count);
    g_autoptr(qs_probe) probe = qs_probe_new(study->quantized, nullptr, study->job);

    if (qs_probe_run(probe, result->source, variants, G_N_ELEMENTS(variants), outcomes, samples,
                     err) < 0)
        return -1;
    for (size_t i = 0; i < G_N_ELEMENTS(variants); i++)
        result->modes[variants[i].parts] = mode_of(probe, variants[i].parts, &outcomes[i]);
    list_worst(result, samples);
    return 0;
}

static bool weights_repair_activations(const struct qs_quantized *q)
{
    bool rounds_on_data = false;
    bool activations = false;

    for (size_t i = 0; i < q->layer_count; i++) {
        rounds_on_data = rounds_on_data || qs_layer_needs_hessian(q, i);
        activations = activations || qs_layer_activation_bits(q, i) != QS_FLOAT_BITS;
    }
    return rounds_on_data && activations;
}

/* Codes that were fitted behind quantized activations also undo their error, and would be blamed
 * for it. So the weights are fitted again, behind float ones. */
static int measure_weights(const struct qs_study *study, struct qs_breakdown *result,
                           struct qs_error *err)
{
    const struct qs_quantized *q = study->quantized;
    struct qs_variant weights = {QS_EXACT, QS_PART_WEIGHTS, 0, q->layer_count};
    g_autofree struct qs_plan *plan = qs_plan_copy(q->plan);
    g_autoptr(qs_quantized) trial = nullptr;
    struct qs_scores outcome;

    if (weights_repair_activations(q)) {
        for (size_t i = 0; i < plan->layer_count; i++)
            plan->layers[i].value[QS_ACTIVATION_BITS] = QS_FLOAT_BITS;
        q = trial = qs_trial_new(study, plan, study->calibration, err);
        if (!trial)
            return -1;
    }
    g_autoptr(qs_probe) probe = qs_probe_new(q, nullptr, study->job);
    if (qs_probe_run(probe, result->source, &weights, 1, &outcome, nullptr, err) < 0)
        return -1;
    result->modes[QS_PART_WEIGHTS] = mode_of(probe, QS_PART_WEIGHTS, &outcome);
    return 0;
}

struct qs_breakdown *qs_break_down(const struct qs_study *study, struct qs_error *err)
{
    struct qs_breakdown *result = g_new0(struct qs_breakdown, 1);

    result->source = qs_study_samples(study, 4, MOST_SAMPLES);
    if (measure_real_fits(study, result, err) < 0 || measure_weights(study, result, err) < 0)
        g_clear_pointer(&result, qs_breakdown_free);
    return result;
}

void qs_breakdown_free(struct qs_breakdown *breakdown)
{
    if (!breakdown)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(breakdown->modes); i++)
        qs_graph_free(breakdown->modes[i].graph);
    g_free(breakdown->source);
    g_free(breakdown);
}
