/* Mathematical functions of one number, each beside its derivative. */
#include "ops/backward/backward.h"
#include "ops/table.h"
#include "ops/unary.h"

static int infer_number(const struct qs_call *call, struct qs_error *err)
{
    qs_output_like(call->out[0], call->in[0]);
    return call->in[0]->dtype == QS_INT64 ? 0 : qs_expect_type(call, 0, QS_FLOAT, err);
}

int qs_unary_run(const struct qs_call *call, struct qs_error *)
{
    const struct qs_function *function = call->node->op->variant;
    const int64_t *from = call->in[0]->data;
    int64_t *to = call->out[0]->data;

    if (call->in[0]->dtype == QS_FLOAT)
        function->floats((struct qs_unary){call, nullptr, call->out[0]->data});
    else
        for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
            to[i] = function->integers(from[i]);
    return 0;
}

int qs_unary_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    const struct qs_function *function = reverse->call.node->op->variant;

    function->floats(
        (struct qs_unary){&reverse->call, reverse->from[0]->data, reverse->to[0]->data});
    return 0;
}

/* The lowest integer wraps to itself. */
static int64_t negate_integer(int64_t x)
{
    return (int64_t)(0 - (uint64_t)x);
}

QS_VECTORIZED static void negate(struct qs_unary pass)
{
    QS_MAP(pass, -x, -1.0F);
}

static int64_t absolute_integer(int64_t x)
{
    return x < 0 ? negate_integer(x) : x;
}

QS_VECTORIZED static void absolute(struct qs_unary pass)
{
    QS_MAP(pass, fabsf(x), x > 0 ? 1.0F : -1.0F);
}

static int64_t sign_integer(int64_t x)
{
    return (x > 0) - (x < 0);
}

QS_VECTORIZED static void sign(struct qs_unary pass)
{
    QS_MAP(pass, x > 0 || x < 0 ? copysignf(1, x) : x, 0);
}

const struct qs_op qs_op_neg = {QS_FUNCTION("Neg", 6, 0, negate, negate_integer),
                                .infer = infer_number, .backward = qs_unary_backward};
const struct qs_op qs_op_abs = {QS_FUNCTION("Abs", 6, 0, absolute, absolute_integer),
                                .infer = infer_number, .backward = qs_unary_backward};
const struct qs_op qs_op_sign = {QS_FUNCTION("Sign", 9, 0, sign, sign_integer),
                                 .infer = infer_number, .backward = qs_zero_backward};

QS_VECTORIZED static void reciprocal(struct qs_unary pass)
{
    QS_MAP(pass, 1 / x, -y * y);
}

/* Quantized values are often exactly 0, where the true slope would be infinite. */
QS_VECTORIZED static void square_root(struct qs_unary pass)
{
    QS_MAP(pass, sqrtf(x), y > 0 ? 0.5F / y : 0);
}

QS_VECTORIZED static void exponential(struct qs_unary pass)
{
    QS_MAP(pass, qs_exp(x), y);
}

static void logarithm(struct qs_unary pass)
{
    QS_MAP(pass, logf(x), x > 0 ? 1 / x : 0);
}

QS_VECTORIZED static void error_function(struct qs_unary pass)
{
    QS_MAP(pass, qs_erf(x), 1.12837917F * qs_exp(-x * x));
}

const struct qs_op qs_op_reciprocal = {QS_FLOAT_MAP("Reciprocal", 6, 0, reciprocal)};
const struct qs_op qs_op_sqrt = {QS_FLOAT_MAP("Sqrt", 6, 0, square_root)};
const struct qs_op qs_op_exp = {QS_FLOAT_MAP("Exp", 6, 0, exponential)};
const struct qs_op qs_op_log = {QS_FLOAT_MAP("Log", 6, 0, logarithm)};
const struct qs_op qs_op_erf = {QS_FLOAT_MAP("Erf", 9, 0, error_function)};

QS_VECTORIZED static void round_down(struct qs_unary pass)
{
    QS_MAP(pass, floorf(x), 0);
}

QS_VECTORIZED static void round_up(struct qs_unary pass)
{
    QS_MAP(pass, ceilf(x), 0);
}

QS_VECTORIZED static void round_to_even(struct qs_unary pass)
{
    QS_MAP(pass, nearbyintf(x), 0);
}

#define ROUNDING(op_name, opset, kernel)                                                           \
    QS_FUNCTION(op_name, opset, 0, .floats = (kernel)), .infer = qs_infer_like_float,              \
        .backward = qs_zero_backward

const struct qs_op qs_op_floor = {ROUNDING("Floor", 6, round_down)};
const struct qs_op qs_op_ceil = {ROUNDING("Ceil", 6, round_up)};
const struct qs_op qs_op_round = {ROUNDING("Round", 11, round_to_even)};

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

/* Functions of the C library, which do not vectorise. */
struct libm {
    struct qs_function base;
    float (*function)(float x);
};

/* As with Sqrt, an infinite slope at the end of the domain counts as 0. */
static float finite_or_zero(float slope)
{
    return isinf(slope) ? 0 : slope;
}

static void call_libm(struct qs_unary pass)
{
    const struct qs_op *op = pass.call->node->op;
    const struct libm *libm = op->variant;

    QS_MAP(pass, libm->function(x), finite_or_zero(libm_slope(op, x, y)));
}

#define LIBM(op_name, opset, function)                                                             \
    QS_ELEMENTWISE(op_name, opset, 1, 1, 0), .infer = qs_infer_like_float, .run = qs_unary_run,    \
        .variant = &(const struct libm){{.floats = call_libm}, function},                          \
        .backward = qs_unary_backward

const struct qs_op qs_op_sin = {LIBM("Sin", 7, sinf)};
const struct qs_op qs_op_cos = {LIBM("Cos", 7, cosf)};
const struct qs_op qs_op_tan = {LIBM("Tan", 7, tanf)};
const struct qs_op qs_op_asin = {LIBM("Asin", 7, asinf)};
const struct qs_op qs_op_acos = {LIBM("Acos", 7, acosf)};
const struct qs_op qs_op_atan = {LIBM("Atan", 7, atanf)};
const struct qs_op qs_op_sinh = {LIBM("Sinh", 9, sinhf)};
const struct qs_op qs_op_cosh = {LIBM("Cosh", 9, coshf)};
const struct qs_op qs_op_asinh = {LIBM("Asinh", 9, asinhf)};
const struct qs_op qs_op_acosh = {LIBM("Acosh", 9, acoshf)};
const struct qs_op qs_op_atanh = {LIBM("Atanh", 9, atanhf)};
const struct qs_op qs_op_log1p = {LIBM("Log1p", 29, log1pf)};
const struct qs_op qs_op_expm1 = {LIBM("Expm1", 29, expm1f)};
