/* Gemm and MatMul. */
#include <cblas.h>
#include <string.h>

#include "base/memory.h"
#include "ops/backward/backward.h"
#include "ops/linear/linear.h"

constexpr size_t DECODED_OUTPUTS = 256;

/* A MatMul has no transB, so this serves both ops. */
static bool matrix_rows(const struct qs_node *node, const struct qs_shape *weight,
                        struct qs_rows *rows)
{
    int axis = qs_attr_int(node, "transB", 0) ? 0 : 1;

    if (weight->rank != 2)
        return false;
    *rows = (struct qs_rows){
        .groups = 1,
        .outputs = weight->dim[axis],
        .taps = 1,
        .channels = weight->dim[1 - axis],
        .output_stride = axis ? 1 : weight->dim[1],
        .channel_stride = axis ? weight->dim[1] : 1,
        .axis = axis,
    };
    return true;
}

/* Only a plain matrix is packed; anything else is multiplied where it lies. */
static void *matrix_prepare(const struct qs_call *call, struct qs_error *err)
{
    struct qs_rows rows;
    bool plain = matrix_rows(call->node, &call->in[1]->shape, &rows);
    float *panels = qs_alloc(plain ? qs_tensor_count(call->in[1]) : 0, sizeof(float), err);

    if (panels && plain)
        qs_panels_pack(panels, call->in[1]->data, rows.channels, rows.outputs, rows.channel_stride,
                       rows.output_stride);
    return panels;
}

/* out = alpha * op(a) * weight + beta * out, with the weight where it lies or decoded by tiles. */
static int multiply_stored(const struct qs_call *call, const struct qs_rows *rows, float alpha,
                           float beta, struct qs_error *err)
{
    const struct qs_decoder *decoder = call->in[1]->decoder;
    bool turned = qs_attr_int(call->node, "transA", 0) != 0;
    size_t count = qs_tensor_count(call->out[0]) / MAX(rows->outputs, 1);
    size_t tile = decoder ? DECODED_OUTPUTS : rows->outputs;
    float *weights = decoder ? qs_call_scratch(call, tile * rows->channels * sizeof(float), err)
                             : call->in[1]->data;

    for (size_t first = 0; weights && first < rows->outputs; first += tile) {
        size_t width = MIN(tile, rows->outputs - first);

        if (decoder)
            decoder->decode(decoder, first, width, weights);
        cblas_sgemm(CblasRowMajor, turned ? CblasTrans : CblasNoTrans,
                    rows->axis ? CblasNoTrans : CblasTrans, (int)count, (int)width,
                    (int)rows->channels, alpha, call->in[0]->data,
                    (int)MAX(turned ? count : rows->channels, 1), weights,
                    (int)MAX(rows->axis ? width : rows->channels, 1), beta,
                    (float *)call->out[0]->data + first, (int)rows->outputs);
    }
    qs_stages_apply(call, 0, qs_tensor_count(call->out[0]));
    return weights ? 0 : -1;
}

/* The common case: the rows of input 0 times a matrix, plus a bias for each column. */
static int run_plain(const struct qs_call *call, const struct qs_rows *rows, struct qs_error *err)
{
    struct qs_product product = {
        .depth = rows->channels,
        .width = rows->outputs,
        .panels = call->prepared,
        .a_stride = rows->channels,
        .c_stride = rows->outputs,
        .accumulate = true,
    };
    size_t count = qs_tensor_count(call->out[0]) / MAX(product.width, 1);
    size_t tile = qs_tile_rows(product.depth, product.width);

    if (!call->prepared) {
        qs_fill_rows(call->out[0]->data, count, qs_linear_bias(call), product.width);
        return multiply_stored(call, rows, 1, 1, err);
    }
    for (size_t first = 0; first < count; first += tile) {
        product.rows = MIN(tile, count - first);
        product.a = (const float *)call->in[0]->data + first * product.depth;
        product.c = (float *)call->out[0]->data + first * product.width;
        qs_fill_rows(product.c, product.rows, qs_linear_bias(call), product.width);
        qs_panels_multiply(&product);
        qs_stages_apply(call, first * product.width, product.rows * product.width);
    }
    return 0;
}

