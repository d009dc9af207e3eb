/* Who writes and reads each value. */
#include "quantscope/graph.h"

/* With no storage for the readers yet, this only counts them. */
static void add_readers(const struct qs_graph *graph, struct qs_link *links, int *storage)
{
    for (size_t n = 0; n < graph->node_count; n++) {
        const struct qs_node *node = &graph->nodes[n];

        for (size_t i = 0; i < node->input_count; i++) {
            if (node->inputs[i] == QS_NONE)
                continue;
            struct qs_link *link = &links[node->inputs[i]];
            if (storage)
                storage[link->readers - storage + (ptrdiff_t)link->reader_count] = (int)n;
            link->reader_count++;
        }
    }
}

struct qs_link *qs_graph_links(const struct qs_graph *graph)
{
    size_t edges = 0;

    for (size_t n = 0; n < graph->node_count; n++)
        edges += graph->nodes[n].input_count;
    struct qs_link *links =
        g_malloc0((graph->value_count + 1) * sizeof *links + edges * sizeof(int));
    int *storage = (int *)(links + graph->value_count);

    add_readers(graph, links, nullptr);
    edges = 0;
    for (size_t value = 0; value < graph->value_count; value++) {
        size_t count = links[value].reader_count;

        links[value] = (struct qs_link){.producer = QS_NONE, .readers = storage + edges};
        edges += count;
    }
    add_readers(graph, links, storage);

    for (size_t n = 0; n < graph->node_count; n++)
        for (size_t i = 0; i < graph->nodes[n].output_count; i++)
            if (graph->nodes[n].outputs[i] != QS_NONE)
                links[graph->nodes[n].outputs[i]].producer = (int)n;
    for (size_t i = 0; i < graph->output_count; i++)
        links[graph->outputs[i].value].is_output = true;
    return links;
}

int qs_link_sole_reader(const struct qs_link *link)
{
    return link->reader_count == 1 && !link->is_output ? link->readers[0] : QS_NONE;
}
