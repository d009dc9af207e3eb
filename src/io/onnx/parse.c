#include "io/onnx/parse.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/file.h"

constexpr int DEEPEST_SUBGRAPH = 16;
constexpr size_t LARGE_FIELD = 4096;         /* bytes */
constexpr uint64_t FILE_OFFSET_FIELD = 1000; /* as in schema.proto */
constexpr uint64_t FILE_LENGTH_FIELD = 1001;

/* Two bytes of a file can ask for a whole message struct, so parsing runs on a budget. */
static void *allocate(void *context, size_t size)
{
    struct qs_onnx_file *file = context;

    if (size > file->budget)
        return nullptr;
    file->budget -= size;
    return malloc(MAX(size, 1));
}

static void release(void *, void *block)
{
    free(block);
}

static bool is_standard(const char *domain)
{
    return !*domain || strcmp(domain, "ai.onnx") == 0;
}

int64_t qs_onnx_standard_opset(QsOnnx__Opset *const *imports, size_t count, int64_t fallback)
{
    for (size_t i = 0; i < count; i++)
        if (is_standard(imports[i]->domain))
            return imports[i]->version;
    return fallback;
}

static char *function_key(const char *domain, const char *name, const char *overload)
{
    return g_strjoin("\n", domain, name, overload, nullptr);
}

const QsOnnx__Function *qs_onnx_file_function(const struct qs_onnx_file *file,
                                              const QsOnnx__Node *node)
{
    g_autofree char *key = function_key(node->domain, node->op_type, node->overload);

    return g_hash_table_lookup(file->functions, key);
}

struct op_check {
    struct qs_onnx_file *file;
    GHashTable *unsupported; /* names */
    GHashTable *called;      /* functions, each checked once */
    GPtrArray *pending;      /* functions */
};

static void check_op(struct op_check *check, const QsOnnx__Node *node)
{
    void *function = (void *)qs_onnx_file_function(check->file, node);

    if (function) {
        if (g_hash_table_add(check->called, function))
            g_ptr_array_add(check->pending, function);
    } else if (!is_standard(node->domain)) {
        g_hash_table_add(check->unsupported, g_strjoin(".", node->domain, node->op_type, nullptr));
    } else if (strcmp(node->op_type, "Constant") != 0 && !qs_onnx_op_find(node->op_type)) {
        g_hash_table_add(check->unsupported,
                         g_strdup(*node->op_type ? node->op_type : "(no name)"));
    }
}

/* NOLINTNEXTLINE(misc-no-recursion): no deeper than DEEPEST_SUBGRAPH */
static void check_nodes(struct op_check *check, QsOnnx__Node *const *nodes, size_t count, int depth)
{
    ProtobufCAllocator *allocator = &check->file->allocator;

    for (size_t n = 0; n < count; n++) {
        check_op(check, nodes[n]);
        for (size_t i = 0; i < nodes[n]->n_attribute && depth < DEEPEST_SUBGRAPH; i++) {
            const ProtobufCBinaryData *bytes = &nodes[n]->attribute[i]->g;
            QsOnnx__Graph *body =
                bytes->len ? qs_onnx__graph__unpack(allocator, bytes->len, bytes->data) : nullptr;

            if (body) {
                check_nodes(check, body->node, body->n_node, depth + 1);
                qs_onnx__graph__free_unpacked(body, allocator);
            }
        }
    }
}

