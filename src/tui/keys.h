/* A key means what the view binds it to, else what qs_general_keys does, else it opens a view, else
 * it starts the command that has it in the library's table. */
#pragma once

#include "tui/draw/figure.h"
#include "tui/view.h"

extern const struct qs_binding qs_general_keys[];

/* `bindings` may be nullptr, and so is the result if none has that key. */
const struct qs_binding *qs_binding_for(const struct qs_binding *bindings, int key);
const struct qs_view *qs_view_for(int key);

struct qs_key_pair {
    int first, second; /* the second may be 0 */
};

/* A binding's first or second key with its opposite, in the order in which people name them. */
struct qs_key_pair qs_binding_pair(const struct qs_binding *binding, int which);
/* The pair for a hint: letters rather than arrows where the arrows would be spelled out. */
struct qs_key_pair qs_binding_hint_pair(const struct qs_binding *binding, bool ascii);
/* "+/-", to be freed. */
char *qs_key_pair_name(struct qs_key_pair keys, bool ascii);
/* "space", "^C", "←" */
struct qs_figure qs_key_name(int key, bool ascii);
