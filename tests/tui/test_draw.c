/* The cell buffer, the widgets and the line editor. */
#include "support/support.h"

#include <math.h>

#include "base/random.h"
#include "tui/draw/chart.h"
#include "tui/draw/table.h"
#include "tui/editor.h"
#include "tui/event.h"

static struct qs_canvas *canvas;

static struct qs_rect blank(int width, int height)
{
    canvas->ascii = false;
    return qs_canvas_reset(canvas, width, height);
}

#define assert_shows(expected)                                                                     \
    do {                                                                                           \
        g_autofree char *shown = qs_canvas_text(canvas);                                           \
        assert_string_equal(shown, expected);                                                      \
    } while (0)

static void controls_in_names_stay_text(G_GNUC_UNUSED void **state)
{
    struct qs_pen pen = qs_pen_at(canvas, blank(20, 1));

    qs_write(&pen, QS_PLAIN, "a\033[2J\nb\xc2\x9b\xe2\x80\x8f\xff%s");
    assert_shows("a?[2J b???%s\n");
}

static void wide_characters_are_never_halved(G_GNUC_UNUSED void **state)
{
    struct qs_pen pen = qs_pen_at(canvas, blank(6, 1));

    qs_write(&pen, QS_PLAIN, "e\u0301卷积层");
    assert_shows("e\u0301卷积\n");
    qs_canvas_put(canvas, 2, 0, 'x', QS_PLAIN);
    assert_shows("e\u0301 x积\n");
    canvas->ascii = true;
    assert_shows("e x??\n");
}

static void names_are_shortened_in_the_middle(G_GNUC_UNUSED void **state)
{
    static const char *const pieces[] = {"a", "7", ".", "é", "e\u0301", "卷", "\xff", "\n"};
    static const char *const names[][2] = {
        {"classifier.hidden.projection", "classifi…rojection"},
        {"encoder.layer.11.output", "encoder.…11.output"},
        {"encoder.layer.11.output.dense", "en…11.output.dense"},
        {"encoder.layer.11.attention.self.query", "…11.a…n.self.query"},
    };
    uint64_t seed = 1;

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        g_autofree char *name = qs_text_shorten(names[i][0], 18);

        assert_string_equal(name, names[i][1]);
    }
    for (int round = 0; round < 2000; round++) {
        g_autoptr(GString) text = g_string_new(nullptr);
        int width = (int)(qs_random_next(&seed) % 20);

        for (uint64_t length = qs_random_next(&seed) % 30; length > 0; length--)
            g_string_append(text, pieces[qs_random_next(&seed) % G_N_ELEMENTS(pieces)]);
        g_autofree char *fitted = qs_text_shorten(text->str, width);
        int wanted = MIN(width, qs_text_width(text->str));

        assert_in_range(qs_text_width(fitted), MAX(wanted - 2, 0), wanted);
    }
}

static void paragraphs_break_at_spaces(G_GNUC_UNUSED void **state)
{
    struct qs_pen pen = qs_pen_at(canvas, blank(8, 5));

    qs_write_paragraph(&pen, QS_PLAIN, "one two three\nunbreakable");
    assert_shows("one two\nthree\nunbreaka\nble\n\n");
}

static void figures_are_short(G_GNUC_UNUSED void **state)
{
    assert_string_equal(qs_figure(1024).text, "1024");
    assert_string_equal(qs_figure(-0.0).text, "0");
    assert_string_equal(qs_figure(NAN).text, "");
    assert_string_equal(qs_figure_bytes(999600).text, "1.0 MB");
    assert_string_equal(qs_figure_bytes(142100).text, "142 kB");
    assert_string_equal(qs_figure_share(0.0002).text, "0.02%");
    assert_string_equal(qs_figure_share(1e-9).text, "<0.001%");
    assert_string_equal(qs_figure_db(QS_MAX_DB).text, "exact");
}

static void histogram_keeps_an_outlier_and_its_mark(G_GNUC_UNUSED void **state)
{
    struct qs_bars bars = {canvas, blank(12, 2), 0, 12, false};
    double counts[12] = {1600, 1200, 800, 400, [11] = 1};

    qs_bars_draw(&bars, counts, 12);
    qs_bars_clip(&bars, 0, 5.5);
    qs_bars_mark(&bars, 5.5, U'│', QS_ACCENT, "kl");
    assert_shows("█▄   │kl\n███▄ │     ▁\n");
    assert_int_equal(qs_canvas_get(canvas, 11, 1).style, QS_POOR);
    assert_int_equal(qs_canvas_get(canvas, 3, 1).style, QS_DATA);
    canvas->ascii = true;
    assert_shows("#:   |kl\n###: |     _\n");
}

