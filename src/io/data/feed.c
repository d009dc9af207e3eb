#include "io/data/feed.h"

#include "base/memory.h"
#include "base/vector.h"

/* Shapes here are those of one sample, without the batch axis. */
static struct qs_shape without_axis(const struct qs_shape *shape, int dropped)
{
    struct qs_shape result = {};

    for (int axis = 0; axis < shape->rank; axis++)
        if (axis != dropped)
            result.dim[result.rank++] = shape->dim[axis];
    return result;
}

static struct qs_shape with_axis(const struct qs_shape *shape, int place, size_t length)
{
    struct qs_shape result = {.rank = shape->rank + 1};

    for (int axis = 0; axis < shape->rank; axis++)
        result.dim[axis + (axis >= place)] = shape->dim[axis];
    result.dim[place] = length;
    return result;
}

static struct qs_shape squeezed(const struct qs_shape *shape)
{
    struct qs_shape result = {};

    for (int axis = 0; axis < shape->rank; axis++)
        if (shape->dim[axis] != 1)
            result.dim[result.rank++] = shape->dim[axis];
    return result;
}

static bool take_shape(struct qs_feed *feed, struct qs_shape shape, const struct qs_shape *wanted)
{
    if (shape.rank >= QS_MAX_RANK || (wanted->rank >= 0 && shape.rank != wanted->rank))
        return false;
    for (int axis = 0; axis < wanted->rank; axis++)
        if (wanted->dim[axis] != QS_DYNAMIC && wanted->dim[axis] != shape.dim[axis])
            return false;
    feed->shape = with_axis(&shape, 0, 1);
    return true;
}

/* An axis of length 1 too many or too few, at either end. */
static bool match_unit_axis(struct qs_feed *feed, const struct qs_shape *stored,
                            const struct qs_shape *wanted)
{
    int last = stored->rank - 1;

    if (stored->rank == wanted->rank + 1)
        return (stored->dim[0] == 1 && take_shape(feed, without_axis(stored, 0), wanted)) ||
               (stored->dim[last] == 1 && take_shape(feed, without_axis(stored, last), wanted));
    if (stored->rank != wanted->rank - 1)
        return false;
    return (wanted->dim[0] == 1 && take_shape(feed, with_axis(stored, 0, 1), wanted)) ||
           (wanted->dim[last + 1] == 1 && take_shape(feed, with_axis(stored, last + 1, 1), wanted));
}

/* Axes of length 1 anywhere, or one side flat where no order of channels is in doubt. */
static bool match_reshaped(struct qs_feed *feed, const struct qs_shape *stored,
                           const struct qs_shape *wanted)
{
    struct qs_shape from = squeezed(stored);
    struct qs_shape to = squeezed(wanted);
    bool flattened = (stored->rank == 1 || wanted->rank == 1) && from.rank + to.rank == 3;

    return qs_shape_count(&from) == qs_shape_count(&to) &&
           (flattened || qs_shape_equal(&from, &to)) && take_shape(feed, *wanted, wanted);
}

/* Channels at the other end; the model must fix their number. */
static bool match_moved(struct qs_feed *feed, const struct qs_shape *stored,
                        const struct qs_shape *wanted)
{
    int last = stored->rank - 1;

    if (stored->rank != wanted->rank || last < 1)
        return false;
    struct qs_shape rest = without_axis(stored, last);
    feed->transposed_rows = qs_shape_count(&rest);
    if (wanted->dim[0] != QS_DYNAMIC &&
        take_shape(feed, with_axis(&rest, 0, stored->dim[last]), wanted))
        return true;
    rest = without_axis(stored, 0);
    feed->transposed_rows = stored->dim[0];
    if (wanted->dim[last] != QS_DYNAMIC &&
        take_shape(feed, with_axis(&rest, last, stored->dim[0]), wanted))
        return true;
    feed->transposed_rows = 0;
    return false;
}

enum qs_match qs_feed_match(struct qs_feed *feed, const struct qs_array *array,
                            const struct qs_port *port)
{
    struct qs_shape wanted = port->shape.rank < 0 ? port->shape : without_axis(&port->shape, 0);
    struct qs_shape stored = without_axis(&array->shape, 0);

    *feed = (struct qs_feed){.array = array, .total = qs_array_rows(array), .dtype = port->dtype};
    if (array->shape.rank == 0)
        return QS_MATCH_NONE;
    if (take_shape(feed, stored, &wanted) || match_unit_axis(feed, &stored, &wanted) ||
        match_reshaped(feed, &stored, &wanted) || match_moved(feed, &stored, &wanted))
        return QS_MATCH_ROWS;
    feed->total = 1;
    if (wanted.rank >= 2 &&
        (take_shape(feed, array->shape, &wanted) || match_moved(feed, &array->shape, &wanted)))
        return QS_MATCH_WHOLE;
    return QS_MATCH_NONE;
}

