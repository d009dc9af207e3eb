/* What surrounds an experiment: the front end that drives it, and the other ranks of an MPI job. */
#include <stdarg.h>

#include "cluster/cluster.h"
#include "experiment/state.h"

static thread_local int section_depth;

void qs_host_say(const struct qs_host *host, enum qs_severity severity, const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    if (host->say)
        host->say(host->context, severity, text);
}

int qs_host_poll(const struct qs_host *host, struct qs_error *err)
{
    static const struct qs_progress no_news = {.layer = -1};

    return !host->report || host->report(host->context, &no_news) ? 0 : qs_error_cancel(err);
}

void qs_section_begin(void)
{
    section_depth++;
}

int qs_section_end(bool succeeded, struct qs_error *err)
{
    int rc = succeeded ? 0 : -1;

    return --section_depth ? rc : qs_cluster_agree(rc, err);
}

json_t *qs_section_result(json_t *result, struct qs_error *err)
{
    if (qs_section_end(result != nullptr, err) == 0)
        return result;
    json_decref(result);
    return nullptr;
}

int qs_host_rank(void)
{
    return qs_cluster_rank();
}

bool qs_writes_files(void)
{
    return qs_host_rank() == 0;
}
