#include <errno.h>
#include <locale.h>

#include "cli/cli.h"
#include "config.h"

static int perform(const struct qs_request *request, struct qs_error *err)
{
    int rc = 0;

    if (request->flags[QS_FLAG_HELP])
        qs_print_help(request->subcommand);
    else if (request->flags[QS_FLAG_VERSION])
        puts(PACKAGE_STRING);
    else
        rc = qs_outputs_check(request, NULL, err) < 0 ? -1 : request->subcommand->run(request, err);
    errno = EIO;
    if ((fflush(stdout) != 0 || ferror(stdout)) && rc == 0)
        return qs_error_set(err, "cannot write to standard output: %s", g_strerror(errno));
    return rc;
}

int main(int argc, char **argv)
{
    struct qs_error err = {0};
    struct qs_request request;
    int status = QS_EXIT_DONE;

    qs_tune_blas(argv);
    /* Only characters follow the locale: numbers in files and in Lua always have a point. */
    setlocale(LC_CTYPE, "");
    if (qs_request_parse(&request, argc, argv, &err) < 0)
        status = QS_EXIT_USAGE;
    request.host = qs_terminal_host(request.flags[QS_FLAG_QUIET] != NULL);

    if (status == QS_EXIT_USAGE) {
        qs_host_say(request.host, QS_FAILURE, "%s (see --help)", err.message);
    } else if (perform(&request, &err) < 0) {
        bool interrupted = qs_terminal_signal() != 0;

        qs_host_say(request.host, QS_FAILURE, "%s", interrupted ? "interrupted" : err.message);
        status = interrupted ? QS_EXIT_SIGNAL + qs_terminal_signal() : QS_EXIT_FAILED;
    }
    qs_terminal_clear_bar();
    json_decref(request.options);
    return status;
}
