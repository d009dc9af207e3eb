#include "io/onnx/parse.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

constexpr int DEEPEST_SUBGRAPH = 16;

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

static int unpack(struct qs_onnx_file *file, const char *path, struct qs_error *err)
{
    g_autoptr(GMappedFile) mapped = nullptr;
    g_autoptr(GError) error = nullptr;
    struct stat status;

    if (stat(path, &status) < 0)
        return qs_error_set(err, "%s", g_strerror(errno));
    if (!S_ISREG(status.st_mode) || status.st_size == 0)
        return qs_error_set(err,
                            S_ISREG(status.st_mode) ? "the file is empty" : "not a regular file");
    if (status.st_size > INT32_MAX)
        return qs_error_set(
            err,
            "an ONNX file must be under 2 GiB; larger models keep their weights as external data");
    mapped = g_mapped_file_new(path, false, &error);
    if (!mapped)
        return qs_error_set(err, "%s", error->message);
    const char *bytes = g_mapped_file_get_contents(mapped);
    size_t size = g_mapped_file_get_length(mapped);
    if (g_strstr_len(bytes, (gssize)MIN(size, 64), "git-lfs"))
        return qs_error_set(err, "this is a Git LFS pointer; fetch the model with 'git lfs pull'");
    file->budget = ((size_t)256 << 20) + 10 * size;
    file->model = qs_onnx__model__unpack(&file->allocator, size, (const uint8_t *)bytes);
    if (!file->model || !file->model->graph)
        return qs_error_set(err, "not an ONNX model, or one that is damaged or cut short");
    return 0;
}

struct qs_onnx_file *qs_onnx_file_open(const char *path, struct qs_error *err)
{
    g_autoptr(qs_onnx_file) file = g_new0(struct qs_onnx_file, 1);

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

void qs_onnx_file_forget(struct qs_onnx_file *file, QsOnnx__Tensor *tensor)
{
    release(file, tensor->raw_data.data);
    tensor->raw_data = (ProtobufCBinaryData){};
}

void qs_onnx_file_close(struct qs_onnx_file *file)
{
    if (!file)
        return;
    qs_onnx__model__free_unpacked(file->model, &file->allocator);
    g_hash_table_destroy(file->functions);
    g_free(file);
}
