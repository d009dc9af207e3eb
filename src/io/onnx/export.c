/* Writing out the graph of a simulation, node by node. */
#include "quantscope/export.h"

#include "io/onnx/lower.h"
#include "io/onnx/opset.h"
#include "ops/table.h"

struct writer {
    const struct qs_deployment *deployment;
    const struct qs_graph *graph;
    struct qs_builder *builder;
    const char **declared; /* for each value that is a port: the name that it must keep */
    const char **names;    /* for each value that has been written: its name inside the graph */
    struct qs_coded_table *tables; /* for each value that has been written as one */
};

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

static bool is_converted(const struct qs_port *port)
{
    return port->onnx_type != (int)qs_type_of(port->dtype);
}

/* The input that a value is, if the file declares another type for it than the graph has. */
static const struct qs_port *converted_input(const struct writer *writer, int value)
{
    for (size_t i = 0; i < writer->graph->input_count; i++)
        if (writer->graph->inputs[i].value == value && is_converted(&writer->graph->inputs[i]))
            return &writer->graph->inputs[i];
    return nullptr;
}

static bool needs_floats(const struct writer *writer, int onnx_type)
{
    return onnx_type == QS_ONNX_UINT8 &&
           writer->deployment->quantized->plan->target->bytes_as_floats;
}

/* A cast from or to a port's type. */
static const char *write_conversion(struct writer *writer, const struct qs_port *port,
                                    const char *input, int to)
{
    if (needs_floats(writer, port->onnx_type) && to != QS_ONNX_FLOAT)
        input = qs_builder_cast(writer->builder, input, QS_ONNX_FLOAT);
    return qs_builder_cast(writer->builder, input, to);
}

