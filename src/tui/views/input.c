/* Is the input right? The samples as the model sees them. */
#include <math.h>

#include "tui/result.h"
#include "tui/views/panels.h"

constexpr int MOST_CHANNELS = 16;

static const char *const sets[] = {"calibration", "evaluation"};

/* One line of the table: a set of samples, or one channel of it. */
struct line {
    const char *input, *set;
    int channel; /* or -1 */
    const json_t *figures;
};

static void add_lines(GArray *lines, const json_t *input)
{
    for (int channel = -1; channel < MOST_CHANNELS; channel++) {
        for (size_t i = 0; i < G_N_ELEMENTS(sets); i++) {
            const json_t *set = json_object_get(input, sets[i]);
            const json_t *channels = json_object_get(set, "channels");
            struct line line = {channel < 0 && i == 0 ? qs_member_text(input, "name") : "", sets[i],
                                channel,
                                channel < 0 ? set : json_array_get(channels, (size_t)channel)};

            if (json_is_object(line.figures) && (channel < 0 || json_array_size(channels) > 1))
                g_array_append_val(lines, line);
        }
    }
}

static void draw_line(struct qs_table *table, const struct line *line)
{
    static const char *const keys[] = {"samples", "min", "max", "mean", "std"};
    double non_finite = qs_number_at(line->figures, "non_finite");

    qs_table_text(table, QS_STRONG, line->input);
    qs_table_text(table, QS_PLAIN, line->channel < 0 ? "all" : qs_figure(line->channel).text);
    qs_table_text(table, line->set == sets[0] ? QS_PLAIN : QS_OTHER, line->set);
    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        qs_table_text(table, QS_PLAIN, qs_figure(qs_number_at(line->figures, keys[i])).text);
    qs_table_text(table, non_finite > 0 ? QS_BAD : QS_PLAIN, qs_figure(non_finite).text);
}

static enum qs_style style_of_verdict(const json_t *result)
{
    if (json_is_false(json_object_get(result, "ok")))
        return QS_BAD;
    return qs_flag_at(result, "checked") ? QS_GOOD : QS_PLAIN;
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_column columns[] = {
        {"input", 6, .widest = MAX(area.width - 74, 6)},
        {"ch", 3, .right = true},
        {"samples of", .width = 11},
        {"count", 5, .rank = 2, .right = true},
        {"min", 8, .right = true},
        {"max", 8, .right = true},
        {"mean", 8, .right = true},
        {"std", 7, .right = true},
        {"NaN", 4, .rank = 1, .right = true},
        {},
    };
    const json_t *result = qs_result_or_advice(screen, area);
    const json_t *inputs = json_object_get(result, "inputs");

    if (!result)
        return;
    g_autoptr(GArray) lines = g_array_new(false, false, sizeof(struct line));
    const char *verdict = qs_member_text(result, "verdict");
    g_auto(GStrv) wrapped = qs_text_wrap(verdict, area.width - 4);
    struct qs_box box = qs_box(screen->canvas, qs_cut_top(&area, (int)g_strv_length(wrapped) + 2),
                               "is the input right?");
    struct qs_pen pen = qs_pen_at(screen->canvas, qs_inset(box.inside, 1, 0));

    qs_write_paragraph(&pen, style_of_verdict(result), verdict);
    qs_box_note(&box.bottom, QS_FAINT, "figures are after preprocessing");
    for (size_t i = 0; i < json_array_size(inputs); i++)
        add_lines(lines, json_array_get(inputs, i));
    struct qs_table table =
        qs_table_begin(screen->canvas, area, columns, &qs_screen_state(screen)->scroll, lines->len);

    while (qs_table_next(&table))
        draw_line(&table, &g_array_index(lines, struct line, table.row));
}

const struct qs_view qs_view_input = {
    .name = "Input",
    .help = "Is the input right? The samples' range and mean, as the model sees them",
    .key = '2',
    .draw = draw,
    .hints = "j:",
    .command = "inputs",
    .refreshes = true,
};
