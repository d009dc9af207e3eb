#include "quantscope/dataset.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "base/memory.h"
#include "io/data/feed.h"
#include "io/data/folder.h"

struct qs_dataset_private {
    struct qs_collection *collection;
    struct qs_feed *feeds; /* one for each input */
    size_t feed_count;
    struct qs_shape *shapes, *own_shapes;
    int64_t *labels;
    size_t *numbers;
};

static size_t number_of(const struct qs_source *source, size_t sample)
{
    return source->numbers ? source->numbers[sample] : sample;
}

static int read_input(const struct qs_source *source, size_t input, size_t first, size_t count,
                      struct qs_tensor *tensor, struct qs_error *err)
{
    const struct qs_dataset_private *state = source->context;
    const struct qs_shape *shape = state->own_shapes
                                       ? &state->own_shapes[first * state->feed_count + input]
                                       : &state->shapes[input];
    size_t elements = qs_shape_count(shape);

    if (state->own_shapes && qs_shape_product(&tensor->shape, 1, tensor->shape.rank) != elements)
        return qs_error_set(err, "this needs samples of one shape, but sample %zu has %s",
                            number_of(source, first), qs_shape_text(shape).text);
    for (size_t i = 0; i < count; i++)
        if (qs_feed_read(&state->feeds[input], number_of(source, first + i), shape,
                         (char *)tensor->data + i * elements * qs_dtype_size(tensor->dtype),
                         err) < 0)
            return -1;
    return 0;
}

static int read_samples(const struct qs_source *source, size_t first, size_t count,
                        struct qs_tensor *const *inputs, struct qs_error *err)
{
    const struct qs_dataset_private *state = source->context;
    int result = qs_collection_check(state->collection, err);

    for (size_t i = 0; result == 0 && i < state->feed_count; i++)
        result = read_input(source, i, first, count, inputs[i], err);
    return result < 0 ? qs_error_prefix(err, "%s", state->collection->file) : 0;
}

static bool is_channel_count(size_t length)
{
    return length == 1 || length == 3 || length == 4;
}

static size_t fixed_length(size_t length)
{
    return length == QS_DYNAMIC ? 0 : length;
}

static struct qs_image_request images_for(const struct qs_graph *model,
                                          const struct qs_data_options *options)
{
    struct qs_image_request request = {.resize = options->resize, .crop = options->crop};
    const struct qs_shape *shape = model->input_count ? &model->inputs[0].shape : nullptr;
    int height_axis = 1;

    request.classes = qs_model_classes(model);
    request.channels = shape && shape->rank >= 0 && shape->rank < 4 ? 1 : 3;
    if (shape && shape->rank == 4) {
        request.channels_last = !is_channel_count(shape->dim[1]) && is_channel_count(shape->dim[3]);
        height_axis = request.channels_last ? 1 : 2;
        if (is_channel_count(shape->dim[request.channels_last ? 3 : 1]))
            request.channels = shape->dim[request.channels_last ? 3 : 1];
    }
    if (shape && (shape->rank == 3 || shape->rank == 4))
        request.fixed = (struct qs_image_size){fixed_length(shape->dim[height_axis]),
                                               fixed_length(shape->dim[height_axis + 1])};
    return request;
}

static int check_feed(const struct qs_feed *feed, const struct qs_feed *first, struct qs_error *err)
{
    const struct qs_array *array = feed->array;

    if (qs_shape_count(&array->shape) == 0)
        return qs_error_set(err, "'%s' of shape %s is empty", array->name,
                            qs_shape_text(&array->shape).text);
    if (feed->total > QS_MAX_SAMPLES)
        return qs_error_set(err, "'%s' is past the limit of %zu samples", array->name,
                            QS_MAX_SAMPLES);
    if (feed->total != first->total)
        return qs_error_set(err, "'%s' has %zu samples, but '%s' has %zu", first->array->name,
                            first->total, array->name, feed->total);
    return qs_shape_check(&feed->shape, err) < 0 ? qs_error_prefix(err, "'%s'", array->name) : 0;
}

