/* The table of layer types, and one call of a layer. */
#pragma once

#include "io/keras/builder.h"

/* In arguments and results, a tensor is the object {"tensor": value}. */
struct qs_keras_call {
    struct qs_keras_builder *b;
    const struct qs_keras_type *type;
    const json_t *layer;  /* as in the file, with "weights": the paths of its datasets */
    const json_t *config; /* the layer's */
    const json_t *args;   /* by position */
    const json_t *kwargs; /* by name */
    int x;                /* the first tensor among the arguments */
    json_t *read;         /* an object whose keys are the names and positions that were asked for */
    size_t weights_taken;
    json_t *more; /* a list, for the outputs after the first */
};

constexpr int QS_MAX_OPTIONAL = 4;

struct qs_keras_type {
    /* Keras classes, TensorFlow functions as "tf.NAME" and graph ops as "op.NAME"; between bars. */
    const char *names;
    int (*convert)(struct qs_keras_call *call); /* gives the first output */
    const char *op;                             /* for converters that serve several types */
    enum {
        QS_MASK_DROPPED,
        QS_MASK_KEPT,
        QS_MASK_KEPT_BY_2, /* by Keras 2, and dropped by 3 */
        QS_MASK_KEPT_BY_3,
        QS_MASK_COMPUTED, /* the converter sets it */
        QS_MASK_REFUSED,  /* a mask would change the result in a way that we do not follow */
    } masking;
    /* The weights: so many always, one for each of these options that is not off, and so many that
     * are never trained. A nested model lists its weights in one run, which this splits. */
    int trained;
    const char *optional[QS_MAX_OPTIONAL];
    int fixed;
};

/* Each ends with nullptr names. */
extern const struct qs_keras_type qs_keras_activations[], qs_keras_attention[], qs_keras_linear[],
    qs_keras_math[], qs_keras_normalizations[], qs_keras_shaping[], qs_keras_spatial[];

const char *qs_keras_class(const json_t *layer);
const char *qs_keras_name(const json_t *layer);
/* "DepthwiseConv2D" gives "depthwise_conv2d". */
char *qs_keras_snake_case(const char *name);
/* The layers within a model, or nullptr if it is no model. */
json_t *qs_keras_sublayers(const json_t *layer);
/* The layer within TimeDistributed, or nullptr. */
json_t *qs_keras_wrapped(const json_t *layer);
/* The class, or for a wrapped TensorFlow op its name as in the table. To be freed. */
char *qs_keras_type_name(const json_t *layer);
/* nullptr if it is not supported. */
const struct qs_keras_type *qs_keras_find_type(const json_t *layer);
/* Lists every layer within the model that is not supported. */
[[nodiscard]] int qs_keras_check_types(const json_t *model, struct qs_error *err);

json_t *qs_keras_tensor(int x);
/* QS_NONE if the JSON is no tensor. */
int qs_keras_as_tensor(const json_t *json);
/* Keras takes the members of a dictionary in this order. Release the list with g_list_free. */
GList *qs_keras_sorted_keys(const json_t *object);
/* Appends the tensors within lists and objects, the latter in the order of their keys. */
void qs_keras_flatten(const json_t *json, GArray *tensors);
/* Runs the type's converter on a call whose `x` is set, and refuses the arguments that it left. */
int qs_keras_convert(struct qs_keras_call *call);
/* Converts one call of a layer or a model, and gives a new list of its outputs. */
json_t *qs_keras_apply(struct qs_keras_builder *b, const json_t *layer, const json_t *args,
                       const json_t *kwargs);
/* The same for a model, on a list of tensors. */
json_t *qs_keras_apply_model(struct qs_keras_builder *b, const json_t *model, const json_t *inputs);
void qs_keras_build(struct qs_keras_builder *b, const json_t *model);

/* Tuples and arrays are stored as objects that wrap a list. */
const json_t *qs_keras_unwrapped(const json_t *json);
/* An argument or setting under any of the names, which stand between bars; nullptr if it is null.
 */
