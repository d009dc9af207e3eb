/* Reductions over any set of axes, and global pooling. */
#include "base/memory.h"
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/broadcast.h"
#include "ops/table.h"

enum fold {
    SUM,
    SUM_MAGNITUDES,
    SUM_SQUARES,
    PRODUCT,
    GREATEST,
    LEAST,
};

static const float neutral[] = {[PRODUCT] = 1, [GREATEST] = -INFINITY, [LEAST] = INFINITY};

constexpr int LANES = 16;

QS_INLINE float fold_float(enum fold fold, float total, float x)
{
    switch (fold) {
    case SUM:
        return total + x;
    case SUM_MAGNITUDES:
        return total + fabsf(x);
    case SUM_SQUARES:
        return total + x * x;
    case PRODUCT:
        return total * x;
    case GREATEST:
        return qs_at_least(x, total);
    default:
        return qs_at_most(x, total);
    }
}

/* Separate totals for each lane let the loop vectorise, and keep long sums accurate. */
QS_INLINE float fold_row(enum fold fold, float total, const float *from, ptrdiff_t count)
{
    ptrdiff_t whole = count - count % LANES;
    float lanes[LANES];

    for (int lane = 0; lane < LANES; lane++)
        lanes[lane] = neutral[fold];
    for (ptrdiff_t i = 0; i < whole; i += LANES)
#pragma omp simd
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = fold_float(fold, lanes[lane], from[i + lane]);
    for (int lane = 0; whole && lane < LANES; lane++)
        total = fold_float(fold == SUM_SQUARES ? SUM : fold, total, lanes[lane]);
    for (ptrdiff_t i = whole; i < count; i++)
        total = fold_float(fold, total, from[i]);
    return total;
}

QS_INLINE void fold_plane(const struct qs_plane *plane, enum fold fold)
{
    ptrdiff_t step = plane->step[1];

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        const float *from = QS_ROW(plane, 0, row);
        float *restrict to = QS_ROW(plane, 1, row);

        if (step == 0)
            *to = fold_row(fold, *to, from, plane->count);
        else
            for (ptrdiff_t i = 0; i < plane->count; i++)
                to[i * step] = fold_float(fold, to[i * step], from[i]);
    }
}

/* The common folds are named as constants, so that each gets loops of its own. */
QS_VECTORIZED static void fold_floats(const struct qs_plane *plane)
{
    enum fold fold = *(const enum fold *)plane->context;

    if (fold == SUM)
        fold_plane(plane, SUM);
    else if (fold == SUM_SQUARES)
        fold_plane(plane, SUM_SQUARES);
    else if (fold == GREATEST)
        fold_plane(plane, GREATEST);
    else
        fold_plane(plane, fold);
}

static int64_t fold_integer(enum fold fold, int64_t total, int64_t x)
{
    uint64_t a = (uint64_t)total; /* unsigned, so that overflow wraps */
    uint64_t b = (uint64_t)x;
    uint64_t results[] = {
        [SUM] = a + b,     [SUM_MAGNITUDES] = x < 0 ? a - b : a + b, [SUM_SQUARES] = a + b * b,
        [PRODUCT] = a * b, [GREATEST] = x > total ? b : a,           [LEAST] = x < total ? b : a,
    };

    return (int64_t)results[fold];
}

static void fold_integers(const struct qs_plane *plane)
{
    enum fold fold = *(const enum fold *)plane->context;

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        const int64_t *from = QS_ROW(plane, 0, row);
        int64_t *to = QS_ROW(plane, 1, row);

        for (ptrdiff_t i = 0; i < plane->count; i++, to += plane->step[1])
            *to = fold_integer(fold, *to, from[i]);
    }
}

static bool is_pooling(const struct qs_call *call)
{
    return call->node->op->traits & QS_OP_KEEPS_RANK;
}

