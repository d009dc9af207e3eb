/* A view fills the screen between the tabs and the status line. To add one, write a file in views/
 * and give it a row in qs_views. */
#pragma once

#include "tui/draw/canvas.h"

constexpr int QS_MAX_VIEWS = 16;

struct qs_screen;

/* Dispatch, the hint line and help all read these. A list ends with a nullptr `act`. */
struct qs_binding {
    int keys[2];      /* for these `direction` is 1; the second may be 0 */
    int opposite[2];  /* and for these -1 */
    const char *hint; /* a word for the hint line, or nullptr */
    const char *help;
    void (*act)(struct qs_screen *screen, int direction);
};

struct qs_view {
    const char *name;
    const char *help;
    int key; /* opens it; a digit also gives it a tab */
    void (*draw)(struct qs_screen *screen, struct qs_rect area);
    const char *hints; /* the keys for the hint line, most useful first */

    /* All that follows is optional. */
    const struct qs_binding *bindings; /* these go before the general keys */
    const char *command;               /* the analysis that it shows, whose key opens it */
    bool refreshes; /* that is run whenever the view is open and the result is out of date */
    /* Up and down select layers, in rising order of this. Otherwise they move the view's scroll. */
    double (*rank)(const struct qs_screen *screen, size_t row);
    /* Before each drawing, for a view whose cursor decides which layer is selected. */
    void (*settle)(struct qs_screen *screen);
    /* A click or drag on a QS_KEY_PICK_PLACE hotspot, from 0 at its left to 1 at its right. */
    void (*pick)(struct qs_screen *screen, double share);
};

/* The first is shown at the start; ends with nullptr. */
extern const struct qs_view *const qs_views[];

extern const struct qs_view qs_view_layers, qs_view_input, qs_view_loss, qs_view_where, qs_view_why,
    qs_view_range, qs_view_fit, qs_view_channels, qs_view_search, qs_view_compare, qs_view_train,
    qs_view_settings, qs_view_messages, qs_view_help;
