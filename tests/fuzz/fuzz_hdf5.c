/* Our models and snapshots, and Keras files. libhdf5 reads in a child process and is not what is
 * tested, so this file takes the place of src/io/hdf5/link.c and answers for the child.
 *
 * The input is a JSON object with a member for each PATH or PATH@ATTRIBUTE of the file:
 *     "text" or ["text", ...]
 *     {"json": value}                   that value as text
 *     {"type", "shape", "values"}       numbers; the values are repeated as needed
 *     anything else                     a group
 * With the members "config.json" and "metadata.json" it stands for a .keras archive. */
#include <string.h>

#include "base/memory.h"
#include "fuzz/fuzz.h"
#include "io/hdf5/protocol.h"
#include "quantscope/export.h"
#include "quantscope/model.h"
#include "quantscope/snapshot.h"

#define SIGNATURE "\x89HDF\r\n\x1a\n"

const char fuzz_name[] = "hdf5";

static json_t *file;

struct qs_h5_reader *qs_h5_open(G_GNUC_UNUSED const char *path, G_GNUC_UNUSED struct qs_error *err)
{
    return g_new0(struct qs_h5_reader, 1);
}

struct qs_h5_reader *qs_h5_open_image(G_GNUC_UNUSED void *image, G_GNUC_UNUSED size_t size,
                                      struct qs_error *err)
{
    return qs_h5_open(nullptr, err);
}

void qs_h5_close(struct qs_h5_reader *reader)
{
    if (reader)
        json_decref(reader->checksums);
    g_free(reader);
}

int qs_h5_read_rows(G_GNUC_UNUSED struct qs_h5_reader *reader, G_GNUC_UNUSED const char *path,
                    G_GNUC_UNUSED size_t first, G_GNUC_UNUSED size_t count, void *to, size_t size,
                    G_GNUC_UNUSED struct qs_error *err)
{
    memset(to, 0, size);
    return 0;
}

static struct qs_h5_info describe(const json_t *object)
{
    const json_t *shape = json_object_get(object, "shape");
    struct qs_h5_info info = {.kind = object ? QS_H5_GROUP : QS_H5_MISSING};

    if (json_is_string(object) || json_object_get(object, "json")) {
        info.kind = QS_H5_TEXT;
    } else if (json_is_array(object)) {
        info.kind = QS_H5_TEXT;
        info.shape = (struct qs_shape){1, {json_array_size(object)}};
    } else if (shape) {
        info.kind = QS_H5_NUMBERS;
        info.element = (enum qs_element)qs_element_named(qs_json_get_text(object, "type", ""));
        info.shape.rank = (int)json_array_size(shape);
        for (int axis = 0; axis < MIN(info.shape.rank, QS_MAX_RANK); axis++)
            info.shape.dim[axis] = (size_t)json_integer_value(json_array_get(shape, (size_t)axis));
    }
    return info;
}

static void append_string(GString *answer, const char *text)
{
    if (text)
        g_string_append_len(answer, text, (gssize)strlen(text) + 1);
}

/* To be freed. */
static char *text_of(const json_t *object)
{
    const json_t *json = json_object_get(object, "json");

    return json ? json_dumps(json, JSON_ENCODE_ANY) : g_strdup(json_string_value(object));
}

static void *read_text(const json_t *object, size_t *size)
{
    GString *answer = g_string_new(nullptr);
    g_autofree char *text = text_of(object);

    append_string(answer, text);
    for (size_t i = 0; i < json_array_size(object); i++)
        append_string(answer, json_string_value(json_array_get(object, i)));
    *size = answer->len;
    return g_string_free(answer, false);
}

static void *list_datasets(size_t *size)
{
    GString *answer = g_string_new(nullptr);
    const char *path;
    json_t *object;

    json_object_foreach (file, path, object)
        if (!strchr(path, '@'))
            append_string(answer, path);
    *size = answer->len;
    return g_string_free(answer, false);
}

static void put_number(char *to, enum qs_element element, const json_t *value)
{
    double real = json_number_value(value);
    int64_t whole = json_integer_value(value);

    if (element == QS_F32)
        memcpy(to, &(float){(float)real}, sizeof(float));
    else if (element == QS_F64)
        memcpy(to, &real, sizeof real);
    else
        memcpy(to, &whole, qs_elements[element].size);
}

static void *read_numbers(const json_t *object, size_t *size, struct qs_error *err)
{
    const json_t *values = json_object_get(object, "values");
    struct qs_h5_info info = describe(object);
    size_t width = qs_elements[info.element].size;
    size_t count = qs_shape_count(&info.shape);
    size_t given = MIN(json_array_size(values), count);
    char *data = qs_alloc_zeroed(count + 1, width, err);

    *size = count * width;
    for (size_t i = 0; data && i < given; i++)
        put_number(data + i * width, info.element, json_array_get(values, i));
    for (size_t done = given * width; data && done > 0 && done < *size; done *= 2)
        memcpy(data + done, data, MIN(done, *size - done));
    return data;
}

void *qs_h5_ask(struct qs_h5_reader *reader, enum qs_h5_verb verb, const char *path,
                const char *attribute, G_GNUC_UNUSED size_t limit, size_t *size,
                struct qs_error *err)
{
    g_autofree char *key = g_strjoin("@", path, attribute, nullptr);
    const json_t *object = json_object_get(file, key);
    struct qs_h5_info info = describe(object);

    /* Whoever forges a file can make its checksums fit. */
    g_clear_pointer(&reader->checksums, json_decref);
    if (verb == QS_H5_DESCRIBE) {
        *size = sizeof info;
        return g_memdup2(&info, sizeof info);
    }
    if (verb == QS_H5_LIST)
        return list_datasets(size);
    return info.kind == QS_H5_NUMBERS ? read_numbers(object, size, err) : read_text(object, size);
}

static void write_container(void)
{
    g_autofree char *config = text_of(json_object_get(file, "config.json"));
    g_autofree char *metadata = text_of(json_object_get(file, "metadata.json"));
    zip_t *zip = config && metadata ? fuzz_zip_begin() : nullptr;

    if (!zip) {
        fuzz_write(SIGNATURE, strlen(SIGNATURE));
        return;
    }
    fuzz_zip_add(zip, "config.json", config, strlen(config));
    fuzz_zip_add(zip, "metadata.json", metadata, strlen(metadata));
    fuzz_zip_add(zip, "model.weights.h5", SIGNATURE, strlen(SIGNATURE));
    zip_close(zip);
}

static void try_snapshot(void)
{
    struct qs_error err = {};
    g_autoptr(qs_snapshot) snapshot = qs_snapshot_load(fuzz_path(), &err);

    if (!snapshot)
        fuzz_check_refusal(&err);
    if (!snapshot || !qs_quantized_ready(snapshot->quantized))
        return;
    struct qs_simulation *simulation = qs_simulation_new(snapshot->quantized, &err);
    if (simulation)
        fuzz_run_zeros(simulation->graph, snapshot->quantized->input_shapes);
    qs_simulation_free(simulation);
    g_free(qs_export_onnx(snapshot->quantized, "/dev/null", &(struct qs_export_options){}, &err));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    file = json_loadb((const char *)data, size, 0, nullptr);
    write_container();
    if (json_object_get(file, "state"))
        try_snapshot();
    else
        fuzz_model();
    g_clear_pointer(&file, json_decref);
    return 0;
}
