#include "tui/preview.h"

#include <math.h>

#include "tui/commands.h"

constexpr int REST_MICROSECONDS = 600000;
constexpr double SMALLEST_SHARE = 1e-6; /* of the largest magnitude */

const struct qs_quantizer_view *qs_preview_quantizer(const struct qs_screen *screen)
{
    const struct qs_quantizer_view *quantizer = screen->frame->input;

    return quantizer && quantizer->statistics && quantizer->enabled && quantizer->grid.scale > 0
               ? quantizer
               : nullptr;
}

struct qs_grid qs_preview_grid(const struct qs_screen *screen)
{
    const struct qs_quantizer_view *quantizer = screen->frame->input;

    if (screen->preview.threshold > 0)
        return qs_grid_for(qs_range_within(quantizer->statistics, screen->preview.threshold),
                           &quantizer->scheme);
    return quantizer->grid;
}

double qs_preview_threshold(const struct qs_screen *screen)
{
    const struct qs_frame *frame = screen->frame;

    if (screen->preview.threshold > 0)
        return screen->preview.threshold;
    if (frame->rows[frame->selected].threshold > 0)
        return frame->rows[frame->selected].threshold;
    return qs_range_threshold(qs_grid_range(&frame->input->grid));
}

void qs_preview_move(struct qs_screen *screen, double threshold)
{
    const struct qs_statistics *statistics = screen->frame->input->statistics;
    double peak = fmaxf(fabsf(statistics->min), fabsf(statistics->max));

    if (screen->frame->selected != (int)screen->layer || !(peak > 0))
        return;
    screen->preview.threshold = CLAMP(threshold, SMALLEST_SHARE * peak, peak);
    screen->preview.due = screen->now + REST_MICROSECONDS;
}

void qs_preview_commit(struct qs_screen *screen)
{
    struct qs_preview *preview = &screen->preview;
    char digits[G_ASCII_DTOSTR_BUF_SIZE];

    if (!preview->due)
        return;
    /* Four digits are plenty, and read well in a policy or script written from this work. */
    g_ascii_formatd(digits, sizeof digits, "%.4g", preview->threshold);
    qs_submit(screen, "threshold",
              json_pack("{s:I, s:f}", "layers", (json_int_t)screen->layer + 1, "value",
                        g_ascii_strtod(digits, nullptr)));
    preview->ticket = screen->last_ticket;
    preview->due = 0;
}

void qs_preview_update(struct qs_screen *screen)
{
    struct qs_preview *preview = &screen->preview;

    if (preview->due && screen->now >= preview->due && !screen->dragged.key)
        qs_preview_commit(screen);
    if (!preview->due && !preview->ticket)
        preview->threshold = 0;
}
