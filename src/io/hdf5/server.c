/* The child process that reads. It is forked from a program with threads, whose locks it may have
 * inherited: it calls only libc and libhdf5, and none of GLib's containers. */
#include <lzf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/hdf5/library.h"
#include "io/hdf5/protocol.h"

constexpr int LZF_FILTER = 32000;
/* Deflate shrinks by at most 1032 to 1, so an array far larger than its storage was never filled.
 */
constexpr int MAX_EXPANSION = 2048;
constexpr size_t SMALL_ARRAY = (size_t)64 << 20;

/* The object of the last request stays open for the next. */
struct object {
    hid_t id, type, space;
    bool is_attribute;
    struct qs_h5_info info;
    size_t chunk_bytes;
};

struct server {
    hid_t file, links;
    bool met_external_link;
    struct qs_h5_request opened; /* names `object`, if that is open */
    struct object object;
    struct qs_scratch answer;
    size_t answer_size;
    FILE *strings;
    size_t listed;
    struct qs_error err;
};

static int damaged(struct server *server)
{
    return qs_error_set(&server->err, "damaged HDF5 file (%s)", qs_h5_cause().text);
}

/* h5py's own compression. Its third parameter is the size of a chunk. */
static size_t decode_lzf(unsigned flags, size_t count, const unsigned parameters[], size_t size,
                         size_t *capacity, void **buffer)
{
    /* A checksum filter may come before it. */
    unsigned room = count >= 3 ? parameters[2] + 64 : 0;
    void *decoded = flags & H5Z_FLAG_REVERSE && room ? malloc(room) : nullptr;
    size_t length = decoded ? lzf_decompress(*buffer, (unsigned)size, decoded, room) : 0;

    if (length == 0) {
        free(decoded);
        return 0;
    }
    free(*buffer);
    *buffer = decoded;
    *capacity = room;
    return length;
}

static herr_t refuse_link(const char *, const char *, const char *, const char *, unsigned *, hid_t,
                          void *context)
{
    ((struct server *)context)->met_external_link = true;
    return -1;
}

static int open_file(struct server *server, const struct qs_h5_origin *origin)
{
    static const H5Z_class2_t lzf = {H5Z_CLASS_T_VERS,    LZF_FILTER, 0, 1, "lzf",
                                     .filter = decode_lzf};

    qs_h5_prepare();
    H5PLset_loading_state(0);
    H5Zregister(&lzf);
    server->links = H5Pcreate(H5P_LINK_ACCESS);
    H5Pset_elink_cb(server->links, refuse_link, server);
    hid_t access = H5Pcreate(H5P_FILE_ACCESS);
    H5Pset_file_locking(access, false, true);
    /* The parent keeps decoded chunks, and asks for whole ones. */
    H5Pset_cache(access, 0, 0, 0, 1);
    if (origin->image) {
        H5Pset_fapl_core(access, 1, false);
        H5Pset_file_image(access, origin->image, origin->image_size);
    }
    server->file = H5Fopen(origin->path, H5F_ACC_RDONLY, access);
    return server->file < 0 ? damaged(server) : 0;
}

static int check_filters(struct server *server, hid_t creation)
{
    for (int i = 0; i < H5Pget_nfilters(creation); i++) {
        char name[64] = "";
        H5Z_filter_t filter = H5Pget_filter2(creation, (unsigned)i, nullptr, nullptr, nullptr,
                                             sizeof name, name, nullptr);

        if (H5Zfilter_avail(filter) <= 0)
            return qs_error_set(&server->err,
                                "the compression '%s' (filter %d) is not supported; "
                                "save the data with gzip, lzf or none",
                                name, filter);
    }
    return 0;
}

