/* Memory whose size the user's files decide. Small bookkeeping uses GLib's allocators instead. */
#pragma once

#include <stdckdint.h>
#include <stddef.h>
#include <stdint.h>

#include "quantscope/error.h"

constexpr int QS_ALIGNMENT = 64;

/* count * size aligned bytes, or nullptr with an error. Release with g_free or g_autofree. */
[[nodiscard]] void *qs_alloc(size_t count, size_t size, struct qs_error *err) G_GNUC_MALLOC;
[[nodiscard]] void *qs_alloc_zeroed(size_t count, size_t size, struct qs_error *err) G_GNUC_MALLOC;

/* A buffer that only grows. Start it zeroed; release `data` with g_free. */
struct qs_scratch {
    void *data;
    size_t capacity;
};

/* At least `bytes`; what the buffer held is lost. */
[[nodiscard]] void *qs_scratch_reserve(struct qs_scratch *scratch, size_t bytes,
                                       struct qs_error *err);

/* Saturates at SIZE_MAX, which no allocation or limit accepts. */
static inline size_t qs_size_multiply(size_t a, size_t b)
{
    size_t product;

    return ckd_mul(&product, a, b) ? SIZE_MAX : product;
}

static inline size_t qs_divide_up(size_t a, size_t b)
{
    return a / b + (a % b != 0);
}

static inline size_t qs_round_up(size_t a, size_t multiple)
{
    return qs_divide_up(a, multiple) * multiple;
}
