#include "io/data/folder.h"

#include <inttypes.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "io/data/image.h"
#include "io/file.h"

constexpr int MAX_FILES = 10000000;
constexpr int MAX_CLASS = 99999;
constexpr int HASHED_FILES = 256;
constexpr int HASHED_BYTES = 4096;

struct walk {
    const char *root;
    GPtrArray *files;
    GHashTable *visited; /* folders, since links may lead in circles */
    size_t unsupported;
    uint64_t hash; /* a sum, so that the order of the walk does not matter */
};

static bool has_extension(const char *name, const char *const *extensions)
{
    const char *dot = strrchr(name, '.');
    g_autofree char *lower = g_ascii_strdown(dot ? dot + 1 : "", -1);

    return g_strv_contains(extensions, lower);
}

static void add_file(struct walk *walk, const char *path, const char *relative, uint64_t size)
{
    static const char *const ours[] = {"jpg", "jpeg", "png", nullptr};
    static const char *const others[] = {"bmp", "gif",  "heic", "pgm",  "ppm",
                                         "tif", "tiff", "webp", nullptr};

    /* A file that is named as an image counts even if it is damaged, and is then reported. */
    if (has_extension(relative, ours) || qs_image_sniff(path)) {
        g_ptr_array_add(walk->files, g_strdup(relative));
        walk->hash += XXH3_64bits_withSeed(relative, strlen(relative), size);
    } else if (has_extension(relative, others)) {
        walk->unsupported++;
    }
}

static int read_folder(struct walk *walk, const char *relative, GQueue *waiting,
                       struct qs_error *err)
{
    g_autofree char *folder = g_build_filename(walk->root, relative, nullptr);
    g_autoptr(GError) problem = nullptr;
    g_autoptr(GDir) entries = g_dir_open(folder, 0, &problem);
    const char *name;

    if (!entries)
        return qs_error_set(err, "%s", problem->message);
    while ((name = g_dir_read_name(entries))) {
        g_autofree char *path = g_build_filename(folder, name, nullptr);
        g_autofree char *inner = g_build_filename(relative, name, nullptr);
        struct stat status = {};

        if (name[0] == '.')
            continue;
        if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
            add_file(walk, path, inner, (uint64_t)status.st_size);
        else if (g_hash_table_add(walk->visited,
                                  g_strdup_printf("%ju %ju", (uintmax_t)status.st_dev,
                                                  (uintmax_t)status.st_ino)))
            g_queue_push_tail(waiting, g_steal_pointer(&inner));
        if (walk->files->len > MAX_FILES)
            return qs_error_set(err, "the folder is past the limit of %d images", MAX_FILES);
    }
    return 0;
}

static int read_tree(struct walk *walk, struct qs_error *err)
{
    GQueue waiting = G_QUEUE_INIT;
    struct stat root = {};

    stat(walk->root, &root);
    g_hash_table_add(walk->visited,
                     g_strdup_printf("%ju %ju", (uintmax_t)root.st_dev, (uintmax_t)root.st_ino));
    int result = read_folder(walk, "", &waiting, err);
    while (result == 0 && waiting.length > 0) {
        g_autofree char *relative = g_queue_pop_head(&waiting);

        result = read_folder(walk, relative, &waiting, err);
    }
    g_queue_clear_full(&waiting, g_free);
    return result;
}

