/* The status line: a prompt, or else what has just happened and what is going on. */
#include <math.h>
#include <string.h>

#include "tui/chrome.h"
#include "tui/commands.h"
#include "tui/draw/chart.h"
#include "tui/result.h"
#include "tui/selection.h"

constexpr int PROGRESS_WIDTH = 18;
constexpr int MOST_CHOICES = 60;
constexpr int SPIN_MICROSECONDS = 75000;

/* Clears the lines that a long text needs, and gives a pen for them. */
static struct qs_pen spill(struct qs_canvas *canvas, struct qs_rect above, int lines)
{
    struct qs_rect area = qs_cut_bottom(&above, MIN(lines + 1, above.height));

    qs_canvas_fill(canvas, area, ' ', QS_PLAIN);
    qs_canvas_fill(canvas, qs_cut_top(&area, 1), U'─', QS_FAINT);
    return qs_pen_at(canvas, qs_inset(area, 1, 0));
}

static void spill_text(const struct qs_screen *screen, struct qs_rect above, enum qs_style style,
                       const char *text, const char *if_cut)
{
    g_auto(GStrv) lines = qs_text_wrap(text, above.width - 2);
    int count = (int)g_strv_length(lines);
    struct qs_pen pen = spill(screen->canvas, above, count);
    struct qs_pen rule =
        qs_pen_at(screen->canvas, (struct qs_rect){0, pen.y - 1, above.width - 1, 1});

    if (count > pen.area.height)
        qs_box_note(&rule, QS_ACCENT, "%s", if_cut);
    qs_write_paragraph(&pen, style, text);
}

static void draw_prompt(const struct qs_screen *screen, struct qs_pen *pen, struct qs_rect above)
{
    const struct qs_prompt *prompt = screen->prompt;

    if (prompt->question) {
        if (screen->note.text->len > 0 && screen->note.severity == QS_FAILURE)
            spill_text(screen, above, QS_BAD, screen->note.text->str, "cut short");
        qs_write(pen, QS_POOR, prompt->label);
        return;
    }
    const GPtrArray *choices = prompt->editor->choices;
    g_autoptr(GString) list = g_string_new(nullptr);

    for (guint i = 0; i < MIN(choices->len, MOST_CHOICES); i++)
        g_string_append_printf(list, "%s  ", (const char *)choices->pdata[i]);
    if (choices->len > MOST_CHOICES)
        g_string_append_printf(list, "and %u more", choices->len - MOST_CHOICES);
    if (list->len > 0)
        spill_text(screen, above, QS_PLAIN, list->str, "type more to narrow it down");
    qs_write_name(pen, QS_ACCENT, prompt->label, qs_pen_room(pen) * 2 / 3);
    qs_editor_draw(prompt->editor, pen);
}

/* One step of a large layer can take seconds, in which nothing else moves. */
static void draw_spinner(const struct qs_screen *screen, struct qs_pen *pen)
{
    const char *glyphs = screen->canvas->ascii ? "|/-\\" : "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏";
    glong turn = screen->now / SPIN_MICROSECONDS % g_utf8_strlen(glyphs, -1);
    g_autofree char *glyph = g_utf8_substring(glyphs, turn, turn + 1);

    qs_print(pen, QS_ACCENT, "%s ", glyph);
}

static void draw_progress(const struct qs_screen *screen, struct qs_pen pen)
{
    const struct qs_frame *frame = screen->frame;
    const char *stage = frame->progress.stage ? frame->progress.stage : "working";
    int seconds = (int)ceil(fmin(frame->seconds_left, 1e6));

    if (!frame->paused)
        draw_spinner(screen, &pen);
    qs_print(&pen, frame->paused ? QS_POOR : QS_PLAIN, "%s ", frame->paused ? "paused" : stage);
    if (!frame->progress.stage) {
        qs_write(&pen, QS_FAINT, "…");
        return;
    }
    qs_bar(&pen, QS_ACCENT, frame->progress.fraction, CLAMP(qs_pen_room(&pen) - 16, 0, 40));
    qs_print(&pen, QS_PLAIN, " %3.0f%%", 100 * frame->progress.fraction);
    if (frame->seconds_left >= 0 && !frame->paused && qs_pen_room(&pen) >= 10)
        qs_print(&pen, QS_FAINT, " %d:%02d left", seconds / 60, seconds % 60);
}

static void write_change(struct qs_pen *pen, const char *before_what,
                         struct qs_screen_outcome before, struct qs_screen_outcome after)
{
    struct qs_figure gain = qs_figure_gain(before.sqnr_db, after.sqnr_db);

    qs_print(pen, QS_PLAIN, "%s %s → %s dB", before_what, qs_figure_db(before.sqnr_db).text,
             qs_figure_db(after.sqnr_db).text);
    if (*gain.text)
        qs_print(pen, *gain.text == '-' ? QS_POOR : QS_GOOD, " (%s)", gain.text);
    if (!isnan(after.agreement))
        qs_print(pen, QS_PLAIN, ", agreement %s → %s", qs_figure_share(before.agreement).text,
                 qs_figure_share(after.agreement).text);
}

static void draw_advice(const struct qs_screen *screen, struct qs_pen *pen)
{
    const struct qs_frame *frame = screen->frame;
    const json_t *baseline = qs_result(frame, "baseline");
    struct qs_screen_outcome nearest = {qs_number_at(baseline, "sqnr_db"),
                                        qs_number_at(baseline, "agreement")};
    size_t marked = qs_marked_count(screen);

    if (marked > 0) {
        qs_print(pen, QS_OTHER, "%zu marked: edits apply to all; esc clears.", marked);
    } else if (frame->samples == 0) {
        qs_write(pen, QS_FAINT, "No data: to fit or measure, open the model with its samples.");
    } else if (!frame->ready) {
        qs_write(pen, QS_PLAIN, "Press ");
        qs_print(pen, QS_ACCENT, "%c", qs_command_key("quantize"));
        qs_write(pen, QS_PLAIN, " to fit the layers that are waiting.");
        if (baseline && !frame->metrics)
            qs_print(pen, QS_FAINT, " Figures are from %zu samples.",
                     qs_size_at(baseline, "samples"));
    } else if (!isnan(screen->earlier.sqnr_db)) {
        write_change(pen, "Last change: output", screen->earlier, screen->latest);
    } else if (qs_baseline_compares(frame) && !isnan(screen->latest.sqnr_db)) {
        write_change(pen, "From nearest rounding:", nearest, screen->latest);
    } else {
        qs_write(pen, QS_FAINT, screen->view->help);
    }
}

void qs_draw_status(struct qs_screen *screen, struct qs_rect line, struct qs_rect above)
{
    const struct qs_note *note = &screen->note;
    struct qs_pen pen = qs_pen_at(screen->canvas, qs_inset(line, 1, 0));
    bool busy = qs_screen_busy(screen) || screen->last_ticket;

    if (screen->prompt) {
        draw_prompt(screen, &pen, above);
        return;
    }
    bool fits = !strchr(note->text->str, '\n') &&
                qs_text_width(note->text->str) <= pen.area.width - (busy ? PROGRESS_WIDTH : 0);

    if (!fits && note->text->len > 0)
        spill_text(screen, above, qs_style_of_severity(note->severity), note->text->str,
                   "v shows it all");
    else if (note->text->len > 0)
        qs_print(&pen, qs_style_of_severity(note->severity), "%s  ", note->text->str);
    if (busy)
        draw_progress(screen, pen);
    else if (pen.x == pen.area.x)
        draw_advice(screen, &pen);
}
