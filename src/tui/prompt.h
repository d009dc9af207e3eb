/* The status line as a place to type a line, or to answer a question with one key. */
#pragma once

#include <jansson.h>

#include "tui/editor.h"

struct qs_screen;

struct qs_prompt_field {
    void (*accept)(struct qs_screen *screen, const char *text, json_t *state);
    /* Optional; after each key, and with an empty text if the prompt is dismissed. */
    void (*change)(struct qs_screen *screen, const char *text, json_t *state);
    qs_completer *complete; /* optional; its context is the screen */
};

struct qs_question {
    struct {
        int key;
        const char *meaning;
    } answers[4]; /* up to the first key of 0; Escape gives the last */
    void (*answer)(struct qs_screen *screen, int key, json_t *state);
};

/* Either `field`, `editor` and `help` are set, or `question` is. */
struct qs_prompt {
    char *label, *help;
    json_t *state;
    const struct qs_prompt_field *field;
    struct qs_line_editor *editor;
    const struct qs_question *question;
};

/* Both take over `state`, which may be nullptr, and lend it to the callbacks. These run after the
 * prompt has closed, so they may open another. Prompts with one label share a history. */
void qs_prompt(struct qs_screen *screen, const struct qs_prompt_field *field, const char *label,
               const char *text, const char *help, json_t *state);
void qs_ask(struct qs_screen *screen, const struct qs_question *question, const char *label,
            json_t *state);
void qs_prompt_free(struct qs_prompt *prompt);

void qs_prompt_press(struct qs_screen *screen, int key);

qs_completer qs_complete_path, qs_complete_layer, qs_complete_lua;
/* Adds the words that a setting takes. */
void qs_add_setting_values(GPtrArray *words, size_t setting);
