/* Graphs and data that break other quantizers, under default settings. */
#include <math.h>

#include "quantscope/exec.h"
#include "support/network.h"

static struct qs_graph *dense_input(size_t width)
{
    struct qs_graph *graph = qs_graph_new("dense");

    test_input(graph, "x", SHAPE(QS_DYNAMIC, width));
    return graph;
}

static void fit_default(struct trial *trial, struct qs_graph *graph, int output,
                        struct qs_tensor *samples)
{
    qs_graph_add_output(graph, output, QS_FLOAT);
    trial_start(trial, graph, samples);
    trial_fit(trial);
}

static void assert_scales_are_sound(const struct qs_quantized *q)
{
    for (size_t i = 0; i < q->layer_count; i++)
        for (size_t row = 0; row < q->layers[i].fit->scale_rows; row++)
            assert_true(isnormal(q->layers[i].fit->scales[row] *
                                 q->quantizers[q->layers[i].input].grid.scale) &&
                        q->layers[i].fit->scales[row] > 0);
}

static void an_all_zero_filter_keeps_its_bias(void **)
{
    struct qs_graph *graph = dense_input(6);
    int y = net_dense(graph, "dense", 0, 6, 2);
    struct trial trial;

    for (size_t k = 0; k < 6; k++)
        net_last_constant(graph, 1)[2 * k] = 0;
    net_last_constant(graph, 2)[0] = 0.7F;
    fit_default(&trial, graph, y, net_samples(SHAPE(64, 6), 1));
    assert_scales_are_sound(trial.q);
    g_autoptr(qs_tensor) output = trial_run(&trial, trial.samples, true);
    assert_near(qs_tensor_get(output, 0), 0.7, 1e-5);
    trial_end(&trial);
}

static void a_relu_that_never_fires_leaves_the_next_bias(void **)
{
    struct qs_graph *graph = dense_input(6);
    int y = net_dense(graph, "first", 0, 6, 4);
    struct trial trial;

    for (size_t row = 0; row < 4; row++)
        net_last_constant(graph, 2)[row] = -1000;
    y = net_dense(graph, "second", net_unary(graph, "Relu", y), 4, 3);
    fit_default(&trial, graph, y, net_samples(SHAPE(64, 6), 1));
    assert_scales_are_sound(trial.q);
    assert_true(trial_sqnr(&trial, trial.samples) > 70);
    trial_end(&trial);
}

static void tiny_weights_leave_room_for_the_bias(void **)
{
    struct qs_graph *graph = dense_input(6);
    int y = net_dense(graph, "dense", 0, 6, 2);
    struct trial trial;

    for (size_t i = 0; i < 12; i++)
        net_last_constant(graph, 1)[i] *= 1e-7F;
    net_last_constant(graph, 2)[0] = 5;
    net_last_constant(graph, 2)[1] = -4.5F;
    fit_default(&trial, graph, y, net_samples(SHAPE(64, 6), 1));
    const struct qs_layer *layer = trial.q->layers;
    for (size_t row = 0; row < 2; row++)
        assert_true(fabsf(layer->fit->bias[row]) / layer->fit->scales[row] /
                        trial.q->quantizers[layer->input].grid.scale <
                    0x1p30F);
    assert_true(trial_sqnr(&trial, trial.samples) > 100);
    trial_end(&trial);
}

static void discarded_nan_is_counted_and_in_no_range(void **)
{
    struct qs_graph *graph = qs_graph_new("rows");
    int x = test_input(graph, "x", SHAPE(QS_DYNAMIC, 2, 8));
    int first = qs_graph_add_value(graph, "first", qs_tensor_of(QS_INT64, 0, 1, &(int64_t){}));
    int weight = qs_graph_add_value(graph, "weight", test_random(SHAPE(8, 4), 1, 1));
    int y = net_binary(graph, "Gather",
                       net_binary(graph, "MatMul", net_unary(graph, "Sqrt", x), weight), first);
    struct qs_tensor *samples = net_samples(SHAPE(128, 2, 8), 1);
    struct trial trial;

    qs_attr_set_int(test_last_node(graph), "axis", 1);
    for (size_t i = 0; i < qs_tensor_count(samples); i++)
        ((float *)samples->data)[i] = i % 16 == 9 ? -1 : fabsf(((float *)samples->data)[i]);
    fit_default(&trial, graph, y, samples);
    const struct qs_quantizer *quantizer = &trial.q->quantizers[trial.q->layers[0].input];
    assert_int_equal(quantizer->statistics->non_finite, 128);
    assert_true(qs_grid_range(&quantizer->grid).high < 3);
    assert_true(trial_sqnr(&trial, samples) > 40);
    trial_end(&trial);
}

