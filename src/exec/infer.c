/* Whole runs of a graph: once, or over a set of samples. */
#include "quantscope/exec.h"

#include "exec/runner.h"

int qs_graph_evaluate(const struct qs_graph *graph, const struct qs_tensor *const *inputs,
                      struct qs_tensor **outputs, struct qs_error *err)
{
    g_autoptr(qs_machine) machine = qs_machine_alone(graph);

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
    qs_sink *sink;
    void *context;
};

static int infer_batch(struct qs_lane *lane, struct qs_error *err)
{
    return qs_lane_finish(lane, QS_EXACT, nullptr, err);
}

static int deliver(struct qs_lane *lane, struct qs_error *err)
{
    const struct inference *inference = lane->context;
    size_t count = qs_machine_graph(lane->machines[QS_EXACT])->output_count;
    g_autofree const struct qs_tensor **outputs = g_new(const struct qs_tensor *, count);

    for (size_t i = 0; i < count; i++) {
        outputs[i] =
            qs_lane_result(lane, i, lane->machines[QS_EXACT],
                           qs_machine_graph(lane->machines[QS_EXACT])->outputs[i].value, err);
        if (!outputs[i])
            return -1;
    }
    return inference->sink(inference->context, lane->batch.first, lane->batch.count, outputs, err);
}

int qs_infer(const struct qs_graph *graph, const struct qs_source *source, qs_sink *sink,
             void *context, const struct qs_job *job, struct qs_error *err)
{
    struct qs_batching batching;

    if (qs_batching_choose(graph, source->shapes, &batching, nullptr, err) < 0)
        return -1;
    g_autoptr(qs_runner) runner = qs_runner_new(graph, nullptr, &batching, job);
    /* Each batch is delivered before its machine takes the next. */
    return qs_runner_run(runner,
                         &(struct qs_run){source, infer_batch, deliver,
                                          &(struct inference){sink, context}, .stage = "running",
                                          .per_task = 1, .on_every_rank = true},
                         err);
}
