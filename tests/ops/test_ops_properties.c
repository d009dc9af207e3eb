/* What holds for every op: layouts make no difference, traits are true, and bad input is refused.
 */
#include <math.h>
#include <string.h>

#include "base/memory.h"
#include "base/random.h"
#include "ops/common.h"
#include "ops/table.h"
#include "support/support.h"

constexpr int MOST_INPUTS = 5;
constexpr int MOST_ELEMENTS = 100000;
constexpr size_t LEAST_ACCEPTED = 10; /* calls of each op */
constexpr int MOST_TRIES = 20000;

/* Runs an op as the executor would, but with the inputs in the layouts given. Gives output 0. */
static struct qs_tensor *run(const struct qs_node *node, struct qs_tensor *const *inputs)
{
    struct qs_scratch scratch = {};
    struct qs_tensor output = {};
    struct qs_call call = {node, (const struct qs_tensor *const *)inputs,
                           (struct qs_tensor *[]){&output}, .scratch = &scratch};
    struct qs_tensor *result = nullptr;

    if (node->op->infer(&call, &test_error) < 0 || qs_shape_check(&output.shape, &test_error) < 0 ||
        qs_tensor_count(&output) > MOST_ELEMENTS)
        return nullptr;
    output.data = qs_alloc(qs_tensor_bytes(&output), 1, &test_error);
    if (node->op->run(&call, &test_error) == 0)
        result = qs_tensor_copy(&output, &test_error);
    g_free(output.data);
    g_free(scratch.data);
    return result;
}

static struct qs_tensor *in_layout(const struct qs_tensor *tensor, bool channels_last)
{
    struct qs_tensor *copy = qs_tensor_new(tensor->dtype, &tensor->shape, &test_error);

    copy->channels_last = channels_last && tensor->shape.rank >= 3;
    qs_tensor_assign(copy, tensor);
    return copy;
}

static size_t below(uint64_t *random, size_t limit)
{
    return qs_random_next(random) % limit;
}

static int64_t random_integer(uint64_t *random)
{
    static const int64_t extremes[] = {INT64_MIN, INT64_MAX, INT32_MAX, -1000};

    if (below(random, 30) == 0)
        return extremes[below(random, G_N_ELEMENTS(extremes))];
    return below(random, 4) ? (int64_t)below(random, 3) : (int64_t)below(random, 9) - 4;
}

/* Often shaped after `model` in one of the ways that ops want, so that many calls are valid. */
static struct qs_shape random_shape(uint64_t *random, const struct qs_shape *model)
{
    struct qs_shape shape = {.rank = (int)below(random, 5)};

    for (int axis = 0; axis < shape.rank; axis++)
        shape.dim[axis] = below(random, 20) ? 1 + below(random, 4) : 0;
    switch (model ? below(random, 7) : 0) {
    case 1:
        return *model;
    case 2:
        return (struct qs_shape){1, {(size_t)model->rank * (1 + below(random, 2))}};
    case 3:
        return (struct qs_shape){1, {model->dim[1]}};
    case 4:
    case 5:
        return (struct qs_shape){(int)below(random, 2), {1}};
    default:
        return shape;
    }
}

static struct qs_tensor *random_tensor(uint64_t *random, const struct qs_shape *shape,
                                       enum qs_dtype dtype)
{
    struct qs_tensor *tensor = qs_tensor_new(dtype, shape, &test_error);

    for (size_t i = 0; i < qs_tensor_count(tensor); i++) {
        if (dtype == QS_INT64)
            ((int64_t *)tensor->data)[i] = random_integer(random);
        else
            qs_tensor_put(tensor, i,
                          dtype == QS_BOOL ? (double)below(random, 2) : 1 + test_normal(random));
    }
    return tensor;
}

static void set_random_attributes(uint64_t *random, struct qs_node *node)
{
    static const char *const numbers[] = {
        "axis",  "keepdims", "blocksize", "size",      "to",   "num_groups", "batch_dims", "k",
        "start", "end",      "ceil_mode", "antialias", "fmod", "reverse",    "num_heads"};
    static const char *const lists[] = {"perm",      "kernel_shape", "strides",
                                        "dilations", "pads",         "axes"};
    static const char *const modes[] = {"reflect", "edge",    "wrap", "linear",
                                        "cubic",   "nearest", "CRD"};
    static const char *const equations[] = {"...ij->...ji", "ij,ij->i",    "a...,a...",
                                            "ii",           "abc,abd->dc", ""};

    for (size_t i = 0; i < G_N_ELEMENTS(numbers); i++)
        if (below(random, 2))
            qs_attr_set_int(node, numbers[i], random_integer(random));
    for (size_t i = 0; i < G_N_ELEMENTS(lists); i++) {
        int64_t values[4];

        for (size_t k = 0; k < G_N_ELEMENTS(values); k++)
            values[k] = random_integer(random) / 2 + 1;
        if (below(random, 4) == 0 || strcmp(lists[i], "kernel_shape") == 0)
            qs_attr_set_ints(node, lists[i], values, 1 + below(random, 4));
    }
    if (below(random, 2))
        qs_attr_set_text(node, "mode", modes[below(random, G_N_ELEMENTS(modes))]);
    qs_attr_set_text(node, "equation", equations[below(random, G_N_ELEMENTS(equations))]);
}

