/* Integers are computed in 64 bits. Where the file has fewer, a Cast makes the result wrap around.
 */
#include "io/onnx/format.h"
#include "ops/emit.h"
#include "ops/table.h"

/* Ops whose output has the type of input 0, and may leave its range. */
static const char *const overflowing[] = {"Abs",       "Add", "CumSum", "Div",
                                          "Mul",       "Neg", "Pow",    "ScatterElements",
                                          "ScatterND", "Sub", nullptr};
/* The elementwise ops whose integers stay in it. */
static const char *const bounded[] = {"Clip", "Max", "Min", "Mod", "Relu", "Sign", nullptr};

void qs_onnx_declare_type(GHashTable *narrow, int value, int64_t onnx_type)
{
    const struct qs_element_info *type = qs_type_find(onnx_type, &(struct qs_error){});

    if (type && qs_element_wraps(type) && value != QS_NONE)
        g_hash_table_insert(narrow, GINT_TO_POINTER(value), GINT_TO_POINTER(type->onnx_type));
}

void qs_onnx_wrap_integers(GHashTable *narrow, struct qs_graph *graph, size_t index)
{
    struct qs_node *node = &graph->nodes[index];
    struct qs_emitter e = {graph, node->name};
    const struct qs_op *op = node->op;
    size_t typed = op == &qs_op_where || op == &qs_op_cast_like ? 1 : op == &qs_op_one_hot ? 2 : 0;
    int type =
        GPOINTER_TO_INT(g_hash_table_lookup(narrow, GINT_TO_POINTER(qs_node_input(node, typed))));
    bool wraps = op->traits & QS_OP_REDUCES || op == &qs_op_cast_like ||
                 g_strv_contains(overflowing, op->name);

    if (op == &qs_op_cast && node->output_count)
        qs_onnx_declare_type(narrow, node->outputs[0], qs_attr_int(node, "to", 0));
    if (!type || !node->output_count ||
        !(wraps || typed || g_strv_contains(bounded, op->name) ||
          op->traits & (QS_OP_SELECTS | QS_OP_KEEPS_RANK)))
        return;
    for (size_t i = 0; i < (op == &qs_op_split ? node->output_count : 1); i++)
        qs_onnx_declare_type(narrow, node->outputs[i], type);
    if (wraps) {
        int output = node->outputs[0];
        int wide = node->outputs[0] = qs_emit_value(e, "wide", nullptr);

        qs_emit_node(e, &qs_op_cast, &wide, 1, output);
        qs_attr_set_int(qs_emitted(e), "to", type);
    }
}
