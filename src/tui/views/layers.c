/* The table of layers, over the selected layer's histograms and fit. */
#include <math.h>
#include <string.h>

#include "experiment/report/columns.h"
#include "experiment/report/describe.h"
#include "tui/result.h"
#include "tui/views/panels.h"

constexpr double FULL_BAR_DB = 40.0;
constexpr double CHANNEL_ALLOWANCE_DB =
    9.0;                            /* the worst of many channels is always well below their sum */
constexpr int SMALLEST_PANELS = 10; /* rows */
constexpr int ENOUGH_PANELS = 18;
constexpr int LARGEST_PANELS = 36;

enum sort_key {
    BY_DEPTH,
    BY_SQNR,
    BY_WORST_CHANNEL,
    BY_COSINE_ERROR,
    BY_SIZE,
    BY_MACS,
    SORT_KEY_COUNT,
};

static const struct {
    const char *name, *path; /* the latter is its column's */
} sort_keys[SORT_KEY_COUNT] = {
    {"depth", "index"},
    {"SQNR", "sqnr_db"},
    {"worst channel", "worst_channel_db"},
    {"cosine error", "cosine_error"},
    {"size", "bytes"},
    {"MACs", "macs"},
};

/* The worst or largest layer has the lowest rank. */
static double rank_by(enum sort_key key, const struct qs_frame *frame, size_t row)
{
    switch (key) {
    case BY_SQNR:
        return qs_row_accuracy(frame, row).sqnr_db;
    case BY_WORST_CHANNEL:
        return qs_row_accuracy(frame, row).worst_channel_db;
    case BY_COSINE_ERROR:
        return -qs_row_accuracy(frame, row).cosine_error;
    case BY_SIZE:
        return -(double)frame->rows[row].bytes;
    case BY_MACS:
        return -(double)frame->rows[row].macs;
    default:
        return (double)row;
    }
}

double qs_rank_as_sorted(const struct qs_screen *screen, size_t row)
{
    return rank_by(screen->sort_key, screen->frame, row) * (screen->reversed ? -1 : 1);
}

static void announce_order(struct qs_screen *screen)
{
    qs_screen_say(screen, QS_NOTE, "Sorted by %s%s.", sort_keys[screen->sort_key].name,
                  screen->reversed ? ", reversed" : "");
}

static void sort_by_next(struct qs_screen *screen, int)
{
    screen->sort_key = (screen->sort_key + 1) % SORT_KEY_COUNT;
    screen->reversed = false;
    announce_order(screen);
}

static void reverse_order(struct qs_screen *screen, int)
{
    screen->reversed = !screen->reversed;
    announce_order(screen);
}

static void open_settings(struct qs_screen *screen, int)
{
    qs_screen_show(screen, &qs_view_settings);
}

static enum qs_style style_of_setting(const struct qs_row *row, enum qs_setting setting)
{
    return row->settings.origin[setting] == QS_FROM_EDIT ? QS_ACCENT : QS_PLAIN;
}

static void draw_setting(struct qs_table *table, const struct qs_row *row, enum qs_setting setting)
{
    g_autofree char *text = qs_setting_text(&row->settings, setting);

    qs_table_text(table, style_of_setting(row, setting), text);
}

static void draw_rounding(struct qs_table *table, const struct qs_frame *frame, size_t index)
{
    const struct qs_row *row = &frame->rows[index];

    if (frame->progress.layer == (int)index && !row->fresh) {
        struct qs_pen pen = qs_table_cell(table);

        qs_bar(&pen, QS_ACCENT, frame->progress.layer_fraction, 4);
        qs_print(&pen, QS_PLAIN, "%3.0f%%", fmin(100 * frame->progress.layer_fraction, 99));
    } else if (row->settings.value[QS_SKIP] != 0) {
        qs_table_text(table, style_of_setting(row, QS_SKIP), "skipped");
    } else if (!row->has_weights || row->weight_bits == QS_FLOAT_BITS) {
        qs_table_text(table, QS_FAINT, "none");
    } else if (!row->fresh &&
               (frame->activity || row->settings.origin[QS_ROUNDING] != QS_FROM_EDIT)) {
        qs_table_text(table, QS_FAINT, "waiting");
    } else {
        draw_setting(table, row, QS_ROUNDING);
    }
}

