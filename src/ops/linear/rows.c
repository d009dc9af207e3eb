/* Weights seen as rows of inputs. */
#include "quantscope/op.h"

bool qs_node_rows(const struct qs_graph *graph, const struct qs_node *node, struct qs_rows *rows)
{
    const struct qs_tensor *weight = qs_graph_constant(graph, qs_node_input(node, 1));

    return node->op->linear && weight && weight->dtype == QS_FLOAT && qs_tensor_count(weight) &&
           node->op->linear->rows(node, &weight->shape, rows);
}

size_t qs_rows_count(const struct qs_rows *rows)
{
    return rows->groups * rows->outputs;
}

size_t qs_rows_width(const struct qs_rows *rows)
{
    return rows->taps * rows->channels;
}

struct views {
    struct qs_shape shape;
    ptrdiff_t weight[4], matrix[4];
};

static struct views views_of(const struct qs_rows *rows)
{
    ptrdiff_t width = (ptrdiff_t)qs_rows_width(rows);

    return (struct views){
        .shape = {4, {rows->groups, rows->outputs, rows->taps, rows->channels}},
        .weight = {(ptrdiff_t)rows->group_stride, (ptrdiff_t)rows->output_stride,
                   (ptrdiff_t)rows->tap_stride, (ptrdiff_t)rows->channel_stride},
        .matrix = {(ptrdiff_t)rows->outputs * width, width, (ptrdiff_t)rows->channels, 1},
    };
}

void qs_rows_pack(const struct qs_rows *rows, const void *weight, void *matrix, size_t size)
{
    struct views views = views_of(rows);

    qs_strided_copy(matrix, views.matrix, weight, views.weight, &views.shape, size);
}

void qs_rows_unpack(const struct qs_rows *rows, const void *matrix, void *weight, size_t size)
{
    struct views views = views_of(rows);

    qs_strided_copy(weight, views.weight, matrix, views.matrix, &views.shape, size);
}
