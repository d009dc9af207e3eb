/* Layers and ops that only rearrange. */
#include <string.h>

#include "io/keras/layer.h"

/* The elements stay in their stored order, and the next Dense layer's rows follow them. */
static int convert_flatten(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    bool channels_first = qs_keras_is(call, "data_format", "channels_first");
    int x = channels_first ? qs_build_plain(b, call->x) : call->x;
    struct qs_shape shape = qs_build_shape(b, x);
    bool out_of_order = shape.rank > 2 && (channels_first || qs_build_is_moved(b, x)) &&
                        shape.dim[1] > 1 && qs_shape_product(&shape, 2, shape.rank) > 1;

    if (shape.rank == 2)
        return x;
    if (out_of_order && shape.dim[1] == QS_DYNAMIC)
        return qs_build_fail(b, "the number of channels must be fixed");
    return qs_build_arranged(
        b, qs_build_node(b, "Flatten", &x, 1, nullptr),
        (struct qs_arrangement){.flat_channels = out_of_order ? shape.dim[1] : 0});
}

static int convert_reshape_layer(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    struct qs_keras_list target = qs_keras_list(call, qs_keras_option(call, "target_shape"));
    struct qs_shape shape = qs_build_shape(b, call->x);
    int64_t dims[G_N_ELEMENTS(target.item) + 1] = {};
    size_t count = target.count;

    /* While the channels are kept, only the other axes need change. */
    if (qs_build_is_moved(b, call->x) && count >= 2 &&
        target.item[count - 1] == (int64_t)shape.dim[1]) {
        memcpy(dims + 2, target.item, (count - 1) * sizeof *dims);
        return qs_build_arranged(b, qs_build_reshape(b, call->x, dims, count + 1),
                                 (struct qs_arrangement){.moved = true});
    }
    memcpy(dims + 1, target.item, count * sizeof *dims);
    return qs_build_reshape(b, qs_build_plain(b, call->x), dims, count + 1);
}

/* A list of whole numbers, some of which may be computed from shapes. Null counts as -1. */
static int index_vector(struct qs_keras_call *call, const json_t *json)
{
    struct qs_keras_builder *b = call->b;
    size_t count = json_array_size(json);
    g_autofree int *items = g_new(int, count);

    if (!json_is_array(json))
        return qs_keras_operand(call, json);
    for (size_t i = 0; i < count; i++) {
        const json_t *item = json_array_get(json, i);

        items[i] = json_is_null(item)
                       ? qs_build_ints(b, QS_LIST(int64_t, -1))
                       : qs_build_reshape(b, qs_keras_operand(call, item), QS_LIST(int64_t, 1));
    }
    return qs_build_node(b, "Concat", items, count, json_pack("{si}", "axis", 0));
}

static int convert_reshape(struct qs_keras_call *call)
{
    if (qs_keras_option(call, "target_shape"))
        return convert_reshape_layer(call);
    int x = qs_build_plain(call->b, call->x);
    return qs_build_node(
        call->b, "Reshape",
        QS_INPUTS(x, index_vector(call, qs_keras_argument(call, 1, "newshape|shape"))), nullptr);
}

static int convert_shape(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_unflattened(b, call->x);
    int shape = qs_build_node(b, "Shape", &x, 1, nullptr);
    int64_t axes[QS_MAX_RANK];
    int rank = qs_build_rank(b, x);

    for (int axis = 0; axis < rank; axis++)
        axes[axis] = qs_build_axis(b, x, axis);
    return qs_build_node(b, "Gather", QS_INPUTS(shape, qs_build_ints(b, axes, (size_t)rank)),
                         nullptr);
}

static int permute(struct qs_keras_call *call, struct qs_keras_list order)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_unflattened(b, call->x);
    int rank = qs_build_rank(b, x);

    if (order.count != (size_t)rank)
        return qs_build_fail(b, "it orders %zu axes, but its input has %d", order.count, rank);
    for (size_t i = 0; i < order.count; i++)
        order.item[i] = qs_build_axis(b, x, order.item[i]);
    return qs_build_transpose(b, x, order.item, order.count);
}

static int convert_permute(struct qs_keras_call *call)
{
    json_auto_t *order = json_pack("[iO*]", 0, qs_keras_option(call, "dims"));

    return permute(call, qs_keras_list(call, order));
}

