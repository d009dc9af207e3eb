/* Mathematical functions of one number. */
#include "ops/backward/backward.h"
#include "ops/table.h"
#include "ops/unary.h"

static int infer_number(const struct qs_call *call, struct qs_error *err)
{
    qs_output_like(call->out[0], call->in[0]);
    return call->in[0]->dtype == QS_INT64 ? 0 : qs_expect_type(call, 0, QS_FLOAT, err);
}

static int map_integers(const struct qs_call *call, int64_t (*function)(int64_t x))
{
    const int64_t *from = call->in[0]->data;
    int64_t *to = call->out[0]->data;

    for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
        to[i] = function(from[i]);
    return 0;
}

/* The lowest integer wraps to itself. */
static int64_t negate_integer(int64_t x)
{
    return (int64_t)(0 - (uint64_t)x);
}

QS_INLINE float negate(float x)
{
    return -x;
}

static int64_t absolute_integer(int64_t x)
{
    return x < 0 ? negate_integer(x) : x;
}

static int64_t sign_integer(int64_t x)
{
    return (x > 0) - (x < 0);
}

QS_INLINE float sign(float x)
{
    return x > 0 || x < 0 ? copysignf(1, x) : x;
}

QS_INLINE float reciprocal(float x)
{
    return 1.0F / x;
}

QS_VECTORIZED static int run_neg(const struct qs_call *call, struct qs_error *err)
{
    return call->in[0]->dtype == QS_FLOAT ? qs_map(call, negate, err)
                                          : map_integers(call, negate_integer);
}

const struct qs_op qs_op_neg = {QS_ELEMENTWISE("Neg", 6, 1, 1, 0), .infer = infer_number,
                                .run = run_neg, .backward = qs_neg_backward};

QS_VECTORIZED static int run_abs(const struct qs_call *call, struct qs_error *err)
{
    return call->in[0]->dtype == QS_FLOAT ? qs_map(call, fabsf, err)
                                          : map_integers(call, absolute_integer);
}

const struct qs_op qs_op_abs = {QS_ELEMENTWISE("Abs", 6, 1, 1, 0), .infer = infer_number,
                                .run = run_abs, .backward = qs_abs_backward};

QS_VECTORIZED static int run_sign(const struct qs_call *call, struct qs_error *err)
{
    return call->in[0]->dtype == QS_FLOAT ? qs_map(call, sign, err)
                                          : map_integers(call, sign_integer);
}

const struct qs_op qs_op_sign = {QS_ELEMENTWISE("Sign", 9, 1, 1, 0), .infer = infer_number,
                                 .run = run_sign, .backward = qs_zero_backward};

QS_VECTORIZED static int run_reciprocal(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, reciprocal, err);
}

const struct qs_op qs_op_reciprocal = {QS_FLOAT_MAP("Reciprocal", 6, 0, run_reciprocal),
                                       .backward = qs_reciprocal_backward};

QS_VECTORIZED static int run_sqrt(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, sqrtf, err);
}

const struct qs_op qs_op_sqrt = {QS_FLOAT_MAP("Sqrt", 6, 0, run_sqrt),
                                 .backward = qs_sqrt_backward};

QS_VECTORIZED static int run_exp(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, qs_exp, err);
}

const struct qs_op qs_op_exp = {QS_FLOAT_MAP("Exp", 6, 0, run_exp), .backward = qs_exp_backward};

QS_VECTORIZED static int run_erf(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, qs_erf, err);
}

const struct qs_op qs_op_erf = {QS_FLOAT_MAP("Erf", 9, 0, run_erf), .backward = qs_erf_backward};

QS_VECTORIZED static int run_floor(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, floorf, err);
}

const struct qs_op qs_op_floor = {QS_FLOAT_MAP("Floor", 6, 0, run_floor),
                                  .backward = qs_zero_backward};

QS_VECTORIZED static int run_ceil(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, ceilf, err);
}

const struct qs_op qs_op_ceil = {QS_FLOAT_MAP("Ceil", 6, 0, run_ceil),
                                 .backward = qs_zero_backward};

QS_VECTORIZED static int run_round(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, nearbyintf, err);
}

const struct qs_op qs_op_round = {QS_FLOAT_MAP("Round", 11, 0, run_round),
                                  .backward = qs_zero_backward};

/* Functions of the C library, which do not vectorise. */
struct libm {
    float (*function)(float x);
};

static int run_libm(const struct qs_call *call, struct qs_error *err)
{
    return qs_map(call, ((const struct libm *)call->node->op->variant)->function, err);
}

#define LIBM(op_name, opset, function)                                                             \
    QS_FLOAT_MAP(op_name, opset, 0, run_libm), .variant = &(const struct libm){function},          \
        .backward = qs_libm_backward

const struct qs_op qs_op_log = {QS_FLOAT_MAP("Log", 6, 0, run_libm),
                                .variant = &(const struct libm){logf}, .backward = qs_log_backward};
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
