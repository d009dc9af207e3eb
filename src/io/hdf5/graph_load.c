#include <string.h>

#include "io/hdf5/format.h"
#include "quantscope/op.h"

constexpr int MAX_NODES = 100000;
constexpr int MAX_ATTRIBUTES = 64;

struct load {
    struct qs_h5_reader *reader;
    struct qs_graph *graph;
    GHashTable *loaded;
    struct qs_error *err;
};

GHashTable *qs_loaded_tensors_new(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, (GDestroyNotify)qs_tensor_free);
}

static struct qs_tensor *load_tensor(const struct load *load, const char *path)
{
    struct qs_tensor *tensor = g_hash_table_lookup(load->loaded, path);

    if (!tensor) {
        tensor = qs_h5_read_tensor(load->reader, path, nullptr, load->err);
        if (tensor)
            g_hash_table_insert(load->loaded, g_strdup(path), tensor);
    }
    return qs_tensor_share(tensor);
}

static int value_named(struct qs_graph *graph, const char *name)
{
    int value = qs_graph_find_value(graph, name);

    return value == QS_NONE ? qs_graph_add_value(graph, name, nullptr) : value;
}

/* Gives indices, to be released with g_free. */
static int *load_names(const struct load *load, const json_t *object, const char *key)
{
    const json_t *list = json_object_get(object, key);
    g_autofree int *values = g_new(int, json_array_size(list) + 1);
    bool valid = !list || json_is_array(list);

    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *name = json_array_get(list, i);

        valid = valid && (json_is_string(name) || json_is_null(name));
        values[i] =
            json_is_string(name) ? value_named(load->graph, json_string_value(name)) : QS_NONE;
    }
    if (!valid)
        qs_error_set(load->err, "'%s' must be a list of names", key);
    return valid ? g_steal_pointer(&values) : nullptr;
}

static int load_port(const struct load *load, const json_t *json, bool is_input)
{
    const char *name = qs_json_get_text(json, "name", json_string_value(json));
    const char *type = qs_json_get_text(json, "type", "float32");
    const json_t *shape = json_object_get(json, "shape");
    int element = qs_element_named(type);

    if (!name)
        return qs_error_set(load->err, "an input or output has no name");
    if (element < 0)
        return qs_error_set(load->err, "'%s' has the unknown type '%s'", name, type);
    struct qs_port *port = (is_input ? qs_graph_add_input : qs_graph_add_output)(
        load->graph, value_named(load->graph, name), qs_elements[element].dtype);
    port->onnx_type = qs_elements[element].onnx_type;
    if (shape && !json_is_null(shape) && qs_json_to_shape(shape, &port->shape, load->err) < 0)
        return qs_error_prefix(load->err, "'%s'", name);
    for (int axis = 0; axis < port->shape.rank; axis++)
        port->dim_names[axis] = g_strdup(json_string_value(json_array_get(shape, (size_t)axis)));
    return 0;
}

static int load_ports(const struct load *load, const json_t *json, bool is_input)
{
    const char *key = is_input ? "inputs" : "outputs";
    const json_t *list = json_object_get(json, key);

    if (json_array_size(list) == 0)
        return qs_error_set(load->err, "the graph needs a list of '%s'", key);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (load_port(load, json_array_get(list, i), is_input) < 0)
            return -1;
    return 0;
}

static int load_attributes(const struct load *load, struct qs_node *node, json_t *attributes)
{
    const char *name;
    json_t *json;

    if (attributes &&
        (!json_is_object(attributes) || json_object_size(attributes) > MAX_ATTRIBUTES))
        return qs_error_set(load->err, "'attributes' must be an object of at most %d members",
                            MAX_ATTRIBUTES);
    json_object_foreach (attributes, name, json) {
        const char *path = qs_json_get_text(json, "dataset", nullptr);

        if (json_is_string(json)) {
            qs_attr_set_text(node, name, json_string_value(json));
            continue;
        }
        struct qs_tensor *tensor =
            path ? load_tensor(load, path) : qs_json_to_tensor(json, load->err);
        if (!tensor)
            return qs_error_prefix(load->err, "attribute '%s'", name);
        qs_attr_set_tensor(node, name, tensor);
    }
    return 0;
}

static int load_node(const struct load *load, const json_t *json)
{
    const json_t *output_names = json_object_get(json, "outputs");
    const char *first_output = json_string_value(json_array_get(output_names, 0));
    const char *name = qs_json_get_text(json, "name", first_output ? first_output : "");
    const char *op_name = qs_json_get_text(json, "op", "");
    const struct qs_op *op = qs_op_find(op_name);
    g_autofree int *inputs = load_names(load, json, "inputs");
    g_autofree int *outputs = load_names(load, json, "outputs");

    if (!op)
        return qs_error_set(load->err, "node '%s': the op '%s' is not supported", name, op_name);
    if (!inputs || !outputs)
        return qs_error_prefix(load->err, "node '%s'", name);
    struct qs_node *node = qs_graph_add_node(load->graph, name, op, inputs,
                                             json_array_size(json_object_get(json, "inputs")),
                                             outputs, json_array_size(output_names));
    if (load_attributes(load, node, json_object_get(json, "attributes")) < 0)
        return qs_error_prefix(load->err, "node '%s'", name);
    return 0;
}

/* Every value that is neither an input nor the output of a node is a constant. */
static int load_constants(const struct load *load, const json_t *paths)
{
    struct qs_graph *graph = load->graph;
    g_autofree struct qs_link *links = qs_graph_links(graph);
    g_autofree bool *is_input = g_new0(bool, graph->value_count);

    for (size_t i = 0; i < graph->input_count; i++)
        is_input[graph->inputs[i].value] = true;
    for (size_t i = 0; i < graph->value_count; i++) {
        const char *name = graph->values[i].name;
        bool used = links[i].reader_count > 0 || links[i].is_output;

        if (is_input[i] || links[i].producer != QS_NONE || !(used || json_object_get(paths, name)))
            continue;

        g_autofree char *usual = g_strconcat(QS_H5_CONSTANTS "/", name, nullptr);
        struct qs_tensor *tensor = load_tensor(load, qs_json_get_text(paths, name, usual));

        if (!tensor)
            return qs_error_prefix(load->err, "constant '%s'", name);
        qs_graph_set_constant(graph, (int)i, tensor);
    }
    return 0;
}

static int load_parts(const struct load *load, const json_t *json)
{
    const json_t *nodes = json_object_get(json, "nodes");
    g_autofree int *order = load_names(load, json, "values");

    if (!json_is_array(nodes) || json_array_size(nodes) > MAX_NODES)
        return qs_error_set(load->err, "the graph needs a list of at most %d 'nodes'", MAX_NODES);
    if (!order || load_ports(load, json, true) < 0 || load_ports(load, json, false) < 0)
        return -1;
    for (size_t i = 0; i < json_array_size(nodes); i++)
        if (load_node(load, json_array_get(nodes, i)) < 0)
            return -1;
    load->graph->metadata = json_incref(json_object_get(json, "metadata"));
    return load_constants(load, json_object_get(json, "constants"));
}

struct qs_graph *qs_graph_load(struct qs_h5_reader *reader, const char *path, GHashTable *loaded,
                               struct qs_error *err)
{
    json_auto_t *json = qs_h5_read_json(reader, path, nullptr, err);
    g_autoptr(qs_graph) graph = qs_graph_new(qs_json_get_text(json, "name", "model"));

    if (!json || load_parts(&(struct load){reader, graph, loaded, err}, json) < 0)
        return nullptr;
    return g_steal_pointer(&graph);
}
