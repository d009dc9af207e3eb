/* 3x3 convolutions by Winograd's F(4x4, 3x3) (Lavin and Gray, 2016): a 4x4 tile of outputs takes 36
 * multiplications for each pair of channels instead of 144. Inputs and weights are transformed to
 * 36 points, each point is a matrix product over the channels, and the products are transformed
 * back. The polynomials are evaluated at 0, 1, -1, 2, -2 and infinity. */
#include <cblas.h>

#include "base/memory.h"
#include "base/vector.h"
#include "ops/linear/conv.h"

constexpr int OUT = 4;
constexpr int IN = 6;
constexpr size_t POINTS = (size_t)IN * IN;

static bool winograd_suits(const struct qs_conv *conv)
{
    const struct qs_window *w = &conv->window;

    for (int axis = 0; axis < 2; axis++)
        if (w->kernel[axis] != 3 || w->stride[axis] != 1 || w->dilation[axis] != 1 ||
            w->out[axis] < OUT)
            return false;
    return conv->rows.groups == 1 && conv->in_channels >= QS_LANES &&
           conv->out_channels >= QS_LANES;
}

/* Each transform takes one line of a tile, in one lane. Steps are between the line's elements. */
QS_INLINE void transform_weights(const float *g, size_t g_step, float *to, size_t step)
{
    float g0 = g[0];
    float g1 = g[g_step];
    float g2 = g[2 * g_step];

    to[0] = g0 * (1.0F / 4);
    to[step] = (g0 + g2 + g1) * (-1.0F / 6);
    to[2 * step] = (g0 + g2 - g1) * (-1.0F / 6);
    to[3 * step] = (g0 + 4 * g2 + 2 * g1) * (1.0F / 24);
    to[4 * step] = (g0 + 4 * g2 - 2 * g1) * (1.0F / 24);
    to[5 * step] = g2;
}

QS_INLINE void transform_inputs(float d0, float d1, float d2, float d3, float d4, float d5,
                                float *to, size_t step)
{
    float even_one = d4 - 4 * d2;
    float odd_one = d3 - 4 * d1;
    float even_two = d4 - d2;
    float odd_two = d3 - d1;

    to[0] = 4 * d0 - 5 * d2 + d4;
    to[step] = even_one + odd_one;
    to[2 * step] = even_one - odd_one;
    to[3 * step] = even_two + 2 * odd_two;
    to[4 * step] = even_two - 2 * odd_two;
    to[5 * step] = 4 * d1 - 5 * d3 + d5;
}

struct line {
    float y0, y1, y2, y3;
};

QS_INLINE struct line transform_products(const float *m, size_t step)
{
    float sum_one = m[step] + m[2 * step];
    float difference_one = m[step] - m[2 * step];
    float sum_two = m[3 * step] + m[4 * step];
    float difference_two = m[3 * step] - m[4 * step];

    return (struct line){m[0] + sum_one + sum_two, difference_one + 2 * difference_two,
                         sum_one + 4 * sum_two, difference_one + 8 * difference_two + m[5 * step]};
}

/* One input channel's filters for `columns` output channels; `points` are `step` apart. */
QS_VECTORIZED static void pack_filters(const float *filters, size_t tap_step, size_t filter_step,
                                       size_t columns, float *points, size_t step)
{
    const size_t width = QS_PANEL_WIDTH;
    float taps[3 * 3 * QS_PANEL_WIDTH];
    float half[IN * 3 * QS_PANEL_WIDTH];

    for (size_t n = 0; n < columns; n++)
        for (size_t tap = 0; tap < 9; tap++)
            taps[tap * width + n] = filters[n * filter_step + tap * tap_step];
    for (size_t j = 0; j < 3; j++)
#pragma omp simd
        for (size_t n = 0; n < columns; n++)
            transform_weights(taps + j * width + n, 3 * width, half + j * width + n, 3 * width);
    for (size_t i = 0; i < IN; i++)
#pragma omp simd
        for (size_t n = 0; n < columns; n++)
            transform_weights(half + i * 3 * width + n, width, points + i * IN * step + n, step);
}

/* For each point, the panels of an in_channels x out_channels matrix. */
static void winograd_pack(const struct qs_conv *conv, const float *matrix, float *packed)
{
    size_t depth = conv->in_channels;

    for (size_t first = 0; first < conv->out_channels; first += QS_PANEL_WIDTH) {
        size_t columns = MIN(QS_PANEL_WIDTH, conv->out_channels - first);

        for (size_t channel = 0; channel < depth; channel++)
            pack_filters(matrix + first * 9 * depth + channel, depth, 9 * depth, columns,
                         packed + first * depth + channel * columns, depth * conv->out_channels);
    }
}

