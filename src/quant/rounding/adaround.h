/* AdaRound's soft rounding and its gradient (Nagel et al., 2020), for one weight. */
#ifndef QS_QUANT_ADAROUND_H
#define QS_QUANT_ADAROUND_H

#include "base/vector.h"

/* h is a sigmoid stretched to (-0.1, 1.1) and clipped to [0, 1], so that it can reach both ends. */
constexpr float QS_STRETCH = 1.2F;
constexpr float QS_OVERSHOOT = 0.1F;
constexpr float QS_PENALTY_WEIGHT = 0.1F;

QS_INLINE float qs_soft_rounding(float alpha)
{
    return qs_clamp(QS_STRETCH / (1 + qs_exp(-alpha)) - QS_OVERSHOOT, 0, 1);
}

QS_INLINE float qs_soft_rounding_inverse(float h)
{
    return qs_log((h + QS_OVERSHOOT) / (QS_STRETCH - QS_OVERSHOOT - h));
}

/* The derivative by alpha of loss + QS_PENALTY_WEIGHT * (1 - |2h - 1|^beta), given that of the loss
 * by h. A beta of 0 leaves out the penalty. */
QS_INLINE float qs_soft_rounding_gradient(float h, float loss_slope, float beta)
{
    float sigmoid = (h + QS_OVERSHOOT) * (1 / QS_STRETCH);
    float centred = 2 * h - 1;
    float power = qs_exp((beta - 1) * qs_log(qs_at_least(fabsf(centred), 1e-4F)));
    float slope = loss_slope - 2 * QS_PENALTY_WEIGHT * beta * copysignf(power, centred);

    return ((h > 0) & (h < 1)) ? slope * QS_STRETCH * sigmoid * (1 - sigmoid) : 0;
}

#endif
