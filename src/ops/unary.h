/* Functions of one float, in forms that vectorise, and the loop that applies them. */
#pragma once

#include "base/vector.h"
#include "ops/broadcast.h"

/* One pass of a function over a call's first input, forward or backward. */
struct qs_unary {
    const struct qs_call *call;
    const float *gradient; /* of the output; nullptr on the way forward */
    float *restrict to;
};

/* The `variant` of an op that maps each number of its first input. */
struct qs_function {
    void (*floats)(struct qs_unary pass);
    int64_t (*integers)(int64_t x);
};

[[nodiscard]] int qs_unary_run(const struct qs_call *call, struct qs_error *err);
[[nodiscard]] int qs_unary_backward(const struct qs_reverse *reverse, struct qs_error *err);

/* The last arguments are the members of its qs_function. */
#define QS_FUNCTION(op_name, opset, more_traits, ...)                                              \
    QS_ELEMENTWISE(op_name, opset, 1, 1, more_traits),                                             \
        .variant = &(const struct qs_function){__VA_ARGS__}, .run = qs_unary_run
#define QS_FLOAT_MAP(op_name, opset, more_traits, kernel)                                          \
    QS_FUNCTION(op_name, opset, more_traits, .floats = (kernel)), .infer = qs_infer_like_float,    \
        .backward = qs_unary_backward

/* The vector loops of y = `value` and dy/dx = `slope`. Both may name x, and the slope also y. */
#define QS_MAP(pass, value, slope)                                                                 \
    do {                                                                                           \
        const float *xs = (pass).call->in[0]->data;                                                \
        const float *ys = (pass).call->out[0]->data;                                               \
        size_t count = qs_tensor_count((pass).call->out[0]);                                       \
                                                                                                   \
        if ((pass).gradient) {                                                                     \
            for (size_t i = 0; i < count; i++) {                                                   \
                [[maybe_unused]] float x = xs[i], y = ys[i];                                       \
                (pass).to[i] = (pass).gradient[i] * (slope);                                       \
            }                                                                                      \
        } else {                                                                                   \
            for (size_t i = 0; i < count; i++) {                                                   \
                float x = xs[i];                                                                   \
                (pass).to[i] = (value);                                                            \
            }                                                                                      \
        }                                                                                          \
    } while (false)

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
