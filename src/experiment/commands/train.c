/* Quantization-aware training. */
#include <math.h>

#include "cluster/cluster.h"
#include "experiment/commands/handlers.h"
#include "quantscope/model.h"

/* What one call is to do, beside the options that decide the result. */
struct run_control {
    const char *checkpoint; /* or nullptr */
    size_t stop_at;
};

/* Takes the checkpoint and stop_at out of the options. `checkpoint` is borrowed from `given`. */
static int read_control(const struct qs_experiment *experiment, const json_t *given,
                        json_t *options, struct run_control *control, struct qs_error *err)
{
    static const struct qs_setting_info stop_at = {"stop_at", .kind = QS_KIND_INTEGER,
                                                   .highest = 1e9};
    const json_t *stop = json_object_get(options, stop_at.name);
    double step = 0;

    if (stop && qs_setting_parse(&stop_at, stop, &step, err) < 0)
        return -1;
    *control =
        (struct run_control){qs_text_at(given, "checkpoint"), stop ? (size_t)step : SIZE_MAX};
    if (json_object_del(options, "checkpoint") == 0 && !control->checkpoint)
        return qs_error_set(err, "checkpoint must be a path");
    json_object_del(options, stop_at.name);
    if (!control->checkpoint)
        return 0;
    return qs_experiment_check_output(experiment, control->checkpoint, true, err);
}

static bool same_options(const struct qs_train_options *a, const struct qs_train_options *b)
{
    for (int i = 0; i < QS_TRAIN_OPTION_COUNT; i++)
        if (a->value[i] != b->value[i])
            return false;
    return true;
}

/* What a run that was saved would have to change to become the wanted one, or nullptr. */
static const char *difference(const struct qs_experiment *experiment,
                              const struct qs_experiment *saved,
                              const struct qs_train_options *wanted)
{
    if (!saved->results.training || qs_is_trained(experiment->quantized))
        return "other work";
    if (!g_str_equal(saved->files.model_hash, experiment->files.model_hash))
        return "the training of another model";
    if (!qs_data_same(&saved->data, &experiment->data))
        return "a training on other samples";
    if (qs_plan_digest(saved->quantized->plan) != qs_plan_digest(experiment->quantized->plan) ||
        !same_options(&saved->results.training->options, wanted))
        return "a training with other settings";
    return nullptr;
}

/* A command that is given again goes on from its checkpoint, and replaces no other work. */
static int take_up_checkpoint(struct qs_experiment *experiment, const char *path,
                              const json_t *given, struct qs_error *err)
{
    struct qs_train_options wanted = qs_train_options_default();
    enum qs_file_kind kind;
    struct qs_error absent;

    if (!path || qs_snapshot_is_own(experiment, path))
        return 0;
    bool exists = qs_file_identify(path, &kind, &absent) == 0 && kind == QS_FILE_SNAPSHOT;
    if (qs_cluster_any(&exists, err) < 0)
        return -1;
    if (!exists)
        return 0;
    g_autoptr(qs_experiment) saved = qs_experiment_inspect(path, nullptr, &experiment->host, err);
    if (!saved || qs_policy_settle(experiment, err) < 0 ||
        qs_train_options_update(&wanted, given, err) < 0)
        return -1;
    const char *other = difference(experiment, saved, &wanted);
    if (other)
        return qs_error_set(err,
                            "will not replace %s: it holds %s; give it in place of the model to go "
                            "on from it, or delete it",
                            path, other);
    qs_experiment_adopt(experiment, g_steal_pointer(&saved->quantized));
    experiment->results.training = g_steal_pointer(&saved->results.training);
    experiment->results.training_version = experiment->results.version;
    qs_undo_clear(experiment);
    qs_snapshot_claim(experiment, path);
    qs_host_say(&experiment->host, QS_NOTE, "going on from step %zu in %s",
                experiment->results.training->history.step, path);
    return 0;
}

/* A run that is under way goes on unless it is given other options. */
static int choose_run(struct qs_experiment *experiment, const json_t *given, struct qs_error *err)
{
    const struct qs_training *before = qs_experiment_training(experiment);
    struct qs_train_options options = before ? before->options : qs_train_options_default();

    if (qs_train_options_update(&options, given, err) < 0)
        return -1;
    if (before && same_options(&options, &before->options))
        return 0;
    if (before && before->history.step > 0)
        qs_host_say(&experiment->host, QS_NOTE,
                    "the options differ from those of the unfinished training, so a new run begins "
                    "from its best state");
    qs_training_free(experiment->results.training);
    experiment->results.training = qs_training_new(&options);
    experiment->results.training_version = experiment->results.version;
    return 0;
}

static json_t *describe(const struct qs_training *training)
{
    const struct qs_training_history *history = &training->history;
    json_t *curve = json_array();

    for (const struct qs_training_point *point = history->points;
         point < history->points + history->count; point++)
        json_array_append_new(curve,
                              json_pack("{so so so so so}", "step", qs_json_size(point->step),
                                        "loss", qs_json_number(point->loss), "held_out_loss",
                                        qs_json_number(point->held_out_loss), "cosine_error",
                                        qs_json_number(point->cosine_error), "sqnr_db",
                                        qs_json_number(point->sqnr_db)));
    return json_pack("{so sb so so so so so so so so}", "options",
                     qs_train_options_json(&training->options), "finished",
                     qs_training_finished(training), "step", qs_json_size(history->step), "steps",
                     qs_json_size(history->steps), "samples", qs_json_size(history->samples),
                     "held_out", qs_json_size(history->held_out), "best_step",
                     qs_json_size(history->points[history->best].step), "start_db",
                     qs_json_number(history->points[0].sqnr_db), "best_db",
                     qs_json_number(history->points[history->best].sqnr_db), "curve", curve);
}

