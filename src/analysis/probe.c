#include "analysis/probe.h"

#include <string.h>

#include "cluster/cluster.h"

/* Which part of which layer a node is; the part is 0 if the sides do not differ in it. */
struct role {
    size_t layer;
    unsigned part;
};

struct worker {
    struct qs_machine *trunk[QS_SIDES], *branch[QS_SIDES];
    GArray *parked;
    struct qs_tensor *expected; /* the float model's outputs */
    struct qs_scratch *kept;    /* their data */
    struct qs_scratch scratch;
};

struct qs_probe {
    const struct qs_quantized *q;
    const struct qs_job *job;
    struct qs_simulation *simulation;
    struct qs_graph *graphs[QS_SIDES];
    struct qs_program *programs[QS_SIDES];
    struct role *roles; /* for each node */
    struct worker *workers;
};

struct run {
    struct qs_probe *probe;
    const struct qs_source *source;
    const struct qs_variant *variants;
    size_t count;
    const double *tails; /* of each variant: the nodes from the first in which it differs */
    const size_t *order; /* of the variants, by that node */
    struct qs_sample_outcome *samples;
};

/* A Clip without bounds does nothing, and fuses wherever the quantizer would. */
static void disable_quantizers(struct qs_probe *probe)
{
    const struct qs_quantized *q = probe->q;
    struct qs_graph *graph = probe->graphs[QS_EXACT];

    for (size_t i = 0; i < graph->node_count; i++) {
        struct qs_node *node = &graph->nodes[i];

        if (node->op == &qs_op_quantize) {
            /* Of its two values, the quantizer is the one that the float graph has too. */
            int quantizer = MIN(node->inputs[0], node->outputs[0]);

            probe->roles[i] =
                (struct role){(size_t)q->quantizers[quantizer].layer, QS_PART_ACTIVATIONS};
            node->op = qs_op_find("Clip");
        }
    }
}

static int round_weights(struct qs_probe *probe, size_t index, const struct qs_fit *fit,
                         struct qs_error *err)
{
    const struct qs_layer *layer = &probe->q->layers[index];
    struct qs_graph *rounded = probe->graphs[QS_ROUNDED];
    int node = probe->simulation->layer_nodes[index];
    struct qs_tensor *constants[2];

    if (!fit || fit->bits == QS_FLOAT_BITS)
        return 0;
    constants[0] = qs_fit_weights(fit, &layer->rows, &layer->weight->shape, err);
    if (!constants[0])
        return -1;
    constants[1] = qs_tensor_of(QS_FLOAT, 1, fit->row_count, fit->bias);
    for (size_t i = 0; i < 2; i++)
        qs_node_set_input(&rounded->nodes[node], 1 + i,
                          qs_graph_add_value(rounded, layer->name, constants[i]));
    probe->roles[node] = (struct role){index, QS_PART_WEIGHTS};
    return 0;
}

static void start_workers(struct qs_probe *probe)
{
    size_t outputs = probe->q->graph->output_count;

    for (int side = 0; side < QS_SIDES; side++)
        probe->programs[side] = qs_program_new(probe->graphs[side]);
    probe->workers = g_new0(struct worker, probe->job->threads);
    for (struct worker *w = probe->workers; w < probe->workers + probe->job->threads; w++) {
        for (int side = 0; side < QS_SIDES; side++) {
            w->trunk[side] = qs_machine_new(probe->programs[side]);
            w->branch[side] = qs_machine_new(probe->programs[side]);
        }
        w->parked = g_array_new(false, false, sizeof(struct qs_parked));
        w->expected = g_new0(struct qs_tensor, outputs);
        w->kept = g_new0(struct qs_scratch, outputs);
    }
}

struct qs_probe *qs_probe_new(const struct qs_quantized *q, const struct qs_fit *const *fits,
                              const struct qs_job *job, struct qs_error *err)
{
    g_autoptr(qs_probe) probe = g_new0(struct qs_probe, 1);
    g_autofree unsigned char *parts = g_malloc(q->layer_count + 1);

    probe->q = q;
    probe->job = job;
    probe->simulation =
        qs_simulation_draft(q, memset(parts, QS_PART_ACTIVATIONS, q->layer_count), err);
    if (!probe->simulation)
        return nullptr;
    probe->graphs[QS_ROUNDED] = probe->simulation->graph;
    probe->graphs[QS_EXACT] = qs_graph_copy(probe->simulation->graph);
    probe->roles = g_new0(struct role, probe->simulation->graph->node_count + 1);
    disable_quantizers(probe);
    for (size_t i = 0; i < q->layer_count; i++)
        if (round_weights(probe, i, fits ? fits[i] : q->layers[i].fit, err) < 0)
            return nullptr;
    start_workers(probe);
    return g_steal_pointer(&probe);
}

