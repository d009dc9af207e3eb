/* Runs the float and the quantized model side by side, and compares them. */
#include "quantscope/metrics.h"

#include "analysis/study.h"
#include "base/vector.h"

/* Clipping is told of if it leaves less than this, and makes many times the expected error. */
constexpr double CLIPPED_DB = 25;
constexpr double CLIPPED_TIMES = 5;

struct totals {
    struct qs_scores scores;
    struct qs_error_sums sums[]; /* the clipping of each layer's input, the channels of each layer,
                                    then the outputs' sums */
};

struct measurement {
    const struct qs_quantized *q;
    const struct qs_simulation *simulation;
    size_t *offsets; /* of each layer in the sums, and of the outputs */
};

QS_VECTORIZED static void add_difference(float *restrict to, const float *a, const float *b,
                                         size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] += a[i] - b[i];
}

QS_VECTORIZED static void add_clipping(const float *values, size_t count, struct qs_range range,
                                       struct qs_error_sums *sums)
{
    float signal = 0;
    float noise = 0;

#pragma omp simd reduction(+ : signal, noise)
    for (size_t i = 0; i < count; i++) {
        float error = values[i] - qs_clamp(values[i], range.low, range.high);

        signal += values[i] * values[i];
        noise += error * error;
    }
    qs_error_sums_add(sums, &(struct qs_error_sums){signal, 0, noise});
}

/* The float machine stands just before the layer. */
static int watch_clipping(struct qs_lane *lane, size_t index, struct qs_error *err)
{
    const struct qs_quantized *q = ((const struct measurement *)lane->context)->q;
    const struct qs_layer *layer = &q->layers[index];
    const struct qs_tensor *input = qs_machine_value(lane->machines[QS_EXACT], layer->input);

    if (!input || !qs_reads_quantized(q, layer->node, layer->input))
        return 0;
    input = qs_lane_unpadded(lane, 0, input, nullptr, err);
    if (input)
        add_clipping(input->data, qs_tensor_count(input),
                     qs_grid_range(&q->quantizers[layer->input].grid),
                     &((struct totals *)lane->sums)->sums[index]);
    return input ? 0 : -1;
}

static void find_clipped(const struct qs_quantized *q, const struct qs_error_sums *sums,
                         struct qs_metrics *metrics)
{
    for (size_t i = 0; i < q->layer_count; i++) {
        const struct qs_quantizer *input = &q->quantizers[q->layers[i].input];
        double decibels = qs_decibels(sums[i].signal, sums[i].noise);

        if (decibels >= fmin(CLIPPED_DB, metrics->clipped_db) || !isfinite(sums[i].noise))
            continue;
        struct qs_estimate expected = qs_grid_estimate(&input->grid, input->statistics);
        if (decibels <
            qs_decibels(expected.signal, CLIPPED_TIMES * (expected.rounding + expected.clipping))) {
            metrics->clipped_layer = i;
            metrics->clipped_db = decibels;
        }
    }
}

/* Both machines have just run the layer. */
static int compare_layer(struct qs_lane *lane, size_t index, struct qs_error *err)
{
    const struct measurement *m = lane->context;
    const struct qs_layer *layer = &m->q->layers[index];
    const struct qs_node *node = &m->simulation->graph->nodes[m->simulation->layer_nodes[index]];
    const struct qs_tensor *target = qs_machine_value(lane->machines[QS_EXACT], layer->output);
    const struct qs_tensor *output = qs_machine_value(lane->machines[QS_ROUNDED], node->outputs[0]);
    const struct qs_tensor *shortcuts[QS_SIDES];
    bool joins = true;

    if (!target || !qs_shape_equal(&target->shape, &output->shape))
        return 0;
    for (size_t side = 0; joins && side < QS_SIDES; side++) {
        const struct qs_tensor *shortcut = qs_machine_value(lane->machines[side], layer->shortcut);

        joins = shortcut && qs_shape_equal(&shortcut->shape, &output->shape);
        if (joins &&
            !(shortcuts[side] = qs_lane_view(lane, side, shortcut, output->channels_last, err)))
            return -1;
    }
    if (joins && !(target = qs_lane_copy(lane, QS_SIDES, target, output->channels_last, err)))
        return -1;
    if (joins)
        add_difference(target->data, shortcuts[QS_EXACT]->data, shortcuts[QS_ROUNDED]->data,
                       qs_tensor_count(output));
    target = qs_lane_unpadded(lane, 0, target, nullptr, err);
    output = qs_lane_unpadded(lane, 1, output, nullptr, err);
    if (!target || !output)
        return -1;
    qs_compare(target->data, output->data, qs_tensor_count(output),
               ((struct totals *)lane->sums)->sums + m->offsets[index], qs_layer_channels(layer));
    return 0;
}

