/* Decoded pictures, with the values that Pillow gives. */
#pragma once

#include "quantscope/dataset.h"

constexpr size_t QS_MAX_PIXELS = (size_t)1 << 27;

/* [height][width][channels]: grey, grey and alpha, RGB, or RGB and alpha. */
struct qs_image {
    size_t height, width, channels;
    bool deep; /* 16 bits a channel, and not 8 */
    uint8_t *pixels;
};

void qs_image_clear(struct qs_image *image);
typedef struct qs_image qs_image;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(qs_image, qs_image_clear)

static inline size_t qs_pixel_bytes(const struct qs_image *image)
{
    return image->channels * (image->deep ? 2 : 1);
}

/* Gives pixels to an image whose sizes are set. */
[[nodiscard]] int qs_image_allocate(struct qs_image *image, struct qs_error *err);

/* Whether the file starts as a JPEG or PNG does. */
bool qs_image_sniff(const char *path);
/* Turned upright as its EXIF data asks; without pixels, only the header is read. Errors leave it to
 * the caller to name the file. */
[[nodiscard]] int qs_image_read(const char *path, bool with_pixels, struct qs_image *image,
                                struct qs_error *err);

/* To 1, 3 or 4 channels. Alpha is dropped, not blended. */
[[nodiscard]] int qs_image_convert(struct qs_image *image, size_t channels, struct qs_error *err);
/* To 16 bits, with the same values. */
[[nodiscard]] int qs_image_deepen(struct qs_image *image, struct qs_error *err);
/* Resizes with an antialiased bilinear filter, then keeps the centre, which must fit. */
[[nodiscard]] int qs_image_reframe(struct qs_image *image, struct qs_image_size resized,
                                   struct qs_image_size kept, struct qs_error *err);
