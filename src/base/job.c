#include "quantscope/job.h"

#include <cblas.h>
#include <omp.h>
#include <stdatomic.h>
#include <unistd.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

struct qs_progress qs_progress_between(const struct qs_progress *from, const struct qs_progress *to,
                                       double share)
{
    struct qs_progress now = *from;

    now.fraction += share * (to->fraction - from->fraction);
    now.layer_fraction += share * (to->layer_fraction - from->layer_fraction);
    return now;
}

struct qs_job qs_job_default(void)
{
    return (struct qs_job){
        .threads = omp_get_max_threads(),
        .memory = (size_t)sysconf(_SC_PHYS_PAGES) / 2 * (size_t)sysconf(_SC_PAGESIZE),
    };
}

int qs_job_report(const struct qs_job *job, const struct qs_progress *progress,
                  struct qs_error *err)
{
    if (job->report && !job->report(job->context, progress))
        return qs_error_cancel(err);
    return 0;
}

/* Subnormal weights are common in trained models, and slow some processors a hundredfold. */
static int work_without_subnormals(const struct qs_tasks *tasks, int thread, size_t task,
                                   struct qs_error *err)
{
#ifdef __SSE__
    const unsigned flush_results_and_inputs = 0x8040;
    unsigned mode = _mm_getcsr();
    int rc;

    _mm_setcsr(mode | flush_results_and_inputs);
    rc = tasks->work(tasks->context, thread, task, err);
    _mm_setcsr(mode);
    return rc;
#else
    return tasks->work(tasks->context, thread, task, err);
#endif
}

static int finish(const struct qs_job *job, const struct qs_tasks *tasks, int thread, size_t task,
                  struct qs_error *err)
{
    struct qs_progress now =
        qs_progress_between(&tasks->from, &tasks->to, (double)(task + 1) / (double)tasks->count);

    if (tasks->merge && tasks->merge(tasks->context, thread, task, err) < 0)
        return -1;
    return now.stage ? qs_job_report(job, &now, err) : 0;
}

int qs_job_run(const struct qs_job *job, const struct qs_tasks *tasks, struct qs_error *err)
{
    int threads = (int)MAX(MIN((size_t)job->threads, tasks->count), 1);
    atomic_bool failed = false;

    openblas_set_num_threads(1);
#pragma omp parallel for ordered schedule(dynamic) num_threads(threads) if (threads > 1)
    for (size_t task = 0; task < tasks->count; task++) {
        int thread = omp_get_thread_num();
        struct qs_error own;
        int rc = failed ? 0 : work_without_subnormals(tasks, thread, task, &own);

#pragma omp ordered
        if (!failed && (rc < 0 || finish(job, tasks, thread, task, &own) < 0)) {
            *err = own;
            failed = true;
        }
    }
    return failed ? -1 : 0;
}
