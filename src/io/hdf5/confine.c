/* Limits on the child process that reads. */
#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/time.h>
#include <unistd.h>

#include "base/memory.h"
#include "io/hdf5/protocol.h"

constexpr int BASE_SECONDS = 5;
constexpr size_t BYTES_PER_SECOND = (size_t)8 << 20;
constexpr size_t BASE_MEMORY = (size_t)1 << 30;
constexpr int SOCKET = 3;

static size_t inherited_memory;

/* The address space in use; as good as unlimited where the system does not tell. */
static size_t address_space(void)
{
    char text[64] = "";
    int fd = open("/proc/self/statm", O_RDONLY);
    bool known = fd >= 0 && read(fd, text, sizeof text - 1) > 0;

    if (fd >= 0)
        close(fd);
    return known ? strtoull(text, nullptr, 10) * (size_t)getpagesize() : SIZE_MAX / 4;
}

int qs_h5_confine(int socket)
{
    sigset_t blocked;

    /* Ctrl-C reaches the whole process group, and is for the parent to act on. A fault still ends
     * the process while its signal is blocked, and does so without the parent's handlers. */
    sigfillset(&blocked);
    sigdelset(&blocked, SIGPROF);
    signal(SIGPROF, SIG_DFL);
    signal(SIGABRT, SIG_DFL);
    pthread_sigmask(SIG_SETMASK, &blocked, nullptr);
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});

    dup2(socket, SOCKET);
    int nowhere = open("/dev/null", O_RDWR);
    for (int fd = 0; fd < SOCKET && nowhere >= 0; fd++)
        dup2(nowhere, fd);
    closefrom(SOCKET + 1);
    inherited_memory = address_space();
    return SOCKET;
}

void qs_h5_allow(size_t bytes)
{
    /* Processor time, so that neither a slow disk nor a busy machine counts against the file. */
    struct itimerval timer = {.it_value.tv_sec = (time_t)(BASE_SECONDS + bytes / BYTES_PER_SECOND)};
    struct rlimit memory;

    setitimer(ITIMER_PROF, &timer, nullptr);
    getrlimit(RLIMIT_AS, &memory);
    memory.rlim_cur =
        inherited_memory + BASE_MEMORY + MIN(qs_size_multiply(bytes, 4), SIZE_MAX / 4);
    memory.rlim_cur = MIN(memory.rlim_cur, memory.rlim_max);
    setrlimit(RLIMIT_AS, &memory);
}
