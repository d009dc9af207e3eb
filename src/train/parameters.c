/* The layers' parameters: from the fits, into the simulation, and back into the fits. */
#include <cblas.h>

#include "base/vector.h"
#include "train/trainer.h"

/* How far from its code towards the float weight a level may start. */
constexpr float START_OFFSET = 0.4F;

struct qs_block qs_block_at(const struct qs_fit *fit, size_t index)
{
    size_t width = fit->weight_count / fit->row_count;
    size_t row = index / fit->blocks;
    size_t first = index % fit->blocks * fit->block_size;
    size_t entry = row % fit->scale_rows * fit->blocks + index % fit->blocks;

    return (struct qs_block){row,
                             row * width + first,
                             MIN(fit->block_size, width - first),
                             entry,
                             (float)(fit->lowest - fit->zero_points[entry]),
                             (float)(fit->highest - fit->zero_points[entry])};
}

double qs_mean_square(const struct qs_statistics *statistics)
{
    double sum = 0;

    if (!statistics || !statistics->channel_count)
        return 0;
    for (size_t channel = 0; channel < statistics->channel_count; channel++)
        sum += qs_channel_mean_square(statistics, channel);
    return sum / (double)statistics->channel_count;
}

/* A transposed convolution's output sees only a share of its taps. */
static float *input_means(const struct qs_quantized *q, const struct qs_layer *layer)
{
    const struct qs_statistics *statistics = q->quantizers[layer->input].statistics;
    const struct qs_rows *rows = &layer->rows;
    size_t width = qs_rows_width(rows);
    float *means = g_new0(float, rows->groups *width);
    double share = (double)(layer->macs * q->batching.smallest) /
                   (double)MAX(qs_shape_count(&layer->output_shape) * width, 1);

    if (!statistics || statistics->channel_count != rows->groups * rows->channels)
        return means;
    for (size_t i = 0; i < rows->groups * width; i++)
        means[i] = (float)(share * qs_channel_mean(statistics, i / width * rows->channels +
                                                                   i % rows->channels));
    return means;
}

const float *qs_row_means(const struct qs_trainer *t, const struct qs_trained_layer *layer,
                          size_t row)
{
    const struct qs_rows *rows = &t->q->layers[layer->index].rows;

    return layer->means + row / rows->outputs * qs_rows_width(rows);
}

static int measure_rows(const struct qs_layer *layer, float *sizes, struct qs_error *err)
{
    size_t width = qs_rows_width(&layer->rows);
    g_autofree float *matrix = qs_alloc(layer->params, sizeof *matrix, err);

    if (!matrix)
        return -1;
    qs_rows_pack(&layer->rows, layer->weight->data, matrix, sizeof *matrix);
    for (size_t row = 0; row < qs_rows_count(&layer->rows); row++) {
        double sum = 0;

        for (size_t i = row * width; i < (row + 1) * width; i++)
            sum += (double)matrix[i] * matrix[i];
        sizes[row] = (float)sqrt(sum / (double)width);
    }
    return 0;
}

int qs_parameters_lay_out(struct qs_trainer *t, struct qs_error *err)
{
    const struct qs_quantized *q = t->q;
    enum qs_weight_scales mode =
        (enum qs_weight_scales)qs_trainer_option(t, QS_TRAIN_WEIGHT_SCALES);

    t->layers = g_new0(struct qs_trained_layer, q->layer_count);
    for (size_t i = 0; i < q->layer_count; i++) {
        const struct qs_fit *fit = q->layers[i].fit;
        struct qs_trained_layer *layer = &t->layers[t->layer_count];
        bool widest = qs_layer_setting(q, i, QS_WEIGHT_RANGE) == QS_RANGE_ABSMAX;

        if (fit->bits == QS_FLOAT_BITS)
            continue;
        *layer = (struct qs_trained_layer){
            .index = i,
            .levels = t->parameter_count,
            .bias = t->parameter_count + fit->weight_count,
            .scales = t->parameter_count + fit->weight_count + fit->row_count,
            .mode = widest && mode == QS_SCALES_LEARNED ? QS_SCALES_ABSMAX : mode,
            .sizes = g_new(float, fit->row_count),
            .means = input_means(q, &q->layers[i]),
            .input_size = (float)sqrt(qs_mean_square(q->quantizers[q->layers[i].input].statistics)),
        };
        t->layer_count++;
        t->parameter_count = layer->scales + fit->scale_rows * fit->blocks;
        /* Updates are written into the simulation's weights, which so cannot be codes. */
        struct qs_tensor *weights = qs_tensor_new(QS_FLOAT, &q->layers[i].weight->shape, err);
        struct qs_graph *graph = t->simulation->graph;
        qs_graph_set_constant(graph, graph->nodes[t->simulation->layer_nodes[i]].inputs[1],
                              weights);
        if (!weights || measure_rows(&q->layers[i], layer->sizes, err) < 0)
            return -1;
    }
    return 0;
}

