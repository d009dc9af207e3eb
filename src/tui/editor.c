#include "tui/editor.h"

#include <string.h>

#include "tui/event.h"

static void set_text(struct qs_line_editor *editor, const char *text)
{
    g_autofree char *valid = g_utf8_make_valid(text, -1);

    g_string_assign(editor->text, valid);
    editor->cursor = editor->text->len;
}

struct qs_line_editor *qs_editor_new(const char *text, GPtrArray *history)
{
    struct qs_line_editor *editor = g_new0(struct qs_line_editor, 1);

    editor->text = g_string_new(nullptr);
    editor->history = history;
    editor->recalled = history->len;
    editor->choices = g_ptr_array_new_with_free_func(g_free);
    set_text(editor, text);
    return editor;
}

void qs_editor_free(struct qs_line_editor *editor)
{
    if (!editor)
        return;
    g_string_free(editor->text, true);
    g_ptr_array_unref(editor->choices);
    g_free(editor->draft);
    g_free(editor);
}

static size_t character_before(const struct qs_line_editor *editor)
{
    const char *text = editor->text->str;

    return editor->cursor ? (size_t)(g_utf8_prev_char(text + editor->cursor) - text) : 0;
}

static size_t character_after(const struct qs_line_editor *editor)
{
    const char *text = editor->text->str, *here = text + editor->cursor;

    return (size_t)((*here ? g_utf8_next_char(here) : here) - text);
}

static size_t word_before(const struct qs_line_editor *editor)
{
    const char *text = editor->text->str;
    size_t start = editor->cursor;

    while (start > 0 && strchr(" /", text[start - 1]))
        start--;
    while (start > 0 && !strchr(" /", text[start - 1]))
        start--;
    return start;
}

static void replace(struct qs_line_editor *editor, size_t start, size_t end, const char *with)
{
    g_string_erase(editor->text, (gssize)start, (gssize)(end - start));
    g_string_insert(editor->text, (gssize)start, with);
    editor->cursor = start + strlen(with);
}

static void recall(struct qs_line_editor *editor, size_t entry)
{
    GPtrArray *history = editor->history;

    if (entry > history->len)
        return;
    if (editor->recalled == history->len) {
        g_free(editor->draft);
        editor->draft = g_strdup(editor->text->str);
    }
    editor->recalled = entry;
    set_text(editor, entry < history->len ? history->pdata[entry] : editor->draft);
}

static char *common_start(const GPtrArray *words)
{
    char *common = g_strdup(words->pdata[0]);
    const char *valid_end;

    for (guint i = 1; i < words->len; i++) {
        const char *word = words->pdata[i];
        size_t length = 0;

        while (common[length] && common[length] == word[length])
            length++;
        common[length] = '\0';
    }
    g_utf8_validate(common, -1, &valid_end);
    common[valid_end - common] = '\0';
    return common;
}

static void complete(struct qs_line_editor *editor)
{
    g_autofree char *before = g_strndup(editor->text->str, editor->cursor);
    GPtrArray *choices = editor->choices;
    size_t start = editor->complete(editor->context, before, choices);

    for (guint i = choices->len; i-- > 0;) {
        if (!g_str_has_prefix(choices->pdata[i], before + start))
            g_ptr_array_remove_index(choices, i);
    }
    if (choices->len == 0)
        return;
    g_autofree char *common = common_start(choices);

    replace(editor, start, editor->cursor, common);
    if (choices->len == 1)
        g_ptr_array_set_size(choices, 0);
}

static void insert(struct qs_line_editor *editor, gunichar character)
{
    char bytes[8] = "";

    if (!g_unichar_validate(character) || g_unichar_iscntrl(character))
        return;
    g_unichar_to_utf8(character, bytes);
    replace(editor, editor->cursor, editor->cursor, bytes);
}

void qs_editor_press(struct qs_line_editor *editor, int key)
{
    g_ptr_array_set_size(editor->choices, 0);
    switch (key) {
    case QS_KEY_LEFT:
    case QS_CONTROL('b'):
        editor->cursor = character_before(editor);
        break;
    case QS_KEY_RIGHT:
    case QS_CONTROL('f'):
        editor->cursor = character_after(editor);
        break;
    case QS_KEY_HOME:
    case QS_CONTROL('a'):
        editor->cursor = 0;
        break;
    case QS_KEY_END:
    case QS_CONTROL('e'):
        editor->cursor = editor->text->len;
        break;
    case QS_KEY_BACKSPACE:
        replace(editor, character_before(editor), editor->cursor, "");
        break;
    case QS_KEY_DELETE:
    case QS_CONTROL('d'):
        replace(editor, editor->cursor, character_after(editor), "");
        break;
    case QS_CONTROL('w'):
        replace(editor, word_before(editor), editor->cursor, "");
        break;
    case QS_CONTROL('u'):
        replace(editor, 0, editor->cursor, "");
        break;
    case QS_CONTROL('k'):
        replace(editor, editor->cursor, editor->text->len, "");
        break;
    case QS_KEY_UP:
    case QS_CONTROL('p'):
        if (editor->recalled > 0)
            recall(editor, editor->recalled - 1);
        break;
    case QS_KEY_DOWN:
    case QS_CONTROL('n'):
        recall(editor, editor->recalled + 1);
        break;
    case QS_KEY_TAB:
        if (editor->complete)
            complete(editor);
        break;
    default:
        insert(editor, (gunichar)key);
    }
}

void qs_editor_remember(struct qs_line_editor *editor)
{
    GPtrArray *history = editor->history;
    const char *line = editor->text->str;

    if (*line && (history->len == 0 || !g_str_equal(history->pdata[history->len - 1], line)))
        g_ptr_array_add(history, g_strdup(line));
}

void qs_editor_draw(const struct qs_line_editor *editor, struct qs_pen *pen)
{
    g_autofree char *before = g_strndup(editor->text->str, editor->cursor);
    struct qs_rect field = {pen->x, pen->y, qs_pen_room(pen), 1};
    struct qs_pen inner = qs_pen_at(pen->canvas, field);
    int caret = qs_text_width(before);

    inner.x -= MAX(caret + 1 - field.width, 0);
    pen->canvas->caret_x = inner.x + caret;
    pen->canvas->caret_y = inner.y;
    qs_write(&inner, QS_PLAIN, editor->text->str);
    pen->x = inner.x;
}
