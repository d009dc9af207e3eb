/* The table of number formats, and grids of any of them. */
#include "quantscope/format.h"

#include "base/vector.h"

static const struct qs_format integers = {"int", .help = "Integers of the width that is asked for"};
extern const struct qs_format qs_format_fp8;

const struct qs_format *const qs_formats[] = {[QS_INT] = &integers, &qs_format_fp8, nullptr};

static float level_at(const struct qs_grid *grid, int32_t code)
{
    return qs_level_of(qs_uneven(grid->format), code - grid->zero_point);
}

/* ONNX divides, and rounds ties to even before it adds the zero point. Adding a whole number and
 * taking it off again changes nothing, so only the bounds need the zero point. */
QS_VECTORIZED static void round_to_levels(const struct qs_format *uneven, const float *from,
                                          float *to, size_t count, float scale, float low,
                                          float high)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = qs_nearest_level(uneven, from[i] / scale, low, high) * scale;
}

void qs_grid_apply(const struct qs_grid *grid, const float *from, float *to, size_t count)
{
    round_to_levels(qs_uneven(grid->format), from, to, count, grid->scale,
                    level_at(grid, grid->lowest), level_at(grid, grid->highest));
}

float qs_grid_value(const struct qs_grid *grid, int32_t code)
{
    return grid->scale * level_at(grid, code);
}

int32_t qs_grid_code(const struct qs_grid *grid, float value)
{
    const struct qs_format *uneven = qs_uneven(grid->format);

    return grid->zero_point + qs_code_of(uneven, qs_nearest_level(uneven, value / grid->scale,
                                                                  level_at(grid, grid->lowest),
                                                                  level_at(grid, grid->highest)));
}
