/* What the plan means for each layer and weight. */
#include "base/random.h"
#include "quant/private.h"

constexpr int MEAN_TOKENS = 512;

const struct qs_node *qs_layer_node(const struct qs_quantized *q, size_t layer)
{
    return &q->graph->nodes[q->layers[layer].node];
}

bool qs_is_convolution(const struct qs_quantized *q, size_t layer)
{
    return qs_layer_node(q, layer)->op->layout == QS_LAYOUT_CHANNELS_LAST;
}

const float *qs_layer_bias(const struct qs_quantized *q, size_t layer)
{
    const struct qs_tensor *bias =
        qs_graph_constant(q->graph, qs_node_input(qs_layer_node(q, layer), 2));

    return bias ? bias->data : nullptr;
}

size_t qs_layer_channels(const struct qs_layer *layer)
{
    return layer->weight ? qs_rows_count(&layer->rows) : 1;
}

size_t qs_layer_tokens(const struct qs_quantized *q, size_t index)
{
    const struct qs_layer *layer = &q->layers[index];

    return MAX(qs_shape_count(&layer->output_shape) /
                   (qs_layer_channels(layer) * q->batching.smallest),
               1);
}

int qs_layer_near(const struct qs_quantized *q, int node)
{
    for (size_t i = 0; i < q->layer_count; i++)
        if (q->layers[i].node >= node)
            return (int)i;
    return (int)q->layer_count - 1;
}

double qs_layer_setting(const struct qs_quantized *q, size_t layer, enum qs_setting setting)
{
    return q->plan->layers[layer].value[setting];
}

struct qs_settings qs_settings_for(const struct qs_quantized *q, size_t layer, int value)
{
    struct qs_settings settings = q->plan->layers[layer];

    if (value != q->layers[layer].input)
        settings.value[QS_THRESHOLD] = QS_AUTO;
    if (q->quantizers[value].rule != QS_NONE)
        qs_settings_overlay(&settings,
                            &qs_plan_tensors(q->plan)[q->quantizers[value].rule].settings, ~0U);
    if (q->plan->target->block_bits && qs_layer_weight_bits(q, layer) != QS_FLOAT_BITS &&
        qs_layer_layout(q, layer).blocks > 1)
        settings.value[QS_ACTIVATION_BITS] = QS_FLOAT_BITS;
    return settings;
}

static int allowed_bits(const struct qs_target *target, const struct qs_settings *settings,
                        enum qs_setting width, enum qs_setting format)
{
    int bits = (int)settings->value[width];
    int own = qs_formats[(size_t)settings->value[format]]->bits;

    if (settings->value[QS_SKIP] != 0 || bits == QS_FLOAT_BITS)
        return QS_FLOAT_BITS;
    return own ? own : bits > target->widest_bits ? QS_FLOAT_BITS : bits;
}

int qs_weight_bits(const struct qs_target *target, const struct qs_settings *settings)
{
    return allowed_bits(target, settings, QS_WEIGHT_BITS, QS_WEIGHT_FORMAT);
}

int qs_activation_bits(const struct qs_target *target, const struct qs_settings *settings)
{
    return allowed_bits(target, settings, QS_ACTIVATION_BITS, QS_ACTIVATION_FORMAT);
}

int qs_layer_weight_bits(const struct qs_quantized *q, size_t layer)
{
    return q->layers[layer].weight ? qs_weight_bits(q->plan->target, &q->plan->layers[layer])
                                   : QS_FLOAT_BITS;
}

int qs_layer_wanted_bits(const struct qs_quantized *q, size_t layer)
{
    struct qs_settings settings = qs_settings_for(q, layer, q->layers[layer].input);

    return qs_activation_bits(q->plan->target, &settings);
}

int qs_layer_activation_bits(const struct qs_quantized *q, size_t layer)
{
    const struct qs_layer *entry = &q->layers[layer];

    return qs_reads_quantized(q, entry->node, entry->input)
               ? q->quantizers[entry->input].scheme.bits
               : QS_FLOAT_BITS;
}

const struct qs_rounding *qs_layer_rounding(const struct qs_quantized *q, size_t layer)
{
    return &qs_roundings[(size_t)qs_layer_setting(q, layer, QS_ROUNDING)];
}

bool qs_layer_needs_hessian(const struct qs_quantized *q, size_t layer)
{
    return qs_layer_weight_bits(q, layer) != QS_FLOAT_BITS && qs_layer_rounding(q, layer)->solve;
}

static struct qs_fit layout_of(const struct qs_target *target, const struct qs_settings *settings,
                               const struct qs_shape *shape, const struct qs_rows *rows,
                               unsigned needs)
{
    const double *value = settings->value;
    struct qs_fit fit = {.bits = qs_weight_bits(target, settings)};
    const struct qs_format *uneven = qs_uneven((int)value[QS_WEIGHT_FORMAT]);

    if (fit.bits == QS_FLOAT_BITS)
        return fit;
    fit.format = (int)value[QS_WEIGHT_FORMAT];
    fit.symmetric = uneven || value[QS_SYMMETRIC] != 0;
    fit.highest = uneven ? uneven->highest : (1 << (fit.bits - 1)) - 1;
    /* Runtimes expect full-width symmetric weights to leave out the lowest code. */
    fit.lowest = uneven ? uneven->lowest : -fit.highest - !(fit.bits >= 8 && fit.symmetric);
    fit.row_count = qs_rows_count(rows);
    fit.weight_count = qs_shape_count(shape);
    fit.scale_rows = value[QS_GRANULARITY] == QS_PER_TENSOR || (needs & QS_NEEDS_ONE_SCALE)
                         ? 1
                         : shape->dim[rows->axis];
    fit.block_size = qs_rows_width(rows);
    if (value[QS_GRANULARITY] == QS_PER_BLOCK && shape->rank == 2)
        fit.block_size =
            MIN(value[QS_BLOCK_SIZE] == QS_AUTO ? target->block_size : (size_t)value[QS_BLOCK_SIZE],
                fit.block_size);
    fit.blocks = qs_divide_up(qs_rows_width(rows), fit.block_size);
    return fit;
}

