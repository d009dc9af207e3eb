/* Commands that compute. */
#include "experiment/commands/handlers.h"
#include "experiment/report/describe.h"

static json_t *quantize(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    bool can_measure = experiment->data.calibration || qs_text_at(experiment->data.options, "eval");

    if (experiment->job.no_metrics || !can_measure)
        return qs_command_done(qs_experiment_fit(experiment, err));
    return qs_command_done(qs_experiment_measure(experiment, err));
}

static json_t *calibrate(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    if (!experiment->quantized->calibrated && qs_data_calibrate(experiment, err) < 0)
        return nullptr;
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
    g_autoptr(json_t) options =
        qs_options_checked(json_object_get(arguments, "options"), QS_SCOPE_DATA,
                           "data() takes only the options of the samples", err);

    return qs_command_done(
        options ? qs_data_change(experiment, qs_text_at(arguments, "path"), options, err) : -1);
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
