/* Writing out the graph of a simulation, node by node. */
#include "quantscope/export.h"

#include "io/onnx/deployment.h"
#include "io/onnx/lower.h"
#include "ops/table.h"

constexpr int OLDEST_OPSET = 10;

struct writer {
    const struct qs_deployment *deployment;
    const struct qs_graph *graph;
    struct qs_builder *builder;
    const char **declared; /* for each value that is a port: the name that it must keep */
    const char **names;    /* for each value that has been written: its name inside the graph */
};

static int lowest_opset(const struct qs_deployment *deployment)
{
    const struct qs_graph *graph = deployment->graph;
    int opset = OLDEST_OPSET;

    for (int node = 0; node < (int)graph->node_count; node++) {
        int needed = 0;

        if (deployment->simulation->roles[node].part == QS_PART_ACTIVATIONS) {
            struct qs_activation activation = qs_deployment_activation(deployment, node, &(int){});

            needed = qs_activation_opset(&activation);
        } else if (!qs_deployment_absorbs(deployment, node)) {
            needed = qs_onnx_lowest_opset(graph, &graph->nodes[node]);
        }
        opset = MAX(opset, needed);
    }
    for (size_t layer = 0; layer < deployment->quantized->layer_count; layer++) {
        struct qs_parameters parameters;

        if (qs_deployment_parameters(deployment, layer, &parameters))
            opset = MAX(opset, qs_weight_opset(parameters.fit));
    }
    for (size_t value = 0; value < deployment->quantized->graph->value_count; value++)
        if (deployment->quantized->quantizers[value].fit)
            opset = MAX(opset, qs_weight_opset(deployment->quantized->quantizers[value].fit));
    return opset;
}

static void give_name(struct writer *writer, int value, const char *name)
{
    const struct qs_tensor *constant = qs_graph_constant(writer->graph, value);

    writer->names[value] = name;
    if (constant && constant->decoder) {
        qs_write_weight(writer->builder,
                        &(struct qs_parameters){name, qs_fit_of(constant), &(struct qs_rows){},
                                                .weight = constant});
        qs_builder_rename_result(writer->builder, name);
    } else if (constant) {
        qs_builder_initializer(writer->builder, name, (int)qs_type_of(constant->dtype),
                               &constant->shape, constant->data);
    }
}

/* Values are named, and constants stored, when they are first needed. */
static const char *name_of(struct writer *writer, int value)
{
    if (value == QS_NONE)
        return "";
    if (!writer->names[value] && writer->declared[value])
        give_name(writer, value, writer->declared[value]);
    if (!writer->names[value])
        give_name(writer, value,
                  qs_builder_name(writer->builder, writer->graph->values[value].name, ""));
    return writer->names[value];
}

static const char **names_of(struct writer *writer, const int *values, size_t count)
{
    const char **names = g_new0(const char *, count + 1);

    for (size_t i = 0; i < count; i++)
        names[i] = name_of(writer, values[i]);
    return names;
}

static void write_plain_node(struct writer *writer, const struct qs_node *node)
{
    size_t input_count = qs_onnx_input_count(writer->graph, node, writer->builder->opset);
    g_autofree const char **inputs = names_of(writer, node->inputs, input_count);
    g_autofree const char **outputs = names_of(writer, node->outputs, node->output_count);

    qs_onnx_write_node(writer->builder, writer->graph, node, inputs, outputs);
}

static void write_quantizer(struct writer *writer, int node)
{
    int input;
    struct qs_activation activation = qs_deployment_activation(writer->deployment, node, &input);
    const char *input_name = name_of(writer, input);

    qs_write_activation(writer->builder, &activation, input_name,
                        name_of(writer, writer->graph->nodes[node].outputs[0]));
}

/* The Max of one tensor is a copy that optimisers leave in place and do not look through. */
static const char *write_barrier(struct qs_builder *builder, const char *input)
{
    return qs_builder_step(builder, input, "Max", input, nullptr);
}

static void write_layer(struct writer *writer, const struct qs_node *node, size_t layer)
{
    struct qs_builder *builder = writer->builder;
    const char *inputs[4] = {name_of(writer, node->inputs[0])};
    const char *result = qs_builder_name(builder, node->name, ".product");
    struct qs_parameters parameters;
    const char *bias = nullptr;

    if (qs_deployment_parameters(writer->deployment, layer, &parameters)) {
        inputs[1] = qs_write_weight(builder, &parameters);
        if (qs_deployment_isolates_weight(writer->deployment, layer))
            inputs[1] = write_barrier(builder, inputs[1]);
        bias = qs_write_bias(builder, &parameters);
    } else {
        inputs[1] = name_of(writer, node->inputs[1]);
        bias = qs_node_input(node, 2) == QS_NONE ? nullptr : name_of(writer, node->inputs[2]);
    }
    inputs[2] = node->op == &qs_op_matmul ? nullptr : bias;
    qs_onnx_write_node(builder, writer->graph, node, inputs, (const char *[]){result, nullptr});
    if (bias && !inputs[2])
        result = qs_builder_step(builder, node->name, "Add", result, bias);
    if (qs_deployment_isolates_output(writer->deployment, layer))
        write_barrier(builder, result);
    qs_builder_rename_result(builder, name_of(writer, node->outputs[0]));
}

