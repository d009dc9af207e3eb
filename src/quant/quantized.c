/* The quantized model as a value: making, copying, planning and reopening it. */
#include <math.h>

#include "quant/histogram.h"
#include "quant/private.h"

void qs_refresh(struct qs_quantized *q)
{
    qs_place(q);
    qs_choose_grids(q, false);
    qs_stamp_weights(q);
}

/* Settings for a layer's weight, by the weight's name, become the layer's. */
static void take_plan(struct qs_quantized *q, struct qs_plan *plan)
{
    const struct qs_tensor_settings *tensors = qs_plan_tensors(plan);

    g_free(q->plan);
    q->plan = plan;
    for (size_t node = 0, i = 0; i < q->layer_count; node++) {
        struct qs_layer *layer = &q->layers[i];
        struct qs_settings *settings = &plan->layers[i];

        if (q->model->nodes[node].name != layer->name)
            continue;
        for (size_t t = 0; layer->weight && t < plan->tensor_count; t++)
            if (tensors[t].value == q->model->nodes[node].inputs[1])
                qs_settings_overlay(settings, &tensors[t].settings,
                                    QS_AFFECTS_CODES | QS_AFFECTS_SOLVER);
        layer->too_wide =
            qs_rows_width(&layer->rows) > QS_WIDEST_HESSIAN && qs_layer_needs_hessian(q, i);
        if (layer->too_wide)
            settings->value[QS_ROUNDING] = QS_NEAREST;
        i++;
    }
    qs_refresh(q);
}

static struct qs_quantized *start(struct qs_structure *model)
{
    struct qs_quantized *q = g_new0(struct qs_quantized, 1);

    q->model_structure = model;
    qs_adopt_structure(q, qs_structure_share(model));
    return q;
}

struct qs_plan *qs_default_plan(const struct qs_quantized *q)
{
    struct qs_plan *plan = qs_plan_new(q->layer_count);

    for (size_t i = 0; i < q->layer_count; i++)
        plan->layers[i].value[QS_SKIP] = (q->effects[q->layers[i].output] & QS_MUST_KEEP_SIGN) != 0;
    return plan;
}

struct qs_quantized *qs_quantized_new(struct qs_graph *model, const struct qs_shape *input_shapes,
                                      struct qs_error *err)
{
    struct qs_structure *structure = qs_structure_new(model, input_shapes, nullptr, err);
    struct qs_quantized *q = structure ? start(structure) : nullptr;

    if (q)
        take_plan(q, qs_default_plan(q));
    return q;
}

struct qs_quantized *qs_quantized_afresh(const struct qs_quantized *q, const struct qs_plan *plan,
                                         struct qs_error *err)
{
    g_autoptr(qs_quantized) fresh = start(qs_structure_share(q->model_structure));

    return qs_quantized_set_plan(fresh, plan, err) < 0 ? nullptr : g_steal_pointer(&fresh);
}

struct qs_quantized *qs_quantized_copy(const struct qs_quantized *q)
{
    struct qs_quantized *copy = g_memdup2(q, sizeof *q);

    qs_structure_share(q->model_structure);
    qs_structure_share(q->structure);
    copy->plan = qs_plan_copy(q->plan);
    copy->layers = g_memdup2(q->layers, (q->layer_count + 1) * sizeof *q->layers);
    copy->quantizers = g_memdup2(q->quantizers, q->graph->value_count * sizeof *q->quantizers);
    for (size_t i = 0; i < q->layer_count; i++)
        qs_fit_share(q->layers[i].fit);
    for (size_t value = 0; value < q->graph->value_count; value++) {
        qs_statistics_share(q->quantizers[value].statistics);
        qs_fit_share(q->quantizers[value].fit);
    }
    return copy;
}