/* This must come before H5Dget_space, which opens the sources of a virtual dataset. */
static int check_storage(struct server *server, struct object *object)
{
    hid_t creation = H5Dget_create_plist(object->id);
    hsize_t chunk[H5S_MAX_RANK];
    int result;

    if (creation < 0)
        return damaged(server);
    if (H5Pget_layout(creation) == H5D_VIRTUAL)
        result = qs_error_set(&server->err, "virtual datasets are refused: they read other files");
    else if (H5Pget_external_count(creation) != 0)
        result = qs_error_set(&server->err, "external storage is refused: it reads other files");
    else
        result = check_filters(server, creation);
    if (H5Pget_layout(creation) == H5D_CHUNKED) {
        int rank = H5Pget_chunk(creation, H5S_MAX_RANK, chunk);

        object->chunk_bytes = sizeof(double);
        for (int axis = 0; axis < MIN(rank, H5S_MAX_RANK); axis++)
            object->chunk_bytes =
                MIN(qs_size_multiply(object->chunk_bytes, chunk[axis]), UINT32_MAX);
        if (rank > 0 && H5Pget_nfilters(creation) > 0)
            object->info.chunk_rows = chunk[0];
    }
    H5Pclose(creation);
    return result;
}

static int element_of(hid_t type)
{
    size_t size = H5Tget_size(type);

    switch (H5Tget_class(type)) {
    case H5T_FLOAT:
        if (size == 2)
            return H5Tget_ebias(type) == 15 ? QS_F16 : QS_BF16;
        return size == 4 ? QS_F32 : QS_F64;
    case H5T_INTEGER:
        return qs_element_find(H5Tget_sign(type) == H5T_SGN_NONE ? 'u' : 'i', size);
    case H5T_ENUM:
        return size == 1 && H5Tget_member_index(type, "TRUE") >= 0 ? QS_B8 : QS_I64;
    default:
        return -1;
    }
}

static int describe_array(struct server *server, struct object *object)
{
    struct qs_h5_info *info = &object->info;
    hsize_t dims[H5S_MAX_RANK];

    object->type = object->is_attribute ? H5Aget_type(object->id) : H5Dget_type(object->id);
    object->space = object->is_attribute ? H5Aget_space(object->id) : H5Dget_space(object->id);
    int rank = H5Sget_simple_extent_ndims(object->space);
    if (object->type < 0 || rank < 0)
        return damaged(server);
    if (rank > QS_MAX_RANK)
        return qs_error_set(&server->err, "rank %d is past the limit of %d", rank, QS_MAX_RANK);
    H5Sget_simple_extent_dims(object->space, dims, nullptr);
    info->shape.rank = rank;
    for (int axis = 0; axis < rank; axis++)
        info->shape.dim[axis] = dims[axis];
    if (H5Sget_simple_extent_type(object->space) == H5S_NULL)
        info->shape.rank = 1;
    int element = element_of(object->type);
    info->element = element < 0 ? QS_U8 : (enum qs_element)element;
    if (element >= 0)
        info->kind = QS_H5_NUMBERS;
    else
        info->kind = H5Tget_class(object->type) == H5T_STRING ? QS_H5_TEXT : QS_H5_OTHER;
    return 0;
}

static void close_object(struct server *server)
{
    const hid_t ids[] = {server->object.type, server->object.space, server->object.id};

    for (size_t i = 0; i < G_N_ELEMENTS(ids); i++)
        if (ids[i] > 0)
            H5Idec_ref(ids[i]);
    server->object = (struct object){};
    server->opened.path[0] = '\0';
}

static int open_attribute(struct server *server, struct object *object, const char *name)
{
    hid_t owner = object->id;
    htri_t exists = H5Aexists(owner, name);

    if (exists <= 0)
        return exists < 0 ? damaged(server) : 0;
    object->id = H5Aopen(owner, name, H5P_DEFAULT);
    object->is_attribute = true;
    if (object->id < 0)
        return damaged(server);
    H5Oclose(owner);
    return describe_array(server, object);
}

