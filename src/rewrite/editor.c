#include "rewrite/editor.h"

struct qs_node *qs_edit_node(const struct qs_editor *editor, int node)
{
    return &editor->graph->nodes[node];
}

struct qs_usage *qs_edit_usage(const struct qs_editor *editor, int value)
{
    return &g_array_index(editor->usages, struct qs_usage, value);
}

/* A removed node is marked by having no outputs. */
bool qs_edit_is_live(const struct qs_editor *editor, int node)
{
    return qs_edit_node(editor, node)->output_count > 0;
}

int qs_edit_input(const struct qs_editor *editor, int node, size_t index)
{
    int value = node == QS_NONE ? QS_NONE : qs_node_input(qs_edit_node(editor, node), index);

    while (value != QS_NONE && qs_edit_usage(editor, value)->replacement != QS_NONE)
        value = qs_edit_usage(editor, value)->replacement;
    return value;
}

struct qs_tensor *qs_edit_constant(const struct qs_editor *editor, int node, size_t index)
{
    return qs_graph_constant(editor->graph, qs_edit_input(editor, node, index));
}

int qs_edit_producer(const struct qs_editor *editor, int value, const struct qs_op *op)
{
    int node = value == QS_NONE ? QS_NONE : qs_edit_usage(editor, value)->producer;

    return node != QS_NONE && qs_edit_node(editor, node)->op == op ? node : QS_NONE;
}

int qs_edit_other_input(const struct qs_editor *editor, int node, int value)
{
    for (size_t side = 0; side < 2; side++)
        if (value != QS_NONE && qs_edit_input(editor, node, side) == value)
            return qs_edit_input(editor, node, 1 - side);
    return QS_NONE;
}

static void add_usage(struct qs_editor *editor, const struct qs_tensor *constant)
{
    struct qs_usage usage = {.producer = QS_NONE,
                             .replacement = QS_NONE,
                             .info = {QS_UNKNOWN, QS_UNKNOWN, QS_UNKNOWN, false}};

    if (constant)
        usage.info = (struct qs_value_info){(int)constant->dtype, constant->shape.rank,
                                            (int)qs_tensor_count(constant), false};
    g_array_append_val(editor->usages, usage);
}

static bool is_used(const struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);

    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != QS_NONE && qs_edit_usage(editor, node->outputs[i])->uses > 0)
            return true;
    return false;
}

/* Takes one use from a value. Gives its producer if that is now to be removed. */
static int release(struct qs_editor *editor, int value)
{
    struct qs_usage *usage = value == QS_NONE ? nullptr : qs_edit_usage(editor, value);

    if (!usage || --usage->uses > 0)
        return QS_NONE;
    qs_graph_set_constant(editor->graph, value, nullptr);
    return usage->producer == QS_NONE || is_used(editor, usage->producer) ? QS_NONE
                                                                          : usage->producer;
}

/* Also removes what only this node needed, without recursing: chains can be long. */
void qs_edit_remove(struct qs_editor *editor, int node)
{
    g_autoptr(GArray) pending = g_array_new(false, false, sizeof(int));

    g_array_append_val(pending, node);
    for (unsigned next = 0; next < pending->len; next++) {
        int index = g_array_index(pending, int, next);

        if (index == QS_NONE || !qs_edit_is_live(editor, index))
            continue;
        qs_edit_node(editor, index)->output_count = 0;
        for (size_t i = 0; i < qs_edit_node(editor, index)->input_count; i++) {
            int unused = release(editor, qs_edit_input(editor, index, i));

            g_array_append_val(pending, unused);
        }
    }
}

void qs_edit_begin(struct qs_editor *editor, struct qs_graph *graph, struct qs_error *err)
{
    g_autofree struct qs_link *links = qs_graph_links(graph);

    *editor = (struct qs_editor){graph, g_array_new(false, false, sizeof(struct qs_usage)),
                                 graph->node_count, err};
    for (int value = 0; value < (int)graph->value_count; value++) {
        add_usage(editor, graph->values[value].constant);
        struct qs_usage *usage = qs_edit_usage(editor, value);
        usage->producer = links[value].producer;
        usage->is_output = links[value].is_output;
        usage->uses = links[value].reader_count + usage->is_output;
    }
    for (size_t i = 0; i < graph->input_count; i++) {
        const struct qs_port *port = &graph->inputs[i];

        qs_edit_usage(editor, port->value)->info =
            (struct qs_value_info){(int)port->dtype, port->shape.rank, QS_UNKNOWN, false};
    }
    for (int node = 0; node < (int)graph->node_count; node++)
        if (!is_used(editor, node))
            qs_edit_remove(editor, node);
}

