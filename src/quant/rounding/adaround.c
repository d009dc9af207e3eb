/* AdaRound (Nagel et al., 2020). Each weight is relaxed to
 *
 *     W~ = s (below + h(V) gap),    for integers s (floor(W / s) + h(V)),
 *
 * and Adam minimises the layer's output error plus lambda f_reg(V), with beta annealed so that each
 * h ends at 0 or 1. The paper takes that error, |W x - W~ x|^2, on a minibatch. Here it is
 * (W~ - W*) H (W~ - W*)^T, so an iteration sees all the data for one product with the Hessian. The
 * paper starts from W; this starts from a beam search over GPTQ's pass. */
#include "quant/rounding/adaround.h"

#include "base/memory.h"
#include "quant/rounding/problem.h"

/* Tuned on ResNet-20 at 4 bits, and checked on ResNet-18. */
static const struct {
    /* Unless told, a layer gets as many iterations as fit in a budget of multiplications. */
    double budget;
    int fewest_iterations, most_iterations;
    /* The gradient has no noise, so Adam can take long strides and have a short memory. */
    float rate, decay;
    /* The weight of the loss falls, so that f_reg decides the last weights in good time. */
    double first_loss_weight, last_loss_weight;
    double warm_share;         /* of the iterations, without f_reg; the paper has 0.2 */
    int first_beta, last_beta; /* the paper has 20 and 2 */
    float start_offset;        /* times the move that a weight would make by itself */
    /* The beam search and the trials of each row's scale gain less, and cost more, the more inputs
     * a layer has. */
    size_t beam_inputs, beam_weights, fewest_candidates;
    int widest_beam;
} tuning = {.budget = 1e9,
            .fewest_iterations = 40,
            .most_iterations = 100,
            .rate = 0.35F,
            .decay = 0.7F,
            .first_loss_weight = 2,
            .last_loss_weight = 0.6,
            .warm_share = 0.1,
            .first_beta = 10,
            .last_beta = 2,
            .start_offset = 2,
            .beam_inputs = 8192,
            .beam_weights = 2'000'000,
            .fewest_candidates = 4,
            .widest_beam = 64};

constexpr int TRACE_POINTS = 25;
constexpr int LONGEST_RUN = 10; /* iterations between two reports */

struct state {
    /* For each weight. */
    float *below, *gap; /* the level under it, and the distance to the next */
    float *v, *h;
    float *momentum, *variance; /* Adam's */
    float *first_levels;
    /* For each row. */
    float
        *row_weights; /* which put the loss in squared gaps, so that one lambda suits every layer */
    double *first_losses;

    int done, stop; /* iterations */
    float beta, loss_weight, rate, variance_gain;
};

/* Each weight starts at its first level, moved towards where the others would have it. */
QS_VECTORIZED static void start_row(struct qs_problem *p, struct state *s, size_t row)
{
    const float *diagonal = p->loss.goal->diagonal + row / p->outputs * p->width;
    size_t first = row * p->width;
    const struct qs_format *uneven = qs_uneven(p->fit->format);
    float squares = 0;

    s->first_losses[row] = qs_problem_loss(p, row);
#pragma omp simd reduction(+ : squares)
    for (size_t i = first; i < first + p->width; i++) {
        float exact = p->levels[i] -
                      tuning.start_offset * p->gradient[i] / (diagonal[i - first] * p->scales[i]);
        struct qs_neighbours near =
            qs_neighbours_of(uneven, exact, p->lowest[i], p->lowest[i] + p->span);

        s->first_levels[i] = p->levels[i];
        s->below[i] = near.below;
        s->gap[i] = near.gap;
        s->h[i] = qs_clamp((exact - near.below) / near.gap, 0.001F, 0.999F);
        s->v[i] = qs_rectified_sigmoid_inverse(s->h[i]);
        s->momentum[i] = s->variance[i] = 0;
        squares += (p->scales[i] * near.gap) * (p->scales[i] * near.gap);
    }
    s->row_weights[row] = 2 * (float)p->width / squares;
}

