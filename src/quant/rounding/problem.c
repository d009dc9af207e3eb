#include "quant/rounding/problem.h"

#include "base/memory.h"
#include "base/vector.h"
#include "ops/linear/linear.h"

#define SPAN_ROWS 60      /* enough to pay for reading H */
#define SPAN_WEIGHTS 2048 /* enough to pay for a task */

const struct qs_rounding qs_roundings[] = {
    {"adaround", "Learn for each weight whether it rounds up or down", qs_solve_adaround},
    {"nearest", "Round each weight to its nearest code", NULL},
    {"gptq", "Round in turn, passing each error on to the weights still open", qs_solve_gptq},
    {0},
};

size_t qs_problem_rows(const struct qs_problem *p)
{
    return p->groups * p->outputs;
}

int qs_problem_start(struct qs_problem *p, struct qs_error *err)
{
    size_t count = qs_problem_rows(p) * p->width;

    p->span = (float)(p->fit->highest - p->fit->lowest);
    p->levels = qs_alloc(count, sizeof(float), err);
    p->steps = qs_alloc(count, sizeof(float), err);
    p->lowest = qs_alloc(count, sizeof(float), err);
    return p->levels && p->steps && p->lowest ? 0 : -1;
}

void qs_problem_release(struct qs_problem *p)
{
    void *blocks[] = {p->levels,   p->steps,       p->lowest,   p->target,  p->hessian, p->panels,
                      p->factor,   p->order,       p->diagonal, p->damping, p->scale,   p->mean_x,
                      p->signal_x, p->row_moments, p->delta,    p->gradient};

    for (size_t i = 0; i < G_N_ELEMENTS(blocks); i++)
        g_free(blocks[i]);
}

struct qs_span qs_problem_own(const struct qs_problem *p)
{
    struct qs_share share = qs_cluster_share(qs_problem_rows(p));

    return (struct qs_span){share.first, share.end};
}

struct each {
    struct qs_problem *problem;
    struct qs_span own;
    size_t rows; /* in a span */
    qs_span_work *work;
    void *context;
};

static int work_on_span(void *context, int thread, size_t task, struct qs_error *err)
{
    const struct each *each = context;
    size_t first = each->own.first + task * each->rows;
    struct qs_span span = {first, MIN(first + each->rows, each->own.end)};

    (void)thread;
    return each->work(each->problem, span, each->context, err);
}

int qs_problem_each(struct qs_problem *p, qs_span_work *work, void *context, struct qs_error *err)
{
    struct qs_span own = qs_problem_own(p);
    size_t rows = own.end - own.first;
    size_t most = MAX(SPAN_ROWS, SPAN_WEIGHTS / p->width);
    /* An even number of spans, so that two threads finish together. */
    size_t spans = rows * p->width < SPAN_WEIGHTS ? 1 : qs_round_up(qs_divide_up(rows, most), 2);
    struct each each = {p, own, MAX(qs_divide_up(rows, spans), 1), work, context};

    return qs_job_run(p->job,
                      &(struct qs_tasks){.count = qs_divide_up(rows, each.rows),
                                         .work = work_on_span,
                                         .context = &each},
                      err);
}

int qs_problem_report(const struct qs_problem *p, double share, struct qs_error *err)
{
    struct qs_progress now = qs_progress_between(&p->from, &p->to, share);

    return qs_job_report(p->job, &now, err);
}

void qs_problem_multiply(const struct qs_problem *p, struct qs_span span, const float *from,
                         float *to)
{
    for (size_t row = span.first, end; row < span.end; row = end) {
        size_t group = row / p->outputs;

        end = MIN(span.end, (group + 1) * p->outputs);
        qs_panels_multiply(&(struct qs_product){.rows = end - row,
                                                .depth = p->width,
                                                .width = p->width,
                                                .a = from + row * p->width,
                                                .panels = p->panels + group * p->width * p->width,
                                                .c = to + row * p->width,
                                                .a_stride = p->width,
                                                .c_stride = p->width});
    }
}

QS_VECTORIZED static void set_delta(struct qs_problem *p, struct qs_span span)
{
#pragma omp simd
    for (size_t i = span.first * p->width; i < span.end * p->width; i++)
        p->delta[i] = p->steps[i] * p->levels[i] - p->target[i];
}

void qs_problem_evaluate(struct qs_problem *p, struct qs_span span)
{
    set_delta(p, span);
    qs_problem_multiply(p, span, p->delta, p->gradient);
}

QS_VECTORIZED static double dot(const float *a, const float *b, size_t count)
{
    double sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += (double)a[i] * b[i];
    return sum;
}

double qs_problem_loss(const struct qs_problem *p, size_t row)
{
    return dot(p->delta + row * p->width, p->gradient + row * p->width, p->width);
}

/* The error is e = (s q - W) x - r, less its mean. */
QS_VECTORIZED static struct qs_error_sums row_error(const struct qs_problem *p, size_t row)
{
    const struct qs_row_moments *moments = &p->row_moments[row];
    size_t group = row / p->outputs;
    const float *damping = p->damping + group * p->width;
    size_t first = row * p->width;
    double penalty = 0;
    double cross = 0;

#pragma omp simd reduction(+ : penalty, cross)
    for (size_t k = 0; k < p->width; k++) {
        double change = p->steps[first + k] * p->levels[first + k] - p->weights[first + k];

        penalty += damping[k] * change * change;
        cross += p->signal_x[first + k] * change;
    }
    return (struct qs_error_sums){
        .signal = moments->signal + moments->mean_t * moments->mean_t,
        .cross = cross - moments->cross,
        .noise = MAX(moments->least + p->scale[group] * (qs_problem_loss(p, row) - penalty), 0),
    };
}

static int sum_errors(struct qs_problem *p, struct qs_span span, void *context,
                      struct qs_error *err)
{
    struct qs_error_sums *sums = context;

    (void)err;
    qs_problem_evaluate(p, span);
    for (size_t row = span.first; row < span.end; row++)
        sums[row] = row_error(p, row);
    return 0;
}

int qs_problem_accuracy(struct qs_problem *p, struct qs_accuracy *accuracy, struct qs_error *err)
{
    g_autofree struct qs_error_sums *sums = g_new(struct qs_error_sums, qs_problem_rows(p));

    if (qs_problem_each(p, sum_errors, sums, err) < 0 ||
        qs_cluster_gather(sums, qs_problem_rows(p), sizeof *sums, err) < 0)
        return -1;
    *accuracy = qs_accuracy_of(sums, qs_problem_rows(p));
    return 0;
}