static struct qs_output_sums *outputs_in(const struct measurement *m, struct totals *totals)
{
    return (struct qs_output_sums *)(totals->sums + m->offsets[m->q->layer_count]);
}

/* The models take turns, a layer at a time, so that nothing has to be kept. */
static int measure_batch(struct qs_lane *lane, struct qs_error *err)
{
    const struct measurement *m = lane->context;
    const struct qs_quantized *q = m->q;
    struct totals *totals = lane->sums;
    size_t reached[QS_SIDES] = {};

    for (size_t i = 0; i <= q->layer_count; i++) {
        bool last = i == q->layer_count;
        size_t stops[QS_SIDES] = {last ? q->graph->node_count : (size_t)q->layers[i].node + 1,
                                  last ? m->simulation->graph->node_count
                                       : (size_t)m->simulation->layer_nodes[i] + 1};

        if (!last && (qs_machine_run(lane->machines[QS_EXACT], reached[QS_EXACT],
                                     stops[QS_EXACT] - 1, nullptr, err) < 0 ||
                      watch_clipping(lane, i, err) < 0))
            return -1;
        reached[QS_EXACT] = last ? reached[QS_EXACT] : stops[QS_EXACT] - 1;
        for (size_t side = 0; side < QS_SIDES; reached[side] = stops[side], side++)
            if (qs_machine_run(lane->machines[side], reached[side], stops[side], nullptr, err) < 0)
                return -1;
        if (!last && compare_layer(lane, i, err) < 0)
            return -1;
    }
    return qs_lane_score(lane, lane->machines[QS_EXACT], lane->machines[QS_ROUNDED],
                         &(struct qs_tally){&totals->scores, .outputs = outputs_in(m, totals)},
                         err);
}

/* An output that is empty or zero in both models says nothing, and must not pass for exact. */
static struct qs_accuracy accuracy_if_any(const struct qs_error_sums *sums, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (sums[i].signal != 0 || sums[i].noise != 0)
            return qs_accuracy_of(sums, count);
    return (struct qs_accuracy){.cosine_error = NAN, .sqnr_db = NAN, .worst_channel_db = NAN};
}

static struct qs_metrics *summarise(const struct measurement *m, struct totals *totals,
                                    size_t samples)
{
    struct qs_metrics *metrics = qs_metrics_new(m->q->graph->output_count, m->q->layer_count);
    const struct qs_output_sums *outputs = outputs_in(m, totals);
    g_autofree struct qs_error_sums *errors = g_new(struct qs_error_sums, metrics->output_count);

    for (size_t i = 0; i < metrics->output_count; i++) {
        errors[i] = outputs[i].errors;
        metrics->outputs[i] = accuracy_if_any(&errors[i], 1);
        metrics->equal[i] = outputs[i].count > 0 ? outputs[i].equal / outputs[i].count : NAN;
    }
    for (size_t i = 0; i < QS_MAX_ROWS; i++)
        metrics->rows[i] = accuracy_if_any(&totals->scores.rows[i], 1);
    metrics->samples = samples;
    find_clipped(m->q, totals->sums, metrics);
    metrics->output = accuracy_if_any(errors, metrics->output_count);
    for (size_t i = 0; i < metrics->layer_count; i++)
        metrics->layers[i] =
            qs_accuracy_of(totals->sums + m->offsets[i], m->offsets[i + 1] - m->offsets[i]);
    for (size_t i = 0; qs_metric_table[i]; i++) {
        metrics->values[i] = qs_score_value(&totals->scores, i);
        if (qs_metric_table[i]->float_value)
            metrics->float_values[i] = qs_metric_table[i]->float_value(&totals->scores.of[i]);
    }
    metrics->values[QS_SQNR] = metrics->output.sqnr_db;
    if (metrics->output.known) {
        metrics->worst_db = qs_decibels(1, qs_score_loss(&totals->scores, QS_SQNR));
        metrics->margin_db = qs_score_margin(&totals->scores);
    }
    return metrics;
}

