#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "io/data/feed.h"
#include "io/data/folder.h"
#include "io/file.h"

/* A file is hashed whole up to 32 MiB, and beyond that by as many pieces spread over it. */
constexpr int HASH_PIECES = 512;
constexpr size_t HASH_PIECE_BYTES = (size_t)64 << 10;

char *qs_data_file(const char *path)
{
    if (g_file_test(path, G_FILE_TEST_EXISTS))
        return g_strdup(path);
    for (const char *colon = strchr(path, ':'); colon; colon = strchr(colon + 1, ':')) {
        g_autofree char *file = g_strndup(path, (size_t)(colon - path));

        if (g_file_test(file, G_FILE_TEST_IS_REGULAR | G_FILE_TEST_IS_DIR))
            return g_steal_pointer(&file);
    }
    return g_strdup(path);
}

static void free_array(void *array)
{
    qs_array_free(array);
}

static int load_labels(const struct qs_array *array, size_t first, size_t count, void *to,
                       struct qs_error *)
{
    memcpy(to, (const int64_t *)array->context + first, count * sizeof(int64_t));
    return 0;
}

static int collect_folder(struct qs_collection *collection, const struct qs_image_request *images,
                          struct qs_error *err)
{
    if (qs_folder_list(collection, err) < 0)
        return -1;
    g_autofree int64_t *labels = qs_folder_labels(collection, images->classes);
    if ((collection->folder->holds_arrays ? qs_collect_files(collection, err)
                                          : qs_collect_images(collection, images, err)) < 0)
        return -1;
    /* Labels in the files count for more than the names of the files. */
    for (size_t i = 0; i < collection->arrays->len; i++)
        if (qs_is_label_name(((struct qs_array *)collection->arrays->pdata[i])->name))
            return 0;
    if (labels)
        g_ptr_array_add(collection->arrays, qs_array_new(&(struct qs_array){
                                                .name = "labels",
                                                .element = QS_I64,
                                                .shape = {1, {collection->folder->files->len}},
                                                .load = load_labels,
                                                .context = g_steal_pointer(&labels),
                                                .free_context = g_free,
                                            }));
    return 0;
}

static int collect_file(struct qs_collection *collection, struct qs_error *err)
{
    int container = qs_file_container(collection->file, err);
    size_t size;

    if (container < 0)
        return -1;
    collection->fd = qs_file_open(collection->file, &size, err);
    if (collection->fd < 0)
        return -1;
    fstat(collection->fd, &collection->opened);
    if (container == QS_CONTAINER_HDF5)
        return qs_collect_hdf5(collection, err);
    if (container == QS_CONTAINER_NPY)
        return qs_collect_npy(collection, err);
    if (container == QS_CONTAINER_ZIP)
        return qs_collect_npz(collection, err);
    return qs_error_set(err, "data must be HDF5, .npy, .npz or a folder, and this is none");
}

/* Takes over `file`. */
static struct qs_collection *new_collection(char *file)
{
    struct qs_collection *collection = g_new0(struct qs_collection, 1);

    collection->fd = -1;
    collection->file = file;
    collection->arrays = g_ptr_array_new_with_free_func(free_array);
    collection->refusals = g_ptr_array_new_with_free_func(g_free);
    collection->notes = g_ptr_array_new_with_free_func(g_free);
    return collection;
}

struct qs_collection *qs_collection_open_file(const char *path, struct qs_error *err)
{
    g_autoptr(qs_collection) collection = new_collection(g_strdup(path));

    return collect_file(collection, err) < 0 ? nullptr : g_steal_pointer(&collection);
}

struct qs_collection *qs_collection_open(const char *path, const struct qs_image_request *images,
                                         struct qs_error *err)
{
    g_autoptr(qs_collection) collection = new_collection(qs_data_file(path));
    const char *rest = path + strlen(collection->file);

    collection->choice = rest[0] && rest[1] ? g_strdup(rest + 1) : nullptr;
    if ((g_file_test(collection->file, G_FILE_TEST_IS_DIR) ? collect_folder(collection, images, err)
                                                           : collect_file(collection, err)) < 0) {
        qs_error_prefix(err, "%s", collection->file);
        return nullptr;
    }
    return g_steal_pointer(&collection);
}

void qs_collection_free(struct qs_collection *collection)
{
    if (!collection)
        return;
    g_ptr_array_unref(collection->arrays);
    g_ptr_array_unref(collection->refusals);
    g_ptr_array_unref(collection->notes);
    if (collection->context)
        collection->free_context(collection->context);
    qs_folder_free(collection->folder);
    if (collection->fd >= 0)
        close(collection->fd);
    g_free(collection->file);
    g_free(collection->choice);
    g_free(collection);
}

void qs_collection_note(struct qs_collection *collection, const char *format, ...)
{
    va_list args;

    va_start(args, format);
    g_autofree char *note = g_strdup_vprintf(format, args);
    va_end(args);
    g_ptr_array_add(collection->notes, g_utf8_make_valid(note, -1));
}

bool qs_collection_holds_images(const struct qs_collection *collection)
{
    return collection->folder && !collection->folder->holds_arrays;
}

char **qs_collection_take_notes(struct qs_collection *collection)
{
    if (qs_collection_holds_images(collection))
        qs_images_note(collection);
    g_ptr_array_add(collection->notes, nullptr);
    return (char **)g_ptr_array_steal(collection->notes, nullptr);
}

int qs_collection_hash(struct qs_collection *collection, struct qs_error *err)
{
    size_t size = (size_t)collection->opened.st_size;
    size_t stride = MAX(HASH_PIECE_BYTES, size / HASH_PIECES);
    g_autofree char *piece = g_malloc(HASH_PIECE_BYTES);
    uint64_t hash = size;

    if (collection->folder)
        return 0;
    for (size_t offset = 0; offset < size; offset += stride) {
        size_t length = MIN(HASH_PIECE_BYTES, size - offset);

        if (qs_file_read(collection->fd, piece, length, offset, err) < 0)
            return -1;
        hash = XXH3_64bits_withSeed(piece, length, hash);
    }
    collection->file_hash = hash;
    return 0;
}

int qs_collection_check(const struct qs_collection *collection, struct qs_error *err)
{
    const struct stat *then = &collection->opened;
    struct stat now;

    if (fstat(collection->fd, &now) == 0 &&
        (now.st_size != then->st_size || now.st_mtim.tv_sec != then->st_mtim.tv_sec ||
         now.st_mtim.tv_nsec != then->st_mtim.tv_nsec))
        return qs_error_set(err, "the file has changed since it was opened; open it again");
    return 0;
}

bool qs_array_is_under(const struct qs_array *array, const char *place)
{
    place += strspn(place, "/");
    size_t length = strlen(place);
    while (length > 0 && place[length - 1] == '/')
        length--;
    return length == 0 || (strncmp(array->name, place, length) == 0 &&
                           (array->name[length] == '\0' || array->name[length] == '/'));
}
