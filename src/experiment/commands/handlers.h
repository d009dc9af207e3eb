/* What the handlers of commands share. */
#pragma once

#include "experiment/state.h"

/* The families of the command table, each ending with a nullptr name. */
extern const struct qs_command qs_work_commands[], qs_edit_commands[], qs_query_commands[],
    qs_analysis_commands[], qs_file_commands[], qs_recovery_commands[], qs_train_commands[];

/* null for 0, and nullptr for a failure: what a handler with nothing to say returns. */
static inline json_t *qs_command_done(int rc)
{
    return rc < 0 ? nullptr : json_null();
}

/* The index of the layer that a checked argument names. */
static inline size_t qs_layer_argument(const json_t *number)
{
    return (size_t)json_integer_value(number) - 1;
}

/* Writes `text`, which is taken over, to the argument "path". Without one, it is the result. */
[[nodiscard]] json_t *qs_command_write(struct qs_experiment *experiment, const json_t *arguments,
                                       char *text, struct qs_error *err);
