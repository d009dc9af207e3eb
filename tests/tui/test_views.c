/* Each view as text, drawn from a frame that the test makes up. */
#include "support/support.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "tui/keys.h"
#include "tui/screen.h"

constexpr int ROWS = 30;

static const char results_text[] =
    "{'inputs': {'value': {'ok': false, 'verdict': 'These look like raw pixels.', 'inputs': [{"
    "   'name': 'image', 'evaluation': {'mean': 0.25}, 'calibration': {'samples': 64, 'min': 0,"
    "   'max': 255, 'mean': 117, 'channels': [{'mean': 101}, {'mean': 133}]}}]}},"
    " 'breakdown': {'value': {'samples': 500, 'held_out': true, 'modes': ["
    "   {'name': 'float', 'top1': 0.9}, {'name': 'weights', 'sqnr_db': 12},"
    "   {'name': 'activations', 'sqnr_db': 35},"
    "   {'name': 'both', 'sqnr_db': 11.9, 'top1': 0.8, 'top1_margin': 0.02}],"
    "   'worst': [{'sample': 417, 'sqnr_db': 2.5, 'float_class': 3, 'class': 8}]}},"
    " 'sensitivity': {'stale': true, 'value': {'sqnr_db': 19, 'layers': ["
    "   {'only_db': 40, 'except_db': 19.1, 'channel_db': [30, 7.5, 28]},"
    "   {'only_db': 20, 'except_db': 29.5}, {'only_db': 30, 'except_db': 19.4}]}},"
    " 'findings': {'value': [{'kind': 'outlier', 'layer': 2, 'alarm': true, 'text': 'One value "
    "sets the range.',"
    "   'fix': 'use the mse calibrator'}, {'layer': 99, 'text': 'Too few samples.'}]},"
    " 'train': {'value': {'steps': 40, 'start_db': 12, 'best_db': 15.5, 'curve': ["
    "   {'step': 0, 'cosine_error': 0.03}, {'step': 40, 'loss': 0.2, 'cosine_error': 0.014}]}},"
    " 'search': {'value': {'text': 'Out of reach.',"
    "   'met': false, 'bytes': 9000, 'sqnr_db': 24, 'front': ["
    "   {'bytes': 4000, 'sqnr_db': 5}, {'bytes': 9000, 'sqnr_db': 24}],"
    "   'uniform': [{'bits': 6, 'bytes': 8000, 'sqnr_db': 15}]}},"
    " 'compare': {'value': {'sqnr_db': [20, 22.5], 'bytes': [8000, 9000], 'layers': [{'index': 1,"
    "   'name': 'conv0', 'sqnr_db': [10, 16], 'codes_changed': 0.5,"
    "   'changes': {'weight_bits': [4, 5]}}]}}}";

struct fixture {
    struct qs_frame frame;
    struct qs_row rows[ROWS];
    char names[ROWS][16];
    struct qs_trace trace;
    struct qs_metrics metrics;
    struct qs_quantizer_view quantizer;
    struct qs_statistics *statistics;
    struct qs_weight_view *weights;
    json_t *results;
    struct qs_screen *screen;
};

static void make_quantizer(struct fixture *f)
{
    g_autoptr(qs_tensor) values = test_random(SHAPE(64, 8, 16), 1, 1);

    ((float *)values->data)[5 * 8 * 16 + 3 * 16] = 12;
    f->statistics = qs_statistics_new(8);
    qs_statistics_add(f->statistics, values, 1, nullptr, 64, 0);
    f->quantizer = (struct qs_quantizer_view){.statistics = f->statistics, .enabled = true};
    f->quantizer.scheme = (struct qs_scheme){.bits = 4, .percentile = 99.9};
    for (size_t i = 0; qs_calibrators[i].name; i++)
        f->quantizer.ranges[f->quantizer.range_count++] =
            qs_calibrators[i].range(f->statistics, &f->quantizer.scheme);
    f->quantizer.grid = qs_grid_for(f->quantizer.ranges[0], &f->quantizer.scheme);
}

