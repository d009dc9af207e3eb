#include "io/onnx/builder.h"

#include <string.h>

#include "base/memory.h"
#include "io/atomic.h"
#include "io/onnx/metadata.h"

/* A message that the builder owns, as a copy of the given one. */
#define KEEP(builder, message) qs_builder_keep(builder, g_memdup2(&(message), sizeof(message)))

struct qs_builder *qs_builder_new(int opset)
{
    struct qs_builder builder = {
        .opset = opset,
        .blocks = g_ptr_array_new_with_free_func(g_free),
        .graphs = g_ptr_array_new_with_free_func((GDestroyNotify)qs_graph_free),
        .value_names = g_hash_table_new(g_str_hash, g_str_equal),
        .node_names = g_hash_table_new(g_str_hash, g_str_equal),
        .nodes = g_ptr_array_new(),
        .initializers = g_ptr_array_new(),
        .inputs = g_ptr_array_new(),
        .outputs = g_ptr_array_new(),
    };

    return g_memdup2(&builder, sizeof builder);
}

void qs_builder_free(struct qs_builder *builder)
{
    if (!builder)
        return;
    g_hash_table_destroy(builder->value_names);
    g_hash_table_destroy(builder->node_names);
    g_ptr_array_unref(builder->nodes);
    g_ptr_array_unref(builder->initializers);
    g_ptr_array_unref(builder->inputs);
    g_ptr_array_unref(builder->outputs);
    g_ptr_array_unref(builder->blocks);
    g_ptr_array_unref(builder->graphs);
    g_free(builder);
}

void *qs_builder_keep(struct qs_builder *builder, void *block)
{
    g_ptr_array_add(builder->blocks, block);
    return block;
}

static char *reserve(struct qs_builder *builder, GHashTable *taken, const char *stem,
                     const char *suffix)
{
    char *name = g_strconcat(stem, suffix, nullptr);

    for (unsigned number = g_hash_table_size(taken); g_hash_table_contains(taken, name); number++) {
        g_free(name);
        name = g_strdup_printf("%s%s_%u", stem, suffix, number);
    }
    g_hash_table_add(taken, name);
    return qs_builder_keep(builder, name);
}

const char *qs_builder_name(struct qs_builder *builder, const char *stem, const char *suffix)
{
    return reserve(builder, builder->value_names, stem, suffix);
}

static QsOnnx__Tensor *new_tensor(struct qs_builder *builder, int onnx_type,
                                  const struct qs_shape *shape, const void *data)
{
    QsOnnx__Tensor tensor = QS_ONNX__TENSOR__INIT;
    struct qs_error ignored;
    const struct qs_element_info *type = qs_type_find(onnx_type, &ignored);
    size_t bits = type ? 8 * type->size : 4; /* int4 and uint4, unless it is a number format's */

    for (const struct qs_format *const *format = qs_formats; *format; format++)
        bits = (*format)->onnx_type == onnx_type ? (size_t)(*format)->bits : bits;
    tensor.n_dims = (size_t)shape->rank;
    tensor.dims = qs_builder_keep(builder, g_new(int64_t, QS_MAX_RANK));
    for (int axis = 0; axis < shape->rank; axis++)
        tensor.dims[axis] = (int64_t)shape->dim[axis];
    tensor.has_data_type = true;
    tensor.data_type = onnx_type;
    tensor.has_raw_data = true;
    tensor.raw_data =
        (ProtobufCBinaryData){qs_divide_up(qs_shape_count(shape) * bits, 8), (uint8_t *)data};
    return KEEP(builder, tensor);
}

void qs_builder_initializer(struct qs_builder *builder, const char *name, int onnx_type,
                            const struct qs_shape *shape, const void *data)
{
    QsOnnx__Tensor *tensor = new_tensor(builder, onnx_type, shape, data);

    tensor->name = (char *)name;
    g_ptr_array_add(builder->initializers, tensor);
}

const char *qs_builder_scalar(struct qs_builder *builder, const char *stem, const char *suffix,
                              float value)
{
    const char *name = qs_builder_name(builder, stem, suffix);

    qs_builder_initializer(builder, name, QS_ONNX_FLOAT, &(struct qs_shape){},
                           KEEP(builder, value));
    return name;
}

static char **keep_names(struct qs_builder *builder, const char *const *names, size_t *count)
{
    *count = g_strv_length((char **)names);
    return (char **)qs_builder_keep(builder,
                                    g_memdup2((const void *)names, *count * sizeof *names));
}

