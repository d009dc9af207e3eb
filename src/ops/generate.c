/* Ops that make tensors from sizes and positions. */
#include <math.h>
#include <string.h>

#include "base/element.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

static const struct qs_tensor *fill_value(const struct qs_node *node)
{
    const struct qs_attr *attr = qs_attr_find(node, "value");

    return attr ? attr->tensor : nullptr;
}

static int infer_constant_of_shape(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_tensor *value = fill_value(call->node);
    struct qs_list sizes;
    struct qs_shape shape;

    if (value && qs_tensor_count(value) != 1)
        return qs_error_set(err, "'value' must be one number");
    if (qs_list_input(call, 0, &sizes, err) < 0 || qs_list_to_shape(&sizes, &shape, err) < 0)
        return -1;
    qs_output_set(call->out[0], value ? value->dtype : QS_FLOAT, &shape);
    return 0;
}

static int run_constant_of_shape(const struct qs_call *call, struct qs_error *)
{
    qs_tensor_fill(call->out[0], fill_value(call->node));
    return 0;
}

const struct qs_op qs_op_constant_of_shape = {
    .name = "ConstantOfShape",
    .since = 9,
    .min_inputs = 1,
    .max_inputs = 1,
    .rank = QS_RANK_N,
    .infer = infer_constant_of_shape,
    .run = run_constant_of_shape,
    .backward = qs_zero_backward,
};

static int infer_range(const struct qs_call *call, struct qs_error *err)
{
    for (size_t i = 0; i < 3; i++)
        if (qs_expect_count(call, i, 1, err) < 0 ||
            qs_expect_type(call, i, call->in[0]->dtype, err) < 0)
            return -1;
    double count = ceil((qs_tensor_get(call->in[1], 0) - qs_tensor_get(call->in[0], 0)) /
                        qs_tensor_get(call->in[2], 0));
    if (!isfinite(count))
        return qs_error_set(err, "the range has no end");
    qs_output_set(call->out[0], call->in[0]->dtype,
                  &(struct qs_shape){1, {(size_t)qs_truncate(MAX(count, 0))}});
    return 0;
}

static int run_range(const struct qs_call *call, struct qs_error *)
{
    double start = qs_tensor_get(call->in[0], 0);
    double step = qs_tensor_get(call->in[2], 0);

    for (size_t i = 0; i < call->out[0]->shape.dim[0]; i++)
        qs_tensor_put(call->out[0], i, start + (double)i * step);
    return 0;
}

const struct qs_op qs_op_range = {
    .name = "Range",
    .since = 11,
    .min_inputs = 3,
    .max_inputs = 3,
    .rank = QS_RANK_LIST,
    .infer = infer_range,
    .run = run_range,
    .backward = qs_range_backward,
};

static int one_hot_axis(const struct qs_call *call, struct qs_error *err)
{
    return qs_axis(qs_attr_int(call->node, "axis", -1), call->in[0]->shape.rank + 1, err);
}

static int infer_one_hot(const struct qs_call *call, struct qs_error *err)
{
    struct qs_shape shape = call->in[0]->shape;
    int axis = one_hot_axis(call, err);

    if (axis < 0 || qs_expect_rank(call->in[0], 0, QS_MAX_RANK - 1, err) < 0 ||
        qs_expect_count(call, 1, 1, err) < 0 || qs_expect_count(call, 2, 2, err) < 0)
        return -1;
    int64_t depth = qs_truncate(qs_tensor_get(call->in[1], 0));
    if (depth < 1)
        return qs_error_set(err, "the depth must be positive");
    for (int i = shape.rank++; i > axis; i--)
        shape.dim[i] = shape.dim[i - 1];
    shape.dim[axis] = (size_t)depth;
    qs_output_set(call->out[0], call->in[2]->dtype, &shape);
    return 0;
}

static int run_one_hot(const struct qs_call *call, struct qs_error *err)
{
    struct qs_lanes lanes = qs_tensor_lanes(call->out[0], one_hot_axis(call, err));
    int64_t depth = (int64_t)lanes.length;

    qs_tensor_fill(call->out[0], call->in[2]);
    for (size_t i = 0; i < lanes.outer * lanes.inner; i++) {
        int64_t index = qs_truncate(qs_tensor_get(call->in[0], i));
        size_t row = i / lanes.inner * lanes.length + (size_t)(index < 0 ? index + depth : index);

        if (index >= -depth && index < depth)
            qs_tensor_put(call->out[0], row * lanes.inner + i % lanes.inner,
                          qs_tensor_get(call->in[2], 1));
    }
    return 0;
}

const struct qs_op qs_op_one_hot = {
    .name = "OneHot",
    .since = 11,
    .min_inputs = 3,
    .max_inputs = 3,
    .infer = infer_one_hot,
    .run = run_one_hot,
    .backward = qs_one_hot_backward,
};

static int infer_eye_like(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_element_info *type =
        qs_type_find(qs_attr_int(call->node, "dtype", qs_type_of(call->in[0]->dtype)), err);

    if (!type)
        return -1;
    qs_output_set(call->out[0], type->dtype, &call->in[0]->shape);
    return qs_expect_rank(call->in[0], 2, 2, err);
}

static int run_eye_like(const struct qs_call *call, struct qs_error *)
{
    const size_t *dim = call->out[0]->shape.dim;
    size_t diagonal = (size_t)qs_attr_int(call->node, "k", 0); /* sums wrap round when negative */

    qs_tensor_fill(call->out[0], nullptr);
    for (size_t row = 0; row < dim[0]; row++)
        if (row + diagonal < dim[1])
            qs_tensor_put(call->out[0], row * dim[1] + row + diagonal, 1);
    return 0;
}

const struct qs_op qs_op_eye_like = {
    .name = "EyeLike",
    .since = 9,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_eye_like,
    .run = run_eye_like,
    .backward = qs_zero_backward,
};

static int infer_trilu(const struct qs_call *call, struct qs_error *err)
{
    qs_output_like(call->out[0], call->in[0]);
    return qs_expect_count(call, 1, 1, err) < 0 ? -1
                                                : qs_expect_rank(call->in[0], 2, QS_MAX_RANK, err);
}

static int run_trilu(const struct qs_call *call, struct qs_error *)
{
    const struct qs_shape *shape = &call->in[0]->shape;
    const struct qs_tensor *offset = qs_call_input(call, 1);
    bool upper = qs_attr_int(call->node, "upper", 1) != 0;
    double diagonal = offset ? qs_tensor_get(offset, 0) : 0;
    size_t size = qs_dtype_size(call->in[0]->dtype);
    size_t width = shape->dim[shape->rank - 1];
    char *to = call->out[0]->data;

    qs_tensor_assign(call->out[0], call->in[0]);
    for (size_t row = 0, rows = qs_shape_product(shape, 0, shape->rank - 1); row < rows; row++) {
        int64_t edge = qs_truncate((double)(row % shape->dim[shape->rank - 2] + !upper) + diagonal);
        size_t split = MIN((size_t)MAX(edge, 0), width);

        memset(to + (row * width + (upper ? 0 : split)) * size, 0,
               (upper ? split : width - split) * size);
    }
    return 0;
}

const struct qs_op qs_op_trilu = {
    .name = "Trilu",
    .since = 14,
    .min_inputs = 1,
    .max_inputs = 2,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_trilu,
    .run = run_trilu,
    .backward = qs_move_backward,
};
