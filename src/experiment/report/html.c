/* The report as one page: no script, and nothing fetched. */
#include <math.h>
#include <string.h>

#include "experiment/report/columns.h"
#include "experiment/report/formats.h"
#include "experiment/report/plot.h"

constexpr int WIDE = 960;
constexpr int NARROW = 470;
constexpr int TALL = 270;
constexpr int LOW = 200;
constexpr int MOST_SERIES = 4;

static const char style[] =
    ":root{color-scheme:light dark;--ink:#1d2430;--soft:#5d6878;--line:#dde1e7;--page:#fff;"
    "--card:#f4f6f9}\n"
    "@media(prefers-color-scheme:dark){:root{--ink:#e2e6ec;--soft:#9aa5b4;--line:#343b46;"
    "--page:#15181d;--card:#1f242c}}\n"
    "body{font:14px/1.5 system-ui,sans-serif;color:var(--ink);background:var(--page);"
    "max-width:1000px;margin:2em auto;padding:0 1em;overflow-wrap:anywhere}\n"
    "h1{margin-bottom:0}h2{margin-top:1.8em;font-size:1.2em}p,small,th,figcaption{color:var(--soft)"
    "}\n"
    ".tiles,.pair{display:flex;flex-wrap:wrap;gap:10px}\n"
    ".tiles div{background:var(--card);border-radius:6px;padding:8px 16px}\n"
    ".tiles b{display:block;font-size:1.5em}\n"
    ".scroll{overflow-x:auto}table{border-collapse:collapse;font-variant-numeric:tabular-nums}\n"
    "td,th{padding:2px 8px;border-bottom:1px solid var(--line);text-align:right;"
    "white-space:nowrap;font-weight:normal}.text{text-align:left}\n"
    "summary{cursor:pointer;padding:3px 0}li{margin-bottom:.5em}\n"
    "figure{margin:8px 0}svg{max-width:100%;height:auto}svg text{fill:var(--soft);font-size:11px}\n"
    ".grid{stroke:var(--line)}.line{fill:none;stroke:currentColor;stroke-width:2}\n"
    ".bars,circle{fill:currentColor}figcaption span{margin-right:1.5em}\n"
    "figcaption i{display:inline-block;width:14px;height:4px;margin:0 6px 3px 0;"
    "background:currentColor}\n"
    ".s0{color:#2f7ed8}.s1{color:#e07b28}.s2{color:#2a9d78}.s3{color:#a564c9}\n";

static double number_at(const json_t *object, const char *path)
{
    return qs_as_number(qs_value_at(object, path));
}

static bool is_known(const json_t *object, const char *path)
{
    return qs_value_at(object, path) && !json_is_null(qs_value_at(object, path));
}

static void put_value(GString *out, const json_t *object, const struct qs_report_field *column)
{
    g_autofree char *text = qs_field_text(column, qs_value_at(object, column->path));

    qs_html_text(out, text);
}

static void put_plain(GString *out, const char *before, const json_t *object, const char *path)
{
    g_string_append(out, before);
    put_value(out, object, &(struct qs_report_field){.path = path});
}

/* The class of a column's cells, or nullptr if no row has anything in it. */
static const char *column_class(const json_t *rows, const struct qs_report_field *column)
{
    qs_each_item (rows, i, row)
        if (is_known(row, column->path))
            return json_is_number(qs_value_at(row, column->path)) ? "" : " class=\"text\"";
    return nullptr;
}

/* `columns` ends with a nullptr heading. */
static void put_table(GString *out, const json_t *rows, const struct qs_report_field *columns)
{
    g_autoptr(GPtrArray) classes = g_ptr_array_new();

    g_string_append(out, "<div class=\"scroll\"><table><tr>");
    for (size_t c = 0; columns[c].heading; c++) {
        const char *class = column_class(rows, &columns[c]);

        g_ptr_array_add(classes, (void *)class);
        if (class)
            g_string_append_printf(out, "<th%s>%s</th>", class, columns[c].heading);
    }
    for (size_t i = 0; i < json_array_size(rows); i++) {
        g_string_append(out, "</tr>\n<tr>");
        for (size_t c = 0; columns[c].heading; c++) {
            if (!classes->pdata[c])
                continue;
            g_string_append_printf(out, "<td%s>", (const char *)classes->pdata[c]);
            put_value(out, json_array_get(rows, i), &columns[c]);
            g_string_append(out, "</td>");
        }
    }
    g_string_append(out, "</tr></table></div>\n");
}