/* Values are named, constants stored and inputs converted when they are first needed. */
static const char *name_of(struct writer *writer, int value)
{
    const struct qs_port *port = converted_input(writer, value);

    if (value == QS_NONE)
        return "";
    if (!writer->names[value] && port)
        writer->names[value] =
            write_conversion(writer, port, writer->declared[value], (int)qs_type_of(port->dtype));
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

/* The Max of one tensor is a copy that optimisers leave in place and do not look through. */
static const char *write_barrier(struct qs_builder *builder, const char *input)
{
    return qs_builder_step(builder, input, "Max", input, nullptr);
}

/* Inside the graph every float is a float32 and every integer an int64. */
static void write_cast(struct writer *writer, const struct qs_node *node)
{
    struct qs_builder *builder = writer->builder;
    const struct qs_element_info *type =
        qs_type_find(qs_attr_int(node, "to", 0), &(struct qs_error){});
    int value = node->inputs[0];
    const char *input = type->dtype == QS_FLOAT && converted_input(writer, value)
                            ? writer->declared[value]
                            : name_of(writer, value);

    if (needs_floats(writer, type->onnx_type)) {
        input = qs_builder_cast(builder, input, QS_ONNX_INT64);
        qs_builder_step(builder, node->name, "Mod", input, qs_builder_integer(builder, input, 256));
        return;
    }
    if (qs_element_wraps(type))
        input = qs_builder_cast(builder, input, type->onnx_type);
    qs_builder_cast(builder, input, (int)qs_type_of(type->dtype));
}

/* Before opset 28 a remainder of floats has the sign of the dividend, not of the divisor. */
static void write_floored_mod(struct qs_builder *builder, const char *stem, const char *x,
                              const char *y)
{
    const char *rest = qs_builder_step(builder, stem, "Mod", x, y);

    qs_builder_int(builder, "fmod", 1);
    const char *sign = qs_builder_step(builder, stem, "Sign", rest, nullptr);
    const char *product = qs_builder_step(builder, stem, "Mul", sign, y);
    const char *opposite = qs_builder_step(builder, stem, "Less", product,
                                           qs_builder_scalar(builder, stem, ".zero", 0));
    const char *turned = qs_builder_step(builder, stem, "Add", rest, y);
    qs_builder_node(builder, stem, "Where", (const char *[]){opposite, turned, rest, nullptr},
                    (const char *[]){stem, nullptr});
}

/* Keeps clear of the types that ONNX Runtime has no kernel for, and of fusions that are wrong. */
static void write_op(struct writer *writer, const struct qs_node *node)
{
    struct qs_builder *builder = writer->builder;
    size_t input_count = qs_onnx_input_count(writer->graph, node, builder->opset);
    g_autofree const char **inputs = names_of(writer, node->inputs, input_count);
    g_autofree const char **outputs = names_of(writer, node->outputs, node->output_count);
    const char *output = outputs[0];
    bool integers = qs_deployment_dtype(writer->deployment, node->inputs[0]) == QS_INT64;
    bool isolated =
        qs_deployment_isolates_node(writer->deployment, (int)(node - writer->graph->nodes));

    if (node->op == &qs_op_relu && integers) {
        qs_builder_step(builder, node->name, "Max", inputs[0],
                        qs_builder_integer(builder, output, 0));
        return;
    }
    if (node->op == &qs_op_mod && !integers && !qs_attr_int(node, "fmod", 0)) {
        write_floored_mod(builder, output, inputs[0], inputs[1]);
        return;
    }
    for (size_t i = 0; node->op == &qs_op_one_hot && i < 2; i++)
        if (qs_deployment_dtype(writer->deployment, node->inputs[i]) != QS_INT64)
            inputs[i] = qs_builder_cast(builder, inputs[i], QS_ONNX_INT64);
    if (isolated)
        outputs[0] = qs_builder_name(builder, output, ".computed");
    qs_onnx_write_node(builder, writer->graph, node, inputs, outputs);
    if (isolated)
        write_barrier(builder, outputs[0]);
}

/* True for a table of codes of which only rows are read. The runtime would otherwise dequantize all
 * of it on every run. */
static bool is_gathered(const struct writer *writer, int value)
{
    const struct qs_tensor *constant = qs_graph_constant(writer->graph, value);

    if (!constant || !constant->decoder || qs_fit_of(constant)->format != QS_INT ||
        !writer->deployment->quantized->plan->target->fuses_qdq)
        return false;
    const struct qs_link *link = &writer->deployment->links[value];
    for (size_t i = 0; i < link->reader_count; i++) {
        const struct qs_node *reader = &writer->graph->nodes[link->readers[i]];

        if (reader->op != &qs_op_gather || qs_attr_int(reader, "axis", 0) % constant->shape.rank)
            return false;
    }
    return true;
}

static void write_plain_node(struct writer *writer, const struct qs_node *node)
{
    int input = node->inputs[0];

    if (node->op == &qs_op_cast) {
        write_cast(writer, node);
    } else if (is_gathered(writer, input)) {
        if (!writer->tables[input].codes)
            writer->tables[input] =
                qs_write_table(writer->builder, writer->graph->values[input].name,
                               qs_graph_constant(writer->graph, input));
        qs_write_rows(writer->builder, &writer->tables[input], name_of(writer, node->inputs[1]));
    } else {
        write_op(writer, node);
    }
    qs_builder_rename_result(writer->builder, name_of(writer, node->outputs[0]));
}

static void write_quantizer(struct writer *writer, int node)
{
    int input;
    struct qs_activation activation = qs_deployment_activation(writer->deployment, node, &input);
    const char *input_name = name_of(writer, input);

    qs_write_activation(writer->builder, &activation, input_name,
                        name_of(writer, writer->graph->nodes[node].outputs[0]));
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

static void name_ports(struct writer *writer, const struct qs_port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (!writer->declared[ports[i].value])
            writer->declared[ports[i].value] =
                qs_builder_name(writer->builder, writer->graph->values[ports[i].value].name, "");
}

/* ONNX wants the rank of every port, even where the model's own file left it open. */
static void declare_port(struct writer *writer, bool is_input, struct qs_port port, int rank)
{
    if (port.shape.rank < 0)
        for (port.shape.rank = 0; port.shape.rank < rank; port.shape.rank++)
            port.shape.dim[port.shape.rank] = QS_DYNAMIC;
    qs_builder_port(writer->builder, is_input, writer->declared[port.value], &port);
}

static void write_graph(struct writer *writer)
{
    const struct qs_graph *graph = writer->graph;
    g_autofree bool *casts = g_new0(bool, graph->output_count);

    name_ports(writer, graph->inputs, graph->input_count);
    name_ports(writer, graph->outputs, graph->output_count);
    for (size_t i = 0; i < graph->input_count; i++)
        declare_port(writer, true, graph->inputs[i],
                     writer->deployment->quantized->input_shapes[i].rank);
    for (size_t i = 0; i < graph->output_count; i++) {
        int value = graph->outputs[i].value;

        casts[i] = is_converted(&graph->outputs[i]) && !writer->names[value] &&
                   !converted_input(writer, value);
        if (casts[i])
            give_name(writer, value,
                      qs_builder_name(writer->builder, writer->declared[value], ".computed"));
    }
    write_nodes(writer);
    for (size_t i = 0; i < graph->output_count; i++) {
        const struct qs_port *port = &graph->outputs[i];
        const struct qs_tensor *constant = qs_graph_constant(graph, port->value);
        const char *computed = name_of(writer, port->value);

        if (casts[i]) {
            write_conversion(writer, port, computed, port->onnx_type);
            qs_builder_rename_result(writer->builder, writer->declared[port->value]);
        }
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
    g_autofree struct qs_coded_table *tables = g_new0(struct qs_coded_table, graph->value_count);
    struct writer writer = {deployment, graph, builder, declared, names, tables};

    write_graph(&writer);
    return qs_builder_save(builder, graph, path, &report->bytes, err);
}

struct qs_export_report *qs_export_onnx(const struct qs_quantized *quantized, const char *path,
                                        const struct qs_export_options *options,
                                        struct qs_error *err)
{
    g_autoptr(qs_deployment) deployment = qs_deployment_new(quantized, options, err);
    g_autofree struct qs_export_report *report = nullptr;
    int opset = deployment ? qs_deployment_opset(deployment, err) : -1;

    if (opset < 0) {
        if (path)
            qs_error_prefix(err, "%s", path);
        return nullptr;
    }
    report = g_malloc0(sizeof *report + quantized->layer_count * sizeof *report->layers);
    report->opset = opset;
    report->layer_count = quantized->layer_count;
    for (size_t layer = 0; layer < quantized->layer_count; layer++) {
        report->layers[layer] = qs_deployment_verdict(deployment, layer);
        report->integer_count += report->layers[layer].integer;
    }
    return path && write_file(deployment, path, report, err) < 0 ? nullptr
                                                                 : g_steal_pointer(&report);
}
