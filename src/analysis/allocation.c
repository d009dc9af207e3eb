#include "analysis/allocation.h"

#include <math.h>
#include <string.h>

#include "analysis/probe.h"

constexpr int SCAN_SAMPLES = 96;
constexpr int ANCHOR_CHOICE = 2; /* the errors at the fewest bits and at this choice are measured */
constexpr double NOISE_PER_BIT = 3.8;

struct qs_plan *qs_allocation_plan(const struct qs_allocation *allocation,
                                   const struct qs_plan *base, const unsigned char *choices)
{
    struct qs_plan *plan = qs_plan_copy(base);

    for (size_t i = 0; i < allocation->layer_count; i++) {
        if (!allocation->open[i])
            continue;
        plan->layers[i].value[QS_SKIP] = choices[i] == QS_SKIP_CHOICE;
        if (choices[i] != QS_SKIP_CHOICE)
            plan->layers[i].value[QS_WEIGHT_BITS] = QS_FEWEST_BITS + choices[i];
    }
    return plan;
}

static struct qs_plan *uniform_plan(const struct qs_allocation *allocation,
                                    const struct qs_plan *base, int choice)
{
    g_autofree unsigned char *choices = g_malloc(allocation->layer_count);

    return qs_allocation_plan(allocation, base, memset(choices, choice, allocation->layer_count));
}

static int use_uniform(const struct qs_allocation *allocation, const struct qs_plan *base,
                       int choice, struct qs_quantized *trial, struct qs_error *err)
{
    g_autofree struct qs_plan *plan = uniform_plan(allocation, base, choice);

    return qs_quantized_set_plan(trial, plan, err);
}

static double weight_noise(double fewest, double anchor, int choice)
{
    fewest = MAX(fewest, anchor * NOISE_PER_BIT);
    if (choice >= ANCHOR_CHOICE)
        return anchor * pow(NOISE_PER_BIT, ANCHOR_CHOICE - choice);
    return pow(fewest, 1 - (double)choice / ANCHOR_CHOICE) *
           pow(anchor, (double)choice / ANCHOR_CHOICE);
}

static int predict_noise(struct qs_allocation *allocation, const struct qs_study *study,
                         struct qs_fitter *fitter, struct qs_quantized *trial, struct qs_error *err)
{
    static const struct qs_variant kinds[] = {{.base = QS_EXACT, .parts = QS_PART_WEIGHTS},
                                              {.base = QS_EXACT, .parts = QS_PART_ACTIVATIONS}};
    const struct qs_plan *base = study->quantized->plan;
    size_t count = allocation->layer_count;
    struct qs_study aside = *study;
    g_autofree struct qs_source *source = qs_source_spread(
        study->calibration, qs_affordable(trial, qs_scan_passes(trial, 3), SCAN_SAMPLES));
    g_autofree struct qs_plan *narrowest = uniform_plan(allocation, base, 0);
    g_auto(qs_scan) anchor = {.kinds = kinds, .kind_count = 2};
    g_auto(qs_scan) fewest = {.kinds = kinds, .kind_count = 1};

    aside.quantized = trial;
    if (use_uniform(allocation, base, ANCHOR_CHOICE, trial, err) < 0 ||
        qs_fitter_calibrate(fitter, trial, study->job, err) < 0 ||
        qs_scan_run(&anchor, &aside, trial->plan, source, err) < 0 ||
        qs_scan_run(&fewest, &aside, narrowest, source, err) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        double weights = anchor.effects[i].noise;

        for (int choice = 0; choice < (allocation->open[i] ? QS_SKIP_CHOICE : QS_CHOICES); choice++)
            allocation->costs[i][choice].noise =
                anchor.effects[count + i].noise +
                (allocation->open[i] ? weight_noise(fewest.effects[i].noise, weights, choice)
                                     : weights);
    }
    return 0;
}

/* The wider choice that saves the most noise for each byte, and how much; -1 if there is none. */
static double best_step(const struct qs_allocation *allocation, size_t layer, unsigned char from,
                        unsigned char end, struct qs_upgrade *step)
{
    const struct qs_cost *costs = allocation->costs[layer];
    double best = -1;

    for (unsigned char to = from + 1; allocation->open[layer] && to < end; to++) {
        double bytes = (double)costs[to].bytes - (double)costs[from].bytes;
        double gain = (costs[from].noise - costs[to].noise) / MAX(bytes, 0.5);

        if (gain > best) {
            best = gain;
            *step = (struct qs_upgrade){layer, to};
        }
    }
    return best;
}

struct qs_cost qs_allocation_cost(const struct qs_allocation *allocation,
                                  const unsigned char *choices)
{
    struct qs_cost total = {};

    for (size_t i = 0; i < allocation->layer_count; i++) {
        total.bytes += allocation->costs[i][choices[i]].bytes;
        total.noise += allocation->costs[i][choices[i]].noise;
    }
    return total;
}

