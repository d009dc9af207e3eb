#include "experiment/report/plot.h"

#include <math.h>

#include "experiment/values.h"

constexpr int LEFT = 58;
constexpr int RIGHT = 16;
constexpr int TOP = 10;
constexpr int BOTTOM = 38;
constexpr int WANTED_TICKS = 6;
constexpr int MOST_TICKS = 16;
constexpr int MOST_MARKED_POINTS = 200;

struct axis {
    double low, high;
    int from, to; /* pixels */
};

struct frame {
    const struct qs_svg_plot *plot;
    struct axis x, y;
};

void qs_html_text(GString *out, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text ? text : "", -1);
    g_autofree char *escaped = g_markup_escape_text(valid, -1);

    g_string_append(out, escaped);
}

static double height_of(const struct qs_svg_plot *plot, const struct qs_series *series, size_t i)
{
    if (series->style == QS_MARKS || !isfinite(series->x[i]))
        return NAN;
    return plot->log_y ? log10(series->y[i]) : series->y[i];
}

static void include(struct axis *axis, double value)
{
    if (!isfinite(value))
        return;
    axis->low = fmin(axis->low, value);
    axis->high = fmax(axis->high, value);
}

static void widen(struct axis *axis, double share)
{
    double span = axis->high - axis->low;
    double margin = span > 0 ? span * share : fmax(fabs(axis->low) * 0.1, 0.5);

    axis->low -= margin;
    axis->high += margin;
}

static int pixel(const struct axis *axis, double value)
{
    double share = (value - axis->low) / (axis->high - axis->low);

    return axis->from + (int)lround(fmin(fmax(share, 0), 1) * (axis->to - axis->from));
}

/* 1, 2 or 5 times a power of ten. */
static double tick_step(const struct axis *axis)
{
    double rough = (axis->high - axis->low) / WANTED_TICKS;
    double power = pow(10, floor(log10(rough)));

    return power * (rough > 5 * power ? 10 : rough > 2 * power ? 5 : rough > power ? 2 : 1);
}

static void draw_ticks(GString *out, const struct frame *frame, bool upright)
{
    const struct axis *axis = upright ? &frame->y : &frame->x;
    bool logarithmic = upright && frame->plot->log_y;
    double step = tick_step(axis);

    if (logarithmic && step >= 0.5)
        step = ceil(step);
    for (int i = 0; i < MOST_TICKS && (ceil(axis->low / step) + i) * step <= axis->high; i++) {
        double value = (ceil(axis->low / step) + i) * step + 0.0;
        g_autofree char *label = logarithmic
                                     ? qs_number_text(step >= 1 ? "%.0e" : "%.4g", pow(10, value))
                                     : qs_number_text("%.6g", value);
        int at = pixel(axis, value);

        if (upright)
            g_string_append_printf(out,
                                   "<path class=\"grid\" d=\"M%d %dH%d\"/>"
                                   "<text x=\"%d\" y=\"%d\" text-anchor=\"end\">%s</text>",
                                   frame->x.from, at, frame->x.to, LEFT - 6, at + 4, label);
        else
            g_string_append_printf(out, "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>",
                                   at, frame->y.from + 15, label);
    }
}

static void draw_bars(GString *out, const struct frame *frame, const struct qs_series *series)
{
    double half = series->count > 1 ? (series->x[1] - series->x[0]) / 2 : 0.5;

    g_string_append(out, "<path class=\"bars\" d=\"");
    for (size_t i = 0; i < series->count; i++) {
        double height = height_of(frame->plot, series, i);

        if (isfinite(height))
            g_string_append_printf(out, "M%d %dV%dH%dV%d", pixel(&frame->x, series->x[i] - half),
                                   frame->y.from, pixel(&frame->y, height),
                                   pixel(&frame->x, series->x[i] + half), frame->y.from);
    }
    g_string_append(out, "\"/>");
}

