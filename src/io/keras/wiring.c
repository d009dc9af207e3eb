/* How the layers of Sequential and Functional models are joined, in Keras 2 and 3. */
#include <string.h>

#include "io/keras/layer.h"

struct scope {
    struct qs_keras_builder *b;
    json_t *results; /* by layer name: for each call so far, the list of its outputs */
    json_t *layers;  /* by name */
    bool waiting;    /* resolve met a tensor that is not computed yet */
};

static bool is_sequential(const json_t *model)
{
    return strcmp(qs_keras_class(model), "Sequential") == 0;
}

static bool is_input_layer(const json_t *layer)
{
    return strcmp(qs_keras_class(layer), "InputLayer") == 0;
}

/* [layer, call, output], perhaps followed by keyword arguments. */
static bool is_reference(const json_t *json)
{
    return json_is_string(json_array_get(json, 0)) && json_is_integer(json_array_get(json, 1)) &&
           json_array_size(json) >= 3;
}

/* A nested model counts its own definition as call 0, except in the arguments of Keras 3 and where
 * it is a Sequential of Keras 3 or one that was defined without an input. */
static bool counts_from_one(const struct scope *scope, const json_t *layer, bool is_history)
{
    const json_t *first = json_array_get(qs_keras_sublayers(layer), 0);

    if (!first || is_history)
        return false;
    if (!is_sequential(layer))
        return true;
    return scope->b->major < 3 &&
           (is_input_layer(first) || qs_keras_sublayers(first) ||
            json_object_get(json_object_get(first, "config"), "batch_input_shape"));
}

static json_t *look_up(struct scope *scope, const json_t *reference, bool is_history)
{
    const char *name = json_string_value(json_array_get(reference, 0));
    const json_t *layer = json_object_get(scope->layers, name);
    size_t call = (size_t)json_integer_value(json_array_get(reference, 1));
    size_t output = (size_t)json_integer_value(json_array_get(reference, 2));

    /* Releases differ in where they start to count, which matters only if there is a choice. */
    if (json_array_size(json_object_get(layer, "inbound_nodes")) <= 1)
        call = 0;
    else if (counts_from_one(scope, layer, is_history))
        call--;
    json_t *tensor =
        json_array_get(json_array_get(json_object_get(scope->results, name), call), output);
    scope->waiting = scope->waiting || !tensor;
    return tensor ? json_incref(tensor) : json_null();
}

static json_t *resolve(struct scope *scope, const json_t *json);

static json_t *resolve_object(struct scope *scope, const json_t *json)
{
    const json_t *config = json_object_get(json, "config");
    const json_t *history = json_object_get(config, "keras_history");
    const char *class = qs_keras_class(json);
    const char *key;
    json_t *member;

    if (is_reference(history))
        return look_up(scope, history, true);
    if (strcmp(class, "__ellipsis__") == 0)
        return json_string("...");
    if (strcmp(class, "__slice__") == 0)
        return resolve(scope, config);
    if (g_str_has_prefix(class, "__"))
        return resolve(scope,
                       config ? json_object_get(config, "value") : json_object_get(json, "items"));
    json_t *result = json_object();
    /* Only look_up may make a tensor. */
    json_object_foreach ((json_t *)json, key, member)
        json_object_set_new(result, strcmp(key, "tensor") == 0 ? "input" : key,
                            resolve(scope, member));
    return result;
}

/* A copy with tensors in place of references, and without Keras's wrappers. */
static json_t *resolve(struct scope *scope, const json_t *json)
{
    if (json_is_object(json))
        return resolve_object(scope, json);
    if (!json_is_array(json))
        return json ? json_incref((json_t *)json) : json_null();
    if (is_reference(json) &&
        strcmp(json_string_value(json_array_get(json, 0)), "_CONSTANT_VALUE") == 0)
        return resolve(scope, json_array_get(json, 2));
    if (is_reference(json))
        return look_up(scope, json, false);
    json_t *list = json_array();
    for (size_t i = 0; i < json_array_size(json); i++)
        json_array_append_new(list, resolve(scope, json_array_get(json, i)));
    return list;
}

