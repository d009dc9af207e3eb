/* Sampling images at coordinates that come from data. */
#include <math.h>

#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/cubic.h"
#include "ops/table.h"

/* One sample of a channels-last tensor. */
struct image {
    float *data;
    int64_t size[2]; /* height, width */
    size_t channels;
    bool is_gradient; /* then samples are spread over it instead of being taken from it */
};

static struct image image_of(const struct qs_call *call, struct qs_tensor *gradient, size_t sample)
{
    const struct qs_tensor *tensor = gradient ? gradient : call->in[0];
    const size_t *dim = tensor->shape.dim;

    return (struct image){(float *)tensor->data + sample * dim[1] * dim[2] * dim[3],
                          {(int64_t)dim[2], (int64_t)dim[3]},
                          dim[1],
                          gradient != nullptr};
}

static int expect_images(const struct qs_call *call, struct qs_error *err)
{
    if (qs_expect_type(call, 0, QS_FLOAT, err) < 0 || qs_expect_type(call, 1, QS_FLOAT, err) < 0 ||
        qs_expect_rank(call->in[0], 4, 4, err) < 0)
        return -1;
    return qs_shape_product(&call->in[0]->shape, 1, 4) ? 0
                                                       : qs_error_set(err, "the images are empty");
}

/* The places along one axis that a sample mixes; those outside the image are left out. */
struct taps {
    int count;
    int64_t place[4];
    float weight[4];
};

QS_VECTORIZED static void add_sample(const struct image *image, const struct taps *rows,
                                     const struct taps *columns, float share, float *sample)
{
    for (int y = 0; y < rows->count; y++) {
        for (int x = 0; x < columns->count; x++) {
            size_t place = (size_t)(rows->place[y] * image->size[1] + columns->place[x]);
            float *pixel = image->data + place * image->channels;
            const float *from = image->is_gradient ? sample : pixel;
            float *restrict to = image->is_gradient ? pixel : sample;
            float weight = share * rows->weight[y] * columns->weight[x];

            for (size_t c = 0; c < image->channels; c++)
                to[c] += weight * from[c];
        }
    }
}

enum kernel {
    LINEAR,
    NEAREST,
    CUBIC
};
static const char *const kernels[] = {"linear", "nearest", "cubic", nullptr};

enum border {
    ZEROS,
    EDGE,
    REFLECTION
};
static const char *const borders[] = {"zeros", "border", "reflection", nullptr};

struct sampler {
    int kernel, border;
    bool align_corners;
};

static int read_sampler(const struct qs_node *node, struct sampler *sampler, struct qs_error *err)
{
    *sampler = (struct sampler){qs_choice_attr(node, "mode", kernels, err),
                                qs_choice_attr(node, "padding_mode", borders, err),
                                qs_attr_int(node, "align_corners", 0) != 0};
    return sampler->kernel < 0 || sampler->border < 0 ? -1 : 0;
}

static float bring_inside(const struct sampler *sampler, float x, float size)
{
    float margin = sampler->align_corners ? 0 : 0.5F;
    float span = size - 1 + 2 * margin;

    if (sampler->border == REFLECTION && span > 0)
        x = span - fabsf(fmodf(fabsf(x + margin), 2 * span) - span) - margin;
    return sampler->border == ZEROS ? x : qs_clamp(x, 0, size - 1);
}

static struct taps grid_taps(const struct sampler *sampler, float coordinate, int64_t length)
{
    static const int counts[] = {[LINEAR] = 2, [NEAREST] = 1, [CUBIC] = 4};
    float size = (float)length;
    float x = sampler->align_corners ? (coordinate + 1) / 2 * (size - 1)
                                     : ((coordinate + 1) * size - 1) / 2;
    struct taps taps = {};

    if (sampler->kernel != CUBIC)
        x = bring_inside(sampler, x, size);
    float first =
        sampler->kernel == NEAREST ? nearbyintf(x) : floorf(x) - (float)(sampler->kernel == CUBIC);
    for (int i = 0; i < counts[sampler->kernel]; i++) {
        float distance = sampler->kernel == NEAREST ? 0 : fabsf(first + (float)i - x);
        int64_t place = qs_truncate(bring_inside(sampler, first + (float)i, size));

        if (place >= 0 && place < length) {
            taps.place[taps.count] = place;
            taps.weight[taps.count++] =
                sampler->kernel == CUBIC ? qs_cubic_weight(distance, -0.75F) : 1 - distance;
        }
    }
    return taps;
}

