#include "io/data/folder.h"

#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "io/data/image.h"
#include "io/file.h"

constexpr int MAX_FILES = 10000000;
constexpr int HASHED_FILES = 256;
constexpr int HASHED_BYTES = 4096;
constexpr size_t PIECE_BYTES = (size_t)256 << 10;
/* Arrays beside images are annotations, unless the images are so few as to be previews. */
constexpr size_t ARRAYS_PER_PREVIEW = 4;

enum kind {
    IMAGE,
    ARRAY,
    UNKNOWN,
    KIND_COUNT
};

struct walk {
    struct qs_folder *folder;
    GPtrArray *files[KIND_COUNT];
    uint64_t hashes[KIND_COUNT]; /* sums, so that the order of the walk does not matter */
    GHashTable *visited;         /* folders, since links may lead in circles */
};

static bool has_extension(const char *name, const char *const *extensions)
{
    const char *dot = strrchr(name, '.');
    g_autofree char *lower = g_ascii_strdown(dot ? dot + 1 : "", -1);

    return g_strv_contains(extensions, lower);
}

static void *stamp_of(const struct stat *status)
{
    return GSIZE_TO_POINTER(
        XXH3_64bits_withSeed(&status->st_mtim, sizeof status->st_mtim, (uint64_t)status->st_size));
}

static void add_file(struct walk *walk, const char *path, const char *relative,
                     const struct stat *status)
{
    static const char *const images[] = {"jpg", "jpeg", "png", nullptr};
    static const char *const arrays[] = {"npy", "npz", nullptr};
    /* Any other file may be a picture of a kind that we cannot read, and is mentioned. */
    static const char *const texts[] = {"cache", "csv", "db",  "ini", "json", "jsonl", "md",
                                        "py",    "tsv", "txt", "xml", "yaml", "yml",   nullptr};
    /* A file that is named as an image counts even if it is damaged, and is then reported. */
    enum kind kind = has_extension(relative, arrays)                           ? ARRAY
                     : has_extension(relative, images) || qs_image_sniff(path) ? IMAGE
                                                                               : UNKNOWN;

    if (kind == UNKNOWN && has_extension(relative, texts))
        return;
    char *name = g_strdup(relative);
    g_ptr_array_add(walk->files[kind], name);
    g_hash_table_insert(walk->folder->stamps, name, stamp_of(status));
    walk->hashes[kind] += XXH3_64bits_withSeed(name, strlen(name), (uint64_t)status->st_size);
}

static bool first_visit(struct walk *walk, const struct stat *status)
{
    return g_hash_table_add(walk->visited, g_strdup_printf("%ju %ju", (uintmax_t)status->st_dev,
                                                           (uintmax_t)status->st_ino));
}

static int read_folder(struct walk *walk, const char *relative, struct qs_error *err)
{
    g_autofree char *folder = g_build_filename(walk->folder->root, relative, nullptr);
    g_autoptr(GError) problem = nullptr;
    g_autoptr(GDir) entries = g_dir_open(folder, 0, &problem);
    const char *name;

    if (!entries)
        return qs_error_set(err, "%s", problem->message);
    while ((name = g_dir_read_name(entries))) {
        g_autofree char *path = g_build_filename(folder, name, nullptr);
        g_autofree char *inner = g_build_filename(relative, name, nullptr);
        struct stat status = {};

        if (name[0] == '.' || strcmp(name, "__MACOSX") == 0)
            continue;
        if (stat(path, &status) < 0 || !S_ISDIR(status.st_mode))
            add_file(walk, path, inner, &status);
        else if (first_visit(walk, &status))
            g_ptr_array_add(walk->folder->folders, g_steal_pointer(&inner));
        if (g_hash_table_size(walk->folder->stamps) > MAX_FILES)
            return qs_error_set(err, "the folder is past the limit of %d files", MAX_FILES);
    }
    return 0;
}

static int read_tree(struct walk *walk, struct qs_error *err)
{
    const GPtrArray *folders = walk->folder->folders;
    struct stat root = {};

    stat(walk->folder->root, &root);
    first_visit(walk, &root);
    int result = read_folder(walk, "", err);
    for (size_t i = 0; result == 0 && i < folders->len; i++)
        result = read_folder(walk, folders->pdata[i], err);
    return result;
}

