/* Model files, and what any file is. Files are known by their content, never by their extension.
 * Errors name the file. */
#ifndef QUANTSCOPE_MODEL_H
#define QUANTSCOPE_MODEL_H

#include <jansson.h>

#include "quantscope/graph.h"

enum qs_file_kind {
    QS_FILE_MODEL, /* our own HDF5 format */
    QS_FILE_SNAPSHOT,
    QS_FILE_KERAS, /* .h5 or .keras; also weights alone, which qs_model_read refuses with advice */
    QS_FILE_ONNX,
    QS_FILE_ARRAYS, /* any other HDF5 file, .npy or .npz */
    QS_FILE_IMAGES, /* a folder */
};

/* `path` may end in a choice of arrays (see dataset.h). */
[[nodiscard]] int qs_file_identify(const char *path, enum qs_file_kind *kind, struct qs_error *err);
/* "model", "snapshot", "keras", "onnx", "arrays" or "images". */
const char *qs_file_kind_name(enum qs_file_kind kind);

/* A new object with "path" and "kind", and then
 *   for a model or snapshot: "name", "inputs" and "outputs" (each a list of {name, type, shape},
 *     where a dynamic dimension is its name or null), "nodes", "layers", "parameters" and "ops"
 *     ({op: count});
 *   for arrays: "arrays", a list of {name, type, shape};
 *   for images: "images", "classes" (0 without labels) and "first_size" ([height, width]). */
[[nodiscard]] json_t *qs_file_describe(const char *path, struct qs_error *err);

/* The simplified graph of a model of any kind; of a snapshot, its float model. */
[[nodiscard]] struct qs_graph *qs_model_read(const char *path, struct qs_error *err);
/* Writes our HDF5 format, atomically. */
[[nodiscard]] int qs_model_write(const struct qs_graph *graph, const char *path,
                                 struct qs_error *err);

#endif
