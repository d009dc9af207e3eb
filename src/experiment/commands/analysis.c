/* Commands that ask what is wrong, and those that act on the answer. */
#include <math.h>

#include "experiment/commands/handlers.h"
#include "experiment/report/analysis_json.h"

constexpr unsigned ANALYSIS = QS_COMMAND_ANALYSES | QS_COMMAND_RESUMES;

static double channel_value(const struct qs_channel_values *values, size_t channel, double fallback)
{
    return values->count ? values->value[channel % values->count] : fallback;
}

static struct qs_preprocessing preprocessing_of(const struct qs_experiment *experiment)
{
    struct qs_data_options options = qs_options_for_data(experiment->data.options, 0);
    struct qs_preprocessing preprocessing = {
        .channels = CLAMP(MAX(options.mean.count, options.std.count), 1, QS_MAX_INPUT_CHANNELS),
        .scale = options.scale != 0 ? options.scale : 1};

    for (size_t c = 0; c < preprocessing.channels; c++) {
        preprocessing.mean[c] = channel_value(&options.mean, c, 0);
        preprocessing.std[c] = channel_value(&options.std, c, 1);
    }
    return preprocessing;
}

static int open_study(struct qs_experiment *experiment, const json_t *arguments,
                      struct qs_study *study, struct qs_error *err)
{
    const struct qs_source *calibration = qs_data_calibration(experiment, err);
    const struct qs_source *evaluation =
        calibration ? qs_data_evaluation(experiment, err) : nullptr;
    double samples = qs_number_at(arguments, "samples");

    if (!evaluation)
        return -1;
    *study = (struct qs_study){
        .quantized = experiment->quantized,
        .calibration = calibration,
        .validation = experiment->data.validation,
        .evaluation = evaluation != calibration ? evaluation : nullptr,
        .preprocessing = preprocessing_of(experiment),
        .samples = samples >= 1 ? (size_t)MIN(samples, (double)evaluation->count) : 0,
        .job = &experiment->job,
        .cache = &experiment->results.scans,
    };
    if (!isnan(samples) && (samples < 1 || samples != floor(samples)))
        return qs_error_set(err, "samples must be a positive whole number, not %g", samples);
    return 0;
}

static int open_fitted_study(struct qs_experiment *experiment, const json_t *arguments,
                             struct qs_study *study, struct qs_error *err)
{
    if (open_study(experiment, arguments, study, err) < 0 || qs_experiment_fit(experiment, err) < 0)
        return -1;
    /* A fit that needed no statistics may have gathered none. */
    if (experiment->quantized->calibrated)
        return 0;
    return qs_data_calibrate(experiment, err);
}

static json_t *inputs(struct qs_experiment *experiment, const json_t *arguments,
                      struct qs_error *err)
{
    struct qs_study study;
    struct qs_input_check *check =
        open_study(experiment, arguments, &study, err) < 0 ? nullptr : qs_check_inputs(&study, err);
    json_t *result = check ? qs_inputs_json(experiment->quantized, check) : nullptr;

    qs_input_check_free(check);
    return result;
}

static int add_scores(struct qs_experiment *experiment, const struct qs_breakdown *breakdown,
                      const json_t *modes, struct qs_error *err)
{
    for (size_t parts = 1; experiment->results.scorer && parts <= QS_PART_BOTH; parts++) {
        g_autoptr(json_t) score =
            qs_score_graph(experiment, breakdown->modes[parts].graph, breakdown->source, err);

        if (!score)
            return -1;
        json_object_set(json_array_get(modes, 0), "score", json_object_get(score, "float"));
        json_object_set(json_array_get(modes, parts), "score", json_object_get(score, "quantized"));
    }
    return 0;
}

