/* Messages, the progress bar and signals. */
#include <signal.h>
#include <stdatomic.h>
#include <string.h>
#include <unistd.h>

#include "cli/cli.h"
#include "experiment/worker/pace.h"
#include "lua/language.h"

constexpr int BAR_WIDTH = 30;
constexpr double BAR_SECONDS = 0.1;
/* One press of Ctrl-C can arrive twice, as when a wrapper passes it on. */
constexpr int REPEAT_MICROSECONDS = 500000;

static atomic_int stop_signal;

static struct {
    bool quiet, has_bar, bar_shown;
    double next_bar;
    struct qs_pace pace;
} terminal;

void qs_terminal_clear_bar(void)
{
    if (terminal.bar_shown)
        fprintf(stderr, "\r%*s\r", BAR_WIDTH + 44, "");
    terminal.bar_shown = false;
}

static void draw_bar(const struct qs_progress *progress, double seconds_left)
{
    double fraction = CLAMP(progress->fraction, 0, 1);
    int seconds = (int)MIN(seconds_left + 0.5, 1e7);
    char bar[BAR_WIDTH + 1] = "";
    char left[24] = "";

    memset(bar, '.', BAR_WIDTH);
    memset(bar, '#', (size_t)(fraction * BAR_WIDTH));
    if (seconds_left >= 0)
        snprintf(left, sizeof left, "%d:%02d left", seconds / 60, seconds % 60);
    fprintf(stderr, "\r%-14s [%s] %3.0f%%  %-16s", progress->stage, bar, 100 * fraction, left);
    terminal.bar_shown = true;
}

static bool report(void *, const struct qs_progress *progress)
{
    if (terminal.has_bar && progress->stage) {
        double seconds_left = qs_pace_seconds_left(&terminal.pace, progress);

        if (progress->fraction >= 1) {
            qs_terminal_clear_bar();
        } else if (qs_now() >= terminal.next_bar) {
            draw_bar(progress, seconds_left);
            terminal.next_bar = qs_now() + BAR_SECONDS;
        }
    }
    return !stop_signal;
}

static void say(void *, enum qs_severity severity, const char *text)
{
    g_autofree char *safe = qs_printable(text);

    if ((terminal.quiet && severity == QS_NOTE) || qs_host_rank() > 0)
        return;
    qs_terminal_clear_bar();
    fprintf(stderr, "quantscope: %s%s\n", severity == QS_WARNING ? "warning: " : "", safe);
}

/* Files are replaced atomically, so ending at once harms none. */
static void on_signal(int number)
{
    static _Atomic int64_t first_time;
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    int64_t time = (int64_t)now.tv_sec * 1000000 + now.tv_nsec / 1000;
    if (!stop_signal) {
        first_time = time;
        stop_signal = number;
    } else if (number != SIGHUP && time - first_time > REPEAT_MICROSECONDS) {
        _exit(QS_EXIT_SIGNAL + number);
    }
}

int qs_terminal_signal(void)
{
    return stop_signal;
}

void qs_terminal_set_signal(int number)
{
    stop_signal = number;
}

const struct qs_host *qs_terminal_host(bool quiet)
{
    static const struct qs_host host = {&qs_lua_language, report, say, nullptr};
    static const int stoppers[] = {SIGINT, SIGTERM, SIGHUP};
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    struct sigaction inherited;

    terminal.quiet = quiet;
    terminal.has_bar = !quiet && qs_host_rank() == 0 && isatty(STDERR_FILENO);
    terminal.next_bar = qs_now() + BAR_SECONDS;
    for (size_t i = 0; i < G_N_ELEMENTS(stoppers); i++) {
        sigaction(stoppers[i], nullptr, &inherited);
        /* Under nohup, a hang-up stays ignored. */
        if (stoppers[i] != SIGHUP || inherited.sa_handler != SIG_IGN)
            sigaction(stoppers[i], &action, nullptr);
    }
    /* These become errors of the write that meets them. */
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    return &host;
}
