/* Local search over single levels. With G = (s q - W*) H, moving weight k by d changes the loss by
 * 2 d G[k] + d * d * H[k][k], and G by d times row k of H. */
#include <cblas.h>

#include "base/random.h"
#include "base/vector.h"
#include "quant/rounding/problem.h"

constexpr int INDEX_BITS =
    12; /* of a gain, given up to say which of a run of weights it belongs to */

struct row {
    size_t width;
    float *levels, *gradient;
    const float *scales, *lowest, *diagonal, *hessian;
    float span;
};

static struct row row_at(struct qs_problem *p, size_t row)
{
    size_t first = row * p->width;
    size_t input = row / p->outputs * p->width;

    return (struct row){p->width,
                        p->levels + first,
                        p->gradient + first,
                        p->scales + first,
                        p->lowest + first,
                        p->goal->diagonal + input,
                        p->goal->hessian + input * p->width,
                        p->span};
}

/* The better way for a weight to go, or 0 if it is at the end of the grid. */
QS_INLINE float direction(const struct row *r, size_t k)
{
    float up = r->levels[k] < r->lowest[k] + r->span ? 1.0F : 0.0F;
    float down = r->levels[k] > r->lowest[k] ? -1.0F : 0.0F;

    return r->gradient[k] < 0 ? up : down;
}

/* By how much one level that way lowers the loss. */
QS_INLINE float gain(const struct row *r, size_t k)
{
    float change = direction(r, k) * r->scales[k];

    return -change * (2 * r->gradient[k] + change * r->diagonal[k]);
}

QS_INLINE void move(const struct row *r, size_t k, float levels)
{
    const float *restrict line = r->hessian + k * r->width;
    float *restrict gradient = r->gradient;
    float change = levels * r->scales[k];

    r->levels[k] += levels;
    for (size_t j = 0; j < r->width; j++)
        gradient[j] += change * line[j];
}

/* Positive floats order as their bits do, so one integer maximum finds the gain and its place. */
QS_INLINE size_t best_move(const struct row *r)
{
    const int32_t run = 1 << INDEX_BITS;
    int32_t best = 0;
    size_t place = 0;

    for (size_t first = 0; first < r->width; first += (size_t)run) {
        int32_t count = (int32_t)MIN((size_t)run, r->width - first);
        int32_t most = 0;

#pragma omp simd reduction(max : most)
        for (int32_t i = 0; i < count; i++) {
            int32_t key = ((int32_t)qs_float_bits(gain(r, first + (size_t)i)) & -run) | i;

            most = MAX(most, key);
        }
        if (most > best) {
            best = most;
            place = first + (size_t)(most & (run - 1));
        }
    }
    return place;
}

QS_VECTORIZED static void descend(struct row r)
{
    for (size_t moves = 0; moves < 4 * r.width; moves++) {
        size_t k = best_move(&r);

        if (!(gain(&r, k) > 1e-5F * r.scales[k] * r.scales[k] * r.diagonal[k]))
            break;
        move(&r, k, direction(&r, k));
    }
}

void qs_polish_span(struct qs_problem *p, struct qs_span span)
{
    qs_problem_evaluate(p, p->goal, span);
    for (size_t row = span.first; row < span.end; row++)
        descend(row_at(p, row));
    qs_problem_set_delta(p, span);
}

constexpr int NOISE_COUNT = 4096;
constexpr int RUN = 16;
constexpr int SWEEPS_A_ROUND = 4;
constexpr int COLD_ROUNDS = 4;
constexpr double FIRST_HEAT = 1.2;
constexpr double LAST_HEAT = 0.5;

struct annealing {
    struct qs_problem *problem;
    int hot_rounds, round;
    const double *losses;           /* of each row, at the start */
    float noise[NOISE_COUNT + RUN]; /* exponentially distributed */
};

/* Metropolis: a move is taken if it loses less than the temperature times an exponential variate.
 * Few are, so a run of weights is tested at once. */
QS_VECTORIZED static void sweep(struct row r, const float *noise, float temperature,
                                uint64_t *random)
{
    for (size_t first = 0; first < r.width; first += RUN) {
        const float *variates = noise + qs_random_next(random) % NOISE_COUNT;
        size_t count = MIN(RUN, r.width - first);
        int any = count < RUN;

        if (count == RUN) {
#pragma omp simd reduction(| : any)
            for (size_t i = 0; i < RUN; i++)
                any |= (gain(&r, first + i) > -temperature * variates[i]) &
                       (direction(&r, first + i) != 0);
        }
        for (size_t i = 0; any && i < count; i++)
            if (gain(&r, first + i) > -temperature * variates[i] && direction(&r, first + i) != 0)
                move(&r, first + i, direction(&r, first + i));
    }
}

