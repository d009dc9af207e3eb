/* The present work against a snapshot. */
#include <math.h>

#include "tui/result.h"
#include "tui/views/panels.h"

/* Figures come in pairs, one for each side. */
static double side(const json_t *object, const char *key, size_t which)
{
    return qs_as_number(json_array_get(json_object_get(object, key), which));
}

static char *describe_changes(const json_t *layer)
{
    GString *text = g_string_new(nullptr);

    qs_each_member (json_object_get(layer, "changes"), setting, pair) {
        g_autofree char *before = qs_value_text(json_array_get(pair, 0));
        g_autofree char *after = qs_value_text(json_array_get(pair, 1));

        g_string_append_printf(text, "%s%s %s→%s", text->len ? ", " : "", setting, before, after);
    }
    return g_string_free(text, false);
}

static enum qs_style style_of_gain(double gain)
{
    return gain >= 0.05 ? QS_GOOD : gain <= -0.05 ? QS_POOR : QS_FAINT;
}

static void draw_layer(struct qs_table *table, const json_t *layer)
{
    double before = side(layer, "sqnr_db", 0), after = side(layer, "sqnr_db", 1);
    double codes = qs_number_at(layer, "codes_changed");
    g_autofree char *changes = describe_changes(layer);

    qs_table_text(table, QS_FAINT, qs_figure(qs_number_at(layer, "index")).text);
    qs_table_text(table, QS_PLAIN, qs_member_text(layer, "name"));
    qs_table_db(table, before);
    qs_table_db(table, after);
    qs_table_text(table, style_of_gain(after - before), qs_figure_gain(before, after).text);
    qs_table_text(table, codes > 0 ? QS_PLAIN : QS_FAINT, qs_figure_share(codes).text);
    qs_table_sentence(table, QS_ACCENT, changes);
}

static void draw_totals(const struct qs_screen *screen, const json_t *result, struct qs_rect area)
{
    struct qs_box box = qs_box(screen->canvas, area, "the snapshot → now");
    struct qs_pen pen = qs_pen_at(screen->canvas, qs_inset(box.inside, 1, 0));
    double before = side(result, "sqnr_db", 0), after = side(result, "sqnr_db", 1);

    if (!isnan(after - before))
        qs_print(&pen, style_of_gain(after - before), "output %s → %s dB   ",
                 qs_figure_db(before).text, qs_figure_db(after).text);
    qs_print(&pen, QS_PLAIN, "size %s → %s   ", qs_figure_bytes(side(result, "bytes", 0)).text,
             qs_figure_bytes(side(result, "bytes", 1)).text);
    if (qs_flag_at(result, "identical"))
        qs_write(&pen, QS_GOOD, "identical");
    qs_note_if_stale(screen, &box);
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    const json_t *result = qs_result_or_advice(screen, area);
    const json_t *layers = json_object_get(result, "layers");
    struct qs_column name = qs_name_column(screen->frame);
    const struct qs_column columns[] = {
        qs_number_column(screen->frame),
        {"layer", name.width, .widest = MIN(name.widest, area.width / 4)},
        {"dB", 5, .right = true},
        {"now", 5, .right = true},
        {"gain", 5, .right = true},
        {"codes", 6, .right = true},
        {"settings that differ", 10, area.width, .rank = 1},
        {},
    };

    if (!result)
        return;
    draw_totals(screen, result, qs_cut_top(&area, 3));
    struct qs_table table = qs_table_begin(
        screen->canvas, area, columns, &qs_screen_state(screen)->scroll, json_array_size(layers));

    while (qs_table_next(&table))
        draw_layer(&table, json_array_get(layers, table.row));
}

const struct qs_view qs_view_compare = {
    .name = "Diff",
    .help = "Compare the present work with a saved snapshot, layer by layer",
    .key = '0',
    .draw = draw,
    .hints = "Cjw",
    .command = "compare",
};