QS_VECTORIZED static void round_block(const float *latent, float *restrict levels,
                                      struct qs_block block)
{
    for (size_t i = block.first; i < block.first + block.count; i++)
        levels[i] = qs_clamp(nearbyintf(latent[i]), block.low, block.high);
}

static void round_levels(const struct qs_trainer *t, const struct qs_trained_layer *layer,
                         float *levels)
{
    const struct qs_fit *fit = t->q->layers[layer->index].fit;

    for (size_t index = 0; index < fit->row_count * fit->blocks; index++)
        round_block(qs_trainer_array(t, QS_TRAIN_PARAMETERS) + layer->levels, levels,
                    qs_block_at(fit, index));
    qs_fit_limit_pairs(fit, levels);
}

static void round_weights(const struct qs_trainer *t, const struct qs_trained_layer *layer,
                          float *matrix)
{
    const struct qs_fit *fit = t->q->layers[layer->index].fit;
    const float *parameters = qs_trainer_array(t, QS_TRAIN_PARAMETERS);

    round_levels(t, layer, matrix);
    for (size_t index = 0; index < fit->row_count * fit->blocks; index++) {
        struct qs_block block = qs_block_at(fit, index);

        cblas_sscal((int)block.count, parameters[layer->scales + block.entry], matrix + block.first,
                    1);
    }
}

static float mean_product(const struct qs_trainer *t, const struct qs_trained_layer *layer,
                          const float *matrix, size_t row)
{
    size_t width = qs_rows_width(&t->q->layers[layer->index].rows);

    return cblas_sdot((int)width, matrix + row * width, 1, qs_row_means(t, layer, row), 1);
}

static int take_layer(struct qs_trainer *t, const struct qs_trained_layer *trained,
                      struct qs_error *err)
{
    const struct qs_layer *layer = &t->q->layers[trained->index];
    const struct qs_fit *fit = layer->fit;
    float *parameters = qs_trainer_array(t, QS_TRAIN_PARAMETERS);
    float *levels = parameters + trained->levels;
    g_autofree int16_t *codes = qs_fit_codes(fit, &layer->rows, err);

    if (!codes)
        return -1;
    qs_rows_pack(&layer->rows, layer->weight->data, levels, sizeof *levels);
    for (size_t index = 0; index < fit->row_count * fit->blocks; index++) {
        struct qs_block block = qs_block_at(fit, index);

        for (size_t i = block.first; i < block.first + block.count; i++) {
            float level = (float)(codes[i] - fit->zero_points[block.entry]);

            levels[i] = qs_clamp(levels[i] / fit->scales[block.entry], level - START_OFFSET,
                                 level + START_OFFSET);
        }
    }
    memcpy(parameters + trained->scales, fit->scales,
           fit->scale_rows * fit->blocks * sizeof(float));
    round_weights(t, trained, t->gradient);
    for (size_t row = 0; row < fit->row_count; row++)
        parameters[trained->bias + row] =
            fit->bias[row] + mean_product(t, trained, t->gradient, row);
    return 0;
}

