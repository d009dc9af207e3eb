/* Opening the work, and handing it to the screen. */
#include "cli/cli.h"
#include "tui/tui.h"

/* Messages from before the screen is up are shown on it. */
struct opening {
    const struct qs_host *terminal;
    json_t *messages; /* of [severity, text] */
};

static bool report(void *context, const struct qs_progress *progress)
{
    const struct opening *opening = context;

    return opening->terminal->report(opening->terminal->context, progress);
}

static void hold_message(void *context, enum qs_severity severity, const char *text)
{
    struct opening *opening = context;

    if (opening->messages)
        json_array_append_new(opening->messages, json_pack("[i o]", severity, qs_json_raw(text)));
    else
        qs_host_say(opening->terminal, severity, "%s", text);
}

static int show_messages(struct qs_experiment *experiment, void *messages, struct qs_error *)
{
    qs_each_item ((json_t *)messages, index, message)
        qs_host_say(qs_experiment_host(experiment),
                    (enum qs_severity)json_integer_value(json_array_get(message, 0)), "%s",
                    json_string_value(json_array_get(message, 1)));
    return 0;
}

/* A program that is still in its build folder finds the demo among the sources. */
static char *demo_folder(void)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", nullptr);
    g_autofree char *folder = g_path_get_dirname(program ? program : "/");
    g_autofree char *marker = g_build_filename(folder, "config.status", nullptr);

    if (g_file_test(marker, G_FILE_TEST_EXISTS))
        return g_canonicalize_filename(QS_SOURCE_DIR "/data", folder);
    return g_strdup(QS_DATA_DIR);
}

static struct qs_experiment *open_demo(const json_t *given, const struct qs_host *host,
                                       struct qs_error *err)
{
    g_autofree char *folder = demo_folder();
    g_autofree char *model = g_build_filename(folder, "demo.h5", nullptr);
    g_autofree char *samples = g_build_filename(folder, "demo-samples.h5", nullptr);
    g_autofree char *test = g_build_filename(folder, "demo-test.h5", nullptr);
    g_autoptr(json_t) options = json_pack("{si so}", "weight_bits", 4, "eval", qs_json_raw(test));

    json_object_update(options, (json_t *)given);
    return qs_experiment_open(model, samples, options, host, err);
}

/* The console is left for the caller to free, after the experiment. */
static int show(const struct qs_request *request, struct qs_experiment *experiment,
                json_t *messages, struct qs_console **console, bool *searching,
                struct qs_error *err)
{
    struct qs_worker *worker = qs_worker_start(experiment, err);

    if (!worker)
        return -1;
    *console = qs_console_new(worker);
    qs_worker_call(worker, "opening", show_messages, messages, nullptr);
    json_t *goal = qs_request_goal(request);
    if (goal)
        qs_worker_submit(worker, "search", goal);
    if (request->flags[QS_FLAG_ANALYZE])
        qs_worker_submit(worker, "findings", nullptr);
    int outcome = qs_tui_run(worker, *console, err);
    const struct qs_frame *last = qs_worker_frame(worker);
    *searching = g_strcmp0(last->activity, "search") == 0;
    qs_frame_free(last);
    g_autofree char *kept = qs_worker_stop(worker, outcome != 0);
    if (kept)
        qs_host_say(request->host, QS_WARNING,
                    "the unsaved work is kept in %s; the same command offers to recover it", kept);
    if (outcome <= 0)
        return outcome;
    qs_terminal_set_signal(outcome);
    return qs_error_cancel(err);
}

/* -o is where the save key writes. The other outputs are written at the end, if they can be. */
static int write_outputs(const struct qs_request *request, struct qs_experiment *experiment,
                         bool searching, struct qs_error *err)
{
    unsigned possible = ~(1U << QS_FLAG_OUTPUT);
    g_autoptr(GString) missing = g_string_new(nullptr);

    if (!qs_quantized_ready(qs_experiment_quantized(experiment)))
        possible = 1U << QS_FLAG_WRITE_POLICY | 1U << QS_FLAG_WRITE_SCRIPT;
    if (searching)
        possible = 0;
    for (int flag = QS_FLAG_EXPORT; flag <= QS_FLAG_WRITE_SCRIPT; flag++)
        if (request->flags[flag] && qs_flags[flag].placeholder && !(possible & 1U << flag))
            g_string_append_printf(missing, "%s%s", missing->len ? ", " : "", request->flags[flag]);
    int rc = qs_outputs_write(request, experiment, possible, err);
    if (rc == 0 && missing->len)
        rc = qs_error_set(err, "did not write %s: %s", missing->str,
                          searching ? "the search had not ended" : "some layers are not fitted");
    if (rc < 0)
        qs_experiment_rescue(experiment);
    return rc;
}

int qs_cli_workbench(const struct qs_request *request, struct qs_error *err)
{
    g_autoptr(json_t) messages = json_array();
    struct opening opening = {request->host, messages};
    struct qs_host host = {request->host->language, report, hold_message, &opening};
    struct qs_console *console = nullptr;
    struct qs_experiment *experiment;
    bool searching = false;
    int rc = -1;

    if (request->operand_count == 0)
        experiment = open_demo(request->options, &host, err);
    else
        experiment = qs_experiment_open(request->operands[0], request->operands[1],
                                        request->options, &host, err);
    opening.messages = nullptr;
    if (experiment && qs_outputs_check(request, experiment, err) == 0 &&
        qs_host_poll(&host, err) == 0) {
        if (request->flags[QS_FLAG_OUTPUT])
            qs_experiment_set_snapshot_path(experiment, request->flags[QS_FLAG_OUTPUT]);
        if (show(request, experiment, messages, &console, &searching, err) == 0)
            rc = write_outputs(request, experiment, searching, err);
    }
    qs_experiment_free(experiment);
    qs_console_free(console);
    return rc;
}
