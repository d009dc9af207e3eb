/* Hot loops are plain C, compiled once for each instruction set and chosen when the program starts.
 */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Put QS_VECTORIZED on static functions only. What they call must be QS_INLINE to share in it. */
#if !defined(__x86_64__) || !defined(__GLIBC__) || defined(__SANITIZE_THREAD__) ||                 \
    defined(__SANITIZE_ADDRESS__) || defined(__clang__)
#define QS_VECTORIZED
#else
#define QS_VECTORIZED [[gnu::target_clones("arch=x86-64-v4", "arch=x86-64-v3", "default")]]
#endif

#define QS_INLINE static inline __attribute__((always_inline))

/* Unlike fminf and fmaxf these are one instruction. A NaN in x comes through. */
QS_INLINE float qs_at_least(float x, float low)
{
    return x < low ? low : x;
}

QS_INLINE float qs_at_most(float x, float high)
{
    return x > high ? high : x;
}

QS_INLINE float qs_clamp(float x, float low, float high)
{
    return qs_at_most(qs_at_least(x, low), high);
}

QS_INLINE uint32_t qs_float_bits(float x)
{
    uint32_t bits;

    memcpy(&bits, &x, sizeof bits);
    return bits;
}

QS_INLINE float qs_bits_float(uint32_t bits)
{
    float x;

    memcpy(&x, &bits, sizeof x);
    return x;
}

/* expf in a form that vectorises, to about 2 ulp. Beyond 1e-38 and 1e38 it gives 0 and infinity. */
QS_INLINE float qs_exp(float x)
{
    float bounded = qs_clamp(x, -87.0F, 88.0F);
    /* Adding 1.5 * 2^23 rounds to a whole number, and leaves it in the low bits. */
    float shifted = bounded * 1.44269504F + 12582912.0F;
    float n = shifted - 12582912.0F;
    /* ln 2 in two parts, the first exact when multiplied by n. */
    float r = bounded - n * 0.693145752F - n * 1.42860677e-6F;
    float tail = 1.0F / 24 + r * (1.0F / 120 + r * (1.0F / 720 + r * (1.0F / 5040)));
    float series = 1.0F + r * (1.0F + r * (0.5F + r * (1.0F / 6 + r * tail)));
    float result = series * qs_bits_float((qs_float_bits(shifted) + 127U) << 23);

    return x < -87.0F ? 0.0F : x > 88.0F ? INFINITY : result;
}

/* logf of a positive, normal number in a form that vectorises, to about 1e-7. */
QS_INLINE float qs_log(float x)
{
    /* x = m * 2^n with m within a factor of the square root of 2 from 1. */
    int32_t n = (int32_t)(qs_float_bits(x) - qs_float_bits(0.70710678F)) >> 23;
    float m = qs_bits_float(qs_float_bits(x) - ((uint32_t)n << 23));
    float z = (m - 1) / (m + 1);
    float square = z * z;

    return (float)n * 0.69314718F +
           z * (2 + square * (2.0F / 3 + square * (2.0F / 5 + square * (2.0F / 7))));
}
