#include "tui/chrome.h"

#include <math.h>

#include "tui/draw/figure.h"
#include "tui/result.h"
#include "tui/selection.h"

constexpr int SMALLEST_WIDTH = 40;
constexpr int SMALLEST_HEIGHT = 10;
constexpr int NARROW_WIDTH = 64;
constexpr int ROOMY_WIDTH = 104;

/* The right of the title line; each figure is empty if it is not known. */
struct summary {
    char *sqnr, *rest;
    enum qs_style style;
};

static struct summary summarise(const struct qs_frame *frame, int width)
{
    bool roomy = width >= ROOMY_WIDTH;
    const json_t *baseline = qs_result(frame, "baseline");
    const struct qs_metrics *metrics = frame->metrics;
    double sqnr = metrics ? metrics->output.sqnr_db : qs_number_at(baseline, "sqnr_db");
    double agreement =
        metrics ? metrics->values[QS_AGREEMENT] : qs_number_at(baseline, "agreement");
    double top1 = metrics ? metrics->values[QS_TOP1] : qs_number_at(baseline, "top1");
    bool stale = metrics ? frame->metrics_stale : qs_result_is_stale(frame, "baseline");
    enum qs_style style =
        metrics && qs_style_of_db(sqnr) == QS_PLAIN ? QS_GOOD : qs_style_of_db(sqnr);
    GString *rest = g_string_new(nullptr);

    if (metrics && metrics->worst_db < sqnr - 1)
        g_string_append_printf(rest, "  worst part %s", qs_figure_db(metrics->worst_db).text);
    if (!isnan(agreement))
        g_string_append_printf(rest, "  agree %s", qs_figure_share(agreement).text);
    if (!isnan(top1) && roomy)
        g_string_append_printf(rest, "  top-1 %s", qs_figure_share(top1).text);
    if (frame->bytes > 0 && width >= NARROW_WIDTH)
        g_string_append_printf(rest, "  %s (%.1f×%s)", qs_figure_bytes((double)frame->bytes).text,
                               (double)frame->float_bytes / (double)frame->bytes,
                               roomy ? " smaller" : "");
    return (struct summary){isnan(sqnr) ? g_strdup("")
                                        : g_strdup_printf("%s %s%s", metrics ? "output" : "nearest",
                                                          qs_figure_db(sqnr).text,
                                                          sqnr < QS_MAX_DB ? " dB" : ""),
                            g_string_free(rest, false), stale ? QS_FAINT : style};
}

static void write_detail(struct qs_pen *pen, const char *text)
{
    if (qs_text_width(text) + 4 > qs_pen_room(pen))
        return;
    qs_write(pen, QS_FAINT, " · ");
    qs_write(pen, QS_PLAIN, text);
}

static void draw_title(const struct qs_screen *screen, struct qs_rect line)
{
    const struct qs_frame *frame = screen->frame;
    struct summary summary = summarise(frame, line.width);
    int width = qs_text_width(summary.sqnr) + qs_text_width(summary.rest);
    struct qs_pen right =
        qs_pen_at(screen->canvas, qs_cut_right(&line, MIN(width, line.width - 12)));
    struct qs_pen left = qs_pen_at(screen->canvas, line);
    g_autofree char *widths = g_strdup_printf("W%sA%s", qs_figure_bits(frame->weight_bits).text,
                                              qs_figure_bits(frame->activation_bits).text);
    g_autofree char *samples =
        frame->samples ? g_strdup_printf("%zu samples", frame->samples) : g_strdup("no data");

    qs_write(&right, summary.style, summary.sqnr);
    qs_write(&right, summary.style == QS_FAINT ? QS_FAINT : QS_PLAIN, summary.rest);
    qs_write_name(&left, QS_STRONG, frame->model_name, MAX(line.width - 12, 10));
    if (frame->unsaved)
        qs_write(&left, QS_POOR, "*");
    write_detail(&left, widths);
    write_detail(&left, samples);
    write_detail(&left, frame->target);
    g_free(summary.sqnr);
    g_free(summary.rest);
}

static void draw_tabs(const struct qs_screen *screen, struct qs_rect line)
{
    struct qs_pen pen = qs_pen_at(screen->canvas, line);
    bool roomy = line.width >= ROOMY_WIDTH;
    int needed = 0;

    for (size_t i = 0; qs_views[i] && g_ascii_isdigit(qs_views[i]->key); i++)
        needed += qs_text_width(qs_views[i]->name) + 3;
    for (size_t i = 0; qs_views[i]; i++) {
        const struct qs_view *view = qs_views[i];
        struct qs_rect tab = {pen.x, pen.y, 0, 1};

        if (!g_ascii_isdigit(view->key) && qs_pen_room(&pen) < qs_text_width(view->name) + 4)
            break;
        qs_print(&pen, QS_ACCENT, " %c", view->key);
        if (needed <= line.width || view == screen->view)
            qs_print(&pen, QS_FAINT, "%c%s", roomy ? ' ' : ':', view->name);
        qs_write(&pen, QS_PLAIN, roomy ? " " : "");
        tab.width = pen.x - tab.x;
        qs_canvas_add_hotspot(screen->canvas, tab, view->key, 0);
        if (view == screen->view)
            qs_canvas_restyle(screen->canvas,
                              (struct qs_rect){tab.x + !roomy, tab.y, tab.width - !roomy, 1},
                              QS_SELECTED);
    }
}

void qs_screen_draw(struct qs_screen *screen, int width, int height)
{
    struct qs_rect area = qs_canvas_reset(screen->canvas, width, height);

    qs_arrange(screen);
    if (width < SMALLEST_WIDTH || height < SMALLEST_HEIGHT) {
        qs_write_centred(screen->canvas, area, QS_POOR, "The window is too small.");
        if (screen->prompt)
            qs_draw_status(screen, qs_cut_bottom(&area, 1), area);
        return;
    }
    draw_title(screen, qs_inset(qs_cut_top(&area, 1), 1, 0));
    draw_tabs(screen, qs_cut_top(&area, 1));
    struct qs_rect hints = qs_cut_bottom(&area, 1), status = qs_cut_bottom(&area, 1);

    screen->view->draw(screen, area);
    qs_draw_status(screen, status, area);
    qs_draw_hints(screen, qs_inset(hints, 1, 0));
}
