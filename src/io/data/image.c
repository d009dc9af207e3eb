/* Colours and sizes. Models are trained on what Pillow gives, so the arithmetic rounds as it does.
 */
#include "io/data/image.h"

#include <math.h>
#include <string.h>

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
    image->pixels = qs_alloc(image->height * image->width, qs_pixel_bytes(image), err);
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

/* A deep image is grey. */
static void repeat_grey(const struct qs_image *image, struct qs_image *result)
{
    const uint16_t *grey = (const uint16_t *)image->pixels;
    uint16_t *to = (uint16_t *)result->pixels;

    for (size_t i = 0; i < image->height * image->width; i++)
        for (size_t channel = 0; channel < result->channels; channel++)
            *to++ = channel < 3 ? grey[i] : UINT16_MAX;
}

static void convert_colours(const struct qs_image *image, struct qs_image *result)
{
    size_t step = image->channels >= 3; /* from one colour to the next */

    for (size_t i = 0; i < image->height * image->width; i++) {
        const uint8_t *from = image->pixels + i * image->channels;
        uint8_t alpha = image->channels % 2 == 0 ? from[image->channels - 1] : UINT8_MAX;
        uint8_t rgba[4] = {from[0], from[step], from[2 * step], alpha};

        /* ITU-R 601 luma, in 16-bit fractions. */
        if (result->channels == 1)
            rgba[0] = (uint8_t)((rgba[0] * 19595 + rgba[1] * 38470 + rgba[2] * 7471 + 32768) >> 16);
        memcpy(result->pixels + i * result->channels, rgba, result->channels);
    }
}

int qs_image_convert(struct qs_image *image, size_t channels, struct qs_error *err)
{
    struct qs_image result = {image->height, image->width, channels, image->deep, nullptr};

    if (channels == image->channels)
        return 0;
    if (qs_image_allocate(&result, err) < 0)
        return -1;
    (image->deep ? repeat_grey : convert_colours)(image, &result);
    replace(image, &result);
    return 0;
}

int qs_image_deepen(struct qs_image *image, struct qs_error *err)
{
    struct qs_image result = {image->height, image->width, image->channels, true, nullptr};

    if (image->deep)
        return 0;
    if (qs_image_allocate(&result, err) < 0)
        return -1;
    for (size_t i = 0; i < image->height * image->width * image->channels; i++)
        ((uint16_t *)result.pixels)[i] = image->pixels[i];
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
static size_t taps_at(const struct axis *axis, size_t index, size_t *first, double *weights)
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
        weights[i - *first] = fmax(1 - fabs((double)i + 0.5 - centre) / radius, 0) / sum;
    return end - *first;
}

QS_VECTORIZED static void blend_lines(const uint8_t *restrict lines, size_t length,
                                      const double *weights, size_t count, int32_t *restrict sums,
                                      uint8_t *restrict to)
{
    for (size_t i = 0; i < length; i++)
        sums[i] = 1 << (WEIGHT_BITS - 1);
    for (size_t tap = 0; tap < count; tap++) {
        int32_t weight = (int32_t)(weights[tap] * (1 << WEIGHT_BITS) + 0.5);

        for (size_t i = 0; i < length; i++)
            sums[i] += lines[tap * length + i] * weight;
    }
    for (size_t i = 0; i < length; i++)
        to[i] = (uint8_t)MIN(sums[i] >> WEIGHT_BITS, UINT8_MAX);
}

static void blend_deep_lines(const uint16_t *lines, size_t length, const double *weights,
                             size_t count, uint16_t *to)
{
    for (size_t i = 0; i < length; i++) {
        double sum = 0;

        for (size_t tap = 0; tap < count; tap++)
            sum += lines[tap * length + i] * weights[tap];
        to[i] = (uint16_t)MIN(sum + 0.5, UINT16_MAX);
    }
}

static int resample_rows(struct qs_image *image, struct axis axis, struct qs_error *err)
{
    struct qs_image result = {axis.kept, image->width, image->channels, image->deep, nullptr};
    size_t length = image->width * image->channels;
    g_autofree double *weights = qs_alloc(axis.from, sizeof *weights, err);
    g_autofree int32_t *sums = qs_alloc(length, sizeof *sums, err);

    if (!weights || !sums || qs_image_allocate(&result, err) < 0)
        return -1;
    for (size_t y = 0; y < axis.kept; y++) {
        size_t first;
        size_t count = taps_at(&axis, y, &first, weights);

        if (image->deep)
            blend_deep_lines((uint16_t *)image->pixels + first * length, length, weights, count,
                             (uint16_t *)result.pixels + y * length);
        else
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
                              transposed ? image->height : count, image->channels, image->deep,
                              nullptr};
    ptrdiff_t pixel = (ptrdiff_t)qs_pixel_bytes(image);
    ptrdiff_t row = (ptrdiff_t)result.width * pixel;

    if (qs_image_allocate(&result, err) < 0)
        return -1;
    qs_strided_copy(result.pixels,
                    (ptrdiff_t[]){transposed ? pixel : row, transposed ? row : pixel, 1},
                    image->pixels + first * (size_t)pixel,
                    (ptrdiff_t[]){(ptrdiff_t)image->width * pixel, pixel, 1},
                    &(struct qs_shape){3, {image->height, count, (size_t)pixel}}, 1);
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

/* Colours are blended in proportion to their alpha, so that those that cannot be seen stay so. */
static void multiply_by_alpha(struct qs_image *image)
{
    for (size_t i = 0; i < 4 * image->height * image->width; i += 4) {
        uint8_t *pixel = image->pixels + i;

        for (size_t channel = 0; channel < 3; channel++)
            pixel[channel] = (uint8_t)((pixel[channel] * pixel[3] + 127) / 255);
    }
}

static void divide_by_alpha(struct qs_image *image)
{
    for (size_t i = 0; i < 4 * image->height * image->width; i += 4) {
        uint8_t *pixel = image->pixels + i;

        for (size_t channel = 0; channel < 3 && pixel[3]; channel++)
            pixel[channel] = (uint8_t)MIN(255 * pixel[channel] / pixel[3], UINT8_MAX);
    }
}

int qs_image_reframe(struct qs_image *image, struct qs_image_size resized,
                     struct qs_image_size kept, struct qs_error *err)
{
    bool weighted = image->channels == 4 && !image->deep &&
                    (image->height != resized.height || image->width != resized.width);

    if (weighted)
        multiply_by_alpha(image);
    if (resample_columns(image, centred(image->width, resized.width, kept.width), err) < 0)
        return -1;
    if ((image->height != resized.height || resized.height != kept.height) &&
        resample_rows(image, centred(image->height, resized.height, kept.height), err) < 0)
        return -1;
    if (weighted)
        divide_by_alpha(image);
    return 0;
}
