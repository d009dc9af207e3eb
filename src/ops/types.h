/* ONNX's element types (TensorProto.DataType), and what each is computed as. */
#ifndef QS_OPS_TYPES_H
#define QS_OPS_TYPES_H

#include "quantscope/tensor.h"

enum qs_onnx_type {
    QS_ONNX_FLOAT = 1,
    QS_ONNX_UINT8 = 2,
    QS_ONNX_INT8 = 3,
    QS_ONNX_UINT16 = 4,
    QS_ONNX_INT16 = 5,
    QS_ONNX_INT32 = 6,
    QS_ONNX_INT64 = 7,
    QS_ONNX_BOOL = 9,
    QS_ONNX_FLOAT16 = 10,
    QS_ONNX_DOUBLE = 11,
    QS_ONNX_UINT32 = 12,
    QS_ONNX_UINT64 = 13,
    QS_ONNX_BFLOAT16 = 16,
    QS_ONNX_UINT4 = 21,
    QS_ONNX_INT4 = 22,
};

struct qs_type_info {
    enum qs_dtype dtype;
    int bits;
    bool is_signed;
};

/* nullptr, with an error, for a type that models cannot compute in: strings, complex, float8... */
[[nodiscard]] const struct qs_type_info *qs_type_find(int64_t onnx_type, struct qs_error *err);
/* The ONNX type that equals `dtype`. */
enum qs_onnx_type qs_type_of(enum qs_dtype dtype);
/* The low bits of `value`, as an integer of that type. */
int64_t qs_type_wrap(const struct qs_type_info *type, int64_t value);

#endif