static struct qs_fit unlimited_layout(const struct qs_quantized *q, size_t index)
{
    const struct qs_layer *layer = &q->layers[index];

    if (!layer->weight)
        return (struct qs_fit){.bits = QS_FLOAT_BITS};
    return layout_of(q->plan->target, &q->plan->layers[index], &layer->weight->shape, &layer->rows,
                     qs_target_rule(q->plan->target, qs_layer_node(q, index)->op)->needs);
}

/* No integer kernel takes wider operands, or blocks. */
static bool has_integer_kernel(const struct qs_quantized *q, size_t layer)
{
    struct qs_fit layout = unlimited_layout(q, layer);

    return qs_layer_activation_bits(q, layer) <= 8 && layout.bits <= 8 && layout.blocks == 1 &&
           layout.format == QS_INT && q->quantizers[q->layers[layer].input].scheme.format == QS_INT;
}

int32_t qs_layer_pair_limit(const struct qs_quantized *q, size_t index)
{
    const struct qs_layer *layer = &q->layers[index];
    bool depthwise = layer->rows.channels == 1 && layer->rows.outputs == 1; /* it widens first */

    if (!q->plan->target->adds_pairs || !has_integer_kernel(q, index) || depthwise)
        return 0;
    int32_t limit = INT16_MAX / ((1 << qs_layer_activation_bits(q, index)) - 1);
    return 1 << qs_layer_weight_bits(q, index) > limit ? limit : 0;
}

struct qs_fit qs_layer_layout(const struct qs_quantized *q, size_t index)
{
    struct qs_fit fit = unlimited_layout(q, index);
    int32_t limit =
        qs_layer_setting(q, index, QS_OVERFLOW_FIX) != 0 ? qs_layer_pair_limit(q, index) : 0;

    if (fit.symmetric) {
        fit.pair_limit = limit;
    } else if (limit) { /* Beside a zero point, even two zeros may add up to much. */
        fit.lowest = -limit / 2;
        fit.highest = limit / 2;
    }
    return fit;
}

struct qs_rows qs_constant_rows(const struct qs_tensor *constant)
{
    size_t width = qs_shape_product(&constant->shape, 1, constant->shape.rank);

    return (struct qs_rows){1,     constant->shape.dim[0], 1,
                            width, .output_stride = width, .channel_stride = 1};
}

struct qs_fit qs_constant_layout(const struct qs_quantized *q, int value)
{
    const struct qs_tensor *constant = qs_graph_constant(q->graph, value);
    struct qs_rows rows = qs_constant_rows(constant);

    return layout_of(q->plan->target, &q->quantizers[value].settings, &constant->shape, &rows, 0);
}

size_t qs_layer_bytes(const struct qs_quantized *q, size_t index)
{
    const struct qs_layer *layer = &q->layers[index];
    struct qs_fit fit = qs_layer_layout(q, index);

    if (layer->weight && fit.bits == QS_FLOAT_BITS)
        return (layer->params + qs_rows_count(&layer->rows)) * sizeof(float);
    return qs_fit_bytes(&fit);
}

float qs_layer_bias_scale(const struct qs_quantized *q, size_t layer)
{
    /* Runtimes round a float bias to this grid themselves. */
    return has_integer_kernel(q, layer) ? q->quantizers[q->layers[layer].input].grid.scale : 0;
}

bool qs_layer_needs_fisher(const struct qs_quantized *q, size_t layer)
{
    return qs_layer_needs_hessian(q, layer) &&
           qs_layer_setting(q, layer, QS_EFFORT) == QS_EFFORT_HIGH;
}

/* The mean of each of a layer's inputs, from the means of its channels: windows near an edge see
 * padding, so the patches of an image made of those means are averaged. */
int qs_layer_mean_inputs(const struct qs_quantized *q, size_t index, double *means,
                         struct qs_error *err)
{
    const struct qs_layer *layer = &q->layers[index];
    const struct qs_node *node = qs_layer_node(q, index);
    const struct qs_statistics *statistics = q->quantizers[layer->input].statistics;
    size_t width = layer->rows.groups * qs_rows_width(&layer->rows);
    size_t tokens = qs_shape_count(&layer->output_shape) / qs_rows_count(&layer->rows);
    size_t count = MIN(tokens, MEAN_TOKENS);
    g_autoptr(qs_tensor) input = qs_tensor_new(QS_FLOAT, &layer->input_shape, err);
    g_autofree float *patch = g_new(float, width);
    struct qs_tensor output = {.shape = layer->output_shape};
    const struct qs_tensor *in[] = {input, layer->weight, nullptr};
    uint64_t random = 0;

    if (!input)
        return -1;
    if (statistics->channel_count != layer->rows.groups * layer->rows.channels)
        return 0;
    for (size_t i = 0, total = qs_tensor_count(input); i < total; i++)
        ((float *)input->data)[i] = i < statistics->channel_count
                                        ? (float)qs_channel_mean(statistics, i)
                                        : ((float *)input->data)[i - statistics->channel_count];
    for (size_t i = 0; i < count; i++) {
        size_t token = qs_stratified(i, count, tokens, &random);

        node->op->linear->gather(
            &(struct qs_call){.node = node, .in = in, .out = (struct qs_tensor *[]){&output}},
            &token, 1, patch);
        for (size_t k = 0; k < width; k++)
            means[k] += patch[k] / (double)count;
    }
    return 0;
}
