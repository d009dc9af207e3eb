/* A folder of images as the array `image`. */
#include "base/memory.h"
#include "io/data/folder.h"
#include "io/data/image.h"

struct images {
    const struct qs_folder *folder;
    struct qs_image_request request;
    bool all_deep; /* so that one array can hold images of 8 and 16 bits */
    /* What has been done to any image that was looked at. */
    _Atomic bool kept_deep, scaled, cropped;
};

/* An image is resized, and then its centre is kept. */
struct framing {
    struct qs_image_size resized, kept;
};

static int read_image(const struct images *images, size_t number, bool with_pixels,
                      struct qs_image *image, struct qs_error *err)
{
    g_autofree char *path = qs_folder_path(images->folder, number, err);

    return path ? qs_image_read(path, with_pixels, image, err) : -1;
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

static bool same_size(struct qs_image_size a, struct qs_image_size b)
{
    return a.height == b.height && a.width == b.width;
}

/* Along an axis that neither a crop nor the model fixes, all of the image is kept. */
static struct framing framing_of(const struct qs_image_request *request,
                                 const struct qs_image *image)
{
    struct qs_image_size crop = request->crop;
    struct qs_image_size frame =
        crop.height ? (struct qs_image_size){crop.height, crop.width ? crop.width : crop.height}
                    : request->fixed;
    struct qs_image_size resized = requested_size(image, request->resize);
    bool automatic = !request->resize.height && !crop.height && (frame.height || frame.width);

    if (automatic || resized.height < frame.height || resized.width < frame.width)
        resized = covering(image, frame);
    resized = (struct qs_image_size){MAX(resized.height, 1), MAX(resized.width, 1)};
    return (struct framing){
        resized,
        {frame.height ? frame.height : resized.height, frame.width ? frame.width : resized.width}};
}

static int take_pixels(const struct images *images, struct qs_image *image, struct framing framing,
                       struct qs_sample *row, struct qs_error *err)
{
    if (qs_image_convert(image, images->request.channels, err) < 0 ||
        qs_image_reframe(image, framing.resized, framing.kept, err) < 0 ||
        (images->all_deep && qs_image_deepen(image, err) < 0))
        return -1;
    if (images->request.channels_last) {
        row->data = g_steal_pointer(&image->pixels);
        return 0;
    }
    size_t pixels = image->height * image->width;
    row->data = qs_alloc(pixels, qs_pixel_bytes(image), err);
    if (!row->data)
        return -1;
    qs_strided_copy(row->data, (ptrdiff_t[]){(ptrdiff_t)pixels, 1}, image->pixels,
                    (ptrdiff_t[]){1, (ptrdiff_t)image->channels},
                    &(struct qs_shape){2, {image->channels, pixels}},
                    qs_elements[row->element].size);
    return 0;
}

static int load_image(const struct qs_array *array, size_t number, bool with_data,
                      struct qs_sample *row, struct qs_error *err)
{
    struct images *images = array->context;
    const struct qs_image_request *request = &images->request;
    g_auto(qs_image) image = {};

    if (read_image(images, number, with_data, &image, err) < 0)
        return -1;
    struct framing framing = framing_of(request, &image);
    struct qs_image_size size = framing.kept;
    *row = (struct qs_sample){
        .element = image.deep || images->all_deep ? QS_U16 : QS_U8,
        .shape = request->channels_last
                     ? (struct qs_shape){3, {size.height, size.width, request->channels}}
                     : (struct qs_shape){3, {request->channels, size.height, size.width}},
    };
    if (image.deep)
        images->kept_deep = true;
    if (!same_size(framing.resized, (struct qs_image_size){image.height, image.width}))
        images->scaled = true;
    if (!same_size(framing.resized, size))
        images->cropped = true;
    return with_data ? take_pixels(images, &image, framing, row, err) : 0;
}

/* Where no model says, the array is grey only if every image is, and deep if any is. */
static int choose_format(struct images *images, struct qs_error *err)
{
    images->request.channels = 1;
    for (size_t i = 0; i < images->folder->files->len; i++) {
        g_auto(qs_image) image = {};

        if (read_image(images, i, false, &image, err) < 0)
            return qs_error_prefix(err, "%s", (char *)images->folder->files->pdata[i]);
        if (image.channels >= 3)
            images->request.channels = 3;
        images->all_deep |= image.deep;
    }
    return 0;
}

int qs_collect_images(struct qs_collection *collection, const struct qs_image_request *request,
                      struct qs_error *err)
{
    struct images *images = g_new0(struct images, 1);
    const GPtrArray *files = collection->folder->files;
    struct qs_array array = {.name = "image",
                             .load_row = load_image,
                             .row_names = (char *const *)files->pdata,
                             .context = images};
    struct qs_sample first;

    collection->context = images;
    collection->free_context = g_free;
    images->folder = collection->folder;
    images->request = *request;
    if ((!request->channels && choose_format(images, err) < 0) ||
        qs_array_row(&array, 0, false, &first, err) < 0)
        return -1;
    array.element = first.element;
    array.shape = (struct qs_shape){
        4, {files->len, first.shape.dim[0], first.shape.dim[1], first.shape.dim[2]}};
    g_ptr_array_add(collection->arrays, qs_array_new(&array));
    return 0;
}

void qs_images_note(struct qs_collection *collection)
{
    const struct images *images = collection->context;
    const struct qs_image_request *request = &images->request;
    struct qs_image_size fixed = request->fixed;

    if (images->kept_deep)
        qs_collection_note(collection, "16-bit images keep their values, from 0 to 65535");
    if (request->crop.height || (!images->cropped && (!images->scaled || request->resize.height)))
        return;
    if (!fixed.height || !fixed.width)
        qs_collection_note(collection, "images are %s to the model's %s of %zu",
                           images->cropped ? "cropped at the centre" : "scaled",
                           fixed.height ? "height" : "width", fixed.height + fixed.width);
    else if (request->resize.height)
        qs_collection_note(collection, "images are cropped at the centre to the model's %zux%zu",
                           fixed.height, fixed.width);
    else
        qs_collection_note(collection,
                           "images are scaled to cover the model's %zux%zu and cropped at the "
                           "centre; --resize and --crop change that",
                           fixed.height, fixed.width);
}
