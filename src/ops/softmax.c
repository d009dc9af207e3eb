/* Ops that rescale each line of a tensor along one axis, in either layout. */
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

typedef void line_function(const float *from, float *to, size_t count);

static int infer_lines(const struct qs_call *call, struct qs_error *err)
{
    return qs_axis_attr(call, -1, err) < 0 ? -1 : qs_infer_like_float(call, err);
}

/* Lines that are not contiguous pass through scratch memory. */
static int map_lines(const struct qs_call *call, line_function *function, struct qs_error *err)
{
    struct qs_lanes lanes = qs_tensor_lanes(call->in[0], qs_axis_attr(call, -1, err));
    struct qs_shape block = {2, {lanes.inner, lanes.length}};
    size_t count = lanes.length * lanes.inner;
    const ptrdiff_t packed[] = {(ptrdiff_t)lanes.length, 1};
    const ptrdiff_t spread[] = {1, (ptrdiff_t)lanes.inner};
    float *lines = qs_call_scratch(call, count * sizeof *lines, err);

    if (!lines)
        return -1;
    for (size_t outer = 0; outer < lanes.outer; outer++) {
        const float *from = (const float *)call->in[0]->data + outer * count;
        float *to = (float *)call->out[0]->data + outer * count;

        if (lanes.inner == 1) {
            function(from, to, count);
            continue;
        }
        qs_strided_copy(lines, packed, from, spread, &block, sizeof *lines);
        for (size_t first = 0; first < count; first += lanes.length)
            function(lines + first, lines + first, lanes.length);
        qs_strided_copy(to, spread, lines, packed, &block, sizeof *lines);
    }
    return 0;
}

QS_INLINE float peak_of(const float *from, size_t count)
{
    float peak = -INFINITY;

#pragma omp simd reduction(max : peak)
    for (size_t i = 0; i < count; i++)
        peak = from[i] > peak ? from[i] : peak;
    return peak;
}

QS_INLINE void scale_line(const float *from, float *to, size_t count, float gain)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = from[i] * gain;
}

QS_VECTORIZED static void softmax(const float *from, float *to, size_t count)
{
    float peak = peak_of(from, count);
    float sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++) {
        float power = qs_exp(from[i] - peak);

        to[i] = power;
        sum += power;
    }
    scale_line(to, to, count, 1.0F / sum);
}

static int run_softmax(const struct qs_call *call, struct qs_error *err)
{
    return map_lines(call, softmax, err);
}

/* An op that maps each line along `axis`. */
#define ALONG_AXIS(op_name, opset, more_traits)                                                    \
    .name = (op_name), .since = (opset), .min_inputs = 1, .max_inputs = 1,                         \
    .layout = QS_LAYOUT_ANY, .traits = QS_OP_KEEPS_RANK | (more_traits), .infer = infer_lines

const struct qs_op qs_op_softmax = {ALONG_AXIS("Softmax", 13, QS_OP_SOFTMAX_AXIS),
                                    .run = run_softmax, .backward = qs_softmax_backward};

QS_VECTORIZED static void log_softmax(const float *from, float *to, size_t count)
{
    float peak = peak_of(from, count);
    float sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += qs_exp(from[i] - peak);
    sum = logf(sum);
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = from[i] - peak - sum;
}

static int run_log_softmax(const struct qs_call *call, struct qs_error *err)
{
    return map_lines(call, log_softmax, err);
}

const struct qs_op qs_op_log_softmax = {ALONG_AXIS("LogSoftmax", 13, QS_OP_SOFTMAX_AXIS),
                                        .run = run_log_softmax,
                                        .backward = qs_log_softmax_backward};

static void hardmax(const float *from, float *to, size_t count)
{
    size_t best = 0;

    for (size_t i = 1; i < count; i++)
        best = from[i] > from[best] ? i : best;
    for (size_t i = 0; i < count; i++)
        to[i] = (float)(i == best);
}

static int run_hardmax(const struct qs_call *call, struct qs_error *err)
{
    return map_lines(call, hardmax, err);
}

const struct qs_op qs_op_hardmax = {ALONG_AXIS("Hardmax", 13, QS_OP_SOFTMAX_AXIS),
                                    .run = run_hardmax, .backward = qs_zero_backward};

QS_VECTORIZED static void unit_sum(const float *from, float *to, size_t count)
{
    float sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += fabsf(from[i]);
    scale_line(from, to, count, sum == 0 ? 0 : 1.0F / sum);
}

QS_VECTORIZED static void unit_length(const float *from, float *to, size_t count)
{
    float sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = 0; i < count; i++)
        sum += from[i] * from[i];
    scale_line(from, to, count, sum == 0 ? 0 : 1.0F / sqrtf(sum));
}

static int run_lp_normalization(const struct qs_call *call, struct qs_error *err)
{
    return map_lines(call, qs_attr_int(call->node, "p", 2) == 1 ? unit_sum : unit_length, err);
}

const struct qs_op qs_op_lp_normalization = {ALONG_AXIS("LpNormalization", 1, 0),
                                             .run = run_lp_normalization,
                                             .backward = qs_lp_normalization_backward};
