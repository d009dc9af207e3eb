/* Which datasets belong to which layer. Their names are no guide: Keras matches by position in .h5
 * files, and by class and count in .keras files. */
#include <string.h>

#include "io/keras/layer.h"

constexpr int MAX_WEIGHTS = 100000;

static json_t *new_weights(json_t *layer)
{
    json_object_set_new(layer, "weights", json_array());
    return json_object_get(layer, "weights");
}

/* The layers that hold this one's weights; a new list, or nullptr if it holds them itself. */
static json_t *holders(const json_t *layer)
{
    if (qs_keras_wrapped(layer))
        return json_pack("[O]", qs_keras_wrapped(layer));
    return json_incref(qs_keras_sublayers(layer));
}

/* Each entry stands for one weight, and is the list that its path belongs in. */
struct slots {
    json_t *trained, *fixed, *all;
};

static void add_slots(json_t *list, json_t *all, json_t *weights, int count)
{
    for (int i = 0; i < count; i++) {
        json_array_append(list, weights);
        json_array_append(all, weights);
    }
}

static void leaf_slots(json_t *layer, const struct slots *slots)
{
    const struct qs_keras_type *type = qs_keras_find_type(layer);
    const json_t *config = json_object_get(layer, "config");
    const json_t *given_mean = json_object_get(config, "mean");
    json_t *weights = new_weights(layer);
    int trained = type->trained;

    for (int i = 0; i < QS_MAX_OPTIONAL && type->optional[i]; i++) {
        const json_t *option = json_object_get(config, type->optional[i]);

        trained += !json_is_false(option) && !json_is_null(option);
    }
    add_slots(slots->trained, slots->all, weights, trained);
    if (!given_mean || json_is_null(given_mean))
        add_slots(slots->fixed, slots->all, weights, type->fixed);
}

/* Appends to `slots` as Keras lists trainable and other weights. */
static void find_slots(json_t *layer, int major, const struct slots *slots)
{
    json_auto_t *inner = holders(layer);
    json_auto_t *trained = json_array();
    json_auto_t *fixed = json_array();
    json_auto_t *all = json_array();
    bool frozen = json_is_false(json_object_get(json_object_get(layer, "config"), "trainable"));

    if (!inner)
        leaf_slots(layer, &(struct slots){trained, fixed, all});
    for (size_t i = 0; i < json_array_size(inner); i++)
        find_slots(json_array_get(inner, i), major, &(struct slots){trained, fixed, all});
    json_array_extend(slots->all, all);
    if (frozen && major >= 3) {
        json_array_extend(slots->fixed, all);
    } else {
        json_array_extend(frozen ? slots->fixed : slots->trained, trained);
        json_array_extend(slots->fixed, fixed);
    }
}

static int append_names(struct qs_h5_reader *reader, const char *group, const char *attribute,
                        json_t *paths, struct qs_error *err)
{
    g_auto(GStrv) names = qs_h5_read_strings(reader, group, attribute, err);

    for (char **name = names; name && *name; name++) {
        g_autofree char *path = g_strconcat(group, "/", *name, nullptr);

        json_array_append_new(paths, json_string_nocheck(path));
    }
    return names ? 0 : -1;
}

/* A long list is stored in numbered pieces. */
static int read_paths(struct qs_h5_reader *reader, const json_t *layer, json_t *paths,
                      struct qs_error *err)
{
    g_autofree char *group = g_strconcat("model_weights/", qs_keras_name(layer), nullptr);
    struct qs_h5_info info;

    if (qs_h5_describe(reader, group, "weight_names", &info, err) < 0)
        return -1;
    if (info.kind != QS_H5_MISSING)
        return append_names(reader, group, "weight_names", paths, err);
    for (int piece = 0; json_array_size(paths) < MAX_WEIGHTS; piece++) {
        g_autofree char *attribute = g_strdup_printf("weight_names%d", piece);

        if (!qs_h5_has(reader, group, attribute))
            break;
        if (append_names(reader, group, attribute, paths, err) < 0)
            return -1;
    }
    return 0;
}

static int assign_by_position(struct qs_h5_reader *reader, json_t *layer, int major,
                              struct qs_error *err)
{
    json_auto_t *inner = holders(layer);
    json_auto_t *order = json_array();
    json_auto_t *fixed = json_array();
    json_auto_t *all = json_array();
    json_auto_t *paths = json_array();

