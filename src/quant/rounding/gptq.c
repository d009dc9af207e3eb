/* GPTQ (Frantar et al., 2022), in the form that needs no inverse. With H = L L^T the loss is a sum
 * of squares, the k-th of which holds only inputs k and up. So going down from the input of most
 * variance, each weight is rounded to cancel its square, given the errors made so far. */
#include <cblas.h>

#include "base/vector.h"
#include "quant/rounding/problem.h"

constexpr int BLOCK = 64;

/* In `delta` go the errors and in `gradient` the sums that they pass on, both in the factor's
 * order. */
QS_VECTORIZED static void round_block(struct qs_problem *p, size_t row, size_t first, size_t end)
{
    size_t group = row / p->outputs;
    const int *order = p->order + group * p->width;
    float *restrict passed = p->gradient + row * p->width;

    for (size_t k = end; k-- > first;) {
        const float *restrict factor = p->factor + (group * p->width + k) * p->width;
        size_t i = row * p->width + (size_t)order[k];
        float wanted = p->target[i] - passed[k] / factor[k];
        float error;

        p->levels[i] =
            qs_clamp(nearbyintf(wanted / p->scales[i]), p->lowest[i], p->lowest[i] + p->span);
        p->delta[row * p->width + k] = error = p->scales[i] * p->levels[i] - p->target[i];
        for (size_t j = first; j < k; j++)
            passed[j] += error * factor[j];
    }
}

int qs_gptq_span(struct qs_problem *p, struct qs_span span, void *, struct qs_error *)
{
    size_t width = p->width;

    memset(p->gradient + span.first * width, 0, (span.end - span.first) * width * sizeof(float));
    for (size_t row = span.first, last; row < span.end; row = last) {
        size_t group = row / p->outputs;

        last = MIN(span.end, (group + 1) * p->outputs);
        for (size_t end = width, first; end > 0; end = first) {
            first = (end - 1) / BLOCK * BLOCK;
            for (size_t r = row; r < last; r++)
                round_block(p, r, first, end);
            if (first)
                cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)(last - row),
                            (int)first, (int)(end - first), 1, p->delta + row * width + first,
                            (int)width, p->factor + (group * width + first) * width, (int)width, 1,
                            p->gradient + row * width, (int)width);
        }
    }
    return 0;
}

int qs_solve_gptq(struct qs_problem *p, struct qs_error *err)
{
    p->fit->iterations = 0;
    return qs_problem_each(p, qs_gptq_span, nullptr, err) < 0 ? -1 : qs_problem_report(p, 1, err);
}
