/* Reading and writing at indices that come from data. Each index is checked as it is used. */
#include <string.h>

#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

/* The index counted from the front, or -1. */
static ptrdiff_t checked_index(int64_t index, size_t length, struct qs_error *err)
{
    if (index < -(int64_t)length || index >= (int64_t)length)
        return qs_error_set(err, "index %" G_GINT64_FORMAT " is outside an axis of length %zu",
                            index, length);
    return index < 0 ? index + (ptrdiff_t)length : index;
}

/* Appends from->dim[first..end). */
static int append_axes(struct qs_shape *shape, const struct qs_shape *from, int first, int end,
                       struct qs_error *err)
{
    for (int axis = first; axis < end; axis++) {
        if (shape->rank == QS_MAX_RANK)
            return qs_error_set(err, "the result is past the limit of %d axes", QS_MAX_RANK);
        shape->dim[shape->rank++] = from->dim[axis];
    }
    return 0;
}

static int infer_gather(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *data = &call->in[0]->shape;
    const struct qs_shape *indices = &call->in[1]->shape;
    struct qs_shape shape = {};
    int axis = qs_axis_attr(call, 0, err);

    if (axis < 0 || qs_expect_type(call, 1, QS_INT64, err) < 0 ||
        append_axes(&shape, data, 0, axis, err) < 0 ||
        append_axes(&shape, indices, 0, indices->rank, err) < 0 ||
        append_axes(&shape, data, axis + 1, data->rank, err) < 0)
        return -1;
    qs_output_set(call->out[0], call->in[0]->dtype, &shape);
    return 0;
}

static int run_gather(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *shape = &call->in[0]->shape;
    const int64_t *indices = call->in[1]->data;
    size_t count = qs_tensor_count(call->in[1]);
    int axis = qs_axis_attr(call, 0, err);
    size_t bytes =
        qs_shape_product(shape, axis + 1, shape->rank) * qs_dtype_size(call->in[0]->dtype);
    const struct qs_decoder *decoder = call->in[0]->decoder; /* only along axis 0 */
    const char *from = call->in[0]->data;
    char *to = call->out[0]->data;

    for (size_t outer = 0, end = qs_shape_product(shape, 0, axis); outer < end; outer++) {
        for (size_t i = 0; i < count; i++, to += bytes) {
            ptrdiff_t index = checked_index(indices[i], shape->dim[axis], err);

            if (index < 0)
                return -1;
            if (decoder)
                decoder->decode(decoder, (size_t)index, 1, (float *)to);
            else
                memcpy(to, from + (outer * shape->dim[axis] + (size_t)index) * bytes, bytes);
        }
    }
    return 0;
}

/* An op that picks elements of input 0 by the indices in input 1. */
#define GATHERING(op_name, opset, more_traits)                                                     \
    .name = (op_name), .since = (opset), .min_inputs = 2, .max_inputs = 2,                         \
    .traits = QS_OP_SELECTS | (more_traits), .backward = qs_move_backward

const struct qs_op qs_op_gather = {GATHERING("Gather", 11, 0), .rank = QS_RANK_INDEXED,
                                   .infer = infer_gather, .run = run_gather};

static int check_element_indices(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *data = &call->in[0]->shape;
    const struct qs_shape *indices = &call->in[1]->shape;
    int axis = qs_axis_attr(call, 0, err);
    bool fits = indices->rank == data->rank;

    if (axis < 0 || qs_expect_type(call, 1, QS_INT64, err) < 0)
        return -1;
    for (int i = 0; fits && i < data->rank; i++)
        fits = i == axis || indices->dim[i] <= data->dim[i];
    if (!fits)
        return qs_error_set(err, "indices of shape %s do not fit data of shape %s",
                            qs_shape_text(indices).text, qs_shape_text(data).text);
    return 0;
}

/* Where in the data element `number` of the indices points, or -1. */
static ptrdiff_t element_offset(const struct qs_call *call, int axis, size_t number,
                                struct qs_error *err)
{
    const struct qs_shape *data = &call->in[0]->shape;
    const struct qs_shape *indices = &call->in[1]->shape;
    ptrdiff_t index =
        checked_index(((const int64_t *)call->in[1]->data)[number], data->dim[axis], err);
    size_t offset = 0;
    size_t stride = 1;

