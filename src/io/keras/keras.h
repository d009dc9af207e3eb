/* Keras models. Errors leave it to the caller to name the file, and to simplify the graph. */
#pragma once

#include <zip.h>

#include "io/hdf5/reader.h"
#include "quantscope/graph.h"

/* Also true of a file that holds only weights. */
bool qs_keras_is_hdf5(struct qs_h5_reader *reader);
bool qs_keras_is_zip(zip_t *zip);

[[nodiscard]] struct qs_graph *qs_keras_read_hdf5(struct qs_h5_reader *reader,
                                                  struct qs_error *err);
[[nodiscard]] struct qs_graph *qs_keras_read_zip(zip_t *zip, struct qs_error *err);
