#include "io/data/feed.h"

#include "base/memory.h"
#include "base/vector.h"

constexpr size_t LAYOUT_SAMPLES = 64;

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

static bool match_sample(struct qs_feed *feed, const struct qs_shape *stored, bool prefer_moved)
{
    const struct qs_shape *wanted = &feed->wanted;
    struct qs_shape inner = without_axis(stored, 0);
    bool is_batch_of_one = stored->rank > 1 && stored->dim[0] == 1;

    feed->transposed_rows = 0;
    if (prefer_moved && (match_moved(feed, stored, wanted) ||
                         (is_batch_of_one && match_moved(feed, &inner, wanted))))
        return true;
    return take_shape(feed, *stored, wanted) || match_unit_axis(feed, stored, wanted) ||
           match_reshaped(feed, stored, wanted) || match_moved(feed, stored, wanted) ||
           (is_batch_of_one && match_sample(feed, &inner, false));
}

/* A square sample fits both as it is and transposed, so the others decide. */
static bool any_moved(struct qs_feed feed)
{
    for (size_t number = 0; number < MIN(feed.total, LAYOUT_SAMPLES); number++) {
        struct qs_sample row;
        struct qs_error ignored;

        if (qs_array_row(feed.array, number, false, &row, &ignored) == 0 &&
            match_sample(&feed, &row.shape, false) && feed.transposed_rows)
            return true;
    }
    return false;
}

static struct qs_feed feed_for(const struct qs_array *array, const struct qs_port *port)
{
    return (struct qs_feed){
        .array = array,
        .total = qs_array_rows(array),
        .wanted = port->shape.rank < 0 ? port->shape : without_axis(&port->shape, 0),
        .dtype = port->dtype,
    };
}

enum qs_match qs_feed_match(struct qs_feed *feed, const struct qs_array *array,
                            const struct qs_port *port)
{
    struct qs_shape stored = without_axis(&array->shape, 0);
    const struct qs_shape *wanted = &feed->wanted;

    *feed = feed_for(array, port);
    if (array->shape.rank == 0)
        return QS_MATCH_NONE;
    if (match_sample(feed, &stored, array->load_row && any_moved(*feed)))
        return QS_MATCH_ROWS;
    feed->total = 1;
    if (wanted->rank >= 2 && !array->load_row &&
        (take_shape(feed, array->shape, wanted) || match_moved(feed, &array->shape, wanted)))
        return QS_MATCH_WHOLE;
    return QS_MATCH_NONE;
}