static void write_nodes(struct writer *writer)
{
    const struct qs_deployment *deployment = writer->deployment;
    size_t layer = 0;

    for (int index = 0; index < (int)writer->graph->node_count; index++) {
        const struct qs_node *node = &writer->graph->nodes[index];

        if (layer < deployment->quantized->layer_count &&
            deployment->simulation->layer_nodes[layer] == index)
            write_layer(writer, node, layer++);
        else if (deployment->simulation->roles[index].part == QS_PART_ACTIVATIONS)
            write_quantizer(writer, index);
        else if (!qs_deployment_absorbs(deployment, index))
            write_plain_node(writer, node);
    }
}

static bool is_converted(const struct qs_port *port)
{
    return port->onnx_type != (int)qs_type_of(port->dtype);
}

static void name_ports(struct writer *writer, const struct qs_port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!writer->declared[ports[i].value])
            writer->declared[ports[i].value] =
                qs_builder_name(writer->builder, writer->graph->values[ports[i].value].name, "");
}

static void write_cast(struct writer *writer, const char *from, const char *to, int onnx_type)
{
    qs_builder_step(writer->builder, to, "Cast", from, nullptr);
    qs_builder_int(writer->builder, "to", onnx_type);
    qs_builder_rename_result(writer->builder, to);
}

/* ONNX wants the rank of every port, even where the model's own file left it open. */
static void declare_port(struct writer *writer, bool is_input, struct qs_port port, int rank)
{
    if (port.shape.rank < 0)
        for (port.shape.rank = 0; port.shape.rank < rank; port.shape.rank++)
            port.shape.dim[port.shape.rank] = QS_DYNAMIC;
    qs_builder_port(writer->builder, is_input, writer->declared[port.value], &port);
}

static void write_inputs(struct writer *writer)
{
    for (size_t i = 0; i < writer->graph->input_count; i++) {
        const struct qs_port *port = &writer->graph->inputs[i];
        const char *declared = writer->declared[port->value];

        declare_port(writer, true, *port, writer->deployment->quantized->input_shapes[i].rank);
        if (is_converted(port)) {
            writer->names[port->value] = qs_builder_name(writer->builder, declared, ".converted");
            write_cast(writer, declared, writer->names[port->value], (int)qs_type_of(port->dtype));
        }
    }
}

static void write_graph(struct writer *writer)
{
    const struct qs_graph *graph = writer->graph;
    g_autofree bool *casts = g_new0(bool, graph->output_count);

    name_ports(writer, graph->inputs, graph->input_count);
    name_ports(writer, graph->outputs, graph->output_count);
    write_inputs(writer);
    for (size_t i = 0; i < graph->output_count; i++) {
        int value = graph->outputs[i].value;

        casts[i] = is_converted(&graph->outputs[i]) && !writer->names[value];
        if (casts[i])
            give_name(writer, value,
                      qs_builder_name(writer->builder, writer->declared[value], ".computed"));
    }
    write_nodes(writer);
    for (size_t i = 0; i < graph->output_count; i++) {
        const struct qs_port *port = &graph->outputs[i];
        const struct qs_tensor *constant = qs_graph_constant(graph, port->value);
        const char *computed = name_of(writer, port->value);

        if (casts[i])
            write_cast(writer, computed, writer->declared[port->value], port->onnx_type);
        declare_port(writer, false, *port,
                     (constant ? constant : &writer->deployment->quantized->tensors[port->value])
                         ->shape.rank);
    }
}

static int write_file(const struct qs_deployment *deployment, const char *path,
                      struct qs_export_report *report, struct qs_error *err)
{
    const struct qs_graph *graph = deployment->graph;
    g_autoptr(qs_builder) builder = qs_builder_new(report->opset);
    g_autofree const char **declared = g_new0(const char *, graph->value_count);
    g_autofree const char **names = g_new0(const char *, graph->value_count);
    struct writer writer = {deployment, graph, builder, declared, names};

    write_graph(&writer);
    return qs_builder_save(builder, graph, path, &report->bytes, err);
}

struct qs_export_report *qs_export_onnx(const struct qs_quantized *quantized, const char *path,
                                        const struct qs_export_options *options,
                                        struct qs_error *err)
{
    g_autoptr(qs_deployment) deployment = qs_deployment_new(quantized, options, err);
    g_autofree struct qs_export_report *report = nullptr;

    if (!deployment) {
        if (path)
            qs_error_prefix(err, "%s", path);
        return nullptr;
    }
    report = g_malloc0(sizeof *report + quantized->layer_count * sizeof *report->layers);
    report->opset = lowest_opset(deployment);
    report->layer_count = quantized->layer_count;
    for (size_t layer = 0; layer < quantized->layer_count; layer++) {
        report->layers[layer] = qs_deployment_verdict(deployment, layer);
        report->integer_count += report->layers[layer].integer;
    }
    return path && write_file(deployment, path, report, err) < 0 ? nullptr
                                                                 : g_steal_pointer(&report);
}
