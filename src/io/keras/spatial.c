/* Pooling, padding, cropping and resizing. */
#include <string.h>

#include "io/keras/layer.h"

static bool is_channels_first(const struct qs_keras_call *call)
{
    return qs_keras_is(call, "data_format", "channels_first") ||
           qs_keras_is(call, "data_format", "NCHW");
}

int qs_keras_channels_first(const struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int rank = qs_build_rank(b, call->x);

    if (rank != 3 && rank != 4)
        return qs_build_fail(b, "its input has rank %d, where 3 or 4 is needed", rank);
    return qs_build_cast(b, (is_channels_first(call) ? qs_build_plain : qs_build_moved)(b, call->x),
                         QS_FLOAT);
}

int qs_keras_spatial_result(const struct qs_keras_call *call, int y)
{
    return qs_build_arranged(call->b, y,
                             (struct qs_arrangement){.moved = !is_channels_first(call)});
}

static size_t spatial_axes(const struct qs_keras_call *call, int x)
{
    return (size_t)MAX(qs_build_rank(call->b, x) - 2, 0);
}

/* Padding is written out where it can be, since runtimes refuse auto_pad with dilation. */
json_t *qs_keras_window(const struct qs_keras_call *call, int x, const int64_t *kernel,
                        const int64_t *strides)
{
    struct qs_shape input = qs_build_shape(call->b, x);
    size_t axes = spatial_axes(call, x);
    struct qs_keras_list dilations = qs_keras_sizes(call, "dilation_rate", axes, 1);
    bool causal = qs_keras_is(call, "padding", "causal");
    bool same = qs_keras_is(call, "padding", "same");
    json_t *attributes = json_pack("{so so}", "kernel_shape", qs_json_ints(kernel, axes), "strides",
                                   qs_json_ints(strides, axes));
    int64_t pads[4] = {};

    if (qs_keras_option(call, "dilation_rate"))
        json_object_set_new(attributes, "dilations", qs_json_ints(dilations.item, axes));
    for (size_t i = 0; (same || causal) && i < axes; i++) {
        int64_t total = (kernel[i] - 1) * dilations.item[i];

        if (same && strides[i] > 1 && input.dim[2 + i] == QS_DYNAMIC) {
            json_object_set_new(attributes, "auto_pad", json_string("SAME_UPPER"));
            return attributes;
        }
        if (same && strides[i] > 1)
            total = MAX(total - ((int64_t)input.dim[2 + i] - 1) % strides[i], 0);
        pads[i] = causal ? total : total / 2;
        pads[axes + i] = total - pads[i];
    }
    json_object_set_new(attributes, "pads", qs_json_ints(pads, 2 * axes));
    return attributes;
}

static int convert_pooling(struct qs_keras_call *call)
{
    int x = qs_keras_channels_first(call);
    struct qs_keras_list size = qs_keras_sizes(call, "pool_size", spatial_axes(call, x), 2);
    struct qs_keras_list strides = qs_keras_sizes(call, "strides|pool_size", size.count, 2);
    json_t *attributes = qs_keras_window(call, x, size.item, strides.item);

    return qs_keras_spatial_result(call, qs_build_node(call->b, call->type->op, &x, 1, attributes));
}

/* The mean over the steps that are not padding. */
static int masked_mean(struct qs_keras_call *call, int mask)
{
    struct qs_keras_builder *b = call->b;
    int weights = qs_build_unsqueeze(b, qs_build_cast(b, qs_build_plain(b, mask), QS_FLOAT), -1);
    struct qs_keras_list steps = {1, {1}};
    int sum = qs_keras_reduce(
        b, "ReduceSum", qs_build_binary(b, "Mul", qs_build_plain(b, call->x), weights), &steps);

    return qs_build_binary(b, "Div", sum, qs_keras_reduce(b, "ReduceSum", weights, &steps));
}

static int convert_global_pooling(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    bool averages = strcmp(call->type->op, "GlobalAveragePool") == 0;
    int mask = QS_NONE;
    int y;

    if (averages && qs_build_rank(b, call->x) == 3)
        mask = json_array_size(call->args) > 1
                   ? qs_keras_operand(call, qs_keras_argument(call, 1, "mask"))
                   : qs_keras_mask(call, "mask", call->x);
    if (mask != QS_NONE && is_channels_first(call))
        return qs_build_fail(b, "its input is masked, which is supported only with channels last");
    if (mask != QS_NONE) {
        y = masked_mean(call, mask);
    } else if (qs_build_rank(b, call->x) == 3 && !qs_build_is_moved(b, call->x) &&
               !is_channels_first(call)) {
        y = qs_keras_reduce(b, averages ? "ReduceMean" : "ReduceMax", call->x,
                            &(struct qs_keras_list){1, {1}});
    } else {
        y = qs_build_node(b, call->type->op, QS_INPUTS(qs_keras_channels_first(call)), nullptr);
        y = qs_keras_spatial_result(call, y);
    }
    return qs_keras_flag(call, "keepdims", false) ? y : qs_build_node(b, "Flatten", &y, 1, nullptr);
}

/* Before and after, for each axis in turn; from one number, one for each axis, or all. */
static struct qs_keras_list margins(const struct qs_keras_call *call, const char *name, size_t axes)
{
    struct qs_keras_list given = qs_keras_list(call, qs_keras_option(call, name));
    struct qs_keras_list result = {2 * axes, {}};

    if (given.count != 1 && given.count != axes && given.count != 2 * axes)
        qs_build_fail(call->b, "'%s' does not suit an input of %zu spatial axes", name, axes);
    for (size_t i = 0; !call->b->failed && i < 2 * axes; i++)
        result.item[i] = given.item[i * given.count / (2 * axes)];
    return result;
}

