/* Functions of one tensor: as the name in `activation`, as ops, and as layers. */
#include <float.h>
#include <string.h>

#include "io/keras/layer.h"

static int clip(struct qs_keras_builder *b, int x, double low, double high)
{
    int bottom = qs_build_float(b, low);

    return qs_build_map(b, "Clip", QS_INPUTS(x, bottom, qs_build_float(b, high)), nullptr);
}

static int with_alpha(struct qs_keras_builder *b, const char *op, int x, double alpha)
{
    return qs_build_map(b, op, &x, 1, json_pack("{sf}", "alpha", alpha));
}

static int relu6(struct qs_keras_call *call, int x)
{
    return clip(call->b, x, 0, 6);
}

static int leaky_relu(struct qs_keras_call *call, int x)
{
    return with_alpha(call->b, "LeakyRelu", x, qs_keras_number(call, "negative_slope|alpha", 0.2));
}

static int elu(struct qs_keras_call *call, int x)
{
    return with_alpha(call->b, "Elu", x, qs_keras_number(call, "alpha", 1));
}

static int celu(struct qs_keras_call *call, int x)
{
    return with_alpha(call->b, "Celu", x, qs_keras_number(call, "alpha", 1));
}

static int hard_sigmoid(struct qs_keras_call *call, int x)
{
    return with_alpha(call->b, "HardSigmoid", x, call->b->major < 3 ? 0.2 : 1.0 / 6);
}

static int hard_tanh(struct qs_keras_call *call, int x)
{
    return clip(call->b, x, -1, 1);
}

static int silu(struct qs_keras_call *call, int x)
{
    struct qs_keras_builder *b = call->b;
    double beta = qs_keras_number(call, "beta", 1);
    int scaled = beta == 1 ? x : qs_build_binary(b, "Mul", x, qs_build_float(b, beta));

    return qs_build_map(b, "Mul", QS_INPUTS(x, qs_build_map(b, "Sigmoid", &scaled, 1, nullptr)),
                        nullptr);
}

static int gelu(struct qs_keras_call *call, int x)
{
    bool approximate = qs_keras_flag(call, "approximate", false);

    return qs_build_map(call->b, "Gelu", &x, 1,
                        json_pack("{ss}", "approximate", approximate ? "tanh" : "none"));
}

static int log_sigmoid(struct qs_keras_call *call, int x)
{
    x = qs_build_map(call->b, "Neg", &x, 1, nullptr);
    x = qs_build_map(call->b, "Softplus", &x, 1, nullptr);
    return qs_build_map(call->b, "Neg", &x, 1, nullptr);
}

static int square(struct qs_keras_call *call, int x)
{
    return qs_build_map(call->b, "Mul", QS_INPUTS(x, x), nullptr);
}

static int rsqrt(struct qs_keras_call *call, int x)
{
    x = qs_build_map(call->b, "Sqrt", &x, 1, nullptr);
    return qs_build_map(call->b, "Reciprocal", &x, 1, nullptr);
}

static int along_axis(struct qs_keras_call *call, const char *op, int x)
{
    int whole = qs_build_unflattened(call->b, x);
    int axis = qs_build_axis(call->b, whole, qs_keras_integer(call, "axis", -1));

    /* To Keras 3, None means all axes. */
    if (axis == 0 || (call->b->major >= 3 && json_is_null(json_object_get(call->config, "axis"))))
        return qs_build_fail(call->b,
                             "it works across the batch, so samples would affect each other");
    return qs_build_map(call->b, op, &whole, 1, json_pack("{si}", "axis", axis));
}

static int softmax(struct qs_keras_call *call, int x)
{
    return along_axis(call, "Softmax", x);
}

static int log_softmax(struct qs_keras_call *call, int x)
{
    return along_axis(call, "LogSoftmax", x);
}