/* Adds the middle of some files to the hash of the names and sizes of all. */
static uint64_t hash_middles(const struct qs_folder *folder, uint64_t hash)
{
    size_t count = MIN(folder->files->len, HASHED_FILES);

    for (size_t i = 0; i < count; i++) {
        const char *relative = folder->files->pdata[i * folder->files->len / count];
        g_autofree char *path = g_build_filename(folder->root, relative, nullptr);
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

static int compare_numbered_names(const void *a, const void *b)
{
    return qs_compare_numbered(*(char *const *)a, *(char *const *)b);
}

int qs_folder_list(struct qs_collection *collection, struct qs_error *err)
{
    g_autoptr(GHashTable) visited = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
    g_autoptr(GPtrArray) images = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) arrays = g_ptr_array_new_with_free_func(g_free);
    g_autoptr(GPtrArray) others = g_ptr_array_new_with_free_func(g_free);
    struct qs_folder *folder = collection->folder = g_new0(struct qs_folder, 1);
    struct walk walk = {.folder = folder, .files = {images, arrays, others}, .visited = visited};

    folder->root = g_canonicalize_filename(collection->file, nullptr);
    folder->folders = g_ptr_array_new_with_free_func(g_free);
    folder->stamps = g_hash_table_new(nullptr, nullptr);
    if (read_tree(&walk, err) < 0)
        return -1;
    folder->holds_arrays = arrays->len > ARRAYS_PER_PREVIEW * images->len;
    folder->files = g_ptr_array_ref(folder->holds_arrays ? arrays : images);
    g_ptr_array_sort(folder->files, folder->holds_arrays ? compare_numbered_names : compare_names);
    g_ptr_array_extend_and_steal(others, folder->holds_arrays ? g_steal_pointer(&images)
                                                              : g_steal_pointer(&arrays));
    g_ptr_array_sort(others, compare_names);
    if (folder->files->len == 0)
        return qs_error_set(err,
                            "the folder holds no JPEG or PNG images, nor .npy or .npz files%s%s",
                            others->len ? "; convert those such as " : "",
                            others->len ? (char *)others->pdata[0] : "");
    if (others->len)
        qs_collection_note(collection, "%u file%s left out, being neither %s: %s%s", others->len,
                           others->len > 1 ? "s are" : " is",
                           folder->holds_arrays ? ".npy nor .npz" : "JPEG nor PNG",
                           (char *)others->pdata[0], others->len > 1 ? " and more" : "");
    collection->file_hash = hash_middles(folder, walk.hashes[folder->holds_arrays ? ARRAY : IMAGE]);
    return 0;
}

void qs_folder_free(struct qs_folder *folder)
{
    if (!folder)
        return;
    g_clear_pointer(&folder->files, g_ptr_array_unref);
    g_ptr_array_unref(folder->folders);
    g_hash_table_unref(folder->stamps);
    g_free(folder->root);
    g_free(folder);
}

char *qs_folder_path(const struct qs_folder *folder, size_t number, struct qs_error *err)
{
    const char *name = folder->files->pdata[number];
    g_autofree char *path = g_build_filename(folder->root, name, nullptr);
    struct stat status;

    if (stat(path, &status) == 0 &&
        stamp_of(&status) != g_hash_table_lookup(folder->stamps, name)) {
        qs_error_set(err, "the file has changed since the folder was opened; open it again");
        return nullptr;
    }
    return g_steal_pointer(&path);
}

int qs_folder_hash(const struct qs_folder *folder, size_t number, uint64_t *hash,
                   struct qs_error *err)
{
    g_autofree char *path = qs_folder_path(folder, number, err);
    size_t size = 0;
    int fd = path ? qs_file_open(path, &size, err) : -1;
    g_autofree char *piece = g_malloc(MIN(size, PIECE_BYTES));
    int result = 0;

    if (fd < 0)
        return -1;
    for (size_t offset = 0; result == 0 && offset < size; offset += PIECE_BYTES) {
        size_t length = MIN(PIECE_BYTES, size - offset);

        result = qs_file_read(fd, piece, length, offset, err);
        *hash = XXH3_64bits_withSeed(piece, length, *hash);
    }
    close(fd);
    return result;
}
