/* Gradients of arithmetic between broadcast tensors. */
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/broadcast.h"

/* Operands: the output's gradient, a, b, and the input's gradient, to which this adds. */
QS_INLINE void add_terms(const struct qs_plane *plane, float (*slope)(float a, float b))
{
    const ptrdiff_t *step = plane->step;
    ptrdiff_t count = plane->count;

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        const float *from = QS_ROW(plane, 0, row);
        const float *a = QS_ROW(plane, 1, row);
        const float *b = QS_ROW(plane, 2, row);
        float *restrict to = QS_ROW(plane, 3, row);

        if (step[1] == 1 && step[2] == 1 && step[3] == 1)
            for (ptrdiff_t i = 0; i < count; i++)
                to[i] += from[i] * slope(a[i], b[i]);
        else if (step[1] == 1 && step[2] == 0 && step[3] == 1)
            for (ptrdiff_t i = 0; i < count; i++)
                to[i] += from[i] * slope(a[i], *b);
        else
            for (ptrdiff_t i = 0; i < count; i++)
                to[i * step[3]] += from[i] * slope(a[i * step[1]], b[i * step[2]]);
    }
}

/* Sums over the axes along which `to` is broadcast. */
static void sum_terms(struct qs_tensor *to, const struct qs_tensor *from, const struct qs_tensor *a,
                      const struct qs_tensor *b, qs_plane_kernel *kernel)
{
    if (!to)
        return;
    qs_tensor_fill(to, nullptr);
    qs_walk((const struct qs_tensor *[]){from, a, b, to}, 4, kernel, nullptr);
}

QS_INLINE float second(float, float b)
{
    return b;
}

QS_VECTORIZED static void times_second(const struct qs_plane *plane)
{
    add_terms(plane, second);
}

void qs_sum_products(struct qs_tensor *to, const struct qs_tensor *from,
                     const struct qs_tensor *factor)
{
    sum_terms(to, from, from, factor, times_second);
}

void qs_sum_scaled(struct qs_tensor *to, const struct qs_tensor *from, float factor)
{
    if (to && factor == 1 && qs_shape_equal(&to->shape, &from->shape))
        qs_tensor_assign(to, from);
    else
        qs_sum_products(to, from, &(struct qs_tensor){.dtype = QS_FLOAT, .data = &factor});
}

static int share_out(const struct qs_reverse *reverse, float first, float others, struct qs_error *)
{
    for (size_t i = 0; i < reverse->call.node->input_count; i++)
        qs_sum_scaled(reverse->to[i], reverse->from[0], i ? others : first);
    return 0;
}

int qs_sum_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return share_out(reverse, 1, 1, err);
}

int qs_sub_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return share_out(reverse, 1, -1, err);
}

int qs_mean_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    float share = 1.0F / (float)reverse->call.node->input_count;

    return share_out(reverse, share, share, err);
}

/* The first kernel is given inputs 0 and 1, and the second inputs 1 and 0. */
static int differentiate_pair(const struct qs_reverse *reverse, qs_plane_kernel *by_first,
                              qs_plane_kernel *by_second, struct qs_error *)
{
    const struct qs_tensor *const *in = reverse->call.in;

    sum_terms(reverse->to[0], reverse->from[0], in[0], in[1], by_first);
    sum_terms(reverse->to[1], reverse->from[0], in[1], in[0], by_second);
    return 0;
}

int qs_mul_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return differentiate_pair(reverse, times_second, times_second, err);
}

QS_INLINE float dividend_slope(float, float divisor)
{
    return 1.0F / divisor;
}

QS_VECTORIZED static void by_dividend(const struct qs_plane *plane)
{
    add_terms(plane, dividend_slope);
}

QS_INLINE float divisor_slope(float divisor, float dividend)
{
    return -dividend / divisor / divisor;
}

QS_VECTORIZED static void by_divisor(const struct qs_plane *plane)
{
    add_terms(plane, divisor_slope);
}

int qs_div_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return differentiate_pair(reverse, by_dividend, by_divisor, err);
}

QS_INLINE float modulus_slope(float divisor, float dividend)
{
    return -floorf(dividend / divisor);
}

static void by_modulus(const struct qs_plane *plane)
{
    add_terms(plane, modulus_slope);
}

QS_INLINE float remainder_slope(float divisor, float dividend)
{
    return -truncf(dividend / divisor);
}

static void by_remainder(const struct qs_plane *plane)
{
    add_terms(plane, remainder_slope);
}

int qs_mod_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    const struct qs_call *call = &reverse->call;

    qs_sum_scaled(reverse->to[0], reverse->from[0], 1);
    sum_terms(reverse->to[1], reverse->from[0], call->in[1], call->in[0],
              qs_attr_int(call->node, "fmod", 0) ? by_remainder : by_modulus);
    return 0;
}

QS_INLINE float leaky_slope(float x, float leak)
{
    return x > 0 ? 1 : leak;
}

QS_VECTORIZED static void by_leaky_input(const struct qs_plane *plane)
{
    add_terms(plane, leaky_slope);
}

QS_INLINE float leak_slope(float, float x)
{
    return qs_at_most(x, 0);
}

static void by_leak(const struct qs_plane *plane)
{
    add_terms(plane, leak_slope);
}

int qs_prelu_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return differentiate_pair(reverse, by_leaky_input, by_leak, err);
}

QS_INLINE float base_slope(float base, float exponent)
{
    if (exponent == 2)
        return 2 * base;
    return base == 0 && exponent < 1 ? 0 : exponent * powf(base, exponent - 1);
}

static void by_base(const struct qs_plane *plane)
{
    add_terms(plane, base_slope);
}

QS_INLINE float exponent_slope(float exponent, float base)
{
    return base > 0 ? powf(base, exponent) * logf(base) : 0;
}

static void by_exponent(const struct qs_plane *plane)
{
    add_terms(plane, exponent_slope);
}

int qs_pow_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_tensor *given = reverse->call.in[1];

    if (given->dtype == QS_FLOAT)
        return differentiate_pair(reverse, by_base, by_exponent, err);
    g_autoptr(qs_tensor) exponent = qs_tensor_new(QS_FLOAT, &given->shape, err);
    if (!exponent)
        return -1;
    exponent->channels_last = given->channels_last;
    for (size_t i = 0; i < qs_tensor_count(given); i++)
        qs_tensor_put(exponent, i, qs_tensor_get(given, i));
    sum_terms(reverse->to[0], reverse->from[0], reverse->call.in[0], exponent, by_base);
    return 0;
}

QS_INLINE float equality(float a, float b)
{
    return a == b ? 1.0F : 0.0F;
}

QS_VECTORIZED static void where_equal(const struct qs_plane *plane)
{
    add_terms(plane, equality);
}

/* Each input is given what the ones before it have left, so a tie counts once. */
int qs_extreme_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    g_autoptr(qs_tensor) left = qs_tensor_copy(reverse->from[0], err);
    g_autoptr(qs_tensor) taken = left ? qs_tensor_copy(left, err) : nullptr;

    if (!taken)
        return -1;
    for (size_t i = 0; i < call->node->input_count; i++) {
        sum_terms(taken, left, call->in[i], call->out[0], where_equal);
        qs_sum_scaled(reverse->to[i], taken, 1);
        for (size_t k = 0, count = qs_tensor_count(left); k < count; k++)
            ((float *)left->data)[k] -= ((const float *)taken->data)[k];
    }
    return 0;
}