static void draw_line(GString *out, const struct frame *frame, const struct qs_series *series)
{
    char verb = 'M';

    g_string_append(out, "<path class=\"line\" d=\"");
    for (size_t i = 0; i < series->count; i++) {
        double height = height_of(frame->plot, series, i);

        if (series->style == QS_MARKS && isfinite(series->x[i]))
            g_string_append_printf(out, "M%d %dV%d", pixel(&frame->x, series->x[i]), frame->y.from,
                                   frame->y.to);
        if (isfinite(height))
            g_string_append_printf(out, "%c%d %d", verb, pixel(&frame->x, series->x[i]),
                                   pixel(&frame->y, height));
        verb = isfinite(height) ? 'L' : 'M';
    }
    g_string_append(out, "\"/>");
}

static void draw_points(GString *out, const struct frame *frame, const struct qs_series *series)
{
    for (size_t i = 0; i < series->count; i++) {
        double height = height_of(frame->plot, series, i);
        g_autofree char *value = qs_number_text("%.4g", series->y[i]);

        if (!isfinite(height))
            continue;
        g_string_append_printf(out, "<circle cx=\"%d\" cy=\"%d\" r=\"3\"><title>",
                               pixel(&frame->x, series->x[i]), pixel(&frame->y, height));
        qs_html_text(out, series->names ? series->names[i] : series->label);
        g_string_append_printf(out, ": %s</title></circle>", value);
    }
}

static bool has_points(const struct qs_svg_plot *plot, const struct qs_series *series)
{
    for (size_t i = 0; i < series->count; i++)
        if (isfinite(series->style == QS_MARKS ? series->x[i] : height_of(plot, series, i)))
            return true;
    return false;
}

static bool fit_frame(struct frame *frame)
{
    const struct qs_svg_plot *plot = frame->plot;

    frame->x = (struct axis){INFINITY, -INFINITY, LEFT, plot->width - RIGHT};
    frame->y = (struct axis){INFINITY, -INFINITY, plot->height - BOTTOM, TOP};
    for (size_t s = 0; s < plot->series_count; s++)
        for (size_t i = 0; i < plot->series[s].count; i++) {
            include(&frame->x, plot->series[s].x[i]);
            include(&frame->y, height_of(plot, &plot->series[s], i));
        }
    widen(&frame->x, 0.02);
    widen(&frame->y, 0.08);
    return isfinite(frame->x.high - frame->x.low) && isfinite(frame->y.high - frame->y.low);
}

void qs_plot_draw(GString *out, const struct qs_svg_plot *plot)
{
    g_autoptr(GString) legend = g_string_new(nullptr);
    struct frame frame = {.plot = plot};

    if (!fit_frame(&frame))
        return;
    g_string_append_printf(out, "<figure><svg role=\"img\" viewBox=\"0 0 %d %d\" width=\"%d\">",
                           plot->width, plot->height, plot->width);
    draw_ticks(out, &frame, true);
    draw_ticks(out, &frame, false);
    g_string_append_printf(out,
                           "<text x=\"%d\" y=\"%d\" text-anchor=\"middle\">%s</text>"
                           "<text transform=\"translate(11 %d)rotate(-90)\" "
                           "text-anchor=\"middle\">%s</text>",
                           (frame.x.from + frame.x.to) / 2, plot->height - 4, plot->x_label,
                           (frame.y.from + frame.y.to) / 2, plot->y_label);
    for (size_t s = 0; s < plot->series_count; s++) {
        const struct qs_series *series = &plot->series[s];

        if (!has_points(plot, series))
            continue;
        g_string_append_printf(out, "<g class=\"s%zu\">", s);
        (series->style == QS_BARS ? draw_bars : draw_line)(out, &frame, series);
        if (series->style == QS_DOTTED_LINE && series->count <= MOST_MARKED_POINTS)
            draw_points(out, &frame, series);
        g_string_append(out, "</g>");
        g_string_append_printf(legend, "<span><i class=\"s%zu\"></i>%s</span>", s, series->label);
    }
    g_string_append_printf(out, "</svg><figcaption>%s</figcaption></figure>\n", legend->str);
}
