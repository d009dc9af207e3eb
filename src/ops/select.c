/* Ops whose output size depends on the data, so that `infer` has to count what `run` writes. */
#include <math.h>

#include "base/memory.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

static int infer_non_zero(const struct qs_call *call, struct qs_error *)
{
    size_t found = 0;

    for (size_t i = 0, count = qs_tensor_count(call->in[0]); i < count; i++)
        found += qs_tensor_get(call->in[0], i) != 0;
    qs_output_set(call->out[0], QS_INT64,
                  &(struct qs_shape){2, {(size_t)call->in[0]->shape.rank, found}});
    return 0;
}

static int run_non_zero(const struct qs_call *call, struct qs_error *)
{
    const struct qs_shape *shape = &call->in[0]->shape;
    size_t total = call->out[0]->shape.dim[1];
    int64_t *to = call->out[0]->data;

    for (size_t i = 0, found = 0; found < total; i++) {
        size_t rest = i;

        if (qs_tensor_get(call->in[0], i) == 0)
            continue;
        for (int axis = shape->rank - 1; axis >= 0; axis--) {
            to[(size_t)axis * total + found] = (int64_t)(rest % shape->dim[axis]);
            rest /= shape->dim[axis];
        }
        found++;
    }
    return 0;
}

const struct qs_op qs_op_non_zero = {
    .name = "NonZero",
    .since = 9,
    .min_inputs = 1,
    .max_inputs = 1,
    .infer = infer_non_zero,
    .run = run_non_zero,
    .backward = qs_zero_backward,
};

struct suppression {
    bool centred; /* boxes are a centre and a size, not two corners */
    size_t most;
    float overlap_limit;
    double score_limit;
};

static float overlap_of(const float *a, const float *b, bool centred)
{
    float areas[2] = {1, 1};
    float shared = 1;

    for (int axis = 0; axis < 2; axis++) {
        float low = -INFINITY;
        float high = INFINITY;

        for (int k = 0; k < 2; k++) {
            const float *box = (k ? b : a) + axis;
            float first = centred ? box[0] - box[2] / 2 : box[0];
            float second = centred ? box[0] + box[2] / 2 : box[2];

            areas[k] *= fabsf(second - first);
            low = fmaxf(low, fminf(first, second));
            high = fminf(high, fmaxf(first, second));
        }
        shared *= fmaxf(high - low, 0);
    }
    return shared > 0 ? shared / (areas[0] + areas[1] - shared) : 0;
}

/* Leaves the boxes that are kept at the front of `items`, and gives their number. */
static size_t suppress_class(const struct suppression *rule, const float *boxes,
                             const float *scores, size_t count, struct qs_ranked *items)
{
    size_t candidates = 0;
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        if (scores[i] > rule->score_limit)
            items[candidates++] = (struct qs_ranked){scores[i], i};
    qs_rank_descending(items, candidates);
    for (size_t i = 0; i < candidates && kept < rule->most; i++) {
        size_t k = 0;

        while (k < kept && overlap_of(boxes + 4 * items[i].index, boxes + 4 * items[k].index,
                                      rule->centred) <= rule->overlap_limit)
            k++;
        if (k == kept)
            items[kept++] = items[i];
    }
    return kept;
}

static double optional_number(const struct qs_call *call, size_t index, double fallback)
{
    const struct qs_tensor *input = qs_call_input(call, index);

    return input && qs_tensor_count(input) ? qs_tensor_get(input, 0) : fallback;
}

/* Gives the number of boxes kept, or -1. Writes sample, class and box for each unless `to` is
 * nullptr.
 */
static ptrdiff_t suppress(const struct qs_call *call, int64_t *to, struct qs_error *err)
{
    const size_t *dim = call->in[1]->shape.dim;
    struct suppression rule = {
        .centred = qs_attr_int(call->node, "center_point_box", 0) != 0,
        .most = (size_t)qs_truncate(fmax(optional_number(call, 2, 0), 0)),
        .overlap_limit = (float)optional_number(call, 3, 0),
        .score_limit = optional_number(call, 4, -INFINITY),
    };
    g_autofree struct qs_ranked *items = qs_alloc(dim[2], sizeof *items, err);
    ptrdiff_t total = 0;

    if (!items)
        return -1;
    for (size_t line = 0; line < dim[0] * dim[1]; line++) {
        size_t sample = line / dim[1];
        size_t kept =
            suppress_class(&rule, (const float *)call->in[0]->data + 4 * sample * dim[2],
                           (const float *)call->in[1]->data + line * dim[2], dim[2], items);

        for (size_t i = 0; to && i < kept; i++) {
            *to++ = (int64_t)sample;
            *to++ = (int64_t)(line % dim[1]);
            *to++ = (int64_t)items[i].index;
        }
        total += (ptrdiff_t)kept;
    }
    return total;
}

static int infer_suppression(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *boxes = &call->in[0]->shape;
    const struct qs_shape *scores = &call->in[1]->shape;

    if (qs_expect_type(call, 0, QS_FLOAT, err) < 0 || qs_expect_type(call, 1, QS_FLOAT, err) < 0)
        return -1;
    if (scores->rank != 3 ||
        !qs_shape_equal(boxes, &(struct qs_shape){3, {scores->dim[0], scores->dim[2], 4}}))
        return qs_error_set(err, "boxes of shape %s do not fit scores of shape %s",
                            qs_shape_text(boxes).text, qs_shape_text(scores).text);
    ptrdiff_t count = suppress(call, nullptr, err);
    qs_output_set(call->out[0], QS_INT64, &(struct qs_shape){2, {(size_t)count, 3}});
    return count < 0 ? -1 : 0;
}

static int run_suppression(const struct qs_call *call, struct qs_error *err)
{
    return suppress(call, call->out[0]->data, err) < 0 ? -1 : 0;
}

const struct qs_op qs_op_non_max_suppression = {
    .name = "NonMaxSuppression",
    .since = 11,
    .min_inputs = 2,
    .max_inputs = 5,
    .infer = infer_suppression,
    .run = run_suppression,
    .backward = qs_zero_backward,
};
