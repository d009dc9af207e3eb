#include "tui/draw/chart.h"

#include <math.h>
#include <stdlib.h>

struct dot {
    int x, y;
};

struct qs_plot qs_plot_new(struct qs_canvas *canvas, bool logarithmic)
{
    return (struct qs_plot){.canvas = canvas,
                            .low = {INFINITY, INFINITY},
                            .high = {-INFINITY, -INFINITY},
                            .logarithmic = logarithmic};
}

static double scaled(const struct qs_plot *plot, double y)
{
    return plot->logarithmic ? log(y) : y;
}

static bool can_show(const struct qs_plot *plot, struct qs_point point)
{
    return isfinite(point.x) && isfinite(scaled(plot, point.y));
}

void qs_plot_include(struct qs_plot *plot, const struct qs_point *points, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        plot->low.x = fmin(plot->low.x, points[i].x);
        plot->high.x = fmax(plot->high.x, points[i].x);
        if (can_show(plot, points[i])) {
            plot->low.y = fmin(plot->low.y, points[i].y);
            plot->high.y = fmax(plot->high.y, points[i].y);
        }
    }
}

/* Which of `steps` places a value has between two ends; the middle one if they coincide. */
static int place_between(double value, double first, double last, int steps)
{
    double share = (value - first) / (last - first);

    return (int)lround((isfinite(share) ? CLAMP(share, 0, 1) : 0.5) * (steps - 1));
}

static struct dot dot_of(const struct qs_plot *plot, struct qs_point point)
{
    struct qs_rect area = plot->area;
    double top = scaled(plot, plot->high.y), bottom = scaled(plot, plot->low.y);

    return (struct dot){
        2 * area.x + place_between(point.x, plot->low.x, plot->high.x, 2 * area.width),
        4 * area.y + place_between(scaled(plot, point.y), top, bottom, 4 * area.height)};
}

static bool is_empty(const struct qs_plot *plot)
{
    return plot->area.width < 1 || plot->area.height < 1 || plot->low.y > plot->high.y;
}

static void draw_y_axis(const struct qs_plot *plot, struct qs_rect gutter,
                        struct qs_figure (*label)(double))
{
    struct qs_rect line = qs_cut_right(&gutter, 1);
    double top = scaled(plot, plot->high.y), bottom = scaled(plot, plot->low.y);
    int intervals = MAX((gutter.height - 1) / 4, 1);

    qs_canvas_fill(plot->canvas, line, U'│', QS_FAINT);
    for (int i = 0; i <= intervals && !is_empty(plot); i++) {
        double y = top + (bottom - top) * i / intervals;
        struct qs_point tick = {plot->low.x, plot->logarithmic ? exp(y) : y};
        struct qs_pen pen = qs_pen_at(plot->canvas, gutter);

        pen.y = dot_of(plot, tick).y / 4;
        qs_write_right(&pen, QS_FAINT, label(tick.y).text);
        qs_canvas_put(plot->canvas, line.x, pen.y, U'┤', QS_FAINT);
    }
}

void qs_plot_axes(struct qs_plot *plot, struct qs_rect area, struct qs_figure (*x_label)(double),
                  struct qs_figure (*y_label)(double))
{
    struct qs_rect below = qs_cut_bottom(&area, x_label ? 1 : 0);
    int labels =
        MAX(qs_text_width(y_label(plot->low.y).text), qs_text_width(y_label(plot->high.y).text));
    struct qs_rect gutter = qs_cut_left(&area, labels + 1);

    plot->area = area;
    draw_y_axis(plot, gutter, y_label);
    if (!x_label || is_empty(plot))
        return;
    qs_cut_left(&below, gutter.width);
    struct qs_pen pen = qs_pen_at(plot->canvas, below);

    qs_write(&pen, QS_FAINT, x_label(plot->low.x).text);
    qs_write_right(&pen, QS_FAINT, x_label(plot->high.x).text);
}

static void draw_segment(struct qs_canvas *canvas, struct dot from, struct dot to,
                         enum qs_style style)
{
    int steps = MAX(abs(to.x - from.x), abs(to.y - from.y));

    for (int i = 0; i <= steps; i++) {
        double share = steps ? (double)i / steps : 0;

        qs_canvas_dot(canvas, from.x + (int)lround(share * (to.x - from.x)),
                      from.y + (int)lround(share * (to.y - from.y)), style);
    }
}

void qs_plot_line(const struct qs_plot *plot, const struct qs_point *points, size_t count,
                  enum qs_style style)
{
    for (size_t i = 0; i < count && !is_empty(plot); i++) {
        if (!can_show(plot, points[i]))
            continue;
        size_t from = i > 0 && can_show(plot, points[i - 1]) ? i - 1 : i;

        draw_segment(plot->canvas, dot_of(plot, points[from]), dot_of(plot, points[i]), style);
    }
}

void qs_plot_level(const struct qs_plot *plot, double y, enum qs_style style)
{
    struct qs_point point = {plot->low.x, y};

    if (is_empty(plot) || !can_show(plot, point))
        return;
    struct qs_rect row = {plot->area.x, dot_of(plot, point).y / 4, plot->area.width, 1};

    qs_canvas_fill(plot->canvas, row, U'╌', style);
}

void qs_plot_cursor(const struct qs_plot *plot, double x)
{
    if (is_empty(plot))
        return;
    struct dot dot = dot_of(plot, (struct qs_point){x, plot->low.y});
    struct qs_rect column = {dot.x / 2, plot->area.y, 1, plot->area.height};

    qs_canvas_fill(plot->canvas, column, U'┊', QS_FAINT);
}

void qs_plot_marker(const struct qs_plot *plot, struct qs_point point, gunichar glyph,
                    enum qs_style style)
{
    if (is_empty(plot) || !can_show(plot, point))
        return;
    struct dot dot = dot_of(plot, point);

    qs_canvas_put(plot->canvas, dot.x / 2, dot.y / 4, glyph, style);
}
