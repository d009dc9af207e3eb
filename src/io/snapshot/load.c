#include <string.h>

#include "base/memory.h"
#include "io/file.h"
#include "io/hdf5/format.h"
#include "io/snapshot/record.h"
#include "quantscope/rewrite.h"

constexpr size_t MAX_CHANNELS = (size_t)1 << 25; /* of all activations together */

struct load {
    struct qs_h5_reader *reader;
    struct qs_snapshot *snapshot;
    const json_t *state;
    GHashTable *loaded;
    struct qs_error *err;
};

/* Checked but not simplified again: a later release might fold more, and the layers would differ.
 */
static struct qs_graph *load_graph(const struct load *load, const char *path)
{
    g_autoptr(qs_graph) graph = qs_graph_load(load->reader, path, load->loaded, load->err);

    return graph && qs_graph_schedule(graph, load->err) == 0 ? g_steal_pointer(&graph) : nullptr;
}

static int load_quantizer(const struct load *load)
{
    const json_t *list = json_object_get(load->state, "input_shapes");
    g_autofree struct qs_shape *shapes = g_new0(struct qs_shape, json_array_size(list));
    g_autoptr(qs_graph) model = load_graph(load, QS_H5_GRAPH);

    if (!model)
        return -1;
    if (json_array_size(list) != model->input_count)
        return qs_error_set(load->err, "the input shapes are not those of the model");
    for (size_t i = 0; i < model->input_count; i++)
        if (qs_json_to_shape(json_array_get(list, i), &shapes[i], load->err) < 0 ||
            qs_shape_check(&shapes[i], load->err) < 0)
            return -1;
    load->snapshot->quantized = qs_quantized_new(g_steal_pointer(&model), shapes, load->err);
    if (!load->snapshot->quantized)
        return -1;
    if (!json_is_true(json_object_get(load->state, "balanced")))
        return 0;
    struct qs_graph *rescaled = load_graph(load, QS_H5_RESCALED);
    return rescaled ? qs_quantized_restore_graph(load->snapshot->quantized, rescaled, load->err)
                    : -1;
}

static enum qs_origin origin_named(const char *name)
{
    for (int origin = 0; origin < QS_ORIGIN_COUNT; origin++)
        if (strcmp(qs_origin_names[origin], name) == 0)
            return (enum qs_origin)origin;
    return QS_FROM_EDIT;
}

static int load_settings(struct qs_settings *settings, json_t *json, struct qs_error *err)
{
    const char *name;
    json_t *entry;

    json_object_foreach (json, name, entry) {
        enum qs_origin origin = origin_named(qs_json_get_text(entry, "origin", ""));
        int setting = qs_setting_find(name, err);

        /* A later release's setting that nobody changed can do no harm. */
        if (setting < 0 && origin == QS_FROM_DEFAULT)
            continue;
        if (setting < 0 || qs_settings_set(settings, (enum qs_setting)setting,
                                           json_object_get(entry, "value"), origin, err) < 0)
            return qs_error_prefix(err, "it may come from a newer quantscope");
    }
    return 0;
}

static int load_plan(const struct load *load)
{
    struct qs_quantized *quantized = load->snapshot->quantized;
    const json_t *layers = json_object_get(load->state, "layers");
    const json_t *tensors = json_object_get(load->state, "tensor_settings");
    g_autofree struct qs_plan *plan = qs_plan_new(quantized->layer_count);

    if (json_array_size(layers) != quantized->layer_count)
        return qs_error_set(load->err, "it lists %zu layers, but its model has %zu",
                            json_array_size(layers), quantized->layer_count);
    qs_record_from_json(qs_plan_fields, plan, load->state);
    plan->target = qs_target_find(qs_json_get_text(load->state, "target", ""), load->err);
    if (!plan->target)
        return qs_error_prefix(load->err, "it may come from a newer quantscope");
    for (size_t i = 0; i < quantized->layer_count; i++) {
        const json_t *layer = json_array_get(layers, i);

        if (strcmp(qs_json_get_text(layer, "name", ""), quantized->layers[i].name) != 0)
            return qs_error_set(load->err, "its layer %zu is not the model's '%s'", i,
                                quantized->layers[i].name);
        plan->layers[i].value[QS_OVERFLOW_FIX] = 0; /* format version 1 had no such thing */
        if (load_settings(&plan->layers[i], json_object_get(layer, "settings"), load->err) < 0)
            return -1;
    }
    for (size_t i = 0; i < json_array_size(tensors); i++) {
        const char *name = qs_json_get_text(json_array_get(tensors, i), "name", "");
        int value = qs_graph_find_value(quantized->model, name);

        if (value == QS_NONE)
            return qs_error_set(load->err, "its model has no tensor '%s'", name);
        if (load_settings(qs_plan_tensor(&plan, value),
                          json_object_get(json_array_get(tensors, i), "settings"), load->err) < 0)
            return -1;
    }
    return qs_quantized_set_plan(quantized, plan, load->err);
}