static int convert_transpose(struct qs_keras_call *call)
{
    return permute(call, qs_keras_list(call, qs_keras_option(call, "axes|perm")));
}

static int convert_swap_axes(struct qs_keras_call *call)
{
    int64_t rank = MAX(qs_build_rank(call->b, call->x), 1);
    int64_t first = (qs_keras_integer(call, "axis1", 0) + rank) % rank;
    int64_t second = (qs_keras_integer(call, "axis2", 0) + rank) % rank;
    struct qs_keras_list order = {(size_t)rank, {}};

    for (int64_t axis = 0; axis < rank; axis++)
        order.item[axis] = axis == first || axis == second ? first + second - axis : axis;
    return permute(call, order);
}

static int convert_expand_dims(struct qs_keras_call *call)
{
    return qs_build_unsqueeze(call->b, qs_build_plain(call->b, call->x),
                              qs_keras_integer(call, "axis", 0));
}

static int convert_squeeze(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_plain(b, call->x);
    struct qs_shape shape = qs_build_shape(b, x);
    struct qs_keras_list axes = qs_keras_list(call, qs_keras_option(call, "axis"));

    for (int axis = 1; !qs_keras_option(call, "axis") && axis < shape.rank; axis++)
        if (shape.dim[axis] == 1)
            axes.item[axes.count++] = axis;
    if (axes.count == 0)
        return x;
    return qs_build_node(b, "Squeeze", QS_INPUTS(x, qs_build_ints(b, axes.item, axes.count)),
                         nullptr);
}

static int convert_repeat_vector(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_unsqueeze(b, qs_build_plain(b, call->x), 1);
    int shape = qs_build_ints(b, QS_LIST(int64_t, 1, qs_keras_integer(call, "n", 1), 1));

    return qs_build_node(b, "Expand", QS_INPUTS(x, shape), nullptr);
}

static int convert_tile(struct qs_keras_call *call)
{
    int x = qs_build_plain(call->b, call->x);

    return qs_build_node(
        call->b, "Tile",
        QS_INPUTS(x, index_vector(call, qs_keras_option(call, "repeats|multiples"))), nullptr);
}

static int convert_concatenate(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    g_autoptr(GArray) operands = qs_keras_operands(call);
    int *items = &g_array_index(operands, int, 0);
    int64_t axis = qs_keras_integer(call, "axis", -1);
    /* Unlike the layer, the ops know nothing of masks. */
    bool masked = json_object_get(call->config, "trainable") &&
                  strcmp(qs_keras_class(call->layer), "Concatenate") == 0 &&
                  qs_keras_is_masked(call);

    if (json_is_null(json_object_get(call->config, "axis")))
        return qs_build_fail(b, "it works across the batch, so samples would affect each other");
    if (masked && axis != -1 && axis != qs_build_rank(b, items[0]) - 1)
        return qs_build_fail(b, "its input is masked, which is supported only along the last axis");
    int mask = masked ? qs_keras_merged_mask(b, operands) : QS_NONE;
    qs_build_align(b, items, operands->len);
    int y = qs_build_map(b, "Concat", items, operands->len,
                         json_pack("{si}", "axis", qs_build_axis(b, items[0], axis)));
    if (!b->failed)
        qs_build_value(b, y)->mask = mask;
    return y;
}

static int convert_stack(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    g_autoptr(GArray) operands = qs_keras_operands(call);
    int *items = &g_array_index(operands, int, 0);
    int64_t axis = qs_keras_integer(call, "axis", 0);

    for (size_t i = 0; i < operands->len; i++)
        items[i] = qs_build_unsqueeze(b, qs_build_plain(b, items[i]), axis);
    return qs_build_node(b, "Concat", items, operands->len,
                         json_pack("{sI}", "axis", (json_int_t)axis));
}