static int open_object(struct server *server, const struct qs_h5_request *request)
{
    struct object *object = &server->object;

    close_object(server);
    server->met_external_link = false;
    object->id = H5Oopen(server->file, request->path, server->links);
    if (server->met_external_link)
        return qs_error_set(&server->err, "external links are refused: they read other files");
    if (object->id < 0)
        return qs_h5_cause().not_found ? 0 : damaged(server);
    if (request->attribute[0])
        return open_attribute(server, object, request->attribute);
    if (H5Iget_type(object->id) != H5I_DATASET) {
        object->info.kind = H5Iget_type(object->id) == H5I_GROUP ? QS_H5_GROUP : QS_H5_OTHER;
        return 0;
    }
    return check_storage(server, object) < 0 ? -1 : describe_array(server, object);
}

static void *reserve_answer(struct server *server, size_t size)
{
    qs_h5_allow(MIN(size, SIZE_MAX / 2) + server->object.chunk_bytes);
    server->answer_size = size;
    /* Not qs_alloc, whose message would need GLib. */
    if (!server->answer.data || server->answer.capacity < size) {
        free(server->answer.data);
        server->answer = (struct qs_scratch){malloc(MAX(size, 1)), size};
    }
    if (!server->answer.data)
        qs_error_set(&server->err, "out of memory: cannot allocate %zu bytes", size);
    return server->answer.data;
}

static int read_whole(struct server *server, hid_t type, void *to)
{
    const struct object *object = &server->object;
    herr_t status = object->is_attribute
                        ? H5Aread(object->id, type, to)
                        : H5Dread(object->id, type, H5S_ALL, H5S_ALL, H5P_DEFAULT, to);

    return status < 0 ? damaged(server) : 0;
}

static int read_all_numbers(struct server *server)
{
    const struct object *object = &server->object;
    const struct qs_h5_info *info = &object->info;
    size_t size = qs_size_multiply(qs_shape_count(&info->shape), qs_elements[info->element].size);

    if (size > SMALL_ARRAY &&
        (object->is_attribute || size / MAX_EXPANSION > H5Dget_storage_size(object->id)))
        return qs_error_set(&server->err, "it declares the shape %s, but the file lacks the data",
                            qs_shape_text(&info->shape).text);
    if (!reserve_answer(server, size))
        return -1;
    hid_t type = qs_h5_type(info->element);
    int result = size ? read_whole(server, type, server->answer.data) : 0;
    H5Tclose(type);
    return result;
}

static int read_rows(struct server *server, const struct qs_h5_request *request)
{
    const struct object *object = &server->object;
    struct qs_shape shape = object->info.shape;
    hsize_t start[QS_MAX_RANK] = {request->first};
    hsize_t count[QS_MAX_RANK];
    int result = 0;

    shape.dim[0] = request->count;
    for (int axis = 0; axis < shape.rank; axis++)
        count[axis] = shape.dim[axis];
    if (!reserve_answer(server, qs_size_multiply(qs_shape_count(&shape),
                                                 qs_elements[object->info.element].size)))
        return -1;
    hid_t memory = H5Screate_simple(shape.rank, count, nullptr);
    hid_t type = qs_h5_type(object->info.element);
    if ((shape.rank > 0 &&
         H5Sselect_hyperslab(object->space, H5S_SELECT_SET, start, nullptr, count, nullptr) < 0) ||
        H5Dread(object->id, type, memory, object->space, H5P_DEFAULT, server->answer.data) < 0)
        result = damaged(server);
    H5Tclose(type);
    H5Sclose(memory);
    return result;
}

