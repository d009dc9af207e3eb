/* AdaRound on the moments: each iteration sees all the data for the cost of one product with H. */
#include "quant/rounding/adaround.h"

#include "base/memory.h"
#include "quant/rounding/problem.h"

/* Unless told, a layer gets as many iterations as fit in a budget of multiplications. */
constexpr double BUDGET = 1e9;
constexpr int FEWEST_ITERATIONS = 40;
constexpr int MOST_ITERATIONS = 100;
/* The gradient has no noise, so Adam can take long strides and have a short memory. */
constexpr float RATE = 0.35F;
constexpr float DECAY = 0.7F;
/* The weight of the loss falls, so that the penalty decides the last weights in good time. */
constexpr double FIRST_PULL = 2.0;
constexpr double LAST_PULL = 0.6;
constexpr double WARM_SHARE = 0.1;
constexpr int FIRST_BETA = 10;
constexpr int LAST_BETA = 2;
constexpr float LEAN = 2.0F; /* times the move that a weight would make by itself */
/* The first codes come from a beam search, after trials of each row's scale. Both gain less, and
 * cost more, the more inputs a layer has. */
constexpr int BEAM_INPUTS = 8192;
constexpr int BEAM_WEIGHTS = 2000000;
constexpr int WIDEST_BEAM = 64;
constexpr int FEWEST_CANDIDATES = 4;
constexpr int TRACE_POINTS = 25;
constexpr int LONGEST_RUN = 10; /* iterations between two reports */

struct state {
    /* For each weight. */
    float *below; /* the level under it */
    float *alpha, *soft, *momentum, *energy;
    float *first_levels;
    double *first_losses; /* for each row */
    float
        *pulls; /* for each row: the loss is in squared scales, so one penalty suits every layer */

    int done, stop; /* iterations */
    float beta, pull, rate, energy_scale;
};

/* Each weight starts at its first level, leaning to where the others would have it. */
QS_VECTORIZED static void start_row(struct qs_problem *p, struct state *s, size_t row)
{
    const float *diagonal = p->goal->diagonal + row / p->outputs * p->width;
    size_t first = row * p->width;
    float squares = 0;

    s->first_losses[row] = qs_problem_loss(p, row);
#pragma omp simd reduction(+ : squares)
    for (size_t i = first; i < first + p->width; i++) {
        float exact = p->levels[i] - LEAN * p->gradient[i] / (diagonal[i - first] * p->scales[i]);

        s->first_levels[i] = p->levels[i];
        s->below[i] = qs_clamp(floorf(exact), p->lowest[i], p->lowest[i] + p->span - 1);
        s->soft[i] = qs_clamp(exact - s->below[i], 0.001F, 0.999F);
        s->alpha[i] = qs_soft_rounding_inverse(s->soft[i]);
        s->momentum[i] = s->energy[i] = 0;
        squares += p->scales[i] * p->scales[i];
    }
    s->pulls[row] = 2 * (float)p->width / squares;
}

static size_t beam_width(const struct qs_problem *p)
{
    size_t affordable = MIN(BEAM_INPUTS / p->width, BEAM_WEIGHTS / p->fit->weight_count);

    return MIN(affordable, (size_t)MIN(p->fit->iterations, WIDEST_BEAM));
}

static int start_span(struct qs_problem *p, struct qs_span span, void *context,
                      struct qs_error *err)
{
    if (beam_width(p) < FEWEST_CANDIDATES ? qs_gptq_span(p, span, nullptr, err) < 0
                                          : qs_beam_span(p, span, beam_width(p), err) < 0)
        return -1;
    qs_polish_span(p, span);
    for (size_t row = span.first; row < span.end; row++)
        start_row(p, context, row);
    return 0;
}

/* A row that learning has not improved goes back to its first levels. */
static int finish_span(struct qs_problem *p, struct qs_span span, void *context, struct qs_error *)
{
    const struct state *s = context;

    qs_polish_span(p, span);
    for (size_t row = span.first; row < span.end; row++)
        qs_problem_keep_better(p, row, s->first_levels + row * p->width, s->first_losses[row]);
    return 0;
}

QS_VECTORIZED static void soften(struct qs_problem *p, const struct state *s, struct qs_span span)
{
#pragma omp simd
    for (size_t i = span.first * p->width; i < span.end * p->width; i++)
        p->delta[i] = p->scales[i] * (s->below[i] + s->soft[i]) - p->target[i];
}

QS_VECTORIZED static void descend(struct qs_problem *p, const struct state *state,
                                  struct qs_span span)
{
    const struct state s = *state;

    const float *scales = p->scales;
    const float *gradient = p->gradient;

    for (size_t row = span.first; row < span.end; row++) {
        float pull = s.pulls[row] * s.pull;

#pragma omp simd
        for (size_t i = row * p->width; i < (row + 1) * p->width; i++) {
            float slope =
                qs_soft_rounding_gradient(s.soft[i], pull * scales[i] * gradient[i], s.beta);

            /* Adam, with its two corrections folded into rate and energy_scale. */
            s.momentum[i] = DECAY * s.momentum[i] + (1 - DECAY) * slope;
            s.energy[i] = DECAY * s.energy[i] + (1 - DECAY) * slope * slope;
            s.alpha[i] -= s.rate * s.momentum[i] / (sqrtf(s.energy[i] * s.energy_scale) + 1e-8F);
            s.soft[i] = qs_soft_rounding(s.alpha[i]);
        }
    }
}

