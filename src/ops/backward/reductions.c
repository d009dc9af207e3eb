/* Gradients of reductions, and of the ops that rescale lines. */
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/broadcast.h"

/* The output and its gradient with the reduced axes kept, so that they broadcast to the input. */
struct kept {
    struct qs_tensor output, gradient;
};

static int keep_axes(const struct qs_reverse *reverse, struct kept *kept, struct qs_error *err)
{
    struct qs_node keeping = *reverse->call.node;
    struct qs_call call = reverse->call;
    struct qs_tensor described = {};

    *kept = (struct kept){*call.out[0], *reverse->from[0]};
    if (kept->output.shape.rank == call.in[0]->shape.rank)
        return 0;
    keeping.attr_count = 0; /* the default is to keep them */
    call.node = &keeping;
    call.out = (struct qs_tensor *[]){&described};
    if (keeping.op->infer(&call, err) < 0)
        return -1;
    kept->output.shape = kept->gradient.shape = described.shape;
    return 0;
}

/* Operands: the input's gradient, the input, the output's gradient and the output. */
QS_INLINE void spread(const struct qs_plane *plane, float (*slope)(float x, float y))
{
    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        float *to = QS_ROW(plane, 0, row);
        const float *x = QS_ROW(plane, 1, row);
        const float *from = QS_ROW(plane, 2, row);
        const float *y = QS_ROW(plane, 3, row);

        for (ptrdiff_t i = 0; i < plane->count; i++)
            to[i] = from[i * plane->step[2]] * slope(x[i], y[i * plane->step[3]]);
    }
}

static void spread_kept(const struct qs_reverse *reverse, const struct kept *kept,
                        qs_plane_kernel *kernel)
{
    qs_walk((const struct qs_tensor *[]){reverse->to[0], reverse->call.in[0], &kept->gradient,
                                         &kept->output},
            4, kernel, nullptr);
}

static int spread_with(const struct qs_reverse *reverse, qs_plane_kernel *kernel,
                       struct qs_error *err)
{
    struct kept kept;

    if (keep_axes(reverse, &kept, err) < 0)
        return -1;
    spread_kept(reverse, &kept, kernel);
    return 0;
}

static int spread_evenly(const struct qs_reverse *reverse, float factor, struct qs_error *err)
{
    struct kept kept;

    if (keep_axes(reverse, &kept, err) < 0)
        return -1;
    struct qs_tensor scaled = kept.gradient;
    scaled.data = qs_call_scratch(&reverse->call, qs_tensor_bytes(&scaled), err);
    if (!scaled.data)
        return -1;
    qs_sum_scaled(&scaled, &kept.gradient, factor);
    qs_broadcast_copy(reverse->to[0], &scaled);
    return 0;
}

int qs_reduce_sum_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return spread_evenly(reverse, 1, err);
}

int qs_reduce_mean_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    size_t inputs = MAX(qs_tensor_count(reverse->to[0]), 1);

    return spread_evenly(reverse, (float)qs_tensor_count(reverse->from[0]) / (float)inputs, err);
}

QS_INLINE float extreme_slope(float x, float y)
{
    return x == y ? 1.0F : 0.0F;
}

static void spread_extreme(const struct qs_plane *plane)
{
    spread(plane, extreme_slope);
}

/* Ties are common between quantized values. They share the gradient evenly. */
int qs_reduce_extreme_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    struct kept kept;

    if (keep_axes(reverse, &kept, err) < 0)
        return -1;
    float *counts = qs_call_scratch(&reverse->call, qs_tensor_bytes(&kept.gradient), err);
    if (!counts)
        return -1;
    struct kept shares = kept;
    shares.gradient.data = counts;
    qs_tensor_fill(&shares.gradient, &(struct qs_tensor){.data = (float[]){1}});
    spread_kept(reverse, &shares, spread_extreme);
    qs_sum_scaled(&shares.gradient, reverse->to[0], 1);
    for (size_t i = 0, count = qs_tensor_count(&kept.gradient); i < count; i++)
        counts[i] = ((const float *)kept.gradient.data)[i] / MAX(counts[i], 1);
    spread_kept(reverse, &shares, spread_extreme);
    return 0;
}

QS_INLINE float length_slope(float x, float y)
{
    return y > 0 ? x / y : 0;
}

static void spread_length(const struct qs_plane *plane)
{
    spread(plane, length_slope);
}

int qs_reduce_l2_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return spread_with(reverse, spread_length, err);
}

QS_INLINE float magnitude_slope(float x, float)
{
    return (float)((x > 0) - (x < 0));
}

static void spread_magnitude(const struct qs_plane *plane)
{
    spread(plane, magnitude_slope);
}

int qs_reduce_l1_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return spread_with(reverse, spread_magnitude, err);
}

QS_INLINE float square_slope(float x, float)
{
    return 2 * x;
}

static void spread_square(const struct qs_plane *plane)
{
    spread(plane, square_slope);
}