/* One line of a plot: `y` against `x` over the rows. */
struct curve {
    const char *label;
    const json_t *rows;
    const char *x, *y;
};

static void put_curves(GString *out, struct qs_svg_plot plot, const struct curve *curves,
                       size_t count)
{
    g_autoptr(GPtrArray) arrays = g_ptr_array_new_with_free_func(g_free);
    struct qs_series series[MOST_SERIES];

    for (size_t c = 0; c < count; c++) {
        size_t points = json_array_size(curves[c].rows);
        double *x = g_new(double, 2 * points + 1);
        const char **names = g_new(const char *, points + 1);

        qs_each_item (curves[c].rows, i, row) {
            x[i] = number_at(row, curves[c].x);
            x[points + i] = number_at(row, curves[c].y);
            names[i] = qs_json_get_text(row, "name", curves[c].label);
        }
        series[c] = (struct qs_series){
            curves[c].label, points, x,
            x + points,      names,  plot.width == WIDE ? QS_DOTTED_LINE : QS_LINE};
        g_ptr_array_add(arrays, x);
        g_ptr_array_add(arrays, names);
    }
    plot.series = series;
    plot.series_count = count;
    qs_plot_draw(out, &plot);
}

static void put_overview(GString *out, const json_t *report)
{
    static const struct qs_report_field tiles[] = {
        {"output SQNR, dB", "metrics.sqnr_db", .format = "%.2f"},
        {"± at 95%, dB", "metrics.margin_db", .format = "%.1f"},
        {"worst output or part, dB", "metrics.worst_db", .format = "%.2f"},
        {"agreement, %", "metrics.agreement", "%.2f", .factor = 100},
        {"top-1, %", "metrics.top1", "%.2f", .factor = 100},
        {"float top-1, %", "metrics.float_top1", "%.2f", .factor = 100},
        {"your metric", "metrics.score.quantized", .format = "%.5g"},
        {"float, your metric", "metrics.score.float", .format = "%.5g"},
        {"size, kB", "bytes", "%.1f", .factor = 1e-3},
        {"float size, kB", "float_bytes", "%.1f", .factor = 1e-3},
    };

    put_plain(out, "<h1>", report, "name");
    put_plain(out, "</h1>\n<p>Weights ", report, "weight_bits");
    put_plain(out, ", activations ", report, "activation_bits");
    put_plain(out, ", for ", report, "target");
    put_plain(out, ". Calibrated on ", report, "samples");
    if (is_known(report, "metrics")) {
        put_plain(out, " samples and measured on ", report, "metrics.samples");
        g_string_append(out, json_is_true(qs_value_at(report, "metrics.held_out"))
                                 ? " held-out"
                                 : " calibration");
    }
    g_string_append_printf(out, " samples.%s</p>\n<div class=\"tiles\">",
                           qs_flag_at(report, "ready") ? "" : " Some layers are not fitted yet.");
    for (size_t i = 0; i < G_N_ELEMENTS(tiles); i++) {
        if (!is_known(report, tiles[i].path))
            continue;
        g_string_append(out, "<div><b>");
        put_value(out, report, &tiles[i]);
        g_string_append_printf(out, "</b><small>%s</small></div>", tiles[i].heading);
    }
    g_string_append(out, "</div>\n");
    qs_each_item (json_object_get(report, "alarms"), index, alarm) {
        put_plain(out, "<p><b class=\"s1\">Alarm:</b> ", alarm, "text");
        g_string_append(out, "</p>\n");
    }
}

static void put_findings(GString *out, const json_t *findings)
{
    g_string_append(out, "<h2>Findings</h2>\n");
    g_string_append(out, json_array_size(findings) ? "<ol>" : "<p>Nothing stands out.</p><ol>");
    qs_each_item (findings, index, finding) {
        put_plain(out, qs_flag_at(finding, "alarm") ? "<li><b class=\"s1\">Alarm.</b> " : "<li>",
                  finding, "text");
        if (is_known(finding, "fix")) {
            put_plain(out, "<br><small>Fix: ", finding, "fix");
            g_string_append(out, "</small>");
        }
        g_string_append(out, "</li>\n");
    }
    g_string_append(out, "</ol>\n");
}