void qs_quantized_free(struct qs_quantized *q)
{
    if (!q)
        return;
    for (size_t i = 0; i < q->layer_count; i++)
        qs_fit_free(q->layers[i].fit);
    qs_release_quantizers(q);
    qs_structure_free(q->structure);
    qs_structure_free(q->model_structure);
    g_free(q->layers);
    g_free(q->plan);
    g_free(q);
}

static int check_settings(const struct qs_target *target, const struct qs_settings *settings,
                          struct qs_error *err)
{
    const double *value = settings->value;

    if (value[QS_SKIP] != 0)
        return 0;
    if (target->symmetric_only && value[QS_SYMMETRIC] == 0)
        return qs_error_set(err, "the target %s takes only symmetric grids", target->name);
    for (int setting = QS_WEIGHT_FORMAT; setting <= QS_ACTIVATION_FORMAT; setting++)
        if (!g_strv_contains(target->formats, qs_formats[(size_t)value[setting]]->name))
            return qs_error_set(err, "the target %s does not take the format %s", target->name,
                                qs_formats[(size_t)value[setting]]->name);
    return 0;
}

int qs_quantized_set_plan(struct qs_quantized *q, const struct qs_plan *plan, struct qs_error *err)
{
    const struct qs_tensor_settings *tensors = qs_plan_tensors(plan);

    if (plan->layer_count != q->layer_count)
        return qs_error_set(err, "the plan has %zu layers, but the model has %zu",
                            plan->layer_count, q->layer_count);
    for (size_t i = 0; i < q->layer_count; i++)
        if (check_settings(plan->target, &plan->layers[i], err) < 0)
            return qs_error_prefix(err, "layer '%s'", q->layers[i].name);
    for (size_t i = 0; i < plan->tensor_count; i++)
        if (check_settings(plan->target, &tensors[i].settings, err) < 0)
            return qs_error_prefix(err, "tensor '%s'", q->model->values[tensors[i].value].name);
    if (plan->tensor_count && !q->layer_count)
        return qs_error_set(err, "the model has no layer, so its tensors cannot be quantized");
    take_plan(q, qs_plan_copy(plan));
    return 0;
}

bool qs_quantized_ready(const struct qs_quantized *q)
{
    for (size_t i = 0; i < q->layer_count; i++)
        if (!q->layers[i].fresh)
            return false;
    for (size_t value = 0; value < q->graph->value_count; value++)
        if (q->quantizers[value].coded ? !q->quantizers[value].fit
                                       : q->quantizers[value].enabled && !q->calibrated)
            return false;
    return qs_rescale_key(q) == q->rescaled_for;
}

int qs_quantized_restore_graph(struct qs_quantized *q, struct qs_graph *graph, struct qs_error *err)
{
    struct qs_structure *structure =
        qs_structure_new(graph, q->input_shapes, q->model_structure, err);

    if (!structure)
        return -1;
    qs_adopt_structure(q, structure);
    qs_refresh(q);
    return 0;
}

static bool codes_are_valid(const struct qs_fit *fit)
{
    for (size_t i = 0; i < fit->scale_rows * fit->blocks; i++)
        if (!(fit->scales[i] > 0) || isinf(fit->scales[i]) || fit->zero_points[i] < fit->lowest ||
            fit->zero_points[i] > fit->highest || (fit->format != QS_INT && fit->zero_points[i]))
            return false;
    for (size_t i = 0; i < fit->weight_count; i++)
        if (qs_fit_code(fit, i) < fit->lowest || qs_fit_code(fit, i) > fit->highest)
            return false;
    return true;
}

static bool range_is_valid(int format, int32_t lowest, int32_t highest)
{
    const struct qs_format *uneven = qs_uneven(format);

    return !uneven || (lowest == uneven->lowest && highest == uneven->highest);
}

