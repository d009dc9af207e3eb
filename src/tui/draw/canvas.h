/* A grid of cells that views draw into, and that the terminal or a test then reads. */
#pragma once

#include <glib.h>

/* What a cell means; the terminal chooses the colour. No meaning rests on a style alone. */
enum qs_style {
    QS_PLAIN,
    QS_FAINT,
    QS_STRONG,
    QS_ACCENT, /* keys and titles */
    QS_DATA,
    QS_OTHER, /* a second series, or a mark on the first */
    QS_GOOD,
    QS_POOR,
    QS_BAD,
    QS_SELECTED,
    QS_STYLE_COUNT,
};

struct qs_rect {
    int x, y, width, height;
};

/* Each takes a strip off one side of `rect`, as far as there is room, and gives the strip. */
struct qs_rect qs_cut_top(struct qs_rect *rect, int height);
struct qs_rect qs_cut_bottom(struct qs_rect *rect, int height);
struct qs_rect qs_cut_left(struct qs_rect *rect, int width);
struct qs_rect qs_cut_right(struct qs_rect *rect, int width);
struct qs_rect qs_inset(struct qs_rect rect, int columns, int rows);

struct qs_cell {
    gunichar glyph;  /* 0 in the right half of a wide character */
    gunichar accent; /* a combining mark, or 0 */
    enum qs_style style;
};

/* A click in `area` counts as `key`. */
struct qs_hotspot {
    struct qs_rect area;
    int key;
    size_t index;
};

struct qs_canvas {
    int width, height;
    bool ascii;           /* every glyph is replaced by the nearest one in ASCII when it is read */
    int caret_x, caret_y; /* of the text cursor; -1 to hide it */
    struct qs_cell *cells;
    GArray *hotspots;
};

struct qs_canvas *qs_canvas_new(bool ascii);
void qs_canvas_free(struct qs_canvas *canvas);
/* Makes it blank, of the given size, and gives its whole area. */
struct qs_rect qs_canvas_reset(struct qs_canvas *canvas, int width, int height);

/* The cell as it is to be shown; a blank outside the canvas. */
struct qs_cell qs_canvas_get(const struct qs_canvas *canvas, int x, int y);
/* Lines without their trailing blanks, to be freed. */
char *qs_canvas_text(const struct qs_canvas *canvas);

/* Drawing outside the canvas is ignored. */
void qs_canvas_put(struct qs_canvas *canvas, int x, int y, gunichar glyph, enum qs_style style);
void qs_canvas_accent(struct qs_canvas *canvas, int x, int y, gunichar accent);
/* Adds one braille dot. There are two across and four down in each cell. */
void qs_canvas_dot(struct qs_canvas *canvas, int dot_x, int dot_y, enum qs_style style);
void qs_canvas_fill(struct qs_canvas *canvas, struct qs_rect area, gunichar glyph,
                    enum qs_style style);
void qs_canvas_restyle(struct qs_canvas *canvas, struct qs_rect area, enum qs_style style);

void qs_canvas_add_hotspot(struct qs_canvas *canvas, struct qs_rect area, int key, size_t index);
/* The one added last at that place, or nullptr. */
const struct qs_hotspot *qs_canvas_hotspot(const struct qs_canvas *canvas, int x, int y);