static int compare_names(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

static int refuse(GHashTable *unsupported, struct qs_error *err)
{
    unsigned count;
    g_autofree char **names = (char **)g_hash_table_get_keys_as_array(unsupported, &count);

    qsort((void *)names, count, sizeof *names, compare_names);
    g_autofree char *list = g_strjoinv(", ", names);
    if (g_regex_match_simple("uantizeLinear|QLinear|Integer|NBits", list, 0, 0))
        return qs_error_set(err,
                            "the model is already quantized; open the float model that it was "
                            "made from (unsupported ops: %s)",
                            list);
    return qs_error_set(err, "unsupported op%s: %s", count > 1 ? "s" : "", list);
}

static int check_ops(struct qs_onnx_file *file, struct qs_error *err)
{
    g_autoptr(GHashTable) unsupported =
        g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
    g_autoptr(GHashTable) called = g_hash_table_new(nullptr, nullptr);
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    struct op_check check = {file, unsupported, called, pending};

    check_nodes(&check, file->model->graph->node, file->model->graph->n_node, 0);
    for (unsigned i = 0; i < pending->len; i++) {
        const QsOnnx__Function *function = pending->pdata[i];

        check_nodes(&check, function->node, function->n_node, 0);
    }
    return g_hash_table_size(unsupported) ? refuse(unsupported, err) : 0;
}

/* protobuf-c copies every field that it parses, so it is given the model without its weights, which
 * are later read straight into their tensors. These are the fields that lead to them. */
enum message {
    MODEL,
    GRAPH,
    NODE,
    ATTRIBUTE,
    TENSOR,
    VALUES,
    OTHER
};
static const struct {
    enum message within;
    uint64_t number;
    enum message holds;
} weight_fields[] = {
    {MODEL, 7, GRAPH},      {GRAPH, 1, NODE},    {GRAPH, 5, TENSOR},  {NODE, 5, ATTRIBUTE},
    {ATTRIBUTE, 5, TENSOR}, {TENSOR, 4, VALUES}, {TENSOR, 9, VALUES},
};

enum wire_type {
    VARINT = 0,
    FIXED64 = 1,
    DELIMITED = 2,
    FIXED32 = 5
};

static uint64_t read_varint(const uint8_t *bytes, size_t *at, size_t end)
{
    uint64_t value = 0;

    for (int shift = 0; shift < 64 && *at < end; shift += 7) {
        value |= (uint64_t)(bytes[*at] & 0x7f) << shift;
        if (bytes[(*at)++] < 0x80)
            break;
    }
    return value;
}

static void append_varint(GByteArray *to, uint64_t value)
{
    for (; value >= 0x80; value >>= 7)
        g_byte_array_append(to, &(uint8_t){(uint8_t)(value | 0x80)}, 1);
    g_byte_array_append(to, &(uint8_t){(uint8_t)value}, 1);
}

struct field {
    uint64_t key; /* number << 3 | wire type */
    size_t body, end;
    enum message holds;
};

/* A field that is cut short ends with its message, and holds nothing that we know. */
static struct field field_at(const uint8_t *bytes, size_t at, size_t end, enum message message)
{
    struct field field = {.key = read_varint(bytes, &at, end), .holds = OTHER};
    uint64_t wire = field.key & 7;
    uint64_t number = wire == VARINT || wire == DELIMITED ? read_varint(bytes, &at, end) : 0;
    uint64_t length = wire == DELIMITED ? number : wire == FIXED64 ? 8 : wire == FIXED32 ? 4 : 0;

    for (size_t i = 0; i < G_N_ELEMENTS(weight_fields) && length <= end - at; i++)
        if (weight_fields[i].within == message && weight_fields[i].number == field.key >> 3)
            field.holds = weight_fields[i].holds;
    field.body = at;
    field.end = at + MIN(length, end - at);
    return field;
}

/* Copies the message at [first, end). Nonsense is copied too, for the parser to refuse. */
/* NOLINTNEXTLINE(misc-no-recursion): weight_fields has no cycle */
static GByteArray *without_weights(const uint8_t *bytes, size_t first, size_t end,
                                   enum message message)
{
    GByteArray *copy = g_byte_array_new();
    size_t pieces = 0; /* values that come in several stay with the parser, which joins them */
    struct field field;

    for (size_t at = first; at < end; at = field.end) {
        field = field_at(bytes, at, end, message);
        pieces += field.holds == VALUES;
    }
    for (size_t at = first; at < end; at = field.end) {
        field = field_at(bytes, at, end, message);
        if (field.holds == OTHER || field.end - field.body < LARGE_FIELD || pieces > 1) {
            g_byte_array_append(copy, bytes + at, (unsigned)(field.end - at));
        } else if (field.holds == VALUES) {
            append_varint(copy, FILE_OFFSET_FIELD << 3);
            append_varint(copy, field.body);
            append_varint(copy, FILE_LENGTH_FIELD << 3);
            append_varint(copy, field.end - field.body);
        } else {
            g_autoptr(GByteArray) inner =
                without_weights(bytes, field.body, field.end, field.holds);

            append_varint(copy, field.key);
            append_varint(copy, inner->len);
            g_byte_array_append(copy, inner->data, inner->len);
        }
    }
    return copy;
}

static int unpack(struct qs_onnx_file *file, const char *path, struct qs_error *err)
{
    g_autoptr(GError) error = nullptr;
    size_t size;

    if (qs_file_container(path, err) < 0 || (file->fd = qs_file_open(path, &size, err)) < 0)
        return -1;
    if (size > INT32_MAX)
        return qs_error_set(
            err,
            "an ONNX file must be under 2 GiB; larger models keep their weights as external data");
    g_autoptr(GMappedFile) mapped = g_mapped_file_new_from_fd(file->fd, false, &error);
    if (!mapped)
        return qs_error_set(err, "%s", error->message);
    g_autoptr(GByteArray) bytes =
        without_weights((const uint8_t *)g_mapped_file_get_contents(mapped), 0,
                        g_mapped_file_get_length(mapped), MODEL);
    file->budget = ((size_t)256 << 20) + 10 * size;
    file->model = qs_onnx__model__unpack(&file->allocator, bytes->len, bytes->data);
    if (!file->model || !file->model->graph)
        return qs_error_set(err, "not an ONNX model, or one that is damaged or cut short");
    return 0;
}

struct qs_onnx_file *qs_onnx_file_open(const char *path, struct qs_error *err)
{
    g_autoptr(qs_onnx_file) file = g_new0(struct qs_onnx_file, 1);

    file->fd = -1;
    file->folder = g_path_get_dirname(path);
    file->allocator = (ProtobufCAllocator){allocate, release, file};
    file->functions = g_hash_table_new_full(g_str_hash, g_str_equal, g_free, nullptr);
    if (unpack(file, path, err) < 0)
        return nullptr;
    for (size_t i = 0; i < file->model->n_functions; i++) {
        QsOnnx__Function *function = file->model->functions[i];

        g_hash_table_insert(file->functions,
                            function_key(function->domain, function->name, function->overload),
                            function);
    }
    return check_ops(file, err) < 0 ? nullptr : g_steal_pointer(&file);
}

void qs_onnx_file_close(struct qs_onnx_file *file)
{
    if (!file)
        return;
    qs_onnx__model__free_unpacked(file->model, &file->allocator);
    g_hash_table_destroy(file->functions);
    if (file->fd >= 0)
        close(file->fd);
    g_free(file->folder);
    g_free(file);
}