/* Names and sizes of all files, and the middle of some. */
static uint64_t hash_files(const struct walk *walk)
{
    size_t count = MIN(walk->files->len, HASHED_FILES);
    uint64_t hash = walk->hash;

    for (size_t i = 0; i < count; i++) {
        const char *relative = walk->files->pdata[qs_spread(i, count, walk->files->len)];
        g_autofree char *path = g_build_filename(walk->root, relative, nullptr);
        char bytes[HASHED_BYTES];
        struct qs_error ignored;
        size_t size = 0;
        int fd = qs_file_open(path, &size, &ignored);
        size_t length = MIN(size, sizeof bytes);

        if (fd < 0)
            continue;
        if (qs_file_read(fd, bytes, length, (size - length) / 2, &ignored) == 0)
            hash = XXH3_64bits_withSeed(bytes, length, hash);
        close(fd);
    }
    return hash;
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

GPtrArray *qs_folder_list(struct qs_collection *collection, struct qs_error *err)
{
    g_autoptr(GHashTable) visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
    g_autoptr(GPtrArray) files = g_ptr_array_new_with_free_func(g_free);
    struct walk walk = {.root = collection->file, .files = files, .visited = visited};

    if (read_tree(&walk, err) < 0)
        return nullptr;
    if (files->len == 0) {
        qs_error_set(err, "the folder holds no JPEG or PNG images%s",
                     walk.unsupported ? ", and no other kind is supported" : "");
        return nullptr;
    }
    if (walk.unsupported)
        qs_collection_note(collection, "%zu images are left out, being neither JPEG nor PNG",
                           walk.unsupported);
    g_ptr_array_sort(files, compare_names);
    g_snprintf(collection->hash, sizeof collection->hash, "%016" PRIx64, hash_files(&walk));
    return g_steal_pointer(&files);
}

/* -1 unless the text is a number and no more. */
static int64_t class_number(const char *text)
{
    guint64 number;

    return g_ascii_string_to_unsigned(text, 10, 0, MAX_CLASS, &number, nullptr) ? (int64_t)number
                                                                                : -1;
}

static char *outer_folder(const char *file)
{
    return strchr(file, '/') ? g_strndup(file, strcspn(file, "/")) : nullptr;
}

static char *inner_folder(const char *file)
{
    g_autofree char *folder = g_path_get_dirname(file);

    return strchr(file, '/') ? g_path_get_basename(folder) : nullptr;
}

/* The sorted, distinct names; none if any file has no such folder. */
static GPtrArray *class_names(const GPtrArray *files, char *(*folder_of)(const char *file))
{
    g_autoptr(GHashTable) seen = g_hash_table_new(g_str_hash, g_str_equal);
    GPtrArray *names = g_ptr_array_new_with_free_func(g_free);

    for (size_t i = 0; i < files->len; i++) {
        g_autofree char *name = folder_of(files->pdata[i]);

        if (!name) {
            g_ptr_array_set_size(names, 0);
            break;
        }
        if (!g_hash_table_contains(seen, name)) {
            g_hash_table_add(seen, name);
            g_ptr_array_add(names, g_steal_pointer(&name));
        }
    }
    g_ptr_array_sort(names, compare_names);
    return names;
}

static int64_t *labels_from_folders(struct qs_collection *collection, const GPtrArray *files,
                                    char *(*folder_of)(const char *file), size_t classes)
{
    g_autoptr(GPtrArray) names = class_names(files, folder_of);
    bool numbered = true;

    if (names->len < 2)
        return nullptr;
    for (size_t i = 0; i < names->len; i++)
        numbered = numbered && class_number(names->pdata[i]) >= 0;
    int64_t *labels = g_new(int64_t, files->len);
    for (size_t i = 0; i < files->len; i++) {
        g_autofree char *name = folder_of(files->pdata[i]);
        void **found = bsearch(&name, names->pdata, names->len, sizeof(void *), compare_names);

        labels[i] = numbered ? class_number(name) : found - names->pdata;
    }
    if (!numbered && classes > names->len)
        qs_collection_note(
            collection,
            "the %u subfolders are taken as classes 0 to %u in sorted order, but the "
            "model has %zu; if that is wrong, name each by its class number",
            names->len, names->len - 1, classes);
    return labels;
}

/* Names that merely count the files, as 1.jpg, 2.jpg, 3.jpg do, are no classes. */
static int64_t *labels_from_names(struct qs_collection *collection, const GPtrArray *files,
                                  size_t classes)
{
    g_autofree int64_t *labels = g_new(int64_t, files->len);
    int64_t lowest = MAX_CLASS;
    int64_t highest = 0;

    for (size_t i = 0; i < files->len; i++) {
        g_autofree char *name = g_path_get_basename(files->pdata[i]);

        name[strcspn(name, ".")] = '\0';
        labels[i] = class_number(name);
        lowest = MIN(lowest, labels[i]);
        highest = MAX(highest, labels[i]);
    }
    if (lowest < 0 || (classes && (size_t)highest >= classes) ||
        (highest - lowest + 1 == files->len && files->len != classes))
        return nullptr;
    qs_collection_note(collection, "the file names are taken as class numbers");
    return g_steal_pointer(&labels);
}

int64_t *qs_folder_labels(struct qs_collection *collection, const GPtrArray *files, size_t classes)
{
    /* Both train/cat/1.jpg and cat/images/1.jpg are common. */
    int64_t *labels = labels_from_folders(collection, files, inner_folder, classes);

    if (!labels)
        labels = labels_from_folders(collection, files, outer_folder, classes);
    return labels ? labels : labels_from_names(collection, files, classes);
}
