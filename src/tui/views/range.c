/* One input's histogram, with every calibrator's threshold and one that can be moved. */
#include <math.h>

#include "tui/preview.h"
#include "tui/views/panels.h"

constexpr int STEPS_PER_OCTAVE = 16;
constexpr int DEEPEST_ZOOM = 20;
constexpr int DETAIL_HEIGHT = 9;

static bool can_move(struct qs_screen *screen)
{
    if (!qs_preview_quantizer(screen))
        qs_screen_say(screen, QS_NOTE, "This input has no grid, so it has no threshold to move.");
    return qs_preview_quantizer(screen) != nullptr;
}

static void move_threshold(struct qs_screen *screen, int direction)
{
    if (can_move(screen))
        qs_preview_move(screen,
                        qs_preview_threshold(screen) * exp2((double)direction / STEPS_PER_OCTAVE));
}

static void pick_threshold(struct qs_screen *screen, double share)
{
    if (!can_move(screen))
        return;
    struct qs_bars bars = qs_input_bars(screen, screen->dragged.area, screen->zoom);

    qs_preview_move(screen, fabs(bars.low + share * (bars.high - bars.low)));
}

static void zoom(struct qs_screen *screen, int direction)
{
    screen->zoom = CLAMP(screen->zoom + direction, 0, DEEPEST_ZOOM);
}

static bool is_in_use(const struct qs_screen *screen, size_t calibrator)
{
    const struct qs_settings *settings = &screen->frame->rows[qs_described_row(screen)].settings;

    return !(settings->value[QS_THRESHOLD] > 0 || screen->preview.threshold > 0) &&
           calibrator == (size_t)settings->value[QS_CALIBRATOR];
}

static void draw_histogram(struct qs_screen *screen, struct qs_rect area)
{
    struct qs_box box = qs_layer_box(screen, area, "input", qs_described_row(screen));

    if (screen->zoom > 0)
        qs_print(&box.top, QS_FAINT, "zoom %d× ", 1 << screen->zoom);
    if (!qs_draw_input(screen, &box, screen->zoom))
        return;
    const struct qs_quantizer_view *quantizer = screen->frame->input;
    struct qs_bars bars = qs_input_bars(screen, box.inside, screen->zoom);

    for (size_t i = 0; i < quantizer->range_count; i++) {
        struct qs_range range = quantizer->ranges[i];

        if (!is_in_use(screen, i))
            qs_bars_mark(&bars, range.high >= -range.low ? range.high : range.low, U'┊', QS_OTHER,
                         qs_calibrators[i].name);
    }
    qs_canvas_add_hotspot(screen->canvas, box.inside, QS_KEY_PICK_PLACE, 0);
}

static void draw_calibrators(const struct qs_screen *screen, struct qs_rect area)
{
    static const struct qs_column columns[] = {
        {"calibrator", .width = 10},
        {"limit", 6, 9, .right = true},
        {"clipped", 7, .right = true},
        {"dB", 5, .right = true},
        {},
    };
    const struct qs_quantizer_view *quantizer = qs_preview_quantizer(screen);

    if (!quantizer)
        return;
    struct qs_table table =
        qs_table_begin(screen->canvas, area, columns, nullptr, quantizer->range_count);

    while (qs_table_next(&table)) {
        struct qs_range range = quantizer->ranges[table.row];
        struct qs_grid grid = qs_grid_for(range, &quantizer->scheme);
        struct qs_estimate estimate = qs_grid_estimate(&grid, quantizer->statistics);
        bool in_use = is_in_use(screen, table.row);

        qs_table_text(&table, in_use ? QS_ACCENT : QS_PLAIN, qs_calibrators[table.row].name);
        qs_table_text(&table, QS_PLAIN, qs_figure(qs_range_threshold(range)).text);
        qs_table_text(&table, QS_PLAIN, qs_figure_share(estimate.clipped_share).text);
        qs_table_db(&table, qs_decibels(estimate.signal, estimate.rounding + estimate.clipping));
    }
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    if (qs_draw_if_no_layers(screen, area))
        return;
    struct qs_rect below = qs_cut_bottom(&area, MIN(DETAIL_HEIGHT, area.height / 2));

    draw_histogram(screen, area);
    draw_calibrators(screen, qs_cut_left(&below, MIN(below.width * 9 / 20, 44)));
    qs_draw_error_split(screen, below);
}

static const struct qs_binding bindings[] = {
    {{QS_KEY_RIGHT, 'l'},
     {QS_KEY_LEFT, 'h'},
     "threshold",
     "Move the threshold, as dragging does",
     move_threshold},
    {{'z'}, {'Z'}, "zoom", "Zoom in towards zero, or out", zoom},
    {},
};

const struct qs_view qs_view_range = {
    .name = "Range",
    .help = "Where to clip a layer's input: every calibrator, or by hand",
    .key = '6',
    .draw = draw,
    .hints = "lczLujt>",
    .bindings = bindings,
    .rank = qs_rank_as_sorted,
    .pick = pick_threshold,
};
