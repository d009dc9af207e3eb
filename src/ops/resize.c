/* Resize, one axis at a time: each output place is a weighted sum of a few input places. */
#include <string.h>

#include "base/memory.h"
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/cubic.h"
#include "ops/table.h"

enum kernel {
    NEAREST,
    LINEAR,
    CUBIC
};
static const char *const kernels[] = {"nearest", "linear", "cubic", nullptr};

enum mapping {
    HALF_PIXEL,
    SYMMETRIC,
    PYTORCH,
    CORNERS,
    ASYMMETRIC,
    TF_HALF_PIXEL,
    CROP
};
static const char *const mappings[] = {
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
    "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", nullptr};

enum rounding {
    HALF_DOWN,
    HALF_UP,
    DOWN,
    UP
};
static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil",
                                        nullptr};

enum policy {
    STRETCH,
    NOT_LARGER,
    NOT_SMALLER
};
static const char *const policies[] = {"stretch", "not_larger", "not_smaller", nullptr};

/* Coordinates are floats, as in ONNX Runtime, so that ties between neighbours fall alike. */
struct axis {
    size_t from, to;
    float scale;
    float start, end; /* of the region, as fractions */
};

struct resize {
    int kernel, mapping, rounding, policy;
    bool antialias, exclude_outside;
    float cubic_slope, outside_value;
    struct axis axes[QS_MAX_RANK];
};

static int read_choices(const struct qs_node *node, struct resize *r, struct qs_error *err)
{
    *r = (struct resize){
        .kernel = qs_choice_attr(node, "mode", kernels, err),
        .mapping = qs_choice_attr(node, "coordinate_transformation_mode", mappings, err),
        .rounding = qs_choice_attr(node, "nearest_mode", roundings, err),
        .policy = qs_choice_attr(node, "keep_aspect_ratio_policy", policies, err),
        .antialias = qs_attr_int(node, "antialias", 0) != 0,
        .exclude_outside = qs_attr_int(node, "exclude_outside", 0) != 0,
        .cubic_slope = qs_attr_float(node, "cubic_coeff_a", -0.75F),
        .outside_value = qs_attr_float(node, "extrapolation_value", 0),
    };
    return r->kernel < 0 || r->mapping < 0 || r->rounding < 0 || r->policy < 0 ? -1 : 0;
}

static void keep_aspect_ratio(struct resize *r, const struct qs_list *axes)
{
    float scale = r->axes[axes->at[0]].scale;

    for (int i = 1; i < axes->count; i++)
        scale = (r->policy == NOT_LARGER ? fminf : fmaxf)(scale, r->axes[axes->at[i]].scale);
    for (int i = 0; i < axes->count; i++) {
        struct axis *axis = &r->axes[axes->at[i]];

        axis->scale = scale;
        axis->to = (size_t)qs_truncate(roundf(scale * (float)axis->from));
    }
}

static int read_resize(const struct qs_call *call, struct resize *r, struct qs_error *err)
{
    const struct qs_shape *shape = &call->in[0]->shape;
    const struct qs_tensor *region = qs_call_input(call, 1);
    const struct qs_tensor *sizes = qs_call_input(call, 3);
    bool sized = sizes && qs_tensor_count(sizes);
    const struct qs_tensor *amounts = sized ? sizes : qs_call_input(call, 2);
    struct qs_list axes;

    if (read_choices(call->node, r, err) < 0 || qs_list_attr(call->node, "axes", &axes, err) < 0 ||
        qs_list_to_axes(&axes, shape->rank, err) < 0)
        return -1;
    if (axes.count == 0)
        axes = qs_list_counting(shape->rank);
    if (!amounts || (r->mapping == CROP && !region))
        return qs_error_set(err, "the %s are missing",
                            amounts ? "region's bounds" : "scales or sizes");
    if (qs_expect_count(call, sized ? 3 : 2, (size_t)axes.count, err) < 0 ||
        (r->mapping == CROP && qs_expect_count(call, 1, 2 * (size_t)axes.count, err) < 0))
        return -1;
    for (int i = 0; i < shape->rank; i++)
        r->axes[i] = (struct axis){shape->dim[i], shape->dim[i], 1, 0, 1};
    for (int i = 0; i < axes.count; i++) {
        struct axis *axis = &r->axes[axes.at[i]];
        double amount = qs_tensor_get(amounts, (size_t)i);

        if (!(amount > 0 && amount <= INT32_MAX) || axis->from == 0)
            return qs_error_set(err, "cannot resize an axis of length %zu by %g", axis->from,
                                amount);
        axis->scale = sized ? (float)amount / (float)axis->from : (float)amount;
        axis->to = (size_t)(sized ? amount : (float)amount * (float)axis->from);
        if (r->mapping == CROP) {
            axis->start = (float)qs_tensor_get(region, (size_t)i);
            axis->end = (float)qs_tensor_get(region, (size_t)axes.count + (size_t)i);
        }
    }
    if (sized && r->policy != STRETCH)
        keep_aspect_ratio(r, &axes);
    return 0;
}