static double *list_decibels(const struct qs_error_sums *sums, size_t count)
{
    double *decibels = g_new(double, count);

    for (size_t i = 0; i < count; i++)
        decibels[i] = sums[i].signal > 0 ? qs_decibels(sums[i].signal, sums[i].noise) : NAN;
    return decibels;
}

struct qs_metrics *qs_measure_channels(const struct qs_quantized *q, const struct qs_source *source,
                                       double **channel_db, const struct qs_job *job,
                                       struct qs_error *err)
{
    g_autoptr(qs_simulation) simulation = qs_simulation_new(q, err);
    g_autofree size_t *offsets = g_new0(size_t, q->layer_count + 1);
    struct measurement m = {q, simulation, offsets};

    if (!simulation)
        return nullptr;
    offsets[0] = q->layer_count;
    for (size_t i = 0; i < q->layer_count; i++)
        offsets[i + 1] = offsets[i] + qs_layer_channels(&q->layers[i]);
    size_t bytes = sizeof(struct totals) + offsets[q->layer_count] * sizeof(struct qs_error_sums) +
                   q->graph->output_count * sizeof(struct qs_output_sums);
    g_autofree struct totals *totals = g_malloc0(bytes);
    g_autoptr(qs_runner) runner = qs_runner_new(q->graph, simulation->graph, &q->batching, job);
    int rc = qs_runner_run(runner,
                           &(struct qs_run){source, measure_batch, .context = &m, .sums = totals,
                                            .sum_bytes = bytes, .stage = "measuring"},
                           err);

    for (size_t i = 0; rc == 0 && channel_db && i < q->layer_count; i++)
        channel_db[i] = list_decibels(totals->sums + offsets[i], qs_layer_channels(&q->layers[i]));
    return rc < 0 ? nullptr : summarise(&m, totals, source->count);
}

struct qs_metrics *qs_measure(const struct qs_quantized *q, const struct qs_source *source,
                              const struct qs_job *job, struct qs_error *err)
{
    return qs_measure_channels(q, source, nullptr, job, err);
}

struct qs_metrics *qs_metrics_new(size_t output_count, size_t layer_count)
{
    struct qs_metrics *metrics = g_new(struct qs_metrics, 1);

    *metrics = (struct qs_metrics){
        .outputs = g_new0(struct qs_accuracy, output_count),
        .equal = g_new(double, output_count),
        .output_count = output_count,
        .clipped_layer = SIZE_MAX,
        .clipped_db = NAN,
        .worst_db = NAN,
        .margin_db = NAN,
        .layers = g_new0(struct qs_accuracy, layer_count),
        .layer_count = layer_count,
    };
    for (size_t i = 0; i < output_count; i++)
        metrics->equal[i] = NAN;
    for (size_t i = 0; i < QS_MAX_METRICS; i++)
        metrics->values[i] = metrics->float_values[i] = NAN;
    return metrics;
}

void qs_metrics_free(struct qs_metrics *metrics)
{
    if (!metrics)
        return;
    g_free(metrics->outputs);
    g_free(metrics->equal);
    g_free(metrics->layers);
    g_free(metrics);
}
