/* Writing Lua for people to read. Names from the user's files appear only inside strings. */
#pragma once

#include "quantscope/command.h"

/* All results are to be freed. */

/* A value as an expression on one line. */
char *qs_lua_literal(const json_t *value);
/* A list of rules: `common` (or nullptr) for every layer, then the settings of each layer by name.
 */
char *qs_lua_rules(const json_t *common, const json_t *by_name, const json_t *tensors);
/* A policy that gives the present plan. */
char *qs_lua_policy(const struct qs_quantized *quantized);
/* One line of a script, and a batch script that makes such calls from where the history begins. */
void qs_lua_append_call(GString *out, const struct qs_command *command, const json_t *arguments);
char *qs_lua_script(const struct qs_experiment *experiment, const char *calls);