/* Keras 2 stores only the first argument by position, and the others with each of its tensors. */
static json_t *resolve_old_call(struct scope *scope, const json_t *layer, const json_t *node)
{
    json_t *constants = json_object_get(json_object_get(layer, "config"), "constants");
    const json_t *entry = is_reference(node) ? node : json_array_get(node, 0);
    json_t *first = resolve(scope, node);
    json_t *args = first;
    const char *place;
    json_t *constant;

    if (strcmp(qs_keras_class(layer), "TensorFlowOpLayer") != 0 || !json_is_array(first))
        args = json_array_size(first) == 1 ? first : json_pack("[o]", first);
    json_object_foreach (constants, place, constant)
        json_array_insert_new(args, g_ascii_strtoull(place, nullptr, 10), resolve(scope, constant));
    return json_pack("{so so}", "args", args, "kwargs", resolve(scope, json_array_get(entry, 3)));
}

/* Makes the layer's next calls, as far as their inputs are there. Gives how many it made. */
static size_t advance(struct scope *scope, const json_t *layer)
{
    const json_t *nodes = json_object_get(layer, "inbound_nodes");
    json_t *done = json_object_get(scope->results, qs_keras_name(layer));
    size_t before = json_array_size(done);

    while (json_array_size(done) < json_array_size(nodes) && qs_build_step(scope->b)) {
        const json_t *node = json_array_get(nodes, json_array_size(done));

        scope->waiting = false;
        json_auto_t *call = json_object_get(node, "args") ? resolve(scope, node)
                                                          : resolve_old_call(scope, layer, node);
        if (scope->waiting)
            break;
        json_array_append_new(done, qs_keras_apply(scope->b, layer, json_object_get(call, "args"),
                                                   json_object_get(call, "kwargs")));
    }
    return json_array_size(done) - before;
}

/* The references among a model's `input_layers` or `output_layers`, in the order of Keras. */
static void gather_references(json_t *json, json_t *references)
{
    g_autoptr(GList) keys = qs_keras_sorted_keys(json);

    if (is_reference(json)) {
        json_array_append(references, json);
        return;
    }
    for (size_t i = 0; i < json_array_size(json); i++)
        gather_references(json_array_get(json, i), references);
    for (const GList *item = keys; item; item = item->next)
        gather_references(json_object_get(json, item->data), references);
}

static json_t *ends_of(const json_t *model, const char *key)
{
    json_t *references = json_array();

    gather_references(json_object_get(json_object_get(model, "config"), key), references);
    return references;
}

static const char *end_name(const json_t *ends, size_t index)
{
    return json_string_value(json_array_get(json_array_get(ends, index), 0));
}

static json_t *layers_by_name(const json_t *model)
{
    const json_t *layers = qs_keras_sublayers(model);
    json_t *named = json_object();

    for (size_t i = 0; i < json_array_size(layers); i++)
        json_object_set(named, qs_keras_name(json_array_get(layers, i)), json_array_get(layers, i));
    return named;
}

static json_t *apply_functional(struct qs_keras_builder *b, const json_t *model,
                                const json_t *inputs)
{
    g_autoptr(GArray) tensors = g_array_new(false, false, sizeof(int));
    json_auto_t *input_ends = ends_of(model, "input_layers");
    json_auto_t *output_ends = ends_of(model, "output_layers");
    json_auto_t *layers = layers_by_name(model);
    json_auto_t *results = json_object();
    struct scope scope = {b, results, layers, false};
    const char *name;
    json_t *layer;

    qs_keras_flatten(inputs, tensors);
    if (tensors->len != json_array_size(input_ends))
        qs_build_fail(b, "the model '%s' takes %zu inputs, but is given %u", qs_keras_name(model),
                      json_array_size(input_ends), tensors->len);
    json_object_foreach (layers, name, layer)
        json_object_set_new(results, name, json_array());
    for (size_t i = 0; !b->failed && i < tensors->len; i++)
        json_object_set_new(results, end_name(input_ends, i),
                            json_pack("[[o]]", qs_keras_tensor(g_array_index(tensors, int, i))));
    /* A shared layer's later calls may need layers that are listed after it. */
    for (size_t made = 1; made > 0 && !b->failed;) {
        made = 0;
        json_object_foreach (layers, name, layer)
            made += advance(&scope, layer);
    }
    scope.waiting = false;
    json_t *outputs = resolve(&scope, output_ends);
    if (scope.waiting || json_array_size(outputs) == 0)
        qs_build_fail(b, "the layers of '%s' do not lead from its inputs to its outputs",
                      qs_keras_name(model));
    return outputs;
}

