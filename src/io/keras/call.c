/* The arguments, settings and weights of one call. */
#include <string.h>

#include "io/keras/layer.h"

/* No product of a few such numbers overflows. */
constexpr int64_t MAX_SIZE = (int64_t)1 << 28;

json_t *qs_keras_tensor(int x)
{
    return json_pack("{si}", "tensor", x);
}

int qs_keras_as_tensor(const json_t *json)
{
    const json_t *value = json_object_get(json, "tensor");

    return json_is_integer(value) ? (int)json_integer_value(value) : QS_NONE;
}

GList *qs_keras_sorted_keys(const json_t *object)
{
    GList *keys = nullptr;
    const char *key;
    json_t *member;

    json_object_foreach ((json_t *)object, key, member)
        keys = g_list_prepend(keys, (void *)key);
    return g_list_sort(keys, (GCompareFunc)strcmp);
}

void qs_keras_flatten(const json_t *json, GArray *tensors)
{
    int x = qs_keras_as_tensor(json);
    g_autoptr(GList) keys = x == QS_NONE ? qs_keras_sorted_keys(json) : nullptr;

    if (x != QS_NONE)
        g_array_append_val(tensors, x);
    for (size_t i = 0; i < json_array_size(json); i++)
        qs_keras_flatten(json_array_get(json, i), tensors);
    for (const GList *key = keys; key; key = key->next)
        qs_keras_flatten(json_object_get(json, key->data), tensors);
}

const json_t *qs_keras_unwrapped(const json_t *json)
{
    static const char *const wrappers[] = {"__tuple__", "__numpy__", "__tensor__", nullptr};
    const json_t *items = json_object_get(json, "items");

    if (!g_strv_contains(wrappers, qs_keras_class(json)))
        return json;
    return items ? items : json_object_get(json_object_get(json, "config"), "value");
}

const json_t *qs_keras_option(const struct qs_keras_call *call, const char *names)
{
    g_auto(GStrv) list = g_strsplit(names, "|", -1);

    for (char **name = list; *name; name++) {
        const json_t *json = json_object_get(call->kwargs, *name);

        /* A setting comes from the file as it is, and so must not pass for a tensor. */
        if (!json &&
            qs_keras_as_tensor(qs_keras_unwrapped(json_object_get(call->config, *name))) == QS_NONE)
            json = qs_keras_unwrapped(json_object_get(call->config, *name));
        if (json && !json_is_null(json)) {
            json_object_set_new(call->read, *name, json_true());
            return json;
        }
    }
    return nullptr;
}

const json_t *qs_keras_argument(const struct qs_keras_call *call, size_t position,
                                const char *names)
{
    const json_t *json = json_array_get(call->args, position);

    json_object_set_new(call->read, (char[]){(char)('0' + position), '\0'}, json_true());
    return json && !json_is_null(json) ? json : qs_keras_option(call, names);
}

double qs_keras_number(const struct qs_keras_call *call, const char *names, double fallback)
{
    const json_t *json = qs_keras_option(call, names);

    if (json && !json_is_number(json))
        qs_build_fail(call->b, "'%s' must be a number", names);
    return json_is_number(json) ? json_number_value(json) : fallback;
}

int64_t qs_keras_integer(const struct qs_keras_call *call, const char *names, int64_t fallback)
{
    return qs_keras_sizes(call, names, 1, fallback).item[0];
}

bool qs_keras_flag(const struct qs_keras_call *call, const char *names, bool fallback)
{
    const json_t *json = qs_keras_option(call, names);

    return json ? !json_is_false(json) && !(json_is_integer(json) && !json_integer_value(json))
                : fallback;
}

bool qs_keras_is(const struct qs_keras_call *call, const char *names, const char *text)
{
    return g_strcmp0(json_string_value(qs_keras_option(call, names)), text) == 0;
}

static bool gather(const json_t *json, struct qs_keras_list *list)
{
    json = qs_keras_unwrapped(json);
    if (json_is_array(json)) {
        for (size_t i = 0; i < json_array_size(json); i++)
            if (!gather(json_array_get(json, i), list))
                return false;
        return true;
    }
    json_int_t number = json_is_null(json) ? -1 : json_integer_value(json);
    if (!(json_is_integer(json) || json_is_null(json)) || list->count == G_N_ELEMENTS(list->item) ||
        number < -MAX_SIZE || number > MAX_SIZE)
        return false;
    list->item[list->count++] = number;
    return true;
}

