#include "io/hdf5/writer.h"

#include <string.h>

#include "io/atomic.h"
#include "io/hdf5/driver.h"
#include "io/hdf5/library.h"
#include "io/hdf5/reader.h"

constexpr size_t CHUNK_BYTES = (size_t)64 << 10;

/* A dataset that is being appended to. */
struct growing {
    hid_t id;
    hsize_t dims[QS_MAX_RANK];
};

struct qs_h5_writer {
    struct qs_atomic *atomic;
    struct qs_h5_target target;
    hid_t file, links;
    GHashTable *growing; /* by path */
    json_t *checksums;
    bool failed;
    struct qs_error err;
};

static bool begin(struct qs_h5_writer *writer)
{
    if (writer->failed)
        return false;
    qs_h5_lock();
    qs_h5_prepare();

    return true;
}

/* Passes a result of the library through, and keeps the first failure. */
static hid_t checked(struct qs_h5_writer *writer, hid_t result)
{
    int code = writer->target.failure;

    if ((result < 0 || code) && !writer->failed) {
        writer->failed = true;
        qs_error_set(&writer->err, "cannot write %s: %s", writer->atomic->path,
                     code ? g_strerror(code) : qs_h5_cause().text);
    }
    return result;
}

static void create_file(struct qs_h5_writer *writer)
{
    hid_t creation = H5Pcreate(H5P_FILE_CREATE);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);

    /* Readers then list the root in the order of writing. */
    H5Pset_link_creation_order(creation, H5P_CRT_ORDER_TRACKED | H5P_CRT_ORDER_INDEXED);
    H5Pset_obj_track_times(creation, false);
    /* The 1.8 format is the first with checksums on its metadata. */
    H5Pset_libver_bounds(access, H5F_LIBVER_V18, H5F_LIBVER_V18);
    writer->target.fd = writer->atomic->fd;
    checked(writer, qs_h5_use_target(access, &writer->target));
    writer->links = H5Pcreate(H5P_LINK_CREATE);
    H5Pset_create_intermediate_group(writer->links, 1);
    H5Pset_char_encoding(writer->links, H5T_CSET_UTF8);
    writer->file =
        checked(writer, H5Fcreate(writer->atomic->temporary, H5F_ACC_TRUNC, creation, access));
    H5Pclose(creation);
    H5Pclose(access);
}

struct qs_h5_writer *qs_h5_create(const char *path, struct qs_error *err)
{
    g_autoptr(qs_h5_writer) writer = g_new0(struct qs_h5_writer, 1);

    writer->growing = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, g_free);
    writer->checksums = json_object();
    writer->atomic = qs_atomic_begin(path, err);
    if (!writer->atomic || !begin(writer))
        return nullptr;
    create_file(writer);
    qs_h5_unlock();
    return qs_h5_check(writer, err) < 0 ? nullptr : g_steal_pointer(&writer);
}

int qs_h5_check(const struct qs_h5_writer *writer, struct qs_error *err)
{
    if (writer->failed)
        *err = writer->err;
    return writer->failed ? -1 : 0;
}

static void close_file(struct qs_h5_writer *writer)
{
    GHashTableIter datasets;
    void *dataset;

    qs_h5_lock();
    qs_h5_prepare();
    g_hash_table_iter_init(&datasets, writer->growing);
    while (g_hash_table_iter_next(&datasets, nullptr, &dataset)) {
        checked(writer, H5Dclose(((struct growing *)dataset)->id));
        g_hash_table_iter_remove(&datasets);
    }
    if (writer->links > 0)
        H5Pclose(writer->links);
    if (writer->file > 0)
        checked(writer, H5Fclose(writer->file));
    writer->file = writer->links = 0;
    qs_h5_unlock();
}

int qs_h5_finish(struct qs_h5_writer *writer, struct qs_error *err)
{
    close_file(writer);
    return qs_h5_check(writer, err) < 0 ? -1 : qs_atomic_commit(writer->atomic, err);
}

void qs_h5_writer_free(struct qs_h5_writer *writer)
{
    if (!writer)
        return;
    close_file(writer);
    qs_atomic_free(writer->atomic);
    g_hash_table_destroy(writer->growing);
    json_decref(writer->checksums);
    g_free(writer);
}

