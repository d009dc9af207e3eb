/* Writing a float node in the terms of an opset that may be older than its op. */
#pragma once

#include "io/onnx/builder.h"

/* The first opset in which the op can be written. Its attributes may need the model's own. */
int qs_onnx_lowest_opset(const struct qs_graph *graph, const struct qs_node *node);
/* How many of its inputs are written as inputs at that opset; the others become attributes. */
size_t qs_onnx_input_count(const struct qs_graph *graph, const struct qs_node *node, int opset);
/* `inputs` has that many names, "" for the omitted; both lists end with nullptr. */
void qs_onnx_write_node(struct qs_builder *builder, const struct qs_graph *graph,
                        const struct qs_node *node, const char *const *inputs,
                        const char *const *outputs);
