#include "tui/draw/canvas.h"

#include "tui/draw/text.h"

constexpr unsigned BRAILLE = 0x2800U;

static const struct qs_cell blank = {' ', 0, QS_PLAIN};

/* The bits of the left and right dot in each row of a braille cell. */
static const unsigned braille_bits[4][2] = {{0x01, 0x08}, {0x02, 0x10}, {0x04, 0x20}, {0x40, 0x80}};

/* One cell for one cell, so that a layout is the same with and without UTF-8. */
static const struct {
    const char *glyphs;
    char ascii;
} stand_ins[] = {
    {"╭╮╰╯┬┴┼±", '+'}, {"─╌·−–—", '-'}, {"│┤├", '|'},   {"┊▄▅", ':'},  {"█▉▊▋▌▇▆┃■", '#'},
    {"━", '='},        {"▁", '_'},      {"▂▃▏▎▍", '.'}, {"…≈", '~'},   {"×", 'x'},
    {"●•", '*'},       {"○", 'o'},      {"◆", '@'},     {"▸→›≥", '>'}, {"←‹≤", '<'},
    {"↑▲", '^'},       {"↓▼", 'v'},     {"β", 'b'},     {"‘’", '\''},  {"“”", '"'},
};

struct qs_rect qs_cut_top(struct qs_rect *rect, int height)
{
    struct qs_rect strip = *rect;

    strip.height = CLAMP(height, 0, rect->height);
    rect->y += strip.height;
    rect->height -= strip.height;
    return strip;
}

struct qs_rect qs_cut_bottom(struct qs_rect *rect, int height)
{
    struct qs_rect strip = *rect;

    *rect = qs_cut_top(&strip, strip.height - height);
    return strip;
}

struct qs_rect qs_cut_left(struct qs_rect *rect, int width)
{
    struct qs_rect strip = *rect;

    strip.width = CLAMP(width, 0, rect->width);
    rect->x += strip.width;
    rect->width -= strip.width;
    return strip;
}

struct qs_rect qs_cut_right(struct qs_rect *rect, int width)
{
    struct qs_rect strip = *rect;

    *rect = qs_cut_left(&strip, strip.width - width);
    return strip;
}

struct qs_rect qs_inset(struct qs_rect rect, int columns, int rows)
{
    return (struct qs_rect){rect.x + columns, rect.y + rows, MAX(rect.width - 2 * columns, 0),
                            MAX(rect.height - 2 * rows, 0)};
}

struct qs_canvas *qs_canvas_new(bool ascii)
{
    struct qs_canvas *canvas = g_new0(struct qs_canvas, 1);

    canvas->ascii = ascii;
    canvas->hotspots = g_array_new(false, false, sizeof(struct qs_hotspot));
    return canvas;
}

void qs_canvas_free(struct qs_canvas *canvas)
{
    if (!canvas)
        return;
    g_array_unref(canvas->hotspots);
    g_free(canvas->cells);
    g_free(canvas);
}

struct qs_rect qs_canvas_reset(struct qs_canvas *canvas, int width, int height)
{
    size_t count = (size_t)width * (size_t)height;

    canvas->cells = g_renew(struct qs_cell, canvas->cells, count);
    for (size_t i = 0; i < count; i++)
        canvas->cells[i] = blank;
    canvas->width = width;
    canvas->height = height;
    canvas->caret_x = canvas->caret_y = -1;
    g_array_set_size(canvas->hotspots, 0);
    return (struct qs_rect){0, 0, width, height};
}

static struct qs_cell *cell_at(const struct qs_canvas *canvas, int x, int y)
{
    if (x < 0 || y < 0 || x >= canvas->width || y >= canvas->height)
        return nullptr;
    return &canvas->cells[(size_t)y * (size_t)canvas->width + (size_t)x];
}

static bool is_braille(gunichar glyph)
{
    return (glyph & ~0xffU) == BRAILLE;
}

static gunichar braille_as_ascii(gunichar glyph)
{
    int highest = 3, lowest = 0;

    for (int row = 0; row < 4; row++) {
        if (glyph & (braille_bits[row][0] | braille_bits[row][1])) {
            highest = MIN(highest, row);
            lowest = MAX(lowest, row);
        }
    }
    return lowest - highest > 1 ? ':' : (gunichar) "'-._"[highest];
}

