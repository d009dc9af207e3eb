/* JSON as files hold it. */
#pragma once

#include <jansson.h>

#include "quantscope/tensor.h"

constexpr size_t QS_MAX_TEXT = (size_t)64 << 20; /* bytes of one JSON document or list of names */

/* Also takes Python's NaN, as null, and Infinity, as a number beyond any float. */
[[nodiscard]] json_t *qs_json_parse(const char *text, struct qs_error *err);
/* Bytes that are not UTF-8 are replaced. */
json_t *qs_json_text(const char *text);
/* A member that is a string, or else the fallback. */
const char *qs_json_get_text(const json_t *object, const char *key, const char *fallback);

/* A list of sizes, with null for QS_DYNAMIC; null for an unknown rank. */
json_t *qs_json_from_shape(const struct qs_shape *shape);
/* Null, text and negative numbers in the list are QS_DYNAMIC. */
[[nodiscard]] int qs_json_to_shape(const json_t *list, struct qs_shape *shape,
                                   struct qs_error *err);
/* A number, or lists of them to any depth. They are floats if any is written as one. */
[[nodiscard]] struct qs_tensor *qs_json_to_tensor(const json_t *json, struct qs_error *err);
