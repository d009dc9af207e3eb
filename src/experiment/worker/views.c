#include "experiment/worker/views.h"

#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "experiment/report/describe.h"
#include "experiment/worker/shared.h"

/* How far past the grid's ends the histogram reaches, as a share of its width. */
constexpr double GRID_MARGIN = 0.25;

const struct qs_trace *qs_trace_new(const struct qs_fit *fit)
{
    struct qs_trace *trace = qs_shared_new(sizeof *trace, nullptr);

    trace->accuracy = fit->accuracy;
    trace->nearest = fit->nearest;
    trace->iterations = fit->iterations;
    trace->count = fit->trace_count;
    memcpy(trace->points, fit->trace, fit->trace_count * sizeof *fit->trace);
    return trace;
}

static void clear_quantizer_view(void *block)
{
    qs_shared_drop(((struct qs_quantizer_view *)block)->statistics);
}

static struct qs_grid provisional_grid(const struct qs_quantized *quantized,
                                       const struct qs_quantizer *quantizer)
{
    const double *settings = quantized->plan->layers[quantizer->layer].value;
    const struct qs_calibrator *calibrator = &qs_calibrators[(int)MAX(settings[QS_CALIBRATOR], 0)];

    return qs_grid_for(settings[QS_THRESHOLD] > 0
                           ? qs_range_within(quantizer->statistics, settings[QS_THRESHOLD])
                           : calibrator->range(quantizer->statistics, &quantizer->scheme),
                       &quantizer->scheme);
}

const struct qs_quantizer_view *qs_quantizer_view_new(const struct qs_quantized *quantized,
                                                      int value, const struct qs_grid *grids)
{
    const struct qs_quantizer *quantizer = &quantized->quantizers[value];
    const struct qs_statistics *statistics = quantizer->statistics;
    struct qs_quantizer_view *view = qs_shared_new(sizeof *view, clear_quantizer_view);

    view->enabled = quantizer->enabled;
    view->scheme = quantizer->scheme;
    view->grid = grids ? grids[value] : quantizer->grid;
    if (!statistics || statistics->count == 0)
        return view;
    view->statistics = qs_shared_copy(statistics, qs_statistics_size(statistics));
    if (!quantizer->enabled)
        return view;
    if (!quantized->calibrated) {
        view->grid = provisional_grid(quantized, quantizer);
        return view;
    }
    for (size_t i = 0; i < QS_MAX_CALIBRATORS && qs_calibrators[i].name; i++)
        view->ranges[view->range_count++] = qs_calibrators[i].range(statistics, &quantizer->scheme);
    return view;
}

static void count_value(struct qs_weight_view *view, double value)
{
    double place = (value - view->low) / (view->high - view->low) * QS_WEIGHT_BINS;

    if (!isnan(place))
        view->bins[(size_t)CLAMP(place, 0, QS_WEIGHT_BINS - 1)]++;
}

static void count_on_grid(struct qs_weight_view *view, const struct qs_fit *fit,
                          const float *matrix, size_t width)
{
    double margin = GRID_MARGIN * (fit->highest - fit->lowest);
    g_autofree bool *used = g_new0(bool, UINT16_MAX + 1);

    view->on_grid = true;
    view->lowest = fit->lowest;
    view->highest = fit->highest;
    view->low = fit->lowest - margin;
    view->high = fit->highest + margin;
    for (size_t row = 0; row < view->row_count; row++)
        for (size_t k = 0; k < width; k++) {
            size_t entry =
                row % fit->scale_rows * fit->blocks + (fit->blocks > 1 ? k / fit->block_size : 0);

            float level = matrix[row * width + k] / fit->scales[entry];
            struct qs_grid unit = {1, 0, fit->lowest, fit->highest, fit->format};

            count_value(view, fit->format == QS_INT ? level + (float)fit->zero_points[entry]
                                                    : (float)qs_grid_code(&unit, level));
        }
    for (size_t i = 0; i < fit->weight_count; i++) {
        view->levels_used += !used[(uint16_t)qs_fit_code(fit, i)];
        used[(uint16_t)qs_fit_code(fit, i)] = true;
    }
}

const struct qs_weight_view *qs_weight_view_new(const struct qs_layer *layer)
{
    size_t rows = qs_rows_count(&layer->rows);
    size_t width = qs_rows_width(&layer->rows);
    struct qs_error no_memory;
    g_autofree float *matrix =
        layer->weight ? qs_alloc(rows * width, sizeof(float), &no_memory) : nullptr;
    struct qs_weight_view *view;

    if (!matrix)
        return nullptr;
    view = qs_shared_new(sizeof *view + rows * sizeof *view->row_peaks, nullptr);
    view->row_count = rows;
    qs_rows_pack(&layer->rows, layer->weight->data, matrix, sizeof(float));
    for (size_t row = 0; row < rows; row++) {
        for (size_t k = 0; k < width; k++)
            view->row_peaks[row] = MAX(view->row_peaks[row], fabsf(matrix[row * width + k]));
        view->high = MAX(view->high, view->row_peaks[row]);
    }
    if (qs_fit_has_codes(layer->fit)) {
        count_on_grid(view, layer->fit, matrix, width);
        return view;
    }
    view->high = view->high > 0 ? view->high : 1;
    view->low = -view->high;
    for (size_t i = 0; i < rows * width; i++)
        count_value(view, matrix[i]);
    return view;
}
