/* Normalisation by stored or measured statistics. */
#include "base/memory.h"
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/broadcast.h"
#include "ops/table.h"

static float epsilon_of(const struct qs_call *call)
{
    return qs_attr_float(call->node, "epsilon", 1e-5F);
}

/* Operands: output, input, gain, offset. Gain and offset have one layout. */
QS_VECTORIZED static void scale_and_shift(const struct qs_plane *plane)
{
    ptrdiff_t step = plane->step[2];

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        float *restrict to = QS_ROW(plane, 0, row);
        const float *from = QS_ROW(plane, 1, row);
        const float *gain = QS_ROW(plane, 2, row);
        const float *offset = QS_ROW(plane, 3, row);

        if (step == 0)
            for (ptrdiff_t i = 0; i < plane->count; i++)
                to[i] = from[i] * *gain + *offset;
        else
            for (ptrdiff_t i = 0; i < plane->count; i++)
                to[i] = from[i] * gain[i * step] + offset[i * step];
    }
}

/* `factors` holds [samples][channels] gains, then as many offsets. */
static void apply_per_channel(const struct qs_call *call, size_t samples, float *factors)
{
    struct qs_tensor gain = {.dtype = QS_FLOAT, .shape = call->in[0]->shape, .data = factors};

    gain.shape.dim[0] = samples;
    for (int axis = 2; axis < gain.shape.rank; axis++)
        gain.shape.dim[axis] = 1;
    struct qs_tensor offset = gain;
    offset.data = factors + qs_tensor_count(&gain);
    qs_walk((const struct qs_tensor *[]){call->out[0], call->in[0], &gain, &offset}, 4,
            scale_and_shift, nullptr);
}

static int infer_per_channel(const struct qs_call *call, struct qs_error *err)
{
    if (qs_expect_rank(call->in[0], 2, QS_MAX_RANK, err) < 0)
        return -1;
    for (size_t i = 1; i < call->node->input_count; i++)
        if (qs_expect_count(call, i, call->in[0]->shape.dim[1], err) < 0)
            return -1;
    return qs_infer_like_float(call, err);
}

static int run_batch_norm(const struct qs_call *call, struct qs_error *err)
{
    size_t channels = call->in[0]->shape.dim[1];
    float *factors = qs_call_scratch(call, 2 * channels * sizeof *factors, err);
    const float *scale = call->in[1]->data;
    const float *bias = call->in[2]->data;
    const float *mean = call->in[3]->data;
    const float *variance = call->in[4]->data;
    float epsilon = epsilon_of(call);

    if (!factors)
        return -1;
    for (size_t c = 0; c < channels; c++) {
        factors[c] = scale[c] / sqrtf(variance[c] + epsilon);
        factors[channels + c] = bias[c] - mean[c] * factors[c];
    }
    apply_per_channel(call, 1, factors);
    return 0;
}

/* A normalisation whose parameters have one value for each channel. */
#define PER_CHANNEL(op_name, opset, inputs)                                                        \
    .name = (op_name), .since = (opset), .min_inputs = (inputs), .max_inputs = (inputs),           \
    .layout = QS_LAYOUT_ANY, .traits = QS_OP_KEEPS_RANK

const struct qs_op qs_op_batch_normalization = {PER_CHANNEL("BatchNormalization", 9, 5),
                                                .infer = infer_per_channel, .run = run_batch_norm,
                                                .backward = qs_batch_norm_backward};

/* Adds up each channel of one sample and its squares, in double so that they can be subtracted. */
QS_VECTORIZED static void sum_channels(const float *from, size_t channels, size_t positions,
                                       bool channels_last, double *restrict sums,
                                       double *restrict squares)
{
    for (size_t c = 0; c < channels; c++) {
        double sum = 0;
        double square = 0;

        if (!channels_last) {
            const float *row = from + c * positions;

#pragma omp simd reduction(+ : sum, square)
            for (size_t i = 0; i < positions; i++) {
                sum += row[i];
                square += (double)row[i] * row[i];
            }
        }
        sums[c] = sum;
        squares[c] = square;
    }
    for (size_t i = 0; channels_last && i < positions; i++, from += channels) {
        for (size_t c = 0; c < channels; c++) {
            sums[c] += from[c];
            squares[c] += (double)from[c] * from[c];
        }
    }
}