static gunichar as_ascii(gunichar glyph)
{
    if (glyph == 0)
        return '?';
    if (glyph < 0x80)
        return glyph;
    if (is_braille(glyph))
        return braille_as_ascii(glyph);
    for (size_t i = 0; i < G_N_ELEMENTS(stand_ins); i++) {
        if (g_utf8_strchr(stand_ins[i].glyphs, -1, glyph))
            return (gunichar)stand_ins[i].ascii;
    }
    return '?';
}

struct qs_cell qs_canvas_get(const struct qs_canvas *canvas, int x, int y)
{
    const struct qs_cell *cell = cell_at(canvas, x, y);

    if (!cell)
        return blank;
    return canvas->ascii ? (struct qs_cell){as_ascii(cell->glyph), 0, cell->style} : *cell;
}

char *qs_canvas_text(const struct qs_canvas *canvas)
{
    GString *text = g_string_new(nullptr);

    for (int y = 0; y < canvas->height; y++) {
        for (int x = 0; x < canvas->width; x++) {
            struct qs_cell cell = qs_canvas_get(canvas, x, y);

            if (cell.glyph)
                g_string_append_unichar(text, cell.glyph);
            if (cell.accent)
                g_string_append_unichar(text, cell.accent);
        }
        while (text->len > 0 && text->str[text->len - 1] == ' ')
            g_string_truncate(text, text->len - 1);
        g_string_append_c(text, '\n');
    }
    return g_string_free(text, false);
}

/* Overwriting half of a wide character must not leave the other half behind. */
static void overwrite(struct qs_canvas *canvas, int x, int y, struct qs_cell with)
{
    struct qs_cell *cell = cell_at(canvas, x, y);
    struct qs_cell *previous = cell_at(canvas, x - 1, y), *next = cell_at(canvas, x + 1, y);

    if (previous && cell->glyph == 0)
        *previous = blank;
    if (next && next->glyph == 0)
        *next = blank;
    *cell = with;
}

void qs_canvas_put(struct qs_canvas *canvas, int x, int y, gunichar glyph, enum qs_style style)
{
    bool wide = qs_glyph_width(glyph) == 2;

    if (!cell_at(canvas, x, y) || !cell_at(canvas, x + wide, y))
        return;
    overwrite(canvas, x, y, (struct qs_cell){glyph, 0, style});
    if (wide)
        overwrite(canvas, x + 1, y, (struct qs_cell){0, 0, style});
}

void qs_canvas_accent(struct qs_canvas *canvas, int x, int y, gunichar accent)
{
    struct qs_cell *cell = cell_at(canvas, x, y);

    if (cell)
        (cell->glyph ? cell : cell - 1)->accent = accent;
}

void qs_canvas_dot(struct qs_canvas *canvas, int dot_x, int dot_y, enum qs_style style)
{
    const struct qs_cell *cell = cell_at(canvas, dot_x / 2, dot_y / 4);

    if (!cell || dot_x < 0 || dot_y < 0)
        return;
    gunichar dots = is_braille(cell->glyph) ? cell->glyph : BRAILLE;

    qs_canvas_put(canvas, dot_x / 2, dot_y / 4, dots | braille_bits[dot_y % 4][dot_x % 2], style);
}

void qs_canvas_fill(struct qs_canvas *canvas, struct qs_rect area, gunichar glyph,
                    enum qs_style style)
{
    for (int y = area.y; y < area.y + area.height; y++) {
        for (int x = area.x; x < area.x + area.width; x++)
            qs_canvas_put(canvas, x, y, glyph, style);
    }
}

void qs_canvas_restyle(struct qs_canvas *canvas, struct qs_rect area, enum qs_style style)
{
    for (int y = area.y; y < area.y + area.height; y++) {
        for (int x = area.x; x < area.x + area.width; x++) {
            struct qs_cell *cell = cell_at(canvas, x, y);

            if (cell)
                cell->style = style;
        }
    }
}

void qs_canvas_add_hotspot(struct qs_canvas *canvas, struct qs_rect area, int key, size_t index)
{
    struct qs_hotspot hotspot = {area, key, index};

    g_array_append_val(canvas->hotspots, hotspot);
}

const struct qs_hotspot *qs_canvas_hotspot(const struct qs_canvas *canvas, int x, int y)
{
    for (guint i = canvas->hotspots->len; i-- > 0;) {
        const struct qs_hotspot *hotspot = &g_array_index(canvas->hotspots, struct qs_hotspot, i);
        struct qs_rect area = hotspot->area;

        if (x >= area.x && x < area.x + area.width && y >= area.y && y < area.y + area.height)
            return hotspot;
    }
    return nullptr;
}
