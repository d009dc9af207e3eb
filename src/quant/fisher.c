#include "quant/fisher.h"

#include <cblas.h>
#include <string.h>

#include "base/random.h"
#include "base/vector.h"
#include "exec/tape.h"
#include "quant/histogram.h"

constexpr int ROWS_PER_INPUT = 32; /* of J, over all samples, that B is summed from */
constexpr int CHEAP_PRODUCT =
    50000000;             /* multiplications for a sample, up to which it takes more */
constexpr int TILE = 256; /* tokens gathered at a time */

struct worker {
    struct qs_tape *tape;
    float **jacobians; /* for each layer, [samples][rows][width] */
    struct qs_lane *lane;
};

struct study {
    const struct qs_quantized *q;
    const struct qs_source *source;
    struct qs_fisher *fishers;
    float **means; /* for each layer, of its inputs: bias correction takes away their part */
    struct worker *workers;
};

static int start_worker(const struct study *s, struct worker *worker, struct qs_machine *machine,
                        struct qs_error *err)
{
    worker->tape = qs_tape_new(machine);
    worker->jacobians = g_new0(float *, s->q->layer_count);
    for (size_t i = 0; i < s->q->layer_count; i++) {
        if (!s->fishers[i].inputs)
            continue;
        qs_tape_want(worker->tape, s->q->layers[i].output);
        worker->jacobians[i] =
            qs_alloc(s->q->batching.size * s->q->layers[i].params, sizeof(float), err);
        if (!worker->jacobians[i])
            return -1;
    }
    return 0;
}

static int seed_outputs(const struct study *s, struct worker *worker,
                        const struct qs_machine *machine, struct qs_error *err)
{
    uint64_t random = qs_random_stream(s->q->plan->seed, worker->lane->batch.index);

    for (size_t i = 0; i < s->q->graph->output_count; i++) {
        int value = s->q->graph->outputs[i].value;
        const struct qs_tensor *output = qs_machine_value(machine, value);

        if (output->dtype != QS_FLOAT || qs_graph_constant(s->q->graph, value))
            continue;
        g_autoptr(qs_tensor) signs = qs_tensor_new(QS_FLOAT, &output->shape, err);
        if (!signs)
            return -1;
        for (size_t j = 0, count = qs_tensor_count(signs); j < count; j++)
            ((float *)signs->data)[j] = qs_random_next(&random) >> 63 ? 1 : -1;
        const struct qs_tensor *seed = qs_lane_unpadded(worker->lane, 0, signs, nullptr, err);
        if (!seed || qs_tape_seed(worker->tape, value, seed, err) < 0)
            return -1;
    }
    return 0;
}

/* Adds what tokens [first, first + count) give to one sample's J. */
static void add_tile(const struct study *s, size_t index, const struct qs_call *call, size_t first,
                     size_t count, float *patches, float *jacobian)
{
    const struct qs_rows *rows = &s->q->layers[index].rows;
    size_t width = qs_rows_width(rows);
    size_t inputs = rows->groups * width;
    const float *gradient = (const float *)call->out[0]->data + first * qs_rows_count(rows);
    size_t tokens[TILE];

    for (size_t i = 0; i < count; i++)
        tokens[i] = first + i;
    call->node->op->linear->gather(call, tokens, count, patches);
    for (size_t i = 0; i < count; i++)
        cblas_saxpy((int)inputs, -1, s->means[index], 1, patches + i * inputs, 1);
    for (size_t group = 0; group < rows->groups; group++)
        cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)rows->outputs, (int)width,
                    (int)count, 1, gradient + group * rows->outputs, (int)qs_rows_count(rows),
                    patches + group * width, (int)inputs, 1,
                    jacobian + group * rows->outputs * width, (int)width);
}

