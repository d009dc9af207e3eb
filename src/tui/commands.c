#include "tui/commands.h"

#include <string.h>

#include "tui/result.h"
#include "tui/selection.h"

/* A command whose arguments are being gathered is {"command", "arguments", "quit"}. */
static void continue_call(struct qs_screen *screen, json_t *call);

static const struct qs_command *find_command(const char *name)
{
    struct qs_error err;

    return qs_command_find(name, &err);
}

int qs_command_key(const char *name)
{
    const struct qs_command *command = name ? find_command(name) : nullptr;

    return command ? command->key : 0;
}

static void submit(struct qs_screen *screen, const char *command, json_t *arguments)
{
    const struct qs_command *known = find_command(command);
    uint64_t ticket = qs_worker_submit(screen->worker, command, arguments);

    if (known && !(known->flags & (QS_COMMAND_RESUMES | QS_COMMAND_ANALYSES)))
        screen->last_ticket = ticket;
}

static void answer_untrain(struct qs_screen *screen, int key, json_t *call)
{
    if (key == 'y')
        submit(screen, qs_member_text(call, "command"),
               json_incref(json_object_get(call, "arguments")));
}

void qs_submit(struct qs_screen *screen, const char *command, json_t *arguments)
{
    static const struct qs_question untrain = {{{'y', "edit anyway"}, {'n', "keep the training"}},
                                               answer_untrain};
    const struct qs_command *known = find_command(command);
    bool edits = known && ((known->flags & QS_COMMAND_EDITS) || g_str_equal(command, "search"));

    if (screen->frame->trained && edits)
        qs_ask(screen, &untrain,
               g_str_equal(command, "reload")
                   ? "Layers that the policy changes, and those after them, lose their training."
                   : "Edited layers and those after them lose their training.",
               json_pack("{s:s, s:o*}", "command", command, "arguments", arguments));
    else
        submit(screen, command, arguments);
}

static const struct qs_command *command_of(const json_t *call)
{
    return find_command(qs_member_text(call, "command"));
}

static bool is_path(const struct qs_argument *argument)
{
    return argument->type == QS_ARG_INPUT || argument->type == QS_ARG_OUTPUT;
}

/* The first argument that must still be asked for, or nullptr. */
static const struct qs_argument *missing_argument(const json_t *call)
{
    const json_t *given = json_object_get(call, "arguments");

    for (const struct qs_argument *wanted = command_of(call)->arguments; wanted->name; wanted++) {
        if (!json_object_get(given, wanted->name) && (!wanted->optional || is_path(wanted)))
            return wanted;
    }
    return nullptr;
}

static void answer_replace(struct qs_screen *screen, int key, json_t *call)
{
    if (key == 'y')
        continue_call(screen, call);
}

static void accept_argument(struct qs_screen *screen, const char *text, json_t *call)
{
    static const struct qs_question replace = {{{'y', "replace it"}, {'n', "keep it"}},
                                               answer_replace};
    const struct qs_argument *argument = missing_argument(call);
    bool in_home = is_path(argument) && g_str_has_prefix(text, "~/");
    g_autofree char *value = g_strconcat(in_home ? g_get_home_dir() : "", text + in_home, nullptr);

    json_object_set_new(json_object_get(call, "arguments"), argument->name, json_string(value));
    if (argument->type == QS_ARG_OUTPUT && g_file_test(value, G_FILE_TEST_IS_REGULAR)) {
        g_autofree char *name = qs_text_shorten(text, 60);
        g_autofree char *label = g_strdup_printf("%s exists.", name);

        qs_ask(screen, &replace, label, json_incref(call));
    } else {
        continue_call(screen, call);
    }
}

static void ask_for(struct qs_screen *screen, const struct qs_argument *argument, json_t *call)
{
    static const struct qs_prompt_field path = {.accept = accept_argument,
                                                .complete = qs_complete_path};
    static const struct qs_prompt_field other = {.accept = accept_argument};
    const struct qs_command *command = command_of(call);
    bool for_layers = json_object_get(json_object_get(call, "arguments"), "layers");
    g_autofree char *layers = qs_chosen_name(screen);
    g_autofree char *label = for_layers ? g_strdup_printf("%s of %s: ", command->name, layers)
                                        : g_strdup_printf("%s %s: ", command->name, argument->name);

    qs_prompt(screen, is_path(argument) ? &path : &other, label, "", command->help,
              json_incref(call));
}

static void finish_call(struct qs_screen *screen, json_t *call)
{
    const char *name = command_of(call)->name;

    for (size_t i = 0; qs_views[i]; i++) {
        if (g_strcmp0(qs_views[i]->command, name) == 0)
            qs_screen_show(screen, qs_views[i]);
    }
    qs_submit(screen, name, json_incref(json_object_get(call, "arguments")));
    screen->quitting = qs_flag_at(call, "quit");
}

