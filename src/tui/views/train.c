/* Quantization-aware training: its curves, over the selected layer's histograms. */
#include <math.h>

#include "tui/result.h"
#include "tui/views/panels.h"

struct history {
    struct qs_point *losses, *errors;
    size_t count;
    double steps, start_db, best_db;
    double step; /* reached */
};

static struct history new_history(size_t count, double steps, double start_db, double best_db)
{
    return (struct history){g_new(struct qs_point, count + 1),
                            g_new(struct qs_point, count + 1),
                            count,
                            steps,
                            start_db,
                            best_db,
                            0};
}

static struct history history_so_far(const struct qs_training_history *live)
{
    struct history history =
        new_history(live->count, (double)live->steps, live->count ? live->points[0].sqnr_db : NAN,
                    live->count ? live->points[live->best].sqnr_db : NAN);

    for (size_t i = 0; i < live->count; i++) {
        const struct qs_training_point *point = &live->points[i];

        history.losses[i] = (struct qs_point){(double)point->step, point->loss};
        history.errors[i] = (struct qs_point){(double)point->step, point->cosine_error};
    }
    history.step = (double)live->step;
    return history;
}

static struct history finished_history(const json_t *result)
{
    const json_t *curve = json_object_get(result, "curve");
    struct history history =
        new_history(json_array_size(curve), qs_number_at(result, "steps"),
                    qs_number_at(result, "start_db"), qs_number_at(result, "best_db"));

    qs_each_item (curve, i, point) {
        double step = qs_number_at(point, "step");

        history.losses[i] = (struct qs_point){step, qs_number_at(point, "loss")};
        history.step = step;
        history.errors[i] = (struct qs_point){step, qs_number_at(point, "cosine_error")};
    }
    return history;
}

static void plot_curve(struct qs_box *box, const struct history *history,
                       const struct qs_point *points, enum qs_style style)
{
    struct qs_plot plot = qs_plot_new(box->top.canvas, true);
    struct qs_point ends[] = {{0, NAN}, {history->steps, NAN}};

    qs_plot_include(&plot, ends, 2);
    qs_plot_include(&plot, points, history->count);
    qs_plot_axes(&plot, box->inside, qs_figure, qs_figure_error);
    qs_plot_line(&plot, points, history->count, style);
    if (history->count > 0)
        qs_box_note(&box->top, style, "%s", qs_figure_error(points[history->count - 1].y).text);
}

static void draw_history(const struct qs_screen *screen, struct history history,
                         struct qs_rect area)
{
    struct qs_box loss =
        qs_box(screen->canvas, qs_cut_left(&area, area.width / 2), "training loss");
    struct qs_box error = qs_box(screen->canvas, area, "held-out cosine error");

    plot_curve(&loss, &history, history.losses, QS_DATA);
    plot_curve(&error, &history, history.errors, QS_GOOD);
    qs_print(&loss.bottom, QS_PLAIN, " step %.0f/%.0f ", history.step, history.steps);
    qs_print(&error.bottom, QS_PLAIN, " from %s dB, best %s dB ",
             qs_figure_db(history.start_db).text, qs_figure_db(history.best_db).text);
    g_free(history.losses);
    g_free(history.errors);
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_frame *frame = screen->frame;

    if (qs_draw_if_no_layers(screen, area))
        return;
    qs_draw_histograms(screen, qs_cut_bottom(&area, area.height * 2 / 5));
    if (frame->history)
        draw_history(screen, history_so_far(frame->history), area);
    else if (qs_result_or_advice(screen, area))
        draw_history(screen, finished_history(qs_result(frame, "train")), area);
}

const struct qs_view qs_view_train = {
    .name = "Train",
    .help = "Quantization-aware training, starting from the present fit",
    .key = 'Y',
    .draw = draw,
    .hints = "Tjw\033",
    .command = "train",
    .rank = qs_rank_as_sorted,
};
