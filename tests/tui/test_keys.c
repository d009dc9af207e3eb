/* Keys and clicks, given to a screen whose worker has the demo. */
#include "support/support.h"

#include <glib/gstdio.h>
#include <poll.h>

#include "base/random.h"
#include "tui/screen.h"

constexpr int PATIENCE_SECONDS = 120;

struct fixture {
    struct qs_experiment *experiment;
    struct qs_worker *worker;
    struct qs_console *console;
    struct qs_screen *screen;
    int width, height;
};

static void refresh(struct fixture *f)
{
    qs_screen_update(f->screen);
    qs_screen_draw(f->screen, f->width, f->height);
}

static void send(struct fixture *f, int key, int x, int y)
{
    qs_screen_handle(f->screen, (struct qs_event){.key = key, .x = x, .y = y});
    refresh(f);
}

static void type(struct fixture *f, const char *keys)
{
    for (; *keys; keys++)
        send(f, *keys, 0, 0);
}

static bool is_idle(const struct qs_screen *screen)
{
    bool waiting = screen->fit.ticket || screen->last_ticket || screen->preview.threshold > 0;

    for (size_t i = 0; qs_views[i]; i++)
        waiting = waiting || screen->states[i].analysis.ticket;
    return !waiting && !screen->frame->activity && screen->frame->selected == (int)screen->layer;
}

static void settle(struct fixture *f)
{
    struct pollfd frames = {qs_worker_descriptor(f->worker), POLLIN, 0};
    gint64 deadline = g_get_monotonic_time() + (gint64)PATIENCE_SECONDS * G_USEC_PER_SEC;

    for (refresh(f); !is_idle(f->screen); refresh(f)) {
        assert_true(g_get_monotonic_time() < deadline);
        poll(&frames, 1, 20);
    }
}

static void work(struct fixture *f, const char *keys)
{
    type(f, keys);
    settle(f);
}

#define assert_shows(f, part)                                                                      \
    do {                                                                                           \
        g_autofree char *shown = qs_canvas_text((f)->screen->canvas);                              \
        assert_mentions(shown, part);                                                              \
    } while (0)

static const struct qs_row *row(const struct fixture *f, size_t index)
{
    return &f->screen->frame->rows[index];
}

static int set_up(void **state)
{
    static const struct qs_host host = {.language = &qs_lua_language};
    struct fixture *f = g_new0(struct fixture, 1);
    g_autofree char *model = g_build_filename(g_getenv("QS_SOURCE"), "data/demo.h5", nullptr);
    g_autofree char *data =
        g_build_filename(g_getenv("QS_SOURCE"), "data/demo-samples.h5", nullptr);
    json_auto_t *given = json_pack("{si si si}", "weights", 4, "samples", 16, "threads", 1);
    json_auto_t *options = json_object();
    const char *name;
    json_t *value;

    json_object_foreach (given, name, value)
        assert_ok(qs_options_set(options, name, value, &test_error) == 0);
    f->experiment = qs_experiment_open(model, data, options, &host, &test_error);
    assert_ok(f->experiment);
    f->worker = qs_worker_start(f->experiment, &test_error);
    assert_ok(f->worker);
    f->console = qs_console_new(f->worker);
    f->screen = qs_screen_new(f->worker, f->console, qs_worker_frame(f->worker), false);
    f->width = 80;
    f->height = 24;
    refresh(f);
    *state = f;
    return 0;
}

static int tear_down(void **state)
{
    struct fixture *f = *state;

    qs_screen_free(f->screen);
    qs_worker_stop(f->worker, false);
    qs_experiment_free(f->experiment);
    qs_console_free(f->console);
    g_free(f);
    return 0;
}

static void marked_layers_are_edited_and_undone_together(void **state)
{
    struct fixture *f = *state;

    work(f, "/*.depthwise\r*+");
    assert_shows(f, "8 layers: weight_bits 4 → 5");
    for (size_t i = 0; i < f->screen->frame->row_count; i++)
        assert_int_equal(row(f, i)->weight_bits,
                         g_str_has_suffix(row(f, i)->name, "depthwise") ? 5 : 4);
    work(f, "u");
    assert_int_equal(row(f, 1)->weight_bits + row(f, 3)->weight_bits, 8);
    work(f, "U\033gs");
    assert_int_equal(row(f, 3)->weight_bits, 5);
    assert_int_equal(row(f, 0)->weight_bits, QS_FLOAT_BITS);
}

static void finding_moves_as_one_types_and_escape_goes_back(void **state)
{
    struct fixture *f = *state;

    type(f, "j/BLOCK3");
    assert_string_equal(row(f, f->screen->layer)->name, "block3.depthwise");
    type(f, "\033");
    assert_int_equal(f->screen->layer, 1);
    type(f, "/point\rN");
    assert_string_equal(row(f, f->screen->layer)->name, "block8.pointwise");
    type(f, "/absent\r");
    assert_shows(f, "No layer matches");
}

