/* The two containers of a Keras model. */
#include "io/keras/keras.h"

#include <string.h>

#include "io/file.h"
#include "io/keras/layer.h"

#define CONFIG "config.json"
#define METADATA "metadata.json"
#define WEIGHTS "model.weights.h5"
constexpr size_t MAX_WEIGHT_BYTES = (size_t)8 << 30;

struct saved {
    json_t *model;
    struct qs_h5_reader *weights;
    const char *version;
    bool zipped;
};

bool qs_keras_is_hdf5(struct qs_h5_reader *reader)
{
    return qs_h5_has(reader, "/", "model_config") || qs_h5_has(reader, "/", "keras_version") ||
           qs_h5_has(reader, "/", "layer_names") ||
           (qs_h5_has(reader, "layers", nullptr) && qs_h5_has(reader, "vars", nullptr));
}

bool qs_keras_is_zip(zip_t *zip)
{
    return zip_name_locate(zip, CONFIG, 0) >= 0;
}

static int find_weights(const struct saved *saved, int major, struct qs_error *err)
{
    if (major < 2)
        return qs_error_set(err,
                            "files of Keras %s are not supported; load the model in Keras 2 "
                            "and save it again",
                            saved->version);
    if (qs_keras_check_types(saved->model, err) < 0)
        return -1;
    return saved->zipped ? qs_keras_weights_zip(saved->weights, saved->model, err)
                         : qs_keras_weights_hdf5(saved->weights, saved->model, major, err);
}

static struct qs_graph *convert(const struct saved *saved, struct qs_error *err)
{
    const char *dot = strchr(saved->version, '.');
    int major = (int)MIN(g_ascii_strtoull(saved->version, nullptr, 10), 99);
    struct qs_graph *graph = nullptr;
    struct qs_keras_builder b;

    if (find_weights(saved, major, err) < 0)
        return nullptr;
    qs_builder_init(&b, qs_keras_name(saved->model), err);
    b.weights = saved->weights;
    b.major = major;
    b.tensorflow = g_str_has_suffix(saved->version, "-tf");
    b.minor = dot ? (int)MIN(g_ascii_strtoull(dot + 1, nullptr, 10), 99) : 0;
    qs_keras_build(&b, saved->model);
    if (!b.failed)
        graph = g_steal_pointer(&b.graph);
    qs_builder_clear(&b);
    return graph;
}

/* Some writers mark the file, and some only the group of weights. */
static char *read_mark(struct qs_h5_reader *reader, const char *name, const char *fallback)
{
    struct qs_error ignored;
    char *text = qs_h5_read_text(reader, "/", name, &ignored);

    if (!text)
        text = qs_h5_read_text(reader, "model_weights", name, &ignored);
    return text ? text : g_strdup(fallback);
}

struct qs_graph *qs_keras_read_hdf5(struct qs_h5_reader *reader, struct qs_error *err)
{
    g_autofree char *version = read_mark(reader, "keras_version", "2.4");
    g_autofree char *backend = read_mark(reader, "backend", "tensorflow");
    json_auto_t *model = nullptr;
    struct qs_h5_info info;

    if (qs_h5_describe(reader, "/", "model_config", &info, err) < 0)
        return nullptr;
    if (info.kind == QS_H5_MISSING)
        qs_error_set(err, "this Keras file holds only weights, and no graph; build the model in "
                          "Keras, call load_weights, and write it whole with model.save");
    else if (strcmp(backend, "theano") == 0)
        qs_error_set(err, "models of the Theano backend are not supported, as their kernels are "
                          "flipped; load the weights in Keras 2 on TensorFlow and save the model");
    else
        model = qs_h5_read_json(reader, "/", "model_config", err);
    return model ? convert(&(struct saved){model, reader, version, false}, err) : nullptr;
}

static json_t *load_json(zip_t *zip, const char *name, struct qs_error *err)
{
    size_t size;
    g_autofree char *text = qs_zip_load(zip, name, QS_MAX_TEXT, &size, err);
    json_t *json = text ? qs_json_parse(text, err) : nullptr;

    if (text && !json)
        qs_error_prefix(err, "%s", name);
    return json;
}

static struct qs_h5_reader *open_weights(zip_t *zip, struct qs_error *err)
{
    size_t size = 0;
    g_autofree char *image = qs_zip_load(zip, WEIGHTS, MAX_WEIGHT_BYTES, &size, err);

    return image ? qs_h5_open_image(image, size, err) : nullptr;
}

struct qs_graph *qs_keras_read_zip(zip_t *zip, struct qs_error *err)
{
    json_auto_t *model = load_json(zip, CONFIG, err);
    json_auto_t *metadata = model ? load_json(zip, METADATA, err) : nullptr;
    g_autoptr(qs_h5_reader) weights = metadata ? open_weights(zip, err) : nullptr;
    const char *version = qs_json_get_text(metadata, "keras_version", "3");

    return weights ? convert(&(struct saved){model, weights, version, true}, err) : nullptr;
}