bool qs_options_scale(const struct qs_data_options *options)
{
    return (options->scale != 0 && options->scale != 1) || options->mean.count ||
           options->std.count;
}

static float channel_value(const struct qs_channel_values *values, size_t channel, float fallback)
{
    return values->count ? (float)values->value[channel % values->count] : fallback;
}

int qs_feed_set_scaling(struct qs_feed *feed, const struct qs_data_options *options,
                        struct qs_error *err)
{
    const struct qs_shape *shape = &feed->shape;
    size_t channels = MAX(MAX(options->mean.count, options->std.count), 1);
    size_t fewer = MIN(options->mean.count, options->std.count);

    feed->scaled = feed->dtype == QS_FLOAT && qs_options_scale(options);
    if (!feed->scaled)
        return 0;
    if (channels > QS_MAX_CHANNEL_VALUES || (fewer > 1 && fewer != channels))
        return qs_error_set(err, "the mean has %zu values, but the std has %zu",
                            options->mean.count, options->std.count);
    if (channels == 1 || (shape->rank > 1 && shape->dim[1] == channels))
        feed->run = qs_shape_count(shape) / channels;
    else if (shape->dim[shape->rank - 1] == channels)
        feed->run = 1;
    else
        return qs_error_set(
            err,
            "the mean or std has %zu values, but samples of shape %s do not have so "
            "many channels",
            channels, qs_shape_text(shape).text);
    feed->channels = channels;
    feed->scale = options->scale != 0 ? (float)options->scale : 1;
    for (size_t channel = 0; channel < channels; channel++) {
        feed->mean[channel] = channel_value(&options->mean, channel, 0);
        feed->std[channel] = channel_value(&options->std, channel, 1);
        if (feed->std[channel] == 0)
            return qs_error_set(err, "the std must not be 0");
    }
    return 0;
}

QS_VECTORIZED static void apply_scaling(const struct qs_feed *feed, float *sample, size_t count)
{
    size_t run = feed->run;

    for (float *at = sample; at < sample + count;) {
        for (size_t channel = 0; channel < feed->channels; channel++, at += run) {
            float scale = feed->scale;
            float mean = feed->mean[channel];
            float std = feed->std[channel];

            for (size_t i = 0; i < run; i++)
                at[i] = (at[i] * scale - mean) / std;
        }
    }
}

QS_VECTORIZED static bool all_finite(const float *values, size_t count)
{
    uint32_t largest = 0;

    for (size_t i = 0; i < count; i++)
        largest = MAX(largest, qs_float_bits(values[i]) & 0x7fffffffU);
    return largest < qs_float_bits(INFINITY);
}

/* For floats that feed an integer input. */
static bool all_whole(enum qs_element element, const char *stored, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float value;

        qs_element_convert(element, stored + i * qs_elements[element].size, QS_FLOAT, &value, 1);
        if (!isfinite(value) || value != truncf(value))
            return false;
    }
    return true;
}

/* `stored` has room for two samples. */
static int read_sample(const struct qs_feed *feed, size_t number, char *stored, void *to,
                       struct qs_error *err)
{
    const struct qs_array *array = feed->array;
    const struct qs_element_info *element = &qs_elements[array->element];
    size_t count = qs_shape_count(&feed->shape);
    size_t rows = feed->transposed_rows;

    if (qs_array_read(array, number, qs_array_rows(array) / feed->total, stored, err) < 0)
        return -1;
    if (rows) {
        char *moved = stored + count * element->size;

        qs_strided_copy(moved, (ptrdiff_t[]){(ptrdiff_t)rows, 1}, stored,
                        (ptrdiff_t[]){1, (ptrdiff_t)(count / rows)},
                        &(struct qs_shape){2, {count / rows, rows}}, element->size);
        stored = moved;
    }
    if (feed->dtype != QS_FLOAT && element->kind == 'f' &&
        !all_whole(array->element, stored, count))
        return qs_error_set(err, "it holds a value that is not a whole number, as the model needs");
    qs_element_convert(array->element, stored, feed->dtype, to, count);
    if (feed->scaled)
        apply_scaling(feed, to, count);
    if (feed->dtype == QS_FLOAT && !all_finite(to, count))
        return qs_error_set(err, "it holds a value that is not finite (NaN or infinity)");
    return 0;
}

int qs_feed_read(const struct qs_feed *feed, size_t chosen, size_t first, size_t count, void *to,
                 struct qs_error *err)
{
    size_t elements = qs_shape_count(&feed->shape);
    size_t bytes = elements * qs_dtype_size(feed->dtype);
    g_autofree char *stored = qs_alloc(2 * elements, qs_elements[feed->array->element].size, err);

    if (!stored)
        return -1;
    for (size_t i = 0; i < count; i++) {
        size_t number = qs_spread(first + i, chosen, feed->total);

        if (read_sample(feed, number, stored, (char *)to + i * bytes, err) < 0)
            return qs_error_prefix(err, "'%s', sample %zu", feed->array->name, number);
    }
    return 0;
}