static size_t beam_width(const struct qs_problem *p)
{
    size_t affordable =
        MIN(tuning.beam_inputs / p->width, tuning.beam_weights / p->fit->weight_count);

    return MIN(affordable, (size_t)MIN(p->fit->iterations, tuning.widest_beam));
}

static int start_span(struct qs_problem *p, struct qs_span span, void *context,
                      struct qs_error *err)
{
    if (beam_width(p) < tuning.fewest_candidates ? qs_gptq_span(p, span, nullptr, err) < 0
                                                 : qs_beam_span(p, span, beam_width(p), err) < 0)
        return -1;
    qs_polish_span(p, span);
    for (size_t row = span.first; row < span.end; row++)
        start_row(p, context, row);
    return 0;
}

QS_VECTORIZED static void soften(struct qs_problem *p, const struct state *s, struct qs_span span)
{
#pragma omp simd
    for (size_t i = span.first * p->width; i < span.end * p->width; i++)
        p->delta[i] = p->scales[i] * (s->below[i] + s->h[i] * s->gap[i]) - p->loss.target[i];
}

QS_VECTORIZED static void descend(struct qs_problem *p, const struct state *state,
                                  struct qs_span span)
{
    const struct state s = *state;

    const float *scales = p->scales;
    const float *gradient = p->gradient;

    for (size_t row = span.first; row < span.end; row++) {
        float loss_weight = s.row_weights[row] * s.loss_weight;

#pragma omp simd
        for (size_t i = row * p->width; i < (row + 1) * p->width; i++) {
            float slope = qs_adaround_gradient(
                s.h[i], loss_weight * scales[i] * s.gap[i] * gradient[i], s.beta);

            /* Adam, with its two corrections folded into rate and variance_gain. */
            s.momentum[i] = tuning.decay * s.momentum[i] + (1 - tuning.decay) * slope;
            s.variance[i] = tuning.decay * s.variance[i] + (1 - tuning.decay) * slope * slope;
            s.v[i] -= s.rate * s.momentum[i] / (sqrtf(s.variance[i] * s.variance_gain) + 1e-8F);
            s.h[i] = qs_rectified_sigmoid(s.v[i]);
        }
    }
}

static void schedule(struct state *s, int iteration, int iterations)
{
    double progress =
        ((double)iteration / iterations - tuning.warm_share) / (1 - tuning.warm_share);

    s->beta = progress < 0 ? 0
                           : (float)(tuning.last_beta + (tuning.first_beta - tuning.last_beta) *
                                                            (1 + cos(G_PI * progress)) / 2);
    s->loss_weight =
        (float)(tuning.first_loss_weight *
                pow(tuning.last_loss_weight / tuning.first_loss_weight, MAX(progress, 0)));
    s->variance_gain = 1 / (1 - powf(tuning.decay, (float)iteration));
    s->rate = tuning.rate * s->variance_gain;
}

static int differentiate_span(struct qs_problem *p, struct qs_span span, void *context,
                              struct qs_error *)
{
    soften(p, context, span);
    qs_problem_multiply(p, p->loss.goal, span, p->delta + span.first * p->width,
                        p->gradient + span.first * p->width);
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
    if (!p->loss.goal->coupling &&
        qs_problem_each(p, iterate_span, s, (struct qs_map_output){}, err) < 0)
        return -1;
    while (s->done < s->stop) {
        schedule(s, ++s->done, p->fit->iterations);
        if (p->loss.goal->coupling &&
            (qs_problem_couple(p, differentiate_span, s, err) < 0 ||
             qs_problem_each(p, descend_span, s, (struct qs_map_output){}, err) < 0))
            return -1;
    }
    return 0;
}

QS_VECTORIZED static void round_hard(struct qs_problem *p, const struct state *s,
                                     struct qs_span span)
{
#pragma omp simd
    for (size_t i = span.first * p->width; i < span.end * p->width; i++)
        p->levels[i] = s->below[i] + (s->h[i] >= 0.5F ? s->gap[i] : 0.0F);
}

