/* Activation functions. */
#include <string.h>

#include "ops/backward/backward.h"
#include "ops/table.h"
#include "ops/unary.h"

/* Like qs_map, for a function with two parameters. */
QS_INLINE int map_with(const struct qs_call *call, float (*function)(float x, float a, float b),
                       float a, float b, struct qs_error *)
{
    const float *restrict from = call->in[0]->data;
    float *restrict to = call->out[0]->data;

    for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
        to[i] = function(from[i], a, b);
    return 0;
}

static int infer_clip(const struct qs_call *call, struct qs_error *err)
{
    qs_output_like(call->out[0], call->in[0]);
    if (qs_expect_count(call, 1, 1, err) < 0 || qs_expect_count(call, 2, 1, err) < 0)
        return -1;
    return qs_expect_all(call, call->in[0]->dtype == QS_INT64 ? QS_INT64 : QS_FLOAT, err);
}

static double bound(const struct qs_tensor *tensor, double fallback)
{
    return tensor ? qs_tensor_get(tensor, 0) : fallback;
}

QS_VECTORIZED static int clamp(const struct qs_call *call, double low, double high,
                               struct qs_error *err)
{
    const int64_t *from = call->in[0]->data;
    int64_t *to = call->out[0]->data;
    int64_t lowest = qs_truncate(low);
    int64_t highest = qs_truncate(high);

    if (call->in[0]->dtype == QS_FLOAT)
        return map_with(call, qs_clamp, (float)low, (float)high, err);
    for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
        to[i] = MIN(MAX(from[i], lowest), highest);
    return 0;
}

static int run_clip(const struct qs_call *call, struct qs_error *err)
{
    return clamp(call, bound(qs_call_input(call, 1), -INFINITY),
                 bound(qs_call_input(call, 2), INFINITY), err);
}

static bool clip_stage(const struct qs_graph *graph, const struct qs_node *node,
                       struct qs_stage *stage)
{
    float bounds[2] = {-INFINITY, INFINITY};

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

const struct qs_op qs_op_clip = {QS_ELEMENTWISE("Clip", 12, 1, 3, 0), .infer = infer_clip,
                                 .run = run_clip, .stage = clip_stage,
                                 .backward = qs_clip_backward};

static int run_relu(const struct qs_call *call, struct qs_error *err)
{
    return clamp(call, 0, INFINITY, err);
}

static bool relu_stage(const struct qs_graph *, const struct qs_node *, struct qs_stage *stage)
{
    *stage = (struct qs_stage){.kind = QS_STAGE_CLAMP, .low = 0, .high = INFINITY};
    return true;
}

const struct qs_op qs_op_relu = {QS_ELEMENTWISE("Relu", 6, 1, 1, QS_OP_HOMOGENEOUS),
                                 .infer = infer_clip, .run = run_relu, .stage = relu_stage,
                                 .backward = qs_relu_backward};

static float alpha_of(const struct qs_call *call, float fallback)
{
    return qs_attr_float(call->node, "alpha", fallback);
}

/* Keeps what is above the threshold, and scales the rest. */
QS_INLINE float leak(float x, float threshold, float slope)
{
    return x > threshold ? x : slope * x;
}

QS_VECTORIZED static int run_leaky_relu(const struct qs_call *call, struct qs_error *err)
{
    return map_with(call, leak, 0, alpha_of(call, 0.01F), err);
}

const struct qs_op qs_op_leaky_relu = {
    QS_FLOAT_MAP("LeakyRelu", 6, QS_OP_HOMOGENEOUS, run_leaky_relu),
    .backward = qs_leaky_relu_backward};

static int run_thresholded_relu(const struct qs_call *call, struct qs_error *err)
{
    return map_with(call, leak, alpha_of(call, 1), 0, err);
}

const struct qs_op qs_op_thresholded_relu = {
    QS_FLOAT_MAP("ThresholdedRelu", 10, 0, run_thresholded_relu),
    .backward = qs_thresholded_relu_backward};

QS_VECTORIZED static int run_sigmoid(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, qs_sigmoid, err);
}

const struct qs_op qs_op_sigmoid = {QS_FLOAT_MAP("Sigmoid", 6, 0, run_sigmoid),
                                    .backward = qs_sigmoid_backward};

QS_VECTORIZED static int run_tanh(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, qs_tanh, err);
}

const struct qs_op qs_op_tanh = {QS_FLOAT_MAP("Tanh", 6, 0, run_tanh),
                                 .backward = qs_tanh_backward};

QS_INLINE float hard_sigmoid(float x, float slope, float offset)
{
    return qs_clamp(slope * x + offset, 0, 1);
}

QS_VECTORIZED static int run_hard_sigmoid(const struct qs_call *call, struct qs_error *err)
{
    return map_with(call, hard_sigmoid, alpha_of(call, 0.2F),
                    qs_attr_float(call->node, "beta", 0.5F), err);
}

const struct qs_op qs_op_hard_sigmoid = {QS_FLOAT_MAP("HardSigmoid", 6, 0, run_hard_sigmoid),
                                         .backward = qs_hard_sigmoid_backward};

