/* A quantizer in a simulation. */
#include "base/vector.h"
#include "quantscope/op.h"

void qs_quantize_node_set_grid(struct qs_node *node, const struct qs_grid *grid)
{
    qs_attr_set_float(node, "scale", grid->scale);
    qs_attr_set_int(node, "zero_point", grid->zero_point);
    qs_attr_set_int(node, "lowest", grid->lowest);
    qs_attr_set_int(node, "highest", grid->highest);
    qs_attr_set_int(node, "format", grid->format);
}

struct qs_grid qs_quantize_node_grid(const struct qs_node *node)
{
    return (struct qs_grid){
        .scale = qs_attr_float(node, "scale", 1),
        .zero_point = (int32_t)qs_attr_int(node, "zero_point", 0),
        .lowest = (int32_t)qs_attr_int(node, "lowest", 0),
        .highest = (int32_t)qs_attr_int(node, "highest", 0),
        .format = (int)qs_attr_int(node, "format", QS_INT),
    };
}

void qs_quantize_node_pass_clipped(struct qs_node *node)
{
    qs_attr_set_int(node, "pass_clipped", 1);
}

static int quantize_infer(const struct qs_call *call, struct qs_error *err)
{
    if (call->in[0]->dtype != QS_FLOAT)
        return qs_error_set(err, "only float tensors can be quantized");
    call->out[0]->dtype = QS_FLOAT;
    call->out[0]->shape = call->in[0]->shape;
    call->out[0]->channels_last = call->in[0]->channels_last;
    return 0;
}

static int quantize_run(const struct qs_call *call, struct qs_error *)
{
    struct qs_grid grid = qs_quantize_node_grid(call->node);

    qs_grid_apply(&grid, call->in[0]->data, call->out[0]->data, qs_tensor_count(call->in[0]));
    return 0;
}

static bool quantize_stage(const struct qs_graph *, const struct qs_node *node,
                           struct qs_stage *stage)
{
    *stage = (struct qs_stage){.kind = QS_STAGE_QUANTIZE, .grid = qs_quantize_node_grid(node)};
    return true;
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

static int quantize_backward(const struct qs_reverse *reverse, struct qs_error *err)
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

const struct qs_op qs_op_quantize = {
    .name = "Quantize",
    .since = 10,
    .min_inputs = 1,
    .max_inputs = 1,
    .layout = QS_LAYOUT_ANY,
    .infer = quantize_infer,
    .run = quantize_run,
    .backward = quantize_backward,
    .stage = quantize_stage,
};
