#include <string.h>

#include "base/memory.h"
#include "config.h"
#include "io/hdf5/format.h"
#include "io/snapshot/record.h"

static json_t *settings_to_json(const struct qs_settings *settings)
{
    json_t *json = json_object();

    for (int i = 0; i < QS_SETTING_COUNT; i++)
        json_object_set_new(json, qs_setting_table[i].name,
                            json_pack("{so ss}", "value",
                                      qs_settings_get(settings, (enum qs_setting)i), "origin",
                                      qs_origin_names[settings->origin[i]]));
    return json;
}

static double threshold_of(const struct qs_grid *grid)
{
    return qs_range_threshold(qs_grid_range(grid));
}

static void store_trace(struct qs_h5_writer *writer, const char *group, size_t index,
                        const struct qs_fit *fit)
{
    float rows[QS_MAX_TRACE][QS_TRACE_COLUMNS];

    for (size_t i = 0; i < fit->trace_count; i++) {
        const struct qs_trace_point *point = &fit->trace[i];
        const float scalars[QS_TRACE_SCALARS] = {(float)point->iteration, point->beta,
                                                 point->cosine_error, point->undecided,
                                                 point->flipped};

        memcpy(rows[i], scalars, sizeof scalars);
        memcpy(rows[i] + QS_TRACE_SCALARS, point->soft, sizeof point->soft);
    }
    qs_h5_put_array(writer, qs_fit_path(group, index, "trace").text, QS_F32,
                    &(struct qs_shape){2, {fit->trace_count, QS_TRACE_COLUMNS}}, rows);
}

static json_t *store_fit(struct qs_h5_writer *writer, const char *group, size_t index,
                         const struct qs_fit *fit, const struct qs_tensor *weight)
{
    struct qs_shape scales = {2, {fit->scale_rows, fit->blocks}};

    if (fit->weight_count) {
        g_autofree int16_t *codes = g_new(int16_t, fit->weight_count);

        for (size_t i = 0; i < fit->weight_count; i++)
            codes[i] = (int16_t)qs_fit_code(fit, i);
        qs_h5_put_array(writer, qs_fit_path(group, index, "codes").text, QS_I16, &weight->shape,
                        codes);
    }
    if (qs_shape_count(&scales)) {
        qs_h5_put_array(writer, qs_fit_path(group, index, "steps").text, QS_F32, &scales,
                        fit->scales);
        qs_h5_put_array(writer, qs_fit_path(group, index, "zero_points").text, QS_I16, &scales,
                        fit->zero_points);
    }
    if (fit->row_count)
        qs_h5_put_array(writer, qs_fit_path(group, index, "bias").text, QS_F32,
                        &(struct qs_shape){1, {fit->row_count}}, fit->bias);
    if (fit->trace_count)
        store_trace(writer, group, index, fit);
    return qs_record_to_json(qs_fit_fields, fit);
}

/* The group's attributes repeat `state` for people who browse the file, and are never read. */
static void label_layer(struct qs_h5_writer *writer, const struct qs_quantized *quantized,
                        size_t index)
{
    const struct qs_layer *layer = &quantized->layers[index];
    const struct qs_quantizer *input = &quantized->quantizers[layer->input];
    struct qs_fit_path group = qs_fit_path("layers", index, "");

    qs_h5_put_group(writer, group.text);
    qs_h5_set_text(writer, group.text, "name", layer->name);
    if (input->enabled && input->grid.scale != 0)
        qs_h5_set_number(writer, group.text, "input_threshold", QS_F64,
                         &(double){threshold_of(&input->grid)});
}

static json_t *store_layers(struct qs_h5_writer *writer, const struct qs_quantized *quantized)
{
    json_t *list = json_array();

    for (size_t i = 0; i < quantized->layer_count; i++) {
        const struct qs_layer *layer = &quantized->layers[i];

        label_layer(writer, quantized, i);
        json_array_append_new(
            list,
            json_pack("{ss ss so sb so?}", "name", layer->name, "input",
                      quantized->graph->values[layer->input].name, "settings",
                      settings_to_json(&quantized->plan->layers[i]), "fresh", layer->fresh, "fit",
                      layer->fit ? store_fit(writer, "layers", i, layer->fit, layer->weight)
                                 : nullptr));
    }
    return list;
}

