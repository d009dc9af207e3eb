/* The table of commands, and the one command that reads it. */
#include <string.h>

#include "base/suggest.h"
#include "experiment/commands/handlers.h"
#include "experiment/report/lua_text.h"

/* The history may come from a snapshot, so only commands that change the work get out. */
static json_t *write_script(struct qs_experiment *experiment, const json_t *arguments,
                            struct qs_error *err)
{
    g_autoptr(json_t) entries = qs_history_entries(experiment);
    g_autoptr(GString) calls = g_string_new(nullptr);

    qs_each_item (entries, i, entry) {
        const char *name = qs_text_at(entry, "command");
        struct qs_error unknown;
        const struct qs_command *command = name ? qs_command_find(name, &unknown) : nullptr;

        if (command && (command->flags & (QS_COMMAND_EDITS | QS_COMMAND_RECORDED) ||
                        strcmp(name, "data") == 0 || strcmp(name, "train") == 0))
            qs_lua_append_call(calls, command, json_object_get(entry, "arguments"));
    }
    return qs_command_write(experiment, arguments,
                            qs_lua_script(experiment, calls->str, qs_text_at(arguments, "path")),
                            err);
}

static const struct qs_command script_commands[] = {
    {"write_script",
     0,
     {{"path", QS_ARG_OUTPUT, true}},
     "Write the history as a batch script that repeats it",
     0,
     write_script},
    {},
};

static const struct qs_command *const families[] = {
    qs_work_commands, qs_edit_commands, qs_query_commands,    qs_analysis_commands,
    qs_file_commands, script_commands,  qs_recovery_commands, qs_train_commands,
};

const struct qs_command *qs_command_at(size_t index)
{
    for (size_t family = 0; family < G_N_ELEMENTS(families); family++)
        for (const struct qs_command *command = families[family]; command->name; command++)
            if (index-- == 0)
                return command;
    return nullptr;
}

static const char *command_name(size_t index)
{
    const struct qs_command *command = qs_command_at(index);

    return command ? command->name : nullptr;
}

const struct qs_command *qs_command_find(const char *name, struct qs_error *err)
{
    int index = qs_name_find(name, command_name, "command", err);

    return index < 0 ? nullptr : qs_command_at((size_t)index);
}

const struct qs_command *qs_command_for_key(int key)
{
    const struct qs_command *command;

    for (size_t i = 0; key && (command = qs_command_at(i)); i++)
        if (command->key == key)
            return command;
    return nullptr;
}

char *qs_command_signature(const struct qs_command *command)
{
    GString *text = g_string_new(command->name);

    g_string_append_c(text, '(');
    for (const struct qs_argument *argument = command->arguments; argument->name; argument++)
        g_string_append_printf(text, argument->optional ? "%s[%s]" : "%s%s",
                               argument == command->arguments ? "" : ", ", argument->name);
    g_string_append_c(text, ')');
    return g_string_free(text, false);
}
