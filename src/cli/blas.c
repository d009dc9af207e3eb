/* OpenBLAS and libgomp read the environment before main, so tuning them means starting again. */
#include <cblas.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

#define ADDED "QUANTSCOPE_ADDED" /* names the variables that were set for the second start */

/* The kernels that this processor can run, if OpenBLAS has not recognised it; else nullptr. */
static const char *better_kernels(void)
{
#ifdef __x86_64__
    if (getenv("OPENBLAS_CORETYPE") || strcmp(openblas_get_corename(), "Prescott") != 0)
        return nullptr;
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        return "SkylakeX";
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return "Haswell";
#endif
    return nullptr;
}

/* What the user has set stays. */
static void add_variable(GString *added, const char *name, const char *value)
{
    if (!value || getenv(name))
        return;
    setenv(name, value, 0);
    g_string_append_printf(added, "%s ", name);
}

/* Programs that a script starts should see the user's own environment. */
static void remove_added_variables(void)
{
    g_auto(GStrv) names = g_strsplit(getenv(ADDED), " ", -1);

    for (char **name = names; *name && **name; name++)
        unsetenv(*name);
    unsetenv(ADDED);
}

static void start_again(char **argv)
{
    g_autofree char *program = g_file_read_link("/proc/self/exe", nullptr);
    g_autoptr(GString) added = g_string_new(nullptr);

    add_variable(added, "OPENBLAS_CORETYPE", better_kernels());
    /* OpenMP owns the parallelism, so OpenBLAS's pool would only spin. */
    add_variable(added, "OPENBLAS_NUM_THREADS", "1");
    /* By default a waiting thread spins for milliseconds, which is ruinous on a busy machine. */
    add_variable(added, "GOMP_SPINCOUNT", getenv("OMP_WAIT_POLICY") ? nullptr : "2000");
    setenv(ADDED, added->str, 1);
    if (added->len && program)
        execv(program, argv);
}

void qs_tune_blas(char **argv)
{
    if (!getenv(ADDED))
        start_again(argv);
    remove_added_variables();
}
