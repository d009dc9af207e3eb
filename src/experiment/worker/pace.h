/* Estimating the time left in a stage of the work. */
#pragma once

#include "quantscope/job.h"

/* Start it zeroed, and zero it again after a pause. */
struct qs_pace {
    const char *stage;
    double first_time, first_fraction, last_fraction;
};

/* Seconds on a clock that only rises. */
static inline double qs_now(void)
{
    return (double)g_get_monotonic_time() / G_USEC_PER_SEC;
}

/* Takes in a report. Negative until there is enough to go by. */
static inline double qs_pace_seconds_left(struct qs_pace *pace, const struct qs_progress *progress)
{
    const double least_seconds = 0.5;
    double now = qs_now();

    if (g_strcmp0(pace->stage, progress->stage) != 0 || progress->fraction < pace->last_fraction)
        *pace = (struct qs_pace){progress->stage, now, progress->fraction, 0};
    pace->last_fraction = progress->fraction;
    double done = progress->fraction - pace->first_fraction;
    if (done <= 0 || now - pace->first_time < least_seconds)
        return -1;
    return (now - pace->first_time) / done * (1 - progress->fraction);
}
