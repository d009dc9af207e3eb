/* Which array feeds which input: the one that the user names, else the one of the input's name,
 * else the only one that fits. Several that are one sample each are stacked. */
#include <string.h>

#include "io/data/feed.h"

constexpr int MAX_LISTED = 12;
/* So many arrays without numbers in their names may still be a picture, its mask and so on. */
constexpr int MAX_PARTS = 4;

struct choosing {
    struct qs_collection *collection;
    const struct qs_graph *model;
    struct qs_feed *feeds; /* whose `array` is nullptr until chosen */
    GPtrArray *pool;       /* the arrays still to choose from */
    struct qs_error *err;
};

char *qs_arrays_text(const GPtrArray *arrays)
{
    GString *text = g_string_new(arrays->len ? "" : "no arrays");

    for (size_t i = 0; i < MIN(arrays->len, MAX_LISTED); i++) {
        const struct qs_array *array = arrays->pdata[i];

        g_string_append_printf(text, "%s/%s %s", i ? ", " : "", array->name,
                               qs_shape_text(&array->shape).text);
    }
    if (arrays->len > MAX_LISTED)
        g_string_append_printf(text, " and %u more", arrays->len - MAX_LISTED);
    return g_string_free(text, false);
}

static const char *input_name(const struct choosing *choosing, size_t input)
{
    return choosing->model->values[choosing->model->inputs[input].value].name;
}

/* Ends a message about what is lacking with what there is. */
static int add_contents(const struct choosing *choosing)
{
    const GPtrArray *refusals = choosing->collection->refusals;
    g_autofree char *contents = qs_arrays_text(choosing->collection->arrays);
    g_autoptr(GString) text = g_string_new(choosing->err->message);

    g_string_append_printf(text,
                           choosing->collection->folder
                               ? "; with one sample in each file, the folder has %s"
                               : "; the file has %s",
                           contents);
    for (size_t i = 0; i < MIN(refusals->len, MAX_LISTED); i++)
        g_string_append_printf(text, "; %s", (char *)refusals->pdata[i]);
    return qs_error_set(choosing->err, "%s", text->str);
}

static int assign(const struct choosing *choosing, size_t input, struct qs_array *array)
{
    const struct qs_port *port = &choosing->model->inputs[input];

    if (qs_feed_match(&choosing->feeds[input], array, port) == QS_MATCH_NONE)
        return qs_error_set(choosing->err, "'%s' has the shape %s, but the input '%s' takes %s",
                            array->name, qs_shape_text(&array->shape).text,
                            input_name(choosing, input), qs_shape_text(&port->shape).text);
    g_ptr_array_remove(choosing->pool, array);
    return 0;
}

static int ambiguous(const struct choosing *choosing, size_t input, const GPtrArray *candidates)
{
    g_autofree char *list = qs_arrays_text(candidates);
    const struct qs_array *first = candidates->pdata[0];
    const char *name = input_name(choosing, input);
    bool several = choosing->model->input_count > 1;

    return qs_error_set(
        choosing->err, "several arrays fit the input '%s': %s; choose one, as in %s:%s%s/%s", name,
        list, choosing->collection->file, several ? name : "", several ? "=" : "", first->name);
}

static struct qs_array *find_array(const struct choosing *choosing, const char *path)
{
    const GPtrArray *arrays = choosing->collection->arrays;

    for (size_t i = 0; i < arrays->len; i++)
        if (strcmp(((struct qs_array *)arrays->pdata[i])->name, path + strspn(path, "/")) == 0)
            return arrays->pdata[i];
    qs_error_set(choosing->err, "there is no array '%s'", path);
    return nullptr;
}

static int apply_pair(const struct choosing *choosing, const char *key, const char *path,
                      const struct qs_array **labels)
{
    struct qs_array *array = find_array(choosing, path);

    if (!array)
        return add_contents(choosing);
    for (size_t input = 0; input < choosing->model->input_count; input++)
        if (strcmp(input_name(choosing, input), key) == 0)
            return assign(choosing, input, array);
    if (strcmp(key, "labels") != 0)
        return qs_error_set(choosing->err, "the model has no input '%s' (its first is '%s')", key,
                            input_name(choosing, 0));
    *labels = array;
    g_ptr_array_remove(choosing->pool, array);
    return 0;
}

