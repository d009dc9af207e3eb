/* Gradients of the ops that rank, scatter, accumulate or generate elements. */
#include "ops/backward/backward.h"
#include "ops/common.h"
#include "ops/table.h"

int qs_top_k_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    struct qs_node node = *reverse->call.node;
    struct qs_call call = reverse->call;
    const float *from = reverse->from[0]->data;
    g_autoptr(qs_tensor) values = qs_tensor_new(QS_FLOAT, &reverse->from[0]->shape, err);
    g_autoptr(qs_tensor) indices = qs_tensor_new(QS_INT64, &reverse->from[0]->shape, err);
    int axis = qs_axis_attr(&call, -1, err);

    node.output_count = 2; /* the graph may not keep the indices */
    call.node = &node;
    call.out = (struct qs_tensor *[]){values, indices};
    if (!values || !indices || node.op->run(&call, err) < 0)
        return -1;
    struct qs_lanes kept = qs_tensor_lanes(values, axis);
    qs_zero_gradients(reverse, 0);
    for (size_t i = 0; reverse->to[0] && i < qs_tensor_count(values); i++) {
        size_t row = i / (kept.length * kept.inner) * call.in[0]->shape.dim[axis] +
                     (size_t)qs_tensor_get(indices, i);

        qs_tensor_put(reverse->to[0], row * kept.inner + i % kept.inner, from[i]);
    }
    return 0;
}

/* The result of scattering b onto a, and its slopes. */
struct update {
    float result, by_a, by_b;
};

static struct update update_of(const char *reduction, float a, float b)
{
    if (g_str_equal(reduction, "add"))
        return (struct update){a + b, 1, 1};
    if (g_str_equal(reduction, "mul"))
        return (struct update){a * b, b, a};
    if ((g_str_equal(reduction, "max") && a > b) || (g_str_equal(reduction, "min") && a < b))
        return (struct update){a, 1, 0};
    return (struct update){b, 0, 1};
}

/* Gathering from 0, 1, 2... shows where each update goes. Several may go to one place, so they are
 * made again in order, and then undone from the last. */
int qs_scatter_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_tensor *const *in = reverse->call.in;
    const char *reduction = qs_attr_text(reverse->call.node, "reduction", "none");
    struct qs_node gather = *reverse->call.node;
    struct qs_call call = reverse->call;
    g_autoptr(qs_tensor) counting = qs_tensor_new(QS_INT64, &in[0]->shape, err);
    g_autoptr(qs_tensor) places = qs_tensor_new(QS_INT64, &in[2]->shape, err);
    g_autoptr(qs_tensor) data = qs_tensor_copy(in[0], err);
    g_autoptr(qs_tensor) by_data = qs_tensor_copy(reverse->from[0], err);
    size_t count = qs_tensor_count(in[2]);
    struct update *updates = qs_call_scratch(&call, (count + 1) * sizeof *updates, err);

    if (!counting || !places || !data || !by_data || !updates)
        return -1;
    for (size_t i = 0; i < qs_tensor_count(counting); i++)
        qs_tensor_put(counting, i, (double)i);
    gather.op = gather.op == &qs_op_scatter_nd ? &qs_op_gather_nd : &qs_op_gather_elements;
    call.node = &gather;
    if (qs_rerun(call, QS_INPUTS(counting, in[1]), places, err) < 0)
        return -1;
    const int64_t *place = places->data;
    float *value = data->data;
    float *gradient = by_data->data;
    for (size_t i = 0; i < count; i++) {
        updates[i] = update_of(reduction, value[place[i]], ((const float *)in[2]->data)[i]);
        value[place[i]] = updates[i].result;
    }
    for (size_t i = count; i-- > 0;) {
        if (reverse->to[2])
            qs_tensor_put(reverse->to[2], i, gradient[place[i]] * updates[i].by_b);
        gradient[place[i]] *= updates[i].by_a;
    }
    qs_sum_scaled(reverse->to[0], by_data, 1);
    return 0;
}

/* The same sum, from the other end. */
int qs_cum_sum_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    struct qs_call call = reverse->call;
    g_autoptr(qs_graph) owner = qs_graph_new("turned");
    struct qs_node *turned =
        qs_graph_add_node(owner, "turned", call.node->op, (int[2]){}, 2, (int[1]){}, 1);

    qs_attr_set_int(turned, "exclusive", qs_attr_int(call.node, "exclusive", 0));
    qs_attr_set_int(turned, "reverse", !qs_attr_int(call.node, "reverse", 0));
    call.node = turned;
    qs_zero_gradients(reverse, 1);
    return qs_rerun(call, QS_INPUTS(reverse->from[0], call.in[1]), reverse->to[0], err);
}

/* y[i] = start + i * delta */
int qs_range_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    double by_input[3] = {};

    for (size_t i = 0; i < qs_tensor_count(reverse->from[0]); i++) {
        by_input[0] += qs_tensor_get(reverse->from[0], i);
        by_input[2] += qs_tensor_get(reverse->from[0], i) * (double)i;
    }
    for (size_t k = 0; k < G_N_ELEMENTS(by_input); k++)
        if (reverse->to[k])
            qs_tensor_put(reverse->to[k], 0, by_input[k]);
    return 0;
}

/* Only the two values have a gradient. With 0 and 1 for them, the output says which went where. */
int qs_one_hot_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_tensor *const *in = reverse->call.in;
    g_autoptr(qs_tensor) values = qs_tensor_of(QS_FLOAT, 1, 2, (float[]){0, 1});
    g_autoptr(qs_tensor) which = qs_tensor_new(QS_FLOAT, &reverse->from[0]->shape, err);

    if (!which || qs_rerun(reverse->call, QS_INPUTS(in[0], in[1], values), which, err) < 0)
        return -1;
    qs_zero_gradients(reverse, 0);
    for (size_t i = 0; reverse->to[2] && i < qs_tensor_count(which); i++)
        ((float *)reverse->to[2]->data)[(size_t)qs_tensor_get(which, i)] +=
            (float)qs_tensor_get(reverse->from[0], i);
    return 0;
}
