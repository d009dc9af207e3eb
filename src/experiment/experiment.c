#include <errno.h>
#include <stdarg.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "experiment/state.h"
#include "quantscope/model.h"

void qs_host_say(const struct qs_host *host, enum qs_severity severity, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (host->say)
        host->say(host->context, severity, text);
}

int qs_host_poll(const struct qs_host *host, struct qs_error *err)
{
    static const struct qs_progress no_news = {.layer = -1};

    return !host->report || host->report(host->context, &no_news) ? 0 : qs_error_cancel(err);
}

static void free_policy(void *data)
{
    struct qs_policy *policy = data;

    policy->free(policy);
}

static struct qs_experiment *experiment_new(const char *path, const json_t *options,
                                            const struct qs_host *host)
{
    struct qs_experiment *experiment = g_new0(struct qs_experiment, 1);

    if (host)
        experiment->host = *host;
    experiment->job = qs_options_job(options, &experiment->host);
    experiment->opened_path = g_canonicalize_filename(path, nullptr);
    experiment->read_paths = json_object();
    experiment->decisions = json_object();
    experiment->undo = json_array();
    experiment->redo = json_array();
    experiment->waiting = g_ptr_array_new_with_free_func(free_policy);
    experiment->history = json_array();
    experiment->analyses = json_object();
    return experiment;
}

void qs_experiment_free(struct qs_experiment *experiment)
{
    if (!experiment)
        return;
    qs_experiment_set_scorer(experiment, nullptr);
    qs_experiment_adopt(experiment, nullptr);
    qs_dataset_free(experiment->data);
    qs_dataset_free(experiment->evaluation);
    g_ptr_array_unref(experiment->waiting);
    json_decref(experiment->read_paths);
    json_decref(experiment->data_options);
    json_decref(experiment->data_record);
    json_decref(experiment->decisions);
    json_decref(experiment->undo);
    json_decref(experiment->redo);
    json_decref(experiment->start);
    json_decref(experiment->history);
    json_decref(experiment->analyses);
    g_free(experiment->defaults);
    g_free(experiment->data_problem);
    g_free(experiment->opened_path);
    g_free(experiment->snapshot_path);
    g_free(experiment->kept_path);
    g_free(experiment);
}

void qs_experiment_adopt(struct qs_experiment *experiment, struct qs_quantized *quantized)
{
    qs_quantized_free(experiment->quantized);
    experiment->quantized = quantized;
    g_clear_pointer(&experiment->metrics, qs_metrics_free);
    g_clear_pointer(&experiment->training, qs_training_free);
    g_clear_pointer(&experiment->score, json_decref);
    json_object_clear(experiment->analyses);
    experiment->version++;
    experiment->changes++;
}

static int open_model(struct qs_experiment *experiment, const char *path, const char *data,
                      const json_t *options, struct qs_error *err)
{
    struct qs_graph *model = qs_model_read(path, err);

    experiment->data_options = qs_options_in(options, QS_SCOPE_DATA);
    if (!model || qs_data_start(experiment, model, data, err) < 0)
        return -1;
    json_t *first_options = qs_options_in(options, QS_SCOPE_PLAN);
    json_object_update(first_options, experiment->data_options);
    experiment->start =
        json_pack("{so so so}", "model", qs_json_raw(experiment->opened_path), "data",
                  qs_json_raw(data ? experiment->data->path : nullptr), "options", first_options);
    return qs_decide(experiment, "options", qs_options_in(options, QS_SCOPE_PLAN), err);
}

/* Options given with a snapshot are further steps in its history. */
static int amend_snapshot(struct qs_experiment *experiment, const char *data, const json_t *options,
                          struct qs_error *err)
{
    g_autoptr(json_t) data_options = qs_options_in(options, QS_SCOPE_DATA);
    g_autoptr(json_t) plan_options = qs_options_in(options, QS_SCOPE_PLAN);

    if (!data && json_object_size(data_options) == 0)
        qs_data_reopen(experiment);
    else if (qs_data_change(experiment, data, data_options, err) < 0)
        return -1;
    if (json_object_size(plan_options) == 0)
        return 0;
    g_autoptr(json_t) result =
        qs_command_run(experiment, "options", json_pack("{sO}", "options", plan_options), err);
    return result ? 0 : -1;
}

struct qs_experiment *qs_experiment_inspect(const char *snapshot, const json_t *options,
                                            const struct qs_host *host, struct qs_error *err)
{
    g_autoptr(qs_experiment) experiment = experiment_new(snapshot, options, host);

    if (qs_session_load(experiment, snapshot, err) < 0)
        return nullptr;
    experiment->snapshot_path = g_strdup(snapshot);
    experiment->saved_changes = experiment->changes;
    return g_steal_pointer(&experiment);
}

