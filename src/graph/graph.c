#include "quantscope/graph.h"

#include "base/element.h"

/* Makes room for one more element. Arrays hold a power of two, so they need no capacity. */
static void *grow(void *array, size_t count, size_t size)
{
    return count & (count - 1) ? array : g_realloc_n(array, MAX(2 * count, 1), size);
}

/* Numbering starts at the table's size, so that many equal names do not take quadratic time. */
static char *unique_name(GHashTable *taken, const char *wanted)
{
    char *base = g_utf8_make_valid(wanted, -1);
    char *name = g_strdup(base);

    for (unsigned tries = 2; g_hash_table_contains(taken, name); tries++) {
        g_free(name);
        name =
            g_strdup_printf("%s_%u", base, tries < 10 ? tries : g_hash_table_size(taken) + tries);
    }
    g_free(base);
    return name;
}

struct qs_graph *qs_graph_new(const char *name)
{
    struct qs_graph *graph = g_new0(struct qs_graph, 1);

    graph->name = g_utf8_make_valid(name, -1);
    /* Never nullptr, so that `nodes + node_count` is defined. */
    graph->nodes = grow(nullptr, 0, sizeof *graph->nodes);
    graph->value_index = g_hash_table_new(g_str_hash, g_str_equal);
    graph->node_names = g_hash_table_new(g_str_hash, g_str_equal);
    return graph;
}

static void copy_port(struct qs_port *to, const struct qs_port *from)
{
    *to = *from;
    for (int axis = 0; axis < QS_MAX_RANK; axis++)
        to->dim_names[axis] = g_strdup(from->dim_names[axis]);
}

struct qs_graph *qs_graph_copy(const struct qs_graph *graph)
{
    struct qs_graph *copy = qs_graph_new(graph->name);

    copy->metadata = json_incref(graph->metadata);
    for (size_t i = 0; i < graph->value_count; i++)
        qs_graph_add_value(copy, graph->values[i].name, qs_tensor_share(graph->values[i].constant));
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct qs_node *from = &graph->nodes[i];
        struct qs_node *to =
            qs_graph_add_node(copy, from->name, from->op, from->inputs, from->input_count,
                              from->outputs, from->output_count);

        for (const struct qs_attr *attr = from->attrs; to->attr_count < from->attr_count; attr++) {
            if (attr->text)
                qs_attr_set_text(to, attr->name, attr->text);
            else
                qs_attr_set_tensor(to, attr->name, qs_tensor_share(attr->tensor));
        }
    }
    for (size_t i = 0; i < graph->input_count; i++)
        copy_port(qs_graph_add_input(copy, 0, QS_FLOAT), &graph->inputs[i]);
    for (size_t i = 0; i < graph->output_count; i++)
        copy_port(qs_graph_add_output(copy, 0, QS_FLOAT), &graph->outputs[i]);
    return copy;
}

static void release_node(struct qs_graph *graph, struct qs_node *node)
{
    while (node->attr_count)
        qs_attr_remove(node, node->attrs[0].name);
    g_hash_table_remove(graph->node_names, node->name);
    g_free(node->attrs);
    g_free(node->inputs);
    g_free(node->outputs);
    g_free(node->name);
}

static void release_value(struct qs_graph *graph, struct qs_value *value)
{
    g_hash_table_remove(graph->value_index, value->name);
    qs_tensor_free(value->constant);
    g_free(value->name);
}

static void free_ports(struct qs_port *ports, size_t count)
{
    for (size_t i = 0; i < count; i++)
        for (int axis = 0; axis < QS_MAX_RANK; axis++)
            g_free(ports[i].dim_names[axis]);
    g_free(ports);
}

void qs_graph_free(struct qs_graph *graph)
{
    if (!graph)
        return;
    for (size_t i = 0; i < graph->node_count; i++)
        release_node(graph, &graph->nodes[i]);
    for (size_t i = 0; i < graph->value_count; i++)
        release_value(graph, &graph->values[i]);
    free_ports(graph->inputs, graph->input_count);
    free_ports(graph->outputs, graph->output_count);
    g_hash_table_destroy(graph->value_index);
    g_hash_table_destroy(graph->node_names);
    json_decref(graph->metadata);
    g_free(graph->nodes);
    g_free(graph->values);
    g_free(graph->name);
    g_free(graph);
}

/* The table holds index + 1, so that a missing name reads as QS_NONE. */
static void index_value(struct qs_graph *graph, size_t value)
{
    g_hash_table_insert(graph->value_index, graph->values[value].name, GSIZE_TO_POINTER(value + 1));
}

