#include "quant/rounding/sums.h"

#include <cblas.h>

#include "base/memory.h"
#include "base/vector.h"
#include "ops/linear/linear.h"
#include "quant/histogram.h"

constexpr size_t BUFFER_FLOATS = (size_t)96
                                 << 10; /* of inputs, so that they stay in the second-level cache */
constexpr int ROW_SUMS = 5;             /* t, r, tt, tr and rr */

constexpr size_t MOST_WAITING = 1024;
constexpr size_t RANKED = 64;
constexpr float FAR_BEYOND = 3; /* times the upper quartile of so many tokens' errors */

struct qs_collector {
    size_t groups, outputs, width;
    const float *bias;
    float *panels; /* the weights */
    size_t capacity, waiting;
    float *inputs, *targets, *errors;

    /* Inputs are summed less `shift`, their mean in the task's first rows, which keeps the digits
     * of an input that varies little around a large value. */
    size_t count;
    float *shift, *x, *xx, *rx;
    double *row_sums; /* [ROW_SUMS][rows] */
};

struct qs_hessian_sums *qs_hessian_sums_new(const struct qs_rows *rows, struct qs_error *err)
{
    size_t width = qs_rows_width(rows);
    size_t row_count = qs_rows_count(rows);
    size_t inputs = rows->groups * width;
    size_t count = 1 + inputs + inputs * width + row_count * (width + ROW_SUMS);
    double *all = qs_alloc_zeroed(count, sizeof *all, err);

    if (!all)
        return nullptr;
    struct qs_hessian_sums *m = g_new(struct qs_hessian_sums, 1);
    *m = (struct qs_hessian_sums){rows->groups, rows->outputs, width,       all,
                                  count,        .count = all,  .x = all + 1};
    m->xx = m->x + inputs;
    m->rx = m->xx + inputs * width;
    m->t = m->rx + row_count * width;
    m->r = m->t + row_count;
    m->tt = m->r + row_count;
    m->tr = m->tt + row_count;
    m->rr = m->tr + row_count;
    return m;
}

void qs_hessian_sums_free(struct qs_hessian_sums *sums)
{
    if (sums)
        g_free(sums->all);
    g_free(sums);
}

struct qs_collector *qs_collector_new(const struct qs_rows *rows, const float *weights,
                                      const float *bias, struct qs_error *err)
{
    struct qs_collector *c = g_new(struct qs_collector, 1);
    size_t width = qs_rows_width(rows);
    size_t row_count = qs_rows_count(rows);
    size_t inputs = rows->groups * width;
    /* Each flush reads and writes all of xx, so a large one needs more rows to pay for it. */
    size_t capacity = CLAMP(BUFFER_FLOATS / inputs,
                            width > 1024 ? 768
                            : width > 64 ? 256
                                         : 64,
                            MOST_WAITING);

    *c = (struct qs_collector){
        .groups = rows->groups,
        .outputs = rows->outputs,
        .width = width,
        .bias = bias,
        .panels = qs_alloc(row_count * width, sizeof(float), err),
        .capacity = capacity,
        .inputs = qs_alloc(capacity * inputs, sizeof(float), err),
        .targets = qs_alloc(capacity * row_count, sizeof(float), err),
        .errors = qs_alloc(capacity * row_count, sizeof(float), err),
        .shift = g_new(float, inputs),
        .x = g_new(float, inputs),
        .xx = qs_alloc(inputs * width, sizeof(float), err),
        .rx = qs_alloc(row_count * width, sizeof(float), err),
        .row_sums = g_new0(double, ROW_SUMS *row_count),
    };
    if (!c->panels || !c->inputs || !c->targets || !c->errors || !c->xx || !c->rx) {
        qs_collector_free(c);
        return nullptr;
    }
    for (size_t at = 0; at < row_count * width; at += c->outputs * width)
        qs_panels_pack(c->panels + at, weights + at, width, c->outputs, 1, width);
    return c;
}

