/* Reading plain files and zip archives. Errors leave it to the caller to name the file. */
#pragma once

#include <sys/types.h>
#include <zip.h>

#include "quantscope/error.h"

enum qs_container {
    QS_CONTAINER_FOLDER,
    QS_CONTAINER_HDF5,
    QS_CONTAINER_ZIP,
    QS_CONTAINER_NPY,
    QS_CONTAINER_OTHER,
};

/* The descriptor of a regular file; a pipe is refused without waiting for a writer. */
[[nodiscard]] int qs_file_open(const char *path, size_t *size, struct qs_error *err);
/* Fails if the file ends early. */
[[nodiscard]] int qs_file_read(int fd, void *to, size_t size, size_t offset, struct qs_error *err);
/* Gives an enum qs_container, or -1. */
[[nodiscard]] int qs_file_container(const char *path, struct qs_error *err);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(zip_t, zip_discard)
G_DEFINE_AUTOPTR_CLEANUP_FUNC(zip_file_t, zip_fclose)

[[nodiscard]] zip_t *qs_zip_open(const char *path, struct qs_error *err);
[[nodiscard]] int qs_zip_read(zip_file_t *member, void *to, size_t size, struct qs_error *err);
/* Checks that the member ends here, and that its checksum holds. */
[[nodiscard]] int qs_zip_read_end(zip_file_t *member, struct qs_error *err);
/* A whole member and a NUL after it, to be released with g_free. */
[[nodiscard]] char *qs_zip_load(zip_t *zip, const char *name, size_t limit, size_t *size,
                                struct qs_error *err);
