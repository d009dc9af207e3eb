/* Activation grids: from a range to a scale, and what a grid does to the observed values. */
#include <math.h>

#include "quant/histogram.h"

/* For a tensor that was always zero. It is small because the next layer's bias is rounded to a
 * multiple of it. */
constexpr float DEAD_SCALE = 0x1p-12F;
constexpr float SMALLEST_SCALE = 1e-18F;

struct qs_range qs_range_within(const struct qs_statistics *statistics, double threshold)
{
    /* A threshold beyond the data widens the side, or sides, that has any. */
    double peak = qs_statistics_peak(statistics);
    double stretch = peak > 0 ? MAX(threshold / peak, 1) : 1;

    if (peak <= 0)
        return (struct qs_range){0, (float)threshold};
    return (struct qs_range){(float)CLAMP(statistics->min * stretch, -threshold, 0),
                             (float)CLAMP(statistics->max * stretch, 0, threshold)};
}

float qs_range_threshold(struct qs_range range)
{
    return MAX(-range.low, range.high);
}

struct qs_grid qs_grid_for(struct qs_range range, const struct qs_scheme *scheme)
{
    const struct qs_format *uneven = qs_uneven(scheme->format);

    if (uneven) {
        float scale = qs_range_threshold(range) / uneven->level(uneven->highest);

        return (struct qs_grid){scale > 0 ? MAX(scale, SMALLEST_SCALE) : DEAD_SCALE, 0,
                                uneven->lowest, uneven->highest, scheme->format};
    }
    int32_t half = 1 << (scheme->bits - 1);
    struct qs_grid grid = {.lowest = scheme->is_signed ? -half : 0};
    double scale = scheme->symmetric ? qs_range_threshold(range) / (half - 1.0)
                                     : ((double)range.high - range.low) / (2.0 * half - 1);

    grid.highest = grid.lowest + 2 * half - 1;
    grid.scale = scale > 0 ? MAX((float)scale, SMALLEST_SCALE) : DEAD_SCALE;
    grid.zero_point =
        grid.lowest + (scheme->symmetric ? half : (int32_t)lrintf(-range.low / grid.scale));
    return grid;
}

struct qs_range qs_grid_range(const struct qs_grid *grid)
{
    return (struct qs_range){qs_grid_value(grid, grid->lowest), qs_grid_value(grid, grid->highest)};
}

/* Integrals from 0 to x of the rounding error and of its square, on an endless grid. */
static void integrate_rounding(double x, double scale, double *error, double *square)
{
    double cells = nearbyint(x / scale);
    double rest = x - cells * scale;

    *error = -rest * rest / 2;
    *square = cells * scale * scale * scale / 12 + rest * rest * rest / 3;
}

/* One sign's half of a grid, in magnitudes. */
struct side {
    double scale, last; /* the outermost level */
    double direction;
    bool exact;        /* the values within the range lie on the grid */
    double used_up_to; /* the highest level counted as used */
};

/* Adds `weight` values spread evenly from `start` to `end`. */
static void estimate_bin(struct side *side, double start, double end, double weight,
                         struct qs_estimate *sums)
{
    double density = weight / (end - start);
    double edge = CLAMP((side->last + 0.5) * side->scale, start, end);
    double limit = side->last * side->scale;
    double top = MIN(nearbyint(end / side->scale), side->last);
    double bottom = MAX(MIN(nearbyint(start / side->scale), top), side->used_up_to + 1);
    double error[2];
    double square[2];

    integrate_rounding(start, side->scale, &error[0], &square[0]);
    integrate_rounding(edge, side->scale, &error[1], &square[1]);
    if (!side->exact) {
        sums->rounding += density * (square[1] - square[0]);
        sums->mean_shift += side->direction * density * (error[1] - error[0]);
    }
    sums->signal += weight * (start * start + start * end + end * end) / 3;
    if (end > edge) {
        double near = edge - limit;
        double far = end - limit;
        double clipped = density * (end - edge);

        sums->clipped_share += clipped;
        sums->clipping += clipped * (near * near + near * far + far * far) / 3;
        sums->mean_shift -= side->direction * clipped * (near + far) / 2;
    }
    sums->levels_used += (size_t)CLAMP(top - bottom + 1, 0, weight);
    side->used_up_to = MAX(side->used_up_to, top);
}

/* A bin is narrow beside the gaps of a float format, so its values are taken to lie at `x`. */
static void estimate_point(const struct qs_grid *grid, struct side *side, float x, double weight,
                           struct qs_estimate *sums)
{
    int32_t code = qs_grid_code(grid, x);
    double error = qs_grid_value(grid, code) - x;
    bool clipped = abs(code) == side->last && error * x < 0;

    sums->signal += weight * x * x;
    *(clipped ? &sums->clipping : &sums->rounding) += weight * error * error;
    sums->mean_shift += weight * error;
    sums->clipped_share += clipped * weight;
    sums->levels_used += abs(code) > side->used_up_to;
    side->used_up_to = abs(code);
}

struct qs_estimate qs_grid_estimate(const struct qs_grid *grid,
                                    const struct qs_statistics *statistics)
{
    const struct qs_histogram *histogram = &statistics->values;
    struct qs_estimate sums = {.levels_used = 1}; /* zero, which every grid has */
    double count = (double)MAX(statistics->count, 1);

    for (int sign = 0; sign < 2 && grid->scale > 0; sign++) {
        double peak = sign ? -statistics->min : statistics->max;
        struct side side = {
            .scale = grid->scale,
            .last = sign ? grid->zero_point - grid->lowest : grid->highest - grid->zero_point,
            .direction = sign ? -1 : 1,
            .exact = statistics->whole_numbers && fmod(1, grid->scale) == 0,
        };

        for (size_t bin = 0; bin < QS_BINS; bin++) {
            if (!histogram->counts[sign][bin])
                continue;
            double end = MIN(qs_histogram_edge(histogram, bin + 1), peak);
            if (end > 0 && grid->format != QS_INT)
                estimate_point(grid, &side, (float)(side.direction * end),
                               (double)histogram->counts[sign][bin], &sums);
            else if (end > 0)
                estimate_bin(&side, MIN(qs_histogram_edge(histogram, bin), end * (1 - 1e-6)), end,
                             (double)histogram->counts[sign][bin], &sums);
        }
    }
    sums.signal /= count;
    sums.rounding /= count;
    sums.clipping /= count;
    sums.mean_shift /= count;
    sums.clipped_share /= count;
    return sums;
}
