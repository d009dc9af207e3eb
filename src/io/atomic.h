/* Replacing a file so that, whatever happens, it holds either the old content or all of the new.
 * A symbolic link is followed, and permissions are kept. Errors name the file. */
#pragma once

#include <stddef.h>

#include "quantscope/error.h"

struct qs_atomic {
    char *path;      /* as it was given */
    char *target;    /* with links followed */
    char *temporary; /* the sibling that `fd` fills */
    int fd;
};

[[nodiscard]] struct qs_atomic *qs_atomic_begin(const char *path, struct qs_error *err);
[[nodiscard]] int qs_atomic_append(struct qs_atomic *file, const void *data, size_t size,
                                   struct qs_error *err);
[[nodiscard]] int qs_atomic_commit(struct qs_atomic *file, struct qs_error *err);
/* Removes the temporary if it was not committed. */
void qs_atomic_free(struct qs_atomic *file);
typedef struct qs_atomic qs_atomic;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_atomic, qs_atomic_free)

/* All of the above at once. A device or pipe, such as /dev/stdout, is simply written to. */
[[nodiscard]] int qs_atomic_write(const char *path, const void *data, size_t size,
                                  struct qs_error *err);
