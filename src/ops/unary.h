/* Functions of one float, in forms that vectorise, and the loop that applies them. */
#pragma once

#include "base/vector.h"
#include "ops/broadcast.h"

/* The definition of an op that maps each float of its one input. */
#define QS_FLOAT_MAP(op_name, opset, more_traits, run_function)                                    \
    QS_ELEMENTWISE(op_name, opset, 1, 1, more_traits), .infer = qs_infer_like_float,               \
        .run = (run_function)

/* `run` for such an op. Given a QS_INLINE function, this becomes one vector loop. */
QS_INLINE int qs_map(const struct qs_call *call, float (*function)(float x), struct qs_error *)
{
    const float *restrict from = call->in[0]->data;
    float *restrict to = call->out[0]->data;

    for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
        to[i] = function(from[i]);
    return 0;
}

QS_INLINE float qs_sigmoid(float x)
{
    return 1.0F / (1.0F + qs_exp(-x));
}

/* Near 0 the exponential form cancels, so the Taylor series takes over. */
QS_INLINE float qs_tanh(float x)
{
    float s = x * x;
    float series =
        x + x * s * (-1.0F / 3 + s * (2.0F / 15 + s * (-17.0F / 315 + s * (62.0F / 2835))));
    float far = 1.0F - 2.0F / (qs_exp(2.0F * x) + 1.0F);

    return s < 0.09F ? series : far;
}

/* To 2e-7: Abramowitz and Stegun's formula 7.1.26, and the Taylor series near 0. */
QS_INLINE float qs_erf(float x)
{
    float s = x * x;
    float series = 1.12837917F * x * (1.0F + s * (-1.0F / 3 + s * (0.1F - s * (1.0F / 42))));
    float t = 1.0F / (1.0F + 0.3275911F * fabsf(x));
    float tail = 1.421413741F + t * (-1.453152027F + t * 1.061405429F);
    float far = 1.0F - t * (0.254829592F + t * (-0.284496736F + t * tail)) * qs_exp(-s);

    return s < 0.0625F ? series : copysignf(far, x);
}
