#include "base/element.h"

#include "base/vector.h"

__extension__ typedef _Float16 half;

const struct qs_element_info qs_elements[QS_ELEMENT_COUNT] = {
    [QS_U8] = {"uint8", 1, 'u', QS_INT64, QS_ONNX_UINT8},
    [QS_I8] = {"int8", 1, 'i', QS_INT64, QS_ONNX_INT8},
    [QS_U16] = {"uint16", 2, 'u', QS_INT64, QS_ONNX_UINT16},
    [QS_I16] = {"int16", 2, 'i', QS_INT64, QS_ONNX_INT16},
    [QS_U32] = {"uint32", 4, 'u', QS_INT64, QS_ONNX_UINT32},
    [QS_I32] = {"int32", 4, 'i', QS_INT64, QS_ONNX_INT32},
    [QS_U64] = {"uint64", 8, 'u', QS_INT64, QS_ONNX_UINT64},
    [QS_I64] = {"int64", 8, 'i', QS_INT64, QS_ONNX_INT64},
    [QS_F16] = {"float16", 2, 'f', QS_FLOAT, QS_ONNX_FLOAT16},
    [QS_F32] = {"float32", 4, 'f', QS_FLOAT, QS_ONNX_FLOAT},
    [QS_F64] = {"float64", 8, 'f', QS_FLOAT, QS_ONNX_DOUBLE},
    [QS_BF16] = {"bfloat16", 2, 'f', QS_FLOAT, QS_ONNX_BFLOAT16},
    [QS_B8] = {"bool", 1, 'b', QS_BOOL, QS_ONNX_BOOL},
};

int qs_element_find(char kind, size_t size)
{
    for (int i = 0; i < QS_ELEMENT_COUNT; i++)
        if (qs_elements[i].kind == kind && qs_elements[i].size == size)
            return i;
    return -1;
}

int qs_element_named(const char *name)
{
    for (int i = 0; i < QS_ELEMENT_COUNT; i++)
        if (g_strcmp0(qs_elements[i].name, name) == 0)
            return i;
    return -1;
}

enum qs_element qs_element_of(enum qs_dtype dtype)
{
    static const enum qs_element elements[] = {
        [QS_FLOAT] = QS_F32, [QS_INT64] = QS_I64, [QS_BOOL] = QS_B8};

    return elements[dtype];
}

const struct qs_element_info *qs_type_find(int64_t onnx_type, struct qs_error *err)
{
    for (int i = 0; i < QS_ELEMENT_COUNT; i++)
        if (qs_elements[i].onnx_type == onnx_type)
            return &qs_elements[i];
    qs_error_set(err,
                 "ONNX element type %" G_GINT64_FORMAT " is not supported: only floats of 16 "
                 "bits or more, integers of 8 bits or more and booleans are",
                 onnx_type);
    return nullptr;
}

enum qs_onnx_type qs_type_of(enum qs_dtype dtype)
{
    return (enum qs_onnx_type)qs_elements[qs_element_of(dtype)].onnx_type;
}

bool qs_element_wraps(const struct qs_element_info *type)
{
    return (type->kind == 'i' && type->size < 4) || (type->kind == 'u' && type->size < 8);
}

QS_INLINE int64_t integer_at(enum qs_element element, const void *from, size_t i)
{
    switch (element) {
    case QS_I8:
        return ((const int8_t *)from)[i];
    case QS_U16:
        return ((const uint16_t *)from)[i];
    case QS_I16:
        return ((const int16_t *)from)[i];
    case QS_U32:
        return ((const uint32_t *)from)[i];
    case QS_I32:
        return ((const int32_t *)from)[i];
    case QS_U64:
        return (int64_t)MIN(((const uint64_t *)from)[i], (uint64_t)INT64_MAX);
    case QS_I64:
        return ((const int64_t *)from)[i];
    default:
        return ((const uint8_t *)from)[i];
    }
}

QS_INLINE double real_at(enum qs_element element, const void *from, size_t i)
{
    switch (element) {
    case QS_F16:
        return (float)((const half *)from)[i];
    case QS_BF16:
        return qs_bits_float((uint32_t)((const uint16_t *)from)[i] << 16);
    case QS_F32:
        return ((const float *)from)[i];
    case QS_F64:
        return ((const double *)from)[i];
    default:
        return (double)integer_at(element, from, i);
    }
}

/* The common types get loops of their own, which vectorise. */
QS_VECTORIZED static void to_floats(enum qs_element element, const void *from, float *to,
                                    size_t count)
{
    if (element == QS_U8) {
        for (size_t i = 0; i < count; i++)
            to[i] = ((const uint8_t *)from)[i];
    } else if (element == QS_F16) {
        for (size_t i = 0; i < count; i++)
            to[i] = (float)((const half *)from)[i];
    } else if (element == QS_F64) {
        for (size_t i = 0; i < count; i++)
            to[i] = (float)((const double *)from)[i];
    } else {
        for (size_t i = 0; i < count; i++)
            to[i] = (float)real_at(element, from, i);
    }
}

static int64_t whole_at(enum qs_element element, const void *from, size_t i)
{
    if (qs_elements[element].kind != 'f')
        return integer_at(element, from, i);

    double real = real_at(element, from, i);

    return fabs(real) < 0x1p63 ? (int64_t)real : 0;
}

void qs_element_convert(enum qs_element element, const void *from, enum qs_dtype dtype, void *to,
                        size_t count)
{
    if (dtype == QS_BOOL) {
        for (size_t i = 0; i < count; i++)
            ((uint8_t *)to)[i] = real_at(element, from, i) != 0;
    } else if (element == qs_element_of(dtype)) {
        memcpy(to, from, count * qs_dtype_size(dtype));
    } else if (dtype == QS_FLOAT) {
        to_floats(element, from, to, count);
    } else {
        for (size_t i = 0; i < count; i++)
            ((int64_t *)to)[i] = whole_at(element, from, i);
    }
}