void qs_edit_end(struct qs_editor *editor)
{
    struct qs_graph *graph = editor->graph;
    g_autofree int *kept = g_new(int, graph->node_count);
    size_t count = 0;

    for (int index = 0; index < (int)graph->node_count; index++) {
        struct qs_node *node = &graph->nodes[index];

        if (!qs_edit_is_live(editor, index))
            continue;
        kept[count++] = index;
        for (size_t i = 0; i < node->input_count; i++)
            node->inputs[i] = qs_edit_input(editor, index, i);
        while (node->input_count > node->op->min_inputs &&
               node->inputs[node->input_count - 1] == QS_NONE)
            node->input_count--;
    }
    qs_graph_keep_nodes(graph, kept, count);
    qs_graph_drop_unused_values(graph);
    g_array_unref(editor->usages);
}

struct qs_emitter qs_edit_emitter(const struct qs_editor *editor, int node)
{
    return (struct qs_emitter){editor->graph, qs_edit_node(editor, node)->name};
}

static void add_uses(struct qs_editor *editor, const int *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (values[i] != QS_NONE)
            qs_edit_usage(editor, values[i])->uses++;
}

static void note_emitted(struct qs_editor *editor)
{
    while (editor->usages->len < editor->graph->value_count)
        add_usage(editor, editor->graph->values[editor->usages->len].constant);
    while (editor->node_count < editor->graph->node_count) {
        int index = (int)editor->node_count++;
        const struct qs_node *node = qs_edit_node(editor, index);

        qs_edit_usage(editor, node->outputs[0])->producer = index;
        add_uses(editor, node->inputs, node->input_count);
        qs_edit_infer_types(editor, index);
    }
}

void qs_edit_set_input(struct qs_editor *editor, int node, size_t index, int value)
{
    int old = qs_edit_input(editor, node, index);

    note_emitted(editor);
    add_uses(editor, &value, 1);
    qs_node_set_input(qs_edit_node(editor, node), index, value);
    qs_edit_remove(editor, release(editor, old));
}

void qs_edit_set_constant(struct qs_editor *editor, int node, size_t index, const char *suffix,
                          struct qs_tensor *constant)
{
    int old = qs_edit_input(editor, node, index);

    if (qs_graph_constant(editor->graph, old) && qs_edit_usage(editor, old)->uses == 1) {
        qs_graph_set_constant(editor->graph, old, constant);
        qs_edit_usage(editor, old)->info.rank = constant->shape.rank;
        qs_edit_usage(editor, old)->info.count = (int)qs_tensor_count(constant);
    } else {
        qs_edit_set_input(editor, node, index,
                          qs_emit_value(qs_edit_emitter(editor, node), suffix, constant));
    }
}

void qs_edit_become(struct qs_editor *editor, int node, const struct qs_op *op, const int *inputs,
                    size_t count)
{
    struct qs_node *changed = qs_edit_node(editor, node);

    note_emitted(editor);
    /* The new inputs may hang on the old ones, so they are counted before those are let go. */
    add_uses(editor, inputs, count);
    for (size_t i = 0; i < changed->input_count; i++)
        qs_edit_set_input(editor, node, i, QS_NONE);
    for (size_t i = 0; i < count; i++)
        qs_node_set_input(changed, i, inputs[i]);
    changed->input_count = count;
    changed->op = op;
    while (changed->attr_count)
        qs_attr_remove(changed, changed->attrs[0].name);
}

int qs_edit_insert_after(struct qs_editor *editor, int node, const struct qs_op *op, int operand)
{
    int result = qs_edit_node(editor, node)->outputs[0];
    int added = (int)editor->graph->node_count;
    int between = qs_emit_node(qs_edit_emitter(editor, node), op, (int[]){QS_NONE, operand},
                               operand == QS_NONE ? 1 : 2, QS_NONE);

    note_emitted(editor);
    qs_edit_node(editor, node)->outputs[0] = between;
    qs_edit_node(editor, added)->outputs[0] = result;
    qs_edit_usage(editor, between)->producer = node;
    qs_edit_usage(editor, between)->info = qs_edit_usage(editor, result)->info;
    qs_edit_usage(editor, result)->producer = added;
    qs_edit_set_input(editor, added, 0, between);
    return added;
}

static void redirect(struct qs_editor *editor, int from, int to)
{
    qs_edit_usage(editor, to)->uses += qs_edit_usage(editor, from)->uses;
    qs_edit_usage(editor, from)->uses = 0;
    qs_edit_usage(editor, from)->replacement = to;
}

bool qs_edit_bypass(struct qs_editor *editor, int node, int value)
{
    int output = qs_edit_node(editor, node)->outputs[0];
    const struct qs_usage *source = qs_edit_usage(editor, value);

    if (!qs_edit_usage(editor, output)->is_output) {
        redirect(editor, output, value);
    } else if (source->producer == QS_NONE || source->is_output) {
        return false;
    } else {
        struct qs_node *producer = qs_edit_node(editor, source->producer);

        for (size_t i = 0; i < producer->output_count; i++)
            if (producer->outputs[i] == value)
                producer->outputs[i] = output;
        qs_edit_usage(editor, output)->producer = source->producer;
        redirect(editor, value, output);
    }
    qs_edit_remove(editor, node);
    return true;
}
