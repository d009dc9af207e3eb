/* Sharing work between the ranks of cluster.h, and joining what they found. */
#pragma once

#include "cluster/cluster.h"

/* This rank's part of `count` things; it may be empty. */
struct qs_share {
    size_t first, end;
};

struct qs_share qs_cluster_share(size_t count);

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
