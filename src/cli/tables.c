/* Results as plain text. Every cell and name goes through qs_printable. */
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "cli/cli.h"
#include "experiment/report/columns.h"

constexpr int MOST_COLUMNS = 16;
constexpr int KEPT_AT_EACH_END = 40; /* characters of a longer name */

static const struct qs_report_field as_it_is = {};

struct table {
    size_t columns;
    bool left[MOST_COLUMNS];
    GPtrArray *cells;
};

static size_t width_of(const char *text)
{
    size_t width = 0;

    for (; *text; text = g_utf8_next_char(text)) {
        gunichar character = g_utf8_get_char(text);

        width += g_unichar_iszerowidth(character) ? 0 : 1 + g_unichar_iswide(character);
    }
    return width;
}

/* Without `fields` there are no headings, and `columns` columns of text. */
static struct table table_new(const struct qs_report_field *fields, size_t columns)
{
    struct table table = {columns, .cells = g_ptr_array_new_with_free_func(g_free)};

    memset(table.left, true, sizeof table.left);
    for (; fields && fields->heading; fields++) {
        table.left[table.columns++] = fields->left;
        g_ptr_array_add(table.cells, g_strdup(fields->heading));
    }
    return table;
}

static void add_text(struct table *table, const char *text)
{
    g_ptr_array_add(table->cells, qs_printable(text));
}

static void add_value(struct table *table, const struct qs_report_field *field, const json_t *value)
{
    g_autofree char *text = qs_field_text(field, value);
    g_autofree char *safe = qs_printable(*text ? text : "-");
    glong length = g_utf8_strlen(safe, -1);

    if (length <= 2 * KEPT_AT_EACH_END + 3) {
        add_text(table, safe);
        return;
    }
    g_autofree char *head = g_utf8_substring(safe, 0, KEPT_AT_EACH_END);
    g_ptr_array_add(table->cells,
                    g_strconcat(head, "...",
                                g_utf8_offset_to_pointer(safe, length - KEPT_AT_EACH_END),
                                nullptr));
}

static void table_finish(struct table *table)
{
    size_t columns = table->columns;
    char **cells = (char **)table->cells->pdata;
    g_autoptr(GString) line = g_string_new(nullptr);
    size_t widths[MOST_COLUMNS] = {};

    for (size_t i = 0; i < table->cells->len; i++)
        widths[i % columns] = MAX(widths[i % columns], width_of(cells[i]));
    for (size_t i = 0; i < table->cells->len; i++) {
        int padding = (int)(widths[i % columns] - width_of(cells[i]));
        bool left = table->left[i % columns];

        g_string_append_printf(line, "%*s%s%*s  ", left ? 0 : padding, "", cells[i],
                               left ? padding : 0, "");
        if ((i + 1) % columns == 0) {
            puts(g_strchomp(line->str));
            g_string_truncate(line, 0);
        }
    }
    g_ptr_array_unref(table->cells);
}

static void print_line(const char *format, ...) G_GNUC_PRINTF(1, 2);

static void print_line(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *safe = qs_printable(text);
    puts(safe);
}

static void print_reasons(const json_t *layers)
{
    g_autoptr(json_t) counts = json_object();

    qs_each_item (layers, index, item) {
        const char *reason = qs_text_at(item, "why_not_integer");

        if (reason)
            json_object_set_new(counts, reason, qs_json_size(qs_size_at(counts, reason) + 1));
    }
    qs_each_member (counts, reason, item)
        print_line("not in integers (%zu of %zu layers): %s", qs_size_at(counts, reason),
                   json_array_size(layers), reason);
}

void qs_print_layers(const json_t *layers)
{
    g_autofree struct qs_report_field *fields = qs_layer_fields(QS_IN_TEXT);
    struct table table = table_new(fields, 0);

    qs_each_item (layers, index, layer)
        for (const struct qs_report_field *field = fields; field->heading; field++) {
            bool applies = json_is_integer(json_object_get(layer, "weight_bits")) ||
                           strcmp(field->path, "settings.rounding") != 0;

            add_value(&table, field, applies ? qs_value_at(layer, field->path) : nullptr);
        }
    table_finish(&table);
    print_reasons(layers);
}

static void print_output(const char *indent, const json_t *output)
{
    g_autoptr(GString) figures = g_string_new(nullptr);

    if (!isnan(qs_number_at(output, "sqnr_db")))
        g_string_append_printf(figures, ", %.2f dB", qs_number_at(output, "sqnr_db"));
    if (!isnan(qs_number_at(output, "equal")))
        g_string_append_printf(figures, ", %.2f%% equal", 100 * qs_number_at(output, "equal"));
    print_line("%s%s: %s", indent, qs_text_at(output, "name"),
               figures->len ? figures->str + 2 : "empty");
}