static int fill_jacobians(const struct study *s, struct worker *worker,
                          const struct qs_machine *machine, size_t index, struct qs_error *err)
{
    const struct qs_layer *layer = &s->q->layers[index];
    struct qs_tensor *gradient = (struct qs_tensor *)qs_tape_gradient(worker->tape, layer->output);
    size_t samples = worker->lane->batch.rows;
    size_t inputs = layer->rows.groups * qs_rows_width(&layer->rows);
    struct qs_tensor *patches =
        qs_lane_tensor(worker->lane, 0, &(struct qs_tensor){.shape = {2, {TILE, inputs}}}, err);
    const struct qs_tensor *in[] = {nullptr, layer->weight, nullptr};
    struct qs_call call = {.node = qs_layer_node(s->q, index), .in = in, .out = &gradient};

    memset(worker->jacobians[index], 0, samples * layer->params * sizeof(float));
    if (!gradient)
        return 0;
    in[0] = qs_lane_view(worker->lane, 1, qs_machine_value(machine, layer->input),
                         gradient->channels_last, err);
    if (!patches || !in[0])
        return -1;
    size_t tokens = qs_tensor_count(gradient) / qs_rows_count(&layer->rows);
    for (size_t sample = 0; sample < worker->lane->batch.count; sample++) {
        float *jacobian = worker->jacobians[index] + sample * layer->params;
        size_t end = tokens * (sample + 1) / samples;

        for (size_t first = tokens * sample / samples; first < end; first += TILE)
            add_tile(s, index, &call, first, MIN(TILE, end - first), patches->data, jacobian);
        if (qs_peak_bits(jacobian, layer->params) >= qs_float_bits(1e12F) ||
            qs_sample_peak(in[0], sample, samples) >
                1.001F * s->q->quantizers[layer->input].statistics->inlier_max)
            memset(jacobian, 0, layer->params * sizeof *jacobian);
    }
    return 0;
}

static int trace_batch(struct qs_lane *lane, struct qs_error *err)
{
    const struct study *s = lane->context;
    struct worker *worker = &s->workers[lane->thread];
    struct qs_machine *machine = lane->machines[QS_EXACT];

    worker->lane = lane;
    if ((!worker->tape && start_worker(s, worker, machine, err) < 0) ||
        qs_lane_finish(lane, QS_EXACT, nullptr, err) < 0 ||
        seed_outputs(s, worker, machine, err) < 0 || qs_tape_backward(worker->tape, err) < 0)
        return -1;
    for (size_t i = 0; i < s->q->layer_count; i++)
        if (worker->jacobians[i] && fill_jacobians(s, worker, machine, i, err) < 0)
            return -1;
    return 0;
}

/* Sums rows of a group's J with random signs into its first `kept`, which leaves B's mean as it is.
 */
static void fold_rows(float *jacobian, size_t rows, size_t width, size_t kept, uint64_t *random)
{
    for (size_t row = kept; row < rows; row++)
        cblas_saxpy((int)width, qs_random_next(random) >> 63 ? 1 : -1, jacobian + row * width, 1,
                    jacobian + row % kept * width, 1);
}

static void add_products(const struct study *s, const struct worker *worker, size_t index)
{
    const struct qs_layer *layer = &s->q->layers[index];
    size_t outputs = layer->rows.outputs;
    size_t width = qs_rows_width(&layer->rows);
    size_t needed = qs_divide_up(ROWS_PER_INPUT * width, s->source->count);
    size_t kept = MIN(MAX(needed, CHEAP_PRODUCT / width / width), outputs);
    uint64_t random =
        qs_random_stream(qs_random_stream(s->q->plan->seed, index), worker->lane->batch.index);

    for (size_t group = 0; group < layer->rows.groups; group++) {
        for (size_t sample = 0; sample < worker->lane->batch.count; sample++) {
            float *jacobian =
                worker->jacobians[index] + sample * layer->params + group * outputs * width;

            cblas_ssyrk(CblasRowMajor, CblasLower, CblasNoTrans, (int)outputs, (int)width, 1,
                        jacobian, (int)width, 1,
                        s->fishers[index].outputs + group * outputs * outputs, (int)outputs);
            fold_rows(jacobian, outputs, width, kept, &random);
            cblas_ssyrk(CblasRowMajor, CblasLower, CblasTrans, (int)width, (int)kept, 1, jacobian,
                        (int)width, 1, s->fishers[index].inputs + group * width * width,
                        (int)width);
        }
    }
}

