#include "io/onnx/opset.h"

#include "io/onnx/lower.h"
#include "ops/table.h"

constexpr int OLDEST_OPSET = 10;
constexpr int DEFAULT_OPSET = 20;    /* for a model that records none: the first with Gelu */
constexpr int NEWEST_OPSET = 27;     /* in which ONNX Runtime has QuantizeLinear */
constexpr int NEWEST_ROI_ALIGN = 21; /* that it has a kernel for */

static int needed_by(const struct qs_deployment *d, int index)
{
    const struct qs_node *node = &d->graph->nodes[index];

    if (d->simulation->roles[index].part == QS_PART_ACTIVATIONS) {
        struct qs_activation activation = qs_deployment_activation(d, index, &(int){});

        return qs_activation_opset(&activation);
    }
    return qs_deployment_absorbs(d, index) ? 0 : qs_onnx_lowest_opset(d->graph, node);
}

int qs_deployment_opset(const struct qs_deployment *d, struct qs_error *err)
{
    const struct qs_graph *graph = d->graph;
    json_int_t own = json_integer_value(json_object_get(graph->metadata, "opset"));
    int lowest = OLDEST_OPSET;
    int highest = NEWEST_OPSET;

    for (size_t node = 0; node < graph->node_count; node++)
        if (graph->nodes[node].op == &qs_op_roi_align)
            highest = NEWEST_ROI_ALIGN;
    for (int node = 0; node < (int)graph->node_count; node++) {
        lowest = MAX(lowest, needed_by(d, node));
        if (lowest > highest)
            return qs_error_set(err,
                                "node '%s' (%s) needs opset %d, but ONNX Runtime runs %s only "
                                "up to opset %d",
                                graph->nodes[node].name, graph->nodes[node].op->name, lowest,
                                highest < NEWEST_OPSET ? "the model's RoiAlign" : "models",
                                highest);
    }
    for (int value = 0; value < (int)graph->value_count; value++) {
        const struct qs_tensor *constant = qs_graph_constant(graph, value);

        if (constant && constant->decoder)
            lowest = MAX(lowest, qs_weight_opset(qs_fit_of(constant)));
    }
    return (int)CLAMP(own ? own : DEFAULT_OPSET, lowest, highest);
}