void qs_h5_put_group(struct qs_h5_writer *writer, const char *path)
{
    if (!begin(writer))
        return;
    hid_t id =
        checked(writer, H5Gcreate2(writer->file, path, writer->links, H5P_DEFAULT, H5P_DEFAULT));
    if (id >= 0)
        checked(writer, H5Gclose(id));
    qs_h5_unlock();
}

static hid_t new_space(const struct qs_shape *shape, bool grows)
{
    hsize_t dims[QS_MAX_RANK];
    hsize_t limits[QS_MAX_RANK];

    for (int axis = 0; axis < shape->rank; axis++) {
        dims[axis] = shape->dim[axis];
        limits[axis] = grows && (axis == 0 || dims[axis] == 0) ? H5S_UNLIMITED : dims[axis];
    }
    return H5Screate_simple(shape->rank, dims, limits);
}

static void set_chunks(hid_t creation, const struct qs_shape *shape, size_t size, size_t most_rows)
{
    size_t row_bytes = MAX(qs_shape_product(shape, 1, shape->rank) * size, 1);
    hsize_t chunk[QS_MAX_RANK] = {CLAMP(CHUNK_BYTES / row_bytes, 1, most_rows)};

    for (int axis = 1; axis < shape->rank; axis++)
        chunk[axis] = MAX(shape->dim[axis], 1);
    H5Pset_chunk(creation, shape->rank, chunk);
}

enum storage {
    PLAIN,
    COMPRESSED,
    GROWING,
};

static hid_t create_dataset(struct qs_h5_writer *writer, const char *path, hid_t type,
                            const struct qs_shape *shape, enum storage storage)
{
    hid_t creation = H5Pcreate(H5P_DATASET_CREATE);
    hid_t space = new_space(shape, storage == GROWING);

    H5Pset_obj_track_times(creation, false);
    if (storage != PLAIN)
        set_chunks(creation, shape, H5Tget_size(type), storage == GROWING ? 1024 : shape->dim[0]);
    if (storage == COMPRESSED) {
        H5Pset_shuffle(creation);
        H5Pset_deflate(creation, 1);
    }
    hid_t id = checked(
        writer, H5Dcreate2(writer->file, path, type, space, writer->links, creation, H5P_DEFAULT));
    H5Sclose(space);
    H5Pclose(creation);
    return id;
}

/* Closes `type`. */
static void put(struct qs_h5_writer *writer, const char *path, hid_t type,
                const struct qs_shape *shape, const void *data, enum storage storage)
{
    bool empty = qs_shape_count(shape) == 0;
    hid_t id = create_dataset(writer, path, type, shape, empty ? PLAIN : storage);

    if (id >= 0 && !empty)
        checked(writer, H5Dwrite(id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, data));
    if (id >= 0)
        checked(writer, H5Dclose(id));
    H5Tclose(type);
}

static void put_numbers(struct qs_h5_writer *writer, const char *path, enum qs_element element,
                        const struct qs_shape *shape, const void *data, enum storage storage)
{
    if (!begin(writer))
        return;
    put(writer, path, qs_h5_type(element), shape, data, storage);
    qs_h5_unlock();
    json_object_set_new(writer->checksums, path, qs_h5_checksum(element, shape, data));
}

void qs_h5_put_array(struct qs_h5_writer *writer, const char *path, enum qs_element element,
                     const struct qs_shape *shape, const void *data)
{
    put_numbers(writer, path, element, shape, data, PLAIN);
}

void qs_h5_put_sparse(struct qs_h5_writer *writer, const char *path, enum qs_element element,
                      const struct qs_shape *shape, const void *data)
{
    put_numbers(writer, path, element, shape, data, COMPRESSED);
}

void qs_h5_put_tensor(struct qs_h5_writer *writer, const char *path, const struct qs_tensor *tensor)
{
    qs_h5_put_array(writer, path, qs_element_of(tensor->dtype), &tensor->shape, tensor->data);
}

static hid_t string_type(size_t size)
{
    hid_t type = H5Tcopy(H5T_C_S1);

    H5Tset_size(type, size);
    H5Tset_cset(type, H5T_CSET_UTF8);
    return type;
}