static int read_strings(struct server *server)
{
    const struct object *object = &server->object;
    size_t count = qs_shape_count(&object->info.shape);
    size_t width = H5Tget_size(object->type);
    bool variable = H5Tis_variable_str(object->type) > 0;

    if (qs_size_multiply(count, width) > QS_MAX_TEXT)
        return qs_error_set(&server->err, "text is past the limit of %zu MiB", QS_MAX_TEXT >> 20);
    if (count == 0)
        return 0;
    char *stored = reserve_answer(server, count * width);
    if (!stored || read_whole(server, object->type, stored) < 0)
        return -1;
    for (size_t i = 0; i < count; i++) {
        char *text = variable ? ((char **)stored)[i] : stored + i * width;

        if (text)
            fwrite(text, 1, strnlen(text, variable ? QS_MAX_TEXT : width), server->strings);
        fputc('\0', server->strings);
        if (variable)
            H5free_memory(text);
    }
    return 0;
}

static herr_t list_link(hid_t group, const char *path, const H5L_info_t *link, void *context)
{
    struct server *server = context;
    bool wanted = true;

    if (++server->listed > QS_H5_MAX_OBJECTS)
        return 1;
    qs_h5_allow(0);
    if (link->type == H5L_TYPE_HARD) {
        hid_t id = H5Oopen(group, path, server->links);

        wanted = id < 0 || H5Iget_type(id) == H5I_DATASET;
        H5Oclose(id);
    }
    if (wanted)
        fwrite(path, 1, strlen(path) + 1, server->strings);
    return 0;
}

static int list_datasets(struct server *server)
{
    server->listed = 0;
    herr_t status = H5Lvisit(server->file, H5_INDEX_NAME, H5_ITER_INC, list_link, server);
    if (status > 0)
        return qs_error_set(&server->err, "the file is past the limit of %d groups and datasets",
                            QS_H5_MAX_OBJECTS);
    return status < 0 ? damaged(server) : 0;
}

static int answer(struct server *server, const struct qs_h5_request *request)
{
    const struct qs_h5_info *info = &server->object.info;

    if (request->verb == QS_H5_LIST)
        return list_datasets(server);
    if (strcmp(request->path, server->opened.path) != 0 ||
        strcmp(request->attribute, server->opened.attribute) != 0) {
        if (open_object(server, request) < 0)
            return -1;
        server->opened = *request;
    }
    if (request->verb == QS_H5_DESCRIBE) {
        fwrite(info, sizeof *info, 1, server->strings);
        return 0;
    }
    if (info->kind == QS_H5_TEXT)
        return read_strings(server);
    if (info->kind != QS_H5_NUMBERS)
        return qs_error_set(&server->err, "it holds neither numbers nor text");
    return request->verb == QS_H5_READ_ROWS ? read_rows(server, request) : read_all_numbers(server);
}

static bool reply(int socket, const struct server *server, int result, const void *data,
                  size_t size)
{
    struct qs_h5_reply header = {result < 0, result < 0 ? strlen(server->err.message) : size};

    return qs_h5_send(socket, &header, sizeof header) &&
           qs_h5_send(socket, result < 0 ? server->err.message : data, header.size);
}

/* Numbers are sent from `answer`, and everything else from `strings`. */
static bool serve_request(int socket, struct server *server, const struct qs_h5_request *request)
{
    char *written = nullptr;
    size_t size = 0;

    qs_h5_allow(0);
    server->answer_size = 0;
    server->strings = open_memstream(&written, &size);
    if (!server->strings)
        return false;
    int result = answer(server, request);
    if (fclose(server->strings) != 0)
        result = qs_error_set(&server->err, "out of memory");
    bool sent = size ? reply(socket, server, result, written, size)
                     : reply(socket, server, result, server->answer.data, server->answer_size);
    free(written);
    return sent;
}

[[noreturn]] void qs_h5_serve(int socket, const struct qs_h5_origin *origin)
{
    static struct server server;
    struct qs_h5_request request;

    socket = qs_h5_confine(socket);
    qs_h5_allow(origin->image_size);
    if (reply(socket, &server, open_file(&server, origin), nullptr, 0))
        while (qs_h5_receive(socket, &request, sizeof request) &&
               serve_request(socket, &server, &request))
            continue;
    _exit(0);
}