static int infer_grid_sample(const struct qs_call *call, struct qs_error *err)
{
    const size_t *images = call->in[0]->shape.dim;
    const struct qs_shape *grid = &call->in[1]->shape;
    struct sampler sampler;

    if (expect_images(call, err) < 0 || read_sampler(call->node, &sampler, err) < 0)
        return -1;
    if (grid->rank != 4 || grid->dim[0] != images[0] || grid->dim[3] != 2)
        return qs_error_set(err, "a grid of shape %s does not fit the images",
                            qs_shape_text(grid).text);
    qs_output_set(call->out[0], QS_FLOAT,
                  &(struct qs_shape){4, {images[0], images[1], grid->dim[1], grid->dim[2]}});
    call->out[0]->channels_last = true;
    return 0;
}

/* Adds the samples to `to`; or, given the images' gradient, spreads the output's from `to`. */
static int sample_grid(const struct qs_call *call, struct qs_tensor *gradient, float *to,
                       struct qs_error *err)
{
    const struct qs_tensor *grid = call->in[1];
    const float *point = grid->data;
    struct sampler sampler;

    if (read_sampler(call->node, &sampler, err) < 0)
        return -1;
    for (size_t n = 0; n < grid->shape.dim[0]; n++) {
        struct image image = image_of(call, gradient, n);

        for (size_t i = grid->shape.dim[1] * grid->shape.dim[2]; i > 0; i--, point += 2) {
            struct taps rows = grid_taps(&sampler, point[1], image.size[0]);
            struct taps columns = grid_taps(&sampler, point[0], image.size[1]);

            add_sample(&image, &rows, &columns, 1, to);
            to += image.channels;
        }
    }
    return 0;
}

static int run_grid_sample(const struct qs_call *call, struct qs_error *err)
{
    qs_tensor_fill(call->out[0], nullptr);
    return sample_grid(call, nullptr, call->out[0]->data, err);
}

/* Each point moves only its own output pixel, so four runs give central differences for all. */
static int by_grid(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    const size_t *dim = call->in[0]->shape.dim;
    const float *from = reverse->from[0]->data;
    g_autoptr(qs_tensor) grid = qs_tensor_new(QS_FLOAT, &call->in[1]->shape, err);
    g_autoptr(qs_tensor) moved = qs_tensor_new(QS_FLOAT, &call->out[0]->shape, err);

    if (!grid || !moved)
        return -1;
    moved->channels_last = true;
    for (size_t run = 0; run < 4; run++) {
        size_t axis = run / 2;                                           /* x, then y */
        float nudge = (run % 2 ? 0.01F : -0.01F) / (float)dim[3 - axis]; /* 1/200 of a pixel */

        qs_tensor_assign(grid, call->in[1]);
        for (size_t i = axis; i < qs_tensor_count(grid); i += 2)
            ((float *)grid->data)[i] += nudge;
        if (qs_rerun(*call, QS_INPUTS(call->in[0], grid), moved, err) < 0)
            return -1;
        for (size_t i = 0, count = qs_tensor_count(moved); i < count; i++) {
            float change = ((float *)moved->data)[i] - ((float *)call->out[0]->data)[i];

            ((float *)reverse->to[1]->data)[i / dim[1] * 2 + axis] += from[i] * change / nudge / 2;
        }
    }
    return 0;
}

static int grid_sample_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    bool nearest = g_str_equal(qs_attr_text(reverse->call.node, "mode", "linear"), "nearest");

    qs_zero_gradients(reverse, 0);
    if (reverse->to[1] && !nearest && by_grid(reverse, err) < 0)
        return -1;
    return reverse->to[0] ? sample_grid(&reverse->call, reverse->to[0], reverse->from[0]->data, err)
                          : 0;
}

const struct qs_op qs_op_grid_sample = {
    .name = "GridSample",
    .since = 20,
    .min_inputs = 2,
    .max_inputs = 2,
    .layout = QS_LAYOUT_CHANNELS_LAST,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_grid_sample,
    .run = run_grid_sample,
    .backward = grid_sample_backward,
};

constexpr int MOST_SAMPLES = 1024; /* along one axis of one bin */
constexpr int HIGHEST_RATIO = 32;  /* each output costs its square */

/* A box along one axis, cut into bins that are each sampled evenly. */
struct bins {
    float start, size;
    int64_t samples;
};

static struct bins bins_of(const struct qs_node *node, float start, float end, size_t count,
                           bool half_pixel)
{
    float scale = qs_attr_float(node, "spatial_scale", 1);
    int64_t samples = qs_attr_int(node, "sampling_ratio", 0);
    float size =
        (half_pixel ? (end - start) * scale : fmaxf((end - start) * scale, 1)) / (float)count;

    if (samples <= 0)
        samples = qs_truncate(ceilf(size));
    return (struct bins){start * scale - (half_pixel ? 0.5F : 0), size,
                         CLAMP(samples, 0, MOST_SAMPLES)};
}

