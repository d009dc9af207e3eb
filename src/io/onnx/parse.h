/* From the bytes of an ONNX file to its messages, and whether we can run what they hold. */
#pragma once

#include "io/onnx/format.h"

struct qs_onnx_file {
    QsOnnx__Model *model;  /* has a graph */
    int fd;                /* large tensors are read from the file when they are wanted */
    char *folder;          /* where external data lies */
    GHashTable *functions; /* private */
    size_t budget;         /* private */
    ProtobufCAllocator allocator;
};

/* Fails, listing them all, if the model or its subgraphs and functions use unsupported ops. */
[[nodiscard]] struct qs_onnx_file *qs_onnx_file_open(const char *path, struct qs_error *err);
void qs_onnx_file_close(struct qs_onnx_file *file);
typedef struct qs_onnx_file qs_onnx_file;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_onnx_file, qs_onnx_file_close)

/* The model's own function that a node calls, or nullptr. */
const QsOnnx__Function *qs_onnx_file_function(const struct qs_onnx_file *file,
                                              const QsOnnx__Node *node);
[[nodiscard]] struct qs_tensor *qs_onnx_tensor_read(const struct qs_onnx_file *file,
                                                    const QsOnnx__Tensor *proto,
                                                    struct qs_error *err);
/* The version of the standard domain in a list of imports. */
int64_t qs_onnx_standard_opset(QsOnnx__Opset *const *imports, size_t count, int64_t fallback);
