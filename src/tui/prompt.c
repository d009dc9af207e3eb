#include "tui/prompt.h"

#include "tui/screen.h"

static struct qs_prompt *open_prompt(struct qs_screen *screen, const char *label, json_t *state)
{
    qs_prompt_free(screen->prompt);
    screen->prompt = g_new0(struct qs_prompt, 1);
    screen->prompt->label = g_strdup(label);
    screen->prompt->state = state;
    return screen->prompt;
}

void qs_prompt(struct qs_screen *screen, const struct qs_prompt_field *field, const char *label,
               const char *text, const char *help, json_t *state)
{
    struct qs_prompt *prompt = open_prompt(screen, label, state);
    GPtrArray *history = g_hash_table_lookup(screen->histories, label);

    if (!history) {
        history = g_ptr_array_new_with_free_func(g_free);
        g_hash_table_insert(screen->histories, g_strdup(label), history);
    }
    prompt->field = field;
    prompt->help = g_strdup(help);
    prompt->editor = qs_editor_new(text, history);
    prompt->editor->complete = field->complete;
    prompt->editor->context = screen;
}

void qs_ask(struct qs_screen *screen, const struct qs_question *question, const char *label,
            json_t *state)
{
    open_prompt(screen, label, state)->question = question;
}

void qs_prompt_free(struct qs_prompt *prompt)
{
    if (!prompt)
        return;
    qs_editor_free(prompt->editor);
    json_decref(prompt->state);
    g_free(prompt->label);
    g_free(prompt->help);
    g_free(prompt);
}

static bool dismisses(int key)
{
    return key == QS_KEY_ESCAPE || key == QS_CONTROL('c') || key == QS_CONTROL('g');
}

static void press_in_question(struct qs_screen *screen, int key)
{
    struct qs_prompt *prompt = screen->prompt;
    const struct qs_question *question = prompt->question;
    int answer = 0;

    for (size_t i = 0; question->answers[i].key; i++) {
        if (key == question->answers[i].key || dismisses(key))
            answer = question->answers[i].key;
    }
    if (!answer)
        return;
    screen->prompt = nullptr;
    question->answer(screen, answer, prompt->state);
    qs_prompt_free(prompt);
}

static void press_in_field(struct qs_screen *screen, int key)
{
    struct qs_prompt *prompt = screen->prompt;
    const GString *text = prompt->editor->text;

    if (key == QS_KEY_ENTER || dismisses(key))
        screen->prompt = nullptr;
    else
        qs_editor_press(prompt->editor, key);
    if (prompt->field->change)
        prompt->field->change(screen, dismisses(key) ? "" : text->str, prompt->state);
    if (key == QS_KEY_ENTER && text->len > 0) {
        qs_editor_remember(prompt->editor);
        prompt->field->accept(screen, text->str, prompt->state);
    }
    if (screen->prompt != prompt)
        qs_prompt_free(prompt);
}

void qs_prompt_press(struct qs_screen *screen, int key)
{
    if (screen->prompt->question)
        press_in_question(screen, key);
    else
        press_in_field(screen, key);
}
