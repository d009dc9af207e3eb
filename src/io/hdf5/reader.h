/* Reading HDF5 files. libhdf5 can crash or loop on a damaged file, so it reads in a child process
 * with limits on time and memory, and nothing that the child sends is trusted. A reader may be used
 * from several threads. Errors name the object, and leave it to the caller to name the file.
 *
 * `attribute` is the name of an attribute of the object at `path`, or nullptr for the object
 * itself.
 */
#pragma once

#include "base/element.h"
#include "io/json.h"

#define QS_H5_CHECKSUMS "checksums" /* a JSON object: the hash of each dataset, by path */

enum qs_h5_kind {
    QS_H5_MISSING,
    QS_H5_GROUP,
    QS_H5_NUMBERS,
    QS_H5_TEXT,
    QS_H5_OTHER,
};

struct qs_h5_info {
    enum qs_h5_kind kind;
    enum qs_element element;
    struct qs_shape shape;
    size_t chunk_rows; /* the length along axis 0 that is decoded at once; 0 if not compressed */
};

struct qs_h5_reader;

[[nodiscard]] struct qs_h5_reader *qs_h5_open(const char *path, struct qs_error *err);
/* Of a file held in memory, which need not outlive the call. */
[[nodiscard]] struct qs_h5_reader *qs_h5_open_image(void *image, size_t size, struct qs_error *err);
void qs_h5_close(struct qs_h5_reader *reader);
typedef struct qs_h5_reader qs_h5_reader;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_h5_reader, qs_h5_close)

/* Refuses whatever would lead to another file, or needs a filter that we lack. */
[[nodiscard]] int qs_h5_describe(struct qs_h5_reader *reader, const char *path,
                                 const char *attribute, struct qs_h5_info *info,
                                 struct qs_error *err);
/* False also if it cannot be read. */
bool qs_h5_has(struct qs_h5_reader *reader, const char *path, const char *attribute);
/* The paths of all datasets, and of links that may be datasets. Release with g_strfreev. */
[[nodiscard]] char **qs_h5_list(struct qs_h5_reader *reader, struct qs_error *err);
/* Rows [first, first + count) of a dataset of numbers, which must come to `size` bytes. */
[[nodiscard]] int qs_h5_read_rows(struct qs_h5_reader *reader, const char *path, size_t first,
                                  size_t count, void *to, size_t size, struct qs_error *err);

/* From now on, the functions below refuse a dataset that differs from its checksum or has none. */
[[nodiscard]] int qs_h5_require_checksums(struct qs_h5_reader *reader, struct qs_error *err);

/* A dataset that must hold exactly `count` such elements. */
[[nodiscard]] int qs_h5_read_exactly(struct qs_h5_reader *reader, const char *path,
                                     enum qs_element element, size_t count, void *to,
                                     struct qs_error *err);
[[nodiscard]] struct qs_tensor *qs_h5_read_tensor(struct qs_h5_reader *reader, const char *path,
                                                  const char *attribute, struct qs_error *err);
/* Strings of any kind; an empty list of numbers counts as none. Release with g_strfreev. */
[[nodiscard]] char **qs_h5_read_strings(struct qs_h5_reader *reader, const char *path,
                                        const char *attribute, struct qs_error *err);
[[nodiscard]] char *qs_h5_read_text(struct qs_h5_reader *reader, const char *path,
                                    const char *attribute, struct qs_error *err);
[[nodiscard]] json_t *qs_h5_read_json(struct qs_h5_reader *reader, const char *path,
                                      const char *attribute, struct qs_error *err);

/* XXH3 of the bytes, seeded with XXH3 of type and shape as in "float32[8, 3]"; a new string of
 * hexadecimal digits. Text counts as a list of uint8. */
json_t *qs_h5_checksum(enum qs_element element, const struct qs_shape *shape, const void *data);
