/* JPEG and PNG. Both libraries report errors by longjmp, so what must be released afterwards lives
 * in the caller of the function that sets the jump. */
#include <png.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <jerror.h>
#include <jpeglib.h>

#include "io/data/image.h"
#include "io/file.h"

constexpr int EXIF_MARKER = JPEG_APP0 + 1;
constexpr int EXIF_PREFIX = 6; /* "Exif" and two zeros */
constexpr int ORIENTATION_TAG = 0x112;
constexpr int TAG_SIZE = 12;
constexpr int MAX_SCANS = 500;

G_DEFINE_AUTOPTR_CLEANUP_FUNC(FILE, fclose)

struct decoding {
    FILE *file;
    struct qs_image *image;
    bool with_pixels;
    unsigned orientation;
    jmp_buf escape;
    struct qs_error *err;
};

/* A number of TIFF data, in its byte order; 0 past the end. */
static size_t tiff_number(const uint8_t *tiff, size_t size, size_t at, size_t bytes)
{
    size_t number = 0;

    for (size_t i = 0; i < bytes && at + bytes <= size; i++)
        number = number << 8 | tiff[at + (tiff[0] == 'M' ? i : bytes - 1 - i)];
    return number;
}

static unsigned exif_orientation(const uint8_t *tiff, size_t size)
{
    size_t table = tiff_number(tiff, size, 4, 4);
    size_t count = tiff_number(tiff, size, table, 2);

    for (size_t at = table + 2; count > 0; count--, at += TAG_SIZE)
        if (tiff_number(tiff, size, at, 2) == ORIENTATION_TAG)
            return (unsigned)tiff_number(tiff, size, at + 8, 2);
    return 1;
}

static int turn_upright(struct qs_image *image, unsigned orientation, struct qs_error *err)
{
    if (orientation < 2 || orientation > 8)
        return 0;

    bool transposed = orientation >= 5;
    struct qs_image turned = {transposed ? image->width : image->height,
                              transposed ? image->height : image->width, image->channels,
                              image->deep, nullptr};
    if (!image->pixels) {
        *image = turned;
        return 0;
    }

    bool from_right = orientation == 2 || orientation == 3 || orientation >= 7;
    bool from_bottom = orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
    ptrdiff_t pixel = (ptrdiff_t)qs_pixel_bytes(image);
    ptrdiff_t row = (ptrdiff_t)image->width * pixel;
    ptrdiff_t across = from_right ? -pixel : pixel;
    ptrdiff_t down = from_bottom ? -row : row;
    const uint8_t *corner = image->pixels + (from_right ? row - pixel : 0) +
                            (from_bottom ? (ptrdiff_t)(image->height - 1) * row : 0);

    if (qs_image_allocate(&turned, err) < 0)
        return -1;
    qs_strided_copy(turned.pixels, (ptrdiff_t[]){(ptrdiff_t)turned.width * pixel, pixel, 1}, corner,
                    (ptrdiff_t[]){transposed ? across : down, transposed ? down : across, 1},
                    &(struct qs_shape){3, {turned.height, turned.width, (size_t)pixel}}, 1);
    qs_image_clear(image);
    *image = turned;
    return 0;
}

static void jpeg_failed(j_common_ptr jpeg)
{
    struct decoding *decoding = jpeg->client_data;
    char message[JMSG_LENGTH_MAX];

    jpeg->err->format_message(jpeg, message);
    qs_error_set(decoding->err, "damaged JPEG (%s)", message);
    longjmp(decoding->escape, 1);
}

/* The library would make up the rest of a picture whose data ends early. */
static void jpeg_warned(j_common_ptr jpeg, int level)
{
    if (level < 0 &&
        (jpeg->err->msg_code == JWRN_JPEG_EOF || jpeg->err->msg_code == JWRN_HIT_MARKER))
        jpeg_failed(jpeg);
}

static void jpeg_progressed(j_common_ptr jpeg)
{
    struct decoding *decoding = jpeg->client_data;

    if (((j_decompress_ptr)jpeg)->input_scan_number > MAX_SCANS) {
        qs_error_set(decoding->err, "the JPEG is past the limit of %d scans", MAX_SCANS);
        longjmp(decoding->escape, 1);
    }
}

/* In place. The inks are stored inverted, as Adobe's programs write them. */
static void inks_to_rgb(struct qs_image *image)
{
    for (size_t i = 0; i < image->height * image->width; i++) {
        unsigned light = image->pixels[4 * i + 3];

        for (size_t channel = 0; channel < 3; channel++)
            image->pixels[3 * i + channel] =
                (uint8_t)((image->pixels[4 * i + channel] * light + 127) / 255);
    }
    image->channels = 3;
}

static int run_jpeg(struct jpeg_decompress_struct *jpeg, struct jpeg_progress_mgr *progress,
                    struct decoding *decoding)
{
    struct qs_image *image = decoding->image;