static void print_outputs(const json_t *outputs)
{
    qs_each_item (outputs, index, output) {
        const json_t *parts = json_object_get(output, "parts");

        if (json_array_size(outputs) > 1 || json_array_size(parts))
            print_output("output ", output);
        qs_each_item (parts, number, part)
            print_output("  part ", part);
    }
}

static void print_metrics(const json_t *metrics)
{
    const json_t *score = json_object_get(metrics, "score");
    g_autofree char *sqnr = qs_number_text("%.2f", qs_number_at(metrics, "sqnr_db"));

    print_outputs(json_object_get(metrics, "outputs"));
    printf("output SQNR %s dB", sqnr);
    if (qs_flag_at(metrics, "held_out") && qs_number_at(metrics, "margin_db") > 0)
        printf(" (95%% interval %.1f to %.1f)",
               qs_number_at(metrics, "sqnr_db") - qs_number_at(metrics, "margin_db"),
               qs_number_at(metrics, "sqnr_db") + qs_number_at(metrics, "margin_db"));
    if (qs_number_at(metrics, "worst_db") < qs_number_at(metrics, "sqnr_db") - 0.01)
        printf(", worst part %.2f dB", qs_number_at(metrics, "worst_db"));
    if (!isnan(qs_number_at(metrics, "agreement")))
        printf(", agreement %.2f%%", 100 * qs_number_at(metrics, "agreement"));
    if (!isnan(qs_number_at(metrics, "top1")))
        printf(", top-1 %.2f%% (float %.2f%%)", 100 * qs_number_at(metrics, "top1"),
               100 * qs_number_at(metrics, "float_top1"));
    if (score)
        printf(", your metric %.6g (float %.6g)", qs_number_at(score, "quantized"),
               qs_number_at(score, "float"));
    printf(", on %zu %s samples\n", qs_size_at(metrics, "samples"),
           qs_flag_at(metrics, "held_out") ? "held-out" : "calibration");
}

void qs_print_summary(const json_t *summary)
{
    g_autofree char *weights = qs_json_plain(json_object_get(summary, "weight_bits"));
    g_autofree char *activations = qs_json_plain(json_object_get(summary, "activation_bits"));
    g_autofree char *size = qs_bytes_text(qs_size_at(summary, "bytes"));

    print_line("%s: weights %s, activations %s, for %s, from %zu samples; %s (%.1fx smaller)",
               qs_text_at(summary, "name"), weights, activations, qs_text_at(summary, "target"),
               qs_size_at(summary, "samples"), size,
               (double)MAX(qs_size_at(summary, "float_bytes"), 1) /
                   (double)MAX(qs_size_at(summary, "bytes"), 1));
    if (!qs_flag_at(summary, "ready"))
        puts("some layers are not fitted yet");
    if (json_is_object(json_object_get(summary, "metrics")))
        print_metrics(json_object_get(summary, "metrics"));
}

void qs_print_findings(const json_t *findings)
{
    puts(json_array_size(findings) ? "\nfindings:" : "\nfindings: none");
    qs_each_item (findings, index, finding) {
        print_line("%2zu. %s: %s", index + 1, qs_flag_at(finding, "alarm") ? "alarm" : "note",
                   qs_text_at(finding, "text"));
        if (qs_text_at(finding, "fix"))
            print_line("    fix: %s", qs_text_at(finding, "fix"));
    }
}

static void add_arrays(struct table *table, const char *role, const json_t *arrays)
{
    qs_each_item (arrays, index, array) {
        g_autoptr(GString) shape = g_string_new("[");

        qs_each_item (json_object_get(array, "shape"), axis, dim) {
            g_autofree char *text = qs_json_plain(dim);

            g_string_append_printf(shape, "%s%s", axis ? ", " : "", *text ? text : "?");
        }
        add_text(table, role);
        add_value(table, &as_it_is, json_object_get(array, "name"));
        add_value(table, &as_it_is, json_object_get(array, "type"));
        add_text(table, g_string_append_c(shape, ']')->str);
    }
}

static void print_contents(const json_t *description)
{
    g_autoptr(GString) ops = g_string_new(nullptr);
    const json_t *size = json_object_get(description, "first_size");

    qs_each_member (json_object_get(description, "ops"), name, count)
        g_string_append_printf(ops, "%s%s %lld", ops->len ? ", " : "", name,
                               (long long)json_integer_value(count));
    if (json_object_get(description, "nodes"))
        print_line("%zu layers, %zu parameters, %zu nodes: %s", qs_size_at(description, "layers"),
                   qs_size_at(description, "parameters"), qs_size_at(description, "nodes"),
                   ops->str);
    if (json_object_get(description, "images"))
        print_line("%zu images in %zu classes; the first is %.0fx%.0f",
                   qs_size_at(description, "images"), qs_size_at(description, "classes"),
                   json_number_value(json_array_get(size, 0)),
                   json_number_value(json_array_get(size, 1)));
}

