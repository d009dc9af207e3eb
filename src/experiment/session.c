/* What a snapshot holds beyond the quantized model. It is read as untrusted input. */
#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include "experiment/state.h"
#include "io/snapshot/training.h"

int qs_session_save(const struct qs_experiment *experiment, const char *path, struct qs_error *err)
{
    bool measured = qs_experiment_measured(experiment);
    const struct qs_decisions *decisions = experiment->history.present;
    g_autoptr(json_t) session = json_pack(
        "{sO* sO* sO* sO* sO* sO* so so sO* sb}", "options", decisions->options, "policy",
        decisions->policy, "edits", decisions->edits, "data", experiment->data.record,
        "data_options", experiment->data.options, "start", experiment->history.start, "history",
        qs_history_entries(experiment), "analyses", qs_analyses_current(experiment), "score",
        measured ? experiment->results.score : nullptr, "held_out", experiment->results.held_out);
    g_autofree char *folder = qs_folder_of(path);

    json_object_update_new(
        session, json_pack("{ss so ss}", "eval_hash", experiment->data.evaluation_hash, "folder",
                           qs_json_raw(folder), "model_hash", experiment->files.model_hash));
    g_autoptr(json_t) valid = qs_json_valid(session);
    g_autoptr(GHashTable) tensors = qs_training_store(qs_experiment_training(experiment), valid);
    struct qs_snapshot snapshot = {
        .quantized = experiment->quantized,
        .metrics = measured ? experiment->results.metrics : nullptr,
        .session = valid,
        .tensors = tensors,
    };

    json_object_del(json_object_get(valid, "policy"), "waiting");
    return qs_writes_files() ? qs_snapshot_save(&snapshot, path, err) : 0;
}

/* The folder's lock keeps two writers from both passing the check. Not all file systems have one.
 */
int qs_session_write(const struct qs_experiment *experiment, const char *path, struct qs_error *err)
{
    g_autofree char *folder = qs_folder_of(path);
    int lock = qs_writes_files() ? open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;

    if (lock >= 0)
        flock(lock, LOCK_EX);
    int rc = qs_experiment_check_output(experiment, path, true, err);
    if (rc == 0)
        rc = qs_session_save(experiment, path, err);
    if (rc == 0)
        qs_snapshot_claim(experiment, path);
    if (lock >= 0)
        close(lock);
    return rc;
}

/* Points each path within `value` to where its file is now. */
static void follow_paths(json_t *value, const char *folder, const char *snapshot)
{
    static const char *const keys[] = {"model", "data", "eval", "path", nullptr};

    qs_each_item (value, index, item)
        follow_paths(item, folder, snapshot);
    qs_each_member (value, key, inner) {
        if (json_is_string(inner) && g_strv_contains(keys, key)) {
            g_autofree char *moved = qs_path_moved(json_string_value(inner), folder, snapshot);

            json_string_set_nocheck(inner, moved);
        }
        follow_paths(inner, folder, snapshot);
    }
}

/* Whatever nobody chose keeps its saved value, even if this release has another default. */
static struct qs_plan *defaults_of(const struct qs_plan *saved, bool has_decisions)
{
    struct qs_settings standard = qs_settings_default();
    struct qs_plan *plan = qs_plan_copy(saved);

    if (has_decisions)
        plan->tensor_count = 0;
    for (size_t i = 0; has_decisions && i < plan->layer_count; i++)
        for (int setting = 0; setting < QS_SETTING_COUNT; setting++)
            if (plan->layers[i].origin[setting] != QS_FROM_DEFAULT) {
                plan->layers[i].origin[setting] = QS_FROM_DEFAULT;
                plan->layers[i].value[setting] = standard.value[setting];
            }
    return plan;
}

/* A new reference to the member if it has the type; else nullptr. */
static json_t *member(const json_t *session, const char *key, json_type type)
{
    json_t *value = json_object_get(session, key);

    return value && json_typeof(value) == type ? json_incref(value) : nullptr;
}