static const struct function {
    const char *name;
    const char *op; /* if it is one op without attributes */
    int (*build)(struct qs_keras_call *call, int x);
} functions[] = {
    {"abs", "Abs", nullptr},
    {"absolute", "Abs", nullptr},
    {"ceil", "Ceil", nullptr},
    {"celu", nullptr, celu},
    {"cos", "Cos", nullptr},
    {"elu", nullptr, elu},
    {"erf", "Erf", nullptr},
    {"exp", "Exp", nullptr},
    {"exponential", "Exp", nullptr},
    {"floor", "Floor", nullptr},
    {"gelu", nullptr, gelu},
    {"hard_sigmoid", nullptr, hard_sigmoid},
    {"hard_silu", "HardSwish", nullptr},
    {"hard_swish", "HardSwish", nullptr},
    {"hard_tanh", nullptr, hard_tanh},
    {"leaky_relu", nullptr, leaky_relu},
    {"log", "Log", nullptr},
    {"log_sigmoid", nullptr, log_sigmoid},
    {"log_softmax", nullptr, log_softmax},
    {"log_softmax_v2", nullptr, log_softmax},
    {"mish", "Mish", nullptr},
    {"negative", "Neg", nullptr},
    {"reciprocal", "Reciprocal", nullptr},
    {"relu", "Relu", nullptr},
    {"relu6", nullptr, relu6},
    {"rsqrt", nullptr, rsqrt},
    {"selu", "Selu", nullptr},
    {"sigmoid", "Sigmoid", nullptr},
    {"sign", "Sign", nullptr},
    {"silu", nullptr, silu},
    {"sin", "Sin", nullptr},
    {"softmax", nullptr, softmax},
    {"softmax_v2", nullptr, softmax},
    {"softplus", "Softplus", nullptr},
    {"softsign", "Softsign", nullptr},
    {"sqrt", "Sqrt", nullptr},
    {"square", nullptr, square},
    {"swish", nullptr, silu},
    {"tanh", "Tanh", nullptr},
};

/* Takes "hard_sigmoid", "HardSigmoid" or "tf.hard_sigmoid". */
static const struct function *find_function(const char *name)
{
    g_autofree char *snake = qs_keras_snake_case(g_str_has_prefix(name, "tf.") ? name + 3 : name);

    for (size_t i = 0; i < G_N_ELEMENTS(functions); i++)
        if (strcmp(functions[i].name, snake) == 0)
            return &functions[i];
    return nullptr;
}

static int apply_function(struct qs_keras_call *call, const struct function *function, int x)
{
    x = qs_build_cast(call->b, x, QS_FLOAT);
    return function->op ? qs_build_map(call->b, function->op, &x, 1, nullptr)
                        : function->build(call, x);
}

static int convert_function(struct qs_keras_call *call)
{
    g_autofree char *name = qs_keras_type_name(call->layer);

    return apply_function(call, find_function(name), call->x);
}

const struct qs_keras_type *qs_keras_function_type(const char *name)
{
    static const struct qs_keras_type type = {.names = "", .convert = convert_function};

    return find_function(name) ? &type : nullptr;
}

/* A user's function may have the name of a built-in one; its module, if stored, tells them apart.
 */
static bool is_built_in(const struct qs_keras_builder *b, const json_t *function, const char *name)
{
    /* Keras 2 stores no true module. It lacks the first of these, and only TensorFlow has the last.
     */
    if (b->major < 3 && qs_keras_is_among(name, "celu|hard_silu|hard_swish|hard_tanh"))
        return false;
    return !json_is_object(function) || qs_keras_is_among(name, "softmax_v2|log_softmax_v2") ||
           g_regex_match_simple("^(keras|tf_keras|tensorflow)(\\.|$)",
                                qs_json_get_text(function, "module", ""), 0, 0);
}

/* `activation` is a name, a wrapped name, or a layer without weights. */
int qs_keras_activate(struct qs_keras_call *call, int x)
{
    const json_t *json = qs_keras_option(call, "activation");
    const char *name =
        json_is_object(json) ? qs_json_get_text(json, "config", nullptr) : json_string_value(json);
    /* keras.ops.gelu, unlike the activation of that name, is the approximate one. */
    json_auto_t *defaults = json_pack(
        "{sb}", "approximate",
        g_regex_match_simple("^keras.*\\.ops", qs_json_get_text(json, "module", ""), 0, 0));
    struct qs_keras_call inner = {.b = call->b, .x = x, .config = defaults};
    bool built_in = name && is_built_in(call->b, json, name);
    const struct function *function = built_in ? find_function(name) : nullptr;

    if (!json || (built_in && strcmp(name, "linear") == 0))
        return x;
    if (function)
        return apply_function(&inner, function, x);
    inner.type = name ? nullptr : qs_keras_find_type(json);
    inner.layer = json;
    inner.config = json_object_get(json, "config");
    for (const struct qs_keras_type *type = qs_keras_activations; type->names; type++)
        if (type == inner.type && !type->trained)
            return qs_keras_convert(&inner);
    return qs_build_fail(
        call->b,
        "the %sactivation '%s' is not supported, and custom code is never run; use a "
        "built-in one, or export the model to ONNX",
        name && !built_in ? "custom " : "", name ? name : qs_keras_class(json));
}

