/* Which layers the keys act on: the cursor, marks and searching by name. */
#pragma once

#include "tui/screen.h"

void qs_select(struct qs_screen *screen, size_t row);
/* Sorts screen->order for a view that ranks layers, and puts its cursor on the selected one. */
void qs_arrange(struct qs_screen *screen);
void qs_move_cursor(struct qs_screen *screen, ptrdiff_t rows);

size_t qs_marked_count(const struct qs_screen *screen);
void qs_clear_marks(struct qs_screen *screen);
/* A new array with the numbers of the marked layers, or else that of the selected one. */
json_t *qs_chosen_layers(const struct qs_screen *screen);
/* The layer's name, or "3 layers", to be freed. */
char *qs_chosen_name(const struct qs_screen *screen);
/* Whether the name or op holds the query, which may have * and ?. False without a query. */
bool qs_matches(const struct qs_screen *screen, size_t row);

/* For bindings. */
void qs_toggle_mark(struct qs_screen *screen, int direction);
void qs_mark_matches(struct qs_screen *screen, int direction);
void qs_start_find(struct qs_screen *screen, int direction);
void qs_find_next(struct qs_screen *screen, int direction);
