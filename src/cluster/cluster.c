#include "cluster/collectives.h"

#include <stdlib.h>
#include <string.h>

#include "base/memory.h"
#include "config.h"

static int rank;
static int size = 1;

int qs_cluster_rank(void)
{
    return rank;
}

int qs_cluster_size(void)
{
    return size;
}

static struct qs_share share_of(size_t count, int whose)
{
    return (struct qs_share){count * (size_t)whose / (size_t)size,
                             count * (size_t)(whose + 1) / (size_t)size};
}

struct qs_share qs_cluster_share(size_t count)
{
    return share_of(count, rank);
}

/* Copies that cannot reach each other would each do all the work, and write the same files. */
static int check_launcher(const char *cause, struct qs_error *err)
{
    static const struct {
        const char *name;
        int first; /* its value for a single process */
    } counters[] = {
        {"OMPI_COMM_WORLD_SIZE", 1}, {"PMI_SIZE", 1}, {"MV2_COMM_WORLD_SIZE", 1},
        {"SLURM_STEP_NUM_TASKS", 1}, {"PMI_RANK", 0}, {"PMIX_RANK", 0},
    };

    for (size_t i = 0; size == 1 && i < G_N_ELEMENTS(counters); i++) {
        const char *value = getenv(counters[i].name);

        if (value && strtol(value, nullptr, 10) > counters[i].first)
            return qs_error_set(err,
                                "started as one of several processes (%s=%s), but %s; unset that "
                                "variable to run alone",
                                counters[i].name, value, cause);
        /* The first launcher that is named is the innermost. */
        if (value)
            break;
    }
    return 0;
}

#ifdef HAVE_MPI

#include <mpi.h>

constexpr size_t LONGEST_MESSAGE = (size_t)1 << 27; /* elements; MPI counts are int */

static bool started;
static bool unwinding; /* from a failure that every rank already knows of */

/* As Open MPI, MPICH and Slurm tell it. */
static bool was_launched(void)
{
    return getenv("OMPI_COMM_WORLD_SIZE") || getenv("PMI_SIZE") || getenv("PMIX_RANK");
}

int qs_cluster_start(struct qs_error *err)
{
    const char *cause = "this MPI library cannot reach the others: use its own mpirun";
    int provided = 0;

    if (!was_launched())
        return check_launcher(cause, err);
    MPI_Init_thread(nullptr, nullptr, MPI_THREAD_FUNNELED, &provided);
    started = true;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (provided < MPI_THREAD_FUNNELED)
        return qs_error_set(err, "this MPI library does not allow threads");
    return check_launcher(cause, err);
}

void qs_cluster_stop(void)
{
    if (started)
        MPI_Finalize();
    started = false;
}

