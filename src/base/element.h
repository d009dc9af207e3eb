/* The element types that files hold, and what each is computed as. */
#pragma once

#include "quantscope/tensor.h"

enum qs_element {
    QS_U8,
    QS_I8,
    QS_U16,
    QS_I16,
    QS_U32,
    QS_I32,
    QS_U64,
    QS_I64,
    QS_F16,
    QS_F32,
    QS_F64,
    QS_BF16,
    QS_B8,
    QS_ELEMENT_COUNT,
};

/* ONNX's TensorProto.DataType */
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

struct qs_element_info {
    const char *name; /* NumPy's */
    size_t size;
    char kind; /* NumPy's: 'u', 'i', 'f' or 'b' */
    enum qs_dtype dtype;
    int onnx_type;
};

extern const struct qs_element_info qs_elements[QS_ELEMENT_COUNT];

/* Both give -1 if there is no such element. */
int qs_element_find(char kind, size_t size);
int qs_element_named(const char *name);
/* nullptr, with an error, for a type that models cannot compute in: strings, complex, float8... */
[[nodiscard]] const struct qs_element_info *qs_type_find(int64_t onnx_type, struct qs_error *err);
/* The element, and the ONNX type, that equal `dtype`. */
enum qs_element qs_element_of(enum qs_dtype dtype);
enum qs_onnx_type qs_type_of(enum qs_dtype dtype);
/* True for integers whose arithmetic a model may count on to wrap around where int64's does not.
 * int32 is not among them: it holds indices and sizes, and its overflow is undefined. */
bool qs_element_wraps(const struct qs_element_info *type);
/* Floats that become integers are cut towards zero, and are 0 if they do not fit. */
void qs_element_convert(enum qs_element element, const void *from, enum qs_dtype dtype, void *to,
                        size_t count);
