/* Whole objects, checked as they come from the child. */
#include "io/hdf5/reader.h"

#include <inttypes.h>
#include <string.h>
#include <xxhash.h>

#include "io/hdf5/protocol.h"

static int name_in_error(const char *path, const char *attribute, struct qs_error *err)
{
    if (attribute)
        return qs_error_prefix(err, "attribute '%s' of '%s'", attribute, path);
    return qs_error_prefix(err, "'%s'", path);
}

static bool is_sound(const struct qs_h5_info *info)
{
    return (unsigned)info->kind <= QS_H5_OTHER && (unsigned)info->element < QS_ELEMENT_COUNT &&
           (unsigned)info->shape.rank <= QS_MAX_RANK;
}

int qs_h5_describe(struct qs_h5_reader *reader, const char *path, const char *attribute,
                   struct qs_h5_info *info, struct qs_error *err)
{
    size_t size = 0;
    g_autofree struct qs_h5_info *answer =
        qs_h5_ask(reader, QS_H5_DESCRIBE, path, attribute, sizeof *info, &size, err);

    *info = (struct qs_h5_info){};
    if (answer && size == sizeof *info && is_sound(answer)) {
        *info = *answer;
        return 0;
    }
    if (answer)
        qs_error_set(err, "damaged HDF5 file");
    return name_in_error(path, attribute, err);
}

bool qs_h5_has(struct qs_h5_reader *reader, const char *path, const char *attribute)
{
    struct qs_h5_info info;
    struct qs_error ignored;

    return qs_h5_describe(reader, path, attribute, &info, &ignored) == 0 &&
           info.kind != QS_H5_MISSING;
}

static char **split_strings(const char *joined, size_t size)
{
    GPtrArray *strings = g_ptr_array_new();

    for (size_t at = 0; at < size; at += strlen(joined + at) + 1)
        g_ptr_array_add(strings, g_strdup(joined + at));
    g_ptr_array_add(strings, nullptr);
    return (char **)g_ptr_array_free(strings, false);
}

char **qs_h5_list(struct qs_h5_reader *reader, struct qs_error *err)
{
    size_t size = 0;
    g_autofree char *joined = qs_h5_ask(reader, QS_H5_LIST, "/", nullptr, QS_MAX_TEXT, &size, err);

    return joined ? split_strings(joined, size) : nullptr;
}

json_t *qs_h5_checksum(enum qs_element element, const struct qs_shape *shape, const void *data)
{
    g_autofree char *form =
        g_strconcat(qs_elements[element].name, qs_shape_text(shape).text, nullptr);
    size_t size = qs_shape_count(shape) * qs_elements[element].size;
    uint64_t hash = XXH3_64bits_withSeed(data, size, XXH3_64bits(form, strlen(form)));

    return json_sprintf("%016" PRIx64, hash);
}

int qs_h5_require_checksums(struct qs_h5_reader *reader, struct qs_error *err)
{
    reader->checksums = qs_h5_read_json(reader, QS_H5_CHECKSUMS, nullptr, err);
    return reader->checksums ? 0 : -1;
}

static int verify(const struct qs_h5_reader *reader, const char *path, enum qs_element element,
                  const struct qs_shape *shape, const void *data, struct qs_error *err)
{
    if (!reader->checksums)
        return 0;

    json_auto_t *actual = qs_h5_checksum(element, shape, data);

    if (!json_equal(actual, json_object_get(reader->checksums, path)))
        return qs_error_set(err, "'%s' fails its checksum: the file is damaged or was edited",
                            path);
    return 0;
}

static int expect_kind(const struct qs_h5_info *info, enum qs_h5_kind kind, struct qs_error *err)
{
    if (info->kind == QS_H5_MISSING)
        return qs_error_set(err, "it is missing");
    if (info->kind != kind)
        return qs_error_set(err, "it does not hold %s", kind == QS_H5_TEXT ? "text" : "numbers");
    return qs_shape_check(&info->shape, err);
}

