/* Arithmetic between broadcast tensors. Integers wrap around, and dividing one by 0 gives 0. */
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/broadcast.h"
#include "ops/table.h"

typedef int64_t integer_function(int64_t a, int64_t b);

/* Given a QS_INLINE function, this becomes a vector loop for each common pair of steps. */
QS_INLINE void combine_floats(const struct qs_plane *plane, float (*function)(float a, float b))
{
    ptrdiff_t count = plane->count;
    ptrdiff_t a_step = plane->step[1];
    ptrdiff_t b_step = plane->step[2];

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        float *to = QS_ROW(plane, 0, row);
        const float *a = QS_ROW(plane, 1, row);
        const float *b = QS_ROW(plane, 2, row);
        float a_first = a[0];
        float b_first = b[0];

        if (a_step == 1 && b_step == 1) {
#pragma omp simd
            for (ptrdiff_t i = 0; i < count; i++)
                to[i] = function(a[i], b[i]);
        } else if (a_step == 1 && b_step == 0) {
#pragma omp simd
            for (ptrdiff_t i = 0; i < count; i++)
                to[i] = function(a[i], b_first);
        } else if (a_step == 0 && b_step == 1) {
#pragma omp simd
            for (ptrdiff_t i = 0; i < count; i++)
                to[i] = function(a_first, b[i]);
        } else {
            for (ptrdiff_t i = 0; i < count; i++)
                to[i] = function(a[i * a_step], b[i * b_step]);
        }
    }
}

static void combine_integers(const struct qs_plane *plane)
{
    integer_function *function = *(integer_function *const *)plane->context;

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        int64_t *to = QS_ROW(plane, 0, row);
        const int64_t *a = QS_ROW(plane, 1, row);
        const int64_t *b = QS_ROW(plane, 2, row);

        for (ptrdiff_t i = 0; i < plane->count; i++)
            to[i] = function(a[i * plane->step[1]], b[i * plane->step[2]]);
    }
}

static int infer_numbers(const struct qs_call *call, struct qs_error *err)
{
    enum qs_dtype dtype = call->in[0]->dtype == QS_INT64 ? QS_INT64 : QS_FLOAT;

    return qs_expect_all(call, dtype, err) < 0 ? -1 : qs_infer_broadcast(call, dtype, err);
}

static int infer_floats(const struct qs_call *call, struct qs_error *err)
{
    return qs_expect_all(call, QS_FLOAT, err) < 0 ? -1 : qs_infer_broadcast(call, QS_FLOAT, err);
}

/* Folds any number of inputs from the left. */
static int combine(const struct qs_call *call, qs_plane_kernel *floats, integer_function *integers)
{
    struct qs_tensor *output = call->out[0];

    if (call->node->input_count == 1)
        qs_tensor_assign(output, call->in[0]);
    for (size_t i = 1; i < call->node->input_count; i++) {
        const struct qs_tensor *operands[] = {output, i == 1 ? call->in[0] : output, call->in[i]};

        qs_walk(operands, 3, output->dtype == QS_FLOAT ? floats : combine_integers,
                (const void *)&integers);
    }
    return 0;
}

struct kernels {
    qs_plane_kernel *floats;
    integer_function *integers;
};

static int run_kernels(const struct qs_call *call, struct qs_error *)
{
    const struct kernels *kernels = call->node->op->variant;

    return combine(call, kernels->floats, kernels->integers);
}

#define KERNELS(floats, integers)                                                                  \
    .variant = &(const struct kernels){floats, integers}, .run = run_kernels

QS_INLINE float add(float a, float b)
{
    return a + b;
}

QS_VECTORIZED static void add_floats(const struct qs_plane *plane)
{
    combine_floats(plane, add);
}

static int64_t add_integers(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a + (uint64_t)b);
}

const struct qs_op qs_op_add = {QS_ELEMENTWISE("Add", 7, 2, 2, QS_OP_SUMS | QS_OP_COMMUTES),
                                .infer = infer_numbers, KERNELS(add_floats, add_integers),
                                .backward = qs_sum_backward};
const struct qs_op qs_op_sum = {QS_ELEMENTWISE("Sum", 8, 1, SIZE_MAX, 0), .infer = infer_floats,
                                KERNELS(add_floats, add_integers), .backward = qs_sum_backward};

QS_INLINE float subtract(float a, float b)
{
    return a - b;
}

QS_VECTORIZED static void subtract_floats(const struct qs_plane *plane)
{
    combine_floats(plane, subtract);
}

static int64_t subtract_integers(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a - (uint64_t)b);
}

const struct qs_op qs_op_sub = {QS_ELEMENTWISE("Sub", 7, 2, 2, 0), .infer = infer_numbers,
                                KERNELS(subtract_floats, subtract_integers),
                                .backward = qs_sub_backward};

QS_INLINE float multiply(float a, float b)
{
    return a * b;
}

QS_VECTORIZED static void multiply_floats(const struct qs_plane *plane)
{
    combine_floats(plane, multiply);
}

static int64_t multiply_integers(int64_t a, int64_t b)
{
    return (int64_t)((uint64_t)a * (uint64_t)b);
}

const struct qs_op qs_op_mul = {QS_ELEMENTWISE("Mul", 7, 2, 2, QS_OP_COMMUTES),
                                .infer = infer_numbers, KERNELS(multiply_floats, multiply_integers),
                                .backward = qs_mul_backward};

QS_INLINE float divide(float a, float b)
{
    return a / b;
}

QS_VECTORIZED static void divide_floats(const struct qs_plane *plane)
{
    combine_floats(plane, divide);
}

static int64_t divide_integers(int64_t a, int64_t b)
{
    return b == 0 || b == -1 ? multiply_integers(a, b) : a / b;
}