int qs_reduce_sum_square_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return spread_with(reverse, spread_square, err);
}

QS_INLINE float log_sum_exp_slope(float x, float y)
{
    return qs_exp(x - y);
}

static void spread_log_sum_exp(const struct qs_plane *plane)
{
    spread(plane, log_sum_exp_slope);
}

int qs_reduce_log_sum_exp_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return spread_with(reverse, spread_log_sum_exp, err);
}

QS_INLINE float log_sum_slope(float, float y)
{
    return qs_exp(-y);
}

static void spread_log_sum(const struct qs_plane *plane)
{
    spread(plane, log_sum_slope);
}

int qs_reduce_log_sum_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return spread_with(reverse, spread_log_sum, err);
}

QS_INLINE float product_slope(float x, float y)
{
    return y / x;
}

static void spread_product(const struct qs_plane *plane)
{
    spread(plane, product_slope);
}

/* The product of the others is y / x, once each zero has been replaced by almost nothing. */
int qs_reduce_prod_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    struct qs_reverse nudged = *reverse;
    g_autoptr(qs_tensor) x = qs_tensor_new(QS_FLOAT, &reverse->call.in[0]->shape, err);
    g_autoptr(qs_tensor) y = qs_tensor_new(QS_FLOAT, &reverse->call.out[0]->shape, err);

    if (!x || !y)
        return -1;
    x->channels_last = reverse->call.in[0]->channels_last;
    y->channels_last = reverse->call.out[0]->channels_last;
    for (size_t i = 0, count = qs_tensor_count(x); i < count; i++) {
        double value = qs_tensor_get(reverse->call.in[0], i);

        qs_tensor_put(x, i, value == 0 ? 0x1p-40 : value);
    }
    nudged.call.in = QS_INPUTS(x, qs_call_input(&reverse->call, 1));
    nudged.call.out = &y;
    return nudged.call.node->op->run(&nudged.call, err) < 0
               ? -1
               : spread_with(&nudged, spread_product, err);
}

/* One line of each tensor, with `count` elements that are `step` apart. */
struct line {
    const float *x, *y, *from;
    float *to;
    size_t count, step;
};

static int for_lines(const struct qs_reverse *reverse, void (*function)(struct line line),
                     struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    struct qs_lanes lanes = qs_tensor_lanes(call->in[0], qs_axis_attr(call, -1, err));

    for (size_t outer = 0; outer < lanes.outer; outer++) {
        for (size_t inner = 0; inner < lanes.inner; inner++) {
            size_t at = outer * lanes.length * lanes.inner + inner;

            function((struct line){(const float *)call->in[0]->data + at,
                                   (const float *)call->out[0]->data + at,
                                   (const float *)reverse->from[0]->data + at,
                                   (float *)reverse->to[0]->data + at, lanes.length, lanes.inner});
        }
    }
    return 0;
}

QS_INLINE float along_output(struct line line)
{
    float sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < line.count; i++)
        sum += line.from[i * line.step] * line.y[i * line.step];
    return sum;
}

QS_INLINE void softmax_line(struct line line)
{
    float along = along_output(line);

#pragma omp simd
    for (size_t i = 0; i < line.count; i++)
        line.to[i * line.step] = line.y[i * line.step] * (line.from[i * line.step] - along);
}

QS_VECTORIZED static void softmax(struct line line)
{
    if (line.step == 1)
        softmax_line((struct line){line.x, line.y, line.from, line.to, line.count, 1});
    else
        softmax_line(line);
}

int qs_softmax_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return for_lines(reverse, softmax, err);
}

static void log_softmax(struct line line)
{
    size_t end = line.count * line.step;
    float sum = 0;

    for (size_t i = 0; i < end; i += line.step)
        sum += line.from[i];
    for (size_t i = 0; i < end; i += line.step)
        line.to[i] = line.from[i] - qs_exp(line.y[i]) * sum;
}

int qs_log_softmax_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return for_lines(reverse, log_softmax, err);
}

/* y = x / n, where the norm n is the sum of x * slope(y). */
QS_INLINE void unit_line(struct line line, bool squares)
{
    size_t end = line.count * line.step;
    float along = along_output(line);
    float norm = 0;

    for (size_t i = 0; i < end; i += line.step)
        norm += squares ? line.x[i] * line.y[i] : fabsf(line.x[i]);
    for (size_t i = 0; i < end; i += line.step) {
        float slope = squares ? line.y[i] : magnitude_slope(line.x[i], 0);

        line.to[i] = norm > 0 ? (line.from[i] - along * slope) / norm : 0;
    }
}

static void unit_sum(struct line line)
{
    unit_line(line, false);
}

static void unit_length(struct line line)
{
    unit_line(line, true);
}

int qs_lp_normalization_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    bool sums = qs_attr_int(reverse->call.node, "p", 2) == 1;

    return for_lines(reverse, sums ? unit_sum : unit_length, err);
}