static int load_part(const struct load *load, const char *group, size_t index, const char *part,
                     enum qs_element element, size_t count, void *to)
{
    if (count == 0)
        return 0;
    return qs_h5_read_exactly(load->reader, qs_fit_path(group, index, part).text, element, count,
                              to, load->err);
}

static int load_trace(const struct load *load, const char *group, size_t index, struct qs_fit *fit)
{
    float rows[QS_MAX_TRACE][QS_TRACE_COLUMNS];

    if (load_part(load, group, index, "trace", QS_F32, fit->trace_count * QS_TRACE_COLUMNS, rows) <
        0)
        return -1;
    for (size_t i = 0; i < fit->trace_count; i++) {
        const float *row = rows[i];
        int32_t iteration = row[0] >= 0 && row[0] < (float)INT32_MAX ? (int32_t)row[0] : 0;

        fit->trace[i] = (struct qs_trace_point){iteration, row[1], row[2], row[3], row[4], {}};
        memcpy(fit->trace[i].soft, row + QS_TRACE_SCALARS, sizeof fit->trace[i].soft);
    }
    return 0;
}

static int load_fit(const struct load *load, const char *group, size_t index, const json_t *entry,
                    const struct qs_tensor *weight, struct qs_fit **to)
{
    size_t weights = weight ? qs_tensor_count(weight) : 0;
    struct qs_fit layout = {.symmetric = true};

    if (!json_is_object(json_object_get(entry, "fit")))
        return 0;
    qs_record_from_json(qs_fit_fields, &layout, json_object_get(entry, "fit"));
    size_t scales = qs_size_multiply(layout.scale_rows, layout.blocks);
    if (*to || layout.weight_count > weights || layout.row_count > weights || scales > weights ||
        layout.trace_count > QS_MAX_TRACE)
        return qs_error_set(load->err, "the fit of '%s' does not suit the model",
                            qs_json_get_text(entry, "name", ""));
    g_autofree int16_t *codes = qs_alloc(layout.weight_count, sizeof *codes, load->err);
    struct qs_fit *fit = *to = qs_fit_new(&layout, load->err);
    if (!fit || !codes ||
        load_part(load, group, index, "codes", QS_I16, fit->weight_count, codes) < 0 ||
        qs_fit_set_codes(fit, nullptr, codes, load->err) < 0 ||
        load_part(load, group, index, "steps", QS_F32, scales, fit->scales) < 0 ||
        load_part(load, group, index, "zero_points", QS_I16, scales, fit->zero_points) < 0 ||
        load_part(load, group, index, "bias", QS_F32, fit->row_count, fit->bias) < 0)
        return -1;
    for (size_t i = 0; i < scales; i++)
        fit->symmetric &= fit->zero_points[i] == 0;
    return load_trace(load, group, index, fit);
}

