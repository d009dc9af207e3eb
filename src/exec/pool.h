/* One thread's spare buffers. The one freed last is used first, because it is still in cache. */
#pragma once

#include "base/memory.h"

constexpr int QS_POOL_SIZE = 96;

/* Start it zeroed. */
struct qs_pool {
    struct qs_scratch spare[QS_POOL_SIZE];
    size_t count;
};

/* On failure the data is nullptr. */
[[nodiscard]] struct qs_scratch qs_pool_take(struct qs_pool *pool, size_t bytes,
                                             struct qs_error *err);
void qs_pool_give(struct qs_pool *pool, struct qs_scratch buffer);
void qs_pool_drain(struct qs_pool *pool);
