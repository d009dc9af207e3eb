/* Number formats, for weights and activations alike.
 *
 * A quantized value is scale * level(code - zero_point). Codes are consecutive integers whose
 * levels rise. Integers are their own levels, and only they have zero points. */
#ifndef QUANTSCOPE_FORMAT_H
#define QUANTSCOPE_FORMAT_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

struct qs_format {
    const char *name, *help;
    /* The rest is zero for integers, whose width and range the plan and the target decide. */
    int bits;
    int32_t lowest, highest; /* codes */
    float (*level)(int32_t code);
    int32_t (*code)(float level);     /* the nearest, ties to even, for a level within the range */
    uint32_t (*stored)(int32_t code); /* its bits in a file */
    int onnx_type, onnx_opset;
};

constexpr int QS_INT = 0;

/* Formats are named by their index here. Ends with nullptr. */
extern const struct qs_format *const qs_formats[];

/* The formats of grids that have one scale. */
struct qs_scheme {
    int format, bits;
    bool symmetric;
    bool is_signed;    /* codes lie around 0 rather than from 0 */
    bool keeps_peaks;  /* a rare large value may decide the output */
    double percentile; /* for the calibrator of that name */
};

struct qs_grid {
    float scale;
    int32_t zero_point, lowest, highest;
    int format;
};

/* ONNX's QuantizeLinear then DequantizeLinear; `to` may be `from`. */
void qs_grid_apply(const struct qs_grid *grid, const float *from, float *to, size_t count);
/* What a code stands for, and the code that a value gets. */
float qs_grid_value(const struct qs_grid *grid, int32_t code);
int32_t qs_grid_code(const struct qs_grid *grid, float value);

/* The functions below take this, so that a loop over integers tests a local and is vectorised. */
static inline const struct qs_format *qs_uneven(int format)
{
    return format == QS_INT ? nullptr : qs_formats[format];
}

[[gnu::always_inline]] static inline float qs_level_of(const struct qs_format *uneven, int32_t code)
{
    return uneven ? uneven->level(code) : (float)code;
}

/* Of a level that is on the grid. */
[[gnu::always_inline]] static inline int32_t qs_code_of(const struct qs_format *uneven, float level)
{
    return uneven ? uneven->code(level) : (int32_t)level;
}

/* Between the outermost levels `low` and `high`. A NaN comes through. */
[[gnu::always_inline]] static inline float qs_nearest_level(const struct qs_format *uneven, float x,
                                                            float low, float high)
{
    float level = uneven ? x : nearbyintf(x);

    level = level < low ? low : level;
    level = level > high ? high : level;
    return uneven && !isnan(x) ? uneven->level(uneven->code(level)) : level;
}

/* Two neighbouring levels: those around a value, or the last two on its side. */
struct qs_neighbours {
    float below, gap;
};

[[gnu::always_inline]] static inline struct qs_neighbours
qs_neighbours_of(const struct qs_format *uneven, float x, float low, float high)
{
    if (!uneven) {
        float below = floorf(x) < low ? low : floorf(x);

        return (struct qs_neighbours){below > high - 1 ? high - 1 : below, 1};
    }
    float inside = fminf(fmaxf(x, low), high);
    int32_t code = uneven->code(inside);

    code -= uneven->level(code) > inside || inside == high;
    return (struct qs_neighbours){uneven->level(code),
                                  uneven->level(code + 1) - uneven->level(code)};
}

#endif
