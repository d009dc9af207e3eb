/* Boxes, bars, histograms and line plots. */
#pragma once

#include "tui/draw/figure.h"
#include "tui/draw/text.h"

/* A frame, with pens on its upper and lower edge. */
struct qs_box {
    struct qs_rect inside;
    struct qs_pen top, bottom;
};

struct qs_box qs_box(struct qs_canvas *canvas, struct qs_rect area, const char *title);
/* Text at the right end of an edge, if there is room. */
void qs_box_note(struct qs_pen *edge, enum qs_style style, const char *format, ...)
    G_GNUC_PRINTF(3, 4);

/* A line `width` cells long, of which a share from 0 to 1 is thick. */
void qs_bar(struct qs_pen *pen, enum qs_style style, double share, int width);

/* Upright bars over an axis from `low` to `high`. */
struct qs_bars {
    struct qs_canvas *canvas;
    struct qs_rect area;
    double low, high;
    bool logarithmic; /* in height; the values must then be counts */
};

/* Spreads the values evenly over the axis. Where several share a column the largest is shown. */
void qs_bars_draw(const struct qs_bars *bars, const double *values, size_t count);
/* The column of a place on the axis; outside the area if the place is beyond the axis. */
int qs_bars_column(const struct qs_bars *bars, double place);
/* Shows the bars beyond two places as clipped. */
void qs_bars_clip(const struct qs_bars *bars, double low, double high);
/* An upright line, '│' or '┊', with its label (or nullptr) on the highest row that has room beside
 * it.
 */
void qs_bars_mark(const struct qs_bars *bars, double place, gunichar line, enum qs_style style,
                  const char *label);

struct qs_point {
    double x, y; /* a point whose y is not finite is left out */
};

/* Start with qs_plot_new, widen with qs_plot_include, place with qs_plot_axes, then draw. */
struct qs_plot {
    struct qs_canvas *canvas;
    struct qs_rect area;
    struct qs_point low, high;
    bool logarithmic; /* in y */
};

struct qs_plot qs_plot_new(struct qs_canvas *canvas, bool logarithmic);
void qs_plot_include(struct qs_plot *plot, const struct qs_point *points, size_t count);
/* Without `x_label` no row is spent on the x axis. */
void qs_plot_axes(struct qs_plot *plot, struct qs_rect area, struct qs_figure (*x_label)(double),
                  struct qs_figure (*y_label)(double));
void qs_plot_line(const struct qs_plot *plot, const struct qs_point *points, size_t count,
                  enum qs_style style);
/* These two are rules across the plot. Draw them before the lines. */
void qs_plot_level(const struct qs_plot *plot, double y, enum qs_style style);
void qs_plot_cursor(const struct qs_plot *plot, double x);
void qs_plot_marker(const struct qs_plot *plot, struct qs_point point, gunichar glyph,
                    enum qs_style style);
