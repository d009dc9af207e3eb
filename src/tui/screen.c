#include "tui/screen.h"

#include <math.h>
#include <xxhash.h>

#include "tui/commands.h"
#include "tui/preview.h"
#include "tui/result.h"
#include "tui/selection.h"

constexpr int TICK_MILLISECONDS = 35;

struct qs_screen *qs_screen_new(struct qs_worker *worker, struct qs_console *console,
                                const struct qs_frame *frame, bool ascii)
{
    struct qs_screen *screen = g_new(struct qs_screen, 1);

    *screen = (struct qs_screen){
        .worker = worker,
        .console = console,
        .frame = frame,
        .canvas = qs_canvas_new(ascii),
        .now = g_get_monotonic_time(),
        .view = qs_views[0],
        .tab = qs_views[0],
        .order = g_new0(size_t, frame->row_count + 1),
        .marked = g_new0(bool, frame->row_count + 1),
        .query = g_strdup(""),
        .trace_point = -1,
        .histories = g_hash_table_new_full(g_str_hash, g_str_equal, g_free,
                                           (GDestroyNotify)g_ptr_array_unref),
        .note.text = g_string_new(nullptr),
        .latest = {NAN, NAN},
        .earlier = {NAN, NAN},
    };
    return screen;
}

void qs_screen_free(struct qs_screen *screen)
{
    if (!screen)
        return;
    qs_prompt_free(screen->prompt);
    g_hash_table_unref(screen->histories);
    g_string_free(screen->note.text, true);
    g_free(screen->query);
    g_free(screen->marked);
    g_free(screen->order);
    qs_canvas_free(screen->canvas);
    qs_frame_free(screen->frame);
    g_free(screen);
}

struct qs_view_state *qs_screen_state(struct qs_screen *screen)
{
    size_t index = 0;

    while (qs_views[index] != screen->view)
        index++;
    return &screen->states[index];
}

bool qs_screen_busy(struct qs_screen *screen)
{
    return screen->frame->activity || screen->frame->paused || screen->fit.ticket ||
           qs_screen_state(screen)->analysis.ticket;
}

void qs_screen_show(struct qs_screen *screen, const struct qs_view *view)
{
    screen->view = view;
    if (g_ascii_isdigit(view->key))
        screen->tab = view;
}

/* Never 0, which a request holds before it has been made. */
static uint64_t hash_plan(const struct qs_frame *frame)
{
    uint64_t hash = g_str_hash(frame->target);

    for (size_t row = 0; row < frame->row_count; row++)
        hash = XXH64(frame->rows[row].settings.value, QS_SETTING_COUNT * sizeof(double), hash);
    return hash | 1U;
}

static void request(struct qs_screen *screen, struct qs_screen_request *request,
                    const char *command)
{
    request->plan = hash_plan(screen->frame);
    request->ticket = qs_worker_submit(screen->worker, command, nullptr);
}

/* A command that failed or was cancelled is not tried again until the plan changes. */
static void keep_up(struct qs_screen *screen, struct qs_screen_request *last, const char *command,
                    bool out_of_date)
{
    if (last->ticket || screen->frame->activity || screen->frame->samples == 0)
        return;
    if (!out_of_date)
        last->plan = 0;
    else if (last->plan != hash_plan(screen->frame))
        request(screen, last, command);
}

/* The opening figures may come from a few samples. To be compared, they need the fit's. */
static void complete_baseline(struct qs_screen *screen)
{
    const struct qs_frame *frame = screen->frame;
    const json_t *baseline = qs_result(frame, "baseline");

    if (screen->baseline_completed || !baseline || qs_result_is_stale(frame, "baseline") ||
        !frame->metrics || frame->metrics_stale || qs_screen_busy(screen) ||
        qs_baseline_compares(frame))
        return;
    screen->baseline_completed = true;
    qs_worker_submit(screen->worker, "baseline",
                     json_pack("{s:I}", "samples", (json_int_t)frame->metrics->samples));
}

static void start_due_work(struct qs_screen *screen)
{
    const struct qs_frame *frame = screen->frame;
    const char *analysis = screen->view->command;

    if (screen->refits)
        keep_up(screen, &screen->fit, "quantize", !frame->ready || frame->metrics_stale);
    if (screen->view->refreshes && !screen->fit.ticket)
        keep_up(screen, &qs_screen_state(screen)->analysis, analysis,
                !qs_result(frame, analysis) || qs_result_is_stale(frame, analysis));
    complete_baseline(screen);
    if (frame->reloads_held > screen->reloads_asked && !screen->prompt) {
        screen->reloads_asked = frame->reloads_held;
        qs_submit(screen, "reload", nullptr);
    }
}

