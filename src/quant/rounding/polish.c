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
    float *up, *down; /* the signed distances to each weight's next levels; 0 at the grid's ends */
    const float *scales, *lowest, *diagonal, *hessian;
    float span;
    const struct qs_format *uneven;
};

QS_INLINE void find_moves(const struct row *r, size_t k)
{
    float level = r->levels[k];
    int32_t code = qs_code_of(r->uneven, level);

    r->up[k] = level < r->lowest[k] + r->span ? qs_level_of(r->uneven, code + 1) - level : 0;
    r->down[k] = level > r->lowest[k] ? qs_level_of(r->uneven, code - 1) - level : 0;
}

/* `moves` is room for two floats for each input. */
QS_VECTORIZED static struct row row_at(struct qs_problem *p, size_t row, float *moves)
{
    size_t first = row * p->width;
    size_t input = row / p->outputs * p->width;
    const struct row r = {p->width,
                          p->levels + first,
                          p->gradient + first,
                          moves,
                          moves + p->width,
                          p->scales + first,
                          p->lowest + first,
                          p->loss.goal->diagonal + input,
                          p->loss.goal->hessian + input * p->width,
                          p->span,
                          qs_uneven(p->fit->format)};

#pragma omp simd
    for (size_t k = 0; k < r.width; k++)
        find_moves(&r, k);
    return r;
}

/* The better way for a weight to go, or 0 if it is at the end of the grid. */
QS_INLINE float direction(const struct row *r, size_t k)
{
    float up = r->up[k];
    float down = r->down[k];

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
    find_moves(r, k);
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
    g_autofree float *moves = g_new(float, 2 * p->width);

    qs_problem_evaluate(p, p->loss.goal, span);
    for (size_t row = span.first; row < span.end; row++)
        descend(row_at(p, row, moves));
    qs_problem_set_delta(p, span);
}

constexpr int NOISE_COUNT = 4096;
constexpr int RUN = 16;

/* The annealing. Tuned on ResNet-20. */
static const struct {
    int sweeps_a_round, cold_rounds;
    double first_heat, last_heat; /* times the row's loss for each weight */
} tuning = {.sweeps_a_round = 4, .cold_rounds = 4, .first_heat = 1.2, .last_heat = 0.5};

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
                       (int)(direction(&r, first + i) != 0);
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
    double heat =
        tuning.first_heat + (tuning.last_heat - tuning.first_heat) * round / MAX(a->hot_rounds, 1);

    for (int i = 0; round < a->hot_rounds && i < tuning.sweeps_a_round; i++)
        sweep(r, a->noise, (float)(heat * loss / (double)r.width), random);
    if (round >= a->hot_rounds)
        descend(r);
}

static int search_span(struct qs_problem *p, struct qs_span span, void *context, struct qs_error *)
{
    const struct annealing *a = context;
    g_autofree float *before = g_new(float, p->width);
    g_autofree float *moves = g_new(float, 2 * p->width);

    qs_problem_evaluate(p, p->loss.goal, span);
    for (size_t row = span.first; row < span.end; row++) {
        uint64_t random = qs_random_stream(p->seed, row);
        double loss = qs_problem_loss(p, row);
        struct row r = row_at(p, row, moves);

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
    g_autofree float *moves = g_new(float, 2 * p->width);
    g_autofree float *mixed = g_new(float, p->width);

    for (size_t row = group * p->outputs; row < (group + 1) * p->outputs; row++) {
        uint64_t random = qs_random_stream(qs_random_stream(p->seed, row), (uint64_t)a->round);
        struct row r = row_at(p, row, moves);
        float *own = r.gradient;

        r.gradient = mixed;
        cblas_sgemv(CblasRowMajor, CblasTrans, (int)p->outputs, width, 1, gradients, width,
                    p->loss.goal->coupling + row * p->outputs, 1, 0, r.gradient, 1);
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

    a->losses = losses;
    if (qs_problem_each(p, qs_problem_span_losses, losses,
                        (struct qs_map_output){losses, sizeof *losses}, err) < 0 ||
        qs_problem_each(p, nullptr, nullptr, qs_problem_matrix(p, p->levels), err) < 0 ||
        qs_problem_each(p, nullptr, nullptr, qs_problem_matrix(p, p->gradient), err) < 0)
        return -1;
    for (a->round = 0; a->round < a->hot_rounds + tuning.cold_rounds; a->round++)
        if (qs_job_run(p->job,
                       &(struct qs_tasks){.count = p->groups, .work = search_group, .context = a},
                       err) < 0 ||
            qs_problem_report(p, 1, err) < 0)
            return -1;
    return 0;
}

int qs_polish(struct qs_problem *p, int sweeps, struct qs_error *err)
{
    struct annealing annealing = {.problem = p, .hot_rounds = sweeps / tuning.sweeps_a_round};
    uint64_t random = p->seed;

    for (size_t i = 0; sweeps && i < G_N_ELEMENTS(annealing.noise); i++)
        annealing.noise[i] = -qs_log((float)(1 - qs_random_uniform(&random)));
    return p->loss.goal->coupling
               ? search_coupled(p, &annealing, err)
               : qs_problem_each(p, search_span, &annealing, (struct qs_map_output){}, err);
}
