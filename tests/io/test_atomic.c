#include <signal.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include "io/atomic.h"
#include "io/files.h"
#include "quantscope/model.h"

static void assert_holds(const char *path, const char *expected)
{
    g_autofree char *text = nullptr;

    assert_true(g_file_get_contents(path, &text, nullptr, nullptr));
    assert_string_equal(text, expected);
}

static void follows_links_and_keeps_permissions(G_GNUC_UNUSED void **state)
{
    struct stat status;

    assert_int_equal(symlink("target", "link"), 0);
    assert_ok(qs_atomic_write("link", "old", 3, &test_error) == 0);
    assert_int_equal(chmod("target", 0640), 0);
    assert_ok(qs_atomic_write("link", "new", 3, &test_error) == 0);
    assert_holds("target", "new");
    assert_true(g_file_test("link", G_FILE_TEST_IS_SYMLINK));
    assert_int_equal(stat("target", &status), 0);
    assert_int_equal(status.st_mode & 0777, 0640);
    assert_int_equal(test_count_files(), 2);
}

static void refuses_what_cannot_be_a_file(G_GNUC_UNUSED void **state)
{
    assert_int_equal(qs_atomic_write(".", "", 0, &test_error), -1);
    assert_mentions(test_error.message, "a folder");
    assert_int_equal(qs_atomic_write("missing/file", "", 0, &test_error), -1);
    assert_mentions(test_error.message, "missing/file");
    assert_int_equal(test_count_files(), 0);
}

static void a_killed_writer_loses_nothing(G_GNUC_UNUSED void **state)
{
    assert_ok(qs_atomic_write("file", "old", 3, &test_error) == 0);
    pid_t child = fork();
    if (child == 0) {
        (void)qs_atomic_append(qs_atomic_begin("file", &test_error), "half", 4, &test_error);
        raise(SIGKILL);
    }
    waitpid(child, nullptr, 0);
    assert_holds("file", "old");

    /* The next save clears the litter, but leaves a living writer alone. */
    g_autoptr(qs_atomic) alive = qs_atomic_begin("other", &test_error);
    assert_ok(qs_atomic_append(alive, "slow", 4, &test_error) == 0);
    assert_ok(qs_atomic_write("file", "new", 3, &test_error) == 0);
    assert_ok(qs_atomic_commit(alive, &test_error) == 0);
    assert_holds("other", "slow");
    assert_int_equal(test_count_files(), 2);
}

static void kills_during_saves_leave_a_whole_model(G_GNUC_UNUSED void **state)
{
    g_autoptr(qs_graph) model = test_small_model();

    assert_ok(qs_model_write(model, "model.h5", &test_error) == 0);
    for (gulong kills = 0; kills < 200; kills++) {
        g_autoptr(qs_graph) reopened = nullptr;
        pid_t child = fork();

        assert_true(child >= 0);
        while (child == 0)
            if (qs_model_write(model, "model.h5", &test_error) < 0)
                _exit(1);
        g_usleep(kills * 40);
        kill(child, SIGKILL);
        waitpid(child, nullptr, 0);
        reopened = qs_model_read("model.h5", &test_error);
        assert_ok(reopened != nullptr);
    }
    assert_ok(qs_model_write(model, "model.h5", &test_error) == 0);
    assert_int_equal(test_count_files(), 1);
}

/* The library must also stay usable, so that the work can be saved elsewhere. */
static void a_full_disk_keeps_the_old_model(G_GNUC_UNUSED void **state)
{
    g_autoptr(qs_graph) model = test_small_model();
    struct rlimit usual;

    signal(SIGXFSZ, SIG_IGN);
    getrlimit(RLIMIT_FSIZE, &usual);
    assert_ok(qs_atomic_write("model.h5", "old", 3, &test_error) == 0);
    for (rlim_t room = 0; room < 5000; room += 400) {
        int result;

        setrlimit(RLIMIT_FSIZE, &(struct rlimit){room, usual.rlim_max});
        result = qs_model_write(model, "model.h5", &test_error);
        setrlimit(RLIMIT_FSIZE, &usual);
        assert_int_equal(result, -1);
        assert_mentions(test_error.message, "cannot write model.h5: File too large");
        assert_holds("model.h5", "old");
        assert_int_equal(test_count_files(), 1);
    }
    assert_ok(qs_model_write(model, "model.h5", &test_error) == 0);
    g_autoptr(qs_graph) reopened = qs_model_read("model.h5", &test_error);
    assert_ok(reopened != nullptr);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        test_in_folder(follows_links_and_keeps_permissions),
        test_in_folder(refuses_what_cannot_be_a_file),
        test_in_folder(a_killed_writer_loses_nothing),
        test_in_folder(kills_during_saves_leave_a_whole_model),
        test_in_folder(a_full_disk_keeps_the_old_model),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
