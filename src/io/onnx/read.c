/* Building a graph from an ONNX model, with the model's own functions inlined. */
#include <string.h>

#include "io/onnx/metadata.h"
#include "io/onnx/parse.h"
#include "ops/table.h"
#include "quantscope/onnx.h"
#include "quantscope/rewrite.h"

constexpr int DEEPEST_CALL = 32;
constexpr int MOST_NODES = 500000; /* functions that call each other twice multiply quickly */

struct reader {
    struct qs_onnx_file *file;
    struct qs_graph *graph;
    GHashTable *narrow; /* for qs_onnx_wrap_integers */
    size_t nodes_seen;
    struct qs_error *err;
};

/* The main graph, or one call of a function. */
struct scope {
    GHashTable *values; /* from a name to its value + 2, so that an omitted input can be held */
    GHashTable *biases; /* from a name to the name of what an Add joins to it */
    GHashTable *read;   /* the names that are used */
    int64_t opset;
    int depth;
    const struct scope *caller;
    const QsOnnx__Node *call;
    const QsOnnx__Function *function;
    const char *prefix; /* of the names in a function */
};

static void bind_name(struct scope *scope, const char *name, int value)
{
    g_hash_table_insert(scope->values, (void *)name, GINT_TO_POINTER(value + 2));
}

static int value_of(struct reader *reader, struct scope *scope, const char *name)
{
    if (!*name)
        return QS_NONE;
    if (!g_hash_table_contains(scope->values, name)) {
        g_autofree char *full = g_strconcat(scope->prefix, name, nullptr);

        bind_name(scope, name, qs_graph_add_value(reader->graph, full, nullptr));
    }
    return GPOINTER_TO_INT(g_hash_table_lookup(scope->values, name)) - 2;
}

static void open_scope(struct scope *scope, QsOnnx__Node *const *nodes, size_t count)
{
    scope->values = g_hash_table_new(g_str_hash, g_str_equal);
    scope->biases = g_hash_table_new(g_str_hash, g_str_equal);
    scope->read = g_hash_table_new(g_str_hash, g_str_equal);
    for (size_t n = 0; n < count; n++) {
        const QsOnnx__Node *node = nodes[n];

        for (size_t i = 0; i < node->n_input; i++) {
            g_hash_table_add(scope->read, node->input[i]);
            if (node->n_input == 2 && strcmp(node->op_type, "Add") == 0)
                g_hash_table_insert(scope->biases, node->input[i], node->input[1 - i]);
        }
    }
}

static void close_scope(struct scope *scope)
{
    g_hash_table_destroy(scope->values);
    g_hash_table_destroy(scope->biases);
    g_hash_table_destroy(scope->read);
}

static const QsOnnx__Attribute *find_attribute(QsOnnx__Attribute *const *list, size_t count,
                                               const char *name)
{
    for (size_t i = 0; i < count; i++)
        if (strcmp(list[i]->name, name) == 0)
            return list[i];
    return nullptr;
}

/* Follows a reference to an attribute of the calling node. nullptr if that has none. */
static const QsOnnx__Attribute *resolve(const struct scope *scope,
                                        const QsOnnx__Attribute *attribute)
{
    const QsOnnx__Attribute *fallback = nullptr;

    for (; attribute && *attribute->ref_attr_name && scope->call; scope = scope->caller) {
        const char *name = attribute->ref_attr_name;
        const QsOnnx__Attribute *preset = find_attribute(scope->function->attribute_proto,
                                                         scope->function->n_attribute_proto, name);

        fallback = preset ? preset : fallback;
        attribute = find_attribute(scope->call->attribute, scope->call->n_attribute, name);
    }
    return attribute ? attribute : fallback;
}

static struct qs_tensor *attribute_tensor(struct reader *reader, const QsOnnx__Attribute *attribute)
{
    if (attribute->t)
        return qs_onnx_tensor_read(reader->file, attribute->t, reader->err);
    if (attribute->type == QS_ATTRIBUTE_FLOAT)
        return qs_tensor_of(QS_FLOAT, 0, 1, &attribute->f);
    if (attribute->type == QS_ATTRIBUTE_INT)
        return qs_tensor_of(QS_INT64, 0, 1, &attribute->i);
    if (attribute->type == QS_ATTRIBUTE_FLOATS)
        return qs_tensor_of(QS_FLOAT, 1, attribute->n_floats, attribute->floats);
    if (attribute->type == QS_ATTRIBUTE_INTS)
        return qs_tensor_of(QS_INT64, 1, attribute->n_ints, attribute->ints);
    qs_error_set(reader->err, "the attribute '%s' is of a kind that is not supported",
                 attribute->name);
    return nullptr;
}

