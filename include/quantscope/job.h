/* What long work may use, and how it reports progress and is stopped. */
#ifndef QUANTSCOPE_JOB_H
#define QUANTSCOPE_JOB_H

#include <stddef.h>

#include "quantscope/error.h"

struct qs_progress {
    const char *stage; /* a static word: "calibrating", "fitting", "measuring"... */
    double fraction;   /* of the stage, 0 to 1 */
    int layer;         /* the layer being worked on, or -1 */
    double layer_fraction;
    /* That layer's unfinished fit, of which the trace and the accuracies can be read during the
     * report; or nullptr. */
    const struct qs_fit *fit;
};

/* `from`, moved a share of the way to `to`. */
struct qs_progress qs_progress_between(const struct qs_progress *from, const struct qs_progress *to,
                                       double share);

struct qs_job {
    int threads;   /* the most that are used, at least 1; results do not depend on it */
    size_t memory; /* bytes for the process, kept to by spilling and by fewer threads; 0 for any */
    bool no_metrics; /* leave out work that only fills the report */
    /* Optional. Called often, from any thread but never from two at once, and only while the state
     * being computed is safe to read. It may block, which pauses the work; false cancels it. */
    bool (*report)(void *context, const struct qs_progress *progress);
    void *context;
};

/* All the cores and half of the memory that this process may use, given its control group, its
 * resource limits and the other MPI ranks on the machine. */
struct qs_job qs_job_default(void);
struct qs_job qs_job_with_threads(int threads);
/* Fails with err->cancelled if the job is to stop. */
[[nodiscard]] int qs_job_report(const struct qs_job *job, const struct qs_progress *progress,
                                struct qs_error *err);

/* Work cut into tasks. `work` runs in parallel, with `thread` below job->threads. `merge` follows
 * it on the same thread, one task at a time and in task order, so sums do not depend on the number
 * of threads. */
struct qs_tasks {
    size_t count;
    int (*work)(void *context, int thread, size_t task, struct qs_error *err);
    int (*merge)(void *context, int thread, size_t task, struct qs_error *err); /* optional */
    void *context;
    /* Reported after each task, moving from `from` to `to`; silent if from.stage is nullptr. */
    struct qs_progress from, to;
};

/* Stops at the first task that fails, and gives its error. */
[[nodiscard]] int qs_job_run(const struct qs_job *job, const struct qs_tasks *tasks,
                             struct qs_error *err);

#endif