static int narrow_pool(const struct choosing *choosing, const char *place)
{
    GPtrArray *pool = choosing->pool;
    unsigned kept = 0;

    for (size_t i = 0; i < pool->len; i++)
        if (qs_array_is_under(pool->pdata[i], place))
            pool->pdata[kept++] = pool->pdata[i];
    g_ptr_array_set_size(pool, (int)kept);
    if (kept > 0)
        return 0;
    qs_error_set(choosing->err, "there is no array or group '%s'", place);
    return add_contents(choosing);
}

static int apply_choice(const struct choosing *choosing, const char *choice,
                        const struct qs_array **labels)
{
    g_auto(GStrv) items = nullptr;

    /* A name may itself hold commas and equals signs. */
    if (find_array(choosing, choice))
        return narrow_pool(choosing, choice);
    items = g_strsplit(choice, ",", -1);
    for (char **item = items; *item; item++) {
        char *equals = strchr(*item, '=');

        if (equals)
            *equals = '\0';
        if ((equals ? apply_pair(choosing, *item, equals + 1, labels)
                    : narrow_pool(choosing, *item)) < 0)
            return -1;
    }
    return 0;
}

/* TensorFlow's inputs end in ":0", which nobody writes in a data file. */
static bool has_name(const struct qs_array *array, const char *name)
{
    const char *slash = strrchr(array->name, '/');
    const char *base = slash ? slash + 1 : array->name;

    return strcmp(array->name, name + strspn(name, "/")) == 0 ||
           (g_str_has_prefix(name, base) &&
            (name[strlen(base)] == '\0' || strcmp(name + strlen(base), ":0") == 0));
}

static bool all_one_sample(const GPtrArray *arrays, const struct qs_port *port)
{
    for (size_t i = 0; i < arrays->len; i++)
        if (!qs_is_one_sample(arrays->pdata[i], port))
            return false;
    return true;
}

static const char *base_name(const char *name)
{
    return strrchr(name, '/') ? strrchr(name, '/') + 1 : name;
}

/* Stacks the arrays of one name, from a group for each sample. */
static struct qs_array *stack_groups(const struct choosing *choosing, GPtrArray *members)
{
    const struct qs_array *first = members->pdata[0];
    g_autofree char *name = g_strconcat("*/", base_name(first->name), nullptr);

    return qs_stack_arrays(choosing->collection, choosing->pool, members, name);
}

/* Whether two stacks take each sample from the same group. */
static bool same_groups(const struct qs_array *a, const struct qs_array *b)
{
    if (a->shape.dim[0] != b->shape.dim[0])
        return false;
    for (size_t i = 0; i < a->shape.dim[0]; i++) {
        g_autofree char *first = g_path_get_dirname(a->row_names[i]);
        g_autofree char *second = g_path_get_dirname(b->row_names[i]);

        if (strcmp(first, second) != 0)
            return false;
    }
    return true;
}

static int check_groups(const struct choosing *choosing, const struct qs_array *stack)
{
    for (size_t input = 0; input < choosing->model->input_count; input++) {
        const struct qs_array *other = choosing->feeds[input].array;

        if (other && other->row_names && !same_groups(stack, other))
            return qs_error_set(choosing->err, "not every group has both '%s' and '%s'",
                                base_name(other->name), base_name(stack->name));
    }
    return 0;
}

/* Labels that lie with each sample in its group. */
static int stack_labels(const struct choosing *choosing)
{
    g_autoptr(GPtrArray) labels = g_ptr_array_new();

    for (size_t i = 0; i < choosing->pool->len; i++) {
        struct qs_array *array = choosing->pool->pdata[i];
        const struct qs_array *first = labels->len ? labels->pdata[0] : array;

        if (qs_is_label_name(array->name) && qs_shape_count(&array->shape) == 1 &&
            strcmp(base_name(array->name), base_name(first->name)) == 0)
            g_ptr_array_add(labels, array);
    }
    return labels->len > 1 ? check_groups(choosing, stack_groups(choosing, labels)) : 0;
}

static int choose_by_name(const struct choosing *choosing, size_t input)
{
    g_autoptr(GPtrArray) named = g_ptr_array_new();

    for (size_t i = 0; i < choosing->pool->len; i++)
        if (has_name(choosing->pool->pdata[i], input_name(choosing, input)))
            g_ptr_array_add(named, choosing->pool->pdata[i]);
    if (named->len < 2)
        return named->len ? assign(choosing, input, named->pdata[0]) : 0;
    if (!all_one_sample(named, &choosing->model->inputs[input]))
        return ambiguous(choosing, input, named);
    struct qs_array *stack = stack_groups(choosing, named);
    return check_groups(choosing, stack) < 0 ? -1 : assign(choosing, input, stack);
}

