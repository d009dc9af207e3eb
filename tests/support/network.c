#include "support/network.h"

#include <math.h>
#include <xxhash.h>

#include "quantscope/exec.h"

static int add_layer(struct qs_graph *graph, const char *name, const char *op, int input,
                     const struct qs_shape *shape, size_t outputs)
{
    double deviation = sqrt(2.0 * (double)outputs / (double)qs_shape_count(shape));
    uint64_t seed = 2 * graph->node_count;
    int weight = qs_graph_add_value(graph, "weight", test_random(shape, deviation, seed));
    int bias = qs_graph_add_value(graph, "bias", test_random(SHAPE(outputs), 0.1, seed + 1));

    return test_node(graph, name, qs_op_find(op), LIST(int, input, weight, bias));
}

int net_dense(struct qs_graph *graph, const char *name, int input, size_t inputs, size_t outputs)
{
    return add_layer(graph, name, "Gemm", input, SHAPE(inputs, outputs), outputs);
}

int net_conv(struct qs_graph *graph, const char *name, int input, size_t inputs, size_t outputs,
             size_t groups)
{
    int output =
        add_layer(graph, name, "Conv", input, SHAPE(outputs, inputs / groups, 3, 3), outputs);

    qs_attr_set_ints(test_last_node(graph), "pads", LIST(int64_t, 1, 1, 1, 1));
    qs_attr_set_int(test_last_node(graph), "group", (int64_t)groups);
    return output;
}

int net_unary(struct qs_graph *graph, const char *op, int input)
{
    return test_node(graph, op, qs_op_find(op), &input, 1);
}

int net_binary(struct qs_graph *graph, const char *op, int left, int right)
{
    return test_node(graph, op, qs_op_find(op), LIST(int, left, right));
}

int net_relu6(struct qs_graph *graph, int input)
{
    int low = qs_graph_add_value(graph, "low", qs_tensor_of(QS_FLOAT, 0, 1, &(float){}));
    int high = qs_graph_add_value(graph, "high", qs_tensor_of(QS_FLOAT, 0, 1, &(float){6}));

    return test_node(graph, "relu6", qs_op_find("Clip"), LIST(int, input, low, high));
}

float *net_last_constant(struct qs_graph *graph, size_t input)
{
    return qs_graph_constant(graph, test_last_node(graph)->inputs[input])->data;
}

static int add_block(struct qs_graph *graph, const char *first, const char *second, int input,
                     size_t groups)
{
    int inner = net_unary(graph, "Relu", net_conv(graph, first, input, 16, 16, groups));

    return net_unary(graph, "Relu",
                     net_binary(graph, "Add", net_conv(graph, second, inner, 16, 16, 1), input));
}

struct qs_graph *net_residual(void)
{
    struct qs_graph *graph = qs_graph_new("residual");
    int x = test_input(graph, "image", SHAPE(QS_DYNAMIC, 3, 8, 8));

    x = net_unary(graph, "Relu", net_conv(graph, "stem", x, 3, 16, 1));
    x = add_block(graph, "one.depthwise", "one.conv", x, 16);
    x = add_block(graph, "two.conv1", "two.conv2", x, 1);
    x = net_unary(graph, "Flatten", net_unary(graph, "GlobalAveragePool", x));
    qs_graph_add_output(graph, net_dense(graph, "head", x, 16, 10), QS_FLOAT);
    return graph;
}

struct qs_tensor *net_samples(const struct qs_shape *shape, uint64_t seed)
{
    struct qs_tensor *samples = test_random(shape, 0.5, seed);
    float *values = samples->data;

    for (size_t i = 1, count = qs_shape_count(shape); i < count; i++)
        values[i] += 0.85F * values[i - 1];
    return samples;
}

void trial_start(struct trial *trial, struct qs_graph *graph, struct qs_tensor *samples)
{
    *trial = (struct trial){.samples = samples, .job = {.threads = 1, .memory = (size_t)1 << 30}};
    trial->q = qs_quantized_new(graph, test_source(&trial->storage, samples)->shapes, &test_error);
    assert_ok(trial->q != nullptr);
}

void trial_end(struct trial *trial)
{
    qs_quantized_free(trial->q);
    qs_quantized_free(trial->scans.isolated);
    qs_tensor_free(trial->samples);
}

void trial_set(struct trial *trial, int layer, const char *settings)
{
    g_autofree char *text = g_strdelimit(g_strdup(settings), "'", '"');
    g_autofree struct qs_plan *plan = qs_plan_copy(trial->q->plan);
    json_auto_t *object = json_loads(text, 0, nullptr);

    assert_non_null(object);
    for (size_t i = 0; i < plan->layer_count; i++)
        if (layer == QS_NONE || (size_t)layer == i)
            assert_ok(qs_settings_update(&plan->layers[i], object,
                                         layer == QS_NONE ? QS_FROM_OPTION : QS_FROM_EDIT,
                                         &test_error) == 0);
    assert_ok(qs_quantized_set_plan(trial->q, plan, &test_error) == 0);
}

int test_fit(struct qs_quantized *q, const struct qs_source *source, const struct qs_job *job)
{
    g_autoptr(qs_fitter) fitter = qs_fitter_new(source, nullptr);

    return qs_fitter_fit(fitter, q, job, &test_error);
}

void trial_fit(struct trial *trial)
{
    assert_ok(test_fit(trial->q, &trial->storage.source, &trial->job) == 0);
    assert_true(qs_quantized_ready(trial->q));
}

struct qs_tensor *trial_run(const struct trial *trial, const struct qs_tensor *input,
                            bool quantized)
{
    struct qs_simulation *simulation =
        quantized ? qs_simulation_new(trial->q, &test_error) : nullptr;
    struct qs_tensor *output = nullptr;

    assert_ok(simulation || !quantized);
    assert_ok(qs_graph_evaluate(simulation ? simulation->graph : trial->q->model, &input, &output,
                                &test_error) == 0);
    qs_simulation_free(simulation);
    return output;
}

double trial_sqnr(const struct trial *trial, const struct qs_tensor *input)
{
    g_autoptr(qs_tensor) exact = trial_run(trial, input, false);
    g_autoptr(qs_tensor) quantized = trial_run(trial, input, true);

    return test_sqnr(exact, quantized);
}

uint64_t trial_digest(const struct trial *trial)
{
    const struct qs_quantized *q = trial->q;
    uint64_t digest = 0;

    for (size_t i = 0; i < q->layer_count; i++) {
        const struct qs_fit *fit = q->layers[i].fit;

        digest = XXH64(fit->codes, fit->weight_count * (fit->bits > 8 ? 2 : 1), digest);
        digest = XXH64(fit->scales, fit->scale_rows * fit->blocks * sizeof *fit->scales, digest);
        digest = XXH64(fit->bias, fit->row_count * sizeof *fit->bias, digest);
    }
    for (size_t value = 0; value < q->graph->value_count; value++)
        digest = XXH64(&q->quantizers[value].grid, sizeof q->quantizers[value].grid, digest);
    return digest;
}