static double attention_sqnr(float sentinel)
{
    enum {
        TOKENS = 6,
        WIDTH = 16
    };
    struct qs_graph *graph = qs_graph_new("attention");
    int x = test_input(graph, "x", SHAPE(QS_DYNAMIC, TOKENS, WIDTH));
    int mask = qs_graph_add_value(
        graph, "mask",
        qs_tensor_of(QS_FLOAT, 1, TOKENS, (float[]){0, 0, 0, 0, sentinel, sentinel}));
    int parts[3];
    struct trial trial;

    for (int i = 0; i < 3; i++)
        parts[i] =
            net_binary(graph, "MatMul", x,
                       qs_graph_add_value(graph, "weight",
                                          test_random(SHAPE(WIDTH, WIDTH), 0.12, (uint64_t)i)));
    int y = net_unary(graph, "Transpose", parts[1]);
    qs_attr_set_ints(test_last_node(graph), "perm", LIST(int64_t, 0, 2, 1));
    y = net_unary(graph, "Softmax",
                  net_binary(graph, "Add", net_binary(graph, "MatMul", parts[0], y), mask));
    fit_default(&trial, graph, net_binary(graph, "MatMul", y, parts[2]),
                net_samples(SHAPE(64, TOKENS, WIDTH), 1));
    assert_int_equal(trial.q->layer_count, 5);
    double decibels = trial_sqnr(&trial, trial.samples);
    trial_end(&trial);
    return decibels;
}

static void attention_masks_are_not_taken_for_data(void **)
{
    double unmasked = attention_sqnr(0);

    assert_true(unmasked > 33);
    assert_true(attention_sqnr(-INFINITY) > unmasked - 1);
    assert_true(attention_sqnr(-3.4e38F) > unmasked - 1);
    assert_true(attention_sqnr(-1e4F) > unmasked - 1);
}

/* Four boxes of up to 640 beside four scores, optionally read by a layer that undoes the units. */
static struct qs_graph *boxes_and_scores(bool read_by_a_layer, int *output)
{
    struct qs_graph *graph = dense_input(12);
    int size = qs_graph_add_value(graph, "size", qs_tensor_of(QS_FLOAT, 0, 1, &(float){640}));
    int boxes = net_binary(graph, "Mul",
                           net_unary(graph, "Sigmoid", net_dense(graph, "boxes", 0, 12, 4)), size);
    int scores = net_unary(graph, "Sigmoid", net_dense(graph, "scores", 0, 12, 4));

    *output = net_binary(graph, "Concat", boxes, scores);
    qs_attr_set_int(test_last_node(graph), "axis", 1);
    if (read_by_a_layer) {
        *output = net_dense(graph, "reader", *output, 8, 8);
        for (size_t i = 0; i < 64; i++)
            net_last_constant(graph, 1)[i] = i % 9 ? 0 : i < 32 ? 1.0F / 640 : 1;
    }
    return graph;
}

static void scores_survive_beside_boxes(void **)
{
    for (int read_by_a_layer = 0; read_by_a_layer < 2; read_by_a_layer++) {
        g_autoptr(qs_tensor) exact = nullptr;
        g_autoptr(qs_tensor) quantized = nullptr;
        struct trial trial;
        int y;
        struct qs_graph *graph = boxes_and_scores(read_by_a_layer, &y);

        fit_default(&trial, graph, y, net_samples(SHAPE(200, 12), 1));
        exact = trial_run(&trial, trial.samples, false);
        quantized = trial_run(&trial, trial.samples, true);
        for (size_t i = 0; i < qs_tensor_count(exact); i++)
            if (i % 8 >= 4)
                assert_near(qs_tensor_get(quantized, i), qs_tensor_get(exact, i), 0.03);
        trial_end(&trial);
    }
}

static void one_outlier_does_not_spoil_the_other_samples(void **)
{
    g_autoptr(qs_tensor) unseen = net_samples(SHAPE(64, 3, 8, 8), 2);
    const char *plans[] = {"{}", "{'rounding': 'nearest'}", "{'activation_bits': 'float'}"};

    for (size_t plan = 0; plan < G_N_ELEMENTS(plans); plan++) {
        double decibels[2];

        for (int spoilt = 0; spoilt < 2; spoilt++) {
            struct qs_tensor *samples = net_samples(SHAPE(64, 3, 8, 8), 1);
            struct trial trial;

            ((float *)samples->data)[37 * 192 + 20] = spoilt ? 1e4F : 0;
            trial_start(&trial, net_residual(), samples);
            trial_set(&trial, QS_NONE, plans[plan]);
            trial_fit(&trial);
            decibels[spoilt] = trial_sqnr(&trial, unseen);
            if (spoilt)
                assert_int_equal(trial.q->quantizers[0].statistics->peak_sample, 37);
            trial_end(&trial);
        }
        assert_true(decibels[0] > 35 && decibels[1] > decibels[0] - 1.5);
    }
}

