#include "tui/draw/text.h"

#include <string.h>

constexpr int NUMBER_KEEPING_WIDTH = 12;

/* Gives the next character and moves past it. Controls, bidirectional overrides and bytes that are
 * not UTF-8 come out as '?'. */
static gunichar next_glyph(const char **text)
{
    gunichar glyph = g_utf8_get_char_validated(*text, -1);

    if (!g_unichar_validate(glyph)) {
        ++*text;
        return '?';
    }
    *text = g_utf8_next_char(*text);
    return glyph == ' ' || g_unichar_isgraph(glyph) ? glyph : g_unichar_isspace(glyph) ? ' ' : '?';
}

int qs_glyph_width(gunichar glyph)
{
    if (glyph < 0x300)
        return 1;
    return g_unichar_iszerowidth(glyph) ? 0 : g_unichar_iswide(glyph) ? 2 : 1;
}

int qs_text_width(const char *text)
{
    int width = 0;

    while (*text)
        width += qs_glyph_width(next_glyph(&text));
    return width;
}

/* The end of the longest start of `text` that fits in `width` cells. */
static const char *skip_cells(const char *text, int width)
{
    while (*text) {
        const char *next = text;

        width -= qs_glyph_width(next_glyph(&next));
        if (width < 0)
            break;
        text = next;
    }
    return text;
}

/* The start of the longest end of `text` that fits in `width` cells. */
static const char *last_cells(const char *text, int width)
{
    const char *tail = skip_cells(text, qs_text_width(text) - width);

    return qs_text_width(tail) > width ? skip_cells(tail, 2) : tail;
}

/* As much of the start of `text` as there is room for before "…" and `tail`. */
static char *join_ends(const char *text, const char *tail, int width)
{
    const char *head_end = skip_cells(text, width - 1 - qs_text_width(tail));

    return g_strdup_printf("%.*s…%s", (int)(head_end - text), text, tail);
}

char *qs_text_shorten(const char *text, int width)
{
    if (qs_text_width(text) <= width)
        return g_strdup(text);
    if (width < 1)
        return g_strdup("");
    const char *tail = last_cells(text, width / 2);
    const char *number = strpbrk(text, "0123456789");

    if (!number || number >= tail || width < NUMBER_KEEPING_WIDTH ||
        number + strspn(number, "0123456789") <= skip_cells(text, (width - 1) / 2))
        return join_ends(text, tail, width);
    if (qs_text_width(number) < width)
        return join_ends(text, number, width);
    g_autofree char *rest = join_ends(number, last_cells(number, width * 2 / 3), width - 1);

    return g_strconcat("…", rest, nullptr);
}

static const char *line_end(const char *text, int width)
{
    /* Two cells hold any character, so that every line makes progress. */
    const char *end = skip_cells(text, MAX(width, 2));
    const char *newline = memchr(text, '\n', (size_t)(end - text));

    if (newline)
        return newline;
    if (*end == '\0' || *end == ' ' || *end == '\n')
        return end;
    const char *space = memrchr(text, ' ', (size_t)(end - text));

    return space && space > text ? space : end;
}

char **qs_text_wrap(const char *text, int width)
{
    GPtrArray *lines = g_ptr_array_new();

    while (*text) {
        const char *end = line_end(text, width);

        g_ptr_array_add(lines, g_strndup(text, (size_t)(end - text)));
        text = end + (*end == ' ' || *end == '\n');
    }
    g_ptr_array_add(lines, nullptr);
    return (char **)g_ptr_array_free(lines, false);
}

struct qs_pen qs_pen_at(struct qs_canvas *canvas, struct qs_rect area)
{
    return (struct qs_pen){canvas, area, area.x, area.y};
}

int qs_pen_room(const struct qs_pen *pen)
{
    if (pen->y < pen->area.y || pen->y >= pen->area.y + pen->area.height)
        return 0;
    return MAX(pen->area.x + pen->area.width - pen->x, 0);
}

void qs_pen_newline(struct qs_pen *pen)
{
    pen->x = pen->area.x;
    pen->y++;
}

void qs_write(struct qs_pen *pen, enum qs_style style, const char *text)
{
    int start = pen->x;

    while (*text) {
        gunichar glyph = next_glyph(&text);
        int width = qs_glyph_width(glyph);

        if (width > qs_pen_room(pen))
            return;
        if (width == 0 && pen->x > start)
            qs_canvas_accent(pen->canvas, pen->x - 1, pen->y, glyph);
        else if (width > 0 && pen->x >= pen->area.x)
            qs_canvas_put(pen->canvas, pen->x, pen->y, glyph, style);
        pen->x += width;
    }
}

void qs_print(struct qs_pen *pen, enum qs_style style, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    qs_write(pen, style, text);
}

void qs_write_name(struct qs_pen *pen, enum qs_style style, const char *name, int width)
{
    g_autofree char *fitted = qs_text_shorten(name, MIN(width, qs_pen_room(pen)));

    qs_write(pen, style, fitted);
}

void qs_write_right(struct qs_pen *pen, enum qs_style style, const char *text)
{
    int gap = qs_pen_room(pen) - qs_text_width(text);

    if (gap < 0)
        return;
    pen->x += gap;
    qs_write(pen, style, text);
}

void qs_write_paragraph(struct qs_pen *pen, enum qs_style style, const char *text)
{
    int indent = pen->x;
    g_auto(GStrv) lines = qs_text_wrap(text, pen->area.x + pen->area.width - indent);

    for (char **line = lines; *line; line++) {
        pen->x = indent;
        qs_write(pen, style, *line);
        qs_pen_newline(pen);
    }
}

void qs_write_centred(struct qs_canvas *canvas, struct qs_rect area, enum qs_style style,
                      const char *text)
{
    g_auto(GStrv) lines = qs_text_wrap(text, MIN(area.width, 70));
    struct qs_pen pen = qs_pen_at(canvas, area);

    pen.y += MAX(area.height - (int)g_strv_length(lines), 0) / 2;
    for (char **line = lines; *line; line++) {
        pen.x += (area.width - qs_text_width(*line)) / 2;
        qs_write(&pen, style, *line);
        qs_pen_newline(&pen);
    }
}
