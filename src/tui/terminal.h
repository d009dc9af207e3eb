/* The real terminal. There is one, used from one thread; nothing else calls curses. */
#pragma once

#include "quantscope/error.h"
#include "tui/draw/canvas.h"
#include "tui/event.h"

[[nodiscard]] int qs_terminal_open(struct qs_error *err);
void qs_terminal_close(void);

bool qs_terminal_has_utf8(void);
void qs_terminal_size(int *width, int *height);
void qs_terminal_show(const struct qs_canvas *canvas);

/* Sleeps until there may be an event, `other_fd` (or -1) is readable, or the time (or -1) is up. */
void qs_terminal_wait(int other_fd, int milliseconds);
/* Never blocks; the key is QS_KEY_NONE when there are no more events. */
struct qs_event qs_terminal_read(void);
