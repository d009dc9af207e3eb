/* Taking samples through the simulation, on all threads and ranks. */
#include "base/vector.h"
#include "cluster/cluster.h"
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
    t->teachers = qs_machines_start(t->q->graph, t->job);
    t->students = qs_machines_start(t->simulation->graph, t->job);
    t->workers = g_new0(struct qs_train_worker, t->students.count);
    t->peaks = g_new0(float, 2 * t->grid_count + 1);
    t->gradient = qs_alloc(t->parameter_count, sizeof *t->gradient, err);
    for (int i = 0; i < t->students.count; i++) {
        struct qs_train_worker *worker = &t->workers[i];

        worker->trainer = t;
        worker->teacher = t->teachers.of[i];
        worker->student = t->students.of[i];
        worker->recorder = qs_machine_new(t->students.program);
        worker->tape = qs_tape_new(worker->recorder);
        worker->peaks = g_new0(float, 2 * t->grid_count + 1);
    }
    return t->gradient ? 0 : -1;
}

void qs_train_workers_stop(struct qs_trainer *t)
{
    for (int i = 0; i < t->students.count; i++) {
        struct qs_train_worker *worker = &t->workers[i];

        qs_tape_free(worker->tape);
        qs_machine_free(worker->recorder);
        g_free(worker->gradient);
        g_free(worker->peaks);
        g_free(worker->exact.data);
        g_free(worker->actual.data);
        g_free(worker->seed.data);
    }
    qs_machines_stop(&t->teachers);
    qs_machines_stop(&t->students);
    g_free(t->workers);
    g_free(t->peaks);
    g_free(t->gradient);
}

struct pass {
    struct qs_trainer *t;
    const struct qs_source *source;
    bool learns;
};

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

static int run_batch(void *context, int thread, const struct qs_batch *batch, struct qs_error *err)
{
    const struct pass *pass = context;
    const struct qs_trainer *t = pass->t;
    struct qs_train_worker *worker = &t->workers[thread];
    struct qs_machine *machine = pass->learns ? worker->recorder : worker->student;
    struct qs_observer features = qs_distillation_observer(worker);
    bool taught = !pass->learns || qs_trainer_option(t, QS_TRAIN_LOSS) == QS_LOSS_DISTILL;

    worker->tally = (struct qs_loss_sums){};
    if (qs_machine_feed(machine, pass->source, batch, err) < 0 ||
        (taught && qs_machine_feed_like(worker->teacher, machine, err) < 0) ||
        qs_machine_run(machine, 0, t->simulation->graph->node_count, nullptr, err) < 0)
        return -1;
    if (taught && qs_machine_run(worker->teacher, 0, t->q->graph->node_count,
                                 pass->learns ? &features : nullptr, err) < 0)
        return -1;
    if (qs_loss_add(t, worker, machine, taught, pass->source, batch, err) < 0)
        return -1;
    if (!pass->learns)
        return 0;
    if (clear_gradient(t, worker, err) < 0)
        return -1;
    qs_ranges_observe(t, machine, worker->peaks);
    return qs_tape_backward(worker->tape, err);
}

QS_VECTORIZED static void add(float *restrict total, const float *restrict part, size_t count)
{
    for (size_t i = 0; i < count; i++)
        total[i] += part[i];
}

static int merge_batch(void *context, int thread, struct qs_error *)
{
    const struct pass *pass = context;
    struct qs_trainer *t = pass->t;
    const struct qs_train_worker *worker = &t->workers[thread];

    t->tally.loss += worker->tally.loss;
    t->tally.outputs.signal += worker->tally.outputs.signal;
    t->tally.outputs.cross += worker->tally.outputs.cross;
    t->tally.outputs.noise += worker->tally.outputs.noise;
    if (!pass->learns)
        return 0;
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

static int run_pass(struct pass *context, size_t batch_size, struct qs_error *err)
{
    struct qs_trainer *t = context->t;
    size_t step = t->training->history.step;
    struct qs_pass pass = {
        .source = context->source,
        .batching = {batch_size, t->q->private_state->batching.smallest, 1},
        .batch = run_batch,
        .merge = merge_batch,
        .context = context,
        .from = progress_at(t, step),
        .to = progress_at(t, step + context->learns),
        .shared = true,
    };

    t->tally = (struct qs_loss_sums){};
    if (qs_pass_run(&pass, t->job, err) < 0)
        return -1;
    return qs_cluster_sum((double *)&t->tally, sizeof t->tally / sizeof(double), err);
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
    if (run_pass(&(struct pass){t, samples, true},
                 task_size(&t->q->private_state->batching, samples->count), err) < 0 ||
        qs_cluster_sum_floats(t->gradient, t->parameter_count, err) < 0)
        return -1;
    return qs_cluster_max_floats(t->peaks, 2 * t->grid_count, err);
}

int qs_pass_check(struct qs_trainer *t, struct qs_error *err)
{
    return run_pass(&(struct pass){t, t->held_out, false}, t->q->private_state->batching.size, err);
}
