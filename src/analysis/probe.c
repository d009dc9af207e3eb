#include "analysis/probe.h"

#include <string.h>

/* One thread's machines beside those of its lane, which run the trunks. */
struct worker {
    struct qs_machine *branch[QS_SIDES];
    struct qs_machine *expected; /* with the float model's outputs */
    GArray *parked;
};

struct qs_probe {
    const struct qs_quantized *q;
    struct qs_simulation *simulation;
    const struct qs_role *roles;
    struct qs_graph *graphs[QS_SIDES];
    struct qs_runner *runner;
    struct worker *workers;
};

struct run {
    struct qs_probe *probe;
    const struct qs_variant *variants;
    size_t count;
    const double *tails; /* of each variant: the nodes from the first in which it differs */
    const size_t *order; /* of the variants, by that node */
    struct qs_sample_outcome *samples;
};

/* A Clip without bounds does nothing, and fuses wherever the quantizer would. */
static void undo_role(const struct qs_probe *probe, struct qs_graph *graph, size_t index)
{
    const struct qs_role *role = &probe->roles[index];
    struct qs_node *node = &graph->nodes[index];

    if (role->part == QS_PART_ACTIVATIONS)
        node->op = qs_op_find("Clip");
    for (size_t i = 0; role->part == QS_PART_WEIGHTS && i < node->input_count; i++)
        if (qs_graph_constant(graph, node->inputs[i]))
            node->inputs[i] = qs_node_input(&probe->q->graph->nodes[role->source], i);
}

struct qs_graph *qs_probe_graph(const struct qs_probe *probe, unsigned parts)
{
    struct qs_graph *graph = qs_graph_copy(probe->simulation->graph);

    for (size_t i = 0; i < graph->node_count; i++)
        if (!(probe->roles[i].part & parts))
            undo_role(probe, graph, i);
    return graph;
}

struct qs_probe *qs_probe_new(const struct qs_quantized *q, const struct qs_fit *const *fits,
                              const struct qs_job *job)
{
    struct qs_probe *probe = g_new(struct qs_probe, 1);
    struct qs_simulation *simulation = qs_simulation_draft(q);

    for (size_t i = 0; fits && i < q->layer_count; i++)
        qs_simulation_set_fit(simulation, q, i, fits[i]);
    *probe = (struct qs_probe){q,
                               simulation,
                               simulation->roles,
                               {[QS_ROUNDED] = simulation->graph},
                               .workers = g_new(struct worker, job->threads)};
    probe->graphs[QS_EXACT] = qs_probe_graph(probe, 0);
    probe->runner = qs_runner_new(probe->graphs[QS_EXACT], simulation->graph, &q->batching, job);
    struct qs_program *const *programs = probe->runner->programs;
    for (int i = 0; i < job->threads; i++)
        probe->workers[i] = (struct worker){
            {qs_machine_new(programs[QS_EXACT]), qs_machine_new(programs[QS_ROUNDED])},
            qs_machine_new(programs[QS_EXACT]),
            g_array_new(false, false, sizeof(struct qs_parked))};
    return probe;
}

void qs_probe_free(struct qs_probe *probe)
{
    if (!probe)
        return;
    for (struct worker *w = probe->workers; w < probe->workers + probe->runner->job->threads; w++) {
        qs_machine_free(w->branch[QS_EXACT]);
        qs_machine_free(w->branch[QS_ROUNDED]);
        qs_machine_free(w->expected);
        g_array_unref(w->parked);
    }
    qs_runner_free(probe->runner);
    qs_graph_free(probe->graphs[QS_EXACT]);
    qs_simulation_free(probe->simulation);
    g_free(probe->workers);
    g_free(probe);
}

static size_t node_count(const struct qs_probe *probe)
{
    return probe->graphs[QS_EXACT]->node_count;
}

static bool differs(const struct qs_variant *variant, const struct qs_role *role)
{
    return (role->part & variant->parts) && (size_t)role->layer >= variant->first &&
           (size_t)role->layer < variant->end;
}

/* The next node that the variant does not take from `side`, of those in which the sides differ. */
static size_t next_switch(const struct qs_probe *probe, const struct qs_variant *variant,
                          enum qs_side side, size_t node)
{
    while (node < node_count(probe) &&
           (!probe->roles[node].part ||
            differs(variant, &probe->roles[node]) == (side != variant->base)))
        node++;
    return node;
}

static int copy_live_values(struct worker *w, struct qs_machine *from, struct qs_machine *to,
                            struct qs_error *err)
{
    int rc = 0;

    qs_machine_clear(to);
    qs_machine_park(from, w->parked);
    for (guint i = 0; rc == 0 && i < w->parked->len; i++) {
        const struct qs_parked *live = &g_array_index(w->parked, struct qs_parked, i);

        rc = qs_machine_put(to, live->value, &live->tensor, err);
    }
    qs_machine_unpark(from, w->parked);
    return rc;
}

/* From the trunk, which stands before `node`, to the end. Gives the machine with the outputs. */
static struct qs_machine *run_branch(const struct qs_probe *probe, struct qs_lane *lane,
                                     const struct qs_variant *variant, size_t node,
                                     struct qs_error *err)
{
    struct worker *w = &probe->workers[lane->thread];
    enum qs_side side = !variant->base;

    if (copy_live_values(w, lane->machines[variant->base], w->branch[side], err) < 0)
        return nullptr;
    for (;; side = !side) {
        size_t end = next_switch(probe, variant, side, node);

        if (qs_machine_run(w->branch[side], node, end, nullptr, err) < 0)
            return nullptr;
        if (end == node_count(probe))
            return w->branch[side];
        qs_machine_park(w->branch[side], w->parked);
        qs_machine_unpark(w->branch[!side], w->parked);
        node = end;
    }
}

