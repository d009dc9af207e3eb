/* The quantizer's life: plan, calibrate, fit, and reopen. */
#include <math.h>

#include "quant/histogram.h"
#include "quant/state.h"

static void refresh(struct qs_quantized *q)
{
    qs_place(q);
    qs_stamp_layers(q);
}

static void take_plan(struct qs_quantized *q, struct qs_plan *plan)
{
    g_free(q->plan);
    q->plan = plan;
    for (size_t i = 0; i < q->layer_count; i++)
        if (qs_rows_width(&q->layers[i].rows) > QS_WIDEST_HESSIAN)
            plan->layers[i].value[QS_ROUNDING] = QS_NEAREST;
    refresh(q);
}

static int check_weights(const struct qs_quantized *q, struct qs_error *err)
{
    for (size_t i = 0; i < q->layer_count; i++) {
        const struct qs_layer *layer = &q->layers[i];
        const float *bias = layer->weight ? qs_layer_bias(q, i) : nullptr;

        if ((layer->weight && !isfinite(qs_sample_peak(layer->weight, 0, 1))) ||
            (bias && qs_peak_bits(bias, qs_rows_count(&layer->rows)) >> 23 == 255))
            return qs_error_set(err, "layer '%s' has NaN or infinity in its weights or bias",
                                layer->name);
    }
    return 0;
}

struct qs_quantized *qs_quantized_new(struct qs_graph *model, const struct qs_shape *input_shapes,
                                      struct qs_error *err)
{
    struct qs_quantized *q = g_new0(struct qs_quantized, 1);

    q->private_state = g_new0(struct qs_quantized_private, 1);
    q->model = model;
    q->input_shapes = g_memdup2(input_shapes, model->input_count * sizeof *input_shapes);
    if (qs_adopt_graph(q, qs_graph_copy(model), err) < 0 || check_weights(q, err) < 0) {
        qs_quantized_free(q);
        return nullptr;
    }
    take_plan(q, qs_plan_new(q->layer_count));
    return q;
}

void qs_quantized_free(struct qs_quantized *q)
{
    if (!q)
        return;
    for (size_t i = 0; i < q->layer_count; i++)
        qs_fit_free(q->layers[i].fit);
    qs_release_graph(q);
    qs_channel_statistics_free(q->private_state->original);
    qs_graph_free(q->model);
    g_free(q->private_state);
    g_free(q->input_shapes);
    g_free(q->layers);
    g_free(q->plan);
    g_free(q);
}

int qs_quantized_set_plan(struct qs_quantized *q, const struct qs_plan *plan, struct qs_error *err)
{
    if (plan->layer_count != q->layer_count)
        return qs_error_set(err, "the plan has %zu layers, but the model has %zu",
                            plan->layer_count, q->layer_count);
    for (size_t i = 0; plan->target->symmetric_only && i < q->layer_count; i++)
        if (plan->layers[i].value[QS_SYMMETRIC] == 0 && plan->layers[i].value[QS_SKIP] == 0)
            return qs_error_set(err, "layer '%s': the target %s takes only symmetric grids",
                                q->layers[i].name, plan->target->name);
    take_plan(q, qs_plan_copy(plan));
    return 0;
}

static int update_rescaling(struct qs_quantized *q, const struct qs_source *source,
                            const struct qs_job *job, struct qs_error *err)
{
    uint64_t key = qs_rescale_key(q);

    if (key == q->private_state->rescaled_for)
        return 0;
    if (qs_rescale(q, source, job, err) < 0)
        return -1;
    q->private_state->rescaled_for = key;
    refresh(q);
    return 0;
}

int qs_quantized_calibrate(struct qs_quantized *q, const struct qs_source *source,
                           const struct qs_job *job, struct qs_error *err)
{
    if (update_rescaling(q, source, job, err) < 0)
        return -1;
    if (q->calibrated)
        return 0;
    if (qs_observe(q, source, "calibrating", job, err) < 0)
        return -1;
    q->calibrated = true;
    refresh(q);
    return 0;
}

static bool has_quantizers(const struct qs_quantized *q)
{
    for (size_t value = 0; value < q->graph->value_count; value++)
        if (q->quantizers[value].enabled)
            return true;
    return false;
}

/* Moments need them to leave out outliers, and bias correction for the means of the inputs. */
static bool needs_statistics(const struct qs_quantized *q)
{
    for (size_t i = 0; i < q->layer_count; i++)
        if (qs_layer_needs_hessian(q, i) || (qs_layer_weight_bits(q, i) != QS_FLOAT_BITS &&
                                             qs_layer_setting(q, i, QS_BIAS_CORRECTION) != 0))
            return true;
    return has_quantizers(q);
}

int qs_quantized_fit(struct qs_quantized *q, const struct qs_source *source,
                     const struct qs_job *job, struct qs_error *err)
{
    bool calibrate = !job->no_metrics || needs_statistics(q);

    if ((calibrate ? qs_quantized_calibrate : update_rescaling)(q, source, job, err) < 0)
        return -1;
    return qs_sweep(q, source, job, err);
}