static void *read_numbers(struct qs_h5_reader *reader, const char *path, const char *attribute,
                          const struct qs_h5_info *info, struct qs_error *err)
{
    size_t expected = qs_shape_count(&info->shape) * qs_elements[info->element].size;
    g_autofree void *data = nullptr;
    size_t size = 0;

    if (expect_kind(info, QS_H5_NUMBERS, err) == 0)
        data = qs_h5_ask(reader, QS_H5_READ_ALL, path, attribute, expected, &size, err);
    if (data && size != expected)
        qs_error_set(err, "damaged HDF5 file");
    if (!data || size != expected) {
        name_in_error(path, attribute, err);
        return nullptr;
    }
    if (verify(reader, path, info->element, &info->shape, data, err) < 0)
        return nullptr;
    return g_steal_pointer(&data);
}

int qs_h5_read_exactly(struct qs_h5_reader *reader, const char *path, enum qs_element element,
                       size_t count, void *to, struct qs_error *err)
{
    struct qs_h5_info info;

    if (qs_h5_describe(reader, path, nullptr, &info, err) < 0)
        return -1;
    if (info.kind != QS_H5_NUMBERS || info.element != element ||
        qs_shape_count(&info.shape) != count)
        return qs_error_set(err, "'%s' should hold %zu numbers of type %s", path, count,
                            qs_elements[element].name);
    g_autofree void *data = read_numbers(reader, path, nullptr, &info, err);
    if (!data)
        return -1;
    memcpy(to, data, count * qs_elements[element].size);
    return 0;
}

struct qs_tensor *qs_h5_read_tensor(struct qs_h5_reader *reader, const char *path,
                                    const char *attribute, struct qs_error *err)
{
    struct qs_tensor *tensor = nullptr;
    g_autofree void *data = nullptr;
    struct qs_h5_info info;

    if (qs_h5_describe(reader, path, attribute, &info, err) == 0)
        data = read_numbers(reader, path, attribute, &info, err);
    /* Weights are kept in the block that they arrived in. */
    if (data && info.element == QS_F32) {
        struct qs_tensor whole = {QS_FLOAT, info.shape, .data = g_steal_pointer(&data),
                                  .references = 1};

        return g_memdup2(&whole, sizeof whole);
    }
    if (data)
        tensor = qs_tensor_new(qs_elements[info.element].dtype, &info.shape, err);
    if (tensor)
        qs_element_convert(info.element, data, tensor->dtype, tensor->data,
                           qs_tensor_count(tensor));
    return tensor;
}

char **qs_h5_read_strings(struct qs_h5_reader *reader, const char *path, const char *attribute,
                          struct qs_error *err)
{
    g_autofree char *joined = nullptr;
    struct qs_h5_info info;
    size_t size = 0;

    if (qs_h5_describe(reader, path, attribute, &info, err) < 0)
        return nullptr;
    if (info.kind != QS_H5_MISSING && qs_shape_count(&info.shape) == 0)
        return g_new0(char *, 1);
    if (expect_kind(&info, QS_H5_TEXT, err) == 0)
        joined = qs_h5_ask(reader, QS_H5_READ_ALL, path, attribute, QS_MAX_TEXT, &size, err);
    if (!joined) {
        name_in_error(path, attribute, err);
        return nullptr;
    }
    return split_strings(joined, size);
}

char *qs_h5_read_text(struct qs_h5_reader *reader, const char *path, const char *attribute,
                      struct qs_error *err)
{
    g_auto(GStrv) strings = qs_h5_read_strings(reader, path, attribute, err);
    g_autofree char *text = strings ? g_strjoinv("", strings) : nullptr;

    if (!text || verify(reader, path, QS_U8, &(struct qs_shape){1, {strlen(text)}}, text, err) < 0)
        return nullptr;
    return g_steal_pointer(&text);
}

json_t *qs_h5_read_json(struct qs_h5_reader *reader, const char *path, const char *attribute,
                        struct qs_error *err)
{
    g_autofree char *text = qs_h5_read_text(reader, path, attribute, err);
    json_t *json = text ? qs_json_parse(text, err) : nullptr;

    if (text && !json)
        name_in_error(path, attribute, err);
    return json;
}
