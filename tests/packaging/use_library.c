/* A program of a user's, built against the installed library: quantizes MODEL on DATA to OUT.onnx.
 */
#include <stdio.h>

#include <quantscope/command.h>

int main(int argc, char **argv)
{
    struct qs_error err = {.message = "usage: use_library MODEL DATA OUT.onnx"};
    struct qs_host host = {0};
    g_autoptr(qs_experiment) experiment = NULL;
    json_auto_t *options = json_object();
    json_auto_t *samples = json_integer(16);
    json_auto_t *result = NULL;

    if (argc == 4 && qs_options_set(options, "samples", samples, &err) == 0)
        experiment = qs_experiment_open(argv[1], argv[2], options, &host, &err);
    if (experiment)
        result = qs_command_run(experiment, "export", json_pack("{ss}", "path", argv[3]), &err);
    if (!result)
        fprintf(stderr, "%s\n", err.message);
    return !result;
}
