#include "exec/outputs.h"

static const char *const deciders[] = {"ArgMax", "ArgMin",      "Greater", "GreaterOrEqual",
                                       "Less",   "LessOrEqual", nullptr};
static const char *const sorters[] = {"TopK", "NonMaxSuppression", "NonZero", nullptr};
static const char *const measurers[] = {"Shape", "Size", nullptr};

/* What lies on the way to a value. */
enum passed : uint8_t {
    LAYER = 1 << 0,
    SORTER = 1 << 1, /* after a layer */
};

struct walk {
    const struct qs_graph *graph;
    const struct qs_link *links;
};

static uint8_t *find_passed(const struct qs_graph *graph)
{
    uint8_t *passed = g_new0(uint8_t, graph->value_count);

    for (const struct qs_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        uint8_t all = node->op->linear ? LAYER : 0;

        for (size_t i = 0; i < node->input_count; i++)
            all |= node->inputs[i] == QS_NONE ? 0 : passed[node->inputs[i]];
        if (all && g_strv_contains(sorters, node->op->name))
            all |= SORTER;
        for (size_t i = 0; !g_strv_contains(measurers, node->op->name) && i < node->output_count;
             i++)
            if (node->outputs[i] != QS_NONE)
                passed[node->outputs[i]] = all;
    }
    return passed;
}

static const struct qs_node *producer(const struct walk *walk, int value)
{
    int node = value == QS_NONE ? QS_NONE : walk->links[value].producer;

    return node == QS_NONE ? nullptr : &walk->graph->nodes[node];
}

static bool is_op(const struct qs_node *node, const char *name)
{
    return g_str_equal(node->op->name, name);
}

/* The node that makes a value, if those that only move or round its elements do not count. */
static const struct qs_node *maker(const struct walk *walk, int value)
{
    const struct qs_node *node = producer(walk, value);

    while (node && ((node->op->traits & QS_OP_SELECTS) || node->op == &qs_op_quantize ||
                    is_op(node, "Clip") || is_op(node, "Cast")))
        node = producer(walk, node->inputs[0]);
    return node;
}

static int computed_input(const struct walk *walk, const struct qs_node *node)
{
    return node->inputs[node->input_count > 1 && qs_graph_constant(walk->graph, node->inputs[0])];
}

static int find_evidence(const struct walk *walk, const struct qs_port *output)
{
    const struct qs_node *node = maker(walk, output->value);
    const struct qs_node *last = producer(walk, output->value);

    if (node && g_strv_contains(deciders, node->op->name))
        return computed_input(walk, node);
    if (node && is_op(node, "TopK") && output->dtype != QS_FLOAT)
        return node->inputs[0];
    return last && is_op(last, "Cast") && output->dtype != QS_FLOAT ? last->inputs[0] : QS_NONE;
}

/* How many channels the last layer before a value has; SIZE_MAX if that is not known. */
static size_t last_channels(const struct walk *walk, int value)
{
    const struct qs_node *node = producer(walk, value);
    struct qs_rows rows;

    while (node && !node->op->linear)
        node = node->input_count ? producer(walk, computed_input(walk, node)) : nullptr;
    return node && qs_node_rows(walk->graph, node, &rows) ? qs_rows_count(&rows) : SIZE_MAX;
}

/* A detector joins its levels, each of which joins boxes and scores: the innermost join counts. */
static void find_parts(const struct walk *walk, int value, struct qs_output_kind *kind)
{
    const struct qs_node *join = nullptr;

    for (const struct qs_node *node = maker(walk, value); node && (node->op->traits & QS_OP_JOINS);
         node = maker(walk, node->inputs[node->input_count - 1]))
        join = node;
    if (!join || join->input_count < 2 || join->input_count > QS_MAX_JOINED ||
        kind->row + join->input_count >= QS_MAX_ROWS)
        return;
    kind->part_count = join->input_count;
    memcpy(kind->parts, join->inputs, join->input_count * sizeof *kind->parts);
    kind->axis = (int)qs_attr_int(join, "axis", 0);
}

struct qs_output_kind *qs_output_kinds(const struct qs_graph *graph)
{
    struct qs_output_kind *kinds = g_new(struct qs_output_kind, graph->output_count);
    g_autofree struct qs_link *links = qs_graph_links(graph);
    g_autofree uint8_t *passed = find_passed(graph);
    const struct walk walk = {graph, links};

    for (size_t i = 0, row = 0; i < graph->output_count; row += 1 + kinds[i++].part_count) {
        int value = graph->outputs[i].value;

        kinds[i] = (struct qs_output_kind){.evidence = find_evidence(&walk, &graph->outputs[i]),
                                           .most_classes = last_channels(&walk, value),
                                           .row = MIN(row, QS_MAX_ROWS - 1)};
        kinds[i].sorted = passed[kinds[i].evidence == QS_NONE ? value : kinds[i].evidence] & SORTER;
        find_parts(&walk, value, &kinds[i]);
    }
    return kinds;
}