void qs_h5_put_json(struct qs_h5_writer *writer, const char *path, const json_t *json)
{
    g_autofree char *text = json_dumps(json, 0);
    struct qs_shape bytes = {1, {text ? strlen(text) : 0}};

    if (!writer->failed && (!text || bytes.dim[0] >= QS_MAX_TEXT)) {
        writer->failed = true;
        qs_error_set(&writer->err, "cannot write %s: '%s' is not valid JSON of under %zu MiB",
                     writer->atomic->path, path, QS_MAX_TEXT >> 20);
    }
    if (!begin(writer))
        return;
    put(writer, path, string_type(bytes.dim[0] + 1), &(struct qs_shape){}, text, PLAIN);
    qs_h5_unlock();
    json_object_set_new(writer->checksums, path, qs_h5_checksum(QS_U8, &bytes, text));
}

void qs_h5_put_checksums(struct qs_h5_writer *writer)
{
    qs_h5_put_json(writer, QS_H5_CHECKSUMS, writer->checksums);
}

static struct growing *find_growing(struct qs_h5_writer *writer, const char *path, hid_t type,
                                    const struct qs_shape *shape)
{
    struct growing *dataset = g_hash_table_lookup(writer->growing, path);

    if (!dataset) {
        dataset = g_new0(struct growing, 1);
        dataset->id = create_dataset(writer, path, type, shape, GROWING);
        for (int axis = 1; axis < shape->rank; axis++)
            dataset->dims[axis] = shape->dim[axis];
        g_hash_table_insert(writer->growing, g_strdup(path), dataset);
    }
    return dataset;
}

static void append_rows(struct qs_h5_writer *writer, struct growing *dataset, hid_t type,
                        const struct qs_shape *shape, const void *data)
{
    hsize_t start[QS_MAX_RANK] = {dataset->dims[0]};
    hsize_t count[QS_MAX_RANK];
    hid_t memory = new_space(shape, false);

    H5Sget_simple_extent_dims(memory, count, nullptr);
    dataset->dims[0] += shape->dim[0];
    checked(writer, H5Dset_extent(dataset->id, dataset->dims));
    hid_t space = H5Dget_space(dataset->id);
    if (!writer->failed && qs_shape_count(shape) > 0) {
        H5Sselect_hyperslab(space, H5S_SELECT_SET, start, nullptr, count, nullptr);
        checked(writer, H5Dwrite(dataset->id, type, memory, space, H5P_DEFAULT, data));
    }
    H5Sclose(space);
    H5Sclose(memory);
}

void qs_h5_append(struct qs_h5_writer *writer, const char *path, enum qs_element element,
                  const struct qs_shape *shape, const void *data)
{
    if (!begin(writer))
        return;
    hid_t type = qs_h5_type(element);
    append_rows(writer, find_growing(writer, path, type, shape), type, shape, data);
    H5Tclose(type);
    qs_h5_unlock();
}

/* Closes `type`. */
static void set_attribute(struct qs_h5_writer *writer, const char *path, const char *name,
                          hid_t type, const void *value)
{
    hid_t space = H5Screate(H5S_SCALAR);
    hid_t id = checked(writer, H5Acreate_by_name(writer->file, path, name, type, space, H5P_DEFAULT,
                                                 H5P_DEFAULT, H5P_DEFAULT));

    if (id >= 0) {
        checked(writer, H5Awrite(id, type, value));
        checked(writer, H5Aclose(id));
    }
    H5Sclose(space);
    H5Tclose(type);
}

void qs_h5_set_text(struct qs_h5_writer *writer, const char *path, const char *name,
                    const char *text)
{
    if (!begin(writer))
        return;
    set_attribute(writer, path, name, string_type(H5T_VARIABLE), (const void *)&text);
    qs_h5_unlock();
}

void qs_h5_set_number(struct qs_h5_writer *writer, const char *path, const char *name,
                      enum qs_element element, const void *number)
{
    if (!begin(writer))
        return;
    set_attribute(writer, path, name, qs_h5_type(element), number);
    qs_h5_unlock();
}
