/* Runs the float and the quantized model side by side, and compares them. */
#include "quantscope/metrics.h"

#include "base/vector.h"
#include "quant/state.h"

#define LANES 256
#define FLOAT_RUN 256 /* terms that a sum may take in float before it moves to double */

enum model {
    FLOAT,
    QUANTIZED,
    MODELS,
};

struct votes {
    size_t judged, agreed, top1[MODELS], top5[MODELS];
};

struct measurement;

struct worker {
    struct measurement *all;
    struct qs_scratch *kept;  /* for each layer, the float output and then the float shortcut */
    struct qs_tensor *copies; /* the same */
    struct qs_scratch scratch[MODELS];
    struct qs_error_sums *sums;
    struct votes votes;
    int thread;
};

struct measurement {
    const struct qs_quantizer *q;
    const struct qs_source *source;
    const struct qs_simulation *simulation;
    struct qs_crew crews[MODELS];
    int *layer_of[MODELS]; /* for each value, the layer whose output it is */
    bool *watched[MODELS];
    struct worker *workers;
    /* Sums lie in one list: the channels of each layer, then one entry for each model output. */
    size_t *offsets;
    size_t sum_count;
    struct qs_error_sums *sums;
    struct votes votes;
};

/* Sums down the columns of a rows x width block; column j is channel (first + j) % channels. Where
 * the float model itself is not finite there is nothing to compare. */
QS_VECTORIZED static void compare_columns(const float *exact, const float *actual, size_t rows,
                                          size_t stride, size_t width, size_t first,
                                          struct qs_error_sums *sums, size_t channels)
{
    float signal[LANES] = {0}, cross[LANES] = {0}, noise[LANES] = {0};

    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < width; j++) {
            bool tame = fabsf(exact[i * stride + j]) < 1e17F;
            float y = tame ? exact[i * stride + j] : 0;
            float error = tame ? actual[i * stride + j] - y : 0;

            signal[j] += y * y;
            cross[j] += y * error;
            noise[j] += error * error;
        }
    }
    for (size_t j = 0, channel = first % channels; j < width; j++) {
        sums[channel].signal += signal[j];
        sums[channel].cross += cross[j];
        sums[channel].noise += noise[j];
        channel = channel + 1 == channels ? 0 : channel + 1;
    }
}

static void compare(const float *exact, const float *actual, size_t count,
                    struct qs_error_sums *sums, size_t channels)
{
    for (size_t width = channels * MAX(LANES / 4 / channels, 1); count; width = count) {
        size_t rows = count / width;

        for (size_t row = 0; row < rows; row += FLOAT_RUN)
            for (size_t first = 0; first < width; first += LANES)
                compare_columns(exact + row * width + first, actual + row * width + first,
                                MIN(FLOAT_RUN, rows - row), width, MIN(LANES, width - first), first,
                                sums, channels);
        exact += rows * width;
        actual += rows * width;
        count -= rows * width;
    }
}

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
        qs_machine_value(m->crews[FLOAT].machines[worker->thread], m->q->layers[layer].shortcut);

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
    const struct qs_tensor *shortcut = qs_machine_value(
        m->crews[QUANTIZED].machines[worker->thread], m->q->layers[layer].shortcut);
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
    compare(target->data, output->data, qs_tensor_count(output), worker->sums + m->offsets[layer],
            m->offsets[layer + 1] - m->offsets[layer]);
    return 0;
}

/* How many classes beat the given one; the first of equal scores wins. */
static size_t rank_of(const float *scores, size_t classes, size_t given)
{
    size_t rank = 0;

    for (size_t i = 0; i < classes; i++)
        rank +=
            i < given ? !(scores[i] < scores[given]) : i > given && !(scores[i] <= scores[given]);
    return rank;
}

