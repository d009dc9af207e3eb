/* What an ONNX file says about its model, as JSON and back. Applications depend on it: detectors
 * keep their class names there, and speech models their sample rates. */
#include "io/onnx/metadata.h"

#include "io/json.h"

/* Takes over the value, and leaves it out if it is empty. */
static void keep(json_t *object, const char *key, json_t *value)
{
    if (json_string_length(value) || json_object_size(value) || json_integer_value(value)) {
        g_autofree char *valid = g_utf8_make_valid(key, -1);

        json_object_set(object, valid, value);
    }
    json_decref(value);
}

static json_t *read_notes(const char *doc_string, QsOnnx__Entry *const *entries, size_t count)
{
    json_t *notes = json_object();
    json_t *properties = json_object();

    for (size_t i = 0; i < count; i++) {
        g_autofree char *key = g_utf8_make_valid(entries[i]->key, -1);

        json_object_set_new(properties, key, qs_json_text(entries[i]->value));
    }
    keep(notes, "doc_string", qs_json_text(doc_string));
    keep(notes, "metadata_props", properties);
    return notes;
}

static json_t *read_ports(QsOnnx__ValueInfo *const *infos, size_t count)
{
    json_t *ports = json_object();

    for (size_t i = 0; i < count; i++) {
        const QsOnnx__Type *type = infos[i]->type;
        const QsOnnx__Shape *shape = type && type->tensor_type ? type->tensor_type->shape : nullptr;
        json_t *notes =
            read_notes(infos[i]->doc_string, infos[i]->metadata_props, infos[i]->n_metadata_props);
        json_t *axes = json_object();

        for (size_t axis = 0; shape && axis < MIN(shape->n_dim, QS_MAX_RANK); axis++)
            keep(axes, (char[]){(char)('0' + axis), '\0'},
                 qs_json_text(shape->dim[axis]->denotation));
        keep(notes, "denotation", qs_json_text(type ? type->denotation : ""));
        keep(notes, "axes", axes);
        keep(ports, infos[i]->name, notes);
    }
    return ports;
}

json_t *qs_onnx_metadata_read(const QsOnnx__Model *model)
{
    const QsOnnx__Graph *graph = model->graph;
    json_t *metadata =
        read_notes(model->doc_string, model->metadata_props, model->n_metadata_props);
    json_t *of_graph =
        read_notes(graph->doc_string, graph->metadata_props, graph->n_metadata_props);

    keep(of_graph, "name", qs_json_text(graph->name));
    keep(metadata, "domain", qs_json_text(model->domain));
    keep(metadata, "model_version", json_integer(model->model_version));
    keep(metadata, "graph", of_graph);
    keep(metadata, "inputs", read_ports(graph->input, graph->n_input));
    keep(metadata, "outputs", read_ports(graph->output, graph->n_output));
    return metadata;
}

void qs_onnx_metadata_read_node(json_t *metadata, const char *name, const QsOnnx__Node *node)
{
    if (*node->doc_string && !json_object_get(metadata, "nodes"))
        json_object_set_new(metadata, "nodes", json_object());
    keep(json_object_get(metadata, "nodes"), name, read_notes(node->doc_string, nullptr, 0));
}

/* Leaves the field as it is unless the member is text. */
static void write_text(const json_t *notes, const char *key, char **field)
{
    *field = (char *)qs_json_get_text(notes, key, *field);
}

/* Gives the number of entries. */
static size_t write_properties(struct qs_builder *builder, const json_t *notes,
                               QsOnnx__Entry ***field)
{
    json_t *properties = json_object_get(notes, "metadata_props");
    QsOnnx__Entry *entries =
        qs_builder_keep(builder, g_new(QsOnnx__Entry, json_object_size(properties)));
    size_t count = 0;
    const char *key;
    json_t *value;

    *field = (QsOnnx__Entry **)qs_builder_keep(
        builder, (void *)g_new(QsOnnx__Entry *, json_object_size(properties)));
    json_object_foreach (properties, key, value) {
        qs_onnx__entry__init(&entries[count]);
        entries[count].key = (char *)key;
        write_text(properties, key, &entries[count].value);
        (*field)[count] = &entries[count];
        count++;
    }
    return count;
}

static void write_ports(struct qs_builder *builder, const json_t *ports,
                        QsOnnx__ValueInfo *const *infos, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        const json_t *notes = json_object_get(ports, infos[i]->name);
        QsOnnx__Shape *shape = infos[i]->type->tensor_type->shape;

        write_text(notes, "doc_string", &infos[i]->doc_string);
        write_text(notes, "denotation", &infos[i]->type->denotation);
        infos[i]->n_metadata_props = write_properties(builder, notes, &infos[i]->metadata_props);
        for (size_t axis = 0; axis < shape->n_dim; axis++)
            write_text(json_object_get(notes, "axes"), (char[]){(char)('0' + axis), '\0'},
                       &shape->dim[axis]->denotation);
    }
}

void qs_onnx_metadata_write(struct qs_builder *builder, const json_t *metadata,
                            QsOnnx__Model *model)
{
    const json_t *of_graph = json_object_get(metadata, "graph");
    QsOnnx__Graph *graph = model->graph;

    write_text(metadata, "doc_string", &model->doc_string);
    write_text(metadata, "domain", &model->domain);
    model->n_metadata_props = write_properties(builder, metadata, &model->metadata_props);
    model->model_version = json_integer_value(json_object_get(metadata, "model_version"));
    model->has_model_version = model->model_version != 0;
    write_text(of_graph, "name", &graph->name);
    write_text(of_graph, "doc_string", &graph->doc_string);
    graph->n_metadata_props = write_properties(builder, of_graph, &graph->metadata_props);
    write_ports(builder, json_object_get(metadata, "inputs"), graph->input, graph->n_input);
    write_ports(builder, json_object_get(metadata, "outputs"), graph->output, graph->n_output);
    for (size_t i = 0; i < graph->n_node; i++)
        write_text(json_object_get(json_object_get(metadata, "nodes"), graph->node[i]->name),
                   "doc_string", &graph->node[i]->doc_string);
}
