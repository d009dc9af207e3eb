/* The whole job with no screen. */
#include "cli/cli.h"

static int run(struct qs_experiment *experiment, const char *command, struct qs_error *err)
{
    g_autoptr(json_t) result = qs_command_run(experiment, command, nullptr, err);

    return result ? 0 : -1;
}

static int search(const struct qs_request *request, struct qs_experiment *experiment,
                  struct qs_error *err)
{
    json_t *goal = qs_request_goal(request);
    g_autoptr(json_t) result = goal ? qs_command_run(experiment, "search", goal, err) : json_null();

    if (!result)
        return -1;
    return !goal || qs_flag_at(result, "met") ? 0
                                              : qs_error_set(err, "%s", qs_text_at(result, "text"));
}

/* With wrong preprocessing every other figure looks healthy, so this is never left unsaid. */
static int check_inputs(const struct qs_request *request, struct qs_experiment *experiment,
                        struct qs_error *err)
{
    g_autoptr(json_t) check = qs_command_run(experiment, "inputs", nullptr, err);

    if (check && (!qs_flag_at(check, "ok") || qs_flag_at(check, "doubtful")))
        qs_host_say(request->host, QS_WARNING, "%s", qs_text_at(check, "verdict"));
    return check ? 0 : -1;
}

static void raise_alarms(const struct qs_request *request, struct qs_experiment *experiment)
{
    struct qs_error never;
    g_autoptr(json_t) summary = qs_command_run(experiment, "summary", nullptr, &never);

    qs_each_item (json_object_get(summary, "alarms"), index, alarm)
        qs_host_say(request->host, QS_WARNING, "%s", qs_text_at(alarm, "text"));
}

/* The page is for reading, so it gets the analyses unasked if there are samples for them. */
static int analyze(const struct qs_request *request, struct qs_experiment *experiment,
                   json_t **findings, struct qs_error *err)
{
    bool reports =
        !qs_flag_at(request->options, "no_metrics") && qs_experiment_has_data(experiment);
    bool in_full = request->flags[QS_FLAG_ANALYZE] || (reports && request->flags[QS_FLAG_REPORT]);

    if ((reports || in_full) && check_inputs(request, experiment, err) < 0)
        return -1;
    raise_alarms(request, experiment);
    if (!in_full)
        return 0;
    if (run(experiment, "breakdown", err) < 0 || run(experiment, "sensitivity", err) < 0)
        return -1;
    *findings = qs_command_run(experiment, "findings", nullptr, err);
    return *findings ? 0 : -1;
}

static void print_results(struct qs_experiment *experiment, const json_t *findings)
{
    struct qs_error never;
    g_autoptr(json_t) layers = qs_command_run(experiment, "layers", nullptr, &never);
    g_autoptr(json_t) summary = qs_command_run(experiment, "summary", nullptr, &never);

    qs_terminal_clear_bar();
    qs_print_layers(layers);
    putchar('\n');
    qs_print_summary(summary);
    if (findings)
        qs_print_findings(findings);
}

/* The requested snapshot is left alone: it may hold finished work. */
static int rescue(struct qs_experiment *experiment)
{
    qs_experiment_rescue(experiment);
    return -1;
}

/* Takes over `arguments`. `print` shows the command's own result, and may be nullptr. */
static int work(const struct qs_request *request, const char *command, json_t *arguments,
                void (*print)(const json_t *result), struct qs_error *err)
{
    g_autoptr(json_t) given = arguments;
    g_autoptr(json_t) result = nullptr;
    g_autoptr(qs_experiment) experiment = qs_experiment_open(
        request->operands[0], request->operands[1], request->options, request->host, err);
    g_autoptr(json_t) findings = nullptr;

    if (!experiment || qs_outputs_check(request, experiment, err) < 0)
        return -1;
    if (search(request, experiment, err) == 0)
        result = qs_command_run(experiment, command, json_incref(given), err);
    if (!result)
        return rescue(experiment);
    if (analyze(request, experiment, &findings, err) < 0 ||
        qs_outputs_write(request, experiment, ~0U, err) < 0)
        return rescue(experiment);
    if (qs_outputs_take_standard_output(request))
        return 0;
    print_results(experiment, findings);
    if (print)
        print(result);
    return 0;
}

int qs_cli_quantize(const struct qs_request *request, struct qs_error *err)
{
    return work(request, "quantize", nullptr, nullptr, err);
}

int qs_cli_train(const struct qs_request *request, struct qs_error *err)
{
    for (int flag = QS_FLAG_CHECKPOINT; flag <= QS_FLAG_STOP_AT; flag++)
        if (request->flags[flag])
            json_object_set_new(request->training, qs_flags[flag].name,
                                qs_json_raw(request->flags[flag]));
    return work(request, "train", json_pack("{sO}", "options", request->training),
                qs_print_training, err);
}
