/* The search's front of size against error. */
#include <math.h>

#include "tui/result.h"
#include "tui/views/panels.h"

static struct qs_point point_of(const json_t *entry)
{
    double decibels = qs_number_at(entry, "sqnr_db");

    return (struct qs_point){qs_number_at(entry, "bytes"), decibels < QS_MAX_DB ? decibels : NAN};
}

/* Gives the points of a list, to be freed, and makes room for those up to a size. */
static struct qs_point *include_points(struct qs_plot *plot, const json_t *list, double most_bytes)
{
    struct qs_point *points = g_new(struct qs_point, json_array_size(list) + 1);

    for (size_t i = 0; i < json_array_size(list); i++) {
        points[i] = point_of(json_array_get(list, i));
        if (points[i].x > most_bytes)
            points[i].y = NAN;
        qs_plot_include(plot, &points[i], !isnan(points[i].y));
    }
    return points;
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    const json_t *result = qs_result_or_advice(screen, area);

    if (!result)
        return;
    const json_t *front = json_object_get(result, "front");
    const json_t *uniform = json_object_get(result, "uniform");
    bool met = qs_flag_at(result, "met");
    struct qs_pen pen = qs_pen_at(screen->canvas, qs_inset(qs_cut_bottom(&area, 3), 1, 0));
    struct qs_box box = qs_box(screen->canvas, area, "output SQNR against size");
    struct qs_plot plot = qs_plot_new(screen->canvas, false);
    struct qs_point chosen = point_of(result);
    g_autofree struct qs_point *even = include_points(&plot, uniform, INFINITY);

    qs_plot_include(&plot, &chosen, 1);
    /* The front runs on to the float model, which would squeeze all that matters into a corner. */
    g_autofree struct qs_point *mixed = include_points(&plot, front, 1.2 * plot.high.x);
    qs_plot_axes(&plot, box.inside, qs_figure_bytes, qs_figure_db);
    qs_plot_line(&plot, mixed, json_array_size(front), QS_DATA);
    for (size_t i = 0; i < json_array_size(uniform); i++) {
        double bits = qs_number_at(json_array_get(uniform, i), "bits");

        qs_plot_marker(&plot, even[i], bits >= 1 && bits <= 9 ? '0' + (gunichar)bits : U'○',
                       QS_OTHER);
    }
    qs_plot_marker(&plot, chosen, U'◆', met ? QS_GOOD : QS_BAD);
    qs_write(&box.bottom, QS_DATA, " ⠤⠤ best mix of widths ");
    qs_write(&box.bottom, QS_OTHER, " 4 one width for all ");
    qs_write(&box.bottom, met ? QS_GOOD : QS_BAD, met ? " ◆ chosen " : " ◆ nearest ");
    qs_write_paragraph(&pen, met ? QS_GOOD : QS_BAD, qs_member_text(result, "text"));
    if (met)
        qs_write(&pen, QS_FAINT, ":write_policy(\"FILE.lua\") keeps the widths as a policy.");
}

const struct qs_view qs_view_search = {
    .name = "Search",
    .help = "Mixed precision: each layer's width, for a least SQNR or a largest size",
    .key = '9',
    .draw = draw,
    .hints = "Muw:",
    .command = "search",
};
