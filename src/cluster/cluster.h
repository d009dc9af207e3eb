/* The ranks of an MPI job; the identity in a single process.
 *
 * Every rank runs the same program and must make the same calls in the same order, from the thread
 * that started the cluster and outside any task. Results are the same on every rank, bit for bit.
 *
 * Each collective starts with a vote. A rank that fails on its own unwinds to the nearest
 * qs_cluster_agree; the others learn of it in whichever call they make next, fail with its message,
 * and unwind to the same place. So an error never leaves a rank waiting. */
#pragma once

#include <stddef.h>

#include "quantscope/error.h"

/* Joins the job if an MPI launcher started this process, and otherwise does nothing. */
[[nodiscard]] int qs_cluster_start(struct qs_error *err);
void qs_cluster_stop(void);
int qs_cluster_rank(void);
int qs_cluster_size(void);

/* Ends a section of work: 0 if `rc` was 0 on every rank, or else -1 with the first failed rank's
 * error. The outermost caller (a command) must call it; it does not nest. */
[[nodiscard]] int qs_cluster_agree(int rc, struct qs_error *err);
/* The last agreement, before qs_cluster_stop. Whatever other ranks still ask of this one fails. */
[[nodiscard]] int qs_cluster_leave(int rc, struct qs_error *err);
/* Sets `*flag` on all ranks if it is set on any. */
[[nodiscard]] int qs_cluster_any(bool *flag, struct qs_error *err);
