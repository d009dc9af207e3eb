/* Fitting the layers in order. The float model and the one quantized so far advance side by side,
 * a layer at a time, with each batch's live tensors cached in between. So a whole fit runs each
 * model once, however many layers there are. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "cluster/cluster.h"
#include "exec/cache.h"
#include "quant/fisher.h"
#include "quant/histogram.h"
#include "quant/layer_fit.h"

constexpr int TOKENS_PER_INPUT = 96;
constexpr int FEWEST_TOKENS = 32768;
constexpr int CHUNK = 256;           /* tokens gathered at a time */
constexpr double GATHER_SHARE = 0.5; /* of a layer's progress */

enum model {
    FLOAT,
    QUANTIZED,
    MODELS,
};

enum view {
    INPUT,
    FLOAT_SHORTCUT,
    QUANTIZED_SHORTCUT,
    VIEWS,
};

struct sweep;

struct worker {
    struct sweep *sweep;
    struct qs_machine *machines[MODELS];
    const struct qs_batch *batch;
    struct qs_collector *collector;
    struct qs_scratch scratch[VIEWS];
};

struct sweep {
    struct qs_quantized *q;
    const struct qs_source *source;
    const struct qs_job *job;
    struct qs_fisher *fishers;
    struct qs_simulation *simulation;
    struct qs_machines machines[MODELS];
    struct worker *workers;
    struct qs_cache *cache;
    size_t reached[MODELS]; /* the next node of each; the cache is empty while the float one is 0 */
    bool *watched;

    /* Of the layer being gathered. */
    size_t layer;
    size_t stops[MODELS];
    bool more_to_come;
    double share; /* of the tokens that are used */
    const float *weights;
    struct qs_hessian_sums *sums;
};

/* An outlier sample would decide the moments all by itself. */
static void find_outliers(const struct worker *worker, bool *outliers)
{
    const struct qs_quantized *q = worker->sweep->q;
    const struct qs_layer *layer = &q->layers[worker->sweep->layer];
    const int values[] = {layer->input, layer->shortcut};

    memset(outliers, false, worker->batch->rows);
    for (size_t i = 0; i < G_N_ELEMENTS(values); i++) {
        const struct qs_quantizer *quantizer =
            values[i] == QS_NONE ? nullptr : &q->quantizers[values[i]];

        if (!quantizer || isinf(quantizer->statistics->inlier_max))
            continue;
        for (size_t row = 0; row < worker->batch->rows; row++)
            outliers[row] |=
                qs_sample_peak(qs_machine_value(worker->machines[FLOAT], values[i]), row,
                               worker->batch->rows) > 1.001F * quantizer->statistics->inlier_max;
    }
}

static int view_values(struct worker *worker, const struct qs_tensor *output,
                       struct qs_tensor *views, struct qs_error *err)
{
    const struct sweep *sweep = worker->sweep;
    const struct qs_layer *layer = &sweep->q->layers[sweep->layer];
    const struct qs_node *node = &sweep->simulation->graph->nodes[sweep->stops[QUANTIZED]];
    const struct qs_tensor *tensors[VIEWS] = {
        qs_machine_value(worker->machines[QUANTIZED], node->inputs[0]),
        qs_machine_value(worker->machines[FLOAT], layer->shortcut),
        qs_machine_value(worker->machines[QUANTIZED], layer->shortcut),
    };

    /* Quantization can change what a detector keeps, and then there is nothing to compare. */
    if (!qs_shape_equal(&tensors[INPUT]->shape,
                        &qs_machine_value(worker->machines[FLOAT], layer->input)->shape))
        return 0;
    for (int i = 0; i < VIEWS; i++)
        if (tensors[i] && (i == INPUT || qs_shape_equal(&tensors[i]->shape, &output->shape)) &&
            qs_tensor_view(tensors[i], output->channels_last, &worker->scratch[i], &views[i], err) <
                0)
            return -1;
    return 0;
}

