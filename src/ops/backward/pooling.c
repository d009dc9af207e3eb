/* Gradients of pooling over a window, with the channels innermost. */
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/linear/conv.h"

/* One output position. `x` and `to` are at the start of its image. */
struct patch {
    struct qs_window window;
    struct qs_taps down, across;
    ptrdiff_t channels;
    const float *x, *y;
    float *to;
    float *left; /* the output's gradient, as far as it is not yet handed on */
};

/* A maximum's gradient goes to the first input that equals it. */
QS_VECTORIZED static void hand_on(const struct patch *p, bool to_greatest, float share)
{
    const struct qs_window *w = &p->window;
    float *restrict left = p->left;
    ptrdiff_t channels = p->channels;

    for (ptrdiff_t i = p->down.first; i < p->down.end; i++) {
        for (ptrdiff_t j = p->across.first; j < p->across.end; j++) {
            ptrdiff_t row = p->down.origin + i * w->dilation[0];
            ptrdiff_t at = (row * w->in[1] + p->across.origin + j * w->dilation[1]) * channels;
            float *restrict to = p->to + at;

            for (ptrdiff_t c = 0; !to_greatest && c < channels; c++)
                to[c] += share * left[c];
            for (ptrdiff_t c = 0; to_greatest && c < channels; c++) {
                float taken = p->x[at + c] == p->y[c] ? left[c] : 0;

                to[c] += taken;
                left[c] -= taken;
            }
        }
    }
}

static ptrdiff_t counted_taps(struct qs_window w, int axis, ptrdiff_t place, bool with_padding)
{
    if (with_padding) {
        w.in[axis] += w.before[axis] + w.after[axis];
        w.before[axis] = 0;
    }
    struct qs_taps taps = qs_taps_inside(&w, axis, place);
    return MAX(taps.end - taps.first, 1);
}

static int reverse_pool(const struct qs_reverse *reverse, bool greatest, struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    const struct qs_shape *shape = &call->in[0]->shape;
    bool with_padding = qs_attr_int(call->node, "count_include_pad", 0) != 0;
    struct patch p = {.channels = (ptrdiff_t)shape->dim[1],
                      .left = qs_call_scratch(call, shape->dim[1] * sizeof(float), err)};
    const struct qs_window *w = &p.window;
    struct qs_list sizes;
    struct qs_shape kernel;

    if (!p.left || qs_list_attr(call->node, "kernel_shape", &sizes, err) < 0 ||
        qs_list_to_shape(&sizes, &kernel, err) < 0 ||
        qs_window_read(call->node, shape, kernel.dim, &p.window, err) < 0)
        return -1;
    qs_zero_gradients(reverse, 0);
    for (ptrdiff_t row = 0; row < (ptrdiff_t)shape->dim[0] * w->out[0]; row++) {
        ptrdiff_t image = row / w->out[0] * w->in[0] * w->in[1] * p.channels;
        ptrdiff_t height = counted_taps(*w, 0, row % w->out[0], with_padding);

        p.x = (const float *)call->in[0]->data + image;
        p.to = (float *)reverse->to[0]->data + image;
        p.down = qs_taps_inside(w, 0, row % w->out[0]);
        for (ptrdiff_t x = 0; x < w->out[1]; x++) {
            ptrdiff_t at = (row * w->out[1] + x) * p.channels;

            p.across = qs_taps_inside(w, 1, x);
            p.y = (const float *)call->out[0]->data + at;
            memcpy(p.left, (const float *)reverse->from[0]->data + at,
                   shape->dim[1] * sizeof(float));
            hand_on(&p, greatest, 1.0F / (float)(height * counted_taps(*w, 1, x, with_padding)));
        }
    }
    return 0;
}

int qs_max_pool_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return reverse_pool(reverse, true, err);
}

int qs_average_pool_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    return reverse_pool(reverse, false, err);
}
