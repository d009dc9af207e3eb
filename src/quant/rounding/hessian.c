/* From the moments to H, its Cholesky factor and the target weights. */
#include <cblas.h>
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "ops/linear/linear.h"
#include "quant/rounding/problem.h"

/* Damping pulls the weights towards the float ones. A share of the mean variance covers inputs
 * that the samples never moved; a share of each input's own variance, growing as tokens become
 * few beside inputs, keeps the fit from learning the samples by heart. */
constexpr double SHARED_DAMPING = 0.001;
constexpr double SAMPLING_DAMPING = 1.5;
constexpr int TRIES = 4;

/* LAPACK, which comes with OpenBLAS but has no header there. */
void spotrf_(const char *triangle, const int *order, float *matrix, const int *stride, int *info,
             size_t triangle_length);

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
    float *hessian = p->plain.hessian + group * width * width;
    const double *mean = p->mean_x + group * width;
    const size_t tile = 32;
    double scale = 0;

    for (size_t k = 0; k < width; k++)
        scale += (MAX(covariance(s, group, k, k), 0) + 1e-9 * mean[k] * mean[k]) / (double)width;
    scale = scale > 1e-30 ? scale : 1;
    for (size_t row = group * p->outputs; row < (group + 1) * p->outputs; row++)
        p->plain.row_weights[row] = scale;
    for (size_t i = 0; i < width; i++)
        for (size_t k = 0; k <= i; k++)
            hessian[i * width + k] = (float)(covariance(s, group, i, k) * (1 / scale));
    for (size_t first = 0; first < width; first += tile)
        for (size_t k = 0; k < MIN(first + tile, width); k++)
            for (size_t i = MAX(first, k + 1); i < MIN(first + tile, width); i++)
                hessian[k * width + i] = hessian[i * width + k];
}

bool qs_problem_factorise(struct qs_problem *p, const struct qs_quadratic *metric, size_t group)
{
    size_t width = p->width;
    const float *hessian = metric->hessian + group * width * width;
    float *factor = p->factor + group * width * width;
    const int *order = p->order + group * width;
    int size = (int)width;
    int info = 0;

    for (size_t i = 0; i < width; i++)
        for (size_t k = 0; k <= i; k++)
            factor[i * width + k] = hessian[(size_t)order[i] * width + (size_t)order[k]];
    spotrf_("U", &size, factor, &size, &info, 1); /* Fortran's upper triangle is C's lower */
    return info == 0;
}

static int prepare_group(void *context, int, size_t group, struct qs_error *err)
{
    const struct setup *s = context;
    struct qs_problem *p = s->problem;
    size_t width = p->width;
    float *hessian = p->plain.hessian + group * width * width;
    float *diagonal = p->plain.diagonal + group * width;
    float *damping = p->damping + group * width;
    int *order = p->order + group * width;
    double sampling = SAMPLING_DAMPING * MIN((double)width / s->count, 10) + 1e-5;
    double doubt = 8 / s->count; /* a variance from few tokens may be small by chance */
    g_autofree float *variance = g_new(float, width);

    fill_hessian(s, group);
    for (size_t k = 0; k < width; k++) {
        variance[k] = hessian[k * width + k];
        order[k] = (int)k;
    }
    g_qsort_with_data(order, (int)width, sizeof *order, by_variance, variance);
    /* Rounding can leave a singular H just short of positive; more damping cures that. */
    for (int tries = 0; tries < TRIES; tries++) {
        for (size_t k = 0; k < width; k++) {
            damping[k] = (float)(pow(10, tries) *
                                 (SHARED_DAMPING + sampling * (fabsf(variance[k]) + doubt)));
            hessian[k * width + k] = diagonal[k] = variance[k] + damping[k];
        }
        if (qs_problem_factorise(p, &p->plain, group)) {
            qs_panels_pack(p->plain.panels + group * width * width, hessian, width, width, width,
                           1);
            return 0;
        }
    }
    return qs_error_set(err, "the covariance of its inputs cannot be factorised");
}

