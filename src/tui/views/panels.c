#include "tui/views/panels.h"

#include <math.h>

#include "tui/commands.h"
#include "tui/result.h"
#include "tui/selection.h"

struct qs_box qs_layer_box(const struct qs_screen *screen, struct qs_rect area, const char *what,
                           size_t row)
{
    g_autofree char *name =
        qs_text_shorten(screen->frame->rows[row].name, area.width - qs_text_width(what) - 8);
    g_autofree char *title = g_strdup_printf("%s of %s", what, name);

    return qs_box(screen->canvas, area, title);
}

size_t qs_described_row(const struct qs_screen *screen)
{
    return (size_t)MAX(screen->frame->selected, 0);
}

bool qs_draw_if_no_layers(const struct qs_screen *screen, struct qs_rect area)
{
    if (screen->frame->row_count == 0)
        qs_write_centred(screen->canvas, area, QS_FAINT, "This model has no layers to quantize.");
    return screen->frame->row_count == 0;
}

const json_t *qs_result_or_advice(const struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_frame *frame = screen->frame;
    const struct qs_view *view = screen->view;
    const json_t *result = qs_result(frame, view->command);

    if (result)
        return result;
    g_autofree char *press = g_strdup_printf("Press %c to start.", qs_command_key(view->command));
    const char *advice = press;

    if (view->refreshes ? frame->activity || screen->fit.ticket
                        : g_strcmp0(frame->activity, view->command) == 0)
        advice = "Working on it…";
    else if (view->refreshes && frame->samples == 0)
        advice = "This needs samples: open the model with its data.";
    g_autofree char *text = g_strdup_printf("%s\n\n%s", view->help, advice);

    qs_write_centred(screen->canvas, area, QS_PLAIN, text);
    return nullptr;
}

void qs_note_if_stale(const struct qs_screen *screen, struct qs_box *box)
{
    if (qs_result_is_stale(screen->frame, screen->view->command))
        qs_box_note(&box->top, QS_POOR, "before the last change");
}

void qs_table_layer(struct qs_table *table, const struct qs_screen *screen, size_t row)
{
    struct qs_pen pen = qs_table_cell(table);
    bool marked = screen->marked[row];

    qs_print(&pen, marked ? QS_OTHER : QS_FAINT, "%s%*zu", marked ? "●" : " ", pen.area.width - 1,
             row + 1);
    qs_table_text(table,
                  marked                    ? QS_OTHER
                  : qs_matches(screen, row) ? QS_ACCENT
                                            : QS_PLAIN,
                  screen->frame->rows[row].name);
}

void qs_table_db(struct qs_table *table, double decibels)
{
    qs_table_text(table, qs_style_of_db(decibels), qs_figure_db(decibels).text);
}

struct qs_column qs_number_column(const struct qs_frame *frame)
{
    int digits = qs_text_width(qs_figure((double)frame->row_count).text);

    return (struct qs_column){.title = "#", .width = digits + 1, .right = true};
}

struct qs_column qs_name_column(const struct qs_frame *frame)
{
    int longest = 5;

    for (size_t row = 0; row < frame->row_count; row++)
        longest = MAX(longest, qs_text_width(frame->rows[row].name));
    return (struct qs_column){
        .title = "layer", .width = MIN(longest, 10), .widest = MIN(longest, 60)};
}

static struct qs_shown_accuracy shown(const struct qs_accuracy *accuracy, bool current)
{
    return (struct qs_shown_accuracy){accuracy->cosine_error, accuracy->sqnr_db,
                                      accuracy->worst_channel_db, current};
}

struct qs_shown_accuracy qs_row_accuracy(const struct qs_frame *frame, size_t row)
{
    const struct qs_row *layer = &frame->rows[row];
    const struct qs_trace *running = frame->progress.layer == (int)row ? frame->fitting : nullptr;

    if (running && running->accuracy.known)
        return shown(&running->accuracy, true);
    if (layer->accumulated.known && !frame->metrics_stale)
        return shown(&layer->accumulated, true);
    if (layer->fresh && layer->trace && layer->trace->accuracy.known)
        return shown(&layer->trace->accuracy, true);
    if (layer->accumulated.known)
        return shown(&layer->accumulated, false);
    const json_t *nearest = qs_result_layer(frame, "baseline", row);

    return (struct qs_shown_accuracy){qs_number_at(nearest, "cosine_error"),
                                      qs_number_at(nearest, "sqnr_db"),
                                      qs_number_at(nearest, "worst_channel_db"), false};
}
