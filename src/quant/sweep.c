/* Fitting the layers in order. The float model and the one quantized so far advance side by side,
 * a layer at a time, with each batch's live tensors cached in between. So a whole fit runs each
 * model once, however many layers there are. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "quant/fisher.h"
#include "quant/histogram.h"

/* How many tokens a Hessian is summed over. Tuned on ResNet-20 and ResNet-18. */
static const struct {
    double per_input, fewest;
    double high_effort; /* times as many */
    double per_task;    /* merging a task costs about as much as summing a hundred */
} tuning = {.per_input = 96, .fewest = 32768, .high_effort = 8, .per_task = 1500};

constexpr size_t CHUNK = 256;        /* tokens gathered at a time */
constexpr double GATHER_SHARE = 0.5; /* of a layer's progress */

/* A lane's slots. */
enum view : uint8_t {
    INPUT,
    EXACT_SHORTCUT,
    ROUNDED_SHORTCUT,
    VIEWS,
};

struct sweep {
    struct qs_quantized *q;
    const struct qs_source *source;
    const struct qs_job *job;
    struct qs_fisher *fishers;
    struct qs_simulation *simulation;
    struct qs_runner *runner;
    struct qs_collector **collectors; /* for each thread */
    bool *watched;

    /* Of the layer being gathered. */
    size_t layer;
    size_t stops[QS_SIDES];
    double share; /* of the tokens that are used */
    const float *weights;
    struct qs_hessian_sums *sums;
};

/* An outlier sample would decide the Hessian all by itself. */
static void find_outliers(const struct qs_lane *lane, bool *outliers)
{
    const struct sweep *sweep = lane->context;
    const struct qs_layer *layer = &sweep->q->layers[sweep->layer];
    const int values[] = {layer->input, layer->shortcut};

    for (size_t i = 0; i < G_N_ELEMENTS(values) && values[i] != QS_NONE; i++) {
        float limit = 1.001F * sweep->q->quantizers[values[i]].statistics->inlier_max;

        for (size_t row = 0; isfinite(limit) && row < lane->batch.rows; row++)
            outliers[row] |= qs_sample_peak(qs_machine_value(lane->machines[QS_EXACT], values[i]),
                                            row, lane->batch.rows) > limit;
    }
}

static int view_values(struct qs_lane *lane, const struct qs_tensor *output,
                       const struct qs_tensor **views, struct qs_error *err)
{
    const struct sweep *sweep = lane->context;
    const struct qs_layer *layer = &sweep->q->layers[sweep->layer];
    const struct qs_node *node = &sweep->simulation->graph->nodes[sweep->stops[QS_ROUNDED]];
    const struct qs_tensor *tensors[VIEWS] = {
        qs_machine_value(lane->machines[QS_ROUNDED], node->inputs[0]),
        qs_machine_value(lane->machines[QS_EXACT], layer->shortcut),
        qs_machine_value(lane->machines[QS_ROUNDED], layer->shortcut),
    };

    /* Quantization can change what a detector keeps, and then there is nothing to compare. */
    if (!qs_shape_equal(&tensors[INPUT]->shape,
                        &qs_machine_value(lane->machines[QS_EXACT], layer->input)->shape))
        return 0;
    for (size_t i = 0; i < VIEWS; i++) {
        if (!tensors[i] || (i != INPUT && !qs_shape_equal(&tensors[i]->shape, &output->shape)))
            continue;
        views[i] = qs_lane_view(lane, i, tensors[i], output->channels_last, err);
        if (!views[i])
            return -1;
    }
    return 0;
}

/* The layer is to repair the error of its shortcut too. */
static void gather_targets(const struct qs_tensor *output, const struct qs_tensor *const *views,
                           size_t rows, const size_t *tokens, size_t count, float *to)
{
    bool joins = views[EXACT_SHORTCUT] && views[ROUNDED_SHORTCUT];
    const float *exact = joins ? views[EXACT_SHORTCUT]->data : nullptr;
    const float *rounded = joins ? views[ROUNDED_SHORTCUT]->data : nullptr;

    for (size_t i = 0; i < count; i++, to += rows) {
        size_t first = tokens[i] * rows;

        memcpy(to, (const float *)output->data + first, rows * sizeof *to);
        for (size_t row = 0; joins && row < rows; row++)
            to[row] += exact[first + row] - rounded[first + row];
    }
}

