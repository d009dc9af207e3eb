/* Products with a constant matrix. OpenBLAS repacks both operands of a large product on every call,
 * but multiplies small ones where they lie, at nearly peak speed. So the constant is packed once,
 * and the product is cut into blocks under that size. */
#include <cblas.h>

#include "base/memory.h"
#include "ops/linear/linear.h"

constexpr int BLOCK_DEPTH = 256;
constexpr int SMALL_PRODUCT = 1000000; /* rows * depth * width, as OpenBLAS counts it */
constexpr int KERNEL_ROWS = 6;

void qs_panels_pack(float *panels, const float *from, size_t depth, size_t width,
                    size_t depth_stride, size_t width_stride)
{
    for (size_t first = 0; first < width; first += QS_PANEL_WIDTH) {
        size_t columns = MIN(QS_PANEL_WIDTH, width - first);

        qs_strided_copy(panels + first * depth, (ptrdiff_t[]){(ptrdiff_t)columns, 1},
                        from + first * width_stride,
                        (ptrdiff_t[]){(ptrdiff_t)depth_stride, (ptrdiff_t)width_stride},
                        &(struct qs_shape){2, {depth, columns}}, sizeof(float));
    }
}

/* The size of the fewest even parts of at most `limit`. */
static size_t even_part(size_t total, size_t limit)
{
    return qs_divide_up(total, qs_divide_up(total, limit));
}

void qs_panels_multiply(const struct qs_product *p)
{
    if (!p->rows || !p->depth || !p->width)
        return;
    size_t block_depth = even_part(p->depth, BLOCK_DEPTH);
    size_t block_rows = SMALL_PRODUCT / (block_depth * MIN(p->width, QS_PANEL_WIDTH)) / KERNEL_ROWS;
    block_rows = even_part(qs_divide_up(p->rows, KERNEL_ROWS), block_rows) * KERNEL_ROWS;

    for (size_t n = 0; n < p->width; n += QS_PANEL_WIDTH) {
        size_t columns = MIN(QS_PANEL_WIDTH, p->width - n);

        for (size_t k = 0; k < p->depth; k += block_depth)
            for (size_t row = 0; row < p->rows; row += block_rows)
                cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans,
                            (int)MIN(block_rows, p->rows - row), (int)columns,
                            (int)MIN(block_depth, p->depth - k), 1, p->a + row * p->a_stride + k,
                            (int)p->a_stride, p->panels + n * p->depth + k * columns, (int)columns,
                            p->accumulate || k ? 1 : 0, p->c + row * p->c_stride + n,
                            (int)p->c_stride);
    }
}

size_t qs_tile_rows(size_t depth, size_t width)
{
    const size_t level1_floats = 8192;
    /* A large matrix comes from far away, so more rows must share each reading of it. */
    size_t least = depth * width > 8 * level1_floats ? 120 : 48;

    return MAX(level1_floats / MAX(depth + width, 1) / KERNEL_ROWS * KERNEL_ROWS, least);
}
