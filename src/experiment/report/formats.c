#include "experiment/report/formats.h"

#include <string.h>

#include "experiment/report/columns.h"
#include "quantscope/plan.h"

/* Enough digits to give back every float. */
constexpr int DIGITS = 9;

char *qs_format_json(const json_t *value)
{
    g_autoptr(json_t) valid = qs_json_valid(value);
    g_autofree char *text =
        json_dumps(valid, JSON_ENCODE_ANY | JSON_INDENT(2) | JSON_REAL_PRECISION(DIGITS));

    return g_strconcat(text, "\n", nullptr);
}

/* Text that a spreadsheet would run as a formula gets the apostrophe that marks it as text. */
static void put_cell(GString *out, const json_t *value)
{
    g_autofree char *safe =
        json_is_string(value) ? qs_printable(json_string_value(value)) : nullptr;
    const char *text = safe;
    g_autofree char *number = nullptr;

    if (!text) {
        if (value && !json_is_null(value))
            number = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(DIGITS));
        g_string_append(out, number ? number : "");
        return;
    }
    bool quoted = text[strcspn(text, ",;\"")] != '\0';
    g_string_append(out, quoted ? "\"" : "");
    if (*text && strchr("=+-@", *text))
        g_string_append_c(out, '\'');
    for (; *text; text++)
        g_string_append_len(out, *text == '"' ? "\"\"" : text, *text == '"' ? 2 : 1);
    g_string_append(out, quoted ? "\"" : "");
}

/* A layer as one flat object, with the same keys whatever is known. */
static json_t *flatten(const json_t *layer)
{
    g_autofree struct qs_report_field *fields = qs_layer_fields(QS_IN_CSV);
    json_t *row = json_object();

    for (const struct qs_report_field *field = fields; field->heading; field++) {
        g_autofree char *key = g_strdelimit(g_strdup(field->path), ".", '_');

        json_object_update_new(row, json_pack("{sO?}", key, qs_value_at(layer, field->path)));
    }
    for (size_t i = 0; i < QS_SETTING_COUNT; i++) {
        const char *name = qs_setting_table[i].name;

        json_object_update_missing_new(
            row,
            json_pack("{sO?}", name, json_object_get(json_object_get(layer, "settings"), name)));
    }
    return row;
}

static void put_line(GString *out, const json_t *layer)
{
    g_autoptr(json_t) row = flatten(layer);
    const char *separator = "";

    qs_each_member (row, key, value) {
        g_string_append(out, separator);
        if (layer)
            put_cell(out, value);
        else
            g_string_append(out, key);
        separator = ",";
    }
    g_string_append_c(out, '\n');
}

char *qs_format_csv(const json_t *report)
{
    GString *out = g_string_new(nullptr);

    put_line(out, nullptr);
    qs_each_item (json_object_get(report, "layers"), index, layer)
        put_line(out, layer);
    return g_string_free(out, false);
}
