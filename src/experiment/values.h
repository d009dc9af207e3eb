/* Between C, the user's text and JSON. Functions that give a json_t give a new reference. */
#pragma once

#include "io/json.h"

G_DEFINE_AUTOPTR_CLEANUP_FUNC(json_t, json_decref)

/* Jansson's loops, declaring their variables. A value of another type counts as empty. The outer
 * `for` only declares, and runs once. */
// NOLINTBEGIN(bugprone-macro-parentheses): the arguments are names to declare
#define qs_each_item(array, index, item)                                                           \
    for (json_t * item, *once_##item = json_true(); once_##item; once_##item = nullptr)            \
        for (size_t index = 0; (item = json_array_get(array, index)); index++)
#define qs_each_member(object, key, value)                                                         \
    for (json_t * value, *once_##value = json_true(); once_##value; once_##value = nullptr)        \
        for (const char *key = json_object_iter_key(json_object_iter((json_t *)(object)));         \
             key && (value = json_object_iter_value(json_object_key_to_iter(key)));                \
             key = json_object_iter_key(                                                           \
                 json_object_iter_next((json_t *)(object), json_object_key_to_iter(key))))
// NOLINTEND(bugprone-macro-parentheses)

/* Null for NaN and infinity. */
json_t *qs_json_number(double value);
/* Null for nullptr. Takes any bytes, since paths need not be UTF-8. */
json_t *qs_json_raw(const char *text);
json_t *qs_json_size(size_t value);
/* What typed text stands for: a boolean, a number, or else itself. Other values are kept. */
json_t *qs_json_interpret(const json_t *value);
/* A deep copy that can be written out: bytes that are not UTF-8 are replaced. */
json_t *qs_json_valid(const json_t *value);

/* NaN if it is none. */
double qs_as_number(const json_t *value);
/* Members of an object; nullptr, NaN or 0 if missing or of another type. */
const char *qs_text_at(const json_t *object, const char *key);
double qs_number_at(const json_t *object, const char *key);
size_t qs_size_at(const json_t *object, const char *key);
bool qs_flag_at(const json_t *object, const char *key);

/* A number of bytes such as 4096, "300k", "1.5 MB" or "2GiB". */
[[nodiscard]] int qs_bytes_parse(const json_t *value, size_t *bytes, struct qs_error *err);
/* One number by a printf format, with a point in any locale; "-" for NaN. To be freed. */
char *qs_number_text(const char *format, double value);
/* "142.3 kB", to be freed. */
char *qs_bytes_text(size_t bytes);
/* A value as a user would type it, to be freed: text without quotes, null as nothing. */
char *qs_json_plain(const json_t *value);
/* Says what was wanted in place of the value, and gives nullptr. */
json_t *qs_json_refuse(const json_t *value, const char *wanted, struct qs_error *err);

/* A small text file as UTF-8 with plain line ends, whatever editor saved it. To be freed. */
[[nodiscard]] char *qs_text_file_read(const char *path, struct qs_error *err);

/* Text that is safe to print, to be freed: control characters are written as escapes. */
char *qs_printable(const char *text);

/* The absolute path of a file's folder, to be freed. */
char *qs_folder_of(const char *path);
/* Finds a file, or data, that was at the absolute `path` when `anchor` was written into `folder`
 * (nullptr if unknown): where it would be had the two moved together, where it was, or beside
 * `anchor`. To be freed. */
char *qs_path_moved(const char *path, const char *folder, const char *anchor);