static bool fit_is_valid(const struct qs_fit *fit, const struct qs_tensor *weight,
                         const struct qs_rows *rows)
{
    if (fit->trace_count > QS_MAX_TRACE || fit->bits == QS_FLOAT_BITS)
        return fit->trace_count <= QS_MAX_TRACE;
    return weight && fit->bits >= 2 && fit->bits <= 16 && fit->lowest >= -(1 << (fit->bits - 1)) &&
           fit->highest < 1 << (fit->bits - 1) &&
           range_is_valid(fit->format, fit->lowest, fit->highest) &&
           fit->weight_count == qs_tensor_count(weight) && fit->row_count == qs_rows_count(rows) &&
           (fit->scale_rows == 1 || fit->scale_rows == weight->shape.dim[rows->axis]) &&
           fit->block_size && fit->block_size <= qs_rows_width(rows) &&
           fit->blocks == qs_divide_up(qs_rows_width(rows), fit->block_size) &&
           (fit->blocks == 1 || weight->shape.rank == 2) && codes_are_valid(fit);
}

static bool layer_is_valid(const struct qs_quantized *q, size_t index)
{
    const struct qs_layer *layer = &q->layers[index];

    if (!layer->fit)
        return !layer->fresh;
    return (!layer->fresh || layer->fit->bits == qs_layer_weight_bits(q, index)) &&
           fit_is_valid(layer->fit, layer->weight, &layer->rows);
}

static bool quantizer_is_valid(const struct qs_quantized *q, int value, const struct qs_grid *grid)
{
    const struct qs_quantizer *quantizer = &q->quantizers[value];
    const struct qs_statistics *statistics = quantizer->statistics;

    if (quantizer->fit) {
        const struct qs_tensor *constant = qs_graph_constant(q->graph, value);
        struct qs_rows rows = quantizer->coded ? qs_constant_rows(constant) : (struct qs_rows){};

        return quantizer->coded && quantizer->fit->bits != QS_FLOAT_BITS &&
               fit_is_valid(quantizer->fit, constant, &rows);
    }
    if (grid->scale != 0 &&
        (!(grid->scale > 0) || isinf(grid->scale) || grid->lowest < INT16_MIN ||
         grid->highest > UINT16_MAX || grid->zero_point < grid->lowest ||
         grid->zero_point > grid->highest || (grid->format != QS_INT && grid->zero_point) ||
         !range_is_valid(grid->format, grid->lowest, grid->highest)))
        return false;
    if (!statistics)
        return !(quantizer->beside_layer && q->calibrated);
    return statistics->channel_count == qs_channel_count(q, value) &&
           statistics->values.top >= QS_LOWEST_TOP && statistics->values.top <= 128 &&
           isfinite(statistics->min) && isfinite(statistics->max) && statistics->inlier_max >= 0;
}

int qs_quantized_resume(struct qs_quantized *q, const struct qs_grid *grids, struct qs_error *err)
{
    g_autofree bool *fresh = g_new(bool, q->layer_count + 1);
    bool all_fresh = true;

    for (int value = 0; value < (int)q->graph->value_count; value++) {
        if (!quantizer_is_valid(q, value, &grids[value]))
            return qs_error_set(err, "the saved quantizer of '%s' does not fit the model",
                                q->quantizers[value].name);
        q->quantizers[value].grid = grids[value];
    }
    for (size_t i = 0; i < q->layer_count; i++) {
        if (!layer_is_valid(q, i))
            return qs_error_set(err, "the saved fit of layer '%s' does not fit the model",
                                q->layers[i].name);
        fresh[i] = q->layers[i].fresh;
        all_fresh = all_fresh && fresh[i];
    }
    qs_choose_grids(q, true);
    qs_refresh(q);
    for (size_t i = 0; i < q->layer_count; i++) {
        q->layers[i].fresh = fresh[i];
        q->layers[i].fit_stamp = fresh[i] ? q->layers[i].stamp : 0;
    }
    /* Work that was saved half-way may not have been rescaled for its plan yet. */
    q->rescaled_for = all_fresh ? qs_rescale_key(q) : QS_RESCALING_UNKNOWN;
    return 0;
}
