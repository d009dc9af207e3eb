/* What Tab offers at each kind of prompt. */
#include <glob.h>
#include <string.h>

#include "tui/screen.h"

size_t qs_complete_path(const void *, const char *before, GPtrArray *words)
{
    g_autofree char *pattern = g_strconcat(before, "*", nullptr);
    size_t home_length = g_str_has_prefix(before, "~/") ? strlen(g_get_home_dir()) : 0;
    glob_t found;

    if (glob(pattern, GLOB_MARK | GLOB_TILDE, nullptr, &found) != 0)
        return 0;
    for (size_t i = 0; i < found.gl_pathc; i++) {
        const char *path = found.gl_pathv[i];

        if (strlen(path) >= home_length)
            g_ptr_array_add(words,
                            g_strconcat(home_length ? "~" : "", path + home_length, nullptr));
    }
    globfree(&found);
    return 0;
}

size_t qs_complete_layer(const void *context, const char *, GPtrArray *words)
{
    const struct qs_frame *frame = ((const struct qs_screen *)context)->frame;

    for (size_t row = 0; row < frame->row_count; row++)
        g_ptr_array_add(words, g_strdup(frame->rows[row].name));
    return 0;
}

static void add_once(GPtrArray *words, const char *word)
{
    if (!g_ptr_array_find_with_equal_func(words, word, g_str_equal, nullptr))
        g_ptr_array_add(words, g_strdup(word));
}

void qs_add_setting_values(GPtrArray *words, size_t setting)
{
    const struct qs_setting_info *info = &qs_setting_table[setting];

    if (info->automatic)
        add_once(words, "auto");
    if (info->kind == QS_KIND_BITS)
        add_once(words, "float");
    if (info->kind == QS_KIND_BOOLEAN) {
        add_once(words, "false");
        add_once(words, "true");
    }
    for (size_t i = 0; info->kind == QS_KIND_CHOICE && info->choice(i); i++)
        add_once(words, info->choice(i));
}

/* The start of the string that is still open at the end of the line, or nullptr. */
static const char *open_string(const char *line)
{
    const char *quote = nullptr;

    for (; *line; line++) {
        if (quote ? *line == *quote : *line == '"' || *line == '\'')
            quote = quote ? nullptr : line;
    }
    return quote ? quote + 1 : nullptr;
}

size_t qs_complete_lua(const void *context, const char *before, GPtrArray *words)
{
    const char *string = open_string(before);
    const char *brace = strrchr(before, '{');
    size_t start = strlen(before);

    if (string) {
        for (size_t setting = 0; setting < QS_SETTING_COUNT; setting++)
            qs_add_setting_values(words, setting);
        qs_complete_layer(context, string, words);
        qs_complete_path(context, string, words);
        return (size_t)(string - before);
    }
    while (start > 0 && (g_ascii_isalnum(before[start - 1]) || before[start - 1] == '_'))
        start--;
    if (brace && !strchr(brace, '}')) {
        for (size_t setting = 0; setting < QS_SETTING_COUNT; setting++)
            g_ptr_array_add(words, g_strconcat(qs_setting_table[setting].name, " = ", nullptr));
    } else {
        for (size_t i = 0; qs_command_at(i); i++)
            g_ptr_array_add(words, g_strconcat(qs_command_at(i)->name, "(", nullptr));
    }
    return start;
}
