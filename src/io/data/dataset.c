#include "quantscope/dataset.h"

#include "base/memory.h"
#include "io/data/feed.h"

struct qs_dataset_private {
    struct qs_collection *collection;
    struct qs_feed *feeds; /* one for each input */
    size_t feed_count;
    struct qs_shape *shapes;
    int64_t *labels;
    size_t *numbers;
};

static int read_samples(const struct qs_source *source, size_t first, size_t count,
                        struct qs_tensor *const *inputs, struct qs_error *err)
{
    const struct qs_dataset_private *state = source->context;
    int result = qs_collection_check(state->collection, err);

    for (size_t i = 0; result == 0 && i < state->feed_count; i++)
        result = qs_feed_read(&state->feeds[i], source->count, first, count, inputs[i]->data, err);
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

static int prepare_feed(struct qs_dataset_private *state, size_t input,
                        const struct qs_data_options *options, struct qs_error *err)
{
    struct qs_feed *feed = &state->feeds[input];
    const struct qs_feed *first = &state->feeds[0];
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
    if (qs_shape_check(&feed->shape, err) < 0 || qs_feed_set_scaling(feed, options, err) < 0)
        return qs_error_prefix(err, "'%s'", array->name);
    if (feed->transposed_rows)
        qs_collection_note(state->collection, "the channels of '%s' %s are moved to give %s",
                           array->name, qs_shape_text(&array->shape).text,
                           qs_shape_text(&feed->shape).text);
    state->shapes[input] = feed->shape;
    return 0;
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
            state->numbers[i] = qs_spread(i, count, total);
    }
    dataset->total = total;
    dataset->source = (struct qs_source){.count = count,
                                         .input_count = state->feed_count,
                                         .shapes = state->shapes,
                                         .numbers = state->numbers,
                                         .read = read_samples,
                                         .context = state};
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
        if (prepare_feed(state, input, options, err) < 0)
            return -1;
    if (choose_samples(dataset, options->samples, err) < 0)
        return -1;
    search.chosen = dataset->source.count;
    if (qs_labels_read(state->collection, &search, &state->labels, err) < 0)
        return -1;
    dataset->source.labels = state->labels;
    return 0;
}

static void describe(struct qs_dataset *dataset, const struct qs_data_options *options)
{
    struct qs_collection *collection = dataset->private_state->collection;

    if (!collection->is_folder && (options->resize.height || options->crop.height))
        qs_collection_note(collection, "--resize and --crop apply only to folders of images");
    dataset->file = g_canonicalize_filename(collection->file, nullptr);
    dataset->path = g_strjoin(":", dataset->file, collection->choice, nullptr);
    g_strlcpy(dataset->hash, collection->hash, sizeof dataset->hash);
    dataset->notes = g_new0(char *, collection->notes->len + 1);
    for (size_t i = 0; i < collection->notes->len; i++)
        dataset->notes[i] = g_strdup(collection->notes->pdata[i]);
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
        qs_collection_hash(collection, err) < 0) {
        qs_error_prefix(err, "%s", collection->file);
        return nullptr;
    }
    describe(dataset, options);
    return g_steal_pointer(&dataset);
}

void qs_dataset_free(struct qs_dataset *dataset)
{
    if (!dataset)
        return;
    qs_collection_free(dataset->private_state->collection);
    g_free(dataset->private_state->feeds);
    g_free(dataset->private_state->shapes);
    g_free(dataset->private_state->labels);
    g_free(dataset->private_state->numbers);
    g_free(dataset->private_state);
    g_strfreev(dataset->notes);
    g_free(dataset->path);
    g_free(dataset->file);
    g_free(dataset);
}
