/* E4M3 (Micikevicius et al., 2022): a sign, 4 bits of exponent with a bias of 7, and 3 of mantissa.
 * It has no infinity and reaches 448. A code is the last seven bits, with the sign. */
#include <stdlib.h>

#include "quantscope/format.h"

static float level_of(int32_t code)
{
    int exponent = abs(code) >> 3;
    int mantissa = abs(code) & 7;

    return copysignf(exponent ? ldexpf((float)(8 + mantissa), exponent - 10) : mantissa * 0x1p-9F,
                     (float)code);
}

/* Subnormals are as far apart as the smallest normals, and a mantissa that rounds up to 8 carries
 * into the exponent. */
static int32_t code_of(float level)
{
    int exponent = ilogbf(fmaxf(fabsf(level), 0x1p-6F));
    int32_t code = 8 * (exponent + 6) + (int32_t)lrintf(ldexpf(fabsf(level), 3 - exponent));

    return level < 0 ? -code : code;
}

static uint32_t stored(int32_t code)
{
    return (uint32_t)(code < 0 ? 0x80 - code : code);
}

const struct qs_format qs_format_fp8 = {
    .name = "fp8",
    .help = "8-bit floats, E4M3",
    .bits = 8,
    .lowest = -126,
    .highest = 126,
    .level = level_of,
    .code = code_of,
    .stored = stored,
    .onnx_type = 17,
    .onnx_opset = 19,
};
