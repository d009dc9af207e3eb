/* Comparisons, boolean logic and selection. */
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/broadcast.h"
#include "ops/table.h"

/* A comparison is the set of outcomes that it accepts. */
enum outcome {
    BELOW = 1,
    SAME = 2,
    ABOVE = 4,
};

QS_VECTORIZED static void compare_floats(const struct qs_plane *plane)
{
    int accepted = *(const int *)plane->context;

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        uint8_t *restrict to = QS_ROW(plane, 0, row);
        const float *a = QS_ROW(plane, 1, row);
        const float *b = QS_ROW(plane, 2, row);

        for (ptrdiff_t i = 0, count = plane->count; i < count; i++) {
            float x = a[i * plane->step[1]];
            float y = b[i * plane->step[2]];

            to[i] = (accepted & ((x < y) * BELOW + (x == y) * SAME + (x > y) * ABOVE)) != 0;
        }
    }
}

static void compare_integers(const struct qs_plane *plane)
{
    int accepted = *(const int *)plane->context;

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        uint8_t *restrict to = QS_ROW(plane, 0, row);
        const int64_t *a = QS_ROW(plane, 1, row);
        const int64_t *b = QS_ROW(plane, 2, row);

        for (ptrdiff_t i = 0; i < plane->count; i++) {
            int64_t x = a[i * plane->step[1]];
            int64_t y = b[i * plane->step[2]];

            to[i] = (accepted & ((x < y) * BELOW + (x == y) * SAME + (x > y) * ABOVE)) != 0;
        }
    }
}

/* The context is a truth table, indexed by 2 * a + b. */
static void look_up_booleans(const struct qs_plane *plane)
{
    const bool *table = plane->context;

    for (ptrdiff_t row = 0; row < plane->rows; row++) {
        uint8_t *restrict to = QS_ROW(plane, 0, row);
        const uint8_t *a = QS_ROW(plane, 1, row);
        const uint8_t *b = QS_ROW(plane, 2, row);

        for (ptrdiff_t i = 0; i < plane->count; i++)
            to[i] = table[2 * (a[i * plane->step[1]] != 0) + (b[i * plane->step[2]] != 0)];
    }
}

/* With one input, that is both a and b. */
static int apply_truth_table(const struct qs_call *call, const bool table[4], struct qs_error *)
{
    const struct qs_tensor *last = call->in[call->node->input_count - 1];

    qs_walk((const struct qs_tensor *[]){call->out[0], call->in[0], last}, 3, look_up_booleans,
            table);
    return 0;
}

static int run_logic(const struct qs_call *call, struct qs_error *err)
{
    return apply_truth_table(call, call->node->op->variant, err);
}

static int run_comparison(const struct qs_call *call, struct qs_error *err)
{
    int accepted = *(const int *)call->node->op->variant;
    const struct qs_tensor *operands[] = {call->out[0], call->in[0], call->in[1]};
    bool table[4] = {accepted & SAME, accepted & BELOW, accepted & ABOVE, accepted & SAME};

    if (call->in[0]->dtype == QS_BOOL)
        return apply_truth_table(call, table, err);
    qs_walk(operands, 3, call->in[0]->dtype == QS_FLOAT ? compare_floats : compare_integers,
            &accepted);
    return 0;
}

static int infer_comparison(const struct qs_call *call, struct qs_error *err)
{
    return qs_expect_all(call, call->in[0]->dtype, err) < 0
               ? -1
               : qs_infer_broadcast(call, QS_BOOL, err);
}

static int infer_booleans(const struct qs_call *call, struct qs_error *err)
{
    return qs_expect_all(call, QS_BOOL, err) < 0 ? -1 : qs_infer_broadcast(call, QS_BOOL, err);
}

#define COMPARISON(op_name, opset, accepted)                                                       \
    QS_ELEMENTWISE(op_name, opset, 2, 2, 0), .infer = infer_comparison, .run = run_comparison,     \
        .variant = &(const int){accepted}, .backward = qs_zero_backward

const struct qs_op qs_op_equal = {COMPARISON("Equal", 11, SAME)};
const struct qs_op qs_op_less = {COMPARISON("Less", 9, BELOW)};
const struct qs_op qs_op_greater = {COMPARISON("Greater", 9, ABOVE)};
const struct qs_op qs_op_less_or_equal = {COMPARISON("LessOrEqual", 12, BELOW | SAME)};
const struct qs_op qs_op_greater_or_equal = {COMPARISON("GreaterOrEqual", 12, ABOVE | SAME)};

