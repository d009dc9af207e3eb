/* A scrolling table, drawn a row at a time:
 *
 *     struct qs_table table = qs_table_begin(canvas, area, columns, &scroll, row_count);
 *     while (qs_table_next(&table))
 *         qs_table_text(&table, QS_PLAIN, names[table.row]);    once for each column
 */
#pragma once

#include "tui/draw/text.h"

constexpr int QS_MAX_COLUMNS = 20;

/* A list of columns ends with a nullptr title. */
struct qs_column {
    const char *title;
    int width;
    int widest; /* if more than `width`, it grows towards this into spare room */
    int rank;   /* where room is short, columns of higher rank are left out first */
    bool right;
};

struct qs_scroll {
    size_t cursor, top;
    size_t count, page; /* rows in all and in sight, when last drawn */
};

/* Moves the cursor, which stops at the ends. */
void qs_scroll_by(struct qs_scroll *scroll, ptrdiff_t rows);

struct qs_table {
    size_t row;
    /* The rest is private. */
    struct qs_canvas *canvas;
    const struct qs_column *columns;
    const struct qs_scroll *scroll;
    struct qs_rect rest, line;
    int widths[QS_MAX_COLUMNS];
    size_t column, next_row;
    int x;
};

/* Draws the titles and scrolls the cursor into sight. Without `scroll` there is no cursor. */
struct qs_table qs_table_begin(struct qs_canvas *canvas, struct qs_rect area,
                               const struct qs_column *columns, struct qs_scroll *scroll,
                               size_t row_count);
bool qs_table_next(struct qs_table *table);
/* A pen for the next cell of the row; it has no room if the column is left out. */
struct qs_pen qs_table_cell(struct qs_table *table);
void qs_table_text(struct qs_table *table, enum qs_style style, const char *text);
/* Cut at the end, where qs_table_text leaves out the middle. */
void qs_table_sentence(struct qs_table *table, enum qs_style style, const char *text);
