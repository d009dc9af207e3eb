/* Is the loss real, and does it come from weights or activations? */
#include <math.h>

#include "tui/result.h"
#include "tui/views/panels.h"

constexpr double FULL_BAR_DB = 50.0;
constexpr double CLEAR_LEAD_DB = 3.0;

static const json_t *mode_named(const json_t *modes, const char *name)
{
    qs_each_item (modes, i, mode)
        if (g_str_equal(qs_member_text(mode, "name"), name))
            return mode;
    return nullptr;
}

static void write_conclusion(struct qs_pen *pen, const json_t *modes)
{
    const json_t *both = mode_named(modes, "both");
    double lead = qs_number_at(mode_named(modes, "weights"), "sqnr_db") -
                  qs_number_at(mode_named(modes, "activations"), "sqnr_db");
    double drop = qs_number_at(mode_named(modes, "float"), "top1") - qs_number_at(both, "top1");

    if (fabs(lead) >= CLEAR_LEAD_DB)
        qs_print(pen, QS_STRONG, "Most error comes from the %s. ",
                 lead < 0 ? "weights" : "activations");
    else if (!isnan(lead))
        qs_write(pen, QS_STRONG, "Weights and activations cost alike. ");
    if (drop > qs_number_at(both, "top1_margin"))
        qs_print(pen, QS_POOR, "Top-1 falls by %.1f points.", 100 * drop);
    else if (!isnan(drop))
        qs_write(pen, QS_PLAIN, "Top-1 is within its margin.");
}

static void draw_mode(struct qs_table *table, const json_t *mode)
{
    double sqnr = qs_number_at(mode, "sqnr_db"), margin = qs_number_at(mode, "top1_margin");
    g_autofree char *interval =
        isnan(margin) ? g_strdup("") : g_strdup_printf("±%.1f", 100 * margin);

    qs_table_text(table, QS_PLAIN, qs_member_text(mode, "name"));
    qs_table_db(table, sqnr);
    struct qs_pen pen = qs_table_cell(table);

    if (!isnan(sqnr))
        qs_bar(&pen, QS_DATA, sqnr / FULL_BAR_DB, pen.area.width);
    qs_table_text(table, QS_PLAIN, qs_figure_share(qs_number_at(mode, "agreement")).text);
    qs_table_text(table, QS_PLAIN, qs_figure_share(qs_number_at(mode, "top1")).text);
    qs_table_text(table, QS_FAINT, interval);
    qs_table_text(table, QS_PLAIN, qs_figure_share(qs_number_at(mode, "top5")).text);
    qs_table_text(table, QS_PLAIN, qs_figure(qs_number_at(mode, "score")).text);
}

static void draw_modes(const struct qs_screen *screen, const json_t *result, struct qs_rect area)
{
    const json_t *modes = json_object_get(result, "modes");
    bool scored = !isnan(qs_number_at(json_array_get(modes, 0), "score"));
    const struct qs_column columns[] = {
        {"quantized", .width = 11},
        {"SQNR", 5, .right = true},
        {"", 8, 30, .rank = 1},
        {"agree", 6, .right = true},
        {"top-1", 6, .right = true},
        {"", .width = 5},
        {"top-5", 6, .right = true},
        {"metric", scored ? 8 : 0, .right = true},
        {},
    };
    struct qs_box box = qs_box(screen->canvas, area, "weights or activations?");
    struct qs_pen pen = qs_pen_at(screen->canvas, qs_inset(qs_cut_bottom(&box.inside, 1), 1, 0));
    struct qs_table table =
        qs_table_begin(screen->canvas, box.inside, columns, nullptr, json_array_size(modes));

    while (qs_table_next(&table))
        draw_mode(&table, json_array_get(modes, table.row));
    write_conclusion(&pen, modes);
    qs_note_if_stale(screen, &box);
    qs_box_note(&box.bottom, QS_FAINT, "on %s %s samples",
                qs_figure(qs_number_at(result, "samples")).text,
                qs_flag_at(result, "held_out") ? "held-out" : "calibration");
}

static void draw_worst(struct qs_screen *screen, const json_t *worst, struct qs_rect area)
{
    static const struct qs_column columns[] = {
        {"sample", 7, .right = true},          {"SQNR", 6, .right = true},
        {"label", 6, .right = true},           {"float says", 10, .right = true},
        {"quantized says", 14, .right = true}, {},
    };
    struct qs_box box = qs_box(screen->canvas, area, "the samples that suffer most");
    struct qs_table table =
        qs_table_begin(screen->canvas, box.inside, columns, &qs_screen_state(screen)->scroll,
                       json_array_size(worst));

    while (qs_table_next(&table)) {
        const json_t *sample = json_array_get(worst, table.row);
        double before = qs_number_at(sample, "float_class"), after = qs_number_at(sample, "class");
        g_autofree char *number = g_strdup_printf("%.0f", qs_number_at(sample, "sample"));

        qs_table_text(&table, QS_PLAIN, number);
        qs_table_db(&table, qs_number_at(sample, "sqnr_db"));
        qs_table_text(&table, QS_PLAIN, qs_figure(qs_number_at(sample, "label")).text);
        qs_table_text(&table, QS_PLAIN, qs_figure(before).text);
        qs_table_text(&table, before == after ? QS_PLAIN : QS_POOR, qs_figure(after).text);
    }
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    const json_t *result = qs_result_or_advice(screen, area);

    if (!result)
        return;
    draw_modes(screen, result, qs_cut_top(&area, 9));
    draw_worst(screen, json_object_get(result, "worst"), area);
}

const struct qs_view qs_view_loss = {
    .name = "Loss",
    .help = "Is the loss real? Float against quantized weights, activations and both",
    .key = '3',
    .draw = draw,
    .hints = "j:",
    .command = "breakdown",
    .refreshes = true,
};
