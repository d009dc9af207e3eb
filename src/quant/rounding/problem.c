#include "quant/rounding/problem.h"

#include <cblas.h>

#include "base/memory.h"
#include "base/vector.h"
#include "ops/linear/linear.h"

constexpr int SPAN_ROWS = 60;      /* enough to pay for reading H */
constexpr int SPAN_WEIGHTS = 4096; /* enough to pay for a task */

size_t qs_problem_rows(const struct qs_problem *p)
{
    return p->groups * p->outputs;
}

double qs_problem_affords(const struct qs_problem *p, double budget)
{
    return (p->high_effort ? 8 : 1) * budget / ((double)p->fit->weight_count * (double)p->width);
}

int qs_problem_start(struct qs_problem *p, struct qs_error *err)
{
    size_t count = qs_problem_rows(p) * p->width;

    p->span = qs_level_of(qs_uneven(p->fit->format), p->fit->highest) -
              qs_level_of(qs_uneven(p->fit->format), p->fit->lowest);
    p->mean_x = g_new0(double, p->groups * p->width);
    p->levels = qs_alloc(count, sizeof(float), err);
    p->scales = qs_alloc(count, sizeof(float), err);
    p->lowest = qs_alloc(count, sizeof(float), err);
    return p->levels && p->scales && p->lowest ? 0 : -1;
}

int qs_quadratic_allocate(const struct qs_problem *p, struct qs_quadratic *form,
                          struct qs_error *err)
{
    form->hessian = qs_alloc(p->groups * p->width * p->width, sizeof(float), err);
    form->panels = qs_alloc(p->groups * p->width * p->width, sizeof(float), err);
    form->diagonal = g_new(float, p->groups * p->width);
    form->row_weights = g_new(double, qs_problem_rows(p));
    return form->hessian && form->panels ? 0 : -1;
}

static void release_form(struct qs_quadratic *form)
{
    g_free(form->hessian);
    g_free(form->panels);
    g_free(form->diagonal);
    g_free(form->row_weights);
    g_free(form->coupling);
}

void qs_problem_release(struct qs_problem *p)
{
    void *blocks[] = {p->levels,        p->scales,          p->lowest,       p->loss.target,
                      p->loss.factor,   p->loss.order,      p->loss.damping, p->mean_x,
                      p->loss.signal_x, p->loss.row_errors, p->delta,        p->gradient};

    for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++)
        g_free(blocks[i]);
    release_form(&p->loss.plain);
    release_form(&p->loss.weighted);
}

struct each {
    struct qs_problem *problem;
    qs_span_work *work;
    void *context;
};

static int work_on_span(void *context, struct qs_span span, struct qs_error *err)
{
    const struct each *each = context;

    return each->work(each->problem, span, each->context, err);
}

int qs_problem_each(struct qs_problem *p, qs_span_work *work, void *context,
                    struct qs_map_output results, struct qs_error *err)
{
    return qs_map_run(&(struct qs_map){qs_problem_rows(p),
                                       MAX(SPAN_ROWS, SPAN_WEIGHTS / p->width),
                                       work ? work_on_span : nullptr,
                                       &(struct each){p, work, context},
                                       {results},
                                       p->now},
                      p->job, err);
}

struct qs_map_output qs_problem_matrix(const struct qs_problem *p, float *matrix)
{
    return (struct qs_map_output){matrix, p->width * sizeof *matrix};
}

int qs_problem_report(struct qs_problem *p, double share, struct qs_error *err)
{
    p->now = qs_progress_between(&p->from, &p->to, share);
    return qs_job_report(p->job, &p->now, err);
}

void qs_problem_multiply(const struct qs_problem *p, const struct qs_quadratic *form,
                         struct qs_span span, const float *from, float *to)
{
    for (size_t row = span.first, end; row < span.end; row = end) {
        size_t group = row / p->outputs;

        end = MIN(span.end, (group + 1) * p->outputs);
        qs_panels_multiply(
            &(struct qs_product){.rows = end - row,
                                 .depth = p->width,
                                 .width = p->width,
                                 .a = from + (row - span.first) * p->width,
                                 .panels = form->panels + group * p->width * p->width,
                                 .c = to + (row - span.first) * p->width,
                                 .a_stride = p->width,
                                 .c_stride = p->width});
    }
}

QS_VECTORIZED void qs_problem_set_delta(struct qs_problem *p, struct qs_span span)
{
#pragma omp simd
    for (size_t i = span.first * p->width; i < span.end * p->width; i++)
        p->delta[i] = p->scales[i] * p->levels[i] - p->loss.target[i];
}

