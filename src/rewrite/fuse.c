/* Recognising functions that exporters spell out in many nodes, each a pass over memory. */
#include <math.h>

#include "rewrite/editor.h"

/* The value of a one-element constant that does not add axes to `partner`; otherwise NaN. */
static double number(const struct qs_editor *editor, int value, int partner)
{
    const struct qs_tensor *constant = qs_graph_constant(editor->graph, value);

    if (!constant || partner == QS_NONE || qs_tensor_count(constant) != 1 ||
        constant->shape.rank > MAX(qs_edit_usage(editor, partner)->info.rank, 0))
        return NAN;
    return qs_tensor_get(constant, 0);
}

static bool is_near(double value, double wanted)
{
    return fabs(value - wanted) <= 1e-5 * fabs(wanted);
}

/* If `op` makes the value from that number and one other value, gives the other value. */
static int partner_of(const struct qs_editor *editor, int value, const struct qs_op *op,
                      double wanted)
{
    int node = qs_edit_producer(editor, value, op);
    size_t sides = op->traits & QS_OP_COMMUTES ? 2 : 1;

    for (size_t side = 0; side < sides; side++) {
        int partner = qs_edit_input(editor, node, side);

        if (is_near(number(editor, qs_edit_input(editor, node, 1 - side), partner), wanted))
            return partner;
    }
    return QS_NONE;
}

static int unscaled(const struct qs_editor *editor, int value, double factor)
{
    int partner = partner_of(editor, value, &qs_op_mul, factor);

    return partner != QS_NONE ? partner : partner_of(editor, value, &qs_op_div, 1 / factor);
}

static int argument(const struct qs_editor *editor, int value, const struct qs_op *op)
{
    return qs_edit_input(editor, qs_edit_producer(editor, value, op), 0);
}

static bool is_square(const struct qs_editor *editor, int value, int x)
{
    return partner_of(editor, value, &qs_op_pow, 2) == x ||
           qs_edit_other_input(editor, qs_edit_producer(editor, value, &qs_op_mul), x) == x;
}

static bool is_cube(const struct qs_editor *editor, int value, int x)
{
    int product = qs_edit_producer(editor, value, &qs_op_mul);

    return partner_of(editor, value, &qs_op_pow, 3) == x ||
           is_square(editor, qs_edit_other_input(editor, product, x), x);
}

/* 1 + erf(x / sqrt 2) */
static bool is_erf_gate(const struct qs_editor *editor, int gate, int x)
{
    int inner = argument(editor, partner_of(editor, gate, &qs_op_add, 1), &qs_op_erf);

    return unscaled(editor, inner, 1 / G_SQRT2) == x;
}

/* 1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3)) */
static bool is_tanh_gate(const struct qs_editor *editor, int gate, int x)
{
    int inner = argument(editor, partner_of(editor, gate, &qs_op_add, 1), &qs_op_tanh);
    int sum = qs_edit_producer(editor, unscaled(editor, inner, sqrt(2 / G_PI)), &qs_op_add);

    return is_cube(editor, unscaled(editor, qs_edit_other_input(editor, sum, x), 0.044715), x);
}

/* clip(x + 3, 0, 6) */
static bool is_clip_gate(const struct qs_editor *editor, int gate, int x)
{
    int clip = qs_edit_producer(editor, gate, &qs_op_clip);

    return partner_of(editor, qs_edit_input(editor, clip, 0), &qs_op_add, 3) == x &&
           number(editor, qs_edit_input(editor, clip, 1), x) == 0 &&
           number(editor, qs_edit_input(editor, clip, 2), x) == 6;
}

static bool is_hard_sigmoid_gate(const struct qs_editor *editor, int gate, int x)
{
    int node = qs_edit_producer(editor, gate, &qs_op_hard_sigmoid);

    return qs_edit_input(editor, node, 0) == x &&
           is_near(qs_attr_float(qs_edit_node(editor, node), "alpha", 0.2F), 1.0 / 6) &&
           is_near(qs_attr_float(qs_edit_node(editor, node), "beta", 0.5F), 0.5);
}

/* Functions of the form factor * x * gate(x). */
static const struct gated {
    const struct qs_op *op;
    const char *approximate;
    double factor;
    bool (*is_gate)(const struct qs_editor *editor, int gate, int x);
} gated_functions[] = {
    {&qs_op_gelu, nullptr, 0.5, is_erf_gate},
    {&qs_op_gelu, "tanh", 0.5, is_tanh_gate},
    {&qs_op_hard_swish, nullptr, 1.0 / 6, is_clip_gate},
    {&qs_op_hard_swish, nullptr, 1, is_hard_sigmoid_gate},
};

/* The function's x, if it gives the value. The factor may be applied to x, gate or product. */
static int gated_argument(const struct qs_editor *editor, int value, const struct gated *function)
{
    int product = unscaled(editor, value, function->factor);
    bool factor_found = product != QS_NONE || function->factor == 1;
    int node = qs_edit_producer(editor, product != QS_NONE ? product : value, &qs_op_mul);

    for (size_t side = 0; node != QS_NONE && side < 2; side++) {
        int x = qs_edit_input(editor, node, side);
        int gate = qs_edit_input(editor, node, 1 - side);
        int bare_x = unscaled(editor, x, function->factor);

        if (function->is_gate(editor,
                              factor_found ? gate : unscaled(editor, gate, function->factor), x))
            return x;
        if (!factor_found && bare_x != QS_NONE && function->is_gate(editor, gate, bare_x))
            return bare_x;
    }
    return QS_NONE;
}

