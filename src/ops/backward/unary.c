/* Gradients of functions of one number. */
#include "ops/unary.h"
#include "ops/backward/backward.h"
#include "ops/table.h"

/* An input and its output, with the function's parameters. */
struct point {
    float x, y, a, b;
};

/* Given a QS_INLINE slope, this becomes one vector loop. */
QS_INLINE int chain(const struct qs_reverse *reverse, float (*slope)(struct point p), float a,
                    float b, struct qs_error *)
{
    const float *x = reverse->call.in[0]->data;
    const float *y = reverse->call.out[0]->data;
    const float *from = reverse->from[0]->data;
    float *restrict to = reverse->to[0]->data;

    for (size_t i = 0, count = qs_tensor_count(reverse->to[0]); i < count; i++)
        to[i] = from[i] * slope((struct point){x[i], y[i], a, b});
    return 0;
}

static float alpha_of(const struct qs_reverse *reverse, float fallback)
{
    return qs_attr_float(reverse->call.node, "alpha", fallback);
}

QS_INLINE float between(struct point p)
{
    return p.y > p.a && p.y < p.b ? 1.0F : 0.0F;
}

QS_VECTORIZED static int pass_between(const struct qs_reverse *reverse, float low, float high,
                                      struct qs_error *err)
{
    return chain(reverse, between, low, high, err);
}

int qs_relu_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return pass_between(reverse, 0, INFINITY, err);
}

int qs_clip_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const float *y = reverse->call.out[0]->data;
    const float *from = reverse->from[0]->data;
    float bounds[] = {-INFINITY, INFINITY};

    for (size_t k = 1; k < reverse->call.node->input_count; k++) {
        double sum = 0;

        if (reverse->call.in[k])
            bounds[k - 1] = (float)qs_tensor_get(reverse->call.in[k], 0);
        if (!reverse->to[k])
            continue;
        for (size_t i = 0, count = qs_tensor_count(reverse->from[0]); i < count; i++)
            sum += y[i] == bounds[k - 1] ? from[i] : 0;
        qs_tensor_put(reverse->to[k], 0, sum);
    }
    return reverse->to[0] ? pass_between(reverse, bounds[0], bounds[1], err) : 0;
}

QS_INLINE float leaky(struct point p)
{
    return p.x > p.a ? 1 : p.b;
}

QS_VECTORIZED static int pass_above(const struct qs_reverse *reverse, float threshold, float leak,
                                    struct qs_error *err)
{
    return chain(reverse, leaky, threshold, leak, err);
}

int qs_leaky_relu_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return pass_above(reverse, 0, alpha_of(reverse, 0.01F), err);
}

int qs_thresholded_relu_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return pass_above(reverse, alpha_of(reverse, 1), 0, err);
}

int qs_abs_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return pass_above(reverse, 0, -1, err);
}

QS_INLINE float quadratic(struct point p)
{
    return p.a + p.y * (p.b - p.y);
}

/* For the functions whose slope is a + b * y - y * y. */
QS_VECTORIZED static int pass_logistic(const struct qs_reverse *reverse, float a, float b,
                                       struct qs_error *err)
{
    return chain(reverse, quadratic, a, b, err);
}

int qs_sigmoid_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return pass_logistic(reverse, 0, 1, err);
}

int qs_tanh_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return pass_logistic(reverse, 1, 0, err);
}

int qs_reciprocal_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return pass_logistic(reverse, 0, 0, err);
}

QS_INLINE float hard_sigmoid(struct point p)
{
    return p.y > 0 && p.y < 1 ? p.a : 0;
}

int qs_hard_sigmoid_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, hard_sigmoid, alpha_of(reverse, 0.2F), 0, err);
}

QS_INLINE float hard_swish(struct point p)
{
    return p.x <= -3 ? 0 : p.x >= 3 ? 1 : p.x * (1.0F / 3) + 0.5F;
}

int qs_hard_swish_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, hard_swish, 0, 0, err);
}

/* Of x * sigmoid(a * x + b * x^3). */
QS_INLINE float gate(struct point p)
{
    float open = qs_sigmoid(p.x * (p.a + p.b * p.x * p.x));

    return open + p.y * (1 - open) * (p.a + 3 * p.b * p.x * p.x);
}

QS_VECTORIZED static int pass_gate(const struct qs_reverse *reverse, float a, float b,
                                   struct qs_error *err)
{
    return chain(reverse, gate, a, b, err);
}

int qs_swish_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return pass_gate(reverse, alpha_of(reverse, 1), 0, err);
}

QS_INLINE float gelu(struct point p)
{
    return 0.5F * (1 + qs_erf(p.x * 0.707106781F)) + p.x * 0.39894228F * qs_exp(-0.5F * p.x * p.x);
}

QS_VECTORIZED static int pass_gelu(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, gelu, 0, 0, err);
}

int qs_gelu_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const float slope = 1.59576912F; /* 2 * sqrt(2 / pi) */

    if (strcmp(qs_attr_text(reverse->call.node, "approximate", "none"), "tanh") == 0)
        return pass_gate(reverse, slope, slope * 0.044715F, err);
    return pass_gelu(reverse, err);
}

/* With alpha in a and the gain in b. */
QS_INLINE float scaled_elu(struct point p)
{
    return p.x > 0 ? p.b : p.y + p.a * p.b;
}

