/* The command table. Keys, the prompt, help, Lua methods and subcommands all go through it. */
#ifndef QUANTSCOPE_COMMAND_H
#define QUANTSCOPE_COMMAND_H

#include "quantscope/experiment.h"

constexpr int QS_MAX_ARGUMENTS = 4;

/* Wherever users see or give a layer's number, in arguments and results too, the first is 1. */
enum qs_argument_type {
    QS_ARG_LAYER,  /* a number or a name */
    QS_ARG_LAYERS, /* a number, a name, a pattern with * and ?, or an array of these */
    QS_ARG_NUMBER,
    QS_ARG_BOOLEAN,
    QS_ARG_TEXT,
    QS_ARG_INPUT,  /* the path of a file to read */
    QS_ARG_OUTPUT, /* the path of a file to write; checked before the command runs */
    QS_ARG_TABLE,  /* an object */
    QS_ARG_VALUE,  /* anything; the handler checks it */
};

struct qs_argument {
    const char *name; /* nullptr after the last */
    enum qs_argument_type type;
    bool optional;
};

enum qs_command_flag {
    QS_COMMAND_EDITS = 1 << 0,    /* may change the plan, and can be undone */
    QS_COMMAND_RECORDED = 1 << 1, /* goes into the history as it was given */
    QS_COMMAND_RESUMES = 1 << 2,  /* may be stopped for other commands and run again */
    QS_COMMAND_ANALYSES = 1 << 3, /* its result is kept, for frames and reports */
    QS_COMMAND_SAVES = 1 << 4,    /* writes a snapshot, so it may replace the open one */
    QS_COMMAND_REVERTS = 1 << 5,  /* an edit that moves through the others: undo and redo */
};

struct qs_command {
    const char *name;
    int key; /* in the workbench, or 0 */
    struct qs_argument arguments[QS_MAX_ARGUMENTS + 1];
    const char *help;
    unsigned flags;
    /* `arguments` is an object that has been checked against the list above, with each layer
     * turned into its number. Returns a new reference, json_null() if there is nothing to say. */
    json_t *(*run)(struct qs_experiment *experiment, const json_t *arguments, struct qs_error *err);
};

/* nullptr past the last. */
const struct qs_command *qs_command_at(size_t index);
/* nullptr with an error that gives the nearest valid name. */
[[nodiscard]] const struct qs_command *qs_command_find(const char *name, struct qs_error *err);
/* nullptr if no command has that key. */
const struct qs_command *qs_command_for_key(int key);
/* "save([path])", to be freed. */
char *qs_command_signature(const struct qs_command *command);

/* Runs a command. `arguments` is an object by argument name, which is taken over, or nullptr.
 * Returns a new reference. An edit that fails changes nothing. */
[[nodiscard]] json_t *qs_command_run(struct qs_experiment *experiment, const char *name,
                                     json_t *arguments, struct qs_error *err);

#endif
