/* The library's commands on keys: their arguments come from the selection and from prompts. */
#pragma once

#include "tui/screen.h"

/* Queues a command, taking over `arguments` (or nullptr). Asks first if that would undo training.
 */
void qs_submit(struct qs_screen *screen, const char *command, json_t *arguments);
/* What pressing the command's key does. */
void qs_start_command(struct qs_screen *screen, const struct qs_command *command);
/* A word or two for the hint line. `opposite` gets the key of the command that reverses it, or 0.
 */
const char *qs_command_hint(const struct qs_command *command, int *opposite);
/* 0 if there is no such command, or it has no key. */
int qs_command_key(const char *name);

void qs_save_and_quit(struct qs_screen *screen);
/* For bindings. */
void qs_save_as(struct qs_screen *screen, int direction);
void qs_start_lua(struct qs_screen *screen, int direction);
