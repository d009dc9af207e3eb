/* Judging the fits at the model's output, on samples that they have not seen. A fit lowers its own
 * layer's error on the calibration data, which need not lower the model's on other data. Where it
 * does not, layers fall back to nearest rounding. */
#include <math.h>

#include "exec/score.h"
#include "quant/private.h"

static const struct {
    size_t fewest_samples, most_samples;
    double sample_budget; /* of multiplications, for a pass over them */
    size_t fewest_trials; /* of other mixes, once the fits are seen to lose */
    double trial_budget;  /* for more of them */
    double margin;        /* in standard errors, by which such a mix must be better */
} tuning = {.fewest_samples = 32,
            .most_samples = 256,
            .sample_budget = 2e9,
            .fewest_trials = 6,
            .trial_budget = 5e10,
            .margin = 2};

struct judge {
    const struct qs_quantized *solved, *nearest;
    const struct qs_source *source;
    const struct qs_job *job;
    size_t *layers; /* those whose two fits differ */
    size_t count;
    bool *fell_back; /* for each of those */
};

/* Gives each sample's error with the present choice of fits. */
static struct qs_sample_outcome *try_choice(const struct judge *j, struct qs_error *err)
{
    g_autoptr(qs_simulation) simulation = qs_simulation_draft(j->solved);
    struct qs_sample_outcome *samples = g_new0(struct qs_sample_outcome, j->source->count);

    for (size_t i = 0; i < j->count; i++)
        if (j->fell_back[i])
            qs_simulation_set_fit(simulation, j->solved, j->layers[i],
                                  j->nearest->layers[j->layers[i]].fit);
    if (qs_score_models(j->solved->graph, simulation->graph, &j->solved->batching, j->source,
                        "checking", j->job,
                        &(struct qs_tally){&(struct qs_scores){}, .samples = samples}, err) < 0)
        g_clear_pointer(&samples, g_free);
    return samples;
}

/* Whether the first has less error, by so many standard errors of the difference. */
static bool is_better(const struct qs_sample_outcome *first, const struct qs_sample_outcome *second,
                      size_t count, double margin)
{
    double sum = 0;
    double squares = 0;

    for (size_t i = 0; i < count; i++) {
        double gain = fmin(second[i].sums.noise, 1e100) - fmin(first[i].sums.noise, 1e100);

        sum += gain;
        squares += gain * gain;
    }
    return sum > margin * sqrt(fmax(squares - sum * sum / (double)count, 0));
}

static double macs_of(const struct qs_quantized *q)
{
    double macs = 1e6; /* what any sample costs */

    for (size_t i = 0; i < q->layer_count; i++)
        macs += (double)q->layers[i].macs;
    return macs;
}

/* From nearest rounding everywhere, gives their fits back to halves of the layers, then to quarters
 * and so on, wherever that is clearly better. */
static int win_back(const struct judge *j, struct qs_sample_outcome *best, struct qs_error *err)
{
    size_t trials =
        MAX(tuning.fewest_trials,
            (size_t)(tuning.trial_budget / (2 * macs_of(j->solved) * (double)j->source->count)));

    for (size_t parts = 2; parts < 2 * j->count; parts *= 2) {
        for (size_t part = 0; part < parts && trials; part++) {
            size_t first = part * j->count / parts;
            size_t length = (part + 1) * j->count / parts - first;

            if (!length || !j->fell_back[first])
                continue;
            trials--;
            memset(j->fell_back + first, false, length);
            g_autofree struct qs_sample_outcome *trial = try_choice(j, err);
            if (!trial)
                return -1;
            if (is_better(trial, best, j->source->count, tuning.margin))
                memcpy(best, trial, j->source->count * sizeof *trial);
            else
                memset(j->fell_back + first, true, length);
        }
    }
    return 0;
}

static int choose(const struct judge *j, struct qs_error *err)
{
    g_autofree struct qs_sample_outcome *solved = try_choice(j, err);

    memset(j->fell_back, true, j->count);
    g_autofree struct qs_sample_outcome *nearest = solved ? try_choice(j, err) : nullptr;
    if (!nearest)
        return -1;
    if (is_better(nearest, solved, j->source->count, 0))
        return win_back(j, nearest, err);
    memset(j->fell_back, false, j->count);
    return 0;
}

int qs_fall_back(struct qs_quantized *q, const struct qs_source *validation,
                 const struct qs_job *job, struct qs_error *err)
{
    g_autoptr(qs_quantized) nearest = qs_quantized_copy(q);
    g_autofree struct qs_source *source =
        qs_source_spread(validation, CLAMP((size_t)(tuning.sample_budget / macs_of(q)),
                                           tuning.fewest_samples, tuning.most_samples));
    g_autofree size_t *layers = g_new(size_t, q->layer_count);
    g_autofree bool *fell_back = g_new0(bool, q->layer_count);
    struct judge judge = {q, nearest, source, job, layers, 0, fell_back};

    for (size_t i = 0; i < q->layer_count; i++) {
        if (!qs_layer_needs_hessian(q, i) || q->layers[i].fit->trained)
            continue;
        layers[judge.count++] = i;
        if (qs_fit_layer(nearest, &(struct qs_fit_request){.layer = i}, job, err) < 0)
            return -1;
    }
    if (judge.count && choose(&judge, err) < 0)
        return -1;
    for (size_t i = 0; i < judge.count; i++) {
        if (!fell_back[i])
            continue;
        qs_fit_free(q->layers[layers[i]].fit);
        q->layers[layers[i]].fit = g_steal_pointer(&nearest->layers[layers[i]].fit);
        q->layers[layers[i]].fit->fell_back = true;
    }
    return 0;
}