static void matrix_gather(const struct qs_call *call, const size_t *positions, size_t count,
                          float *to)
{
    const struct qs_tensor *input = call->in[0];
    size_t depth = input->shape.dim[input->shape.rank - 1];

    for (size_t i = 0; i < count; i++)
        memcpy(to + i * depth, (const float *)input->data + positions[i] * depth,
               depth * sizeof *to);
}

static size_t matrix_macs(const struct qs_call *call)
{
    const struct qs_shape *input = &call->in[0]->shape;
    int axis = qs_attr_int(call->node, "transA", 0) ? 0 : input->rank - 1;

    return qs_tensor_count(call->out[0]) * input->dim[axis];
}

static int mismatch(const struct qs_call *call, struct qs_error *err)
{
    return qs_error_set(err, "cannot multiply %s by %s", qs_shape_text(&call->in[0]->shape).text,
                        qs_shape_text(&call->in[1]->shape).text);
}

/* The length of the axis that is `back` from the end, or 1 if there is none. */
static size_t dim_from_end(const struct qs_shape *shape, int back)
{
    return back < shape->rank ? shape->dim[shape->rank - 1 - back] : 1;
}

static int gemm_infer(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *a = &call->in[0]->shape;
    const struct qs_tensor *bias = qs_call_input(call, 2);
    bool turned = qs_attr_int(call->node, "transA", 0) != 0;
    struct qs_shape *shape = &call->out[0]->shape;
    struct qs_rows rows;

    if (a->rank != 2 || !matrix_rows(call->node, &call->in[1]->shape, &rows) ||
        a->dim[!turned] != rows.channels)
        return mismatch(call, err);
    call->out[0]->dtype = QS_FLOAT;
    *shape = (struct qs_shape){2, {a->dim[turned], rows.outputs}};
    for (int back = 0; bias && back < bias->shape.rank; back++) {
        size_t length = dim_from_end(&bias->shape, back);

        if (length != 1 && length != dim_from_end(shape, back))
            return qs_error_set(err, "the bias %s does not fit the output %s",
                                qs_shape_text(&bias->shape).text, qs_shape_text(shape).text);
    }
    return qs_linear_check(call, 0, err);
}

static int gemm_run(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_node *node = call->node;
    const struct qs_tensor *bias = qs_call_input(call, 2);
    struct qs_tensor *out = call->out[0];
    bool turned = qs_attr_int(node, "transA", 0) != 0;
    float alpha = qs_attr_float(node, "alpha", 1);
    float beta = bias ? qs_attr_float(node, "beta", 1) : 1;
    size_t bias_rows = bias ? dim_from_end(&bias->shape, 1) : 1;
    size_t bias_columns = bias ? dim_from_end(&bias->shape, 0) : out->shape.dim[1];
    struct qs_rows rows = {};

    matrix_rows(node, &call->in[1]->shape, &rows);
    if (!turned && alpha == 1 && beta == 1 && bias_rows == 1 && bias_columns == rows.outputs)
        return run_plain(call, &rows, err);
    qs_strided_copy(
        out->data, (ptrdiff_t[]){(ptrdiff_t)rows.outputs, 1}, bias ? bias->data : &(float){},
        (ptrdiff_t[]){bias_rows > 1 ? (ptrdiff_t)bias_columns : 0, bias && bias_columns > 1},
        &out->shape, sizeof(float));
    return multiply_stored(call, &rows, alpha, beta, err);
}

