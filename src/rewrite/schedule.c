/* Checking a graph's structure, and putting its nodes in running order. */
#include "quantscope/op.h"
#include "quantscope/rewrite.h"

static int check_counts(const struct qs_node *node, struct qs_error *err)
{
    const struct qs_op *op = node->op;

    if (node->input_count < op->min_inputs || node->input_count > op->max_inputs)
        return qs_error_set(err, "%s cannot take %zu inputs", op->name, node->input_count);
    if (node->output_count < 1 || node->output_count > MAX(op->max_outputs, 1))
        return qs_error_set(err, "%s cannot give %zu outputs", op->name, node->output_count);
    for (size_t i = 0; i < op->min_inputs; i++)
        if (node->inputs[i] == QS_NONE)
            return qs_error_set(err, "%s needs input %zu", op->name, i);
    return 0;
}

static int mark_written(const struct qs_graph *graph, bool *written, int value,
                        struct qs_error *err)
{
    if (value == QS_NONE)
        return 0;
    if (written[value] || graph->values[value].constant)
        return qs_error_set(err, "the value '%s' is defined twice", graph->values[value].name);
    written[value] = true;
    return 0;
}

static int check_structure(const struct qs_graph *graph, const struct qs_link *links,
                           struct qs_error *err)
{
    g_autofree bool *written = g_new0(bool, graph->value_count + 1);

    if (graph->output_count == 0)
        return qs_error_set(err, "the model has no outputs");
    for (size_t i = 0; i < graph->input_count; i++)
        if (mark_written(graph, written, graph->inputs[i].value, err) < 0)
            return -1;
    for (size_t n = 0; n < graph->node_count; n++) {
        const struct qs_node *node = &graph->nodes[n];

        if (check_counts(node, err) < 0)
            return qs_error_prefix(err, "node '%s'", node->name);
        for (size_t i = 0; i < node->output_count; i++)
            if (mark_written(graph, written, node->outputs[i], err) < 0)
                return -1;
    }
    for (size_t value = 0; value < graph->value_count; value++)
        if ((links[value].reader_count || links[value].is_output) && !written[value] &&
            !graph->values[value].constant)
            return qs_error_set(err, "the value '%s' is used but never defined",
                                graph->values[value].name);
    return 0;
}

struct entry {
    int node;
    bool linear;
    size_t waiting; /* inputs that are not computed yet */
    size_t depth;   /* linear nodes on the longest path to this one, itself included */
};

static int compare_entries(const void *first, const void *second)
{
    const struct entry *a = first;
    const struct entry *b = second;
    size_t a_rank = a->linear ? a->depth : 0;
    size_t b_rank = b->linear ? b->depth : 0;

    if (a_rank != b_rank)
        return a_rank < b_rank ? -1 : 1;
    return a->node - b->node;
}

static void release_readers(const struct qs_link *link, size_t depth, struct entry *entries,
                            GTree *ready)
{
    for (size_t i = 0; i < link->reader_count; i++) {
        struct entry *reader = &entries[link->readers[i]];

        reader->depth = MAX(reader->depth, depth + reader->linear);
        if (--reader->waiting == 0)
            g_tree_insert(ready, reader, nullptr);
    }
}

int qs_graph_schedule(struct qs_graph *graph, struct qs_error *err)
{
    g_autofree struct qs_link *links = qs_graph_links(graph);
    g_autofree struct entry *entries = g_new0(struct entry, graph->node_count);
    g_autofree int *order = g_new(int, graph->node_count);
    g_autoptr(GTree) ready = g_tree_new(compare_entries);
    size_t count = 0;

    if (check_structure(graph, links, err) < 0)
        return -1;
    for (size_t n = 0; n < graph->node_count; n++) {
        const struct qs_node *node = &graph->nodes[n];
        bool linear = node->op->linear != nullptr;

        entries[n] = (struct entry){.node = (int)n, .linear = linear, .depth = linear};
        for (size_t i = 0; i < node->input_count; i++)
            entries[n].waiting +=
                node->inputs[i] != QS_NONE && links[node->inputs[i]].producer != QS_NONE;
        if (entries[n].waiting == 0)
            g_tree_insert(ready, &entries[n], nullptr);
    }
    while (count < graph->node_count && g_tree_nnodes(ready) > 0) {
        const struct entry *next = g_tree_node_key(g_tree_node_first(ready));
        const struct qs_node *node = &graph->nodes[next->node];

        g_tree_remove(ready, next);
        order[count++] = next->node;
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i] != QS_NONE)
                release_readers(&links[node->outputs[i]], next->depth, entries, ready);
    }
    for (size_t n = 0; n < graph->node_count; n++)
        if (entries[n].waiting)
            return qs_error_set(err, "the graph has a cycle, on which node '%s' depends",
                                graph->nodes[n].name);
    qs_graph_keep_nodes(graph, order, count);
    return 0;
}
