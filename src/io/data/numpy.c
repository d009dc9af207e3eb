/* NumPy's .npy files, alone or zipped as .npz. Pickled objects are never loaded. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/data/array.h"
#include "io/file.h"

constexpr int MAX_HEADER = 16384;
constexpr int MAX_MEMBERS = 200000;
constexpr size_t COPY_BYTES = (size_t)1 << 20;
constexpr size_t FORTRAN_BLOCK_BYTES = (size_t)8 << 20;

struct archive {
    zip_t *zip;
    pthread_mutex_t lock;
};

struct npy {
    bool swapped, fortran;
    size_t start, size;      /* of the data, and of the whole file or member */
    int fd;                  /* the file; for a member its unpacked copy, or -1 */
    struct archive *archive; /* nullptr for a plain file */
    zip_uint64_t index;
    bool compressed;
    zip_file_t *member; /* once opened, if it is not compressed */
};

/* What follows a key in the header, which is a Python dictionary. */
static const char *header_value(const char *header, const char *key)
{
    const char *at = strstr(header, key);

    at = at ? strchr(at, ':') : nullptr;
    return at ? at + 1 + strspn(at + 1, " ") : "";
}

static int parse_type(const char *text, struct qs_array *array, struct npy *npy,
                      struct qs_error *err)
{
    bool quoted = strlen(text) > 3 && (text[0] == '\'' || text[0] == '"');
    int element = quoted ? qs_element_find(text[2], g_ascii_strtoull(text + 3, nullptr, 10)) : -1;

    if (quoted && text[2] == 'O')
        return qs_error_set(err,
                            "it holds pickled Python objects, which are never loaded; "
                            "save numeric arrays, as with np.stack or np.savez(file, *samples)");
    if (element < 0)
        return qs_error_set(err, "it does not hold plain numbers (its type is %.*s)",
                            (int)MIN(strcspn(text, ","), 20), text);
    array->element = (enum qs_element)element;
    npy->swapped = text[1] == '>';
    return 0;
}

static int parse_shape(const char *text, struct qs_shape *shape, struct qs_error *err)
{
    if (*text++ != '(')
        return qs_error_set(err, "damaged .npy header");
    while (g_ascii_isdigit(*text)) {
        char *end;

        if (shape->rank == QS_MAX_RANK)
            return qs_error_set(err, "its rank is past the limit of %d", QS_MAX_RANK);
        shape->dim[shape->rank++] = g_ascii_strtoull(text, &end, 10);
        text = end + strspn(end, "L, ");
    }
    return *text == ')' ? 0 : qs_error_set(err, "damaged .npy header");
}

/* `head` is the start of the file, followed by zeros. */
static int parse_header(char head[MAX_HEADER + 1], struct qs_array *array, struct npy *npy,
                        struct qs_error *err)
{
    size_t length_size = head[6] == 1 ? 2 : 4;
    const char *header = head + 8 + length_size;
    uint32_t length = 0;

    memcpy(&length, head + 8, length_size);
    npy->start = 8 + length_size + length;
    if (memcmp(head, "\223NUMPY", 6) != 0 || npy->start > MIN(npy->size, MAX_HEADER))
        return qs_error_set(err, "damaged .npy header");
    head[npy->start] = '\0';
    if (parse_type(header_value(header, "descr"), array, npy, err) < 0 ||
        parse_shape(header_value(header, "shape"), &array->shape, err) < 0)
        return -1;
    npy->fortran = header_value(header, "fortran_order")[0] == 'T' && array->shape.rank > 1;
    size_t bytes =
        qs_size_multiply(qs_shape_count(&array->shape), qs_elements[array->element].size);
    if (bytes > npy->size - npy->start)
        return qs_error_set(err, "it is cut short: it lacks the data for its shape %s",
                            qs_shape_text(&array->shape).text);
    return 0;
}

static int copy_member(struct npy *npy, int fd, struct qs_error *err)
{
    g_autoptr(zip_file_t) member = zip_fopen_index(npy->archive->zip, npy->index, 0);
    g_autofree char *piece = g_malloc(COPY_BYTES);

    if (!member)
        return qs_error_set(err, "%s", zip_strerror(npy->archive->zip));
    for (size_t done = 0; done < npy->size; done += COPY_BYTES) {
        size_t size = MIN(COPY_BYTES, npy->size - done);

        if (qs_zip_read(member, piece, size, err) < 0)
            return -1;
        errno = ENOSPC;
        if (write(fd, piece, size) != (ssize_t)size)
            return qs_error_set(err, "cannot unpack it in %s: %s; set TMPDIR, or use np.savez",
                                g_get_tmp_dir(), g_strerror(errno));
    }
    return qs_zip_read_end(member, err);
}