static int read_attributes(struct reader *reader, const struct scope *scope,
                           const QsOnnx__Node *proto, struct qs_node *node)
{
    if (proto->n_attribute > 64)
        return qs_error_set(reader->err, "it has %zu attributes, more than any op",
                            proto->n_attribute);
    for (size_t i = 0; i < proto->n_attribute; i++) {
        const QsOnnx__Attribute *attribute = resolve(scope, proto->attribute[i]);

        if (attribute && attribute->type == QS_ATTRIBUTE_STRING) {
            g_autofree char *text = g_strndup((const char *)attribute->s.data, attribute->s.len);

            qs_attr_set_text(node, proto->attribute[i]->name, text ? text : "");
        } else if (attribute) {
            struct qs_tensor *tensor = attribute_tensor(reader, attribute);

            if (!tensor)
                return -1;
            qs_attr_set_tensor(node, proto->attribute[i]->name, tensor);
            if (attribute->t && node->op == &qs_op_constant_of_shape && node->output_count)
                qs_onnx_declare_type(reader->narrow, node->outputs[0], attribute->t->data_type);
        }
    }
    return 0;
}

/* Takes over the tensor, and fails if it is nullptr. */
static int define_constant(struct reader *reader, int value, struct qs_tensor *tensor)
{
    if (!tensor)
        return -1;
    if (value == QS_NONE || qs_graph_constant(reader->graph, value)) {
        qs_tensor_free(tensor);
        return value == QS_NONE ? 0 : qs_error_set(reader->err, "it is defined twice");
    }
    qs_graph_set_constant(reader->graph, value, tensor);
    return 0;
}

static int read_constant(struct reader *reader, struct scope *scope, const QsOnnx__Node *proto)
{
    const QsOnnx__Attribute *attribute =
        proto->n_attribute == 1 ? resolve(scope, proto->attribute[0]) : nullptr;

    if (!attribute || proto->n_output != 1)
        return qs_error_set(reader->err, "a Constant needs one value and one output");
    int value = value_of(reader, scope, proto->output[0]);
    qs_onnx_declare_type(reader->narrow, value, attribute->t ? attribute->t->data_type : 0);
    return define_constant(reader, value, attribute_tensor(reader, attribute));
}

static int *values_of(struct reader *reader, struct scope *scope, char *const *names, size_t count)
{
    int *values = g_new(int, count);

    for (size_t i = 0; i < count; i++)
        values[i] = value_of(reader, scope, names[i]);
    return values;
}

static int read_op(struct reader *reader, struct scope *scope, const QsOnnx__Node *proto,
                   const char *name)
{
    const struct qs_op *op = qs_onnx_op_find(proto->op_type);
    size_t output_count = MIN(proto->n_output, MAX(op->max_outputs, 1));
    g_autofree int *inputs = values_of(reader, scope, proto->input, proto->n_input);
    g_autofree int *outputs = values_of(reader, scope, proto->output, output_count);

    for (size_t i = output_count; i < proto->n_output; i++)
        if (*proto->output[i] && g_hash_table_contains(scope->read, proto->output[i]))
            return qs_error_set(reader->err, "output %zu of %s is not supported", i,
                                proto->op_type);
    for (size_t i = 0; i < output_count; i++)
        if (outputs[i] == QS_NONE)
            outputs[i] = qs_graph_add_value(reader->graph, "unused", nullptr);
    struct qs_node *node =
        qs_graph_add_node(reader->graph, name, op, inputs, proto->n_input, outputs, output_count);
    /* A function may be written in a newer opset than the model. */
    if (scope->opset > json_integer_value(json_object_get(reader->graph->metadata, "opset")))
        json_object_set_new(reader->graph->metadata, "opset", json_integer(scope->opset));
    qs_onnx_metadata_read_node(reader->graph->metadata, node->name, proto);
    size_t index = reader->graph->node_count - 1;
    if (read_attributes(reader, scope, proto, node) < 0 ||
        qs_onnx_upgrade(reader->graph, proto->op_type, scope->opset, reader->err) < 0)
        return -1;
    qs_onnx_wrap_integers(reader->narrow, reader->graph, index);
    return 0;
}

