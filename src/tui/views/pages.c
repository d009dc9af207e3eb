/* The views that are running text: help and the messages. */
#include "tui/commands.h"
#include "tui/keys.h"
#include "tui/views/panels.h"

constexpr int KEY_COLUMN = 18;
constexpr int OVERVIEW_COLUMN = 19;
constexpr int OVERVIEW_KEY_COLUMN = 6;

/* A page is written whole, by a pen that starts above the area by as much as it is scrolled. */
static struct qs_pen begin_page(struct qs_screen *screen, const struct qs_box *box)
{
    struct qs_pen pen = qs_pen_at(screen->canvas, qs_inset(box->inside, 1, 0));

    pen.y -= (int)qs_screen_state(screen)->scroll.cursor;
    return pen;
}

static void end_page(struct qs_screen *screen, struct qs_box *box, const struct qs_pen *pen)
{
    struct qs_scroll *scroll = &qs_screen_state(screen)->scroll;
    int hidden = pen->y - (pen->area.y + pen->area.height);

    scroll->count = (size_t)MAX((int)scroll->cursor + hidden, 0) + 1;
    scroll->page = (size_t)pen->area.height;
    qs_scroll_by(scroll, 0);
    if (hidden > 0)
        qs_box_note(&box->bottom, QS_ACCENT, "↓ %d more lines", hidden);
}

static void write_heading(struct qs_pen *pen, const char *heading)
{
    qs_pen_newline(pen);
    qs_write_paragraph(pen, QS_STRONG, heading);
}

static void write_entry(struct qs_pen *pen, const char *term, const char *meaning)
{
    int column = MIN(KEY_COLUMN, pen->area.width / 3);

    qs_write(pen, QS_ACCENT, term);
    if (qs_text_width(term) >= column)
        qs_pen_newline(pen);
    pen->x = pen->area.x + column;
    qs_write_paragraph(pen, QS_PLAIN, meaning);
}

static void write_bindings(struct qs_pen *pen, const struct qs_binding *binding)
{
    bool ascii = pen->canvas->ascii;

    for (; binding->act; binding++) {
        g_autoptr(GString) keys = g_string_new(nullptr);

        for (int i = 0; i < 2 && binding->keys[i]; i++) {
            g_autofree char *names = qs_key_pair_name(qs_binding_pair(binding, i), ascii);

            g_string_append_printf(keys, "%s%s", i ? "  " : "", names);
        }
        write_entry(pen, keys->str, binding->help);
    }
}

static void write_view_keys(struct qs_pen *pen, const struct qs_view *view)
{
    g_autofree char *heading = g_strdup_printf("In the %s view", view->name);

    if (!view->bindings)
        return;
    write_heading(pen, heading);
    write_bindings(pen, view->bindings);
}

static void write_commands(struct qs_pen *pen, bool with_keys)
{
    for (size_t i = 0; qs_command_at(i); i++) {
        const struct qs_command *command = qs_command_at(i);
        g_autofree char *signature = qs_command_signature(command);

        if (!with_keys)
            write_entry(pen, signature, command->help);
        else if (command->key)
            write_entry(pen, qs_key_name(command->key, true).text, command->help);
    }
}

static void write_brief(struct qs_pen *pen, struct qs_key_pair keys, const char *word)
{
    if (pen->x > pen->area.x && pen->x + OVERVIEW_COLUMN > pen->area.x + pen->area.width)
        qs_pen_newline(pen);
    int start = pen->x;
    g_autofree char *names = qs_key_pair_name(keys, pen->canvas->ascii);

    qs_write(pen, QS_ACCENT, names);
    pen->x = MAX(start + OVERVIEW_KEY_COLUMN, pen->x + 1);
    qs_write(pen, QS_PLAIN, word);
    pen->x = start + OVERVIEW_COLUMN;
}

static void write_brief_bindings(struct qs_pen *pen, const struct qs_binding *binding)
{
    for (; binding && binding->act; binding++) {
        if (binding->hint)
            write_brief(pen, qs_binding_hint_pair(binding, pen->canvas->ascii), binding->hint);
    }
}