/* Keras gives the places of the cuts, TensorFlow the lengths of the pieces, and either a count. */
static int convert_split(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_unflattened(b, call->x);
    const json_t *json = qs_keras_option(call, "indices_or_sections|num_or_size_splits");
    struct qs_keras_list given = qs_keras_list(call, json);
    bool by_length = json_is_array(json) && qs_keras_option(call, "num_or_size_splits");
    int64_t count = json_is_array(json) ? (int64_t)given.count + !by_length : given.item[0];
    int axis = qs_build_axis(b, x, qs_keras_integer(call, "axis", 0));
    int64_t length = (int64_t)qs_build_shape(b, x).dim[axis];
    int first = QS_NONE;
    int64_t start = 0;

    for (int64_t i = 0; i < count && !b->failed; i++) {
        int64_t end = length / count * (i + 1);

        if (json_is_array(json) && i < count - 1)
            end = given.item[i] + (by_length ? start : 0);
        if (length < 0 || (i < count - 1 && end < start))
            return qs_build_fail(b, "the lengths of its pieces must be fixed");
        int piece = qs_build_slice(b, x, axis, start, i == count - 1 ? length : end);
        piece =
            qs_build_arranged(b, piece, (struct qs_arrangement){.moved = qs_build_is_moved(b, x)});
        if (i == 0)
            first = piece;
        else
            json_array_append_new(call->more, qs_keras_tensor(piece));
        start = end;
    }
    return first;
}

static int slice_bound(struct qs_keras_call *call, const json_t *slice, const char *name,
                       int64_t fallback)
{
    const json_t *json = json_object_get(slice, name);

    if (!json || json_is_null(json))
        return qs_build_ints(call->b, &fallback, 1);
    return qs_build_reshape(call->b, qs_keras_operand(call, json), QS_LIST(int64_t, 1));
}

static bool takes_all(const json_t *slice)
{
    return json_is_null(json_object_get(slice, "start")) &&
           json_is_null(json_object_get(slice, "stop")) &&
           json_is_null(json_object_get(slice, "step"));
}

static int apply_slice(struct qs_keras_call *call, int x, int64_t axis, const json_t *slice)
{
    struct qs_keras_builder *b = call->b;
    bool backwards = json_integer_value(json_object_get(slice, "step")) < 0;
    int inputs[5] = {x};

    if (takes_all(slice))
        return x;
    inputs[1] = slice_bound(call, slice, "start", backwards ? -1 : 0);
    inputs[2] = slice_bound(call, slice, "stop", backwards ? INT32_MIN : INT32_MAX);
    inputs[3] = qs_build_ints(b, QS_LIST(int64_t, qs_build_axis(b, x, axis)));
    inputs[4] = slice_bound(call, slice, "step", 1);
    return qs_build_map(b, "Slice", inputs, 5, nullptr);
}

static int apply_index(struct qs_keras_call *call, int x, int64_t axis, const json_t *index)
{
    struct qs_keras_builder *b = call->b;

    if (axis == 0)
        x = qs_build_plain(b, x);
    int stored = qs_build_axis(b, x, axis);
    int y = qs_build_node(b, "Gather", QS_INPUTS(x, qs_keras_operand(call, index)),
                          json_pack("{si}", "axis", stored));
    return qs_build_arranged(
        b, y, (struct qs_arrangement){.moved = qs_build_is_moved(b, x) && stored != 1});
}

/* NumPy's basic indexing: slices, numbers, None and an ellipsis. */
static int convert_get_item(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    const json_t *key = qs_keras_argument(call, 1, "key|slice_spec");
    json_auto_t *items = json_is_array(key) ? json_incref((json_t *)key) : json_pack("[O?]", key);
    int x = qs_build_unflattened(b, call->x);
    int64_t axis = 0;

    for (size_t i = 0; i < json_array_size(items) && !b->failed; i++) {
        const json_t *item = json_array_get(items, i);

        if (json_is_string(item)) {
            axis = qs_build_rank(b, x);
            for (size_t later = i + 1; later < json_array_size(items); later++)
                axis -= !json_is_null(json_array_get(items, later));
        } else if (json_is_null(item)) {
            x = qs_build_unsqueeze(b, qs_build_plain(b, x), axis++);
        } else if (json_object_get(item, "stop")) {
            x = apply_slice(call, x, axis++, item);
        } else if (json_is_integer(item)) {
            x = apply_index(call, x, axis, item);
        } else {
            return qs_build_fail(b, "indexing by a list or tensor is not supported");
        }
    }
    return x;
}

