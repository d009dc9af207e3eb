/* The ops that opset 23 added for transformers. */
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

/* The rewrites decompose Attention, so that its two products can be quantized. */
static int refuse_attention(const struct qs_call *, struct qs_error *err)
{
    return qs_error_set(err, "Attention runs only in a simplified graph");
}

const struct qs_op qs_op_attention = {
    .name = "Attention",
    .since = 23,
    .min_inputs = 3,
    .max_inputs = 4,
    .traits = QS_OP_KEEPS_RANK,
    .infer = refuse_attention,
    .run = refuse_attention,
};

/* The input as [batch][heads][tokens][width], with the strides of the middle axes. */
struct heads {
    size_t batch, heads, tokens, width;
    size_t head_stride, token_stride;
    size_t pairs; /* that are rotated, at the start of each head */
};

static struct heads heads_of(const struct qs_call *call)
{
    const struct qs_shape *shape = &call->in[0]->shape;
    const size_t *dim = shape->dim;
    size_t count = (size_t)MAX(qs_attr_int(call->node, "num_heads", 1), 1);
    size_t rotated = (size_t)qs_attr_int(call->node, "rotary_embedding_dim", 0);
    struct heads h = {dim[0], count, dim[1], dim[2] / count, dim[2] / count, dim[2], 0};

    if (shape->rank == 4)
        h = (struct heads){dim[0], dim[1], dim[2], dim[3], dim[2] * dim[3], dim[3], 0};
    h.pairs = (rotated ? rotated : h.width) / 2;
    return h;
}

static int infer_rotary(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *table = &call->in[1]->shape;

    if (qs_expect_rank(call->in[0], 3, 4, err) < 0 || qs_expect_type(call, 3, QS_INT64, err) < 0)
        return -1;
    for (size_t i = 0; i < 3; i++)
        if (qs_expect_type(call, i, QS_FLOAT, err) < 0)
            return -1;
    struct heads h = heads_of(call);
    if (table->rank < 2 || table->dim[table->rank - 1] != h.pairs || h.pairs > h.width / 2 ||
        !qs_shape_equal(table, &call->in[2]->shape) ||
        h.batch * h.heads * h.tokens * h.width != qs_tensor_count(call->in[0]))
        return qs_error_set(err, "tables of shape %s do not fit the input %s",
                            qs_shape_text(table).text, qs_shape_text(&call->in[0]->shape).text);
    qs_output_like(call->out[0], call->in[0]);
    return qs_expect_count(call, 3, h.batch * h.tokens, err);
}

static int run_rotary(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_tensor *positions = qs_call_input(call, 3);
    bool interleaved = qs_attr_int(call->node, "interleaved", 0) != 0;
    struct heads h = heads_of(call);
    size_t step = interleaved ? 2 : 1;
    size_t partner = interleaved ? 1 : h.pairs;

    qs_tensor_assign(call->out[0], call->in[0]);
    for (size_t token = 0; h.pairs && token < h.batch * h.tokens; token++) {
        size_t row = positions ? (size_t)((const int64_t *)positions->data)[token] : token;
        size_t start =
            token / h.tokens * h.heads * h.tokens * h.width + token % h.tokens * h.token_stride;

        if (row >= qs_tensor_count(call->in[1]) / h.pairs)
            return qs_error_set(err, "a position is outside the tables");
        for (size_t head = 0; head < h.heads; head++) {
            const float *cosines = (const float *)call->in[1]->data + row * h.pairs;
            const float *sines = (const float *)call->in[2]->data + row * h.pairs;
            float *x = (float *)call->out[0]->data + start + head * h.head_stride;

            for (size_t i = 0; i < h.pairs; i++, x += step) {
                float first = x[0];

                x[0] = cosines[i] * first - sines[i] * x[partner];
                x[partner] = sines[i] * first + cosines[i] * x[partner];
            }
        }
    }
    return 0;
}

const struct qs_op qs_op_rotary_embedding = {
    .name = "RotaryEmbedding",
    .since = 23,
    .min_inputs = 3,
    .max_inputs = 4,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_rotary,
    .run = run_rotary,
    .backward = qs_rotary_backward,
};
