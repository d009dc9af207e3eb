/* Fisher weighting: turning the goal from the layer's own output error towards its effect on the
 * model's output. */
#include <math.h>

#include "base/memory.h"
#include "ops/linear/linear.h"
#include "quant/rounding/problem.h"

/* The Fisher information takes the later layers as fixed, but they are fitted afterwards and undo
 * some of the error. So a part of the goal stays plain: the more, the more layers follow. Tuned on
 * ResNet-20. */
constexpr double FIRST_TRUST = 0.35;
constexpr double LAST_TRUST = 0.9;

static double mean_diagonal(const float *matrix, size_t size)
{
    double sum = 0;

    for (size_t i = 0; i < size; i++)
        sum += matrix[i * size + i];
    return sum / (double)size;
}

static float from_lower(const float *matrix, size_t size, size_t i, size_t k)
{
    return matrix[MAX(i, k) * size + MIN(i, k)];
}

static void weigh_inputs(struct qs_problem *p, size_t group, const float *fisher,
                         double given_trust)
{
    size_t width = p->width;
    size_t first = group * width * width;
    double mean = mean_diagonal(fisher, width);
    float trust = isnormal(mean) ? (float)given_trust : 0;
    float scale = isnormal(mean) ? (float)(trust / mean) : 0;
    float *hessian = p->loss.weighted.hessian + first;

    for (size_t i = 0; i < width; i++) {
        for (size_t k = 0; k < width; k++)
            hessian[i * width + k] = (1 - trust) * p->loss.plain.hessian[first + i * width + k] +
                                     (scale > 0 ? scale * from_lower(fisher, width, i, k) : 0);
        hessian[i * width + i] += trust * p->loss.damping[group * width + i];
        p->loss.weighted.diagonal[group * width + i] = hessian[i * width + i];
    }
    qs_panels_pack(p->loss.weighted.panels + first, hessian, width, width, width, 1);
}

/* `mean` is that of the diagonal over all groups. */
static void weigh_outputs(struct qs_problem *p, size_t group, const float *fisher, double mean,
                          double trust)
{
    size_t outputs = p->outputs;
    double scale = trust / mean;

    for (size_t i = 0; i < outputs; i++) {
        size_t row = group * outputs + i;
        double own = 1 - trust + scale * fisher[i * outputs + i];

        p->loss.weighted.row_weights[row] = own;
        for (size_t k = 0; k < outputs; k++)
            p->loss.weighted.coupling[row * outputs + k] =
                i == k ? 1 : (float)(scale * from_lower(fisher, outputs, i, k) / own);
    }
}

int qs_problem_weigh(struct qs_problem *p, const struct qs_fisher *fisher, struct qs_error *err)
{
    size_t square = p->outputs * p->outputs;
    double trust = FIRST_TRUST + (LAST_TRUST - FIRST_TRUST) * fisher->depth;
    double mean = 0;

    for (size_t group = 0; group < p->groups; group++)
        mean += mean_diagonal(fisher->outputs + group * square, p->outputs) / (double)p->groups;
    if (!isnormal(mean))
        return 0; /* no gradient reaches the layer */
    p->loss.weighted.coupling = qs_alloc(p->groups * square, sizeof(float), err);
    if (!p->loss.weighted.coupling || qs_quadratic_allocate(p, &p->loss.weighted, err) < 0)
        return -1;
    for (size_t group = 0; group < p->groups; group++) {
        weigh_inputs(p, group, fisher->inputs + group * p->width * p->width, trust);
        weigh_outputs(p, group, fisher->outputs + group * square, mean, trust);
        if (!qs_problem_factorise(p, &p->loss.weighted, group))
            qs_problem_factorise(p, &p->loss.plain, group);
    }
    p->loss.goal = &p->loss.weighted;
    return 0;
}
