/* Gradients of Gemm and MatMul. */
#include <cblas.h>

#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/linear/linear.h"

constexpr int FOLDED =
    64; /* narrow rows are summed this many floats at a time, to fill the vectors */

QS_VECTORIZED static void add_rows(float *restrict sums, const float *from, size_t count,
                                   size_t width)
{
    for (size_t row = 0; row < count; row++, from += width)
        for (size_t i = 0; i < width; i++)
            sums[i] += from[i];
}

void qs_add_rows(float *sums, const float *from, size_t count, size_t width)
{
    float folded[FOLDED] = {};
    size_t fold = width ? FOLDED / width : 0;
    size_t done = fold ? count - count % fold : 0;

    if (done) {
        add_rows(folded, from, done / fold, fold * width);
        add_rows(sums, folded, fold, width);
    }
    add_rows(sums, from + done * width, count - done, width);
}

/* A rows x columns matrix, whose memory holds its transpose if `turned`. */
struct matrix {
    float *data;
    size_t rows, columns;
    bool turned;
};

static struct matrix transposed(struct matrix m)
{
    return (struct matrix){m.data, m.columns, m.rows, !m.turned};
}

static int stride_of(struct matrix m)
{
    return (int)MAX(m.turned ? m.rows : m.columns, 1);
}

/* c += alpha * a * b */
static void add_product(struct matrix c, float alpha, struct matrix a, struct matrix b)
{
    struct matrix left = c.turned ? transposed(b) : a;
    struct matrix right = c.turned ? transposed(a) : b;

    cblas_sgemm(CblasRowMajor, left.turned ? CblasTrans : CblasNoTrans,
                right.turned ? CblasTrans : CblasNoTrans, (int)left.rows, (int)right.columns,
                (int)left.columns, alpha, left.data, stride_of(left), right.data, stride_of(right),
                1, c.data, stride_of(c));
}

/* The matrix of that form at an index of a tensor's stack. */
static struct matrix within(struct matrix form, void *data, size_t index)
{
    form.data = (float *)data + index * form.rows * form.columns;
    return form;
}

/* One plain weight multiplies all rows of input 0 at once. */
static struct qs_stack stack_of(const struct qs_call *call)
{
    struct qs_stack stack = {};
    struct qs_rows rows;

    if (call->node->op->linear->rows(call->node, &call->in[1]->shape, &rows))
        return (struct qs_stack){
            qs_tensor_count(call->out[0]) / MAX(rows.outputs, 1), rows.channels, rows.outputs, {}};
    qs_stack_describe(&call->in[0]->shape, &call->in[1]->shape, &stack);
    return stack;
}

int qs_product_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    const struct qs_call *call = &reverse->call;
    const struct qs_node *node = call->node;
    bool is_gemm = node->op == &qs_op_gemm;
    float alpha = is_gemm ? qs_attr_float(node, "alpha", 1) : 1;
    struct qs_stack s = stack_of(call);
    struct matrix a = {nullptr, s.rows, s.depth, qs_attr_int(node, "transA", 0) != 0};
    struct matrix b = {nullptr, s.depth, s.width, qs_attr_int(node, "transB", 0) != 0};
    struct matrix y = {nullptr, s.rows, s.width, false};
    struct qs_tensor *by_bias = node->input_count > 2 ? reverse->to[2] : nullptr;
    size_t count = qs_shape_count(&s.batch);

    qs_zero_gradients(reverse, 0);
    for (size_t i = 0; i < count; i++) {
        size_t left = qs_stack_index(&call->in[0]->shape, &s.batch, i);
        size_t right = qs_stack_index(&call->in[1]->shape, &s.batch, i);
        struct matrix from = within(y, reverse->from[0]->data, i);
        struct matrix inputs = transposed(within(a, call->in[0]->data, left));

        if (reverse->to[0])
            add_product(within(a, reverse->to[0]->data, left), alpha, from,
                        transposed(within(b, call->in[1]->data, right)));
        if (reverse->to[1])
            add_product(within(b, reverse->to[1]->data, right), alpha, inputs, from);
        if (reverse->sums.weights)
            add_product((struct matrix){reverse->sums.weights, s.depth, s.width, true}, alpha,
                        inputs, from);
    }
    if (reverse->sums.bias)
        qs_add_rows(reverse->sums.bias, reverse->from[0]->data, count * s.rows, s.width);
    if (is_gemm)
        qs_sum_scaled(by_bias, reverse->from[0], qs_attr_float(node, "beta", 1));
    else if (by_bias)
        qs_add_rows(by_bias->data, reverse->from[0]->data, count * s.rows, s.width);
    return 0;
}
