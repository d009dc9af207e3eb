#include "ops/window.h"

#include <string.h>

/* Far above real use, and low enough that no product of two overflows. */
constexpr int LARGEST_EXTENT = 1 << 24;

/* Reads `lists` runs of one number for each spatial axis, each into the end of a pair. */
static int read_pairs(const struct qs_node *node, const char *name, int axes, int64_t least,
                      ptrdiff_t *const *pairs, int lists, struct qs_error *err)
{
    size_t count;
    const int64_t *values = qs_attr_ints(node, name, &count);

    if (count == 0)
        return 0;
    if (count != (size_t)axes * lists)
        return qs_error_set(err, "'%s' has %zu entries, not %d", name, count, axes * lists);
    for (int i = 0; i < axes * lists; i++) {
        if (values[i] < least || values[i] > LARGEST_EXTENT)
            return qs_error_set(err, "'%s' cannot hold %" G_GINT64_FORMAT, name, values[i]);
        pairs[i / axes][2 - axes + i % axes] = values[i];
    }
    return 0;
}

static int read_common(const struct qs_node *node, const struct qs_shape *input,
                       const size_t *kernel, struct qs_window *w, struct qs_error *err)
{
    int axes = input->rank - 2;
    const char *padding = qs_attr_text(node, "auto_pad", "NOTSET");

    *w = (struct qs_window){.in = {1, 1}, .kernel = {1, 1}, .stride = {1, 1}, .dilation = {1, 1}};
    if (axes != 1 && axes != 2)
        return qs_error_set(err, "only 1-D and 2-D windows are supported, but the input is %s",
                            qs_shape_text(input).text);
    for (int i = 0; i < axes; i++) {
        if (kernel[i] < 1 || kernel[i] > LARGEST_EXTENT || input->dim[2 + i] == 0)
            return qs_error_set(err, "a kernel of size %zu cannot slide over the input %s",
                                kernel[i], qs_shape_text(input).text);
        w->in[2 - axes + i] = (ptrdiff_t)input->dim[2 + i];
        w->kernel[2 - axes + i] = (ptrdiff_t)kernel[i];
    }
    if (read_pairs(node, "strides", axes, 1, (ptrdiff_t *[]){w->stride}, 1, err) < 0 ||
        read_pairs(node, "dilations", axes, 1, (ptrdiff_t *[]){w->dilation}, 1, err) < 0)
        return -1;
    if (strcmp(padding, "NOTSET") == 0 || !*padding)
        return read_pairs(node, "pads", axes, 0, (ptrdiff_t *[]){w->before, w->after}, 2, err);
    if (!g_strv_contains((const char *[]){"VALID", "SAME_UPPER", "SAME_LOWER", nullptr}, padding))
        return qs_error_set(err, "unknown auto_pad '%s'", padding);
    return 0;
}

static ptrdiff_t reach(const struct qs_window *w, int axis)
{
    return (w->kernel[axis] - 1) * w->dilation[axis] + 1;
}

static void split_padding(struct qs_window *w, int axis, ptrdiff_t total, bool extra_after)
{
    w->before[axis] = extra_after ? total / 2 : total - total / 2;
    w->after[axis] = total - w->before[axis];
}

int qs_window_read(const struct qs_node *node, const struct qs_shape *input, const size_t *kernel,
                   struct qs_window *w, struct qs_error *err)
{
    const char *padding = qs_attr_text(node, "auto_pad", "");
    bool round_up = qs_attr_int(node, "ceil_mode", 0) != 0;

    if (read_common(node, input, kernel, w, err) < 0)
        return -1;
    for (int axis = 0; axis < 2; axis++) {
        ptrdiff_t stride = w->stride[axis];

        if (g_str_has_prefix(padding, "SAME")) {
            ptrdiff_t needed = (w->in[axis] - 1) / stride * stride + reach(w, axis);

            split_padding(w, axis, MAX(needed - w->in[axis], 0),
                          strcmp(padding, "SAME_UPPER") == 0);
        }
        ptrdiff_t room = w->in[axis] + w->before[axis] + w->after[axis] - reach(w, axis);
        room += round_up ? stride - 1 : 0;
        if (room < 0)
            return qs_error_set(err, "the input %s is smaller than the window",
                                qs_shape_text(input).text);
        w->out[axis] = room / stride + 1;
        /* A window may not start in the padding at the end. */
        if (round_up && (w->out[axis] - 1) * stride >= w->in[axis] + w->before[axis])
            w->out[axis]--;
    }
    return 0;
}

int qs_window_read_transposed(const struct qs_node *node, const struct qs_shape *input,
                              const size_t *kernel, struct qs_window *w, struct qs_error *err)
{
    const char *padding = qs_attr_text(node, "auto_pad", "");
    int axes = input->rank - 2;
    ptrdiff_t extra[2] = {};
    ptrdiff_t wanted[2] = {};

    if (read_common(node, input, kernel, w, err) < 0 ||
        read_pairs(node, "output_padding", axes, 0, (ptrdiff_t *[]){extra}, 1, err) < 0 ||
        read_pairs(node, "output_shape", axes, 1, (ptrdiff_t *[]){wanted}, 1, err) < 0)
        return -1;
    for (int axis = 0; axis < 2; axis++) {
        ptrdiff_t full = (w->in[axis] - 1) * w->stride[axis] + reach(w, axis) + extra[axis];

        if (!wanted[axis] && g_str_has_prefix(padding, "SAME"))
            wanted[axis] = w->in[axis] * w->stride[axis];
        if (wanted[axis]) {
            split_padding(w, axis, MAX(full - wanted[axis], 0), strcmp(padding, "SAME_UPPER") == 0);
            w->after[axis] = full - wanted[axis] - w->before[axis];
        }
        w->out[axis] = full - w->before[axis] - w->after[axis];
        if (w->out[axis] < 1)
            return qs_error_set(err, "the padding leaves nothing of the output");
    }
    return 0;
}

void qs_window_output(const struct qs_window *window, const struct qs_shape *input, size_t channels,
                      struct qs_tensor *output)
{
    output->dtype = QS_FLOAT;
    output->channels_last = true;
    output->shape = *input;
    output->shape.dim[1] = channels;
    for (int axis = 2; axis < input->rank; axis++)
        output->shape.dim[axis] = (size_t)window->out[axis + 2 - input->rank];
}