static json_t *tensor_settings_to_json(const struct qs_quantized *q)
{
    json_t *list = json_array();

    for (size_t i = 0; i < q->plan->tensor_count; i++) {
        const struct qs_tensor_settings *tensor = &qs_plan_tensors(q->plan)[i];

        json_array_append_new(list,
                              json_pack("{ss so}", "name", q->model->values[tensor->value].name,
                                        "settings", settings_to_json(&tensor->settings)));
    }
    return list;
}

static json_t *store_tables(struct qs_h5_writer *writer, const struct qs_quantized *q)
{
    json_t *list = json_array();

    for (int value = 0; value < (int)q->graph->value_count; value++)
        if (q->quantizers[value].fit)
            json_array_append_new(
                list,
                json_pack("{ss so}", "name", q->quantizers[value].name, "fit",
                          store_fit(writer, "tables", json_array_size(list),
                                    q->quantizers[value].fit, qs_graph_constant(q->graph, value))));
    return list;
}

static json_t *activations_to_json(const struct qs_quantized *quantized)
{
    json_t *list = json_array();

    for (size_t i = 0; i < quantized->graph->value_count; i++) {
        const struct qs_quantizer *quantizer = &quantized->quantizers[i];

        if (!quantizer->statistics && quantizer->grid.scale == 0)
            continue;
        json_t *json = json_pack("{ss}", "value", quantized->graph->values[i].name);
        if (quantizer->grid.scale != 0) {
            json_object_set_new(json, "grid", qs_record_to_json(qs_grid_fields, &quantizer->grid));
            json_object_set_new(json, "threshold", json_real(threshold_of(&quantizer->grid)));
        }
        if (quantizer->statistics)
            json_object_set_new(json, "statistics",
                                qs_record_to_json(qs_statistics_fields, quantizer->statistics));
        json_array_append_new(list, json);
    }
    return list;
}

/* Those of all values are stacked, as a few large datasets are much quicker than many small. */
static int store_statistics(struct qs_h5_writer *writer, const struct qs_quantized *quantized,
                            struct qs_error *err)
{
    g_autoptr(GPtrArray) all = g_ptr_array_new();
    size_t channel_count = 0;

    for (size_t i = 0; i < quantized->graph->value_count; i++) {
        if (quantized->quantizers[i].statistics) {
            g_ptr_array_add(all, quantized->quantizers[i].statistics);
            channel_count += quantized->quantizers[i].statistics->channel_count;
        }
    }

    g_autofree uint64_t *counts = qs_alloc(all->len, sizeof(uint64_t[2][QS_BINS]), err);
    g_autofree uint64_t *peaks = qs_alloc(all->len, sizeof(uint64_t[QS_PEAK_BINS]), err);
    g_autofree double *channels = qs_alloc(channel_count, sizeof(double[QS_CHANNEL_COLUMNS]), err);
    double *row = channels;

    if (!counts || !peaks || !channels)
        return -1;
    for (size_t i = 0; i < all->len; i++) {
        const struct qs_statistics *statistics = all->pdata[i];

        memcpy(counts + i * 2 * QS_BINS, statistics->values.counts,
               sizeof statistics->values.counts);
        memcpy(peaks + i * QS_PEAK_BINS, statistics->peaks, sizeof statistics->peaks);
        for (size_t c = 0; c < statistics->channel_count; c++, row += QS_CHANNEL_COLUMNS) {
            const struct qs_channel *channel = &statistics->channels[c];

            memcpy(row, (double[]){channel->min, channel->max, channel->sum, channel->square_sum},
                   sizeof(double[QS_CHANNEL_COLUMNS]));
        }
    }
    qs_h5_put_sparse(writer, QS_H5_HISTOGRAMS, QS_U64,
                     &(struct qs_shape){3, {all->len, 2, QS_BINS}}, counts);
    qs_h5_put_sparse(writer, QS_H5_PEAKS, QS_U64, &(struct qs_shape){2, {all->len, QS_PEAK_BINS}},
                     peaks);
    qs_h5_put_array(writer, QS_H5_CHANNELS, QS_F64,
                    &(struct qs_shape){2, {channel_count, QS_CHANNEL_COLUMNS}}, channels);
    return 0;
}