int qs_elu_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, scaled_elu, alpha_of(reverse, 1), 1, err);
}

int qs_selu_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, scaled_elu, alpha_of(reverse, 1.67326319F),
                 qs_attr_float(reverse->call.node, "gamma", 1.05070102F), err);
}

QS_INLINE float celu(struct point p)
{
    return p.x > 0 ? 1 : p.y / p.a + 1;
}

int qs_celu_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, celu, alpha_of(reverse, 1), 0, err);
}

QS_INLINE float softplus(struct point p)
{
    return qs_sigmoid(p.x);
}

int qs_softplus_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, softplus, 0, 0, err);
}

/* tanh(softplus(x)) is (1 - s^2) / (1 + s^2) for s = sigmoid(-x). */
QS_INLINE float mish(struct point p)
{
    float shut = qs_sigmoid(-p.x);
    float t = (1 - shut * shut) / (1 + shut * shut);

    return t + p.x * (1 - t * t) * (1 - shut);
}

int qs_mish_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, mish, 0, 0, err);
}

QS_INLINE float softsign(struct point p)
{
    return (1 - fabsf(p.y)) * (1 - fabsf(p.y));
}

int qs_softsign_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, softsign, 0, 0, err);
}

/* Quantized values are often exactly 0, where the true slope would be infinite. */
QS_INLINE float square_root(struct point p)
{
    return p.y > 0 ? 0.5F / p.y : 0;
}

int qs_sqrt_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, square_root, 0, 0, err);
}

int qs_exp_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    qs_sum_products(reverse->to[0], reverse->from[0], reverse->call.out[0]);
    return 0;
}

QS_INLINE float logarithm(struct point p)
{
    return p.x > 0 ? 1 / p.x : 0;
}

int qs_log_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, logarithm, 0, 0, err);
}

QS_INLINE float error_function(struct point p)
{
    return 1.12837917F * qs_exp(-p.x * p.x);
}

int qs_erf_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, error_function, 0, 0, err);
}

/* NaN for an op that has no line here. */
static float libm_slope(const struct qs_op *op, float x, float y)
{
    if (op == &qs_op_sin || op == &qs_op_cos)
        return op == &qs_op_sin ? cosf(x) : -sinf(x);
    if (op == &qs_op_sinh || op == &qs_op_cosh)
        return op == &qs_op_sinh ? coshf(x) : sinhf(x);
    if (op == &qs_op_asin || op == &qs_op_acos)
        return (op == &qs_op_asin ? 1.0F : -1.0F) / sqrtf(1 - x * x);
    if (op == &qs_op_asinh || op == &qs_op_acosh)
        return 1 / sqrtf(op == &qs_op_asinh ? x * x + 1 : x * x - 1);
    if (op == &qs_op_atan || op == &qs_op_atanh)
        return 1 / (op == &qs_op_atan ? 1 + x * x : 1 - x * x);
    if (op == &qs_op_log1p || op == &qs_op_expm1)
        return op == &qs_op_log1p ? 1 / (1 + x) : y + 1;
    return op == &qs_op_tan ? 1 + y * y : NAN;
}

/* For the functions that cost a call to libm anyway. As with Sqrt, an infinite slope at the end of
 * the domain counts as 0. */
int qs_libm_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    const float *x = reverse->call.in[0]->data;
    const float *y = reverse->call.out[0]->data;
    const float *from = reverse->from[0]->data;
    float *to = reverse->to[0]->data;

    for (size_t i = 0, count = qs_tensor_count(reverse->to[0]); i < count; i++) {
        float slope = libm_slope(reverse->call.node->op, x[i], y[i]);

        to[i] = isinf(slope) ? 0 : from[i] * slope;
    }
    return 0;
}

QS_INLINE float shrink(struct point p)
{
    return fabsf(p.x) > p.a ? 1.0F : 0.0F;
}

int qs_shrink_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return chain(reverse, shrink, qs_attr_float(reverse->call.node, "lambd", 0.5F), 0, err);
}

/* The output is scale * level. With the rounding taken as the identity, its slope by the scale is
 * the rounding error within the grid, and the level beyond it (Esser et al., 2020). */
QS_VECTORIZED static float pass_grid(const float *x, const float *from, float *restrict to,
                                     size_t count, const struct qs_grid *grid, float outside)
{
    float low = (float)(grid->lowest - grid->zero_point);
    float high = (float)(grid->highest - grid->zero_point);
    float inverse = 1 / grid->scale;
    float sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++) {
        float exact = x[i] * inverse;
        float nearest = nearbyintf(exact);
        float level = qs_clamp(nearest, low, high);

        to[i] = from[i] * (level == nearest ? 1 : outside);
        sum += from[i] * (level - (level == nearest ? exact : 0));
    }
    return sum;
}

int qs_quantize_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    struct qs_grid grid = qs_quantize_node_grid(call->node);
    float *to = reverse->to[0] ? reverse->to[0]->data
                               : qs_call_scratch(call, qs_tensor_bytes(call->in[0]), err);

    if (!to)
        return -1;
    float by_scale =
        pass_grid(call->in[0]->data, reverse->from[0]->data, to, qs_tensor_count(call->in[0]),
                  &grid, (float)qs_attr_int(call->node, "pass_clipped", 0));
    if (reverse->sums.scale)
        *reverse->sums.scale += by_scale;
    return 0;
}