void qs_probe_free(struct qs_probe *probe)
{
    if (!probe)
        return;
    for (int i = 0; probe->workers && i < probe->job->threads; i++) {
        struct worker *w = &probe->workers[i];

        for (int side = 0; side < QS_SIDES; side++) {
            qs_machine_free(w->trunk[side]);
            qs_machine_free(w->branch[side]);
        }
        for (size_t output = 0; output < probe->q->graph->output_count; output++)
            g_free(w->kept[output].data);
        g_array_unref(w->parked);
        g_free(w->expected);
        g_free(w->kept);
        g_free(w->scratch.data);
    }
    for (int side = 0; side < QS_SIDES; side++)
        qs_program_free(probe->programs[side]);
    qs_graph_free(probe->graphs[QS_EXACT]);
    qs_simulation_free(probe->simulation);
    g_free(probe->workers);
    g_free(probe->roles);
    g_free(probe);
}

static size_t node_count(const struct qs_probe *probe)
{
    return probe->graphs[QS_EXACT]->node_count;
}

struct qs_graph *qs_probe_graph(const struct qs_probe *probe, unsigned parts)
{
    struct qs_graph *graph =
        qs_graph_copy(probe->graphs[parts & QS_PART_WEIGHTS ? QS_ROUNDED : QS_EXACT]);
    const struct qs_graph *ops = probe->graphs[parts & QS_PART_ACTIVATIONS ? QS_ROUNDED : QS_EXACT];

    for (size_t i = 0; i < graph->node_count; i++)
        graph->nodes[i].op = ops->nodes[i].op;
    return graph;
}