static void transposed_scales_follow_the_output_channel(void **)
{
    const size_t shapes[][3] = {
        {3, 64, 1}, {8, 8, 1}, {8, 4, 2}}; /* inputs, outputs of a group, groups */

    for (size_t i = 0; i < G_N_ELEMENTS(shapes); i++) {
        struct qs_graph *graph = qs_graph_new("transposed");
        size_t outputs = shapes[i][1];
        int x = test_input(graph, "x", SHAPE(QS_DYNAMIC, shapes[i][0], 5, 5));
        struct qs_tensor *weight = test_random(SHAPE(shapes[i][0], outputs, 3, 3), 1, i);
        int y = net_binary(graph, "ConvTranspose", x, qs_graph_add_value(graph, "weight", weight));
        const struct qs_fit *fit;
        struct trial trial;

        qs_attr_set_ints(test_last_node(graph), "strides", LIST(int64_t, 2, 2));
        qs_attr_set_int(test_last_node(graph), "group", (int64_t)shapes[i][2]);
        for (size_t j = 0; j < qs_tensor_count(weight); j++)
            ((float *)weight->data)[j] *= j / 9 % outputs == 1 ? 1e-3F : 1;
        fit_default(&trial, graph, y, net_samples(SHAPE(32, shapes[i][0], 5, 5), 1));
        fit = trial.q->layers[0].fit;
        assert_int_equal(fit->scale_rows, outputs);
        assert_true(fit->scales[1] < fit->scales[0] / 100);
        assert_true(fit->accuracy.worst_channel_db > 33);
        assert_near(trial_sqnr(&trial, trial.samples), fit->accuracy.sqnr_db, 0.1);
        trial_end(&trial);
    }
}

/* Two convolutions with very unequal channels between them. */
static void fit_unequal_pair(struct trial *trial, bool relu6, const char *settings)
{
    struct qs_graph *graph = qs_graph_new("pair");
    int y = net_conv(graph, "first", test_input(graph, "x", SHAPE(QS_DYNAMIC, 4, 6, 6)), 4, 4, 4);

    for (size_t tap = 0; tap < 9; tap++)
        net_last_constant(graph, 1)[tap] *= 100;
    y = net_conv(graph, "second", relu6 ? net_relu6(graph, y) : net_unary(graph, "Relu", y), 4, 4,
                 4);
    for (size_t tap = 0; tap < 9; tap++)
        net_last_constant(graph, 1)[tap] /= 100;
    qs_graph_add_output(graph, y, QS_FLOAT);
    trial_start(trial, graph, net_samples(SHAPE(64, 4, 6, 6), 1));
    trial_set(trial, QS_NONE, settings);
    trial_fit(trial);
}

static void equalisation_keeps_the_function(void **)
{
    g_autoptr(qs_tensor) exact = nullptr;
    g_autoptr(qs_tensor) rescaled = nullptr;
    struct trial trial;

    fit_unequal_pair(&trial, true, "{'equalize': true}");
    assert_ptr_equal(trial.q->layers[0].weight,
                     qs_graph_constant(trial.q->model, trial.q->model->nodes[0].inputs[1]));
    trial_end(&trial);

    fit_unequal_pair(&trial, false, "{'equalize': false}");
    double plain = trial_sqnr(&trial, trial.samples);
    trial_end(&trial);

    fit_unequal_pair(&trial, false, "{}");
    assert_true(trial_sqnr(&trial, trial.samples) > plain + 15);
    exact = trial_run(&trial, trial.samples, false);
    assert_ok(qs_graph_evaluate(trial.q->graph, (const struct qs_tensor *[]){trial.samples},
                                &rescaled, &test_error) == 0);
    assert_true(test_sqnr(exact, rescaled) > 120);
    trial_end(&trial);
}

/* Channels that fire rarely show only small peaks in a few samples, and must not be blown up. */
static void equalisation_does_not_trust_the_peaks_of_rare_channels(void **)
{
    g_autoptr(qs_tensor) unseen = test_random(SHAPE(2000, 32), 1, 2);
    double decibels[2];

    for (int rescaled = 0; rescaled < 2; rescaled++) {
        struct qs_graph *graph = dense_input(32);
        int y = net_dense(graph, "first", 0, 32, 256);
        struct trial trial;

        for (size_t row = 0; row < 256; row++)
            net_last_constant(graph, 2)[row] = row < 4 ? 3 : -2.5F;
        qs_graph_add_output(graph, net_dense(graph, "second", net_unary(graph, "Relu", y), 256, 16),
                            QS_FLOAT);
        trial_start(&trial, graph, test_random(SHAPE(32, 32), 1, 1));
        trial_set(&trial, QS_NONE, rescaled ? "{}" : "{'equalize': false, 'smooth': false}");
        trial_fit(&trial);
        decibels[rescaled] = trial_sqnr(&trial, unseen);
        trial_end(&trial);
    }
    assert_true(decibels[1] > decibels[0] - 0.5);
}

