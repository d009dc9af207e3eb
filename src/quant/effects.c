/* What becomes of each value on the way to the outputs, as far as the graph tells. */
#include "quant/private.h"

static const struct {
    const char *op;
    size_t input;
    uint8_t effects;
} demands[] = {
    {"Log", 0, QS_MUST_BE_POSITIVE},
    {"Sqrt", 0, QS_MUST_NOT_BE_NEGATIVE},
    {"Div", 1, QS_MUST_BE_POSITIVE},
    {"Reciprocal", 0, QS_MUST_BE_POSITIVE},
};

/* Ops that are not elementwise, and yet let one element decide. */
static const char *const choosers[] = {"Softmax", "LogSoftmax", "ArgMax",    "ArgMin",
                                       "TopK",    "ReduceMax",  "ReduceMin", "NonMaxSuppression",
                                       "NonZero", "Resize",     nullptr};
/* Ops that give a negative or zero if their inputs are. */
static const char *const sign_keepers[] = {"Add",
                                           "Sub",
                                           "Mul",
                                           "Div",
                                           "Neg",
                                           "Sum",
                                           "Sqrt",
                                           "ReduceSum",
                                           "ReduceMean",
                                           "AveragePool",
                                           "GlobalAveragePool",
                                           nullptr};

static bool has_constant(const struct qs_graph *graph, const struct qs_node *node)
{
    return qs_graph_constant(graph, node->inputs[0]) ||
           qs_graph_constant(graph, qs_node_input(node, 1));
}

/* What the sign of a node's inputs must be, given what that of its output must. */
static uint8_t sign_before(const struct qs_graph *graph, const struct qs_node *node, uint8_t after)
{
    struct qs_stage stage;

    /* A constant that is added, such as an epsilon, allows for a zero. */
    if (after && (node->op->traits & QS_OP_SUMS) && has_constant(graph, node))
        return QS_MUST_NOT_BE_NEGATIVE;
    if (qs_is_clamp(graph, node) && node->op->stage(graph, node, &stage))
        return stage.low > 0 ? 0 : stage.low == 0 ? after & QS_MUST_BE_POSITIVE : after;
    if (g_str_equal(node->op->name, "Mul") && node->inputs[0] == node->inputs[1])
        return 0;
    return (node->op->traits & (QS_OP_SELECTS | QS_OP_JOINS)) ||
                   g_strv_contains(sign_keepers, node->op->name)
               ? after
               : 0;
}

/* A head that scores each place of a map sees a rare object in a few large values of its input. */
static uint8_t peaks_before(const struct qs_node *node, const struct qs_tensor *tensors,
                            uint8_t after)
{
    const struct qs_shape *shape = &tensors[node->outputs[0]].shape;

    if (node->op->linear)
        return (after & QS_REACHES_OUTPUT) && shape->rank > 2 ? QS_FEEDS_HEAD : 0;
    return (node->op->traits & (QS_OP_ELEMENTWISE | QS_OP_SELECTS | QS_OP_JOINS)) ||
                   g_strv_contains(choosers, node->op->name)
               ? after
               : 0;
}

uint8_t *qs_find_effects(const struct qs_graph *graph, const struct qs_tensor *tensors)
{
    uint8_t *effects = g_new0(uint8_t, graph->value_count);

    for (size_t i = 0; i < graph->output_count; i++)
        effects[graph->outputs[i].value] = QS_REACHES_OUTPUT;
    for (const struct qs_node *node = graph->nodes + graph->node_count; node-- > graph->nodes;) {
        uint8_t after = 0;

        for (size_t i = 0; i < node->output_count; i++)
            after |= node->outputs[i] == QS_NONE ? 0 : effects[node->outputs[i]];
        if (!node->input_count || node->outputs[0] == QS_NONE)
            continue;
        uint8_t before = sign_before(graph, node, after & QS_MUST_KEEP_SIGN) |
                         peaks_before(node, tensors, after & QS_PEAKS_DECIDE);
        for (size_t i = 0; i < node->input_count; i++)
            if (node->inputs[i] != QS_NONE && tensors[node->inputs[i]].dtype == QS_FLOAT)
                effects[node->inputs[i]] |= before;
        for (size_t i = 0; i < G_N_ELEMENTS(demands); i++)
            if (g_str_equal(demands[i].op, node->op->name))
                effects[node->inputs[demands[i].input]] |= demands[i].effects;
    }
    return effects;
}
