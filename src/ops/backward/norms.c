/* Gradients of normalisation. */
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

static float epsilon_of(const struct qs_reverse *reverse)
{
    return qs_attr_float(reverse->call.node, "epsilon", 1e-5F);
}

/* A list with an entry for each channel, shaped to broadcast against the input. nullptr for
 * nullptr. */
static struct qs_tensor *by_channel(const struct qs_tensor *list, const struct qs_tensor *input,
                                    struct qs_tensor *view)
{
    if (!list)
        return nullptr;
    *view = (struct qs_tensor){.dtype = QS_FLOAT, .shape = input->shape, .data = list->data};
    for (int axis = 0; axis < view->shape.rank; axis++)
        view->shape.dim[axis] = axis == 1 ? view->shape.dim[1] : 1;
    return view;
}

int qs_batch_norm_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_tensor *const *in = reverse->call.in;
    size_t channels = in[0]->shape.dim[1];
    float *gains = qs_call_scratch(&reverse->call, 3 * channels * sizeof *gains, err);
    struct qs_tensor view;

    if (!gains)
        return -1;
    by_channel(&(struct qs_tensor){.data = gains + channels}, in[0], &view);
    qs_sum_scaled(&view, reverse->from[0], 1);
    view.data = gains + 2 * channels;
    qs_sum_products(&view, reverse->from[0], in[0]);
    for (size_t c = 0; c < channels; c++) {
        double inverse = 1 / sqrt(qs_tensor_get(in[4], c) + epsilon_of(reverse));
        double gain = qs_tensor_get(in[1], c) * inverse;
        double sum = gains[channels + c];
        double centred = gains[2 * channels + c] - sum * qs_tensor_get(in[3], c);
        double slopes[] = {centred * inverse, sum, -sum * gain,
                           -centred * gain * inverse * inverse / 2};

        gains[c] = (float)gain;
        for (size_t i = 1; i < 5; i++)
            if (reverse->to[i])
                qs_tensor_put(reverse->to[i], c, slopes[i - 1]);
    }
    view.data = gains;
    qs_sum_products(reverse->to[0], reverse->from[0], &view);
    return 0;
}

/* Replaces a row's inputs by their standardised values, and the gradient of those by that of the
 * inputs. */
QS_VECTORIZED static void reverse_row(float *restrict x, float *restrict gradient, size_t count,
                                      bool centred, float epsilon)
{
    float mean = 0;
    float drift = 0;
    float squares = 0;
    float along = 0;

#pragma omp simd reduction(+ : mean, drift)
    for (size_t i = 0; i < count; i++) {
        mean += x[i];
        drift += gradient[i];
    }
    mean = centred ? mean / (float)count : 0;
    drift = centred ? drift / (float)count : 0;
#pragma omp simd reduction(+ : squares, along)
    for (size_t i = 0; i < count; i++) {
        squares += (x[i] - mean) * (x[i] - mean);
        along += (x[i] - mean) * gradient[i];
    }
    float gain = 1.0F / sqrtf(squares / (float)count + epsilon);
    along *= gain / (float)count;
    for (size_t i = 0; i < count; i++) {
        x[i] = (x[i] - mean) * gain;
        gradient[i] = (gradient[i] - drift - x[i] * along) * gain;
    }
}

/* In row-major order, each run of `width` inputs was standardised, then scaled and shifted. */
struct rows {
    size_t width;
    bool centred;
    const struct qs_tensor *scale;
    struct qs_tensor *by_scale, *by_bias; /* may be nullptr */
};

static int reverse_rows(const struct qs_reverse *reverse, const struct rows *rows,
                        struct qs_error *err)
{
    const struct qs_tensor *input = reverse->call.in[0];
    size_t count = qs_tensor_count(input);
    float *memory = qs_call_scratch(&reverse->call, 2 * count * sizeof *memory, err);
    struct qs_tensor standard = {.dtype = QS_FLOAT, .shape = input->shape, .data = memory};
    struct qs_tensor gradient = standard;
    float epsilon = epsilon_of(reverse);

    if (!memory)
        return -1;
    gradient.data = memory + count;
    qs_tensor_assign(&standard, input);
    qs_sum_products(&gradient, reverse->from[0], rows->scale);
    for (size_t at = 0; at < count; at += rows->width)
        reverse_row(memory + at, memory + count + at, rows->width, rows->centred, epsilon);
    qs_sum_scaled(reverse->to[0], &gradient, 1);
    qs_sum_products(rows->by_scale, reverse->from[0], &standard);
    qs_sum_scaled(rows->by_bias, reverse->from[0], 1);
    return 0;
}

/* The further outputs are statistics for a trainer to keep, and pass no gradient. */
int qs_layer_norm_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    const struct qs_shape *shape = &call->in[0]->shape;
    bool centred = call->node->op == &qs_op_layer_normalization;
    struct rows rows = {qs_shape_product(shape, qs_axis_attr(call, -1, err), shape->rank), centred,
                        call->in[1], reverse->to[1],
                        call->node->input_count > 2 ? reverse->to[2] : nullptr};

    if (reverse->from[0])
        return reverse_rows(reverse, &rows, err);
    qs_zero_gradients(reverse, 0);
    return 0;
}

static int reverse_groups(const struct qs_reverse *reverse, size_t groups, struct qs_error *err)
{
    const struct qs_tensor *input = reverse->call.in[0];
    struct qs_tensor views[3];
    struct rows rows = {qs_shape_product(&input->shape, 1, input->shape.rank) / MAX(groups, 1),
                        true, by_channel(reverse->call.in[1], input, &views[0]),
                        by_channel(reverse->to[1], input, &views[1]),
                        by_channel(reverse->to[2], input, &views[2])};

    return reverse_rows(reverse, &rows, err);
}

int qs_instance_norm_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return reverse_groups(reverse, reverse->call.in[0]->shape.dim[1], err);
}

int qs_group_norm_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return reverse_groups(reverse, (size_t)qs_attr_int(reverse->call.node, "num_groups", 1), err);
}

int qs_lrn_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    const struct qs_node *node = reverse->call.node;
    size_t size = (size_t)qs_attr_int(node, "size", 1);
    float gain = qs_attr_float(node, "alpha", 1e-4F) / (float)size;
    float power = qs_attr_float(node, "beta", 0.75F);
    float bias = qs_attr_float(node, "bias", 1);
    size_t channels = reverse->to[0]->shape.dim[1];
    const float *x = reverse->call.in[0]->data;
    const float *y = reverse->call.out[0]->data;
    const float *from = reverse->from[0]->data;
    float *to = reverse->to[0]->data;

    qs_zero_gradients(reverse, 0);
    for (size_t at = 0, count = qs_tensor_count(reverse->to[0]); at < count; at++) {
        size_t channel = at % channels;
        size_t first = at - MIN(channel, (size - 1) / 2);
        size_t end = at + MIN(size / 2 + 1, channels - channel);
        float base = bias;

        for (size_t i = first; i < end; i++)
            base += gain * x[i] * x[i];
        to[at] += from[at] * powf(base, -power);
        for (size_t i = first; i < end; i++)
            to[i] -= 2 * gain * power * from[at] * y[at] / base * x[i];
    }
    return 0;
}