/* `pixels` are the tile's inputs row by row; `to` is [POINTS][channels]. The last block of channels
 * overlaps the one before rather than running over the end. */
QS_VECTORIZED static void spread_tile(const float *const *pixels, size_t channels, float *to)
{
    _Alignas(QS_ALIGNMENT) float half[POINTS * QS_LANES];

    for (size_t block = 0; block < channels; block += QS_LANES) {
        size_t first = MIN(block, channels - QS_LANES);

        for (size_t j = 0; j < IN; j++) {
            const float *const *p = pixels + j;

#pragma omp simd
            for (size_t c = 0; c < QS_LANES; c++)
                transform_inputs(p[0][first + c], p[6][first + c], p[12][first + c],
                                 p[18][first + c], p[24][first + c], p[30][first + c],
                                 half + j * QS_LANES + c, (size_t)IN * QS_LANES);
        }
        for (size_t i = 0; i < IN; i++) {
#pragma omp simd
            for (size_t c = 0; c < QS_LANES; c++) {
                const float *h = half + i * IN * QS_LANES + c;
                const size_t n = QS_LANES;

                transform_inputs(h[0], h[n], h[2 * n], h[3 * n], h[4 * n], h[5 * n],
                                 to + i * IN * channels + first + c, channels);
            }
        }
    }
}

/* The way back: `products` is [POINTS][channels], and `pixels` the tile's outputs row by row. */
QS_VECTORIZED static void collect_tile(const float *products, const float *bias, size_t channels,
                                       float *const *pixels)
{
    _Alignas(QS_ALIGNMENT) float half[OUT][IN * QS_LANES];

    for (size_t block = 0; block < channels; block += QS_LANES) {
        size_t first = MIN(block, channels - QS_LANES);

        for (size_t j = 0; j < IN; j++) {
#pragma omp simd
            for (size_t c = 0; c < QS_LANES; c++) {
                struct line line =
                    transform_products(products + j * channels + first + c, IN * channels);

                half[0][j * QS_LANES + c] = line.y0;
                half[1][j * QS_LANES + c] = line.y1;
                half[2][j * QS_LANES + c] = line.y2;
                half[3][j * QS_LANES + c] = line.y3;
            }
        }
        for (size_t i = 0; i < OUT; i++) {
            float *const *p = pixels + i * OUT;

#pragma omp simd
            for (size_t c = 0; c < QS_LANES; c++) {
                struct line line = transform_products(half[i] + c, QS_LANES);
                float offset = bias[first + c];

                p[0][first + c] = line.y0 + offset;
                p[1][first + c] = line.y1 + offset;
                p[2][first + c] = line.y2 + offset;
                p[3][first + c] = line.y3 + offset;
            }
        }
    }
}

/* Tiles are numbered along the rows of each image in turn. */
struct tiling {
    const struct qs_conv *conv;
    size_t across, down;
    const float *zeros; /* stands in for the padding */
    float *spare;       /* takes the outputs past the edge */
    const float *bias;
};

static struct qs_pixel tile_corner(const struct tiling *t, size_t tile)
{
    size_t row = tile / t->across;

    return (struct qs_pixel){(ptrdiff_t)(row / t->down), (ptrdiff_t)(row % t->down * OUT),
                             (ptrdiff_t)(tile % t->across * OUT)};
}

static void spread(const struct tiling *t, size_t tile, float *to)
{
    const struct qs_window *w = &t->conv->window;
    ptrdiff_t channels = (ptrdiff_t)t->conv->in_channels;
    struct qs_pixel corner = tile_corner(t, tile);
    const float *pixels[POINTS];

    for (ptrdiff_t i = 0; i < IN; i++) {
        ptrdiff_t y = corner.y + i - w->before[0];
        ptrdiff_t row = (corner.image * w->in[0] + y) * w->in[1];
        size_t width = (size_t)y < (size_t)w->in[0] ? (size_t)w->in[1] : 0;

        for (ptrdiff_t j = 0, x = corner.x - w->before[1]; j < IN; j++, x++)
            pixels[i * IN + j] =
                (size_t)x < width ? t->conv->input + (row + x) * channels : t->zeros;
    }
    spread_tile(pixels, (size_t)channels, to);
}

