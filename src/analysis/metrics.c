/* Runs the float and the quantized model side by side, and compares them. */
#include "quantscope/metrics.h"

#include "analysis/compare.h"
#include "base/vector.h"

enum model {
    FLOAT,
    QUANTIZED,
    MODELS,
};

struct totals {
    struct qs_votes votes[MODELS];
    struct qs_error_sums sums[]; /* the channels of each layer, then one for each model output */
};

struct measurement;

struct worker {
    struct measurement *all;
    struct qs_scratch *kept;  /* for each layer, the float output and then the float shortcut */
    struct qs_tensor *copies; /* the same */
    struct qs_scratch scratch[MODELS];
    struct totals *task;
    int thread;
};

struct measurement {
    const struct qs_quantized *q;
    const struct qs_source *source;
    const struct qs_simulation *simulation;
    struct qs_machines machines[MODELS];
    int *layer_of[MODELS]; /* for each value, the layer whose output it is */
    bool *watched[MODELS];
    struct worker *workers;
    size_t *offsets; /* of each layer in the sums, and of the outputs */
};

static int keep_copy(struct worker *worker, size_t index, const struct qs_tensor *tensor,
                     bool channels_last, struct qs_error *err)
{
    struct qs_tensor *copy = &worker->copies[index];

    *copy = *tensor;
    copy->channels_last = channels_last && tensor->shape.rank >= 3;
    copy->data = qs_scratch_reserve(&worker->kept[index], qs_tensor_bytes(tensor), err);
    if (!copy->data)
        return -1;
    qs_tensor_assign(copy, tensor);
    return 0;
}

static int see_float(void *context, int value, const struct qs_tensor *output, struct qs_error *err)
{
    struct worker *worker = context;
    const struct measurement *m = worker->all;
    size_t layer = (size_t)m->layer_of[FLOAT][value];
    const struct qs_tensor *shortcut =
        qs_machine_value(m->machines[FLOAT].of[worker->thread], m->q->layers[layer].shortcut);

    if (shortcut && keep_copy(worker, 2 * layer + 1, shortcut, output->channels_last, err) < 0)
        return -1;
    return keep_copy(worker, 2 * layer, output, output->channels_last, err);
}

QS_VECTORIZED static void add_difference(float *restrict to, const float *a, const float *b,
                                         size_t count)
{
    for (size_t i = 0; i < count; i++)
        to[i] += a[i] - b[i];
}

static int see_quantized(void *context, int value, const struct qs_tensor *output,
                         struct qs_error *err)
{
    struct worker *worker = context;
    const struct measurement *m = worker->all;
    size_t layer = (size_t)m->layer_of[QUANTIZED][value];
    const struct qs_tensor *shortcut =
        qs_machine_value(m->machines[QUANTIZED].of[worker->thread], m->q->layers[layer].shortcut);
    struct qs_tensor *target = &worker->copies[2 * layer];
    struct qs_tensor view;

    if (!qs_shape_equal(&target->shape, &output->shape))
        return 0;
    if (shortcut && qs_shape_equal(&shortcut->shape, &output->shape) &&
        qs_shape_equal(&target[1].shape, &output->shape)) {
        if (qs_tensor_view(shortcut, output->channels_last, worker->scratch, &view, err) < 0)
            return -1;
        add_difference(target->data, target[1].data, view.data, qs_tensor_count(output));
    }
    qs_compare(target->data, output->data, qs_tensor_count(output),
               worker->task->sums + m->offsets[layer], m->offsets[layer + 1] - m->offsets[layer]);
    return 0;
}

static int compare_outputs(struct worker *worker, const struct qs_batch *batch,
                           struct qs_error *err)
{
    const struct measurement *m = worker->all;

    for (size_t i = 0; i < m->q->graph->output_count; i++) {
        struct qs_tensor outputs[MODELS];

        for (int model = 0; model < MODELS; model++)
            if (qs_machine_output(m->machines[model].of[worker->thread], i, batch,
                                  &worker->scratch[model], &outputs[model], err) < 0)
                return -1;
        if (!qs_comparable(&outputs[FLOAT], &outputs[QUANTIZED]))
            continue;
        qs_compare(outputs[FLOAT].data, outputs[QUANTIZED].data, qs_tensor_count(&outputs[FLOAT]),
                   worker->task->sums + m->offsets[m->q->layer_count] + i, 1);
        for (int model = 0; i == 0 && model < MODELS; model++)
            qs_vote(&worker->task->votes[model], &outputs[FLOAT], &outputs[model], batch,
                    m->source->labels);
    }
    return 0;
}

static int measure_batch(void *context, int thread, const struct qs_batch *batch, void *sums,
                         struct qs_error *err)
{
    struct measurement *m = context;
    struct worker *worker = &m->workers[thread];
    struct qs_machine *exact = m->machines[FLOAT].of[thread];
    struct qs_machine *quantized = m->machines[QUANTIZED].of[thread];

