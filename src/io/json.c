#include "io/json.h"

#include <string.h>

#include "base/memory.h"
#include "quantscope/graph.h"

/* Three bytes of text can ask for an object of some hundreds. */
constexpr int MOST_VALUES = 5000000;

/* Copies the text with NaN and Infinity replaced, and counts its values. */
static size_t make_strict(const char *text, char *to)
{
    bool quoted = false;
    size_t values = 0;

    for (const char *at = text; *at; at++) {
        if (!quoted && *at == 'N' && g_str_has_prefix(at, "NaN")) {
            to = stpcpy(to, "null");
            at += strlen("NaN") - 1;
        } else if (!quoted && *at == 'I' && g_str_has_prefix(at, "Infinity")) {
            to = stpcpy(to, "1e300");
            at += strlen("Infinity") - 1;
        } else {
            values += !quoted && (*at == ',' || *at == '[' || *at == '{');
            if (*at == '"')
                quoted = !quoted;
            else if (*at == '\\' && at[1])
                *to++ = *at++;
            *to++ = *at;
        }
    }
    *to = '\0';
    return values;
}

json_t *qs_json_parse(const char *text, struct qs_error *err)
{
    g_autofree char *strict = qs_alloc(strlen(text) / strlen("NaN") + 1, strlen("null"), err);
    json_error_t problem;

    if (!strict)
        return nullptr;
    if (make_strict(text, strict) > MOST_VALUES) {
        qs_error_set(err, "the JSON is past the limit of %d values", MOST_VALUES);
        return nullptr;
    }
    json_t *json = json_loads(strict, JSON_ALLOW_NUL, &problem);
    /* Jansson gives no reason when an allocation fails. */
    if (!json && !*problem.text)
        qs_error_set(err, "out of memory while reading JSON");
    else if (!json)
        qs_error_set(err, "invalid JSON at byte %d: %s", problem.position, problem.text);
    return json;
}

json_t *qs_json_text(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    return json_string(valid);
}

const char *qs_json_get_text(const json_t *object, const char *key, const char *fallback)
{
    const char *text = json_string_value(json_object_get(object, key));

    return text ? text : fallback;
}

json_t *qs_json_from_shape(const struct qs_shape *shape)
{
    json_t *list = shape->rank < 0 ? json_null() : json_array();

    for (int axis = 0; axis < shape->rank; axis++) {
        size_t dim = shape->dim[axis];

        json_array_append_new(list,
                              dim == QS_DYNAMIC ? json_null() : json_integer((json_int_t)dim));
    }
    return list;
}

int qs_json_to_shape(const json_t *list, struct qs_shape *shape, struct qs_error *err)
{
    struct qs_shape fixed = {};

    if (!json_is_array(list) || json_array_size(list) > QS_MAX_RANK)
        return qs_error_set(err, "a shape must be a list of at most %d sizes", QS_MAX_RANK);
    *shape = (struct qs_shape){.rank = (int)json_array_size(list)};
    for (int axis = 0; axis < shape->rank; axis++) {
        const json_t *dim = json_array_get(list, (size_t)axis);

        if (json_is_null(dim) || json_is_string(dim) || json_integer_value(dim) < 0)
            shape->dim[axis] = QS_DYNAMIC;
        else if (json_is_integer(dim))
            shape->dim[axis] = fixed.dim[fixed.rank++] = (size_t)json_integer_value(dim);
        else
            return qs_error_set(err, "a size in a shape must be a whole number, a name or null");
    }
    return qs_shape_check(&fixed, err);
}

/* False unless the lists have exactly the given shape from `axis` on. */
static bool gather_numbers(const json_t *json, const struct qs_shape *shape, int axis,
                           GPtrArray *numbers)
{
    if (axis == shape->rank) {
        g_ptr_array_add(numbers, (void *)json);
        return json_is_number(json) || json_is_boolean(json);
    }
    if (!json_is_array(json) || json_array_size(json) != shape->dim[axis])
        return false;
    for (size_t i = 0; i < shape->dim[axis]; i++)
        if (!gather_numbers(json_array_get(json, i), shape, axis + 1, numbers))
            return false;
    return true;
}

struct qs_tensor *qs_json_to_tensor(const json_t *json, struct qs_error *err)
{
    g_autoptr(GPtrArray) numbers = g_ptr_array_new();
    enum qs_dtype dtype = QS_INT64;
    struct qs_shape shape = {};

    for (const json_t *list = json; json_is_array(list) && shape.rank < QS_MAX_RANK;
         list = json_array_get(list, 0))
        shape.dim[shape.rank++] = json_array_size(list);
    if (!gather_numbers(json, &shape, 0, numbers)) {
        qs_error_set(err, "a number or a list of numbers is needed");
        return nullptr;
    }
    for (size_t i = 0; i < numbers->len; i++)
        if (json_is_real((json_t *)numbers->pdata[i]))
            dtype = QS_FLOAT;
    struct qs_tensor *tensor = qs_tensor_new(dtype, &shape, err);
    for (size_t i = 0; tensor && i < numbers->len; i++) {
        const json_t *number = numbers->pdata[i];

        if (dtype == QS_FLOAT)
            ((float *)tensor->data)[i] = (float)json_number_value(number);
        else
            ((int64_t *)tensor->data)[i] = json_is_true(number) ? 1 : json_integer_value(number);
    }
    return tensor;
}
