#include "tui/draw/chart.h"

#include <math.h>

struct qs_box qs_box(struct qs_canvas *canvas, struct qs_rect area, const char *title)
{
    struct qs_rect sides = area;
    struct qs_rect top = qs_cut_top(&sides, 1), bottom = qs_cut_bottom(&sides, 1);
    struct qs_box box = {qs_inset(area, 1, 1), qs_pen_at(canvas, qs_inset(top, 1, 0)),
                         qs_pen_at(canvas, qs_inset(bottom, 1, 0))};

    qs_canvas_fill(canvas, sides, U'│', QS_FAINT);
    qs_canvas_fill(canvas, box.inside, ' ', QS_PLAIN);
    qs_canvas_fill(canvas, top, U'─', QS_FAINT);
    qs_canvas_fill(canvas, bottom, U'─', QS_FAINT);
    qs_canvas_fill(canvas, qs_cut_left(&top, 1), U'╭', QS_FAINT);
    qs_canvas_fill(canvas, qs_cut_right(&top, 1), U'╮', QS_FAINT);
    qs_canvas_fill(canvas, qs_cut_left(&bottom, 1), U'╰', QS_FAINT);
    qs_canvas_fill(canvas, qs_cut_right(&bottom, 1), U'╯', QS_FAINT);

    qs_write(&box.top, QS_PLAIN, " ");
    qs_write_name(&box.top, QS_STRONG, title, qs_pen_room(&box.top) - 1);
    qs_write(&box.top, QS_PLAIN, " ");
    return box;
}

void qs_box_note(struct qs_pen *edge, enum qs_style style, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *note = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *padded = g_strconcat(" ", note, " ", nullptr);

    qs_write_right(edge, style, padded);
}

void qs_bar(struct qs_pen *pen, enum qs_style style, double share, int width)
{
    int thick = share > 0 ? (int)lround(fmin(share, 1) * width) : 0;

    for (int i = 0; i < width; i++)
        qs_write(pen, i < thick ? style : QS_FAINT, i < thick ? "━" : "─");
}

static double bar_height(const struct qs_bars *bars, double value)
{
    if (!(value > 0) || isinf(value))
        return 0;
    return bars->logarithmic ? log1p(value) : value;
}

static void draw_column(const struct qs_bars *bars, int x, double share)
{
    static const gunichar blocks[] = U" ▁▂▃▄▅▆▇█";
    /* Rounding up keeps a lone outlier in sight. */
    int eighths = (int)ceil(share * 8 * bars->area.height);

    for (int y = bars->area.y + bars->area.height - 1; eighths > 0; y--, eighths -= 8)
        qs_canvas_put(bars->canvas, x, y, blocks[MIN(eighths, 8)], QS_DATA);
}

void qs_bars_draw(const struct qs_bars *bars, const double *values, size_t count)
{
    size_t columns = (size_t)bars->area.width;
    double tallest = 0;

    for (size_t i = 0; i < count; i++)
        tallest = fmax(tallest, bar_height(bars, values[i]));
    for (size_t column = 0; column < columns && tallest > 0; column++) {
        size_t first = (2 * column + (count < columns)) * count / (2 * columns);
        size_t end = count < columns ? first + 1 : (column + 1) * count / columns;
        double height = 0;

        for (size_t i = first; i < end; i++)
            height = fmax(height, bar_height(bars, values[i]));
        draw_column(bars, bars->area.x + (int)column, height / tallest);
    }
}

int qs_bars_column(const struct qs_bars *bars, double place)
{
    double share = (place - bars->low) / (bars->high - bars->low);

    if (!(share >= 0))
        return bars->area.x - 1;
    if (share > 1)
        return bars->area.x + bars->area.width;
    return bars->area.x + MIN((int)(share * bars->area.width), bars->area.width - 1);
}

void qs_bars_clip(const struct qs_bars *bars, double low, double high)
{
    struct qs_rect rest = bars->area;
    int right = rest.x + rest.width - 1;

    qs_canvas_restyle(bars->canvas, qs_cut_left(&rest, qs_bars_column(bars, low) - rest.x),
                      QS_POOR);
    qs_canvas_restyle(bars->canvas, qs_cut_right(&rest, right - qs_bars_column(bars, high)),
                      QS_POOR);
}

/* A label may cover another mark's dotted line, but neither a bar nor a label. */
static bool is_free(const struct qs_bars *bars, int x, int y, int width)
{
    if (x < bars->area.x || x + width > bars->area.x + bars->area.width)
        return false;
    for (int i = 0; i < width; i++) {
        gunichar glyph = qs_canvas_get(bars->canvas, x + i, y).glyph;

        if (glyph != ' ' && glyph != U'┊')
            return false;
    }
    return true;
}

static void label_mark(const struct qs_bars *bars, int column, enum qs_style style,
                       const char *label)
{
    struct qs_pen pen = qs_pen_at(bars->canvas, bars->area);
    int width = qs_text_width(label);

    for (; pen.y < bars->area.y + bars->area.height; pen.y++) {
        gunichar here = qs_canvas_get(bars->canvas, column, pen.y).glyph;

        if (here != U'│' && here != U'┊')
            continue;
        bool right = is_free(bars, column + 1, pen.y, width + 1);

        if (right || is_free(bars, column - width - 1, pen.y, width + 1)) {
            pen.x = right ? column + 1 : column - width;
            qs_write(&pen, style, label);
            return;
        }
    }
}

void qs_bars_mark(const struct qs_bars *bars, double place, gunichar line, enum qs_style style,
                  const char *label)
{
    int column = qs_bars_column(bars, place);

    if (column < bars->area.x || column >= bars->area.x + bars->area.width)
        return;
    /* A mark passes behind bars and labels, but always shows on the top row. */
    for (int y = bars->area.y; y < bars->area.y + bars->area.height; y++) {
        struct qs_cell cell = qs_canvas_get(bars->canvas, column, y);

        if (cell.glyph == ' ' || (y == bars->area.y && cell.style == QS_DATA))
            qs_canvas_put(bars->canvas, column, y, line, style);
    }
    if (label)
        label_mark(bars, column, style, label);
}
