#include "io/data/array.h"
#include "io/hdf5/format.h"
#include "quantscope/model.h"
#include "quantscope/op.h"

static void set_count(json_t *object, const char *key, size_t count)
{
    json_object_set_new(object, key, json_integer((json_int_t)count));
}

static int describe_model(json_t *json, const char *path, struct qs_error *err)
{
    g_autoptr(qs_graph) graph = qs_model_read(path, err);
    json_auto_t *ops = json_object();
    size_t parameters = 0;
    size_t layers = 0;

    if (!graph)
        return -1;
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct qs_op *op = graph->nodes[i].op;

        set_count(ops, op->name, (size_t)json_integer_value(json_object_get(ops, op->name)) + 1);
        layers += op->linear != nullptr;
    }
    for (size_t i = 0; i < graph->value_count; i++)
        if (graph->values[i].constant && graph->values[i].constant->dtype == QS_FLOAT)
            parameters += qs_tensor_count(graph->values[i].constant);
    json_object_set_new(json, "name", json_string(graph->name));
    json_object_set_new(json, "inputs", qs_ports_to_json(graph, graph->inputs, graph->input_count));
    json_object_set_new(json, "outputs",
                        qs_ports_to_json(graph, graph->outputs, graph->output_count));
    set_count(json, "nodes", graph->node_count);
    set_count(json, "layers", layers);
    set_count(json, "parameters", parameters);
    json_object_set(json, "ops", ops);
    return 0;
}

static int describe_images(json_t *json, const struct qs_collection *folder, struct qs_error *err)
{
    const struct qs_array *images = folder->arrays->pdata[0];
    const struct qs_array *labels = folder->arrays->len > 1 ? folder->arrays->pdata[1] : nullptr;
    g_autoptr(GHashTable) classes = g_hash_table_new(nullptr, nullptr);

    for (size_t i = 0; labels && i < labels->shape.dim[0]; i++) {
        int64_t label = 0;

        if (qs_array_read(labels, i, 1, &label, err) < 0)
            return -1;
        g_hash_table_add(classes, GINT_TO_POINTER(label));
    }
    set_count(json, "images", images->shape.dim[0]);
    set_count(json, "classes", g_hash_table_size(classes));
    json_object_set_new(
        json, "first_size",
        qs_json_from_shape(&(struct qs_shape){2, {images->shape.dim[2], images->shape.dim[3]}}));
    return 0;
}

static int describe_data(json_t *json, const char *path, struct qs_error *err)
{
    g_autoptr(qs_collection) collection =
        qs_collection_open(path, &(struct qs_image_request){.channels = 3}, err);
    json_auto_t *arrays = json_array();

    if (!collection)
        return -1;
    if (qs_collection_holds_images(collection))
        return describe_images(json, collection, err);
    for (size_t i = 0; i < collection->arrays->len; i++) {
        const struct qs_array *array = collection->arrays->pdata[i];

        if (!collection->choice || qs_array_is_under(array, collection->choice))
            json_array_append_new(arrays, json_pack("{so ss so}", "name", qs_json_text(array->name),
                                                    "type", qs_elements[array->element].name,
                                                    "shape", qs_json_from_shape(&array->shape)));
    }
    if (json_array_size(arrays) == 0)
        return qs_error_set(err, "%s: %s", path,
                            collection->refusals->len ? (char *)collection->refusals->pdata[0]
                                                      : "there are no arrays");
    json_object_set(json, "arrays", arrays);
    return 0;
}

json_t *qs_file_describe(const char *path, struct qs_error *err)
{
    enum qs_file_kind kind;

    if (qs_file_identify(path, &kind, err) < 0)
        return nullptr;
    bool is_data = kind == QS_FILE_ARRAYS || kind == QS_FILE_IMAGES;
    json_auto_t *json =
        json_pack("{so ss}", "path", qs_json_text(path), "kind", qs_file_kind_name(kind));
    if ((is_data ? describe_data : describe_model)(json, path, err) < 0)
        return nullptr;
    return json_incref(json);
}
