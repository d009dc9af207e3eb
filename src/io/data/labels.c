/* Finding the array of labels, and reading classes from it. */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "io/data/feed.h"

constexpr double ONE_HOT_TOLERANCE = 0.02;
constexpr size_t MAX_ONE_HOT = (size_t)1 << 24;

/* The lower-case words of a path, as "test", "y" in "test/Y_0". */
static char **words_of(const char *name)
{
    g_autofree char *lower = g_ascii_strdown(name, -1);

    return g_strsplit_set(lower, "/_-. 0123456789", -1);
}

static size_t shared_words(const char *name, const char *const *others)
{
    g_auto(GStrv) words = words_of(name);
    size_t count = 0;

    for (char **word = words; *word; word++)
        count += **word && g_strv_contains(others, *word);
    return count;
}

static const char *base_name(const char *name)
{
    return strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
}

bool qs_is_label_name(const char *name)
{
    static const char *const words[] = {"label", "labels",  "y",  "ys",    "target", "targets",
                                        "class", "classes", "gt", "truth", nullptr};

    return shared_words(base_name(name), words) > 0;
}

size_t qs_model_classes(const struct qs_graph *model)
{
    const struct qs_shape *shape = model->output_count ? &model->outputs[0].shape : nullptr;

    if (!shape || shape->rank != 2 || shape->dim[1] == QS_DYNAMIC)
        return 0;
    /* One score stands for two classes. */
    return MAX(shape->dim[1], 2);
}

static bool is_input(const struct qs_label_search *search, const struct qs_array *array)
{
    for (size_t i = 0; i < search->feed_count; i++)
        if (search->feeds[i].array == array)
            return true;
    return false;
}

static bool same_group(const struct qs_array *a, const struct qs_array *b)
{
    size_t length = (size_t)(base_name(a->name) - a->name);

    return base_name(b->name) == b->name + length && strncmp(a->name, b->name, length) == 0;
}

static bool has_label_shape(const struct qs_label_search *search, const struct qs_array *array)
{
    return array->shape.rank >= 1 && array->shape.rank <= 2 && qs_shape_count(&array->shape) > 0 &&
           array->shape.dim[0] == search->feeds[0].total &&
           qs_shape_product(&array->shape, 1, array->shape.rank) <= MAX_ONE_HOT;
}

/* 0 if it cannot be the labels. A fitting name counts most, then nearness to the samples' name. */
static size_t merit(const struct qs_label_search *search, const struct qs_array *array)
{
    static const char *const counters[] = {"id",     "ids",     "idx",    "index",   "indices",
                                           "length", "lengths", "weight", "weights", nullptr};
    const struct qs_array *samples = search->feeds[0].array;
    g_auto(GStrv) sample_words = words_of(samples->name);

    if (is_input(search, array) || !has_label_shape(search, array))
        return 0;
    if (qs_is_label_name(array->name))
        return 2 + same_group(array, samples) +
               shared_words(array->name, (const char *const *)sample_words);
    return same_group(array, samples) && !shared_words(array->name, counters) &&
           qs_shape_count(&array->shape) == array->shape.dim[0];
}

/* An array called `labels` beside the samples is meant for them, so it must not pass unnoticed. */
static int check_unfit(struct qs_collection *collection, const struct qs_label_search *search,
                       struct qs_error *err)
{
    const struct qs_feed *feed = &search->feeds[0];

    for (size_t i = 0; i < collection->arrays->len; i++) {
        const struct qs_array *array = collection->arrays->pdata[i];

        if (strcmp(base_name(array->name), "labels") != 0 || !same_group(array, feed->array) ||
            is_input(search, array))
            continue;
        if (array->shape.rank == 1)
            return qs_error_set(err, "'%s' has %zu labels, but '%s' has %zu samples", array->name,
                                array->shape.dim[0], feed->array->name, feed->total);
        qs_collection_note(collection,
                           "'%s' of shape %s is not one class a sample, and is not used",
                           array->name, qs_shape_text(&array->shape).text);
    }
    for (size_t i = 0; i < collection->refusals->len; i++) {
        const char *refusal = collection->refusals->pdata[i];
        g_autofree char *name = g_strndup(refusal + 1, strcspn(refusal + 1, "'"));

        if (qs_is_label_name(name))
            qs_collection_note(collection, "no labels from %s", refusal);
    }
    return 0;
}

