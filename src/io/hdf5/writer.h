/* Writing HDF5 files, atomically. The first failure is kept and later calls do nothing, so a caller
 * need only check at the end. Groups are made as paths need them. Errors name the file. */
#pragma once

#include <jansson.h>

#include "base/element.h"

struct qs_h5_writer;

[[nodiscard]] struct qs_h5_writer *qs_h5_create(const char *path, struct qs_error *err);
/* -1 if any call so far has failed. */
[[nodiscard]] int qs_h5_check(const struct qs_h5_writer *writer, struct qs_error *err);
/* Puts the file in place. */
[[nodiscard]] int qs_h5_finish(struct qs_h5_writer *writer, struct qs_error *err);
void qs_h5_writer_free(struct qs_h5_writer *writer);
typedef struct qs_h5_writer qs_h5_writer;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_h5_writer, qs_h5_writer_free)

void qs_h5_put_group(struct qs_h5_writer *writer, const char *path);
void qs_h5_put_array(struct qs_h5_writer *writer, const char *path, enum qs_element element,
                     const struct qs_shape *shape, const void *data);
/* Compressed, for arrays that are mostly zeros. */
void qs_h5_put_sparse(struct qs_h5_writer *writer, const char *path, enum qs_element element,
                      const struct qs_shape *shape, const void *data);
void qs_h5_put_tensor(struct qs_h5_writer *writer, const char *path,
                      const struct qs_tensor *tensor);
void qs_h5_put_json(struct qs_h5_writer *writer, const char *path, const json_t *json);
/* Stores the checksums of all that has been put (see qs_h5_require_checksums). */
void qs_h5_put_checksums(struct qs_h5_writer *writer);

/* Lengthens a dataset along axis 0; the first call makes it. The other axes must not change. */
void qs_h5_append(struct qs_h5_writer *writer, const char *path, enum qs_element element,
                  const struct qs_shape *shape, const void *data);

/* Attributes of an object that has been written. */
void qs_h5_set_text(struct qs_h5_writer *writer, const char *path, const char *name,
                    const char *text);
void qs_h5_set_number(struct qs_h5_writer *writer, const char *path, const char *name,
                      enum qs_element element, const void *number);