static int judge(struct qs_lane *lane, const struct qs_machine *machine, size_t variant,
                 struct qs_error *err)
{
    const struct run *run = lane->context;
    const struct qs_machine *expected = run->probe->workers[lane->thread].expected;

    return qs_lane_score(lane, expected, machine,
                         &(struct qs_tally){(struct qs_scores *)lane->sums + variant,
                                            .samples = variant ? nullptr : run->samples},
                         err);
}

static int run_variants(struct qs_lane *lane, struct qs_error *err)
{
    const struct run *run = lane->context;
    const struct qs_probe *probe = run->probe;
    struct worker *w = &probe->workers[lane->thread];

    if (qs_machine_feed_like(w->expected, lane->machines[QS_EXACT], err) < 0 ||
        qs_machine_run(w->expected, 0, node_count(probe), nullptr, err) < 0)
        return -1;
    /* One side at a time, so that its weights stay in the cache. */
    for (enum qs_side side = 0; side < QS_SIDES; side++) {
        for (size_t i = 0, reached = 0; i < run->count; i++) {
            size_t index = run->order[i];
            size_t node = node_count(probe) - (size_t)run->tails[index];

            if (run->variants[index].base != side)
                continue;
            if (qs_machine_run(lane->machines[side], reached, node, nullptr, err) < 0)
                return -1;
            reached = node;
            const struct qs_machine *finished =
                run_branch(probe, lane, &run->variants[index], node, err);
            if (!finished || judge(lane, finished, index, err) < 0)
                return -1;
        }
    }
    return 0;
}

int qs_probe_run(struct qs_probe *probe, const struct qs_source *source,
                 const struct qs_variant *variants, size_t count, struct qs_scores *outcomes,
                 struct qs_sample_outcome *samples, struct qs_error *err)
{
    g_autofree double *tails = g_new(double, count);
    g_autofree size_t *order = nullptr;
    struct run run = {probe, variants, count, tails, nullptr, samples};
    struct qs_reduction each = {QS_SUM_DOUBLES, samples,
                                .count = source->count * (sizeof *samples / sizeof(double))};

    for (size_t i = 0; i < count; i++)
        tails[i] =
            (double)(node_count(probe) - next_switch(probe, &variants[i], variants[i].base, 0));
    run.order = order = qs_order_falling(tails, count);
    memset(outcomes, 0, count * sizeof *outcomes);
    if (samples)
        memset(samples, 0, source->count * sizeof *samples);
    return qs_runner_run(probe->runner,
                         &(struct qs_run){source, run_variants, .context = &run, outcomes,
                                          count * sizeof *outcomes, &each, samples != nullptr,
                                          "scanning", .per_task = 1, .machines = 6},
                         err);
}

/* Gives the rounded side the inputs of a layer that the exact trunk stands before. */
static int give_inputs(const struct qs_probe *probe, struct qs_lane *lane, size_t index,
                       struct qs_error *err)
{
    const struct qs_quantized *q = probe->q;
    const struct qs_graph *graph = probe->graphs[QS_EXACT];
    const struct qs_node *node = &graph->nodes[probe->simulation->layer_nodes[index]];

    for (size_t i = 0; i < node->input_count; i++) {
        int value = qs_node_input(qs_layer_node(q, index), i);
        const struct qs_tensor *exact = qs_machine_value(lane->machines[QS_EXACT], node->inputs[i]);

        if (!exact || qs_graph_constant(graph, node->inputs[i]))
            continue;
        struct qs_tensor *copy =
            qs_machine_define(lane->machines[QS_ROUNDED], node->inputs[i], exact, err);
        if (!copy)
            return -1;
        if (qs_reads_quantized(q, q->layers[index].node, value))
            qs_grid_apply(&q->quantizers[value].grid, exact->data, copy->data,
                          qs_tensor_count(exact));
        else
            qs_tensor_assign(copy, exact);
    }
    return 0;
}

static int run_alone(struct qs_lane *lane, struct qs_error *err)
{
    const struct qs_probe *probe = lane->context;
    struct qs_machine *trunk = lane->machines[QS_EXACT];
    struct qs_machine *branch = lane->machines[QS_ROUNDED];

    for (size_t i = 0, reached = 0; i < probe->q->layer_count; i++) {
        size_t node = (size_t)probe->simulation->layer_nodes[i];
        int output = probe->graphs[QS_EXACT]->nodes[node].outputs[0];

        qs_machine_clear(branch);
        if (qs_machine_run(trunk, reached, node, nullptr, err) < 0 ||
            give_inputs(probe, lane, i, err) < 0 ||
            qs_machine_run(branch, node, node + 1, nullptr, err) < 0 ||
            qs_machine_run(trunk, node, node + 1, nullptr, err) < 0)
            return -1;
        reached = node + 1;
        if (!qs_machine_value(trunk, output))
            continue;
        const struct qs_tensor *exact =
            qs_lane_unpadded(lane, 0, qs_machine_value(trunk, output), nullptr, err);
        const struct qs_tensor *actual =
            qs_lane_unpadded(lane, 1, qs_machine_value(branch, output), nullptr, err);
        if (!exact || !actual)
            return -1;
        qs_compare(exact->data, actual->data, qs_tensor_count(exact),
                   (struct qs_error_sums *)lane->sums + i, 1);
    }
    return 0;
}

int qs_probe_alone(struct qs_probe *probe, const struct qs_source *source,
                   struct qs_error_sums *layers, struct qs_error *err)
{
    return qs_runner_run(probe->runner,
                         &(struct qs_run){source, run_alone, .context = probe, layers,
                                          probe->q->layer_count * sizeof *layers,
                                          .stage = "measuring"},
                         err);
}