/* The axes to reduce as bits, or -1. */
static int reduced_axes(const struct qs_call *call, struct qs_error *err)
{
    int rank = call->in[0]->shape.rank;
    int all = (1 << rank) - 1;
    struct qs_list axes;

    if (is_pooling(call))
        return qs_expect_rank(call->in[0], 3, QS_MAX_RANK, err) < 0 ? -1 : all & ~3;
    if (qs_list_input(call, 1, &axes, err) < 0)
        return -1;
    if (axes.count == 0)
        return qs_attr_int(call->node, "noop_with_empty_axes", 0) ? 0 : all;
    return qs_list_to_axes(&axes, rank, err);
}

static struct qs_shape reduced_shape(const struct qs_shape *from, int axes, bool keep)
{
    struct qs_shape shape = {};

    for (int axis = 0; axis < from->rank; axis++)
        if (keep || !(axes & 1 << axis))
            shape.dim[shape.rank++] = axes & 1 << axis ? 1 : from->dim[axis];
    return shape;
}

static int infer_reduce(const struct qs_call *call, struct qs_error *err)
{
    bool keep = is_pooling(call) || qs_attr_int(call->node, "keepdims", 1) != 0;
    int axes = reduced_axes(call, err);

    if (axes < 0)
        return -1;
    qs_output_like(call->out[0], call->in[0]);
    call->out[0]->shape = reduced_shape(&call->in[0]->shape, axes, keep);
    call->out[0]->channels_last &= keep;
    return call->in[0]->dtype == QS_INT64 ? 0 : qs_expect_type(call, 0, QS_FLOAT, err);
}

static int infer_reduce_floats(const struct qs_call *call, struct qs_error *err)
{
    return qs_expect_type(call, 0, QS_FLOAT, err) < 0 ? -1 : infer_reduce(call, err);
}

/* The output with its reduced axes kept, so that it broadcasts against the input. */
static struct qs_tensor kept_output(const struct qs_call *call, struct qs_error *err)
{
    struct qs_tensor kept = *call->out[0];

    kept.shape = reduced_shape(&call->in[0]->shape, reduced_axes(call, err), true);
    return kept;
}

/* `finish`, if given, is applied to each total. */
static int reduce(const struct qs_call *call, enum fold fold, double (*finish)(double total),
                  struct qs_error *err)
{
    struct qs_tensor totals = kept_output(call, err);
    size_t count = qs_tensor_count(&totals);

    for (size_t i = 0; i < count; i++)
        qs_tensor_put(&totals, i, neutral[fold]);
    qs_walk((const struct qs_tensor *[]){call->in[0], &totals}, 2,
            totals.dtype == QS_FLOAT ? fold_floats : fold_integers, &fold);
    for (size_t i = 0; finish && i < count; i++)
        qs_tensor_put(&totals, i, finish(qs_tensor_get(&totals, i)));
    return 0;
}

static int run_mean(const struct qs_call *call, struct qs_error *err)
{
    struct qs_tensor *output = call->out[0];
    size_t count = qs_tensor_count(output);
    size_t terms = qs_tensor_count(call->in[0]) / MAX(count, 1);

    reduce(call, SUM, nullptr, err);
    for (size_t i = 0; i < count; i++)
        qs_tensor_put(output, i, qs_tensor_get(output, i) / (double)terms);
    return 0;
}

static void add_exponentials(const struct qs_plane *plane)
{
    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        const float *from = QS_ROW(plane, 0, row);
        const float *peak = QS_ROW(plane, 1, row);
        float *sum = QS_ROW(plane, 2, row);

        for (ptrdiff_t i = 0; i < plane->count; i++)
            sum[i * plane->step[2]] += qs_exp(from[i] - peak[i * plane->step[1]]);
    }
}

static int run_log_sum_exp(const struct qs_call *call, struct qs_error *err)
{
    struct qs_tensor peaks = kept_output(call, err);
    struct qs_tensor sums = peaks;
    float *to = peaks.data;

    sums.data = qs_call_scratch(call, qs_tensor_bytes(&sums), err);
    if (!sums.data)
        return -1;
    reduce(call, GREATEST, nullptr, err);
    qs_tensor_fill(&sums, nullptr);
    qs_walk((const struct qs_tensor *[]){call->in[0], &peaks, &sums}, 3, add_exponentials, nullptr);
    for (size_t i = 0, count = qs_tensor_count(&sums); i < count; i++)
        if (isfinite(to[i]))
            to[i] += logf(((const float *)sums.data)[i]);
    return 0;
}

