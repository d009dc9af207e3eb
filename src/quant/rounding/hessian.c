/* From the sums to the Hessian H, its Cholesky factor and the target weights. */
#include <cblas.h>
#include <lapacke.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "ops/linear/linear.h"
#include "quant/rounding/problem.h"

/* Damping pulls the weights towards the float ones. Tuned on ResNet-20 and the demo. */
static const struct {
    double shared; /* of the mean variance: it covers inputs that the samples never moved */
    double
        sampling; /* of each input's own variance, times inputs over tokens: against overfitting */
    int tries;    /* each with ten times as much, while H is not positive */
} damping_tuning = {.shared = 0.001, .sampling = 1.5, .tries = 4};

struct setup {
    struct qs_problem *problem;
    const struct qs_hessian_sums *sums;
    double count;
    bool free_bias;
};

static double covariance(const struct setup *s, size_t group, size_t i, size_t k)
{
    size_t width = s->problem->width;
    const double *mean = s->problem->mean_x + group * width;

    return s->sums->xx[(group * width + i) * width + k] / s->count - mean[i] * mean[k];
}

static gint by_variance(gconstpointer a, gconstpointer b, gpointer diagonal)
{
    float left = ((const float *)diagonal)[*(const int *)a];
    float right = ((const float *)diagonal)[*(const int *)b];

    return left != right ? (left > right) - (left < right) : *(const int *)a - *(const int *)b;
}

static void fill_hessian(const struct setup *s, size_t group)
{
    struct qs_problem *p = s->problem;
    size_t width = p->width;
    float *hessian = p->loss.plain.hessian + group * width * width;
    const double *mean = p->mean_x + group * width;
    const size_t tile = 32;
    double scale = 0;

    for (size_t k = 0; k < width; k++)
        scale += (MAX(covariance(s, group, k, k), 0) + 1e-9 * mean[k] * mean[k]) / (double)width;
    scale = scale > 1e-30 ? scale : 1;
    for (size_t row = group * p->outputs; row < (group + 1) * p->outputs; row++)
        p->loss.plain.row_weights[row] = scale;
    for (size_t i = 0; i < width; i++)
        for (size_t k = 0; k <= i; k++)
            hessian[i * width + k] = (float)(covariance(s, group, i, k) * (1 / scale));
    for (size_t first = 0; first < width; first += tile)
        for (size_t k = 0; k < MIN(first + tile, width); k++)
            for (size_t i = MAX(first, k + 1); i < MIN(first + tile, width); i++)
                hessian[k * width + i] = hessian[i * width + k];
}

bool qs_problem_factorise(struct qs_problem *p, const struct qs_quadratic *form, size_t group)
{
    size_t width = p->width;
    const float *hessian = form->hessian + group * width * width;
    float *factor = p->loss.factor + group * width * width;
    const int *order = p->loss.order + group * width;

    for (size_t i = 0; i < width; i++)
        for (size_t k = 0; k <= i; k++)
            factor[i * width + k] = hessian[(size_t)order[i] * width + (size_t)order[k]];
    /* The upper triangle by columns is the lower by rows, and needs no transposed copy. */
    return LAPACKE_spotrf_work(LAPACK_COL_MAJOR, 'U', (int)width, factor, (int)width) == 0;
}

static int prepare_group(void *context, int, size_t group, struct qs_error *err)
{
    const struct setup *s = context;
    struct qs_problem *p = s->problem;
    size_t width = p->width;
    float *hessian = p->loss.plain.hessian + group * width * width;
    float *diagonal = p->loss.plain.diagonal + group * width;
    float *damping = p->loss.damping + group * width;
    int *order = p->loss.order + group * width;
    double sampling = damping_tuning.sampling * MIN((double)width / s->count, 10) + 1e-5;
    double doubt = 8 / s->count; /* a variance from few tokens may be small by chance */
    g_autofree float *variance = g_new(float, width);

    fill_hessian(s, group);
    for (size_t k = 0; k < width; k++) {
        variance[k] = hessian[k * width + k];
        order[k] = (int)k;
    }
    g_qsort_with_data(order, (int)width, sizeof *order, by_variance, variance);
    /* Rounding can leave a singular H just short of positive; more damping cures that. */
    for (int tries = 0; tries < damping_tuning.tries; tries++) {
        for (size_t k = 0; k < width; k++) {
            damping[k] = (float)(pow(10, tries) *
                                 (damping_tuning.shared + sampling * (fabsf(variance[k]) + doubt)));
            hessian[k * width + k] = diagonal[k] = variance[k] + damping[k];
        }
        if (qs_problem_factorise(p, &p->loss.plain, group)) {
            qs_panels_pack(p->loss.plain.panels + group * width * width, hessian, width, width,
                           width, 1);
            return 0;
        }
    }
    return qs_error_set(err, "the Hessian of its inputs cannot be factorised");
}

