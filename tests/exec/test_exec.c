/* Batches, fusion and strided copies against doing one thing at a time. */
#include <string.h>

#include "base/random.h"
#include "quantscope/exec.h"
#include "support/network.h"

static int collect(void *context, size_t first, size_t count,
                   const struct qs_tensor *const *outputs, struct qs_error *)
{
    struct qs_tensor *all = context;

    assert_int_equal(outputs[0]->shape.dim[0], count);
    memcpy((float *)all->data + first * all->shape.dim[1], outputs[0]->data,
           qs_tensor_bytes(outputs[0]));
    return 0;
}

/* Node by node, so with nothing fused and every tensor row-major. */
static struct qs_tensor *run_plainly(const struct qs_graph *model, struct qs_tensor *input)
{
    g_autoptr(qs_graph) graph = qs_graph_copy(model);

    qs_graph_set_constant(graph, graph->inputs[0].value, qs_tensor_share(input));
    for (const struct qs_node *node = graph->nodes; node < graph->nodes + graph->node_count;
         node++) {
        const struct qs_tensor *in[3] = {};
        struct qs_tensor *out = nullptr;

        for (size_t i = 0; i < node->input_count; i++)
            in[i] = qs_graph_constant(graph, node->inputs[i]);
        assert_ok(qs_node_evaluate(node, in, &out, &test_error) == 0);
        qs_graph_set_constant(graph, node->outputs[0], out);
    }
    return qs_tensor_share(qs_graph_constant(graph, graph->outputs[0].value));
}

static void any_batch_gives_the_plain_result(void **)
{
    const size_t batches[] = {QS_DYNAMIC, 1, 4, 200};
    g_autoptr(qs_graph) graph = net_residual();
    g_autoptr(qs_tensor) samples = net_samples(SHAPE(111, 3, 8, 8), 1);
    g_autoptr(qs_tensor) expected = run_plainly(graph, samples);
    struct test_source storage;

    for (size_t i = 0; i < G_N_ELEMENTS(batches); i++) {
        g_autoptr(qs_tensor) actual = qs_tensor_new(QS_FLOAT, &expected->shape, &test_error);

        graph->inputs[0].shape.dim[0] = batches[i];
        assert_ok(qs_infer(graph, test_source(&storage, samples), collect, actual,
                           &(struct qs_job){.threads = 3}, &test_error) == 0);
        assert_true(test_sqnr(expected, actual) > 110);
    }
}

static void a_model_that_only_claims_a_dynamic_batch_runs_singly(void **)
{
    g_autoptr(qs_graph) graph = qs_graph_new("claims");
    g_autoptr(qs_tensor) samples = net_samples(SHAPE(9, 6), 1);
    g_autoptr(qs_tensor) actual = qs_tensor_new(QS_FLOAT, &samples->shape, &test_error);
    int x = test_input(graph, "x", SHAPE(QS_DYNAMIC, 6));
    int shape =
        qs_graph_add_value(graph, "shape", qs_tensor_of(QS_INT64, 1, 2, (int64_t[]){1, -1}));
    struct test_source storage;

    qs_graph_add_output(graph, net_binary(graph, "Reshape", x, shape), QS_FLOAT);
    assert_ok(qs_infer(graph, test_source(&storage, samples), collect, actual,
                       &(struct qs_job){.threads = 1}, &test_error) == 0);
    assert_memory_equal(actual->data, samples->data, qs_tensor_bytes(samples));
}

static void strided_copies_match_indexing(void **)
{
    g_autoptr(qs_tensor) from = test_random(SHAPE(4096), 1, 1);
    const float *middle = (const float *)from->data + 2048;
    uint64_t random = 1;

    for (int trial = 0; trial < 300; trial++) {
        struct qs_tensor to = {.shape.rank = trial % 6,
                               .channels_last = trial % 6 > 2 && trial % 4};
        ptrdiff_t to_strides[QS_MAX_RANK];
        ptrdiff_t strides[QS_MAX_RANK];
        float copy[1024];

        for (int axis = 0; axis < to.shape.rank; axis++) {
            to.shape.dim[axis] = 1 + qs_random_next(&random) % 4;
            strides[axis] =
                (ptrdiff_t[]){0, 1, 1, -1, 2, 3, 4, 12, -20}[qs_random_next(&random) % 9];
        }
        qs_tensor_strides(&to, to_strides);
        qs_strided_copy(copy, to_strides, middle, strides, &to.shape, sizeof(float));
        for (size_t i = 0; i < qs_tensor_count(&to); i++) {
            ptrdiff_t target = 0;
            ptrdiff_t origin = 0;
            size_t rest = i;

            for (int axis = 0; axis < to.shape.rank; rest /= to.shape.dim[axis++]) {
                target += (ptrdiff_t)(rest % to.shape.dim[axis]) * to_strides[axis];
                origin += (ptrdiff_t)(rest % to.shape.dim[axis]) * strides[axis];
            }
            assert_true(copy[target] == middle[origin]);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(any_batch_gives_the_plain_result),
        cmocka_unit_test(a_model_that_only_claims_a_dynamic_batch_runs_singly),
        cmocka_unit_test(strided_copies_match_indexing),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
