#include "base/resources.h"

#include <glib.h>
#include <math.h>
#include <omp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/blas.h"

/* Address space that is taken but hardly touched. A thread also has an arena of malloc's. */
constexpr double LIBRARY_SPACE = 192 << 20;
constexpr double THREAD_SPACE = QS_BLAS_THREAD_BYTES + (64 << 20);

/* The number in one field of a file. Infinite for "max", -1 and a file that is not there. */
static double read_limit(const char *folder, const char *name, unsigned field)
{
    g_autofree char *path = g_build_filename(folder, name, nullptr);
    g_autofree char *text = nullptr;

    if (!g_file_get_contents(path, &text, nullptr, nullptr))
        return INFINITY;
    g_auto(GStrv) fields = g_strsplit(text, " ", -1);
    double number = field < g_strv_length(fields) ? g_ascii_strtod(fields[field], nullptr) : 0;
    return number > 0 ? number : INFINITY;
}

/* fmin passes over the NaN of a quota and a period that are both missing. */
static void tighten(struct qs_quota *quota, const char *group)
{
    static const char *const memory[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};

    for (size_t i = 0; i < G_N_ELEMENTS(memory); i++)
        quota->bytes = fmin(quota->bytes, read_limit(group, memory[i], 0));
    quota->cores =
        fmin(quota->cores, read_limit(group, "cpu.max", 0) / read_limit(group, "cpu.max", 1));
    quota->cores = fmin(quota->cores, read_limit(group, "cpu.cfs_quota_us", 0) /
                                          read_limit(group, "cpu.cfs_period_us", 0));
}

struct qs_quota qs_cgroup_quota(const char *membership, const char *root)
{
    struct qs_quota quota = {INFINITY, INFINITY};
    g_auto(GStrv) lines = g_strsplit(membership, "\n", -1);

    for (char **line = lines; *line; line++) {
        g_auto(GStrv) fields = g_strsplit(*line, ":", 3); /* number, controllers, path */

        if (g_strv_length(fields) < 3)
            continue;
        /* In a container the path may be the host's, and the group itself be at the root. */
        for (char *end = strchr(fields[2], '\0'); end; end = strrchr(fields[2], '/')) {
            *end = '\0';
            g_autofree char *group = g_build_filename(root, fields[1], fields[2], nullptr);
            tighten(&quota, group);
        }
    }
    return quota;
}

static struct qs_quota own_quota(void)
{
    g_autofree char *membership = nullptr;

    g_file_get_contents("/proc/self/cgroup", &membership, nullptr, nullptr);
    return qs_cgroup_quota(membership ? membership : "", "/sys/fs/cgroup");
}

/* As Open MPI, MPICH and Slurm tell it. */
static double ranks_here(void)
{
    static const char *const names[] = {"OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                                        "SLURM_STEP_TASKS_PER_NODE"};

    for (size_t i = 0; i < G_N_ELEMENTS(names); i++) {
        const char *count = getenv(names[i]);

        if (count)
            return fmax(g_ascii_strtod(count, nullptr), 1);
    }
    return 1;
}

static double address_space(void)
{
    struct rlimit all = {RLIM_INFINITY, RLIM_INFINITY};
    struct rlimit data = all;

    getrlimit(RLIMIT_AS, &all);
    getrlimit(RLIMIT_DATA, &data);
    return (double)MIN(all.rlim_cur, data.rlim_cur) - LIBRARY_SPACE;
}

int qs_usable_cores(void)
{
    if (getenv("OMP_NUM_THREADS"))
        return omp_get_max_threads();
    double cores = fmin((double)sysconf(_SC_NPROCESSORS_ONLN), ceil(own_quota().cores));
    cores = fmin(cores / ranks_here(), address_space() / 2 / THREAD_SPACE);
    return (int)fmax(fmin(cores, omp_get_max_threads()), 1);
}

size_t qs_usable_memory(int threads)
{
    double physical = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    double share = fmin(physical, own_quota().bytes) / ranks_here();

    return (size_t)fmax(fmin(share, address_space() - threads * THREAD_SPACE), 0);
}

size_t qs_resident_bytes(void)
{
    double pages = read_limit("/proc/self", "statm", 1);

    return isinf(pages) ? 0 : (size_t)pages * (size_t)sysconf(_SC_PAGESIZE);
}
