/* The scales and zero points of a layer's weights. */
#include "base/memory.h"
#include "base/vector.h"
#include "quant/rounding/problem.h"

constexpr float SMALLEST_SCALE = 1e-18F;
constexpr int TASK_WEIGHTS = 16384;

/* One scale and the weights that share it: a run in every fit->scale_rows-th row. */
struct cell {
    const struct qs_problem *problem;
    const float *weights, *importance;
    size_t first_row, first, length;
    bool weighted;
    float min, max, floor;
};

struct choice {
    float scale, zero_point;
};

/* In squared scales. */
QS_VECTORIZED static float run_error(const struct qs_format *uneven, const float *weights,
                                     const float *importance, size_t count, float scale, float low,
                                     float high)
{
    float inverse = 1 / scale;
    float sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++) {
        float exact = weights[i] * inverse;
        float error = qs_nearest_level(uneven, exact, low, high) - exact;

        sum += importance[i] * error * error;
    }
    return sum;
}

static double cell_error(const struct cell *cell, struct choice choice)
{
    const struct qs_problem *p = cell->problem;
    const struct qs_format *uneven = qs_uneven(p->fit->format);
    bool weighted = cell->weighted;
    double error = 0;

    for (size_t row = cell->first_row; row < qs_problem_rows(p); row += p->fit->scale_rows) {
        size_t group = weighted ? row / p->outputs : 0;

        error += (weighted ? p->loss.goal->row_weights[row] : 1) *
                 run_error(uneven, cell->weights + row * p->width + cell->first,
                           cell->importance + group * p->width + cell->first, cell->length,
                           choice.scale, qs_level_of(uneven, p->fit->lowest) - choice.zero_point,
                           qs_level_of(uneven, p->fit->highest) - choice.zero_point);
    }
    return error * choice.scale * choice.scale;
}

/* The grid that covers a share of the cell's range. */
static struct choice covering(const struct cell *cell, float share)
{
    const struct qs_fit *fit = cell->problem->fit;
    float lowest = qs_level_of(qs_uneven(fit->format), fit->lowest);
    float highest = qs_level_of(qs_uneven(fit->format), fit->highest);
    float scale = (cell->max - cell->min) / (highest - lowest);

    if (cell->problem->fit->symmetric)
        scale = MAX(cell->max / highest,
                    cell->min / (cell->problem->widest_scales ? -highest : lowest));
    scale = MAX(scale * share, cell->floor);
    if (cell->problem->fit->symmetric)
        return (struct choice){scale, 0};
    return (struct choice){
        scale, qs_clamp(nearbyintf(lowest - share * cell->min / scale), lowest, highest)};
}

/* Shrinks by 6% while the error falls, or did a little before; then looks closely. */
static struct choice least_error(const struct cell *cell)
{
    const float coarse = 0.94F;
    const int patience = 5;
    float best = 1;
    double least = cell_error(cell, covering(cell, 1));

    for (int i = 1, last_gain = 0; i <= last_gain + patience && least > 0; i++) {
        double error = cell_error(cell, covering(cell, powf(coarse, (float)i)));

        if (error < least) {
            least = error;
            best = powf(coarse, (float)i);
            last_gain = i;
        }
    }
    float centre = best;
    for (int i = -3; i <= 3 && least > 0; i++) {
        float share = centre * powf(coarse, (float)i / 4);
        double error = i ? cell_error(cell, covering(cell, share)) : least;

        if (error < least) {
            least = error;
            best = share;
        }
    }
    return covering(cell, best);
}

static void measure_cell(struct cell *cell, size_t entry)
{
    const struct qs_problem *p = cell->problem;
    const struct qs_fit *fit = p->fit;

    cell->first_row = entry / fit->blocks;
    cell->first = entry % fit->blocks * fit->block_size;
    cell->length = MIN(fit->block_size, p->width - cell->first);
    cell->min = cell->max = 0;
    cell->floor = SMALLEST_SCALE;
    for (size_t row = cell->first_row; row < qs_problem_rows(p); row += fit->scale_rows) {
        const float *weights = cell->weights + row * p->width + cell->first;

        cell->floor = MAX(cell->floor, p->scale_floor[row]);
        for (size_t i = 0; i < cell->length; i++) {
            cell->min = MIN(cell->min, weights[i]);
            cell->max = MAX(cell->max, weights[i]);
        }
        /* Rounding to nearest may add 1 to a pair, and a solver more. */
        for (size_t i = 0; fit->pair_limit && i + 1 < cell->length; i += 2)
            cell->floor = MAX(cell->floor, fabsf(weights[i] + weights[i + 1]) /
                                               (float)(fit->pair_limit - (cell->weighted ? 4 : 1)));
    }
}

