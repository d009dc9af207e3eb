/* Samples, as the executor reads them. */
#ifndef QUANTSCOPE_SOURCE_H
#define QUANTSCOPE_SOURCE_H

#include "quantscope/tensor.h"

struct qs_source {
    size_t count; /* at least 1 */
    /* For each model input, the shape of a batch of one sample. In a batch of n, dim[0] is n. */
    const struct qs_shape *shapes;
    const int64_t *labels; /* a class for each sample, or nullptr */
    const size_t
        *numbers; /* each sample's place in the user's file, or nullptr if that is its own */
    /* Fills the first `count` samples of one row-major tensor for each model input, of that input's
     * type, preprocessed and finite. Called from several threads at once, in roughly rising order.
     */
    int (*read)(const struct qs_source *source, size_t first, size_t count,
                struct qs_tensor *const *inputs, struct qs_error *err);
    void *context;
};

#endif