void qs_collector_free(struct qs_collector *c)
{
    if (!c)
        return;
    g_free(c->panels);
    g_free(c->inputs);
    g_free(c->targets);
    g_free(c->errors);
    g_free(c->shift);
    g_free(c->x);
    g_free(c->xx);
    g_free(c->rx);
    g_free(c->row_sums);
    g_free(c);
}

struct qs_tokens qs_collector_room(struct qs_collector *c)
{
    if (c->waiting == c->capacity)
        qs_collector_flush(c);
    return (struct qs_tokens){c->inputs + c->waiting * c->groups * c->width,
                              c->targets + c->waiting * c->groups * c->outputs,
                              c->capacity - c->waiting};
}

/* Squares of larger values would overflow the sums. */
static bool are_tame(const float *values, size_t count)
{
    return qs_peak_bits(values, count) < qs_float_bits(1e15F);
}

void qs_collector_add(struct qs_collector *c, size_t count)
{
    size_t inputs = c->groups * c->width;
    size_t rows = c->groups * c->outputs;
    size_t first = c->waiting;

    if (are_tame(c->inputs + first * inputs, count * inputs) &&
        are_tame(c->targets + first * rows, count * rows)) {
        c->waiting += count;
        return;
    }
    for (size_t i = first; i < first + count; i++) {
        if (are_tame(c->inputs + i * inputs, inputs) && are_tame(c->targets + i * rows, rows)) {
            memmove(c->inputs + c->waiting * inputs, c->inputs + i * inputs,
                    inputs * sizeof(float));
            memmove(c->targets + c->waiting * rows, c->targets + i * rows, rows * sizeof(float));
            c->waiting++;
        }
    }
}

static int by_size(const void *a, const void *b)
{
    return (*(const float *)a > *(const float *)b) - (*(const float *)a < *(const float *)b);
}

/* Turns `errors` from W x + b into r. A few tokens whose error is far beyond the others' would
 * decide the least squares, and no weights can mend it: where quantization moves one of a
 * transformer's massive activations to another token, say. So their errors are cut back. */
QS_VECTORIZED static void find_errors(struct qs_collector *c)
{
    size_t rows = c->groups * c->outputs;
    float sizes[MOST_WAITING];
    float sorted[RANKED];

    for (size_t i = 0; i < c->waiting; i++) {
        float *restrict errors = c->errors + i * rows;
        float sum = 0;

#pragma omp simd reduction(+ : sum)
        for (size_t row = 0; row < rows; row++) {
            errors[row] = c->targets[i * rows + row] - errors[row];
            sum += errors[row] * errors[row];
        }
        sizes[i] = sqrtf(sum);
    }
    size_t count = MIN(c->waiting, RANKED);
    for (size_t i = 0; i < count; i++)
        sorted[i] = sizes[i * c->waiting / count];
    qsort(sorted, count, sizeof *sorted, by_size);
    float limit = FAR_BEYOND * sorted[count * 3 / 4];
    for (size_t i = 0; limit > 0 && i < c->waiting; i++) {
        if (sizes[i] <= limit)
            continue;
        float cut = 1 - limit / sizes[i];
        for (size_t at = i * rows; at < (i + 1) * rows; at++) {
            c->targets[at] -= cut * c->errors[at];
            c->errors[at] -= cut * c->errors[at];
        }
    }
}

/* Sums r and t. */
QS_VECTORIZED static void sum_errors(struct qs_collector *c)
{
    size_t rows = c->groups * c->outputs;
    double *sums = c->row_sums;

    for (size_t i = 0; i < c->waiting; i++) {
        const float *targets = c->targets + i * rows;
        const float *errors = c->errors + i * rows;

#pragma omp simd
        for (size_t row = 0; row < rows; row++) {
            double t = targets[row];
            double r = errors[row];

            sums[row] += t;
            sums[rows + row] += r;
            sums[2 * rows + row] += t * t;
            sums[3 * rows + row] += t * r;
            sums[4 * rows + row] += r * r;
        }
    }
}

