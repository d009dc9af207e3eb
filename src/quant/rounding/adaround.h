/* AdaRound's relaxation (Nagel et al., 2020, "Up or down? Adaptive rounding for post-training
 * quantization") for one weight, with the paper's symbols. */
#pragma once

#include "base/vector.h"

constexpr float QS_ZETA = 1.1F;
constexpr float QS_GAMMA = -0.1F;  /* the paper's, so that h reaches 0 and 1 */
constexpr float QS_STRETCH = 1.2F; /* zeta - gamma */
constexpr float QS_LAMBDA = 0.1F;  /* the weight of the regulariser */

/* The rectified sigmoid: h(V) = clip(sigmoid(V) (zeta - gamma) + gamma, 0, 1) */
QS_INLINE float qs_rectified_sigmoid(float v)
{
    return qs_clamp(QS_STRETCH / (1 + qs_exp(-v)) + QS_GAMMA, 0, 1);
}

QS_INLINE float qs_rectified_sigmoid_inverse(float h)
{
    return qs_log((h - QS_GAMMA) / (QS_ZETA - h));
}

/* The derivative by V of loss + lambda f_reg, where f_reg = 1 - |2 h(V) - 1|^beta, given that of
 * the loss by h. A beta of 0 leaves out f_reg. */
QS_INLINE float qs_adaround_gradient(float h, float loss_slope, float beta)
{
    float sigmoid = (h - QS_GAMMA) * (1 / QS_STRETCH);
    float centred = 2 * h - 1;
    float power = qs_exp((beta - 1) * qs_log(qs_at_least(fabsf(centred), 1e-4F)));
    float slope = loss_slope - 2 * QS_LAMBDA * beta * copysignf(power, centred);

    return ((h > 0) & (h < 1)) ? slope * QS_STRETCH * sigmoid * (1 - sigmoid) : 0;
}