static int search_cells(void *context, struct qs_span span, struct qs_error *)
{
    struct cell cell = *(const struct cell *)context;
    struct qs_fit *fit = cell.problem->fit;

    for (size_t entry = span.first; entry < span.end; entry++) {
        measure_cell(&cell, entry);
        struct choice choice =
            cell.problem->widest_scales ? covering(&cell, 1) : least_error(&cell);
        fit->scales[entry] = choice.scale;
        fit->zero_points[entry] = (int16_t)choice.zero_point;
    }
    return 0;
}

void qs_spread_scales(struct qs_problem *p)
{
    const struct qs_fit *fit = p->fit;

    for (size_t row = 0; row < qs_problem_rows(p); row++) {
        for (size_t block = 0; block < fit->blocks; block++) {
            size_t entry = row % fit->scale_rows * fit->blocks + block;
            size_t end = row * p->width + MIN((block + 1) * fit->block_size, p->width);
            float scale = fit->scales[entry];
            float lowest =
                qs_level_of(qs_uneven(fit->format), fit->lowest - fit->zero_points[entry]);

            for (size_t i = row * p->width + block * fit->block_size; i < end; i++) {
                p->scales[i] = scale;
                p->lowest[i] = lowest;
            }
        }
    }
}

QS_VECTORIZED static void round_to_nearest(struct qs_problem *p, const float *weights, size_t count)
{
    const struct qs_format *uneven = qs_uneven(p->fit->format);

#pragma omp simd
    for (size_t i = 0; i < count; i++)
        p->levels[i] = qs_nearest_level(uneven, weights[i] / p->scales[i], p->lowest[i],
                                        p->lowest[i] + p->span);
}

int qs_choose_scales(struct qs_problem *p, const float *weights, bool weighted,
                     struct qs_error *err)
{
    size_t count = qs_problem_rows(p) * p->width;
    size_t entries = p->fit->scale_rows * p->fit->blocks;
    g_autofree float *ones = g_new(float, p->width);
    struct cell cell = {p, weights, weighted ? p->loss.goal->diagonal : ones, .weighted = weighted};
    struct qs_map map = {entries, qs_divide_up(TASK_WEIGHTS * entries, count), search_cells, &cell,
                         .results = {{p->fit->scales, sizeof *p->fit->scales},
                                     {p->fit->zero_points, sizeof *p->fit->zero_points}}};

    for (size_t k = 0; k < p->width; k++)
        ones[k] = 1;
    if (qs_map_run(&map, p->job, err) < 0)
        return -1;
    qs_spread_scales(p);
    round_to_nearest(p, weights, count);
    return 0;
}

/* Of the loss, as a function of a factor on one row's scale. */
struct parabola {
    double slope, curvature;
};

static int measure_parabolas(struct qs_problem *p, struct qs_span span, void *context,
                             struct qs_error *err)
{
    struct parabola *parabolas = context;
    size_t first = span.first * p->width;
    size_t count = span.end * p->width - first;
    g_autofree float *rounded = qs_alloc(count, sizeof(float), err);  /* s q */
    g_autofree float *products = qs_alloc(count, sizeof(float), err); /* s q H */

    if (!rounded || !products)
        return -1;
    for (size_t i = 0; i < count; i++)
        rounded[i] = p->scales[first + i] * p->levels[first + i];
    qs_problem_multiply(p, p->loss.goal, span, rounded, products);
    for (size_t row = span.first, at = 0; row < span.end; row++, at += p->width) {
        double weight = p->loss.goal->row_weights[row];

        parabolas[row] =
            (struct parabola){0, weight * qs_dot(rounded + at, products + at, p->width)};
        for (size_t i = at; i < at + p->width; i++)
            parabolas[row].slope += weight * products[i] * (rounded[i] - p->loss.target[first + i]);
    }
    return 0;
}

/* The blocks of a row are scaled together. */
int qs_refit_scales(struct qs_problem *p, struct qs_error *err)
{
    struct qs_fit *fit = p->fit;
    g_autofree struct parabola *parabolas = g_new(struct parabola, qs_problem_rows(p));

    if (qs_problem_each(p, measure_parabolas, parabolas,
                        (struct qs_map_output){parabolas, sizeof *parabolas}, err) < 0)
        return -1;
    for (size_t first = 0; first < fit->scale_rows; first++) {
        struct parabola sum = {};
        float floor = SMALLEST_SCALE;

        for (size_t row = first; row < qs_problem_rows(p); row += fit->scale_rows) {
            sum.slope += parabolas[row].slope;
            sum.curvature += parabolas[row].curvature;
            floor = MAX(floor, p->scale_floor[row]);
        }
        double factor = sum.curvature > 0 ? CLAMP(1 - sum.slope / sum.curvature, 0.5, 2) : 1;
        for (size_t entry = first * fit->blocks; entry < (first + 1) * fit->blocks; entry++)
            fit->scales[entry] = MAX((float)(fit->scales[entry] * factor), floor);
    }
    qs_spread_scales(p);
    return 0;
}
