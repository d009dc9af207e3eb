/* The table of subcommands, and the short ones. */
#include <string.h>

#include "cli/cli.h"
#include "experiment/report/formats.h"
#include "io/atomic.h"
#include "lua/language.h"
#include "quantscope/model.h"

/* Takes over `result`, which is nullptr after a failure. Writes it as JSON where asked, and prints
 * it unless that went to standard output. */
static int deliver(const struct qs_request *request, json_t *result,
                   void (*print)(const json_t *result), struct qs_error *err)
{
    g_autoptr(json_t) owned = result;
    const char *path = request->flags[QS_FLAG_JSON];
    g_autofree char *text = owned && path ? qs_format_json(owned) : nullptr;

    qs_terminal_clear_bar();
    if (!owned)
        return -1;
    if (qs_is_standard_output(path)) {
        fputs(text, stdout);
        return 0;
    }
    print(owned);
    return path ? qs_atomic_write(path, text, strlen(text), err) : 0;
}

static int run(const struct qs_request *request, struct qs_error *err)
{
    return qs_lua_run_script(request->operands[0], request->operands + 1, request->options,
                             request->host, err);
}

static void print_inference(const json_t *result)
{
    printf("%zu samples", qs_size_at(result, "samples"));
    if (json_is_number(json_object_get(result, "top1")))
        printf("  top-1 %.2f%%  top-5 %.2f%%", 100 * qs_number_at(result, "top1"),
               100 * qs_number_at(result, "top5"));
    putchar('\n');
}

static int infer(const struct qs_request *request, struct qs_error *err)
{
    return deliver(request,
                   qs_infer_file(request->operands[0], request->operands[1],
                                 request->flags[QS_FLAG_OUTPUT], request->options, request->host,
                                 err),
                   print_inference, err);
}

static int import(const struct qs_request *request, struct qs_error *err)
{
    return deliver(request,
                   qs_import_file(request->operands[0], request->flags[QS_FLAG_OUTPUT],
                                  request->options, request->host, err),
                   qs_print_file, err);
}

static void print_export(const json_t *result)
{
    g_autofree char *size = qs_bytes_text(qs_size_at(result, "bytes"));

    printf("%s  opset %zu  %zu of %zu layers in integers\n", size, qs_size_at(result, "opset"),
           qs_size_at(result, "integer_layers"), qs_size_at(result, "layers"));
}

static int export(const struct qs_request *request, struct qs_error *err)
{
    const char *path = request->operands[0];
    struct qs_host silent = {.report = request->host->report};
    g_autoptr(qs_experiment) experiment = qs_experiment_inspect(path, nullptr, &silent, err);

    if (!experiment)
        return -1;
    if (!qs_quantized_ready(qs_experiment_quantized(experiment)))
        return qs_error_set(
            err, "%s was saved before all its layers were fitted; quantize it first", path);
    json_t *arguments =
        json_pack("{so sb}", "path", qs_json_raw(request->flags[QS_FLAG_OUTPUT]), "float_weights",
                  request->flags[QS_FLAG_FLOAT_WEIGHTS] != nullptr);
    return deliver(request, qs_command_run(experiment, "export", arguments, err), print_export,
                   err);
}

static int diff(const struct qs_request *request, struct qs_error *err)
{
    g_autoptr(qs_experiment) second =
        qs_experiment_inspect(request->operands[1], nullptr, request->host, err);

    if (!second)
        return -1;
    return deliver(request,
                   qs_command_run(second, "compare",
                                  json_pack("{so}", "path", qs_json_raw(request->operands[0])),
                                  err),
                   qs_print_difference, err);
}

/* A snapshot is described with the work in it. */
static json_t *describe(const char *path, const struct qs_host *host, struct qs_error *err)
{
    g_autoptr(json_t) description = qs_file_describe(path, err);

    if (g_strcmp0(qs_text_at(description, "kind"), qs_file_kind_name(QS_FILE_SNAPSHOT)) != 0)
        return g_steal_pointer(&description);
    g_autoptr(qs_experiment) experiment = qs_experiment_inspect(path, nullptr, host, err);
    if (!experiment)
        return nullptr;
    json_object_set_new(description, "summary",
                        qs_command_run(experiment, "summary", nullptr, err));
    json_object_set_new(description, "table", qs_command_run(experiment, "layers", nullptr, err));
    return g_steal_pointer(&description);
}

static int info(const struct qs_request *request, struct qs_error *err)
{
    return deliver(request, describe(request->operands[0], request->host, err), qs_print_file, err);
}

constexpr unsigned ALL = ~0U;
constexpr unsigned SAMPLES = 1U << QS_SCOPE_DATA | 1U << QS_SCOPE_RUN;
constexpr int OUTPUT = 1U << QS_FLAG_OUTPUT;
constexpr int JSON = 1U << QS_FLAG_JSON;
constexpr unsigned TRAINING = 1U << QS_FLAG_CHECKPOINT | 1U << QS_FLAG_STOP_AT;

const struct qs_subcommand qs_subcommands[] = {
    {"", "[MODEL [DATA]] [OPTIONS]", "The workbench; with no arguments, on the built-in demo", 0, 2,
     ALL, ~TRAINING, 0, qs_cli_workbench},
    {"quantize", "MODEL DATA [OPTIONS]", "The same job with no screen; prints the layer table", 1,
     2, ALL, ~TRAINING, QS_TAKES_RANKS, qs_cli_quantize},
    {"train", "MODEL DATA [OPTIONS]",
     "Quantize, then train by distillation; goes on from a checkpoint", 1, 2, ALL, ALL,
     QS_TAKES_RANKS, qs_cli_train},
    {"run", "[OPTIONS] SCRIPT.lua [ARGS]", "Run a batch script", 1, SIZE_MAX, ALL, 0,
     QS_TAKES_RANKS, run},
    {"infer", "MODEL DATA [-o OUT.h5]",
     "Run a model or snapshot; writes its outputs, and prints top-1 if there are labels", 2, 2,
     SAMPLES, OUTPUT | JSON, 0, infer},
    {"import", "SOURCE -o OUT.h5", "Write a model, arrays or a folder of images as HDF5", 1, 1,
     SAMPLES, OUTPUT | JSON, QS_WRITES_OUTPUT, import},
    {"export", "SNAPSHOT -o OUT.onnx", "Write a snapshot's quantized model as QDQ ONNX", 1, 1,
     1U << QS_SCOPE_RUN, OUTPUT | JSON | 1U << QS_FLAG_FLOAT_WEIGHTS, QS_WRITES_OUTPUT, export},
    {"diff", "A.h5 B.h5", "Compare two snapshots, layer by layer", 2, 2, 0, JSON, 0, diff},
    {"info", "FILE", "Describe a model, a snapshot or data", 1, 1, 0, JSON, 0, info},
    {},
};
