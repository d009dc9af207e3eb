#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

void *qs_alloc(size_t count, size_t size, struct qs_error *err)
{
    size_t bytes = qs_size_multiply(count, size);
    void *block = nullptr;

    if (bytes > G_MAXSSIZE || posix_memalign(&block, QS_ALIGNMENT, MAX(bytes, 1)) != 0) {
        g_autofree char *amount = g_format_size(bytes);

        qs_error_set(err, "out of memory: cannot allocate %s", amount);
        return nullptr;
    }
    return block;
}

void *qs_alloc_zeroed(size_t count, size_t size, struct qs_error *err)
{
    void *block = qs_alloc(count, size, err);

    return block ? memset(block, 0, count * size) : nullptr;
}

void *qs_scratch_reserve(struct qs_scratch *scratch, size_t bytes, struct qs_error *err)
{
    if (!scratch->data || scratch->capacity < bytes) {
        g_free(scratch->data);
        scratch->data = qs_alloc(bytes, 1, err);
        scratch->capacity = bytes;
    }
    return scratch->data;
}
