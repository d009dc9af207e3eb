/* Writing Lua for people to read. Names from the user's files appear only inside strings. */
#pragma once

#include "quantscope/command.h"

/* All results are to be freed. */

/* A value as an expression on one line. */
char *qs_lua_literal(const json_t *value);
/* What a qs_policy decided, as a list of rules. Its "common" holds settings for every layer. */
char *qs_lua_answers(const struct qs_quantized *quantized, const json_t *answer);
/* A policy that gives the present plan. */
char *qs_lua_policy(const struct qs_quantized *quantized);
/* One line of a script, and a batch script that makes such calls from where the history begins.
 * `path` is where it will be written, or nullptr. */
void qs_lua_append_call(GString *out, const struct qs_command *command, const json_t *arguments);
char *qs_lua_script(const struct qs_experiment *experiment, const char *calls, const char *path);