static void collect(const struct tiling *t, size_t tile, const float *products)
{
    const ptrdiff_t *out = t->conv->window.out;
    ptrdiff_t channels = (ptrdiff_t)t->conv->out_channels;
    struct qs_pixel corner = tile_corner(t, tile);
    ptrdiff_t rows = MIN(OUT, out[0] - corner.y);
    ptrdiff_t top = (corner.image * out[0] + corner.y) * out[1];
    float *pixels[OUT * OUT];

    for (ptrdiff_t i = 0; i < OUT; i++)
        for (ptrdiff_t j = 0, x = corner.x; j < OUT; j++, x++)
            pixels[i * OUT + j] = i < rows && x < out[1]
                                      ? t->conv->output + (top + i * out[1] + x) * channels
                                      : t->spare;
    collect_tile(products, t->bias, (size_t)channels, pixels);
    if (corner.x + OUT >= out[1])
        qs_stages_apply(t->conv->call, (size_t)(top * channels),
                        (size_t)(rows * out[1] * channels));
}

static struct tiling tiling_of(const struct qs_conv *conv)
{
    return (struct tiling){.conv = conv,
                           .across = qs_divide_up((size_t)conv->window.out[1], OUT),
                           .down = qs_divide_up((size_t)conv->window.out[0], OUT)};
}

/* The extra lanes keep the rows of a product from falling on the same cache sets. */
static size_t tile_stride(size_t channels)
{
    return qs_round_up(POINTS * channels, QS_LANES) + QS_LANES;
}

static int winograd_run(const struct qs_conv *conv, const float *packed, struct qs_error *err)
{
    struct tiling t = tiling_of(conv);
    size_t tiles = conv->images * t.across * t.down;
    struct qs_product product = {
        .depth = conv->in_channels,
        .width = conv->out_channels,
        .a_stride = tile_stride(conv->in_channels),
        .c_stride = tile_stride(conv->out_channels),
    };
    size_t most = product.depth * product.width > 128 * 128 ? 120 : 36;
    size_t chunk = qs_divide_up(tiles, MAX(qs_divide_up(tiles, most), 1));
    size_t floats =
        chunk * (product.a_stride + product.c_stride) + product.depth + 2 * product.width;
    float *inputs = qs_call_scratch(conv->call, floats * sizeof(float), err);
    float *bias;

    if (!inputs)
        return -1;
    float *products = inputs + chunk * product.a_stride;
    t.spare = products + chunk * product.c_stride;
    t.bias = bias = t.spare + product.width;
    t.zeros = memset(bias + product.width, 0, product.depth * sizeof(float));
    qs_fill_rows(bias, 1, conv->bias, product.width);

    for (size_t first = 0; first < tiles; first += chunk) {
        product.rows = MIN(chunk, tiles - first);
        for (size_t i = 0; i < product.rows; i++)
            spread(&t, first + i, inputs + i * product.a_stride);
        for (size_t point = 0; point < POINTS; point++) {
            product.a = inputs + point * product.depth;
            product.panels = packed + point * product.depth * product.width;
            product.c = products + point * product.width;
            qs_panels_multiply(&product);
        }
        for (size_t i = 0; i < product.rows; i++)
            collect(&t, first + i, products + i * product.c_stride);
    }
    return 0;
}

const struct qs_conv_method qs_conv_winograd = {
    .suits = winograd_suits,
    .packed_numerator = POINTS,
    .packed_denominator = 9,
    .pack = winograd_pack,
    .run = winograd_run,
};

/* The gradient of the weights takes the same way with two of the transforms transposed. */

constexpr int GRADIENT_TILES = 32; /* at a time */

QS_INLINE void untransform_products(float y0, float y1, float y2, float y3, float *to, size_t step)
{
    to[0] = y0;
    to[step] = y0 + y2 + (y1 + y3);
    to[2 * step] = y0 + y2 - (y1 + y3);
    to[3 * step] = y0 + 4 * y2 + (2 * y1 + 8 * y3);
    to[4 * step] = y0 + 4 * y2 - (2 * y1 + 8 * y3);
    to[5 * step] = y3;
}

struct filter {
    float g0, g1, g2;
};

QS_INLINE struct filter untransform_weights(const float *m, size_t step)
{
    float one = (m[step] + m[2 * step]) * (-1.0F / 6);
    float two = (m[3 * step] + m[4 * step]) * (1.0F / 24);

    return (struct filter){m[0] * (1.0F / 4) + one + two,
                           (m[2 * step] - m[step]) * (1.0F / 6) +
                               (m[3 * step] - m[4 * step]) * (1.0F / 12),
                           one + 4 * two + m[5 * step]};
}