bool qs_stack_describe(const struct qs_shape *a, const struct qs_shape *b, struct qs_stack *stack)
{
    *stack = (struct qs_stack){dim_from_end(a, 1),
                               dim_from_end(a, 0),
                               b->rank > 1 ? dim_from_end(b, 0) : 1,
                               {MAX(MAX(a->rank, b->rank) - 2, 0), {}}};
    for (int back = 0; back < stack->batch.rank; back++) {
        size_t left = dim_from_end(a, back + 2);
        size_t right = dim_from_end(b, back + 2);

        if (left != right && left != 1 && right != 1)
            return false;
        stack->batch.dim[stack->batch.rank - 1 - back] = left == 1 ? right : left;
    }
    return a->rank && b->rank && stack->depth == dim_from_end(b, b->rank > 1);
}

static int matmul_infer(const struct qs_call *call, struct qs_error *err)
{
    struct qs_shape *shape = &call->out[0]->shape;
    struct qs_stack stack;

    if (qs_attr_find(call->node, "transA") || qs_attr_find(call->node, "transB"))
        return qs_error_set(err, "MatMul cannot transpose its inputs");
    if (!qs_stack_describe(&call->in[0]->shape, &call->in[1]->shape, &stack))
        return mismatch(call, err);
    call->out[0]->dtype = QS_FLOAT;
    *shape = stack.batch;
    if (call->in[0]->shape.rank > 1)
        shape->dim[shape->rank++] = stack.rows;
    if (call->in[1]->shape.rank > 1)
        shape->dim[shape->rank++] = stack.width;
    return qs_linear_check(call, stack.width, err);
}

size_t qs_stack_index(const struct qs_shape *operand, const struct qs_shape *batch, size_t entry)
{
    size_t index = 0;
    size_t stride = 1;

    for (int back = 0; back < batch->rank; back++) {
        size_t length = dim_from_end(operand, back + 2);

        index += entry % length * stride;
        entry /= dim_from_end(batch, back);
        stride *= length;
    }
    return index;
}

static int matmul_run(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_tensor *a = call->in[0];
    const struct qs_tensor *b = call->in[1];
    const float *bias = qs_linear_bias(call);
    struct qs_rows rows;
    struct qs_stack s;

    if (matrix_rows(call->node, &b->shape, &rows))
        return run_plain(call, &rows, err);
    qs_stack_describe(&a->shape, &b->shape, &s);
    for (size_t i = 0, size = s.rows * s.width; size && i < qs_shape_count(&s.batch); i++) {
        const float *left = a->data;
        const float *right = b->data;
        float *c = (float *)call->out[0]->data + i * size;
        bool started = bias || !s.depth;

        left += qs_stack_index(&a->shape, &s.batch, i) * s.rows * s.depth;
        right += qs_stack_index(&b->shape, &s.batch, i) * s.depth * s.width;
        if (started)
            qs_fill_rows(c, s.rows, bias, s.width);
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)s.rows, (int)s.width,
                    (int)s.depth, 1, left, (int)MAX(s.depth, 1), right, (int)s.width,
                    started ? 1 : 0, c, (int)s.width);
        qs_stages_apply(call, i * size, size);
    }
    return 0;
}

static const struct qs_linear matrix_linear = {
    .rows = matrix_rows,
    .gather = matrix_gather,
    .macs = matrix_macs,
    .streams = true,
};

const struct qs_op qs_op_gemm = {
    .name = "Gemm",
    .since = 11,
    .min_inputs = 2,
    .max_inputs = 3,
    .traits = QS_OP_FUSES,
    .rank = QS_RANK_MATRIX,
    .infer = gemm_infer,
    .prepare = matrix_prepare,
    .run = gemm_run,
    .backward = qs_product_backward,
    .linear = &matrix_linear,
};

const struct qs_op qs_op_matmul = {
    .name = "MatMul",
    .since = 1,
    .min_inputs = 2,
    .max_inputs = 3,
    .traits = QS_OP_FUSES,
    .infer = matmul_infer,
    .prepare = matrix_prepare,
    .run = matmul_run,
    .backward = qs_product_backward,
    .linear = &matrix_linear,
};
