/* The error curve of a layer's fit, live or stepped through afterwards. */
#include <math.h>

#include "tui/commands.h"
#include "tui/result.h"
#include "tui/views/panels.h"

constexpr int REPLAY_MICROSECONDS = 4000000;

/* nullptr unless there is a point to show. */
static const struct qs_trace *shown_trace(const struct qs_screen *screen)
{
    const struct qs_frame *frame = screen->frame;
    const struct qs_trace *trace = frame->row_count ? frame->rows[screen->layer].trace : nullptr;

    if (frame->fitting && frame->progress.layer == (int)screen->layer)
        trace = frame->fitting;
    return trace && trace->count > 0 ? trace : nullptr;
}

static size_t shown_point(const struct qs_screen *screen, const struct qs_trace *trace)
{
    return screen->trace_point < 0 ? trace->count - 1
                                   : MIN((size_t)screen->trace_point, trace->count - 1);
}

static void go_to_point(struct qs_screen *screen, const struct qs_trace *trace, int step)
{
    screen->trace_point = step >= (int)trace->count - 1 ? -1 : MAX(step, 0);
}

void qs_step_trace(struct qs_screen *screen, int direction)
{
    const struct qs_trace *trace = shown_trace(screen);

    screen->replay_start = 0;
    if (trace)
        go_to_point(screen, trace, (int)shown_point(screen, trace) + direction);
}

void qs_pick_point(struct qs_screen *screen, double share)
{
    const struct qs_trace *trace = shown_trace(screen);
    size_t step = 0;

    screen->replay_start = 0;
    if (!trace)
        return;
    while (step < trace->count && trace->points[step].iteration < share * trace->iterations)
        step++;
    go_to_point(screen, trace, (int)step);
}

void qs_toggle_replay(struct qs_screen *screen, int)
{
    screen->replay_start = screen->replay_start ? 0 : screen->now;
}

void qs_advance_replay(struct qs_screen *screen)
{
    const struct qs_trace *trace = shown_trace(screen);

    if (screen->replay_start && trace) {
        double share = (double)(screen->now - screen->replay_start) / REPLAY_MICROSECONDS;

        go_to_point(screen, trace, (int)(fmin(share, 1) * (double)trace->count));
    }
    if (!trace || screen->trace_point < 0)
        screen->replay_start = 0;
}

static const char *rounding_name(const struct qs_row *row)
{
    return qs_roundings[(size_t)row->settings.value[QS_ROUNDING]].name;
}

static void draw_invitation(const struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_frame *frame = screen->frame;
    double nearest = qs_number_at(qs_result(frame, "baseline"), "sqnr_db");
    g_autofree char *press = g_strdup_printf("Press %c to fit with %s", qs_command_key("quantize"),
                                             rounding_name(&frame->rows[screen->layer]));

    if (!isnan(nearest) && !frame->metrics && !qs_result_is_stale(frame, "baseline")) {
        g_autofree char *text =
            g_strdup_printf("Nearest rounding gives %s dB.", qs_figure_db(nearest).text);

        qs_cut_top(&area, (area.height - 2) / 2);
        qs_write_centred(screen->canvas, qs_cut_top(&area, 1), QS_PLAIN, text);
        area.height = MIN(area.height, 1);
    }
    qs_write_centred(screen->canvas, area, QS_ACCENT, press);
}

static void draw_no_curve(const struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_row *row = &screen->frame->rows[screen->layer];
    g_autofree char *text = nullptr;

    if (!row->fresh && !screen->fit.ticket && screen->frame->samples > 0) {
        draw_invitation(screen, area);
        return;
    }
    if (!row->fresh)
        text = g_strdup("not fitted yet");
    else if (!row->has_weights || row->weight_bits == QS_FLOAT_BITS)
        text = g_strdup("no weights are rounded here");
    else if (row->trace && row->trace->nearest.known && row->trace->accuracy.known)
        text = g_strdup_printf("%s, without iterations\nnearest %s → %s", rounding_name(row),
                               qs_figure_error(row->trace->nearest.cosine_error).text,
                               qs_figure_error(row->trace->accuracy.cosine_error).text);
    else
        text = g_strdup_printf("%s, without iterations", rounding_name(row));
    qs_write_centred(screen->canvas, area, QS_FAINT, text);
}

static bool is_finished(const struct qs_screen *screen, const struct qs_trace *trace)
{
    return trace != screen->frame->fitting && trace->accuracy.known;
}

