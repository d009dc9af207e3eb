/* The classes of a folder's files: its subfolders, as torchvision and Keras take them, or else the
 * numbers that the files are named by. */
#include <stdlib.h>
#include <string.h>

#include "io/data/folder.h"

constexpr int MAX_CLASS = 99999;
constexpr size_t MAX_CLASS_DIGITS = 5;
constexpr size_t IMAGENET_CLASSES = 1000;
/* So many numbers, drawn from all classes, end within a few of their mean gaps of the last. */
constexpr size_t MANY_NUMBERS = 16;
constexpr size_t GAPS_TO_LAST = 8;

/* -1 unless the text is a number and no more. */
static int64_t class_number(const char *text)
{
    guint64 number;

    return g_ascii_string_to_unsigned(text, 10, 0, MAX_CLASS, &number, nullptr) ? (int64_t)number
                                                                                : -1;
}

/* What follows the first `depth` folders of a path; nullptr if it has fewer. */
static const char *below(const char *path, size_t depth)
{
    for (; path && depth > 0; depth--)
        path = strchr(path, '/') ? strchr(path, '/') + 1 : nullptr;
    return path;
}

/* The name of the file's folder at that depth, or nullptr. */
static char *folder_at(const char *file, size_t depth)
{
    const char *rest = below(file, depth);

    return below(rest, 1) ? g_strndup(rest, strcspn(rest, "/")) : nullptr;
}

static bool is_split(const char *name)
{
    return g_regex_match_simple("^(train(ing)?|val(id(ation)?)?|test(ing)?|dev|eval(uation)?|"
                                "calib(ration)?)\\d*$",
                                name, G_REGEX_CASELESS | G_REGEX_RAW, 0);
}

static GHashTable *new_set(void)
{
    return g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
}

/* The first depth at which most files are sorted into several folders, other than train/ and
 * test/; false if there is none. */