static void schedule(struct state *s, int iteration, int iterations)
{
    double progress = ((double)iteration / iterations - WARM_SHARE) / (1 - WARM_SHARE);

    s->beta = progress < 0
                  ? 0
                  : (float)(LAST_BETA + (FIRST_BETA - LAST_BETA) * (1 + cos(G_PI * progress)) / 2);
    s->pull = (float)(FIRST_PULL * pow(LAST_PULL / FIRST_PULL, MAX(progress, 0)));
    s->energy_scale = 1 / (1 - powf(DECAY, (float)iteration));
    s->rate = RATE * s->energy_scale;
}

static int differentiate_span(struct qs_problem *p, struct qs_span span, void *context,
                              struct qs_error *)
{
    soften(p, context, span);
    qs_problem_multiply(p, p->goal, span, p->delta, p->gradient);
    return 0;
}

static int descend_span(struct qs_problem *p, struct qs_span span, void *context, struct qs_error *)
{
    descend(p, context, span);
    return 0;
}

static int iterate_span(struct qs_problem *p, struct qs_span span, void *context,
                        struct qs_error *err)
{
    struct state s = *(const struct state *)context;

    while (s.done < s.stop) {
        schedule(&s, ++s.done, p->fit->iterations);
        differentiate_span(p, span, &s, err);
        descend(p, &s, span);
    }
    return 0;
}

/* Goes on to iteration s->stop. Rows that are not coupled need not wait for each other. */
static int iterate(struct qs_problem *p, struct state *s, struct qs_error *err)
{
    if (!p->goal->coupling && qs_problem_each(p, iterate_span, s, err) < 0)
        return -1;
    while (s->done < s->stop) {
        schedule(s, ++s->done, p->fit->iterations);
        if (p->goal->coupling &&
            (qs_problem_each(p, differentiate_span, s, err) < 0 || qs_problem_couple(p, err) < 0 ||
             qs_problem_each(p, descend_span, s, err) < 0))
            return -1;
    }
    return 0;
}

QS_VECTORIZED static void round_hard(struct qs_problem *p, const struct state *s)
{
    struct qs_span own = qs_problem_own(p);

#pragma omp simd
    for (size_t i = own.first * p->width; i < own.end * p->width; i++)
        p->levels[i] = s->below[i] + (s->soft[i] >= 0.5F ? 1.0F : 0.0F);
}

static int record(struct qs_problem *p, const struct state *s, struct qs_error *err)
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
    float counts[COUNTS] = {};

    round_hard(p, s);
    for (size_t i = own.first * p->width; i < own.end * p->width; i += stride) {
        float nearest =
            qs_clamp(rintf(p->weights[i] / p->scales[i]), p->lowest[i], p->lowest[i] + p->span);

        counts[s->soft[i] < 1 ? (int)(s->soft[i] * QS_SOFT_BINS) : QS_SOFT_BINS - 1]++;
        counts[UNDECIDED] += (float)(s->soft[i] > 0.05F && s->soft[i] < 0.95F);
        counts[FLIPPED] += (float)(p->levels[i] != nearest);
        counts[ALL]++;
    }
    if (qs_cluster_sum_floats(counts, COUNTS, err) < 0 ||
        qs_problem_accuracy(p, &p->fit->accuracy, err) < 0)
        return -1;
    *point = (struct qs_trace_point){.iteration = s->done,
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
    bool traced = !p->job->no_metrics;
    int between_points = traced ? (iterations + TRACE_POINTS - 1) / TRACE_POINTS : iterations;
    size_t trials = beam_width(p) / 4;

    if ((trials >= FEWEST_CANDIDATES && qs_beam_scales(p, trials, err) < 0) ||
        qs_problem_each(p, start_span, s, err) < 0 || (traced && record(p, s, err) < 0))
        return -1;
    while (s->done < iterations) {
        int next_point = MIN((s->done / between_points + 1) * between_points, iterations);

        s->stop = MIN(s->done + LONGEST_RUN, next_point);
        if (iterate(p, s, err) < 0 || (traced && s->done == next_point && record(p, s, err) < 0) ||
            qs_problem_report(p, (double)s->done / iterations, err) < 0)
            return -1;
    }
    round_hard(p, s);
    return p->goal->coupling ? 0 : qs_problem_each(p, finish_span, s, err);
}

int qs_solve_adaround(struct qs_problem *p, struct qs_error *err)
{
    /* The extra floats keep the arrays from falling on the same cache sets. */
    size_t count = qs_round_up(qs_problem_rows(p) * p->width, QS_ALIGNMENT) + 80;
    g_autofree float *arrays = qs_alloc(6 * count + qs_problem_rows(p), sizeof(float), err);
    g_autofree double *losses = g_new(double, qs_problem_rows(p));

    if (!arrays)
        return -1;
    if (!p->fit->iterations)
        p->fit->iterations =
            (int32_t)CLAMP(qs_problem_affords(p, BUDGET), FEWEST_ITERATIONS, MOST_ITERATIONS);
    return learn(p,
                 &(struct state){arrays, arrays + count, arrays + 2 * count, arrays + 3 * count,
                                 arrays + 4 * count, arrays + 5 * count, losses,
                                 .pulls = arrays + 6 * count},
                 err);
}