/* The last arguments are its truth table. */
#define LOGIC(op_name, inputs, ...)                                                                \
    QS_ELEMENTWISE(op_name, 7, inputs, inputs, 0), .infer = infer_booleans, .run = run_logic,      \
        .variant = (const bool[]){__VA_ARGS__}, .backward = qs_zero_backward

const struct qs_op qs_op_and = {LOGIC("And", 2, false, false, false, true)};
const struct qs_op qs_op_or = {LOGIC("Or", 2, false, true, true, true)};
const struct qs_op qs_op_xor = {LOGIC("Xor", 2, false, true, true, false)};
const struct qs_op qs_op_not = {LOGIC("Not", 1, true, false, false, false)};

static int infer_float_test(const struct qs_call *call, struct qs_error *err)
{
    return qs_expect_all(call, QS_FLOAT, err) < 0 ? -1 : qs_infer_broadcast(call, QS_BOOL, err);
}

QS_VECTORIZED static int run_is_nan(const struct qs_call *call, struct qs_error *)
{
    const float *from = call->in[0]->data;
    uint8_t *restrict to = call->out[0]->data;

    for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
        to[i] = isnan(from[i]) != 0;
    return 0;
}

const struct qs_op qs_op_is_nan = {QS_ELEMENTWISE("IsNaN", 9, 1, 1, 0), .infer = infer_float_test,
                                   .run = run_is_nan, .backward = qs_zero_backward};

static int run_is_inf(const struct qs_call *call, struct qs_error *)
{
    bool negative = qs_attr_int(call->node, "detect_negative", 1) != 0;
    bool positive = qs_attr_int(call->node, "detect_positive", 1) != 0;
    const float *from = call->in[0]->data;
    uint8_t *restrict to = call->out[0]->data;

    for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
        to[i] = isinf(from[i]) && (from[i] < 0 ? negative : positive);
    return 0;
}

const struct qs_op qs_op_is_inf = {QS_ELEMENTWISE("IsInf", 10, 1, 1, 0), .infer = infer_float_test,
                                   .run = run_is_inf, .backward = qs_zero_backward};

static int infer_where(const struct qs_call *call, struct qs_error *err)
{
    if (qs_expect_type(call, 0, QS_BOOL, err) < 0 ||
        qs_expect_type(call, 2, call->in[1]->dtype, err) < 0)
        return -1;
    return qs_infer_broadcast(call, call->in[1]->dtype, err);
}

QS_INLINE void choose(const struct qs_plane *plane, ptrdiff_t size)
{
    struct qs_plane p = *plane; /* a copy, which the stores below cannot change */

    for (ptrdiff_t row = 0; row < p.rows; row++) {
        char *to = QS_ROW(&p, 0, row);
        const uint8_t *condition = QS_ROW(&p, 1, row);
        const char *yes = QS_ROW(&p, 2, row);
        const char *no = QS_ROW(&p, 3, row);

        for (ptrdiff_t i = 0; i < p.count; i++)
            memcpy(to + i * size,
                   condition[i * p.step[1]] ? yes + i * p.step[2] * size
                                            : no + i * p.step[3] * size,
                   (size_t)size);
    }
}

/* A constant size turns each memcpy into one move. */
static void choose_any(const struct qs_plane *plane)
{
    enum qs_dtype dtype = *(const enum qs_dtype *)plane->context;

    if (dtype == QS_FLOAT)
        choose(plane, sizeof(float));
    else if (dtype == QS_INT64)
        choose(plane, sizeof(int64_t));
    else
        choose(plane, 1);
}

static int run_where(const struct qs_call *call, struct qs_error *)
{
    const struct qs_tensor *operands[] = {call->out[0], call->in[0], call->in[1], call->in[2]};

    qs_walk(operands, 4, choose_any, &call->out[0]->dtype);
    return 0;
}

const struct qs_op qs_op_where = {QS_ELEMENTWISE("Where", 9, 3, 3, 0), .infer = infer_where,
                                  .run = run_where, .backward = qs_move_backward};
