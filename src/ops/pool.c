/* Pooling over a sliding window, with the channels innermost. */
#include "base/memory.h"
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"
#include "ops/window.h"

static int read_window(const struct qs_call *call, struct qs_window *window, struct qs_error *err)
{
    struct qs_list sizes;
    struct qs_shape kernel;

    if (qs_expect_type(call, 0, QS_FLOAT, err) < 0 ||
        qs_list_attr(call->node, "kernel_shape", &sizes, err) < 0 ||
        qs_list_to_shape(&sizes, &kernel, err) < 0)
        return -1;
    if (kernel.rank != call->in[0]->shape.rank - 2) {
        qs_error_set(err, "a kernel of shape %s does not fit the input %s",
                     qs_shape_text(&kernel).text, qs_shape_text(&call->in[0]->shape).text);
        return -1;
    }
    return qs_window_read(call->node, &call->in[0]->shape, kernel.dim, window, err);
}

static int infer_pool(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_shape *input = &call->in[0]->shape;
    struct qs_window window;

    if (read_window(call, &window, err) < 0)
        return -1;
    qs_window_output(&window, input, input->dim[1], call->out[0]);
    return 0;
}

/* The taps of one window along one axis. */
struct span {
    ptrdiff_t first, count; /* those within the input: the first one's place, and their number */
    ptrdiff_t padded_count; /* those within the input or its padding */
};

QS_INLINE ptrdiff_t taps_before(const struct qs_window *w, int axis, ptrdiff_t distance)
{
    ptrdiff_t dilation = w->dilation[axis];
    ptrdiff_t taps = dilation == 1 ? distance : (distance + dilation - 1) / dilation;

    return CLAMP(taps, 0, w->kernel[axis]);
}

QS_INLINE struct span span_at(const struct qs_window *w, int axis, ptrdiff_t place)
{
    ptrdiff_t start = place * w->stride[axis] - w->before[axis];
    ptrdiff_t skipped = taps_before(w, axis, -start);

    return (struct span){start + skipped * w->dilation[axis],
                         taps_before(w, axis, w->in[axis] - start) - skipped,
                         taps_before(w, axis, w->in[axis] + w->after[axis] - start)};
}

enum pooling {
    GREATEST,
    MEAN_OF_INPUT,
    MEAN_WITH_PADDING,
};

QS_INLINE void pool_position(const struct qs_window *w, enum pooling pooling, const float *image,
                             struct span rows, struct span columns, ptrdiff_t channels,
                             float *restrict to)
{
    ptrdiff_t taps = pooling == MEAN_WITH_PADDING ? rows.padded_count * columns.padded_count
                                                  : rows.count * columns.count;
    float share = 1.0F / (float)MAX(taps, 1);

    for (ptrdiff_t c = 0; c < channels; c++)
        to[c] = pooling == GREATEST ? -G_MAXFLOAT : 0;
    for (ptrdiff_t y = 0; y < rows.count; y++) {
        for (ptrdiff_t x = 0; x < columns.count; x++) {
            ptrdiff_t row = rows.first + y * w->dilation[0];
            const float *from =
                image + (row * w->in[1] + columns.first + x * w->dilation[1]) * channels;

            if (pooling == GREATEST)
                for (ptrdiff_t c = 0; c < channels; c++)
                    to[c] = qs_at_least(from[c], to[c]);
            else
                for (ptrdiff_t c = 0; c < channels; c++)
                    to[c] += from[c];
        }
    }
    if (pooling != GREATEST)
        for (ptrdiff_t c = 0; c < channels; c++)
            to[c] *= share;
}

QS_VECTORIZED static int pool(const struct qs_call *call, enum pooling pooling,
                              struct qs_error *err)
{
    ptrdiff_t channels = (ptrdiff_t)call->in[0]->shape.dim[1];
    const float *image = call->in[0]->data;
    float *to = call->out[0]->data;
    struct qs_window w;

    if (read_window(call, &w, err) < 0)
        return -1;
    for (size_t n = 0; n < call->in[0]->shape.dim[0]; n++) {
        for (ptrdiff_t y = 0; y < w.out[0]; y++) {
            struct span rows = span_at(&w, 0, y);

            for (ptrdiff_t x = 0; x < w.out[1]; x++, to += channels)
                pool_position(&w, pooling, image, rows, span_at(&w, 1, x), channels, to);
        }
        image += w.in[0] * w.in[1] * channels;
    }
    return 0;
}

static int run_max_pool(const struct qs_call *call, struct qs_error *err)
{
    return pool(call, GREATEST, err);
}

/* An op that slides a window over each channel. */
#define POOL(op_name, more_traits)                                                                 \
    .name = (op_name), .since = 10, .min_inputs = 1, .max_inputs = 1,                              \
    .layout = QS_LAYOUT_CHANNELS_LAST,                                                             \
    .traits = QS_OP_HOMOGENEOUS | QS_OP_KEEPS_RANK | (more_traits), .infer = infer_pool

const struct qs_op qs_op_max_pool = {POOL("MaxPool", QS_OP_SELECTS), .run = run_max_pool,
                                     .backward = qs_max_pool_backward};

static int run_average_pool(const struct qs_call *call, struct qs_error *err)
{
    bool with_padding = qs_attr_int(call->node, "count_include_pad", 0) != 0;

    return pool(call, with_padding ? MEAN_WITH_PADDING : MEAN_OF_INPUT, err);
}

const struct qs_op qs_op_average_pool = {POOL("AveragePool", 0), .run = run_average_pool,
                                         .backward = qs_average_pool_backward};