static void assert_close(const struct qs_op *op, const struct qs_tensor *a,
                         const struct qs_tensor *b)
{
    assert_true(qs_shape_equal(&a->shape, &b->shape));
    for (size_t i = 0; i < qs_tensor_count(a); i++) {
        double x = qs_tensor_get(a, i);
        double y = qs_tensor_get(b, i);

        if (x != y && !(isnan(x) && isnan(y)) && !(fabs(x - y) <= 1e-3 * (1 + fabs(x))))
            fail_msg("%s gives %g in one layout and %g in the other", op->name, x, y);
    }
}

static void check_traits(const struct qs_op *op, const struct qs_tensor *input,
                         const struct qs_tensor *result)
{
    if (op->traits & QS_OP_KEEPS_RANK) {
        assert_int_equal(result->shape.rank, input->shape.rank);
        assert_int_equal(result->dtype, input->dtype);
    }
    for (size_t i = 0; op->traits & QS_OP_SELECTS && i < qs_tensor_count(result); i++) {
        bool found = qs_tensor_get(result, i) <= -G_MAXFLOAT; /* the maximum of nothing */

        for (size_t k = 0; k < qs_tensor_count(input) && !found; k++)
            found = qs_tensor_get(input, k) == qs_tensor_get(result, i);
        if (!found)
            fail_msg("%s gives a value that is not in its input", op->name);
    }
}

/* Inputs that must agree in more ways than chance brings about. Input `indices` is of integers. */
static const struct fitting {
    const struct qs_op *op;
    struct qs_shape shapes[MOST_INPUTS];
    size_t indices;
} fittings[] = {
    {&qs_op_roi_align, {{4, {3, 2, 4, 5}}, {2, {2, 4}}, {1, {2}}}, 2},
    {&qs_op_rotary_embedding, {{4, {1, 2, 3, 4}}, {2, {3, 2}}, {2, {3, 2}}, {2, {1, 3}}}, 3},
};

static const struct fitting *sometimes_fitting(uint64_t *random, const struct qs_op *op)
{
    for (size_t i = 0; i < G_N_ELEMENTS(fittings); i++)
        if (fittings[i].op == op && below(random, 2))
            return &fittings[i];
    return nullptr;
}

/* True if the op accepted the call. */
static bool try_random_call(uint64_t *random, const struct qs_op *op)
{
    g_autoptr(qs_graph) graph = qs_graph_new("random");
    size_t count =
        op->min_inputs + below(random, MIN(op->max_inputs, MOST_INPUTS) - op->min_inputs + 1);
    struct qs_node *node =
        qs_graph_add_node(graph, "node", op, (int[MOST_INPUTS]){}, count, (int[]){0}, 1);
    struct qs_shape shape = random_shape(random, nullptr);
    const struct fitting *fitting = sometimes_fitting(random, op);
    struct qs_tensor *inputs[MOST_INPUTS] = {};
    struct qs_tensor *mixed[MOST_INPUTS] = {};
    g_autoptr(qs_tensor) result = nullptr;

    set_random_attributes(random, node);
    for (size_t i = 0; i < count; i++) {
        struct qs_shape own = i ? random_shape(random, &shape) : shape;
        enum qs_dtype dtype = below(random, 2) ? QS_FLOAT : (enum qs_dtype)below(random, 3);

        if (fitting) {
            own = fitting->shapes[i];
            dtype = i == fitting->indices ? QS_INT64 : QS_FLOAT;
        }
        g_autoptr(qs_tensor) tensor = random_tensor(random, &own, dtype);
        if (i >= op->min_inputs && below(random, 3) == 0)
            continue;
        inputs[i] = in_layout(tensor, i == 0 && op->layout == QS_LAYOUT_CHANNELS_LAST);
        /* Lists and parameters are read in memory order, and never come from a convolution. */
        mixed[i] = in_layout(
            tensor, i == 0 || (op->traits & (QS_OP_ELEMENTWISE | QS_OP_JOINS) && below(random, 2)));
    }
    result = run(node, inputs);
    if (result && inputs[0])
        check_traits(op, inputs[0], result);
    if (result && op->layout == QS_LAYOUT_ANY) {
        g_autoptr(qs_tensor) other = run(node, mixed);

        assert_ok(other != nullptr);
        assert_close(op, result, other);
    }
    for (size_t i = 0; i < count; i++) {
        qs_tensor_free(inputs[i]);
        qs_tensor_free(mixed[i]);
    }
    return result != nullptr;
}

