/* Normalisations and rescaling. */
#include "io/keras/layer.h"

constexpr double KERAS_EPSILON = 1e-7;

struct qs_keras_list qs_keras_axes(const struct qs_keras_call *call, int x)
{
    struct qs_keras_list axes = qs_keras_list(call, qs_keras_option(call, "axis"));

    if (axes.count == 0)
        axes = (struct qs_keras_list){1, {-1}};
    for (size_t i = 0; i < axes.count; i++)
        axes.item[i] = qs_build_axis(call->b, x, axes.item[i]);
    return axes;
}

int qs_keras_reduce(struct qs_keras_builder *b, const char *op, int x,
                    const struct qs_keras_list *axes)
{
    return qs_build_map(b, op, QS_INPUTS(x, qs_build_ints(b, axes->item, axes->count)), nullptr);
}

/* A weight that spans the given stored axes of `x`, shaped to broadcast in Keras's order. */
static int spread(struct qs_keras_builder *b, int weight, int x, const struct qs_keras_list *axes)
{
    struct qs_shape shape = qs_build_shape(b, x);
    int64_t dims[QS_MAX_RANK];

    if (weight == QS_NONE || qs_build_rank(b, weight) == 0)
        return weight;
    for (int axis = 0; axis < shape.rank; axis++) {
        int stored = qs_build_axis(b, x, axis);

        dims[axis] = 1;
        for (size_t i = 0; i < axes->count; i++)
            if (axes->item[i] == stored)
                dims[axis] = (int64_t)shape.dim[stored];
    }
    return qs_build_reshape(b, weight, dims, (size_t)shape.rank);
}

/* Either weight may be QS_NONE. */
static int scale_and_shift(struct qs_keras_builder *b, int x, int gamma, int beta,
                           const struct qs_keras_list *axes)
{
    if (gamma != QS_NONE)
        x = qs_build_binary(b, "Mul", x, spread(b, gamma, x, axes));
    return beta == QS_NONE ? x : qs_build_binary(b, "Add", x, spread(b, beta, x, axes));
}

/* A constant of the shape of `like`. */
static int filled(struct qs_keras_builder *b, int like, double value)
{
    int shape = qs_build_node(b, "Shape", &like, 1, nullptr);

    return qs_build_node(b, "Expand", QS_INPUTS(qs_build_float(b, value), shape), nullptr);
}

static int root_with(struct qs_keras_builder *b, int variance, double epsilon)
{
    int sum = qs_build_binary(b, "Add", variance, qs_build_float(b, epsilon));

    return qs_build_map(b, "Sqrt", &sum, 1, nullptr);
}

static int convert_batch_normalization(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    double epsilon = qs_keras_number(call, "epsilon", 1e-3);
    struct qs_keras_list axes = qs_keras_axes(call, call->x);
    int gamma = qs_keras_optional_weight(call, "scale");
    int beta = qs_keras_optional_weight(call, "center");
    int mean = qs_keras_weight(call);
    int variance = qs_keras_weight(call);
    int inputs[] = {qs_build_cast(b, call->x, QS_FLOAT), gamma, beta, mean, variance};

    /* A frozen layer uses its stored statistics even then. */
    if (qs_keras_is_training(call) && qs_keras_flag(call, "trainable", true))
        return qs_build_fail(b,
                             "it is called with training=True, so its output depends on the batch");
    /* Renormalisation keeps three more weights, for training alone. */
    call->weights_taken += qs_keras_flag(call, "renorm", false) ? 3 : 0;
    inputs[1] = gamma = gamma == QS_NONE ? filled(b, mean, 1) : gamma;
    inputs[2] = beta = beta == QS_NONE ? filled(b, mean, 0) : beta;
    if (axes.count == 1 && axes.item[0] == 1) {
        for (size_t i = 1; i < G_N_ELEMENTS(inputs); i++)
            inputs[i] = qs_build_match_columns(b, call->x, inputs[i]);
        return qs_build_map(b, "BatchNormalization", inputs, G_N_ELEMENTS(inputs),
                            json_pack("{sf}", "epsilon", epsilon));
    }
    gamma = qs_build_binary(b, "Div", gamma, root_with(b, variance, epsilon));
    beta = qs_build_binary(b, "Sub", beta, qs_build_binary(b, "Mul", mean, gamma));
    return scale_and_shift(b, inputs[0], gamma, beta, &axes);
}

static int over_root_mean_square(struct qs_keras_builder *b, int x,
                                 const struct qs_keras_list *axes, double epsilon)
{
    int squares = qs_build_map(b, "Mul", QS_INPUTS(x, x), nullptr);

    return qs_build_binary(b, "Div", x,
                           root_with(b, qs_keras_reduce(b, "ReduceMean", squares, axes), epsilon));
}

static int standardized(struct qs_keras_builder *b, int x, const struct qs_keras_list *axes,
                        double epsilon)
{
    int centred = qs_build_binary(b, "Sub", x, qs_keras_reduce(b, "ReduceMean", x, axes));

    return over_root_mean_square(b, centred, axes, epsilon);
}

static int convert_layer_normalization(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_cast(b, qs_build_unflattened(b, call->x), QS_FLOAT);
    double epsilon = qs_keras_number(call, "epsilon", 1e-3);
    struct qs_keras_list axes = qs_keras_axes(call, x);

    if (qs_keras_flag(call, "rms_scaling", false))
        return qs_build_fail(b, "rms_scaling is not supported; use RMSNormalization");
    int gamma = qs_keras_optional_weight(call, "scale");
    int beta = qs_keras_optional_weight(call, "center");
    if (gamma != QS_NONE && axes.count == 1 && axes.item[0] == qs_build_rank(b, x) - 1)
        return qs_build_map(b, "LayerNormalization", QS_INPUTS(x, gamma, beta),
                            json_pack("{sf}", "epsilon", epsilon));
    return scale_and_shift(b, standardized(b, x, &axes, epsilon), gamma, beta, &axes);
}