/* Keeps one entry of the history at the step that the run has reached, so that any copy of the work
 * can repeat it. It has all the options, since a run that was taken up again is not given them. */
static void record(struct qs_experiment *experiment, bool goes_on)
{
    const struct qs_training *training = experiment->results.training;
    json_t *last =
        json_array_get(experiment->history.entries, experiment->history.present->entry_count - 1);
    json_t *options = qs_train_options_json(&training->options);
    json_t *arguments = json_pack("{so}", "options", options);

    if (!qs_training_finished(training))
        json_object_set_new(options, "stop_at", qs_json_size(training->history.step));
    if (goes_on && g_strcmp0(qs_text_at(last, "command"), "train") == 0)
        json_object_set_new(last, "arguments", arguments);
    else
        qs_history_add(experiment, "train", arguments);
}

static int save_checkpoint(struct qs_experiment *experiment, const struct run_control *control,
                           struct qs_error *err)
{
    if (!control->checkpoint)
        return 0;
    return qs_session_write(experiment, control->checkpoint, err);
}

static int advance(struct qs_experiment *experiment, struct qs_trainer *trainer,
                   const struct run_control *control, struct qs_error *err)
{
    const struct qs_training_history *history = &experiment->results.training->history;
    size_t checks = history->count;
    size_t best = history->best;

    if (qs_trainer_advance(trainer, err) < 0)
        return -1;
    experiment->files.changes++;
    record(experiment, checks > 0);
    if (history->best != best) {
        experiment->results.training_version = ++experiment->results.version;
        qs_undo_clear(experiment);
    }
    if (!control->checkpoint)
        qs_recovery_keep_up(experiment);
    return history->count == checks ? 0 : save_checkpoint(experiment, control, err);
}

static bool has_work(const struct qs_training *training, const struct run_control *control)
{
    const struct qs_training_history *history = &training->history;

    return !qs_training_finished(training) &&
           (history->count == 0 || history->step < control->stop_at ||
            history->step == history->steps);
}

static int run(struct qs_experiment *experiment, const struct run_control *control,
               struct qs_error *err)
{
    struct qs_training *training = experiment->results.training;
    struct qs_trainer *trainer = nullptr;
    struct qs_error unsaved;
    int rc = 0;

    if (qs_data_calibrate(experiment, err) == 0)
        trainer = qs_trainer_new(training, experiment->quantized, experiment->data.fitter,
                                 &experiment->job, err);
    if (!trainer)
        return -1;
    while (rc == 0 && has_work(training, control))
        rc = advance(experiment, trainer, control, err);
    qs_trainer_free(trainer);
    if (rc == 0 && !qs_training_finished(training))
        return save_checkpoint(experiment, control, err);
    if (rc < 0 && err->cancelled && save_checkpoint(experiment, control, &unsaved) < 0)
        qs_host_say(&experiment->host, QS_WARNING, "%s", unsaved.message);
    return rc;
}

/* Refuses what can be refused before the fit, which may take long. */
static int read_options(struct qs_experiment *experiment, const json_t *given, json_t *options,
                        struct run_control *control, struct qs_error *err)
{
    struct qs_train_options checked = qs_train_options_default();

    qs_each_member (given, name, value)
        json_object_set_new(options, name, qs_json_interpret(value));
    if (read_control(experiment, given, options, control, err) < 0 ||
        qs_train_options_update(&checked, options, err) < 0)
        return -1;
    if (!qs_data_calibration(experiment, err))
        return -1;
    return qs_train_check(&checked, experiment->quantized->model, experiment->data.fitter, err);
}

static json_t *train(struct qs_experiment *experiment, const json_t *arguments,
                     struct qs_error *err)
{
    g_autoptr(json_t) options = json_object();
    struct run_control control;

    if (read_options(experiment, json_object_get(arguments, "options"), options, &control, err) <
            0 ||
        take_up_checkpoint(experiment, control.checkpoint, options, err) < 0 ||
        qs_experiment_fit(experiment, err) < 0 || choose_run(experiment, options, err) < 0)
        return nullptr;
    if (!qs_training_finished(experiment->results.training) && run(experiment, &control, err) < 0) {
        /* The options of a run that never began must not pass to the next. */
        if (experiment->results.training->history.count == 0 && !err->cancelled)
            g_clear_pointer(&experiment->results.training, qs_training_free);
        return nullptr;
    }
    record(experiment, true);
    if (!experiment->job.no_metrics && qs_experiment_measure(experiment, err) < 0)
        return nullptr;
    json_t *result = describe(experiment->results.training);
    if (qs_training_finished(experiment->results.training))
        g_clear_pointer(&experiment->results.training, qs_training_free);
    return result;
}

const struct qs_command qs_train_commands[] = {
    {"train",
     'T',
     {{"options", QS_ARG_TABLE, true}},
     "Train the quantized model by distillation, from its fit",
     QS_COMMAND_RESUMES | QS_COMMAND_ANALYSES,
     train},
    {},
};
