/* The workbench's screen. */
#pragma once

#include "lua/language.h"
#include "quantscope/worker.h"

/* Gives 0 if the user quit, the signal's number if a signal or a lost terminal ended it, or -1.
 * The terminal is restored in each case. LC_CTYPE must have been set from the environment. */
[[nodiscard]] int qs_tui_run(struct qs_worker *worker, struct qs_console *console,
                             struct qs_error *err);