void qs_problem_evaluate(struct qs_problem *p, const struct qs_quadratic *form, struct qs_span span)
{
    qs_problem_set_delta(p, span);
    qs_problem_multiply(p, form, span, p->delta + span.first * p->width,
                        p->gradient + span.first * p->width);
}

QS_VECTORIZED static double dot(const float *a, const float *b, size_t count)
{
    double sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

double qs_dot(const float *a, const float *b, size_t count)
{
    return dot(a, b, count);
}

double qs_problem_loss(const struct qs_problem *p, size_t row)
{
    return dot(p->delta + row * p->width, p->gradient + row * p->width, p->width);
}

void qs_problem_keep_better(struct qs_problem *p, size_t row, const float *levels, double loss)
{
    qs_problem_set_delta(p, (struct qs_span){row, row + 1});
    if (loss < qs_problem_loss(p, row))
        memcpy(p->levels + row * p->width, levels, p->width * sizeof *levels);
}

int qs_problem_couple(struct qs_problem *p, qs_span_work *work, void *context, struct qs_error *err)
{
    float *plain = p->gradient;

    if (!p->loss.goal->coupling)
        return qs_problem_each(p, work, context, (struct qs_map_output){}, err);
    if (qs_problem_each(p, work, context, qs_problem_matrix(p, plain), err) < 0)
        return -1;
    for (size_t row = 0; row < qs_problem_rows(p); row += p->outputs)
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)p->outputs, (int)p->width,
                    (int)p->outputs, 1, p->loss.goal->coupling + row * p->outputs, (int)p->outputs,
                    plain + row * p->width, (int)p->width, 0, p->delta + row * p->width,
                    (int)p->width);
    p->gradient = p->delta;
    p->delta = plain;
    return 0;
}

int qs_problem_span_losses(struct qs_problem *p, struct qs_span span, void *context,
                           struct qs_error *)
{
    qs_problem_evaluate(p, p->loss.goal, span);
    for (size_t row = span.first; row < span.end; row++)
        ((double *)context)[row] = qs_problem_loss(p, row);
    return 0;
}

static int coupled_losses(struct qs_problem *p, struct qs_span span, void *context,
                          struct qs_error *)
{
    qs_problem_set_delta(p, span);
    for (size_t row = span.first; row < span.end; row++)
        ((double *)context)[row] = qs_problem_loss(p, row);
    return 0;
}

int qs_problem_total_loss(struct qs_problem *p, double *loss, struct qs_error *err)
{
    g_autofree double *losses = g_new(double, qs_problem_rows(p));

    if (qs_problem_couple(p, qs_problem_span_losses, losses, err) < 0 ||
        qs_problem_each(p, p->loss.goal->coupling ? coupled_losses : nullptr, losses,
                        (struct qs_map_output){losses, sizeof *losses}, err) < 0)
        return -1;
    *loss = 0;
    for (size_t row = 0; row < qs_problem_rows(p); row++)
        *loss += p->loss.goal->row_weights[row] * losses[row];
    return 0;
}

/* The error is e = (s q - W) x - r, less its mean. */
QS_VECTORIZED static struct qs_error_sums row_error(const struct qs_problem *p, size_t row)
{
    const struct qs_row_errors *sums = &p->loss.row_errors[row];
    size_t group = row / p->outputs;
    const float *damping = p->loss.damping + group * p->width;
    size_t first = row * p->width;
    double penalty = 0;
    double cross = 0;

#pragma omp simd reduction(+ : penalty, cross)
    for (size_t k = 0; k < p->width; k++) {
        double change = p->scales[first + k] * p->levels[first + k] - p->weights[first + k];

        penalty += damping[k] * change * change;
        cross += p->loss.signal_x[first + k] * change;
    }
    return (struct qs_error_sums){
        .signal = sums->signal + sums->mean_t * sums->mean_t,
        .cross = cross - sums->cross,
        .noise = MAX(
            sums->least + p->loss.plain.row_weights[row] * (qs_problem_loss(p, row) - penalty), 0),
    };
}

static int sum_errors(struct qs_problem *p, struct qs_span span, void *context, struct qs_error *)
{
    struct qs_error_sums *sums = context;

    qs_problem_evaluate(p, &p->loss.plain, span);
    for (size_t row = span.first; row < span.end; row++)
        sums[row] = row_error(p, row);
    return 0;
}

int qs_problem_accuracy(struct qs_problem *p, struct qs_accuracy *accuracy, struct qs_error *err)
{
    g_autofree struct qs_error_sums *sums = g_new(struct qs_error_sums, qs_problem_rows(p));

    if (qs_problem_each(p, sum_errors, sums, (struct qs_map_output){sums, sizeof *sums}, err) < 0)
        return -1;
    *accuracy = qs_accuracy_of(sums, qs_problem_rows(p));
    return 0;
}
