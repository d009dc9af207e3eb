/* Rules that remove work: copies, constant expressions, and general ops put to a plain use. */
#include <math.h>

#include "base/element.h"
#include "base/memory.h"
#include "quantscope/exec.h"
#include "rewrite/editor.h"

/* A few bytes of a file could otherwise ask for gigabytes of constants. */
constexpr size_t MOST_NEW_ELEMENTS = (size_t)1 << 22;

static bool is_copy(const struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);
    struct qs_error ignored;

    if (node->op != &qs_op_cast)
        return node->op == &qs_op_identity ||
               (node->op->traits & QS_OP_JOINS && node->input_count == 1);
    const struct qs_element_info *type = qs_type_find(qs_attr_int(node, "to", 0), &ignored);
    return type && (type->dtype != QS_INT64 || type->size == 8) &&
           (int)type->dtype == qs_edit_usage(editor, qs_edit_input(editor, index, 0))->info.dtype;
}

int qs_drop_copy(struct qs_editor *editor, int node)
{
    return is_copy(editor, node) && qs_edit_bypass(editor, node, qs_edit_input(editor, node, 0));
}

/* 1 if the results are small enough to keep, else 0; -1 if the inputs do not fit the op. */
static int is_worth_folding(const struct qs_node *node, const struct qs_tensor *const *inputs,
                            struct qs_error *err)
{
    g_autofree struct qs_tensor *results = g_new0(struct qs_tensor, node->output_count);
    g_autofree struct qs_tensor **outputs = g_new(struct qs_tensor *, node->output_count);
    size_t budget = MOST_NEW_ELEMENTS;

    for (size_t i = 0; i < node->input_count; i++)
        budget += inputs[i] ? qs_tensor_count(inputs[i]) : 0;
    for (size_t i = 0; i < node->output_count; i++)
        outputs[i] = &results[i];
    if (node->op->infer(&(struct qs_call){.node = node, .in = inputs, .out = outputs}, err) < 0)
        return -1;
    return qs_tensor_count(&results[0]) <= budget;
}

static bool can_fold(const struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);

    for (size_t i = 0; i < node->input_count; i++)
        if (node->inputs[i] != QS_NONE && !qs_edit_constant(editor, index, i))
            return false;
    for (size_t i = 0; i < node->output_count; i++)
        if (node->outputs[i] != QS_NONE && qs_edit_usage(editor, node->outputs[i])->is_output)
            return false;
    return true;
}

static void store_result(struct qs_editor *editor, int value, struct qs_tensor *result)
{
    if (value == QS_NONE) {
        qs_tensor_free(result);
        return;
    }
    struct qs_usage *usage = qs_edit_usage(editor, value);
    usage->producer = QS_NONE;
    usage->info = (struct qs_value_info){(int)result->dtype, result->shape.rank,
                                         (int)qs_tensor_count(result), false};
    qs_graph_set_constant(editor->graph, value, result);
}

int qs_fold_constants(struct qs_editor *editor, int index)
{
    const struct qs_node *node = qs_edit_node(editor, index);

    if (!can_fold(editor, index))
        return 0;
    g_autofree const struct qs_tensor **inputs = g_new(const struct qs_tensor *, node->input_count);
    g_autofree struct qs_tensor **results = g_new0(struct qs_tensor *, node->output_count);
    for (size_t i = 0; i < node->input_count; i++)
        inputs[i] = qs_edit_constant(editor, index, i);
    int worth = is_worth_folding(node, inputs, editor->err);
    if (worth <= 0)
        return worth;
    if (qs_node_evaluate(node, inputs, results, editor->err) < 0)
        return -1;
    for (size_t i = 0; i < node->output_count; i++)
        store_result(editor, node->outputs[i], results[i]);
    qs_edit_remove(editor, index);
    return 1;
}

/* Max or Min with one number is a Clip, which a layer can apply itself. */
static int use_clip(struct qs_editor *editor, int node, size_t bound_index)
{
    for (size_t side = 0; side < 2; side++) {
        const struct qs_tensor *bound = qs_edit_constant(editor, node, side);
        int inputs[3] = {qs_edit_input(editor, node, 1 - side), QS_NONE, QS_NONE};

        if (bound && bound->shape.rank == 0 && bound->dtype == QS_FLOAT &&
            !isnan(qs_tensor_get(bound, 0))) {
            inputs[bound_index] = qs_edit_input(editor, node, side);
            qs_edit_become(editor, node, &qs_op_clip, inputs, 3);
            return 1;
        }
    }
    return 0;
}

int qs_canonicalize_op(struct qs_editor *editor, int index)
{
    struct qs_node *node = qs_edit_node(editor, index);

    if (node->input_count != 2)
        return 0;
    if (node->op == &qs_op_sum) {
        node->op = &qs_op_add;
        return 1;
    }
    if (node->op == &qs_op_max || node->op == &qs_op_min)
        return use_clip(editor, index, node->op == &qs_op_max ? 1 : 2);
    if (node->op == &qs_op_cast_like) {
        int dtype = qs_edit_usage(editor, qs_edit_input(editor, index, 1))->info.dtype;

        if (dtype == QS_UNKNOWN)
            return 0;
        qs_edit_become(editor, index, &qs_op_cast, (int[]){qs_edit_input(editor, index, 0)}, 1);
        qs_attr_set_int(node, "to", qs_type_of((enum qs_dtype)dtype));
        return 1;
    }
    return 0;
}
