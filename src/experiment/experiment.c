/* Opening and closing an experiment. */
#include <string.h>
#include <xxhash.h>

#include "experiment/state.h"
#include "quantscope/model.h"
#include "quantscope/op.h"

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
    experiment->files.opened_path = g_canonicalize_filename(path, nullptr);
    experiment->files.inputs = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
    experiment->files.snapshots = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    experiment->history = qs_history_new(&(struct qs_decisions){}, nullptr);
    experiment->policies.waiting = g_ptr_array_new_with_free_func(free_policy);
    experiment->results.analyses = json_object();
    return experiment;
}

void qs_experiment_free(struct qs_experiment *experiment)
{
    if (!experiment)
        return;
    if (!experiment->files.kept_for_good)
        qs_recovery_drop(experiment);
    qs_experiment_set_scorer(experiment, nullptr);
    qs_experiment_adopt(experiment, nullptr);
    json_decref(experiment->results.analyses);
    g_ptr_array_unref(experiment->policies.waiting);
    qs_history_clear(&experiment->history);
    qs_data_clear(&experiment->data);
    qs_files_clear(&experiment->files);
    g_free(experiment);
}

static uint64_t hash_text(const char *text, uint64_t hash)
{
    return text ? XXH64(text, strlen(text), hash) : hash;
}

static uint64_t hash_tensor(const struct qs_tensor *tensor, uint64_t hash)
{
    if (!tensor)
        return hash;
    hash = XXH64(tensor->shape.dim, tensor->shape.rank * sizeof *tensor->shape.dim, hash);
    return XXH64(tensor->data, qs_tensor_bytes(tensor), hash + tensor->dtype);
}

/* Of the model as it was read, and so also of weights that came from other files. */
static uint64_t hash_model(const struct qs_graph *model)
{
    uint64_t hash = 0;

    for (size_t i = 0; i < model->value_count; i++)
        hash = hash_tensor(model->values[i].constant, hash_text(model->values[i].name, hash));
    for (const struct qs_node *node = model->nodes; node < model->nodes + model->node_count;
         node++) {
        hash = hash_text(node->op->name, hash_text(node->name, hash));
        hash = XXH64(node->inputs, node->input_count * sizeof *node->inputs, hash);
        hash = XXH64(node->outputs, node->output_count * sizeof *node->outputs, hash);
        for (size_t i = 0; i < node->attr_count; i++)
            hash =
                hash_tensor(node->attrs[i].tensor,
                            hash_text(node->attrs[i].text, hash_text(node->attrs[i].name, hash)));
    }
    for (size_t i = 0; i < model->output_count; i++)
        hash = hash_text(model->values[model->outputs[i].value].name, hash);
    return hash;
}

static int open_model(struct qs_experiment *experiment, const char *path, const char *data,
                      const json_t *options, struct qs_error *err)
{
    struct qs_graph *model = qs_model_read(path, err);

    experiment->data.options = qs_options_in(options, QS_SCOPE_DATA);
    if (!model || qs_data_start(experiment, model, data, err) < 0)
        return -1;
    json_t *first_options = qs_options_in(options, QS_SCOPE_PLAN);
    json_object_update(first_options, experiment->data.options);
    experiment->history.start = json_pack(
        "{so so so}", "model", qs_json_raw(experiment->files.opened_path), "data",
        qs_json_raw(data ? experiment->data.calibration->path : nullptr), "options", first_options);
    return qs_decide_options(experiment, options, err);
}

/* Options given with a snapshot are further entries in its history. */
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
    if (qs_decide_options(experiment, plan_options, err) < 0)
        return -1;
    qs_history_add(experiment, "options", json_pack("{sO}", "options", plan_options));
    return 0;
}

struct qs_experiment *qs_experiment_inspect(const char *snapshot, const json_t *options,
                                            const struct qs_host *host, struct qs_error *err)
{
    g_autoptr(qs_experiment) experiment = experiment_new(snapshot, options, host);

    qs_snapshot_claim(experiment, snapshot);
    if (qs_session_load(experiment, snapshot, err) < 0)
        return nullptr;
    experiment->files.snapshot_path = g_strdup(snapshot);
    experiment->files.saved_changes = experiment->files.changes;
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
    if (!*experiment->files.model_hash)
        g_snprintf(experiment->files.model_hash, sizeof experiment->files.model_hash,
                   "%016" G_GINT64_MODIFIER "x", hash_model(experiment->quantized->model));
    if ((policy && qs_policy_use_file(experiment, policy, err) < 0) ||
        (metric && qs_score_use_file(experiment, metric, err) < 0))
        return nullptr;
    qs_undo_clear(experiment);
    experiment->files.saved_changes = experiment->files.changes;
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
    return experiment->data.calibration != nullptr;
}

const struct qs_host *qs_experiment_host(const struct qs_experiment *experiment)
{
    return &experiment->host;
}
