#include "ops/emit.h"

int qs_emit_value(struct qs_emitter e, const char *suffix, struct qs_tensor *constant)
{
    g_autofree char *name = g_strjoin(".", e.name, suffix, nullptr);

    return qs_graph_add_value(e.graph, name, constant);
}

int qs_emit_float(struct qs_emitter e, double value)
{
    return qs_emit_value(e, "constant", qs_tensor_of(QS_FLOAT, 0, 1, &(float){(float)value}));
}

int qs_emit_int(struct qs_emitter e, int64_t value)
{
    return qs_emit_value(e, "constant", qs_tensor_of(QS_INT64, 0, 1, &value));
}

int qs_emit_ints(struct qs_emitter e, const int64_t *values, size_t count)
{
    return qs_emit_value(e, "constant", qs_tensor_of(QS_INT64, 1, count, values));
}

int qs_emit_node(struct qs_emitter e, const struct qs_op *op, const int *inputs, size_t count,
                 int output)
{
    if (output == QS_NONE)
        output = qs_emit_value(e, op->name, nullptr);
    qs_graph_add_node(e.graph, e.graph->values[output].name, op, inputs, count, &output, 1);
    return output;
}

int qs_emit_unary(struct qs_emitter e, const struct qs_op *op, int x)
{
    return qs_emit_node(e, op, &x, 1, QS_NONE);
}

int qs_emit_binary(struct qs_emitter e, const struct qs_op *op, int x, int y)
{
    return qs_emit_node(e, op, (int[]){x, y}, 2, QS_NONE);
}

int qs_emit_ternary(struct qs_emitter e, const struct qs_op *op, int x, int y, int z)
{
    return qs_emit_node(e, op, (int[]){x, y, z}, 3, QS_NONE);
}

struct qs_node *qs_emitted(struct qs_emitter e)
{
    return &e.graph->nodes[e.graph->node_count - 1];
}