/* `pixels` are the gradients of a tile's outputs, row by row; `to` is [POINTS][channels]. */
QS_VECTORIZED static void spread_gradient_tile(const float *const *pixels, size_t channels,
                                               float *to)
{
    _Alignas(QS_ALIGNMENT) float half[IN * OUT * QS_LANES];
    const size_t n = QS_LANES;

    for (size_t block = 0; block < channels; block += n) {
        size_t first = MIN(block, channels - n);

        for (size_t j = 0; j < OUT; j++) {
            const float *const *p = pixels + j;

#pragma omp simd
            for (size_t c = 0; c < QS_LANES; c++)
                untransform_products(p[0][first + c], p[4][first + c], p[8][first + c],
                                     p[12][first + c], half + j * n + c, OUT * n);
        }
        for (size_t i = 0; i < IN; i++) {
#pragma omp simd
            for (size_t c = 0; c < QS_LANES; c++) {
                const float *h = half + i * OUT * n + c;

                untransform_products(h[0], h[n], h[2 * n], h[3 * n],
                                     to + i * IN * channels + first + c, channels);
            }
        }
    }
}

static void spread_gradient(const struct tiling *t, size_t tile, const float *from, float *to)
{
    const ptrdiff_t *out = t->conv->window.out;
    ptrdiff_t channels = (ptrdiff_t)t->conv->out_channels;
    struct qs_pixel corner = tile_corner(t, tile);
    const float *pixels[OUT * OUT];

    for (ptrdiff_t i = 0, y = corner.y; i < OUT; i++, y++)
        for (ptrdiff_t j = 0, x = corner.x; j < OUT; j++, x++)
            pixels[i * OUT + j] = y < out[0] && x < out[1]
                                      ? from + ((corner.image * out[0] + y) * out[1] + x) * channels
                                      : t->zeros;
    spread_gradient_tile(pixels, (size_t)channels, to);
}

/* `points` is one output channel's [POINTS][channels], and is used up; `sums` is its
 * [taps][channels]. */
QS_VECTORIZED static void collect_filters(float *points, size_t channels, float *sums)
{
    size_t row = IN * channels;

#pragma omp simd
    for (size_t i = 0; i < row; i++) {
        struct filter line = untransform_weights(points + i, row);

        points[i] = line.g0;
        points[row + i] = line.g1;
        points[2 * row + i] = line.g2;
    }
    for (size_t i = 0; i < 3; i++, sums += 3 * channels) {
#pragma omp simd
        for (size_t c = 0; c < channels; c++) {
            struct filter line = untransform_weights(points + i * row + c, channels);

            sums[c] += line.g0;
            sums[channels + c] += line.g1;
            sums[2 * channels + c] += line.g2;
        }
    }
}

/* With few tiles, taking the points back to filters costs more than the products save. */
bool qs_winograd_suits_gradient(const struct qs_conv *conv)
{
    struct tiling t = tiling_of(conv);

    return winograd_suits(conv) &&
           conv->in_channels * conv->out_channels <= 256 * conv->images * t.across * t.down;
}

int qs_winograd_add_gradient(const struct qs_conv *conv, const float *from, float *sums,
                             struct qs_error *err)
{
    struct tiling t = tiling_of(conv);
    size_t tiles = conv->images * t.across * t.down;
    size_t in = conv->in_channels;
    size_t out = conv->out_channels;
    size_t floats = (GRADIENT_TILES + out) * tile_stride(in) + GRADIENT_TILES * tile_stride(out);
    float *inputs = qs_call_scratch(conv->call, (floats + MAX(in, out)) * sizeof(float), err);

    if (!inputs)
        return -1;
    float *outputs = inputs + GRADIENT_TILES * tile_stride(in);
    float *points = outputs + GRADIENT_TILES * tile_stride(out);
    t.zeros = memset(inputs + floats, 0, MAX(in, out) * sizeof(float));
    for (size_t first = 0; first < tiles; first += GRADIENT_TILES) {
        size_t count = MIN(GRADIENT_TILES, tiles - first);

        for (size_t i = 0; i < count; i++) {
            spread(&t, first + i, inputs + i * tile_stride(in));
            spread_gradient(&t, first + i, from, outputs + i * tile_stride(out));
        }
        for (size_t point = 0; point < POINTS; point++)
            cblas_sgemm(CblasRowMajor, CblasTrans, CblasNoTrans, (int)out, (int)in, (int)count, 1,
                        outputs + point * out, (int)tile_stride(out), inputs + point * in,
                        (int)tile_stride(in), first ? 1 : 0, points + point * in,
                        (int)tile_stride(in));
    }
    for (size_t row = 0; row < out; row++)
        collect_filters(points + row * tile_stride(in), in, sums + row * 9 * in);
    return 0;
}
