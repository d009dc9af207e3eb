/* The samples of an experiment, and whether they are still those that its work was done on. */
#include <string.h>

#include "experiment/state.h"

constexpr int DEFAULT_SAMPLES = 1024;

void qs_data_clear(struct qs_data *samples)
{
    qs_fitter_free(samples->fitter);
    qs_dataset_free(samples->calibration);
    qs_dataset_free(samples->evaluation);
    json_decref(samples->options);
    json_decref(samples->record);
    g_free(samples->problem);
}

struct qs_dataset *qs_data_open(const char *path, const struct qs_graph *model,
                                const struct qs_data_options *options, const struct qs_host *host,
                                struct qs_error *err)
{
    struct qs_dataset *data = qs_dataset_open(path, model, options, err);

    for (size_t i = 0; data && data->notes && data->notes[i]; i++)
        qs_host_say(host, QS_NOTE, "%s", data->notes[i]);
    return data;
}

static struct qs_dataset *open_calibration(struct qs_experiment *experiment, const char *path,
                                           const struct qs_graph *model, const json_t *options,
                                           struct qs_error *err)
{
    struct qs_data_options choice = qs_options_for_data(options, DEFAULT_SAMPLES);
    struct qs_dataset *data = qs_data_open(path, model, &choice, &experiment->host, err);

    if (data && data->source.count < data->total && !json_object_get(options, "samples"))
        qs_host_say(&experiment->host, QS_NOTE,
                    "using %zu of the %zu samples, spread evenly; --samples changes that",
                    data->source.count, data->total);
    return data;
}

/* Leaves *data nullptr if the options name no held-out data. Makes its path absolute in them. */
static int open_evaluation(struct qs_experiment *experiment, const struct qs_graph *model,
                           json_t *options, struct qs_dataset **data, struct qs_error *err)
{
    struct qs_data_options choice = qs_options_for_data(options, 0);

    if (!qs_text_at(options, "eval"))
        return 0;
    choice.samples = qs_size_at(options, "eval_samples");
    *data = qs_data_open(qs_text_at(options, "eval"), model, &choice, &experiment->host, err);
    if (!*data)
        return -1;
    json_object_set_new(options, "eval", qs_json_raw((*data)->path));
    qs_experiment_protect(experiment, (*data)->file);
    return 0;
}

static void keep_data(struct qs_experiment *experiment, struct qs_dataset *data)
{
    qs_dataset_free(experiment->data.calibration);
    qs_fitter_free(experiment->data.fitter);
    experiment->data.calibration = data;
    experiment->data.fitter = qs_fitter_new(&data->source);
    g_clear_pointer(&experiment->data.problem, g_free);
    json_decref(experiment->data.record);
    experiment->data.record =
        json_pack("{so ss ss so so}", "path", qs_json_raw(data->path), "hash", data->hash,
                  "file_hash", data->file_hash, "samples", qs_json_size(data->source.count),
                  "total", qs_json_size(data->total));
    qs_experiment_protect(experiment, data->file);
}

/* Without samples, sizes that the model leaves open are tried with values that are common. */
static struct qs_quantized *quantized_without_data(const struct qs_graph *model,
                                                   struct qs_error *err)
{
    static const size_t guesses[] = {32, 224, 3, 1};
    g_autofree struct qs_shape *shapes = g_new0(struct qs_shape, model->input_count + 1);
    struct qs_quantized *quantized = nullptr;
    bool guessed = true;

    for (size_t i = 0; i < G_N_ELEMENTS(guesses) && guessed && !quantized; i++) {
        guessed = false;
        for (size_t port = 0; port < model->input_count; port++) {
            struct qs_shape *shape = &shapes[port];

            *shape = model->inputs[port].shape;
            shape->rank = MAX(shape->rank, 1);
            shape->dim[0] = 1;
            for (int axis = 1; axis < shape->rank; axis++)
                if (shape->dim[axis] == QS_DYNAMIC) {
                    shape->dim[axis] = guesses[i];
                    guessed = true;
                }
        }
        quantized = qs_quantized_new(qs_graph_copy(model), shapes, err);
    }
    if (!quantized && guessed)
        qs_error_set(err, "the model leaves the size of its input open: give samples as well");
    return quantized;
}

int qs_data_start(struct qs_experiment *experiment, struct qs_graph *model, const char *path,
                  struct qs_error *err)
{
    g_autoptr(qs_graph) graph = model;

    if (path) {
        struct qs_dataset *data =
            open_calibration(experiment, path, graph, experiment->data.options, err);

        if (!data)
            return -1;
        keep_data(experiment, data);
    }
    if (open_evaluation(experiment, graph, experiment->data.options, &experiment->data.evaluation,
                        err))
        return -1;
    struct qs_quantized *quantized =
        path ? qs_quantized_new(g_steal_pointer(&graph),
                                experiment->data.calibration->source.shapes, err)
             : quantized_without_data(graph, err);
    if (!quantized)
        return qs_error_prefix(err, "%s", experiment->files.opened_path);
    qs_experiment_adopt(experiment, quantized);
    return 0;
}

static bool same_option(const json_t *a, const json_t *b, const char *key)
{
    const json_t *first = json_object_get(a, key);
    const json_t *second = json_object_get(b, key);

    return first == second || json_equal(first, second);
}

/* What follows the file in a data path: the choice of arrays. */
static const char *array_choice(const char *path)
{
    const char *colon = path ? strrchr(path, ':') : nullptr;

    return colon && !g_file_test(path, G_FILE_TEST_EXISTS) ? colon : "";
}

