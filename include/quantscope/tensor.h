/* Dense tensors. */
#ifndef QUANTSCOPE_TENSOR_H
#define QUANTSCOPE_TENSOR_H

#include <stddef.h>
#include <stdint.h>

#include "quantscope/error.h"

constexpr int QS_MAX_RANK = 8;
constexpr size_t QS_MAX_ELEMENTS = (size_t)INT32_MAX; /* BLAS dimensions are 32-bit */

/* Every floating type in a file is computed as float, and every integer type as int64_t. */
enum qs_dtype {
    QS_FLOAT,
    QS_INT64,
    QS_BOOL, /* one byte, 0 or 1 */
};

struct qs_shape {
    int rank;
    size_t dim[QS_MAX_RANK];
};

/* Stands in for the data of a float weight that is held as codes. */
struct qs_decoder {
    /* Writes `count` rows (see qs_rows) from `first`, laid out as a weight of only those rows. Only
     * a matrix or a table can be asked for less than all; SIZE_MAX means all. */
    void (*decode)(const struct qs_decoder *decoder, size_t first, size_t count, float *to);
    void (*free)(struct qs_decoder *decoder);
};

struct qs_tensor {
    enum qs_dtype dtype;
    struct qs_shape shape;
    /* The shape reads N, C, spatial... but memory holds N, spatial..., C. Needs a rank of 3 or
     * more. Only the executor makes such tensors; constants and its results are row-major. */
    bool channels_last;
    void *data;
    struct qs_decoder *decoder; /* only in a simulation's constants, which then have no data */
    int references;
};

size_t qs_dtype_size(enum qs_dtype dtype);
const char *qs_dtype_name(enum qs_dtype dtype);

/* The product of dim[first..end); saturates at SIZE_MAX. */
size_t qs_shape_product(const struct qs_shape *shape, int first, int end);
size_t qs_shape_count(const struct qs_shape *shape);
bool qs_shape_equal(const struct qs_shape *a, const struct qs_shape *b);
/* Refuses a shape with more than QS_MAX_ELEMENTS. */
[[nodiscard]] int qs_shape_check(const struct qs_shape *shape, struct qs_error *err);

/* "[1, 3, 32, 32]", by value so that it can be a printf argument: qs_shape_text(&s).text */
struct qs_shape_text {
    char text[QS_MAX_RANK * 22 + 4];
};
struct qs_shape_text qs_shape_text(const struct qs_shape *shape);

/* A row-major tensor of zeros, with one reference. */
[[nodiscard]] struct qs_tensor *qs_tensor_new(enum qs_dtype dtype, const struct qs_shape *shape,
                                              struct qs_error *err);
/* A small tensor holding a copy of `values`; rank 0 with count 1 is a scalar, rank 1 a list. */
struct qs_tensor *qs_tensor_of(enum qs_dtype dtype, int rank, size_t count, const void *values);
/* Takes over the decoder. */
struct qs_tensor *qs_tensor_coded(const struct qs_shape *shape, struct qs_decoder *decoder);
/* A row-major copy, decoded if need be. */
[[nodiscard]] struct qs_tensor *qs_tensor_copy(const struct qs_tensor *tensor,
                                               struct qs_error *err);
/* Another reference to a tensor that nobody will write again. Accepts nullptr. */
struct qs_tensor *qs_tensor_share(struct qs_tensor *tensor);
void qs_tensor_free(struct qs_tensor *tensor);
typedef struct qs_tensor qs_tensor;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_tensor, qs_tensor_free)

size_t qs_tensor_count(const struct qs_tensor *tensor);
size_t qs_tensor_bytes(const struct qs_tensor *tensor);
/* Element `index` in memory order, whatever the type. */
double qs_tensor_get(const struct qs_tensor *tensor, size_t index);
/* The distance in elements between neighbours along each axis of the shape, in either layout. */
void qs_tensor_strides(const struct qs_tensor *tensor, ptrdiff_t strides[QS_MAX_RANK]);

/* Copies a block of `shape` between two strided views of `size`-byte elements (1, 2, 4 or 8).
 * Strides count elements; those of `from` may be zero or negative. Transposing, slicing, padding,
 * joining and broadcasting are all this one copy. */
void qs_strided_copy(void *to, const ptrdiff_t *to_strides, const void *from,
                     const ptrdiff_t *from_strides, const struct qs_shape *shape, size_t size);
/* Copies the elements between tensors of one shape and type, whose layouts may differ. */
void qs_tensor_assign(struct qs_tensor *to, const struct qs_tensor *from);

#endif
