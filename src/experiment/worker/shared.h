/* Immutable blocks that threads share by counting references. GLib has the like, but its atomics
 * are hidden from ThreadSanitizer. */
#pragma once

#include <stddef.h>

/* Zeroed, with one reference. `clear` (or nullptr) releases what the block points to. */
void *qs_shared_new(size_t size, void (*clear)(void *block));
void *qs_shared_copy(const void *data, size_t size);
/* Both accept nullptr. */
const void *qs_shared_take(const void *block);
void qs_shared_drop(const void *block);