static int infer_resize(const struct qs_call *call, struct qs_error *err)
{
    struct resize r;

    if (qs_expect_type(call, 0, QS_FLOAT, err) < 0 || read_resize(call, &r, err) < 0)
        return -1;
    qs_output_like(call->out[0], call->in[0]);
    for (int i = 0; i < call->in[0]->shape.rank; i++)
        call->out[0]->shape.dim[i] = r.axes[i].to;
    return 0;
}

static float source_of(const struct resize *r, const struct axis *axis, float x)
{
    float from = (float)axis->from;
    float to = (float)axis->to;
    float centred = (x + 0.5F) / axis->scale - 0.5F;

    switch (r->mapping) {
    case SYMMETRIC:
        return centred + from / 2 * (1 - to / (axis->scale * from));
    case PYTORCH:
        return to > 1 ? centred : 0;
    case CORNERS:
        return to > 1 ? x * (from - 1) / (to - 1) : 0;
    case ASYMMETRIC:
        return x / axis->scale;
    case TF_HALF_PIXEL:
        return (x + 0.5F) / axis->scale;
    case CROP:
        return to > 1 ? axis->start * (from - 1) +
                            x * (axis->end - axis->start) * (from - 1) / (to - 1)
                      : 0.5F * (axis->start + axis->end) * (from - 1);
    default:
        return centred;
    }
}

static float nearest_of(int rounding, float x)
{
    const float choices[] = {[HALF_DOWN] = ceilf(x - 0.5F),
                             [HALF_UP] = floorf(x + 0.5F),
                             [DOWN] = floorf(x),
                             [UP] = ceilf(x)};

    return choices[rounding];
}

/* Antialiasing widens the kernel by the factor of shrinking. */
static float stretch_of(const struct resize *r, const struct axis *axis)
{
    return r->antialias ? fminf(axis->scale, 1) : 1;
}

static size_t tap_count(const struct resize *r, const struct axis *axis)
{
    return r->kernel == NEAREST
               ? 1
               : 2 * (size_t)ceilf((r->kernel == CUBIC ? 2.0F : 1.0F) / stretch_of(r, axis));
}

struct tap {
    int32_t place; /* -1 in a first tap: the output lies outside the input */
    float weight;
};

static void find_taps(const struct resize *r, const struct axis *axis, size_t place,
                      struct tap *taps, size_t count)
{
    float x = source_of(r, axis, (float)place);
    int64_t last = (int64_t)axis->from - 1;
    int64_t first = qs_truncate(r->kernel == NEAREST ? nearest_of(r->rounding, x) : floorf(x));
    float total = 0;

    if (r->mapping == CROP && !(x >= 0 && x <= (float)last)) {
        taps[0].place = -1;
        return;
    }
    first -= (int64_t)(count - 1) / 2;
    for (size_t i = 0; i < count; i++) {
        int64_t source = first + (int64_t)i;
        float distance = fabsf((float)source - x) * stretch_of(r, axis);
        float weight =
            r->kernel == CUBIC ? qs_cubic_weight(distance, r->cubic_slope) : fmaxf(1 - distance, 0);

        taps[i].place = (int32_t)CLAMP(source, 0, last);
        taps[i].weight = r->exclude_outside && taps[i].place != source ? 0 : weight;
        total += taps[i].weight;
    }
    for (size_t i = 0; i < count; i++)
        taps[i].weight = r->kernel == NEAREST ? 1 : taps[i].weight / total;
}

QS_INLINE void mix(const float *from, float *restrict to, size_t inner, const struct tap *taps,
                   size_t count)
{
    for (size_t i = 0; i < inner; i++)
        to[i] = taps[0].weight * from[(size_t)taps[0].place * inner + i];
    for (size_t t = 1; t < count; t++)
        for (size_t i = 0; i < inner; i++)
            to[i] += taps[t].weight * from[(size_t)taps[t].place * inner + i];
}