static bool differs(const struct qs_variant *variant, const struct role *role)
{
    return (role->part & variant->parts) && role->layer >= variant->first &&
           role->layer < variant->end;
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
static struct qs_machine *run_branch(const struct qs_probe *probe, struct worker *w,
                                     const struct qs_variant *variant, size_t node,
                                     struct qs_error *err)
{
    enum qs_side side = !variant->base;

    if (copy_live_values(w, w->trunk[variant->base], w->branch[side], err) < 0)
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

static int keep_expected(const struct qs_probe *probe, struct worker *w,
                         const struct qs_batch *batch, struct qs_error *err)
{
    struct qs_machine *machine = w->branch[QS_EXACT];

    if (qs_machine_feed_like(machine, w->trunk[QS_EXACT], err) < 0 ||
        qs_machine_run(machine, 0, node_count(probe), nullptr, err) < 0)
        return -1;
    for (size_t i = 0; i < probe->q->graph->output_count; i++) {
        struct qs_tensor view;

        if (qs_machine_output(machine, i, batch, &w->scratch, &view, err) < 0)
            return -1;
        w->expected[i] = view;
        w->expected[i].data = qs_scratch_reserve(&w->kept[i], qs_tensor_bytes(&view), err);
        if (!w->expected[i].data)
            return -1;
        qs_tensor_assign(&w->expected[i], &view);
    }
    return 0;
}

/* An output that cannot be split into samples counts for each of them. */
static void judge_samples(const struct qs_tensor *exact, const struct qs_tensor *actual,
                          const struct qs_batch *batch, size_t classes,
                          struct qs_sample_outcome *samples)
{
    bool splits = exact->shape.rank && exact->shape.dim[0] % batch->count == 0;
    size_t length = qs_tensor_count(exact) / (splits ? batch->count : 1);

    for (size_t row = 0; row < batch->count; row++) {
        struct qs_sample_outcome *sample = &samples[batch->first + row];
        const float *values[QS_SIDES] = {(const float *)exact->data + splits * row * length,
                                         (const float *)actual->data + splits * row * length};

        qs_compare(values[QS_EXACT], values[QS_ROUNDED], length, &sample->sums, 1);
        for (int side = 0; classes && side < QS_SIDES; side++)
            sample->classes[side] = (double)qs_best_class(values[side], classes) + 1;
    }
}

static int judge(const struct run *run, struct worker *w, const struct qs_machine *machine,
                 const struct qs_batch *batch, size_t variant, struct qs_outcome *outcome,
                 struct qs_error *err)
{
    for (size_t i = 0; i < run->probe->q->graph->output_count; i++) {
        const struct qs_tensor *exact = &w->expected[i];
        struct qs_tensor actual;

        if (qs_machine_output(machine, i, batch, &w->scratch, &actual, err) < 0)
            return -1;
        if (!qs_comparable(exact, &actual))
            continue;
        qs_compare(exact->data, actual.data, qs_tensor_count(exact), &outcome->sums, 1);
        if (i == 0)
            qs_vote(&outcome->votes, exact, &actual, batch, run->source->labels);
        if (variant == 0 && run->samples)
            judge_samples(exact, &actual, batch, i == 0 ? qs_class_count(exact, batch) : 0,
                          run->samples);
    }
    return 0;
}

static int run_variants(void *context, int thread, const struct qs_batch *batch, void *sums,
                        struct qs_error *err)
{
    const struct run *run = context;
    const struct qs_probe *probe = run->probe;
    struct worker *w = &probe->workers[thread];
    struct qs_outcome *outcomes = sums;

    if (qs_machine_feed(w->trunk[QS_EXACT], run->source, batch, err) < 0 ||
        qs_machine_feed_like(w->trunk[QS_ROUNDED], w->trunk[QS_EXACT], err) < 0 ||
        keep_expected(probe, w, batch, err) < 0)
        return -1;
    /* One side at a time, so that its weights stay in the cache. */
    for (enum qs_side side = 0; side < QS_SIDES; side++) {
        for (size_t i = 0, reached = 0; i < run->count; i++) {
            size_t index = run->order[i];
            size_t node = node_count(probe) - (size_t)run->tails[index];
            const struct qs_machine *finished;

            if (run->variants[index].base != side)
                continue;
            if (qs_machine_run(w->trunk[side], reached, node, nullptr, err) < 0)
                return -1;
            reached = node;
            finished = run_branch(probe, w, &run->variants[index], node, err);
            if (!finished || judge(run, w, finished, batch, index, &outcomes[index], err) < 0)
                return -1;
        }
    }
    return 0;
}

int qs_probe_run(struct qs_probe *probe, const struct qs_source *source,
                 const struct qs_variant *variants, size_t count, struct qs_outcome *outcomes,
                 struct qs_sample_outcome *samples, struct qs_error *err)
{
    g_autofree double *tails = g_new(double, count);
    g_autofree size_t *order = nullptr;
    struct run run = {probe, source, variants, count, tails, nullptr, samples};
    struct qs_tally tally = {"scanning",   outcomes, count * sizeof *outcomes,
                             run_variants, &run,     .heavy = true};

    for (size_t i = 0; i < count; i++)
        tails[i] =
            (double)(node_count(probe) - next_switch(probe, &variants[i], variants[i].base, 0));
    run.order = order = qs_order_falling(tails, count);
    memset(outcomes, 0, tally.bytes);
    if (samples)
        memset(samples, 0, source->count * sizeof *samples);
    if (qs_tally_run(&tally, probe->q, source, probe->job, err) < 0)
        return -1;
    if (!samples)
        return 0;
    return qs_cluster_sum(&samples->sums.signal, source->count * (sizeof *samples / sizeof(double)),
                          err);
}

/* Gives the rounded side the inputs of a layer that the exact trunk stands before. */
static int give_inputs(const struct qs_probe *probe, struct worker *w, size_t index,
                       struct qs_error *err)
{
    const struct qs_quantized *q = probe->q;
    const struct qs_graph *graph = probe->graphs[QS_EXACT];
    const struct qs_node *node = &graph->nodes[probe->simulation->layer_nodes[index]];

    for (size_t i = 0; i < node->input_count; i++) {
        int quantizer = qs_layer_node(q, index)->inputs[i];
        const struct qs_tensor *exact = qs_machine_value(w->trunk[QS_EXACT], node->inputs[i]);
        struct qs_tensor *copy;

        if (!exact || qs_graph_constant(graph, node->inputs[i]))
            continue;
        copy = qs_machine_define(w->branch[QS_ROUNDED], node->inputs[i], exact, err);
        if (!copy)
            return -1;
        if (qs_reads_quantized(q, q->layers[index].node, quantizer))
            qs_grid_apply(&q->quantizers[quantizer].grid, exact->data, copy->data,
                          qs_tensor_count(exact));
        else
            qs_tensor_assign(copy, exact);
    }
    return 0;
}

static int run_alone(void *context, int thread, const struct qs_batch *batch, void *sums,
                     struct qs_error *err)
{
    const struct run *run = context;
    const struct qs_probe *probe = run->probe;
    struct worker *w = &probe->workers[thread];
    struct qs_machine *trunk = w->trunk[QS_EXACT];
    struct qs_machine *branch = w->branch[QS_ROUNDED];

    if (qs_machine_feed(trunk, run->source, batch, err) < 0)
        return -1;
    for (size_t i = 0, reached = 0; i < probe->q->layer_count; i++) {
        size_t node = (size_t)probe->simulation->layer_nodes[i];
        int output = probe->graphs[QS_EXACT]->nodes[node].outputs[0];
        const struct qs_tensor *exact;

        qs_machine_clear(branch);
        if (qs_machine_run(trunk, reached, node, nullptr, err) < 0 ||
            give_inputs(probe, w, i, err) < 0 ||
            qs_machine_run(branch, node, node + 1, nullptr, err) < 0 ||
            qs_machine_run(trunk, node, node + 1, nullptr, err) < 0)
            return -1;
        reached = node + 1;
        exact = qs_machine_value(trunk, output);
        if (exact && exact->dtype == QS_FLOAT)
            qs_compare(exact->data, qs_machine_value(branch, output)->data, qs_tensor_count(exact),
                       (struct qs_error_sums *)sums + i, 1);
    }
    return 0;
}

int qs_probe_alone(struct qs_probe *probe, const struct qs_source *source,
                   struct qs_error_sums *layers, struct qs_error *err)
{
    struct run run = {.probe = probe, .source = source};
    struct qs_tally tally = {"measuring", layers, probe->q->layer_count * sizeof *layers, run_alone,
                             .context = &run};

    return qs_tally_run(&tally, probe->q, source, probe->job, err);
}
