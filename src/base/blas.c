#include "base/blas.h"

#include <cblas.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

/* In none of OpenBLAS's headers, and so weak, for a build that hides them. A freed buffer stays
 * mapped for reuse. */
void *blas_memory_alloc(int position) __attribute__((weak));
void blas_memory_free(void *buffer) __attribute__((weak));

int qs_blas_most_threads(void)
{
    static int most;
    static gsize known;

    /* Once, because OpenBLAS writes its description into a static buffer. */
    if (g_once_init_enter(&known)) {
        const char *built_for = strstr(openblas_get_config(), "MAX_THREADS=");
        long threads = built_for ? strtol(strchr(built_for, '=') + 1, nullptr, 10) : 1;

        /* Its NUM_BUFFERS, less one for each thread of its own pool. */
        most = (int)MAX(2 * threads, 50) - (openblas_get_num_threads() - 1);
        g_once_init_leave(&known, 1);
    }
    return most;
}

static int map_buffers(int wanted, int mapped, struct qs_error *err)
{
    size_t bytes = (size_t)(wanted - mapped) * QS_BLAS_THREAD_BYTES;
    void *room = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    g_autofree void **buffers = g_new(void *, wanted);

    if (room == MAP_FAILED)
        return qs_error_set(err, "out of memory: each thread needs %zu MiB of address space",
                            QS_BLAS_THREAD_BYTES >> 20);
    munmap(room, bytes);
    for (int i = 0; i < wanted; i++)
        buffers[i] = blas_memory_alloc(0);
    for (int i = 0; i < wanted; i++)
        blas_memory_free(buffers[i]);
    return 0;
}

int qs_blas_reserve(int threads, struct qs_error *err)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static int mapped;
    int rc = 0;

    pthread_mutex_lock(&lock);
    if (blas_memory_alloc && threads > mapped && (rc = map_buffers(threads, mapped, err)) == 0)
        mapped = threads;
    pthread_mutex_unlock(&lock);
    return rc;
}
