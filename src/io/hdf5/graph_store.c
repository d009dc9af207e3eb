#include <math.h>
#include <string.h>

#include "io/hdf5/format.h"
#include "quantscope/op.h"

constexpr int MAX_PLAIN_NAME = 200;
constexpr int MAX_INLINE_NUMBERS = 64;

struct store {
    struct qs_h5_writer *writer;
    const struct qs_graph *graph;
    GHashTable *stored;
    bool first; /* the file's first graph, whose constants may take their own names */
};

GHashTable *qs_stored_tensors_new(void)
{
    return g_hash_table_new_full(nullptr, nullptr, nullptr, g_free);
}

static bool is_plain(const char *name)
{
    size_t length = strspn(name, G_CSET_a_2_z G_CSET_A_2_Z G_CSET_DIGITS "_.:-");

    return name[0] != '.' && length > 0 && length <= MAX_PLAIN_NAME && name[length] == '\0';
}

/* Gives the path. `name` is nullptr for an attribute. */
static const char *store_tensor(const struct store *store, struct qs_tensor *tensor,
                                const char *name)
{
    char *path = g_hash_table_lookup(store->stored, tensor);

    if (path)
        return path;
    if (store->first && name && is_plain(name))
        path = g_strconcat(QS_H5_CONSTANTS "/", name, nullptr);
    else
        path = g_strdup_printf(QS_H5_CONSTANTS "/#%u", g_hash_table_size(store->stored));
    qs_h5_put_tensor(store->writer, path, tensor);
    g_hash_table_insert(store->stored, tensor, path);
    return path;
}

static const char *type_name(const struct qs_port *port)
{
    const struct qs_element_info *type = qs_type_find(port->onnx_type, &(struct qs_error){});

    return (type ? type : &qs_elements[qs_element_of(port->dtype)])->name;
}

json_t *qs_ports_to_json(const struct qs_graph *graph, const struct qs_port *ports, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++) {
        const struct qs_port *port = &ports[i];
        json_t *shape = qs_json_from_shape(&port->shape);

        for (int axis = 0; axis < port->shape.rank; axis++)
            if (port->shape.dim[axis] == QS_DYNAMIC && port->dim_names[axis])
                json_array_set_new(shape, (size_t)axis, qs_json_text(port->dim_names[axis]));
        json_array_append_new(list, json_pack("{ss ss so}", "name", graph->values[port->value].name,
                                              "type", type_name(port), "shape", shape));
    }
    return list;
}

/* JSON has no infinity, and shows the type of a list only by its members. */
static bool fits_json(const struct qs_tensor *tensor)
{
    size_t count = qs_tensor_count(tensor);

    if (tensor->shape.rank > 1 || tensor->dtype == QS_BOOL || count > MAX_INLINE_NUMBERS)
        return false;
    for (size_t i = 0; i < count; i++)
        if (!isfinite(qs_tensor_get(tensor, i)))
            return false;
    return count > 0 || tensor->dtype == QS_INT64;
}

static json_t *number_at(const struct qs_tensor *tensor, size_t index)
{
    if (tensor->dtype == QS_INT64)
        return json_integer(((const int64_t *)tensor->data)[index]);
    return json_real(qs_tensor_get(tensor, index));
}

static json_t *attribute_to_json(const struct store *store, const struct qs_attr *attr)
{
    if (attr->text)
        return json_string(attr->text);
    if (!fits_json(attr->tensor))
        return json_pack("{ss}", "dataset", store_tensor(store, attr->tensor, nullptr));
    if (attr->tensor->shape.rank == 0)
        return number_at(attr->tensor, 0);
    json_t *list = json_array();
    for (size_t i = 0; i < qs_tensor_count(attr->tensor); i++)
        json_array_append_new(list, number_at(attr->tensor, i));
    return list;
}

static json_t *names_of(const struct qs_graph *graph, const int *values, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(
            list, values[i] == QS_NONE ? json_null() : json_string(graph->values[values[i]].name));
    return list;
}

static json_t *node_to_json(const struct store *store, const struct qs_node *node)
{
    json_t *attributes = json_object();

    for (size_t i = 0; i < node->attr_count; i++)
        json_object_set_new(attributes, node->attrs[i].name,
                            attribute_to_json(store, &node->attrs[i]));
    return json_pack("{ss ss so so so}", "name", node->name, "op", node->op->name, "inputs",
                     names_of(store->graph, node->inputs, node->input_count), "outputs",
                     names_of(store->graph, node->outputs, node->output_count), "attributes",
                     attributes);
}

void qs_graph_store(struct qs_h5_writer *writer, const char *path, const struct qs_graph *graph,
                    GHashTable *stored)
{
    struct store store = {writer, graph, stored, g_hash_table_size(stored) == 0};
    json_t *constants = json_object();
    json_t *values = json_array();
    json_t *nodes = json_array();

    for (size_t i = 0; i < graph->value_count; i++) {
        const struct qs_value *value = &graph->values[i];

        json_array_append_new(values, json_string(value->name));
        if (value->constant)
            json_object_set_new(constants, value->name,
                                json_string(store_tensor(&store, value->constant, value->name)));
    }
    for (size_t i = 0; i < graph->node_count; i++)
        json_array_append_new(nodes, node_to_json(&store, &graph->nodes[i]));

    json_auto_t *json =
        json_pack("{ss so so so so so sO*}", "name", graph->name, "inputs",
                  qs_ports_to_json(graph, graph->inputs, graph->input_count), "outputs",
                  qs_ports_to_json(graph, graph->outputs, graph->output_count), "nodes", nodes,
                  "constants", constants, "values", values, "metadata", graph->metadata);

    qs_h5_put_json(writer, path, json);
}
