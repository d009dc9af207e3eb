#include "tui/keys.h"

#include "tui/commands.h"
#include "tui/preview.h"
#include "tui/selection.h"

static void move_line(struct qs_screen *screen, int direction)
{
    qs_move_cursor(screen, direction);
}

static void move_page(struct qs_screen *screen, int direction)
{
    qs_move_cursor(screen, direction * (ptrdiff_t)MAX(qs_screen_state(screen)->scroll.page, 1));
}

static void move_to_end(struct qs_screen *screen, int direction)
{
    qs_move_cursor(screen, direction * (ptrdiff_t)qs_screen_state(screen)->scroll.count);
}

static void next_tab(struct qs_screen *screen, int direction)
{
    qs_screen_show(screen, qs_view_for('0' + (screen->tab->key - '0' + 10 + direction) % 10));
}

static void show_help(struct qs_screen *screen, int)
{
    qs_screen_show(screen, &qs_view_help);
}

static void toggle_pause(struct qs_screen *screen, int)
{
    if (qs_screen_busy(screen))
        qs_worker_pause(screen->worker, !screen->frame->paused);
}

static void interrupt(struct qs_screen *screen, int)
{
    if (qs_screen_busy(screen) || screen->last_ticket)
        qs_screen_cancel(screen);
    else
        qs_screen_quit(screen);
}

static void go_back(struct qs_screen *screen, int)
{
    if (screen->view != screen->tab) {
        qs_screen_show(screen, screen->tab);
    } else if (qs_marked_count(screen) > 0 || *screen->query) {
        qs_clear_marks(screen);
        *screen->query = '\0';
    } else if (screen->view != qs_views[0]) {
        qs_screen_show(screen, qs_views[0]);
    } else if (qs_screen_busy(screen)) {
        qs_screen_cancel(screen);
    }
}

static void quit(struct qs_screen *screen, int)
{
    if (screen->view != screen->tab)
        qs_screen_show(screen, screen->tab);
    else
        qs_screen_quit(screen);
}

static void toggle_scale(struct qs_screen *screen, int)
{
    screen->linear = !screen->linear;
}

const struct qs_binding qs_general_keys[] = {
    {{QS_KEY_DOWN, 'j'}, {QS_KEY_UP, 'k'}, "move", "Move down or up", move_line},
    {{QS_KEY_PAGE_DOWN, QS_CONTROL('f')},
     {QS_KEY_PAGE_UP, QS_CONTROL('b')},
     nullptr,
     "Move by a page",
     move_page},
    {{QS_KEY_END, 'G'}, {QS_KEY_HOME, 'g'}, nullptr, "Go to the last or first row", move_to_end},
    {{QS_KEY_TAB}, {QS_KEY_BACK_TAB}, nullptr, "Show the next or previous view", next_tab},
    {{'/'}, {}, "find", "Find a layer by name, pattern or op", qs_start_find},
    {{'n'}, {'N'}, "next match", "Go to the next or previous match", qs_find_next},
    {{'m'}, {}, "mark", "Mark the layer; edits apply to all that are marked", qs_toggle_mark},
    {{'*'}, {}, "mark all", "Mark every match, or every layer", qs_mark_matches},
    {{'L'}, {}, "log/linear", "Switch input histograms between log and linear", toggle_scale},
    {{' '}, {}, "pause", "Pause the work, or go on with it", toggle_pause},
    {{QS_CONTROL('c')}, {}, "cancel", "Cancel the work; quit if there is none", interrupt},
    {{QS_KEY_ESCAPE}, {}, "back", "Close, clear marks, go back to Layers, or cancel", go_back},
    {{':'}, {}, "Lua", "Run a line of Lua", qs_start_lua},
    {{'W'}, {}, "save as", "Save the snapshot under a new name", qs_save_as},
    {{QS_KEY_F1}, {}, nullptr, "Show this help", show_help},
    {{'q'}, {}, "quit", "Quit, asking first if there is unsaved work", quit},
    {},
};

static bool is_among(const int keys[2], int key)
{
    return key == keys[0] || key == keys[1];
}

const struct qs_binding *qs_binding_for(const struct qs_binding *bindings, int key)
{
    for (; key && bindings && bindings->act; bindings++) {
        if (is_among(bindings->keys, key) || is_among(bindings->opposite, key))
            return bindings;
    }
    return nullptr;
}

struct qs_key_pair qs_binding_pair(const struct qs_binding *binding, int which)
{
    if (binding->keys[0] == QS_KEY_RIGHT)
        return (struct qs_key_pair){binding->opposite[which], binding->keys[which]};
    return (struct qs_key_pair){binding->keys[which], binding->opposite[which]};
}

struct qs_key_pair qs_binding_hint_pair(const struct qs_binding *binding, bool ascii)
{
    return qs_binding_pair(binding, ascii && binding->opposite[1]);
}

