/* The comparison runner: takes samples through the float model and, beside it, a quantized one.
 *
 * Every pass over samples is a run, so only this knows how they are shared between threads and MPI
 * ranks. Tasks depend on the model and the samples alone and are merged in order, so results depend
 * on neither. */
#pragma once

#include "exec/batching.h"

enum qs_side : uint8_t {
    QS_EXACT,
    QS_ROUNDED,
    QS_SIDES,
};

/* What one thread works with. It lasts as long as the runner. */
struct qs_lane {
    struct qs_runner *runner;
    int thread;
    struct qs_machine *machines[QS_SIDES];

    /* Of the present run. */
    void *context;
    const struct qs_source *source;
    struct qs_batch batch;
    void *sums; /* of the task, laid out as the run's */

    GPtrArray *slots; /* private, as is the rest */
    GByteArray *mask;
};

struct qs_runner {
    const struct qs_job *job;
    struct qs_batching batching;
    struct qs_program *programs[QS_SIDES];
    struct qs_lane *lanes; /* one for each of the job's threads */
    /* The next node of each side, with every batch's live values in the cache unless both are 0. */
    size_t reached[QS_SIDES];
    struct qs_cache *cache;
    size_t room; /* of the job's memory, beside what the process held when this was made */
};

/* Borrows its arguments. `rounded` may be nullptr. */
struct qs_runner *qs_runner_new(const struct qs_graph *exact, const struct qs_graph *rounded,
                                const struct qs_batching *batching, const struct qs_job *job);
void qs_runner_free(struct qs_runner *runner);
typedef struct qs_runner qs_runner;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_runner, qs_runner_free)

/* Something that the run's `merge` fills on each rank, and that all are to have whole. */
struct qs_reduction {
    enum {
        QS_SUM_DOUBLES,
        QS_SUM_FLOATS,
        QS_MAX_FLOATS,
        QS_MERGE_BYTES,
    } kind;
    void *data;
    size_t count;
    void (*merge)(void *into, const void *from); /* for QS_MERGE_BYTES */
};

struct qs_run {
    const struct qs_source *source;
    /* Optional: is given a lane whose machines stand at runner->reached with a batch. */
    int (*batch)(struct qs_lane *lane, struct qs_error *err);
    /* Optional: follows a task's batches, one task at a time and in order. */
    int (*merge)(struct qs_lane *lane, struct qs_error *err);
    void *context;
    /* Optional: doubles, or structs of doubles alone, to which every task's lane->sums are added.
     */
    void *sums;
    size_t sum_bytes;
    const struct qs_reduction *reductions;
    size_t reduction_count;

    const char *stage; /* for progress, if the run is the whole of one; otherwise from and to */
    struct qs_progress from, to;
    size_t batch_size, per_task; /* in place of the runner's, unless 0 */
    /* What each thread takes beside its lane's machines: more machines, copies of all the tensors
     * of a batch (a tape holds two), and other bytes. */
    size_t machines, copies, thread_bytes;
    bool on_every_rank; /* each rank takes all the samples, and nothing is reduced */

    /* Optional: for each side, the node before which `batch` leaves it. The next run, on the same
     * samples, goes on from there. */
    const size_t *stops;
};

[[nodiscard]] int qs_runner_run(struct qs_runner *runner, const struct qs_run *run,
                                struct qs_error *err);

/* lane.c */

/* Runs a side from where the runner has reached to the end. The observer may be nullptr. */
[[nodiscard]] int qs_lane_finish(struct qs_lane *lane, enum qs_side side,
                                 const struct qs_observer *observer, struct qs_error *err);

/* Slots hold a lane's temporaries, each until that slot is next used. The caller numbers them from
 * 0. These give nullptr on failure. */

/* With the type, shape and layout of `like`, and contents left to the caller. */
[[nodiscard]] struct qs_tensor *qs_lane_tensor(struct qs_lane *lane, size_t slot,
                                               const struct qs_tensor *like, struct qs_error *err);
[[nodiscard]] struct qs_tensor *qs_lane_copy(struct qs_lane *lane, size_t slot,
                                             const struct qs_tensor *tensor, bool channels_last,
                                             struct qs_error *err);
/* The same, but it copies only to change the layout. */
[[nodiscard]] const struct qs_tensor *qs_lane_view(struct qs_lane *lane, size_t slot,
                                                   const struct qs_tensor *tensor,
                                                   bool channels_last, struct qs_error *err);
/* A view of a finished run's row-major output, without the rows that only filled the batch. */
[[nodiscard]] const struct qs_tensor *qs_lane_result(struct qs_lane *lane, size_t slot,
                                                     const struct qs_machine *machine, int value,
                                                     struct qs_error *err);

/* Which elements of a tensor of the lane's batch belong to padding tokens. */
struct qs_padding {
    const uint8_t *mask; /* [rows][length]; nullptr if none does */
    size_t length;
    size_t sample_stride, token_stride; /* in elements */
};

struct qs_padding qs_lane_padding(const struct qs_lane *lane, const struct qs_tensor *tensor);

static inline bool qs_is_padding(const struct qs_padding *padding, size_t element)
{
    return padding->mask && !padding->mask[element / padding->sample_stride * padding->length +
                                           element / padding->token_stride % padding->length];
}

/* A view of a float tensor with zeros in place of padding. `zeroed` (or nullptr) counts them. */
[[nodiscard]] const struct qs_tensor *qs_lane_unpadded(struct qs_lane *lane, size_t slot,
                                                       const struct qs_tensor *tensor,
                                                       size_t *zeroed, struct qs_error *err);

/* For the runner. */
[[nodiscard]] int qs_lane_feed(struct qs_lane *lane, struct qs_error *err);
void qs_lane_release(struct qs_lane *lane);