/* A row that learning has not improved goes back to its first levels, unless rows are coupled. */
static int finish_span(struct qs_problem *p, struct qs_span span, void *context, struct qs_error *)
{
    const struct state *s = context;

    round_hard(p, s, span);
    if (p->loss.goal->coupling)
        return 0;
    qs_polish_span(p, span);
    for (size_t row = span.first; row < span.end; row++)
        qs_problem_keep_better(p, row, s->first_levels + row * p->width, s->first_losses[row]);
    return 0;
}

enum : uint8_t {
    UNDECIDED = QS_SOFT_BINS,
    FLIPPED,
    ALL,
    COUNTS,
};

struct census {
    const struct state *state;
    float (*counts)[COUNTS]; /* for each row */
};

static int count_span(struct qs_problem *p, struct qs_span span, void *context, struct qs_error *)
{
    const struct census *census = context;
    const float *h = census->state->h;
    /* An odd stride meets every input; the shares of a large layer need no more than a sample. */
    size_t stride = qs_problem_rows(p) * p->width / 4096 | 1;

    round_hard(p, census->state, span);
    for (size_t i = qs_round_up(span.first * p->width, stride); i < span.end * p->width;
         i += stride) {
        float *counts = census->counts[i / p->width];
        float nearest = qs_nearest_level(qs_uneven(p->fit->format), p->weights[i] / p->scales[i],
                                         p->lowest[i], p->lowest[i] + p->span);

        counts[h[i] < 1 ? (int)(h[i] * QS_SOFT_BINS) : QS_SOFT_BINS - 1]++;
        counts[UNDECIDED] += (float)(h[i] > 0.05F && h[i] < 0.95F);
        counts[FLIPPED] += (float)(p->levels[i] != nearest);
        counts[ALL]++;
    }
    return 0;
}

static int record(struct qs_problem *p, const struct state *s, struct qs_error *err)
{
    struct qs_trace_point *point = &p->fit->trace[p->fit->trace_count];
    g_autofree float (*rows)[COUNTS] = g_malloc0_n(qs_problem_rows(p), sizeof *rows);
    float counts[COUNTS] = {};

    if (qs_problem_each(p, count_span, &(struct census){s, rows},
                        (struct qs_map_output){rows, sizeof *rows}, err) < 0 ||
        qs_problem_accuracy(p, &p->fit->accuracy, err) < 0)
        return -1;
    for (size_t i = 0; i < qs_problem_rows(p) * COUNTS; i++)
        counts[i % COUNTS] += rows[i / COUNTS][i % COUNTS];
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

    if ((trials >= tuning.fewest_candidates && qs_beam_scales(p, trials, err) < 0) ||
        qs_problem_each(p, start_span, s, (struct qs_map_output){}, err) < 0 ||
        (traced && record(p, s, err) < 0))
        return -1;
    while (s->done < iterations) {
        int next_point = MIN((s->done / between_points + 1) * between_points, iterations);

        s->stop = MIN(s->done + LONGEST_RUN, next_point);
        if (iterate(p, s, err) < 0 || (traced && s->done == next_point && record(p, s, err) < 0) ||
            qs_problem_report(p, (double)s->done / iterations, err) < 0)
            return -1;
    }
    return qs_problem_each(p, finish_span, s, (struct qs_map_output){}, err);
}

int qs_solve_adaround(struct qs_problem *p, struct qs_error *err)
{
    /* The extra floats keep the arrays from falling on the same cache sets. */
    size_t count = qs_round_up(qs_problem_rows(p) * p->width, QS_ALIGNMENT) + 80;
    g_autofree float *arrays = qs_alloc(7 * count + qs_problem_rows(p), sizeof(float), err);
    g_autofree double *losses = g_new(double, qs_problem_rows(p));

    if (!arrays)
        return -1;
    if (!p->fit->iterations)
        p->fit->iterations = (int32_t)CLAMP(qs_problem_affords(p, tuning.budget),
                                            tuning.fewest_iterations, tuning.most_iterations);
    return learn(p,
                 &(struct state){arrays, arrays + count, arrays + 2 * count, arrays + 3 * count,
                                 arrays + 4 * count, arrays + 5 * count, arrays + 6 * count,
                                 arrays + 7 * count, .first_losses = losses},
                 err);
}