static void restore_decisions(struct qs_experiment *experiment, const json_t *session,
                              json_t *options)
{
    g_autoptr(json_t) entries = member(session, "history", JSON_ARRAY);
    g_autoptr(json_t) edits = member(session, "edits", JSON_OBJECT);
    g_autoptr(json_t) policy = member(session, "policy", JSON_OBJECT);

    json_object_del(policy, "waiting");
    if (policy && !qs_text_at(policy, "name"))
        json_object_set_new(policy, "name", json_string("policy"));
    qs_history_clear(&experiment->history);
    experiment->history = qs_history_new(
        &(struct qs_decisions){options, policy, edits, .entry_count = json_array_size(entries)},
        entries);
    experiment->history.start = member(session, "start", JSON_OBJECT);
    experiment->history.defaults =
        defaults_of(experiment->quantized->plan, json_object_get(session, "options") != nullptr);
}

static void restore_results(struct qs_experiment *experiment, struct qs_snapshot *snapshot)
{
    experiment->results.metrics = g_steal_pointer(&snapshot->metrics);
    experiment->results.measured_version = experiment->results.version;
    experiment->results.held_out = qs_flag_at(snapshot->session, "held_out");
    experiment->results.score = member(snapshot->session, "score", JSON_OBJECT);
    qs_each_member (json_object_get(snapshot->session, "analyses"), name, value)
        qs_analysis_keep(experiment, name, value);
}

int qs_session_load(struct qs_experiment *experiment, const char *path, struct qs_error *err)
{
    g_autoptr(qs_snapshot) snapshot = qs_snapshot_load(path, err);
    struct qs_training *training;

    if (!snapshot)
        return -1;
    const json_t *session = snapshot->session;
    follow_paths(snapshot->session, qs_text_at(session, "folder"), path);
    g_autoptr(json_t) options =
        qs_options_checked(json_object_get(session, "options"), QS_SCOPE_PLAN, nullptr, err);
    g_autoptr(json_t) data_options =
        qs_options_checked(json_object_get(session, "data_options"), QS_SCOPE_DATA, nullptr, err);
    if (!options || !data_options || qs_training_load(snapshot, &training, err) < 0)
        return qs_error_prefix(err, "%s", path);

    if (qs_text_at(session, "model_hash"))
        g_strlcpy(experiment->files.model_hash, qs_text_at(session, "model_hash"),
                  sizeof experiment->files.model_hash);
    qs_experiment_adopt(experiment, g_steal_pointer(&snapshot->quantized));
    restore_decisions(experiment, session, options);
    restore_results(experiment, snapshot);
    experiment->results.training = training;
    experiment->results.training_version = experiment->results.version;
    qs_data_clear(&experiment->data);
    experiment->data = (struct qs_data){.options = json_incref(data_options),
                                        .record = member(session, "data", JSON_OBJECT)};
    g_strlcpy(experiment->data.evaluation_hash, qs_json_get_text(session, "eval_hash", ""),
              sizeof experiment->data.evaluation_hash);
    /* Format version 1 fitted on every sample. */
    if (experiment->data.record && !json_object_get(experiment->data.record, "held_out")) {
        json_object_set_new(data_options, "validation", json_integer(0));
        json_object_set_new(json_object_get(experiment->history.start, "options"), "validation",
                            json_integer(0));
    }
    if (experiment->results.metrics && !json_object_get(session, "held_out"))
        experiment->results.held_out = qs_text_at(data_options, "eval") != nullptr;
    qs_experiment_protect(experiment, qs_text_at(experiment->history.start, "model"));
    qs_experiment_protect(experiment, qs_text_at(experiment->data.record, "path"));
    qs_experiment_protect(experiment, qs_text_at(data_options, "eval"));
    qs_experiment_protect(experiment, qs_policy_path(experiment));
    return 0;
}
