/* A folder of images as the arrays `image` and `labels`. */
#include <string.h>

#include "io/data/folder.h"
#include "io/data/image.h"

struct images {
    char *root;
    GPtrArray *files;
    struct qs_image_request request;
    struct qs_image_size size; /* of every sample */
    bool cropped;              /* to that size; otherwise the images must come out at it */
};

static void free_images(void *context)
{
    struct images *images = context;

    g_clear_pointer(&images->files, g_ptr_array_unref);
    g_free(images->root);
    g_free(images);
}

static int read_image(const struct images *images, size_t index, struct qs_image *image,
                      struct qs_error *err)
{
    g_autofree char *path = g_build_filename(images->root, images->files->pdata[index], nullptr);

    if (qs_image_read(path, image, err) < 0)
        return qs_error_prefix(err, "%s", (char *)images->files->pdata[index]);
    return 0;
}

/* The smallest size of the image's proportions that covers the frame. */
static struct qs_image_size covering(const struct qs_image *image, struct qs_image_size frame)
{
    if (frame.height * image->width >= frame.width * image->height)
        return (struct qs_image_size){frame.height, frame.height * image->width / image->height};
    return (struct qs_image_size){frame.width * image->height / image->width, frame.width};
}

/* What the user's resize gives. */
static struct qs_image_size requested_size(const struct qs_image *image,
                                           struct qs_image_size resize)
{
    if (!resize.height)
        return (struct qs_image_size){image->height, image->width};
    if (resize.width)
        return resize;
    return covering(image, (struct qs_image_size){resize.height, resize.height});
}

static int frame_image(const struct images *images, struct qs_image *image, struct qs_error *err)
{
    const struct qs_image_request *request = &images->request;
    struct qs_image_size size = images->size;
    struct qs_image_size resized = requested_size(image, request->resize);
    bool automatic = !request->resize.height && !request->crop.height;

    if (!images->cropped && (resized.height != size.height || resized.width != size.width))
        return qs_error_set(
            err,
            "it comes to %zux%zu, but the first image to %zux%zu; give all one size "
            "with --resize HEIGHTxWIDTH, or with --resize and --crop",
            resized.height, resized.width, size.height, size.width);
    if (automatic || resized.height < size.height || resized.width < size.width)
        resized = covering(image, size);
    if (qs_image_convert(image, request->channels, err) < 0)
        return -1;
    return qs_image_reframe(image, resized, size, err);
}

static int load_images(const struct qs_array *array, size_t first, size_t count, void *to,
                       struct qs_error *err)
{
    const struct images *images = array->context;
    size_t bytes = qs_array_row_bytes(array);
    ptrdiff_t channels = (ptrdiff_t)images->request.channels;
    ptrdiff_t pixels = (ptrdiff_t)bytes / channels;

    for (size_t i = 0; i < count; i++) {
        g_auto(qs_image) image = {};
        uint8_t *sample = (uint8_t *)to + i * bytes;

        if (read_image(images, first + i, &image, err) < 0)
            return -1;
        if (frame_image(images, &image, err) < 0)
            return qs_error_prefix(err, "%s", (char *)images->files->pdata[first + i]);
        if (images->request.channels_last)
            memcpy(sample, image.pixels, bytes);
        else
            qs_strided_copy(sample, (ptrdiff_t[]){pixels, 1}, image.pixels,
                            (ptrdiff_t[]){1, channels},
                            &(struct qs_shape){2, {(size_t)channels, (size_t)pixels}}, 1);
    }
    return 0;
}

static int load_labels(const struct qs_array *array, size_t first, size_t count, void *to,
                       G_GNUC_UNUSED struct qs_error *err)
{
    memcpy(to, (const int64_t *)array->context + first, count * sizeof(int64_t));
    return 0;
}

/* Grey only if every image is. */
static int count_channels(struct images *images, struct qs_error *err)
{
    images->request.channels = 1;
    for (size_t i = 0; i < images->files->len && images->request.channels == 1; i++) {
        g_auto(qs_image) image = {};

        if (read_image(images, i, &image, err) < 0)
            return -1;
        images->request.channels = image.channels >= 3 ? 3 : 1;
    }
    return 0;
}

static int choose_size(struct qs_collection *collection, struct images *images,
                       struct qs_error *err)
{
    const struct qs_image_request *request = &images->request;
    struct qs_image_size fixed = request->fixed;
    struct qs_image_size crop = request->crop;
    g_auto(qs_image) first = {};

    if (read_image(images, 0, &first, err) < 0)
        return -1;
    images->size = requested_size(&first, request->resize);
    images->cropped = crop.height || fixed.height || fixed.width;
    if (crop.height) {
        images->size = (struct qs_image_size){crop.height, crop.width ? crop.width : crop.height};
    } else if (images->cropped) {
        if (!request->resize.height)
            images->size = covering(&first, fixed);
        images->size.height = fixed.height ? fixed.height : MAX(images->size.height, 1);
        images->size.width = fixed.width ? fixed.width : MAX(images->size.width, 1);
        if (!request->resize.height &&
            (first.height != images->size.height || first.width != images->size.width))
            qs_collection_note(collection,
                               "images are scaled to cover the model's %zux%zu and cropped at the "
                               "centre; --resize and --crop change that",
                               images->size.height, images->size.width);
    }
    return 0;
}

static struct qs_shape array_shape(const struct images *images)
{
    size_t count = images->files->len;
    size_t channels = images->request.channels;

    if (images->request.channels_last)
        return (struct qs_shape){4, {count, images->size.height, images->size.width, channels}};
    return (struct qs_shape){4, {count, channels, images->size.height, images->size.width}};
}

int qs_collect_images(struct qs_collection *collection, const struct qs_image_request *request,
                      struct qs_error *err)
{
    struct images *images = g_new0(struct images, 1);
    struct qs_array image = {
        .name = "image", .element = QS_U8, .load = load_images, .context = images};
    struct qs_array labels = {
        .name = "labels", .element = QS_I64, .load = load_labels, .free_context = g_free};

    collection->context = images;
    collection->free_context = free_images;
    images->root = g_canonicalize_filename(collection->file, nullptr);
    images->request = *request;
    images->files = qs_folder_list(collection, err);
    if (!images->files || (!request->channels && count_channels(images, err) < 0) ||
        choose_size(collection, images, err) < 0)
        return -1;
    image.shape = array_shape(images);
    g_ptr_array_add(collection->arrays, qs_array_new(&image));
    labels.shape = (struct qs_shape){1, {images->files->len}};
    labels.context = qs_folder_labels(collection, images->files, request->classes);
    if (labels.context)
        g_ptr_array_add(collection->arrays, qs_array_new(&labels));
    return 0;
}