static size_t best_class(const float *scores, size_t classes)
{
    size_t best = 0;

    for (size_t i = 1; i < classes; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

/* Class scores are one axis of two or more values for each sample. */
static size_t class_count(const struct qs_tensor *output, const struct qs_batch *batch)
{
    const struct qs_shape *shape = &output->shape;
    size_t classes = qs_shape_product(shape, 1, shape->rank);

    for (int axis = 1; output->dtype == QS_FLOAT && axis < shape->rank; axis++)
        if (shape->dim[0] == batch->count && shape->dim[axis] == classes && classes > 1)
            return classes;
    return 0;
}

static void vote(struct votes *votes, const struct qs_tensor *outputs, const struct qs_batch *batch,
                 const int64_t *labels)
{
    size_t classes = class_count(&outputs[FLOAT], batch);

    for (size_t row = 0; classes && row < batch->count; row++) {
        int64_t label = labels ? labels[batch->first + row] : -1;
        size_t best[MODELS];

        for (int model = 0; model < MODELS; model++) {
            const float *scores = (const float *)outputs[model].data + row * classes;
            size_t rank =
                (uint64_t)label < classes ? rank_of(scores, classes, (size_t)label) : SIZE_MAX;

            best[model] = best_class(scores, classes);
            votes->top1[model] += rank < 1;
            votes->top5[model] += rank < 5;
        }
        votes->agreed += best[FLOAT] == best[QUANTIZED];
        votes->judged++;
    }
}

static int compare_outputs(struct worker *worker, const struct qs_batch *batch,
                           struct qs_error *err)
{
    const struct measurement *m = worker->all;

    for (size_t i = 0; i < m->q->graph->output_count; i++) {
        struct qs_tensor outputs[MODELS];

        for (int model = 0; model < MODELS; model++)
            if (qs_machine_output(m->crews[model].machines[worker->thread], i, batch,
                                  &worker->scratch[model], &outputs[model], err) < 0)
                return -1;
        if (outputs[FLOAT].dtype != QS_FLOAT ||
            !qs_shape_equal(&outputs[FLOAT].shape, &outputs[QUANTIZED].shape))
            continue;
        compare(outputs[FLOAT].data, outputs[QUANTIZED].data, qs_tensor_count(&outputs[FLOAT]),
                worker->sums + m->offsets[m->q->layer_count] + i, 1);
        if (i == 0)
            vote(&worker->votes, outputs, batch, m->source->labels);
    }
    return 0;
}

static int measure_batch(void *context, int thread, const struct qs_batch *batch,
                         struct qs_error *err)
{
    struct measurement *m = context;
    struct worker *worker = &m->workers[thread];
    struct qs_machine *exact = m->crews[FLOAT].machines[thread];
    struct qs_machine *quantized = m->crews[QUANTIZED].machines[thread];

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

static int merge_task(void *context, int thread, struct qs_error *err)
{
    struct measurement *m = context;
    struct worker *worker = &m->workers[thread];

    (void)err;
    for (size_t i = 0; i < m->sum_count; i++) {
        m->sums[i].signal += worker->sums[i].signal;
        m->sums[i].cross += worker->sums[i].cross;
        m->sums[i].noise += worker->sums[i].noise;
    }
    memset(worker->sums, 0, m->sum_count * sizeof *worker->sums);
    return 0;
}

static void start(struct measurement *m, const struct qs_job *job)
{
    const struct qs_quantizer *q = m->q;
    const struct qs_graph *graphs[MODELS] = {q->graph, m->simulation->graph};

    for (int model = 0; model < MODELS; model++) {
        m->crews[model] = qs_crew_start(graphs[model], job);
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
        m->offsets[i + 1] =
            m->offsets[i] + (q->layers[i].weight ? qs_rows_count(&q->layers[i].rows) : 1);
    m->sum_count = m->offsets[q->layer_count] + q->graph->output_count;
    m->sums = g_new0(struct qs_error_sums, m->sum_count);
    m->workers = g_new(struct worker, job->threads);
    for (int i = 0; i < job->threads; i++)
        m->workers[i] = (struct worker){.all = m,
                                        .kept = g_new0(struct qs_scratch, 2 * q->layer_count),
                                        .copies = g_new0(struct qs_tensor, 2 * q->layer_count),
                                        .sums = g_new0(struct qs_error_sums, m->sum_count),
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
        g_free(worker->sums);
    }
    for (int model = 0; model < MODELS; model++) {
        qs_crew_stop(&m->crews[model]);
        g_free(m->layer_of[model]);
        g_free(m->watched[model]);
    }
    g_free(m->workers);
    g_free(m->offsets);
    g_free(m->sums);
}

static struct qs_metrics *summarise(const struct measurement *m, const struct qs_job *job)
{
    struct qs_metrics *metrics = qs_metrics_new(m->q->graph->output_count, m->q->layer_count);
    const struct qs_error_sums *outputs = m->sums + m->offsets[m->q->layer_count];
    struct votes votes = {0};

    metrics->samples = m->source->count;
    metrics->output = qs_accuracy_of(outputs, metrics->output_count);
    for (size_t i = 0; i < metrics->output_count; i++)
        if (m->q->graph->outputs[i].dtype == QS_FLOAT)
            metrics->outputs[i] = qs_accuracy_of(&outputs[i], 1);
    for (size_t i = 0; i < metrics->layer_count; i++)
        metrics->layers[i] =
            qs_accuracy_of(m->sums + m->offsets[i], m->offsets[i + 1] - m->offsets[i]);
    for (const struct worker *worker = m->workers; worker < m->workers + job->threads; worker++) {
        votes.judged += worker->votes.judged;
        votes.agreed += worker->votes.agreed;
        for (int model = 0; model < MODELS; model++) {
            votes.top1[model] += worker->votes.top1[model];
            votes.top5[model] += worker->votes.top5[model];
        }
    }
    if (votes.judged)
        metrics->agreement = (double)votes.agreed / (double)votes.judged;
    if (votes.judged && m->source->labels) {
        metrics->top1 = (double)votes.top1[QUANTIZED] / (double)votes.judged;
        metrics->top5 = (double)votes.top5[QUANTIZED] / (double)votes.judged;
        metrics->float_top1 = (double)votes.top1[FLOAT] / (double)votes.judged;
        metrics->float_top5 = (double)votes.top5[FLOAT] / (double)votes.judged;
    }
    return metrics;
}

struct qs_metrics *qs_measure(const struct qs_quantizer *q, const struct qs_source *source,
                              const struct qs_job *job, struct qs_error *err)
{
    struct qs_simulation *simulation = qs_simulation_new(q, NULL, err);
    struct measurement m = {.q = q, .source = source, .simulation = simulation};
    struct qs_pass pass = {.source = source,
                           .batching = q->private_state->batching,
                           .batch = measure_batch,
                           .merge = merge_task,
                           .context = &m};
    struct qs_metrics *metrics = NULL;

    if (!simulation)
        return NULL;
    start(&m, job);
    qs_pass_name(&pass, "measuring");
    if (qs_pass_run(&pass, job, err) == 0)
        metrics = summarise(&m, job);
    stop(&m, job);
    qs_simulation_free(simulation);
    return metrics;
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