static void put_inputs(GString *out, const json_t *inputs)
{
    static const struct qs_report_field columns[] = {
        {"input", .path = "name"},
        {"min", "calibration.min", .format = "%.4g"},
        {"max", "calibration.max", .format = "%.4g"},
        {"mean", "calibration.mean", .format = "%.4g"},
        {"std", "calibration.std", .format = "%.4g"},
        {"held-out min", "evaluation.min", .format = "%.4g"},
        {"held-out max", "evaluation.max", .format = "%.4g"},
        {"held-out mean", "evaluation.mean", .format = "%.4g"},
        {"held-out std", "evaluation.std", .format = "%.4g"},
        {}};

    put_plain(out, "<h2>Inputs</h2>\n<p>", inputs, "verdict");
    g_string_append(out, "</p>\n");
    put_table(out, json_object_get(inputs, "inputs"), columns);
}

static void put_breakdown(GString *out, const json_t *breakdown)
{
    static const struct qs_report_field modes[] = {
        {"quantized", .path = "name"},
        {"SQNR, dB", "sqnr_db", .format = "%.2f"},
        {"agreement, %", "agreement", "%.2f", .factor = 100},
        {"top-1, %", "top1", "%.2f", .factor = 100},
        {"&plusmn;", "top1_margin", "%.2f", .factor = 100},
        {"top-5, %", "top5", "%.2f", .factor = 100},
        {"your metric", "score", .format = "%.5g"},
        {}};
    static const struct qs_report_field worst[] = {
        {"sample", .path = "sample"},         {"SQNR, dB", "sqnr_db", .format = "%.1f"},
        {"label", .path = "label"},           {"float class", .path = "float_class"},
        {"quantized class", .path = "class"}, {}};

    g_string_append(out, "<h2>Weights or activations</h2>\n");
    put_table(out, json_object_get(breakdown, "modes"), modes);
    g_string_append(out, "<details><summary>The samples that suffer most</summary>");
    put_table(out, json_object_get(breakdown, "worst"), worst);
    g_string_append(out, "</details>\n");
}

static void put_sensitivity(GString *out, const json_t *sensitivity)
{
    const json_t *rows = json_object_get(sensitivity, "layers");
    const struct curve curves[] = {
        {"only this layer quantized (low is guilty)", rows, "index", "only_db"},
        {"only this layer left float (estimate; high is guilty)", rows, "index", "except_db"},
    };

    g_string_append(out, "<h2>Effect on the output</h2>\n");
    put_curves(out, (struct qs_svg_plot){"layer", "output SQNR, dB", WIDE, .height = TALL}, curves,
               G_N_ELEMENTS(curves));
}

static void put_search(GString *out, const json_t *search)
{
    const struct curve curves[] = {
        {"per-layer widths", json_object_get(search, "front"), "bytes", "sqnr_db"},
        {"one width for all layers", json_object_get(search, "uniform"), "bytes", "sqnr_db"},
    };

    g_string_append_printf(out, "<h2>Size against error</h2>\n<p>The goal was %s.</p>\n",
                           qs_flag_at(search, "met") ? "met" : "not met");
    put_curves(out, (struct qs_svg_plot){"bytes", "output SQNR, dB", WIDE, .height = TALL}, curves,
               G_N_ELEMENTS(curves));
}

static void put_layers(GString *out, const json_t *layers)
{
    g_autofree struct qs_report_field *columns = qs_layer_fields(QS_IN_HTML);
    const struct curve curves[] = {
        {"measured, with the error of the layers before", layers, "index", "accumulated.sqnr_db"},
        {"this layer rounded to nearest", layers, "index", "nearest.sqnr_db"},
        {"worst channel", layers, "index", "worst_channel_db"},
    };

    g_string_append(out, "<h2>Error by depth</h2>\n");
    put_curves(out, (struct qs_svg_plot){"layer", "SQNR, dB", WIDE, .height = TALL}, curves,
               G_N_ELEMENTS(curves));
    g_string_append(out, "<h2>Layers</h2>\n");
    put_table(out, layers, columns);
}

static void put_histogram(GString *out, const json_t *quantizer)
{
    const json_t *counts = json_object_get(quantizer, "histogram");
    size_t bins = json_array_size(counts);
    g_autofree double *x = g_new(double, 2 * bins + 1);
    double low = qs_number_at(quantizer, "min");
    double span = qs_number_at(quantizer, "max") - low;
    double ends[] = {qs_number_at(quantizer, "low"), qs_number_at(quantizer, "high")};
    const struct qs_series series[] = {
        {"input values", bins, x, x + bins, nullptr, QS_BARS},
        {"ends of the grid", G_N_ELEMENTS(ends), ends, nullptr, nullptr, QS_MARKS},
    };

    for (size_t i = 0; i < bins; i++) {
        double count = json_number_value(json_array_get(counts, i));

        x[i] = low + span * ((double)i + 0.5) / (double)bins;
        x[bins + i] = count > 0 ? fmax(count, 1) : 0;
    }
    qs_plot_draw(out, &(struct qs_svg_plot){"value", "count", NARROW, LOW, true, series,
                                            G_N_ELEMENTS(series)});
}

