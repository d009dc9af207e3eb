/* Taking a set of samples through a graph in batches, on several threads. */
#ifndef QS_EXEC_PASS_H
#define QS_EXEC_PASS_H

#include "exec/machine.h"
#include "quantscope/job.h"
#include "quantscope/source.h"

constexpr int QS_MAX_BATCH = 1024;

/* How a model's samples are grouped. It depends on the model alone, never on the machine or the
 * number of threads, so neither do the results. */
struct qs_batching {
    size_t size;
    size_t smallest; /* 1, or the size if the model fixes it; a short batch is filled up to this */
    size_t per_task; /* batches that are worth a task of their own */
};

/* Runs zeros through the graph, and so fails if the shapes (see qs_source) do not fit it. If
 * `tensors` is given it gets each value's type and shape, with no data, for the smallest batch. */
[[nodiscard]] int qs_batching_choose(const struct qs_graph *graph, const struct qs_shape *shapes,
                                     struct qs_batching *batching, struct qs_tensor *tensors,
                                     struct qs_error *err);

struct qs_batch {
    size_t index;
    size_t first, count; /* samples of the source */
    size_t rows;         /* count, and repeats of those samples to fill the batch */
    bool ends_task;      /* in a pass, `merge` comes next */
};

size_t qs_batch_count(const struct qs_batching *batching, const struct qs_source *source);
struct qs_batch qs_batch_at(const struct qs_batching *batching, const struct qs_source *source,
                            size_t index);
/* The number that the user's file gives to one of a batch's rows. */
size_t qs_batch_sample(const struct qs_batch *batch, const struct qs_source *source, size_t row);

/* Some of the samples of another source, which it borrows, in rising order. Release with g_free. */
struct qs_source *qs_source_select(const struct qs_source *source, const struct qs_graph *graph,
                                   const size_t *samples, size_t count);
/* The same, for at most `count` samples spread evenly. */
struct qs_source *qs_source_spread(const struct qs_source *source, const struct qs_graph *graph,
                                   size_t count);

/* Clears the machine and reads a batch into its inputs. */
[[nodiscard]] int qs_machine_feed(struct qs_machine *machine, const struct qs_source *source,
                                  const struct qs_batch *batch, struct qs_error *err);
/* The same from a machine that was just fed, and whose graph has the same inputs. */
[[nodiscard]] int qs_machine_feed_like(struct qs_machine *machine, const struct qs_machine *other,
                                       struct qs_error *err);
/* Makes `view` a finished run's row-major output, without the rows that only filled the batch. */
[[nodiscard]] int qs_machine_output(const struct qs_machine *machine, size_t output,
                                    const struct qs_batch *batch, struct qs_scratch *scratch,
                                    struct qs_tensor *view, struct qs_error *err);

/* A program with a machine for each thread of a job. */
struct qs_machines {
    struct qs_program *program;
    struct qs_machine **of; /* for each thread */
    int count;
};

struct qs_machines qs_machines_start(const struct qs_graph *graph, const struct qs_job *job);
void qs_machines_stop(struct qs_machines *machines);

/* Tasks of up to batching.per_task batches: `batch` for each of them, then `merge` as qs_tasks has
 * it. */
struct qs_pass {
    const struct qs_source *source;
    struct qs_batching batching;
    int (*batch)(void *context, int thread, const struct qs_batch *batch, struct qs_error *err);
    int (*merge)(void *context, int thread, struct qs_error *err); /* optional */
    void *context;
    struct qs_progress from, to;
    /* Each MPI rank takes only its share of the batches, and the caller reduces what they found. */
    bool shared;
};

/* A pass that is the whole of a stage. */
void qs_pass_name(struct qs_pass *pass, const char *stage);
[[nodiscard]] int qs_pass_run(const struct qs_pass *pass, const struct qs_job *job,
                              struct qs_error *err);

#endif
