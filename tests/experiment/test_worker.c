/* The worker on the demo, driven as the screen drives it. */
#include <glib/gstdio.h>
#include <poll.h>
#include <stdlib.h>

#include "experiment/values.h"
#include "lua/language.h"
#include "support/support.h"

constexpr int PATIENCE_SECONDS = 120;

static const struct qs_host host = {.language = &qs_lua_language};

static struct qs_experiment *open_demo(const char *policy)
{
    const char *source = getenv("QS_SOURCE") ? getenv("QS_SOURCE") : "..";
    g_autofree char *model = g_build_filename(source, "data", "demo.h5", nullptr);
    g_autofree char *data = g_build_filename(source, "data", "demo-samples.h5", nullptr);
    g_autoptr(json_t) options =
        json_pack("{si si ss*}", "samples", 32, "iterations", 20, "policy", policy);
    struct qs_experiment *experiment = qs_experiment_open(model, data, options, &host, &test_error);

    assert_ok(experiment != nullptr);
    return experiment;
}

static char *write_policy(int bits)
{
    char *path = g_build_filename(g_get_user_state_dir(), "policy.lua", nullptr);
    g_autofree char *text =
        g_strdup_printf("return function() return { weight_bits = %d } end", bits);

    assert_true(g_file_set_contents(path, text, -1, nullptr));
    return path;
}

/* The first frame, from now on, of which the condition holds. */
static const struct qs_frame *await(struct qs_worker *worker,
                                    bool (*holds)(const struct qs_frame *))
{
    for (;;) {
        const struct qs_frame *frame = qs_worker_frame(worker);
        struct pollfd news = {.fd = qs_worker_descriptor(worker), .events = POLLIN};

        if (holds(frame))
            return frame;
        qs_frame_free(frame);
        assert_int_equal(poll(&news, 1, PATIENCE_SECONDS * 1000), 1);
    }
}

static bool is_held(const struct qs_frame *frame)
{
    return frame->paused && frame->progress.stage;
}

static bool shows_skipped_third(const struct qs_frame *frame)
{
    return frame->selected == 2 && frame->rows[2].weight_bits == QS_FLOAT_BITS;
}

static bool is_done(const struct qs_frame *frame)
{
    return frame->ready && !frame->activity;
}

static bool has_three_bits(const struct qs_frame *frame)
{
    return frame->weight_bits == 3;
}

static void run(struct qs_experiment *experiment, const char *command, json_t *arguments)
{
    g_autoptr(json_t) result = qs_command_run(experiment, command, arguments, &test_error);

    assert_ok(result != nullptr);
}

static void assert_same_layers(struct qs_experiment *a, struct qs_experiment *b)
{
    g_autoptr(json_t) first = qs_command_run(a, "layers", nullptr, &test_error);
    g_autoptr(json_t) second = qs_command_run(b, "layers", nullptr, &test_error);

    assert_non_null(qs_text_at(json_array_get(first, 0), "codes_hash"));
    assert_true(json_equal(first, second));
}

static void an_edit_during_a_fit_gives_the_codes_of_a_plain_run(void **)
{
    g_autofree char *policy = write_policy(4);
    g_autoptr(qs_experiment) plain = open_demo(policy);
    g_autoptr(qs_experiment) driven = open_demo(policy);
    struct qs_worker *worker = qs_worker_start(driven, &test_error);

    qs_worker_pause(worker, true);
    qs_worker_submit(worker, "quantize", nullptr);
    qs_frame_free(await(worker, is_held));
    qs_worker_select(worker, 2);
    qs_worker_submit(worker, "skip", json_pack("{si}", "layers", 3));
    qs_frame_free(await(worker, shows_skipped_third));
    qs_worker_pause(worker, false);
    const struct qs_frame *frame = await(worker, is_done);
    assert_true(frame->unsaved && frame->can_undo && frame->metrics);
    assert_false(frame->weights->on_grid);
    assert_null(qs_worker_stop(worker, false));
    assert_string_equal(frame->rows[0].name, "stem");
    qs_frame_free(frame);

    run(plain, "skip", json_pack("{si}", "layers", 3));
    run(plain, "quantize", nullptr);
    assert_same_layers(plain, driven);
    g_unlink(policy);
}

static void a_saved_policy_reloads_and_unsaved_work_is_recovered(void **)
{
    g_autofree char *policy = write_policy(4);
    g_autoptr(qs_experiment) lost = open_demo(policy);
    g_autoptr(qs_experiment) next = open_demo(nullptr);
    struct qs_worker *worker = qs_worker_start(lost, &test_error);

    g_free(write_policy(3));
    qs_frame_free(await(worker, has_three_bits));
    qs_worker_submit(worker, "quantize", nullptr);
    qs_frame_free(await(worker, is_done));
    g_autofree char *kept = qs_worker_stop(worker, true);
    assert_non_null(kept);

    run(next, "recover", nullptr);
    assert_same_layers(lost, next);
    assert_null(qs_worker_stop(qs_worker_start(next, &test_error), false));
    assert_null(qs_command_run(next, "recover", nullptr, &test_error));
    g_unlink(policy);
}

static void names_and_keys_are_unique(void **)
{
    const struct qs_command *command;

    for (size_t i = 0; (command = qs_command_at(i)); i++) {
        assert_ptr_equal(qs_command_find(command->name, &test_error), command);
        assert_true(!command->key || qs_command_for_key(command->key) == command);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_edit_during_a_fit_gives_the_codes_of_a_plain_run),
        cmocka_unit_test(a_saved_policy_reloads_and_unsaved_work_is_recovered),
        cmocka_unit_test(names_and_keys_are_unique),
    };
    g_autofree char *folder = g_dir_make_tmp("quantscope-XXXXXX", nullptr);
    g_autofree char *inner = g_build_filename(folder, "quantscope", nullptr);

    g_setenv("XDG_STATE_HOME", folder, true);
    int failures = cmocka_run_group_tests(tests, nullptr, nullptr);
    g_rmdir(inner);
    g_rmdir(folder);
    return failures;
}
