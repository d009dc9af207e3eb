#include <errno.h>
#include <locale.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/cli.h"
#include "cluster/cluster.h"
#include "config.h"

/* All ranks but the first keep silent. */
static int join_cluster(struct qs_error *err)
{
    if (qs_cluster_start(err) < 0)
        return -1;
    if (qs_cluster_rank() > 0 && !freopen("/dev/null", "w", stdout))
        return qs_error_set(err, "/dev/null: %s", g_strerror(errno));
    return 0;
}

static int run(const struct qs_request *request, struct qs_error *err)
{
    if (qs_cluster_size() > 1 && !(request->subcommand->traits & QS_TAKES_RANKS))
        return qs_error_set(err, "only quantize, train and run can be shared between MPI ranks");
    if (qs_outputs_check(request, nullptr, err) < 0)
        return -1;
    return request->subcommand->run(request, err);
}

static int perform(const struct qs_request *request, struct qs_error *err)
{
    int rc = 0;

    if (request->flags[QS_FLAG_HELP])
        qs_print_help(request->subcommand);
    else if (request->flags[QS_FLAG_VERSION])
        puts(PACKAGE_STRING);
    else
        rc = run(request, err);
    errno = EIO;
    if ((fflush(stdout) != 0 || ferror(stdout)) && rc == 0)
        return qs_error_set(err, "cannot write to standard output: %s", g_strerror(errno));
    return rc;
}

static int report_failure(const struct qs_host *host, const struct qs_error *err)
{
    int signal_number = qs_terminal_signal();

    qs_host_say(host, QS_FAILURE, "%s", signal_number ? "interrupted" : err->message);
    return signal_number ? QS_EXIT_SIGNAL + signal_number : QS_EXIT_FAILED;
}

int main(int argc, char **argv)
{
    struct qs_error err = {};
    struct qs_request request = {};
    int status = QS_EXIT_DONE;

    qs_tune_blas(argv);
    /* Only characters follow the locale: numbers in files and in Lua always have a point. */
    setlocale(LC_CTYPE, "");
    int rc = join_cluster(&err);
    bool misused = rc == 0 && qs_request_parse(&request, argc, argv, &err) < 0;
    request.host = qs_terminal_host(request.flags[QS_FLAG_QUIET] != nullptr);
    if (rc == 0)
        rc = misused ? -1 : perform(&request, &err);
    rc = qs_cluster_leave(rc, &err);

    if (misused) {
        qs_host_say(request.host, QS_FAILURE, "%s (see --help)", err.message);
        status = QS_EXIT_USAGE;
    } else if (rc < 0) {
        status = report_failure(request.host, &err);
    }
    qs_terminal_clear_bar();
    json_decref(request.options);
    json_decref(request.training);
    qs_cluster_stop();
    return status;
}
