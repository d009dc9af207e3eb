/* Layers that multiply by a kernel. */
#include <string.h>

#include "io/keras/layer.h"

static int64_t product(const struct qs_shape *shape, int first, int end)
{
    return (int64_t)qs_shape_product(shape, first, end);
}

int qs_keras_project(struct qs_keras_builder *b, int x, int kernel, int bias, int axes)
{
    struct qs_shape shape = qs_build_shape(b, kernel);
    int kept = qs_build_rank(b, x) - axes;
    int64_t dims[2 * QS_MAX_RANK] = {};

    if (axes < 1 || kept < 1 || shape.rank <= axes)
        return qs_build_fail(b, "the kernel %s does not fit its input", qs_shape_text(&shape).text);
    dims[kept] = product(&shape, 0, axes);
    if (axes > 1)
        x = qs_build_reshape(b, x, dims, (size_t)kept + 1);
    if (shape.rank > 2)
        kernel = qs_build_reshape(b, kernel, QS_LIST(int64_t, dims[kept], -1));
    if (bias != QS_NONE)
        bias = qs_build_reshape(b, bias, QS_LIST(int64_t, product(&shape, axes, shape.rank)));
    int y =
        qs_build_node(b, "MatMul", QS_INPUTS(qs_build_cast(b, x, QS_FLOAT), kernel, bias), nullptr);
    for (int axis = axes; axis < shape.rank; axis++)
        dims[kept + axis - axes] = (int64_t)shape.dim[axis];
    return shape.rank == axes + 1
               ? y
               : qs_build_reshape(b, y, dims, (size_t)(kept + shape.rank - axes));
}

/* Between convolutions, a Dense layer is one of size 1, which needs no transposes. */
static int dense_as_convolution(struct qs_keras_builder *b, int x, int kernel, int bias)
{
    kernel = qs_build_transpose(b, kernel, QS_LIST(int64_t, 1, 0));
    kernel = qs_build_reshape(b, kernel, (int64_t[]){0, 0, 1, 1}, (size_t)qs_build_rank(b, x));
    int y =
        qs_build_node(b, "Conv", QS_INPUTS(qs_build_cast(b, x, QS_FLOAT), kernel, bias), nullptr);
    return qs_build_arranged(b, y, (struct qs_arrangement){.moved = true});
}

static int convert_dense(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int kernel = qs_keras_weight(call);
    int bias = qs_keras_optional_weight(call, "use_bias");
    int x = qs_build_rank(b, call->x) > 4 ? qs_build_plain(b, call->x) : call->x;

    if (qs_build_is_moved(b, x))
        return qs_keras_activate(call, dense_as_convolution(b, x, kernel, bias));
    return qs_keras_activate(call,
                             qs_keras_project(b, x, qs_build_match_columns(b, x, kernel), bias, 1));
}

/* For "abc,cde->abde", the number of axes that end the input and start the kernel; otherwise 0. */
static int contracted_axes(const char *equation, const char *bias_axes)
{
    g_auto(GStrv) parts = g_regex_split_simple(",|->", equation, 0, 0);

    for (size_t axes = 1;
         g_strv_length(parts) == 3 && axes < MIN(strlen(parts[0]), strlen(parts[1])); axes++) {
        size_t kept = strlen(parts[0]) - axes;

        if (strncmp(parts[0] + kept, parts[1], axes) == 0 &&
            strncmp(parts[0], parts[2], kept) == 0 &&
            strcmp(parts[2] + kept, parts[1] + axes) == 0 &&
            (!bias_axes || strcmp(bias_axes, parts[1] + axes) == 0))
            return (int)axes;
    }
    return 0;
}

static int convert_einsum_dense(struct qs_keras_call *call)
{
    const char *given = json_string_value(qs_keras_option(call, "equation"));
    const char *equation = given ? given : "";
    const char *bias_axes = json_string_value(qs_keras_option(call, "bias_axes"));
    int axes = contracted_axes(equation, bias_axes);
    int kernel = qs_keras_weight(call);
    int bias = bias_axes ? qs_keras_weight(call) : QS_NONE;

    if (axes == 0)
        return qs_build_fail(call->b, "'%s' is not a projection of the last axes", equation);
    return qs_keras_activate(
        call, qs_keras_project(call->b, qs_build_plain(call->b, call->x), kernel, bias, axes));
}

static int convert_embedding(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int ids = qs_build_cast(b, qs_build_plain(b, call->x), QS_INT64);
    int y = qs_build_node(b, "Gather", QS_INPUTS(qs_keras_weight(call), ids), nullptr);
    int mask = qs_keras_flag(call, "mask_zero", false) ? qs_build_cast(b, ids, QS_BOOL) : QS_NONE;

    if (!b->failed)
        qs_build_value(b, y)->mask = mask;
    return y;
}

/* From [spatial..., a, b] to [b, a, spatial...]. */
static int onnx_kernel(struct qs_keras_builder *b, int kernel, int rank)
{
    if (qs_build_rank(b, kernel) != rank || (rank != 3 && rank != 4))
        return qs_build_fail(b, "its kernel has rank %d and its input rank %d",
                             qs_build_rank(b, kernel), rank);
    return qs_build_transpose(b, kernel, (int64_t[]){rank - 1, rank - 2, 0, 1}, (size_t)rank);
}