/* `*all_leaving` is given only by a rank that has nothing more to do. */
static int vote_or_leave(int rc, bool *all_leaving, struct qs_error *err)
{
    enum {
        FIRST_FAILED,
        FIRST_LEAVING,
        FIRST_STAYING,
        COUNT
    };
    int ranks[COUNT] = {rc < 0 ? rank : size, all_leaving ? rank : size, all_leaving ? size : rank};

    MPI_Allreduce(MPI_IN_PLACE, ranks, COUNT, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    int failed = ranks[FIRST_FAILED];
    if (all_leaving)
        *all_leaving = ranks[FIRST_STAYING] == size;
    if (failed == size && (ranks[FIRST_LEAVING] == size || ranks[FIRST_STAYING] == size))
        return 0;
    unwinding = true;
    if (failed == size)
        return qs_error_set(err, "rank %d ended before the others", ranks[FIRST_LEAVING]);
    MPI_Bcast(err, sizeof *err, MPI_BYTE, failed, MPI_COMM_WORLD);
    return failed ? qs_error_prefix(err, "rank %d", failed) : -1;
}

static int vote(int rc, struct qs_error *err)
{
    return vote_or_leave(rc, nullptr, err);
}

int qs_cluster_leave(int rc, struct qs_error *err)
{
    bool all_leaving = size == 1;

    while (!all_leaving)
        rc = vote_or_leave(rc, &all_leaving, err);
    return rc;
}

int qs_cluster_agree(int rc, struct qs_error *err)
{
    if (size > 1)
        rc = unwinding ? -1 : vote(rc, err);
    unwinding = false;
    return rc;
}

static void broadcast(void *data, size_t bytes, int root)
{
    for (size_t done = 0; done < bytes; done += LONGEST_MESSAGE)
        MPI_Bcast((char *)data + done, (int)MIN(LONGEST_MESSAGE, bytes - done), MPI_BYTE, root,
                  MPI_COMM_WORLD);
}

/* MPI_Allreduce does not promise every rank the same rounding. */
static int reduce(void *values, size_t count, size_t item_size, MPI_Datatype type, MPI_Op op,
                  struct qs_error *err)
{
    if (size == 1)
        return 0;
    if (vote(0, err) < 0)
        return -1;
    for (size_t done = 0; done < count; done += LONGEST_MESSAGE) {
        char *part = (char *)values + done * item_size;

        MPI_Reduce(rank ? part : MPI_IN_PLACE, rank ? nullptr : part,
                   (int)MIN(LONGEST_MESSAGE, count - done), type, op, 0, MPI_COMM_WORLD);
    }
    broadcast(values, count * item_size, 0);
    return 0;
}

int qs_cluster_gather(void *items, size_t count, size_t item_size, struct qs_error *err)
{
    if (size > 1 && vote(0, err) < 0)
        return -1;
    for (int root = 0; size > 1 && root < size; root++) {
        struct qs_share share = share_of(count, root);

        broadcast((char *)items + share.first * item_size, (share.end - share.first) * item_size,
                  root);
    }
    return 0;
}

/* Up a binary tree to rank 0, each rank taking in the ones just above it. */
int qs_cluster_merge(void *block, size_t bytes, void (*merge)(void *into, const void *from),
                     struct qs_error *err)
{
    if (size == 1)
        return 0;
    g_autofree void *other = qs_alloc(bytes, 1, err);
    if (!other || vote(0, err) < 0)
        return -1;
    for (int gap = 1; gap < size && rank % gap == 0; gap *= 2) {
        if (rank % (2 * gap)) {
            MPI_Send(block, (int)bytes, MPI_BYTE, rank - gap, 0, MPI_COMM_WORLD);
        } else if (rank + gap < size) {
            MPI_Recv(other, (int)bytes, MPI_BYTE, rank + gap, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            merge(block, other);
        }
    }
    broadcast(block, bytes, 0);
    return 0;
}

#else

#define reduce(values, count, item_size, type, op, err)                                            \
    ((void)(values), (void)(count), (void)(err), 0)

int qs_cluster_start(struct qs_error *err)
{
    return check_launcher("this quantscope was built without MPI", err);
}

void qs_cluster_stop(void)
{
}

int qs_cluster_agree(int rc, struct qs_error *)
{
    return rc;
}

int qs_cluster_leave(int rc, struct qs_error *err)
{
    return qs_cluster_agree(rc, err);
}

int qs_cluster_gather(void *, size_t, size_t, struct qs_error *)
{
    return 0;
}

int qs_cluster_merge(void *, size_t, void (*)(void *into, const void *from), struct qs_error *)
{
    return 0;
}

#endif

int qs_cluster_sum(double *values, size_t count, struct qs_error *err)
{
    return reduce(values, count, sizeof *values, MPI_DOUBLE, MPI_SUM, err);
}

int qs_cluster_any(bool *flag, struct qs_error *err)
{
    double count = *flag;
    int rc = qs_cluster_sum(&count, 1, err);

    *flag = count > 0;
    return rc;
}

int qs_cluster_sum_floats(float *values, size_t count, struct qs_error *err)
{
    return reduce(values, count, sizeof *values, MPI_FLOAT, MPI_SUM, err);
}

int qs_cluster_max_floats(float *values, size_t count, struct qs_error *err)
{
    return reduce(values, count, sizeof *values, MPI_FLOAT, MPI_MAX, err);
}