/* The linear ops are in test_linear.c, and Attention never runs: the rewrites spell it out. */
static void test_random_calls(void **)
{
    size_t total = 0;
    int untested = 0;

    for (const struct qs_op *const *op = qs_ops; *op; op++) {
        uint64_t random = g_str_hash((*op)->name);
        int least_tries = (*op)->traits & QS_OP_ELEMENTWISE ? 100 : 2000;
        size_t accepted = 0;

        if ((*op)->linear || *op == &qs_op_attention)
            continue;
        for (int i = 0; i < least_tries || (accepted < LEAST_ACCEPTED && i < MOST_TRIES); i++)
            accepted += try_random_call(&random, *op);
        if (accepted < LEAST_ACCEPTED) {
            print_error("%s accepted %zu calls\n", (*op)->name, accepted);
            untested++;
        }
        total += accepted;
    }
    assert_int_equal(untested, 0);
    assert_in_range(total, 10000, SIZE_MAX);
}

static void test_every_op_can_be_found(void **)
{
    for (size_t i = 0; qs_ops[i]; i++)
        assert_ptr_equal(qs_op_find(qs_ops[i]->name), qs_ops[i]);
    assert_null(qs_op_find("LSTM"));
}

static void test_indices_are_checked(void **)
{
    static const int64_t outside[] = {3, -4, INT64_MAX, INT64_MIN};
    const struct qs_op *const ops[] = {&qs_op_gather, &qs_op_gather_elements, &qs_op_gather_nd,
                                       &qs_op_scatter_elements};
    g_autoptr(qs_tensor) data = test_random(SHAPE(3), 1, 1);
    g_autoptr(qs_tensor) update = test_random(SHAPE(1), 1, 2);

    for (size_t i = 0; i < G_N_ELEMENTS(ops) * G_N_ELEMENTS(outside); i++) {
        const struct qs_op *op = ops[i % G_N_ELEMENTS(ops)];
        g_autoptr(qs_tensor) index = qs_tensor_of(QS_INT64, 1, 1, &outside[i / G_N_ELEMENTS(ops)]);
        struct qs_node node = {.op = op, .input_count = op->min_inputs, .output_count = 1};

        assert_null(run(&node, (struct qs_tensor *[]){data, index, update}));
        assert_mentions(test_error.message, "is outside an axis of length 3");
    }
}

static double sigmoid(double x)
{
    return 1 / (1 + exp(-x));
}

static double softplus(double x)
{
    return log1p(exp(x));
}

static void test_vectorised_functions_match_libm(void **)
{
    static const struct {
        const struct qs_op *op;
        double (*exact)(double);
    } functions[] = {{&qs_op_exp, exp},
                     {&qs_op_erf, erf},
                     {&qs_op_tanh, tanh},
                     {&qs_op_sigmoid, sigmoid},
                     {&qs_op_softplus, softplus}};
    g_autoptr(qs_tensor) input = qs_tensor_new(QS_FLOAT, SHAPE(4000), &test_error);

    for (size_t i = 0; i < 4000; i++) /* magnitudes from 1e-7 to 50, with either sign */
        qs_tensor_put(input, i, (i % 2 ? -1e-7 : 1e-7) * exp((double)i / 200));
    for (size_t f = 0; f < G_N_ELEMENTS(functions); f++) {
        struct qs_node node = {.op = functions[f].op, .input_count = 1, .output_count = 1};
        g_autoptr(qs_tensor) result = run(&node, &input);

        for (size_t i = 0; i < 4000; i++) {
            double exact = functions[f].exact(qs_tensor_get(input, i));

            if (!(fabs(qs_tensor_get(result, i) - exact) <= 3e-6 * fabs(exact)))
                fail_msg("%s(%g) is off", node.op->name, qs_tensor_get(input, i));
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_every_op_can_be_found),
        cmocka_unit_test(test_random_calls),
        cmocka_unit_test(test_indices_are_checked),
        cmocka_unit_test(test_vectorised_functions_match_libm),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