static json_t *apply_sequential(struct qs_keras_builder *b, const json_t *model,
                                const json_t *inputs)
{
    const json_t *layers = qs_keras_sublayers(model);
    json_t *tensors =
        json_is_array(inputs) ? json_incref((json_t *)inputs) : json_pack("[O*]", inputs);

    for (size_t i = 0; i < json_array_size(layers) && !b->failed; i++) {
        const json_t *layer = json_array_get(layers, i);

        if (!is_input_layer(layer)) {
            json_auto_t *args = json_array_size(tensors) == 1 ? tensors : json_pack("[o]", tensors);

            tensors = qs_keras_apply(b, layer, args, nullptr);
        }
    }
    return tensors;
}

json_t *qs_keras_apply_model(struct qs_keras_builder *b, const json_t *model, const json_t *inputs)
{
    return (is_sequential(model) ? apply_sequential : apply_functional)(b, model, inputs);
}

static bool has_channels_first(const json_t *model)
{
    const json_t *layers = qs_keras_sublayers(model);

    for (size_t i = 0; i < json_array_size(layers); i++)
        if (has_channels_first(json_array_get(layers, i)))
            return true;
    return strcmp(qs_json_get_text(json_object_get(model, "config"), "data_format", ""),
                  "channels_first") == 0;
}

static const json_t *declared_shape(const json_t *layer)
{
    const json_t *config = json_object_get(layer, "config");
    const json_t *shape = json_object_get(config, "batch_shape");

    if (!json_is_array(shape))
        shape = json_object_get(config, "batch_input_shape");
    return json_is_object(shape) ? json_object_get(shape, "items") : shape;
}

static json_t *add_input(struct qs_keras_builder *b, const json_t *model, const char *name,
                         const json_t *layer, const json_t *dims)
{
    const char *type = qs_json_get_text(json_object_get(layer, "config"), "dtype", "float32");
    int element = qs_element_named(type);
    struct qs_shape shape = {};
    struct qs_error problem;

    if (json_array_size(dims) == 0)
        qs_build_fail(b,
                      "the file does not give the shape of the input '%s'; start the model with "
                      "keras.Input and save it again",
                      name);
    else if (qs_json_to_shape(dims, &shape, &problem) < 0)
        qs_build_fail(b, "input '%s': %s", name, problem.message);
    else if (element < 0)
        qs_build_fail(b, "the input '%s' is of type %s, which is not supported", name, type);
    int x = qs_build_input(b, name, (enum qs_element)MAX(element, 0), &shape);
    /* Images are moved at once, so that rescaling and padding come after the one transpose. */
    b->layer = name;
    if (shape.rank == 4 && !has_channels_first(model))
        x = qs_build_moved(b, x);
    b->layer = "model";
    return qs_keras_tensor(x);
}

static json_t *sequential_inputs(struct qs_keras_builder *b, const json_t *model)
{
    const json_t *built = json_object_get(json_object_get(model, "config"), "build_input_shape");
    const json_t *first = model;

    while (qs_keras_sublayers(first))
        first = json_array_get(qs_keras_sublayers(first), 0);
    g_autofree char *name =
        g_strconcat(qs_keras_name(first), is_input_layer(first) ? "" : "_input", nullptr);
    return json_pack("[o]", add_input(b, model, name, first,
                                      declared_shape(first) ? declared_shape(first) : built));
}

static json_t *functional_inputs(struct qs_keras_builder *b, const json_t *model)
{
    json_auto_t *ends = ends_of(model, "input_layers");
    json_auto_t *layers = layers_by_name(model);
    json_t *inputs = json_array();

    for (size_t i = 0; i < json_array_size(ends) && !b->failed; i++) {
        const json_t *layer = json_object_get(layers, end_name(ends, i));

        json_array_append_new(inputs,
                              add_input(b, model, end_name(ends, i), layer, declared_shape(layer)));
    }
    return inputs;
}

void qs_keras_build(struct qs_keras_builder *b, const json_t *model)
{
    const json_t *layers = qs_keras_sublayers(model);
    const char *last = qs_keras_name(json_array_get(layers, json_array_size(layers) - 1));
    json_auto_t *ends = ends_of(model, "output_layers");
    json_auto_t *inputs = (is_sequential(model) ? sequential_inputs : functional_inputs)(b, model);
    json_auto_t *outputs = qs_keras_apply_model(b, model, inputs);

    for (size_t i = 0; i < json_array_size(outputs) && !b->failed; i++) {
        int x = qs_keras_as_tensor(json_array_get(outputs, i));

        b->layer = end_name(ends, i) ? end_name(ends, i) : last;
        if (x == QS_NONE)
            qs_build_fail(b, "the output '%s' is not a tensor", b->layer);
        qs_build_output(b, b->layer, x);
    }
    b->layer = "model";
}
