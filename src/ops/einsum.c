/* Einsum of one or two float tensors, as a batch of matrix products. */
#include <cblas.h>
#include <string.h>

#include "base/memory.h"
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

/* Labels are the letters' own codes. The axes under an ellipsis are 0, 1... from the right. */
constexpr int LABELS = 128;
constexpr int RESULT = 2; /* the term after those of the two operands */

struct term {
    int count;
    int labels[QS_MAX_RANK];
    bool has[LABELS];
};

struct equation {
    struct term terms[3];
    size_t sizes[LABELS];
};

static bool append_label(struct term *term, int label)
{
    if (term->count == QS_MAX_RANK)
        return false;
    term->labels[term->count++] = label;
    term->has[label] = true;
    return true;
}

static bool parse_term(const char *text, int hidden_axes, struct term *term)
{
    for (; *text; text++) {
        if (g_str_has_prefix(text, "...")) {
            for (; hidden_axes > 0; hidden_axes--)
                if (!append_label(term, hidden_axes - 1))
                    return false;
            text += 2;
        } else if (*text != ' ' && (!g_ascii_isalpha(*text) || !append_label(term, *text))) {
            return false;
        }
    }
    return true;
}

static bool parse_operand(const char *text, const struct qs_shape *shape, struct term *term,
                          size_t *sizes)
{
    int letters = 0;

    for (const char *c = text; *c; c++)
        letters += g_ascii_isalpha(*c);
    if (!parse_term(text, shape->rank - letters, term) || term->count != shape->rank)
        return false;
    for (int axis = 0; axis < shape->rank; axis++) {
        size_t *size = &sizes[term->labels[axis]];

        if (*size == 1)
            *size = shape->dim[axis];
        if (shape->dim[axis] != 1 && shape->dim[axis] != *size)
            return false;
    }
    return true;
}

/* With no result given, it has the hidden axes and then the letters that occur once, in order. */
static bool parse_result(const char *operands, const char *text, struct equation *equation)
{
    struct term *terms = equation->terms;
    int hidden_axes = 0;

    while (terms[0].has[hidden_axes] || terms[1].has[hidden_axes])
        hidden_axes++;
    bool valid = parse_term(text ? text : "...", hidden_axes, &terms[RESULT]);
    for (int letter = 'A'; !text && letter <= 'z'; letter++)
        if (strchr(operands, letter) && strchr(operands, letter) == strrchr(operands, letter))
            valid = valid && append_label(&terms[RESULT], letter);
    for (int i = 0; i < terms[RESULT].count; i++) {
        int label = terms[RESULT].labels[i];

        valid = valid && (terms[0].has[label] || terms[1].has[label]);
        for (int k = 0; k < i; k++)
            valid = valid && terms[RESULT].labels[k] != label;
    }
    return valid;
}

static int parse(const struct qs_call *call, struct equation *equation, struct qs_error *err)
{
    const char *text = qs_attr_text(call->node, "equation", "?");
    g_autofree char *spaced = g_strconcat(" ", text, nullptr); /* a scalar's term is empty */
    g_auto(GStrv) sides = g_strsplit(spaced, "->", 2);
    g_auto(GStrv) operands = g_strsplit(sides[0], ",", -1);
    bool valid = g_strv_length(operands) == call->node->input_count;

    *equation = (struct equation){};
    for (int label = 0; label < LABELS; label++)
        equation->sizes[label] = 1;
    for (size_t i = 0; valid && i < call->node->input_count; i++)
        valid = call->in[i] && parse_operand(operands[i], &call->in[i]->shape, &equation->terms[i],
                                             equation->sizes);
    if (!valid || !parse_result(sides[0], sides[1], equation))
        return qs_error_set(err, "the equation '%s' does not fit the inputs", text);
    return 0;
}

static int infer_einsum(const struct qs_call *call, struct qs_error *err)
{
    struct equation equation;
    struct qs_shape shape = {};

    if (qs_expect_all(call, QS_FLOAT, err) < 0 || parse(call, &equation, err) < 0)
        return -1;
    for (; shape.rank < equation.terms[RESULT].count; shape.rank++)
        shape.dim[shape.rank] = equation.sizes[equation.terms[RESULT].labels[shape.rank]];
    qs_output_set(call->out[0], QS_FLOAT, &shape);
    return 0;
}

/* The product is [BATCH][ROWS][SUMMED] times [BATCH][SUMMED][COLUMNS]. */
enum role {
    BATCH,
    ROWS,
    COLUMNS,
    SUMMED,
    UNUSED
};

static enum role role_of(const struct equation *equation, int label)
{
    bool left = equation->terms[0].has[label];
    bool right = equation->terms[1].has[label];

    if (!equation->terms[RESULT].has[label])
        return left || right ? SUMMED : UNUSED;
    if (left && right)
        return BATCH;
    return left ? ROWS : COLUMNS;
}

/* A tensor seen with its labels grouped by role, and the row-major form of that. */
struct arrangement {
    struct qs_tensor packed;
    ptrdiff_t strides[QS_MAX_RANK], packed_strides[QS_MAX_RANK];
};

/* A repeated label walks the diagonal, and one that the tensor lacks repeats it. */
static ptrdiff_t stride_of(const struct qs_tensor *tensor, const struct term *term, int label)
{
    ptrdiff_t strides[QS_MAX_RANK];
    ptrdiff_t stride = 0;

    qs_tensor_strides(tensor, strides);
    for (int axis = 0; axis < term->count; axis++)
        if (term->labels[axis] == label && tensor->shape.dim[axis] > 1)
            stride += strides[axis];
    return stride;
}

