/* The limits that control groups and other ranks set, and more threads than OpenBLAS can serve. */
#include <glib/gstdio.h>
#include <math.h>
#include <omp.h>

#include "base/blas.h"
#include "base/resources.h"
#include "quantscope/job.h"
#include "support/network.h"

static void quotas_are_the_tightest_of_a_group_and_its_ancestors(void **)
{
    static const char *const folders[] = {"a", "a/b", "memory", "cpu,cpuacct", "cpu,cpuacct/job"};
    static const char *const files[][2] = {
        {"a/memory.max", "3000\n"},
        {"a/cpu.max", "max 100000\n"},
        {"a/b/memory.max", "max\n"},
        {"a/b/cpu.max", "150000 100000\n"},
        {"memory/memory.limit_in_bytes", "5000\n"},
        {"cpu,cpuacct/cpu.cfs_quota_us", "-1\n"},
        {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
        {"cpu,cpuacct/job/cpu.cfs_quota_us", "200000\n"},
        {"cpu,cpuacct/job/cpu.cfs_period_us", "50000\n"},
    };
    static const struct {
        const char *membership;
        struct qs_quota quota;
    } cases[] = {
        {"0::/a/b\n", {3000, 1.5}},
        {"0::/a\n", {3000, INFINITY}},
        {"4:memory:/path/on/the/host\n2:cpu,cpuacct:/job\n0::/\n", {5000, 4}},
        {"2:cpu,cpuacct:/\nnonsense", {INFINITY, INFINITY}},
    };
    g_autofree char *root = g_dir_make_tmp(nullptr, nullptr);

    assert_int_equal(g_chdir(root), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(folders); i++)
        assert_int_equal(g_mkdir(folders[i], 0700), 0);
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        assert_true(g_file_set_contents(files[i][0], files[i][1], -1, nullptr));
    for (size_t i = 0; i < G_N_ELEMENTS(cases); i++) {
        struct qs_quota quota = qs_cgroup_quota(cases[i].membership, root);

        assert_true(quota.bytes == cases[i].quota.bytes && quota.cores == cases[i].quota.cores);
    }
    for (size_t i = 0; i < G_N_ELEMENTS(files); i++)
        g_remove(files[i][0]);
    for (size_t i = G_N_ELEMENTS(folders); i-- > 0;)
        g_remove(folders[i]);
    g_remove(root);
}

static void ranks_on_one_machine_divide_it(void **)
{
    struct qs_job alone = qs_job_default();

    g_setenv("OMPI_COMM_WORLD_LOCAL_SIZE", "4", true);
    struct qs_job shared = qs_job_default();
    g_unsetenv("OMPI_COMM_WORLD_LOCAL_SIZE");
    assert_int_equal(shared.memory, alone.memory / 4);
    assert_true(shared.threads >= 1 && shared.threads <= alone.threads);
}

static int note_team(void *context, int, size_t task, struct qs_error *)
{
    if (task == 0)
        *(int *)context = omp_get_num_threads();
    return 0;
}

static void no_more_threads_run_than_openblas_has_buffers(void **)
{
    int team = 0;

    assert_ok(qs_job_run(&(struct qs_job){.threads = 1024},
                         &(struct qs_tasks){1024, note_team, .context = &team}, &test_error) == 0);
    assert_int_equal(team, MIN(qs_blas_most_threads(), 1024));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(quotas_are_the_tightest_of_a_group_and_its_ancestors),
        cmocka_unit_test(ranks_on_one_machine_divide_it),
        cmocka_unit_test(no_more_threads_run_than_openblas_has_buffers),
    };

    return cmocka_run_group_tests(tests, nullptr, nullptr);
}
