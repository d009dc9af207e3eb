/* The state of the workbench's screen. It takes events and fills a canvas, so it needs no terminal.
 * Drawing reads the frame and never calls the worker. */
#pragma once

#include "lua/language.h"
#include "tui/draw/table.h"
#include "tui/event.h"
#include "tui/prompt.h"
#include "tui/view.h"

/* Work that the screen starts by itself, at most once for each plan. */
struct qs_screen_request {
    uint64_t ticket; /* 0 once it has ended */
    uint64_t plan;   /* a hash of the plan that it was last started for */
};

struct qs_view_state {
    struct qs_scroll scroll;
    struct qs_screen_request analysis;
    bool has_result; /* for the view to set, once it has shown one */
};

/* A threshold that is being moved, and that the frames do not show yet. */
struct qs_preview {
    double threshold; /* 0 if there is none */
    gint64 due;       /* when to hand it to the worker; 0 once that is done */
    uint64_t ticket;
};

struct qs_note {
    GString *text;
    enum qs_severity severity;
    gint64 expires;  /* 0 if it stays until the next key */
    bool awaited;    /* it answers a line of Lua, so it must stay */
    uint64_t serial; /* of the last message that was taken from a frame */
};

/* The model's output at one measurement; NaN where unknown. */
struct qs_screen_outcome {
    double sqnr_db, agreement;
};

struct qs_screen {
    struct qs_worker *worker;
    struct qs_console *console;
    const struct qs_frame *frame;
    struct qs_canvas *canvas;
    gint64 now; /* monotonic, in microseconds */

    const struct qs_view *view;
    const struct qs_view *tab; /* the last view that has a tab, for Escape to go back to */
    struct qs_view_state states[QS_MAX_VIEWS];

    size_t layer;  /* the selected row of the frame */
    size_t *order; /* the rows as the present view lists them */
    bool *marked;
    size_t sort_key;
    bool reversed;
    char *query;

    bool linear; /* the height of input histograms */
    int zoom;    /* times that the Range view's axis has been halved */
    struct qs_preview preview;
    struct qs_hotspot dragged;
    int trace_point;     /* the point of the fit's trace being shown, or -1 for the latest */
    gint64 replay_start; /* 0 unless the trace is being played */

    struct qs_prompt *prompt; /* or nullptr */
    GHashTable *histories;    /* of prompts, by label */
    struct qs_note note;
    struct qs_screen_outcome latest, earlier;

    struct qs_screen_request fit;
    bool baseline_completed;
    size_t reloads_asked; /* of the frame's reloads_held */
    uint64_t last_ticket; /* of the last edit, write or line of Lua, which quitting waits for */
    bool refits;          /* every change to the plan starts a fit */
    bool follows_fit;     /* the selection moves with the fit */
    bool quitting, done;
};

/* Takes over `frame`. */
struct qs_screen *qs_screen_new(struct qs_worker *worker, struct qs_console *console,
                                const struct qs_frame *frame, bool ascii);
void qs_screen_free(struct qs_screen *screen);

/* Offers to recover unsaved work, and starts what can be learned without a fit. */
void qs_screen_start(struct qs_screen *screen);
/* Takes the latest frame and does what is due. */
void qs_screen_update(struct qs_screen *screen);
/* Milliseconds until an update is needed even without a new frame, or -1. */
int qs_screen_timeout(const struct qs_screen *screen);
void qs_screen_draw(struct qs_screen *screen, int width, int height);
/* The screen must have been drawn since the last event. */
void qs_screen_handle(struct qs_screen *screen, struct qs_event event);

struct qs_view_state *qs_screen_state(struct qs_screen *screen);
/* True from the moment that work is asked for, before any frame shows it. */
bool qs_screen_busy(struct qs_screen *screen);
void qs_screen_show(struct qs_screen *screen, const struct qs_view *view);
void qs_screen_say(struct qs_screen *screen, enum qs_severity severity, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
/* Notes what the present frame has that `old` had not. */
void qs_screen_take_news(struct qs_screen *screen, const struct qs_frame *old);
/* Fits now, and again after every change. */
void qs_screen_fit(struct qs_screen *screen);
void qs_screen_cancel(struct qs_screen *screen);
/* Asks first if work would be lost. */
void qs_screen_quit(struct qs_screen *screen);