/* The allocation stops short of skipping the last layer, since that would be no quantized model. */
static void climb(struct qs_allocation *allocation, size_t quantized)
{
    g_autofree unsigned char *choices = g_malloc0(allocation->layer_count);

    for (;;) {
        struct qs_cost point = qs_allocation_cost(allocation, choices);
        struct qs_upgrade chosen = {};
        double best = -1;

        g_array_append_val(allocation->points, point);
        for (size_t i = 0; i < allocation->layer_count; i++) {
            struct qs_upgrade step = {};
            double gain = best_step(allocation, i, choices[i],
                                    quantized > 1 ? QS_CHOICES : QS_SKIP_CHOICE, &step);

            if (gain > best) {
                best = gain;
                chosen = step;
            }
        }
        if (best < 0)
            return;
        quantized -= chosen.choice == QS_SKIP_CHOICE;
        choices[chosen.layer] = chosen.choice;
        g_array_append_val(allocation->steps, chosen);
    }
}

/* What a policy or an option leaves float stays so. Edits may be those of an earlier search. */
static bool is_open(const struct qs_quantized *q, size_t layer)
{
    const struct qs_settings *settings = &q->plan->layers[layer];

    return q->layers[layer].weight &&
           (settings->value[QS_SKIP] == 0 || settings->origin[QS_SKIP] == QS_FROM_EDIT);
}

int qs_allocation_build(struct qs_allocation *allocation, const struct qs_study *study,
                        struct qs_fitter *fitter, struct qs_quantized *trial, struct qs_error *err)
{
    const struct qs_quantized *q = study->quantized;
    size_t open_count = 0;

    *allocation = (struct qs_allocation){
        .layer_count = q->layer_count,
        .open = g_new(bool, q->layer_count),
        .costs = g_malloc0_n(q->layer_count, sizeof *allocation->costs),
        .steps = g_array_new(false, false, sizeof(struct qs_upgrade)),
        .points = g_array_new(false, false, sizeof(struct qs_cost)),
    };
    for (size_t i = 0; i < q->layer_count; i++) {
        allocation->open[i] = is_open(q, i);
        open_count += allocation->open[i];
    }
    if (!open_count)
        return qs_error_set(err, "there is nothing to search: no layer with weights is quantized");
    for (int choice = 0; choice < QS_CHOICES; choice++) {
        if (use_uniform(allocation, q->plan, choice, trial, err) < 0)
            return -1;
        for (size_t i = 0; i < q->layer_count; i++)
            allocation->costs[i][choice].bytes = qs_layer_bytes(trial, i);
    }
    if (predict_noise(allocation, study, fitter, trial, err) < 0)
        return -1;
    climb(allocation, open_count);
    return 0;
}

void qs_allocation_clear(struct qs_allocation *allocation)
{
    g_clear_pointer(&allocation->open, g_free);
    g_clear_pointer(&allocation->costs, g_free);
    g_clear_pointer(&allocation->steps, g_array_unref);
    g_clear_pointer(&allocation->points, g_array_unref);
}

unsigned char *qs_allocation_choices(const struct qs_allocation *allocation, size_t point,
                                     size_t spare)
{
    unsigned char *choices = g_malloc0(allocation->layer_count);

    for (size_t i = 0; i < allocation->steps->len && (i < point || spare); i++) {
        const struct qs_upgrade *step = &g_array_index(allocation->steps, struct qs_upgrade, i);
        const struct qs_cost *costs = allocation->costs[step->layer];
        size_t bytes = costs[step->choice].bytes - costs[choices[step->layer]].bytes;

        if (i >= point && (bytes > spare || step->choice == QS_SKIP_CHOICE))
            continue;
        spare -= i >= point ? bytes : 0;
        choices[step->layer] = step->choice;
    }
    return choices;
}

void qs_allocation_shave(const struct qs_allocation *allocation, unsigned char *choices,
                         double noise)
{
    for (;;) {
        size_t chosen = 0;
        double best = 0;
        double spent = 0;

        for (size_t i = 0; i < allocation->layer_count; i++) {
            const struct qs_cost *now = &allocation->costs[i][choices[i]];
            const struct qs_cost *fewer = choices[i] ? now - 1 : now;
            double added = fewer->noise - now->noise;
            double saving = (double)(now->bytes - fewer->bytes) / MAX(added, 1e-30);

            if (added <= noise && saving > best) {
                chosen = i;
                best = saving;
                spent = added;
            }
        }
        if (best == 0)
            return;
        choices[chosen]--;
        noise -= spent;
    }
}