static void draw_accuracy(struct qs_table *table, struct qs_shown_accuracy accuracy)
{
    enum qs_style style = qs_style_of_db(accuracy.sqnr_db);
    enum qs_style worst = qs_style_of_db(accuracy.worst_channel_db + CHANNEL_ALLOWANCE_DB);
    g_autofree char *flagged = g_strconcat(qs_figure_db(accuracy.worst_channel_db).text,
                                           worst == QS_PLAIN ? " " : "!", nullptr);

    qs_table_text(table, accuracy.current ? QS_PLAIN : QS_FAINT,
                  qs_figure_error(accuracy.cosine_error).text);
    qs_table_text(table, accuracy.current ? style : QS_FAINT, qs_figure_db(accuracy.sqnr_db).text);
    struct qs_pen pen = qs_table_cell(table);

    if (style == QS_PLAIN)
        style = accuracy.current ? QS_GOOD : QS_PLAIN;
    if (!isnan(accuracy.sqnr_db))
        qs_bar(&pen, style, accuracy.sqnr_db / FULL_BAR_DB, pen.area.width);
    qs_table_text(table, accuracy.current ? worst : QS_FAINT, flagged);
}

static void draw_row(struct qs_table *table, const struct qs_screen *screen, size_t index)
{
    const struct qs_row *row = &screen->frame->rows[index];

    qs_table_layer(table, screen, index);
    qs_table_text(table, QS_FAINT, row->op);
    qs_table_text(table, style_of_setting(row, QS_WEIGHT_BITS),
                  row->has_weights ? qs_figure_bits(row->weight_bits).text : "");
    qs_table_text(table, style_of_setting(row, QS_ACTIVATION_BITS),
                  qs_figure_bits(row->activation_bits).text);
    draw_rounding(table, screen->frame, index);
    draw_accuracy(table, qs_row_accuracy(screen->frame, index));
    qs_table_text(table, QS_PLAIN, qs_figure_bytes((double)row->bytes).text);
    qs_table_text(table, QS_PLAIN, qs_figure_count((double)row->macs).text);
    draw_setting(table, row, QS_GRANULARITY);
    draw_setting(table, row, QS_CALIBRATOR);
    qs_table_text(table, style_of_setting(row, QS_THRESHOLD),
                  row->threshold > 0 ? qs_figure(row->threshold).text : "");
    qs_table_text(table, QS_FAINT, qs_strongest_origin(&row->settings));
}

static void draw_table(struct qs_screen *screen, struct qs_rect area)
{
    struct qs_column columns[QS_MAX_COLUMNS] = {qs_number_column(screen->frame),
                                                qs_name_column(screen->frame)};
    struct qs_column *next = &columns[2];
    g_autofree char *marked = nullptr;

    for (const struct qs_layer_column *column = qs_layer_columns; column->media; column++) {
        const struct qs_report_field *field = &column->field;

        if (!(column->media & QS_ON_SCREEN))
            continue;
        *next = (struct qs_column){field->heading, column->width, column->widest, column->rank,
                                   !field->left};
        if (!marked && strcmp(field->path, sort_keys[screen->sort_key].path) == 0) {
            next->title = marked = g_strconcat("▼", field->heading, nullptr);
            next->width = MAX(next->width, (int)strlen(field->heading) + 1);
            next->rank = 0;
        }
        next++;
    }
    struct qs_table table = qs_table_begin(
        screen->canvas, area, columns, &qs_screen_state(screen)->scroll, screen->frame->row_count);

    while (qs_table_next(&table))
        draw_row(&table, screen, screen->order[table.row]);
}

static void draw_panels(struct qs_screen *screen, struct qs_rect area)
{
    qs_draw_histograms(screen, qs_cut_top(&area, area.height * 6 / 13));
    qs_draw_curve(screen, qs_cut_left(&area, QS_LEFT_PANEL(area.width)));
    qs_draw_soft_rounding(screen, area);
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    int spare = area.height - 1 - (int)MIN(screen->frame->row_count, (size_t)area.height);
    int panels = MIN(MAX(MIN(area.height * 11 / 20, ENOUGH_PANELS), spare), LARGEST_PANELS);

    if (qs_draw_if_no_layers(screen, area))
        return;
    if (panels >= SMALLEST_PANELS)
        draw_panels(screen, qs_cut_bottom(&area, panels));
    draw_table(screen, area);
}

static const struct qs_binding bindings[] = {
    {{QS_KEY_ENTER}, {}, "settings", "See and change all of the layer's settings", open_settings},
    {{'o'}, {}, "sort", "Sort by the next column", sort_by_next},
    {{'O'}, {}, nullptr, "Reverse the order", reverse_order},
    QS_TRACE_BINDINGS,
    {},
};

const struct qs_view qs_view_layers = {
    .name = "Layers",
    .help = "Each layer's widths and error, with its histograms and fit",
    .key = '1',
    .draw = draw,
    .hints = "+s\r/uwp:atmoe",
    .bindings = bindings,
    .rank = qs_rank_as_sorted,
    .settle = qs_advance_replay,
    .pick = qs_pick_point,
};