/* Gives cov(r, x) in the scaled units of H. */
static void describe_row(const struct setup *s, size_t row, float *residual_x)
{
    struct qs_problem *p = s->problem;
    const struct qs_hessian_sums *m = s->sums;
    size_t first = row / p->outputs * p->width;
    double mean_t = s->free_bias ? m->t[row] / s->count : 0;
    double mean_r = s->free_bias ? m->r[row] / s->count : 0;
    double scale = p->loss.plain.row_weights[row];

    p->loss.row_errors[row] = (struct qs_row_errors){
        .signal = m->tt[row] / s->count - mean_t * mean_t,
        .cross = m->tr[row] / s->count - mean_t * mean_r,
        .least = m->rr[row] / s->count - mean_r * mean_r,
        .mean_t = mean_t,
        .mean_r = mean_r,
    };
    for (size_t k = 0, i = row * p->width; k < p->width; k++, i++) {
        double error_x = m->rx[i] / s->count - mean_r * p->mean_x[first + k];

        /* signal_x arrives as W times the damped H. */
        p->loss.signal_x[i] =
            (float)(scale * (p->loss.signal_x[i] - p->loss.damping[first + k] * p->weights[i]) +
                    error_x);
        residual_x[k] = (float)(p->repair * error_x / scale);
    }
}

/* W* = W + repair * cov(r, x) H^-1 */
static int solve_targets(struct qs_problem *p, struct qs_span span, void *context,
                         struct qs_error *err)
{
    size_t width = p->width;
    size_t count = (span.end - span.first) * width;
    g_autofree float *residual_x = qs_alloc(count, sizeof(float), err);
    g_autofree float *changes = qs_alloc(count, sizeof(float), err); /* in the factor's order */

    if (!residual_x || !changes)
        return -1;
    qs_problem_multiply(p, &p->loss.plain, span, p->weights + span.first * width,
                        p->loss.signal_x + span.first * width);
    for (size_t row = span.first, at = 0; row < span.end; row++, at += width) {
        const int *order = p->loss.order + row / p->outputs * width;

        describe_row(context, row, residual_x + at);
        for (size_t k = 0; k < width; k++)
            changes[at + k] = residual_x[at + (size_t)order[k]];
    }
    for (size_t row = span.first, end; row < span.end; row = end) {
        size_t group = row / p->outputs;

        end = MIN(span.end, (group + 1) * p->outputs);
        for (int pass = 0; pass < 2; pass++)
            cblas_strsm(CblasRowMajor, CblasRight, CblasLower, pass ? CblasNoTrans : CblasTrans,
                        CblasNonUnit, (int)(end - row), (int)width, 1,
                        p->loss.factor + group * width * width, (int)width,
                        changes + (row - span.first) * width, (int)width);
    }
    for (size_t row = span.first, at = 0; row < span.end; row++, at += width) {
        const int *order = p->loss.order + row / p->outputs * width;

        for (size_t k = 0; k < width; k++) {
            size_t i = row * width + (size_t)order[k];

            p->loss.target[i] = p->weights[i] + changes[at + k];
            p->loss.row_errors[row].least -= p->loss.plain.row_weights[row] * changes[at + k] *
                                             residual_x[at + (size_t)order[k]];
        }
    }
    return 0;
}

static int allocate(struct qs_problem *p, struct qs_error *err)
{
    size_t inputs = p->groups * p->width;
    float **matrices[] = {&p->loss.target, &p->loss.signal_x, &p->delta, &p->gradient};

    p->loss.goal = &p->loss.plain;
    p->loss.order = g_new(int, inputs);
    p->loss.damping = g_new(float, inputs);
    p->loss.row_errors = g_new(struct qs_row_errors, qs_problem_rows(p));
    for (size_t i = 0; i < G_N_ELEMENTS(matrices); i++) {
        *matrices[i] = qs_alloc(qs_problem_rows(p) * p->width, sizeof(float), err);
        if (!*matrices[i])
            return -1;
    }
    p->loss.factor = qs_alloc(inputs * p->width, sizeof(float), err);
    return p->loss.factor ? qs_quadratic_allocate(p, &p->loss.plain, err) : -1;
}

int qs_problem_take_sums(struct qs_problem *p, const struct qs_hessian_sums *sums, bool free_bias,
                         struct qs_error *err)
{
    struct setup setup = {p, sums, MAX(*sums->count, 1), free_bias};

    if (allocate(p, err) < 0)
        return -1;
    for (size_t i = 0; free_bias && i < p->groups * p->width; i++)
        p->mean_x[i] = sums->x[i] / setup.count;
    if (qs_job_run(p->job,
                   &(struct qs_tasks){.count = p->groups, .work = prepare_group, .context = &setup},
                   err) < 0)
        return -1;
    if (qs_problem_each(p, solve_targets, &setup, qs_problem_matrix(p, p->loss.target), err) < 0)
        return -1;
    return qs_problem_each(p, nullptr, nullptr,
                           (struct qs_map_output){p->loss.row_errors, sizeof *p->loss.row_errors},
                           err);
}
