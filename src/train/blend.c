/* New samples out of old ones. The float model can answer for any input, so matching it need not
 * stop at the few samples that there are, which it would soon learn by heart. */
#include "train/trainer.h"

static void blend_rows(float *own, const float *other, const float *shares, size_t rows,
                       size_t width)
{
    for (size_t row = 0; row < rows; row++)
        for (size_t i = row * width; i < (row + 1) * width; i++)
            own[i] += shares[row] * (other[i] - own[i]);
}

static int read_blended(const struct qs_source *source, size_t first, size_t count,
                        struct qs_tensor *const *inputs, struct qs_error *err)
{
    const struct qs_blend *blend = source->context;
    g_autoptr(GPtrArray) others = g_ptr_array_new_with_free_func((GDestroyNotify)qs_tensor_free);

    for (size_t i = 0; i < blend->input_count; i++) {
        g_ptr_array_add(others, qs_tensor_new(inputs[i]->dtype, &inputs[i]->shape, err));
        if (!others->pdata[i])
            return -1;
    }
    if (blend->samples->read(blend->samples, first, count, inputs, err) < 0 ||
        blend->partners->read(blend->partners, first, count, (struct qs_tensor **)others->pdata,
                              err) < 0)
        return -1;
    for (size_t i = 0; i < blend->input_count; i++)
        if (inputs[i]->dtype == QS_FLOAT)
            blend_rows(inputs[i]->data, ((struct qs_tensor *)others->pdata[i])->data,
                       blend->shares + first, count, qs_shape_count(&source->shapes[i]));
    return 0;
}

const struct qs_source *qs_blend_source(struct qs_blend *blend)
{
    blend->source = *blend->samples;
    blend->source.read = read_blended;
    blend->source.context = blend;
    return &blend->source;
}
