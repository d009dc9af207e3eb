/* Finding a layer's type, and calling it. */
#include "io/keras/layer.h"

#include <string.h>

constexpr int MAX_NESTING = 32;
constexpr int MAX_LISTED = 8;

const char *qs_keras_class(const json_t *layer)
{
    return qs_json_get_text(layer, "class_name", "");
}

const char *qs_keras_name(const json_t *layer)
{
    return qs_json_get_text(layer, "name",
                            qs_json_get_text(json_object_get(layer, "config"), "name", "model"));
}

char *qs_keras_snake_case(const char *name)
{
    GString *result = g_string_new("");

    for (const char *at = name; *at; at++) {
        if (at > name && g_ascii_isupper(*at) &&
            (g_ascii_islower(at[-1]) || g_ascii_islower(at[1])))
            g_string_append_c(result, '_');
        g_string_append_c(result, g_ascii_tolower(*at));
    }
    return g_string_free(result, false);
}

json_t *qs_keras_sublayers(const json_t *layer)
{
    static const char *const models[] = {"Functional", "Model", "Sequential", nullptr};
    json_t *config = json_object_get(layer, "config");
    json_t *layers = json_is_array(config) ? config : json_object_get(config, "layers");

    return g_strv_contains(models, qs_keras_class(layer)) && json_is_array(layers) ? layers
                                                                                   : nullptr;
}

json_t *qs_keras_wrapped(const json_t *layer)
{
    if (strcmp(qs_keras_class(layer), "TimeDistributed") != 0)
        return nullptr;
    return json_object_get(json_object_get(layer, "config"), "layer");
}

char *qs_keras_type_name(const json_t *layer)
{
    const json_t *config = json_object_get(layer, "config");
    const char *function = qs_json_get_text(config, "function", "");
    const char *class = qs_keras_class(layer);

    if (strcmp(class, "TensorFlowOpLayer") == 0)
        return g_strconcat("op.", qs_json_get_text(json_object_get(config, "node_def"), "op", ""),
                           nullptr);
    /* These two are not what TensorFlow 2 has under their names. */
    if (g_str_has_prefix(function, "compat.v1.image.resize") ||
        strcmp(function, "compat.v1.where") == 0)
        return g_strconcat("tf.", function, nullptr);
    if (strcmp(class, "TFOpLambda") == 0 || strcmp(class, "SlicingOpLambda") == 0)
        return g_strconcat("tf.", strrchr(function, '.') ? strrchr(function, '.') + 1 : function,
                           nullptr);
    return g_strdup(class);
}

/* A user's class may have the name of one of Keras's own. */
static bool is_custom(const json_t *layer)
{
    const char *module = qs_json_get_text(layer, "module", "keras");

    return strchr(qs_json_get_text(layer, "registered_name", ""), '>') ||
           !(g_str_has_prefix(module, "keras.") || g_str_has_prefix(module, "tf_keras") ||
             strcmp(module, "keras") == 0);
}

bool qs_keras_is_among(const char *name, const char *names)
{
    size_t length = strlen(name);

    for (const char *at = names; length && (at = strstr(at, name)); at += length)
        if ((at == names || at[-1] == '|') && (at[length] == '|' || at[length] == '\0'))
            return true;
    return false;
}

const struct qs_keras_type *qs_keras_find_type(const json_t *layer)
{
    static const struct qs_keras_type *const tables[] = {
        qs_keras_activations,    qs_keras_attention, qs_keras_linear,  qs_keras_math,
        qs_keras_normalizations, qs_keras_shaping,   qs_keras_spatial,
    };
    g_autofree char *name = qs_keras_type_name(layer);

    if (is_custom(layer))
        return nullptr;
    for (size_t i = 0; i < G_N_ELEMENTS(tables); i++)
        for (const struct qs_keras_type *type = tables[i]; type->names; type++)
            if (qs_keras_is_among(name, type->names))
                return type;
    /* Keras 3 stores its ops as layers, but without this setting that every layer has. */
    if (g_str_has_prefix(name, "tf.") ||
        !json_object_get(json_object_get(layer, "config"), "trainable"))
        return qs_keras_function_type(name);
    return nullptr;
}

static void find_unsupported(const json_t *layer, int depth, GPtrArray *found)
{
    const json_t *layers = qs_keras_sublayers(layer);

    if (depth > MAX_NESTING) {
        g_ptr_array_add(found, g_strdup_printf("'%s' (nested past the limit of %d)",
                                               qs_keras_name(layer), MAX_NESTING));
    } else if (layers) {
        for (size_t i = 0; i < json_array_size(layers); i++)
            find_unsupported(json_array_get(layers, i), depth + 1, found);
    } else if (qs_keras_wrapped(layer)) {
        find_unsupported(qs_keras_wrapped(layer), depth + 1, found);
    } else if (!qs_keras_find_type(layer)) {
        g_autofree char *type = qs_keras_type_name(layer);

        g_ptr_array_add(found, g_strdup_printf("'%.80s' (%s%.80s)", qs_keras_name(layer),
                                               is_custom(layer) ? "custom " : "", type));
    }
}

