/* Colours and sizes. Models are trained on what Pillow gives, so the arithmetic rounds as it does.
 */
#include "io/data/image.h"

#include <math.h>

#include "base/memory.h"
#include "base/vector.h"

constexpr int WEIGHT_BITS = 22;
constexpr int MAX_SIDE = 65535;

void qs_image_clear(struct qs_image *image)
{
    g_clear_pointer(&image->pixels, g_free);
}

int qs_image_allocate(struct qs_image *image, struct qs_error *err)
{
    if (qs_size_multiply(image->height, image->width) > QS_MAX_PIXELS)
        return qs_error_set(err, "an image of %zux%zu is past the limit of %zu pixels",
                            image->height, image->width, QS_MAX_PIXELS);
    image->pixels = qs_alloc(image->height * image->width, image->channels, err);
    return image->pixels ? 0 : -1;
}

int qs_image_size_parse(const char *text, struct qs_image_size *size, struct qs_error *err)
{
    g_auto(GStrv) parts = g_strsplit_set(text, "xX,", 2);
    guint64 sides[2] = {};
    bool valid = parts[0] != nullptr;

    for (size_t i = 0; valid && parts[i]; i++)
        valid = g_ascii_string_to_unsigned(parts[i], 10, 1, MAX_SIDE, &sides[i], nullptr);
    if (!valid)
        return qs_error_set(err, "'%s' is not a size in pixels, such as 224 or 240x320", text);
    *size = (struct qs_image_size){sides[0], sides[1]};
    return 0;
}

static void replace(struct qs_image *image, const struct qs_image *result)
{
    qs_image_clear(image);
    *image = *result;
}

int qs_image_convert(struct qs_image *image, size_t channels, struct qs_error *err)
{
    struct qs_image result = {image->height, image->width, channels, nullptr};
    size_t step = image->channels >= 3; /* from one colour to the next */

    if (channels == image->channels)
        return 0;
    if (qs_image_allocate(&result, err) < 0)
        return -1;
    for (size_t i = 0; i < image->height * image->width; i++) {
        const uint8_t *from = image->pixels + i * image->channels;
        uint8_t alpha = image->channels % 2 == 0 ? from[image->channels - 1] : UINT8_MAX;
        uint8_t rgba[4] = {from[0], from[step], from[2 * step], alpha};

        /* ITU-R 601 luma, in 16-bit fractions. */
        if (channels == 1)
            rgba[0] = (uint8_t)((rgba[0] * 19595 + rgba[1] * 38470 + rgba[2] * 7471 + 32768) >> 16);
        memcpy(result.pixels + i * channels, rgba, channels);
    }
    replace(image, &result);
    return 0;
}

/* One axis: `from` pixels become `to`, of which `kept` are wanted from `start` on. */
struct axis {
    size_t from, to, start, kept;
};

static struct axis centred(size_t from, size_t to, size_t kept)
{
    return (struct axis){from, to, (size_t)nearbyint((double)(to - kept) / 2), kept};
}

/* The weights of a triangle that widens as the image shrinks. Gives their count. */
static size_t taps_at(const struct axis *axis, size_t index, size_t *first, int32_t *weights)
{
    double scale = (double)axis->from / (double)axis->to;
    double radius = MAX(scale, 1);
    double centre = ((double)(axis->start + index) + 0.5) * scale;
    size_t end = MIN((size_t)(centre + radius + 0.5), axis->from);
    double sum = 0;

    *first = (size_t)MAX(centre - radius + 0.5, 0);
    for (size_t i = *first; i < end; i++)
        sum += fmax(1 - fabs((double)i + 0.5 - centre) / radius, 0);
    for (size_t i = *first; i < end; i++)
        weights[i - *first] = (int32_t)(fmax(1 - fabs((double)i + 0.5 - centre) / radius, 0) / sum *
                                            (1 << WEIGHT_BITS) +
                                        0.5);
    return end - *first;
}

QS_VECTORIZED static void blend_lines(const uint8_t *restrict lines, size_t length,
                                      const int32_t *weights, size_t count, int32_t *restrict sums,
                                      uint8_t *restrict to)
{
    for (size_t i = 0; i < length; i++)
        sums[i] = 1 << (WEIGHT_BITS - 1);
    for (size_t tap = 0; tap < count; tap++)
        for (size_t i = 0; i < length; i++)
            sums[i] += lines[tap * length + i] * weights[tap];
    for (size_t i = 0; i < length; i++)
        to[i] = (uint8_t)MIN(sums[i] >> WEIGHT_BITS, UINT8_MAX);
}

static int resample_rows(struct qs_image *image, struct axis axis, struct qs_error *err)
{
    struct qs_image result = {axis.kept, image->width, image->channels, nullptr};
    size_t length = image->width * image->channels;
    g_autofree int32_t *weights = qs_alloc(axis.from, sizeof *weights, err);
    g_autofree int32_t *sums = qs_alloc(length, sizeof *sums, err);

    if (!weights || !sums || qs_image_allocate(&result, err) < 0)
        return -1;
    for (size_t y = 0; y < axis.kept; y++) {
        size_t first;
        size_t count = taps_at(&axis, y, &first, weights);

        blend_lines(image->pixels + first * length, length, weights, count, sums,
                    result.pixels + y * length);
    }
    replace(image, &result);
    return 0;
}

/* Columns [first, first + count) as a new image, or as the rows of one. */
static int take_columns(struct qs_image *image, size_t first, size_t count, bool transposed,
                        struct qs_error *err)
{
    struct qs_image result = {transposed ? count : image->height,
                              transposed ? image->height : count, image->channels, nullptr};
    ptrdiff_t pixel = (ptrdiff_t)image->channels;
    ptrdiff_t row = (ptrdiff_t)result.width * pixel;

    if (qs_image_allocate(&result, err) < 0)
        return -1;
    qs_strided_copy(result.pixels,
                    (ptrdiff_t[]){transposed ? pixel : row, transposed ? row : pixel, 1},
                    image->pixels + first * image->channels,
                    (ptrdiff_t[]){(ptrdiff_t)image->width * pixel, pixel, 1},
                    &(struct qs_shape){3, {image->height, count, image->channels}}, 1);
    replace(image, &result);
    return 0;
}

/* As rows of the transposed image, which vectorises. */
static int resample_columns(struct qs_image *image, struct axis axis, struct qs_error *err)
{
    if (axis.from == axis.to)
        return axis.kept == axis.to ? 0 : take_columns(image, axis.start, axis.kept, false, err);
    if (take_columns(image, 0, image->width, true, err) < 0 || resample_rows(image, axis, err) < 0)
        return -1;
    return take_columns(image, 0, image->width, true, err);
}

int qs_image_reframe(struct qs_image *image, struct qs_image_size resized,
                     struct qs_image_size kept, struct qs_error *err)
{
    if (resample_columns(image, centred(image->width, resized.width, kept.width), err) < 0)
        return -1;
    if (image->height == resized.height && resized.height == kept.height)
        return 0;
    return resample_rows(image, centred(image->height, resized.height, kept.height), err);
}
