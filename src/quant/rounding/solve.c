/* The table of rounding methods, and what is done around any of them. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "quant/rounding/problem.h"

/* Budgets are in multiplications. Tuned on ResNet-20, for its time. */
static const struct {
    /* Annealing reads H row by row, which large layers cannot afford, and a few sweeps gain
     * nothing. */
    double sweep_budget;
    int fewest_sweeps, most_sweeps;
    double attempt_budget; /* for rounding on other scales, with high effort */
    int most_attempts;
} tuning = {.sweep_budget = 2.5e9,
            .fewest_sweeps = 24,
            .most_sweeps = 100,
            .attempt_budget = 2e7,
            .most_attempts = 16};

const struct qs_rounding qs_roundings[] = {
    [QS_ADAROUND] = {"adaround", "Learn for each weight whether it rounds up or down",
                     qs_solve_adaround},
    [QS_NEAREST] = {"nearest", "Round each weight to its nearest code", nullptr},
    [QS_GPTQ] = {"gptq", "Round in turn, passing each error on to the weights still open",
                 qs_solve_gptq},
    {},
};

/* Rounds on the present scales, and gives the loss. */
static int attempt(struct qs_problem *p, const struct qs_rounding *rounding, double *loss,
                   struct qs_error *err)
{
    int sweeps = (int)MIN(qs_problem_affords(p, tuning.sweep_budget),
                          p->high_effort ? 2 * tuning.most_sweeps : tuning.most_sweeps);

    p->fit->trace_count = 0;
    if (rounding->solve(p, err) < 0 || qs_polish(p, 0, err) < 0 ||
        (!p->widest_scales && qs_refit_scales(p, err) < 0) ||
        qs_polish(p, sweeps < tuning.fewest_sweeps ? 0 : sweeps, err) < 0)
        return -1;
    qs_fit_limit_pairs(p->fit, p->levels);
    return qs_problem_total_loss(p, loss, err);
}

/* The state of a problem after an attempt. */
struct outcome {
    struct qs_fit fit; /* for its trace */
    float *scales, *levels;
};

static void copy_outcome(const struct outcome *to, const struct outcome *from)
{
    memcpy(to->scales, from->scales, from->fit.scale_rows * from->fit.blocks * sizeof *to->scales);
    memcpy(to->levels, from->levels, from->fit.weight_count * sizeof *to->levels);
}

/* The scales were chosen for rounding to nearest, which is only a guide to the best ones for what
 * follows. So this rounds at multiples of them, on either side of the best so far and ever nearer.
 */
static int try_scales(struct qs_problem *p, const struct qs_rounding *rounding, int attempts,
                      double *least, struct qs_error *err)
{
    struct qs_fit *fit = p->fit;
    size_t scale_count = fit->scale_rows * fit->blocks;
    g_autofree float *chosen = g_memdup2(fit->scales, scale_count * sizeof *chosen);
    g_autofree float *scales = g_new(float, scale_count);
    g_autofree float *levels = qs_alloc(fit->weight_count, sizeof *levels, err);
    const struct outcome present = {*fit, fit->scales, p->levels};
    struct outcome best = {*fit, scales, levels};
    const struct qs_progress from = p->from;
    const struct qs_progress to = p->to;
    double best_factor = 1;

    for (int i = 0; i < attempts; i++) {
        double reach = i && !p->widest_scales ? 0.15 * pow(0.85, i) : 0;
        double factor = best_factor * exp(i % 2 ? reach : -reach);
        double loss = 0;

        for (size_t j = 0; j < scale_count; j++)
            fit->scales[j] = (float)(chosen[j] * factor);
        qs_spread_scales(p);
        p->seed = qs_random_stream(p->seed, 0);
        p->from = qs_progress_between(&from, &to, (double)i / attempts);
        p->to = qs_progress_between(&from, &to, (double)(i + 1) / attempts);
        if (!levels || attempt(p, rounding, &loss, err) < 0)
            return -1;
        if (!i || loss < *least) {
            *least = loss;
            best_factor = factor;
            best.fit = *fit;
            copy_outcome(&best, &present);
        }
    }
    *fit = best.fit;
    copy_outcome(&present, &best);
    qs_spread_scales(p);
    return 0;
}

int qs_problem_solve(struct qs_problem *p, const struct qs_rounding *rounding, struct qs_error *err)
{
    struct qs_fit *fit = p->fit;

    int attempts = p->high_effort ? (int)CLAMP(qs_problem_affords(p, tuning.attempt_budget), 1,
                                               tuning.most_attempts)
                                  : 1;
    double nearest_loss = 0;
    double loss = 0;

    if (qs_problem_accuracy(p, &fit->nearest, err) < 0 ||
        qs_problem_total_loss(p, &nearest_loss, err) < 0 ||
        qs_choose_scales(p, p->loss.target, true, err) < 0 ||
        try_scales(p, rounding, attempts, &loss, err) < 0 ||
        qs_problem_accuracy(p, &fit->accuracy, err) < 0)
        return -1;
    if (p->loss.goal == &p->loss.plain ? fit->accuracy.sqnr_db >= fit->nearest.sqnr_db
                                       : loss <= nearest_loss)
        return qs_problem_each(p, nullptr, nullptr, qs_problem_matrix(p, p->levels), err);
    fit->accuracy = fit->nearest;
    return qs_choose_scales(p, p->weights, false, err);
}