static void plot_trace(struct qs_screen *screen, const struct qs_trace *trace, struct qs_rect area)
{
    struct qs_plot plot = qs_plot_new(screen->canvas, true);
    double nearest = trace->nearest.known ? trace->nearest.cosine_error : NAN;
    struct qs_point ends[] = {{0, nearest}, {trace->iterations, nearest}}, points[QS_MAX_TRACE + 1];
    size_t step = shown_point(screen, trace);
    size_t count = trace->count;

    for (size_t i = 0; i < trace->count; i++)
        points[i] = (struct qs_point){trace->points[i].iteration, trace->points[i].cosine_error};
    /* Polishing goes on from where the iterations end. */
    if (is_finished(screen, trace))
        points[count++] = (struct qs_point){trace->iterations, trace->accuracy.cosine_error};
    qs_plot_include(&plot, ends, 2);
    qs_plot_include(&plot, points, count);
    qs_plot_axes(&plot, area, area.height > 8 ? qs_figure : nullptr, qs_figure_error);
    if (screen->trace_point >= 0)
        qs_plot_cursor(&plot, points[step].x);
    qs_plot_level(&plot, nearest, QS_OTHER);
    qs_plot_line(&plot, points + step, count - step, QS_FAINT);
    qs_plot_line(&plot, points, screen->trace_point < 0 ? count : step + 1, QS_GOOD);
    qs_canvas_add_hotspot(screen->canvas, plot.area, QS_KEY_PICK_PLACE, 0);
}

void qs_draw_curve(struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_trace *trace = shown_trace(screen);
    struct qs_box box = screen->view == &qs_view_fit
                            ? qs_layer_box(screen, area, "cosine error", screen->layer)
                            : qs_box(screen->canvas, area, "cosine error");

    if (!trace) {
        draw_no_curve(screen, box.inside);
        return;
    }
    const struct qs_trace_point *point = &trace->points[shown_point(screen, trace)];
    bool final = screen->trace_point < 0 && is_finished(screen, trace);

    plot_trace(screen, trace, box.inside);
    if (point->beta > 0 && !final)
        qs_print(&box.top, QS_FAINT, "β %.1f ", point->beta);
    qs_box_note(&box.top, QS_GOOD, "%s %s", final ? "final" : "now",
                qs_figure_error(final ? trace->accuracy.cosine_error : point->cosine_error).text);
    qs_print(&box.bottom, QS_PLAIN, " iteration %d/%d ", point->iteration, trace->iterations);
    if (trace->nearest.known)
        qs_box_note(&box.bottom, QS_OTHER, "╌ nearest %s",
                    qs_figure_error(trace->nearest.cosine_error).text);
}

void qs_draw_soft_rounding(const struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_trace *trace = shown_trace(screen);
    struct qs_box box = qs_box(screen->canvas, area, "soft rounding");
    struct qs_bars bars = {screen->canvas, box.inside, 0, 1, false};
    double shares[QS_SOFT_BINS];

    if (!trace) {
        qs_write_centred(screen->canvas, box.inside, QS_FAINT, "each weight leaning down or up");
        return;
    }
    const struct qs_trace_point *point = &trace->points[shown_point(screen, trace)];

    /* The root keeps the last undecided weights in sight beside the two tall ends. */
    for (size_t i = 0; i < QS_SOFT_BINS; i++)
        shares[i] = sqrtf(point->soft[i]);
    qs_bars_draw(&bars, shares, QS_SOFT_BINS);
    qs_box_note(&box.top, QS_FAINT, "flipped %.0f%%", 100 * point->flipped);
    qs_write(&box.bottom, QS_FAINT, " down ");
    box.bottom.x += MAX(box.inside.width / 2 - 13, 0);
    qs_print(&box.bottom, QS_PLAIN, " undecided %.0f%% ", 100 * point->undecided);
    qs_box_note(&box.bottom, QS_FAINT, "up");
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    if (qs_draw_if_no_layers(screen, area))
        return;
    struct qs_rect below = qs_cut_bottom(&area, area.height * 2 / 5);

    qs_draw_curve(screen, area);
    qs_draw_soft_rounding(screen, qs_cut_left(&below, below.width / 2));
    qs_draw_weights(screen, below);
}

static const struct qs_binding bindings[] = {
    QS_TRACE_BINDINGS,
    {},
};

const struct qs_view qs_view_fit = {
    .name = "Fit",
    .help = "How a layer's rounding was learned, iteration by iteration",
    .key = '7',
    .draw = draw,
    .hints = "lpja+u",
    .bindings = bindings,
    .rank = qs_rank_as_sorted,
    .settle = qs_advance_replay,
    .pick = qs_pick_point,
};