static void put_fit(GString *out, const json_t *layer)
{
    const json_t *trace = json_object_get(layer, "trace");
    const json_t *last = json_array_get(trace, json_array_size(trace) - 1);
    const json_t *nearest = qs_value_at(layer, "nearest.cosine_error");
    g_autoptr(json_t) level = json_pack("[{si sO?} {sO? sO?}]", "x", 0, "y", nearest, "x",
                                        json_object_get(last, "iteration"), "y", nearest);
    const struct curve curves[] = {
        {"AdaRound", trace, "iteration", "cosine_error"},
        {"nearest rounding", level, "x", "y"},
    };

    if (last)
        put_curves(out,
                   (struct qs_svg_plot){"iteration", "cosine error", NARROW, LOW, .log_y = true},
                   curves, G_N_ELEMENTS(curves));
}

static void put_chosen_settings(GString *out, const json_t *layer)
{
    qs_each_member (json_object_get(layer, "origins"), name, origin) {
        if (strcmp(json_string_value(origin), "default") == 0)
            continue;
        g_string_append_printf(out, "<br>%s", name);
        put_plain(out, " = ", json_object_get(layer, "settings"), name);
        g_string_append_printf(out, " (%s)", json_string_value(origin));
    }
}

static void put_details(GString *out, const json_t *layer, bool open)
{
    g_string_append(out, open ? "<details open>" : "<details>");
    put_plain(out, "<summary>", layer, "index");
    put_plain(out, ". ", layer, "name");
    g_string_append(out, "</summary><div class=\"pair\">");
    put_histogram(out, json_object_get(layer, "input"));
    put_fit(out, layer);
    put_plain(out, "</div><p>", layer, "op");
    put_plain(out, " ", layer, "shape");
    put_plain(out, ", MACs: ", layer, "macs");
    if (is_known(layer, "why_not_integer"))
        put_plain(out, "<br>Not in integers: ", layer, "why_not_integer");
    put_chosen_settings(out, layer);
    g_string_append(out, "</p></details>\n");
}

static size_t worst_layer(const json_t *layers)
{
    double lowest = INFINITY;
    size_t worst = 0;

    for (size_t i = 0; i < json_array_size(layers); i++) {
        double sqnr = number_at(json_array_get(layers, i), "accumulated.sqnr_db");

        if (sqnr < lowest) {
            lowest = sqnr;
            worst = i;
        }
    }
    return worst;
}

char *qs_format_html(const json_t *report)
{
    static const struct {
        const char *key;
        void (*put)(GString *out, const json_t *value);
    } sections[] = {
        {"findings", put_findings},       {"inputs", put_inputs}, {"breakdown", put_breakdown},
        {"sensitivity", put_sensitivity}, {"search", put_search}, {"layers", put_layers},
    };
    const json_t *layers = json_object_get(report, "layers");
    size_t worst = worst_layer(layers);
    GString *out =
        g_string_new("<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\">\n"
                     "<meta name=\"viewport\" content=\"width=device-width\">\n"
                     "<meta http-equiv=\"Content-Security-Policy\" "
                     "content=\"default-src 'none'; style-src 'unsafe-inline'\">\n");

    put_plain(out, "<title>", report, "name");
    g_string_append_printf(out, " - quantscope</title>\n<style>\n%s</style>\n</head>\n<body>\n",
                           style);
    put_overview(out, report);
    for (size_t i = 0; i < G_N_ELEMENTS(sections); i++)
        if (is_known(report, sections[i].key))
            sections[i].put(out, json_object_get(report, sections[i].key));
    g_string_append(out, "<h2>Each layer</h2>\n");
    for (size_t i = 0; i < json_array_size(layers); i++)
        put_details(out, json_array_get(layers, i), i == worst);
    put_plain(out, "<p>quantscope ", report, "version");
    g_string_append(out, "</p>\n</body>\n</html>\n");
    return g_string_free(out, false);
}
