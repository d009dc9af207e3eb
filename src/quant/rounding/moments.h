/* The second moments on which a layer's squared output error depends.
 *
 * x is a row of the layer's inputs in the model quantized so far, and t what the layer should give
 * there. The sums are of r = t - (W x + b), the error that the float weights would make, rather
 * than of t: then a small error is not the difference of two large sums. */
#ifndef QS_QUANT_MOMENTS_H
#define QS_QUANT_MOMENTS_H

#include "quantscope/op.h"

/* Plain sums over positions. All arrays lie in `all`, so that moments add as one list. */
struct qs_moments {
    size_t groups, outputs, width;
    double *all;
    size_t all_count;
    double *count;                /* one number */
    double *x;                    /* [groups][width] */
    double *xx;                   /* [groups][width][width], the lower triangle only */
    double *rx;                   /* [rows][width] */
    double *t, *r, *tt, *tr, *rr; /* [rows] */
};

[[nodiscard]] struct qs_moments *qs_moments_new(const struct qs_rows *rows, struct qs_error *err);
void qs_moments_free(struct qs_moments *moments);

/* One thread's sums over one task, in float. */
struct qs_collector;

/* Borrows the weights, as [rows][width], and the bias, which may be nullptr. */
[[nodiscard]] struct qs_collector *qs_collector_new(const struct qs_rows *rows,
                                                    const float *weights, const float *bias,
                                                    struct qs_error *err);
void qs_collector_free(struct qs_collector *collector);

/* Room for up to `count` more positions, to be filled and then added. */
struct qs_positions {
    float *inputs;  /* [count][groups][width] */
    float *targets; /* [count][rows] */
    size_t count;
};

struct qs_positions qs_collector_room(struct qs_collector *collector);
/* Takes the first `count` positions of the room, less any that are not finite. */
void qs_collector_add(struct qs_collector *collector, size_t count);
/* Sums what is still waiting. Call it before merging. */
void qs_collector_flush(struct qs_collector *collector);
/* Moves the collector's sums into the moments. */
void qs_collector_merge(struct qs_collector *collector, struct qs_moments *moments);

#endif
