/* The samples of an experiment, and whether they are still those that its work was done on. */
#include <string.h>

#include "experiment/state.h"

constexpr int DEFAULT_SAMPLES = 1024;

/* How many samples are kept out of the fit. */
static const struct {
    size_t part;             /* one in so many */
    size_t spare;            /* or so many, if the file has them to spare */
    size_t few, part_of_few; /* or so many, if that is no more than one in so many */
} tuning = {.part = 8, .spare = 32, .few = 16, .part_of_few = 4};

static void drop_calibration(struct qs_data *samples)
{
    qs_fitter_free(samples->fitter);
    g_clear_pointer(&samples->unseen, g_free);
    g_clear_pointer(&samples->validation, g_free);
    g_clear_pointer(&samples->kept, g_free);
    g_free(samples->fitted);
    qs_dataset_free(samples->calibration);
}

void qs_data_clear(struct qs_data *samples)
{
    drop_calibration(samples);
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

/* Asks for more samples than are to be fitted, so that the file's spare ones are held out. */
static struct qs_data_options calibration_choice(const json_t *options)
{
    struct qs_data_options choice = qs_options_for_data(options, DEFAULT_SAMPLES);

    if (choice.samples)
        choice.samples += json_object_get(options, "validation")
                              ? qs_size_at(options, "validation")
                              : MAX(choice.samples / tuning.part, tuning.spare);
    return choice;
}

static size_t held_out_count(const json_t *options, size_t opened)
{
    size_t wanted = qs_options_for_data(options, DEFAULT_SAMPLES).samples;
    size_t spare = wanted ? opened - MIN(wanted, opened) : 0;
    size_t share = MAX(opened / tuning.part, MIN(opened / tuning.part_of_few, tuning.few));

    if (json_object_get(options, "validation"))
        return qs_size_at(options, "validation");
    return wanted && opened == calibration_choice(options).samples ? spare : MAX(spare, share);
}

static struct qs_dataset *open_calibration(struct qs_experiment *experiment, const char *path,
                                           const struct qs_graph *model, const json_t *options,
                                           struct qs_error *err)
{
    struct qs_data_options choice = calibration_choice(options);
    struct qs_dataset *data = qs_data_open(path, model, &choice, &experiment->host, err);

    if (data && held_out_count(options, data->source.count) >= data->source.count) {
        qs_error_set(err, "%s: holding out %zu of its %zu samples leaves none to calibrate on",
                     data->file, qs_size_at(options, "validation"), data->total);
        g_clear_pointer(&data, qs_dataset_free);
    }

    if (data && data->source.count < data->total && !json_object_get(options, "samples"))
        qs_host_say(&experiment->host, QS_NOTE,
                    "using %zu of the %zu samples, from all over the data; --samples changes that",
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

static void keep_data(struct qs_experiment *experiment, struct qs_dataset *data,
                      const json_t *options)
{
    struct qs_data *samples = &experiment->data;
    size_t held_out = held_out_count(options, data->source.count);

    drop_calibration(samples);
    samples->calibration = data;
    if (held_out) {
        samples->kept = qs_source_split(&data->source, held_out, 0, &samples->fitted);
        samples->validation = qs_source_unseen(samples->kept, samples->fitted);
    } else {
        samples->fitted = qs_source_spread(&data->source, data->source.count);
    }
    samples->fitter = qs_fitter_new(samples->fitted, samples->validation);
    g_clear_pointer(&samples->problem, g_free);
    json_decref(samples->record);
    samples->record =
        json_pack("{so ss ss so so so}", "path", qs_json_raw(data->path), "hash", data->hash,
                  "file_hash", data->file_hash, "samples", qs_json_size(data->source.count),
                  "held_out", qs_json_size(held_out), "total", qs_json_size(data->total));
    qs_experiment_protect(experiment, data->file);
}

/* Figures hold only for the held-out samples that they were measured on. */
static void check_figures(struct qs_experiment *experiment)
{
    struct qs_data *samples = &experiment->data;

    if (!samples->evaluation || g_str_equal(samples->evaluation_hash, samples->evaluation->hash))
        return;
    g_strlcpy(samples->evaluation_hash, samples->evaluation->hash, sizeof samples->evaluation_hash);
    qs_experiment_drop_figures(experiment);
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
        keep_data(experiment, data, experiment->data.options);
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
    check_figures(experiment);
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

static bool same_preprocessing(const json_t *a, const json_t *b)
{
    static const char *const keys[] = {"scale", "mean", "std", "resize", "crop"};

    for (size_t i = 0; i < G_N_ELEMENTS(keys); i++)
        if (!same_option(a, b, keys[i]))
            return false;
    return true;
}

bool qs_data_same(const struct qs_data *a, const struct qs_data *b)
{
    return same_preprocessing(a->options, b->options) &&
           same_option(a->record, b->record, "hash") &&
           same_option(a->record, b->record, "held_out");
}

static bool same_samples(const struct qs_experiment *experiment, const struct qs_dataset *data,
                         const json_t *options)
{
    const json_t *record = experiment->data.record;

    return same_preprocessing(options, experiment->data.options) &&
           qs_dataset_has_hash(data, qs_text_at(record, "hash")) &&
           qs_size_at(record, "samples") == data->source.count &&
           qs_size_at(record, "held_out") == held_out_count(options, data->source.count) &&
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
    g_autoptr(qs_quantized) left = qs_quantized_copy(experiment->quantized);
    if (!same && start_again(experiment, data, err) < 0)
        return -1;
    if (!same || !json_equal(merged, experiment->data.options)) {
        g_autoptr(qs_decisions) before = g_rc_box_acquire(experiment->history.present);

        before->left = g_steal_pointer(&left);
        before->left_data = g_new(struct qs_left_data, 1);
        *before->left_data = (struct qs_left_data){experiment->data, qs_data_clear};
        experiment->data = (struct qs_data){};
        qs_experiment_drop_figures(experiment);
        qs_history_add(experiment, "data",
                       json_pack("{so sO}", "path", qs_json_raw(data->path), "options", merged));
        qs_undo_push(experiment, before);
    }
    keep_data(experiment, g_steal_pointer(&data), merged);
    qs_dataset_free(experiment->data.evaluation);
    experiment->data.evaluation = g_steal_pointer(&evaluation);
    json_decref(experiment->data.options);
    experiment->data.options = g_steal_pointer(&merged);
    check_figures(experiment);
    return 0;
}

void qs_data_reopen(struct qs_experiment *experiment)
{
    const char *path = qs_text_at(experiment->data.record, "path");
    struct qs_data_options choice = calibration_choice(experiment->data.options);
    struct qs_error err;

    /* Held-out data that is gone is missed only when something is to be measured. */
    if (open_evaluation(experiment, experiment->quantized->model, experiment->data.options,
                        &experiment->data.evaluation, &err) == 0)
        check_figures(experiment);
    if (!path)
        return;
    g_autoptr(qs_dataset) data = qs_dataset_open(path, experiment->quantized->model, &choice, &err);
    if (data && same_samples(experiment, data, experiment->data.options)) {
        keep_data(experiment, g_steal_pointer(&data), experiment->data.options);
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
        return experiment->data.fitted;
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

/* Leaves out of the evaluation data what was calibrated on, and says so. */
static void find_unseen(struct qs_experiment *experiment)
{
    struct qs_data *samples = &experiment->data;
    const struct qs_source *all = &samples->evaluation->source;

    samples->unseen = samples->fitted ? qs_source_unseen(all, samples->fitted)
                                      : qs_source_spread(all, all->count);
    size_t seen = all->count - (samples->unseen ? samples->unseen->count : 0);
    if (seen)
        qs_host_say(&experiment->host, QS_WARNING,
                    "%s: %zu of its %zu samples were calibrated on, and are no held-out data",
                    samples->evaluation->file, seen, all->count);
}

bool qs_data_is_held_out(const struct qs_experiment *experiment)
{
    return experiment->data.unseen || experiment->data.validation;
}

const struct qs_source *qs_data_evaluation(struct qs_experiment *experiment, struct qs_error *err)
{
    struct qs_data *samples = &experiment->data;

    if (!samples->evaluation && open_evaluation(experiment, experiment->quantized->model,
                                                samples->options, &samples->evaluation, err) < 0)
        return nullptr;
    check_figures(experiment);
    if (samples->evaluation && !samples->unseen)
        find_unseen(experiment);
    if (qs_data_is_held_out(experiment))
        return samples->unseen ? samples->unseen : samples->validation;
    return qs_data_calibration(experiment, err);
}
