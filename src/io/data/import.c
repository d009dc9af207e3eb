/* Arrays and images, copied to HDF5. */
#include <string.h>

#include "base/memory.h"
#include "io/data/feed.h"
#include "io/hdf5/writer.h"

constexpr size_t BATCH_BYTES = (size_t)4 << 20;

struct import {
    const struct qs_collection *collection;
    const struct qs_data_options *options;
    const struct qs_job *job;
    struct qs_h5_writer *writer;
};

static int check_row(const struct qs_feed *feed, size_t number, const struct qs_sample *row,
                     struct qs_error *err)
{
    const struct qs_array *array = feed->array;
    struct qs_sample first;

    if (row->element == array->element && row->shape.rank == array->shape.rank - 1 &&
        memcmp(row->shape.dim, array->shape.dim + 1, (size_t)row->shape.rank * sizeof(size_t)) == 0)
        return 0;
    if (qs_feed_row(feed, 0, false, &first, err) < 0)
        return -1;
    return qs_error_set(err,
                        "%s is %s %s, but %s is %s %s, and one array cannot hold both; use the "
                        "folder as it is, or give images one size with --resize and --crop",
                        array->row_names[number], qs_elements[row->element].name,
                        qs_shape_text(&row->shape).text, array->row_names[0],
                        qs_elements[first.element].name, qs_shape_text(&first.shape).text);
}

/* Scaled rows come through the feed, as floats. */
static int read_row(const struct qs_feed *feed, size_t number, void *to, struct qs_error *err)
{
    g_auto(qs_sample) row = {};

    if (qs_feed_row(feed, number, !feed->scaled, &row, err) < 0 ||
        (feed->array->load_row && check_row(feed, number, &row, err) < 0))
        return -1;
    if (feed->scaled)
        return qs_feed_read(feed, number, &feed->shape, to, err);
    memcpy(to, row.data, qs_sample_bytes(&row));
    return 0;
}

static int read_rows(const struct qs_feed *feed, size_t chosen, size_t first, size_t count,
                     char *to, size_t row_bytes, struct qs_error *err)
{
    const struct qs_array *array = feed->array;

    if (chosen == feed->total && !feed->scaled && !array->load_row)
        return qs_array_read(array, first, count, to, err) < 0
                   ? qs_error_prefix(err, "'%s'", array->name)
                   : 0;
    for (size_t i = 0; i < count; i++)
        if (read_row(feed, qs_chosen_sample(first + i, chosen, feed->total), to + i * row_bytes,
                     err) < 0)
            return -1;
    return 0;
}

static int prepare_feed(const struct import *import, const struct qs_array *array,
                        struct qs_feed *feed, struct qs_error *err)
{
    *feed = (struct qs_feed){
        .array = array, .total = qs_array_rows(array), .wanted.rank = -1, .shape = array->shape};
    feed->shape.dim[0] = 1;
    if (feed->total > QS_MAX_SAMPLES)
        return qs_error_set(err, "it is past the limit of %zu samples", QS_MAX_SAMPLES);
    if (qs_shape_check(&feed->shape, err) < 0)
        return -1;
    if (array->shape.rank < 2 || qs_is_label_name(array->name) || !qs_shape_count(&array->shape) ||
        (import->collection->arrays->len > 1 && qs_is_side_input(array->name)))
        return 0;
    return qs_feed_set_scaling(feed, import->options, err);
}

static int copy_rows(const struct import *import, const struct qs_feed *feed, struct qs_error *err)
{
    const char *name = feed->array->name;
    enum qs_element element = feed->scaled ? QS_F32 : feed->array->element;
    size_t row_bytes = MAX(qs_shape_count(&feed->shape) * qs_elements[element].size, 1);
    size_t limit = import->options->samples;
    size_t chosen = limit ? MIN(limit, feed->total) : feed->total;
    size_t batch = MAX(BATCH_BYTES / row_bytes, 1);
    g_autofree char *rows = qs_alloc(batch, row_bytes, err);
    struct qs_shape shape = feed->shape;
    size_t done = 0;

    if (!rows)
        return -1;
    do {
        shape.dim[0] = MIN(batch, chosen - done);
        if (read_rows(feed, chosen, done, shape.dim[0], rows, row_bytes, err) < 0)
            return qs_error_prefix(err, "%s", import->collection->file);
        (shape.rank ? qs_h5_append : qs_h5_put_array)(import->writer, name, element, &shape, rows);
        done += shape.dim[0];

        struct qs_progress progress = {"importing", (double)done / (double)MAX(chosen, 1),
                                       .layer = QS_NONE};

        if (qs_h5_check(import->writer, err) < 0 ||
            (import->job && qs_job_report(import->job, &progress, err) < 0))
            return -1;
    } while (done < chosen);
    return 0;
}

static int copy_arrays(const struct import *import, struct qs_error *err)
{
    const struct qs_collection *collection = import->collection;
    const char *place = collection->choice ? collection->choice : "";
    size_t copied = 0;

    if (collection->refusals->len && !collection->choice)
        return qs_error_set(err, "%s: %s; name the array or group to import, as FILE:/path",
                            collection->file, (char *)collection->refusals->pdata[0]);
    for (size_t i = 0; i < collection->arrays->len; i++) {
        const struct qs_array *array = collection->arrays->pdata[i];
        struct qs_feed feed;

        if (!qs_array_is_under(array, place))
            continue;
        if (prepare_feed(import, array, &feed, err) < 0)
            return qs_error_prefix(err, "%s: '%s'", collection->file, array->name);
        if (copy_rows(import, &feed, err) < 0)
            return -1;
        copied++;
    }
    if (copied == 0)
        return qs_error_set(err, "%s: there is no array at '/%s'", collection->file,
                            place + (place[0] == '/'));
    return 0;
}

int qs_dataset_import(const char *path, const struct qs_data_options *options, const char *output,
                      const struct qs_job *job, char ***notes, struct qs_error *err)
{
    struct qs_image_request images = {.resize = options->resize, .crop = options->crop};
    g_autoptr(qs_collection) collection = qs_collection_open(path, &images, err);
    g_autoptr(qs_h5_writer) writer = collection ? qs_h5_create(output, err) : nullptr;

    if (!writer || copy_arrays(&(struct import){collection, options, job, writer}, err) < 0)
        return -1;
    *notes = qs_collection_take_notes(collection);
    return qs_h5_finish(writer, err);
}
