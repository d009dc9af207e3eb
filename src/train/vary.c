/* New samples out of old ones. The float model can answer for any input, so distillation need not
 * stop at the few samples that there are, whose rounding errors it would soon learn by heart. */
#include "base/random.h"
#include "base/vector.h"
#include "train/trainer.h"

constexpr int MOST_COLOURS = 4;

/* One colour of a picture. */
struct plane {
    float *values;
    size_t height, width, stride;
};

/* In [-1, 1). */
static float swing(uint64_t *random)
{
    return (float)(2 * qs_random_uniform(random) - 1);
}

/* Bends the scale of values, as a tone curve does. The extremes and zero keep their places and
 * whole numbers stay whole, so masks, padding and backgrounds are left as they are. */
QS_VECTORIZED static void bend(float *values, size_t count, float lift, float contrast)
{
    float low = values[0];
    float high = values[0];
    int whole = 1;

#pragma omp simd reduction(min : low) reduction(max : high) reduction(& : whole)
    for (size_t i = 0; i < count; i++) {
        low = values[i] < low ? values[i] : low;
        high = values[i] > high ? values[i] : high;
        whole &= values[i] == nearbyintf(values[i]);
    }
    if (!isnormal(high - low))
        return;
    for (size_t i = 0; i < count; i++) {
        float place = (values[i] - low) / (high - low);
        float move = 4 * (values[i] - low) * (1 - place) * (lift + contrast * (2 * place - 1));

        values[i] += values[i] == 0 ? 0 : whole ? nearbyintf(move) : move;
    }
}

static size_t reflected(size_t at, ptrdiff_t move, size_t length)
{
    size_t distance = (size_t)ABS((ptrdiff_t)at + move);

    return distance < length ? distance : 2 * (length - 1) - distance;
}

/* The moves are shares of the plane's size. */
struct change {
    float lift, contrast, down, right;
};

static void change_plane(struct plane plane, struct change change)
{
    size_t count = plane.height * plane.width;
    ptrdiff_t rows = lrintf(change.down * (float)(plane.height - 1));
    ptrdiff_t columns = lrintf(change.right * (float)(plane.width - 1));
    g_autofree float *bent = g_new(float, count);

    for (size_t i = 0; i < count; i++)
        bent[i] = plane.values[i * plane.stride];
    bend(bent, count, change.lift, change.contrast);
    for (size_t y = 0; y < plane.height; y++) {
        const float *line = bent + reflected(y, rows, plane.height) * plane.width;

        for (size_t x = 0; x < plane.width; x++)
            plane.values[(y * plane.width + x) * plane.stride] =
                line[reflected(x, columns, plane.width)];
    }
}

/* All inputs of a sample get the same `random`, so pictures that belong together stay aligned. */
static void vary(const struct qs_variation *v, float *values, const struct qs_shape *shape,
                 uint64_t random)
{
    const size_t *dim = shape->dim;
    struct change change;

    change.lift = v->jitter * swing(&random);
    change.contrast = v->jitter * swing(&random);
    if (shape->rank != 4 || MIN(dim[1], dim[3]) > MOST_COLOURS) {
        bend(values, qs_shape_count(shape), change.lift, change.contrast);
        return;
    }
    change.down = v->shift * swing(&random);
    change.right = v->shift * swing(&random);
    for (size_t colour = 0; colour < MIN(dim[1], dim[3]); colour++) {
        struct change tinted = change;

        tinted.lift += v->jitter * swing(&random);
        change_plane(dim[1] <= dim[3]
                         ? (struct plane){values + colour * dim[2] * dim[3], dim[2], dim[3], 1}
                         : (struct plane){values + colour, dim[1], dim[2], dim[3]},
                     tinted);
    }
}

static int read_varied(const struct qs_source *source, size_t first, size_t count,
                       struct qs_tensor *const *inputs, struct qs_error *err)
{
    const struct qs_variation *v = source->context;

    if (v->samples->read(v->samples, first, count, inputs, err) < 0)
        return -1;
    for (size_t i = 0; i < source->input_count; i++) {
        const struct qs_shape *shape = &qs_source_shapes(source, first)[i];
        size_t length = qs_shape_count(shape);

        for (size_t row = 0; qs_input_is_signal(v->model, i) && length > 0 && row < count; row++)
            vary(v, (float *)inputs[i]->data + row * length, shape,
                 qs_random_stream(v->seed, first + row));
    }
    return 0;
}

const struct qs_source *qs_variation_source(struct qs_variation *variation)
{
    variation->source = *variation->samples;
    variation->source.read = read_varied;
    variation->source.context = variation;
    return &variation->source;
}
