/* Half-finished runs of many batches, in memory up to a budget and on disk beyond it. */
#pragma once

#include "exec/machine.h"

struct qs_cache;

struct qs_cache *qs_cache_new(size_t slot_count, size_t budget);
void qs_cache_free(struct qs_cache *cache);
/* Move a machine's live values into an empty slot, and back. Threads may use different slots at
 * once. */
[[nodiscard]] int qs_cache_store(struct qs_cache *cache, size_t index, struct qs_machine *machine,
                                 struct qs_error *err);
[[nodiscard]] int qs_cache_load(struct qs_cache *cache, size_t index, struct qs_machine *machine,
                                struct qs_error *err);