static int convert_zero_padding(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_keras_channels_first(call);
    size_t axes = spatial_axes(call, x);
    struct qs_keras_list margin = margins(call, "padding", axes);
    int64_t pads[8] = {};

    for (size_t i = 0; i < axes; i++) {
        pads[2 + i] = margin.item[2 * i];
        pads[axes + 4 + i] = margin.item[2 * i + 1];
    }
    return qs_build_map(b, "Pad", QS_INPUTS(x, qs_build_ints(b, pads, 2 * axes + 4)), nullptr);
}

static int convert_cropping(struct qs_keras_call *call)
{
    int x = qs_keras_channels_first(call);
    size_t axes = spatial_axes(call, x);
    struct qs_keras_list margin = margins(call, "cropping", axes);

    for (size_t i = 0; i < axes; i++) {
        int64_t after = margin.item[2 * i + 1];

        x = qs_build_slice(call->b, x, 2 + (int64_t)i, margin.item[2 * i],
                           after ? -after : INT64_MAX);
    }
    return qs_keras_spatial_result(call, x);
}

static int convert_center_crop(struct qs_keras_call *call)
{
    int x = qs_keras_channels_first(call);
    struct qs_shape shape = qs_build_shape(call->b, x);
    int64_t sizes[] = {qs_keras_integer(call, "height", 0), qs_keras_integer(call, "width", 0)};

    for (int i = 0; i < 2; i++) {
        int64_t spare = (int64_t)shape.dim[2 + i] - sizes[i];

        if (shape.rank != 4 || spare < 0)
            return qs_build_fail(call->b,
                                 "its input must be of a fixed size, no smaller than the crop");
        x = qs_build_slice(call->b, x, 2 + i, spare / 2, spare / 2 + sizes[i]);
    }
    return qs_keras_spatial_result(call, x);
}

static json_t *resize_attributes(const struct qs_keras_call *call, const char *fallback)
{
    const char *method = json_string_value(qs_keras_option(call, "interpolation|method"));
    bool nearest = strcmp(method ? method : fallback, "nearest") == 0;
    /* Samples lay at the corners of pixels until "2.2.4-tf", and in stand-alone Keras until 2.4. */
    bool old = call->b->major == 2 && call->b->minor < (call->b->tensorflow ? 2 : 4);

    if (!nearest && strcmp(method ? method : fallback, "bilinear") != 0)
        qs_build_fail(call->b, "the interpolation '%s' is not supported", method);
    if (qs_keras_flag(call, "antialias", false) ||
        qs_keras_flag(call, "crop_to_aspect_ratio", false) ||
        qs_keras_flag(call, "pad_to_aspect_ratio|preserve_aspect_ratio", false))
        qs_build_fail(call->b, "antialiasing and keeping the aspect ratio are not supported");
    return json_pack(
        "{ss ss ss}", "mode", nearest ? "nearest" : "linear", "coordinate_transformation_mode",
        old && !nearest ? "asymmetric" : "half_pixel", "nearest_mode", "round_prefer_ceil");
}

static int convert_upsampling(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_keras_channels_first(call);
    struct qs_keras_list size = qs_keras_sizes(call, "size", spatial_axes(call, x), 2);
    float factors[] = {1, 1, (float)size.item[0], (float)size.item[1]};
    int scales = qs_build_constant(b, qs_tensor_of(QS_FLOAT, 1, size.count + 2, factors));

    return qs_build_map(b, "Resize", QS_INPUTS(x, QS_NONE, scales),
                        resize_attributes(call, "nearest"));
}

static int convert_resizing(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_keras_channels_first(call);
    int size = qs_keras_operand(call, qs_keras_option(call, "size"));

    b->part = "leading";
    int leading = qs_build_slice(b, qs_build_node(b, "Shape", &x, 1, nullptr), 0, 0, 2);

    if (size == QS_NONE)
        size = qs_build_ints(b, QS_LIST(int64_t, qs_keras_integer(call, "height", 0),
                                        qs_keras_integer(call, "width", 0)));
    b->part = "size";
    size = qs_build_node(b, "Concat", QS_INPUTS(leading, size), json_pack("{si}", "axis", 0));
    return qs_build_map(b, "Resize", QS_INPUTS(x, QS_NONE, QS_NONE, size),
                        resize_attributes(call, "bilinear"));
}

static int convert_blocks(struct qs_keras_call *call)
{
    int x = qs_keras_channels_first(call);

    return qs_build_map(
        call->b, call->type->op, &x, 1,
        json_pack("{sI}", "blocksize", (json_int_t)qs_keras_integer(call, "block_size", 0)));
}

const struct qs_keras_type qs_keras_spatial[] = {
    {"MaxPooling1D|MaxPooling2D", convert_pooling, .op = "MaxPool"},
    {"AveragePooling1D|AveragePooling2D", convert_pooling, .op = "AveragePool"},
    {"GlobalMaxPooling1D|GlobalMaxPooling2D", convert_global_pooling, .op = "GlobalMaxPool"},
    {"GlobalAveragePooling1D|GlobalAveragePooling2D", convert_global_pooling,
     .op = "GlobalAveragePool"},
    {"ZeroPadding1D|ZeroPadding2D", .convert = convert_zero_padding},
    {"Cropping1D|Cropping2D", .convert = convert_cropping},
    {"CenterCrop", .convert = convert_center_crop},
    {"UpSampling1D|UpSampling2D", .convert = convert_upsampling},
    {"Resizing|Resize|tf.resize", .convert = convert_resizing},
    {"tf.depth_to_space", convert_blocks, .op = "DepthToSpace"},
    {"tf.space_to_depth", convert_blocks, .op = "SpaceToDepth"},
    {},
};
