/* The panels about a layer's input and weights. */
#include <math.h>

#include "tui/preview.h"
#include "tui/views/panels.h"

struct qs_bars qs_input_bars(const struct qs_screen *screen, struct qs_rect area, int zoom)
{
    const struct qs_statistics *statistics = screen->frame->input->statistics;
    double low = fminf(statistics->min, 0), high = fmaxf(statistics->max, 0);
    double reach = ldexp(fmax(-low, high), -zoom);

    /* The margin keeps a threshold at the very end of the range in sight. */
    low = 1.02 * fmax(low, -reach);
    high = 1.02 * fmin(high, reach);
    return (struct qs_bars){screen->canvas, area, low, high > low ? high : low + 1,
                            !screen->linear};
}

static void draw_values(const struct qs_bars *bars, const struct qs_histogram *histogram)
{
    size_t count = (size_t)bars->area.width;
    g_autofree double *bins = g_new0(double, count + 1);
    struct qs_histogram *nonzero = g_memdup2(histogram, sizeof *histogram);

    /* Zeros cost no error, and after a ReLU they would dwarf everything else. */
    nonzero->zeros = 0;
    if (count > 0)
        qs_histogram_resample(nonzero, bars->low, bars->high, bins, count);
    qs_bars_draw(bars, bins, count);
    g_free(nonzero);
}

static const char *threshold_source(const struct qs_screen *screen)
{
    const struct qs_settings *settings = &screen->frame->rows[qs_described_row(screen)].settings;

    if (screen->preview.threshold > 0 || settings->value[QS_THRESHOLD] > 0)
        return "fixed";
    return qs_calibrators[(size_t)settings->value[QS_CALIBRATOR]].name;
}

static void draw_threshold(const struct qs_screen *screen, const struct qs_bars *bars)
{
    struct qs_grid grid = qs_preview_grid(screen);
    struct qs_range range = qs_grid_range(&grid);
    bool on_right = range.high + grid.scale >= -range.low && bars->high > 0;
    g_autofree char *label = g_strdup_printf("%s %s", threshold_source(screen),
                                             qs_figure(qs_preview_threshold(screen)).text);

    qs_bars_clip(bars, range.low, range.high);
    if (range.low < 0)
        qs_bars_mark(bars, range.low, U'│', QS_ACCENT, on_right ? nullptr : label);
    if (range.high > 0)
        qs_bars_mark(bars, range.high, U'│', QS_ACCENT, on_right ? label : nullptr);
}

bool qs_draw_input(const struct qs_screen *screen, struct qs_box *box, int zoom)
{
    const struct qs_quantizer_view *quantizer = screen->frame->input;

    if (!quantizer || !quantizer->statistics || quantizer->statistics->count == 0) {
        qs_write_centred(screen->canvas, box->inside, QS_FAINT, "not calibrated yet");
        return false;
    }
    struct qs_bars bars = qs_input_bars(screen, box->inside, zoom);
    const struct qs_statistics *statistics = quantizer->statistics;

    draw_values(&bars, &statistics->values);
    qs_print(&box->bottom, QS_FAINT, " %s ",
             qs_figure(fmax(bars.low, fminf(statistics->min, 0))).text);
    if (qs_preview_quantizer(screen)) {
        struct qs_grid grid = qs_preview_grid(screen);

        draw_threshold(screen, &bars);
        box->bottom.x += 2;
        qs_print(&box->bottom, QS_PLAIN, " clipped %s at %s ",
                 qs_figure_share(qs_grid_estimate(&grid, statistics).clipped_share).text,
                 qs_figure(qs_preview_threshold(screen)).text);
    } else if (!quantizer->enabled) {
        box->bottom.x += 2;
        qs_write(&box->bottom, QS_PLAIN, " stays float ");
    }
    qs_box_note(&box->bottom, QS_FAINT, "%s",
                qs_figure(fmin(bars.high, fmaxf(statistics->max, 0))).text);
    qs_box_note(&box->top, QS_FAINT, "%s", screen->linear ? "linear" : "log");
    return qs_preview_quantizer(screen) != nullptr;
}

/* Shares each bin among the columns that it overlaps, so that no ripple appears. */
static void draw_weight_bins(const struct qs_bars *bars, const double *bins)
{
    size_t count = (size_t)bars->area.width;
    g_autofree double *columns = g_new0(double, count + 1);

    for (size_t column = 0; column < count; column++) {
        double from = (double)(column * QS_WEIGHT_BINS) / (double)count;
        double to = (double)((column + 1) * QS_WEIGHT_BINS) / (double)count;

        for (size_t bin = (size_t)from; (double)bin < to; bin++)
            columns[column] += bins[bin] * (fmin((double)bin + 1, to) - fmax((double)bin, from));
    }
    qs_bars_draw(bars, columns, count);
}

