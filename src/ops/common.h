/* What the ops share: checks for `infer`, and views of a tensor along one axis. */
#pragma once

#include "quantscope/op.h"

/* A short list of integers: axes, sizes or paddings. */
struct qs_list {
    int count;
    int64_t at[2 * QS_MAX_RANK];
};

/* Fails unless the input is omitted or has that type. */
[[nodiscard]] int qs_expect_type(const struct qs_call *call, size_t index, enum qs_dtype dtype,
                                 struct qs_error *err);
/* The same for every input. */
[[nodiscard]] int qs_expect_all(const struct qs_call *call, enum qs_dtype dtype,
                                struct qs_error *err);
/* Fails unless the input is omitted or has that many elements. */
[[nodiscard]] int qs_expect_count(const struct qs_call *call, size_t index, size_t count,
                                  struct qs_error *err);
[[nodiscard]] int qs_expect_rank(const struct qs_tensor *tensor, int least, int most,
                                 struct qs_error *err);

/* An integer input as a list, which is empty if the input is omitted. */
[[nodiscard]] int qs_list_input(const struct qs_call *call, size_t index, struct qs_list *list,
                                struct qs_error *err);
[[nodiscard]] int qs_list_attr(const struct qs_node *node, const char *name, struct qs_list *list,
                               struct qs_error *err);
/* Takes the list as sizes, none of which may be negative. */
[[nodiscard]] int qs_list_to_shape(const struct qs_list *list, struct qs_shape *shape,
                                   struct qs_error *err);
/* Makes the entries axes counted from the front, refusing repeats. Gives them as bits, or -1. */
[[nodiscard]] int qs_list_to_axes(struct qs_list *list, int rank, struct qs_error *err);
/* The list 0, 1... count - 1. */
struct qs_list qs_list_counting(int count);

/* The axis counted from the front, or -1. */
[[nodiscard]] int qs_axis(int64_t axis, int rank, struct qs_error *err);
/* The same for the attribute `axis` and input 0. */
[[nodiscard]] int qs_axis_attr(const struct qs_call *call, int64_t fallback, struct qs_error *err);

/* The index of a text attribute among `names`, which start with the default and end with nullptr.
 */
[[nodiscard]] int qs_choice_attr(const struct qs_node *node, const char *name,
                                 const char *const *names, struct qs_error *err);

/* Describes a row-major output. */
void qs_output_set(struct qs_tensor *output, enum qs_dtype dtype, const struct qs_shape *shape);
/* Gives an output the type, shape and layout of another tensor. */
void qs_output_like(struct qs_tensor *output, const struct qs_tensor *model);
/* `infer` for an op whose inputs are floats and whose output is like input 0. */
[[nodiscard]] int qs_infer_like_float(const struct qs_call *call, struct qs_error *err);

/* A tensor's memory, in either layout, as [outer][length][inner] around one axis. */
struct qs_lanes {
    size_t outer, length, inner;
};

struct qs_lanes qs_tensor_lanes(const struct qs_tensor *tensor, int axis);

/* Stores a number as element `index` in memory order, whatever the type. */
void qs_tensor_put(struct qs_tensor *tensor, size_t index, double value);
/* Sets every element to the first of `value`, which has the same type, or to 0 if that is nullptr.
 */
void qs_tensor_fill(struct qs_tensor *tensor, const struct qs_tensor *value);
/* Towards zero, saturating; NaN gives 0. */
int64_t qs_truncate(double value);

struct qs_ranked {
    double score;
    size_t index;
};

/* Sorts from the highest score down, with NaN first and ties in order of index. */
void qs_rank_descending(struct qs_ranked *items, size_t count);
