#include "base/blas.h"

#include <pthread.h>
#include <sys/mman.h>

constexpr size_t BYTES_PER_THREAD = (size_t)144 << 20; /* the buffer of 128 MiB, and a stack */
constexpr int MOST_BUFFERS = 64;                       /* OpenBLAS's table of them is limited */

/* In none of OpenBLAS's headers, and so weak, for a build that hides them. A freed buffer stays
 * mapped for reuse. */
void *blas_memory_alloc(int position) __attribute__((weak));
void blas_memory_free(void *buffer) __attribute__((weak));

static int map_buffers(int wanted, int mapped, struct qs_error *err)
{
    size_t bytes = (size_t)(wanted - mapped) * BYTES_PER_THREAD;
    void *room = mmap(nullptr, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *buffers[MOST_BUFFERS];

    if (room == MAP_FAILED)
        return qs_error_set(err, "out of memory: each thread needs %zu MiB of address space",
                            BYTES_PER_THREAD >> 20);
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
    int wanted = MIN(threads, MOST_BUFFERS);
    int rc = 0;

    pthread_mutex_lock(&lock);
    if (blas_memory_alloc && wanted > mapped && (rc = map_buffers(wanted, mapped, err)) == 0)
        mapped = wanted;
    pthread_mutex_unlock(&lock);
    return rc;
}
