/* Decoding a TensorProto, whose values may be in a typed list, in raw bytes or in another file. */
#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/memory.h"
#include "base/vector.h"
#include "io/onnx/format.h"
#include "ops/common.h"

constexpr int EXTERNAL = 1; /* TensorProto.DataLocation */

/* Little-endian values, each in the low bytes of a slot. */
struct slots {
    const void *data;
    size_t count, size;
};

static float half_to_float(uint32_t half)
{
    uint32_t magnitude = (half & 0x7fffU) << 13;
    /* Multiplying by 2^112 moves the exponent from a half's bias to a float's. */
    float value = qs_bits_float(magnitude) * 0x1p112F;

    if ((half & 0x7c00U) == 0)
        value = (float)(half & 0x3ffU) * 0x1p-24F;
    if ((half & 0x7c00U) == 0x7c00U)
        value = qs_bits_float(magnitude | 0x7f800000U);
    return half & 0x8000U ? -value : value;
}

static float decode_float(uint64_t bits, int onnx_type)
{
    double wide;

    if (onnx_type == QS_ONNX_FLOAT16)
        return half_to_float((uint32_t)bits);
    if (onnx_type == QS_ONNX_BFLOAT16)
        return qs_bits_float((uint32_t)bits << 16);
    memcpy(&wide, &bits, sizeof wide);
    return isfinite(wide) ? (float)CLAMP(wide, -G_MAXFLOAT, G_MAXFLOAT) : (float)wide;
}

static void decode(struct slots slots, int onnx_type, const struct qs_type_info *type,
                   struct qs_tensor *tensor)
{
    if (onnx_type == QS_ONNX_FLOAT && slots.count) {
        memcpy(tensor->data, slots.data, slots.count * sizeof(float));
        return;
    }
    for (size_t i = 0; i < slots.count; i++) {
        uint64_t bits = 0;

        memcpy(&bits, (const char *)slots.data + i * slots.size, slots.size);
        if (type->dtype == QS_FLOAT)
            ((float *)tensor->data)[i] = decode_float(bits, onnx_type);
        else if (type->dtype == QS_INT64)
            ((int64_t *)tensor->data)[i] = qs_type_wrap(type, (int64_t)bits);
        else
            ((uint8_t *)tensor->data)[i] = bits != 0;
    }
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

static void *read_range(int file, uint64_t offset, size_t bytes, struct qs_error *err)
{
    struct stat status;

    if (fstat(file, &status) < 0 || !S_ISREG(status.st_mode)) {
        qs_error_set(err, "it is not a regular file");
        return nullptr;
    }
    if (offset > (uint64_t)status.st_size || bytes > (uint64_t)status.st_size - offset) {
        qs_error_set(err, "the file ends before the tensor does");
        return nullptr;
    }
    g_autofree char *data = qs_alloc(bytes, 1, err);
    for (size_t done = 0; data && done < bytes;) {
        ssize_t got = pread(file, data + done, bytes - done, (off_t)(offset + done));

        if (got <= 0) {
            qs_error_set(err, "%s", got < 0 ? g_strerror(errno) : "the file was cut short");
            return nullptr;
        }
        done += (size_t)got;
    }
    return g_steal_pointer(&data);
}

static void *read_external(const QsOnnx__Tensor *proto, const char *folder, size_t bytes,
                           struct qs_error *err)
{
    const char *length = external_entry(proto, "length", nullptr);
    g_autofree char *path = resolve_inside(folder, external_entry(proto, "location", ""), err);
    guint64 offset;

    if (!path)
        return nullptr;
    if (!g_ascii_string_to_unsigned(external_entry(proto, "offset", "0"), 10, 0, INT64_MAX, &offset,
                                    nullptr) ||
        (length && !g_ascii_string_to_unsigned(length, 10, bytes, bytes, nullptr, nullptr))) {
        qs_error_set(err, "its offset or length does not fit the tensor");
        return nullptr;
    }
    /* Without O_NONBLOCK, opening a named pipe would wait for ever. */
    int file = open(path, O_RDONLY | O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC);
    if (file < 0) {
        qs_error_set(err, "%s", g_strerror(errno));
        return nullptr;
    }
    void *data = read_range(file, offset, bytes, err);
    close(file);
    return data;
}

static int read_shape(const QsOnnx__Tensor *proto, struct qs_shape *shape, struct qs_error *err)
{
    struct qs_list sizes = {.count = (int)MIN(proto->n_dims, INT_MAX)};

    for (size_t i = 0; i < MIN(proto->n_dims, QS_MAX_RANK); i++)
        sizes.at[i] = proto->dims[i];
    return qs_list_to_shape(&sizes, shape, err);
}

struct qs_tensor *qs_onnx_tensor_read(const QsOnnx__Tensor *proto, const char *folder,
                                      struct qs_error *err)
{
    const struct qs_type_info *type = qs_type_find(proto->data_type, err);
    g_autofree void *external = nullptr;
    struct qs_shape shape;

    if (!type || read_shape(proto, &shape, err) < 0)
        return nullptr;
    size_t size = (size_t)type->bits / 8;
    struct slots slots = inline_slots(proto, size);
    if (proto->data_location == EXTERNAL) {
        external = read_external(proto, folder, qs_shape_count(&shape) * size, err);
        if (!external) {
            qs_error_prefix(err, "external data '%s'", external_entry(proto, "location", ""));
            return nullptr;
        }
        slots = (struct slots){external, qs_shape_count(&shape), size};
    }
    if (slots.count != qs_shape_count(&shape) || proto->raw_data.len % size != 0) {
        qs_error_set(err, "it holds %zu values, but its shape is %s", slots.count,
                     qs_shape_text(&shape).text);
        return nullptr;
    }
    struct qs_tensor *tensor = qs_tensor_new(type->dtype, &shape, err);
    if (tensor)
        decode(slots, proto->data_type, type, tensor);
    return tensor;
}
