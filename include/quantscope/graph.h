/* The model: nodes with ONNX semantics, in an order in which they can run, joined by values. */
#ifndef QUANTSCOPE_GRAPH_H
#define QUANTSCOPE_GRAPH_H

#include <jansson.h>

#include "quantscope/tensor.h"

constexpr int QS_NONE = -1;             /* an omitted input or output, or no node */
constexpr size_t QS_DYNAMIC = SIZE_MAX; /* a dimension of a port that the data decides */

struct qs_op;

/* Numbers are tensors of rank 0 or 1; exactly one of `tensor` and `text` is set. */
struct qs_attr {
    char *name;
    struct qs_tensor *tensor;
    char *text;
};

/* Nodes and values are named by their index in the graph. All names are valid UTF-8. */
struct qs_node {
    char *name; /* unique among nodes */
    const struct qs_op *op;
    int *inputs, *outputs;
    size_t input_count, output_count;
    struct qs_attr *attrs;
    size_t attr_count;
};

struct qs_value {
    char *name;                 /* unique among values */
    struct qs_tensor *constant; /* or nullptr; shared between copies of a graph, so never written */
};

/* An input or output of the model as its file declares it, which an export must keep. */
struct qs_port {
    int value;
    enum qs_dtype dtype;
    int onnx_type;                /* ONNX's TensorProto.DataType: 1 float, 6 int32, 10 float16... */
    struct qs_shape shape;        /* rank -1 if unknown */
    char *dim_names[QS_MAX_RANK]; /* of dynamic dimensions; may be nullptr */
};

/* Adding to an array may move it: hold indices, not pointers. */
struct qs_graph {
    char *name;
    struct qs_node *nodes;
    struct qs_value *values;
    struct qs_port *inputs, *outputs;
    size_t node_count, value_count, input_count, output_count;
    /* What the model's file says about it, for an export to say again: an object with the members
     * of `metadata` in docs/formats.md, or nullptr. Shared between copies, so never written. */
    json_t *metadata;
    GHashTable *value_index, *node_names; /* private */
};

struct qs_graph *qs_graph_new(const char *name);
/* A copy with the same indices, sharing the constants. */
struct qs_graph *qs_graph_copy(const struct qs_graph *graph);
void qs_graph_free(struct qs_graph *graph);
typedef struct qs_graph qs_graph;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_graph, qs_graph_free)

/* The index of the new value. A name that is taken gets a number; `constant` (or nullptr) is taken
 * over. */
int qs_graph_add_value(struct qs_graph *graph, const char *name, struct qs_tensor *constant);
/* The same, named after something else: `name` and then `suffix`. */
int qs_graph_add_derived(struct qs_graph *graph, const char *name, const char *suffix,
                         struct qs_tensor *constant);
int qs_graph_find_value(const struct qs_graph *graph, const char *name);
/* nullptr for QS_NONE and for values that are computed. */
struct qs_tensor *qs_graph_constant(const struct qs_graph *graph, int value);
/* Takes over `constant`. */
void qs_graph_set_constant(struct qs_graph *graph, int value, struct qs_tensor *constant);

/* Appends a node, copying the lists; a name that is taken gets a number. The pointer lasts until
 * the next node is added. */
struct qs_node *qs_graph_add_node(struct qs_graph *graph, const char *name, const struct qs_op *op,
                                  const int *inputs, size_t input_count, const int *outputs,
                                  size_t output_count);
/* Appends a port of unknown shape, declared as the ONNX type that equals `dtype`. */
struct qs_port *qs_graph_add_input(struct qs_graph *graph, int value, enum qs_dtype dtype);
struct qs_port *qs_graph_add_output(struct qs_graph *graph, int value, enum qs_dtype dtype);

/* Keeps the listed nodes, in the listed order, and frees the others. */
void qs_graph_keep_nodes(struct qs_graph *graph, const int *order, size_t count);
/* Drops the values that no node or port names. This renumbers the others. */
void qs_graph_drop_unused_values(struct qs_graph *graph);

/* QS_NONE past the end of the list. */
int qs_node_input(const struct qs_node *node, size_t index);
/* Grows the list with omitted inputs if need be. */
void qs_node_set_input(struct qs_node *node, size_t index, int value);

/* Getters give the fallback for an attribute that is missing or of the wrong kind. */
const struct qs_attr *qs_attr_find(const struct qs_node *node, const char *name);
int64_t qs_attr_int(const struct qs_node *node, const char *name, int64_t fallback);
float qs_attr_float(const struct qs_node *node, const char *name, float fallback);
const char *qs_attr_text(const struct qs_node *node, const char *name, const char *fallback);
/* Borrowed; nullptr with a count of 0 if there is no such list. */
const int64_t *qs_attr_ints(const struct qs_node *node, const char *name, size_t *count);
/* Takes over `tensor`. */
void qs_attr_set_tensor(struct qs_node *node, const char *name, struct qs_tensor *tensor);
void qs_attr_set_int(struct qs_node *node, const char *name, int64_t value);
void qs_attr_set_float(struct qs_node *node, const char *name, float value);
void qs_attr_set_ints(struct qs_node *node, const char *name, const int64_t *values, size_t count);
void qs_attr_set_text(struct qs_node *node, const char *name, const char *text);
void qs_attr_remove(struct qs_node *node, const char *name);

/* Whether the input takes the picture or signal itself: the model's main float input, or a second
 * picture. A mask, a state or a size does not. */
bool qs_input_is_signal(const struct qs_graph *model, size_t input);
/* Whether the name is that of a mask, a state, a size or the like. */
bool qs_is_side_input(const char *name);

/* Who writes and reads each value, as the graph stood when this was made. */
struct qs_link {
    int producer;       /* a node, or QS_NONE for inputs and constants */
    const int *readers; /* nodes in graph order, once for each input that names the value */
    size_t reader_count;
    bool is_output;
};

/* One entry for each value; release the whole with g_free. */
struct qs_link *qs_graph_links(const struct qs_graph *graph);
/* The node that alone reads a value which is no model output, or QS_NONE. */
int qs_link_sole_reader(const struct qs_link *link);

#endif
