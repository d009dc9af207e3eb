#include "io/keras/builder.h"

#include "io/keras/layer.h"
#include "ops/table.h"
#include "quantscope/exec.h"

constexpr int MAX_STEPS = 500000;
constexpr int SMALL_PROBE = 64;
constexpr size_t MAX_PROBE = (size_t)1 << 26; /* elements of one that needs data */

/* Dynamic axes are tried at sizes that any usual depth of pooling divides. */
static const size_t probe_batches[QS_PROBES] = {1, 2};
static const size_t probe_lengths[QS_PROBES] = {256, 384};

static void clear_value(void *value)
{
    for (int i = 0; i < QS_PROBES; i++)
        qs_tensor_free(((struct qs_keras_value *)value)->probes[i]);
}

void qs_builder_init(struct qs_keras_builder *b, const char *name, struct qs_error *err)
{
    *b = (struct qs_keras_builder){
        .graph = qs_graph_new(name),
        .values = g_array_new(false, false, sizeof(struct qs_keras_value)),
        .calls = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr),
        .layer = "model",
        .err = err,
    };
    g_array_set_clear_func(b->values, clear_value);
}

void qs_builder_clear(struct qs_keras_builder *b)
{
    qs_graph_free(b->graph);
    g_array_unref(b->values);
    g_hash_table_unref(b->calls);
}

int qs_build_fail(struct qs_keras_builder *b, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *message = g_strdup_vprintf(format, args);
    va_end(args);
    if (!b->failed)
        qs_error_set(b->err, "%s", message);
    b->failed = true;
    return QS_NONE;
}

bool qs_build_step(struct qs_keras_builder *b)
{
    if (++b->steps > MAX_STEPS)
        qs_build_fail(b, "the model is past the limit of %d layer calls, nodes and weights",
                      MAX_STEPS);
    return !b->failed;
}

struct qs_keras_value *qs_build_value(const struct qs_keras_builder *b, int x)
{
    return b->failed || x == QS_NONE ? nullptr
                                     : &g_array_index(b->values, struct qs_keras_value, x);
}

struct qs_shape qs_build_shape(const struct qs_keras_builder *b, int x)
{
    const struct qs_keras_value *value = qs_build_value(b, x);
    struct qs_shape shape = value ? value->probes[0]->shape : (struct qs_shape){};

    for (int axis = 0; axis < shape.rank; axis++)
        if (shape.dim[axis] != value->probes[1]->shape.dim[axis])
            shape.dim[axis] = QS_DYNAMIC;
    return shape;
}

int qs_build_rank(const struct qs_keras_builder *b, int x)
{
    return qs_build_shape(b, x).rank;
}

enum qs_dtype qs_build_dtype(const struct qs_keras_builder *b, int x)
{
    const struct qs_keras_value *value = qs_build_value(b, x);

    return value ? value->probes[0]->dtype : QS_FLOAT;
}

/* Takes over the probes and the constant. A missing probe is a failure whose error is set. */
static int add_value(struct qs_keras_builder *b, const char *name, struct qs_keras_value value,
                     struct qs_tensor *constant)
{
    if (!value.probes[0] || !value.probes[1]) {
        clear_value(&value);
        b->failed = true;
        return QS_NONE;
    }
    value.other_layout = value.mask = QS_NONE;
    g_array_append_val(b->values, value);
    return qs_graph_add_value(b->graph, name, constant);
}

/* Ops read indices and small operands while they infer shapes, but never float activations. */
static struct qs_tensor *new_probe(enum qs_dtype dtype, const struct qs_shape *shape,
                                   struct qs_error *err)
{
    if (qs_shape_check(shape, err) < 0)
        return nullptr;
    if (dtype != QS_FLOAT && qs_shape_count(shape) > MAX_PROBE) {
        qs_error_set(err, "an integer tensor of shape %s is too large", qs_shape_text(shape).text);
        return nullptr;
    }
    if (dtype != QS_FLOAT || qs_shape_count(shape) <= SMALL_PROBE)
        return qs_tensor_new(dtype, shape, err);
    struct qs_tensor *probe = g_new(struct qs_tensor, 1);
    *probe = (struct qs_tensor){.dtype = dtype, .shape = *shape, .references = 1};
    return probe;
}

