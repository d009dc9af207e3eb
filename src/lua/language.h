/* Lua for the front ends: policies, batch scripts and the workbench's prompt. */
#pragma once

#include "quantscope/worker.h"

/* Policies run in a sandbox, with limits of time and memory; metrics have all of Lua. */
extern const struct qs_language qs_lua_language;

/* Runs a batch script with all of Lua. `arguments` ends with nullptr. Experiments that the script
 * opens get `host`, and start from `options` (or nullptr). */
[[nodiscard]] int qs_lua_run_script(const char *path, char *const *arguments, const json_t *options,
                                    const struct qs_host *host, struct qs_error *err);

/* The prompt. Its lines run on the worker's thread, with the experiment as `s`, each command also
 * as a global function, and the selected layer's number as `selected`. What a line prints or
 * returns becomes a message. */
struct qs_console;

struct qs_console *qs_console_new(struct qs_worker *worker);
/* Only after the experiment has been freed, since it may hold functions typed at the prompt. */
void qs_console_free(struct qs_console *console);
/* Queues a line and returns its ticket. `selected_row` counts from 0. */
uint64_t qs_console_submit(struct qs_console *console, const char *line, int selected_row);
