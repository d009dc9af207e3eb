/* The command line, for the files of this folder. */
#pragma once

#include <stdio.h>

#include "experiment/values.h"
#include "quantscope/command.h"
#include "quantscope/train.h"

enum qs_exit {
    QS_EXIT_DONE = 0,
    QS_EXIT_FAILED = 1,
    QS_EXIT_USAGE = 2,
    QS_EXIT_SIGNAL = 128, /* plus its number */
};

/* The options that say what to do with the work, beside those of the experiment. */
enum qs_flag {
    QS_FLAG_MIN_SQNR,
    QS_FLAG_MAX_SIZE,
    QS_FLAG_ANALYZE,
    QS_FLAG_OUTPUT,
    QS_FLAG_EXPORT,
    QS_FLAG_FLOAT_WEIGHTS,
    QS_FLAG_JSON,
    QS_FLAG_CSV,
    QS_FLAG_REPORT,
    QS_FLAG_THRESHOLDS,
    QS_FLAG_WRITE_POLICY,
    QS_FLAG_WRITE_SCRIPT,
    QS_FLAG_CHECKPOINT, /* a subcommand that takes this takes the options of training too */
    QS_FLAG_STOP_AT,
    QS_FLAG_QUIET,
    QS_FLAG_HELP,
    QS_FLAG_VERSION,
    QS_FLAG_COUNT,
};

extern const struct qs_option qs_flags[QS_FLAG_COUNT];

struct qs_request {
    const struct qs_subcommand *subcommand;
    char **operands; /* ends with nullptr */
    size_t operand_count;
    json_t *options, *training;
    const char *flags[QS_FLAG_COUNT]; /* nullptr if not given; "" for one without a value */
    const struct qs_host *host;
};

enum qs_subcommand_trait {
    QS_WRITES_OUTPUT = 1 << 0,
    QS_TAKES_RANKS = 1 << 1, /* its work can be shared under mpirun */
};

struct qs_subcommand {
    const char *name; /* "" for the workbench */
    const char *operands, *help;
    size_t fewest_operands, most_operands; /* with SIZE_MAX, options end at the first operand */
    unsigned scopes, flags;                /* bits: the qs_scope and qs_flag that it takes */
    unsigned traits;
    int (*run)(const struct qs_request *request, struct qs_error *err);
};

/* Ends with a nullptr name. */
extern const struct qs_subcommand qs_subcommands[];

/* arguments.c. The caller releases request->options and ->training, also on failure. */
[[nodiscard]] int qs_request_parse(struct qs_request *request, int argc, char **argv,
                                   struct qs_error *err);

/* The arguments of the search that the command line asks for, or nullptr. */
json_t *qs_request_goal(const struct qs_request *request);

/* help.c */
void qs_print_help(const struct qs_subcommand *subcommand);

/* outputs.c */

bool qs_is_standard_output(const char *path);
bool qs_outputs_take_standard_output(const struct qs_request *request);
/* Refuses outputs that cannot be written or would replace an input: first among the operands, then
 * (given the experiment) among all the files that were read. */
[[nodiscard]] int qs_outputs_check(const struct qs_request *request,
                                   const struct qs_experiment *experiment, struct qs_error *err);
/* Writes those that were asked for and have their flag's bit in `which`. One that fails does not
 * hold up the others. */
[[nodiscard]] int qs_outputs_write(const struct qs_request *request,
                                   struct qs_experiment *experiment, unsigned which,
                                   struct qs_error *err);

/* quantize.c and workbench.c */
[[nodiscard]] int qs_cli_quantize(const struct qs_request *request, struct qs_error *err);
[[nodiscard]] int qs_cli_train(const struct qs_request *request, struct qs_error *err);
[[nodiscard]] int qs_cli_workbench(const struct qs_request *request, struct qs_error *err);

/* tables.c: results as plain text on standard output. */
void qs_print_summary(const json_t *summary);
void qs_print_training(const json_t *result);
void qs_print_layers(const json_t *layers);
void qs_print_findings(const json_t *findings);
void qs_print_file(const json_t *description);
void qs_print_difference(const json_t *difference);

/* terminal.c */

/* A host that writes messages, and on a terminal a progress bar, to standard error. From now on
 * SIGINT, SIGTERM and SIGHUP cancel the work, and a second SIGINT ends the program. */
const struct qs_host *qs_terminal_host(bool quiet);
/* The signal that asked the program to stop, or 0. */
int qs_terminal_signal(void);
void qs_terminal_set_signal(int number);
void qs_terminal_clear_bar(void);

/* blas.c. May start the program again, and not return. */
void qs_tune_blas(char **argv);
