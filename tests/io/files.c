#include "io/files.h"

#include <stdio.h>
#include <unistd.h>

#include "io/hdf5/reader.h"
#include "quantscope/exec.h"
#include "quantscope/rewrite.h"

int test_enter_folder(void **state)
{
    *state = g_dir_make_tmp("quantscope-test-XXXXXX", nullptr);
    return *state ? chdir(*state) : -1;
}

int test_leave_folder(void **state)
{
    g_autofree char *folder = *state;
    g_autoptr(GDir) entries = g_dir_open(".", 0, nullptr);

    for (const char *name; (name = g_dir_read_name(entries));)
        remove(name);
    return chdir("/") || rmdir(folder) ? -1 : 0;
}

size_t test_count_files(void)
{
    g_autoptr(GDir) entries = g_dir_open(".", 0, nullptr);
    size_t count = 0;

    while (g_dir_read_name(entries))
        count++;
    return count;
}

char *test_fixture(const char *name)
{
    if (!g_getenv("QS_SOURCE"))
        fail_msg("set QS_SOURCE to the absolute path of the source tree");
    return g_build_filename(g_getenv("QS_SOURCE"), "tests", "io", "fixtures", name, nullptr);
}

static int add_layer(struct qs_graph *graph, const char *name, const char *op, int x,
                     const struct qs_shape *shape, size_t outputs)
{
    g_autofree char *weight_name = g_strconcat(name, ".weight", nullptr);
    struct qs_tensor *values = test_random(shape, 0.3, graph->node_count);
    int weight = qs_graph_add_value(graph, weight_name, values);
    int bias = qs_graph_add_value(graph, ".", test_random(SHAPE(outputs), 0.1, 7));

    /* One large channel gives equalisation something to do. */
    for (size_t i = 0; i < qs_shape_product(shape, 1, shape->rank); i++)
        ((float *)values->data)[i] *= 30;
    return test_node(graph, name, qs_op_find(op), LIST(int, x, weight, bias));
}

struct qs_graph *test_small_model(void)
{
    struct qs_graph *graph = qs_graph_new("small");
    int x = test_input(graph, "image", SHAPE(QS_DYNAMIC, 3, 8, 8));

    graph->inputs[0].dim_names[0] = g_strdup("batch");
    x = add_layer(graph, "stem", "Conv", x, SHAPE(4, 3, 3, 3), 4);
    qs_attr_set_ints(test_last_node(graph), "strides", LIST(int64_t, 2, 2));
    x = test_node(graph, "", qs_op_find("Relu"), &x, 1);
    x = add_layer(graph, "/größe/\"1\"\n", "Conv", x, SHAPE(6, 4, 2, 2), 6);
    x = test_node(graph, "leaky", qs_op_find("LeakyRelu"), &x, 1);
    qs_attr_set_float(test_last_node(graph), "alpha", 0.1F);
    x = test_node(graph, "flat", qs_op_find("Flatten"), &x, 1);
    x = add_layer(graph, "head", "Gemm", x, SHAPE(24, 5), 5);
    qs_graph_add_output(graph, x, QS_FLOAT)->shape = *SHAPE(QS_DYNAMIC, 5);
    assert_ok(qs_graph_simplify(graph, &test_error) == 0);
    return graph;
}

struct qs_tensor *test_small_samples(void)
{
    return test_random(SHAPE(24, 3, 8, 8), 1, 99);
}

struct qs_tensor *test_run(const struct qs_graph *graph, const struct qs_tensor *input)
{
    struct qs_tensor *output = nullptr;

    assert_ok(qs_graph_evaluate(graph, &input, &output, &test_error) == 0);
    return output;
}

struct qs_tensor *test_simulate(const struct qs_quantized *quantized, const struct qs_tensor *input)
{
    struct qs_simulation *simulation = qs_simulation_new(quantized, &test_error);

    assert_ok(simulation != nullptr);
    struct qs_tensor *output = test_run(simulation->graph, input);
    qs_simulation_free(simulation);
    return output;
}

json_t *test_snapshot_checksums(const struct qs_snapshot *snapshot)
{
    assert_ok(qs_snapshot_save(snapshot, "checked.h5", &test_error) == 0);
    g_autoptr(qs_h5_reader) reader = qs_h5_open("checked.h5", &test_error);
    assert_ok(reader != nullptr);
    json_t *checksums = qs_h5_read_json(reader, QS_H5_CHECKSUMS, nullptr, &test_error);
    assert_ok(checksums != nullptr);
    return checksums;
}