static int read_nodes(struct reader *reader, struct scope *scope, QsOnnx__Node *const *nodes,
                      size_t count);

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST_CALL */
static int inline_call(struct reader *reader, struct scope *caller, const QsOnnx__Node *call,
                       const QsOnnx__Function *function, const char *name)
{
    g_autofree char *prefix = g_strdup_printf("%.200s.", name);
    struct scope scope = {
        .opset =
            qs_onnx_standard_opset(function->opset_import, function->n_opset_import, caller->opset),
        .depth = caller->depth + 1,
        .caller = caller,
        .call = call,
        .function = function,
        .prefix = prefix,
    };

    if (scope.depth > DEEPEST_CALL)
        return qs_error_set(reader->err, "functions are nested more than %d deep", DEEPEST_CALL);
    open_scope(&scope, function->node, function->n_node);
    for (size_t i = 0; i < function->n_input; i++)
        bind_name(&scope, function->input[i],
                  value_of(reader, caller, i < call->n_input ? call->input[i] : ""));
    for (size_t i = 0; i < MIN(function->n_output, call->n_output); i++)
        g_hash_table_add(scope.read, function->output[i]);
    int result = read_nodes(reader, &scope, function->node, function->n_node);
    for (size_t i = 0; result == 0 && i < MIN(function->n_output, call->n_output); i++) {
        int inner = value_of(reader, &scope, function->output[i]);
        int outer = value_of(reader, caller, call->output[i]);

        if (outer == QS_NONE)
            continue;
        qs_graph_add_node(reader->graph, prefix, &qs_op_identity, &inner, 1, &outer, 1);
        qs_onnx_wrap_integers(reader->narrow, reader->graph, reader->graph->node_count - 1);
    }
    close_scope(&scope);
    return result;
}

/* A product of two computed tensors has no weights, and so shares its module with other nodes. */
static bool has_weights(struct reader *reader, struct scope *scope, const QsOnnx__Node *proto)
{
    const struct qs_op *op = qs_op_find(proto->op_type);

    if (op == &qs_op_matmul && proto->n_input == 2)
        return qs_graph_constant(reader->graph, value_of(reader, scope, proto->input[1])) !=
               nullptr;
    return op && op->linear;
}

