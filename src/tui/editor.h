/* A line editor with Emacs keys, history and completion. */
#pragma once

#include "tui/draw/text.h"

/* Given the text before the cursor, adds new strings to `words`: all that could stand at the end
 * of it. Gives the offset at which that last word starts. The editor drops those that do not
 * begin with what has been typed. */
typedef size_t qs_completer(const void *context, const char *before, GPtrArray *words);

struct qs_line_editor {
    GString *text;          /* valid UTF-8 */
    size_t cursor;          /* in bytes */
    GPtrArray *history;     /* borrowed; strings, oldest first */
    size_t recalled;        /* the entry of the history being shown, or its length */
    char *draft;            /* what was typed before going back in the history */
    GPtrArray *choices;     /* what the last Tab could not choose between */
    qs_completer *complete; /* optional */
    const void *context;
};

struct qs_line_editor *qs_editor_new(const char *text, GPtrArray *history);
void qs_editor_free(struct qs_line_editor *editor);
/* Ignores keys that do not edit. */
void qs_editor_press(struct qs_line_editor *editor, int key);
/* Adds the line to the history. */
void qs_editor_remember(struct qs_line_editor *editor);
/* Scrolls sideways to keep the caret in sight. */
void qs_editor_draw(const struct qs_line_editor *editor, struct qs_pen *pen);
