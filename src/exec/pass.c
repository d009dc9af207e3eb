#include "exec/pass.h"

#include <string.h>

#include "cluster/cluster.h"

constexpr int SEGMENTS = 24;

size_t qs_batch_count(const struct qs_batching *batching, const struct qs_source *source)
{
    return qs_divide_up(source->count, batching->size);
}

struct qs_batch qs_batch_at(const struct qs_batching *batching, const struct qs_source *source,
                            size_t index)
{
    size_t first = index * batching->size;
    size_t count = MIN(batching->size, source->count - first);

    return (struct qs_batch){index, first, count, MAX(count, batching->smallest), false};
}

size_t qs_batch_sample(const struct qs_batch *batch, const struct qs_source *source, size_t row)
{
    size_t sample = batch->first + row % batch->count;

    return source->numbers ? source->numbers[sample] : sample;
}

int qs_machine_feed(struct qs_machine *machine, const struct qs_source *source,
                    const struct qs_batch *batch, struct qs_error *err)
{
    const struct qs_graph *graph = qs_machine_graph(machine);
    g_autofree struct qs_tensor **inputs = g_new(struct qs_tensor *, graph->input_count);

    qs_machine_clear(machine);
    for (size_t i = 0; i < graph->input_count; i++) {
        struct qs_tensor like = {.dtype = graph->inputs[i].dtype, .shape = source->shapes[i]};

        like.shape.dim[0] = batch->rows;
        inputs[i] = qs_machine_define(machine, graph->inputs[i].value, &like, err);
        if (!inputs[i])
            return -1;
    }
    if (source->read(source, batch->first, batch->count, inputs, err) < 0)
        return -1;
    for (size_t i = 0; i < graph->input_count; i++) {
        size_t bytes = qs_tensor_bytes(inputs[i]) / batch->rows;
        char *data = inputs[i]->data;

        for (size_t row = batch->count; row < batch->rows; row++)
            memcpy(data + row * bytes, data + (row - batch->count) * bytes, bytes);
    }
    return 0;
}

int qs_machine_feed_like(struct qs_machine *machine, const struct qs_machine *other,
                         struct qs_error *err)
{
    const struct qs_graph *graph = qs_machine_graph(machine);

    qs_machine_clear(machine);
    for (size_t i = 0; i < graph->input_count; i++) {
        const struct qs_tensor *input =
            qs_machine_value(other, qs_machine_graph(other)->inputs[i].value);

        if (qs_machine_put(machine, graph->inputs[i].value, input, err) < 0)
            return -1;
    }
    return 0;
}

int qs_machine_output(const struct qs_machine *machine, size_t output, const struct qs_batch *batch,
                      struct qs_scratch *scratch, struct qs_tensor *view, struct qs_error *err)
{
    const struct qs_graph *graph = qs_machine_graph(machine);
    int value = graph->outputs[output].value;
    const struct qs_tensor *tensor = qs_machine_value(machine, value);

    if (!tensor)
        return qs_error_set(err, "nothing computes the output '%s'", graph->values[value].name);
    if (qs_tensor_view(tensor, false, scratch, view, err) < 0)
        return -1;
    if (view->shape.rank && view->shape.dim[0] % batch->rows == 0)
        view->shape.dim[0] = view->shape.dim[0] / batch->rows * batch->count;
    return 0;
}

struct qs_machines qs_machines_start(const struct qs_graph *graph, const struct qs_job *job)
{
    struct qs_machines machines = {qs_program_new(graph), g_new(struct qs_machine *, job->threads),
                                   job->threads};

    for (int i = 0; i < machines.count; i++)
        machines.of[i] = qs_machine_new(machines.program);
    return machines;
}

void qs_machines_stop(struct qs_machines *machines)
{
    for (int i = 0; i < machines->count; i++)
        qs_machine_free(machines->of[i]);
    g_free(machines->of);
    qs_program_free(machines->program);
    *machines = (struct qs_machines){};
}

struct schedule {
    const struct qs_pass *pass;
    GArray *tasks; /* of qs_share: the batches of each */
};

/* Ranks share out whole segments, which no task straddles. So for the usual numbers of ranks the
 * tasks are those of a single process, and so are the float sums within them. */
static GArray *cut_into_tasks(const struct qs_pass *pass)
{
    size_t count = qs_batch_count(&pass->batching, pass->source);
    size_t ranks = (size_t)qs_cluster_size();
    size_t segments = !pass->shared ? 1 : SEGMENTS % ranks ? ranks : SEGMENTS;
    struct qs_share own = pass->shared ? qs_cluster_share(segments) : (struct qs_share){0, 1};
    GArray *tasks = g_array_new(false, false, sizeof(struct qs_share));

    for (size_t segment = own.first; segment < own.end; segment++) {
        size_t first = segment * count / segments;
        size_t length = (segment + 1) * count / segments - first;
        size_t parts = qs_divide_up(length, pass->batching.per_task);

        for (size_t i = 0; i < parts; i++) {
            struct qs_share task = {first + i * length / parts, first + (i + 1) * length / parts};

            g_array_append_val(tasks, task);
        }
    }
    return tasks;
}

static int work(void *context, int thread, size_t task, struct qs_error *err)
{
    const struct schedule *schedule = context;
    const struct qs_pass *pass = schedule->pass;
    struct qs_share batches = g_array_index(schedule->tasks, struct qs_share, task);

    for (size_t index = batches.first; index < batches.end; index++) {
        struct qs_batch batch = qs_batch_at(&pass->batching, pass->source, index);

        batch.ends_task = index + 1 == batches.end;
        if (pass->batch(pass->context, thread, &batch, err) < 0)
            return -1;
    }
    return 0;
}

static int merge(void *context, int thread, size_t, struct qs_error *err)
{
    const struct qs_pass *pass = ((const struct schedule *)context)->pass;

    return pass->merge ? pass->merge(pass->context, thread, err) : 0;
}

void qs_pass_name(struct qs_pass *pass, const char *stage)
{
    pass->from = (struct qs_progress){.stage = stage, .layer = QS_NONE};
    pass->to = (struct qs_progress){.stage = stage, .layer = QS_NONE, .fraction = 1};
}

int qs_pass_run(const struct qs_pass *pass, const struct qs_job *job, struct qs_error *err)
{
    g_autoptr(GArray) cut = cut_into_tasks(pass);
    struct schedule schedule = {pass, cut};

    return qs_job_run(
        job, &(struct qs_tasks){cut->len, work, merge, &schedule, pass->from, pass->to}, err);
}