/* A deflated member can only be read from its start, so it is unpacked once, to a nameless file. */
static int unpack(struct npy *npy, struct qs_error *err)
{
    g_autoptr(GError) problem = nullptr;
    g_autofree char *name = nullptr;
    int fd = g_file_open_tmp("quantscope-XXXXXX", &name, &problem);

    if (fd < 0)
        return qs_error_set(err, "cannot unpack it: %s", problem->message);
    unlink(name);
    if (copy_member(npy, fd, err) < 0) {
        close(fd);
        return -1;
    }
    npy->fd = fd;
    return 0;
}

static int read_stored(struct npy *npy, void *to, size_t size, size_t offset, struct qs_error *err)
{
    if (!npy->member)
        npy->member = zip_fopen_index(npy->archive->zip, npy->index, 0);
    if (!npy->member || zip_fseek(npy->member, (zip_int64_t)offset, SEEK_SET) < 0)
        return qs_error_set(err, "damaged zip archive");
    return qs_zip_read(npy->member, to, size, err);
}

/* All the data, with nothing kept open: an archive may have a member for each sample. */
static int read_member(struct npy *npy, void *to, struct qs_error *err)
{
    g_autoptr(zip_file_t) member = zip_fopen_index(npy->archive->zip, npy->index, 0);
    char head[MAX_HEADER];

    if (!member)
        return qs_error_set(err, "%s", zip_strerror(npy->archive->zip));
    if (qs_zip_read(member, head, npy->start, err) < 0 ||
        qs_zip_read(member, to, npy->size - npy->start, err) < 0)
        return -1;
    return qs_zip_read_end(member, err);
}

static int read_data(struct npy *npy, void *to, size_t size, size_t offset, struct qs_error *err)
{
    int result = 0;

    if (npy->archive) {
        bool whole = size == npy->size - npy->start;

        pthread_mutex_lock(&npy->archive->lock);
        if (whole)
            result = read_member(npy, to, err);
        else if (!npy->compressed)
            result = read_stored(npy, to, size, npy->start + offset, err);
        else if (npy->fd < 0)
            result = unpack(npy, err);
        pthread_mutex_unlock(&npy->archive->lock);
        if (result < 0 || whole || !npy->compressed)
            return result;
    }
    return qs_file_read(npy->fd, to, size, npy->start + offset, err);
}

/* In Fortran order each element of a row lies in a run of its own along axis 0. */
static int load_fortran(const struct qs_array *array, size_t first, size_t count, void *to,
                        struct qs_error *err)
{
    size_t size = qs_elements[array->element].size;
    size_t runs = qs_array_row_bytes(array) / size;
    size_t rows = array->shape.dim[0];
    size_t runs_at_once = count == rows ? runs : 1;
    g_autofree char *stored = qs_alloc(count, runs * size, err);
    struct qs_shape shape = array->shape;
    ptrdiff_t from_strides[QS_MAX_RANK];
    ptrdiff_t to_strides[QS_MAX_RANK];

    if (!stored)
        return -1;
    for (size_t run = 0; run < runs; run += runs_at_once)
        if (read_data(array->context, stored + run * count * size, runs_at_once * count * size,
                      (run * rows + first) * size, err) < 0)
            return -1;
    shape.dim[0] = count;
    for (int axis = 0; axis < shape.rank; axis++) {
        from_strides[axis] = (ptrdiff_t)qs_shape_product(&shape, 0, axis);
        to_strides[axis] = (ptrdiff_t)qs_shape_product(&shape, axis + 1, shape.rank);
    }
    qs_strided_copy(to, to_strides, stored, from_strides, &shape, size);
    return 0;
}

static void swap_bytes(void *data, size_t count, size_t size)
{
    for (size_t i = 0; i < count; i++) {
        if (size == 2)
            ((uint16_t *)data)[i] = GUINT16_SWAP_LE_BE(((uint16_t *)data)[i]);
        else if (size == 4)
            ((uint32_t *)data)[i] = GUINT32_SWAP_LE_BE(((uint32_t *)data)[i]);
        else if (size == 8)
            ((uint64_t *)data)[i] = GUINT64_SWAP_LE_BE(((uint64_t *)data)[i]);
    }
}