static void plot_draws_a_diagonal_and_leaves_out_gaps(G_GNUC_UNUSED void **state)
{
    struct qs_point points[] = {{0, 7}, {7, 0}, {8, NAN}, {9, INFINITY}};
    struct qs_plot plot = qs_plot_new(canvas, false);

    qs_plot_include(&plot, points, 2);
    qs_plot_axes(&plot, blank(6, 3), qs_figure, qs_figure);
    qs_plot_line(&plot, points, 4, QS_DATA);
    assert_shows("7┤⠑⢄\n0┤  ⠑⢄\n  0  7\n");
}

static void table_scrolls_to_its_cursor_and_drops_columns(G_GNUC_UNUSED void **state)
{
    static const struct qs_column columns[] = {
        {"n", 3, .right = true}, {"extra", 9, .rank = 1}, {"name", 4, .widest = 20}, {nullptr}};
    struct qs_scroll scroll = {.cursor = 500};
    struct qs_table table = qs_table_begin(canvas, blank(14, 3), columns, &scroll, 100);

    while (qs_table_next(&table)) {
        qs_table_text(&table, QS_PLAIN, qs_figure((double)table.row).text);
        qs_table_text(&table, QS_PLAIN, "dropped");
        qs_table_text(&table, QS_PLAIN, "a.long.name");
    }
    assert_shows("   n  name\n  98  a.l…ame│\n▸ 99  a.l…ame┃\n");
    assert_int_equal(qs_canvas_hotspot(canvas, 5, 1)->index, 98);
    assert_null(qs_canvas_hotspot(canvas, 5, 0));
}

static void type(struct qs_line_editor *editor, const char *keys)
{
    for (; *keys; keys = g_utf8_next_char(keys))
        qs_editor_press(editor, (int)g_utf8_get_char(keys));
}

static size_t offer_words(G_GNUC_UNUSED const void *context, G_GNUC_UNUSED const char *before,
                          GPtrArray *words)
{
    g_ptr_array_add(words, g_strdup("caf\u00e9"));
    g_ptr_array_add(words, g_strdup("caf\u00e8"));
    g_ptr_array_add(words, g_strdup("tea"));
    return 0;
}

static void editor_edits_recalls_and_completes(G_GNUC_UNUSED void **state)
{
    g_autoptr(GPtrArray) history = g_ptr_array_new_with_free_func(g_free);
    struct qs_line_editor *editor = qs_editor_new("", history);

    type(editor, "ab卷c\002\177\001>\005 word\027");
    assert_string_equal(editor->text->str, ">abc ");
    qs_editor_remember(editor);
    qs_editor_free(editor);

    editor = qs_editor_new("c", history);
    editor->complete = offer_words;
    qs_editor_press(editor, QS_KEY_UP);
    assert_string_equal(editor->text->str, ">abc ");
    qs_editor_press(editor, QS_KEY_DOWN);
    type(editor, "\t");
    assert_string_equal(editor->text->str, "caf");
    assert_int_equal(editor->choices->len, 2);
    type(editor, "\025t\t for two");
    struct qs_pen pen = qs_pen_at(canvas, blank(8, 1));

    qs_editor_draw(editor, &pen);
    assert_shows("for two\n");
    assert_int_equal(canvas->caret_x, 7);
    qs_editor_free(editor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(controls_in_names_stay_text),
        cmocka_unit_test(wide_characters_are_never_halved),
        cmocka_unit_test(names_are_shortened_in_the_middle),
        cmocka_unit_test(paragraphs_break_at_spaces),
        cmocka_unit_test(figures_are_short),
        cmocka_unit_test(histogram_keeps_an_outlier_and_its_mark),
        cmocka_unit_test(plot_draws_a_diagonal_and_leaves_out_gaps),
        cmocka_unit_test(table_scrolls_to_its_cursor_and_drops_columns),
        cmocka_unit_test(editor_edits_recalls_and_completes),
    };

    canvas = qs_canvas_new(false);
    int failed = cmocka_run_group_tests(tests, nullptr, nullptr);

    qs_canvas_free(canvas);
    return failed;
}
