#include <string.h>

#include "cli/cli.h"

constexpr int HELP_COLUMN = 28;
constexpr int LINE_WIDTH = 80;

/* Prints a term, and beside it a text wrapped at spaces. */
static void print_entry(const char *term, const char *text)
{
    g_auto(GStrv) words = g_strsplit(text, " ", -1);
    int column = printf("  %s", term);

    if (column >= HELP_COLUMN)
        column = LINE_WIDTH;
    for (char **word = words; *word; word++) {
        if (column + 1 + (int)strlen(*word) > LINE_WIDTH) {
            putchar('\n');
            column = 0;
        }
        column += printf("%*s%s", MAX(HELP_COLUMN - column, 1), "", *word);
    }
    putchar('\n');
}

static void append_choices_and_default(GString *text, const struct qs_setting_info *info)
{
    g_autoptr(json_t) value = qs_setting_json(info, info->fallback);
    g_autofree char *fallback = qs_json_plain(value);

    for (size_t i = 0; info->kind == QS_KIND_CHOICE && info->choice(i); i++)
        g_string_append_printf(text, "%s%s", i ? ", " : ": ", info->choice(i));
    g_string_append_printf(text, " (default %s)", fallback);
}

static void print_option(const struct qs_option *option, const struct qs_setting_info *info)
{
    g_autofree char *name = g_strdelimit(g_strdup(option->name), "_", '-');
    g_autofree char *term =
        g_strdup_printf("%s--%s%s %s", strcmp(name, "output") == 0 ? "-o, " : "",
                        info && !option->placeholder ? "[no-]" : "", name,
                        option->placeholder ? option->placeholder : "");
    g_autoptr(GString) text = g_string_new(option->help);

    if (info)
        append_choices_and_default(text, info);
    print_entry(g_strchomp(term), text->str);
}

static void print_training_options(void)
{
    puts("\nTraining:");
    for (int i = 0; i < QS_TRAIN_OPTION_COUNT; i++) {
        const struct qs_setting_info *info = &qs_train_option_table[i];

        print_option(
            &(struct qs_option){info->name, info->choice ? "NAME" : "N", .help = info->help}, info);
    }
}

static void print_options(unsigned scopes, unsigned flags)
{
    static const char *const titles[] = {
        [QS_SCOPE_PLAN] = "Quantization",
        [QS_SCOPE_DATA] = "Samples",
        [QS_SCOPE_RUN] = "Running",
    };
    struct qs_option option;

    for (unsigned scope = 0; scope < G_N_ELEMENTS(titles); scope++) {
        if (!(scopes & 1U << scope))
            continue;
        printf("\n%s:\n", titles[scope]);
        for (size_t i = 0; qs_option_at(i, &option); i++)
            if (option.scope == scope)
                print_option(&option,
                             option.setting >= 0 ? &qs_setting_table[option.setting] : nullptr);
    }
    if (flags & 1U << QS_FLAG_CHECKPOINT)
        print_training_options();
    puts("\nOutput:");
    for (unsigned flag = 0; flag < QS_FLAG_COUNT; flag++)
        if (flag >= QS_FLAG_QUIET || flags & 1U << flag)
            print_option(&qs_flags[flag], nullptr);
}

void qs_print_help(const struct qs_subcommand *subcommand)
{
    if (*subcommand->name) {
        printf("Usage: quantscope %s %s\n\n%s.\n", subcommand->name, subcommand->operands,
               subcommand->help);
        print_options(subcommand->scopes, subcommand->flags);
        return;
    }
    puts("A terminal workbench for debugging neural-network quantization.\n\nUsage:");
    for (const struct qs_subcommand *each = qs_subcommands; each->name; each++)
        printf("  quantscope %s%s%s\n      %s\n", each->name, *each->name ? " " : "",
               each->operands, each->help);
    puts("\nMODEL is ONNX, Keras (.h5, .keras), quantscope's HDF5 format, or a snapshot.\n"
         "DATA is HDF5 (FILE or FILE:/path), .npy, .npz or a folder of images.");
    print_options(~0U, ~0U);
    puts("\nExit status: 0 done, 1 bad input or a failed run, 2 wrong usage, 130 interrupted.");
}