    if (index < 0)
        return -1;
    for (int i = data->rank - 1; i >= 0; i--) {
        offset += stride * (i == axis ? (size_t)index : number % indices->dim[i]);
        number /= indices->dim[i];
        stride *= data->dim[i];
    }
    return (ptrdiff_t)offset;
}

static void copy_run(struct qs_tensor *to, size_t to_offset, const struct qs_tensor *from,
                     size_t from_offset, size_t count)
{
    size_t size = qs_dtype_size(to->dtype);

    memcpy((char *)to->data + to_offset * size, (const char *)from->data + from_offset * size,
           count * size);
}

static int infer_gather_elements(const struct qs_call *call, struct qs_error *err)
{
    qs_output_set(call->out[0], call->in[0]->dtype, &call->in[1]->shape);
    return check_element_indices(call, err);
}

static int run_gather_elements(const struct qs_call *call, struct qs_error *err)
{
    int axis = qs_axis_attr(call, 0, err);

    for (size_t i = 0, count = qs_tensor_count(call->in[1]); i < count; i++) {
        ptrdiff_t offset = element_offset(call, axis, i, err);

        if (offset < 0)
            return -1;
        copy_run(call->out[0], i, call->in[0], (size_t)offset, 1);
    }
    return 0;
}

const struct qs_op qs_op_gather_elements = {GATHERING("GatherElements", 11, QS_OP_KEEPS_RANK),
                                            .infer = infer_gather_elements,
                                            .run = run_gather_elements};

/* The last axis of the indices holds tuples, each of which names a run of the data. */
struct tuples {
    int batch_axes, length;
    size_t count, per_batch, run;
    struct qs_shape picked; /* of all the runs together */
};

static int read_tuples(const struct qs_call *call, struct tuples *tuples, struct qs_error *err)
{
    const struct qs_shape *data = &call->in[0]->shape;
    const struct qs_shape *indices = &call->in[1]->shape;
    int64_t batch_axes = qs_attr_int(call->node, "batch_dims", 0);
    int last = indices->rank - 1;

    *tuples = (struct tuples){};
    if (qs_expect_type(call, 1, QS_INT64, err) < 0)
        return -1;
    if (batch_axes < 0 || batch_axes > last ||
        (int64_t)indices->dim[last] + batch_axes > data->rank ||
        memcmp(data->dim, indices->dim, (size_t)batch_axes * sizeof *data->dim) != 0)
        return qs_error_set(err, "indices of shape %s do not fit data of shape %s",
                            qs_shape_text(indices).text, qs_shape_text(data).text);
    tuples->batch_axes = (int)batch_axes;
    tuples->length = (int)indices->dim[last];
    tuples->count = qs_shape_product(indices, 0, last);
    tuples->per_batch = qs_shape_product(indices, tuples->batch_axes, last);
    tuples->run = qs_shape_product(data, tuples->batch_axes + tuples->length, data->rank);
    if (append_axes(&tuples->picked, indices, 0, last, err) < 0)
        return -1;
    return append_axes(&tuples->picked, data, tuples->batch_axes + tuples->length, data->rank, err);
}

static ptrdiff_t tuple_offset(const struct qs_call *call, const struct tuples *tuples,
                              size_t number, struct qs_error *err)
{
    const int64_t *tuple = (const int64_t *)call->in[1]->data + number * (size_t)tuples->length;
    const size_t *dim = call->in[0]->shape.dim + tuples->batch_axes;
    size_t offset = number / tuples->per_batch;

    for (int i = 0; i < tuples->length; i++) {
        ptrdiff_t index = checked_index(tuple[i], dim[i], err);

        if (index < 0)
            return -1;
        offset = offset * dim[i] + (size_t)index;
    }
    return (ptrdiff_t)(offset * tuples->run);
}

static int infer_gather_nd(const struct qs_call *call, struct qs_error *err)
{
    struct tuples tuples;

    if (read_tuples(call, &tuples, err) < 0)
        return -1;
    qs_output_set(call->out[0], call->in[0]->dtype, &tuples.picked);
    return 0;
}