static int choose_samples(struct qs_dataset *dataset, size_t limit, struct qs_error *err)
{
    struct qs_dataset_private *state = dataset->private_state;
    size_t total = state->feeds[0].total;
    size_t count = limit ? MIN(limit, total) : total;

    if (count < total) {
        state->numbers = qs_alloc(count, sizeof *state->numbers, err);
        if (!state->numbers)
            return -1;
        for (size_t i = 0; i < count; i++)
            state->numbers[i] = qs_chosen_sample(i, count, total);
    }
    dataset->total = total;
    dataset->source = (struct qs_source){.count = count,
                                         .input_count = state->feed_count,
                                         .shapes = state->shapes,
                                         .numbers = state->numbers,
                                         .names = state->feeds[0].array->row_names,
                                         .read = read_samples,
                                         .context = state};
    return 0;
}

/* Gives each sample the shapes that all have had so far. */
static int start_own_shapes(struct qs_dataset_private *state, size_t count, struct qs_error *err)
{
    state->own_shapes = qs_alloc(count, state->feed_count * sizeof *state->own_shapes, err);
    if (!state->own_shapes)
        return -1;
    for (size_t i = 0; i < count * state->feed_count; i++)
        state->own_shapes[i] = state->shapes[i % state->feed_count];
    return 0;
}

static int find_shapes(struct qs_dataset *dataset, struct qs_error *err)
{
    struct qs_dataset_private *state = dataset->private_state;

    for (size_t sample = 0; sample < dataset->source.count; sample++) {
        for (size_t input = 0; input < state->feed_count; input++) {
            struct qs_shape shape;

            if (qs_feed_shape(&state->feeds[input], number_of(&dataset->source, sample), &shape,
                              err) < 0)
                return -1;
            if (sample == 0)
                state->shapes[input] = shape;
            if (!state->own_shapes && !qs_shape_equal(&shape, &state->shapes[input]) &&
                start_own_shapes(state, dataset->source.count, err) < 0)
                return -1;
            if (state->own_shapes)
                state->own_shapes[sample * state->feed_count + input] = shape;
        }
    }
    dataset->source.own_shapes = state->own_shapes;
    return 0;
}

static int set_scaling(struct qs_dataset_private *state, const struct qs_graph *model,
                       const struct qs_data_options *options, struct qs_error *err)
{
    for (size_t input = 0; input < model->input_count && qs_options_scale(options); input++) {
        struct qs_feed *feed = &state->feeds[input];

        if (qs_input_is_signal(model, input)) {
            if (qs_feed_set_scaling(feed, options, err) < 0)
                return qs_error_prefix(err, "'%s'", feed->array->name);
        } else if (feed->dtype == QS_FLOAT) {
            qs_collection_note(state->collection,
                               "--scale, --mean and --std do not apply to the input '%s'",
                               model->values[model->inputs[input].value].name);
        }
    }
    return 0;
}

static int connect_model(struct qs_dataset *dataset, const struct qs_graph *model,
                         const struct qs_data_options *options, struct qs_error *err)
{
    struct qs_dataset_private *state = dataset->private_state;
    struct qs_label_search search = {.classes = qs_model_classes(model)};

    search.feed_count = state->feed_count = model->input_count;
    search.feeds = state->feeds = g_new0(struct qs_feed, model->input_count);
    state->shapes = g_new0(struct qs_shape, model->input_count);
    if (qs_feeds_choose(state->collection, model, state->feeds, &search.named, err) < 0)
        return -1;
    for (size_t input = 0; input < model->input_count; input++)
        if (check_feed(&state->feeds[input], &state->feeds[0], err) < 0)
            return -1;
    if (choose_samples(dataset, options->samples, err) < 0 || find_shapes(dataset, err) < 0 ||
        set_scaling(state, model, options, err) < 0)
        return -1;
    search.chosen = dataset->source.count;
    int mask = qs_find_padding_mask(model, state->feeds, search.chosen, err);
    if (mask < 0 || qs_labels_read(state->collection, &search, &state->labels, err) < 0)
        return -1;
    dataset->source.mask = (size_t)mask;
    dataset->source.labels = state->labels;
    return 0;
}

/* As stored, so that preprocessing plays no part and no image is decoded. */
static int hash_sample(const struct qs_dataset_private *state, size_t number, uint64_t *hash,
                       struct qs_error *err)
{
    const struct qs_folder *folder = state->collection->folder;