/* Round `i` of a row's search: sweeps at a temperature that falls from round to round, and is in
 * proportion to the row's loss for each weight; then plain descent. */
static void search_row(const struct annealing *a, struct row r, double loss, int round,
                       uint64_t *random)
{
    double heat = FIRST_HEAT + (LAST_HEAT - FIRST_HEAT) * round / MAX(a->hot_rounds, 1);

    for (int i = 0; round < a->hot_rounds && i < SWEEPS_A_ROUND; i++)
        sweep(r, a->noise, (float)(heat * loss / (double)r.width), random);
    if (round >= a->hot_rounds)
        descend(r);
}

static int search_span(struct qs_problem *p, struct qs_span span, void *context, struct qs_error *)
{
    const struct annealing *a = context;
    g_autofree float *before = g_new(float, p->width);

    qs_problem_evaluate(p, p->goal, span);
    for (size_t row = span.first; row < span.end; row++) {
        uint64_t random = qs_random_stream(p->seed, row);
        double loss = qs_problem_loss(p, row);
        struct row r = row_at(p, row);

        memcpy(before, r.levels, p->width * sizeof *before);
        for (int round = 0; round <= a->hot_rounds; round++)
            search_row(a, r, loss, round, &random);
        qs_problem_keep_better(p, row, before, loss);
    }
    return 0;
}

/* One round over a group whose rows are coupled. They take turns, each seeing the others' moves. */
static int search_group(void *context, int, size_t group, struct qs_error *)
{
    const struct annealing *a = context;
    struct qs_problem *p = a->problem;
    int width = (int)p->width;
    const float *gradients = p->gradient + group * p->outputs * p->width;

    for (size_t row = group * p->outputs; row < (group + 1) * p->outputs; row++) {
        uint64_t random = qs_random_stream(qs_random_stream(p->seed, row), (uint64_t)a->round);
        struct row r = row_at(p, row);
        float *own = r.gradient;

        r.gradient = p->delta + row * p->width;
        cblas_sgemv(CblasRowMajor, CblasTrans, (int)p->outputs, width, 1, gradients, width,
                    p->goal->coupling + row * p->outputs, 1, 0, r.gradient, 1);
        cblas_saxpy(width, -1, r.gradient, 1, own, 1);
        search_row(a, r, a->losses[row], a->round, &random);
        cblas_saxpy(width, 1, r.gradient, 1, own, 1);
    }
    return 0;
}

/* Every rank searches all rows, since each move bears on all of them. */
static int search_coupled(struct qs_problem *p, struct annealing *a, struct qs_error *err)
{
    size_t rows = qs_problem_rows(p);
    g_autofree double *losses = g_new(double, rows);
    struct qs_span own = qs_problem_own(p);

    a->losses = losses;
    if (qs_problem_evaluate_goal(p, err) < 0)
        return -1;
    for (size_t row = own.first; row < own.end; row++)
        losses[row] = qs_problem_loss(p, row);
    if (qs_cluster_gather(losses, rows, sizeof *losses, err) < 0 ||
        qs_cluster_gather(p->levels, rows, p->width * sizeof(float), err) < 0 ||
        qs_cluster_gather(p->gradient, rows, p->width * sizeof(float), err) < 0)
        return -1;
    for (a->round = 0; a->round < a->hot_rounds + COLD_ROUNDS; a->round++)
        if (qs_job_run(p->job,
                       &(struct qs_tasks){.count = p->groups, .work = search_group, .context = a},
                       err) < 0 ||
            qs_problem_report(p, 1, err) < 0)
            return -1;
    return 0;
}

int qs_polish(struct qs_problem *p, int sweeps, struct qs_error *err)
{
    struct annealing annealing = {.problem = p, .hot_rounds = sweeps / SWEEPS_A_ROUND};
    uint64_t random = p->seed;

    for (size_t i = 0; sweeps && i < G_N_ELEMENTS(annealing.noise); i++)
        annealing.noise[i] = -qs_log((float)(1 - qs_random_uniform(&random)));
    return p->goal->coupling ? search_coupled(p, &annealing, err)
                             : qs_problem_each(p, search_span, &annealing, err);
}