static struct taps bin_taps(const struct bins *bins, size_t bin, int64_t sample, int64_t length)
{
    float x =
        bins->start + bins->size * ((float)bin + ((float)sample + 0.5F) / (float)bins->samples);
    float inside = qs_clamp(x, 0, (float)(length - 1));
    int64_t low = MIN(qs_truncate(inside), length - 1);

    return (struct taps){x >= -1 && x <= (float)length ? 2 : 0,
                         {low, MIN(low + 1, length - 1)},
                         {1 - (inside - (float)low), inside - (float)low}};
}

static int read_half_pixel(const struct qs_node *node, struct qs_error *err)
{
    int mapping = qs_choice_attr(node, "coordinate_transformation_mode",
                                 (const char *[]){"half_pixel", "output_half_pixel", nullptr}, err);

    return mapping < 0 ? -1 : mapping == 0;
}

static int infer_roi_align(const struct qs_call *call, struct qs_error *err)
{
    size_t boxes = qs_tensor_count(call->in[2]);
    struct qs_list sizes = {4,
                            {(int64_t)boxes, (int64_t)call->in[0]->shape.dim[1],
                             qs_attr_int(call->node, "output_height", 1),
                             qs_attr_int(call->node, "output_width", 1)}};

    call->out[0]->dtype = QS_FLOAT;
    call->out[0]->channels_last = true;
    if (qs_attr_int(call->node, "sampling_ratio", 0) > HIGHEST_RATIO)
        return qs_error_set(err, "'sampling_ratio' is past the limit of %d", HIGHEST_RATIO);
    if (expect_images(call, err) < 0 || qs_expect_count(call, 1, 4 * boxes, err) < 0 ||
        qs_expect_type(call, 2, QS_INT64, err) < 0 || read_half_pixel(call->node, err) < 0 ||
        qs_choice_attr(call->node, "mode", (const char *[]){"avg", nullptr}, err) < 0)
        return -1;
    return qs_list_to_shape(&sizes, &call->out[0]->shape, err);
}

static void average_bin(const struct image *image, const struct bins bins[2], size_t row,
                        size_t column, float *to)
{
    for (int64_t y = 0; y < bins[0].samples; y++) {
        struct taps rows = bin_taps(&bins[0], row, y, image->size[0]);

        for (int64_t x = 0; rows.count > 0 && x < bins[1].samples; x++) {
            struct taps columns = bin_taps(&bins[1], column, x, image->size[1]);

            add_sample(image, &rows, &columns, 1 / (float)(bins[0].samples * bins[1].samples), to);
        }
    }
}

/* Goes either way, like sample_grid. */
static int sample_boxes(const struct qs_call *call, struct qs_tensor *gradient, float *to,
                        struct qs_error *err)
{
    const size_t *dim = call->out[0]->shape.dim;
    bool half_pixel = read_half_pixel(call->node, err) == 1;
    const float *box = call->in[1]->data;

    for (size_t n = 0; n < dim[0]; n++, box += 4) {
        size_t sample = (size_t)((const int64_t *)call->in[2]->data)[n];
        struct bins bins[] = {bins_of(call->node, box[1], box[3], dim[2], half_pixel),
                              bins_of(call->node, box[0], box[2], dim[3], half_pixel)};

        if (sample >= call->in[0]->shape.dim[0])
            return qs_error_set(err, "box %zu names an image outside the batch", n);
        struct image image = image_of(call, gradient, sample);
        for (size_t bin = 0; bin < dim[2] * dim[3]; bin++, to += image.channels)
            average_bin(&image, bins, bin / dim[3], bin % dim[3], to);
    }
    return 0;
}

static int run_roi_align(const struct qs_call *call, struct qs_error *err)
{
    qs_tensor_fill(call->out[0], nullptr);
    return sample_boxes(call, nullptr, call->out[0]->data, err);
}

/* As in torchvision, the boxes count as indices: the number of samples jumps with their size. */
static int roi_align_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    qs_zero_gradients(reverse, 0);
    return reverse->to[0]
               ? sample_boxes(&reverse->call, reverse->to[0], reverse->from[0]->data, err)
               : 0;
}

const struct qs_op qs_op_roi_align = {
    .name = "RoiAlign",
    .since = 16,
    .min_inputs = 3,
    .max_inputs = 3,
    .layout = QS_LAYOUT_CHANNELS_LAST,
    .traits = QS_OP_KEEPS_RANK,
    .infer = infer_roi_align,
    .run = run_roi_align,
    .backward = roi_align_backward,
};
