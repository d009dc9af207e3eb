/* New samples out of old ones. The float model can answer for any input, so matching it need not
 * stop at the few samples that there are, whose rounding errors it would soon learn by heart. */
#include "base/random.h"
#include "base/vector.h"
#include "train/trainer.h"

#define MOST_COLOURS 4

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

static size_t reflected(ptrdiff_t at, size_t length)
{
    size_t distance = (size_t)ABS(at);

    return distance < length ? distance : 2 * (length - 1) - distance;
}

/* Moves a picture, whose colours come first or last, by shares of its size. */
static void move_picture(float *values, const struct qs_shape *shape, float down, float right)
{
    int axis = shape->dim[1] <= MOST_COLOURS ? 2 : 1;
    size_t height = shape->dim[axis];
    size_t width = shape->dim[axis + 1];
    size_t depth = axis == 1 ? shape->dim[3] : 1;
    size_t lines = qs_shape_count(shape) / width / depth;
    ptrdiff_t rows = lrintf(down * (float)(height - 1));
    ptrdiff_t columns = lrintf(right * (float)(width - 1));
    g_autofree float *old = g_memdup2(values, qs_shape_count(shape) * sizeof *old);

    for (size_t line = 0; line < lines; line++) {
        size_t y = line % height;
        const float *from =
            old + (line - y + reflected((ptrdiff_t)y + rows, height)) * width * depth;

        for (size_t x = 0; x < width; x++)
            for (size_t c = 0; c < depth; c++)
                *values++ = from[reflected((ptrdiff_t)x + columns, width) * depth + c];
    }
}

static bool is_picture(const struct qs_shape *shape)
{
    return shape->rank == 4 && MIN(shape->dim[1], shape->dim[3]) <= MOST_COLOURS;
}

static int read_varied(const struct qs_source *source, size_t first, size_t count,
                       struct qs_tensor *const *inputs, struct qs_error *err)
{
    const struct qs_variation *v = source->context;

    if (v->samples->read(v->samples, first, count, inputs, err) < 0)
        return -1;
    for (size_t row = 0; row < count; row++) {
        uint64_t random = qs_random_stream(v->seed, first + row);
        float lift = v->jitter * swing(&random);
        float contrast = v->jitter * swing(&random);
        float down = v->shift * swing(&random);
        float right = v->shift * swing(&random);

        for (size_t i = 0; i < v->input_count; i++) {
            size_t length = qs_shape_count(&source->shapes[i]);

            if (inputs[i]->dtype != QS_FLOAT || length == 0)
                continue;
            bend((float *)inputs[i]->data + row * length, length, lift, contrast);
            if (is_picture(&source->shapes[i]))
                move_picture((float *)inputs[i]->data + row * length, &source->shapes[i], down,
                             right);
        }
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