/* The layer is to repair the error of its shortcut too. */
static void gather_targets(const struct qs_tensor *output, const struct qs_tensor *views,
                           size_t rows, const size_t *tokens, size_t count, float *to)
{
    const float *exact = views[FLOAT_SHORTCUT].data;
    const float *quantized = views[QUANTIZED_SHORTCUT].data;

    for (size_t i = 0; i < count; i++, to += rows) {
        size_t first = tokens[i] * rows;

        memcpy(to, (const float *)output->data + first, rows * sizeof *to);
        for (size_t row = 0; exact && quantized && row < rows; row++)
            to[row] += exact[first + row] - quantized[first + row];
    }
}

static int gather(void *context, int, const struct qs_tensor *output, struct qs_error *err)
{
    struct worker *worker = context;
    const struct sweep *sweep = worker->sweep;
    const struct qs_layer *layer = &sweep->q->layers[sweep->layer];
    const struct qs_node *node = qs_layer_node(sweep->q, sweep->layer);
    size_t rows = qs_rows_count(&layer->rows);
    size_t total = qs_tensor_count(output) / rows;
    size_t wanted = (size_t)ceil((double)total * sweep->share);
    uint64_t random = qs_random_stream(qs_random_stream(sweep->q->plan->seed, sweep->layer),
                                       worker->batch->index);
    struct qs_tensor views[VIEWS] = {};
    struct qs_call call = {.node = node,
                           .in =
                               (const struct qs_tensor *[]){&views[INPUT], layer->weight, nullptr},
                           .out = (struct qs_tensor *[]){(struct qs_tensor *)output}};
    bool outliers[QS_MAX_BATCH];

    if (view_values(worker, output, views, err) < 0)
        return -1;
    find_outliers(worker, outliers);
    for (size_t next = 0; views[INPUT].data && next < wanted;) {
        struct qs_tokens room = qs_collector_room(worker->collector);
        size_t tokens[CHUNK];
        size_t count = 0;

        for (; next < wanted && count < MIN(room.count, CHUNK); next++) {
            tokens[count] = qs_stratified(next, wanted, total, &random);
            count += !outliers[tokens[count] * worker->batch->rows / total];
        }
        node->op->linear->gather(&call, tokens, count, room.inputs);
        gather_targets(output, views, rows, tokens, count, room.targets);
        qs_collector_add(worker->collector, count);
    }
    return 0;
}

static int resume_batch(struct worker *worker, struct qs_error *err)
{
    const struct sweep *sweep = worker->sweep;

    if (sweep->reached[FLOAT] == 0)
        return qs_machine_feed(worker->machines[FLOAT], sweep->source, worker->batch, err) < 0
                   ? -1
                   : qs_machine_feed_like(worker->machines[QUANTIZED], worker->machines[FLOAT],
                                          err);
    for (size_t model = 0; model < MODELS; model++)
        if (qs_cache_load(sweep->cache, worker->batch->index * MODELS + model,
                          worker->machines[model], err) < 0)
            return -1;
    return 0;
}

/* The quantized model stops just before the layer; the float one goes through it. */
static int advance_batch(void *context, int thread, const struct qs_batch *batch,
                         struct qs_error *err)
{
    struct sweep *sweep = context;
    struct worker *worker = &sweep->workers[thread];
    struct qs_observer observer = {sweep->watched, gather, worker};

    worker->batch = batch;
    if (!worker->collector)
        worker->collector = qs_collector_new(&sweep->q->layers[sweep->layer].rows, sweep->weights,
                                             qs_layer_bias(sweep->q, sweep->layer), err);
    if (!worker->collector || resume_batch(worker, err) < 0 ||
        qs_machine_run(worker->machines[QUANTIZED], sweep->reached[QUANTIZED],
                       sweep->stops[QUANTIZED], nullptr, err) < 0 ||
        qs_machine_run(worker->machines[FLOAT], sweep->reached[FLOAT], sweep->stops[FLOAT],
                       &observer, err) < 0)
        return -1;
    for (size_t model = 0; sweep->more_to_come && model < MODELS; model++)
        if (qs_cache_store(sweep->cache, batch->index * MODELS + model, worker->machines[model],
                           err) < 0)
            return -1;
    if (batch->ends_task)
        qs_collector_flush(worker->collector);
    return 0;
}