QS_VECTORIZED static void shift_inputs(struct qs_collector *c)
{
    size_t inputs = c->groups * c->width;
    float *restrict shift = c->shift;
    float *restrict sum = c->x;

    if (!c->count) {
        size_t sampled = MIN(c->waiting, 64);

        memset(shift, 0, inputs * sizeof *shift);
        memset(sum, 0, inputs * sizeof *sum);
        for (size_t i = 0; i < sampled; i++)
            for (size_t k = 0; k < inputs; k++)
                shift[k] += c->inputs[i * c->waiting / sampled * inputs + k] / (float)sampled;
    }
    for (size_t i = 0; i < c->waiting; i++) {
        float *restrict x = c->inputs + i * inputs;

        for (size_t k = 0; k < inputs; k++) {
            x[k] -= shift[k];
            sum[k] += x[k];
        }
    }
}

void qs_collector_flush(struct qs_collector *c)
{
    size_t rows = c->groups * c->outputs;
    int width = (int)c->width;
    int stride = (int)(c->groups * c->width);
    float keep = c->count ? 1 : 0;

    if (!c->waiting)
        return;
    qs_fill_rows(c->errors, c->waiting, c->bias, rows);
    for (size_t group = 0; group < c->groups; group++)
        qs_panels_multiply(&(struct qs_product){.rows = c->waiting,
                                                .depth = c->width,
                                                .width = c->outputs,
                                                .a = c->inputs + group * c->width,
                                                .panels = c->panels + group * c->outputs * c->width,
                                                .c = c->errors + group * c->outputs,
                                                .a_stride = (size_t)stride,
                                                .c_stride = rows,
                                                .accumulate = true});
    find_errors(c);
    sum_errors(c);
    shift_inputs(c);
    for (size_t group = 0; group < c->groups; group++) {
        const float *x = c->inputs + group * c->width;

        cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, width, (int)c->waiting, 1, x, stride,
                    keep, c->xx + group * c->width * c->width, width);
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)c->outputs, width,
                    (int)c->waiting, 1, c->errors + group * c->outputs, (int)rows, x, stride, keep,
                    c->rx + group * c->outputs * c->width, width);
    }
    c->count += c->waiting;
    c->waiting = 0;
}

/* to += sums + a * u + b * v */
QS_VECTORIZED static void add_line(double *to, const float *sums, size_t count, double a,
                                   const float *u, double b, const float *v)
{
    for (size_t k = 0; k < count; k++)
        to[k] += sums[k] + a * u[k] + b * v[k];
}

void qs_collector_merge(struct qs_collector *c, struct qs_hessian_sums *sums)
{
    size_t width = c->width;
    size_t rows = c->groups * c->outputs;

    if (!c->count)
        return;
    /* Undo the shift s: the sum of x_i x_k is that of the shifted values, plus s_i times the sum of
     * shifted x_k, plus s_k times the whole sum of x_i. */
    for (size_t i = 0; i < c->groups * width; i++) {
        size_t first = i / width * width;
        double sum = c->x[i] + (double)c->count * c->shift[i];

        add_line(sums->xx + i * width, c->xx + i * width, i - first + 1, c->shift[i], c->x + first,
                 sum, c->shift + first);
        sums->x[i] += sum;
    }
    for (size_t row = 0; row < rows; row++) {
        const float *shift = c->shift + row / c->outputs * width;

        add_line(sums->rx + row * width, c->rx + row * width, width, c->row_sums[rows + row], shift,
                 0, shift);
    }
    for (size_t i = 0; i < ROW_SUMS * rows; i++)
        sums->t[i] += c->row_sums[i];
    *sums->count += (double)c->count;
    memset(c->row_sums, 0, ROW_SUMS * rows * sizeof *c->row_sums);
    c->count = 0;
}