static int load_fits(const struct load *load)
{
    struct qs_quantized *q = load->snapshot->quantized;
    const json_t *tables = json_object_get(load->state, "tables");

    for (size_t i = 0; i < q->layer_count; i++) {
        const json_t *layer = json_array_get(json_object_get(load->state, "layers"), i);

        if (load_fit(load, "layers", i, layer, q->layers[i].weight, &q->layers[i].fit) < 0)
            return -1;
        q->layers[i].fresh = json_is_true(json_object_get(layer, "fresh"));
    }
    for (size_t i = 0; i < json_array_size(tables); i++) {
        const json_t *table = json_array_get(tables, i);
        int value = qs_graph_find_value(q->graph, qs_json_get_text(table, "name", ""));

        if (value == QS_NONE)
            return qs_error_set(load->err, "its table %zu is not the model's", i);
        if (load_fit(load, "tables", i, table, qs_graph_constant(q->graph, value),
                     &q->quantizers[value].fit) < 0)
            return -1;
    }
    return 0;
}

/* `all` holds the statistics in the file's order, with everything but their arrays. */
static int load_stacks(const struct load *load, const GPtrArray *all, size_t channel_count)
{
    struct qs_error *err = load->err;
    g_autofree uint64_t *counts = qs_alloc(all->len, sizeof(uint64_t[2][QS_BINS]), err);
    g_autofree uint64_t *peaks = qs_alloc(all->len, sizeof(uint64_t[QS_PEAK_BINS]), err);
    g_autofree double *channels = qs_alloc(channel_count, sizeof(double[QS_CHANNEL_COLUMNS]), err);
    const double *row = channels;

    if (!counts || !peaks || !channels ||
        qs_h5_read_exactly(load->reader, QS_H5_HISTOGRAMS, QS_U64, (size_t)all->len * 2 * QS_BINS,
                           counts, err) < 0 ||
        qs_h5_read_exactly(load->reader, QS_H5_PEAKS, QS_U64, (size_t)all->len * QS_PEAK_BINS,
                           peaks, err) < 0 ||
        qs_h5_read_exactly(load->reader, QS_H5_CHANNELS, QS_F64, channel_count * QS_CHANNEL_COLUMNS,
                           channels, err) < 0)
        return -1;
    for (size_t i = 0; i < all->len; i++) {
        struct qs_statistics *statistics = all->pdata[i];

        memcpy(statistics->values.counts, counts + i * 2 * QS_BINS,
               sizeof statistics->values.counts);
        memcpy(statistics->peaks, peaks + i * QS_PEAK_BINS, sizeof statistics->peaks);
        for (size_t c = 0; c < statistics->channel_count; c++, row += QS_CHANNEL_COLUMNS)
            statistics->channels[c] =
                (struct qs_channel){(float)row[0], (float)row[1], row[2], row[3]};
    }
    return 0;
}

static int load_activations(const struct load *load, struct qs_grid *grids)
{
    struct qs_quantized *quantized = load->snapshot->quantized;
    const json_t *list = json_object_get(load->state, "activations");
    g_autoptr(GPtrArray) all = g_ptr_array_new();
    size_t channel_total = 0;

    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *json = json_array_get(list, i);
        const json_t *statistics = json_object_get(json, "statistics");
        const char *name = qs_json_get_text(json, "value", "");
        size_t channels = (size_t)json_integer_value(json_object_get(statistics, "channel_count"));
        int value = qs_graph_find_value(quantized->graph, name);

        if (value == QS_NONE || quantized->quantizers[value].statistics ||
            channels > MAX_CHANNELS - channel_total)
            return qs_error_set(load->err, "the activation '%s' does not suit the model", name);
        qs_record_from_json(qs_grid_fields, &grids[value], json_object_get(json, "grid"));
        if (!statistics)
            continue;
        quantized->quantizers[value].statistics = qs_statistics_new(channels);
        qs_record_from_json(qs_statistics_fields, quantized->quantizers[value].statistics,
                            statistics);
        g_ptr_array_add(all, quantized->quantizers[value].statistics);
        channel_total += channels;
    }
    quantized->calibrated = json_is_true(json_object_get(load->state, "calibrated"));
    return load_stacks(load, all, channel_total);
}

