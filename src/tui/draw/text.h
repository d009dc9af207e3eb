/* Text on a canvas. Any bytes may be given: what a terminal could act on is drawn as '?'. */
#pragma once

#include "tui/draw/canvas.h"

/* In cells: 0, 1 or 2. */
int qs_glyph_width(gunichar glyph);
int qs_text_width(const char *text);
/* Fitted to `width` cells by leaving out the middle, since names differ at both ends. The
 * first number is kept too: it tells the repeated blocks of a model apart. */
char *qs_text_shorten(const char *text, int width);
/* Lines of at most `width` cells, broken at spaces where possible. Release with g_strfreev. */
char **qs_text_wrap(const char *text, int width);

/* Writes from left to right within an area, and drops what falls outside it. */
struct qs_pen {
    struct qs_canvas *canvas;
    struct qs_rect area;
    int x, y;
};

struct qs_pen qs_pen_at(struct qs_canvas *canvas, struct qs_rect area);
/* The cells left on this line. */
int qs_pen_room(const struct qs_pen *pen);
void qs_pen_newline(struct qs_pen *pen);
void qs_write(struct qs_pen *pen, enum qs_style style, const char *text);
void qs_print(struct qs_pen *pen, enum qs_style style, const char *format, ...) G_GNUC_PRINTF(3, 4);
/* Shortened in the middle to at most `width` cells, and to the rest of the line. */
void qs_write_name(struct qs_pen *pen, enum qs_style style, const char *name, int width);
/* At the end of the line, if it fits after what is there. */
void qs_write_right(struct qs_pen *pen, enum qs_style style, const char *text);
/* Wrapped, each line starting in the pen's column; the pen ends on a new line. */
void qs_write_paragraph(struct qs_pen *pen, enum qs_style style, const char *text);
/* Wrapped and centred both ways. */
void qs_write_centred(struct qs_canvas *canvas, struct qs_rect area, enum qs_style style,
                      const char *text);