QS_VECTORIZED static void resize_axis(const struct qs_tensor *input, float *to, int index,
                                      const struct resize *r, const struct tap *taps)
{
    const struct axis *axis = &r->axes[index];
    struct qs_lanes lanes = qs_tensor_lanes(input, index);
    size_t count = tap_count(r, axis);
    const float *from = input->data;

    for (size_t outer = 0; outer < lanes.outer; outer++, from += lanes.length * lanes.inner) {
        for (size_t place = 0; place < axis->to; place++, to += lanes.inner) {
            const struct tap *own = taps + place * count;

            if (own->place < 0)
                for (size_t i = 0; i < lanes.inner; i++)
                    to[i] = r->outside_value;
            else if (lanes.inner == 1)
                mix(from, to, 1, own, count);
            else
                mix(from, to, lanes.inner, own, count);
        }
    }
}

static bool changes(const struct axis *axis)
{
    return axis->from != axis->to || axis->scale != 1 || axis->start != 0 || axis->end != 1;
}

static int run_resize(const struct qs_call *call, struct qs_error *err)
{
    struct qs_tensor stage = *call->in[0];
    size_t largest = 1;
    size_t most_taps = 0;
    int passes = 0;
    float *buffers;
    struct resize r;

    if (qs_tensor_count(call->out[0]) == 0)
        return 0;
    if (read_resize(call, &r, err) < 0)
        return -1;
    for (int i = 0; i < stage.shape.rank; i++) {
        largest = qs_size_multiply(largest, MAX(r.axes[i].from, r.axes[i].to));
        most_taps = MAX(most_taps, r.axes[i].to * tap_count(&r, &r.axes[i]));
        passes += changes(&r.axes[i]);
    }
    if (MAX(largest, most_taps) > QS_MAX_ELEMENTS)
        return qs_error_set(err, "the resized tensor is too large");
    buffers =
        qs_call_scratch(call, 2 * largest * sizeof *buffers + most_taps * sizeof(struct tap), err);
    if (!buffers)
        return -1;
    if (passes == 0)
        qs_tensor_assign(call->out[0], &stage);
    for (int i = stage.shape.rank - 1; i >= 0; i--) {
        struct tap *taps = (struct tap *)(buffers + 2 * largest);
        size_t count = tap_count(&r, &r.axes[i]);

        if (!changes(&r.axes[i]))
            continue;
        float *to = --passes == 0 ? call->out[0]->data : buffers + (size_t)(passes % 2) * largest;
        for (size_t place = 0; place < r.axes[i].to; place++)
            find_taps(&r, &r.axes[i], place, taps + place * count, count);
        resize_axis(&stage, to, i, &r, taps);
        stage.data = to;
        stage.shape.dim[i] = r.axes[i].to;
    }
    return 0;
}

static void unmix_axis(const struct qs_tensor *gradient, const float *from, int index,
                       const struct resize *r, struct tap *taps)
{
    const struct axis *axis = &r->axes[index];
    struct qs_lanes lanes = qs_tensor_lanes(gradient, index);
    size_t count = tap_count(r, axis);

    for (size_t place = 0; place < axis->to; place++) {
        find_taps(r, axis, place, taps, count);
        for (size_t outer = 0; taps[0].place >= 0 && outer < lanes.outer; outer++) {
            const float *part = from + (outer * axis->to + place) * lanes.inner;
            float *line = (float *)gradient->data + outer * lanes.length * lanes.inner;

            for (size_t t = 0; t < count; t++)
                for (size_t i = 0; i < lanes.inner; i++)
                    line[(size_t)taps[t].place * lanes.inner + i] += taps[t].weight * part[i];
        }
    }
}

static int reverse_resize(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_tensor *stage = reverse->from[0];
    g_autoptr(qs_tensor) held = nullptr;
    struct resize r;

    if (read_resize(&reverse->call, &r, err) < 0)
        return -1;
    for (int i = 0; i < stage->shape.rank; i++) {
        struct qs_shape shape = stage->shape;
        struct tap *taps;

        if (!changes(&r.axes[i]))
            continue;
        shape.dim[i] = r.axes[i].from;
        taps = qs_call_scratch(&reverse->call, tap_count(&r, &r.axes[i]) * sizeof *taps, err);
        struct qs_tensor *next = taps ? qs_tensor_new(QS_FLOAT, &shape, err) : nullptr;
        if (!next)
            return -1;
        next->channels_last = stage->channels_last;
        unmix_axis(next, stage->data, i, &r, taps);
        qs_tensor_free(held);
        stage = held = next;
    }
    qs_sum_scaled(reverse->to[0], stage, 1);
    qs_zero_gradients(reverse, 1);
    return 0;
}

const struct qs_op qs_op_resize = {
    .name = "Resize",
    .since = 13,
    .min_inputs = 1,
    .max_inputs = 4,
    .layout = QS_LAYOUT_ANY,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_resize,
    .run = run_resize,
    .backward = reverse_resize,
};
