/* Between an ONNX model's metadata and that of a qs_graph. */
#pragma once

#include "io/onnx/builder.h"

/* A new object. */
json_t *qs_onnx_metadata_read(const QsOnnx__Model *model);
/* Adds a node's doc string, under the name that the node has in the graph. */
void qs_onnx_metadata_read_node(json_t *metadata, const char *name, const QsOnnx__Node *node);
/* The model borrows from both. `metadata` may be nullptr; members of a wrong type are passed over.
 */
void qs_onnx_metadata_write(struct qs_builder *builder, const json_t *metadata,
                            QsOnnx__Model *model);
