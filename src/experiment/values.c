#include "experiment/values.h"

#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "quantscope/dataset.h"

constexpr size_t LARGEST_TEXT_FILE = (size_t)16 << 20;
constexpr double LARGEST_EXACT_INTEGER = 0x1p53;

json_t *qs_json_number(double value)
{
    return isfinite(value) ? json_real(value) : json_null();
}

json_t *qs_json_raw(const char *text)
{
    return text ? json_string_nocheck(text) : json_null();
}

json_t *qs_json_size(size_t value)
{
    return json_integer((json_int_t)MIN(value, (size_t)INT64_MAX));
}

json_t *qs_json_interpret(const json_t *value)
{
    static const char *const yes[] = {"true", "yes", "on", nullptr};
    static const char *const no[] = {"false", "no", "off", nullptr};
    const char *text = json_string_value(value);
    gint64 whole;
    char *end;

    if (!text)
        return json_deep_copy(value);
    if (g_strv_contains(yes, text) || g_strv_contains(no, text))
        return json_boolean(g_strv_contains(yes, text));
    if (g_ascii_string_to_signed(text, 10, INT64_MIN, INT64_MAX, &whole, nullptr))
        return json_integer(whole);
    double number = g_ascii_strtod(text, &end);
    return end != text && !*end && isfinite(number) ? json_real(number) : qs_json_raw(text);
}

json_t *qs_json_valid(const json_t *value)
{
    json_t *copy;

    if (json_is_string(value))
        return qs_json_text(json_string_value(value));
    if (json_is_array(value)) {
        copy = json_array();
        qs_each_item (value, index, item)
            json_array_append_new(copy, qs_json_valid(item));
        return copy;
    }
    if (!json_is_object(value))
        return json_deep_copy(value);
    copy = json_object();
    qs_each_member (value, key, item)
        json_object_set_new(copy, key, qs_json_valid(item));
    return copy;
}

const char *qs_text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

double qs_as_number(const json_t *value)
{
    return json_is_number(value) ? json_number_value(value) : NAN;
}

double qs_number_at(const json_t *object, const char *key)
{
    return qs_as_number(json_object_get(object, key));
}

size_t qs_size_at(const json_t *object, const char *key)
{
    json_int_t value = json_integer_value(json_object_get(object, key));

    return value > 0 ? (size_t)value : 0;
}

bool qs_flag_at(const json_t *object, const char *key)
{
    return json_is_true(json_object_get(object, key));
}

/* 0 if the text is no unit. */
static double unit_size(const char *unit)
{
    static const char prefixes[] = "kmgt";
    const char *prefix = *unit ? strchr(prefixes, g_ascii_tolower(*unit)) : nullptr;
    double size = 1;

    if (prefix) {
        bool binary = *++unit == 'i';

        size = pow(binary ? 1024 : 1000, (double)(prefix - prefixes + 1));
        unit += binary;
    }
    return !*unit || g_ascii_strcasecmp(unit, "b") == 0 ? size : 0;
}

int qs_bytes_parse(const json_t *value, size_t *bytes, struct qs_error *err)
{
    g_autofree char *text = qs_json_plain(value);
    char *unit;
    double size = g_ascii_strtod(text, &unit);

    size *= unit_size(unit + strspn(unit, " "));
    if (!(size >= 1 && size <= LARGEST_EXACT_INTEGER))
        return qs_error_set(err, "'%s' is not a size such as 4096, 300kB or 2GiB", text);
    *bytes = (size_t)size;
    return 0;
}

char *qs_number_text(const char *format, double value)
{
    char text[G_ASCII_DTOSTR_BUF_SIZE];

    return g_strdup(isnan(value) ? "-" : g_ascii_formatd(text, sizeof text, format, value));
}

char *qs_bytes_text(size_t bytes)
{
    g_autofree char *text = g_format_size(bytes);
    g_auto(GStrv) parts = g_strsplit(text, "\u00a0", -1);

    /* GLib puts a no-break space before the unit, which only a UTF-8 terminal can show. */
    return g_strjoinv(" ", parts);
}

char *qs_json_plain(const json_t *value)
{
    char number[G_ASCII_DTOSTR_BUF_SIZE];

    if (!value || json_is_null(value))
        return g_strdup("");
    if (json_is_string(value))
        return g_strdup(json_string_value(value));
    if (!json_is_real(value)) {
        g_autoptr(json_t) valid = qs_json_valid(value);

        return json_dumps(valid, JSON_ENCODE_ANY);
    }
    g_ascii_formatd(number, sizeof number, "%.15g", json_real_value(value));
    if (g_ascii_strtod(number, nullptr) != json_real_value(value))
        g_ascii_dtostr(number, sizeof number, json_real_value(value));
    return g_strdup(number);
}

