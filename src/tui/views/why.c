/* Why? The findings, each with its fix, over the evidence for the selected one. */
#include <math.h>

#include "tui/commands.h"
#include "tui/result.h"
#include "tui/selection.h"
#include "tui/views/panels.h"

constexpr int EVIDENCE_HEIGHT = 9;

static const json_t *selected_finding(struct qs_screen *screen)
{
    return json_array_get(qs_result(screen->frame, "findings"),
                          qs_screen_state(screen)->scroll.cursor);
}

/* The row of the layer that a finding is about, or -1. */
static ptrdiff_t row_of(const struct qs_screen *screen, const json_t *finding)
{
    double number = qs_number_at(finding, "layer");

    return number >= 1 && number <= (double)screen->frame->row_count ? (ptrdiff_t)number - 1 : -1;
}

static void select_its_layer(struct qs_screen *screen)
{
    ptrdiff_t row = row_of(screen, selected_finding(screen));

    if (row >= 0)
        qs_select(screen, (size_t)row);
}

static void apply_fix(struct qs_screen *screen, int)
{
    json_int_t number = (json_int_t)qs_screen_state(screen)->scroll.cursor + 1;

    if (*qs_member_text(selected_finding(screen), "fix"))
        qs_submit(screen, "fix", json_pack("{s:I}", "number", number));
    else
        qs_screen_say(screen, QS_NOTE, "There is no fix to apply here.");
}

static void draw_list(struct qs_screen *screen, const json_t *findings, struct qs_rect area)
{
    const struct qs_column columns[] = {
        {"", .width = 5},
        {"finding", 20, .widest = area.width},
        {},
    };
    struct qs_table table = qs_table_begin(
        screen->canvas, area, columns, &qs_screen_state(screen)->scroll, json_array_size(findings));

    while (qs_table_next(&table)) {
        const json_t *finding = json_array_get(findings, table.row);
        bool alarm = qs_flag_at(finding, "alarm");

        qs_table_text(&table, alarm ? QS_BAD : QS_FAINT, alarm ? "alarm" : "note");
        qs_table_sentence(&table, QS_PLAIN, qs_member_text(finding, "text"));
    }
}

static void draw_finding(struct qs_screen *screen, struct qs_rect area)
{
    const json_t *finding = selected_finding(screen);
    g_autofree char *kind = g_strdelimit(g_strdup(qs_member_text(finding, "kind")), "_", ' ');
    struct qs_box box = qs_box(screen->canvas, area, kind);
    struct qs_pen pen = qs_pen_at(screen->canvas, qs_inset(box.inside, 1, 0));

    qs_write_paragraph(&pen, QS_PLAIN, qs_member_text(finding, "text"));
    if (*qs_member_text(finding, "fix")) {
        qs_write(&pen, QS_ACCENT, "f ");
        qs_write_paragraph(&pen, QS_GOOD, qs_member_text(finding, "fix"));
    }
    qs_note_if_stale(screen, &box);
}

static void draw_evidence(const struct qs_screen *screen, struct qs_rect area)
{
    struct qs_box box = qs_box(screen->canvas, qs_cut_left(&area, area.width * 9 / 20), "input");

    qs_draw_input(screen, &box, 0);
    qs_draw_error_split(screen, area);
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    if (qs_draw_if_no_layers(screen, area))
        return;
    if (area.height >= 2 * EVIDENCE_HEIGHT)
        draw_evidence(screen, qs_cut_bottom(&area, MAX(EVIDENCE_HEIGHT, area.height / 3)));
    const json_t *findings = qs_result_or_advice(screen, area);

    if (json_array_size(findings) > 0) {
        struct qs_rect detail = qs_cut_bottom(&area, 6);

        draw_list(screen, findings, area);
        draw_finding(screen, detail);
    } else if (findings) {
        bool stale = qs_result_is_stale(screen->frame, "findings");

        qs_write_centred(screen->canvas, area, stale ? QS_FAINT : QS_GOOD,
                         stale ? "No findings before the last change."
                               : "No findings: none of the known faults is present.");
    }
}

static const struct qs_binding bindings[] = {
    {{'f', QS_KEY_ENTER}, {}, "apply fix", "Apply the selected finding's fix", apply_fix},
    {},
};

const struct qs_view qs_view_why = {
    .name = "Why",
    .help = "Why? Known faults found in this model, each with a fix",
    .key = '5',
    .draw = draw,
    .hints = "fju",
    .bindings = bindings,
    .command = "findings",
    .refreshes = true,
    .settle = select_its_layer,
};
