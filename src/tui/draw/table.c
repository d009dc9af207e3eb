#include "tui/draw/table.h"

#include "tui/event.h"

constexpr int GAP = 2;
constexpr int SCROLL_MARGIN = 1;

void qs_scroll_by(struct qs_scroll *scroll, ptrdiff_t rows)
{
    ptrdiff_t last = MAX((ptrdiff_t)scroll->count - 1, 0);
    ptrdiff_t row = (ptrdiff_t)scroll->cursor + rows;

    scroll->cursor = (size_t)CLAMP(row, 0, last);
}

static void bring_into_sight(struct qs_scroll *scroll, size_t count, size_t page)
{
    size_t margin = page > 4 ? SCROLL_MARGIN : 0;

    scroll->count = count;
    scroll->page = MAX(page, 1);
    qs_scroll_by(scroll, 0);
    if (scroll->cursor < scroll->top + margin)
        scroll->top = scroll->cursor - MIN(margin, scroll->cursor);
    if (scroll->cursor + margin >= scroll->top + scroll->page)
        scroll->top = scroll->cursor + margin + 1 - scroll->page;
    scroll->top = MIN(scroll->top, count - MIN(count, scroll->page));
}

/* Columns are admitted rank by rank, each rank growing to its widest before the next is tried. */
static void choose_widths(struct qs_table *table, int room)
{
    const struct qs_column *columns = table->columns;

    room += GAP;
    for (int rank = 0; rank < QS_MAX_COLUMNS; rank++) {
        for (size_t i = 0; columns[i].title; i++) {
            if (columns[i].rank == rank && columns[i].width > 0 && columns[i].width + GAP <= room) {
                table->widths[i] = columns[i].width;
                room -= columns[i].width + GAP;
            }
        }
        for (size_t i = 0; columns[i].title; i++) {
            if (columns[i].rank == rank && table->widths[i] > 0) {
                int growth = MAX(MIN(columns[i].widest - columns[i].width, room), 0);

                table->widths[i] += growth;
                room -= growth;
            }
        }
    }
}

static void draw_scroll_bar(struct qs_canvas *canvas, struct qs_rect track,
                            const struct qs_scroll *scroll)
{
    if (scroll->count <= scroll->page || track.height < 1)
        return;
    size_t length = MAX(scroll->page * scroll->page / scroll->count, 1);
    size_t offset = (scroll->page - length) * scroll->top / (scroll->count - scroll->page);

    qs_canvas_fill(canvas, track, U'│', QS_FAINT);
    qs_cut_top(&track, (int)offset);
    qs_canvas_fill(canvas, qs_cut_top(&track, (int)length), U'┃', QS_DATA);
}

static void start_line(struct qs_table *table)
{
    table->line = qs_cut_top(&table->rest, 1);
    table->column = 0;
    table->x = table->line.x + 1;
}

struct qs_table qs_table_begin(struct qs_canvas *canvas, struct qs_rect area,
                               const struct qs_column *columns, struct qs_scroll *scroll,
                               size_t row_count)
{
    struct qs_rect track = qs_cut_right(&area, 1);
    struct qs_table table = {.canvas = canvas, .columns = columns, .scroll = scroll, .rest = area};

    choose_widths(&table, area.width - 1);
    start_line(&table);
    for (size_t i = 0; columns[i].title; i++)
        qs_table_text(&table, QS_FAINT, columns[i].title);
    table.line.height = 0;
    if (scroll) {
        bring_into_sight(scroll, row_count, (size_t)table.rest.height);
        qs_cut_top(&track, 1);
        draw_scroll_bar(canvas, track, scroll);
        table.next_row = scroll->top;
    }
    table.rest.height = (int)MIN((size_t)table.rest.height, row_count - table.next_row);
    return table;
}

static void finish_line(struct qs_table *table)
{
    if (!table->scroll || table->line.height == 0)
        return;
    qs_canvas_add_hotspot(table->canvas, table->line, QS_KEY_PICK_ROW, table->row);
    if (table->row == table->scroll->cursor) {
        qs_canvas_put(table->canvas, table->line.x, table->line.y, U'▸', QS_SELECTED);
        qs_canvas_restyle(table->canvas, table->line, QS_SELECTED);
    }
}

bool qs_table_next(struct qs_table *table)
{
    finish_line(table);
    start_line(table);
    table->row = table->next_row++;
    return table->line.height > 0;
}

struct qs_pen qs_table_cell(struct qs_table *table)
{
    struct qs_rect rest = table->line;
    int width = table->widths[table->column++];

    qs_cut_left(&rest, table->x - rest.x);
    table->x += width > 0 ? width + GAP : 0;
    return qs_pen_at(table->canvas, qs_cut_left(&rest, width));
}

void qs_table_text(struct qs_table *table, enum qs_style style, const char *text)
{
    bool right = table->columns[table->column].right;
    struct qs_pen pen = qs_table_cell(table);

    if (right)
        pen.x += MAX(qs_pen_room(&pen) - qs_text_width(text), 0);
    qs_write_name(&pen, style, text, pen.area.width);
}

void qs_table_sentence(struct qs_table *table, enum qs_style style, const char *text)
{
    struct qs_pen pen = qs_table_cell(table);

    qs_write(&pen, style, text);
    if (qs_text_width(text) > pen.area.width && pen.area.width > 0) {
        pen.x = pen.area.x + pen.area.width - 1;
        qs_write(&pen, style, "…");
    }
}
