/* The lines above and below a view. */
#pragma once

#include "tui/screen.h"

/* A prompt, a note, progress or advice. What is long spills upwards over `above`. */
void qs_draw_status(struct qs_screen *screen, struct qs_rect line, struct qs_rect above);
void qs_draw_hints(struct qs_screen *screen, struct qs_rect line);
