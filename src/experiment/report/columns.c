#include "experiment/report/columns.h"

constexpr unsigned PRINTED = QS_IN_TEXT | QS_IN_HTML;
constexpr unsigned WRITTEN = PRINTED | QS_IN_CSV;
constexpr unsigned ALL = WRITTEN | QS_ON_SCREEN;

/* The screen sizes the first two by the model, and draws the others in tui/views/layers.c. */
const struct qs_layer_column qs_layer_columns[] = {
    {WRITTEN, .field = {"#", .path = "index"}},
    {WRITTEN, .field = {"layer", "name", .left = true}},
    {QS_ON_SCREEN | QS_IN_CSV, {"op", "op", .left = true}, 6, .rank = 4},
    {ALL, {"W", .path = "weight_bits"}, .width = 2},
    {ALL, {"A", .path = "activation_bits"}, .width = 2},
    {QS_ON_SCREEN | PRINTED, {"rounding", "settings.rounding", .left = true}, .width = 8},
    {QS_ON_SCREEN, {"cos err", .path = "cosine_error"}, .width = 7},
    {WRITTEN, .field = {"cosine err", "cosine_error", .format = "%.1e"}},
    {ALL, {"SQNR", "sqnr_db", .format = "%.1f"}, .width = 5},
    {QS_ON_SCREEN, {"", "", .left = true}, 8, 12, .rank = 1}, /* the SQNR as a bar */
    {ALL, {"worst ch", "worst_channel_db", .format = "%.1f"}, .width = 8},
    {PRINTED, .field = {"measured", "accumulated.sqnr_db", .format = "%.1f"}},
    {WRITTEN, .field = {"in thr", "input_threshold", .format = "%.4g"}},
    {WRITTEN, .field = {"out thr", "output_threshold", .format = "%.4g"}},
    {QS_IN_CSV, .field = {"parameters", .path = "params"}},
    {QS_ON_SCREEN, {"size", .path = "bytes"}, 7, .rank = 2},
    {QS_ON_SCREEN | QS_IN_CSV, {"MACs", .path = "macs"}, 5, .rank = 5},
    {QS_IN_HTML | QS_IN_CSV, .field = {"bytes", .path = "bytes"}},
    {QS_ON_SCREEN, {"scale per", "settings.granularity", .left = true}, 9, .rank = 8},
    {QS_ON_SCREEN, {"calibrator", "settings.calibrator", .left = true}, 10, .rank = 6},
    {QS_ON_SCREEN, {"threshold", .path = "input_threshold"}, 9, .rank = 7},
    {QS_IN_TEXT, .field = {"int", "integer", .left = true}},
    {QS_IN_HTML | QS_IN_CSV, .field = {"integers", .path = "integer"}},
    {QS_IN_CSV, .field = {"why not", .path = "why_not_integer"}},
    {ALL, {"set by", "set_by", .left = true}, 9, .rank = 3},
    {QS_IN_CSV, .field = {"nearest", .path = "nearest.sqnr_db"}},
    {QS_IN_CSV, .field = {"measured", .path = "accumulated.sqnr_db"}},
    {},
};

struct qs_report_field *qs_layer_fields(enum qs_medium medium)
{
    struct qs_report_field *fields = g_new0(struct qs_report_field, G_N_ELEMENTS(qs_layer_columns));
    size_t count = 0;

    for (const struct qs_layer_column *column = qs_layer_columns; column->media; column++)
        if (column->media & medium)
            fields[count++] = column->field;
    return fields;
}

const json_t *qs_value_at(const json_t *object, const char *path)
{
    g_auto(GStrv) keys = g_strsplit(path, ".", -1);

    for (char **key = keys; *key; key++)
        object = json_object_get(object, *key);
    return object;
}

char *qs_field_text(const struct qs_report_field *field, const json_t *value)
{
    if (json_is_boolean(value))
        return g_strdup(json_is_true(value) ? "yes" : "no");
    if (!field->format)
        return qs_json_plain(value);
    return qs_number_text(field->format, (field->factor ? field->factor : 1) * qs_as_number(value));
}
