/* The effect of each layer on the output.
 *
 * Trying every layer costs the square of the depth. So a very deep model is tried in a fixed number
 * of groups of neighbours; each group's error is shared out by its layers' own errors, and the
 * layers that then look worst are tried one by one. */
#include <math.h>

#include "analysis/probe.h"

constexpr int MOST_ONE_BY_ONE = 128;
constexpr int GROUPS = 48;
constexpr int SUSPECTS = 48;
/* A layer's own error has many more values to a sample than the output has. */
constexpr int ALONE_SAMPLES = 96;

static int compare_falling(gconstpointer a, gconstpointer b, gpointer context)
{
    const double *values = context;
    double left = values[*(const size_t *)a];
    double right = values[*(const size_t *)b];

    return (left < right) - (left > right);
}

size_t *qs_order_falling(const double *values, size_t count)
{
    GArray *order = g_array_sized_new(false, false, sizeof(size_t), (guint)count + 1);

    for (size_t i = 0; i < count; i++)
        g_array_append_val(order, i);
    g_array_sort_with_data(order, compare_falling, (void *)values);
    return (size_t *)(void *)g_array_free(order, false);
}

double qs_scan_passes(const struct qs_quantized *q, size_t kind_count)
{
    size_t variants = q->layer_count > MOST_ONE_BY_ONE ? GROUPS + SUSPECTS : q->layer_count;

    return 4 + (double)(variants * kind_count) / 2;
}

struct scanner {
    struct qs_scan *scan;
    struct qs_probe *probe;
    const struct qs_source *source;
    size_t layer_count;
    GArray *variants;
    size_t metric;
};

static void add_variant(struct scanner *s, size_t kind, size_t first, size_t end)
{
    struct qs_variant variant = {s->scan->kinds[kind].base, s->scan->kinds[kind].parts, first, end};

    g_array_append_val(s->variants, variant);
}

static void share_out(const struct qs_scan *scan, const struct qs_variant *variant, double noise,
                      struct qs_effect *effects)
{
    double total = 0;

    if (variant->end - variant->first == 1) {
        effects[variant->first] = (struct qs_effect){noise, false};
        return;
    }
    for (size_t i = variant->first; i < variant->end; i++)
        total += qs_noise_ratio(&scan->alone[i]);
    for (size_t i = variant->first; i < variant->end; i++)
        effects[i] = (struct qs_effect){
            total > 0 ? noise * qs_noise_ratio(&scan->alone[i]) / total : 0, true};
}

/* Runs and drops the variants, which have been added kind by kind, `counts` of each. */
static int run_variants(struct scanner *s, const size_t *counts, struct qs_error *err)
{
    struct qs_variant whole = {.base = QS_ROUNDED};
    g_autofree struct qs_scores *outcomes = g_new(struct qs_scores, s->variants->len + 1);
    size_t next = 0;

    g_array_append_val(s->variants, whole);
    const struct qs_variant *variants = (void *)s->variants->data;
    if (qs_probe_run(s->probe, s->source, variants, s->variants->len, outcomes, nullptr, err) < 0)
        return -1;
    for (size_t kind = 0; kind < s->scan->kind_count; kind++)
        for (size_t end = next + counts[kind]; next < end; next++)
            share_out(s->scan, &variants[next], MAX(qs_score_loss(&outcomes[next], s->metric), 0),
                      s->scan->effects + kind * s->layer_count);
    s->scan->everything = MAX(qs_score_loss(&outcomes[next], s->metric), 0);
    g_array_set_size(s->variants, 0);
    return 0;
}

/* What is left of the error without a group says nothing about its members. */
static int try_groups(struct scanner *s, size_t groups, struct qs_error *err)
{
    g_autofree size_t *counts = g_new0(size_t, s->scan->kind_count);

    for (size_t kind = 0; kind < s->scan->kind_count; kind++) {
        if (groups == s->layer_count || s->scan->kinds[kind].base == QS_EXACT)
            counts[kind] = groups;
        for (size_t i = 0; i < counts[kind]; i++)
            add_variant(s, kind, i * s->layer_count / groups, (i + 1) * s->layer_count / groups);
    }
    return run_variants(s, counts, err);
}

static int try_suspects(struct scanner *s, struct qs_error *err)
{
    g_autofree size_t *counts = g_new(size_t, s->scan->kind_count);
    g_autofree double *noise = g_new0(double, s->layer_count);

    for (size_t i = 0; i < s->scan->kind_count * s->layer_count; i++)
        noise[i % s->layer_count] += fmax(s->scan->effects[i].noise, 0);
    g_autofree size_t *order = qs_order_falling(noise, s->layer_count);
    for (size_t kind = 0; kind < s->scan->kind_count; kind++)
        for (counts[kind] = 0; counts[kind] < SUSPECTS; counts[kind]++)
            add_variant(s, kind, order[counts[kind]], order[counts[kind]] + 1);
    return run_variants(s, counts, err);
}

int qs_scan_run(struct qs_scan *scan, const struct qs_study *study, const struct qs_plan *plan,
                const struct qs_source *source, struct qs_error *err)
{
    size_t count = study->quantized->layer_count;
    bool grouped = count > MOST_ONE_BY_ONE;
    g_autofree const struct qs_fit **fits = qs_isolated_fits(study, plan, err);
    g_autoptr(qs_probe) probe = nullptr;
    g_autoptr(GArray) variants = g_array_new(false, false, sizeof(struct qs_variant));
    g_autofree struct qs_source *few = qs_source_spread(source, ALONE_SAMPLES);
    struct scanner scanner = {scan, nullptr, source, count, variants, study->metric};

    scan->alone = g_new0(struct qs_error_sums, count + 1);
    scan->effects = g_new(struct qs_effect, scan->kind_count * count + 1);
    for (size_t i = 0; i < scan->kind_count * count; i++)
        scan->effects[i] = (struct qs_effect){NAN, true};
    if (!fits)
        return -1;
    scanner.probe = probe = qs_probe_new(study->quantized, fits, study->job);
    if (((grouped || scan->wants_alone) && qs_probe_alone(probe, few, scan->alone, err) < 0) ||
        try_groups(&scanner, grouped ? GROUPS : count, err) < 0)
        return -1;
    return grouped ? try_suspects(&scanner, err) : 0;
}

void qs_scan_clear(struct qs_scan *scan)
{
    g_clear_pointer(&scan->effects, g_free);
    g_clear_pointer(&scan->alone, g_free);
}