void qs_builder_node(struct qs_builder *builder, const char *name, const char *op_type,
                     const char *const *inputs, const char *const *outputs)
{
    QsOnnx__Node node = QS_ONNX__NODE__INIT;

    node.name = reserve(builder, builder->node_names, name, "");
    node.op_type = (char *)op_type;
    node.input = keep_names(builder, inputs, &node.n_input);
    node.output = keep_names(builder, outputs, &node.n_output);
    g_ptr_array_add(builder->nodes, KEEP(builder, node));
}

static QsOnnx__Node *last_node(const struct qs_builder *builder)
{
    return builder->nodes->pdata[builder->nodes->len - 1];
}

void qs_builder_rename_result(struct qs_builder *builder, const char *name)
{
    last_node(builder)->output[0] = (char *)name;
}

const char *qs_builder_step(struct qs_builder *builder, const char *stem, const char *op_type,
                            const char *first, const char *second)
{
    g_autofree char *suffix = g_strconcat(".", op_type, nullptr);
    const char *output = qs_builder_name(builder, stem, suffix);

    qs_builder_node(builder, output, op_type, (const char *[]){first, second, nullptr},
                    (const char *[]){output, nullptr});
    return output;
}

static QsOnnx__Attribute *new_attribute(struct qs_builder *builder, const char *name,
                                        enum qs_attribute_type type)
{
    QsOnnx__Node *node = last_node(builder);
    QsOnnx__Attribute **list = g_new(QsOnnx__Attribute *, node->n_attribute + 1);
    QsOnnx__Attribute attribute = QS_ONNX__ATTRIBUTE__INIT;

    attribute.name = (char *)name;
    attribute.has_type = true;
    attribute.type = (int32_t)type;
    attribute.has_f = type == QS_ATTRIBUTE_FLOAT;
    attribute.has_i = type == QS_ATTRIBUTE_INT;
    attribute.has_s = type == QS_ATTRIBUTE_STRING;
    for (size_t i = 0; i < node->n_attribute; i++)
        list[i] = node->attribute[i];
    node->attribute = (QsOnnx__Attribute **)qs_builder_keep(builder, (void *)list);
    list[node->n_attribute] = KEEP(builder, attribute);
    return list[node->n_attribute++];
}

void qs_builder_int(struct qs_builder *builder, const char *name, int64_t value)
{
    new_attribute(builder, name, QS_ATTRIBUTE_INT)->i = value;
}

const char *qs_builder_cast(struct qs_builder *builder, const char *input, int onnx_type)
{
    const char *output = qs_builder_step(builder, input, "Cast", input, nullptr);

    qs_builder_int(builder, "to", onnx_type);
    return output;
}

const char *qs_builder_integer(struct qs_builder *builder, const char *stem, int64_t value)
{
    const char *name = qs_builder_name(builder, stem, ".number");

    qs_builder_initializer(builder, name, QS_ONNX_INT64, &(struct qs_shape){},
                           KEEP(builder, value));
    return name;
}

/* A graph may hold a list of one as a number, or a whole float as an integer, but ONNX may not. */
static const char *const list_attributes[] = {
    "axes", "dilations", "kernel_shape", "output_padding", "output_shape",
    "pads", "perm",      "split",        "strides",        nullptr};
static const char *const float_attributes[] = {
    "alpha", "beta",  "bias",          "cubic_coeff_a", "epsilon", "extrapolation_value",
    "gamma", "lambd", "spatial_scale", nullptr};

void qs_builder_attribute(struct qs_builder *builder, const struct qs_attr *attr)
{
    const struct qs_tensor *tensor = attr->tensor;

    if (!tensor) {
        new_attribute(builder, attr->name, QS_ATTRIBUTE_STRING)->s =
            (ProtobufCBinaryData){strlen(attr->text), (uint8_t *)attr->text};
    } else if (strcmp(attr->name, "value") == 0) {
        new_attribute(builder, attr->name, QS_ATTRIBUTE_TENSOR)->t =
            new_tensor(builder, qs_type_of(tensor->dtype),
                       &(struct qs_shape){1, {qs_tensor_count(tensor)}}, tensor->data);
    } else if (g_strv_contains(list_attributes, attr->name)) {
        if (tensor->dtype == QS_INT64 && qs_tensor_count(tensor)) {
            QsOnnx__Attribute *list = new_attribute(builder, attr->name, QS_ATTRIBUTE_INTS);

            list->n_ints = qs_tensor_count(tensor);
            list->ints = tensor->data;
        }
    } else if (qs_tensor_count(tensor) == 1 && g_strv_contains(float_attributes, attr->name)) {
        new_attribute(builder, attr->name, QS_ATTRIBUTE_FLOAT)->f = (float)qs_tensor_get(tensor, 0);
    } else if (qs_tensor_count(tensor) == 1 && tensor->dtype == QS_INT64) {
        qs_builder_int(builder, attr->name, *(const int64_t *)tensor->data);
    }
}