int qs_build_input(struct qs_keras_builder *b, const char *name, enum qs_element element,
                   const struct qs_shape *shape)
{
    struct qs_keras_value value = {.narrow = qs_element_wraps(&qs_elements[element])};

    if (!qs_build_step(b))
        return QS_NONE;
    for (int i = 0; i < QS_PROBES; i++) {
        struct qs_shape tried = *shape;

        for (int axis = 0; axis < shape->rank; axis++)
            if (shape->dim[axis] == QS_DYNAMIC)
                tried.dim[axis] = axis == 0 ? probe_batches[i] : probe_lengths[i];
        value.probes[i] = new_probe(qs_elements[element].dtype, &tried, b->err);
    }
    int x = add_value(b, name, value, nullptr);
    if (x == QS_NONE)
        return QS_NONE;
    struct qs_port *port = qs_graph_add_input(b->graph, x, qs_elements[element].dtype);
    port->onnx_type = qs_elements[element].onnx_type;
    port->shape = *shape;
    if (shape->dim[0] == QS_DYNAMIC)
        port->dim_names[0] = g_strdup("batch");
    return x;
}

void qs_build_output(struct qs_keras_builder *b, const char *name, int x)
{
    g_autofree char *node_name = g_strconcat(name, "/output", nullptr);
    int plain = qs_build_plain(b, x);
    struct qs_keras_value value = {};

    if (b->failed)
        return;
    for (int i = 0; i < QS_PROBES; i++)
        value.probes[i] = qs_tensor_share(qs_build_value(b, plain)->probes[i]);
    int output = add_value(b, name, value, nullptr);
    qs_graph_add_node(b->graph, node_name, &qs_op_identity, &plain, 1, &output, 1);
    struct qs_port *port = qs_graph_add_output(b->graph, output, qs_build_dtype(b, plain));
    port->shape = qs_build_shape(b, plain);
    if (port->shape.rank > 0 && port->shape.dim[0] == QS_DYNAMIC &&
        value.probes[1]->shape.dim[0] == probe_batches[1])
        port->dim_names[0] = g_strdup("batch");
}

int qs_build_constant(struct qs_keras_builder *b, struct qs_tensor *tensor)
{
    g_autofree char *name = g_strdup_printf("%s/constant%u", b->layer, b->values->len);

    b->failed = b->failed || !tensor;
    if (!qs_build_step(b)) {
        qs_tensor_free(tensor);
        return QS_NONE;
    }
    return add_value(
        b, name,
        (struct qs_keras_value){.probes = {qs_tensor_share(tensor), qs_tensor_share(tensor)},
                                .known = true},
        tensor);
}

int qs_build_float(struct qs_keras_builder *b, double value)
{
    return qs_build_constant(b, qs_tensor_of(QS_FLOAT, 0, 1, &(float){(float)value}));
}

int qs_build_ints(struct qs_keras_builder *b, const int64_t *values, size_t count)
{
    return qs_build_constant(b, qs_tensor_of(QS_INT64, 1, count, values));
}

json_t *qs_json_ints(const int64_t *values, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_integer(values[i]));
    return list;
}

static bool is_shape(const struct qs_node *node)
{
    return node->op == &qs_op_shape;
}

/* The node's output for one probe: computed if its inputs are known, and otherwise only its shape.
 */
static struct qs_tensor *try_node(struct qs_keras_builder *b, const struct qs_node *node, int probe,
                                  bool known)
{
    g_autofree const struct qs_tensor **in = g_new0(const struct qs_tensor *, node->input_count);
    struct qs_tensor header = {};
    struct qs_tensor *out = &header;

    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != QS_NONE)
            in[i] = qs_build_value(b, node->inputs[i])->probes[probe];
    if (known || is_shape(node))
        return qs_node_evaluate(node, in, &out, b->err) < 0 ? nullptr : out;
    if (node->op->infer(&(struct qs_call){.node = node, .in = in, .out = &out}, b->err) < 0)
        return nullptr;
    return new_probe(header.dtype, &header.shape, b->err);
}

/* The layer's own name goes to its first node that does more than rearrange. */
static char *node_name(struct qs_keras_builder *b, const char *op)
{
    static const char *const rearranging[] = {"Cast",      "Reshape",   "Shape",
                                              "Transpose", "Unsqueeze", nullptr};
    bool only_rearranges = g_strv_contains(rearranging, op);
    g_autofree char *lower = g_ascii_strdown(op, -1);

    if (!only_rearranges && b->part)
        return g_strconcat(b->layer, "/", g_steal_pointer(&b->part), nullptr);
    if (only_rearranges || b->named)
        return g_strconcat(b->layer, "/", lower, nullptr);
    b->named = true;
    return g_strdup(b->layer);
}

