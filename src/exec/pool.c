#include "exec/pool.h"

#include <string.h>

constexpr int MOST_OF_A_SIZE = 8;

static struct qs_scratch remove_spare(struct qs_pool *pool, size_t index)
{
    struct qs_scratch buffer = pool->spare[index];

    pool->count--;
    memmove(&pool->spare[index], &pool->spare[index + 1], (pool->count - index) * sizeof buffer);
    return buffer;
}

struct qs_scratch qs_pool_take(struct qs_pool *pool, size_t bytes, struct qs_error *err)
{
    bytes = qs_round_up(MAX(bytes, 1), 4 * (size_t)QS_ALIGNMENT);
    /* A buffer may end up in the activation cache, so it must not be much too large. */
    for (size_t i = pool->count; i-- > 0;)
        if (pool->spare[i].capacity >= bytes && pool->spare[i].capacity <= bytes + bytes / 2)
            return remove_spare(pool, i);
    return (struct qs_scratch){qs_alloc(bytes, 1, err), bytes};
}

void qs_pool_give(struct qs_pool *pool, struct qs_scratch buffer)
{
    size_t alike = 0;

    for (size_t i = pool->count; i-- > 0;)
        if (pool->spare[i].capacity == buffer.capacity && ++alike >= MOST_OF_A_SIZE)
            g_free(remove_spare(pool, i).data);
    if (pool->count == QS_POOL_SIZE)
        g_free(remove_spare(pool, 0).data);
    pool->spare[pool->count++] = buffer;
}

void qs_pool_drain(struct qs_pool *pool)
{
    while (pool->count)
        g_free(pool->spare[--pool->count].data);
}
