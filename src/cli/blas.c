/* OpenBLAS reads its environment before main, so changing its mind means starting again. */
#include <cblas.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"

/* The kernels that this processor can run, if OpenBLAS has not recognised it; else NULL. */
static const char *better_kernels(void)
{
#ifdef __x86_64__
    if (getenv("OPENBLAS_CORETYPE") || strcmp(openblas_get_corename(), "Prescott") != 0)
        return NULL;
    if (__builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq"))
        return "SkylakeX";
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        return "Haswell";
#endif
    return NULL;
}

/* Stops the pool that the pthread build starts when it is loaded, whose threads spin for a while.
 * The other builds have no pool, and lack the function. */
extern int blas_thread_shutdown_(void) __attribute__((weak));

void qs_tune_blas(char **argv)
{
    const char *kernels = better_kernels();

    if (kernels) {
        setenv("OPENBLAS_CORETYPE", kernels, 1);
        execv("/proc/self/exe", argv);
    }
    openblas_set_num_threads(1);
    if (openblas_get_parallel() == OPENBLAS_THREAD && blas_thread_shutdown_)
        blas_thread_shutdown_();
}