static void load_metrics(const struct load *load)
{
    const struct qs_quantized *quantized = load->snapshot->quantized;
    const json_t *json = json_object_get(load->state, "metrics");

    if (!json_is_object(json))
        return;
    struct qs_metrics *metrics =
        qs_metrics_new(quantized->model->output_count, quantized->layer_count);
    g_autofree struct qs_field *rows = qs_metric_fields();
    qs_record_from_json(qs_metrics_fields, metrics, json);
    metrics->values[QS_SQNR] = metrics->output.sqnr_db; /* version 1 has only this */
    qs_record_from_json(rows, metrics, json);
    for (size_t i = 0; i < metrics->output_count; i++) {
        const json_t *output = json_array_get(json_object_get(json, "outputs"), i);

        qs_record_from_json(qs_accuracy_fields, &metrics->outputs[i], output);
        if (json_object_get(output, "equal"))
            metrics->equal[i] = json_number_value(json_object_get(output, "equal"));
    }
    for (size_t i = 0; i < QS_MAX_ROWS; i++)
        qs_record_from_json(qs_accuracy_fields, &metrics->rows[i],
                            json_array_get(json_object_get(json, "rows"), i));
    for (size_t i = 0; i < metrics->layer_count; i++)
        qs_record_from_json(qs_accuracy_fields, &metrics->layers[i],
                            json_array_get(json_object_get(json, "layers"), i));
    load->snapshot->metrics = metrics;
}

static int load_tensors(const struct load *load)
{
    json_t *paths = json_object_get(load->state, "tensors");
    const char *name;
    json_t *path;

    if (json_object_size(paths) > 0)
        load->snapshot->tensors = qs_loaded_tensors_new();
    json_object_foreach (paths, name, path) {
        struct qs_tensor *tensor =
            qs_h5_read_tensor(load->reader, qs_json_get_text(paths, name, ""), nullptr, load->err);

        if (!tensor)
            return -1;
        g_hash_table_insert(load->snapshot->tensors, g_strdup(name), tensor);
    }
    return 0;
}

static int load_work(const struct load *load)
{
    if (load_quantizer(load) < 0 || load_plan(load) < 0 || load_fits(load) < 0)
        return -1;
    g_autofree struct qs_grid *grids =
        g_new0(struct qs_grid, load->snapshot->quantized->graph->value_count);
    if (load_activations(load, grids) < 0 ||
        qs_quantized_resume(load->snapshot->quantized, grids, load->err) < 0)
        return -1;
    load_metrics(load);
    return load_tensors(load);
}

static int load_file(const char *path, struct qs_snapshot *snapshot, struct qs_error *err)
{
    int container = qs_file_container(path, err);
    g_autoptr(GHashTable) loaded = qs_loaded_tensors_new();

    if (container != QS_CONTAINER_HDF5)
        return container < 0 ? -1 : qs_error_set(err, "not a quantscope snapshot");
    g_autoptr(qs_h5_reader) reader = qs_h5_open(path, err);
    if (!reader || qs_format_check(reader, QS_FORMAT_SNAPSHOT, err) < 0 ||
        qs_h5_require_checksums(reader, err) < 0)
        return -1;
    json_auto_t *state = qs_h5_read_json(reader, QS_H5_STATE, nullptr, err);
    snapshot->session = state ? qs_h5_read_json(reader, QS_H5_SESSION, nullptr, err) : nullptr;
    if (!snapshot->session)
        return -1;
    snapshot->release = g_strdup(qs_json_get_text(state, "release", ""));
    return load_work(&(struct load){reader, snapshot, state, loaded, err});
}

struct qs_snapshot *qs_snapshot_load(const char *path, struct qs_error *err)
{
    g_autoptr(qs_snapshot) snapshot = g_new0(struct qs_snapshot, 1);

    if (load_file(path, snapshot, err) < 0) {
        qs_error_prefix(err, "%s", path);
        return nullptr;
    }
    return g_steal_pointer(&snapshot);
}

void qs_snapshot_free(struct qs_snapshot *snapshot)
{
    if (!snapshot)
        return;
    qs_quantized_free(snapshot->quantized);
    qs_metrics_free(snapshot->metrics);
    json_decref(snapshot->session);
    g_clear_pointer(&snapshot->tensors, g_hash_table_unref);
    g_free(snapshot->release);
    g_free(snapshot);
}