static bool same_samples(const struct qs_experiment *experiment, const struct qs_dataset *data,
                         const json_t *options)
{
    static const char *const preprocessing[] = {"scale", "mean", "std", "resize", "crop"};
    const json_t *record = experiment->data.record;

    for (size_t i = 0; i < G_N_ELEMENTS(preprocessing); i++)
        if (!same_option(options, experiment->data.options, preprocessing[i]))
            return false;
    return qs_dataset_has_hash(data, qs_text_at(record, "hash")) &&
           qs_size_at(record, "samples") == data->source.count &&
           strcmp(array_choice(qs_text_at(record, "path")), array_choice(data->path)) == 0;
}

/* Another number of samples has another hash, and then only the file's can tell. */
static bool has_changed(const json_t *record, const struct qs_dataset *data)
{
    bool same_count = qs_size_at(record, "samples") == data->source.count;
    const char *file_hash = qs_text_at(record, "file_hash");

    return !qs_dataset_has_hash(data,
                                same_count || !file_hash ? qs_text_at(record, "hash") : file_hash);
}

static int start_again(struct qs_experiment *experiment, const struct qs_dataset *data,
                       struct qs_error *err)
{
    const struct qs_quantized *old = experiment->quantized;
    struct qs_quantized *fresh =
        qs_quantized_new(qs_graph_copy(old->model), data->source.shapes, err);

    if (!fresh || qs_quantized_set_plan(fresh, old->plan, err) < 0) {
        qs_quantized_free(fresh);
        return -1;
    }
    if (experiment->data.record)
        qs_host_say(&experiment->host, QS_WARNING,
                    "%s: the samples have changed since the work was done; it starts again, with "
                    "the same settings",
                    data->file);
    qs_experiment_adopt(experiment, fresh);
    return 0;
}

int qs_data_change(struct qs_experiment *experiment, const char *path, const json_t *options,
                   struct qs_error *err)
{
    const struct qs_graph *model = experiment->quantized->model;
    g_autoptr(json_t) merged = json_copy(experiment->data.options);
    g_autoptr(qs_dataset) data = nullptr;
    g_autoptr(qs_dataset) evaluation = nullptr;

    json_object_update(merged, (json_t *)options);
    if (!path && !qs_text_at(experiment->data.record, "path"))
        return qs_error_set(err, "no samples are open: give their path");
    data = open_calibration(experiment, path ? path : qs_text_at(experiment->data.record, "path"),
                            model, merged, err);
    if (!data || open_evaluation(experiment, model, merged, &evaluation, err) < 0)
        return -1;
    bool same = same_samples(experiment, data, merged);
    if (!same && !path && has_changed(experiment->data.record, data))
        return qs_error_set(err, "%s has changed since the work was done; name it to start again",
                            data->file);
    if (!same && start_again(experiment, data, err) < 0)
        return -1;
    if (!same || !json_equal(merged, experiment->data.options)) {
        experiment->results.measured_version = 0;
        qs_undo_clear(experiment);
        qs_history_add(experiment, "data",
                       json_pack("{so sO}", "path", qs_json_raw(data->path), "options", merged));
    }
    keep_data(experiment, g_steal_pointer(&data));
    qs_dataset_free(experiment->data.evaluation);
    experiment->data.evaluation = g_steal_pointer(&evaluation);
    json_decref(experiment->data.options);
    experiment->data.options = g_steal_pointer(&merged);
    return 0;
}

void qs_data_reopen(struct qs_experiment *experiment)
{
    const char *path = qs_text_at(experiment->data.record, "path");
    struct qs_data_options choice = qs_options_for_data(experiment->data.options, DEFAULT_SAMPLES);
    struct qs_error err;

    if (!path)
        return;
    g_autoptr(qs_dataset) data = qs_dataset_open(path, experiment->quantized->model, &choice, &err);
    if (data && same_samples(experiment, data, experiment->data.options)) {
        keep_data(experiment, g_steal_pointer(&data));
        return;
    }
    if (data)
        qs_error_set(&err, "%s has changed since the snapshot was saved", data->file);
    experiment->data.problem = g_strdup(err.message);
    qs_host_say(&experiment->host, QS_WARNING,
                "%s; the snapshot can be looked at and exported, but more work needs its data",
                err.message);
}

const struct qs_source *qs_data_calibration(struct qs_experiment *experiment, struct qs_error *err)
{
    if (experiment->data.calibration)
        return &experiment->data.calibration->source;
    qs_error_set(err, "this needs samples: give DATA after the model, or use data(path)");
    if (experiment->data.problem)
        qs_error_prefix(err, "%s", experiment->data.problem);
    return nullptr;
}

int qs_data_calibrate(struct qs_experiment *experiment, struct qs_error *err)
{
    if (!qs_data_calibration(experiment, err))
        return -1;
    return qs_fitter_calibrate(experiment->data.fitter, experiment->quantized, &experiment->job,
                               err);
}

const struct qs_source *qs_data_evaluation(struct qs_experiment *experiment, struct qs_error *err)
{
    if (!experiment->data.evaluation &&
        open_evaluation(experiment, experiment->quantized->model, experiment->data.options,
                        &experiment->data.evaluation, err) < 0)
        return nullptr;
    return experiment->data.evaluation ? &experiment->data.evaluation->source
                                       : qs_data_calibration(experiment, err);
}
