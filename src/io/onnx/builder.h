/* Assembling an ONNX model. Everything handed out lasts until the builder is freed. */
#pragma once

#include "io/onnx/format.h"

struct qs_builder {
    int opset;
    GPtrArray *blocks; /* all the memory */
    GPtrArray *graphs; /* whose constants and attributes it has borrowed */
    GHashTable *value_names, *node_names;
    GPtrArray *nodes, *initializers, *inputs, *outputs;
};

struct qs_builder *qs_builder_new(int opset);
void qs_builder_free(struct qs_builder *builder);
typedef struct qs_builder qs_builder;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_builder, qs_builder_free)

/* Hands the builder a block to release with g_free. */
void *qs_builder_keep(struct qs_builder *builder, void *block);
/* Reserves a name for a value: stem and suffix, with a number if that is taken. */
const char *qs_builder_name(struct qs_builder *builder, const char *stem, const char *suffix);

/* The data is borrowed, and has the layout of ONNX's raw_data. */
void qs_builder_initializer(struct qs_builder *builder, const char *name, int onnx_type,
                            const struct qs_shape *shape, const void *data);
/* A float initializer of rank 0. Gives its name. */
const char *qs_builder_scalar(struct qs_builder *builder, const char *stem, const char *suffix,
                              float value);
const char *qs_builder_integer(struct qs_builder *builder, const char *stem, int64_t value);

/* Both lists end with nullptr. */
void qs_builder_node(struct qs_builder *builder, const char *name, const char *op_type,
                     const char *const *inputs, const char *const *outputs);
/* A node with up to two inputs and a new output called after `stem`. Gives the output's name. */
const char *qs_builder_step(struct qs_builder *builder, const char *stem, const char *op_type,
                            const char *first, const char *second);
const char *qs_builder_cast(struct qs_builder *builder, const char *input, int onnx_type);
/* Gives the last node another first output. */
void qs_builder_rename_result(struct qs_builder *builder, const char *name);
/* These add an attribute to the last node. The first borrows its contents. */
void qs_builder_attribute(struct qs_builder *builder, const struct qs_attr *attr);
void qs_builder_int(struct qs_builder *builder, const char *name, int64_t value);

void qs_builder_port(struct qs_builder *builder, bool is_input, const char *name,
                     const struct qs_port *port);

/* Replaces the file atomically, and gives its size. The name and metadata are those of `source`. */
[[nodiscard]] int qs_builder_save(struct qs_builder *builder, const struct qs_graph *source,
                                  const char *path, size_t *size, struct qs_error *err);