static void a_wide_channel_does_not_coarsen_an_output_that_goes_on_in_float(void **)
{
    double decibels[2];

    for (int smooth = 0; smooth < 2; smooth++) {
        struct qs_graph *graph = qs_graph_new("gated");
        int y =
            net_conv(graph, "conv", test_input(graph, "x", SHAPE(QS_DYNAMIC, 4, 6, 6)), 4, 8, 1);
        struct trial trial;

        for (size_t k = 0; k < 36; k++)
            net_last_constant(graph, 1)[k] *= 30;
        qs_graph_add_output(graph, net_unary(graph, "Tanh", y), QS_FLOAT);
        trial_start(&trial, graph, net_samples(SHAPE(64, 4, 6, 6), 1));
        trial_set(&trial, QS_NONE, smooth ? "{}" : "{'smooth': false}");
        trial_fit(&trial);
        decibels[smooth] = trial_sqnr(&trial, trial.samples);
        trial_end(&trial);
    }
    assert_true(decibels[1] > decibels[0] + 4);
}

static void a_symmetric_grid_does_not_replace_the_relu(void **)
{
    struct qs_graph *graph = qs_graph_new("relu");
    int y = net_conv(graph, "conv", test_input(graph, "x", SHAPE(QS_DYNAMIC, 4, 6, 6)), 4, 4, 1);
    struct trial trial;

    fit_default(&trial, graph, net_unary(graph, "Relu", y), net_samples(SHAPE(64, 4, 6, 6), 1));
    trial_set(&trial, QS_NONE, "{'symmetric': true}");
    trial_fit(&trial);
    g_autoptr(qs_tensor) output = trial_run(&trial, trial.samples, true);
    for (size_t i = 0; i < qs_tensor_count(output); i++)
        assert_true(qs_tensor_get(output, i) >= 0);
    assert_true(trial_sqnr(&trial, trial.samples) > 33);
    trial_end(&trial);
}

static void layers_that_share_a_weight_get_their_own_codes(void **)
{
    struct qs_graph *graph = dense_input(16);
    int y = net_dense(graph, "first", 0, 16, 16);
    const int *shared = test_last_node(graph)->inputs;
    struct trial trial;

    y = test_node(graph, "second", qs_op_find("Gemm"),
                  LIST(int, net_unary(graph, "Relu", y), shared[1], shared[2]));
    qs_attr_set_int(test_last_node(graph), "transB", 1);
    fit_default(&trial, graph, y, net_samples(SHAPE(300, 16), 1));
    trial_set(&trial, QS_NONE, "{'equalize': true}");
    trial_set(&trial, 0, "{'skip': true}");
    trial_fit(&trial);
    assert_true(trial.q->rescaled);
    assert_true(trial_sqnr(&trial, trial.samples) > 40);
    trial_end(&trial);
}

static void a_short_fit_is_never_worse_than_nearest_and_repeats(void **)
{
    uint64_t digests[2];

    for (int run = 0; run < 2; run++) {
        struct trial trial;

        trial_start(&trial, net_residual(), net_samples(SHAPE(40, 3, 8, 8), 1));
        trial_set(&trial, QS_NONE, "{'iterations': 10}");
        trial_fit(&trial);
        for (size_t i = 0; i < trial.q->layer_count; i++)
            assert_true(trial.q->layers[i].fit->accuracy.sqnr_db >=
                        trial.q->layers[i].fit->nearest.sqnr_db);
        digests[run] = trial_digest(&trial);
        trial_end(&trial);
    }
    assert_int_equal(digests[0], digests[1]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_all_zero_filter_keeps_its_bias),
        cmocka_unit_test(a_relu_that_never_fires_leaves_the_next_bias),
        cmocka_unit_test(tiny_weights_leave_room_for_the_bias),
        cmocka_unit_test(discarded_nan_is_counted_and_in_no_range),
        cmocka_unit_test(attention_masks_are_not_taken_for_data),
        cmocka_unit_test(scores_survive_beside_boxes),
        cmocka_unit_test(one_outlier_does_not_spoil_the_other_samples),
        cmocka_unit_test(transposed_scales_follow_the_output_channel),
        cmocka_unit_test(equalisation_keeps_the_function),
        cmocka_unit_test(a_wide_channel_does_not_coarsen_an_output_that_goes_on_in_float),
        cmocka_unit_test(equalisation_does_not_trust_the_peaks_of_rare_channels),
        cmocka_unit_test(a_symmetric_grid_does_not_replace_the_relu),
        cmocka_unit_test(layers_that_share_a_weight_get_their_own_codes),
        cmocka_unit_test(a_short_fit_is_never_worse_than_nearest_and_repeats),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