static int convert_activation(struct qs_keras_call *call)
{
    return qs_keras_activate(call, call->x);
}

static int convert_relu(struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    double top = qs_keras_number(call, "max_value", FLT_MAX);
    double slope = qs_keras_number(call, "negative_slope", 0);
    double threshold = qs_keras_number(call, "threshold", 0);
    int x = qs_build_cast(b, call->x, QS_FLOAT);

    if (threshold == 0 && slope == 0)
        return top < FLT_MAX ? clip(b, x, 0, top) : qs_build_map(b, "Relu", &x, 1, nullptr);
    int y = threshold == 0 ? with_alpha(b, "LeakyRelu", x, slope)
                           : with_alpha(b, "ThresholdedRelu", x, threshold);
    if (top < FLT_MAX)
        y = clip(b, y, -FLT_MAX, top);
    if (threshold == 0 || slope == 0)
        return y;
    int below = clip(b, qs_build_binary(b, "Sub", x, qs_build_float(b, threshold)), -FLT_MAX, 0);
    return qs_build_map(b, "Add",
                        QS_INPUTS(y, qs_build_binary(b, "Mul", below, qs_build_float(b, slope))),
                        nullptr);
}

static int convert_thresholded_relu(struct qs_keras_call *call)
{
    return with_alpha(call->b, "ThresholdedRelu", call->x, qs_keras_number(call, "theta", 1));
}

static int convert_named(struct qs_keras_call *call)
{
    return apply_function(call, find_function(call->type->op), call->x);
}

static int convert_prelu(struct qs_keras_call *call)
{
    return qs_build_binary(call->b, "PRelu", call->x, qs_keras_weight(call));
}

static int convert_identity(struct qs_keras_call *call)
{
    return call->x;
}

/* Layers that act only in training. */
static int convert_noise(struct qs_keras_call *call)
{
    if (qs_keras_is_training(call))
        return qs_build_fail(call->b, "it is called with training=True, so its output is random");
    return call->x;
}

const struct qs_keras_type qs_keras_activations[] = {
    {"Activation", convert_activation, .masking = QS_MASK_KEPT},
    {"ReLU", convert_relu, .masking = QS_MASK_KEPT},
    {"ThresholdedReLU", convert_thresholded_relu, .masking = QS_MASK_KEPT},
    {"LeakyReLU", convert_named, .op = "leaky_relu", .masking = QS_MASK_KEPT},
    {"ELU", convert_named, .op = "elu", .masking = QS_MASK_KEPT},
    {"Softmax", convert_named, .op = "softmax", .masking = QS_MASK_REFUSED},
    {"PReLU", convert_prelu, .masking = QS_MASK_KEPT, .trained = 1},
    {"InputLayer|ActivityRegularization", convert_identity, .masking = QS_MASK_KEPT},
    {"Identity", convert_identity, .masking = QS_MASK_KEPT_BY_3},
    {"StopGradient|tf.identity|tf.stop_gradient|tf.convert_to_tensor", convert_identity,
     .masking = QS_MASK_REFUSED},
    {"Dropout|SpatialDropout1D|SpatialDropout2D|AlphaDropout|GaussianDropout|GaussianNoise",
     convert_noise, .masking = QS_MASK_KEPT},
    {"StochasticDepth|RandomFlip|RandomRotation|RandomZoom|RandomTranslation|RandomContrast|"
     "RandomBrightness|RandomHeight|RandomWidth",
     convert_noise, .masking = QS_MASK_REFUSED},
    {},
};
