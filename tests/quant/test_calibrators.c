/* Statistics and calibrators against the values themselves. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "quantscope/statistics.h"
#include "support/support.h"

constexpr int SAMPLES = 50;
constexpr int CHANNELS = 5;
constexpr int PLANE = 400;

/* Heavy tails, as activations have. */
static struct qs_tensor *activations(uint64_t seed, bool rectified)
{
    struct qs_tensor *tensor = test_random(SHAPE(SAMPLES, CHANNELS, PLANE), 1, seed);
    float *values = tensor->data;

    for (size_t i = 0; i < qs_tensor_count(tensor); i++)
        values[i] = values[i] < 0 ? (rectified ? 0 : values[i]) : values[i] * (1 + values[i] / 2);
    return tensor;
}

static struct qs_statistics *statistics_of(const struct qs_tensor *tensor)
{
    struct qs_statistics *statistics = qs_statistics_new(CHANNELS);

    qs_statistics_add(statistics, tensor, 1, nullptr, tensor->shape.dim[0], 0);
    return statistics;
}

static struct qs_range calibrate(const char *name, const struct qs_statistics *statistics,
                                 const struct qs_scheme *scheme)
{
    const struct qs_calibrator *calibrator = qs_calibrators;

    while (strcmp(calibrator->name, name) != 0)
        calibrator++;
    return calibrator->range(statistics, scheme);
}

static double true_error(const struct qs_tensor *tensor, struct qs_range range,
                         const struct qs_scheme *scheme)
{
    struct qs_grid grid = qs_grid_for(range, scheme);
    size_t count = qs_tensor_count(tensor);
    g_autofree float *rounded = g_new(float, count);
    double sum = 0;

    qs_grid_apply(&grid, tensor->data, rounded, count);
    for (size_t i = 0; i < count; i++)
        sum += pow(rounded[i] - ((float *)tensor->data)[i], 2);
    return sum / (double)count;
}

static void histograms_merge_exactly_in_any_order(void **)
{
    g_autoptr(qs_statistics) direct = qs_statistics_new(CHANNELS);
    g_autoptr(qs_statistics) merged = qs_statistics_new(CHANNELS);
    const double sizes[] = {1e-3, 1, 1e6, 1e-20, 30};
    const size_t count = G_N_ELEMENTS(sizes);

    for (size_t i = 0; i < count; i++) {
        g_autoptr(qs_tensor) forward = test_random(SHAPE(3, CHANNELS, 7), sizes[i], i);
        g_autoptr(qs_tensor) backward =
            test_random(SHAPE(3, CHANNELS, 7), sizes[count - 1 - i], count - 1 - i);
        g_autoptr(qs_statistics) part = statistics_of(backward);

        qs_statistics_add(direct, forward, 1, nullptr, 3, 0);
        qs_statistics_merge(merged, part);
    }
    assert_int_equal(direct->values.top, merged->values.top);
    assert_memory_equal(direct->values.counts, merged->values.counts, sizeof direct->values.counts);
    assert_memory_equal(direct->peaks, merged->peaks, sizeof direct->peaks);
    assert_true(direct->min == merged->min && direct->max == merged->max);
}

static void channels_are_the_same_in_either_layout(void **)
{
    g_autoptr(qs_tensor) plain = activations(1, false);
    g_autoptr(qs_tensor) turned = qs_tensor_copy(plain, &test_error);

    turned->channels_last = true;
    qs_tensor_assign(turned, plain);
    for (int layout = 0; layout < 2; layout++) {
        g_autoptr(qs_statistics) statistics = statistics_of(layout ? turned : plain);

        for (size_t c = 0; c < CHANNELS; c++) {
            double sum = 0;
            double squares = 0;
            double max = -INFINITY;

            for (size_t i = 0; i < (size_t)SAMPLES * PLANE; i++) {
                double x = qs_tensor_get(plain, (i / PLANE * CHANNELS + c) * PLANE + i % PLANE);

                sum += x / (SAMPLES * PLANE);
                squares += x * x / (SAMPLES * PLANE);
                max = fmax(max, x);
            }
            assert_near(qs_channel_mean(statistics, c), sum, 1e-5);
            assert_near(qs_channel_mean_square(statistics, c), squares, 1e-4);
            assert_true(statistics->channels[c].max == max);
        }
    }
}

static void estimates_match_the_true_error(void **)
{
    for (int i = 0; i < 12; i++) {
        g_autoptr(qs_tensor) tensor = activations((uint64_t)i, i % 2);
        g_autoptr(qs_statistics) statistics = statistics_of(tensor);
        struct qs_scheme scheme = {.bits = 4 + 2 * (i % 3), .symmetric = i % 4 > 1};
        struct qs_range range = qs_range_within(statistics, 2 + i);
        struct qs_grid grid = qs_grid_for(range, &scheme);
        struct qs_estimate estimate = qs_grid_estimate(&grid, statistics);

        assert_near((estimate.rounding + estimate.clipping) / true_error(tensor, range, &scheme), 1,
                    0.02);
        assert_true(estimate.levels_used > 2 && estimate.levels_used <= 1U << scheme.bits);
    }
}

