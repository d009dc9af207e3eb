/* Where does the error arise? Layers ranked by their effect on the output. */
#include <math.h>

#include "tui/result.h"
#include "tui/selection.h"
#include "tui/views/panels.h"

static double figure_of(const struct qs_screen *screen, size_t row, const char *key)
{
    return qs_number_at(qs_result_layer(screen->frame, "sensitivity", row), key);
}

/* Accumulated error would blame the layers after the guilty one. */
static double rank_by_effect(const struct qs_screen *screen, size_t row)
{
    return figure_of(screen, row, "only_db");
}

/* A layer without error has no place on a scale of decibels. */
static struct qs_point point_at(size_t row, double decibels)
{
    return (struct qs_point){(double)row + 1, decibels < QS_MAX_DB ? decibels : NAN};
}

static void draw_depth(const struct qs_screen *screen, struct qs_rect area)
{
    size_t count = screen->frame->row_count;
    struct qs_box box = qs_box(screen->canvas, area, "SQNR by depth");
    struct qs_plot plot = qs_plot_new(screen->canvas, false);
    g_autofree struct qs_point *accumulated = g_new(struct qs_point, count);
    g_autofree struct qs_point *effect = g_new(struct qs_point, count);

    for (size_t row = 0; row < count; row++) {
        accumulated[row] = point_at(row, qs_row_accuracy(screen->frame, row).sqnr_db);
        effect[row] = point_at(row, rank_by_effect(screen, row));
    }
    qs_plot_include(&plot, accumulated, count);
    qs_plot_include(&plot, effect, count);
    qs_plot_axes(&plot, box.inside, box.inside.height > 8 ? qs_figure : nullptr, qs_figure_db);
    qs_plot_cursor(&plot, (double)screen->layer + 1);
    qs_plot_line(&plot, accumulated, count, QS_DATA);
    for (size_t row = 0; row < count; row++)
        qs_plot_marker(&plot, effect[row], U'•', QS_OTHER);
    qs_plot_marker(&plot, effect[screen->layer], U'◆', QS_ACCENT);
    qs_write(&box.bottom, QS_DATA, " ⠤⠤ accumulated at the layer ");
    qs_write(&box.bottom, QS_OTHER, " • output, with only that layer quantized ");
    qs_note_if_stale(screen, &box);
}

static double noise_of(double decibels)
{
    return decibels < QS_MAX_DB ? pow(10, -decibels / 10) : 0;
}

static void draw_row(struct qs_table *table, const struct qs_screen *screen, size_t index,
                     double total_noise)
{
    const struct qs_row *row = &screen->frame->rows[index];
    double all = qs_number_at(qs_result(screen->frame, "sensitivity"), "sqnr_db");
    double noise = noise_of(rank_by_effect(screen, index));
    double without = figure_of(screen, index, "except_db");
    struct qs_figure gain =
        without < QS_MAX_DB ? qs_figure_gain(all, without) : qs_figure_db(without);

    qs_table_layer(table, screen, index);
    qs_table_text(table, QS_PLAIN, row->has_weights ? qs_figure_bits(row->weight_bits).text : "");
    qs_table_text(table, QS_PLAIN, qs_figure_bits(row->activation_bits).text);
    struct qs_pen pen = qs_table_cell(table);

    qs_print(&pen, QS_PLAIN, "%3.0f%% ", noise > 0 ? 100 * noise / total_noise : 0);
    qs_bar(&pen, QS_OTHER, noise / noise_of(rank_by_effect(screen, screen->order[0])),
           qs_pen_room(&pen));
    qs_table_db(table, rank_by_effect(screen, index));
    qs_table_text(table, QS_PLAIN, gain.text);
    qs_table_db(table, figure_of(screen, index, "alone_db"));
    qs_table_db(table, figure_of(screen, index, "accumulated_db"));
    qs_table_text(table, QS_PLAIN, qs_figure_bytes((double)row->bytes).text);
    qs_table_text(table, QS_PLAIN, qs_figure_count((double)row->macs).text);
}

static void draw_ranking(struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_column columns[] = {
        qs_number_column(screen->frame),
        qs_name_column(screen->frame),
        {"W", 2, .right = true},
        {"A", 2, .right = true},
        {"blame", .width = area.width >= 110 ? 26 : 11},
        {"only it", 7, .right = true},
        {"~if float", 9, .right = true},
        {"alone", 5, .rank = 1, .right = true},
        {"accum", 5, .rank = 3, .right = true},
        {"size", 7, .rank = 2, .right = true},
        {"MACs", 5, .rank = 4, .right = true},
        {},
    };
    size_t count = screen->frame->row_count;
    struct qs_table table =
        qs_table_begin(screen->canvas, area, columns, &qs_screen_state(screen)->scroll, count);
    double total_noise = 0;

    for (size_t row = 0; row < count; row++)
        total_noise += noise_of(rank_by_effect(screen, row));
    while (qs_table_next(&table))
        draw_row(&table, screen, screen->order[table.row], total_noise);
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    if (qs_draw_if_no_layers(screen, area))
        return;
    draw_depth(screen, qs_cut_top(&area, area.height * 9 / 20));
    if (qs_result_or_advice(screen, area))
        draw_ranking(screen, area);
}

/* The first ranking is read from its top; later ones leave the cursor on the layer being worked on.
 */
static void start_at_the_top(struct qs_screen *screen)
{
    struct qs_view_state *state = qs_screen_state(screen);

    if (state->has_result || !qs_result(screen->frame, "sensitivity"))
        return;
    state->has_result = true;
    qs_arrange(screen);
    qs_select(screen, screen->order[0]);
}

const struct qs_view qs_view_where = {
    .name = "Where",
    .help = "Where does the error arise? Layers ranked by their effect on the output",
    .key = '4',
    .draw = draw,
    .hints = "j+>smu",
    .command = "sensitivity",
    .refreshes = true,
    .rank = rank_by_effect,
    .settle = start_at_the_top,
};
