/* Commands that write files. */
#include <errno.h>
#include <glib/gstdio.h>
#include <string.h>

#include "experiment/commands/handlers.h"
#include "experiment/report/describe.h"
#include "experiment/report/formats.h"
#include "experiment/report/lua_text.h"
#include "io/atomic.h"
#include "quantscope/export.h"

static json_t *save(struct qs_experiment *experiment, const json_t *arguments, struct qs_error *err)
{
    const char *path = qs_text_at(arguments, "path");

    if (!path)
        path = experiment->files.snapshot_path;
    if (!path)
        return qs_command_done(qs_error_set(err, "save: give the path of the snapshot"));
    if (qs_session_write(experiment, path, err) < 0)
        return nullptr;
    qs_experiment_set_snapshot_path(experiment, path);
    experiment->files.saved_changes = experiment->files.changes;
    qs_recovery_drop(experiment);
    qs_host_say(&experiment->host, QS_NOTE, "saved %s", experiment->files.snapshot_path);
    return json_null();
}

static json_t *export(struct qs_experiment *experiment, const json_t *arguments,
                      struct qs_error *err)
{
    struct qs_export_options options = {.float_weights = qs_flag_at(arguments, "float_weights")};
    const char *path = qs_text_at(arguments, "path");

    if (qs_experiment_fit(experiment, err) < 0)
        return nullptr;
    g_autofree struct qs_export_report *report =
        qs_export_onnx(experiment->quantized, qs_writes_files() ? path : nullptr, &options, err);
    if (!report)
        return nullptr;
    qs_host_say(&experiment->host, QS_NOTE,
                "exported %s (opset %d); %s runs %zu of its %zu layers in integers", path,
                report->opset, experiment->quantized->plan->target->name, report->integer_count,
                report->layer_count);
    return json_pack("{so si so so so}", "path", qs_json_raw(path), "opset", report->opset, "bytes",
                     qs_json_size(report->bytes), "layers", qs_json_size(report->layer_count),
                     "integer_layers", qs_json_size(report->integer_count));
}

json_t *qs_command_write(struct qs_experiment *experiment, const json_t *arguments, char *text,
                         struct qs_error *err)
{
    g_autofree char *owned = text;
    const char *path = qs_text_at(arguments, "path");

    if (!path)
        return qs_json_raw(owned);
    if (qs_writes_files() && qs_atomic_write(path, owned, strlen(owned), err) < 0)
        return nullptr;
    if (g_file_test(path, G_FILE_TEST_IS_REGULAR))
        qs_host_say(&experiment->host, QS_NOTE, "wrote %s", path);
    return json_null();
}

static const struct {
    const char *name;
    char *(*format)(const json_t *report);
    bool detailed;
} report_formats[] = {
    {"json", qs_format_json, false},
    {"csv", qs_format_csv, false},
    {"html", qs_format_html, true},
    {"htm", qs_format_html, true},
};

static json_t *report(struct qs_experiment *experiment, const json_t *arguments,
                      struct qs_error *err)
{
    const char *path = qs_text_at(arguments, "path");
    const char *format = qs_text_at(arguments, "format");
    const char *extension = path ? strrchr(path, '.') : ".json";

    if (!format && !extension)
        format = "";
    for (size_t i = 0; i < G_N_ELEMENTS(report_formats); i++) {
        if (g_ascii_strcasecmp(format ? format : extension + 1, report_formats[i].name) != 0)
            continue;
        g_autoptr(json_t) content = qs_describe_report(experiment, report_formats[i].detailed);
        return qs_command_write(experiment, arguments, report_formats[i].format(content), err);
    }
    qs_error_set(err, "report: the file's extension, or the format, must be html, json or csv");
    return nullptr;
}

static json_t *write_thresholds(struct qs_experiment *experiment, const json_t *arguments,
                                struct qs_error *err)
{
    if (qs_experiment_fit(experiment, err) < 0)
        return nullptr;
    g_autoptr(json_t) thresholds = qs_describe_thresholds(experiment->quantized);
    return qs_command_write(experiment, arguments, qs_format_json(thresholds), err);
}

static json_t *write_policy(struct qs_experiment *experiment, const json_t *arguments,
                            struct qs_error *err)
{
    if (qs_policy_settle(experiment, err) < 0)
        return nullptr;
    return qs_command_write(experiment, arguments, qs_lua_policy(experiment->quantized), err);
}

static json_t *recover(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    return qs_command_done(qs_recovery_restore(experiment, err));
}

static json_t *discard(struct qs_experiment *experiment, const json_t *, struct qs_error *err)
{
    g_autofree char *path = qs_recovery_find(experiment);

    if (path && g_unlink(path) < 0)
        return qs_command_done(qs_error_set(err, "%s: %s", path, g_strerror(errno)));
    return json_null();
}

const struct qs_command qs_recovery_commands[] = {
    {.name = "recover",
     .help = "Bring back the work that a crash or a lost connection left unsaved",
     .run = recover},
    {.name = "discard", .help = "Delete the work that recover would bring back", .run = discard},
    {},
};

const struct qs_command qs_file_commands[] = {
    {"save", 'w', {{"path", QS_ARG_OUTPUT, true}}, "Save a snapshot", QS_COMMAND_SAVES, save},
    {"export",
     'e',
     {{"path", QS_ARG_OUTPUT, false}, {"float_weights", QS_ARG_BOOLEAN, true}},
     "Write the quantized model as QDQ ONNX",
     0,
     export},
    {"report",
     0,
     {{"path", QS_ARG_OUTPUT, true}, {"format", QS_ARG_TEXT, true}},
     "Write a report as html, json or csv",
     0,
     report},
    {"write_thresholds",
     0,
     {{"path", QS_ARG_OUTPUT, true}},
     "Write every threshold and scale as JSON",
     0,
     write_thresholds},
    {"write_policy",
     0,
     {{"path", QS_ARG_OUTPUT, true}},
     "Write the plan as a Lua policy",
     0,
     write_policy},
    {},
};
