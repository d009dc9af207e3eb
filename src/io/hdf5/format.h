/* Our own formats: the marks on a file, and graphs. docs/formats.md is the specification. */
#pragma once

#include "io/hdf5/reader.h"
#include "io/hdf5/writer.h"
#include "quantscope/graph.h"

#define QS_FORMAT_MODEL "quantscope-model"
#define QS_FORMAT_SNAPSHOT "quantscope-snapshot"

#define QS_H5_GRAPH "graph"
#define QS_H5_CONSTANTS "constants"

void qs_format_mark(struct qs_h5_writer *writer, const char *format);
/* Checks the format, and refuses a version newer than ours. */
[[nodiscard]] int qs_format_check(struct qs_h5_reader *reader, const char *format,
                                  struct qs_error *err);

/* Writes the constants, and the JSON at `path`. `stored` maps each tensor that is already in the
 * file to its path, so that graphs share them; make it with qs_stored_tensors_new. */
GHashTable *qs_stored_tensors_new(void);
void qs_graph_store(struct qs_h5_writer *writer, const char *path, const struct qs_graph *graph,
                    GHashTable *stored);
json_t *qs_ports_to_json(const struct qs_graph *graph, const struct qs_port *ports, size_t count);

/* The graph as it is written, neither checked nor simplified. `loaded` maps paths to the tensors
 * read so far; make it with qs_loaded_tensors_new. */
GHashTable *qs_loaded_tensors_new(void);
[[nodiscard]] struct qs_graph *qs_graph_load(struct qs_h5_reader *reader, const char *path,
                                             GHashTable *loaded, struct qs_error *err);
