/* Where the error comes from. */
#include <math.h>

#include "analysis/probe.h"

constexpr int MOST_SAMPLES = 256;

enum kind {
    ONLY,
    EXCEPT,
    KINDS,
};

static void rank_layers(struct qs_sensitivity *result)
{
    g_autofree double *harm = g_new(double, result->layer_count + 1);

    for (size_t i = 0; i < result->layer_count; i++)
        harm[i] = -result->layers[i].only_db;
    g_autofree size_t *order = qs_order_falling(harm, result->layer_count);
    for (size_t i = 0; i < result->layer_count; i++)
        result->layers[order[i]].rank = i;
}

static struct qs_sensitivity *assemble(const struct qs_quantized *q, const struct qs_scan *scan,
                                       const struct qs_metrics *metrics, double **channel_db)
{
    size_t count = q->layer_count;
    struct qs_sensitivity *result = g_malloc(sizeof *result + count * sizeof *result->layers);
    /* The scan's isolated fits do not repair each other. What that repair gains is given back, so
     * that except_db can be read against the real SQNR. */
    double repair = metrics->worst_db - qs_decibels(1, scan->everything);

    *result = (struct qs_sensitivity){metrics->samples, metrics->worst_db, count};
    for (size_t i = 0; i < count; i++) {
        const struct qs_effect *only = &scan->effects[ONLY * count + i];
        const struct qs_effect *except = &scan->effects[EXCEPT * count + i];
        /* The part of the error that goes with the layer takes its share of the repair along. */
        double remaining = scan->everything > 0 ? MIN(except->noise / scan->everything, 1) : 0;

        result->layers[i] = (struct qs_layer_sensitivity){
            .alone_db = qs_decibels(scan->alone[i].signal, scan->alone[i].noise),
            .accumulated_db = metrics->layers[i].sqnr_db,
            .only_db = qs_decibels(1, only->noise),
            .except_db =
                except->estimated ? NAN : qs_decibels(1, except->noise) + remaining * repair,
            .estimated = only->estimated,
            .channel_db = channel_db[i],
            .channel_count = qs_layer_channels(&q->layers[i]),
        };
    }
    rank_layers(result);
    return result;
}

struct qs_sensitivity *qs_scan_sensitivity(const struct qs_study *study, struct qs_error *err)
{
    static const struct qs_variant kinds[KINDS] = {
        [ONLY] = {.base = QS_EXACT, .parts = QS_PART_BOTH},
        [EXCEPT] = {.base = QS_ROUNDED, .parts = QS_PART_BOTH},
    };
    const struct qs_quantized *q = study->quantized;
    g_autofree struct qs_source *source =
        qs_study_samples(study, qs_scan_passes(q, KINDS), MOST_SAMPLES);
    g_auto(qs_scan) scan = {.kinds = kinds, .kind_count = KINDS, .wants_alone = true};
    g_autofree double **channel_db = g_new0(double *, q->layer_count + 1);

    if (qs_scan_run(&scan, study, q->plan, source, err) < 0)
        return nullptr;
    struct qs_metrics *metrics = qs_measure_channels(q, source, channel_db, study->job, err);
    if (!metrics)
        return nullptr;
    struct qs_sensitivity *result = assemble(q, &scan, metrics, channel_db);
    qs_metrics_free(metrics);
    return result;
}

void qs_sensitivity_free(struct qs_sensitivity *sensitivity)
{
    for (size_t i = 0; sensitivity && i < sensitivity->layer_count; i++)
        g_free(sensitivity->layers[i].channel_db);
    g_free(sensitivity);
}
