#include "io/json.h"

#include <string.h>

#include "quantscope/graph.h"

static char *replace_non_finite(const char *text)
{
    GString *result = g_string_sized_new(strlen(text));
    bool quoted = false;

    for (const char *at = text; *at; at++) {
        if (!quoted && g_str_has_prefix(at, "NaN")) {
            g_string_append(result, "null");
            at += strlen("NaN") - 1;
        } else if (!quoted && g_str_has_prefix(at, "Infinity")) {
            g_string_append(result, "1e300");
            at += strlen("Infinity") - 1;
        } else {
            if (*at == '"')
                quoted = !quoted;
            else if (*at == '\\' && at[1])
                g_string_append_c(result, *at++);
            g_string_append_c(result, *at);
        }
    }
    return g_string_free(result, FALSE);
}

json_t *qs_json_parse(const char *text, struct qs_error *err)
{
    g_autofree char *strict = replace_non_finite(text);
    json_error_t problem;
    json_t *json = json_loads(strict, JSON_ALLOW_NUL, &problem);

    if (!json)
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
    struct qs_shape fixed = {0};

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