static int gather(void *context, int, const struct qs_tensor *output, struct qs_error *err)
{
    struct qs_lane *lane = context;
    const struct sweep *sweep = lane->context;
    struct qs_collector *collector = sweep->collectors[lane->thread];
    const struct qs_layer *layer = &sweep->q->layers[sweep->layer];
    size_t rows = qs_rows_count(&layer->rows);
    size_t total = qs_tensor_count(output) / rows;
    size_t wanted = (size_t)ceil((double)total * sweep->share);
    uint64_t random =
        qs_random_stream(qs_random_stream(sweep->q->plan->seed, sweep->layer), lane->batch.index);
    struct qs_padding padding = qs_lane_padding(lane, output);
    const struct qs_tensor *views[VIEWS] = {};
    bool outliers[QS_MAX_BATCH] = {};

    if (view_values(lane, output, views, err) < 0)
        return -1;
    struct qs_call call = {.node = qs_layer_node(sweep->q, sweep->layer),
                           .in = (const struct qs_tensor *[]){views[INPUT], layer->weight, nullptr},
                           .out = (struct qs_tensor *[]){(struct qs_tensor *)output}};
    find_outliers(lane, outliers);
    for (size_t next = 0; views[INPUT] && next < wanted;) {
        struct qs_tokens room = qs_collector_room(collector);
        size_t tokens[CHUNK];
        size_t count = 0;

        for (; next < wanted && count < MIN(room.count, CHUNK); next++) {
            tokens[count] = qs_stratified(next, wanted, total, &random);
            count += !outliers[tokens[count] * lane->batch.rows / total] &&
                     !qs_is_padding(&padding, tokens[count] * rows);
        }
        call.node->op->linear->gather(&call, tokens, count, room.inputs);
        gather_targets(output, views, rows, tokens, count, room.targets);
        qs_collector_add(collector, count);
    }
    return 0;
}

/* The quantized model stops just before the layer; the float one goes through it. */
static int advance_batch(struct qs_lane *lane, struct qs_error *err)
{
    const struct sweep *sweep = lane->context;
    const size_t *reached = lane->runner->reached;
    struct qs_collector **collector = &sweep->collectors[lane->thread];

    if (!*collector)
        *collector = qs_collector_new(&sweep->q->layers[sweep->layer].rows, sweep->weights,
                                      qs_layer_bias(sweep->q, sweep->layer), err);
    if (!*collector ||
        qs_machine_run(lane->machines[QS_ROUNDED], reached[QS_ROUNDED], sweep->stops[QS_ROUNDED],
                       nullptr, err) < 0 ||
        qs_machine_run(lane->machines[QS_EXACT], reached[QS_EXACT], sweep->stops[QS_EXACT],
                       &(struct qs_observer){sweep->watched, gather, lane}, err) < 0)
        return -1;
    if (lane->batch.ends_task)
        qs_collector_flush(*collector);
    return 0;
}

static int merge_task(struct qs_lane *lane, struct qs_error *)
{
    const struct sweep *sweep = lane->context;

    qs_collector_merge(sweep->collectors[lane->thread], sweep->sums);
    return 0;
}

