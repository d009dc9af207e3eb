/* The last line: the keys that matter now. Each can be clicked. */
#include "tui/chrome.h"
#include "tui/commands.h"
#include "tui/keys.h"

static void write_key(struct qs_pen *pen, int key)
{
    int start = pen->x;

    qs_write(pen, QS_ACCENT, qs_key_name(key, pen->canvas->ascii).text);
    qs_canvas_add_hotspot(pen->canvas, (struct qs_rect){start, pen->y, pen->x - start, 1}, key, 0);
}

/* Whole or not at all. */
static void write_hint(struct qs_pen *pen, struct qs_key_pair keys, const char *word)
{
    g_autofree char *names = qs_key_pair_name(keys, pen->canvas->ascii);
    int width = qs_text_width(names) + 1 + qs_text_width(word);

    if (width > qs_pen_room(pen))
        return;
    qs_canvas_add_hotspot(pen->canvas, (struct qs_rect){pen->x, pen->y, width, 1}, keys.first, 0);
    write_key(pen, keys.first);
    if (keys.second) {
        qs_write(pen, QS_FAINT, "/");
        write_key(pen, keys.second);
    }
    qs_print(pen, QS_PLAIN, " %s  ", word);
}

static struct qs_key_pair alone(int key)
{
    return (struct qs_key_pair){key, 0};
}

static void write_binding(struct qs_pen *pen, const struct qs_binding *binding)
{
    if (binding->hint)
        write_hint(pen, qs_binding_hint_pair(binding, pen->canvas->ascii), binding->hint);
}

static void write_hint_for(struct qs_pen *pen, int key)
{
    const struct qs_binding *binding = qs_binding_for(qs_general_keys, key);
    const struct qs_command *command = qs_command_for_key(key);
    int opposite;

    if (binding) {
        write_binding(pen, binding);
    } else if (command) {
        const char *word = qs_command_hint(command, &opposite);

        write_hint(pen, (struct qs_key_pair){key, opposite}, word);
    }
}

static void draw_prompt_hints(const struct qs_prompt *prompt, struct qs_pen pen)
{
    const struct qs_question *question = prompt->question;

    if (!question)
        qs_write(&pen, QS_FAINT, prompt->help);
    for (size_t i = 0; question && question->answers[i].key; i++)
        write_hint(&pen, alone(question->answers[i].key), question->answers[i].meaning);
}

void qs_draw_hints(struct qs_screen *screen, struct qs_rect line)
{
    const struct qs_frame *frame = screen->frame;
    const struct qs_view *view = screen->view;

    if (screen->prompt) {
        draw_prompt_hints(screen->prompt, qs_pen_at(screen->canvas, line));
        return;
    }
    struct qs_pen last = qs_pen_at(screen->canvas, qs_cut_right(&line, 14));

    qs_cut_right(&line, 2);
    struct qs_pen pen = qs_pen_at(screen->canvas, line);

    if (qs_screen_busy(screen)) {
        write_hint(&pen, alone(' '), frame->paused ? "go on" : "pause");
        write_hint_for(&pen, QS_CONTROL('c'));
    } else if (!frame->ready && frame->samples > 0) {
        write_hint_for(&pen, qs_command_key("quantize"));
    }
    for (const char *key = view->hints; *key; key++) {
        const struct qs_binding *own = qs_binding_for(view->bindings, *key);

        if (own)
            write_binding(&pen, own);
        else
            write_hint_for(&pen, *key);
    }
    write_hint(&last, alone(qs_view_help.key), "help");
    write_hint(&last, alone('q'), view == screen->tab ? "quit" : "back");
}
