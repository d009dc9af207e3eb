/* What the machine, the control group and the process's limits leave for this process. */
#pragma once

#include <stddef.h>

struct qs_quota {
    double bytes, cores; /* infinite where there is no limit */
};

/* The tightest limits of a process's control groups (version 1 or 2) and of their ancestors.
 * `membership` is the text of /proc/self/cgroup, and `root` is where they are mounted. */
struct qs_quota qs_cgroup_quota(const char *membership, const char *root);

/* Each is this process's share, if there are other MPI ranks on the machine. */
int qs_usable_cores(void);
/* What is left for data once so many threads have their stacks and buffers. */
size_t qs_usable_memory(int threads);

size_t qs_resident_bytes(void);
