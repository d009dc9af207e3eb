/* Runs the float and the quantized model side by side, and compares them. */
#include "quantscope/metrics.h"

#include "analysis/study.h"
#include "base/vector.h"

struct totals {
    struct qs_scores scores;
    struct qs_error_sums sums[]; /* the channels of each layer, then one for each model output */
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

        for (size_t side = 0; side < QS_SIDES; reached[side] = stops[side], side++)
            if (qs_machine_run(lane->machines[side], reached[side], stops[side], nullptr, err) < 0)
                return -1;
        if (!last && compare_layer(lane, i, err) < 0)
            return -1;
    }
    for (size_t i = 0; i < m->q->graph->output_count; i++) {
        struct qs_output_pair pair;
        int rc =
            qs_lane_pair(lane, lane->machines[QS_EXACT], lane->machines[QS_ROUNDED], i, &pair, err);

        if (rc < 0)
            return -1;
        if (!rc)
            continue;
        qs_scores_add(&totals->scores, &pair);
        qs_compare(pair.exact->data, pair.actual->data, qs_tensor_count(pair.exact),
                   totals->sums + m->offsets[m->q->layer_count] + i, 1);
    }
    return 0;
}

static struct qs_metrics *summarise(const struct measurement *m, const struct totals *totals,
                                    size_t samples)
{
    struct qs_metrics *metrics = qs_metrics_new(m->q->graph->output_count, m->q->layer_count);
    const struct qs_error_sums *outputs = totals->sums + m->offsets[m->q->layer_count];

    metrics->samples = samples;
    metrics->output = qs_accuracy_of(outputs, metrics->output_count);
    for (size_t i = 0; i < metrics->output_count; i++)
        if (m->q->graph->outputs[i].dtype == QS_FLOAT)
            metrics->outputs[i] = qs_accuracy_of(&outputs[i], 1);
    for (size_t i = 0; i < metrics->layer_count; i++)
        metrics->layers[i] =
            qs_accuracy_of(totals->sums + m->offsets[i], m->offsets[i + 1] - m->offsets[i]);
    for (size_t i = 0; qs_metric_table[i]; i++) {
        metrics->values[i] = qs_score_value(&totals->scores, i);
        if (qs_metric_table[i]->float_value)
            metrics->float_values[i] = qs_metric_table[i]->float_value(&totals->scores.of[i]);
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
    for (size_t i = 0; i < q->layer_count; i++)
        offsets[i + 1] = offsets[i] + qs_layer_channels(&q->layers[i]);
    size_t bytes = sizeof(struct totals) + (offsets[q->layer_count] + q->graph->output_count) *
                                               sizeof(struct qs_error_sums);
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
        .output_count = output_count,
        .layers = g_new0(struct qs_accuracy, layer_count),
        .layer_count = layer_count,
    };
    for (size_t i = 0; i < QS_MAX_METRICS; i++)
        metrics->values[i] = metrics->float_values[i] = NAN;
    return metrics;
}

void qs_metrics_free(struct qs_metrics *metrics)
{
    if (!metrics)
        return;
    g_free(metrics->outputs);
    g_free(metrics->layers);
    g_free(metrics);
}