static GPtrArray *best_candidates(const struct qs_collection *collection,
                                  const struct qs_label_search *search)
{
    GPtrArray *best = g_ptr_array_new();
    size_t best_merit = 1;

    for (size_t i = 0; i < collection->arrays->len; i++) {
        size_t found = merit(search, collection->arrays->pdata[i]);

        if (found > best_merit)
            g_ptr_array_set_size(best, 0);
        if (found >= best_merit)
            g_ptr_array_add(best, collection->arrays->pdata[i]);
        best_merit = MAX(best_merit, found);
    }
    return best;
}

/* A whole number, or the place of the largest of shares that sum to 1; otherwise -1. */
static int64_t class_of(const float *row, size_t width)
{
    size_t best = 0;
    double sum = 0;

    if (width == 1)
        return row[0] >= 0 && row[0] < (float)INT32_MAX && row[0] == truncf(row[0])
                   ? (int64_t)row[0]
                   : -1;
    for (size_t i = 0; i < width; i++) {
        best = row[i] > row[best] ? i : best;
        sum += row[i] >= 0 ? row[i] : NAN;
    }
    return fabs(sum - 1) < ONE_HOT_TOLERANCE ? (int64_t)best : -1;
}

/* Gives 1, with the reason in `err`, if the array can be read but does not hold classes. */
static int read_classes(const struct qs_array *array, const struct qs_label_search *search,
                        int64_t *labels, struct qs_error *err)
{
    size_t width = qs_shape_product(&array->shape, 1, array->shape.rank);
    g_autofree float *row = qs_alloc(width, sizeof *row, err);

    if (!row)
        return -1;
    for (size_t i = 0; i < search->chosen; i++) {
        size_t number = qs_chosen_sample(i, search->chosen, array->shape.dim[0]);
        g_auto(qs_sample) stored = {};

        if (qs_array_row(array, number, true, &stored, err) < 0)
            return qs_error_prefix(err, "'%s'", array->name);
        labels[i] = -1;
        if (qs_shape_count(&stored.shape) == width) {
            qs_element_convert(stored.element, stored.data, QS_FLOAT, row, width);
            labels[i] = class_of(row, width);
        }
        if (labels[i] < 0) {
            qs_error_set(err, "'%s' holds neither a class number nor one-hot at sample %zu",
                         array->name, number);
            return 1;
        }
        if (search->classes && (size_t)labels[i] >= search->classes) {
            qs_error_set(err, "'%s' has the class %zu at sample %zu, but the model has 0 to %zu",
                         array->name, (size_t)labels[i], number, search->classes - 1);
            return 1;
        }
    }
    return 0;
}

static int take_labels(struct qs_collection *collection, const struct qs_label_search *search,
                       const struct qs_array *array, int64_t **labels, struct qs_error *err)
{
    g_autofree int64_t *classes = qs_alloc(search->chosen, sizeof *classes, err);
    int result = classes ? read_classes(array, search, classes, err) : -1;
    bool named = search->named || qs_is_label_name(array->name);

    if (result < 0 || (result > 0 && search->named))
        return -1;
    if (result > 0 && named)
        qs_collection_note(collection, "no labels: %s", err->message);
    if (result == 0 && !named)
        qs_collection_note(collection, "'%s' is taken as the labels", array->name);
    if (result == 0)
        *labels = g_steal_pointer(&classes);
    return 0;
}

int qs_labels_read(struct qs_collection *collection, const struct qs_label_search *search,
                   int64_t **labels, struct qs_error *err)
{
    if (search->named && !has_label_shape(search, search->named))
        return qs_error_set(err, "'%s' of shape %s is not one label for each of %zu samples",
                            search->named->name, qs_shape_text(&search->named->shape).text,
                            search->feeds[0].total);
    if (search->named)
        return take_labels(collection, search, search->named, labels, err);
    g_autoptr(GPtrArray) best = best_candidates(collection, search);
    if (best->len == 0)
        return check_unfit(collection, search, err);
    if (best->len == 1)
        return take_labels(collection, search, best->pdata[0], labels, err);
    g_autofree char *list = qs_arrays_text(best);
    qs_collection_note(collection,
                       "no labels, as several arrays could be them: %s; choose one, as in "
                       "%s:%s%slabels=/%s",
                       list, collection->file, collection->choice ? collection->choice : "",
                       collection->choice ? "," : "", ((struct qs_array *)best->pdata[0])->name);
    return 0;
}