int qs_parameters_take(struct qs_trainer *t, struct qs_error *err)
{
    for (size_t i = 0; i < t->layer_count; i++)
        if (take_layer(t, &t->layers[i], err) < 0)
            return -1;
    for (const struct qs_trained_grid *grid = t->grids; grid < t->grids + t->grid_count; grid++)
        qs_trainer_array(t, QS_TRAIN_PARAMETERS)[grid->scale] =
            t->q->quantizers[grid->value].grid.scale;
    return 0;
}

/* Input 1 or 2 of a layer in the simulation, which has these constants to itself. */
static float *simulated(const struct qs_trainer *t, size_t layer, size_t input)
{
    const struct qs_graph *graph = t->simulation->graph;

    return qs_graph_constant(graph, graph->nodes[t->simulation->layer_nodes[layer]].inputs[input])
        ->data;
}

void qs_parameters_apply(struct qs_trainer *t, const struct qs_trained_layer *layer, float *matrix)
{
    const struct qs_layer *model = &t->q->layers[layer->index];
    const struct qs_fit *fit = model->fit;
    const float *parameters = qs_trainer_array(t, QS_TRAIN_PARAMETERS);
    float input_scale =
        qs_layer_bias_scale(t->q, layer->index) > 0 ? t->present[model->input].scale : 0;
    float *bias = simulated(t, layer->index, 2);

    round_weights(t, layer, matrix);
    for (size_t row = 0; row < fit->row_count; row++) {
        float unit = input_scale * parameters[layer->scales + row % fit->scale_rows * fit->blocks];
        float exact = parameters[layer->bias + row] - mean_product(t, layer, matrix, row);

        bias[row] = unit > 0 ? qs_clamp(nearbyintf(exact / unit), -0x1p30F, 0x1p30F) * unit : exact;
    }
    qs_rows_unpack(&model->rows, matrix, simulated(t, layer->index, 1), sizeof *matrix);
    qs_program_forget(t->runner->programs[QS_ROUNDED], t->simulation->layer_nodes[layer->index]);
}

static int install_layer(struct qs_trainer *t, const struct qs_trained_layer *trained,
                         struct qs_error *err)
{
    struct qs_layer *layer = &t->q->layers[trained->index];
    const float *parameters = qs_trainer_array(t, QS_TRAIN_PARAMETERS);
    g_autofree float *levels = qs_alloc(layer->params, sizeof *levels, err);
    g_autoptr(qs_fit) fit = qs_fit_new(layer->fit, err);
    g_autofree int16_t *codes = qs_alloc(layer->params, sizeof *codes, err);

    if (!levels || !fit || !codes)
        return -1;
    round_levels(t, trained, levels);
    memcpy(fit->zero_points, layer->fit->zero_points,
           fit->scale_rows * fit->blocks * sizeof(int16_t));
    for (size_t index = 0; index < fit->row_count * fit->blocks; index++) {
        struct qs_block block = qs_block_at(fit, index);

        for (size_t i = block.first; i < block.first + block.count; i++)
            codes[i] = (int16_t)(levels[i] + (float)fit->zero_points[block.entry]);
    }
    if (qs_fit_set_codes(fit, &layer->rows, codes, err) < 0)
        return -1;
    memcpy(fit->scales, parameters + trained->scales,
           fit->scale_rows * fit->blocks * sizeof(float));
    memcpy(fit->bias, simulated(t, trained->index, 2), fit->row_count * sizeof *fit->bias);
    fit->trained = true;
    fit->fell_back = false;
    /* These describe codes that are gone. */
    fit->accuracy = fit->nearest = (struct qs_accuracy){};
    fit->trace_count = 0;
    qs_fit_free(layer->fit);
    layer->fit = g_steal_pointer(&fit);
    return 0;
}

int qs_parameters_install(struct qs_trainer *t, struct qs_error *err)
{
    for (size_t i = 0; i < t->layer_count; i++)
        if (install_layer(t, &t->layers[i], err) < 0)
            return -1;
    return qs_quantized_resume(t->q, t->present, err);
}
