/* One layer's quantized weights, and how they were reached. */
#ifndef QUANTSCOPE_FIT_H
#define QUANTSCOPE_FIT_H

#include "quantscope/op.h"

constexpr double QS_MAX_DB =
    200.0; /* the SQNR given to an exact result, and minus it to no signal */

/* A quantized tensor against the float one. */
struct qs_accuracy {
    bool known;
    double cosine_error, sqnr_db;
    double worst_channel_db;
    uint64_t worst_channel;
};

/* Sums over one channel of y, the float value, and e, the quantized value less y. */
struct qs_error_sums {
    double signal; /* y * y */
    double cross;  /* y * e */
    double noise;  /* e * e */
};

double qs_decibels(double signal, double noise);
struct qs_accuracy qs_accuracy_of(const struct qs_error_sums *channels, size_t count);

constexpr int QS_SOFT_BINS = 20;
constexpr int QS_MAX_TRACE = 64;

/* One recorded iteration of AdaRound. */
struct qs_trace_point {
    int32_t iteration;
    float beta;               /* 0 during the warm start */
    float cosine_error;       /* if the weights were rounded now */
    float undecided, flipped; /* shares of the weights: h not near 0 or 1; not the nearest code */
    float soft[QS_SOFT_BINS]; /* shares of the weights by h, from 0 to 1 */
};

/* A weight is scale * (code - zero_point). Scales and zero points are [scale_rows][blocks]: input k
 * of row r (see qs_rows) uses entry [r % scale_rows][k / block_size]. */
struct qs_fit {
    int bits; /* QS_FLOAT_BITS, with no tensors below, if the weights stay float */
    int32_t lowest, highest;
    size_t scale_rows; /* 1 for a whole tensor, else the length of the weight's qs_rows.axis */
    size_t blocks, block_size;
    float *scales;
    int16_t *zero_points;
    int16_t *codes; /* in the layout of the weight tensor */
    float *bias; /* one for each row; on the int32 grid of input scale * weight scale if both have 8
                    bits or fewer */
    size_t row_count, weight_count;

    /* From the moments of the calibration data; not known if the rounding needed none. */
    struct qs_accuracy accuracy, nearest;
    bool trained;       /* training has moved it on from there */
    int32_t iterations; /* planned */
    size_t trace_count;
    struct qs_trace_point trace[QS_MAX_TRACE];

    uint64_t stamp; /* of all that the fit depends on; private to the quantizer */
};

/* Zeroed arrays of the given sizes. */
[[nodiscard]] struct qs_fit *qs_fit_new(size_t row_count, size_t weight_count, size_t scale_rows,
                                        size_t blocks, struct qs_error *err);
void qs_fit_free(struct qs_fit *fit);
/* The weights that the codes stand for, in the given weight tensor's shape. */
[[nodiscard]] struct qs_tensor *qs_fit_weights(const struct qs_fit *fit, const struct qs_rows *rows,
                                               const struct qs_shape *shape, struct qs_error *err);
/* Packed codes, scales, zero points and bias. */
size_t qs_fit_bytes(const struct qs_fit *fit);

struct qs_problem;

struct qs_rounding {
    const char *name;
    const char *help;
    /* Improves the problem's codes; nullptr for nearest rounding, which needs no data. */
    int (*solve)(struct qs_problem *problem, struct qs_error *err);
};

enum {
    QS_ADAROUND,
    QS_NEAREST,
    QS_GPTQ,
};

/* The default first; ends with a nullptr name. */
extern const struct qs_rounding qs_roundings[];

#endif