int qs_graph_add_value(struct qs_graph *graph, const char *name, struct qs_tensor *constant)
{
    size_t value = graph->value_count++;

    graph->values = grow(graph->values, value, sizeof *graph->values);
    graph->values[value] = (struct qs_value){unique_name(graph->value_index, name), constant};
    index_value(graph, value);
    return (int)value;
}

int qs_graph_add_derived(struct qs_graph *graph, const char *name, const char *suffix,
                         struct qs_tensor *constant)
{
    g_autofree char *joined = g_strconcat(name, suffix, nullptr);

    return qs_graph_add_value(graph, joined, constant);
}

int qs_graph_find_value(const struct qs_graph *graph, const char *name)
{
    g_autofree char *valid = g_utf8_make_valid(name, -1);

    return GPOINTER_TO_INT(g_hash_table_lookup(graph->value_index, valid)) - 1;
}

struct qs_tensor *qs_graph_constant(const struct qs_graph *graph, int value)
{
    return value == QS_NONE ? nullptr : graph->values[value].constant;
}

void qs_graph_set_constant(struct qs_graph *graph, int value, struct qs_tensor *constant)
{
    qs_tensor_free(graph->values[value].constant);
    graph->values[value].constant = constant;
}

struct qs_node *qs_graph_add_node(struct qs_graph *graph, const char *name, const struct qs_op *op,
                                  const int *inputs, size_t input_count, const int *outputs,
                                  size_t output_count)
{
    struct qs_node node = {
        .name = unique_name(graph->node_names, name),
        .op = op,
        .inputs = g_memdup2(inputs, input_count * sizeof *inputs),
        .outputs = g_memdup2(outputs, output_count * sizeof *outputs),
        .input_count = input_count,
        .output_count = output_count,
    };

    g_hash_table_add(graph->node_names, node.name);
    graph->nodes = grow(graph->nodes, graph->node_count, sizeof node);
    graph->nodes[graph->node_count] = node;
    return &graph->nodes[graph->node_count++];
}

static struct qs_port *add_port(struct qs_port **ports, size_t *count, int value,
                                enum qs_dtype dtype)
{
    *ports = grow(*ports, *count, sizeof **ports);
    (*ports)[*count] = (struct qs_port){
        .value = value, .dtype = dtype, .onnx_type = (int)qs_type_of(dtype), .shape.rank = -1};
    return &(*ports)[(*count)++];
}

struct qs_port *qs_graph_add_input(struct qs_graph *graph, int value, enum qs_dtype dtype)
{
    return add_port(&graph->inputs, &graph->input_count, value, dtype);
}

struct qs_port *qs_graph_add_output(struct qs_graph *graph, int value, enum qs_dtype dtype)
{
    return add_port(&graph->outputs, &graph->output_count, value, dtype);
}

void qs_graph_keep_nodes(struct qs_graph *graph, const int *order, size_t count)
{
    struct qs_node *old = g_memdup2(graph->nodes, graph->node_count * sizeof *old);

    for (size_t i = 0; i < count; i++) {
        graph->nodes[i] = old[order[i]];
        old[order[i]].name = nullptr;
    }
    for (size_t i = 0; i < graph->node_count; i++)
        if (old[i].name)
            release_node(graph, &old[i]);
    graph->node_count = count;
    g_free(old);
}

static void visit_list(int *values, size_t count, void (*visit)(int *, int *), int *table)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != QS_NONE)
            visit(&values[i], table);
}

/* Calls `visit` on every place that names a value. */
static void visit_uses(struct qs_graph *graph, void (*visit)(int *value, int *table), int *table)
{
    for (size_t i = 0; i < graph->node_count; i++) {
        visit_list(graph->nodes[i].inputs, graph->nodes[i].input_count, visit, table);
        visit_list(graph->nodes[i].outputs, graph->nodes[i].output_count, visit, table);
    }
    for (size_t i = 0; i < graph->input_count; i++)
        visit(&graph->inputs[i].value, table);
    for (size_t i = 0; i < graph->output_count; i++)
        visit(&graph->outputs[i].value, table);
}

static void mark_used(int *value, int *table)
{
    table[*value] = 1;
}

static void renumber(int *value, int *table)
{
    *value = table[*value];
}

void qs_graph_drop_unused_values(struct qs_graph *graph)
{
    g_autofree int *table = g_new0(int, graph->value_count);
    size_t kept = 0;

    visit_uses(graph, mark_used, table);
    for (size_t i = 0; i < graph->value_count; i++) {
        if (table[i]) {
            graph->values[kept] = graph->values[i];
            index_value(graph, kept);
            table[i] = (int)kept++;
        } else {
            release_value(graph, &graph->values[i]);
        }
    }
    graph->value_count = kept;
    visit_uses(graph, renumber, table);
}
