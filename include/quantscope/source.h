/* Samples, as the executor reads them. */
#ifndef QUANTSCOPE_SOURCE_H
#define QUANTSCOPE_SOURCE_H

#include "quantscope/tensor.h"

struct qs_source {
    size_t count; /* at least 1 */
    size_t input_count;
    /* For each model input, the shape of a batch of one sample. In a batch of n, dim[0] is n. */
    const struct qs_shape *shapes;
    /* [count][input_count] if the samples differ in shape, and `shapes` are only typical; otherwise
     * nullptr. A read never spans samples of different shapes. */
    const struct qs_shape *own_shapes;
    /* 0, or 1 plus the input of shape [batch, tokens] whose zeros mark padding. Padding tokens
     * count in no statistic, fit or metric. */
    size_t mask;
    const int64_t *labels; /* a class for each sample, or nullptr */
    const size_t
        *numbers; /* each sample's place in the user's file, or nullptr if that is its own */
    const uint64_t *digests; /* of each sample as it is stored, or nullptr */
    char *const *names;      /* by that number, each sample's own file; or nullptr */
    /* Fills the first `count` samples of one row-major tensor for each model input, of that input's
     * type, preprocessed and finite. Called from several threads at once, in roughly rising order.
     */
    int (*read)(const struct qs_source *source, size_t first, size_t count,
                struct qs_tensor *const *inputs, struct qs_error *err);
    void *context;
};

static inline const struct qs_shape *qs_source_shapes(const struct qs_source *source, size_t sample)
{
    return source->own_shapes ? source->own_shapes + sample * source->input_count : source->shapes;
}

/* Some of the samples of another source, which it borrows unless that is such a selection too.
 * Release it with g_free. */
struct qs_source *qs_source_select(const struct qs_source *source, const size_t *samples,
                                   size_t count);
/* The same, for at most `count` samples spread over it. */
struct qs_source *qs_source_spread(const struct qs_source *source, size_t count);
/* The same, with the others in *rest. `count` is above 0 and below the source's. */
struct qs_source *qs_source_split(const struct qs_source *source, size_t count, uint64_t seed,
                                  struct qs_source **rest);
/* The same, for the samples of which `seen` has no copy; nullptr if there are none. */
struct qs_source *qs_source_unseen(const struct qs_source *source, const struct qs_source *seen);

#endif
