/* Activation functions, each beside its derivative. */
#include <string.h>

#include "ops/table.h"
#include "ops/unary.h"

static int infer_clip(const struct qs_call *call, struct qs_error *err)
{
    qs_output_like(call->out[0], call->in[0]);
    if (qs_expect_count(call, 1, 1, err) < 0 || qs_expect_count(call, 2, 1, err) < 0)
        return -1;
    return qs_expect_all(call, call->in[0]->dtype == QS_INT64 ? QS_INT64 : QS_FLOAT, err);
}

static double bound(const struct qs_call *call, size_t index, double fallback)
{
    return qs_call_input(call, index) ? qs_tensor_get(call->in[index], 0) : fallback;
}

/* Relu is Clip with 0 for the lower bound that it lacks. */
static double lower_bound(const struct qs_call *call)
{
    return bound(call, 1, call->node->op == &qs_op_relu ? 0 : -INFINITY);
}

QS_VECTORIZED static void clip(struct qs_unary pass)
{
    float low = (float)lower_bound(pass.call);
    float high = (float)bound(pass.call, 2, INFINITY);

    QS_MAP(pass, qs_clamp(x, low, high), y > low && y < high ? 1.0F : 0.0F);
}

QS_VECTORIZED static int run_clip(const struct qs_call *call, struct qs_error *)
{
    const int64_t *from = call->in[0]->data;
    int64_t *to = call->out[0]->data;
    int64_t lowest = qs_truncate(lower_bound(call));
    int64_t highest = qs_truncate(bound(call, 2, INFINITY));

    if (call->in[0]->dtype == QS_FLOAT)
        clip((struct qs_unary){call, nullptr, call->out[0]->data});
    else
        for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
            to[i] = MIN(MAX(from[i], lowest), highest);
    return 0;
}

static int clip_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    const float *y = reverse->call.out[0]->data;
    const float *from = reverse->from[0]->data;

    for (size_t k = 1; k < reverse->call.node->input_count; k++) {
        if (!reverse->to[k])
            continue;
        float limit = (float)qs_tensor_get(reverse->call.in[k], 0);
        double sum = 0;

        for (size_t i = 0, count = qs_tensor_count(reverse->from[0]); i < count; i++)
            sum += y[i] == limit ? from[i] : 0;
        qs_tensor_put(reverse->to[k], 0, sum);
    }
    if (reverse->to[0])
        clip((struct qs_unary){&reverse->call, from, reverse->to[0]->data});
    return 0;
}

static bool clip_stage(const struct qs_graph *graph, const struct qs_node *node,
                       struct qs_stage *stage)
{
    float bounds[2] = {node->op == &qs_op_relu ? 0 : -INFINITY, INFINITY};

    for (size_t i = 0; i < 2; i++) {
        int value = qs_node_input(node, 1 + i);
        const struct qs_tensor *constant = qs_graph_constant(graph, value);

        if (value == QS_NONE)
            continue;
        if (!constant || constant->dtype != QS_FLOAT || qs_tensor_count(constant) != 1)
            return false;
        bounds[i] = (float)qs_tensor_get(constant, 0);
    }
    *stage = (struct qs_stage){.kind = QS_STAGE_CLAMP, .low = bounds[0], .high = bounds[1]};
    return bounds[0] <= bounds[1];
}

#define CLIPPING                                                                                   \
    .infer = infer_clip, .run = run_clip, .stage = clip_stage, .backward = clip_backward

const struct qs_op qs_op_clip = {QS_ELEMENTWISE("Clip", 12, 1, 3, 0), CLIPPING};
const struct qs_op qs_op_relu = {QS_ELEMENTWISE("Relu", 6, 1, 1, QS_OP_HOMOGENEOUS), CLIPPING};

static float alpha_of(struct qs_unary pass, float fallback)
{
    return qs_attr_float(pass.call->node, "alpha", fallback);
}

QS_VECTORIZED static void leaky_relu(struct qs_unary pass)
{
    float alpha = alpha_of(pass, 0.01F);

    QS_MAP(pass, x > 0 ? x : alpha * x, x > 0 ? 1 : alpha);
}

/* The product keeps a NaN. */
QS_VECTORIZED static void thresholded_relu(struct qs_unary pass)
{
    float alpha = alpha_of(pass, 1);

    QS_MAP(pass, x > alpha ? x : 0 * x, x > alpha ? 1.0F : 0.0F);
}

QS_VECTORIZED static void sigmoid(struct qs_unary pass)
{
    QS_MAP(pass, qs_sigmoid(x), y * (1 - y));
}

QS_VECTORIZED static void hyperbolic_tangent(struct qs_unary pass)
{
    QS_MAP(pass, qs_tanh(x), 1 - y * y);
}

QS_VECTORIZED static void hard_sigmoid(struct qs_unary pass)
{
    float alpha = alpha_of(pass, 0.2F);
    float beta = qs_attr_float(pass.call->node, "beta", 0.5F);

    QS_MAP(pass, qs_clamp(alpha * x + beta, 0, 1), y > 0 && y < 1 ? alpha : 0);
}

QS_VECTORIZED static void hard_swish(struct qs_unary pass)
{
    QS_MAP(pass, x * qs_clamp(1.0F / 6 * x + 0.5F, 0, 1),
           x <= -3  ? 0
           : x >= 3 ? 1
                    : x * (1.0F / 3) + 0.5F);
}

QS_INLINE float gate_slope(float x, float y, float a, float b)
{
    float open = qs_sigmoid(x * (a + b * x * x));

    return open + y * (1 - open) * (a + 3 * b * x * x);
}