/* 0 if the array does not fit. Labels and lone samples count only when nothing else does. */
static int merit(const struct qs_array *array, const struct qs_port *port)
{
    struct qs_feed feed;
    enum qs_match match = qs_feed_match(&feed, array, port);

    if (match == QS_MATCH_NONE)
        return 0;
    return match == QS_MATCH_ROWS && !qs_is_label_name(array->name) ? 2 : 1;
}

/* The arrays of a file that has one for each sample, as np.savez(file, *samples) writes; or else
 * nullptr. `best` are those that fit best by themselves. */
static struct qs_array *stack_samples(const struct choosing *choosing, const GPtrArray *best)
{
    const struct qs_port *port = &choosing->model->inputs[0];
    const struct qs_array *lone = best->len == 1 ? best->pdata[0] : nullptr;
    g_autoptr(GPtrArray) members = g_ptr_array_new();
    size_t others = 0;
    bool numbered = true;

    if (choosing->model->input_count > 1 || !all_one_sample(best, port))
        return nullptr;
    for (size_t i = 0; i < choosing->pool->len; i++) {
        struct qs_array *array = choosing->pool->pdata[i];

        if (qs_is_label_name(array->name))
            continue;
        if (qs_is_one_sample(array, port) && (!lone || array->shape.rank == lone->shape.rank)) {
            g_ptr_array_add(members, array);
            numbered = numbered && strpbrk(array->name, "0123456789");
        } else {
            others++;
        }
    }
    if (members->len <= (numbered ? 1 : MAX_PARTS))
        return nullptr;
    qs_collection_note(choosing->collection, "%u of the %zu arrays are taken as one sample each",
                       members->len, members->len + others);
    return qs_stack_arrays(choosing->collection, choosing->pool, members, "*");
}

static int choose_by_shape(const struct choosing *choosing, size_t input)
{
    const struct qs_port *port = &choosing->model->inputs[input];
    g_autoptr(GPtrArray) best = g_ptr_array_new();
    int best_merit = 1;

    for (size_t i = 0; i < choosing->pool->len; i++) {
        int found = merit(choosing->pool->pdata[i], port);

        if (found > best_merit)
            g_ptr_array_set_size(best, 0);
        if (found >= best_merit)
            g_ptr_array_add(best, choosing->pool->pdata[i]);
        best_merit = MAX(best_merit, found);
    }
    struct qs_array *stack = stack_samples(choosing, best);
    if (stack)
        return assign(choosing, input, stack);
    if (best->len > 1)
        return ambiguous(choosing, input, best);
    if (best->len == 1)
        return assign(choosing, input, best->pdata[0]);
    qs_error_set(choosing->err, "no array fits the input '%s' of shape %s",
                 input_name(choosing, input), qs_shape_text(&port->shape).text);
    return add_contents(choosing);
}

int qs_feeds_choose(struct qs_collection *collection, const struct qs_graph *model,
                    struct qs_feed *feeds, const struct qs_array **labels, struct qs_error *err)
{
    g_autoptr(GPtrArray) pool = g_ptr_array_new();
    struct choosing choosing = {collection, model, feeds, pool, err};

    if (model->input_count == 0)
        return qs_error_set(err, "the model has no inputs");
    if (qs_collection_holds_images(collection) && !collection->choice) {
        if (model->input_count > 1)
            return qs_error_set(err, "a folder of images feeds one input, but the model has %zu",
                                model->input_count);
        return assign(&choosing, 0, collection->arrays->pdata[0]);
    }
    g_ptr_array_extend(pool, collection->arrays, nullptr, nullptr);
    if (collection->choice && apply_choice(&choosing, collection->choice, labels) < 0)
        return -1;
    for (size_t input = 0; input < model->input_count; input++)
        if (!feeds[input].array && choose_by_name(&choosing, input) < 0)
            return -1;
    for (size_t input = 0; input < model->input_count; input++)
        if (!feeds[input].array && choose_by_shape(&choosing, input) < 0)
            return -1;
    return feeds[0].array->row_names && !collection->folder ? stack_labels(&choosing) : 0;
}