const json_t *qs_keras_option(const struct qs_keras_call *call, const char *names);
/* The same, unless it is given by position. */
const json_t *qs_keras_argument(const struct qs_keras_call *call, size_t position,
                                const char *names);
double qs_keras_number(const struct qs_keras_call *call, const char *names, double fallback);
int64_t qs_keras_integer(const struct qs_keras_call *call, const char *names, int64_t fallback);
bool qs_keras_flag(const struct qs_keras_call *call, const char *names, bool fallback);
bool qs_keras_is(const struct qs_keras_call *call, const char *names, const char *text);
/* Up to 2 * QS_MAX_RANK whole numbers from a number or from lists; null counts as -1. */
struct qs_keras_list {
    size_t count;
    int64_t item[2 * QS_MAX_RANK];
};

struct qs_keras_list qs_keras_list(const struct qs_keras_call *call, const json_t *json);
/* Exactly `count` of them; a single number stands for all. */
struct qs_keras_list qs_keras_sizes(const struct qs_keras_call *call, const char *names,
                                    size_t count, int64_t fallback);
/* True if the name is one of those between bars. */
bool qs_keras_is_among(const char *name, const char *names);
/* A tensor, or a constant made of numbers; QS_NONE for nullptr. */
int qs_keras_operand(const struct qs_keras_call *call, const json_t *json);
/* The tensors of the first argument, to be released with g_array_unref. */
GArray *qs_keras_operands(const struct qs_keras_call *call);
/* The mask given under that name, or else the one that `x` carries. */
int qs_keras_mask(const struct qs_keras_call *call, const char *name, int x);
/* True if any tensor among the arguments has a mask, or one is given. */
bool qs_keras_is_masked(const struct qs_keras_call *call);
/* True if the layer, or a model around it, is called with training=True. */
bool qs_keras_is_training(const struct qs_keras_call *call);
/* The layer's next weight. */
int qs_keras_weight(struct qs_keras_call *call);
/* The same, or QS_NONE if the option is off. */
int qs_keras_optional_weight(struct qs_keras_call *call, const char *option);

/* The mask of the result of merging the operands step by step. */
int qs_keras_merged_mask(struct qs_keras_builder *b, const GArray *operands);
/* Applies the layer's `activation`. */
int qs_keras_activate(struct qs_keras_call *call, int x);
/* The type that serves an op which is just a function of one tensor, such as "sqrt"; or nullptr. */
const struct qs_keras_type *qs_keras_function_type(const char *name);
/* Contracts the last `axes` axes of a plain tensor with the first of the kernel. */
int qs_keras_project(struct qs_keras_builder *b, int x, int kernel, int bias, int axes);
/* The input of a layer that has a `data_format`, with its channels at axis 1; and back. */
int qs_keras_channels_first(const struct qs_keras_call *call);
int qs_keras_spatial_result(const struct qs_keras_call *call, int y);
/* Attributes of a sliding window over `x`, from the layer's strides, dilation and padding. */
json_t *qs_keras_window(const struct qs_keras_call *call, int x, const int64_t *kernel,
                        const int64_t *strides);
/* Over stored axes, which remain with length 1. */
int qs_keras_reduce(struct qs_keras_builder *b, const char *op, int x,
                    const struct qs_keras_list *axes);
/* The stored axes of `x` for the layer's `axis`, in Keras's order; the last by default. */
struct qs_keras_list qs_keras_axes(const struct qs_keras_call *call, int x);
int qs_keras_unit_length(struct qs_keras_builder *b, int x, const struct qs_keras_list *axes);

/* Give each layer its "weights". */
[[nodiscard]] int qs_keras_weights_hdf5(struct qs_h5_reader *reader, json_t *model, int major,
                                        struct qs_error *err);
[[nodiscard]] int qs_keras_weights_zip(struct qs_h5_reader *reader, json_t *model,
                                       struct qs_error *err);
