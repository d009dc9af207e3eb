/* The sums behind a layer's Hessian, on which its squared output error depends.
 *
 * x is a row of the layer's inputs in the model quantized so far, and t what the layer should give
 * there. The sums are of r = t - (W x + b), the error that the float weights would make, rather
 * than of t: then a small error is not the difference of two large sums. */
#pragma once

#include "quantscope/op.h"

/* Plain sums over tokens. All arrays lie in `all`, so that they add as one list. */
struct qs_hessian_sums {
    size_t groups, outputs, width;
    double *all;
    size_t all_count;
    double *count;                /* one number */
    double *x;                    /* [groups][width] */
    double *xx;                   /* [groups][width][width], the lower triangle only */
    double *rx;                   /* [rows][width] */
    double *t, *r, *tt, *tr, *rr; /* [rows] */
};

[[nodiscard]] struct qs_hessian_sums *qs_hessian_sums_new(const struct qs_rows *rows,
                                                          struct qs_error *err);
void qs_hessian_sums_free(struct qs_hessian_sums *sums);

/* One thread's sums over one task, in float. */
struct qs_collector;

/* Borrows the weights, as [rows][width], and the bias, which may be nullptr. */
[[nodiscard]] struct qs_collector *qs_collector_new(const struct qs_rows *rows,
                                                    const float *weights, const float *bias,
                                                    struct qs_error *err);
void qs_collector_free(struct qs_collector *collector);

/* Room for up to `count` more tokens, to be filled and then added. */
struct qs_tokens {
    float *inputs;  /* [count][groups][width] */
    float *targets; /* [count][rows] */
    size_t count;
};

struct qs_tokens qs_collector_room(struct qs_collector *collector);
/* Takes the first `count` tokens of the room, less any that are not finite. */
void qs_collector_add(struct qs_collector *collector, size_t count);
/* Sums what is still waiting. Call it before merging. */
void qs_collector_flush(struct qs_collector *collector);
/* Moves the collector's sums into the whole. */
void qs_collector_merge(struct qs_collector *collector, struct qs_hessian_sums *sums);
