/* No argument is passed over in silence: one that its converter did not read must be unable to
 * change the result at inference, or be at its default. */
#include <string.h>

#include "io/keras/layer.h"

/* Null and false are the default of whatever is not listed. */
static const struct {
    const char *types; /* nullptr for all */
    const char *names;
    const char *defaults; /* as JSON, between bars; nullptr if any value will do */
} unread[] = {
    /* Bookkeeping, and the call itself. */
    {nullptr,
     "name|trainable|dtype|autocast|batch_input_shape|batch_shape|function|node_def|constants|"
     "layer|out_type|dtype_hint",
     nullptr},
    /* For training alone. The layers that it changes at inference ask for `training`. */
    {nullptr,
     "training|seed|rate|stddev|noise_shape|dropout|drop_path_rate|l1|l2|init_values|momentum|"
     "renorm_clipping|renorm_momentum|synchronized|fused",
     nullptr},
    /* The shapes of the weights say the same. LoRA's are either merged in the file or refused. */
    {nullptr,
     "units|filters|kernel_size|depth_multiplier|input_dim|output_dim|input_length|num_heads|"
     "value_dim|output_shape|query_shape|key_shape|value_shape|shared_axes|projection_dim|rank|"
     "lora_rank|lora_alpha",
     nullptr},
    {"Conv1D|Conv2D|DepthwiseConv1D|DepthwiseConv2D", "groups", nullptr},
    {nullptr, "groups", "1"},
    /* These matter only beside something that is refused, or that would have had them read. */
    {nullptr, "fill_mode|fill_value|robust_masking|softmax_robust_masking|flash_attention",
     nullptr},
    {"SpatialDropout1D|SpatialDropout2D", "data_format", nullptr},
    {"RandomFlip|RandomRotation|RandomZoom|RandomTranslation|RandomContrast|RandomBrightness|"
     "RandomHeight|RandomWidth",
     "mode|rng_type|factor|height_factor|width_factor|interpolation|value_range|data_format|"
     "bounding_box_format",
     nullptr},
    {"tf.l2_normalize", "epsilon", "9.9999999999999998e-13"}, /* 1e-12 */
    {"tf.split", "num", nullptr},
    {"MultiHeadAttention", "attention_axes", "1|-2|[1]|[-2]"},
    {"tf.bias_add", "data_format", "\"NHWC\"|\"N...C\""},
};

static bool is_harmless(const char *type, const char *name, const json_t *value)
{
    if (json_is_null(value) || json_is_false(value) || g_str_has_suffix(name, "_initializer") ||
        g_str_has_suffix(name, "_regularizer") || g_str_has_suffix(name, "_constraint"))
        return true;
    /* These compute in their `dtype`, which is a name or a policy that holds one. */
    if (strcmp(name, "dtype") == 0 &&
        qs_keras_is_among(type, "CenterCrop|Normalization|Prod|Rescaling|Resizing")) {
        const json_t *policy = json_object_get(value, "config");
        const char *dtype = qs_json_get_text(policy, "name", json_string_value(value));

        return !dtype || strstr(dtype, "float");
    }
    for (size_t i = 0; i < G_N_ELEMENTS(unread); i++) {
        if ((unread[i].types && !qs_keras_is_among(type, unread[i].types)) ||
            !qs_keras_is_among(name, unread[i].names))
            continue;
        g_autofree char *text =
            json_dumps(qs_keras_unwrapped(value), JSON_ENCODE_ANY | JSON_COMPACT);
        return !unread[i].defaults || (text && qs_keras_is_among(text, unread[i].defaults));
    }
    return false;
}

static void check_named(const struct qs_keras_call *call, const char *type, const json_t *arguments)
{
    const char *name;
    json_t *value;

    json_object_foreach ((json_t *)arguments, name, value) {
        bool is_input = !json_array_size(call->args) && qs_keras_as_tensor(value) == call->x;

        if (!is_input && !json_object_get(call->read, name) && !is_harmless(type, name, value))
            qs_build_fail(call->b, "its argument '%.80s' is not supported, except at its default",
                          name);
    }
}

static void check_weights(const struct qs_keras_call *call)
{
    size_t weights = json_array_size(json_object_get(call->layer, "weights"));

    if (call->weights_taken < weights)
        qs_build_fail(call->b,
                      "it has %zu weights where %zu are expected; quantized and LoRA layers "
                      "are not supported",
                      weights, call->weights_taken);
}

int qs_keras_convert(struct qs_keras_call *call)
{
    g_autofree char *type = qs_keras_type_name(call->layer);
    json_auto_t *read = json_object();
    g_autoptr(GArray) first = g_array_new(false, false, sizeof(int));

    call->read = read;
    /* `masking` says what a mask does, and the first tensor is `x`. */
    json_object_set_new(read, "mask", json_true());
    qs_keras_flatten(json_array_get(call->args, 0), first);
    if (first->len)
        json_object_set_new(read, "0", json_true());
    int y = call->type->convert(call);
    check_weights(call);
    check_named(call, type, call->config);
    check_named(call, type, call->kwargs);
    for (size_t i = 0; i < json_array_size(call->args); i++) {
        g_autofree char *position = g_strdup_printf("%zu", i);

        if (!json_object_get(read, position) &&
            !is_harmless(type, position, json_array_get(call->args, i)))
            qs_build_fail(call->b, "its argument in position %zu is not supported; try it by name",
                          i + 1);
    }
    call->read = nullptr;
    return call->b->failed ? QS_NONE : y;
}