static struct qs_experiment *open_any(const char *model, const char *data, const json_t *options,
                                      const struct qs_host *host, struct qs_error *err)
{
    const char *policy = qs_text_at(options, "policy");
    const char *metric = qs_text_at(options, "metric");
    g_autoptr(qs_experiment) experiment = nullptr;
    enum qs_file_kind kind;

    if (qs_file_identify(model, &kind, err) < 0)
        return nullptr;
    if (kind == QS_FILE_SNAPSHOT) {
        experiment = qs_experiment_inspect(model, options, host, err);
        if (!experiment || amend_snapshot(experiment, data, options, err) < 0)
            return nullptr;
    } else {
        experiment = experiment_new(model, options, host);
        qs_experiment_protect(experiment, model);
        if (open_model(experiment, model, data, options, err) < 0)
            return nullptr;
    }
    if ((policy && qs_policy_use_file(experiment, policy, err) < 0) ||
        (metric && qs_score_use_file(experiment, metric, err) < 0))
        return nullptr;
    qs_undo_clear(experiment);
    experiment->saved_changes = experiment->changes;
    return g_steal_pointer(&experiment);
}

struct qs_experiment *qs_experiment_open(const char *model, const char *data, const json_t *options,
                                         const struct qs_host *host, struct qs_error *err)
{
    qs_section_begin();
    g_autoptr(qs_experiment) experiment = open_any(model, data, options, host, err);
    return qs_section_end(experiment != nullptr, err) < 0 ? nullptr : g_steal_pointer(&experiment);
}

const struct qs_quantized *qs_experiment_quantized(const struct qs_experiment *experiment)
{
    return experiment->quantized;
}

bool qs_experiment_has_data(const struct qs_experiment *experiment)
{
    return experiment->data != nullptr;
}

const struct qs_host *qs_experiment_host(const struct qs_experiment *experiment)
{
    return &experiment->host;
}

void qs_experiment_set_snapshot_path(struct qs_experiment *experiment, const char *path)
{
    char *copy = g_strdup(path);

    g_free(experiment->snapshot_path);
    experiment->snapshot_path = copy;
}

char *qs_experiment_name(const struct qs_experiment *experiment)
{
    const char *original = qs_text_at(experiment->start, "model");
    g_autofree char *name = g_path_get_basename(original ? original : experiment->opened_path);
    char *extension = strrchr(name, '.');

    if (extension && extension != name)
        *extension = '\0';
    return g_utf8_make_valid(name, -1);
}

void qs_experiment_protect(struct qs_experiment *experiment, const char *path)
{
    g_autofree char *file = path ? qs_data_file(path) : nullptr;
    g_autofree char *absolute = file ? g_canonicalize_filename(file, nullptr) : nullptr;

    if (absolute)
        json_object_set_new_nocheck(experiment->read_paths, absolute, json_true());
}

int qs_output_check(const char *path, const char *input, struct qs_error *err)
{
    g_autofree char *folder = g_path_get_dirname(path);
    struct stat output;
    struct stat other;

    if (!qs_writes_files())
        return 0;
    if (!*path)
        return qs_error_set(err, "the path to write to is empty");
    if (stat(path, &output) == 0) {
        if (S_ISDIR(output.st_mode))
            return qs_error_set(err, "cannot write %s: it is a folder", path);
        if (!S_ISREG(output.st_mode))
            return 0;
        if (input && stat(input, &other) == 0 && other.st_dev == output.st_dev &&
            other.st_ino == output.st_ino)
            return qs_error_set(err, "will not write %s: it is one of the inputs", path);
        if (access(path, W_OK) < 0)
            return qs_error_set(err, "cannot write %s: %s", path, g_strerror(errno));
    } else if (errno != ENOENT) {
        return qs_error_set(err, "cannot write %s: %s", path, g_strerror(errno));
    }
    if (access(folder, W_OK | X_OK) < 0)
        return qs_error_set(err, "cannot write %s: %s: %s", path, folder, g_strerror(errno));
    return 0;
}

int qs_experiment_check_output(const struct qs_experiment *experiment, const char *path,
                               bool is_snapshot, struct qs_error *err)
{
    const char *input;
    json_t *unused;

    json_object_foreach (experiment->read_paths, input, unused)
        if (qs_output_check(path, input, err) < 0)
            return -1;
    if (is_snapshot)
        return qs_output_check(path, nullptr, err);
    if (qs_output_check(path, experiment->opened_path, err) < 0)
        return -1;
    return qs_output_check(path, experiment->snapshot_path, err);
}
