#include "tui/rescue.h"

#include <fcntl.h>
#include <glib.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static const int fatal_signals[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT, SIGTRAP, SIGQUIT};

static struct {
    atomic_int owner; /* the process that armed it, which a forked child is not; or 0 */
    struct termios modes;
    char sequence[512];
    int real_stderr; /* -1 unless standard error is being held back */
    struct sigaction previous[G_N_ELEMENTS(fatal_signals)];
} rescue;

static void hold_stderr(void)
{
    int held = isatty(STDERR_FILENO) ? memfd_create("stderr", MFD_CLOEXEC) : -1;

    rescue.real_stderr = held < 0 ? -1 : fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0);
    if (rescue.real_stderr >= 0)
        dup2(held, STDERR_FILENO);
    if (held >= 0)
        close(held);
}

/* From here to on_fatal_signal, only calls that are safe in a signal handler. */
static void release_stderr(void)
{
    char buffer[512];
    ssize_t length;

    if (rescue.real_stderr < 0)
        return;
    lseek(STDERR_FILENO, 0, SEEK_SET);
    while ((length = read(STDERR_FILENO, buffer, sizeof buffer)) > 0) {
        if (write(rescue.real_stderr, buffer, (size_t)length) < 0)
            break;
    }
    dup2(rescue.real_stderr, STDERR_FILENO);
    close(rescue.real_stderr);
}

static void restore_terminal(void)
{
    if (atomic_exchange(&rescue.owner, 0) != getpid())
        return;
    if (write(STDOUT_FILENO, rescue.sequence, strlen(rescue.sequence)) >= 0)
        tcsetattr(STDIN_FILENO, TCSANOW, &rescue.modes);
    release_stderr();
}

static void restore_handlers(void)
{
    for (size_t i = 0; i < G_N_ELEMENTS(fatal_signals); i++)
        sigaction(fatal_signals[i], &rescue.previous[i], nullptr);
}

static void on_fatal_signal(int number)
{
    restore_terminal();
    restore_handlers();
    (void)raise(number);
}

void qs_rescue_arm(const struct termios *modes, const char *sequence)
{
    static bool registered;
    struct sigaction action = {.sa_handler = on_fatal_signal, .sa_flags = SA_ONSTACK};

    rescue.modes = *modes;
    g_strlcpy(rescue.sequence, sequence, sizeof rescue.sequence);
    hold_stderr();
    atomic_store(&rescue.owner, getpid());
    for (size_t i = 0; i < G_N_ELEMENTS(fatal_signals); i++)
        sigaction(fatal_signals[i], &action, &rescue.previous[i]);
    if (!registered)
        registered = atexit(restore_terminal) == 0;
}

void qs_rescue_disarm(void)
{
    if (atomic_exchange(&rescue.owner, 0) != 0)
        release_stderr();
    restore_handlers();
}
