/* Taking samples through the teacher and the student. */
#include "base/vector.h"
#include "train/trainer.h"

constexpr int LEAST_TASKS = 4; /* in an update, so that a few threads have work */

static void collect_gradients(const struct qs_trainer *t, const struct qs_train_worker *worker)
{
    for (const struct qs_trained_layer *layer = t->layers; layer < t->layers + t->layer_count;
         layer++)
        qs_tape_collect(worker->tape, t->simulation->layer_nodes[layer->index],
                        (struct qs_sums){.weights = worker->gradient + layer->levels,
                                         .bias = worker->gradient + layer->bias});
    for (size_t value = 0; value < t->q->graph->value_count; value++) {
        int grid = t->grid_of[value];

        if (grid != QS_NONE && t->grids[grid].mode == QS_RANGES_LEARNED)
            qs_tape_collect(
                worker->tape, t->quantizer_nodes[value],
                (struct qs_sums){.scale = worker->gradient + t->grids[t->grids[grid].lead].scale});
    }
}

int qs_train_workers_start(struct qs_trainer *t, struct qs_error *err)
{
    t->runner = qs_runner_new(t->q->graph, t->simulation->graph, &t->q->batching, t->job);
    t->workers = g_new0(struct qs_train_worker, t->job->threads);
    t->peaks = g_new0(float, 2 * t->grid_count + 1);
    t->gradient = qs_alloc(t->parameter_count, sizeof *t->gradient, err);
    for (struct qs_train_worker *w = t->workers; w < t->workers + t->job->threads; w++) {
        w->recorder = qs_machine_new(t->runner->programs[QS_ROUNDED]);
        w->tape = qs_tape_new(w->recorder);
        w->peaks = g_new0(float, 2 * t->grid_count + 1);
    }
    return t->gradient ? 0 : -1;
}

void qs_train_workers_stop(struct qs_trainer *t)
{
    for (int i = 0; t->workers && i < t->job->threads; i++) {
        qs_tape_free(t->workers[i].tape);
        qs_machine_free(t->workers[i].recorder);
        g_free(t->workers[i].gradient);
        g_free(t->workers[i].peaks);
    }
    qs_runner_free(t->runner);
    g_free(t->workers);
    g_free(t->peaks);
    g_free(t->gradient);
}

/* Made on first use, since a batch may give work to only a few of many threads. */
static int clear_gradient(const struct qs_trainer *t, struct qs_train_worker *worker,
                          struct qs_error *err)
{
    if (!worker->gradient) {
        worker->gradient = qs_alloc(t->parameter_count, sizeof *worker->gradient, err);
        if (!worker->gradient)
            return -1;
        collect_gradients(t, worker);
    }
    memset(worker->gradient, 0, t->parameter_count * sizeof *worker->gradient);
    memset(worker->peaks, 0, 2 * t->grid_count * sizeof *worker->peaks);
    return 0;
}

static int run_batch(struct qs_lane *lane, struct qs_error *err)
{
    const struct qs_trainer *t = lane->context;
    const struct qs_graph *graph = t->simulation->graph;
    struct qs_train_worker *worker = &t->workers[lane->thread];
    const struct qs_machine *teacher = lane->machines[QS_EXACT];
    struct qs_machine *student = t->learns ? worker->recorder : lane->machines[QS_ROUNDED];
    struct qs_observer features = {t->distilled, qs_distill_feature, lane};
    bool distills = qs_trainer_option(t, QS_TRAIN_LOSS) == QS_LOSS_DISTILL;

    if (qs_machine_feed_like(student, teacher, err) < 0 ||
        qs_machine_run(student, 0, graph->node_count, nullptr, err) < 0 ||
        (!distills && qs_cross_entropy_add(lane, student, err) < 0))
        return -1;
    if ((distills || !t->learns) &&
        (qs_lane_finish(lane, QS_EXACT, t->learns ? &features : nullptr, err) < 0 ||
         qs_lane_score(lane, teacher, student,
                       &(struct qs_tally){.scores = &((struct qs_loss_sums *)lane->sums)->scores},
                       err) < 0))
        return -1;
    if (!t->learns)
        return 0;
    for (size_t i = 0; distills && i < graph->output_count; i++)
        if (qs_seed_difference(lane, graph->outputs[i].value,
                               qs_machine_value(teacher, t->q->graph->outputs[i].value), 2,
                               err) < 0)
            return -1;
    if (clear_gradient(t, worker, err) < 0)
        return -1;
    qs_ranges_observe(t, student, worker->peaks);
    return qs_tape_backward(worker->tape, err);
}

QS_VECTORIZED static void add(float *restrict total, const float *restrict part, size_t count)
{
    for (size_t i = 0; i < count; i++)
        total[i] += part[i];
}

static int merge_batch(struct qs_lane *lane, struct qs_error *)
{
    struct qs_trainer *t = lane->context;
    const struct qs_train_worker *worker = &t->workers[lane->thread];

    add(t->gradient, worker->gradient, t->parameter_count);
    for (size_t i = 0; i < 2 * t->grid_count; i++)
        t->peaks[i] = MAX(t->peaks[i], worker->peaks[i]);
    return 0;
}

static struct qs_progress progress_at(const struct qs_trainer *t, size_t step)
{
    return (struct qs_progress){.stage = "training",
                                .fraction = (double)step / (double)t->training->history.steps,
                                .layer = QS_NONE};
}

static int run_pass(struct qs_trainer *t, const struct qs_source *source, size_t batch_size,
                    bool learns, struct qs_error *err)
{
    size_t step = t->training->history.step;
    const struct qs_reduction learnt[] = {{QS_SUM_FLOATS, t->gradient, .count = t->parameter_count},
                                          {QS_MAX_FLOATS, t->peaks, .count = 2 * t->grid_count}};

    t->learns = learns;
    t->tally = (struct qs_loss_sums){};
    return qs_runner_run(
        t->runner,
        &(struct qs_run){source, run_batch, learns ? merge_batch : nullptr, t, &t->tally,
                         sizeof t->tally, learnt, learns ? G_N_ELEMENTS(learnt) : 0,
                         .from = progress_at(t, step), progress_at(t, step + learns), batch_size, 1,
                         .copies = 3, .thread_bytes = t->parameter_count * sizeof(float)},
        err);
}

/* A power of two, so that the usual batches fall into even parts. */
static size_t task_size(const struct qs_batching *batching, size_t samples)
{
    size_t size = 1;

    if (batching->size == batching->smallest)
        return batching->size;
    while (size < batching->size && 2 * size * LEAST_TASKS <= samples)
        size *= 2;
    return size;
}

int qs_pass_learn(struct qs_trainer *t, const struct qs_source *samples, struct qs_error *err)
{
    memset(t->gradient, 0, t->parameter_count * sizeof *t->gradient);
    memset(t->peaks, 0, 2 * t->grid_count * sizeof *t->peaks);
    return run_pass(t, samples, task_size(&t->q->batching, samples->count), true, err);
}

int qs_pass_check(struct qs_trainer *t, struct qs_error *err)
{
    return run_pass(t, t->held_out, t->q->batching.size, false, err);
}