static int load_rows(const struct qs_array *array, size_t first, size_t count, void *to,
                     struct qs_error *err)
{
    struct npy *npy = array->context;
    size_t row_bytes = qs_array_row_bytes(array);
    size_t size = qs_elements[array->element].size;
    int result = npy->fortran ? load_fortran(array, first, count, to, err)
                              : read_data(npy, to, count * row_bytes, first * row_bytes, err);

    if (result == 0 && npy->swapped)
        swap_bytes(to, count * row_bytes / size, size);
    return result;
}

static void free_npy(void *context)
{
    struct npy *npy = context;

    if (npy->member)
        zip_fclose(npy->member);
    if (npy->archive && npy->fd >= 0)
        close(npy->fd);
    g_free(npy);
}

static int add_array(struct qs_collection *collection, char *name, char head[MAX_HEADER + 1],
                     struct npy npy, struct qs_error *err)
{
    struct qs_array array = {.name = name, .load = load_rows, .free_context = free_npy};

    if (parse_header(head, &array, &npy, err) < 0)
        return -1;
    if (npy.fortran)
        array.block_rows = MAX(FORTRAN_BLOCK_BYTES / MAX(qs_array_row_bytes(&array), 1), 1);
    array.context = g_memdup2(&npy, sizeof npy);
    g_ptr_array_add(collection->arrays, qs_array_new(&array));
    return 0;
}

static void drop_extension(char *name)
{
    if (g_str_has_suffix(name, ".npy") && strlen(name) > strlen(".npy"))
        name[strlen(name) - strlen(".npy")] = '\0';
}

int qs_collect_npy(struct qs_collection *collection, struct qs_error *err)
{
    struct npy npy = {.fd = collection->fd, .size = (size_t)collection->opened.st_size};
    g_autofree char *name = g_path_get_basename(collection->file);
    char head[MAX_HEADER + 1] = "";

    drop_extension(name);
    if (qs_file_read(npy.fd, head, MIN(npy.size, MAX_HEADER), 0, err) < 0)
        return -1;
    return add_array(collection, name, head, npy, err);
}

static int add_member(struct qs_collection *collection, const zip_stat_t *status,
                      struct qs_error *err)
{
    struct npy npy = {.fd = -1, .size = status->size, .archive = collection->context};
    g_autoptr(zip_file_t) member = zip_fopen_index(npy.archive->zip, status->index, 0);
    g_autofree char *name = g_strdup(status->name);
    char head[MAX_HEADER + 1] = "";

    if (!member)
        return qs_error_set(err, "%s", zip_strerror(npy.archive->zip));
    npy.index = status->index;
    npy.compressed = status->comp_method != ZIP_CM_STORE;
    drop_extension(name);
    if (qs_zip_read(member, head, MIN(npy.size, MAX_HEADER), err) < 0)
        return -1;
    return add_array(collection, name, head, npy, err);
}

static void free_archive(void *context)
{
    struct archive *archive = context;

    zip_discard(archive->zip);
    pthread_mutex_destroy(&archive->lock);
    g_free(archive);
}

int qs_collect_npz(struct qs_collection *collection, struct qs_error *err)
{
    zip_t *zip = qs_zip_open(collection->file, err);
    struct archive *archive;

    if (!zip)
        return -1;
    collection->context = archive = g_new(struct archive, 1);
    collection->free_context = free_archive;
    archive->zip = zip;
    pthread_mutex_init(&archive->lock, nullptr);
    zip_int64_t count = zip_get_num_entries(zip, 0);
    if (count > MAX_MEMBERS)
        return qs_error_set(err, "the archive is past the limit of %d members", MAX_MEMBERS);
    for (zip_int64_t i = 0; i < count; i++) {
        struct qs_error problem;
        zip_stat_t status;

        if (zip_stat_index(zip, (zip_uint64_t)i, 0, &status) == 0 &&
            g_str_has_suffix(status.name, ".npy") && add_member(collection, &status, &problem) < 0)
            g_ptr_array_add(collection->refusals,
                            g_strdup_printf("'%s': %s", status.name, problem.message));
    }
    if (collection->arrays->len + collection->refusals->len == 0)
        return qs_error_set(err, "this zip archive holds no .npy arrays");
    return 0;
}