const struct qs_op qs_op_div = {QS_ELEMENTWISE("Div", 7, 2, 2, 0), .infer = infer_numbers,
                                KERNELS(divide_floats, divide_integers),
                                .backward = qs_div_backward};

QS_INLINE float least(float a, float b)
{
    return a < b || isnan(a) ? a : b;
}

QS_VECTORIZED static void least_floats(const struct qs_plane *plane)
{
    combine_floats(plane, least);
}

static int64_t least_integers(int64_t a, int64_t b)
{
    return MIN(a, b);
}

const struct qs_op qs_op_min = {QS_ELEMENTWISE("Min", 12, 1, SIZE_MAX, 0), .infer = infer_numbers,
                                KERNELS(least_floats, least_integers),
                                .backward = qs_extreme_backward};

QS_INLINE float greatest(float a, float b)
{
    return a > b || isnan(a) ? a : b;
}

QS_VECTORIZED static void greatest_floats(const struct qs_plane *plane)
{
    combine_floats(plane, greatest);
}

static int64_t greatest_integers(int64_t a, int64_t b)
{
    return MAX(a, b);
}

const struct qs_op qs_op_max = {QS_ELEMENTWISE("Max", 12, 1, SIZE_MAX, 0), .infer = infer_numbers,
                                KERNELS(greatest_floats, greatest_integers),
                                .backward = qs_extreme_backward};

QS_INLINE float leak(float a, float b)
{
    return a < 0 ? a * b : a;
}

QS_VECTORIZED static void leak_floats(const struct qs_plane *plane)
{
    combine_floats(plane, leak);
}

const struct qs_op qs_op_prelu = {QS_ELEMENTWISE("PRelu", 9, 2, 2, QS_OP_HOMOGENEOUS),
                                  .infer = infer_floats, KERNELS(leak_floats, nullptr),
                                  .backward = qs_prelu_backward};

static int run_mean(const struct qs_call *call, struct qs_error *)
{
    float *to = call->out[0]->data;

    combine(call, add_floats, nullptr);
    for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
        to[i] /= (float)call->node->input_count;
    return 0;
}

const struct qs_op qs_op_mean = {QS_ELEMENTWISE("Mean", 8, 1, SIZE_MAX, 0), .infer = infer_floats,
                                 .run = run_mean, .backward = qs_mean_backward};

static void remainder_floats(const struct qs_plane *plane)
{
    combine_floats(plane, fmodf);
}

static int64_t remainder_integers(int64_t a, int64_t b)
{
    return b == 0 || b == -1 ? 0 : a % b;
}

/* Unlike a remainder, a modulus has the divisor's sign. */
QS_INLINE float modulus(float a, float b)
{
    float rest = fmodf(a, b);

    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static void modulus_floats(const struct qs_plane *plane)
{
    combine_floats(plane, modulus);
}

static int64_t modulus_integers(int64_t a, int64_t b)
{
    int64_t rest = remainder_integers(a, b);

    return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

static int run_mod(const struct qs_call *call, struct qs_error *)
{
    if (qs_attr_int(call->node, "fmod", 0))
        return combine(call, remainder_floats, remainder_integers);
    return combine(call, modulus_floats, modulus_integers);
}

const struct qs_op qs_op_mod = {QS_ELEMENTWISE("Mod", 10, 2, 2, 0), .infer = infer_numbers,
                                .run = run_mod, .backward = qs_mod_backward};

static int infer_pow(const struct qs_call *call, struct qs_error *err)
{
    if (call->in[0]->dtype == QS_BOOL || call->in[1]->dtype == QS_BOOL)
        return qs_error_set(err, "the inputs must be numbers");
    return qs_infer_broadcast(call, call->in[0]->dtype, err);
}

/* Base and exponent may differ in type, so the context holds the operands. */
static void power_any(const struct qs_plane *plane)
{
    const struct qs_tensor *const *operands = plane->context;
    struct qs_tensor rows[3] = {*operands[0], *operands[1], *operands[2]};

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        for (int k = 0; k < 3; k++)
            rows[k].data = QS_ROW(plane, k, row);
        for (ptrdiff_t i = 0; i < plane->count; i++)
            qs_tensor_put(&rows[0], (size_t)i,
                          pow(qs_tensor_get(&rows[1], (size_t)(i * plane->step[1])),
                              qs_tensor_get(&rows[2], (size_t)(i * plane->step[2]))));
    }
}

static void power_floats(const struct qs_plane *plane)
{
    combine_floats(plane, powf);
}

static int run_pow(const struct qs_call *call, struct qs_error *)
{
    struct qs_tensor *output = call->out[0];
    const struct qs_tensor *base = call->in[0];
    const struct qs_tensor *operands[] = {output, base, call->in[1]};
    double exponent = qs_tensor_count(call->in[1]) == 1 ? qs_tensor_get(call->in[1], 0) : 0;

    if (base->dtype == QS_FLOAT && (exponent == 2 || exponent == 3)) {
        qs_walk((const struct qs_tensor *[]){output, base, base}, 3, multiply_floats, nullptr);
        if (exponent == 3)
            qs_walk((const struct qs_tensor *[]){output, output, base}, 3, multiply_floats,
                    nullptr);
    } else if (base->dtype == QS_FLOAT && call->in[1]->dtype == QS_FLOAT) {
        return combine(call, power_floats, nullptr);
    } else {
        qs_walk(operands, 3, power_any, (const void *)operands);
    }
    return 0;
}

const struct qs_op qs_op_pow = {QS_ELEMENTWISE("Pow", 12, 2, 2, 0), .infer = infer_pow,
                                .run = run_pow, .backward = qs_pow_backward};