static void a_moved_threshold_becomes_one_edit_and_is_measured(void **state)
{
    struct fixture *f = *state;

    work(f, "r");
    work(f, "gjj6");
    float before = row(f, 2)->threshold;
    double sqnr = row(f, 2)->accumulated.sqnr_db;

    type(f, "hhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhhh");
    assert_shows(f, "measured    …");
    settle(f);
    assert_near(row(f, 2)->threshold, before / 8, before / 500);
    assert_false(f->screen->frame->metrics_stale);
    assert_true(row(f, 2)->accumulated.sqnr_db < sqnr - 1);
    work(f, "u");
    assert_true(row(f, 2)->threshold == before && row(f, 2)->accumulated.sqnr_db == sqnr);
}

static void settings_can_be_cycled_and_typed(void **state)
{
    struct fixture *f = *state;

    work(f, "\rl");
    assert_true(row(f, 0)->settings.value[QS_SKIP] != 0);
    work(f, "j\r1\r");
    assert_int_equal(f->screen->note.severity, QS_FAILURE);
    work(f, "\rfl\t\r");
    assert_true(row(f, 0)->settings.value[QS_WEIGHT_BITS] == QS_FLOAT_BITS);
}

static void the_prompt_completes_and_remembers(void **state)
{
    struct fixture *f = *state;

    work(f, ":more_b\t'block2.d\t')\r");
    assert_int_equal(row(f, 3)->weight_bits, 5);
    work(f, ":\020\r");
    assert_int_equal(row(f, 3)->weight_bits, 6);
}

static void nothing_is_lost_or_replaced_without_asking(void **state)
{
    struct fixture *f = *state;
    g_autofree char *kept = nullptr;

    work(f, "+q");
    assert_shows(f, "unsaved work");
    work(f, "wno-such-folder/work.h5\r");
    assert_false(f->screen->done);
    assert_shows(f, "no-such-folder");

    assert_true(g_file_set_contents("work.h5", "precious", -1, nullptr));
    work(f, "wwork.h5\r");
    assert_shows(f, "work.h5 exists");
    work(f, "n");
    assert_true(g_file_get_contents("work.h5", &kept, nullptr, nullptr));
    assert_string_equal(kept, "precious");
    work(f, "wwork.h5\ryq");
    assert_true(f->screen->done && !f->screen->frame->unsaved);
    assert_int_equal(g_unlink("work.h5"), 0);
}

static void a_cancelled_fit_stays_cancelled(void **state)
{
    struct fixture *f = *state;

    work(f, ":set('*', {iterations = 100000})\r");
    type(f, "r ");
    work(f, "\003");
    work(f, "+");
    assert_false(f->screen->frame->ready || f->screen->frame->paused);
    assert_shows(f, "r run");
}

static void a_storm_leaves_the_same_result_as_calm(void **state)
{
    /* Every key and click but those that write files, quit or change more than the plan. */
    static const char keys[] = "jkgGhlrrr  +-<>sacxduUmnNoOzZpL*=?v\t\033\0031234567890";
    struct fixture *f = *state;
    uint64_t seed = 1;

    work(f, "r");
    double calm = f->screen->frame->metrics->output.sqnr_db;

    for (int round = 0; round < 1500; round++) {
        uint64_t choice = qs_random_next(&seed);

        f->width = 1 + (int)(qs_random_next(&seed) % 160);
        f->height = 1 + (int)(qs_random_next(&seed) % 50);
        if (choice % 8 == 0)
            send(f, QS_KEY_PRESS + (int)(choice / 8 % 3), f->width / 2, 1 + (int)(choice / 32 % 6));
        else
            send(f, keys[choice / 8 % (sizeof keys - 1)], 0, 0);
        if (f->screen->prompt)
            type(f, "\033");
        g_usleep(500);
    }
    work(f, "\0031");
    work(f, "\033:reset()\rr");
    assert_true(f->screen->frame->metrics->output.sqnr_db == calm);
}

#define KEY_TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        KEY_TEST(marked_layers_are_edited_and_undone_together),
        KEY_TEST(finding_moves_as_one_types_and_escape_goes_back),
        KEY_TEST(a_moved_threshold_becomes_one_edit_and_is_measured),
        KEY_TEST(settings_can_be_cycled_and_typed),
        KEY_TEST(the_prompt_completes_and_remembers),
        KEY_TEST(nothing_is_lost_or_replaced_without_asking),
        KEY_TEST(a_cancelled_fit_stays_cancelled),
        KEY_TEST(a_storm_leaves_the_same_result_as_calm),
    };
    g_autofree char *scratch = g_dir_make_tmp("quantscope-XXXXXX", nullptr);

    if (!scratch || g_chdir(scratch) < 0)
        return 1;
    g_setenv("XDG_STATE_HOME", scratch, true);
    int failed = cmocka_run_group_tests(tests, nullptr, nullptr);

    g_rmdir("quantscope");
    g_rmdir(scratch);
    return failed;
}