static void describe_row(const struct setup *s, size_t row)
{
    struct qs_problem *p = s->problem;
    const struct qs_hessian_sums *m = s->sums;
    size_t first = row / p->outputs * p->width;
    double mean_t = s->free_bias ? m->t[row] / s->count : 0;
    double mean_r = s->free_bias ? m->r[row] / s->count : 0;
    double scale = p->plain.row_weights[row];

    p->row_errors[row] = (struct qs_row_errors){
        .signal = m->tt[row] / s->count - mean_t * mean_t,
        .cross = m->tr[row] / s->count - mean_t * mean_r,
        .least = m->rr[row] / s->count - mean_r * mean_r,
        .mean_t = mean_t,
        .mean_r = mean_r,
    };
    for (size_t k = 0, i = row * p->width; k < p->width; k++, i++) {
        double error_x = m->rx[i] / s->count - mean_r * p->mean_x[first + k];

        /* signal_x arrives as W times the damped H. */
        p->signal_x[i] =
            (float)(scale * (p->signal_x[i] - p->damping[first + k] * p->weights[i]) + error_x);
        p->gradient[i] = (float)(error_x / scale);
    }
}

/* W* = W + cov(r, x) H^-1 */
static int solve_targets(struct qs_problem *p, struct qs_span span, void *context,
                         struct qs_error *)
{
    size_t width = p->width;

    qs_problem_multiply(p, &p->plain, span, p->weights, p->signal_x);
    for (size_t row = span.first; row < span.end; row++) {
        const int *order = p->order + row / p->outputs * width;

        describe_row(context, row);
        for (size_t k = 0; k < width; k++)
            p->delta[row * width + k] = p->gradient[row * width + (size_t)order[k]];
    }
    for (size_t row = span.first, end; row < span.end; row = end) {
        size_t group = row / p->outputs;

        end = MIN(span.end, (group + 1) * p->outputs);
        for (int pass = 0; pass < 2; pass++)
            cblas_strsm(CblasRowMajor, CblasRight, CblasLower, pass ? CblasNoTrans : CblasTrans,
                        CblasNonUnit, (int)(end - row), (int)width, 1,
                        p->factor + group * width * width, (int)width, p->delta + row * width,
                        (int)width);
    }
    for (size_t row = span.first; row < span.end; row++) {
        const int *order = p->order + row / p->outputs * width;

        for (size_t k = 0; k < width; k++) {
            size_t i = row * width + (size_t)order[k];
            float change = p->delta[row * width + k];

            p->target[i] = p->weights[i] + change;
            p->row_errors[row].least -= p->plain.row_weights[row] * change * p->gradient[i];
        }
    }
    return 0;
}

static int allocate(struct qs_problem *p, struct qs_error *err)
{
    size_t inputs = p->groups * p->width;
    float **matrices[] = {&p->target, &p->signal_x, &p->delta, &p->gradient};

    p->goal = &p->plain;
    p->order = g_new(int, inputs);
    p->damping = g_new(float, inputs);
    p->mean_x = g_new0(double, inputs);
    p->row_errors = g_new(struct qs_row_errors, qs_problem_rows(p));
    for (size_t i = 0; i < G_N_ELEMENTS(matrices); i++) {
        *matrices[i] = qs_alloc(qs_problem_rows(p) * p->width, sizeof(float), err);
        if (!*matrices[i])
            return -1;
    }
    p->factor = qs_alloc(inputs * p->width, sizeof(float), err);
    return p->factor ? qs_quadratic_allocate(p, &p->plain, err) : -1;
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
    if (qs_problem_each(p, solve_targets, &setup, err) < 0 ||
        qs_cluster_gather(p->row_errors, qs_problem_rows(p), sizeof *p->row_errors, err) < 0)
        return -1;
    return qs_cluster_gather(p->target, qs_problem_rows(p), p->width * sizeof *p->target, err);
}