    worker->task = sums;
    if (qs_machine_feed(exact, m->source, batch, err) < 0 ||
        qs_machine_feed_like(quantized, exact, err) < 0 ||
        qs_machine_run(exact, 0, m->q->graph->node_count,
                       &(struct qs_observer){m->watched[FLOAT], see_float, worker}, err) < 0 ||
        qs_machine_run(quantized, 0, m->simulation->graph->node_count,
                       &(struct qs_observer){m->watched[QUANTIZED], see_quantized, worker},
                       err) < 0)
        return -1;
    return compare_outputs(worker, batch, err);
}

size_t qs_layer_channels(const struct qs_layer *layer)
{
    return layer->weight ? qs_rows_count(&layer->rows) : 1;
}

static void start(struct measurement *m, const struct qs_job *job)
{
    const struct qs_quantized *q = m->q;
    const struct qs_graph *graphs[MODELS] = {q->graph, m->simulation->graph};

    for (int model = 0; model < MODELS; model++) {
        m->machines[model] = qs_machines_start(graphs[model], job);
        m->layer_of[model] = g_new(int, graphs[model]->value_count);
        m->watched[model] = g_new0(bool, graphs[model]->value_count);
        for (size_t i = 0; i < q->layer_count; i++) {
            int node = model == FLOAT ? q->layers[i].node : m->simulation->layer_nodes[i];
            int value = graphs[model]->nodes[node].outputs[0];

            m->layer_of[model][value] = (int)i;
            m->watched[model][value] = true;
        }
    }
    m->offsets = g_new0(size_t, q->layer_count + 1);
    for (size_t i = 0; i < q->layer_count; i++)
        m->offsets[i + 1] = m->offsets[i] + qs_layer_channels(&q->layers[i]);
    m->workers = g_new(struct worker, job->threads);
    for (int i = 0; i < job->threads; i++)
        m->workers[i] = (struct worker){.all = m,
                                        .kept = g_new0(struct qs_scratch, 2 * q->layer_count),
                                        .copies = g_new0(struct qs_tensor, 2 * q->layer_count),
                                        .thread = i};
}

static void stop(struct measurement *m, const struct qs_job *job)
{
    for (struct worker *worker = m->workers; worker < m->workers + job->threads; worker++) {
        for (size_t i = 0; i < 2 * m->q->layer_count; i++)
            g_free(worker->kept[i].data);
        for (int model = 0; model < MODELS; model++)
            g_free(worker->scratch[model].data);
        g_free(worker->kept);
        g_free(worker->copies);
    }
    for (int model = 0; model < MODELS; model++) {
        qs_machines_stop(&m->machines[model]);
        g_free(m->layer_of[model]);
        g_free(m->watched[model]);
    }
    g_free(m->workers);
    g_free(m->offsets);
}

static struct qs_metrics *summarise(const struct measurement *m, const struct totals *totals)
{
    struct qs_metrics *metrics = qs_metrics_new(m->q->graph->output_count, m->q->layer_count);
    const struct qs_error_sums *outputs = totals->sums + m->offsets[m->q->layer_count];
    const struct qs_votes *votes = totals->votes;

    metrics->samples = m->source->count;
    metrics->output = qs_accuracy_of(outputs, metrics->output_count);
    for (size_t i = 0; i < metrics->output_count; i++)
        if (m->q->graph->outputs[i].dtype == QS_FLOAT)
            metrics->outputs[i] = qs_accuracy_of(&outputs[i], 1);
    for (size_t i = 0; i < metrics->layer_count; i++)
        metrics->layers[i] =
            qs_accuracy_of(totals->sums + m->offsets[i], m->offsets[i + 1] - m->offsets[i]);
    metrics->agreement = qs_share_of(votes[QUANTIZED].agreed, votes->judged);
    metrics->top1 = qs_share_of(votes[QUANTIZED].top1, votes->labelled);
    metrics->top5 = qs_share_of(votes[QUANTIZED].top5, votes->labelled);
    metrics->float_top1 = qs_share_of(votes[FLOAT].top1, votes->labelled);
    metrics->float_top5 = qs_share_of(votes[FLOAT].top5, votes->labelled);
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
    struct qs_simulation *simulation = qs_simulation_new(q, nullptr, err);
    struct measurement m = {.q = q, .source = source, .simulation = simulation};
    struct qs_tally tally = {.stage = "measuring", .batch = measure_batch, .context = &m};
    g_autofree struct totals *totals = nullptr;
    struct qs_metrics *metrics = nullptr;

    if (!simulation)
        return nullptr;
    start(&m, job);
    tally.bytes = sizeof *totals +
                  (m.offsets[q->layer_count] + q->graph->output_count) * sizeof *totals->sums;
    tally.totals = totals = g_malloc0(tally.bytes);
    if (qs_tally_run(&tally, q, source, job, err) == 0)
        metrics = summarise(&m, totals);
    for (size_t i = 0; metrics && channel_db && i < q->layer_count; i++)
        channel_db[i] =
            list_decibels(totals->sums + m.offsets[i], qs_layer_channels(&q->layers[i]));
    stop(&m, job);
    qs_simulation_free(simulation);
    return metrics;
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
        .agreement = NAN,
        .top1 = NAN,
        .top5 = NAN,
        .float_top1 = NAN,
        .float_top5 = NAN,
        .layers = g_new0(struct qs_accuracy, layer_count),
        .layer_count = layer_count,
    };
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
