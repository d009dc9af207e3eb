/* Applies the rules to each node in turn, until none changes anything. */
#include "quantscope/rewrite.h"
#include "rewrite/editor.h"

static qs_rule *const rules[] = {
    qs_decompose_attention, qs_drop_copy,       qs_fold_constants,
    qs_canonicalize_op,     qs_normalize_layer, qs_fold_padding,
    qs_merge_transposes,    qs_sink_transpose,  qs_sink_transpose_past_axes,
    qs_fuse_gate,           qs_fuse_layer_norm, qs_fuse_flat_softmax,
    qs_fold_affine,
};

static int rewrite_node(struct qs_editor *editor, int node)
{
    int changed = 0;
    size_t next = 0;

    while (next < G_N_ELEMENTS(rules) && qs_edit_is_live(editor, node)) {
        if (next == 0)
            qs_edit_infer_types(editor, node);
        int result = rules[next](editor, node);
        if (result < 0)
            return qs_error_prefix(editor->err, "node '%s'", qs_edit_node(editor, node)->name);
        changed |= result;
        next = result ? 0 : next + 1;
    }
    return changed;
}

/* Nodes that the rules add wait for the next sweep, which meets them in their proper place. */
static int sweep(struct qs_graph *graph, struct qs_error *err)
{
    int count = (int)graph->node_count;
    struct qs_editor editor;
    int changed = 0;

    qs_edit_begin(&editor, graph, err);
    for (int node = 0; node < count && changed >= 0; node++) {
        int result = rewrite_node(&editor, node);

        changed = result ? result : changed;
    }
    qs_edit_end(&editor);
    return changed;
}

int qs_graph_simplify(struct qs_graph *graph, struct qs_error *err)
{
    int changed = 1;

    while (changed > 0)
        changed = qs_graph_schedule(graph, err) < 0 ? -1 : sweep(graph, err);
    return changed < 0 ? -1 : qs_graph_schedule(graph, err);
}
