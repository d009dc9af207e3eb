/* Gradients of GridSample and RoiAlign, found by running them, so that they hold in every mode.
 *
 * An output pixel is the sum of a[y] * b[x] * image[y][x] over a window. Take an image with one
 * channel for each row of the window, which is 1 in that row: sampling it gives a[y] * sum(b).
 * Likewise the columns give b[x] * sum(a). */
#include <math.h>

#include "ops/backward/backward.h"
#include "ops/common.h"

/* Two channels of that image, for the places that are equal modulo the window: 1 there, and the
 * place itself. After sampling, their ratio tells which of the places was read. */
struct mark {
    float weight, weighted_place;
};

static size_t place_of(struct mark mark, size_t length)
{
    return (size_t)fminf(fmaxf(roundf(mark.weighted_place / mark.weight), 0), (float)(length - 1));
}

/* `samples` names the image behind each output, unless they go in order. */
static int by_images(const struct qs_reverse *reverse, size_t window, const int64_t *samples,
                     struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    const size_t *in = call->in[0]->shape.dim;
    const size_t *out = call->out[0]->shape.dim;
    size_t height = MIN(window, in[2]);
    size_t width = MIN(window, in[3]);
    size_t count = height + width;
    g_autoptr(qs_tensor) marked =
        qs_tensor_new(QS_FLOAT, &(struct qs_shape){4, {in[0], 2 * count, in[2], in[3]}}, err);
    g_autoptr(qs_tensor) sampled =
        qs_tensor_new(QS_FLOAT, &(struct qs_shape){4, {out[0], 2 * count, out[2], out[3]}}, err);

    if (!marked || !sampled)
        return -1;
    marked->channels_last = sampled->channels_last = true;
    for (size_t pixel = 0; pixel < in[0] * in[2] * in[3]; pixel++) {
        struct mark *marks = (struct mark *)marked->data + pixel * count;
        size_t y = pixel / in[3] % in[2];
        size_t x = pixel % in[3];

        marks[y % height] = (struct mark){1, (float)y};
        marks[height + x % width] = (struct mark){1, (float)x};
    }
    if (qs_rerun(*call, QS_INPUTS(marked, call->in[1], qs_call_input(call, 2)), sampled, err) < 0)
        return -1;
    for (size_t pixel = 0; pixel < out[0] * out[2] * out[3]; pixel++) {
        const struct mark *rows = (struct mark *)sampled->data + pixel * count;
        const struct mark *columns = rows + height;
        const float *from = (const float *)reverse->from[0]->data + pixel * in[1];
        size_t output = pixel / (out[2] * out[3]);
        size_t first_row = (samples ? (size_t)samples[output] : output) * in[2];
        float total = 0; /* sum(a) * sum(b) */

        for (size_t y = 0; y < height; y++)
            total += rows[y].weight;
        for (size_t y = 0; total != 0 && y < height; y++) {
            for (size_t x = 0; rows[y].weight != 0 && x < width; x++) {
                float weight = rows[y].weight / total * columns[x].weight;
                size_t source =
                    (first_row + place_of(rows[y], in[2])) * in[3] + place_of(columns[x], in[3]);

                for (size_t c = 0; weight != 0 && c < in[1]; c++)
                    ((float *)reverse->to[0]->data)[source * in[1] + c] += weight * from[c];
            }
        }
    }
    return 0;
}

/* Each point moves only its own output pixel, so four runs give central differences for all. */
static int by_grid(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    const size_t *dim = call->in[0]->shape.dim;
    const float *from = reverse->from[0]->data;
    g_autoptr(qs_tensor) grid = qs_tensor_new(QS_FLOAT, &call->in[1]->shape, err);
    g_autoptr(qs_tensor) moved = qs_tensor_new(QS_FLOAT, &call->out[0]->shape, err);

    if (!grid || !moved)
        return -1;
    moved->channels_last = true;
    for (size_t run = 0; run < 4; run++) {
        size_t axis = run / 2;                                           /* x, then y */
        float nudge = (run % 2 ? 0.01F : -0.01F) / (float)dim[3 - axis]; /* 1/200 of a pixel */

        qs_tensor_assign(grid, call->in[1]);
        for (size_t i = axis; i < qs_tensor_count(grid); i += 2)
            ((float *)grid->data)[i] += nudge;
        if (qs_rerun(*call, QS_INPUTS(call->in[0], grid), moved, err) < 0)
            return -1;
        for (size_t i = 0, count = qs_tensor_count(moved); i < count; i++) {
            float change = ((float *)moved->data)[i] - ((float *)call->out[0]->data)[i];

            ((float *)reverse->to[1]->data)[i / dim[1] * 2 + axis] += from[i] * change / nudge / 2;
        }
    }
    return 0;
}

int qs_grid_sample_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    constexpr size_t cubic_window = 4;
    bool nearest = g_str_equal(qs_attr_text(reverse->call.node, "mode", "linear"), "nearest");

    qs_zero_gradients(reverse, 0);
    if (reverse->to[1] && !nearest && by_grid(reverse, err) < 0)
        return -1;
    return reverse->to[0] ? by_images(reverse, cubic_window, nullptr, err) : 0;
}

/* As in torchvision, the boxes count as indices: the number of samples jumps with their size. */
int qs_roi_align_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    qs_zero_gradients(reverse, 0);
    return reverse->to[0] ? by_images(reverse, SIZE_MAX, reverse->call.in[2]->data, err) : 0;
}
