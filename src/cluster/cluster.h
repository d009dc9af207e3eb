/* The ranks of an MPI job; the identity in a single process.
 *
 * Every rank runs the same program and must make the same calls in the same order, from the thread
 * that started the cluster and outside any task. Results are the same on every rank, bit for bit.
 *
 * Each collective starts with a vote. A rank that fails on its own unwinds to the nearest
 * qs_cluster_agree; the others learn of it in whichever call they make next, fail with its message,
 * and unwind to the same place. So an error never leaves a rank waiting. */
#ifndef QS_CLUSTER_H
#define QS_CLUSTER_H

#include <stddef.h>

#include "quantscope/error.h"

/* Joins the job if an MPI launcher started this process, and otherwise does nothing. */
[[nodiscard]] int qs_cluster_start(struct qs_error *err);
void qs_cluster_stop(void);
int qs_cluster_rank(void);
int qs_cluster_size(void);

/* This rank's part of `count` things; it may be empty. */
struct qs_share {
    size_t first, end;
};

struct qs_share qs_cluster_share(size_t count);

/* Ends a section of work: 0 if `rc` was 0 on every rank, or else -1 with the first failed rank's
 * error. The outermost caller (a command) must call it; it does not nest. */
[[nodiscard]] int qs_cluster_agree(int rc, struct qs_error *err);
/* The last agreement, before qs_cluster_stop. Whatever other ranks still ask of this one fails. */
[[nodiscard]] int qs_cluster_leave(int rc, struct qs_error *err);

/* All in place. */
[[nodiscard]] int qs_cluster_sum(double *values, size_t count, struct qs_error *err);
[[nodiscard]] int qs_cluster_sum_floats(float *values, size_t count, struct qs_error *err);
[[nodiscard]] int qs_cluster_max_floats(float *values, size_t count, struct qs_error *err);
/* Each rank has filled its share of `count` items; afterwards each has them all. */
[[nodiscard]] int qs_cluster_gather(void *items, size_t count, size_t item_size,
                                    struct qs_error *err);
/* Merges the ranks' blocks, which have one size and hold no pointers, in the order of the ranks. */
[[nodiscard]] int qs_cluster_merge(void *block, size_t bytes,
                                   void (*merge)(void *into, const void *from),
                                   struct qs_error *err);

#endif
