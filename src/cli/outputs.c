/* The files that the command line asks for. */
#include <string.h>

#include "cli/cli.h"
#include "quantscope/dataset.h"

/* In the order of writing: the snapshot first, since it can give all the others again. */
static const struct output {
    enum qs_flag flag;
    const char *command, *format;
} outputs[] = {
    {QS_FLAG_OUTPUT, "save", nullptr},
    {QS_FLAG_EXPORT, "export", nullptr},
    {QS_FLAG_JSON, "report", "json"},
    {QS_FLAG_CSV, "report", "csv"},
    {QS_FLAG_REPORT, "report", "html"},
    {QS_FLAG_THRESHOLDS, "write_thresholds", nullptr},
    {QS_FLAG_WRITE_POLICY, "write_policy", nullptr},
    {QS_FLAG_WRITE_SCRIPT, "write_script", nullptr},
};

bool qs_is_standard_output(const char *path)
{
    return g_strcmp0(path, "-") == 0 || g_strcmp0(path, "/dev/stdout") == 0;
}

bool qs_outputs_take_standard_output(const struct qs_request *request)
{
    for (size_t i = 0; i < G_N_ELEMENTS(outputs); i++)
        if (qs_is_standard_output(request->flags[outputs[i].flag]))
            return true;
    return false;
}

static int check_against_operands(const struct qs_request *request, enum qs_flag flag,
                                  struct qs_error *err)
{
    const char *path = request->flags[flag];

    /* Whether the first operand is a snapshot, and so may be replaced, is not known yet. */
    for (size_t i = flag == QS_FLAG_OUTPUT; i < request->operand_count; i++) {
        g_autofree char *file = qs_data_file(request->operands[i]);

        if (qs_output_check(path, file, err) < 0)
            return -1;
    }
    return qs_output_check(path, nullptr, err);
}

int qs_outputs_check(const struct qs_request *request, const struct qs_experiment *experiment,
                     struct qs_error *err)
{
    g_autoptr(GHashTable) seen = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);

    for (size_t i = 0; i < G_N_ELEMENTS(outputs); i++) {
        enum qs_flag flag = outputs[i].flag;
        const char *path = request->flags[flag];

        if (!path)
            continue;
        if (qs_is_standard_output(path) && flag <= QS_FLAG_EXPORT)
            return qs_error_set(err, "--%s needs a file, not standard output", qs_flags[flag].name);
        if (!g_hash_table_add(seen, g_canonicalize_filename(path, nullptr)) &&
            strcmp(path, "/dev/null") != 0)
            return qs_error_set(err, "two outputs would be written to %s", path);
        if (qs_is_standard_output(path))
            continue;
        if (experiment ? qs_experiment_check_output(experiment, path, flag == QS_FLAG_OUTPUT, err)
                       : check_against_operands(request, flag, err))
            return -1;
    }
    return 0;
}

static int write_output(const struct qs_request *request, struct qs_experiment *experiment,
                        const struct output *output, struct qs_error *err)
{
    const char *path = request->flags[output->flag];
    json_t *arguments =
        json_pack("{so* ss*}", "path", qs_is_standard_output(path) ? nullptr : qs_json_raw(path),
                  "format", output->format);

    if (output->flag == QS_FLAG_EXPORT && request->flags[QS_FLAG_FLOAT_WEIGHTS])
        json_object_set_new(arguments, "float_weights", json_true());
    g_autoptr(json_t) result = qs_command_run(experiment, output->command, arguments, err);
    if (json_is_string(result))
        fputs(json_string_value(result), stdout);
    return result ? 0 : -1;
}

int qs_outputs_write(const struct qs_request *request, struct qs_experiment *experiment,
                     unsigned which, struct qs_error *err)
{
    int rc = 0;

    for (size_t i = 0; i < G_N_ELEMENTS(outputs) && !(rc < 0 && err->cancelled); i++) {
        struct qs_error failure = {};

        if (!(which & 1U << outputs[i].flag) || !request->flags[outputs[i].flag] ||
            write_output(request, experiment, &outputs[i], &failure) == 0)
            continue;
        if (rc < 0)
            qs_host_say(request->host, QS_FAILURE, "%s", err->message);
        *err = failure;
        rc = -1;
    }
    return rc;
}
