#include "tui/tui.h"

#include "tui/screen.h"
#include "tui/terminal.h"

/* Drawing must not compete with the work, so its frames are taken no faster than this. */
constexpr int FRAME_MILLISECONDS = 40;
/* A flood of input must not keep the screen from being shown. */
constexpr int MOST_EVENTS_PER_FRAME = 64;

static void update_and_draw(struct qs_screen *screen)
{
    int width, height;

    qs_screen_update(screen);
    qs_terminal_size(&width, &height);
    qs_screen_draw(screen, width, height);
}

/* Gives the number of events handled, or minus the signal that ends the program. */
static int handle_events(struct qs_screen *screen)
{
    int count = 0;

    for (; count < MOST_EVENTS_PER_FRAME && !screen->done; count++) {
        struct qs_event event = qs_terminal_read();

        if (event.key == QS_KEY_TERMINATE)
            return -event.signal;
        if (event.key == QS_KEY_NONE)
            break;
        screen->now = g_get_monotonic_time();
        qs_screen_handle(screen, event);
        update_and_draw(screen);
    }
    return count;
}

static int run(struct qs_screen *screen)
{
    for (;;) {
        int handled = handle_events(screen);

        if (handled < 0)
            return -handled;
        if (handled == 0)
            update_and_draw(screen);
        if (screen->done)
            return 0;
        qs_terminal_show(screen->canvas);
        if (handled == 0)
            qs_terminal_wait(-1, FRAME_MILLISECONDS);
        if (handled < MOST_EVENTS_PER_FRAME)
            qs_terminal_wait(qs_worker_descriptor(screen->worker), qs_screen_timeout(screen));
    }
}

int qs_tui_run(struct qs_worker *worker, struct qs_console *console, struct qs_error *err)
{
    if (qs_terminal_open(err) < 0)
        return -1;
    struct qs_screen *screen =
        qs_screen_new(worker, console, qs_worker_frame(worker), !qs_terminal_has_utf8());

    qs_screen_start(screen);
    update_and_draw(screen);
    int outcome = run(screen);

    qs_screen_free(screen);
    qs_terminal_close();
    return outcome;
}