static json_t *breakdown(struct qs_experiment *experiment, const json_t *arguments,
                         struct qs_error *err)
{
    struct qs_study study;
    struct qs_breakdown *found = open_fitted_study(experiment, arguments, &study, err) < 0
                                     ? nullptr
                                     : qs_break_down(&study, err);
    json_t *result = found ? qs_breakdown_json(found, study.evaluation != nullptr) : nullptr;

    if (result && add_scores(experiment, found, json_object_get(result, "modes"), err) < 0)
        g_clear_pointer(&result, json_decref);
    qs_breakdown_free(found);
    return result;
}

static json_t *baseline(struct qs_experiment *experiment, const json_t *arguments,
                        struct qs_error *err)
{
    struct qs_study study;
    struct qs_metrics *metrics =
        open_study(experiment, arguments, &study, err) < 0 ? nullptr : qs_baseline(&study, err);
    json_t *result = metrics ? qs_baseline_json(metrics) : nullptr;

    qs_metrics_free(metrics);
    return result;
}

static json_t *sensitivity(struct qs_experiment *experiment, const json_t *arguments,
                           struct qs_error *err)
{
    struct qs_study study;
    struct qs_sensitivity *found = open_fitted_study(experiment, arguments, &study, err) < 0
                                       ? nullptr
                                       : qs_scan_sensitivity(&study, err);
    json_t *result = found ? qs_sensitivity_json(experiment->quantized, found) : nullptr;

    qs_sensitivity_free(found);
    return result;
}

static json_t *findings(struct qs_experiment *experiment, const json_t *arguments,
                        struct qs_error *err)
{
    struct qs_study study;
    g_autoptr(GPtrArray) found = open_fitted_study(experiment, arguments, &study, err) < 0
                                     ? nullptr
                                     : qs_find_faults(&study, err);

    return found ? qs_findings_json(found) : nullptr;
}

/* As one step that can be undone. */
static int edit(struct qs_experiment *experiment, const json_t *changes, struct qs_error *err)
{
    g_autoptr(qs_decisions) before = g_rc_box_acquire(experiment->history.present);

    if (qs_decisions_edit(experiment, changes, err) < 0)
        return -1;
    qs_undo_push(experiment, before);
    return 0;
}

/* The options may come from a snapshot, and so are checked like any others. */
static int change_data(struct qs_experiment *experiment, json_t *given, struct qs_error *err)
{
    static const char *const names[] = {"scale", "mean", "std"};
    g_autoptr(json_t) options = json_object();

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++)
        if (json_object_get(given, names[i]) &&
            qs_options_set(options, names[i], json_object_get(given, names[i]), err) < 0)
            return -1;
    return qs_data_change(experiment, nullptr, options, err);
}

/* A number refers to the list that was last shown, even if another of its fixes came first. */
static json_t *listed_findings(struct qs_experiment *experiment, bool by_number,
                               struct qs_error *err)
{
    json_t *list =
        by_number
            ? json_object_get(json_object_get(experiment->results.analyses, "findings"), "value")
            : qs_analysis_current(experiment, "findings");

    if (list)
        return json_incref(list);
    list = findings(experiment, nullptr, err);
    if (list)
        qs_analysis_keep(experiment, "findings", list);
    return list;
}

static json_t *choose_finding(const json_t *list, double number, struct qs_error *err)
{
    size_t count = json_array_size(list);

    for (size_t i = 0; isnan(number) && i < count; i++)
        if (qs_flag_at(json_array_get(list, i), "alarm") &&
            qs_text_at(json_array_get(list, i), "fix"))
            number = (double)i + 1;
    if (isnan(number)) {
        qs_error_set(err, "no alarm has a fix; to apply that of a note, give its number");
        return nullptr;
    }
    if (number < 1 || number > (double)count || number != floor(number)) {
        qs_error_set(err, "there is no finding %g; there are %zu", number, count);
        return nullptr;
    }
    json_t *finding = json_array_get(list, (size_t)number - 1);
    if (qs_text_at(finding, "fix"))
        return finding;
    qs_error_set(err, "finding %g has no fix", number);
    return nullptr;
}