static void make_fit(struct fixture *f)
{
    f->weights = g_new(struct qs_weight_view, 1);
    *f->weights = (struct qs_weight_view){true, -8, 7, -10, 10, .levels_used = 15};
    for (int i = 0; i < QS_WEIGHT_BINS; i++)
        f->weights->bins[i] = exp(-pow((i - 256) / 100.0, 2));
    f->trace =
        (struct qs_trace){{true, 0.003, 22, 14, 0}, {true, 0.026, 13, 5, 0}, 300, .count = 31};
    for (int i = 0; i < 31; i++) {
        f->trace.points[i] =
            (struct qs_trace_point){10 * i,        20 - 0.6F * i, 0.003F + 0.02F / (1 + i),
                                    1 - i / 30.0F, 0.23F,         {0.5F, [19] = 0.5F}};
    }
}

static int set_up(void **state)
{
    struct fixture *f = g_new0(struct fixture, 1);
    g_autofree char *json = g_strdelimit(g_strdup(results_text), "'", '"');

    make_quantizer(f);
    make_fit(f);
    for (size_t i = 0; i < ROWS; i++) {
        g_snprintf(f->names[i], sizeof f->names[i], "conv%zu", i);
        f->rows[i] = (struct qs_row){f->names[i],
                                     "Conv",
                                     true,
                                     100,
                                     1000,
                                     50 + i,
                                     qs_settings_default(),
                                     4,
                                     8,
                                     true,
                                     2.5F,
                                     {true, 0.0019, i == 17 ? 6.5 : 24.2, 17, 0},
                                     &f->trace};
    }
    f->results = json_loads(json, 0, nullptr);
    f->metrics = (struct qs_metrics){.output = {true, 0.003, 22.1, 20, 0},
                                     .worst_db = 22.1,
                                     .values = {[QS_AGREEMENT] = 0.965, [QS_TOP1] = NAN}};
    f->frame = (struct qs_frame){.model_name = "net",
                                 .target = "onnxruntime",
                                 .samples = 1024,
                                 .weight_bits = 4,
                                 .activation_bits = 8,
                                 .bytes = 142000,
                                 .float_bytes = 1079200,
                                 .calibrated = true,
                                 .ready = true,
                                 .metrics = &f->metrics,
                                 .progress.layer = -1,
                                 .rows = f->rows,
                                 .row_count = ROWS,
                                 .input = &f->quantizer,
                                 .output = &f->quantizer,
                                 .weights = f->weights,
                                 .results = f->results};
    f->screen = qs_screen_new(nullptr, nullptr, &f->frame, false);
    *state = f;
    return f->results ? 0 : -1;
}

static int tear_down(void **state)
{
    struct fixture *f = *state;

    f->screen->frame = nullptr;
    qs_screen_free(f->screen);
    json_decref(f->results);
    qs_statistics_free(f->statistics);
    g_free(f->weights);
    g_free(f);
    return 0;
}

static char *draw(struct fixture *f, const struct qs_view *view, int width, int height)
{
    qs_screen_show(f->screen, view);
    qs_screen_draw(f->screen, width, height);
    return qs_canvas_text(f->screen->canvas);
}

/* At 80x24, the view must match each regular expression of a list that ends with nullptr. */
static void expect(struct fixture *f, const struct qs_view *view, const char *const *patterns)
{
    g_autofree char *text = draw(f, view, 80, 24);

    for (; *patterns; patterns++) {
        if (!g_regex_match_simple(*patterns, text, G_REGEX_MULTILINE, 0)) {
            g_printerr("%s", text);
            fail_msg("the %s view lacks /%s/", view->name, *patterns);
        }
    }
}
#define EXPECT(f, view, ...) expect(f, &(view), (const char *const[]){__VA_ARGS__, nullptr})

