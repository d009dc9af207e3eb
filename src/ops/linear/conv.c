/* Conv and ConvTranspose: checks the call and hands it to a method that suits it. */
#include "ops/linear/conv.h"

#include "base/memory.h"
#include "ops/backward/backward.h"

static const struct qs_conv_method *const methods[] = {
    &qs_conv_depthwise,
    &qs_conv_winograd,
    &qs_conv_patches, /* suits everything */
};

struct prepared {
    const struct qs_conv_method *method;
    _Alignas(QS_ALIGNMENT) float packed[];
};

static bool conv_rows(const struct qs_node *node, const struct qs_shape *weight,
                      struct qs_rows *rows)
{
    int64_t groups = qs_attr_int(node, "group", 1);
    size_t taps = qs_shape_product(weight, 2, weight->rank);

    if (weight->rank < 3 || groups < 1 || weight->dim[0] % (size_t)groups)
        return false;
    *rows = (struct qs_rows){
        .groups = (size_t)groups,
        .outputs = weight->dim[0] / (size_t)groups,
        .taps = taps,
        .channels = weight->dim[1],
        .group_stride = qs_shape_count(weight) / (size_t)groups,
        .output_stride = weight->dim[1] * taps,
        .tap_stride = 1,
        .channel_stride = taps,
    };
    return true;
}

/* ConvTranspose has the weight of the Conv that it reverses. */
static bool transpose_rows(const struct qs_node *node, const struct qs_shape *weight,
                           struct qs_rows *rows)
{
    if (!conv_rows(node, weight, rows))
        return false;
    *rows = qs_rows_transposed(rows);
    rows->axis = 1;
    return true;
}

int qs_conv_describe(const struct qs_call *call, struct qs_conv *conv, struct qs_error *err)
{
    const struct qs_shape *input = &call->in[0]->shape;
    const struct qs_shape *weight = &call->in[1]->shape;

    *conv = (struct qs_conv){.call = call,
                             .transposed = call->node->op == &qs_op_conv_transpose,
                             .input = call->in[0]->data,
                             .bias = qs_linear_bias(call),
                             .output = call->out[0]->data};
    if (input->rank != weight->rank || !qs_shape_count(weight) ||
        !call->node->op->linear->rows(call->node, weight, &conv->rows) ||
        input->dim[1] != conv->rows.groups * conv->rows.channels)
        return qs_error_set(
            err, "the input %s does not fit the weight %s in %" G_GINT64_FORMAT " group(s)",
            qs_shape_text(input).text, qs_shape_text(weight).text,
            qs_attr_int(call->node, "group", 1));
    conv->images = input->dim[0];
    conv->in_channels = input->dim[1];
    conv->out_channels = qs_rows_count(&conv->rows);
    if (qs_linear_check(call, conv->out_channels, err) < 0)
        return -1;
    return (conv->transposed ? qs_window_read_transposed : qs_window_read)(
        call->node, input, weight->dim + 2, &conv->window, err);
}

static int conv_infer(const struct qs_call *call, struct qs_error *err)
{
    struct qs_conv conv;

    if (qs_conv_describe(call, &conv, err) < 0)
        return -1;
    qs_window_output(&conv.window, &call->in[0]->shape, conv.out_channels, call->out[0]);
    return 0;
}

void *qs_conv_pack(const struct qs_conv *conv, const float *weight, struct qs_error *err)
{
    size_t count = qs_rows_count(&conv->rows) * qs_rows_width(&conv->rows);
    const struct qs_conv_method *const *method = methods;
    g_autofree float *matrix = qs_alloc(count, sizeof(float), err);

    if (!matrix)
        return nullptr;
    while (!(*method)->suits(conv))
        method++;
    count = count / (*method)->packed_denominator * (*method)->packed_numerator;
    struct prepared *prepared = qs_alloc(1, sizeof *prepared + count * sizeof(float), err);
    if (!prepared)
        return nullptr;
    prepared->method = *method;
    qs_rows_pack(&conv->rows, weight, matrix, sizeof(float));
    (*method)->pack(conv, matrix, prepared->packed);
    return prepared;
}

int qs_conv_compute(const struct qs_conv *conv, struct qs_error *err)
{
    const struct prepared *prepared = conv->call->prepared;

    return prepared->method->run(conv, prepared->packed, err);
}

static void *conv_prepare(const struct qs_call *call, struct qs_error *err)
{
    struct qs_conv conv;

    if (qs_conv_describe(call, &conv, err) < 0)
        return nullptr;
    return (conv.transposed ? qs_conv_transpose_pack : qs_conv_pack)(&conv, call->in[1]->data, err);
}

static int conv_run(const struct qs_call *call, struct qs_error *err)
{
    struct qs_conv conv;

    if (qs_conv_describe(call, &conv, err) < 0)
        return -1;
    return (conv.transposed ? qs_conv_transpose_compute : qs_conv_compute)(&conv, err);
}

static void conv_gather(const struct qs_call *call, const size_t *positions, size_t count,
                        float *to)
{
    struct qs_error unused;
    struct qs_conv conv;

    (void)qs_conv_describe(call, &conv, &unused);
    for (size_t i = 0; i < count; i++)
        (conv.transposed ? qs_conv_transpose_patch : qs_conv_patch)(
            &conv, qs_conv_pixel(&conv, positions[i]), to + i * conv.rows.taps * conv.in_channels);
}

static size_t conv_macs(const struct qs_call *call)
{
    const struct qs_shape *weight = &call->in[1]->shape;
    const struct qs_tensor *pixels =
        call->node->op == &qs_op_conv_transpose ? call->in[0] : call->out[0];

    return qs_tensor_count(pixels) * qs_shape_product(weight, 1, weight->rank);
}

#define CONVOLUTION(op_name, rows_function)                                                        \
    .name = (op_name), .since = 1, .min_inputs = 2, .max_inputs = 3,                               \
    .layout = QS_LAYOUT_CHANNELS_LAST, .traits = QS_OP_FUSES,                                      \
    .linear = &(const struct qs_linear){.rows = (rows_function),                                   \
                                        .gather = conv_gather,                                     \
                                        .macs = conv_macs},                                        \
    .infer = conv_infer, .prepare = conv_prepare, .run = conv_run, .backward = qs_conv_backward,   \
    .prepare_backward = qs_conv_prepare_backward

const struct qs_op qs_op_conv = {CONVOLUTION("Conv", conv_rows)};
const struct qs_op qs_op_conv_transpose = {CONVOLUTION("ConvTranspose", transpose_rows)};
