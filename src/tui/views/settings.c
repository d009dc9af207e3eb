/* All of a layer's settings, and what set each. */
#include "tui/commands.h"
#include "tui/result.h"
#include "tui/selection.h"
#include "tui/views/panels.h"

static char *present_value(const struct qs_screen *screen, size_t setting)
{
    return qs_setting_text(&screen->frame->rows[screen->layer].settings, setting);
}

static void accept_value(struct qs_screen *screen, const char *text, json_t *setting)
{
    g_autofree char *word = g_strstrip(g_strdup(text));
    json_t *parsed = json_loads(word, JSON_DECODE_ANY, nullptr);

    qs_submit(screen, "set",
              json_pack("{s:o, s:{s:o}}", "layers", qs_chosen_layers(screen), "settings",
                        qs_setting_table[json_integer_value(setting)].name,
                        parsed ? parsed : json_string(word)));
}

static size_t complete_value(const void *context, const char *, GPtrArray *words)
{
    const struct qs_screen *screen = context;

    qs_add_setting_values(words, (size_t)json_integer_value(screen->prompt->state));
    return 0;
}

static void ask_for_value(struct qs_screen *screen, int)
{
    static const struct qs_prompt_field field = {.accept = accept_value,
                                                 .complete = complete_value};
    size_t setting = qs_screen_state(screen)->scroll.cursor;
    g_autofree char *layers = qs_chosen_name(screen);
    g_autofree char *label = g_strdup_printf("%s of %s: ", qs_setting_table[setting].name, layers);

    qs_prompt(screen, &field, label, "", qs_setting_table[setting].help,
              json_integer((json_int_t)setting));
}

static void cycle_value(struct qs_screen *screen, int direction)
{
    size_t setting = qs_screen_state(screen)->scroll.cursor;
    g_autoptr(GPtrArray) words = g_ptr_array_new_with_free_func(g_free);
    json_auto_t *state = json_integer((json_int_t)setting);
    guint place = 0;

    qs_add_setting_values(words, setting);
    if (words->len < 2 || screen->frame->row_count == 0) {
        ask_for_value(screen, direction);
        return;
    }
    g_autofree char *present = present_value(screen, setting);

    g_ptr_array_find_with_equal_func(words, present, g_str_equal, &place);
    accept_value(screen, words->pdata[(place + (direction > 0 ? 1 : words->len - 1)) % words->len],
                 state);
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_column columns[] = {
        {"setting", .width = 15},
        {"value", .width = 10},
        {"set by", .width = 9},
        {"", 20, area.width, .rank = 1},
        {},
    };
    struct qs_scroll *scroll = &qs_screen_state(screen)->scroll;

    if (qs_draw_if_no_layers(screen, area))
        return;
    const struct qs_row *row = &screen->frame->rows[screen->layer];
    struct qs_box box = qs_layer_box(screen, area, "settings", screen->layer);
    struct qs_pen pen = qs_pen_at(screen->canvas, qs_inset(qs_cut_bottom(&box.inside, 1), 1, 0));
    struct qs_table table =
        qs_table_begin(screen->canvas, box.inside, columns, scroll, QS_SETTING_COUNT);

    while (qs_table_next(&table)) {
        g_autofree char *value = present_value(screen, table.row);
        enum qs_origin origin = row->settings.origin[table.row];

        qs_table_text(&table, QS_PLAIN, qs_setting_table[table.row].name);
        qs_table_text(&table, origin == QS_FROM_DEFAULT ? QS_PLAIN : QS_ACCENT, value);
        qs_table_text(&table, origin == QS_FROM_DEFAULT ? QS_FAINT : QS_PLAIN,
                      qs_origin_names[origin]);
        qs_table_sentence(&table, QS_FAINT, qs_setting_table[table.row].help);
    }
    qs_write(&pen, QS_DATA, qs_setting_table[scroll->cursor].help);
    qs_box_note(&box.bottom, QS_FAINT, "%s · %s weights · %s MACs · %s", row->op,
                qs_figure_count((double)row->params).text, qs_figure_count((double)row->macs).text,
                qs_figure_bytes((double)row->bytes).text);
}

static const struct qs_binding bindings[] = {
    {{QS_KEY_RIGHT, 'l'},
     {QS_KEY_LEFT, 'h'},
     "change",
     "Take the next or previous value",
     cycle_value},
    {{QS_KEY_ENTER}, {}, "type value", "Type a value for the setting", ask_for_value},
    {},
};

const struct qs_view qs_view_settings = {
    .name = "Settings",
    .help = "All of a layer's settings, and what set each",
    .key = '=',
    .draw = draw,
    .hints = "jl\rdu",
    .bindings = bindings,
};