struct qs_keras_list qs_keras_list(const struct qs_keras_call *call, const json_t *json)
{
    struct qs_keras_list list = {};

    if (json && !gather(json, &list))
        qs_build_fail(call->b, "a size or axis is not a whole number that is fixed and in range");
    return list;
}

struct qs_keras_list qs_keras_sizes(const struct qs_keras_call *call, const char *names,
                                    size_t count, int64_t fallback)
{
    struct qs_keras_list list = qs_keras_list(call, qs_keras_option(call, names));

    if (list.count > 1 && list.count != count)
        qs_build_fail(call->b, "'%s' has %zu numbers, not %zu", names, list.count, count);
    for (size_t i = list.count; i < G_N_ELEMENTS(list.item); i++)
        list.item[i] = list.count ? list.item[0] : fallback;
    list.count = MIN(count, G_N_ELEMENTS(list.item));
    return list;
}

int qs_keras_operand(const struct qs_keras_call *call, const json_t *json)
{
    int x = qs_keras_as_tensor(json);

    if (!json || call->b->failed)
        return QS_NONE;
    if (x < QS_NONE || x >= (int)call->b->values->len)
        return qs_build_fail(call->b, "an operand is neither a tensor nor numbers");
    return x != QS_NONE ? x : qs_build_constant(call->b, qs_json_to_tensor(json, call->b->err));
}

GArray *qs_keras_operands(const struct qs_keras_call *call)
{
    const json_t *list = qs_keras_argument(call, 0, "inputs|values|xs|x");
    GArray *operands = g_array_new(false, false, sizeof(int));

    for (size_t i = 0; i < json_array_size(list); i++)
        g_array_append_vals(operands, &(int){qs_keras_operand(call, json_array_get(list, i))}, 1);
    if (operands->len == 0)
        g_array_append_val(operands, call->x);
    return operands;
}

int qs_keras_mask(const struct qs_keras_call *call, const char *name, int x)
{
    const json_t *given = json_object_get(call->kwargs, name);
    const struct qs_keras_value *value = qs_build_value(call->b, x);

    json_object_set_new(call->read, name, json_true());
    /* Some releases of Keras 3 write out the masks of a Functional model as arguments. */
    if (json_is_array(given))
        given = json_array_get(given, 0);
    if (!given || json_is_null(given))
        return value ? value->mask : QS_NONE;
    if (qs_keras_as_tensor(given) == QS_NONE)
        return qs_build_fail(call->b, "'%s' is a constant, which is not supported", name);
    return qs_keras_as_tensor(given);
}

bool qs_keras_is_masked(const struct qs_keras_call *call)
{
    g_autoptr(GArray) tensors = g_array_new(false, false, sizeof(int));

    qs_keras_flatten(json_object_get(call->kwargs, "mask"), tensors);
    bool masked = tensors->len > 0 || qs_keras_mask(call, "mask", call->x) != QS_NONE;
    qs_keras_flatten(call->args, tensors);
    for (size_t i = 0; i < tensors->len && !call->b->failed; i++)
        masked |= qs_build_value(call->b, g_array_index(tensors, int, i))->mask != QS_NONE;
    return masked;
}

/* Keras 3 stores training=False unless the user asked for training at inference too. */
bool qs_keras_is_training(const struct qs_keras_call *call)
{
    return qs_keras_flag(call, "training", false) || call->b->training;
}

int qs_keras_weight(struct qs_keras_call *call)
{
    const json_t *paths = json_object_get(call->layer, "weights");
    const char *path = json_string_value(json_array_get(paths, call->weights_taken++));
    struct qs_keras_builder *b = call->b;

    if (!path || b->failed)
        return qs_build_fail(b, "the file has only %zu weights for it", json_array_size(paths));
    return qs_build_constant(b, qs_h5_read_tensor(b->weights, path, nullptr, b->err));
}

int qs_keras_optional_weight(struct qs_keras_call *call, const char *option)
{
    return qs_keras_flag(call, option, true) ? qs_keras_weight(call) : QS_NONE;
}