static void mse_is_as_good_as_trying_every_threshold(void **)
{
    for (int i = 0; i < 4; i++) {
        g_autoptr(qs_tensor) tensor = activations((uint64_t)i, i % 2);
        g_autoptr(qs_statistics) statistics = statistics_of(tensor);
        struct qs_scheme scheme = {.bits = i < 2 ? 4 : 6, .symmetric = i == 2};
        double least = INFINITY;

        for (int percent = 10; percent <= 100; percent += 3)
            least = fmin(least,
                         true_error(tensor,
                                    qs_range_within(statistics, statistics->max * percent / 100.0),
                                    &scheme));
        assert_true(true_error(tensor, calibrate("mse", statistics, &scheme), &scheme) <
                    1.06 * least);
    }
}

static int by_magnitude(const void *a, const void *b)
{
    float left = fabsf(*(const float *)a);
    float right = fabsf(*(const float *)b);

    return (left > right) - (left < right);
}

static void simple_calibrators_follow_their_definitions(void **)
{
    g_autoptr(qs_tensor) tensor = activations(7, false);
    g_autoptr(qs_statistics) statistics = statistics_of(tensor);
    struct qs_scheme scheme = {.bits = 8, .percentile = 99.5};
    size_t count = qs_tensor_count(tensor);
    float *values = tensor->data;
    double peaks = 0;

    for (size_t n = 1; n <= SAMPLES; n++) {
        qsort(values + (n - 1) * count / SAMPLES, count / SAMPLES, sizeof *values, by_magnitude);
        peaks += fabsf(values[n * count / SAMPLES - 1]);
    }
    qsort(values, count, sizeof *values, by_magnitude);
    float peak = values[count - 1];
    assert_true(calibrate("minmax", statistics, &scheme).high == peak);
    assert_true(calibrate("minmax", statistics, &scheme).low > -peak / 2);
    assert_true(calibrate("absmax", statistics, &scheme).low == -peak);
    assert_near(calibrate("avg", statistics, &scheme).high, peaks / SAMPLES, 1e-4);
    assert_near(calibrate("percentile", statistics, &scheme).high,
                fabsf(values[count * 995 / 1000]), 0.02);
    scheme.bits = 4;
    assert_true(calibrate("ptf", statistics, &scheme).high == peak / 2);
}

static void searching_calibrators_cut_off_a_far_tail(void **)
{
    g_autoptr(qs_tensor) tensor = activations(3, true);
    struct qs_scheme scheme = {.bits = 4};

    ((float *)tensor->data)[11] = 60;
    g_autoptr(qs_statistics) statistics = statistics_of(tensor);
    assert_in_range(calibrate("kl", statistics, &scheme).high, 4, 20);
    assert_in_range(calibrate("emd", statistics, &scheme).high, 17, 30);
}

static void every_calibrator_survives_degenerate_tensors(void **)
{
    const float fillings[] = {0, 5, -5, 1e-42F, 3e38F, NAN};

    for (size_t i = 0; i < 2 * G_N_ELEMENTS(fillings); i++) {
        g_autoptr(qs_tensor) tensor = qs_tensor_new(QS_FLOAT, SHAPE(2, CHANNELS, 3), &test_error);
        g_autoptr(qs_statistics) statistics = nullptr;
        struct qs_scheme scheme = {
            .bits = i % 3 ? 8 : 16, .symmetric = i % 2, .percentile = 99.999};

        for (size_t j = 0; j < qs_tensor_count(tensor); j++)
            ((float *)tensor->data)[j] = fillings[i / 2];
        statistics = statistics_of(tensor);
        for (const struct qs_calibrator *calibrator = qs_calibrators; calibrator->name;
             calibrator++) {
            struct qs_grid grid = qs_grid_for(calibrator->range(statistics, &scheme), &scheme);

            assert_true(isnormal(grid.scale) && grid.scale > 0);
            assert_true(grid.zero_point >= grid.lowest && grid.zero_point <= grid.highest);
        }
    }
}

static void pixels_are_held_exactly(void **)
{
    g_autoptr(qs_tensor) tensor = activations(3, true);
    struct qs_scheme scheme = {.bits = 8};

    for (size_t i = 0; i < qs_tensor_count(tensor); i++)
        ((float *)tensor->data)[i] = fminf(floorf(20 * ((float *)tensor->data)[i]), 241);
    g_autoptr(qs_statistics) statistics = statistics_of(tensor);
    assert_true(true_error(tensor, calibrate("mse", statistics, &scheme), &scheme) == 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(histograms_merge_exactly_in_any_order),
        cmocka_unit_test(channels_are_the_same_in_either_layout),
        cmocka_unit_test(estimates_match_the_true_error),
        cmocka_unit_test(mse_is_as_good_as_trying_every_threshold),
        cmocka_unit_test(simple_calibrators_follow_their_definitions),
        cmocka_unit_test(searching_calibrators_cut_off_a_far_tail),
        cmocka_unit_test(every_calibrator_survives_degenerate_tensors),
        cmocka_unit_test(pixels_are_held_exactly),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
