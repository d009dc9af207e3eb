#include "tui/selection.h"

#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

void qs_select(struct qs_screen *screen, size_t row)
{
    if (row == screen->layer || row >= screen->frame->row_count)
        return;
    screen->layer = row;
    screen->trace_point = -1;
    screen->replay_start = 0;
    screen->zoom = 0;
    screen->preview = (struct qs_preview){};
    qs_worker_select(screen->worker, (int)row);
}

/* Layers of unknown rank come last, and ties stay in order of depth. */
static int compare_rows(const void *first, const void *second, void *context)
{
    const double *ranks = context;
    size_t a = *(const size_t *)first, b = *(const size_t *)second;

    if (isnan(ranks[a]) != isnan(ranks[b]))
        return isnan(ranks[a]) ? 1 : -1;
    if (islessgreater(ranks[a], ranks[b]))
        return ranks[a] < ranks[b] ? -1 : 1;
    return (a > b) - (a < b);
}

void qs_arrange(struct qs_screen *screen)
{
    size_t count = screen->frame->row_count;
    struct qs_scroll *scroll = &qs_screen_state(screen)->scroll;

    if (!screen->view->rank)
        return;
    g_autofree double *ranks = g_new(double, count + 1);

    for (size_t row = 0; row < count; row++) {
        screen->order[row] = row;
        ranks[row] = screen->view->rank(screen, row);
    }
    qsort_r(screen->order, count, sizeof *screen->order, compare_rows, ranks);
    scroll->count = count;
    for (size_t place = 0; place < count; place++) {
        if (screen->order[place] == screen->layer)
            scroll->cursor = place;
    }
}

void qs_move_cursor(struct qs_screen *screen, ptrdiff_t rows)
{
    struct qs_scroll *scroll = &qs_screen_state(screen)->scroll;

    qs_scroll_by(scroll, rows);
    if (screen->view->rank)
        qs_select(screen, screen->order[scroll->cursor]);
}

size_t qs_marked_count(const struct qs_screen *screen)
{
    size_t count = 0;

    for (size_t row = 0; row < screen->frame->row_count; row++)
        count += screen->marked[row];
    return count;
}

void qs_clear_marks(struct qs_screen *screen)
{
    memset(screen->marked, 0, screen->frame->row_count * sizeof *screen->marked);
}

json_t *qs_chosen_layers(const struct qs_screen *screen)
{
    json_t *layers = json_array();
    bool use_marks = qs_marked_count(screen) > 0;

    for (size_t row = 0; row < screen->frame->row_count; row++) {
        if (use_marks ? screen->marked[row] : row == screen->layer)
            json_array_append_new(layers, json_integer((json_int_t)row + 1));
    }
    return layers;
}

char *qs_chosen_name(const struct qs_screen *screen)
{
    size_t count = qs_marked_count(screen);

    if (count > 0 || screen->frame->row_count == 0)
        return g_strdup_printf("%zu marked layer%s", count, count == 1 ? "" : "s");
    return qs_text_shorten(screen->frame->rows[screen->layer].name, 24);
}

bool qs_matches(const struct qs_screen *screen, size_t row)
{
    const struct qs_row *layer = &screen->frame->rows[row];
    const char *query = screen->query;

    if (!*query)
        return false;
    if (strpbrk(query, "*?"))
        return fnmatch(query, layer->name, FNM_CASEFOLD) == 0;
    return strcasestr(layer->name, query) || g_ascii_strcasecmp(layer->op, query) == 0;
}

void qs_toggle_mark(struct qs_screen *screen, int)
{
    screen->marked[screen->layer] = !screen->marked[screen->layer];
    if (screen->view->rank)
        qs_move_cursor(screen, 1);
}

void qs_mark_matches(struct qs_screen *screen, int)
{
    for (size_t row = 0; row < screen->frame->row_count; row++)
        screen->marked[row] = screen->marked[row] || !*screen->query || qs_matches(screen, row);
}

/* Looks through the view's order, beginning `skip` places from the cursor and wrapping round. */
static bool select_match(struct qs_screen *screen, int direction, size_t skip)
{
    size_t count = screen->frame->row_count;

    if (!screen->view->rank)
        qs_screen_show(screen, &qs_view_layers);
    qs_arrange(screen);
    size_t cursor = qs_screen_state(screen)->scroll.cursor;

    for (size_t distance = skip; distance < count + skip; distance++) {
        size_t row =
            screen->order[(cursor + (direction > 0 ? distance : count - distance)) % count];

        if (qs_matches(screen, row)) {
            qs_select(screen, row);
            return true;
        }
    }
    return false;
}

static void find_from(struct qs_screen *screen, int direction, size_t skip)
{
    if (*screen->query && !select_match(screen, direction, skip))
        qs_screen_say(screen, QS_WARNING, "No layer matches '%s'.", screen->query);
}

void qs_find_next(struct qs_screen *screen, int direction)
{
    find_from(screen, direction, 1);
}

/* The state is the row at which the search began. */
static void find_as_typed(struct qs_screen *screen, const char *text, json_t *state)
{
    g_free(screen->query);
    screen->query = g_strdup(text);
    qs_select(screen, (size_t)json_integer_value(state));
    select_match(screen, 1, 0);
}

static void accept_find(struct qs_screen *screen, const char *, json_t *)
{
    find_from(screen, 1, 0);
}

void qs_start_find(struct qs_screen *screen, int)
{
    static const struct qs_prompt_field find = {
        .accept = accept_find, .change = find_as_typed, .complete = qs_complete_layer};

    qs_prompt(screen, &find, "/", "", "part of a name, a pattern with * and ?, or an op",
              json_integer((json_int_t)screen->layer));
}
