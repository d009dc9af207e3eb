/* Ops that rank or accumulate the elements along one axis. */
#include <math.h>
#include <stdlib.h>

#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

/* The first element of a line; the others follow lanes.inner apart. */
static size_t line_start(struct qs_lanes lanes, size_t line)
{
    return line / lanes.inner * lanes.length * lanes.inner + line % lanes.inner;
}

static int infer_extreme(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *from = &call->in[0]->shape;
    bool keep = qs_attr_int(call->node, "keepdims", 1) != 0;
    int axis = qs_axis_attr(call, 0, err);
    struct qs_shape shape = {};

    if (axis < 0)
        return -1;
    if (from->dim[axis] == 0)
        return qs_error_set(err, "axis %d is empty", axis);
    for (int i = 0; i < from->rank; i++)
        if (keep || i != axis)
            shape.dim[shape.rank++] = i == axis ? 1 : from->dim[i];
    qs_output_set(call->out[0], QS_INT64, &shape);
    return 0;
}

static int run_extreme(const struct qs_call *call, struct qs_error *err)
{
    double sign = *(const double *)call->node->op->variant;
    struct qs_lanes lanes = qs_tensor_lanes(call->in[0], qs_axis_attr(call, 0, err));
    bool last = qs_attr_int(call->node, "select_last_index", 0) != 0;
    int64_t *to = call->out[0]->data;

    for (size_t line = 0; line < lanes.outer * lanes.inner; line++) {
        size_t start = line_start(lanes, line);
        double best = -INFINITY;

        to[line] = 0;
        for (size_t i = 0; i < lanes.length; i++) {
            double value = sign * qs_tensor_get(call->in[0], start + i * lanes.inner);

            if (value > best || (last && value == best)) {
                best = value;
                to[line] = (int64_t)i;
            }
        }
    }
    return 0;
}

/* The place of the greatest element times `sign`. */
#define ARG_EXTREME(op_name, sign)                                                                 \
    .name = (op_name), .since = 12, .min_inputs = 1, .max_inputs = 1, .infer = infer_extreme,      \
    .variant = &(const double){sign}, .run = run_extreme

const struct qs_op qs_op_arg_max = {ARG_EXTREME("ArgMax", 1), .backward = qs_zero_backward};

const struct qs_op qs_op_arg_min = {ARG_EXTREME("ArgMin", -1), .backward = qs_zero_backward};

static int infer_top_k(const struct qs_call *call, struct qs_error *err)
{
    struct qs_shape shape = call->in[0]->shape;
    int axis = qs_axis_attr(call, -1, err);

    if (axis < 0 || qs_expect_count(call, 1, 1, err) < 0)
        return -1;
    double wanted = qs_tensor_get(call->in[1], 0);
    if (!(wanted >= 0 && wanted <= (double)shape.dim[axis]))
        return qs_error_set(err, "cannot take %g of %zu elements", wanted, shape.dim[axis]);
    shape.dim[axis] = (size_t)wanted;
    for (size_t i = 0; i < call->node->output_count; i++)
        qs_output_set(call->out[i], i == 0 ? call->in[0]->dtype : QS_INT64, &shape);
    return 0;
}

static int run_top_k(const struct qs_call *call, struct qs_error *err)
{
    int axis = qs_axis_attr(call, -1, err);
    struct qs_lanes from = qs_tensor_lanes(call->in[0], axis);
    struct qs_lanes to = qs_tensor_lanes(call->out[0], axis);
    double sign = qs_attr_int(call->node, "largest", 1) ? 1 : -1;
    struct qs_ranked *items = qs_call_scratch(call, from.length * sizeof *items, err);

    if (!items)
        return -1;
    for (size_t line = 0; line < to.outer * to.inner; line++) {
        size_t start = line_start(from, line);

        for (size_t i = 0; i < from.length; i++)
            items[i] =
                (struct qs_ranked){sign * qs_tensor_get(call->in[0], start + i * from.inner), i};
        qs_rank_descending(items, from.length);
        for (size_t i = 0; i < to.length; i++) {
            size_t place = line_start(to, line) + i * to.inner;

            qs_tensor_put(call->out[0], place, sign * items[i].score);
            if (call->node->output_count > 1)
                qs_tensor_put(call->out[1], place, (double)items[i].index);
        }
    }
    return 0;
}

const struct qs_op qs_op_top_k = {
    .name = "TopK",
    .since = 11,
    .min_inputs = 2,
    .max_inputs = 2,
    .max_outputs = 2,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_top_k,
    .run = run_top_k,
    .backward = qs_top_k_backward,
};

static int cum_sum_axis(const struct qs_call *call, struct qs_error *err)
{
    return qs_axis(qs_truncate(qs_tensor_get(call->in[1], 0)), call->in[0]->shape.rank, err);
}

static int infer_cum_sum(const struct qs_call *call, struct qs_error *err)
{
    qs_output_like(call->out[0], call->in[0]);
    return qs_expect_count(call, 1, 1, err) < 0 || cum_sum_axis(call, err) < 0 ? -1 : 0;
}

static int run_cum_sum(const struct qs_call *call, struct qs_error *err)
{
    struct qs_lanes lanes = qs_tensor_lanes(call->in[0], cum_sum_axis(call, err));
    bool exclusive = qs_attr_int(call->node, "exclusive", 0) != 0;
    bool reverse = qs_attr_int(call->node, "reverse", 0) != 0;

    for (size_t line = 0; line < lanes.outer * lanes.inner; line++) {
        size_t start = line_start(lanes, line);
        double total = 0;

        for (size_t i = 0; i < lanes.length; i++) {
            size_t place = start + (reverse ? lanes.length - 1 - i : i) * lanes.inner;
            double before = total;

            total += qs_tensor_get(call->in[0], place);
            qs_tensor_put(call->out[0], place, exclusive ? before : total);
        }
    }
    return 0;
}

const struct qs_op qs_op_cum_sum = {
    .name = "CumSum",
    .since = 11,
    .min_inputs = 2,
    .max_inputs = 2,
    .layout = QS_LAYOUT_ANY,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_cum_sum,
    .run = run_cum_sum,
    .backward = qs_cum_sum_backward,
};