static void draw_grid(const struct qs_bars *bars, const struct qs_weight_view *weights)
{
    struct qs_rect area = bars->area;

    qs_bars_clip(bars, weights->lowest - 0.5, weights->highest + 0.5);
    qs_bars_mark(bars, weights->lowest, U'│', QS_ACCENT, qs_figure(weights->lowest).text);
    qs_bars_mark(bars, weights->highest, U'│', QS_ACCENT, qs_figure(weights->highest).text);
    if (weights->high - weights->low > area.width / 1.5)
        return;
    for (int32_t code = weights->lowest; code <= weights->highest; code++) {
        int column = qs_bars_column(bars, code);

        if (column >= area.x && column < area.x + area.width)
            qs_canvas_put(bars->canvas, column, area.y + area.height, U'┴', QS_FAINT);
    }
}

void qs_draw_weights(const struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_weight_view *weights = screen->frame->weights;
    struct qs_box box = qs_box(screen->canvas, area, "weights");

    if (!weights) {
        qs_write_centred(screen->canvas, box.inside, QS_FAINT, "this layer has none");
        return;
    }
    struct qs_bars bars = {screen->canvas, box.inside, weights->low, weights->high, false};

    draw_weight_bins(&bars, weights->bins);
    if (weights->on_grid) {
        draw_grid(&bars, weights);
        qs_box_note(&box.top, QS_FAINT, "%zu of %d levels used", weights->levels_used,
                    weights->highest - weights->lowest + 1);
    } else {
        qs_print(&box.bottom, QS_FAINT, " %s ", qs_figure(weights->low).text);
        qs_box_note(&box.bottom, QS_FAINT, "%s", qs_figure(weights->high).text);
    }
}

void qs_draw_histograms(const struct qs_screen *screen, struct qs_rect area)
{
    struct qs_rect input = qs_cut_left(&area, QS_LEFT_PANEL(area.width));
    struct qs_box box = qs_layer_box(screen, input, "input", qs_described_row(screen));

    qs_draw_input(screen, &box, 0);
    qs_canvas_add_hotspot(screen->canvas, input, qs_view_range.key, 0);
    qs_draw_weights(screen, area);
}

static void write_cause(struct qs_pen *pen, const char *cause, double error, double total)
{
    qs_print(pen, QS_FAINT, "%-12s", cause);
    qs_print(pen, QS_PLAIN, "%4.0f%% ", total > 0 ? 100 * error / total : 0);
    qs_bar(pen, QS_DATA, error / total, MIN(qs_pen_room(pen), 30));
    qs_pen_newline(pen);
}

static void write_measured(const struct qs_screen *screen, struct qs_pen *pen)
{
    const struct qs_frame *frame = screen->frame;
    const struct qs_accuracy *layer = &frame->rows[qs_described_row(screen)].accumulated;

    qs_print(pen, QS_FAINT, "%-12s", "measured");
    if (screen->preview.threshold > 0 || !frame->metrics || frame->metrics_stale || !layer->known)
        qs_write(pen, QS_FAINT, screen->refits ? "…" : "after the fit");
    else
        qs_print(pen, QS_PLAIN, "layer %s, output %s dB", qs_figure_db(layer->sqnr_db).text,
                 qs_figure_db(frame->metrics->output.sqnr_db).text);
    qs_pen_newline(pen);
}

void qs_draw_error_split(const struct qs_screen *screen, struct qs_rect area)
{
    const struct qs_quantizer_view *quantizer = qs_preview_quantizer(screen);
    struct qs_box box = qs_layer_box(screen, area, "input error", qs_described_row(screen));
    struct qs_pen pen = qs_pen_at(screen->canvas, qs_inset(box.inside, 1, 0));

    if (!quantizer) {
        qs_write_centred(screen->canvas, box.inside, QS_FAINT, "the input has no grid");
        return;
    }
    struct qs_grid grid = qs_preview_grid(screen);
    struct qs_estimate estimate = qs_grid_estimate(&grid, quantizer->statistics);
    double error = estimate.rounding + estimate.clipping;

    qs_print(&pen, QS_FAINT, "%-12s", "estimated");
    qs_print(&pen, QS_STRONG, "%s dB", qs_figure_db(qs_decibels(estimate.signal, error)).text);
    qs_pen_newline(&pen);
    write_measured(screen, &pen);
    write_cause(&pen, "rounding", estimate.rounding, error);
    write_cause(&pen, "clipping", estimate.clipping, error);
    qs_print(&pen, QS_FAINT, "%-12s", "mean shift");
    qs_print(&pen, QS_PLAIN, "%.2g codes", estimate.mean_shift / grid.scale);
    qs_pen_newline(&pen);
    qs_print(&pen, QS_FAINT, "%-12s", "levels used");
    qs_print(&pen, QS_PLAIN, "%zu of %d", estimate.levels_used, grid.highest - grid.lowest + 1);
    qs_pen_newline(&pen);
    qs_print(&pen, QS_FAINT, "%-12s", "largest");
    qs_print(&pen, QS_PLAIN, "%s in sample %" G_GUINT64_FORMAT,
             qs_figure(qs_statistics_peak(quantizer->statistics)).text,
             quantizer->statistics->peak_sample);
}