static int run_gather_nd(const struct qs_call *call, struct qs_error *err)
{
    struct tuples tuples;

    if (read_tuples(call, &tuples, err) < 0)
        return -1;
    for (size_t i = 0; i < tuples.count; i++) {
        ptrdiff_t offset = tuple_offset(call, &tuples, i, err);

        if (offset < 0)
            return -1;
        copy_run(call->out[0], i * tuples.run, call->in[0], (size_t)offset, tuples.run);
    }
    return 0;
}

const struct qs_op qs_op_gather_nd = {GATHERING("GatherND", 12, 0), .infer = infer_gather_nd,
                                      .run = run_gather_nd};

enum reduction {
    REPLACE,
    ADD,
    MULTIPLY,
    GREATEST,
    LEAST,
};

static int read_reduction(const struct qs_node *node, struct qs_error *err)
{
    return qs_choice_attr(node, "reduction",
                          (const char *[]){"none", "add", "mul", "max", "min", nullptr}, err);
}

static void update_run(const struct qs_call *call, int reduction, size_t offset, size_t first,
                       size_t count)
{
    if (reduction == REPLACE) {
        copy_run(call->out[0], offset, call->in[2], first, count);
        return;
    }
    for (size_t i = 0; i < count; i++) {
        double a = qs_tensor_get(call->out[0], offset + i);
        double b = qs_tensor_get(call->in[2], first + i);
        double results[] = {
            [ADD] = a + b, [MULTIPLY] = a * b, [GREATEST] = MAX(a, b), [LEAST] = MIN(a, b)};

        qs_tensor_put(call->out[0], offset + i, results[reduction]);
    }
}

static int infer_scatter(const struct qs_call *call, const struct qs_shape *updates,
                         struct qs_error *err)
{
    qs_output_like(call->out[0], call->in[0]);
    if (!qs_shape_equal(&call->in[2]->shape, updates))
        return qs_error_set(err, "the updates have the shape %s, not %s",
                            qs_shape_text(&call->in[2]->shape).text, qs_shape_text(updates).text);
    return read_reduction(call->node, err) < 0 ? -1
                                               : qs_expect_type(call, 2, call->in[0]->dtype, err);
}

static int infer_scatter_elements(const struct qs_call *call, struct qs_error *err)
{
    return check_element_indices(call, err) < 0 ? -1
                                                : infer_scatter(call, &call->in[1]->shape, err);
}

static int run_scatter_elements(const struct qs_call *call, struct qs_error *err)
{
    int reduction = read_reduction(call->node, err);
    int axis = qs_axis_attr(call, 0, err);

    qs_tensor_assign(call->out[0], call->in[0]);
    for (size_t i = 0, count = qs_tensor_count(call->in[1]); i < count; i++) {
        ptrdiff_t offset = element_offset(call, axis, i, err);

        if (offset < 0 || reduction < 0)
            return -1;
        update_run(call, reduction, (size_t)offset, i, 1);
    }
    return 0;
}

const struct qs_op qs_op_scatter_elements = {
    .name = "ScatterElements",
    .since = 11,
    .min_inputs = 3,
    .max_inputs = 3,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_scatter_elements,
    .run = run_scatter_elements,
    .backward = qs_scatter_backward,
};

static int infer_scatter_nd(const struct qs_call *call, struct qs_error *err)
{
    struct tuples tuples;

    return read_tuples(call, &tuples, err) < 0 ? -1 : infer_scatter(call, &tuples.picked, err);
}

static int run_scatter_nd(const struct qs_call *call, struct qs_error *err)
{
    int reduction = read_reduction(call->node, err);
    struct tuples tuples;

    if (reduction < 0 || read_tuples(call, &tuples, err) < 0)
        return -1;
    qs_tensor_assign(call->out[0], call->in[0]);
    for (size_t i = 0; i < tuples.count; i++) {
        ptrdiff_t offset = tuple_offset(call, &tuples, i, err);

        if (offset < 0)
            return -1;
        update_run(call, reduction, (size_t)offset, i * tuples.run, tuples.run);
    }
    return 0;
}

const struct qs_op qs_op_scatter_nd = {
    .name = "ScatterND",
    .since = 11,
    .min_inputs = 3,
    .max_inputs = 3,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_scatter_nd,
    .run = run_scatter_nd,
    .backward = qs_scatter_backward,
};