char *qs_key_pair_name(struct qs_key_pair keys, bool ascii)
{
    if (!keys.second)
        return g_strdup(qs_key_name(keys.first, ascii).text);
    return g_strdup_printf("%s/%s", qs_key_name(keys.first, ascii).text,
                           qs_key_name(keys.second, ascii).text);
}

const struct qs_view *qs_view_for(int key)
{
    for (size_t i = 0; qs_views[i]; i++) {
        if (qs_views[i]->key == key)
            return qs_views[i];
    }
    return nullptr;
}

struct qs_figure qs_key_name(int key, bool ascii)
{
    static const struct {
        int key;
        struct qs_figure name, arrow;
    } names[] = {
        {' ', {"space"}, {""}},
        {QS_KEY_TAB, {"tab"}, {""}},
        {QS_KEY_BACK_TAB, {"shift-tab"}, {""}},
        {QS_KEY_ENTER, {"enter"}, {""}},
        {QS_KEY_ESCAPE, {"esc"}, {""}},
        {QS_KEY_UP, {"up"}, {"↑"}},
        {QS_KEY_DOWN, {"down"}, {"↓"}},
        {QS_KEY_LEFT, {"left"}, {"←"}},
        {QS_KEY_RIGHT, {"right"}, {"→"}},
        {QS_KEY_PAGE_UP, {"pgup"}, {""}},
        {QS_KEY_PAGE_DOWN, {"pgdn"}, {""}},
        {QS_KEY_HOME, {"home"}, {""}},
        {QS_KEY_END, {"end"}, {""}},
        {QS_KEY_F1, {"F1"}, {""}},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        if (names[i].key == key)
            return ascii || !*names[i].arrow.text ? names[i].name : names[i].arrow;
    }
    if (key < ' ')
        return (struct qs_figure){{'^', (char)(key + '@')}};
    return (struct qs_figure){{(char)key}};
}

static void press(struct qs_screen *screen, int key)
{
    const struct qs_binding *binding = qs_binding_for(screen->view->bindings, key);
    const struct qs_view *view = qs_view_for(key);
    const struct qs_command *command = qs_command_for_key(key);

    if (!binding) {
        qs_preview_commit(screen);
        binding = qs_binding_for(qs_general_keys, key);
    }
    if (screen->prompt)
        return;
    if (binding)
        binding->act(screen, is_among(binding->keys, key) ? 1 : -1);
    else if (view)
        qs_screen_show(screen, view == screen->view ? screen->tab : view);
    else if (command)
        qs_start_command(screen, command);
    else if (key < 0x7f && g_ascii_isgraph(key))
        qs_screen_say(screen, QS_NOTE, "%c does nothing here; ? lists the keys.", key);
}

static void drag(struct qs_screen *screen, int x)
{
    struct qs_rect area = screen->dragged.area;
    double share = (x - area.x + 0.5) / area.width;

    if (screen->dragged.key && screen->view->pick)
        screen->view->pick(screen, CLAMP(share, 0, 1));
}

static void handle_key(struct qs_screen *screen, int key)
{
    screen->dragged.key = QS_KEY_NONE;
    screen->quitting = screen->quitting && key == 'q';
    if (screen->prompt)
        qs_prompt_press(screen, key);
    else
        press(screen, key);
}

static void click(struct qs_screen *screen, struct qs_event event)
{
    const struct qs_hotspot *hotspot = qs_canvas_hotspot(screen->canvas, event.x, event.y);

    if (!hotspot || (screen->prompt && !screen->prompt->question))
        return;
    if (hotspot->key == QS_KEY_PICK_ROW && !screen->prompt) {
        qs_move_cursor(screen, (ptrdiff_t)hotspot->index -
                                   (ptrdiff_t)qs_screen_state(screen)->scroll.cursor);
    } else if (hotspot->key == QS_KEY_PICK_PLACE && !screen->prompt) {
        screen->dragged = *hotspot;
        drag(screen, event.x);
    } else {
        handle_key(screen, hotspot->key);
    }
}

/* Keys that only change how the work is seen leave the selection moving with the fit. */
static bool only_watches(int key)
{
    return key == ' ' || key == 'L' || key == QS_KEY_TAB || key == QS_KEY_BACK_TAB ||
           (key >= '0' && key <= '9');
}

void qs_screen_handle(struct qs_screen *screen, struct qs_event event)
{
    if (event.key == QS_KEY_REDRAW)
        return;
    if (event.key == QS_KEY_DRAG) {
        drag(screen, event.x);
        return;
    }
    if (event.key == QS_KEY_RELEASE) {
        screen->dragged.key = QS_KEY_NONE;
        qs_preview_commit(screen);
        return;
    }
    g_string_truncate(screen->note.text, 0);
    screen->note.awaited = false;
    screen->follows_fit = screen->follows_fit && only_watches(event.key);
    if (event.key == QS_KEY_PRESS)
        click(screen, event);
    else
        handle_key(screen, event.key);
}
