/* A quantized weight, and how it was reached. */
#ifndef QUANTSCOPE_FIT_H
#define QUANTSCOPE_FIT_H

#include "quantscope/metric.h"
#include "quantscope/op.h"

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

/* A weight is scale * level(code - zero_point). Scales and zero points are [scale_rows][blocks]:
 * input k of row r (see qs_rows) uses entry [r % scale_rows][k / block_size]. A finished fit may be
 * shared, and is not changed. */
struct qs_fit {
    int bits; /* QS_FLOAT_BITS, with no arrays below, if the weights stay float */
    int format;
    int32_t lowest, highest;
    int32_t pair_limit; /* that the codes keep to (see qs_layer_pair_limit), or 0 */
    bool symmetric;     /* every zero point is 0 */
    size_t scale_rows;  /* 1 for a whole tensor, else the length of the weight's qs_rows.axis */
    size_t blocks, block_size;
    float *scales;
    int16_t *zero_points;
    void *codes; /* in the layout of the weight tensor: int8_t, or past 8 bits int16_t */
    float *bias; /* one for each row; on the int32 grid of input scale * weight scale if both have 8
                    bits or fewer */
    size_t row_count, weight_count;

    /* From the Hessian of the calibration data; not known if the rounding needed none. */
    struct qs_accuracy accuracy, nearest;
    bool fell_back;     /* to nearest rounding, which did better on unseen samples */
    bool trained;       /* training has moved it on from there */
    int32_t iterations; /* planned */
    size_t trace_count;
    struct qs_trace_point trace[QS_MAX_TRACE];
};

/* A copy of `layout` with new arrays of zeros. */
[[nodiscard]] struct qs_fit *qs_fit_new(const struct qs_fit *layout, struct qs_error *err);
/* Both accept nullptr. */
struct qs_fit *qs_fit_share(const struct qs_fit *fit);
void qs_fit_free(struct qs_fit *fit);
typedef struct qs_fit qs_fit;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_fit, qs_fit_free)

static inline int32_t qs_fit_code(const struct qs_fit *fit, size_t index)
{
    return fit->bits > 8 ? ((const int16_t *)fit->codes)[index]
                         : ((const int8_t *)fit->codes)[index];
}

/* Brings whole levels, as [rows][K], within the fit's pair limit. */
void qs_fit_limit_pairs(const struct qs_fit *fit, float *levels);

/* All the codes as a new array, and back: as [rows][K], or without `rows` in the weight's layout.
 */
[[nodiscard]] int16_t *qs_fit_codes(const struct qs_fit *fit, const struct qs_rows *rows,
                                    struct qs_error *err);
[[nodiscard]] int qs_fit_set_codes(struct qs_fit *fit, const struct qs_rows *rows,
                                   const int16_t *codes, struct qs_error *err);
/* The weights that the codes stand for, as a tensor that shares the fit and decodes on demand. */
struct qs_tensor *qs_fit_weights(const struct qs_fit *fit, const struct qs_rows *rows,
                                 const struct qs_shape *shape);
/* The fit behind such a tensor. */
const struct qs_fit *qs_fit_of(const struct qs_tensor *weights);
/* In a file: packed codes, scales, zero points and bias. It needs none of the arrays. */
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
