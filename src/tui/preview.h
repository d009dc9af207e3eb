/* A moved threshold is drawn and estimated at once, and becomes an edit when it comes to rest. */
#pragma once

#include "tui/screen.h"

/* The input that the frame describes, if it has been observed and has a grid; or nullptr. */
const struct qs_quantizer_view *qs_preview_quantizer(const struct qs_screen *screen);
/* The grid of that input, under the moved threshold if there is one. */
struct qs_grid qs_preview_grid(const struct qs_screen *screen);
double qs_preview_threshold(const struct qs_screen *screen);

void qs_preview_move(struct qs_screen *screen, double threshold);
/* Submits it now, if it is waiting. */
void qs_preview_commit(struct qs_screen *screen);
void qs_preview_update(struct qs_screen *screen);
