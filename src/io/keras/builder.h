/* Building a graph from Keras layers.
 *
 * A tensor is the index of a value in the graph. The first failure is kept, and from then on every
 * function gives QS_NONE and every tensor has rank 0: converters need not check each step. */
#pragma once

#include "io/hdf5/reader.h"
#include "quantscope/graph.h"

/* Shapes are found by trying each node on two inputs that differ in every dynamic dimension. */
constexpr int QS_PROBES = 2;

/* How a value is arranged, against what Keras sees. Rearranging waits until a layer needs it. */
struct qs_arrangement {
    bool moved; /* Keras's last axis is axis 1 */
    /* If not 0, the value is a moved tensor of so many channels that has been flattened. */
    size_t flat_channels;
};

struct qs_keras_value {
    struct qs_tensor *probes[QS_PROBES]; /* large float ones have no data */
    bool known;                          /* their data is real, as of constants and shapes */
    struct qs_arrangement arrangement;
    int other_layout; /* the same tensor, moved if this is not and plain if it is; or QS_NONE */
    bool narrow;      /* integers of a type that wraps around sooner than int64 */
    int mask;         /* Keras's implicit mask of padded steps, or QS_NONE */
};

struct qs_keras_builder {
    struct qs_graph *graph;
    GArray *values; /* struct qs_keras_value */
    struct qs_h5_reader *weights;
    int major, minor;  /* Keras's version */
    bool tensorflow;   /* the version is that of TensorFlow's own Keras, as "2.2.4-tf" */
    bool training;     /* within a model that is called with training=True */
    GHashTable *calls; /* how often each layer name has been used */
    const char *layer; /* what new nodes are named after */
    const char *part;  /* if set, the next node is named "layer/part" */
    bool named;        /* a node has taken the layer's own name */
    size_t steps;      /* of work so far, which is limited */
    bool failed;
    struct qs_error *err;
};

/* A list and its length, as two arguments. */
#define QS_LIST(type, ...) (type[]){__VA_ARGS__}, sizeof((type[]){__VA_ARGS__}) / sizeof(type)
#define QS_INPUTS(...) QS_LIST(int, __VA_ARGS__)

void qs_builder_init(struct qs_keras_builder *b, const char *name, struct qs_error *err);
void qs_builder_clear(struct qs_keras_builder *b);
int qs_build_fail(struct qs_keras_builder *b, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Counts a step of work; false once that or anything else has failed. */
bool qs_build_step(struct qs_keras_builder *b);

/* Lasts until the next value is added. */
struct qs_keras_value *qs_build_value(const struct qs_keras_builder *b, int x);
/* As it is stored, with QS_DYNAMIC where the data decides. */
struct qs_shape qs_build_shape(const struct qs_keras_builder *b, int x);
int qs_build_rank(const struct qs_keras_builder *b, int x);
enum qs_dtype qs_build_dtype(const struct qs_keras_builder *b, int x);

int qs_build_input(struct qs_keras_builder *b, const char *name, enum qs_element element,
                   const struct qs_shape *shape);
void qs_build_output(struct qs_keras_builder *b, const char *name, int x);
/* Takes over the tensor; nullptr is a failure whose error is already set. */
int qs_build_constant(struct qs_keras_builder *b, struct qs_tensor *tensor);
int qs_build_float(struct qs_keras_builder *b, double value);
int qs_build_ints(struct qs_keras_builder *b, const int64_t *values, size_t count);
/* A node with one plain output, or a constant if its inputs are. Takes over `attributes`, an object
 * or nullptr. */
int qs_build_node(struct qs_keras_builder *b, const char *op, const int *inputs, size_t count,
                  json_t *attributes);
/* The same, with the output arranged as input 0 is. */
int qs_build_map(struct qs_keras_builder *b, const char *op, const int *inputs, size_t count,
                 json_t *attributes);
json_t *qs_json_ints(const int64_t *values, size_t count);

/* layout.c. The first four work on values as they are stored, and give plain ones. */
int qs_build_reshape(struct qs_keras_builder *b, int x, const int64_t *dims, size_t count);
int qs_build_transpose(struct qs_keras_builder *b, int x, const int64_t *order, size_t count);
int qs_build_unsqueeze(struct qs_keras_builder *b, int x, int64_t axis);
int qs_build_slice(struct qs_keras_builder *b, int x, int64_t axis, int64_t start, int64_t end);
int qs_build_cast(struct qs_keras_builder *b, int x, enum qs_dtype dtype);
int qs_build_arranged(struct qs_keras_builder *b, int x, struct qs_arrangement arrangement);
bool qs_build_is_moved(const struct qs_keras_builder *b, int x);
int qs_build_plain(struct qs_keras_builder *b, int x);
/* Below rank 3 there is nothing to move, and the result is plain. */
int qs_build_moved(struct qs_keras_builder *b, int x);
/* Plain or moved, whichever it is; but not flattened. */
int qs_build_unflattened(struct qs_keras_builder *b, int x);
/* Where one of Keras's axes, which may count from the end, lies in an unflattened value. */
int qs_build_axis(struct qs_keras_builder *b, int x, int64_t axis);
/* Puts axis 0 of `rows`, which is in Keras's order, into the order of the columns of `x`. */
int qs_build_match_columns(struct qs_keras_builder *b, int x, int rows);
/* Gives the operands of an elementwise op one arrangement, by NumPy's broadcasting. */
void qs_build_align(struct qs_keras_builder *b, int *operands, size_t count);
/* An elementwise op, on operands of any arrangement and type. */
int qs_build_binary(struct qs_keras_builder *b, const char *op, int x, int y);