static int convert_pad(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_unflattened(b, call->x);
    int rank = qs_build_rank(b, x);
    struct qs_keras_list given = qs_keras_sizes(call, "pad_width|paddings", 2 * (size_t)rank, 0);
    const char *text = json_string_value(qs_keras_option(call, "mode"));
    g_autofree char *mode = g_ascii_strdown(text ? text : "constant", -1);
    const json_t *fill = qs_keras_argument(call, 1, "constant_values");
    int value = fill ? qs_keras_operand(call, fill) : qs_build_float(b, 0);
    int64_t pads[2 * QS_MAX_RANK];

    if (strcmp(mode, "constant") != 0 && strcmp(mode, "reflect") != 0)
        return qs_build_fail(b, "the mode '%s' is not supported", mode);
    for (int axis = 0; axis < rank; axis++) {
        pads[qs_build_axis(b, x, axis)] = given.item[2 * axis];
        pads[rank + qs_build_axis(b, x, axis)] = given.item[2 * axis + 1];
    }
    value = qs_build_cast(b, value, qs_build_dtype(b, x));
    return qs_build_map(b, "Pad", QS_INPUTS(x, qs_build_ints(b, pads, given.count), value),
                        json_pack("{ss}", "mode", mode));
}

static int apply_wrapped(struct qs_keras_call *call, int x)
{
    json_auto_t *args = json_pack("[o]", qs_keras_tensor(x));
    bool outer = call->b->training;

    call->b->training = qs_keras_is_training(call);
    json_auto_t *outputs = qs_keras_apply(call->b, qs_keras_wrapped(call->layer), args, nullptr);
    call->b->training = outer;
    return qs_keras_as_tensor(json_array_get(outputs, 0));
}

/* The steps become part of the batch, unless the layer treats them so anyway. */
static int convert_time_distributed(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int64_t dims[QS_MAX_RANK + 1] = {-1};

    if (strcmp(qs_keras_class(qs_keras_wrapped(call->layer)), "Dense") == 0)
        return apply_wrapped(call, call->x);
    int x = qs_build_plain(b, call->x);
    struct qs_shape shape = qs_build_shape(b, x);
    if (shape.rank < 3 || qs_shape_product(&shape, 1, shape.rank) == QS_DYNAMIC)
        return qs_build_fail(b, "its input must have steps of a fixed number and size");
    int64_t steps = (int64_t)shape.dim[1];
    for (int axis = 2; axis < shape.rank; axis++)
        dims[axis - 1] = (int64_t)shape.dim[axis];
    x = apply_wrapped(call, qs_build_reshape(b, x, dims, (size_t)shape.rank - 1));
    /* A mask of the steps alone means nothing within one step. */
    int mask = qs_keras_mask(call, "mask", call->x);
    if (!b->failed &&
        (qs_build_rank(b, mask) > 2 || (b->major < 3 && qs_build_value(b, x)->mask != QS_NONE)))
        return qs_build_fail(b, "a mask that enters or leaves the layer within is not supported");
    x = qs_build_plain(b, x);
    shape = qs_build_shape(b, x);
    dims[1] = steps;
    for (int axis = 1; axis < shape.rank; axis++)
        dims[axis + 1] = (int64_t)shape.dim[axis];
    return qs_build_reshape(b, x, dims, (size_t)shape.rank + 1);
}

const struct qs_keras_type qs_keras_shaping[] = {
    {"Flatten", .convert = convert_flatten},
    {"Reshape|tf.reshape", .convert = convert_reshape},
    {"tf.shape", .convert = convert_shape},
    {"Permute", .convert = convert_permute},
    {"Transpose|tf.transpose", .convert = convert_transpose},
    {"Swapaxes", .convert = convert_swap_axes},
    {"ExpandDims|tf.expand_dims", .convert = convert_expand_dims},
    {"Squeeze|tf.squeeze", .convert = convert_squeeze},
    {"RepeatVector", .convert = convert_repeat_vector},
    {"Tile|tf.tile", .convert = convert_tile},
    {"Concatenate|tf.concat", convert_concatenate, .masking = QS_MASK_COMPUTED},
    {"Stack|tf.stack", .convert = convert_stack},
    {"Split|tf.split", .convert = convert_split},
    {"GetItem|tf.getitem", .convert = convert_get_item},
    {"Pad|tf.pad", .convert = convert_pad},
    {"TimeDistributed", convert_time_distributed, .masking = QS_MASK_KEPT_BY_2},
    {},
};