static int merge_task(void *context, int thread, struct qs_error *)
{
    struct sweep *sweep = context;

    qs_collector_merge(sweep->workers[thread].collector, sweep->sums);
    return 0;
}

static int start_models(struct sweep *sweep, struct qs_error *err)
{
    const struct qs_quantized *q = sweep->q;

    sweep->simulation = qs_simulation_draft(q, nullptr, err);
    if (!sweep->simulation)
        return -1;
    sweep->machines[FLOAT] = qs_machines_start(q->graph, sweep->job);
    sweep->machines[QUANTIZED] = qs_machines_start(sweep->simulation->graph, sweep->job);
    /* The rest of the budget is for weights, moments and the batches under way. */
    sweep->cache = qs_cache_new(MODELS * qs_batch_count(&q->private_state->batching, sweep->source),
                                sweep->job->memory / 2);
    for (int i = 0; i < sweep->job->threads; i++)
        sweep->workers[i] = (struct worker){
            sweep, .machines = {sweep->machines[FLOAT].of[i], sweep->machines[QUANTIZED].of[i]}};
    return 0;
}

/* Decides how far the models go, how many tokens are used, and how they are cut into tasks. */
static struct qs_batching plan_gathering(struct sweep *sweep)
{
    const struct qs_quantized *q = sweep->q;
    const struct qs_layer *layer = &q->layers[sweep->layer];
    struct qs_batching batching = q->private_state->batching;
    double width = (double)qs_rows_width(&layer->rows);
    double per_sample = (double)qs_shape_count(&layer->output_shape) /
                        (double)(qs_rows_count(&layer->rows) * batching.smallest);
    double wanted = MAX(TOKENS_PER_INPUT * width, FEWEST_TOKENS);
    size_t next = sweep->layer + 1;

    while (next < q->layer_count && (q->layers[next].fresh || !qs_layer_needs_hessian(q, next)))
        next++;
    sweep->more_to_come = next < q->layer_count;
    sweep->stops[FLOAT] = (size_t)(sweep->more_to_come ? q->layers[next].node : layer->node + 1);
    sweep->stops[QUANTIZED] = (size_t)sweep->simulation->layer_nodes[sweep->layer];

    if (qs_layer_setting(q, sweep->layer, QS_EFFORT) == QS_EFFORT_HIGH)
        wanted *= 8;
    sweep->share = MIN(wanted / MAX(per_sample * (double)sweep->source->count, 1), 1);
    /* Merging a task costs about as much as summing a hundred tokens. */
    double per_batch = MAX(per_sample * sweep->share * (double)batching.size, 1);
    batching.per_task = (size_t)ceil(1500 / per_batch);

    return batching;
}

static int gather_sums(struct sweep *sweep, const struct qs_progress *from,
                       const struct qs_progress *to, struct qs_error *err)
{
    const struct qs_layer *layer = &sweep->q->layers[sweep->layer];
    struct qs_pass pass = {.source = sweep->source,
                           .batch = advance_batch,
                           .merge = merge_task,
                           .context = sweep,
                           .from = *from,
                           .to = *to,
                           .shared = true};
    size_t width = qs_rows_width(&layer->rows);
    size_t thread_bytes =
        (layer->rows.groups * width + 2 * qs_rows_count(&layer->rows)) * width * sizeof(float);
    struct qs_job job = *sweep->job;

    /* Each thread has sums of its own, which for a wide layer are large. */
    job.threads = (int)CLAMP(job.memory / 4 / thread_bytes, 1, (size_t)job.threads);

    sweep->sums = qs_hessian_sums_new(&layer->rows, err);
    if (!sweep->sums || (!sweep->simulation && start_models(sweep, err) < 0))
        return -1;
    pass.batching = plan_gathering(sweep);
    sweep->watched[layer->output] = true;
    int rc = qs_pass_run(&pass, &job, err);
    sweep->watched[layer->output] = false;

    for (int i = 0; i < sweep->job->threads; i++)
        g_clear_pointer(&sweep->workers[i].collector, qs_collector_free);
    for (int model = 0; model < MODELS; model++)
        for (; sweep->reached[model] < sweep->stops[model]; sweep->reached[model]++)
            qs_program_forget(sweep->machines[model].program, (int)sweep->reached[model]);
    return rc < 0 ? -1 : qs_cluster_sum(sweep->sums->all, sweep->sums->all_count, err);
}

