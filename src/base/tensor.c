#include "quantscope/tensor.h"

#include <string.h>

#include "base/memory.h"

static const struct {
    const char *name;
    size_t size;
} dtypes[] = {
    [QS_FLOAT] = {"float", sizeof(float)},
    [QS_INT64] = {"integer", sizeof(int64_t)},
    [QS_BOOL] = {"boolean", 1},
};

size_t qs_dtype_size(enum qs_dtype dtype)
{
    return dtypes[dtype].size;
}

const char *qs_dtype_name(enum qs_dtype dtype)
{
    return dtypes[dtype].name;
}

size_t qs_shape_product(const struct qs_shape *shape, int first, int end)
{
    size_t product = 1;

    for (int axis = first; axis < end; axis++)
        product = qs_size_multiply(product, shape->dim[axis]);
    return product;
}

size_t qs_shape_count(const struct qs_shape *shape)
{
    return qs_shape_product(shape, 0, shape->rank);
}

bool qs_shape_equal(const struct qs_shape *a, const struct qs_shape *b)
{
    return a->rank == b->rank && memcmp(a->dim, b->dim, MAX(a->rank, 0) * sizeof *a->dim) == 0;
}

int qs_shape_check(const struct qs_shape *shape, struct qs_error *err)
{
    /* Empty axes count as 1, so that no partial product of an accepted shape overflows. */
    size_t count = 1;

    for (int axis = 0; axis < shape->rank; axis++)
        count = qs_size_multiply(count, MAX(shape->dim[axis], 1));
    if (count > QS_MAX_ELEMENTS)
        return qs_error_set(err, "a tensor of shape %s is past the limit of %zu elements",
                            qs_shape_text(shape).text, QS_MAX_ELEMENTS);
    return 0;
}

struct qs_shape_text qs_shape_text(const struct qs_shape *shape)
{
    struct qs_shape_text result = {"["};

    for (int axis = 0; axis < shape->rank; axis++) {
        char dim[24] = "?";

        if (shape->dim[axis] != SIZE_MAX)
            g_snprintf(dim, sizeof dim, "%zu", shape->dim[axis]);
        g_strlcat(result.text, axis ? ", " : "", sizeof result.text);
        g_strlcat(result.text, dim, sizeof result.text);
    }
    g_strlcat(result.text, shape->rank < 0 ? "...]" : "]", sizeof result.text);
    return result;
}

static struct qs_tensor *wrap(enum qs_dtype dtype, const struct qs_shape *shape, void *data)
{
    struct qs_tensor *tensor = g_new(struct qs_tensor, 1);

    *tensor = (struct qs_tensor){.dtype = dtype, .shape = *shape, .data = data, .references = 1};
    return tensor;
}

struct qs_tensor *qs_tensor_new(enum qs_dtype dtype, const struct qs_shape *shape,
                                struct qs_error *err)
{
    if (qs_shape_check(shape, err) < 0)
        return nullptr;
    void *data = qs_alloc_zeroed(qs_shape_count(shape), qs_dtype_size(dtype), err);
    return data ? wrap(dtype, shape, data) : nullptr;
}

struct qs_tensor *qs_tensor_of(enum qs_dtype dtype, int rank, size_t count, const void *values)
{
    void *data = g_malloc_n(MAX(count, 1), qs_dtype_size(dtype));

    if (count)
        memcpy(data, values, count * qs_dtype_size(dtype));
    return wrap(dtype, &(struct qs_shape){rank, {count}}, data);
}

struct qs_tensor *qs_tensor_coded(const struct qs_shape *shape, struct qs_decoder *decoder)
{
    struct qs_tensor *tensor = wrap(QS_FLOAT, shape, nullptr);

    tensor->decoder = decoder;
    return tensor;
}

struct qs_tensor *qs_tensor_copy(const struct qs_tensor *tensor, struct qs_error *err)
{
    struct qs_tensor *copy = qs_tensor_new(tensor->dtype, &tensor->shape, err);

    if (copy && tensor->decoder)
        tensor->decoder->decode(tensor->decoder, 0, SIZE_MAX, copy->data);
    else if (copy)
        qs_tensor_assign(copy, tensor);
    return copy;
}

struct qs_tensor *qs_tensor_share(struct qs_tensor *tensor)
{
    if (tensor)
        g_atomic_int_inc(&tensor->references);
    return tensor;
}

void qs_tensor_free(struct qs_tensor *tensor)
{
    if (tensor && g_atomic_int_dec_and_test(&tensor->references)) {
        if (tensor->decoder)
            tensor->decoder->free(tensor->decoder);
        g_free(tensor->data);
        g_free(tensor);
    }
}

size_t qs_tensor_count(const struct qs_tensor *tensor)
{
    return qs_shape_count(&tensor->shape);
}

size_t qs_tensor_bytes(const struct qs_tensor *tensor)
{
    return qs_size_multiply(qs_tensor_count(tensor), qs_dtype_size(tensor->dtype));
}

double qs_tensor_get(const struct qs_tensor *tensor, size_t index)
{
    if (tensor->dtype == QS_FLOAT)
        return ((const float *)tensor->data)[index];
    if (tensor->dtype == QS_INT64)
        return (double)((const int64_t *)tensor->data)[index];
    return ((const uint8_t *)tensor->data)[index];
}

void qs_tensor_strides(const struct qs_tensor *tensor, ptrdiff_t strides[QS_MAX_RANK])
{
    const struct qs_shape *shape = &tensor->shape;
    ptrdiff_t stride = tensor->channels_last ? (ptrdiff_t)shape->dim[1] : 1;

    for (int axis = shape->rank - 1; axis >= 0; axis--) {
        if (tensor->channels_last && axis == 1) {
            strides[axis] = 1;
        } else {
            strides[axis] = stride;
            stride *= (ptrdiff_t)shape->dim[axis];
        }
    }
}

void qs_tensor_assign(struct qs_tensor *to, const struct qs_tensor *from)
{
    ptrdiff_t to_strides[QS_MAX_RANK];
    ptrdiff_t from_strides[QS_MAX_RANK];

    qs_tensor_strides(to, to_strides);
    qs_tensor_strides(from, from_strides);
    qs_strided_copy(to->data, to_strides, from->data, from_strides, &from->shape,
                    qs_dtype_size(from->dtype));
}
