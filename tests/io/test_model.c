#include <math.h>
#include <sys/stat.h>

#include "io/files.h"
#include "io/hdf5/format.h"
#include "quantscope/model.h"

static void reopening_changes_no_bit(G_GNUC_UNUSED void **state)
{
    g_autoptr(qs_graph) model = test_small_model();
    g_autoptr(qs_tensor) samples = test_small_samples();
    g_autoptr(qs_tensor) before = test_run(model, samples);
    g_autoptr(qs_tensor) after = nullptr;

    qs_attr_set_float(&model->nodes[0], "beyond JSON", -INFINITY);
    assert_ok(qs_model_write(model, "model.onnx", &test_error) == 0);
    g_autoptr(qs_graph) reopened = qs_model_read("model.onnx", &test_error);
    assert_ok(reopened != nullptr);
    after = test_run(reopened, samples);
    assert_memory_equal(before->data, after->data, qs_tensor_bytes(before));
    assert_int_equal(reopened->value_count, model->value_count);
    for (size_t i = 0; i < model->value_count; i++)
        assert_string_equal(reopened->values[i].name, model->values[i].name);
    for (size_t i = 0; i < model->node_count; i++)
        assert_string_equal(reopened->nodes[i].name, model->nodes[i].name);
    assert_string_equal(reopened->inputs[0].dim_names[0], "batch");
    assert_true(qs_attr_float(&reopened->nodes[0], "beyond JSON", 0) == -INFINITY);
}

static void the_first_format_still_opens(G_GNUC_UNUSED void **state)
{
    g_autofree char *path = test_fixture("model-v1.h5");
    g_autoptr(qs_graph) stored = qs_model_read(path, &test_error);
    g_autoptr(qs_graph) model = test_small_model();
    g_autoptr(qs_tensor) samples = test_small_samples();
    g_autoptr(qs_tensor) expected = test_run(model, samples);

    assert_ok(stored != nullptr);
    g_autoptr(qs_tensor) actual = test_run(stored, samples);
    assert_true(test_sqnr(expected, actual) > 100);
}

static void files_are_known_by_content(G_GNUC_UNUSED void **state)
{
    static const char *const files[][2] = {
        {"model-v1.h5", "model"},    {"snapshot-v1.h5", "snapshot"}, {"keras2.h5", "keras"},
        {"keras3.keras", "keras"},   {"samples.h5", "arrays"},       {"samples.npz", "arrays"},
        {"samples.h5:/x", "arrays"}, {"images", "images"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(files); i++) {
        g_autofree char *path = test_fixture(files[i][0]);
        json_auto_t *description = qs_file_describe(path, &test_error);

        assert_ok(description != nullptr);
        assert_string_equal(qs_json_get_text(description, "kind", ""), files[i][1]);
    }
}

static void assert_refused(const char *path, const char *reason)
{
    assert_null(qs_model_read(path, &test_error));
    assert_mentions(test_error.message, path);
    assert_mentions(test_error.message, reason);
}

static void other_files_are_explained(G_GNUC_UNUSED void **state)
{
    g_autofree char *data = test_fixture("samples.h5");

    assert_true(g_file_set_contents("empty", "", 0, nullptr));
    assert_int_equal(mkfifo("pipe", 0600), 0);
    assert_refused("missing", "No such file");
    assert_refused("empty", "is empty");
    assert_refused("pipe", "not a regular file");
    assert_refused(data, "data, not a model");
}

static void unsound_graphs_are_refused(G_GNUC_UNUSED void **state)
{
    static const char *const cases[][2] = {
        {"{'op': 'Loop', 'inputs': ['x'], 'outputs': ['y']}", "'Loop' is not supported"},
        {"{'op': 'Add', 'inputs': ['x', 'w'], 'outputs': ['y']}", "constants/w"},
        {"{'op': 'Add', 'inputs': ['x', 'y'], 'outputs': ['y']}", "'y'"},
        {"{'op': 'Add', 'inputs': ['x'], 'outputs': ['y']}", "input"},
        {"{'op': 'Neg', 'inputs': [1], 'outputs': ['y']}", "list of names"},
        {"{'op': 'Elu', 'inputs': ['x'], 'outputs': ['y'], 'attributes': {'alpha': [[], 1]}}",
         "alpha"},
    };

    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        g_autofree char *text =
            g_strdup_printf("{'inputs': ['x'], 'outputs': ['y'], 'nodes': [%s]}", cases[i][0]);
        json_auto_t *graph = json_loads(g_strdelimit(text, "'", '"'), 0, nullptr);
        g_autoptr(qs_h5_writer) writer = qs_h5_create("bad.h5", &test_error);

        qs_format_mark(writer, QS_FORMAT_MODEL);
        qs_h5_put_json(writer, QS_H5_GRAPH, graph);
        assert_ok(qs_h5_finish(writer, &test_error) == 0);
        assert_refused("bad.h5", cases[i][1]);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(reopening_changes_no_bit),   test_in_folder(the_first_format_still_opens),
        test_in_folder(files_are_known_by_content), test_in_folder(other_files_are_explained),
        test_in_folder(unsound_graphs_are_refused),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
