/* Appending nodes to a graph as expressions. Each function gives the value that it made. */
#pragma once

#include "quantscope/op.h"

/* New values and nodes are called "name.Op" or "name.suffix". */
struct qs_emitter {
    struct qs_graph *graph;
    const char *name;
};

/* Takes over `constant`, which is nullptr for a value that a node is to write. */
int qs_emit_value(struct qs_emitter e, const char *suffix, struct qs_tensor *constant);
int qs_emit_float(struct qs_emitter e, double value);
int qs_emit_int(struct qs_emitter e, int64_t value);
int qs_emit_ints(struct qs_emitter e, const int64_t *values, size_t count);

/* The node writes `output` and is called after it. QS_NONE stands for a new value. */
int qs_emit_node(struct qs_emitter e, const struct qs_op *op, const int *inputs, size_t count,
                 int output);
int qs_emit_unary(struct qs_emitter e, const struct qs_op *op, int x);
int qs_emit_binary(struct qs_emitter e, const struct qs_op *op, int x, int y);
int qs_emit_ternary(struct qs_emitter e, const struct qs_op *op, int x, int y, int z);
/* The node that was added last, to be given attributes. */
struct qs_node *qs_emitted(struct qs_emitter e);
