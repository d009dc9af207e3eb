/* A graph being rewritten, with the bookkeeping that lets each edit take constant time.
 *
 * A rule looks from one node back at its producers. It gives 1 if it changed the graph, 0 if it
 * does not apply, and -1 on failure. Adding a node moves the others, so rules hold indices. */
#pragma once

#include "ops/emit.h"
#include "ops/table.h"

constexpr int QS_UNKNOWN = -1;

/* What is known of a value without running the model. Each number may be QS_UNKNOWN. */
struct qs_value_info {
    int dtype, rank;
    int count;        /* of elements; followed only for the short lists that hold shapes */
    bool after_layer; /* a linear node lies on a path to it */
};

struct qs_usage {
    int producer;
    int replacement; /* the value that its readers are to read instead, or QS_NONE */
    size_t uses;     /* by nodes and as a model output */
    bool is_output;
    struct qs_value_info info;
};

struct qs_editor {
    struct qs_graph *graph;
    GArray *usages;    /* a qs_usage for each value */
    size_t node_count; /* those that `usages` takes into account */
    struct qs_error *err;
};

typedef int qs_rule(struct qs_editor *editor, int node);

qs_rule qs_drop_copy, qs_fold_constants, qs_canonicalize_op, qs_decompose_attention;
qs_rule qs_normalize_layer, qs_fold_affine, qs_fold_padding;
qs_rule qs_merge_transposes, qs_sink_transpose, qs_sink_transpose_past_axes;
qs_rule qs_fuse_gate, qs_fuse_layer_norm, qs_fuse_flat_softmax;

/* The graph must be scheduled. */
void qs_edit_begin(struct qs_editor *editor, struct qs_graph *graph, struct qs_error *err);
/* Drops the nodes that are no longer used. The graph must then be scheduled again. */
void qs_edit_end(struct qs_editor *editor);

struct qs_node *qs_edit_node(const struct qs_editor *editor, int node);
struct qs_usage *qs_edit_usage(const struct qs_editor *editor, int value);
bool qs_edit_is_live(const struct qs_editor *editor, int node);
/* Works out the types of the node's outputs from those of its inputs. */
void qs_edit_infer_types(struct qs_editor *editor, int index);

/* These accept QS_NONE, and give QS_NONE or nullptr for it, so that calls can be chained. */
int qs_edit_input(const struct qs_editor *editor, int node, size_t index);
struct qs_tensor *qs_edit_constant(const struct qs_editor *editor, int node, size_t index);
/* The node that writes the value, if it has that op. */
int qs_edit_producer(const struct qs_editor *editor, int value, const struct qs_op *op);
/* The input of a two-input node that is not `value`, if the other one is. */
int qs_edit_other_input(const struct qs_editor *editor, int node, int value);

/* For new nodes and values, called after a node. The edit that puts them to use takes note of them.
 */
struct qs_emitter qs_edit_emitter(const struct qs_editor *editor, int node);
void qs_edit_set_input(struct qs_editor *editor, int node, size_t index, int value);
/* Gives the node a constant of its own as that input, taking over the tensor. */
void qs_edit_set_constant(struct qs_editor *editor, int node, size_t index, const char *suffix,
                          struct qs_tensor *constant);
/* Makes the node another op, with these inputs and no attributes. */
void qs_edit_become(struct qs_editor *editor, int node, const struct qs_op *op, const int *inputs,
                    size_t count);
/* Puts a new node between a node and its readers, with `operand` (or QS_NONE) as its input 1. */
int qs_edit_insert_after(struct qs_editor *editor, int node, const struct qs_op *op, int operand);
/* Removes a node whose output equals `value`. False if the model's ports need both names. */
bool qs_edit_bypass(struct qs_editor *editor, int node, int value);
/* Removes a node whose outputs have been given another source. */
void qs_edit_remove(struct qs_editor *editor, int node);
