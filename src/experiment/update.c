/* Bringing the fits and the metrics up to date with the plan. */
#include "experiment/state.h"

static void warn_of_overrides(const struct qs_experiment *experiment)
{
    const struct qs_quantized *quantized = experiment->quantized;
    size_t lost = 0;

    for (const struct qs_layer *layer = quantized->layers;
         layer < quantized->layers + quantized->layer_count; layer++) {
        lost += layer->fit && layer->fit->trained && !layer->fresh;
        if (!layer->fresh && (quantized->effects[layer->output] & QS_MUST_KEEP_SIGN) &&
            qs_layer_setting(quantized, (size_t)(layer - quantized->layers), QS_SKIP) != 0)
            qs_host_say(&experiment->host, QS_NOTE,
                        "layer '%s' stays float: its output goes into a Log, Sqrt or Div, where "
                        "rounding could make a NaN",
                        layer->name);
        if (layer->too_wide && !layer->fresh)
            qs_host_say(&experiment->host, QS_WARNING,
                        "layer '%s' has %zu inputs, and a Hessian is made for at most %d: it is "
                        "rounded to nearest",
                        layer->name, qs_rows_width(&layer->rows), QS_WIDEST_HESSIAN);
    }
    if (lost)
        qs_host_say(
            &experiment->host, QS_WARNING,
            "the plan has changed, so %zu trained layer(s) are fitted again without their training",
            lost);
}

static int fit(struct qs_experiment *experiment, struct qs_error *err)
{
    if (qs_policy_settle(experiment, err) < 0)
        return -1;
    if (qs_quantized_ready(experiment->quantized))
        return 0;
    if (!qs_data_calibration(experiment, err))
        return -1;
    warn_of_overrides(experiment);
    if (qs_fitter_fit(experiment->data.fitter, experiment->quantized, &experiment->job, err) < 0)
        return -1;
    size_t fell_back = 0;
    for (size_t i = 0; i < experiment->quantized->layer_count; i++)
        fell_back += experiment->quantized->layers[i].fit->fell_back;
    if (fell_back)
        qs_host_say(
            &experiment->host, QS_NOTE,
            "%zu layer(s) fell back to nearest rounding, which did better on held-out samples",
            fell_back);
    return 0;
}

/* Rises with each finished piece of work. */
static size_t work_done(const struct qs_quantized *quantized)
{
    size_t done = quantized->calibrated;

    for (size_t i = 0; i < quantized->layer_count; i++)
        done += quantized->layers[i].fresh;
    return done;
}

int qs_experiment_fit(struct qs_experiment *experiment, struct qs_error *err)
{
    size_t done = work_done(experiment->quantized);
    int rc = fit(experiment, err);

    experiment->files.changes += work_done(experiment->quantized) != done;
    return rc;
}

int qs_experiment_measure(struct qs_experiment *experiment, struct qs_error *err)
{
    if (qs_experiment_fit(experiment, err) < 0)
        return -1;
    if (qs_experiment_measured(experiment) &&
        (!experiment->results.scorer || experiment->results.score))
        return 0;
    const struct qs_source *source = qs_data_evaluation(experiment, err);
    if (!source)
        return -1;
    if (!qs_experiment_measured(experiment)) {
        struct qs_metrics *metrics =
            qs_measure(experiment->quantized, source, &experiment->job, err);

        if (!metrics)
            return -1;
        qs_metrics_free(experiment->results.metrics);
        experiment->results.metrics = metrics;
        experiment->files.kept_changes = 0; /* a copy of unsaved work lacks them */
        experiment->results.held_out = qs_data_is_held_out(experiment);
        experiment->results.measured_version = experiment->results.version;
        g_clear_pointer(&experiment->results.score, json_decref);
    }
    if (experiment->results.scorer)
        experiment->results.score = qs_score(experiment, source, err);
    return experiment->results.scorer && !experiment->results.score ? -1 : 0;
}
