/* A node's inputs and attributes. */
#include <string.h>

#include "quantscope/graph.h"

int qs_node_input(const struct qs_node *node, size_t index)
{
    return index < node->input_count ? node->inputs[index] : QS_NONE;
}

void qs_node_set_input(struct qs_node *node, size_t index, int value)
{
    if (index >= node->input_count)
        node->inputs = g_renew(int, node->inputs, index + 1);
    while (node->input_count <= index)
        node->inputs[node->input_count++] = QS_NONE;
    node->inputs[index] = value;
}

const struct qs_attr *qs_attr_find(const struct qs_node *node, const char *name)
{
    for (size_t i = 0; i < node->attr_count; i++)
        if (strcmp(node->attrs[i].name, name) == 0)
            return &node->attrs[i];
    return nullptr;
}

static const struct qs_tensor *find_tensor(const struct qs_node *node, const char *name)
{
    const struct qs_attr *attr = qs_attr_find(node, name);

    return attr ? attr->tensor : nullptr;
}

int64_t qs_attr_int(const struct qs_node *node, const char *name, int64_t fallback)
{
    size_t count;
    const int64_t *values = qs_attr_ints(node, name, &count);

    return count == 1 ? values[0] : fallback;
}

float qs_attr_float(const struct qs_node *node, const char *name, float fallback)
{
    const struct qs_tensor *tensor = find_tensor(node, name);

    return tensor && qs_tensor_count(tensor) == 1 ? (float)qs_tensor_get(tensor, 0) : fallback;
}

const char *qs_attr_text(const struct qs_node *node, const char *name, const char *fallback)
{
    const struct qs_attr *attr = qs_attr_find(node, name);

    return attr && attr->text ? attr->text : fallback;
}

const int64_t *qs_attr_ints(const struct qs_node *node, const char *name, size_t *count)
{
    const struct qs_tensor *tensor = find_tensor(node, name);
    bool found = tensor && tensor->dtype == QS_INT64;

    *count = found ? qs_tensor_count(tensor) : 0;
    return found ? tensor->data : nullptr;
}

void qs_attr_remove(struct qs_node *node, const char *name)
{
    const struct qs_attr *found = qs_attr_find(node, name);

    if (!found)
        return;
    struct qs_attr *attr = &node->attrs[found - node->attrs];
    g_free(attr->name);
    g_free(attr->text);
    qs_tensor_free(attr->tensor);
    node->attr_count--;
    memmove(attr, attr + 1, (size_t)(node->attrs + node->attr_count - attr) * sizeof *attr);
}

static void set_attr(struct qs_node *node, const char *name, struct qs_tensor *tensor, char *text)
{
    struct qs_attr attr = {g_utf8_make_valid(name, -1), tensor, text};

    qs_attr_remove(node, attr.name);
    node->attrs = g_renew(struct qs_attr, node->attrs, node->attr_count + 1);
    node->attrs[node->attr_count++] = attr;
}

void qs_attr_set_tensor(struct qs_node *node, const char *name, struct qs_tensor *tensor)
{
    set_attr(node, name, tensor, nullptr);
}

void qs_attr_set_int(struct qs_node *node, const char *name, int64_t value)
{
    set_attr(node, name, qs_tensor_of(QS_INT64, 0, 1, &value), nullptr);
}

void qs_attr_set_float(struct qs_node *node, const char *name, float value)
{
    set_attr(node, name, qs_tensor_of(QS_FLOAT, 0, 1, &value), nullptr);
}

void qs_attr_set_ints(struct qs_node *node, const char *name, const int64_t *values, size_t count)
{
    set_attr(node, name, qs_tensor_of(QS_INT64, 1, count, values), nullptr);
}

void qs_attr_set_text(struct qs_node *node, const char *name, const char *text)
{
    set_attr(node, name, nullptr, g_utf8_make_valid(text, -1));
}