void qs_builder_port(struct qs_builder *builder, bool is_input, const char *name,
                     const struct qs_port *port)
{
    QsOnnx__Shape shape = QS_ONNX__SHAPE__INIT;
    QsOnnx__TensorType tensor = QS_ONNX__TENSOR_TYPE__INIT;
    QsOnnx__Type type = QS_ONNX__TYPE__INIT;
    QsOnnx__ValueInfo info = QS_ONNX__VALUE_INFO__INIT;

    shape.dim = (QsOnnx__Dimension **)qs_builder_keep(
        builder, (void *)g_new(QsOnnx__Dimension *, QS_MAX_RANK));
    for (int axis = 0; axis < port->shape.rank; axis++) {
        QsOnnx__Dimension dim = QS_ONNX__DIMENSION__INIT;

        dim.has_dim_value = port->shape.dim[axis] != QS_DYNAMIC;
        dim.dim_value = (int64_t)port->shape.dim[axis];
        if (!dim.has_dim_value && port->dim_names[axis])
            dim.dim_param = port->dim_names[axis];
        shape.dim[shape.n_dim++] = KEEP(builder, dim);
    }
    tensor.has_elem_type = true;
    tensor.elem_type = port->onnx_type;
    tensor.shape = KEEP(builder, shape);
    type.tensor_type = KEEP(builder, tensor);
    info.name = (char *)name;
    info.type = KEEP(builder, type);
    g_ptr_array_add(is_input ? builder->inputs : builder->outputs, KEEP(builder, info));
}

/* Runtimes refuse a newer version of the format than they know, so it is the oldest that will do.
 */
static int ir_version(int opset)
{
    static const int first_opsets[] = {[6] = 11,  [7] = 12,  [8] = 15,  [9] = 19, [10] = 21,
                                       [11] = 23, [12] = 24, [13] = 25, [14] = 28};
    int version = 5;

    while (version + 1 < (int)G_N_ELEMENTS(first_opsets) && first_opsets[version + 1] <= opset)
        version++;
    return version;
}

int qs_builder_save(struct qs_builder *builder, const struct qs_graph *source, const char *path,
                    size_t *size, struct qs_error *err)
{
    QsOnnx__Model model = QS_ONNX__MODEL__INIT;
    QsOnnx__Graph graph = QS_ONNX__GRAPH__INIT;
    QsOnnx__Opset opset = QS_ONNX__OPSET__INIT;

    graph.name = *source->name ? source->name : (char *)"model";
    graph.node = (QsOnnx__Node **)builder->nodes->pdata;
    graph.n_node = builder->nodes->len;
    graph.initializer = (QsOnnx__Tensor **)builder->initializers->pdata;
    graph.n_initializer = builder->initializers->len;
    graph.input = (QsOnnx__ValueInfo **)builder->inputs->pdata;
    graph.n_input = builder->inputs->len;
    graph.output = (QsOnnx__ValueInfo **)builder->outputs->pdata;
    graph.n_output = builder->outputs->len;
    opset.has_version = true;
    opset.version = builder->opset;
    model.has_ir_version = true;
    model.ir_version = ir_version(builder->opset);
    model.producer_name = "quantscope";
    model.graph = &graph;
    model.opset_import = (QsOnnx__Opset *[]){&opset};
    model.n_opset_import = 1;
    qs_onnx_metadata_write(builder, source->metadata, &model);

    *size = qs_onnx__model__get_packed_size(&model);
    if (*size > INT32_MAX)
        return qs_error_set(err, "%s: the model is past ONNX's limit of 2 GiB in one file", path);
    g_autofree uint8_t *bytes = qs_alloc(*size, 1, err);
    return bytes ? qs_atomic_write(path, bytes, qs_onnx__model__pack(&model, bytes), err) : -1;
}