/* The first screenful: every key that has a hint. */
static void write_overview(struct qs_pen *pen, const struct qs_view *view)
{
    int opposite = 0;

    qs_write_paragraph(pen, QS_STRONG, "Commands; edits apply to the selected or marked layers");
    for (size_t i = 0; qs_command_at(i); i++) {
        const struct qs_command *command = qs_command_at(i);

        if (command->key && command->key != opposite) {
            const char *word = qs_command_hint(command, &opposite);

            write_brief(pen, (struct qs_key_pair){command->key, opposite}, word);
        }
    }
    qs_pen_newline(pen);
    write_heading(pen, "Getting around; the digits choose a view");
    write_brief_bindings(pen, qs_general_keys);
    write_brief_bindings(pen, view->bindings);
    qs_pen_newline(pen);
}

static void write_glossary(struct qs_pen *pen)
{
    static const char *const terms[][2] = {
        {"SQNR", "Signal over error, in dB. Higher is better; 6 dB more halves the RMS error."},
        {"cos err", "1 - cos(float, quantized). It hides gain errors: 0.01 is only 17 dB."},
        {"worst ch", "The SQNR of the layer's worst output channel; ! if it is very low."},
        {"scale", "The real value of one integer code; 'scale per' says which weights share one."},
        {"Hessian", "The second moments of a layer's inputs, from which AdaRound and GPTQ work."},
        {"agree", "How often the quantized model picks the float model's class."},
        {"only it", "The model's output SQNR with only this layer quantized."},
        {"~if float", "An estimate of what the output gains if only this layer is left float."},
        {"alone", "The SQNR of the layer's own output, given exact inputs."},
        {"faint figures", "From nearest rounding, or from before the last change."},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(terms); i++)
        write_entry(pen, terms[i][0], terms[i][1]);
}

static void draw_help(struct qs_screen *screen, struct qs_rect area)
{
    struct qs_box box = qs_box(screen->canvas, area, "help");
    struct qs_pen pen = begin_page(screen, &box);

    write_overview(&pen, screen->tab);
    write_heading(&pen, "Reading the figures");
    write_glossary(&pen);
    write_heading(&pen, "Views");
    for (size_t i = 0; qs_views[i]; i++) {
        g_autofree char *term = g_strdup_printf("%c %s", qs_views[i]->key, qs_views[i]->name);

        write_entry(&pen, term, qs_views[i]->help);
    }
    write_heading(&pen, "Commands");
    write_commands(&pen, true);
    write_heading(&pen, "Everywhere");
    write_bindings(&pen, qs_general_keys);
    for (size_t i = 0; qs_views[i]; i++)
        write_view_keys(&pen, qs_views[i]);
    write_heading(&pen, "At the : prompt, where `selected` is the selected layer");
    write_commands(&pen, false);
    end_page(screen, &box, &pen);
}

const struct qs_view qs_view_help = {
    .name = "Help",
    .help = "Every key and command, and what the figures mean",
    .key = '?',
    .draw = draw_help,
    .hints = "j",
};

static void draw_messages(struct qs_screen *screen, struct qs_rect area)
{
    struct qs_box box = qs_box(screen->canvas, area, "messages, newest first");
    struct qs_pen pen = begin_page(screen, &box);

    for (size_t i = screen->frame->message_count; i-- > 0;) {
        const struct qs_message *message = screen->frame->messages[i];

        qs_print(&pen, QS_FAINT, "%4" G_GUINT64_FORMAT, message->serial);
        pen.x = pen.area.x + 6;
        qs_write_paragraph(&pen, qs_style_of_severity(message->severity),
                           *message->text ? message->text : " ");
    }
    end_page(screen, &box, &pen);
}

const struct qs_view qs_view_messages = {
    .name = "Messages",
    .help = "Earlier messages, and what Lua has printed",
    .key = 'v',
    .draw = draw_messages,
    .hints = "j:",
};