static int arrange(const struct equation *equation, int term, const struct qs_tensor *tensor,
                   struct arrangement *view, struct qs_error *err)
{
    static const enum role roles[3][3] = {
        {BATCH, ROWS, SUMMED}, {BATCH, SUMMED, COLUMNS}, {BATCH, ROWS, COLUMNS}};
    struct qs_shape *shape = &view->packed.shape;

    *view = (struct arrangement){};
    for (int i = 0; i < 3 * LABELS; i++) {
        int label = i % LABELS;

        if (role_of(equation, label) != roles[term][i / LABELS])
            continue;
        if (shape->rank == QS_MAX_RANK)
            return qs_error_set(err, "the equation is past the limit of %d axes", QS_MAX_RANK);
        view->strides[shape->rank] = stride_of(tensor, &equation->terms[term], label);
        shape->dim[shape->rank++] = equation->sizes[label];
    }
    if (qs_shape_check(shape, err) < 0)
        return -1;
    qs_tensor_strides(&view->packed, view->packed_strides);
    return 0;
}

static void multiply(const struct equation *equation, const float *left, const float *right,
                     float *to)
{
    size_t sizes[UNUSED + 1] = {1, 1, 1, 1, 1};

    for (int label = 0; label < LABELS; label++)
        sizes[role_of(equation, label)] *= equation->sizes[label];
    for (size_t i = 0; i < sizes[BATCH]; i++)
        cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasNoTrans, (int)sizes[ROWS],
                    (int)sizes[COLUMNS], (int)sizes[SUMMED], 1,
                    left + i * sizes[ROWS] * sizes[SUMMED], (int)MAX(sizes[SUMMED], 1),
                    right + i * sizes[SUMMED] * sizes[COLUMNS], (int)sizes[COLUMNS], 0,
                    to + i * sizes[ROWS] * sizes[COLUMNS], (int)sizes[COLUMNS]);
}

/* Gives the product of the first two tensors in scratch memory, packed as `result` describes the
 * third. */
static const float *contract(const struct qs_call *call, const struct equation *equation,
                             const struct qs_tensor *const *tensors, struct arrangement *result,
                             struct qs_error *err)
{
    struct arrangement views[3];
    size_t starts[4] = {};
    float *packed;

    for (int i = 0; i < 3; i++) {
        if (arrange(equation, i, tensors[i], &views[i], err) < 0)
            return nullptr;
        starts[i + 1] = starts[i] + qs_tensor_count(&views[i].packed);
    }
    packed = qs_call_scratch(call, starts[3] * sizeof *packed, err);
    if (!packed)
        return nullptr;
    for (int i = 0; i < 2; i++)
        qs_strided_copy(packed + starts[i], views[i].packed_strides, tensors[i]->data,
                        views[i].strides, &views[i].packed.shape, sizeof *packed);
    multiply(equation, packed, packed + starts[1], packed + starts[RESULT]);
    *result = views[RESULT];
    return packed + starts[RESULT];
}

static int run_einsum(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_tensor one = {.dtype = QS_FLOAT, .data = (float[]){1}};
    const struct qs_tensor *tensors[] = {
        call->in[0], call->node->input_count > 1 ? call->in[1] : &one, call->out[0]};
    struct arrangement result;
    struct equation equation;

    if (qs_tensor_count(call->out[0]) == 0)
        return 0;
    if (parse(call, &equation, err) < 0)
        return -1;
    const float *packed = contract(call, &equation, tensors, &result, err);
    if (!packed)
        return -1;
    qs_strided_copy(call->out[0]->data, result.strides, packed, result.packed_strides,
                    &result.packed.shape, sizeof *packed);
    return 0;
}

/* Adds a packed gradient to the places that its elements were copied from. */
static void add_unpacked(float *to, const struct arrangement *view, const float *packed)
{
    const struct qs_shape *shape = &view->packed.shape;

    for (size_t i = 0, count = qs_shape_count(shape); i < count; i++) {
        ptrdiff_t offset = 0;
        size_t rest = i;

        for (int axis = shape->rank - 1; axis >= 0; rest /= shape->dim[axis--])
            offset += (ptrdiff_t)(rest % shape->dim[axis]) * view->strides[axis];
        to[offset] += packed[i];
    }
}

/* An operand's gradient is the Einsum of the result's gradient with the other operand. */
static int reverse_einsum(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    const struct qs_tensor one = {.dtype = QS_FLOAT, .data = (float[]){1}};
    struct equation equation;

    if (parse(call, &equation, err) < 0)
        return -1;
    qs_zero_gradients(reverse, 0);
    for (size_t i = 0; i < call->node->input_count; i++) {
        const struct qs_tensor *tensors[] = {
            reverse->from[0], call->node->input_count > 1 ? call->in[1 - i] : &one, reverse->to[i]};
        struct equation turned = equation;
        struct arrangement result;

        if (!reverse->to[i] || !qs_tensor_count(reverse->to[i]))
            continue;
        turned.terms[0] = equation.terms[RESULT];
        turned.terms[1] = equation.terms[1 - i];
        turned.terms[RESULT] = equation.terms[i];
        const float *packed = contract(call, &turned, tensors, &result, err);
        if (!packed)
            return -1;
        add_unpacked(reverse->to[i]->data, &result, packed);
    }
    return 0;
}

const struct qs_op qs_op_einsum = {
    .name = "Einsum",
    .since = 12,
    .min_inputs = 1,
    .max_inputs = 2,
    .layout = QS_LAYOUT_ANY,
    .infer = infer_einsum,
    .run = run_einsum,
    .backward = reverse_einsum,
};
