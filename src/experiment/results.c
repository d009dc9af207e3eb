/* What has been computed, and whether it still describes the quantized model. */
#include "experiment/state.h"

void qs_experiment_drop_figures(struct qs_experiment *experiment)
{
    g_clear_pointer(&experiment->results.metrics, qs_metrics_free);
    g_clear_pointer(&experiment->results.score, json_decref);
    g_clear_pointer(&experiment->results.scans.isolated, qs_quantized_free);
    json_object_clear(experiment->results.analyses);
}

void qs_experiment_adopt(struct qs_experiment *experiment, struct qs_quantized *quantized)
{
    qs_quantized_free(experiment->quantized);
    experiment->quantized = quantized;
    qs_experiment_drop_figures(experiment);
    g_clear_pointer(&experiment->results.training, qs_training_free);
    experiment->results.version++;
    experiment->files.changes++;
}

void qs_experiment_set_scorer(struct qs_experiment *experiment, struct qs_scorer *scorer)
{
    if (experiment->results.scorer)
        experiment->results.scorer->free(experiment->results.scorer);
    experiment->results.scorer = scorer;
    g_clear_pointer(&experiment->results.score, json_decref);
}

bool qs_experiment_measured(const struct qs_experiment *experiment)
{
    return experiment->results.metrics &&
           experiment->results.measured_version == experiment->results.version;
}

struct qs_training *qs_experiment_training(const struct qs_experiment *experiment)
{
    return experiment->results.training_version == experiment->results.version
               ? experiment->results.training
               : nullptr;
}

bool qs_is_trained(const struct qs_quantized *quantized)
{
    for (size_t i = 0; i < quantized->layer_count; i++)
        if (quantized->layers[i].fresh && quantized->layers[i].fit->trained)
            return true;
    return false;
}

void qs_analysis_keep(struct qs_experiment *experiment, const char *name, json_t *value)
{
    json_object_set_new(experiment->results.analyses, name,
                        json_pack("{so so sO}", "serial",
                                  qs_json_size(++experiment->results.analysis_serial), "version",
                                  qs_json_size(experiment->results.version), "value", value));
}

json_t *qs_analysis_current(const struct qs_experiment *experiment, const char *name)
{
    const json_t *entry = json_object_get(experiment->results.analyses, name);

    return qs_size_at(entry, "version") == experiment->results.version
               ? json_object_get(entry, "value")
               : nullptr;
}

json_t *qs_analyses_current(const struct qs_experiment *experiment)
{
    json_t *values = json_object();

    qs_each_member (experiment->results.analyses, name, entry)
        json_object_set(values, name, qs_analysis_current(experiment, name));
    return values;
}
