#include "experiment/worker/shared.h"

#include <glib.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <string.h>

struct header {
    alignas(max_align_t) atomic_int references;
    void (*clear)(void *block);
};

void *qs_shared_new(size_t size, void (*clear)(void *block))
{
    struct header *header = g_malloc0(sizeof *header + size);

    atomic_init(&header->references, 1);
    header->clear = clear;
    return header + 1;
}

void *qs_shared_copy(const void *data, size_t size)
{
    return memcpy(qs_shared_new(size, nullptr), data, size);
}

const void *qs_shared_take(const void *block)
{
    if (block)
        atomic_fetch_add(&((struct header *)block - 1)->references, 1);
    return block;
}

void qs_shared_drop(const void *block)
{
    struct header *header = block ? (struct header *)block - 1 : nullptr;

    if (!header || atomic_fetch_sub(&header->references, 1) > 1)
        return;
    if (header->clear)
        header->clear(header + 1);
    g_free(header);
}
