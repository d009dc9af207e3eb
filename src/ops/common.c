#include "ops/common.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

int qs_expect_type(const struct qs_call *call, size_t index, enum qs_dtype dtype,
                   struct qs_error *err)
{
    const struct qs_tensor *input = qs_call_input(call, index);

    if (input && input->dtype != dtype)
        return qs_error_set(err, "input %zu is %s, but only %s is supported", index,
                            qs_dtype_name(input->dtype), qs_dtype_name(dtype));
    return 0;
}

int qs_expect_all(const struct qs_call *call, enum qs_dtype dtype, struct qs_error *err)
{
    for (size_t i = 0; i < call->node->input_count; i++)
        if (qs_expect_type(call, i, dtype, err) < 0)
            return -1;
    return 0;
}

int qs_expect_count(const struct qs_call *call, size_t index, size_t count, struct qs_error *err)
{
    const struct qs_tensor *input = qs_call_input(call, index);

    if (input && qs_tensor_count(input) != count)
        return qs_error_set(err, "input %zu has the shape %s, but must have %zu elements", index,
                            qs_shape_text(&input->shape).text, count);
    return 0;
}

int qs_expect_rank(const struct qs_tensor *tensor, int least, int most, struct qs_error *err)
{
    if (tensor->shape.rank < least)
        return qs_error_set(err, "an input has the shape %s, but needs at least %d axes",
                            qs_shape_text(&tensor->shape).text, least);
    if (tensor->shape.rank > most)
        return qs_error_set(err, "an input has the shape %s, but at most %d axes are supported",
                            qs_shape_text(&tensor->shape).text, most);
    return 0;
}

static int fill_list(struct qs_list *list, const int64_t *values, size_t count,
                     struct qs_error *err)
{
    if (count > G_N_ELEMENTS(list->at))
        return qs_error_set(err, "a list of %zu entries is past the limit of %d axes", count,
                            QS_MAX_RANK);
    list->count = (int)count;
    for (size_t i = 0; i < count; i++)
        list->at[i] = values[i];
    return 0;
}

int qs_list_input(const struct qs_call *call, size_t index, struct qs_list *list,
                  struct qs_error *err)
{
    const struct qs_tensor *input = qs_call_input(call, index);

    *list = (struct qs_list){};
    if (!input || qs_tensor_count(input) == 0)
        return 0;
    if (qs_expect_type(call, index, QS_INT64, err) < 0)
        return -1;
    return fill_list(list, input->data, qs_tensor_count(input), err);
}

int qs_list_attr(const struct qs_node *node, const char *name, struct qs_list *list,
                 struct qs_error *err)
{
    size_t count;
    const int64_t *values = qs_attr_ints(node, name, &count);

    *list = (struct qs_list){};
    return fill_list(list, values, count, err);
}

int qs_list_to_shape(const struct qs_list *list, struct qs_shape *shape, struct qs_error *err)
{
    *shape = (struct qs_shape){};
    if (list->count > QS_MAX_RANK)
        return qs_error_set(err, "%d axes are past the limit of %d", list->count, QS_MAX_RANK);
    shape->rank = list->count;
    for (int i = 0; i < list->count; i++) {
        if (list->at[i] < 0)
            return qs_error_set(err, "a size cannot be %" G_GINT64_FORMAT, list->at[i]);
        shape->dim[i] = (size_t)list->at[i];
    }
    return qs_shape_check(shape, err);
}

int qs_list_to_axes(struct qs_list *list, int rank, struct qs_error *err)
{
    int mask = 0;

    for (int i = 0; i < list->count; i++) {
        int axis = qs_axis(list->at[i], rank, err);

        if (axis < 0)
            return -1;
        if (mask & 1 << axis)
            return qs_error_set(err, "axis %d is named twice", axis);
        mask |= 1 << axis;
        list->at[i] = axis;
    }
    return mask;
}

struct qs_list qs_list_counting(int count)
{
    struct qs_list list = {.count = count};

    for (int i = 0; i < count; i++)
        list.at[i] = i;
    return list;
}

int qs_axis(int64_t axis, int rank, struct qs_error *err)
{
    if (axis < -rank || axis >= rank)
        return qs_error_set(err, "there is no axis %" G_GINT64_FORMAT " in a tensor of rank %d",
                            axis, rank);
    return (int)(axis < 0 ? axis + rank : axis);
}

int qs_axis_attr(const struct qs_call *call, int64_t fallback, struct qs_error *err)
{
    return qs_axis(qs_attr_int(call->node, "axis", fallback), call->in[0]->shape.rank, err);
}

int qs_choice_attr(const struct qs_node *node, const char *name, const char *const *names,
                   struct qs_error *err)
{
    const char *text = qs_attr_text(node, name, names[0]);

    for (int i = 0; names[i]; i++)
        if (strcmp(text, names[i]) == 0)
            return i;
    return qs_error_set(err, "%s '%s' is not supported", name, text);
}

void qs_output_set(struct qs_tensor *output, enum qs_dtype dtype, const struct qs_shape *shape)
{
    output->dtype = dtype;
    output->shape = *shape;
    output->channels_last = false;
}

void qs_output_like(struct qs_tensor *output, const struct qs_tensor *model)
{
    qs_output_set(output, model->dtype, &model->shape);
    output->channels_last = model->channels_last;
}

int qs_infer_like_float(const struct qs_call *call, struct qs_error *err)
{
    qs_output_like(call->out[0], call->in[0]);
    return qs_expect_all(call, QS_FLOAT, err);
}

struct qs_lanes qs_tensor_lanes(const struct qs_tensor *tensor, int axis)
{
    size_t count = qs_tensor_count(tensor);
    size_t length = tensor->shape.dim[axis];
    ptrdiff_t strides[QS_MAX_RANK];

    if (count == 0)
        return (struct qs_lanes){0, length, 0};
    qs_tensor_strides(tensor, strides);
    return (struct qs_lanes){count / length / (size_t)strides[axis], length, (size_t)strides[axis]};
}

int64_t qs_truncate(double value)
{
    if (value >= 0x1p63)
        return INT64_MAX;
    if (value <= -0x1p63)
        return INT64_MIN;
    return isnan(value) ? 0 : (int64_t)value;
}

void qs_tensor_put(struct qs_tensor *tensor, size_t index, double value)
{
    if (tensor->dtype == QS_FLOAT)
        ((float *)tensor->data)[index] = (float)value;
    else if (tensor->dtype == QS_INT64)
        ((int64_t *)tensor->data)[index] = qs_truncate(value);
    else
        ((uint8_t *)tensor->data)[index] = value != 0;
}

void qs_tensor_fill(struct qs_tensor *tensor, const struct qs_tensor *value)
{
    static const char zero[sizeof(int64_t)];
    size_t size = qs_dtype_size(tensor->dtype);

    if (!value || memcmp(value->data, zero, size) == 0)
        memset(tensor->data, 0, qs_tensor_bytes(tensor));
    else
        qs_strided_copy(tensor->data, (ptrdiff_t[]){1}, value->data, (ptrdiff_t[]){0},
                        &(struct qs_shape){1, {qs_tensor_count(tensor)}}, size);
}

static int compare_ranked(const void *first, const void *second)
{
    const struct qs_ranked *a = first;
    const struct qs_ranked *b = second;

    if (!isnan(a->score) != !isnan(b->score))
        return isnan(a->score) ? -1 : 1;
    if (islessgreater(a->score, b->score))
        return a->score > b->score ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

void qs_rank_descending(struct qs_ranked *items, size_t count)
{
    qsort(items, count, sizeof *items, compare_ranked);
}