/* Decides how far the models go, how many tokens are used, and how they are cut into tasks. */
static void plan_gathering(struct sweep *sweep, struct qs_run *run)
{
    const struct qs_quantized *q = sweep->q;
    const struct qs_layer *layer = &q->layers[sweep->layer];
    size_t width = qs_rows_width(&layer->rows);
    double per_sample = (double)qs_layer_tokens(q, sweep->layer);
    double wanted = MAX(tuning.per_input * (double)width, tuning.fewest);
    size_t next = sweep->layer + 1;

    while (next < q->layer_count && (q->layers[next].fresh || !qs_layer_needs_hessian(q, next)))
        next++;
    sweep->stops[QS_EXACT] =
        (size_t)(next < q->layer_count ? q->layers[next].node : layer->node + 1);
    sweep->stops[QS_ROUNDED] = (size_t)sweep->simulation->layer_nodes[sweep->layer];
    run->stops = next < q->layer_count ? sweep->stops : nullptr;

    if (qs_layer_setting(q, sweep->layer, QS_EFFORT) == QS_EFFORT_HIGH)
        wanted *= tuning.high_effort;
    sweep->share = MIN(wanted / (per_sample * (double)sweep->source->count), 1);
    run->per_task = (size_t)ceil(tuning.per_task /
                                 MAX(per_sample * sweep->share * (double)q->batching.size, 1));
    /* Each thread has sums of its own, which for a wide layer are large. */
    run->thread_bytes =
        (layer->rows.groups * width + 2 * qs_rows_count(&layer->rows)) * width * sizeof(float);
}

static int gather_sums(struct sweep *sweep, const struct qs_progress *from,
                       const struct qs_progress *to, struct qs_error *err)
{
    const struct qs_quantized *q = sweep->q;
    const struct qs_layer *layer = &q->layers[sweep->layer];

    sweep->sums = qs_hessian_sums_new(&layer->rows, err);
    if (!sweep->sums)
        return -1;
    if (!sweep->runner) {
        sweep->simulation = qs_simulation_draft(q);
        sweep->runner = qs_runner_new(q->graph, sweep->simulation->graph, &q->batching, sweep->job);
    }
    struct qs_reduction sums = {QS_SUM_DOUBLES, sweep->sums->all, .count = sweep->sums->all_count};
    struct qs_run run = {sweep->source,       advance_batch,        merge_task,    sweep,
                         .reductions = &sums, .reduction_count = 1, .from = *from, .to = *to};
    plan_gathering(sweep, &run);
    sweep->watched[layer->output] = true;
    int rc = qs_runner_run(sweep->runner, &run, err);
    sweep->watched[layer->output] = false;
    for (int i = 0; i < sweep->job->threads; i++)
        g_clear_pointer(&sweep->collectors[i], qs_collector_free);
    return rc;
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

    if (qs_layer_needs_hessian(q, sweep->layer)) {
        request.weights = sweep->weights = weights = qs_alloc(layer->params, sizeof *weights, err);
        if (!weights)
            return -1;
        qs_rows_pack(&layer->rows, layer->weight->data, weights, sizeof *weights);
        request.from = qs_progress_between(from, to, GATHER_SHARE);
        rc = gather_sums(sweep, from, &request.from, err);
        request.sums = sweep->sums;
    }
    if (rc == 0)
        rc = qs_fit_layer(q, &request, sweep->job, err);
    g_clear_pointer(&sweep->sums, qs_hessian_sums_free);
    if (rc == 0 && sweep->simulation)
        qs_simulation_set_fit(sweep->simulation, q, sweep->layer, layer->fit);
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
    g_autofree struct qs_collector **collectors = g_new0(struct qs_collector *, job->threads);
    g_autofree bool *watched = g_new0(bool, q->graph->value_count);
    struct sweep sweep = {
        .q = q, .source = source, .job = job, .collectors = collectors, .watched = watched};
    double total = 0;
    double done = 0;
    int rc = 0;

    sweep.fishers = qs_fisher_measure(q, source, job, err);
    if (!sweep.fishers)
        return -1;
    for (size_t i = 0; i < q->layer_count; i++)
        total += cost_of(q, i, source->count);
    for (; rc == 0 && sweep.layer < q->layer_count; sweep.layer++) {
        struct qs_progress from = {"fitting", done / total, (int)sweep.layer, .layer_fraction = 0};

        if (q->layers[sweep.layer].fresh)
            continue;
        done += cost_of(q, sweep.layer, source->count);
        rc = fit_layer(
            &sweep, &from,
            &(struct qs_progress){"fitting", done / total, (int)sweep.layer, .layer_fraction = 1},
            err);
    }
    qs_runner_free(sweep.runner);
    qs_fisher_free(sweep.fishers, q->layer_count);
    qs_simulation_free(sweep.simulation);
    return rc;
}
