/* What a model's outputs are, as far as its graph tells: that decides how they are compared. */
#pragma once

#include "quantscope/metric.h"
#include "quantscope/op.h"

struct qs_output_kind {
    /* The output is decided from this value, as an ArgMax is from its logits; or QS_NONE. */
    int evidence;
    bool sorted;         /* which rows it has, and their order, depend on the data */
    size_t most_classes; /* more scores than this are those of places, such as a grid's cells */
    /* It is a mixed output, such as boxes beside scores, and these are its parts in order. */
    int parts[QS_MAX_JOINED];
    size_t part_count;
    int axis; /* along which they were joined */
    /* Its row in qs_scores; those of its parts follow. Past the last row, there are no parts. */
    size_t row;
};

/* One for each output; release the whole with g_free. */
struct qs_output_kind *qs_output_kinds(const struct qs_graph *graph);
