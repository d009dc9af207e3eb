/* Results as plain text. Every cell and name goes through qs_printable. */
#include <math.h>
#include <stdarg.h>
#include <string.h>

#include "cli/cli.h"

constexpr int MOST_COLUMNS = 16;

struct table {
    const char *alignment; /* '<' or '>' for each column */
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

/* The headings are joined by '|'. */
static struct table table_new(const char *alignment, const char *headings)
{
    struct table table = {alignment, g_ptr_array_new_with_free_func(g_free)};
    g_auto(GStrv) names = g_strsplit(headings, "|", -1);

    for (char **name = names; *name; name++)
        g_ptr_array_add(table.cells, g_strdup(*name));
    return table;
}

static void add_text(struct table *table, const char *text)
{
    g_ptr_array_add(table->cells, qs_printable(text));
}

static void add_value(struct table *table, const json_t *value)
{
    g_autofree char *text = qs_json_plain(value);

    add_text(table, *text ? text : "-");
}

static void add_figure(struct table *table, const char *format, double value)
{
    g_ptr_array_add(table->cells, qs_number_text(format, value));
}

static void table_finish(struct table *table)
{
    size_t columns = strlen(table->alignment);
    char **cells = (char **)table->cells->pdata;
    g_autoptr(GString) line = g_string_new(nullptr);
    size_t widths[MOST_COLUMNS] = {};

    for (size_t i = 0; i < table->cells->len; i++)
        widths[i % columns] = MAX(widths[i % columns], width_of(cells[i]));
    for (size_t i = 0; i < table->cells->len; i++) {
        int padding = (int)(widths[i % columns] - width_of(cells[i]));
        bool left = table->alignment[i % columns] == '<';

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

static void add_layer(struct table *table, const json_t *layer)
{
    const json_t *settings = json_object_get(layer, "settings");
    const json_t *integer = json_object_get(layer, "integer");
    bool has_codes = json_is_integer(json_object_get(layer, "weight_bits"));

    add_value(table, json_object_get(layer, "index"));
    add_value(table, json_object_get(layer, "name"));
    add_value(table, json_object_get(layer, "weight_bits"));
    add_value(table, json_object_get(layer, "activation_bits"));
    add_value(table, has_codes ? json_object_get(settings, "rounding") : nullptr);
    add_figure(table, "%.1e", qs_number_at(layer, "cosine_error"));
    add_figure(table, "%.1f", qs_number_at(layer, "sqnr_db"));
    add_figure(table, "%.1f", qs_number_at(layer, "worst_channel_db"));
    add_figure(table, "%.1f", qs_number_at(json_object_get(layer, "accumulated"), "sqnr_db"));
    add_figure(table, "%.4g", qs_number_at(layer, "input_threshold"));
    add_figure(table, "%.4g", qs_number_at(layer, "output_threshold"));
    add_text(table, !integer ? "-" : json_is_true(integer) ? "yes" : "no");
    add_value(table, json_object_get(layer, "set_by"));
}

static void print_reasons(const json_t *layers)
{
    g_autoptr(json_t) counts = json_object();
    const char *reason;
    size_t index;
    json_t *item;

    json_array_foreach (layers, index, item) {
        reason = qs_text_at(item, "why_not_integer");
        if (reason)
            json_object_set_new(counts, reason, qs_json_size(qs_size_at(counts, reason) + 1));
    }
    json_object_foreach (counts, reason, item)
        print_line("not in integers (%zu of %zu layers): %s", qs_size_at(counts, reason),
                   json_array_size(layers), reason);
}

void qs_print_layers(const json_t *layers)
{
    struct table table =
        table_new("><>><>>>>>><<", "#|layer|W|A|rounding|cosine err|SQNR|worst ch|measured|"
                                   "in thr|out thr|int|set by");
    size_t index;
    json_t *layer;

    json_array_foreach (layers, index, layer)
        add_layer(&table, layer);
    table_finish(&table);
    print_reasons(layers);
}

static void print_metrics(const json_t *metrics)
{
    const json_t *score = json_object_get(metrics, "score");
    g_autofree char *sqnr = qs_number_text("%.2f", qs_number_at(metrics, "sqnr_db"));

    printf("output SQNR %s dB", sqnr);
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
    size_t index;
    json_t *finding;

    puts(json_array_size(findings) ? "\nfindings:" : "\nfindings: none");
    json_array_foreach (findings, index, finding) {
        print_line("%2zu. %s: %s", index + 1, qs_flag_at(finding, "alarm") ? "alarm" : "note",
                   qs_text_at(finding, "text"));
        if (qs_text_at(finding, "fix"))
            print_line("    fix: %s", qs_text_at(finding, "fix"));
    }
}

static void add_arrays(struct table *table, const char *role, const json_t *arrays)
{
    size_t index;
    json_t *array;

    json_array_foreach (arrays, index, array) {
        g_autoptr(GString) shape = g_string_new("[");
        size_t axis;
        json_t *dim;

        json_array_foreach (json_object_get(array, "shape"), axis, dim) {
            g_autofree char *text = qs_json_plain(dim);

            g_string_append_printf(shape, "%s%s", axis ? ", " : "", *text ? text : "?");
        }
        add_text(table, role);
        add_value(table, json_object_get(array, "name"));
        add_value(table, json_object_get(array, "type"));
        add_text(table, g_string_append_c(shape, ']')->str);
    }
}

static void print_contents(const json_t *description)
{
    g_autoptr(GString) ops = g_string_new(nullptr);
    const json_t *size = json_object_get(description, "first_size");
    const char *name;
    json_t *count;

    json_object_foreach (json_object_get(description, "ops"), name, count)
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
    struct table table = table_new("<<<<", "");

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
static char *change_text(const json_t *pair, const char *format, double factor)
{
    g_autoptr(GPtrArray) sides = g_ptr_array_new_with_free_func(g_free);

    for (size_t i = 0; i < 2; i++) {
        const json_t *value = json_array_get(pair, i);

        g_ptr_array_add(sides, !format
                                   ? qs_json_plain(value)
                                   : qs_number_text(format, json_is_number(value)
                                                                ? factor * json_number_value(value)
                                                                : NAN));
    }
    if (strcmp(sides->pdata[0], sides->pdata[1]) == 0)
        return g_strdup(sides->pdata[0]);
    return g_strconcat(sides->pdata[0], " -> ", sides->pdata[1], nullptr);
}

static void add_change(struct table *table, const json_t *pair, const char *format, double factor)
{
    g_autofree char *text = change_text(pair, format, factor);

    add_text(table, text);
}

static void add_changed_layer(struct table *table, const json_t *layer)
{
    g_autoptr(GString) settings = g_string_new(nullptr);
    const char *name;
    json_t *pair;

    json_object_foreach (json_object_get(layer, "changes"), name, pair) {
        g_autofree char *text = change_text(pair, nullptr, 1);

        g_string_append_printf(settings, "%s%s %s", settings->len ? ", " : "", name, text);
    }
    add_value(table, json_object_get(layer, "index"));
    add_value(table, json_object_get(layer, "name"));
    add_figure(table, "%.3g", 100 * qs_number_at(layer, "codes_changed"));
    add_change(table, json_object_get(layer, "sqnr_db"), "%.1f", 1);
    add_change(table, json_object_get(layer, "threshold"), "%.4g", 1);
    add_change(table, json_object_get(layer, "bytes"), nullptr, 1);
    add_text(table, settings->str);
}

static void print_totals(const json_t *difference)
{
    static const struct {
        const char *key, *label, *format;
        double factor;
    } rows[] = {
        {"target", "target", nullptr, 1},
        {"samples", "samples", nullptr, 1},
        {"bytes", "bytes", nullptr, 1},
        {"sqnr_db", "output SQNR, dB", "%.2f", 1},
        {"agreement", "agreement, %", "%.2f", 100},
        {"top1", "top-1, %", "%.2f", 100},
    };
    struct table table = table_new("<<", "");

    for (size_t i = 0; i < G_N_ELEMENTS(rows); i++) {
        add_text(&table, rows[i].label);
        add_change(&table, json_object_get(difference, rows[i].key), rows[i].format,
                   rows[i].factor);
    }
    table_finish(&table);
}

void qs_print_difference(const json_t *difference)
{
    size_t index;
    json_t *item;

    if (qs_flag_at(difference, "identical")) {
        puts("identical: the same settings, thresholds and integer codes");
        return;
    }
    struct table table =
        table_new("><>>>><", "#|layer|codes changed %|SQNR|threshold|bytes|settings");
    json_array_foreach (json_object_get(difference, "layers"), index, item)
        if (!qs_flag_at(item, "identical"))
            add_changed_layer(&table, item);
    table_finish(&table);
    json_array_foreach (json_object_get(difference, "only_in_first"), index, item)
        print_line("only in the first: %s", json_string_value(item));
    json_array_foreach (json_object_get(difference, "only_in_second"), index, item)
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