    find_slots(layer, major, &(struct slots){order, fixed, all});
    json_array_extend(order, fixed);
    /* An op may share its name with a layer, and has no group of its own. */
    if (json_array_size(order) == 0)
        return 0;
    if (read_paths(reader, layer, paths, err) < 0)
        return -1;
    if (!inner)
        return json_object_set(layer, "weights", paths);
    if (json_array_size(paths) != json_array_size(order))
        return qs_error_set(err, "'%s' has %zu weights in the file, but its layers need %zu",
                            qs_keras_name(layer), json_array_size(paths), json_array_size(order));
    for (size_t i = 0; i < json_array_size(order); i++)
        json_array_append(json_array_get(order, i), json_array_get(paths, i));
    return 0;
}

int qs_keras_weights_hdf5(struct qs_h5_reader *reader, json_t *model, int major,
                          struct qs_error *err)
{
    const json_t *layers = qs_keras_sublayers(model);

    for (size_t i = 0; i < json_array_size(layers); i++)
        if (assign_by_position(reader, json_array_get(layers, i), major, err) < 0)
            return -1;
    return 0;
}

struct archive {
    json_t *datasets; /* the real path of each, by its path in today's spelling */
    json_t *seen;     /* the weights of each layer so far, by name */
};

static void append_variables(const struct archive *archive, const char *group, json_t *weights)
{
    for (size_t i = 0;; i++) {
        g_autofree char *path = g_strdup_printf("%svars/%zu", group, i);

        if (json_array_append(weights, json_object_get(archive->datasets, path)) < 0)
            break;
    }
}

static void assign_variables(const struct archive *archive, json_t *layer, const char *group)
{
    static const char *const parts[] = {"", "query_dense/", "key_dense/", "value_dense/",
                                        "output_dense/"};
    json_t *earlier = json_object_get(archive->seen, qs_keras_name(layer));
    json_t *weights = new_weights(layer);
    const struct qs_keras_type *type = qs_keras_find_type(layer);

    /* Layers without weights may still store a random seed. */
    if (!type->trained && !type->optional[0] && !type->fixed)
        return;
    for (size_t i = 0; i < G_N_ELEMENTS(parts); i++) {
        g_autofree char *part = g_strconcat(group, parts[i], nullptr);

        append_variables(archive, part, weights);
    }
    /* A layer that two nested models share is stored once. */
    if (json_array_size(weights) == 0)
        json_array_extend(weights, earlier);
    json_object_set(archive->seen, qs_keras_name(layer), weights);
}

static void assign_by_class(const struct archive *archive, json_t *layer, const char *group)
{
    const json_t *layers = qs_keras_sublayers(layer);
    json_auto_t *counts = json_object();

    if (qs_keras_wrapped(layer)) {
        g_autofree char *inner = g_strconcat(group, "layer/", nullptr);

        assign_by_class(archive, qs_keras_wrapped(layer), inner);
    } else if (!layers) {
        assign_variables(archive, layer, group);
    }
    for (size_t i = 0; i < json_array_size(layers); i++) {
        g_autofree char *class = qs_keras_snake_case(qs_keras_class(json_array_get(layers, i)));
        int count = (int)json_integer_value(json_object_get(counts, class));
        g_autofree char *inner = count ? g_strdup_printf("%slayers/%s_%d/", group, class, count)
                                       : g_strdup_printf("%slayers/%s/", group, class);

        json_object_set_new(counts, class, json_integer(count + 1));
        assign_by_class(archive, json_array_get(layers, i), inner);
    }
}

int qs_keras_weights_zip(struct qs_h5_reader *reader, json_t *model, struct qs_error *err)
{
    g_auto(GStrv) paths = qs_h5_list(reader, err);
    json_auto_t *datasets = json_object();
    json_auto_t *seen = json_object();

    if (!paths)
        return -1;
    /* Earlier releases wrote other group names, and on Windows backslashes. */
    for (char **path = paths; *path; path++) {
        g_autoptr(GString) usual = g_string_new(*path);

        g_string_replace(usual, "\\", "/", 0);
        g_string_replace(usual, "_layer_checkpoint_dependencies", "layers", 0);
        g_string_replace(usual, "/_", "/", 0);
        json_object_set_new(datasets, usual->str, json_string_nocheck(*path));
    }
    assign_by_class(&(struct archive){datasets, seen}, model, "");
    return 0;
}
