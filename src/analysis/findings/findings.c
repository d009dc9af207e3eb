/* Findings in order: the input, then the layers that the scan accuses, then all that is only seen.
 */
#include <math.h>
#include <stdarg.h>

#include "analysis/findings/inquiry.h"
#include "analysis/probe.h"

constexpr int SCAN_SAMPLES = 96;
constexpr int MOST_ACCUSED = 8;
/* A part of a layer is named if it makes many times the error of the median part, and either makes
 * the output poor by itself or has a large share of the error. It raises an alarm if it alone takes
 * the output below good. */
constexpr int MANY_TIMES = 10;
constexpr int POOR_DB = 12;
constexpr int GOOD_DB = 30;
constexpr int REPAIRED_DB = 3;
constexpr int HARMLESS_DB = 45;
constexpr double LARGE_SHARE = 0.25;
constexpr double LARGE_SHARE_WHEN_GOOD = 0.4;
constexpr int POOR_OVERALL_DB = 20;

static const struct qs_variant parts[] = {{.base = QS_EXACT, .parts = QS_PART_WEIGHTS},
                                          {.base = QS_EXACT, .parts = QS_PART_ACTIVATIONS}};

static void free_finding(void *data)
{
    struct qs_finding *finding = data;

    g_free(finding->text);
    g_free(finding->fix);
    json_decref(finding->details);
    json_decref(finding->changes);
    json_decref(finding->data);
    g_free(finding);
}

struct qs_finding *qs_note(const struct qs_inquiry *inquiry, const char *kind, int layer,
                           const char *format, ...)
{
    struct qs_finding *finding = g_new(struct qs_finding, 1);
    GString *text = g_string_new(nullptr);
    va_list arguments;

    if (layer != QS_NONE)
        g_string_printf(text, "%s: ", inquiry->q->layers[layer].name);
    va_start(arguments, format);
    g_string_append_vprintf(text, format, arguments);
    va_end(arguments);
    *finding = (struct qs_finding){.kind = kind,
                                   .layer = layer,
                                   .text = g_string_free(text, false),
                                   .details = json_object(),
                                   .changes = json_object(),
                                   .data = json_object()};
    g_ptr_array_add(inquiry->findings, finding);
    return finding;
}

void qs_offer(struct qs_finding *finding, const char *format, ...)
{
    va_list arguments;

    g_free(finding->fix);
    va_start(arguments, format);
    finding->fix = g_strdup_vprintf(format, arguments);
    va_end(arguments);
}

void qs_change(const struct qs_inquiry *inquiry, struct qs_finding *finding, size_t layer,
               enum qs_setting setting, json_t *value)
{
    const char *name = inquiry->q->layers[layer].name;

    if (!json_object_get(finding->changes, name))
        json_object_set_new(finding->changes, name, json_object());
    json_object_set_new(json_object_get(finding->changes, name), qs_setting_table[setting].name,
                        value);
}

void qs_detail(struct qs_finding *finding, const char *name, double value)
{
    bool whole = value == floor(value) && fabs(value) < 0x1p53;

    json_object_set_new(finding->details, name,
                        whole ? json_integer((json_int_t)value) : json_real(value));
}

bool qs_was_found(const struct qs_inquiry *inquiry, const char *kind)
{
    for (guint i = 0; i < inquiry->findings->len; i++)
        if (g_str_equal(((struct qs_finding *)inquiry->findings->pdata[i])->kind, kind))
            return true;
    return false;
}

static json_t *list_of(const double *values, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(values[i]));
    return list;
}

static int check_inputs(const struct qs_inquiry *inquiry, struct qs_error *err)
{
    struct qs_input_check *check = qs_check_inputs(inquiry->study, err);

    if (!check)
        return -1;
    if (check->state == QS_INPUT_WRONG) {
        const struct qs_preprocessing *remedy = &check->remedy;
        struct qs_finding *finding =
            qs_note(inquiry, "preprocessing", QS_NONE, "%s", check->verdict);
        g_autofree char *options = qs_preprocessing_text(remedy);

        finding->alarm = true;
        finding->layer = check->layer;
        qs_offer(finding, "read the samples again with %s", options);
        json_object_set_new(finding->data, "scale", json_real(remedy->scale));
        json_object_set_new(finding->data, "mean", list_of(remedy->mean, remedy->channels));
        json_object_set_new(finding->data, "std", list_of(remedy->std, remedy->channels));
    }
    if (check->drift)
        qs_note(inquiry, "drift", QS_NONE, "%s", check->drift)->alarm = true;
    qs_input_check_free(check);
    return 0;
}