bool qs_is_one_sample(const struct qs_array *array, const struct qs_port *port)
{
    struct qs_feed feed = feed_for(array, port);

    /* Where the rank is open anything fits, and several rows are several samples. */
    return !array->load_row && (port->shape.rank >= 0 || feed.total == 1) &&
           match_sample(&feed, &array->shape, false);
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

/* Whether the model has its channels last, and axis 1 is of their number only by chance. */
static bool is_last_fixed(const struct qs_feed *feed, size_t channels)
{
    const struct qs_shape *wanted = &feed->wanted;

    return wanted->rank > 1 && wanted->dim[0] == QS_DYNAMIC &&
           wanted->dim[wanted->rank - 1] == channels;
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
    if (channels == 1)
        feed->channel_axis = 0;
    else if (shape->rank > 1 && shape->dim[1] == channels && !is_last_fixed(feed, channels))
        feed->channel_axis = 1;
    else if (shape->dim[shape->rank - 1] == channels)
        feed->channel_axis = shape->rank - 1;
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
    size_t run = qs_shape_product(&feed->shape, feed->channel_axis + 1, feed->shape.rank);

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

static int convert_row(const struct qs_feed *feed, const struct qs_sample *row, void *to,
                       struct qs_error *err)
{
    const struct qs_element_info *element = &qs_elements[row->element];
    size_t count = qs_shape_count(&feed->shape);
    size_t rows = feed->transposed_rows;
    g_autofree char *moved = rows ? qs_alloc(count, element->size, err) : nullptr;
    const char *stored = rows ? moved : row->data;

    if (!stored)
        return -1;
    if (rows)
        qs_strided_copy(moved, (ptrdiff_t[]){(ptrdiff_t)rows, 1}, row->data,
                        (ptrdiff_t[]){1, (ptrdiff_t)(count / rows)},
                        &(struct qs_shape){2, {count / rows, rows}}, element->size);
    if (feed->dtype != QS_FLOAT && element->kind == 'f' && !all_whole(row->element, stored, count))
        return qs_error_set(err, "it holds a value that is not a whole number, as the model needs");
    qs_element_convert(row->element, stored, feed->dtype, to, count);
    if (feed->scaled && feed->shape.dim[feed->channel_axis] != feed->channels)
        return qs_error_set(err, "its shape %s does not have the %zu channels of the mean or std",
                            qs_shape_text(&feed->shape).text, feed->channels);
    if (feed->scaled)
        apply_scaling(feed, to, count);
    if (feed->dtype == QS_FLOAT && !all_finite(to, count))
        return qs_error_set(err, "it holds a value that is not finite (NaN or infinity)");
    return 0;
}

static int name_sample(const struct qs_feed *feed, size_t number, struct qs_error *err)
{
    if (feed->array->row_names)
        qs_error_prefix(err, "%s", feed->array->row_names[number]);
    return qs_error_prefix(err, "'%s', sample %zu", feed->array->name, number);
}

static int read_whole(const struct qs_array *array, struct qs_sample *row, struct qs_error *err)
{
    *row = (struct qs_sample){.element = array->element, .shape = array->shape};
    row->data = qs_alloc(1, qs_sample_bytes(row), err);
    return row->data ? qs_array_read(array, 0, qs_array_rows(array), row->data, err) : -1;
}

int qs_feed_row(const struct qs_feed *feed, size_t number, bool with_data, struct qs_sample *row,
                struct qs_error *err)
{
    const struct qs_array *array = feed->array;

    if ((feed->total == qs_array_rows(array) ? qs_array_row(array, number, with_data, row, err)
                                             : read_whole(array, row, err)) < 0)
        return qs_error_prefix(err, "'%s', sample %zu", array->name, number);
    return 0;
}

/* Makes a copy of the feed fit a sample that has its own shape. */
static int fit_row(struct qs_feed *feed, size_t number, const struct qs_sample *row,
                   struct qs_error *err)
{
    int rank = feed->shape.rank;

    if (!match_sample(feed, &row->shape, feed->transposed_rows) || feed->shape.rank != rank)
        qs_error_set(err, "it has the shape %s, but the model takes samples of %s",
                     qs_shape_text(&row->shape).text,
                     feed->wanted.rank < 0 ? "one rank" : qs_shape_text(&feed->wanted).text);
    else if (qs_shape_check(&feed->shape, err) == 0)
        return 0;
    return name_sample(feed, number, err);
}

int qs_feed_shape(const struct qs_feed *feed, size_t number, struct qs_shape *shape,
                  struct qs_error *err)
{
    *shape = feed->shape;
    if (!feed->array->load_row)
        return 0;

    struct qs_feed own = *feed;
    g_auto(qs_sample) row = {};
    if (qs_feed_row(feed, number, false, &row, err) < 0 || fit_row(&own, number, &row, err) < 0)
        return -1;
    *shape = own.shape;
    return 0;
}

int qs_feed_read(const struct qs_feed *feed, size_t number, const struct qs_shape *shape, void *to,
                 struct qs_error *err)
{
    struct qs_feed own = *feed;
    g_auto(qs_sample) row = {};

    if (qs_feed_row(feed, number, true, &row, err) < 0 ||
        (feed->array->load_row && fit_row(&own, number, &row, err) < 0))
        return -1;
    if (!qs_shape_equal(&own.shape, shape))
        qs_error_set(err, "its shape is %s, where %s is needed", qs_shape_text(&own.shape).text,
                     qs_shape_text(shape).text);
    else if (convert_row(&own, &row, to, err) == 0)
        return 0;
    return name_sample(feed, number, err);
}