static json_t *accuracies_to_json(const struct qs_accuracy *accuracies, size_t count)
{
    json_t *list = json_array();

    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, qs_record_to_json(qs_accuracy_fields, &accuracies[i]));
    return list;
}

static json_t *metrics_to_json(const struct qs_metrics *metrics)
{
    json_t *json = qs_record_to_json(qs_metrics_fields, metrics);
    g_autofree struct qs_field *rows = qs_metric_fields();

    json_object_update_new(json, qs_record_to_json(rows, metrics));
    json_object_set_new(json, "outputs",
                        accuracies_to_json(metrics->outputs, metrics->output_count));
    for (size_t i = 0; i < metrics->output_count; i++)
        json_object_set_new(json_array_get(json_object_get(json, "outputs"), i), "equal",
                            json_real(metrics->equal[i]));
    json_object_set_new(json, "rows", accuracies_to_json(metrics->rows, QS_MAX_ROWS));
    json_object_set_new(json, "layers", accuracies_to_json(metrics->layers, metrics->layer_count));
    return json;
}

/* Gives the path of each by its name. */
static json_t *store_tensors(struct qs_h5_writer *writer, GHashTable *tensors)
{
    g_autoptr(GList) names = tensors ? g_hash_table_get_keys(tensors) : nullptr;
    json_t *paths = json_object();

    names = g_list_sort(names, (GCompareFunc)strcmp);
    for (const GList *name = names; name; name = name->next) {
        g_autofree char *path = g_strdup_printf("tensors/%zu", json_object_size(paths));

        qs_h5_put_tensor(writer, path, g_hash_table_lookup(tensors, name->data));
        json_object_set_new_nocheck(paths, name->data, json_string(path));
    }
    return paths;
}

static json_t *store_state(struct qs_h5_writer *writer, const struct qs_snapshot *snapshot)
{
    const struct qs_quantized *quantized = snapshot->quantized;
    json_t *state = qs_record_to_json(qs_plan_fields, quantized->plan);
    json_t *shapes = json_array();

    for (size_t i = 0; i < quantized->model->input_count; i++)
        json_array_append_new(shapes, qs_json_from_shape(&quantized->input_shapes[i]));
    json_object_set_new(state, "release", json_string(PACKAGE_VERSION));
    json_object_set_new(state, "target", json_string(quantized->plan->target->name));
    json_object_set_new(state, "input_shapes", shapes);
    json_object_set_new(state, "balanced", json_boolean(quantized->rescaled));
    json_object_set_new(state, "calibrated", json_boolean(quantized->calibrated));
    json_object_set_new(state, "layers", store_layers(writer, quantized));
    json_object_set_new(state, "tensor_settings", tensor_settings_to_json(quantized));
    json_object_set_new(state, "tables", store_tables(writer, quantized));
    json_object_set_new(state, "activations", activations_to_json(quantized));
    json_object_set_new(state, "metrics",
                        snapshot->metrics ? metrics_to_json(snapshot->metrics) : json_null());
    json_object_set_new(state, "tensors", store_tensors(writer, snapshot->tensors));
    return state;
}

int qs_snapshot_save(const struct qs_snapshot *snapshot, const char *path, struct qs_error *err)
{
    const struct qs_quantized *quantized = snapshot->quantized;
    g_autoptr(qs_h5_writer) writer = qs_h5_create(path, err);
    g_autoptr(GHashTable) stored = qs_stored_tensors_new();
    json_auto_t *session = snapshot->session ? json_incref(snapshot->session) : json_object();

    if (!writer)
        return -1;
    qs_format_mark(writer, QS_FORMAT_SNAPSHOT);
    qs_graph_store(writer, QS_H5_GRAPH, quantized->model, stored);
    if (quantized->rescaled)
        qs_graph_store(writer, QS_H5_RESCALED, quantized->graph, stored);
    if (store_statistics(writer, quantized, err) < 0)
        return qs_error_prefix(err, "cannot write %s", path);
    json_auto_t *state = store_state(writer, snapshot);
    qs_h5_put_json(writer, QS_H5_STATE, state);
    qs_h5_put_json(writer, QS_H5_SESSION, session);
    qs_h5_put_checksums(writer);
    return qs_h5_finish(writer, err);
}
