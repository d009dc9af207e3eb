/* Decoding a TensorProto, whose values may be in a typed list, in raw bytes or in another file. */
#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/file.h"
#include "io/onnx/parse.h"
#include "ops/common.h"

constexpr int EXTERNAL = 1;              /* TensorProto.DataLocation */
constexpr size_t CHUNK_VALUES = 1 << 16; /* read from a file at a time */

/* Little-endian values, each in the low bytes of a slot. */
struct slots {
    const void *data;
    size_t count, size;
};

/* Fills the tensor from element `first` on. */
static void decode(struct slots slots, const struct qs_element_info *type, struct qs_tensor *tensor,
                   size_t first)
{
    enum qs_element element = (enum qs_element)(type - qs_elements);
    size_t size = qs_dtype_size(tensor->dtype);
    size_t run = slots.size == type->size ? slots.count : 1;
    char *to = (char *)tensor->data + first * size;

    for (size_t i = 0; i < slots.count; i += run)
        qs_element_convert(element == QS_U64 ? QS_I64 : element,
                           (const char *)slots.data + i * slots.size, tensor->dtype, to + i * size,
                           run);
    /* The lowest double, as a mask, must stay finite. */
    for (size_t i = 0; element == QS_F64 && i < slots.count; i++)
        if (isfinite(((const double *)slots.data)[i]))
            ((float *)tensor->data)[first + i] =
                CLAMP(((float *)tensor->data)[first + i], -G_MAXFLOAT, G_MAXFLOAT);
}

static struct slots inline_slots(const QsOnnx__Tensor *proto, size_t size)
{
    if (proto->raw_data.len)
        return (struct slots){proto->raw_data.data, proto->raw_data.len / size, size};
    switch (proto->data_type) {
    case QS_ONNX_FLOAT:
        return (struct slots){proto->float_data, proto->n_float_data, sizeof(float)};
    case QS_ONNX_DOUBLE:
        return (struct slots){proto->double_data, proto->n_double_data, sizeof(double)};
    case QS_ONNX_INT64:
        return (struct slots){proto->int64_data, proto->n_int64_data, sizeof(int64_t)};
    case QS_ONNX_UINT32:
    case QS_ONNX_UINT64:
        return (struct slots){proto->uint64_data, proto->n_uint64_data, sizeof(uint64_t)};
    default:
        return (struct slots){proto->int32_data, proto->n_int32_data, sizeof(int32_t)};
    }
}

static const char *external_entry(const QsOnnx__Tensor *proto, const char *key,
                                  const char *fallback)
{
    for (size_t i = 0; i < proto->n_external_data; i++)
        if (strcmp(proto->external_data[i]->key, key) == 0)
            return proto->external_data[i]->value;
    return fallback;
}

/* The real path of a file inside the folder, after following links; to be freed. */
static char *resolve_inside(const char *folder, const char *location, struct qs_error *err)
{
    g_auto(GStrv) parts = g_strsplit(location, "/", -1);
    g_autofree char *joined = g_build_filename(folder, location, nullptr);
    g_autofree char *root = realpath(folder, nullptr);
    g_autofree char *prefix = root ? g_build_filename(root, "/", nullptr) : nullptr;
    g_autofree char *real = nullptr;

    if (prefix && !g_path_is_absolute(location) &&
        !g_strv_contains((const char *const *)parts, "..")) {
        real = realpath(joined, nullptr);
        if (!real) {
            qs_error_set(err, "%s", g_strerror(errno));
            return nullptr;
        }
        if (g_str_has_prefix(real, prefix))
            return g_steal_pointer(&real);
    }
    qs_error_set(err, "it lies outside the model's folder; copy it there");
    return nullptr;
}

static struct qs_tensor *read_range(int fd, size_t offset, const struct qs_element_info *type,
                                    const struct qs_shape *shape, struct qs_error *err)
{
    size_t count = qs_shape_count(shape);
    size_t size = (size_t)MAX(lseek(fd, 0, SEEK_END), 0);

    if (offset > size || count * type->size > size - offset) {
        qs_error_set(err, "the file ends before the tensor does");
        return nullptr;
    }
    g_autoptr(qs_tensor) tensor = qs_tensor_new(type->dtype, shape, err);
    g_autofree void *chunk = g_malloc_n(CHUNK_VALUES, type->size);
    for (size_t done = 0; tensor && done < count; done += CHUNK_VALUES) {
        struct slots slots = {chunk, MIN(count - done, CHUNK_VALUES), type->size};

        if (qs_file_read(fd, chunk, slots.count * slots.size, offset + done * slots.size, err) < 0)
            return nullptr;
        decode(slots, type, tensor, done);
    }
    return g_steal_pointer(&tensor);
}

static struct qs_tensor *read_external(const QsOnnx__Tensor *proto, const char *folder,
                                       const struct qs_element_info *type,
                                       const struct qs_shape *shape, struct qs_error *err)
{
    const char *length = external_entry(proto, "length", nullptr);
    g_autofree char *path = resolve_inside(folder, external_entry(proto, "location", ""), err);
    size_t bytes = qs_shape_count(shape) * type->size;
    guint64 offset;

    if (!path)
        return nullptr;
    if (!g_ascii_string_to_unsigned(external_entry(proto, "offset", "0"), 10, 0, INT64_MAX, &offset,
                                    nullptr) ||
        (length && !g_ascii_string_to_unsigned(length, 10, bytes, bytes, nullptr, nullptr))) {
        qs_error_set(err, "its offset or length does not fit the tensor");
        return nullptr;
    }
    int fd = qs_file_open(path, &(size_t){}, err);
    if (fd < 0)
        return nullptr;
    struct qs_tensor *tensor = read_range(fd, offset, type, shape, err);
    close(fd);
    return tensor;
}

static int read_shape(const QsOnnx__Tensor *proto, struct qs_shape *shape, struct qs_error *err)
{
    struct qs_list sizes = {.count = (int)MIN(proto->n_dims, INT_MAX)};

    for (size_t i = 0; i < MIN(proto->n_dims, QS_MAX_RANK); i++)
        sizes.at[i] = proto->dims[i];
    return qs_list_to_shape(&sizes, shape, err);
}

struct qs_tensor *qs_onnx_tensor_read(const struct qs_onnx_file *file, const QsOnnx__Tensor *proto,
                                      struct qs_error *err)
{
    const struct qs_element_info *type = qs_type_find(proto->data_type, err);
    struct qs_shape shape;

    if (!type || read_shape(proto, &shape, err) < 0)
        return nullptr;
    if (proto->data_location == EXTERNAL) {
        struct qs_tensor *tensor = read_external(proto, file->folder, type, &shape, err);

        if (!tensor)
            qs_error_prefix(err, "external data '%s'", external_entry(proto, "location", ""));
        return tensor;
    }
    struct slots slots = inline_slots(proto, type->size);
    size_t count = slots.count + proto->file_length / type->size;
    if (count != qs_shape_count(&shape) ||
        (proto->raw_data.len | proto->file_length) % type->size) {
        qs_error_set(err, "it holds %zu values, but its shape is %s", count,
                     qs_shape_text(&shape).text);
        return nullptr;
    }
    if (proto->file_length)
        return read_range(file->fd, proto->file_offset, type, &shape, err);
    struct qs_tensor *tensor = qs_tensor_new(type->dtype, &shape, err);
    if (tensor)
        decode(slots, type, tensor, 0);
    return tensor;
}
