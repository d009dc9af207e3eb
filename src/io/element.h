/* The kinds of number that files hold. */
#ifndef QS_IO_ELEMENT_H
#define QS_IO_ELEMENT_H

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
enum qs_element qs_element_of(enum qs_dtype dtype);
/* Floats that become integers are cut towards zero, and are 0 if they do not fit. */
void qs_element_convert(enum qs_element element, const void *from, enum qs_dtype dtype, void *to,
                        size_t count);

#endif