static int convert_rms_normalization(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_unflattened(b, call->x);
    struct qs_keras_list axes = qs_keras_axes(call, x);

    x = over_root_mean_square(b, x, &axes, qs_keras_number(call, "epsilon", 1e-6));
    return scale_and_shift(b, x, qs_keras_weight(call), QS_NONE, &axes);
}

static int convert_group_normalization(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = (qs_keras_integer(call, "axis", -1) == 1 ? qs_build_plain : qs_build_moved)(b, call->x);
    struct qs_keras_list axes = qs_keras_axes(call, x);
    int64_t groups = qs_keras_integer(call, "groups", 32);
    int gamma = qs_keras_optional_weight(call, "scale");
    int beta = qs_keras_optional_weight(call, "center");

    if (axes.item[0] != 1)
        return qs_build_fail(b, "its axis must be the first or last after the batch");
    int y = qs_build_reshape(b, x, QS_LIST(int64_t, 0, groups < 0 ? 0 : groups, -1));
    y = standardized(b, y, &(struct qs_keras_list){1, {2}}, qs_keras_number(call, "epsilon", 1e-3));
    y = qs_build_node(b, "Reshape", QS_INPUTS(y, qs_build_node(b, "Shape", &x, 1, nullptr)),
                      nullptr);
    y = qs_build_arranged(b, y, (struct qs_arrangement){.moved = qs_build_is_moved(b, x)});
    return scale_and_shift(b, y, gamma, beta, &axes);
}

int qs_keras_unit_length(struct qs_keras_builder *b, int x, const struct qs_keras_list *axes)
{
    /* The least length that is divided by, as Keras 2 and 3 have it. */
    double least = b->major < 3 ? 1e-6 : KERAS_EPSILON;
    int length = qs_keras_reduce(b, "ReduceL2", x, axes);

    return qs_build_binary(b, "Div", x,
                           qs_build_binary(b, "Max", length, qs_build_float(b, least)));
}

static int convert_unit_normalization(struct qs_keras_call *call)
{
    int x = qs_build_unflattened(call->b, call->x);
    struct qs_keras_list axes = qs_keras_axes(call, x);
    bool over_batch = !qs_keras_option(call, "axis");

    for (size_t i = 0; i < axes.count; i++)
        over_batch |= axes.item[i] == 0;
    if (over_batch)
        return qs_build_fail(call->b,
                             "it works across the batch, so samples would affect each other");
    return qs_keras_unit_length(call->b, x, &axes);
}

static int statistic(struct qs_keras_call *call, const char *name, int x,
                     const struct qs_keras_list *axes)
{
    struct qs_keras_builder *b = call->b;
    const json_t *given = qs_keras_option(call, name);
    int value =
        qs_build_cast(b, given ? qs_keras_operand(call, given) : qs_keras_weight(call), QS_FLOAT);
    struct qs_shape shape = qs_build_shape(b, value);

    return qs_shape_count(&shape) == 1 ? qs_build_reshape(b, value, nullptr, 0)
                                       : spread(b, value, x, axes);
}

static int convert_normalization(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    int x = qs_build_unflattened(b, call->x);
    struct qs_keras_list axes = qs_keras_axes(call, x);
    int mean = statistic(call, "mean", x, &axes);
    int deviation = root_with(b, statistic(call, "variance", x, &axes), 0);

    call->weights_taken++; /* the count of samples that it was adapted to */
    deviation = qs_build_binary(b, "Max", deviation, qs_build_float(b, KERAS_EPSILON));
    if (qs_keras_flag(call, "invert", false))
        return qs_build_binary(b, "Add", qs_build_binary(b, "Mul", x, deviation), mean);
    return qs_build_binary(b, "Div", qs_build_binary(b, "Sub", x, mean), deviation);
}

static int convert_rescaling(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    const json_t *offset = qs_keras_option(call, "offset");
    int x = qs_build_cast(b, call->x, QS_FLOAT);

    x = qs_build_binary(b, "Mul", x, qs_keras_operand(call, qs_keras_option(call, "scale")));
    if (!offset || (json_is_number(offset) && json_number_value(offset) == 0))
        return x;
    return qs_build_binary(b, "Add", x, qs_keras_operand(call, offset));
}

/* ConvNeXt's, in keras.applications. */
static int convert_layer_scale(struct qs_keras_call *call)
{
    return qs_build_binary(call->b, "Mul", call->x, qs_keras_weight(call));
}

const struct qs_keras_type qs_keras_normalizations[] = {
    {"BatchNormalization|BatchNormalizationV1|SyncBatchNormalization", convert_batch_normalization,
     .masking = QS_MASK_KEPT, .optional = {"scale", "center"}, .fixed = 2},
    {"LayerNormalization", convert_layer_normalization, .masking = QS_MASK_KEPT,
     .optional = {"scale", "center"}},
    {"GroupNormalization", convert_group_normalization, .masking = QS_MASK_REFUSED,
     .optional = {"scale", "center"}},
    {"RMSNormalization", convert_rms_normalization, .trained = 1},
    {"UnitNormalization", convert_unit_normalization, .masking = QS_MASK_KEPT},
    {"tf.l2_normalize", .convert = convert_unit_normalization},
    {"Normalization", convert_normalization, .masking = QS_MASK_KEPT_BY_3, .fixed = 3},
    {"Rescaling", convert_rescaling, .masking = QS_MASK_KEPT_BY_3},
    {"LayerScale", convert_layer_scale, .trained = 1},
    {},
};