int qs_keras_check_types(const json_t *model, struct qs_error *err)
{
    g_autoptr(GPtrArray) found = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GString) list = g_string_new("");

    if (!qs_keras_sublayers(model))
        return qs_error_set(
            err,
            "the model is of the class '%s', whose layers are joined by Python code; "
            "build it as a Functional model, or export it to ONNX",
            qs_keras_class(model));
    find_unsupported(model, 0, found);
    if (found->len == 0)
        return 0;
    for (size_t i = 0; i < MIN(found->len, MAX_LISTED); i++)
        g_string_append_printf(list, "%s%s", i ? ", " : "", (char *)found->pdata[i]);
    if (found->len > MAX_LISTED)
        g_string_append_printf(list, " and %u more", found->len - MAX_LISTED);
    return qs_error_set(
        err,
        "unsupported layers: %s. The code of Lambda and custom layers is never run: "
        "replace them with built-in layers, or export the model to ONNX",
        list->str);
}

/* A layer that changes nothing gives its input, which must not share the result's mask. */
static int with_mask(struct qs_keras_builder *b, int y, int mask)
{
    if (!b->failed && qs_build_value(b, y)->mask != QS_NONE && mask == QS_NONE)
        y = qs_build_map(b, "Identity", &y, 1, nullptr);
    if (!b->failed && qs_build_value(b, y)->mask == QS_NONE)
        qs_build_value(b, y)->mask = mask;
    return y;
}

/* Gives the first output. */
static int convert(struct qs_keras_call *call)
{
    g_autoptr(GArray) tensors = g_array_new(false, false, sizeof(int));
    struct qs_keras_builder *b = call->b;

    qs_keras_flatten(call->args, tensors);
    qs_keras_flatten(call->kwargs, tensors);
    if (!call->type || tensors->len == 0)
        return qs_build_fail(b, call->type ? "it has no input" : "it is not supported");
    call->x = g_array_index(tensors, int, 0);
    unsigned masking = call->type->masking;
    if (masking == QS_MASK_REFUSED && qs_keras_is_masked(call))
        return qs_build_fail(b, "its input is masked, which is not supported here");
    bool kept = masking == QS_MASK_KEPT ||
                masking == (b->major < 3 ? QS_MASK_KEPT_BY_2 : QS_MASK_KEPT_BY_3);
    int mask = kept ? qs_keras_mask(call, "mask", call->x) : QS_NONE;
    int y = qs_keras_convert(call);
    if (y == QS_NONE)
        return qs_build_fail(b, "an input is missing");
    return masking == QS_MASK_COMPUTED ? y : with_mask(b, y, mask);
}

/* A model is called with its inputs, `training` and `mask`, which it hands to its layers. */
static json_t *apply_nested(const struct qs_keras_call *call)
{
    struct qs_keras_builder *b = call->b;
    const json_t *inputs = qs_keras_argument(call, 0, "inputs");
    const json_t *training = qs_keras_argument(call, 1, "training");
    const json_t *masks = qs_keras_argument(call, 2, "mask");
    size_t count = json_is_array(masks) ? json_array_size(masks) : masks != nullptr;
    bool outer = b->training;

    for (size_t i = 0; i < count && !b->failed; i++) {
        const json_t *mask = json_is_array(masks) ? json_array_get(masks, i) : masks;
        int x = qs_keras_as_tensor(json_is_array(inputs) ? json_array_get(inputs, i) : inputs);

        if (x != QS_NONE && qs_keras_as_tensor(mask) != QS_NONE)
            qs_build_value(b, x)->mask = qs_keras_as_tensor(mask);
        else if (!json_is_null(mask))
            qs_build_fail(b, "the mask given to the model '%s' is not supported",
                          qs_keras_name(call->layer));
    }
    b->training |= training && !json_is_false(training);
    json_t *outputs = qs_keras_apply_model(b, call->layer, inputs);
    b->training = outer;
    return outputs;
}

/* Later calls of a shared layer are "name#2"..., which no layer can be called. */
static char *call_name(struct qs_keras_builder *b, const char *name)
{
    unsigned count = GPOINTER_TO_UINT(g_hash_table_lookup(b->calls, name)) + 1;

    g_hash_table_insert(b->calls, g_strdup(name), GUINT_TO_POINTER(count));
    return count > 1 ? g_strdup_printf("%s#%u", name, count) : g_strdup(name);
}

json_t *qs_keras_apply(struct qs_keras_builder *b, const json_t *layer, const json_t *args,
                       const json_t *kwargs)
{
    struct qs_keras_call call = {.b = b, .layer = layer, .args = args, .kwargs = kwargs};
    g_autofree char *name = nullptr;
    const char *outer = b->layer;

    if (!qs_build_step(b))
        return json_array();
    if (qs_keras_sublayers(layer))
        return apply_nested(&call);
    b->layer = name = call_name(b, qs_keras_name(layer));
    b->named = false;
    call.type = qs_keras_find_type(layer);
    call.config = json_object_get(layer, "config");
    call.more = json_array();
    json_array_insert_new(call.more, 0, qs_keras_tensor(convert(&call)));
    if (b->failed)
        qs_error_prefix(b->err, "layer '%s' (%s)", name, qs_keras_class(layer));
    b->layer = outer;
    b->part = nullptr;
    return call.more;
}