struct folding {
    enum fold fold;
    double (*finish)(double total);
};

static int run_fold(const struct qs_call *call, struct qs_error *err)
{
    const struct folding *folding = call->node->op->variant;

    return reduce(call, folding->fold, folding->finish, err);
}

#define FOLDING(fold, finish) .variant = &(const struct folding){fold, finish}, .run = run_fold
#define REDUCTION(op_name, opset)                                                                  \
    .name = (op_name), .since = (opset), .min_inputs = 1, .max_inputs = 2,                         \
    .layout = QS_LAYOUT_ANY, .traits = QS_OP_REDUCES

const struct qs_op qs_op_reduce_sum = {REDUCTION("ReduceSum", 13), .infer = infer_reduce,
                                       FOLDING(SUM, nullptr), .backward = qs_reduce_sum_backward};
const struct qs_op qs_op_reduce_max = {REDUCTION("ReduceMax", 18), .infer = infer_reduce,
                                       FOLDING(GREATEST, nullptr),
                                       .backward = qs_reduce_extreme_backward};
const struct qs_op qs_op_reduce_min = {REDUCTION("ReduceMin", 18), .infer = infer_reduce,
                                       FOLDING(LEAST, nullptr),
                                       .backward = qs_reduce_extreme_backward};
const struct qs_op qs_op_reduce_prod = {REDUCTION("ReduceProd", 18), .infer = infer_reduce,
                                        FOLDING(PRODUCT, nullptr),
                                        .backward = qs_reduce_prod_backward};
const struct qs_op qs_op_reduce_l1 = {REDUCTION("ReduceL1", 18), .infer = infer_reduce,
                                      FOLDING(SUM_MAGNITUDES, nullptr),
                                      .backward = qs_reduce_l1_backward};
const struct qs_op qs_op_reduce_l2 = {REDUCTION("ReduceL2", 18), .infer = infer_reduce,
                                      FOLDING(SUM_SQUARES, sqrt),
                                      .backward = qs_reduce_l2_backward};
const struct qs_op qs_op_reduce_sum_square = {REDUCTION("ReduceSumSquare", 18),
                                              .infer = infer_reduce, FOLDING(SUM_SQUARES, nullptr),
                                              .backward = qs_reduce_sum_square_backward};
const struct qs_op qs_op_reduce_log_sum = {REDUCTION("ReduceLogSum", 18), .infer = infer_reduce,
                                           FOLDING(SUM, log),
                                           .backward = qs_reduce_log_sum_backward};
const struct qs_op qs_op_reduce_mean = {REDUCTION("ReduceMean", 18), .infer = infer_reduce,
                                        .run = run_mean, .backward = qs_reduce_mean_backward};
const struct qs_op qs_op_reduce_log_sum_exp = {REDUCTION("ReduceLogSumExp", 18),
                                               .infer = infer_reduce_floats, .run = run_log_sum_exp,
                                               .backward = qs_reduce_log_sum_exp_backward};

/* A reduction over the spatial axes, which stay. */
#define GLOBAL_POOL(op_name, more_traits)                                                          \
    .name = (op_name), .since = 1, .min_inputs = 1, .max_inputs = 1, .layout = QS_LAYOUT_ANY,      \
    .traits = QS_OP_HOMOGENEOUS | QS_OP_KEEPS_RANK | (more_traits), .infer = infer_reduce_floats

const struct qs_op qs_op_global_average_pool = {
    GLOBAL_POOL("GlobalAveragePool", 0), .run = run_mean, .backward = qs_reduce_mean_backward};

const struct qs_op qs_op_global_max_pool = {GLOBAL_POOL("GlobalMaxPool", QS_OP_SELECTS),
                                            FOLDING(GREATEST, nullptr),
                                            .backward = qs_reduce_extreme_backward};