/* The noise of each part of each layer: all weights, then all activations. */
struct ranking {
    size_t layer_count;
    double *noise;
    size_t *order;
    size_t noisy; /* the parts that make any */
    double total;
};

/* Of the parts after a rank: all of them, or only the weights or activations, like that one. */
static double median_below(const struct ranking *r, size_t rank, bool alike)
{
    g_autofree double *noise = g_new(double, r->noisy);
    size_t count = 0;

    for (size_t i = rank + 1; i < r->noisy; i++)
        if (!alike || r->order[i] / r->layer_count == r->order[rank] / r->layer_count)
            noise[count++] = r->noise[r->order[i]];
    return count ? noise[count / 2] : 0;
}

static bool is_culprit(const struct ranking *r, size_t rank)
{
    double noise = r->noise[r->order[rank]];
    double only_db = qs_decibels(1, noise);
    double remaining = 0;

    for (size_t i = rank; i < r->noisy; i++)
        remaining += r->noise[r->order[i]];
    if (only_db > HARMLESS_DB ||
        noise < MANY_TIMES * MAX(median_below(r, rank, true), median_below(r, rank, false)))
        return false;
    if (only_db > GOOD_DB)
        return rank == 0 && noise > LARGE_SHARE_WHEN_GOOD * remaining;
    return only_db < POOR_DB || noise > LARGE_SHARE * remaining;
}

static void extend(char **text, const char *first, const char *second)
{
    g_autofree char *old = *text;

    *text = g_strconcat(old, first, second, nullptr);
}

/* Both parts of a layer can suffer from one cause, which is then said once. */
static void merge_repeat(GPtrArray *findings)
{
    struct qs_finding *last = findings->pdata[findings->len - 1];

    for (guint i = 0; i + 1 < findings->len; i++) {
        struct qs_finding *earlier = findings->pdata[i];

        if (earlier->layer != last->layer || !g_str_equal(earlier->kind, last->kind))
            continue;
        if (!g_str_equal(earlier->fix, last->fix)) {
            extend(&earlier->fix, ", and ", last->fix);
            json_object_update_recursive(earlier->changes, last->changes);
        }
        g_ptr_array_remove_index(findings, findings->len - 1);
        return;
    }
}

static struct qs_finding *blame_rank(const struct qs_inquiry *inquiry, const struct ranking *r,
                                     size_t rank)
{
    size_t entry = r->order[rank];

    return qs_blame(inquiry, entry % r->layer_count, parts[entry / r->layer_count].parts,
                    qs_decibels(1, r->noise[entry]));
}

/* Offers one more step for the parts that make most of the error, or AdaRound if that is unused. */
static void offer_broad_fix(const struct qs_inquiry *inquiry, const struct ranking *r,
                            bool mostly_weights, struct qs_finding *finding)
{
    const struct qs_quantized *q = inquiry->q;
    double covered = 0;

    for (size_t i = 0; mostly_weights && i < q->layer_count; i++)
        if (qs_layer_weight_bits(q, i) != QS_FLOAT_BITS && !qs_layer_needs_hessian(q, i))
            qs_change(inquiry, finding, i, QS_ROUNDING, json_string(qs_roundings[0].name));
    if (json_object_size(finding->changes)) {
        qs_offer(finding, "round with %s instead of to nearest", qs_roundings[0].name);
        return;
    }
    for (size_t rank = 0; rank < r->noisy && covered < 0.75 * r->total; rank++) {
        size_t entry = r->order[rank];
        size_t layer = entry % r->layer_count;
        bool weights = entry < r->layer_count;
        int bits = weights ? qs_layer_weight_bits(q, layer) : qs_layer_wanted_bits(q, layer);

        covered += r->noise[entry];
        qs_change(inquiry, finding, layer, weights ? QS_WEIGHT_BITS : QS_ACTIVATION_BITS,
                  bits < 8 ? json_integer(MIN(bits + 2, 8)) : json_string("float"));
    }
    qs_offer(finding, "widen what makes three quarters of the error, in %zu layer%s",
             json_object_size(finding->changes), qs_plural(json_object_size(finding->changes)));
}

static void note_spread(const struct qs_inquiry *inquiry, const struct ranking *r, double sqnr_db)
{
    double weights = 0;

    for (size_t i = 0; i < r->layer_count; i++)
        weights += r->noise[i] / r->total;
    bool mostly_weights = weights > 0.5;
    struct qs_finding *finding = qs_note(
        inquiry, "spread", QS_NONE,
        "The output has %.1f dB and no one layer is at fault: %s make %.0f%% of the "
        "error, and the costliest layer, %s, makes %.0f%%",
        sqnr_db, mostly_weights ? "weights" : "activations", 100 * MAX(weights, 1 - weights),
        inquiry->q->layers[r->order[0] % r->layer_count].name,
        100 * r->noise[r->order[0]] / r->total);
    finding->alarm = sqnr_db < POOR_OVERALL_DB;
    qs_detail(finding, "sqnr_db", sqnr_db);
    offer_broad_fix(inquiry, r, mostly_weights, finding);
}