static void layers_show_errors_histograms_and_the_fit(void **state)
{
    EXPECT(*state, qs_view_layers, "net · W4A8 · 1024 samples",
           "22.1 dB  agree 96.5%  142 kB \\(7.6×",
           "^▸  1  conv0 +4 +8  adaround +1.9e-03 +24.2 .* 17.0", "input of conv0", "│\\w+ 2.5",
           "15 of 16 levels", "nearest 2.6e-02", "final 3.0e-03", "iteration 300/300",
           "undecided 0%", "\\? help  q quit$");
}

static void a_running_fit_shows_in_its_row_and_the_status_line(void **state)
{
    struct fixture *f = *state;

    f->trace.count = 19;
    f->rows[0].fresh = f->rows[1].fresh = false;
    f->frame.activity = "quantize";
    f->frame.progress = (struct qs_progress){"fitting", 0.25, 0, .layer_fraction = 0.62};
    f->frame.seconds_left = 75;
    f->frame.fitting = &f->trace;
    EXPECT(f, qs_view_layers, "conv0 .*━━── 62%", "conv1 .*waiting", "iteration 180/300", "β 9.2",
           "fitting ━+─+  25% 1:15 left", "space pause  \\^C cancel");
    f->frame.paused = true;
    EXPECT(f, qs_view_layers, "^ paused", "space go on");
}

static void a_finished_fit_can_be_stepped_through(void **state)
{
    struct fixture *f = *state;

    f->screen->trace_point = 3;
    EXPECT(f, qs_view_fit, "iteration 30/300", "now 8.0e-03", "undecided 90%");
}

static void sorting_puts_the_worst_first(void **state)
{
    struct fixture *f = *state;

    f->screen->sort_key = 1;
    EXPECT(f, qs_view_layers, "▼SQNR.*\n  18  conv17 .* 6.5 .*\n▸  1  conv0");
}

static void range_estimates_a_moved_threshold_at_once(void **state)
{
    struct fixture *f = *state;
    struct qs_grid grid = qs_grid_for(qs_range_within(f->statistics, 1), &f->quantizer.scheme);
    struct qs_estimate estimate = qs_grid_estimate(&grid, f->statistics);
    g_autofree char *expected =
        g_strdup_printf("estimated +%.1f dB",
                        10 * log10(estimate.signal / (estimate.rounding + estimate.clipping)));

    EXPECT(f, qs_view_range, "minmax +12 ", "minmax┊", "12 in sample 5", "layer 24.2, output 22.1");
    f->screen->preview.threshold = 1;
    /* A third of normally distributed values lie beyond one deviation. */
    EXPECT(f, qs_view_range, expected, "fixed 1\\b", "clipped (2[6-9]|3[0-5])\\.\\d%",
           "measured +after");
}

static void each_analysis_has_its_view(void **state)
{
    EXPECT(*state, qs_view_input, "raw pixels", "image +all +calibration .* 255 +117",
           "evaluation +0.25", "1 +calibration +133");
    EXPECT(*state, qs_view_loss, "comes from the weights", "falls by 10.0 points", "80.0% +±2.0",
           "417 +2.5 +3 +8", "500 held-out");
    EXPECT(*state, qs_view_where, "conv1 .* 90% .* 20.0 +\\+10.5.*\n.*conv2 .*\n.*conv0",
           "before the last change");
    EXPECT(*state, qs_view_why, "▸alarm +One value", "note +Too few", "f use the mse");
    EXPECT(*state, qs_view_channels, "largest 12 in channel 3", "worst 7.5 dB in channel 1");
    EXPECT(*state, qs_view_search, "Out of reach", "4.0 kB +9.0 kB", "◆│", " 6 ");
    EXPECT(*state, qs_view_compare, "20.0 → 22.5 dB", "conv0 .*\\+6.0 +50.0% +weight_bits 4→5");
    EXPECT(*state, qs_view_train, "step 40/40", "from 12.0 dB, best 15.5 dB", "2.0e-01");
    EXPECT(*state, qs_view_settings, "weight_bits +8 +default");
}