static char *node_name(struct reader *reader, struct scope *scope, const QsOnnx__Node *proto)
{
    const char *bias =
        proto->n_output ? g_hash_table_lookup(scope->biases, proto->output[0]) : nullptr;
    bool is_layer = has_weights(reader, scope, proto) || qs_onnx_file_function(reader->file, proto);
    g_autofree char *name = qs_onnx_node_name(proto, is_layer, bias);

    return g_strconcat(scope->prefix, name, nullptr);
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST_CALL */
static int read_nodes(struct reader *reader, struct scope *scope, QsOnnx__Node *const *nodes,
                      size_t count)
{
    for (size_t n = 0; n < count; n++) {
        const QsOnnx__Function *function = qs_onnx_file_function(reader->file, nodes[n]);
        g_autofree char *name = node_name(reader, scope, nodes[n]);
        int result;

        if (++reader->nodes_seen > MOST_NODES)
            return qs_error_set(reader->err, "the model is past the limit of %d nodes", MOST_NODES);
        if (function)
            result = inline_call(reader, scope, nodes[n], function, name);
        else if (strcmp(nodes[n]->op_type, "Constant") == 0)
            result = read_constant(reader, scope, nodes[n]);
        else
            result = read_op(reader, scope, nodes[n], name);
        if (result < 0)
            return function ? -1 : qs_error_prefix(reader->err, "node '%s'", name);
    }
    return 0;
}

static int read_port(struct reader *reader, const QsOnnx__ValueInfo *info, struct qs_port *port)
{
    const QsOnnx__TensorType *declared = info->type ? info->type->tensor_type : nullptr;

    if (port->value == QS_NONE || !declared)
        return qs_error_set(reader->err, "it must be a tensor with a name and a type");
    const struct qs_element_info *type = qs_type_find(declared->elem_type, reader->err);
    if (!type)
        return -1;
    port->dtype = type->dtype;
    port->onnx_type = declared->elem_type;
    qs_onnx_declare_type(reader->narrow, port->value, port->onnx_type);
    if (!declared->shape)
        return 0;
    if (declared->shape->n_dim > QS_MAX_RANK)
        return qs_error_set(reader->err, "%zu axes are past the limit of %d",
                            declared->shape->n_dim, QS_MAX_RANK);
    port->shape.rank = (int)declared->shape->n_dim;
    for (int axis = 0; axis < port->shape.rank; axis++) {
        const QsOnnx__Dimension *dim = declared->shape->dim[axis];

        /* Some exporters write 0 or -1 for a size that is left open. */
        port->shape.dim[axis] = dim->dim_value > 0 ? (size_t)dim->dim_value : QS_DYNAMIC;
        if (dim->dim_value <= 0 && *dim->dim_param)
            port->dim_names[axis] = g_utf8_make_valid(dim->dim_param, -1);
    }
    return 0;
}

static int read_ports(struct reader *reader, struct scope *scope, const QsOnnx__Graph *proto)
{
    for (size_t i = 0; i < proto->n_input; i++) {
        int value = value_of(reader, scope, proto->input[i]->name);

        /* Old files list their weights among the inputs. */
        if (!qs_graph_constant(reader->graph, value) &&
            read_port(reader, proto->input[i], qs_graph_add_input(reader->graph, value, QS_FLOAT)) <
                0)
            return qs_error_prefix(reader->err, "input '%s'", proto->input[i]->name);
    }
    for (size_t i = 0; i < proto->n_output; i++) {
        int value = value_of(reader, scope, proto->output[i]->name);

        g_hash_table_add(scope->read, proto->output[i]->name);
        if (read_port(reader, proto->output[i],
                      qs_graph_add_output(reader->graph, value, QS_FLOAT)) < 0)
            return qs_error_prefix(reader->err, "output '%s'", proto->output[i]->name);
    }
    return 0;
}

static int read_graph(struct reader *reader, struct scope *scope, const QsOnnx__Graph *proto)
{
    if (proto->n_sparse_initializer)
        return qs_error_set(reader->err, "sparse weights are not supported");
    for (size_t i = 0; i < proto->n_initializer; i++) {
        QsOnnx__Tensor *tensor = proto->initializer[i];

        if (define_constant(reader, value_of(reader, scope, tensor->name),
                            qs_onnx_tensor_read(reader->file, tensor, reader->err)) < 0)
            return qs_error_prefix(reader->err, "tensor '%s'", tensor->name);
        qs_onnx_declare_type(reader->narrow, value_of(reader, scope, tensor->name),
                             tensor->data_type);
    }
    /* The ports come before the nodes, so that no made-up value can take their names. */
    if (read_ports(reader, scope, proto) < 0)
        return -1;
    return read_nodes(reader, scope, proto->node, proto->n_node);
}

static struct qs_graph *read_model(const char *path, struct qs_error *err)
{
    g_autoptr(qs_onnx_file) file = qs_onnx_file_open(path, err);
    g_autofree char *name = g_path_get_basename(path);
    g_autoptr(GHashTable) narrow = g_hash_table_new(nullptr, nullptr);
    struct reader reader = {.file = file, .narrow = narrow, .err = err};
    struct scope scope = {.prefix = ""};

    if (!file)
        return nullptr;
    if (g_str_has_suffix(name, ".onnx"))
        name[strlen(name) - strlen(".onnx")] = '\0';
    reader.graph = qs_graph_new(name);
    reader.graph->metadata = qs_onnx_metadata_read(file->model);
    scope.opset = qs_onnx_standard_opset(file->model->opset_import, file->model->n_opset_import, 1);
    open_scope(&scope, file->model->graph->node, file->model->graph->n_node);
    if (read_graph(&reader, &scope, file->model->graph) < 0)
        g_clear_pointer(&reader.graph, qs_graph_free);
    close_scope(&scope);
    return reader.graph;
}

struct qs_graph *qs_onnx_read(const char *path, struct qs_error *err)
{
    g_autoptr(qs_graph) graph = read_model(path, err);

    if (!graph || qs_graph_simplify(graph, err) < 0) {
        qs_error_prefix(err, "%s", path);
        return nullptr;
    }
    return g_steal_pointer(&graph);
}