static void accuse(const struct qs_inquiry *inquiry, const struct qs_scan *scan, double sqnr_db)
{
    size_t count = G_N_ELEMENTS(parts) * inquiry->q->layer_count;
    g_autofree double *noise = g_new(double, count);
    g_autofree size_t *order = nullptr;
    struct ranking r = {.layer_count = inquiry->q->layer_count, .noise = noise};
    size_t rank = 0;

    for (size_t i = 0; i < count; i++) {
        noise[i] = scan->effects[i].noise;
        /* Floats differ in their last bits when nodes are fused differently. */
        r.noisy += qs_decibels(1, noise[i]) < 100;
        r.total += noise[i];
    }
    r.order = order = qs_order_falling(noise, count);
    for (; rank < MIN(r.noisy, MOST_ACCUSED) && is_culprit(&r, rank); rank++) {
        struct qs_finding *finding = blame_rank(inquiry, &r, rank);
        double only_db = qs_decibels(1, noise[order[rank]]);

        if (!finding)
            continue;
        finding->alarm = only_db < GOOD_DB && sqnr_db < GOOD_DB + REPAIRED_DB;
        if (sqnr_db > only_db + REPAIRED_DB)
            extend(&finding->text, ", which the layers' rounding partly repairs", "");
        merge_repeat(inquiry->findings);
    }
    if (rank == 0 && r.noisy && sqnr_db < GOOD_DB)
        note_spread(inquiry, &r, sqnr_db);
}

/* An outlier sample among the samples would be clipped, as it should be, and drown every other
 * error. */
static struct qs_source *ordinary_samples(const struct qs_study *study)
{
    const struct qs_quantized *q = study->quantized;
    g_autofree struct qs_source *spread =
        qs_study_samples(study, qs_scan_passes(q, G_N_ELEMENTS(parts)), SCAN_SAMPLES);
    g_autofree size_t *chosen = g_new(size_t, spread->count);
    size_t count = 0;

    for (size_t i = 0; i < spread->count; i++) {
        bool outlier = false;

        for (size_t value = 0; !study->evaluation && value < q->graph->value_count; value++) {
            const struct qs_statistics *statistics = q->quantizers[value].statistics;

            outlier = outlier || (statistics && statistics->peak_sample == spread->numbers[i] &&
                                  qs_statistics_peak(statistics) > statistics->inlier_max);
        }
        if (!outlier || (!count && i + 1 == spread->count))
            chosen[count++] = i;
    }
    return qs_source_select(spread, chosen, count);
}

static int scan_layers(const struct qs_inquiry *inquiry, struct qs_error *err)
{
    const struct qs_study *study = inquiry->study;
    g_autofree struct qs_source *source = ordinary_samples(study);
    g_auto(qs_scan) scan = {.kinds = parts, .kind_count = G_N_ELEMENTS(parts)};

    if (qs_scan_run(&scan, study, inquiry->q->plan, source, err) < 0)
        return -1;
    struct qs_metrics *metrics = qs_measure(inquiry->q, source, study->job, err);
    if (!metrics)
        return -1;
    accuse(inquiry, &scan, metrics->worst_db);
    qs_metrics_free(metrics);
    return 0;
}

static int alarms_first(gconstpointer a, gconstpointer b)
{
    return (*(struct qs_finding *const *)b)->alarm - (*(struct qs_finding *const *)a)->alarm;
}

GPtrArray *qs_find_faults(const struct qs_study *study, struct qs_error *err)
{
    g_autoptr(GPtrArray) findings = g_ptr_array_new_with_free_func(free_finding);
    struct qs_inquiry inquiry = {.study = study, .q = study->quantized, .findings = findings};
    int rc = -1;

    if (check_inputs(&inquiry, err) == 0 && qs_inspect(&inquiry, err) == 0 &&
        scan_layers(&inquiry, err) == 0) {
        qs_note_tensors(&inquiry);
        rc = qs_note_weights(&inquiry, err);
    }
    g_free(inquiry.sightings);
    g_free(inquiry.original);
    /* The sort is stable. */
    g_ptr_array_sort(findings, alarms_first);
    return rc < 0 ? nullptr : g_steal_pointer(&findings);
}