static double mean_of(const double *sums, size_t count, size_t positions)
{
    double total = 0;

    for (size_t i = 0; i < count; i++)
        total += sums[i];
    return total / (double)(count * positions);
}

static int normalize_groups(const struct qs_call *call, size_t group_size, struct qs_error *err)
{
    const struct qs_tensor *input = call->in[0];
    size_t samples = input->shape.dim[0];
    size_t channels = input->shape.dim[1];
    size_t positions = qs_shape_product(&input->shape, 2, input->shape.rank);
    double *sums =
        qs_call_scratch(call, 2 * channels * (sizeof *sums + samples * sizeof(float)), err);
    const float *scale = call->in[1]->data;
    const float *bias = call->in[2]->data;
    double epsilon = epsilon_of(call);

    if (!sums)
        return -1;
    float *factors = (float *)(sums + 2 * channels);
    for (size_t n = 0; n < samples; n++) {
        sum_channels((const float *)input->data + n * channels * positions, channels, positions,
                     input->channels_last, sums, sums + channels);
        for (size_t first = 0; first < channels; first += group_size) {
            double mean = mean_of(sums + first, group_size, positions);
            double variance = mean_of(sums + channels + first, group_size, positions) - mean * mean;
            double gain = 1 / sqrt(fmax(variance, 0) + epsilon);

            for (size_t c = first; c < first + group_size; c++) {
                factors[n * channels + c] = (float)(scale[c] * gain);
                factors[(samples + n) * channels + c] = (float)(bias[c] - mean * scale[c] * gain);
            }
        }
    }
    apply_per_channel(call, samples, factors);
    return 0;
}

static int run_instance_norm(const struct qs_call *call, struct qs_error *err)
{
    return normalize_groups(call, 1, err);
}

const struct qs_op qs_op_instance_normalization = {
    PER_CHANNEL("InstanceNormalization", 6, 3), .infer = infer_per_channel,
    .run = run_instance_norm, .backward = qs_instance_norm_backward};

static int infer_group_norm(const struct qs_call *call, struct qs_error *err)
{
    int64_t groups = qs_attr_int(call->node, "num_groups", 0);

    if (infer_per_channel(call, err) < 0)
        return -1;
    if (groups < 1 || call->in[0]->shape.dim[1] % (size_t)groups != 0)
        return qs_error_set(err, "'num_groups' does not divide the %zu channels",
                            call->in[0]->shape.dim[1]);
    return 0;
}

static int run_group_norm(const struct qs_call *call, struct qs_error *err)
{
    size_t groups = (size_t)qs_attr_int(call->node, "num_groups", 1);

    return normalize_groups(call, call->in[0]->shape.dim[1] / groups, err);
}

const struct qs_op qs_op_group_normalization = {PER_CHANNEL("GroupNormalization", 21, 3),
                                                .infer = infer_group_norm, .run = run_group_norm,
                                                .backward = qs_group_norm_backward};

static int infer_layer_norm(const struct qs_call *call, struct qs_error *err)
{
    struct qs_shape statistics = call->in[0]->shape;
    int axis = qs_axis_attr(call, -1, err);

    if (axis < 0 || qs_expect_broadcast(call->in[1], &statistics, err) < 0 ||
        qs_expect_broadcast(qs_call_input(call, 2), &statistics, err) < 0)
        return -1;
    while (axis < statistics.rank)
        statistics.dim[axis++] = 1;
    for (size_t i = 1; i < call->node->output_count; i++)
        qs_output_set(call->out[i], QS_FLOAT, &statistics);
    return qs_infer_like_float(call, err);
}

/* Operands: the output, which is changed in place, gain and offset. */
QS_VECTORIZED static void rescale(const struct qs_plane *plane)
{
    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        float *restrict to = QS_ROW(plane, 0, row);
        const float *gain = QS_ROW(plane, 1, row);
        const float *offset = QS_ROW(plane, 2, row);

        if (plane->step[1] == 1 && plane->step[2] == 1)
            for (ptrdiff_t i = 0; i < plane->count; i++)
                to[i] = to[i] * gain[i] + offset[i];
        else
            for (ptrdiff_t i = 0; i < plane->count; i++)
                to[i] = to[i] * gain[i * plane->step[1]] + offset[i * plane->step[2]];
    }
}

