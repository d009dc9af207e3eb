/* AdaRound on the moments: each iteration sees all the data for the cost of one product with H. */
#include "quant/rounding/adaround.h"

#include "base/memory.h"
#include "quant/rounding/problem.h"

#define WARM_SHARE 0.1
#define FIRST_BETA 20
#define LAST_BETA 2
#define TRACE_POINTS 25

struct state {
    /* For each weight. */
    float *below; /* the level under it */
    float *alpha, *soft, *momentum, *energy;
    float *pulls; /* for each row: the loss is in squared steps, so one penalty suits every layer */

    float beta, rate, energy_scale;
};

QS_VECTORIZED static void start_row(struct qs_problem *p, struct state *s, size_t row)
{
    float squares = 0;

#pragma omp simd reduction(+ : squares)
    for (size_t i = row * p->width; i < (row + 1) * p->width; i++) {
        float exact = p->target[i] / p->steps[i];

        s->below[i] = qs_clamp(floorf(exact), p->lowest[i], p->lowest[i] + p->span - 1);
        s->soft[i] = qs_clamp(exact - s->below[i], 0.001F, 0.999F);
        s->alpha[i] = qs_soft_rounding_inverse(s->soft[i]);
        s->momentum[i] = s->energy[i] = 0;
        squares += p->steps[i] * p->steps[i];
    }
    s->pulls[row] = 1 * 2 * (float)p->width / squares;
}

static int start_span(struct qs_problem *p, struct qs_span span, void *context,
                      struct qs_error *err)
{
    (void)err;
    for (size_t row = span.first; row < span.end; row++)
        start_row(p, context, row);
    return 0;
}

QS_VECTORIZED static void iterate(struct qs_problem *p, const struct state *state,
                                  struct qs_span span)
{
    const struct state s = *state;
    const float *steps = p->steps;
    const float *gradient = p->gradient;

#pragma omp simd
    for (size_t i = span.first * p->width; i < span.end * p->width; i++)
        p->delta[i] = steps[i] * (s.below[i] + s.soft[i]) - p->target[i];
    qs_problem_multiply(p, span, p->delta, p->gradient);
    for (size_t row = span.first; row < span.end; row++) {
        float pull = s.pulls[row];

#pragma omp simd
        for (size_t i = row * p->width; i < (row + 1) * p->width; i++) {
            float slope =
                qs_soft_rounding_gradient(s.soft[i], pull * steps[i] * gradient[i], s.beta);

            /* Adam, with its two corrections folded into rate and energy_scale. */
            s.momentum[i] = 0.9F * s.momentum[i] + 0.1F * slope;
            s.energy[i] = 0.999F * s.energy[i] + 0.001F * slope * slope;
            s.alpha[i] -= s.rate * s.momentum[i] / (sqrtf(s.energy[i] * s.energy_scale) + 1e-8F);
            s.soft[i] = qs_soft_rounding(s.alpha[i]);
        }
    }
}

static int iterate_span(struct qs_problem *p, struct qs_span span, void *context,
                        struct qs_error *err)
{
    (void)err;
    iterate(p, context, span);
    return 0;
}

static void schedule(struct state *s, int iteration, int iterations)
{
    double progress = ((double)iteration / iterations - WARM_SHARE) / (1 - WARM_SHARE);

    s->beta = progress < 0
                  ? 0
                  : (float)(LAST_BETA + (FIRST_BETA - LAST_BETA) * (1 + cos(G_PI * progress)) / 2);
    s->rate = (float)(0.3 / (1 - pow(0.9, iteration)));
    s->energy_scale = (float)(1 / (1 - pow(0.999, iteration)));
}

QS_VECTORIZED static void round_hard(struct qs_problem *p, const struct state *s)
{
    struct qs_span own = qs_problem_own(p);

#pragma omp simd
    for (size_t i = own.first * p->width; i < own.end * p->width; i++)
        p->levels[i] = s->below[i] + (s->soft[i] >= 0.5F ? 1.0F : 0.0F);
}

static int record(struct qs_problem *p, const struct state *s, int iteration, struct qs_error *err)
{
    enum {
        UNDECIDED = QS_SOFT_BINS,
        FLIPPED,
        ALL,
        COUNTS
    };
    struct qs_span own = qs_problem_own(p);
    /* An odd stride meets every input; the shares of a large layer need no more than a sample. */
    size_t stride = qs_problem_rows(p) * p->width / 4096 | 1;
    struct qs_trace_point *point = &p->fit->trace[p->fit->trace_count];
    float counts[COUNTS] = {0};

    round_hard(p, s);
    for (size_t i = own.first * p->width; i < own.end * p->width; i += stride) {
        float nearest =
            qs_clamp(rintf(p->weights[i] / p->steps[i]), p->lowest[i], p->lowest[i] + p->span);

        counts[s->soft[i] < 1 ? (int)(s->soft[i] * QS_SOFT_BINS) : QS_SOFT_BINS - 1]++;
        counts[UNDECIDED] += (float)(s->soft[i] > 0.05F && s->soft[i] < 0.95F);
        counts[FLIPPED] += (float)(p->levels[i] != nearest);
        counts[ALL]++;
    }
    if (qs_cluster_sum_floats(counts, COUNTS, err) < 0 ||
        qs_problem_accuracy(p, &p->fit->accuracy, err) < 0)
        return -1;
    *point = (struct qs_trace_point){.iteration = iteration,
                                     .beta = s->beta,
                                     .cosine_error = (float)p->fit->accuracy.cosine_error,
                                     .undecided = counts[UNDECIDED] / counts[ALL],
                                     .flipped = counts[FLIPPED] / counts[ALL]};
    for (int bin = 0; bin < QS_SOFT_BINS; bin++)
        point->soft[bin] = counts[bin] / counts[ALL];
    p->fit->trace_count++;
    return 0;
}

static int learn(struct qs_problem *p, struct state *s, struct qs_error *err)
{
    int iterations = p->fit->iterations;
    int between_points = (iterations + TRACE_POINTS - 1) / TRACE_POINTS;

    if (qs_problem_each(p, start_span, s, err) < 0)
        return -1;
    for (int i = 0; i <= iterations; i++) {
        bool recorded = !p->job->no_metrics && (i % between_points == 0 || i == iterations);

        if (i)
            schedule(s, i, iterations);
        if ((i && qs_problem_each(p, iterate_span, s, err) < 0) ||
            (recorded && record(p, s, i, err) < 0) ||
            qs_problem_report(p, (double)i / iterations, err) < 0)
            return -1;
    }
    round_hard(p, s);
    return 0;
}

int qs_solve_adaround(struct qs_problem *p, struct qs_error *err)
{
    size_t count = qs_round_up(qs_problem_rows(p) * p->width, QS_ALIGNMENT) + 80;
    g_autofree float *arrays = qs_alloc(5 * count + qs_problem_rows(p), sizeof(float), err);

    if (!arrays)
        return -1;
    if (!p->fit->iterations)
        p->fit->iterations = p->high_effort ? 400 : 100;
    return learn(p,
                 &(struct state){arrays, arrays + count, arrays + 2 * count, arrays + 3 * count,
                                 arrays + 4 * count, .pulls = arrays + 5 * count},
                 err);
}
