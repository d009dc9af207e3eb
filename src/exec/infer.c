/* Whole runs of a graph: once, or over a set of samples. */
#include "quantscope/exec.h"

#include "exec/pass.h"

static int evaluate(struct qs_machine *machine, const struct qs_tensor *const *inputs,
                    struct qs_tensor **outputs, struct qs_error *err)
{
    const struct qs_graph *graph = qs_machine_graph(machine);

    for (size_t i = 0; i < graph->input_count; i++)
        if (qs_machine_put(machine, graph->inputs[i].value, inputs[i], err) < 0)
            return -1;
    if (qs_machine_run(machine, 0, graph->node_count, nullptr, err) < 0)
        return -1;
    for (size_t i = 0; i < graph->output_count; i++) {
        outputs[i] = qs_tensor_copy(qs_machine_value(machine, graph->outputs[i].value), err);
        if (!outputs[i]) {
            while (i-- > 0)
                g_clear_pointer(&outputs[i], qs_tensor_free);
            return -1;
        }
    }
    return 0;
}

int qs_graph_evaluate(const struct qs_graph *graph, const struct qs_tensor *const *inputs,
                      struct qs_tensor **outputs, struct qs_error *err)
{
    struct qs_machines machines = qs_machines_start(graph, &(struct qs_job){.threads = 1});
    int rc = evaluate(machines.of[0], inputs, outputs, err);

    qs_machines_stop(&machines);
    return rc;
}

int qs_node_evaluate(const struct qs_node *node, const struct qs_tensor *const *inputs,
                     struct qs_tensor **outputs, struct qs_error *err)
{
    /* A graph of borrowed parts: the node's inputs are values 0 on, and its outputs follow. */
    size_t count = node->input_count + node->output_count;
    g_autofree struct qs_value *values = g_new0(struct qs_value, count);
    g_autofree struct qs_port *ports = g_new0(struct qs_port, count);
    g_autofree int *numbers = g_new(int, count);
    struct qs_node alone = *node;
    struct qs_graph graph = {.nodes = &alone,
                             .node_count = 1,
                             .values = values,
                             .value_count = count,
                             .outputs = ports + node->input_count,
                             .output_count = node->output_count};

    for (size_t i = 0; i < count; i++) {
        bool is_input = i < node->input_count;

        values[i].constant = is_input ? (struct qs_tensor *)inputs[i] : nullptr;
        ports[i].value = numbers[i] = is_input && !inputs[i] ? QS_NONE : (int)i;
    }
    alone.inputs = numbers;
    alone.outputs = numbers + node->input_count;
    return qs_graph_evaluate(&graph, nullptr, outputs, err);
}

struct inference {
    const struct qs_graph *graph;
    const struct qs_source *source;
    struct qs_machines machines;
    struct qs_batch *batches; /* the one that each thread holds */
    struct qs_scratch *scratch;
    struct qs_tensor *views;
    const struct qs_tensor **outputs;
    qs_sink *sink;
    void *context;
};

static int infer_batch(void *context, int thread, const struct qs_batch *batch,
                       struct qs_error *err)
{
    struct inference *run = context;
    struct qs_machine *machine = run->machines.of[thread];

    run->batches[thread] = *batch;
    if (qs_machine_feed(machine, run->source, batch, err) < 0)
        return -1;
    return qs_machine_run(machine, 0, run->graph->node_count, nullptr, err);
}

static int deliver(void *context, int thread, struct qs_error *err)
{
    struct inference *run = context;
    const struct qs_batch *batch = &run->batches[thread];

    for (size_t i = 0; i < run->graph->output_count; i++) {
        if (qs_machine_output(run->machines.of[thread], i, batch, &run->scratch[i], &run->views[i],
                              err) < 0)
            return -1;
        run->outputs[i] = &run->views[i];
    }
    return run->sink(run->context, batch->first, batch->count, run->outputs, err);
}

int qs_infer(const struct qs_graph *graph, const struct qs_source *source, qs_sink *sink,
             void *context, const struct qs_job *job, struct qs_error *err)
{
    struct inference run = {
        .graph = graph,
        .source = source,
        .machines = qs_machines_start(graph, job),
        .batches = g_new(struct qs_batch, job->threads),
        .scratch = g_new0(struct qs_scratch, graph->output_count),
        .views = g_new(struct qs_tensor, graph->output_count),
        .outputs = g_new(const struct qs_tensor *, graph->output_count),
        .sink = sink,
        .context = context,
    };
    struct qs_pass pass = {
        .source = source, .batch = infer_batch, .merge = deliver, .context = &run};
    int rc = qs_batching_choose(graph, source->shapes, &pass.batching, nullptr, err);

    pass.batching.per_task = 1; /* each batch is delivered before its machine takes the next */
    qs_pass_name(&pass, "running");
    if (rc == 0)
        rc = qs_pass_run(&pass, job, err);
    for (size_t i = 0; i < graph->output_count; i++)
        g_free(run.scratch[i].data);
    qs_machines_stop(&run.machines);
    g_free(run.batches);
    g_free(run.scratch);
    g_free(run.views);
    g_free(run.outputs);
    return rc;
}
