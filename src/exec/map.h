/* The runner's counterpart for work that needs no samples: items shared out over threads and ranks.
 * Of a given count, an item always falls to the same rank, which may so keep state for it. */
#pragma once

#include "quantscope/job.h"

/* The items of one task. Spans do not depend on the number of threads. */
struct qs_span {
    size_t first, end;
};

/* An array with an entry of `size` bytes for each item, which every rank is to have whole. */
struct qs_map_output {
    void *data;
    size_t size;
};

struct qs_map {
    size_t count;
    size_t per_task;                                                       /* at most */
    int (*work)(void *context, struct qs_span span, struct qs_error *err); /* optional */
    void *context;
    struct qs_map_output results[3]; /* those that are not zero */
    struct qs_progress progress;     /* reported after each task, if it has a stage */
};

[[nodiscard]] int qs_map_run(const struct qs_map *map, const struct qs_job *job,
                             struct qs_error *err);
