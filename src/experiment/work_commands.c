/* Commands that compute. */
#include "experiment/describe.h"
#include "experiment/state.h"

static void warn_of_lost_training(const struct qs_experiment *experiment)
{
    const struct qs_quantized *quantized = experiment->quantized;
    size_t lost = 0;

    for (const struct qs_layer *layer = quantized->layers;
         layer < quantized->layers + quantized->layer_count; layer++)
        lost += layer->fit && layer->fit->trained && !layer->fresh;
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
    const struct qs_source *source = qs_data_calibration(experiment, err);
    if (!source)
        return -1;
    warn_of_lost_training(experiment);
    return qs_quantized_fit(experiment->quantized, source, &experiment->job, err);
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

    experiment->changes += work_done(experiment->quantized) != done;
    return rc;
}

bool qs_experiment_measured(const struct qs_experiment *experiment)
{
    return experiment->metrics && experiment->measured_version == experiment->version;
}

int qs_experiment_measure(struct qs_experiment *experiment, struct qs_error *err)
{
    if (qs_experiment_fit(experiment, err) < 0)
        return -1;
    if (qs_experiment_measured(experiment) && (!experiment->scorer || experiment->score))
        return 0;
    const struct qs_source *source = qs_data_evaluation(experiment, err);
    if (!source)
        return -1;
    if (!qs_experiment_measured(experiment)) {
        struct qs_metrics *metrics =
            qs_measure(experiment->quantized, source, &experiment->job, err);

        if (!metrics)
            return -1;
        qs_metrics_free(experiment->metrics);
        experiment->metrics = metrics;
        experiment->measured_version = experiment->version;
        g_clear_pointer(&experiment->score, json_decref);
    }
    if (experiment->scorer)
        experiment->score = qs_score(experiment, source, err);
    return experiment->scorer && !experiment->score ? -1 : 0;
}

static json_t *quantize(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    bool can_measure = experiment->data || qs_text_at(experiment->data_options, "eval");

    if (experiment->job.no_metrics || !can_measure)
        return qs_command_done(qs_experiment_fit(experiment, err));
    return qs_command_done(qs_experiment_measure(experiment, err));
}

static json_t *calibrate(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    if (!experiment->quantized->calibrated) {
        const struct qs_source *source = qs_data_calibration(experiment, err);

        if (!source ||
            qs_quantized_calibrate(experiment->quantized, source, &experiment->job, err) < 0)
            return nullptr;
    }
    return qs_command_done(qs_policy_settle(experiment, err));
}

static json_t *metrics(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    return qs_experiment_measure(experiment, err) < 0 ? nullptr : qs_describe_metrics(experiment);
}

static json_t *metric(struct qs_experiment *experiment, const json_t *arguments,
                      struct qs_error *err)
{
    const char *path = qs_text_at(arguments, "path");

    if (path)
        return qs_command_done(qs_score_use_file(experiment, path, err));
    qs_experiment_set_scorer(experiment, nullptr);
    return json_null();
}

static json_t *data(struct qs_experiment *experiment, const json_t *arguments, struct qs_error *err)
{
    g_autoptr(json_t) given = json_object();
    const char *name;
    json_t *value;

    json_object_foreach (json_object_get(arguments, "options"), name, value)
        if (qs_options_set(given, name, value, err) < 0)
            return nullptr;
    g_autoptr(json_t) options = qs_options_in(given, QS_SCOPE_DATA);
    if (json_object_size(options) < json_object_size(given))
        return qs_command_done(qs_error_set(err, "data() takes only the options of the samples"));
    return qs_command_done(qs_data_change(experiment, qs_text_at(arguments, "path"), options, err));
}

const struct qs_command qs_work_commands[] = {
    {"quantize",
     'r',
     {{}},
     "Calibrate, fit the layers that are stale, and measure",
     QS_COMMAND_RESUMES,
     quantize},
    {"calibrate", 0, {{}}, "Gather the statistics, and no more", QS_COMMAND_RESUMES, calibrate},
    {"metrics",
     0,
     {{}},
     "The quantized model against the float one, brought up to date",
     QS_COMMAND_RESUMES,
     metrics},
    {"metric",
     0,
     {{"path", QS_ARG_INPUT, true}},
     "Load a metric of your own, or drop it",
     0,
     metric},
    {"data",
     0,
     {{"path", QS_ARG_INPUT, true}, {"options", QS_ARG_TABLE, true}},
     "Change the samples or their preprocessing",
     0,
     data},
    {},
};