void qs_print_file(const json_t *description)
{
    const json_t *summary = json_object_get(description, "summary");
    const json_t *data = json_object_get(summary, "data");
    struct table table = table_new(nullptr, 4);

    print_line("%s: %s", qs_text_at(description, "path"), qs_text_at(description, "kind"));
    add_arrays(&table, "input", json_object_get(description, "inputs"));
    add_arrays(&table, "output", json_object_get(description, "outputs"));
    add_arrays(&table, "array", json_object_get(description, "arrays"));
    table_finish(&table);
    print_contents(description);
    if (!summary)
        return;
    if (qs_text_at(data, "path") && qs_text_at(data, "hash"))
        print_line("data: %s (hash %s)", qs_text_at(data, "path"), qs_text_at(data, "hash"));
    putchar('\n');
    qs_print_layers(json_object_get(description, "table"));
    putchar('\n');
    qs_print_summary(summary);
}

/* "a -> b", or one of them if they read the same. */
static char *change_text(const struct qs_report_field *field, const json_t *pair)
{
    g_autofree char *first = qs_field_text(field, json_array_get(pair, 0));
    g_autofree char *second = qs_field_text(field, json_array_get(pair, 1));

    return strcmp(first, second) == 0 ? g_strdup(first)
                                      : g_strconcat(first, " -> ", second, nullptr);
}

/* The field may hold one value, a pair, or pairs by name. */
static void add_change(struct table *table, const struct qs_report_field *field, const json_t *row)
{
    const json_t *value = qs_value_at(row, field->path);
    g_autoptr(GString) list = g_string_new(nullptr);
    g_autofree char *alone = json_is_array(value) ? change_text(field, value) : nullptr;

    qs_each_member (value, name, pair) {
        g_autofree char *text = change_text(field, pair);

        g_string_append_printf(list, "%s%s %s", list->len ? ", " : "", name, text);
    }
    if (alone || json_is_object(value))
        add_text(table, alone ? alone : list->str);
    else
        add_value(table, field, value);
}

static void print_totals(const json_t *difference)
{
    static const struct qs_report_field rows[] = {
        {"target", .path = "target"},
        {"samples", .path = "samples"},
        {"bytes", .path = "bytes"},
        {"output SQNR, dB", "sqnr_db", .format = "%.2f"},
        {"agreement, %", "agreement", "%.2f", .factor = 100},
        {"top-1, %", "top1", "%.2f", .factor = 100},
    };
    struct table table = table_new(nullptr, 2);

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        add_text(&table, rows[i].heading);
        add_change(&table, &rows[i], difference);
    }
    table_finish(&table);
}

void qs_print_difference(const json_t *difference)
{
    static const struct qs_report_field fields[] = {
        {"#", .path = "index"},
        {"layer", "name", .left = true},
        {"codes changed %", "codes_changed", "%.3g", .factor = 100},
        {"SQNR", "sqnr_db", .format = "%.1f"},
        {"threshold", "threshold", .format = "%.4g"},
        {"bytes", .path = "bytes"},
        {"settings", "changes", .left = true},
        {},
    };

    if (qs_flag_at(difference, "identical")) {
        puts("identical: the same settings, thresholds and integer codes");
        return;
    }
    struct table table = table_new(fields, 0);
    qs_each_item (json_object_get(difference, "layers"), index, layer)
        for (size_t i = 0; fields[i].heading && !qs_flag_at(layer, "identical"); i++)
            add_change(&table, &fields[i], layer);
    table_finish(&table);
    qs_each_item (json_object_get(difference, "only_in_first"), index, item)
        print_line("only in the first: %s", json_string_value(item));
    qs_each_item (json_object_get(difference, "only_in_second"), index, item)
        print_line("only in the second: %s", json_string_value(item));
    putchar('\n');
    print_totals(difference);
}

void qs_print_training(const json_t *result)
{
    print_line("trained %zu of %zu steps and kept step %zu: SQNR from %.2f to %.2f dB on the %zu "
               "samples held back",
               qs_size_at(result, "step"), qs_size_at(result, "steps"),
               qs_size_at(result, "best_step"), qs_number_at(result, "start_db"),
               qs_number_at(result, "best_db"), qs_size_at(result, "held_out"));
}
