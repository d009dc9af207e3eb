/* What reading and writing ONNX share. */
#pragma once

#include "base/element.h"
#include "io/onnx/schema.pb-c.h"
#include "quantscope/op.h"

/* AttributeProto.AttributeType */
enum qs_attribute_type {
    QS_ATTRIBUTE_FLOAT = 1,
    QS_ATTRIBUTE_INT = 2,
    QS_ATTRIBUTE_STRING = 3,
    QS_ATTRIBUTE_TENSOR = 4,
    QS_ATTRIBUTE_FLOATS = 6,
    QS_ATTRIBUTE_INTS = 7,
};

/* An attribute that a later opset made an input. */
struct qs_moved_attribute {
    const char *op; /* or "Reduce" for every reduction */
    const char *name;
    size_t input;
    int opset;
};

/* Ends with a nullptr op. The first row that matches counts. */
extern const struct qs_moved_attribute qs_moved_attributes[];
bool qs_moved_attribute_applies(const struct qs_moved_attribute *moved, const struct qs_op *op);

/* The op that stands for an op type of the standard domain, retired ones included; or nullptr. */
const struct qs_op *qs_onnx_op_find(const char *op_type);
/* Brings the graph's last node from that op type and opset to the newest form. May add nodes. */
[[nodiscard]] int qs_onnx_upgrade(struct qs_graph *graph, const char *op_type, int64_t opset,
                                  struct qs_error *err);

/* `narrow` maps the values whose integers wrap around to their ONNX types. Declare those that the
 * file gives a type; each node, in the file's order, then passes them on. It may add a node. */
void qs_onnx_declare_type(GHashTable *narrow, int value, int64_t onnx_type);
void qs_onnx_wrap_integers(GHashTable *narrow, struct qs_graph *graph, size_t index);

/* The name that the author of a node would recognise, to be freed. `is_layer` tells whether it has
 * weights. `bias` is the name of a constant that is added to its output, or nullptr. */
char *qs_onnx_node_name(const QsOnnx__Node *proto, bool is_layer, const char *bias);