int qs_fuse_gate(struct qs_editor *editor, int index)
{
    struct qs_node *node = qs_edit_node(editor, index);

    if ((node->op != &qs_op_mul && node->op != &qs_op_div) ||
        qs_edit_usage(editor, node->outputs[0])->info.dtype == QS_INT64)
        return 0;
    for (size_t i = 0; i < G_N_ELEMENTS(gated_functions); i++) {
        const struct gated *function = &gated_functions[i];
        int x = gated_argument(editor, node->outputs[0], function);

        if (x != QS_NONE) {
            qs_edit_become(editor, index, function->op, &x, 1);
            if (function->approximate)
                qs_attr_set_text(node, "approximate", function->approximate);
            return 1;
        }
    }
    return 0;
}

static bool is_last_axis(const struct qs_editor *editor, int value, double axis)
{
    return axis == -1 || (axis >= 0 && axis == qs_edit_usage(editor, value)->info.rank - 1);
}

/* If the value is the mean of another over its last axis, which is kept, gives that other. */
static int averaged(const struct qs_editor *editor, int value)
{
    int node = qs_edit_producer(editor, value, &qs_op_reduce_mean);
    const struct qs_tensor *axes = qs_edit_constant(editor, node, 1);
    int input = qs_edit_input(editor, node, 0);

    return axes && qs_tensor_count(axes) == 1 &&
                   is_last_axis(editor, input, qs_tensor_get(axes, 0)) &&
                   qs_attr_int(qs_edit_node(editor, node), "keepdims", 1)
               ? input
               : QS_NONE;
}

/* If the value is (x - mean) / sqrt(variance + epsilon), gives x. */
static int standardized(const struct qs_editor *editor, int value, double *epsilon)
{
    int quotient = qs_edit_producer(editor, value, &qs_op_div);
    int centred = qs_edit_input(editor, quotient, 0);
    int difference = qs_edit_producer(editor, centred, &qs_op_sub);
    int x = qs_edit_input(editor, difference, 0);
    int sum = qs_edit_producer(
        editor, argument(editor, qs_edit_input(editor, quotient, 1), &qs_op_sqrt), &qs_op_add);

    if (x == QS_NONE || averaged(editor, qs_edit_input(editor, difference, 1)) != x)
        return QS_NONE;
    for (size_t side = 0; side < 2; side++) {
        *epsilon = number(editor, qs_edit_input(editor, sum, 1 - side), x);
        if (*epsilon >= 0 &&
            is_square(editor, averaged(editor, qs_edit_input(editor, sum, side)), centred))
            return x;
    }
    return QS_NONE;
}

static int absorb_scale(struct qs_editor *editor, int node, size_t side)
{
    double epsilon = 0;
    int inputs[] = {standardized(editor, qs_edit_input(editor, node, side), &epsilon),
                    qs_edit_input(editor, node, 1 - side)};

    if (inputs[0] == QS_NONE)
        return 0;
    qs_edit_become(editor, node, &qs_op_layer_normalization, inputs, 2);
    qs_attr_set_float(qs_edit_node(editor, node), "epsilon", (float)epsilon);
    return 1;
}

static int absorb_bias(struct qs_editor *editor, int node, size_t side)
{
    int value = qs_edit_input(editor, node, side);
    int norm = qs_edit_producer(editor, value, &qs_op_layer_normalization);
    const struct qs_tensor *scale = qs_edit_constant(editor, norm, 1);

    if (!scale || qs_edit_node(editor, norm)->outputs[0] != value ||
        qs_edit_usage(editor, value)->uses != 1 || qs_edit_input(editor, norm, 2) != QS_NONE ||
        !qs_shape_equal(&scale->shape, &qs_edit_constant(editor, node, 1 - side)->shape))
        return 0;
    qs_edit_set_input(editor, norm, 2, qs_edit_input(editor, node, 1 - side));
    return qs_edit_bypass(editor, node, value);
}

int qs_fuse_layer_norm(struct qs_editor *editor, int node)
{
    const struct qs_op *op = qs_edit_node(editor, node)->op;

    for (size_t side = 0; side < 2 && (op == &qs_op_mul || op == &qs_op_add); side++) {
        const struct qs_tensor *constant = qs_edit_constant(editor, node, 1 - side);

        if (constant && constant->dtype == QS_FLOAT && constant->shape.rank == 1 &&
            constant->shape.dim[0] > 1)
            return op == &qs_op_mul ? absorb_scale(editor, node, side)
                                    : absorb_bias(editor, node, side);
    }
    return 0;
}

/* Before opset 13 Softmax flattened its input, which makes no difference on the last axis. */
int qs_fuse_flat_softmax(struct qs_editor *editor, int node)
{
    int shape = qs_edit_producer(editor, qs_edit_input(editor, node, 1), &qs_op_shape);
    int x = qs_edit_input(editor, shape, 0);

    if (qs_edit_node(editor, node)->op != &qs_op_reshape || x == QS_NONE ||
        qs_edit_node(editor, shape)->attr_count)
        return 0;
    int softmax = qs_edit_usage(editor, qs_edit_input(editor, node, 0))->producer;
    int flatten = qs_edit_producer(editor, qs_edit_input(editor, softmax, 0), &qs_op_flatten);
    if (qs_edit_input(editor, flatten, 0) != x ||
        !(qs_edit_node(editor, softmax)->op->traits & QS_OP_SOFTMAX_AXIS) ||
        qs_attr_int(qs_edit_node(editor, softmax), "axis", -1) != -1 ||
        !is_last_axis(editor, x, (double)qs_attr_int(qs_edit_node(editor, flatten), "axis", 1)))
        return 0;
    qs_edit_become(editor, node, qs_edit_node(editor, softmax)->op, &x, 1);
    return 1;
}
