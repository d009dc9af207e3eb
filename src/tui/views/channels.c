/* One layer, channel by channel. */
#include <math.h>
#include <stdlib.h>

#include "tui/result.h"
#include "tui/views/panels.h"

constexpr double UNEQUAL_RATIO = 8.0;

static int compare_doubles(const void *first, const void *second)
{
    double a = *(const double *)first, b = *(const double *)second;

    return (a > b) - (a < b);
}

/* Draws one bar for each channel, and gives the tallest one's index. */
static size_t draw_bars(struct qs_box *box, const double *values, size_t count)
{
    struct qs_bars bars = {box->top.canvas, box->inside, 0, (double)count, false};
    int pitch = (int)((size_t)bars.area.width / count);
    size_t tallest = 0;

    /* Where there is room, the bars get one width and a gap between them. */
    if (pitch > 0)
        bars.area.width = pitch * (int)count;
    bars.area.x += (box->inside.width - bars.area.width) / 2;
    qs_bars_draw(&bars, values, count);
    for (struct qs_rect rest = bars.area; pitch > 1 && rest.width > 0;) {
        qs_cut_left(&rest, pitch - 1);
        qs_canvas_fill(bars.canvas, qs_cut_left(&rest, 1), ' ', QS_PLAIN);
    }
    for (size_t i = 1; i < count; i++)
        tallest = values[i] > values[tallest] ? i : tallest;
    qs_print(&box->bottom, QS_FAINT, " %zu channels ", count);
    return tallest;
}

/* Sorts the values. */
static void draw_peaks(struct qs_box *box, double *peaks, size_t count)
{
    if (count == 0) {
        qs_write_centred(box->top.canvas, box->inside, QS_FAINT, "nothing known yet");
        return;
    }
    size_t tallest = draw_bars(box, peaks, count);

    qsort(peaks, count, sizeof *peaks, compare_doubles);
    double ratio = peaks[count - 1] / peaks[count / 2];

    qs_box_note(&box->bottom, ratio > UNEQUAL_RATIO ? QS_POOR : QS_PLAIN,
                "largest %s in channel %zu, median %s", qs_figure(peaks[count - 1]).text, tallest,
                qs_figure(peaks[count / 2]).text);
}

static void draw_quantizer(struct qs_box box, const struct qs_quantizer_view *quantizer)
{
    size_t count = quantizer && quantizer->statistics ? quantizer->statistics->channel_count : 0;
    g_autofree double *peaks = g_new(double, count + 1);

    for (size_t i = 0; i < count; i++) {
        const struct qs_channel *channel = &quantizer->statistics->channels[i];

        peaks[i] = fmaxf(fmaxf(-channel->min, channel->max), 0);
    }
    draw_peaks(&box, peaks, count);
}

static void draw_weights(struct qs_box box, const struct qs_weight_view *weights)
{
    g_autofree double *peaks = g_new(double, weights->row_count + 1);

    for (size_t i = 0; i < weights->row_count; i++)
        peaks[i] = weights->row_peaks[i];
    draw_peaks(&box, peaks, weights->row_count);
}

static void draw_errors(struct qs_box box, const json_t *decibels, bool stale)
{
    size_t count = json_array_size(decibels);
    g_autofree double *errors = g_new(double, count + 1);

    for (size_t i = 0; i < count; i++)
        errors[i] = fmin(pow(10, -qs_as_number(json_array_get(decibels, i)) / 20), 1);
    size_t worst = draw_bars(&box, errors, count);

    qs_box_note(&box.bottom, QS_PLAIN, "worst %s dB in channel %zu",
                qs_figure_db(qs_as_number(json_array_get(decibels, worst))).text, worst);
    if (stale)
        qs_box_note(&box.top, QS_POOR, "before the last change");
}

static void draw(struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_frame *frame = screen->frame;
    size_t row = qs_described_row(screen);
    const json_t *errors =
        json_object_get(qs_result_layer(frame, "sensitivity", row), "channel_db");
    int panels = 2 + (frame->weights != nullptr) + (json_array_size(errors) > 0);
    int height = area.height / panels;

    if (qs_draw_if_no_layers(screen, area))
        return;
    draw_quantizer(qs_layer_box(screen, qs_cut_top(&area, area.height - (panels - 1) * height),
                                "input range", row),
                   frame->input);
    if (frame->weights)
        draw_weights(qs_box(screen->canvas, qs_cut_top(&area, height), "weight range"),
                     frame->weights);
    draw_quantizer(qs_box(screen->canvas, qs_cut_top(&area, height), "output range"),
                   frame->output);
    if (json_array_size(errors) > 0)
        draw_errors(qs_box(screen->canvas, area, "relative error of the output"), errors,
                    qs_result_is_stale(frame, "sensitivity"));
}

const struct qs_view qs_view_channels = {
    .name = "Channels",
    .help = "The range and error of each channel of a layer",
    .key = '8',
    .draw = draw,
    .hints = "jx+/u",
    .rank = qs_rank_as_sorted,
};
