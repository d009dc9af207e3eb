/* The datasets of an HDF5 file, as arrays. */
#include <errno.h>
#include <sys/file.h>

#include "base/memory.h"
#include "io/data/array.h"
#include "io/hdf5/reader.h"

/* Large enough to hide the cost of a request, and small enough to waste little on one sample. */
constexpr size_t BLOCK_BYTES = (size_t)128 << 10;
/* Chunks longer than this along axis 0 are decoded once for each part. */
constexpr size_t MAX_BLOCK_BYTES = (size_t)256 << 20;

static int load_rows(const struct qs_array *array, size_t first, size_t count, void *to,
                     struct qs_error *err)
{
    return qs_h5_read_rows(array->context, array->name, first, count, to,
                           count * qs_array_row_bytes(array), err);
}

static size_t block_rows(const struct qs_array *array, size_t chunk_rows)
{
    size_t row_bytes = MAX(qs_array_row_bytes(array), 1);
    size_t chunk_bytes = qs_size_multiply(chunk_rows, row_bytes);

    if (chunk_bytes > MAX_BLOCK_BYTES)
        return qs_divide_up(chunk_rows, qs_divide_up(chunk_bytes, MAX_BLOCK_BYTES));
    return chunk_rows * MAX(BLOCK_BYTES / chunk_bytes, 1);
}

static void add_dataset(struct qs_collection *collection, char *path)
{
    struct qs_array array = {.name = path, .load = load_rows, .context = collection->context};
    struct qs_h5_info info;
    struct qs_error problem;

    if (qs_h5_describe(collection->context, path, nullptr, &info, &problem) < 0) {
        g_ptr_array_add(collection->refusals, g_strdup(problem.message));
    } else if (info.kind == QS_H5_NUMBERS) {
        array.element = info.element;
        array.shape = info.shape;
        array.block_rows =
            block_rows(&array, CLAMP(info.chunk_rows, 1, MAX(qs_array_rows(&array), 1)));
        array.compressed = info.chunk_rows > 0;
        g_ptr_array_add(collection->arrays, qs_array_new(&array));
    } else if (info.kind == QS_H5_TEXT || info.kind == QS_H5_OTHER) {
        g_ptr_array_add(collection->refusals,
                        g_strdup_printf("'%s': it holds %s, not plain numbers", path,
                                        info.kind == QS_H5_TEXT ? "text" : "records or lists"));
    }
}

static void close_reader(void *reader)
{
    qs_h5_close(reader);
}

/* What is not yet written would read as zeros. The lock is not kept, so that the file can be
 * replaced while it is open here, which qs_collection_check then notices. */
static bool is_being_written(int fd)
{
    const char *locking = g_getenv("HDF5_USE_FILE_LOCKING");

    if (g_strcmp0(locking, "FALSE") == 0 || g_strcmp0(locking, "0") == 0)
        return false;
    if (flock(fd, LOCK_SH | LOCK_NB) < 0)
        return errno == EWOULDBLOCK;
    flock(fd, LOCK_UN);
    return false;
}

int qs_collect_hdf5(struct qs_collection *collection, struct qs_error *err)
{
    g_auto(GStrv) paths = nullptr;

    if (is_being_written(collection->fd))
        return qs_error_set(err, "another program has it open for writing; close it there first");
    collection->context = qs_h5_open(collection->file, err);
    collection->free_context = close_reader;
    if (collection->context)
        paths = qs_h5_list(collection->context, err);
    if (!paths)
        return -1;
    for (char **path = paths; *path; path++)
        add_dataset(collection, *path);
    return 0;
}