QS_INLINE float hard_swish(float x)
{
    return x * hard_sigmoid(x, 1.0F / 6, 0.5F);
}

QS_VECTORIZED static int run_hard_swish(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, hard_swish, err);
}

const struct qs_op qs_op_hard_swish = {QS_FLOAT_MAP("HardSwish", 14, 0, run_hard_swish),
                                       .backward = qs_hard_swish_backward};

/* x * sigmoid(a * x + b * x^3), which covers Swish and the tanh form of GELU. */
QS_INLINE float gate(float x, float a, float b)
{
    return x * qs_sigmoid(x * (a + b * x * x));
}

QS_VECTORIZED static int run_swish(const struct qs_call *call, struct qs_error *err)
{
    return map_with(call, gate, alpha_of(call, 1), 0, err);
}

const struct qs_op qs_op_swish = {QS_FLOAT_MAP("Swish", 24, 0, run_swish),
                                  .backward = qs_swish_backward};

QS_INLINE float gelu(float x)
{
    return 0.5F * x * (1.0F + qs_erf(x * 0.707106781F));
}

QS_VECTORIZED static int run_gelu(const struct qs_call *call, struct qs_error *err)
{
    const float slope = 1.59576912F; /* 2 * sqrt(2 / pi) */

    if (strcmp(qs_attr_text(call->node, "approximate", "none"), "tanh") == 0)
        return map_with(call, gate, slope, slope * 0.044715F, err);
    return qs_map(call, gelu, err);
}

const struct qs_op qs_op_gelu = {QS_FLOAT_MAP("Gelu", 20, 0, run_gelu),
                                 .backward = qs_gelu_backward};

QS_INLINE float scaled_elu(float x, float alpha, float gain)
{
    return gain * (x > 0 ? x : alpha * (qs_exp(x) - 1.0F));
}

QS_VECTORIZED static int run_elu(const struct qs_call *call, struct qs_error *err)
{
    return map_with(call, scaled_elu, alpha_of(call, 1), 1, err);
}

const struct qs_op qs_op_elu = {QS_FLOAT_MAP("Elu", 6, 0, run_elu), .backward = qs_elu_backward};

QS_VECTORIZED static int run_selu(const struct qs_call *call, struct qs_error *err)
{
    return map_with(call, scaled_elu, alpha_of(call, 1.67326319F),
                    qs_attr_float(call->node, "gamma", 1.05070102F), err);
}

const struct qs_op qs_op_selu = {QS_FLOAT_MAP("Selu", 6, 0, run_selu),
                                 .backward = qs_selu_backward};

QS_INLINE float celu(float x, float alpha, float inverse)
{
    return qs_at_least(x, 0) + qs_at_most(alpha * (qs_exp(x * inverse) - 1.0F), 0);
}

QS_VECTORIZED static int run_celu(const struct qs_call *call, struct qs_error *err)
{
    return map_with(call, celu, alpha_of(call, 1), 1 / alpha_of(call, 1), err);
}

const struct qs_op qs_op_celu = {QS_FLOAT_MAP("Celu", 12, 0, run_celu),
                                 .backward = qs_celu_backward};

/* max(x, 0) + log(1 + u) for u = exp(-|x|), by the series of 2 * atanh(u / (2 + u)). */
QS_INLINE float softplus(float x)
{
    float u = qs_exp(-fabsf(x));
    float z = u / (2.0F + u);
    float s = z * z;
    float tail = 1.0F / 7 + s * (1.0F / 9 + s * (1.0F / 11 + s * (1.0F / 13)));

    return qs_at_least(x, 0) + 2.0F * z * (1.0F + s * (1.0F / 3 + s * (0.2F + s * tail)));
}

QS_VECTORIZED static int run_softplus(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, softplus, err);
}

const struct qs_op qs_op_softplus = {QS_FLOAT_MAP("Softplus", 1, 0, run_softplus),
                                     .backward = qs_softplus_backward};

QS_INLINE float mish(float x)
{
    return x * qs_tanh(softplus(x));
}

QS_VECTORIZED static int run_mish(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, mish, err);
}

const struct qs_op qs_op_mish = {QS_FLOAT_MAP("Mish", 18, 0, run_mish),
                                 .backward = qs_mish_backward};

QS_INLINE float softsign(float x)
{
    return x / (1.0F + fabsf(x));
}

QS_VECTORIZED static int run_softsign(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, softsign, err);
}

const struct qs_op qs_op_softsign = {QS_FLOAT_MAP("Softsign", 1, 0, run_softsign),
                                     .backward = qs_softsign_backward};

QS_INLINE float shrink(float x, float limit, float bias)
{
    return fabsf(x) > limit ? x - copysignf(1, x) * bias : 0;
}

static int run_shrink(const struct qs_call *call, struct qs_error *err)
{
    return map_with(call, shrink, qs_attr_float(call->node, "lambd", 0.5F),
                    qs_attr_float(call->node, "bias", 0), err);
}

const struct qs_op qs_op_shrink = {QS_FLOAT_MAP("Shrink", 9, 0, run_shrink),
                                   .backward = qs_shrink_backward};
