/* GPTQ (Frantar et al., 2022), in the form that needs no inverse. With H = L L^T the loss is a sum
 * of squares, the k-th of which holds only inputs k and up. So going down from the input of most
 * variance, each weight is rounded to cancel its square, given the errors made so far. */
#include <cblas.h>

#include "base/memory.h"
#include "base/vector.h"
#include "quant/rounding/problem.h"

constexpr int BLOCK = 64;

/* Rounds inputs [first, end) of a row. Its errors, and the sums that they pass on, are in the
 * factor's order. */
QS_VECTORIZED static void round_block(struct qs_problem *p, size_t row, size_t first, size_t end,
                                      float *errors, float *restrict passed)
{
    const struct qs_format *uneven = qs_uneven(p->fit->format);
    size_t group = row / p->outputs;
    const int *order = p->loss.order + group * p->width;

    for (size_t k = end; k-- > first;) {
        const float *restrict factor = p->loss.factor + (group * p->width + k) * p->width;
        size_t i = row * p->width + (size_t)order[k];
        float wanted = p->loss.target[i] - passed[k] / factor[k];

        p->levels[i] =
            qs_nearest_level(uneven, wanted / p->scales[i], p->lowest[i], p->lowest[i] + p->span);
        float error = errors[k] = p->scales[i] * p->levels[i] - p->loss.target[i];
        for (size_t j = first; j < k; j++)
            passed[j] += error * factor[j];
    }
}

int qs_gptq_span(struct qs_problem *p, struct qs_span span, void *, struct qs_error *err)
{
    size_t width = p->width;
    g_autofree float *errors = qs_alloc(span.end - span.first, width * sizeof(float), err);
    g_autofree float *passed = qs_alloc_zeroed(span.end - span.first, width * sizeof(float), err);

    if (!errors || !passed)
        return -1;
    for (size_t row = span.first, last; row < span.end; row = last) {
        size_t group = row / p->outputs;
        size_t at = (row - span.first) * width;

        last = MIN(span.end, (group + 1) * p->outputs);
        for (size_t end = width, first; end > 0; end = first) {
            first = (end - 1) / BLOCK * BLOCK;
            for (size_t r = 0; r < last - row; r++)
                round_block(p, row + r, first, end, errors + at + r * width,
                            passed + at + r * width);
            if (first)
                cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)(last - row),
                            (int)first, (int)(end - first), 1, errors + at + first, (int)width,
                            p->loss.factor + (group * width + first) * width, (int)width, 1,
                            passed + at, (int)width);
        }
    }
    return 0;
}

int qs_solve_gptq(struct qs_problem *p, struct qs_error *err)
{
    p->fit->iterations = 0;
    if (qs_problem_each(p, qs_gptq_span, nullptr, (struct qs_map_output){}, err) < 0)
        return -1;
    return qs_problem_report(p, 1, err);
}
