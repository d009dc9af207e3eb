/* Prints the part of the Lua annotations that follows module.lua: settings, options and commands.
 */
#include <stdio.h>
#include <string.h>

#include "quantscope/command.h"

static void print_setting(const char *name, const struct qs_setting_info *info)
{
    static const char *const types[] = {
        [QS_KIND_BOOLEAN] = "boolean", [QS_KIND_BITS] = "integer|\"float\"",
        [QS_KIND_INTEGER] = "integer", [QS_KIND_REAL] = "number",
        [QS_KIND_CHOICE] = "",
    };

    printf("---@field %s? %s", name, types[info->kind]);
    for (size_t i = 0; info->kind == QS_KIND_CHOICE && info->choice(i); i++)
        printf("%s\"%s\"", i ? "|" : "", info->choice(i));
    printf("%s %s\n", info->automatic ? "|\"auto\"" : "", info->help);
}

static void print_options(void)
{
    struct qs_option option;

    puts("\n---@class quantscope.Settings");
    for (size_t i = 0; i < QS_SETTING_COUNT; i++)
        print_setting(qs_setting_table[i].name, &qs_setting_table[i]);
    puts("\n---@class quantscope.Options: quantscope.Settings");
    for (size_t i = 0; qs_option_at(i, &option); i++) {
        if (option.setting < 0)
            printf("---@field %s? %s %s\n", option.name,
                   option.placeholder ? "string|number|number[]" : "boolean", option.help);
        else if (strcmp(option.name, qs_setting_table[option.setting].name) != 0)
            print_setting(option.name, &qs_setting_table[option.setting]);
    }
}

static const char *argument_type(const struct qs_command *command,
                                 const struct qs_argument *argument)
{
    static const char *const types[] = {
        [QS_ARG_LAYER] = "integer|string",
        [QS_ARG_LAYERS] = "integer|string|(integer|string)[]",
        [QS_ARG_NUMBER] = "number",
        [QS_ARG_BOOLEAN] = "boolean",
        [QS_ARG_TEXT] = "string",
        [QS_ARG_INPUT] = "string",
        [QS_ARG_OUTPUT] = "string",
        [QS_ARG_TABLE] = "table",
        [QS_ARG_VALUE] = "any",
    };

    if (strcmp(command->name, "policy") == 0 || strcmp(command->name, "metric") == 0)
        return "string|function|table";
    if (strcmp(argument->name, "settings") == 0)
        return "quantscope.Settings";
    return types[argument->type];
}

static void print_command(const struct qs_command *command)
{
    const struct qs_argument *arguments = command->arguments;

    printf("\n---%s\n", command->help);
    for (size_t i = 0; arguments[i].name; i++)
        printf("---@param %s%s %s\n", arguments[i].name, arguments[i].optional ? "?" : "",
               argument_type(command, &arguments[i]));
    printf("---@return any\nfunction Experiment:%s(", command->name);
    for (size_t i = 0; arguments[i].name; i++)
        printf("%s%s", i ? ", " : "", arguments[i].name);
    puts(") end");
}

int main(void)
{
    print_options();
    for (size_t i = 0; qs_command_at(i); i++)
        print_command(qs_command_at(i));
    puts("\nreturn quantscope");
    return fflush(stdout) != 0;
}