    if (setjmp(decoding->escape))
        return -1;
    jpeg_create_decompress(jpeg);
    jpeg->progress = progress;
    jpeg_stdio_src(jpeg, decoding->file);
    jpeg_save_markers(jpeg, EXIF_MARKER, 0xffff);
    jpeg_read_header(jpeg, true);
    for (jpeg_saved_marker_ptr marker = jpeg->marker_list; marker; marker = marker->next)
        if (marker->data_length > EXIF_PREFIX && memcmp(marker->data, "Exif", 4) == 0)
            decoding->orientation =
                exif_orientation(marker->data + EXIF_PREFIX, marker->data_length - EXIF_PREFIX);
    if (jpeg->num_components == 2 || jpeg->num_components > 4)
        return qs_error_set(decoding->err, "a JPEG of %d channels is not supported",
                            jpeg->num_components);
    *image = (struct qs_image){jpeg->image_height, jpeg->image_width, (size_t)jpeg->num_components,
                               false, nullptr};
    if (!decoding->with_pixels) {
        image->channels = MIN(image->channels, 3);
        return 0;
    }
    if (qs_image_allocate(image, decoding->err) < 0)
        return -1;
    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = image->pixels + jpeg->output_scanline * image->width * image->channels;

        jpeg_read_scanlines(jpeg, &row, 1);
    }
    if (image->channels == 4)
        inks_to_rgb(image);
    return 0;
}

static int decode_jpeg(struct decoding *decoding)
{
    struct jpeg_progress_mgr progress = {.progress_monitor = jpeg_progressed};
    struct jpeg_error_mgr errors;
    struct jpeg_decompress_struct jpeg = {.err = jpeg_std_error(&errors), .client_data = decoding};

    errors.error_exit = jpeg_failed;
    errors.emit_message = jpeg_warned;
    int result = run_jpeg(&jpeg, &progress, decoding);
    jpeg_destroy_decompress(&jpeg);
    return result;
}

static void png_failed(png_structp png, const char *message)
{
    struct decoding *decoding = png_get_error_ptr(png);

    qs_error_set(decoding->err, "damaged PNG (%s)", message);
    longjmp(decoding->escape, 1);
}

static void png_warned(png_structp, const char *)
{
}

static int read_png_rows(png_structp png, png_infop info, struct decoding *decoding)
{
    struct qs_image *image = decoding->image;
    int passes = png_set_interlace_handling(png);
    png_uint_32 exif_size = 0;
    png_bytep exif = nullptr;

    /* Pillow keeps 16 bits only of plain grey, and the upper 8 of the other kinds. */
    bool deep =
        png_get_bit_depth(png, info) == 16 && png_get_color_type(png, info) == PNG_COLOR_TYPE_GRAY;
    if (deep) {
        png_set_swap(png);
    } else {
        png_set_expand(png);
        png_set_strip_16(png);
    }
    png_read_update_info(png, info);
    *image = (struct qs_image){png_get_image_height(png, info), png_get_image_width(png, info),
                               png_get_channels(png, info), deep, nullptr};
    if (png_get_eXIf_1(png, info, &exif_size, &exif))
        decoding->orientation = exif_orientation(exif, exif_size);
    if (!decoding->with_pixels)
        return 0;
    if (qs_image_allocate(image, decoding->err) < 0)
        return -1;
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < image->height; y++)
            png_read_row(png, image->pixels + y * image->width * qs_pixel_bytes(image), nullptr);
    return 0;
}

static int run_png(png_structp png, png_infop info, struct decoding *decoding)
{
    if (setjmp(decoding->escape))
        return -1;
    png_init_io(png, decoding->file);
    png_read_info(png, info);
    return read_png_rows(png, info, decoding);
}

static int decode_png(struct decoding *decoding)
{
    png_structp png =
        png_create_read_struct(PNG_LIBPNG_VER_STRING, decoding, png_failed, png_warned);
    png_infop info = png_create_info_struct(png);
    int result = info ? run_png(png, info, decoding) : qs_error_set(decoding->err, "out of memory");

    png_destroy_read_struct(&png, &info, nullptr);
    return result;
}

typedef int decoder(struct decoding *decoding);

/* Opens the file, and gives the function for its content. */
static decoder *open_image(const char *path, FILE **file, struct qs_error *err)
{
    uint8_t magic[4] = {};
    size_t size;
    int fd = qs_file_open(path, &size, err);

    if (fd < 0)
        return nullptr;
    *file = fdopen(fd, "rb");
    if (!*file) {
        close(fd);
        qs_error_set(err, "out of memory");
        return nullptr;
    }
    if (qs_file_read(fd, magic, sizeof magic, 0, err) < 0)
        return nullptr;
    if (memcmp(magic, "\377\330\377", 3) == 0)
        return decode_jpeg;
    if (memcmp(magic, "\211PNG", 4) == 0)
        return decode_png;
    qs_error_set(err, "it is neither JPEG nor PNG");
    return nullptr;
}

bool qs_image_sniff(const char *path)
{
    g_autoptr(FILE) file = nullptr;
    struct qs_error ignored;

    return open_image(path, &file, &ignored) != nullptr;
}

int qs_image_read(const char *path, bool with_pixels, struct qs_image *image, struct qs_error *err)
{
    g_autoptr(FILE) file = nullptr;
    decoder *decode = open_image(path, &file, err);
    struct decoding decoding = {
        .file = file, .image = image, .with_pixels = with_pixels, .err = err};

    if (!decode || decode(&decoding) < 0)
        return -1;
    return turn_upright(image, decoding.orientation, err);
}
