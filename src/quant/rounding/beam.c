/* GPTQ's pass with several candidates kept side by side. Each is tried with the next weight rounded
 * down and up, and the best so far go on. That gains most where inputs are few and much alike, as
 * in a model's first layers. */
#include "base/memory.h"
#include "base/vector.h"
#include "quant/rounding/problem.h"

/* The trials of a row's scale. Tuned on ResNet-20 and ResNet-18. */
static const struct {
    size_t beam;
    float least, most; /* factors on a scale that was chosen for rounding to nearest */
} tuning = {.beam = 4, .least = 0.85F, .most = 1.25F};

struct candidate {
    float loss, level;
    int parent;
};

struct beam {
    size_t most, count;
    struct candidate *trail; /* [width][most], the best first */
    float *passed, *next;    /* [most][width]: what each one's errors pass on to the open weights */
};

/* Keeps the list in order, and no longer than the beam is wide. */
QS_INLINE size_t offer(struct candidate *list, size_t count, size_t most, struct candidate entry)
{
    size_t place = MIN(count, most - 1);

    if (count == most && !(entry.loss < list[place].loss))
        return count;
    for (; place > 0 && entry.loss < list[place - 1].loss; place--)
        list[place] = list[place - 1];
    list[place] = entry;
    return MIN(count + 1, most);
}

/* Decides weight `i`, which is the k-th in the factor's order. */
QS_INLINE void extend(const struct qs_problem *p, struct beam *b, const float *factor, size_t k,
                      size_t i)
{
    struct candidate *list = b->trail + k * b->most;
    const struct candidate *parents = list + b->most;
    float unit = p->scales[i] * factor[k];
    const struct qs_format *uneven = qs_uneven(p->fit->format);
    float *spent = b->passed;
    size_t count = 0;

    /* The nearer levels first, which come almost in order. */
    for (int further = 0; further < 2; further++) {
        for (size_t parent = 0; parent < b->count; parent++) {
            float aim = (p->loss.target[i] * factor[k] - b->passed[parent * p->width + k]) / unit;
            struct qs_neighbours near =
                qs_neighbours_of(uneven, aim, p->lowest[i], p->lowest[i] + p->span);
            float level =
                near.below + near.gap * (float)((aim - near.below > near.gap / 2) != further);
            float error = (level - aim) * unit;

            count =
                offer(list, count, b->most,
                      (struct candidate){parents[parent].loss + error * error, level, (int)parent});
        }
    }
    for (size_t n = 0; n < count; n++) {
        const float *restrict from = b->passed + (size_t)list[n].parent * p->width;
        float *restrict to = b->next + n * p->width;
        float error = p->scales[i] * list[n].level - p->loss.target[i];

        for (size_t j = 0; j < k; j++)
            to[j] = from[j] + error * factor[j];
    }
    b->passed = b->next;
    b->next = spent;
    b->count = count;
}

QS_VECTORIZED static void search_row(struct qs_problem *p, struct beam b, size_t row)
{
    size_t first_input = row / p->outputs * p->width;
    const int *order = p->loss.order + first_input;

    memset(b.passed, 0, p->width * sizeof *b.passed);
    b.trail[p->width * b.most].loss = 0;
    for (size_t k = p->width; k-- > 0;)
        extend(p, &b, p->loss.factor + (first_input + k) * p->width, k,
               row * p->width + (size_t)order[k]);
    for (size_t k = 0, best = 0; k < p->width; k++) {
        p->levels[row * p->width + (size_t)order[k]] = b.trail[k * b.most + best].level;
        best = (size_t)b.trail[k * b.most + best].parent;
    }
}

int qs_beam_span(struct qs_problem *p, struct qs_span span, size_t candidates, struct qs_error *err)
{
    size_t count = candidates * p->width;
    g_autofree struct candidate *trail = qs_alloc(count + 1, sizeof *trail, err);
    g_autofree float *sums = qs_alloc(2 * count, sizeof *sums, err);

    if (!trail || !sums)
        return -1;
    for (size_t row = span.first; row < span.end; row++)
        search_row(p, (struct beam){candidates, 1, trail, sums, sums + count}, row);
    return 0;
}

struct trials {
    size_t count;
    double *least; /* for each row */
    float *chosen;
};

static int try_span(struct qs_problem *p, struct qs_span span, void *context, struct qs_error *err)
{
    const struct trials *t = context;

    for (size_t trial = 0; trial < t->count; trial++) {
        /* The scale itself comes first: weights may lie on its grid already. */
        float share = (float)trial / (float)t->count;
        float factor = trial ? tuning.least * powf(tuning.most / tuning.least, share) : 1;

        /* The scale is the least that leaves the pairs their room. */
        if (p->fit->pair_limit && factor < 1)
            continue;
        for (size_t i = span.first * p->width; i < span.end * p->width; i++)
            p->scales[i] = MAX(factor * p->fit->scales[i / p->width], p->scale_floor[i / p->width]);
        if (qs_beam_span(p, span, tuning.beam, err) < 0)
            return -1;
        qs_problem_evaluate(p, p->loss.goal, span);
        for (size_t row = span.first; row < span.end; row++) {
            double loss = qs_problem_loss(p, row);

            if (!trial || loss < t->least[row]) {
                t->least[row] = loss;
                t->chosen[row] = p->scales[row * p->width];
            }
        }
    }
    return 0;
}

int qs_beam_scales(struct qs_problem *p, size_t count, struct qs_error *err)
{
    size_t rows = qs_problem_rows(p);
    g_autofree double *least = g_new(double, rows);
    g_autofree float *chosen = g_new(float, rows);

    if (p->widest_scales || p->fit->scale_rows != rows || p->fit->blocks != 1)
        return 0;
    if (qs_problem_each(p, try_span, &(struct trials){count, least, chosen},
                        (struct qs_map_output){chosen, sizeof *chosen}, err) < 0)
        return -1;
    memcpy(p->fit->scales, chosen, rows * sizeof *chosen);
    qs_spread_scales(p);
    return 0;
}