/* Leaves the mean and the inverse deviation in `statistics`. */
QS_VECTORIZED static void standardize(const float *from, float *restrict to, size_t count,
                                      bool centred, float epsilon, float statistics[2])
{
    float mean = 0;
    float squares = 0;

#pragma omp simd reduction(+ : mean)
    for (size_t i = 0; i < count; i++)
        mean += from[i];
    mean = centred ? mean / (float)count : 0;
#pragma omp simd reduction(+ : squares)
    for (size_t i = 0; i < count; i++)
        squares += (from[i] - mean) * (from[i] - mean);
    float gain = 1.0F / sqrtf(squares / (float)count + epsilon);
    for (size_t i = 0; i < count; i++)
        to[i] = (from[i] - mean) * gain;
    statistics[0] = mean;
    statistics[1] = gain;
}

static int run_layer_norm(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *shape = &call->in[0]->shape;
    int axis = qs_axis_attr(call, -1, err);
    size_t width = qs_shape_product(shape, axis, shape->rank);
    float epsilon = epsilon_of(call);
    const struct qs_tensor zero = {.dtype = QS_FLOAT, .data = (float[]){0}};
    const struct qs_tensor *bias = qs_call_input(call, 2);

    for (size_t row = 0, rows = qs_shape_product(shape, 0, axis); row < rows; row++) {
        float statistics[3];

        standardize((const float *)call->in[0]->data + row * width,
                    (float *)call->out[0]->data + row * width, width,
                    call->node->op == &qs_op_layer_normalization, epsilon, statistics + 1);
        for (size_t i = 1; i < MIN(call->node->output_count, 3); i++)
            ((float *)call->out[i]->data)[row] = statistics[i];
    }
    qs_walk((const struct qs_tensor *[]){call->out[0], call->in[1], bias ? bias : &zero}, 3,
            rescale, nullptr);
    return 0;
}

const struct qs_op qs_op_layer_normalization = {
    .name = "LayerNormalization",
    .since = 17,
    .min_inputs = 2,
    .max_inputs = 3,
    .max_outputs = 3,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_layer_norm,
    .run = run_layer_norm,
    .backward = qs_layer_norm_backward,
};

const struct qs_op qs_op_rms_normalization = {
    .name = "RMSNormalization",
    .since = 23,
    .min_inputs = 2,
    .max_inputs = 2,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_layer_norm,
    .run = run_layer_norm,
    .backward = qs_layer_norm_backward,
};

static int infer_lrn(const struct qs_call *call, struct qs_error *err)
{
    if (qs_attr_int(call->node, "size", 0) < 1)
        return qs_error_set(err, "'size' must be positive");
    return qs_expect_rank(call->in[0], 3, QS_MAX_RANK, err) < 0 ? -1
                                                                : qs_infer_like_float(call, err);
}

static int run_lrn(const struct qs_call *call, struct qs_error *)
{
    size_t size = (size_t)qs_attr_int(call->node, "size", 1);
    float gain = qs_attr_float(call->node, "alpha", 1e-4F) / (float)size;
    float power = qs_attr_float(call->node, "beta", 0.75F);
    float bias = qs_attr_float(call->node, "bias", 1);
    struct qs_lanes lanes = qs_tensor_lanes(call->in[0], 1);
    const float *from = call->in[0]->data;
    float *to = call->out[0]->data;

    for (size_t position = 0; position < lanes.outer; position++, from += lanes.length) {
        for (size_t c = 0; c < lanes.length; c++) {
            size_t end = MIN(c + size / 2 + 1, lanes.length);
            float squares = 0;

            for (size_t i = c - MIN(c, (size - 1) / 2); i < end; i++)
                squares += from[i] * from[i];
            *to++ = from[c] * powf(bias + gain * squares, -power);
        }
    }
    return 0;
}

const struct qs_op qs_op_lrn = {
    .name = "LRN",
    .since = 1,
    .min_inputs = 1,
    .max_inputs = 1,
    .layout = QS_LAYOUT_CHANNELS_LAST,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_lrn,
    .run = run_lrn,
    .backward = qs_lrn_backward,
};