bool qs_quantized_ready(const struct qs_quantized *q)
{
    for (size_t i = 0; i < q->layer_count; i++)
        if (!q->layers[i].fresh)
            return false;
    return (q->calibrated || !has_quantizers(q)) &&
           qs_rescale_key(q) == q->private_state->rescaled_for;
}

void qs_quantized_forget(struct qs_quantized *q)
{
    for (size_t i = 0; i < q->layer_count; i++)
        g_clear_pointer(&q->layers[i].fit, qs_fit_free);
    for (size_t value = 0; value < q->graph->value_count; value++)
        g_clear_pointer(&q->quantizers[value].statistics, g_free);
    g_clear_pointer(&q->private_state->original, qs_channel_statistics_free);
    g_clear_pointer(&q->private_state->twins, qs_quantized_free);
    q->private_state->rescaled_for = QS_RESCALE_UNKNOWN;
    q->calibrated = false;
    refresh(q);
}

int qs_quantized_restore_graph(struct qs_quantized *q, struct qs_graph *graph, struct qs_error *err)
{
    if (qs_adopt_graph(q, graph, err) < 0)
        return -1;
    q->rescaled = true;
    refresh(q);
    return check_weights(q, err);
}

static bool codes_are_valid(const struct qs_fit *fit)
{
    for (size_t i = 0; i < fit->scale_rows * fit->blocks; i++)
        if (!(fit->scales[i] > 0) || isinf(fit->scales[i]) || fit->zero_points[i] < fit->lowest ||
            fit->zero_points[i] > fit->highest)
            return false;
    for (size_t i = 0; i < fit->weight_count; i++)
        if (fit->codes[i] < fit->lowest || fit->codes[i] > fit->highest)
            return false;
    return true;
}

static bool fit_is_valid(const struct qs_quantized *q, size_t index)
{
    const struct qs_layer *layer = &q->layers[index];
    const struct qs_fit *fit = layer->fit;

    if (!fit)
        return !layer->fresh;
    if (fit->trace_count > QS_MAX_TRACE ||
        (layer->fresh && fit->bits != qs_layer_weight_bits(q, index)))
        return false;
    if (fit->bits == QS_FLOAT_BITS)
        return true;
    return layer->weight && fit->bits >= 2 && fit->bits <= 16 &&
           fit->lowest >= -(1 << (fit->bits - 1)) && fit->highest < 1 << (fit->bits - 1) &&
           fit->weight_count == layer->params && fit->row_count == qs_rows_count(&layer->rows) &&
           (fit->scale_rows == 1 ||
            fit->scale_rows == layer->weight->shape.dim[layer->rows.axis]) &&
           fit->block_size && fit->block_size <= qs_rows_width(&layer->rows) &&
           fit->blocks == qs_divide_up(qs_rows_width(&layer->rows), fit->block_size) &&
           codes_are_valid(fit);
}

static bool quantizer_is_valid(const struct qs_quantized *q, size_t value,
                               const struct qs_grid *grid)
{
    const struct qs_watch *watch = &q->private_state->watches[value];
    const struct qs_statistics *statistics = q->quantizers[value].statistics;

    if (grid->scale != 0 && (!(grid->scale > 0) || isinf(grid->scale) || grid->lowest < INT16_MIN ||
                             grid->highest > UINT16_MAX || grid->zero_point < grid->lowest ||
                             grid->zero_point > grid->highest))
        return false;
    if (!statistics)
        return !(watch->observed && q->calibrated);
    return (!watch->observed || statistics->channel_count == watch->channel_count) &&
           statistics->values.top >= QS_LOWEST_TOP && statistics->values.top <= 128 &&
           isfinite(statistics->min) && isfinite(statistics->max) && statistics->inlier_max >= 0;
}

int qs_quantized_resume(struct qs_quantized *q, const struct qs_grid *grids, struct qs_error *err)
{
    g_autofree bool *fresh = g_new(bool, q->layer_count + 1);
    bool all_fresh = true;

    for (size_t value = 0; value < q->graph->value_count; value++) {
        if (!quantizer_is_valid(q, value, &grids[value]))
            return qs_error_set(err, "the saved statistics or grid of '%s' do not fit the model",
                                q->graph->values[value].name);
        q->quantizers[value].grid = grids[value];
    }
    for (size_t i = 0; i < q->layer_count; i++) {
        if (!fit_is_valid(q, i))
            return qs_error_set(err, "the saved fit of layer '%s' does not fit the model",
                                q->layers[i].name);
        fresh[i] = q->layers[i].fresh;
        all_fresh = all_fresh && fresh[i];
    }
    qs_keep_grids(q);
    refresh(q);
    for (size_t i = 0; i < q->layer_count; i++) {
        q->layers[i].fresh = fresh[i];
        if (q->layers[i].fit)
            q->layers[i].fit->stamp = fresh[i] ? q->layers[i].stamp : 0;
    }
    /* Work that was saved half-way may not have been rescaled for its plan yet. */
    q->private_state->rescaled_for = all_fresh ? qs_rescale_key(q) : QS_RESCALE_UNKNOWN;
    return 0;
}