/* Moves the attributes out of `node`. */
static int keep_node(struct qs_keras_builder *b, struct qs_node *node, bool known)
{
    g_autofree char *name = node_name(b, node->op->name);
    g_autofree char *value_name = g_strconcat(name, ":0", nullptr);
    struct qs_keras_value value = {.known = known || is_shape(node)};

    value.probes[0] = try_node(b, node, 0, known);
    value.probes[1] = value.probes[0] ? try_node(b, node, 1, known) : nullptr;
    for (size_t i = 0; i < node->input_count && value.probes[0] && !is_shape(node); i++)
        value.narrow |= value.probes[0]->dtype == QS_INT64 && node->inputs[i] != QS_NONE &&
                        qs_build_value(b, node->inputs[i])->narrow;
    int output = add_value(b, value_name, value, nullptr);
    if (output == QS_NONE)
        return QS_NONE;
    /* Which type such a result has depends on the release and the backend. */
    if (value.narrow &&
        qs_keras_is_among(node->op->name, "Add|Mul|Pow|ReduceMean|ReduceProd|ReduceSum|Sub"))
        return qs_build_fail(b, "its arithmetic on narrow integers may wrap around, which is not "
                                "supported; cast them to int32 or float32 first");
    struct qs_node *kept =
        qs_graph_add_node(b->graph, name, node->op, node->inputs, node->input_count, &output, 1);
    kept->attrs = g_steal_pointer(&node->attrs);
    kept->attr_count = node->attr_count;
    node->attr_count = 0;
    return output;
}

static int add_node(struct qs_keras_builder *b, struct qs_node *node)
{
    bool constant = true;
    bool known = true;

    if (node->input_count < node->op->min_inputs || node->input_count > node->op->max_inputs)
        return qs_build_fail(b, "it cannot take %zu inputs", node->input_count);
    for (size_t i = 0; i < node->input_count; i++) {
        int input = node->inputs[i];

        if (input == QS_NONE && (i < node->op->min_inputs || node->op->max_inputs == SIZE_MAX))
            return qs_build_fail(b, "an input is missing");
        constant = constant && (input == QS_NONE || qs_graph_constant(b->graph, input));
        known = known && (input == QS_NONE || qs_build_value(b, input)->known);
    }
    return constant ? qs_build_constant(b, try_node(b, node, 0, true)) : keep_node(b, node, known);
}

static void set_attributes(struct qs_keras_builder *b, struct qs_node *node, json_t *attributes)
{
    const char *name;
    json_t *json;

    json_object_foreach (attributes, name, json) {
        struct qs_tensor *tensor = nullptr;

        if (json_is_string(json))
            qs_attr_set_text(node, name, json_string_value(json));
        else if (!b->failed && (tensor = qs_json_to_tensor(json, b->err)))
            qs_attr_set_tensor(node, name, tensor);
        else
            b->failed = true;
    }
}

int qs_build_node(struct qs_keras_builder *b, const char *op, const int *inputs, size_t count,
                  json_t *attributes)
{
    g_autofree int *copy = g_memdup2(inputs, count * sizeof *inputs);
    struct qs_node node = {.name = "",
                           .op = qs_op_find(op),
                           .inputs = copy,
                           .input_count = count,
                           .outputs = &(int){},
                           .output_count = 1};
    int output = QS_NONE;

    while (node.input_count > 0 && copy[node.input_count - 1] == QS_NONE)
        node.input_count--;
    if (!node.op)
        qs_build_fail(b, "it needs the op %s, which is not supported", op);
    set_attributes(b, &node, attributes);
    if (qs_build_step(b))
        output = add_node(b, &node);
    while (node.attr_count)
        qs_attr_remove(&node, node.attrs[0].name);
    g_free(node.attrs);
    json_decref(attributes);
    return output;
}

int qs_build_map(struct qs_keras_builder *b, const char *op, const int *inputs, size_t count,
                 json_t *attributes)
{
    int y = qs_build_node(b, op, inputs, count, attributes);

    return b->failed ? QS_NONE : qs_build_arranged(b, y, qs_build_value(b, inputs[0])->arrangement);
}