static int merge_batch(struct qs_lane *lane, struct qs_error *)
{
    const struct study *s = lane->context;

    for (size_t i = 0; i < s->q->layer_count; i++)
        if (s->fishers[i].inputs)
            add_products(s, &s->workers[lane->thread], i);
    return 0;
}

static size_t input_pairs(const struct qs_rows *rows)
{
    return rows->groups * qs_rows_width(rows) * qs_rows_width(rows);
}

static int start_layer(struct study *s, size_t index, struct qs_error *err)
{
    const struct qs_rows *rows = &s->q->layers[index].rows;
    size_t inputs = rows->groups * qs_rows_width(rows);
    g_autofree double *means = g_new0(double, inputs);

    s->fishers[index].inputs = qs_alloc_zeroed(input_pairs(rows), sizeof(float), err);
    s->fishers[index].outputs =
        qs_alloc_zeroed(qs_rows_count(rows) * rows->outputs, sizeof(float), err);
    if (!s->fishers[index].inputs || !s->fishers[index].outputs ||
        (qs_layer_setting(s->q, index, QS_BIAS_CORRECTION) != 0 &&
         qs_layer_mean_inputs(s->q, index, means, err) < 0))
        return -1;
    s->fishers[index].depth = (double)(index + 1) / (double)s->q->layer_count;
    s->means[index] = g_new(float, inputs);
    for (size_t k = 0; k < inputs; k++)
        s->means[index][k] = (float)means[k];
    return 0;
}

static int run(struct study *s, const struct qs_job *job, struct qs_error *err)
{
    const struct qs_quantized *q = s->q;
    g_autoptr(qs_runner) runner = qs_runner_new(q->graph, nullptr, &q->batching, job);
    g_autofree struct qs_reduction *sums = g_new(struct qs_reduction, 2 * q->layer_count);
    struct qs_run run = {
        s->source,     trace_batch, merge_batch, s, .reductions = sums, .stage = "differentiating",
        .per_task = 1, .copies = 3};

    for (size_t i = 0; i < q->layer_count; i++) {
        const struct qs_rows *rows = &q->layers[i].rows;

        if (!s->fishers[i].inputs)
            continue;
        sums[run.reduction_count++] =
            (struct qs_reduction){QS_SUM_FLOATS, s->fishers[i].inputs, .count = input_pairs(rows)};
        sums[run.reduction_count++] = (struct qs_reduction){
            QS_SUM_FLOATS, s->fishers[i].outputs, .count = qs_rows_count(rows) * rows->outputs};
    }
    int rc = qs_runner_run(runner, &run, err);
    for (struct worker *worker = s->workers; worker < s->workers + job->threads; worker++) {
        for (size_t i = 0; worker->jacobians && i < q->layer_count; i++)
            g_free(worker->jacobians[i]);
        g_free(worker->jacobians);
        qs_tape_free(worker->tape);
    }
    return rc;
}

struct qs_fisher *qs_fisher_measure(const struct qs_quantized *q, const struct qs_source *source,
                                    const struct qs_job *job, struct qs_error *err)
{
    g_autofree struct worker *workers = g_new0(struct worker, job->threads);
    g_autofree float **means = g_new0(float *, q->layer_count);
    struct study study = {q, source, g_new0(struct qs_fisher, q->layer_count + 1), means,
                          .workers = workers};
    bool any = false;
    int rc = 0;

    for (size_t i = 0; rc == 0 && i < q->layer_count; i++) {
        if (!q->layers[i].fresh && qs_layer_needs_fisher(q, i)) {
            rc = start_layer(&study, i, err);
            any = true;
        }
    }
    if (rc == 0 && any)
        rc = run(&study, job, err);
    for (size_t i = 0; i < q->layer_count; i++)
        g_free(means[i]);
    if (rc < 0)
        qs_fisher_free(study.fishers, q->layer_count);
    return rc < 0 ? nullptr : study.fishers;
}

void qs_fisher_free(struct qs_fisher *fishers, size_t layer_count)
{
    for (size_t i = 0; fishers && i < layer_count; i++) {
        g_free(fishers[i].inputs);
        g_free(fishers[i].outputs);
    }
    g_free(fishers);
}
