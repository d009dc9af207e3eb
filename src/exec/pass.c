#include "exec/pass.h"

#include <string.h>

#include "cluster/cluster.h"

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

struct qs_crew qs_crew_start(const struct qs_graph *graph, const struct qs_job *job)
{
    struct qs_crew crew = {qs_program_new(graph), g_new(struct qs_machine *, job->threads),
                           job->threads};

    for (int i = 0; i < crew.count; i++)
        crew.machines[i] = qs_machine_new(crew.program);
    return crew;
}

void qs_crew_stop(struct qs_crew *crew)
{
    for (int i = 0; i < crew->count; i++)
        qs_machine_free(crew->machines[i]);
    g_free(crew->machines);
    qs_program_free(crew->program);
    *crew = (struct qs_crew){0};
}

static struct qs_share batches_of(const struct qs_pass *pass)
{
    size_t count = qs_batch_count(&pass->batching, pass->source);

    return pass->shared ? qs_cluster_share(count) : (struct qs_share){0, count};
}

static int work(void *context, int thread, size_t task, struct qs_error *err)
{
    const struct qs_pass *pass = context;
    struct qs_share share = batches_of(pass);
    size_t first = share.first + task * pass->batching.per_task;
    size_t end = MIN(first + pass->batching.per_task, share.end);

    for (size_t index = first; index < end; index++) {
        struct qs_batch batch = qs_batch_at(&pass->batching, pass->source, index);

        batch.ends_task = index + 1 == end;
        if (pass->batch(pass->context, thread, &batch, err) < 0)
            return -1;
    }
    return 0;
}

static int merge(void *context, int thread, size_t task, struct qs_error *err)
{
    const struct qs_pass *pass = context;

    (void)task;
    return pass->merge ? pass->merge(pass->context, thread, err) : 0;
}

void qs_pass_name(struct qs_pass *pass, const char *stage)
{
    pass->from = (struct qs_progress){.stage = stage, .layer = QS_NONE};
    pass->to = (struct qs_progress){.stage = stage, .layer = QS_NONE, .fraction = 1};
}

int qs_pass_run(const struct qs_pass *pass, const struct qs_job *job, struct qs_error *err)
{
    struct qs_share share = batches_of(pass);
    struct qs_tasks tasks = {
        .count = qs_divide_up(share.end - share.first, pass->batching.per_task),
        .work = work,
        .merge = merge,
        .context = (void *)pass,
        .from = pass->from,
        .to = pass->to,
    };

    return qs_job_run(job, &tasks, err);
}