static void a_snapshot_without_data_says_what_is_missing(void **state)
{
    struct fixture *f = *state;

    f->frame.samples = 0;
    f->frame.results = nullptr;
    EXPECT(f, qs_view_layers, "no data", "iteration 300/300");
    EXPECT(f, qs_view_loss, "needs samples");
}

static void help_lists_every_key(void **state)
{
    g_autofree char *text = draw(*state, &qs_view_help, 200, 400);

    for (size_t i = 0; qs_command_at(i); i++)
        assert_mentions(text, qs_command_at(i)->help);
    for (const struct qs_binding *binding = qs_general_keys; binding->act; binding++)
        assert_mentions(text, binding->help);
    for (size_t i = 0; qs_views[i]; i++) {
        for (const struct qs_binding *own = qs_views[i]->bindings; own && own->act; own++)
            assert_mentions(text, own->help);
    }
}

static void no_key_hides_another(G_GNUC_UNUSED void **state)
{
    for (int key = 1; key < 128; key++) {
        int meanings = (qs_binding_for(qs_general_keys, key) != nullptr) +
                       (qs_view_for(key) != nullptr) + (qs_command_for_key(key) != nullptr);

        if (meanings > 1)
            fail_msg("%s has %d meanings", qs_key_name(key, true).text, meanings);
    }
}

static void check_every_view(struct fixture *f, uint64_t seed)
{
    for (size_t i = 0; qs_views[i]; i++) {
        for (int round = 0; round < 40; round++) {
            int width = 1 + (int)(qs_random_next(&seed) % 200);
            int height = 1 + (int)(qs_random_next(&seed) % 60);

            f->screen->canvas->ascii = round % 2;
            g_autofree char *text = draw(f, qs_views[i], width, height);
            g_auto(GStrv) lines = g_strsplit(text, "\n", 0);

            assert_int_equal(g_strv_length(lines), height + 1);
            assert_true(round % 2 ? g_str_is_ascii(text) : g_utf8_validate(text, -1, nullptr));
            assert_null(strpbrk(text, "\033\r\a"));
            for (char **line = lines; *line; line++)
                assert_in_range(qs_text_width(*line), 0, width);
        }
    }
}

static void odd_names_and_figures_fit_any_window(void **state)
{
    struct fixture *f = *state;
    g_autofree char *long_name = g_strnfill(500, 'n');

    f->frame.model_name = f->rows[0].name = "卷积\033]0;title\a\r\n%n层e\u0301";
    f->rows[1].name = long_name;
    f->rows[2].accumulated = (struct qs_accuracy){true, NAN, -INFINITY, QS_MAX_DB, 0};
    f->trace.points[4].cosine_error = 0;
    f->trace.points[5].cosine_error = NAN;
    f->weights->high = f->weights->low;
    check_every_view(f, 1);
}

static void views_do_without_whatever_is_not_known(void **state)
{
    struct fixture *f = *state;

    f->frame.metrics = nullptr;
    f->frame.results = nullptr;
    f->frame.weights = nullptr;
    f->quantizer = (struct qs_quantizer_view){};
    f->rows[0] = (struct qs_row){"first", "MatMul", .settings = qs_settings_default()};
    check_every_view(f, 2);
    f->frame.row_count = 0;
    f->frame.selected = -1;
    f->frame.input = f->frame.output = nullptr;
    check_every_view(f, 3);
}

#define VIEW_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        VIEW_TEST(layers_show_errors_histograms_and_the_fit),
        VIEW_TEST(a_running_fit_shows_in_its_row_and_the_status_line),
        VIEW_TEST(a_finished_fit_can_be_stepped_through),
        VIEW_TEST(sorting_puts_the_worst_first),
        VIEW_TEST(range_estimates_a_moved_threshold_at_once),
        VIEW_TEST(each_analysis_has_its_view),
        VIEW_TEST(a_snapshot_without_data_says_what_is_missing),
        VIEW_TEST(help_lists_every_key),
        cmocka_unit_test(no_key_hides_another),
        VIEW_TEST(odd_names_and_figures_fit_any_window),
        VIEW_TEST(views_do_without_whatever_is_not_known),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