static int fit_layer(struct sweep *sweep, const struct qs_progress *from,
                     const struct qs_progress *to, struct qs_error *err)
{
    struct qs_quantized *q = sweep->q;
    const struct qs_layer *layer = &q->layers[sweep->layer];
    struct qs_fit_request request = {
        .layer = sweep->layer, .fisher = &sweep->fishers[sweep->layer], .from = *from, .to = *to};
    g_autofree float *weights = nullptr;
    int rc = 0;

    if (qs_layer_weight_bits(q, sweep->layer) != QS_FLOAT_BITS) {
        request.weights = sweep->weights = weights = qs_alloc(layer->params, sizeof *weights, err);
        if (!weights)
            return -1;
        qs_rows_pack(&layer->rows, layer->weight->data, weights, sizeof *weights);
    }
    if (qs_layer_needs_hessian(q, sweep->layer)) {
        request.from = qs_progress_between(from, to, GATHER_SHARE);
        rc = gather_sums(sweep, from, &request.from, err);
        request.sums = sweep->sums;
    }
    if (rc == 0)
        rc = qs_fit_layer(q, &request, sweep->job, err);
    g_clear_pointer(&sweep->sums, qs_hessian_sums_free);
    if (rc == 0 && sweep->simulation)
        rc = qs_simulation_update(sweep->simulation, q, sweep->layer, err);
    return rc < 0 ? qs_error_prefix(err, "layer '%s'", layer->name)
                  : qs_job_report(sweep->job, to, err);
}

/* Roughly in multiplications, so that the time left can be told. */
static double cost_of(const struct qs_quantized *q, size_t index, size_t samples)
{
    const struct qs_layer *layer = &q->layers[index];
    double width = (double)qs_rows_width(&layer->rows);

    if (layer->fresh)
        return 0;
    if (!qs_layer_needs_hessian(q, index))
        return 1 + 500 * (double)layer->params;
    return (double)samples *
               ((double)layer->macs + 200 * (double)qs_shape_count(&layer->output_shape)) +
           width * (150 * (double)layer->params + 50 * width * MIN(width, (double)samples));
}

int qs_sweep(struct qs_quantized *q, const struct qs_source *source, const struct qs_job *job,
             struct qs_error *err)
{
    g_autofree struct worker *workers = g_new0(struct worker, job->threads);
    g_autofree bool *watched = g_new0(bool, q->graph->value_count);
    struct sweep sweep = {
        .q = q, .source = source, .job = job, .workers = workers, .watched = watched};
    double total = 0;
    double done = 0;
    int rc = 0;

    sweep.fishers = qs_fisher_measure(q, source, job, err);
    if (!sweep.fishers)
        return -1;
    for (size_t i = 0; i < q->layer_count; i++)
        total += cost_of(q, i, source->count);
    for (; rc == 0 && sweep.layer < q->layer_count; sweep.layer++) {
        struct qs_progress from = {"fitting", done / total, (int)sweep.layer, 0};

        if (q->layers[sweep.layer].fresh)
            continue;
        done += cost_of(q, sweep.layer, source->count);
        rc = fit_layer(&sweep, &from,
                       &(struct qs_progress){"fitting", done / total, (int)sweep.layer, 1}, err);
    }
    for (int i = 0; i < job->threads; i++)
        for (int view = 0; view < VIEWS; view++)
            g_free(workers[i].scratch[view].data);
    for (int model = 0; model < MODELS; model++)
        qs_machines_stop(&sweep.machines[model]);
    qs_fisher_free(sweep.fishers, q->layer_count);
    qs_cache_free(sweep.cache);
    qs_simulation_free(sweep.simulation);
    return rc;
}