json_t *qs_json_refuse(const json_t *value, const char *wanted, struct qs_error *err)
{
    g_autofree char *text = qs_json_plain(value);

    qs_error_set(err, "expected %s, not '%s'", wanted, text);
    return nullptr;
}

static int read_bytes(const char *path, GString *bytes, struct qs_error *err)
{
    FILE *file = fopen(path, "rbe");
    char block[4096];

    if (!file)
        return qs_error_set(err, "%s: %s", path, g_strerror(errno));
    while (bytes->len <= LARGEST_TEXT_FILE && !feof(file) && !ferror(file))
        g_string_append_len(bytes, block, (gssize)fread(block, 1, sizeof block, file));
    int problem = ferror(file) ? errno : 0;
    (void)fclose(file);
    if (problem)
        return qs_error_set(err, "%s: %s", path, g_strerror(problem));
    if (bytes->len > LARGEST_TEXT_FILE)
        return qs_error_set(err, "%s: too large for a Lua file (over 16 MiB)", path);
    return 0;
}

/* Windows editors write UTF-16 with a byte-order mark, or their own 8-bit code page. */
static char *decode(const GString *bytes)
{
    const char *encoding = "WINDOWS-1252";

    if (g_str_has_prefix(bytes->str, "\xff\xfe") || g_str_has_prefix(bytes->str, "\xfe\xff"))
        encoding = "UTF-16";
    else if (memchr(bytes->str, 0, bytes->len))
        return nullptr;
    else if (g_utf8_validate(bytes->str, -1, nullptr))
        return g_strdup(bytes->str);
    return g_convert(bytes->str, (gssize)bytes->len, "UTF-8", encoding, nullptr, nullptr, nullptr);
}

char *qs_text_file_read(const char *path, struct qs_error *err)
{
    static const char mark[] = "\xef\xbb\xbf";
    g_autoptr(GString) bytes = g_string_new(nullptr);
    char *to;

    if (read_bytes(path, bytes, err) < 0)
        return nullptr;
    g_autofree char *text = decode(bytes);
    if (!text) {
        qs_error_set(err, "%s: not a text file", path);
        return nullptr;
    }
    const char *from = text + (g_str_has_prefix(text, mark) ? strlen(mark) : 0);
    for (to = text; *from; from++)
        if (from[0] != '\r' || from[1] != '\n')
            *to++ = *from;
    *to = '\0';
    return g_strdelimit(g_steal_pointer(&text), "\r", '\n');
}

char *qs_printable(const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text ? text : "", -1);
    GString *safe = g_string_new(nullptr);

    for (const char *at = valid; *at; at = g_utf8_next_char(at)) {
        gunichar character = g_utf8_get_char(at);
        GUnicodeType type = g_unichar_type(character);

        if (type == G_UNICODE_CONTROL || type == G_UNICODE_FORMAT ||
            type == G_UNICODE_LINE_SEPARATOR || type == G_UNICODE_PARAGRAPH_SEPARATOR)
            g_string_append_printf(safe, character < 0x100 ? "\\x%02x" : "\\u%04x", character);
        else
            g_string_append_unichar(safe, character);
    }
    return g_string_free(safe, false);
}

char *qs_folder_of(const char *path)
{
    g_autofree char *absolute = g_canonicalize_filename(path, nullptr);

    return g_path_get_dirname(absolute);
}

static bool exists(const char *path)
{
    g_autofree char *file = qs_data_file(path);

    return g_file_test(file, G_FILE_TEST_EXISTS);
}

char *qs_path_moved(const char *path, const char *folder, const char *anchor)
{
    g_autofree char *now = qs_folder_of(anchor);
    g_auto(GStrv) parts = g_strsplit(path, "/", -1);
    g_auto(GStrv) folders = g_strsplit(folder ? folder : now, "/", -1);
    g_autoptr(GString) relative = g_string_new(nullptr);
    size_t shared = 0;

    if (!g_path_is_absolute(path))
        return g_strdup(path);
    while (folders[shared] && parts[shared + 1] && g_str_equal(folders[shared], parts[shared]))
        shared++;
    for (char **left = folders + shared; *left; left++)
        g_string_append(relative, **left ? "../" : "");
    g_autofree char *rest = g_strjoinv("/", parts + shared);
    g_autofree char *moved = g_canonicalize_filename(g_string_append(relative, rest)->str, now);
    if (exists(moved))
        return g_steal_pointer(&moved);
    /* A choice of arrays has slashes of its own. */
    const char *choice = strchr(path, ':');
    const char *name = g_strrstr_len(path, choice ? choice - path : -1, "/");
    g_autofree char *beside = g_build_filename(now, name, nullptr);
    return g_strdup(!exists(path) && exists(beside) ? beside : path);
}