static void continue_call(struct qs_screen *screen, json_t *call)
{
    const struct qs_argument *argument = missing_argument(call);

    if (argument)
        ask_for(screen, argument, call);
    else
        finish_call(screen, call);
}

static json_t *new_call(const char *command, bool quit)
{
    return json_pack("{s:s, s:{}, s:b}", "command", command, "arguments", "quit", quit);
}

static void start_any(struct qs_screen *screen, const struct qs_command *command)
{
    json_auto_t *call = new_call(command->name, false);

    for (const struct qs_argument *argument = command->arguments; argument->name; argument++) {
        json_t *given = json_object_get(call, "arguments");

        if (argument->type == QS_ARG_LAYERS)
            json_object_set_new(given, argument->name, qs_chosen_layers(screen));
        else if (argument->type == QS_ARG_LAYER)
            json_object_set_new(given, argument->name, json_integer((json_int_t)screen->layer + 1));
    }
    continue_call(screen, call);
}

static void save(struct qs_screen *screen, bool ask, bool quit)
{
    json_auto_t *call = new_call("save", quit);

    if (ask || !screen->frame->snapshot_path)
        continue_call(screen, call);
    else
        finish_call(screen, call);
}

void qs_save_and_quit(struct qs_screen *screen)
{
    save(screen, false, true);
}

void qs_save_as(struct qs_screen *screen, int)
{
    save(screen, true, false);
}

static void start_save(struct qs_screen *screen, const struct qs_command *)
{
    save(screen, false, false);
}

static void start_fit(struct qs_screen *screen, const struct qs_command *)
{
    qs_screen_fit(screen);
}

/* "30 dB" or a bare number is a least SQNR; anything else is read as a size. */
static void accept_goal(struct qs_screen *screen, const char *text, json_t *call)
{
    char *unit;
    double number = g_ascii_strtod(text, &unit);
    g_autofree char *word = g_strstrip(g_strdup(unit));
    bool in_decibels = unit != text && (!*word || g_ascii_strcasecmp(word, "dB") == 0);
    json_t *goal =
        in_decibels ? json_pack("{s:f}", "min_sqnr", number) : json_pack("{s:s}", "max_size", text);

    json_object_set_new(json_object_get(call, "arguments"), "goal", goal);
    screen->refits = true;
    finish_call(screen, call);
}

static void start_search(struct qs_screen *screen, const struct qs_command *command)
{
    static const struct qs_prompt_field goal = {.accept = accept_goal};

    qs_prompt(screen, &goal, "goal: ", "",
              "the least output SQNR, such as 25 dB, or the largest size, such as 120 kB",
              new_call(command->name, false));
}

/* Any other command is hinted at by its name, and started by start_any. */
static const struct presentation {
    const char *command, *hint, *opposite;
    void (*start)(struct qs_screen *screen, const struct qs_command *command);
} presentations[] = {
    {"quantize", "run", nullptr, start_fit},
    {"save", "save", nullptr, start_save},
    {"search", "search", nullptr, start_search},
    {"more_bits", "bits", "fewer_bits", start_any},
    {"more_activation_bits", "input bits", "fewer_activation_bits", start_any},
    {"next_rounding", "rounding", nullptr, start_any},
    {"next_calibrator", "calibrator", nullptr, start_any},
    {"next_granularity", "granularity", nullptr, start_any},
};

static struct presentation presentation_of(const struct qs_command *command)
{
    for (size_t i = 0; i < G_N_ELEMENTS(presentations); i++) {
        if (g_str_equal(presentations[i].command, command->name))
            return presentations[i];
    }
    return (struct presentation){command->name, command->name, nullptr, start_any};
}

void qs_start_command(struct qs_screen *screen, const struct qs_command *command)
{
    presentation_of(command).start(screen, command);
}

const char *qs_command_hint(const struct qs_command *command, int *opposite)
{
    struct presentation presentation = presentation_of(command);

    *opposite = qs_command_key(presentation.opposite);
    return presentation.hint;
}

static void accept_lua(struct qs_screen *screen, const char *text, json_t *)
{
    /* What fingers that know vi will type. */
    if (g_str_equal(text, "q")) {
        qs_screen_quit(screen);
    } else if (g_str_equal(text, "w") || g_str_equal(text, "wq")) {
        save(screen, false, text[1] == 'q');
    } else {
        screen->last_ticket = qs_console_submit(screen->console, text, (int)screen->layer);
        screen->note.awaited = true;
    }
}

void qs_start_lua(struct qs_screen *screen, int)
{
    static const struct qs_prompt_field lua = {.accept = accept_lua, .complete = qs_complete_lua};

    qs_prompt(screen, &lua, ":", "", "Lua, such as set(selected, {weight_bits = 6}); Tab completes",
              nullptr);
}
