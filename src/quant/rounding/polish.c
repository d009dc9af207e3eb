/* Local search over single levels. With G = (s q - W*) H, moving weight k by d changes the loss by
 * 2 d G[k] + d * d * H[k][k], and G by d times row k of H. */
#include "base/memory.h"
#include "base/random.h"
#include "base/vector.h"
#include "quant/rounding/problem.h"

#define INDEX_BITS 12 /* of a gain, given up to say which of a run of weights it belongs to */

struct row {
    size_t width;
    float *levels, *gradient;
    const float *steps, *lowest, *diagonal, *hessian;
    float span;
};

static struct row row_at(struct qs_problem *p, size_t row)
{
    size_t first = row * p->width;
    size_t input = row / p->outputs * p->width;

    return (struct row){
        p->width,          p->levels + first,   p->gradient + first,           p->steps + first,
        p->lowest + first, p->diagonal + input, p->hessian + input * p->width, p->span};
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
    float change = direction(r, k) * r->steps[k];

    return -change * (2 * r->gradient[k] + change * r->diagonal[k]);
}

QS_INLINE void move(const struct row *r, size_t k, float levels)
{
    const float *restrict line = r->hessian + k * r->width;
    float *restrict gradient = r->gradient;
    float change = levels * r->steps[k];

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

        if (!(gain(&r, k) > 1e-5F * r.steps[k] * r.steps[k] * r.diagonal[k]))
            break;
        move(&r, k, direction(&r, k));
    }
}

static int polish_span(struct qs_problem *p, struct qs_span span, void *context,
                       struct qs_error *err)
{
    (void)context, (void)err;
    qs_problem_evaluate(p, span);
    for (size_t row = span.first; row < span.end; row++)
        descend(row_at(p, row));
    return 0;
}

int qs_polish(struct qs_problem *p, struct qs_error *err)
{
    return qs_problem_each(p, polish_span, NULL, err);
}

#define NOISE_COUNT 4096
#define RUN 16

struct annealing {
    int sweeps;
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

static int anneal_span(struct qs_problem *p, struct qs_span span, void *context,
                       struct qs_error *err)
{
    const struct annealing *a = context;
    g_autofree float *before = qs_alloc(p->width, sizeof(float), err);

    if (!before)
        return -1;
    qs_problem_evaluate(p, span);
    for (size_t row = span.first; row < span.end; row++) {
        struct row r = row_at(p, row);
        uint64_t random = qs_random_stream(p->seed, row);
        double loss = qs_problem_loss(p, row);

        memcpy(before, r.levels, p->width * sizeof *before);
        for (int i = 0; i < a->sweeps; i++)
            sweep(r, a->noise, (float)(loss / (double)p->width * (2 + (0.5 - 2) * i / a->sweeps)),
                  &random);
        descend(r);
        for (size_t k = 0; k < p->width; k++)
            p->delta[row * p->width + k] = r.steps[k] * r.levels[k] - p->target[row * p->width + k];
        if (!(qs_problem_loss(p, row) < loss))
            memcpy(r.levels, before, p->width * sizeof *before);
    }
    return 0;
}

int qs_anneal(struct qs_problem *p, int sweeps, struct qs_error *err)
{
    struct annealing annealing = {.sweeps = sweeps};
    uint64_t random = p->seed;

    for (size_t i = 0; i < G_N_ELEMENTS(annealing.noise); i++)
        annealing.noise[i] = (float)-log(1 - qs_random_uniform(&random));
    return qs_problem_each(p, anneal_span, &annealing, err);
}