static bool find_depth(const GPtrArray *files, size_t *depth)
{
    for (*depth = 0;; ++*depth) {
        g_autoptr(GHashTable) names = new_set();
        size_t inside = 0;
        bool splits = true;

        for (size_t i = 0; i < files->len; i++) {
            char *name = folder_at(files->pdata[i], *depth);

            inside += name != nullptr;
            if (name && g_hash_table_add(names, name))
                splits = splits && is_split(name);
        }
        if (g_hash_table_size(names) > 1 && !splits)
            return true;
        if (2 * inside <= files->len)
            return false;
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

/* Sorted. A folder without samples counts too, or all later classes would move down by one. */
static GPtrArray *class_names(const struct qs_folder *folder, size_t depth)
{
    g_autoptr(GHashTable) parents = new_set();
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GPtrArray *names = g_ptr_array_new();

    for (size_t i = 0; i < folder->files->len; i++) {
        const char *file = folder->files->pdata[i];

        g_hash_table_add(parents, g_strndup(file, (size_t)(below(file, depth) - file)));
    }
    for (size_t i = 0; i < folder->folders->len; i++) {
        const char *path = folder->folders->pdata[i];
        char *name = (char *)below(path, depth);
        g_autofree char *parent = name ? g_strndup(path, (size_t)(name - path)) : nullptr;

        if (name && !strchr(name, '/') && g_hash_table_contains(parents, parent) &&
            g_hash_table_add(seen, name))
            g_ptr_array_add(names, name);
    }
    g_ptr_array_sort(names, compare_names);
    return names;
}

/* Leaves out the files that are in no class, unless they are the greater part. */
static bool drop_strays(struct qs_collection *collection, size_t depth)
{
    GPtrArray *files = collection->folder->files;
    g_autofree char *example = nullptr;
    unsigned strays = 0;

    for (size_t i = 0; i < files->len; i++)
        if (!below(files->pdata[i], depth + 1) && strays++ == 0)
            example = g_strdup(files->pdata[i]);
    if (2 * strays >= files->len) {
        qs_collection_note(collection, "no labels: %u of the %u files lie beside the subfolders",
                           strays, files->len);
        return false;
    }
    if (strays)
        qs_collection_note(collection, "%u file%s left out, being in no class's folder: %s%s",
                           strays, strays > 1 ? "s are" : " is", example,
                           strays > 1 ? " and more" : "");
    for (unsigned i = files->len; i-- > 0;)
        if (!below(files->pdata[i], depth + 1))
            g_ptr_array_remove_index(files, i);
    return true;
}

static int64_t *labels_from_folders(struct qs_collection *collection, size_t depth, size_t classes)
{
    const GPtrArray *files = collection->folder->files;
    g_autoptr(GPtrArray) names = class_names(collection->folder, depth);
    g_autofree bool *used = g_new0(bool, names->len);
    int64_t *labels = g_new(int64_t, files->len);
    bool numbered = true;

    for (size_t i = 0; i < files->len; i++) {
        g_autofree char *name = folder_at(files->pdata[i], depth);
        void **found = bsearch(&name, names->pdata, names->len, sizeof(void *), compare_names);
        int64_t number = class_number(name);

        labels[i] = found - names->pdata;
        used[labels[i]] = true;
        numbered = numbered && number >= 0 && (!classes || (size_t)number < classes);
    }
    for (size_t i = 0; numbered && i < files->len; i++)
        labels[i] = class_number(names->pdata[labels[i]]);
    if (depth > 0)
        qs_collection_note(collection, "the classes are the folders such as %.*s",
                           (int)(below(files->pdata[0], depth + 1) - (char *)files->pdata[0]),
                           (char *)files->pdata[0]);
    if (numbered)
        return labels;
    const bool *unused = memchr(used, false, names->len);
    if (unused)
        qs_collection_note(collection, "the folder '%s' has no samples, but counts as class %td",
                           (char *)names->pdata[unused - used], unused - used);
    if (classes > names->len)
        qs_collection_note(
            collection,
            "the %u subfolders are taken as classes 0 to %u in sorted order, but the "
            "model has %zu; if that is wrong, name each by its class number",
            names->len, names->len - 1, classes);
    return labels;
}

/* Whether the numbers could be those of a count: one with some files deleted, every tenth frame,
 * or many that stop well short of the last class. */
static bool could_count(const int64_t *numbers, size_t count, size_t classes)
{
    g_autofree bool *present = g_new0(bool, MAX_CLASS + 1);
    size_t distinct = 0, lowest = 0, highest = 0, longest_gap = 0;

    for (size_t i = 0; i < count; i++)
        present[numbers[i]] = true;
    for (size_t number = 0; number <= MAX_CLASS; number++) {
        if (!present[number])
            continue;
        if (distinct++ == 0)
            lowest = highest = number;
        longest_gap = MAX(longest_gap, number - highest);
        highest = number;
    }
    if (distinct < 2 || 3 * distinct >= 2 * (highest - lowest + 1))
        return true;
    size_t mean_gap = (highest - lowest) / (distinct - 1);
    bool regular = distinct > 2 && longest_gap == mean_gap;
    return (regular || distinct >= MANY_NUMBERS) && highest + GAPS_TO_LAST * mean_gap < classes;
}

static int64_t *labels_from_names(struct qs_collection *collection, size_t classes)
{
    const GPtrArray *files = collection->folder->files;
    g_autofree int64_t *labels = g_new(int64_t, files->len);

    for (size_t i = 0; i < files->len; i++) {
        g_autofree char *name = g_path_get_basename(files->pdata[i]);

        name[strcspn(name, ".")] = '\0';
        labels[i] = strlen(name) <= MAX_CLASS_DIGITS ? class_number(name) : -1;
        if (labels[i] < 0 || (classes && (size_t)labels[i] >= classes))
            return nullptr;
    }
    if (could_count(labels, files->len, classes ? classes : IMAGENET_CLASSES)) {
        if (classes)
            qs_collection_note(collection, "no labels: the file names could be a count; if they "
                                           "are classes, put each in a folder of its number");
        return nullptr;
    }
    qs_collection_note(collection, "the file names are taken as class numbers");
    return g_steal_pointer(&labels);
}

int64_t *qs_folder_labels(struct qs_collection *collection, size_t classes)
{
    size_t depth;

    if (!find_depth(collection->folder->files, &depth))
        return labels_from_names(collection, classes);
    return drop_strays(collection, depth) ? labels_from_folders(collection, depth, classes)
                                          : nullptr;
}
