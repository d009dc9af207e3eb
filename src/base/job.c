#include "quantscope/job.h"

#include <cblas.h>
#include <omp.h>
#include <pthread.h>
#include <stdatomic.h>
#ifdef __SSE__
#include <xmmintrin.h>
#endif

#include "base/blas.h"
#include "base/resources.h"

struct qs_progress qs_progress_between(const struct qs_progress *from, const struct qs_progress *to,
                                       double share)
{
    struct qs_progress now = *from;

    now.fraction += share * (to->fraction - from->fraction);
    now.layer_fraction += share * (to->layer_fraction - from->layer_fraction);
    return now;
}

struct qs_job qs_job_with_threads(int threads)
{
    return (struct qs_job){.threads = threads, .memory = MAX(qs_usable_memory(threads) / 2, 1)};
}

struct qs_job qs_job_default(void)
{
    return qs_job_with_threads(qs_usable_cores());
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

    _mm_setcsr(mode | flush_results_and_inputs);
    int rc = tasks->work(tasks->context, thread, task, err);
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

struct run {
    const struct qs_job *job;
    const struct qs_tasks *tasks;
    struct qs_error *err;
    atomic_size_t next;
    atomic_bool failed;
    pthread_mutex_t lock; /* held while a task is finished */
    pthread_cond_t turn;
    size_t finished;
};

/* Waits asleep, not spinning as OpenMP's `ordered` does: on a busy machine the thread that is
 * waited for may need this core. */
static void finish_in_turn(struct run *run, int thread, size_t task, int rc, struct qs_error *own)
{
    pthread_mutex_lock(&run->lock);
    while (run->tasks->merge && run->finished != task)
        pthread_cond_wait(&run->turn, &run->lock);
    if (!run->failed && (rc < 0 || finish(run->job, run->tasks, thread, run->finished, own) < 0)) {
        *run->err = *own;
        run->failed = true;
    }
    run->finished++;
    pthread_cond_broadcast(&run->turn);
    pthread_mutex_unlock(&run->lock);
}

static void take_tasks(struct run *run, int thread)
{
    struct qs_error own;

    while (!run->failed) {
        size_t task = run->next++;

        if (task >= run->tasks->count)
            break;
        finish_in_turn(run, thread, task, work_without_subnormals(run->tasks, thread, task, &own),
                       &own);
    }
}

int qs_job_run(const struct qs_job *job, const struct qs_tasks *tasks, struct qs_error *err)
{
    int threads = (int)CLAMP(tasks->count, 1, (size_t)MIN(job->threads, qs_blas_most_threads()));
    struct run run = {job, tasks, err, .lock = PTHREAD_MUTEX_INITIALIZER,
                      .turn = PTHREAD_COND_INITIALIZER};

    if (qs_blas_reserve(threads, err) < 0)
        return -1;
    openblas_set_num_threads(1);
#pragma omp parallel num_threads(threads) if (threads > 1)
    take_tasks(&run, omp_get_thread_num());
    return run.failed ? -1 : 0;
}