/* The number of groups follows from the channels. */
static int convolve(struct qs_keras_call *call, int x, int kernel, int bias)
{
    struct qs_keras_builder *b = call->b;
    struct qs_shape input = qs_build_shape(b, x);
    struct qs_shape shape = qs_build_shape(b, kernel);
    int weight = onnx_kernel(b, kernel, input.rank);

    if (b->failed || qs_shape_count(&shape) == 0 || input.dim[1] == QS_DYNAMIC)
        return qs_build_fail(b, "the number of channels must be fixed");
    struct qs_keras_list strides = qs_keras_sizes(call, "strides", (size_t)input.rank - 2, 1);
    json_t *attributes = qs_keras_window(
        call, x, (int64_t[]){(int64_t)shape.dim[0], (int64_t)shape.dim[1]}, strides.item);
    json_object_set_new(attributes, "group",
                        json_integer((json_int_t)MAX(input.dim[1] / shape.dim[shape.rank - 2], 1)));
    return qs_build_node(b, "Conv", QS_INPUTS(x, weight, bias), attributes);
}

static int convert_convolution(struct qs_keras_call *call)
{
    int kernel = qs_keras_weight(call);
    int bias = qs_keras_optional_weight(call, "use_bias");
    int y = convolve(call, qs_keras_channels_first(call), kernel, bias);

    return qs_keras_activate(call, qs_keras_spatial_result(call, y));
}

/* From [spatial..., channels, multiplier] to one input channel for each group. */
static int depthwise_kernel(struct qs_keras_call *call)
{
    int kernel = qs_keras_weight(call);

    if (qs_build_rank(call->b, kernel) == 3)
        return qs_build_reshape(call->b, kernel, QS_LIST(int64_t, 0, 1, -1));
    return qs_build_reshape(call->b, kernel, QS_LIST(int64_t, 0, 0, 1, -1));
}

static int convert_depthwise(struct qs_keras_call *call)
{
    int kernel = depthwise_kernel(call);
    int bias = qs_keras_optional_weight(call, "use_bias");
    int y = convolve(call, qs_keras_channels_first(call), kernel, bias);

    return qs_keras_activate(call, qs_keras_spatial_result(call, y));
}

static int convert_separable(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_keras_channels_first(call);
    int depthwise = depthwise_kernel(call);
    int pointwise = onnx_kernel(b, qs_keras_weight(call), qs_build_rank(b, x));
    int bias = qs_keras_optional_weight(call, "use_bias");

    b->part = "depthwise";
    x = convolve(call, x, depthwise, QS_NONE);
    x = qs_build_node(b, "Conv", QS_INPUTS(x, pointwise, bias), nullptr);
    return qs_keras_activate(call, qs_keras_spatial_result(call, x));
}

/* How much shorter the output is than all that the kernel reaches; negative if it is longer. */
static int64_t transposed_trim(bool same, int64_t reach, int64_t stride, int64_t output_padding)
{
    if (output_padding >= 0)
        return (same ? reach / 2 * 2 : 0) - output_padding;
    return same ? reach - stride : MIN(reach - stride, 0);
}

static json_t *transposed_window(struct qs_keras_call *call, const struct qs_shape *kernel)
{
    size_t axes = (size_t)kernel->rank - 2;
    struct qs_keras_list strides = qs_keras_sizes(call, "strides", axes, 1);
    struct qs_keras_list dilations = qs_keras_sizes(call, "dilation_rate", axes, 1);
    struct qs_keras_list extra = qs_keras_sizes(call, "output_padding", axes, -1);
    int64_t pads[4];

    for (size_t i = 0; i < axes; i++) {
        int64_t reach = ((int64_t)kernel->dim[i] - 1) * dilations.item[i] + 1;
        int64_t trim = transposed_trim(qs_keras_is(call, "padding", "same"), reach, strides.item[i],
                                       extra.item[i]);

        pads[i] = MAX(trim, 0) / 2;
        pads[axes + i] = MAX(trim, 0) - pads[i];
        extra.item[i] = MAX(-trim, 0);
    }
    return json_pack("{so so so so}", "strides", qs_json_ints(strides.item, axes), "dilations",
                     qs_json_ints(dilations.item, axes), "pads", qs_json_ints(pads, 2 * axes),
                     "output_padding", qs_json_ints(extra.item, axes));
}

static int convert_transposed(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_keras_channels_first(call);
    int kernel = qs_keras_weight(call);
    int bias = qs_keras_optional_weight(call, "use_bias");
    struct qs_shape shape = qs_build_shape(b, kernel);
    int weight = onnx_kernel(b, kernel, qs_build_rank(b, x));

    if (b->failed)
        return QS_NONE;
    x = qs_build_node(b, "ConvTranspose", QS_INPUTS(x, weight, bias),
                      transposed_window(call, &shape));
    return qs_keras_activate(call, qs_keras_spatial_result(call, x));
}

const struct qs_keras_type qs_keras_linear[] = {
    {"Dense", convert_dense, .masking = QS_MASK_KEPT, .trained = 1, .optional = {"use_bias"}},
    {"EinsumDense", convert_einsum_dense, .trained = 1, .optional = {"bias_axes"}},
    {"Embedding", convert_embedding, .masking = QS_MASK_COMPUTED, .trained = 1},
    {"Conv1D|Conv2D", convert_convolution, .trained = 1, .optional = {"use_bias"}},
    {"DepthwiseConv1D|DepthwiseConv2D", convert_depthwise, .trained = 1, .optional = {"use_bias"}},
    {"SeparableConv1D|SeparableConv2D", convert_separable, .trained = 2, .optional = {"use_bias"}},
    {"Conv1DTranspose|Conv2DTranspose", convert_transposed, .trained = 1, .optional = {"use_bias"}},
    {},
};