/* x * sigmoid(a * x + b * x^3), which covers Swish and the tanh form of GELU. */
QS_VECTORIZED static void gate(struct qs_unary pass, float a, float b)
{
    QS_MAP(pass, x * qs_sigmoid(x * (a + b * x * x)), gate_slope(x, y, a, b));
}

static void swish(struct qs_unary pass)
{
    gate(pass, alpha_of(pass, 1), 0);
}

QS_VECTORIZED static void gelu(struct qs_unary pass)
{
    constexpr float slope = 1.59576912F; /* 2 * sqrt(2 / pi) */

    if (strcmp(qs_attr_text(pass.call->node, "approximate", "none"), "tanh") == 0)
        gate(pass, slope, slope * 0.044715F);
    else
        QS_MAP(pass, 0.5F * x * (1 + qs_erf(x * 0.707106781F)),
               0.5F * (1 + qs_erf(x * 0.707106781F)) + x * 0.39894228F * qs_exp(-0.5F * x * x));
}

QS_VECTORIZED static void elu(struct qs_unary pass)
{
    float alpha = alpha_of(pass, 1);

    QS_MAP(pass, x > 0 ? x : alpha * (qs_exp(x) - 1), x > 0 ? 1 : y + alpha);
}

QS_VECTORIZED static void selu(struct qs_unary pass)
{
    float alpha = alpha_of(pass, 1.67326319F);
    float gamma = qs_attr_float(pass.call->node, "gamma", 1.05070102F);

    QS_MAP(pass, gamma * (x > 0 ? x : alpha * (qs_exp(x) - 1)), x > 0 ? gamma : y + alpha * gamma);
}

QS_VECTORIZED static void celu(struct qs_unary pass)
{
    float alpha = alpha_of(pass, 1);

    QS_MAP(pass, qs_at_least(x, 0) + qs_at_most(alpha * (qs_exp(x * (1 / alpha)) - 1), 0),
           x > 0 ? 1 : y / alpha + 1);
}

/* max(x, 0) + log(1 + u) for u = exp(-|x|), by the series of 2 * atanh(u / (2 + u)). */
QS_INLINE float log1p_exp(float x)
{
    float u = qs_exp(-fabsf(x));
    float z = u / (2.0F + u);
    float s = z * z;
    float tail = 1.0F / 7 + s * (1.0F / 9 + s * (1.0F / 11 + s * (1.0F / 13)));

    return qs_at_least(x, 0) + 2.0F * z * (1.0F + s * (1.0F / 3 + s * (0.2F + s * tail)));
}

QS_VECTORIZED static void softplus(struct qs_unary pass)
{
    QS_MAP(pass, log1p_exp(x), qs_sigmoid(x));
}

/* tanh(softplus(x)) is (1 - s^2) / (1 + s^2) for s = sigmoid(-x). */
QS_INLINE float mish_slope(float x)
{
    float shut = qs_sigmoid(-x);
    float t = (1 - shut * shut) / (1 + shut * shut);

    return t + x * (1 - t * t) * (1 - shut);
}

QS_VECTORIZED static void mish(struct qs_unary pass)
{
    QS_MAP(pass, x * qs_tanh(log1p_exp(x)), mish_slope(x));
}

QS_VECTORIZED static void softsign(struct qs_unary pass)
{
    QS_MAP(pass, x / (1 + fabsf(x)), (1 - fabsf(y)) * (1 - fabsf(y)));
}

static void shrink(struct qs_unary pass)
{
    float limit = qs_attr_float(pass.call->node, "lambd", 0.5F);
    float bias = qs_attr_float(pass.call->node, "bias", 0);

    QS_MAP(pass, fabsf(x) > limit ? x - copysignf(1, x) * bias : 0, fabsf(x) > limit ? 1.0F : 0.0F);
}

const struct qs_op qs_op_leaky_relu = {QS_FLOAT_MAP("LeakyRelu", 6, QS_OP_HOMOGENEOUS, leaky_relu)};
const struct qs_op qs_op_thresholded_relu = {
    QS_FLOAT_MAP("ThresholdedRelu", 10, 0, thresholded_relu)};
const struct qs_op qs_op_sigmoid = {QS_FLOAT_MAP("Sigmoid", 6, 0, sigmoid)};
const struct qs_op qs_op_tanh = {QS_FLOAT_MAP("Tanh", 6, 0, hyperbolic_tangent)};
const struct qs_op qs_op_hard_sigmoid = {QS_FLOAT_MAP("HardSigmoid", 6, 0, hard_sigmoid)};
const struct qs_op qs_op_hard_swish = {QS_FLOAT_MAP("HardSwish", 14, 0, hard_swish)};
const struct qs_op qs_op_swish = {QS_FLOAT_MAP("Swish", 24, 0, swish)};
const struct qs_op qs_op_gelu = {QS_FLOAT_MAP("Gelu", 20, 0, gelu)};
const struct qs_op qs_op_elu = {QS_FLOAT_MAP("Elu", 6, 0, elu)};
const struct qs_op qs_op_selu = {QS_FLOAT_MAP("Selu", 6, 0, selu)};
const struct qs_op qs_op_celu = {QS_FLOAT_MAP("Celu", 12, 0, celu)};
const struct qs_op qs_op_softplus = {QS_FLOAT_MAP("Softplus", 1, 0, softplus)};
const struct qs_op qs_op_mish = {QS_FLOAT_MAP("Mish", 18, 0, mish)};
const struct qs_op qs_op_softsign = {QS_FLOAT_MAP("Softsign", 1, 0, softsign)};
const struct qs_op qs_op_shrink = {QS_FLOAT_MAP("Shrink", 9, 0, shrink)};