void qs_screen_fit(struct qs_screen *screen)
{
    const struct qs_frame *frame = screen->frame;

    if (frame->ready && frame->metrics && !frame->metrics_stale && !screen->last_ticket)
        qs_screen_say(screen, QS_NOTE, "Every layer is fitted. Change one and it is fitted again.");
    qs_worker_pause(screen->worker, false);
    request(screen, &screen->fit, "quantize");
    screen->refits = true;
    screen->follows_fit = true;
}

void qs_screen_cancel(struct qs_screen *screen)
{
    qs_worker_cancel(screen->worker);
    screen->refits = false;
    qs_screen_state(screen)->analysis.plan = hash_plan(screen->frame);
}

static void note_changes(struct qs_screen *screen)
{
    if (screen->frame->samples == 0 || screen->frame->ready)
        return;
    qs_worker_submit(screen->worker, "calibrate", nullptr);
    qs_worker_submit(screen->worker, "baseline", nullptr);
}

static void answer_recovery(struct qs_screen *screen, int key, json_t *)
{
    if (key != 'n')
        qs_submit(screen, key == 'y' ? "recover" : "discard", nullptr);
    if (key != 'y')
        note_changes(screen);
}

void qs_screen_start(struct qs_screen *screen)
{
    static const struct qs_question recovery = {
        {{'y', "recover it"}, {'d', "delete it"}, {'n', "decide another time"}}, answer_recovery};

    if (screen->frame->recoverable)
        qs_ask(screen, &recovery, "An earlier run left unsaved work.", nullptr);
    else
        note_changes(screen);
}

static void answer_quit(struct qs_screen *screen, int key, json_t *)
{
    screen->done = key == 'y';
    if (key == 'w') {
        qs_screen_cancel(screen);
        qs_save_and_quit(screen);
    }
}

static void quit_or_ask(struct qs_screen *screen)
{
    static const struct qs_question unsaved = {
        {{'y', "quit anyway"}, {'w', "save and quit"}, {'n', "stay"}}, answer_quit};

    screen->quitting = false;
    if (screen->frame->unsaved || screen->last_ticket)
        qs_ask(screen, &unsaved, "There is unsaved work.", nullptr);
    else
        screen->done = true;
}

void qs_screen_quit(struct qs_screen *screen)
{
    /* Only once the last command has run do we know whether anything is unsaved. */
    if (screen->last_ticket && !screen->quitting)
        screen->quitting = true;
    else
        quit_or_ask(screen);
}

static void forget_if_ended(struct qs_screen *screen, uint64_t *ticket)
{
    if (*ticket && !qs_worker_pending(screen->worker, *ticket))
        *ticket = 0;
}

static void take_frame(struct qs_screen *screen)
{
    const struct qs_frame *old = screen->frame;

    /* Tickets first: the frame taken after one has ended shows its outcome. */
    forget_if_ended(screen, &screen->fit.ticket);
    forget_if_ended(screen, &screen->last_ticket);
    forget_if_ended(screen, &screen->preview.ticket);
    for (size_t i = 0; qs_views[i]; i++)
        forget_if_ended(screen, &screen->states[i].analysis.ticket);
    screen->frame = qs_worker_frame(screen->worker);
    g_assert(screen->frame->row_count == old->row_count);
    qs_screen_take_news(screen, old);
    qs_frame_free(old);
}

/* Until a layer's iterations begin, the one before it has more to show. */
static void follow_fit(struct qs_screen *screen)
{
    const struct qs_frame *frame = screen->frame;
    int row = frame->progress.layer - (frame->fitting ? 0 : 1);

    if (row >= 0 && g_strcmp0(frame->activity, "quantize") == 0)
        qs_select(screen, (size_t)row);
}

void qs_screen_update(struct qs_screen *screen)
{
    screen->now = g_get_monotonic_time();
    take_frame(screen);
    qs_preview_update(screen);
    screen->refits = screen->refits || (screen->frame->ready && !screen->frame->activity);
    if (screen->follows_fit && screen->fit.ticket)
        follow_fit(screen);
    if (screen->view->settle)
        screen->view->settle(screen);
    if (screen->quitting && !screen->last_ticket)
        quit_or_ask(screen);
    else if (!screen->quitting)
        start_due_work(screen);
}

int qs_screen_timeout(const struct qs_screen *screen)
{
    bool working = (screen->frame->activity || screen->last_ticket) && !screen->frame->paused;

    if (working || screen->replay_start || screen->preview.threshold > 0 || screen->quitting)
        return TICK_MILLISECONDS;
    if (screen->note.expires)
        return (int)((screen->note.expires - screen->now) / 1000) + 1;
    return -1;
}