    if (folder && qs_folder_hash(folder, number, hash, err) < 0)
        return qs_error_prefix(err, "%s", (char *)folder->files->pdata[number]);
    for (size_t input = 0; input < state->feed_count; input++) {
        const struct qs_feed *feed = &state->feeds[input];
        g_auto(qs_sample) row = {};

        if (folder) {
            *hash = XXH3_64bits_withSeed(feed->array->name, strlen(feed->array->name), *hash);
            continue;
        }
        if (qs_feed_row(feed, number, true, &row, err) < 0)
            return -1;
        *hash = XXH3_64bits_withSeed(row.shape.dim, (size_t)row.shape.rank * sizeof(size_t),
                                     *hash + row.element);
        *hash = XXH3_64bits_withSeed(row.data, qs_sample_bytes(&row), *hash);
    }
    return 0;
}

static int hash_data(struct qs_dataset *dataset, struct qs_error *err)
{
    struct qs_source *source = &dataset->source;
    struct qs_dataset_private *state = dataset->private_state;
    uint64_t *digests = g_new0(uint64_t, source->count);
    uint64_t hash =
        XXH3_64bits(source->labels, source->labels ? source->count * sizeof *source->labels : 0);

    source->digests = digests;
    for (size_t i = 0; i < source->count; i++)
        if (hash_sample(state, number_of(source, i), &digests[i], err) < 0)
            return -1;
    hash = XXH3_64bits_withSeed(digests, source->count * sizeof *digests, hash);
    if (qs_collection_hash(state->collection, err) < 0)
        return -1;
    g_snprintf(dataset->hash, sizeof dataset->hash, "%016" PRIx64, hash);
    g_snprintf(dataset->file_hash, sizeof dataset->file_hash, "%016" PRIx64,
               state->collection->file_hash);
    return 0;
}

static void describe(struct qs_dataset *dataset, const struct qs_data_options *options)
{
    struct qs_dataset_private *state = dataset->private_state;
    struct qs_collection *collection = state->collection;

    for (const struct qs_feed *feed = state->feeds; feed < state->feeds + state->feed_count; feed++)
        if (feed->transposed_rows)
            qs_collection_note(collection, "the channels of '%s' %s are moved to give %s",
                               feed->array->name, qs_shape_text(&feed->array->shape).text,
                               qs_shape_text(&feed->shape).text);
    if (!qs_collection_holds_images(collection) && (options->resize.height || options->crop.height))
        qs_collection_note(collection, "--resize and --crop apply only to folders of images");
    dataset->file = g_canonicalize_filename(collection->file, nullptr);
    dataset->path = g_strjoin(":", dataset->file, collection->choice, nullptr);
    dataset->notes = qs_collection_take_notes(collection);
}

struct qs_dataset *qs_dataset_open(const char *path, const struct qs_graph *model,
                                   const struct qs_data_options *options, struct qs_error *err)
{
    struct qs_image_request images = images_for(model, options);
    g_autoptr(qs_dataset) dataset = g_new0(struct qs_dataset, 1);
    struct qs_collection *collection = qs_collection_open(path, &images, err);

    dataset->private_state = g_new0(struct qs_dataset_private, 1);
    dataset->private_state->collection = collection;
    if (!collection)
        return nullptr;
    if (connect_model(dataset, model, options, err) < 0 ||
        (!options->unhashed && hash_data(dataset, err) < 0)) {
        qs_error_prefix(err, "%s", collection->file);
        return nullptr;
    }
    describe(dataset, options);
    return g_steal_pointer(&dataset);
}

bool qs_dataset_has_hash(const struct qs_dataset *dataset, const char *recorded)
{
    return g_strcmp0(recorded, dataset->hash) == 0 || g_strcmp0(recorded, dataset->file_hash) == 0;
}

void qs_dataset_free(struct qs_dataset *dataset)
{
    if (!dataset)
        return;
    qs_collection_free(dataset->private_state->collection);
    g_free(dataset->private_state->feeds);
    g_free(dataset->private_state->shapes);
    g_free(dataset->private_state->own_shapes);
    g_free(dataset->private_state->labels);
    g_free(dataset->private_state->numbers);
    g_free(dataset->private_state);
    g_free((void *)dataset->source.digests);
    g_strfreev(dataset->notes);
    g_free(dataset->path);
    g_free(dataset->file);
    g_free(dataset);
}
