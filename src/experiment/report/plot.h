/* Small SVG plots for the HTML report. Colours and fonts come from the page's style sheet. */
#pragma once

#include <glib.h>

/* Points that are not finite are left out. */
struct qs_series {
    const char *label;
    size_t count;
    const double *x, *y;
    const char *const *names; /* optional: shown when the pointer rests on a point */
    enum {
        QS_LINE,
        QS_DOTTED_LINE, /* with a mark at each point */
        QS_BARS,        /* x is the middle of each of equal bars */
        QS_MARKS,       /* an upright line at each x; no y */
    } style;
};

struct qs_svg_plot {
    const char *x_label, *y_label;
    int width, height;
    bool log_y;
    const struct qs_series *series;
    size_t series_count;
};

/* Appends a figure with its legend; nothing if there is no point to show. */
void qs_plot_draw(GString *out, const struct qs_svg_plot *plot);
/* Appends text, which may be nullptr, so that no browser takes any of it for markup. */
void qs_html_text(GString *out, const char *text);
