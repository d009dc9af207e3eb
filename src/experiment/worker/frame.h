/* Making frames out of an experiment, sharing what has not changed since the last one. */
#pragma once

#include "quantscope/worker.h"

/* What only the worker knows. */
struct qs_frame_status {
    size_t reloads_held;
    const char *activity;
    bool paused, recoverable;
    struct qs_progress progress;
    double seconds_left;
    int selected;
};

/* Used by one thread at a time, and only while the experiment is safe to read. */
struct qs_framer;

struct qs_framer *qs_framer_new(const struct qs_experiment *experiment);
void qs_framer_free(struct qs_framer *framer);
void qs_framer_say(struct qs_framer *framer, enum qs_severity severity, const char *text);
/* To be called after each command, which may have changed anything. */
void qs_framer_refresh(struct qs_framer *framer);
const struct qs_frame *qs_framer_make(struct qs_framer *framer,
                                      const struct qs_frame_status *status);
