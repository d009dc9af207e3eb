/* What every importer does to a graph before anyone else sees it. */
#ifndef QUANTSCOPE_REWRITE_H
#define QUANTSCOPE_REWRITE_H

#include "quantscope/graph.h"

/* Checks that each value has one writer, each node its op's count of inputs and outputs, and that
 * there is no cycle. Then puts the nodes in running order: whatever is not linear runs as soon as
 * it can, and of the linear nodes that are ready, the one with the fewest linear nodes before it.
 * So an activation follows its layer at once, and a shortcut is ready before the layer it joins.
 * A graph that is in this order stays as it is. */
[[nodiscard]] int qs_graph_schedule(struct qs_graph *graph, struct qs_error *err);

/* Schedules the graph, folds constants and batch norms, and drops what is unused. Afterwards each
 * linear node with a constant weight has it as input 1, needs no other scaling or transposing of
 * input 0, and has at most a constant bias of one value for each row. Doing it twice changes
 * nothing. */
[[nodiscard]] int qs_graph_simplify(struct qs_graph *graph, struct qs_error *err);

#endif