static json_t *fix(struct qs_experiment *experiment, const json_t *arguments, struct qs_error *err)
{
    double number = qs_number_at(arguments, "number");
    g_autoptr(json_t) list = listed_findings(experiment, !isnan(number), err);
    json_t *finding = list ? choose_finding(list, number, err) : nullptr;
    json_t *data = json_object_get(finding, "data");

    if (!finding ||
        (json_object_size(data) ? change_data(experiment, data, err)
                                : edit(experiment, json_object_get(finding, "changes"), err)) < 0)
        return nullptr;
    qs_host_say(&experiment->host, QS_NOTE, "fixed: %s", qs_text_at(finding, "fix"));
    return json_incref(finding);
}

static int parse_goal(const json_t *table, struct qs_goal *goal, struct qs_error *err)
{
    const json_t *sqnr = json_object_get(table, "min_sqnr");
    const json_t *size = json_object_get(table, "max_size");
    g_autoptr(json_t) decibels = sqnr ? qs_json_interpret(sqnr) : nullptr;

    *goal = (struct qs_goal){.min_sqnr_db = sqnr ? json_number_value(decibels) : NAN};
    if ((!sqnr && !size) ||
        json_object_size(table) != (size_t)(sqnr != nullptr) + (size != nullptr))
        return qs_error_set(err, "the goal takes min_sqnr, max_size or both, and nothing else");
    if (sqnr && !json_is_number(decibels))
        return qs_error_set(err, "min_sqnr must be a number of decibels");
    if (size && qs_bytes_parse(size, &goal->max_bytes, err) < 0)
        return qs_error_prefix(err, "max_size");
    return size && !goal->max_bytes ? qs_error_set(err, "max_size must be above 0") : 0;
}

static json_t *search(struct qs_experiment *experiment, const json_t *arguments,
                      struct qs_error *err)
{
    struct qs_goal goal;
    struct qs_study study;
    json_t *result = nullptr;

    if (parse_goal(json_object_get(arguments, "goal"), &goal, err) < 0 ||
        qs_policy_settle(experiment, err) < 0 || open_study(experiment, arguments, &study, err) < 0)
        return nullptr;
    struct qs_search *found = qs_search_mixed_precision(&study, &goal, err);
    if (found && (!found->met || edit(experiment, found->changes, err) == 0))
        result = qs_search_json(found, &goal);
    qs_search_free(found);
    return result;
}

/* `fix` and `search` make their own undo steps: a change of samples is a step by itself, and a
 * search must show its progress, which an edit does not. */
const struct qs_command qs_analysis_commands[] = {
    {"inputs", 'I', {{}}, "Are the samples what the model expects?", ANALYSIS, inputs},
    {"breakdown",
     'B',
     {{"samples", QS_ARG_NUMBER, true}},
     "Float, weights only, activations only and both; the worst samples",
     ANALYSIS,
     breakdown},
    {"sensitivity",
     'S',
     {{"samples", QS_ARG_NUMBER, true}},
     "What each layer does to the output",
     ANALYSIS,
     sensitivity},
    {"findings",
     'F',
     {{"samples", QS_ARG_NUMBER, true}},
     "What is wrong and why, the worst first",
     ANALYSIS,
     findings},
    {"fix",
     'f',
     {{"number", QS_ARG_NUMBER, true}},
     "Apply a finding's fix, or the first alarm's",
     QS_COMMAND_EDITS | QS_COMMAND_REVERTS,
     fix},
    {"baseline",
     0,
     {{"samples", QS_ARG_NUMBER, true}},
     "The present plan with nearest rounding everywhere",
     ANALYSIS,
     baseline},
    {"search",
     'M',
     {{"goal", QS_ARG_TABLE, false}},
     "Search mixed precision for a min_sqnr or a max_size",
     ANALYSIS,
     search},
    {},
};
