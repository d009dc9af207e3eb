#include <errno.h>
#include <pthread.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/stat.h>
#include <unistd.h>

#include "experiment/report/describe.h"
#include "experiment/state.h"
#include "experiment/worker/frame.h"
#include "experiment/worker/pace.h"

constexpr double FRAME_SECONDS = 1.0 / 30;
constexpr double WATCH_SECONDS = 0.2;
/* Unsaved work is copied after a wait that keeps the copying to a small share of the time. */
constexpr double KEEP_SECONDS = 0.5;
constexpr int KEEP_WAIT_IDLE = 5;
constexpr int KEEP_WAIT_BUSY = 50;
constexpr double KEEP_BYTES_PER_SECOND = 2e8;

struct task {
    struct task *next;
    uint64_t ticket;
    const char *activity;
    unsigned flags; /* of its command */
    qs_task *run;
    void *data;
    GDestroyNotify release;
};

struct invocation {
    char *command;
    json_t *arguments;
};

struct qs_worker {
    struct qs_experiment *experiment;
    struct qs_host own_host; /* the experiment's, to be given back */
    pthread_t thread;
    int descriptor;

    pthread_mutex_t lock; /* guards this group */
    pthread_cond_t wake;
    struct task *queue, *running;
    uint64_t last_ticket;
    bool paused, cancelled, stopping;
    bool wants_frame; /* the screen has changed something */
    int selected;
    const struct qs_frame *frame;

    /* The rest belongs to whichever thread is doing the work. */
    struct qs_framer *framer;
    struct qs_frame_status status;
    struct qs_pace pace;
    bool preempted;
    double next_frame, next_watch;
    double keep_cost, unkept_since; /* the latter is 0 while there is nothing to copy */
    bool keep_failed;
    struct stat policy_file; /* at the last look; an editor may still have been writing */
};

static void free_task(struct task *task)
{
    if (task->release)
        task->release(task->data);
    g_free(task);
}

static void append(struct task **queue, struct task *task)
{
    while (*queue)
        queue = &(*queue)->next;
    task->next = nullptr;
    *queue = task;
}

/* The functions down to `publish` need the lock. */

static bool is_search(const struct task *task)
{
    return task && g_str_equal(task->activity, "search");
}

/* A search ends by changing the plan, so whatever may use the plan, as an export does, waits. */
static struct task **first_urgent(struct qs_worker *worker)
{
    struct task **place = &worker->queue;
    bool behind_search = is_search(worker->running);

    for (; *place; place = &(*place)->next) {
        unsigned flags = (*place)->flags;

        if (behind_search ? flags & (QS_COMMAND_EDITS | QS_COMMAND_SAVES)
                          : !(flags & QS_COMMAND_RESUMES))
            break;
        behind_search |= is_search(*place);
    }
    return place;
}

static void take_next(struct qs_worker *worker)
{
    struct task **place = *first_urgent(worker) ? first_urgent(worker) : &worker->queue;

    worker->running = *place;
    worker->cancelled = false;
    if (*place)
        *place = (*place)->next;
}

static void wait_a_while(struct qs_worker *worker)
{
    struct timespec until;
    const long second = 1000000000;

    clock_gettime(CLOCK_MONOTONIC, &until);
    until.tv_nsec += (long)(WATCH_SECONDS * (double)second);
    until.tv_sec += until.tv_nsec / second;
    until.tv_nsec %= second;
    pthread_cond_timedwait(&worker->wake, &worker->lock, &until);
}

/* `finished` says that the running task is over, and only waits to be shown so. */
static void publish(struct qs_worker *worker, bool finished)
{
    pthread_mutex_lock(&worker->lock);
    const struct task *current = worker->running && !finished ? worker->running : worker->queue;
    worker->status.activity = current ? current->activity : nullptr;
    worker->status.paused = worker->paused;
    worker->status.selected = worker->selected;
    worker->wants_frame = false;
    pthread_mutex_unlock(&worker->lock);

    const struct qs_frame *frame = qs_framer_make(worker->framer, &worker->status);

    pthread_mutex_lock(&worker->lock);
    const struct qs_frame *old = worker->frame;
    worker->frame = frame;
    if (finished)
        worker->running = nullptr;
    eventfd_write(worker->descriptor, 1);
    pthread_mutex_unlock(&worker->lock);
    qs_frame_free(old);
    worker->next_frame = qs_now() + FRAME_SECONDS;
}

/* Reloads once a change has stood for one look. The path that a snapshot names is not watched
 * until the user has loaded it, since opening a snapshot must not lead to running Lua. */
static void watch_policy(struct qs_worker *worker)
{
    const char *path = qs_policy_path(worker->experiment);
    struct stat now;

    if (!path || !worker->experiment->policies.loaded || stat(path, &now) < 0)
        return;
    if (!qs_same_file(&now, &worker->experiment->policies.file) &&
        qs_same_file(&now, &worker->policy_file)) {
        worker->experiment->policies.file = now;
        if (qs_is_trained(worker->experiment->quantized)) {
            worker->status.reloads_held++;
            publish(worker, false);
        } else {
            qs_worker_submit(worker, "reload", nullptr);
        }
    }
    worker->policy_file = now;
}

static void keep_unsaved_work(struct qs_worker *worker, bool busy)
{
    struct qs_experiment *experiment = worker->experiment;
    double wait = MAX(KEEP_SECONDS, worker->keep_cost * (busy ? KEEP_WAIT_BUSY : KEEP_WAIT_IDLE));
    double start = qs_now();

    if (experiment->files.changes == experiment->files.saved_changes ||
        experiment->files.changes == experiment->files.kept_changes || worker->keep_failed) {
        worker->unkept_since = 0;
        return;
    }
    if (worker->unkept_since == 0)
        worker->unkept_since = start;
    if (start < worker->unkept_since + wait)
        return;
    worker->keep_failed = !qs_experiment_keep(experiment);
    worker->keep_cost = qs_now() - start;
    worker->unkept_since = 0;
    if (worker->keep_failed)
        publish(worker, false);
}

static void run_periodic_checks(struct qs_worker *worker, bool busy)
{
    if (qs_now() < worker->next_watch)
        return;
    worker->next_watch = qs_now() + WATCH_SECONDS;
    watch_policy(worker);
    /* Other long work may have the quantized model in a state that is not the user's. */
    if (!busy || g_strcmp0(worker->status.activity, "quantize") == 0)
        keep_unsaved_work(worker, busy);
}

/* Needs the lock. */
static bool must_stop(struct qs_worker *worker)
{
    if ((worker->running->flags & QS_COMMAND_RESUMES) && *first_urgent(worker))
        worker->preempted = true;
    return worker->cancelled || worker->stopping || worker->preempted;
}

static void record_progress(struct qs_worker *worker, const struct qs_progress *progress)
{
    int last_layer = worker->status.progress.layer;

    /* A finished layer is unsaved work even if the fit never ends. */
    if (last_layer >= 0 && progress->layer != last_layer &&
        g_strcmp0(worker->status.activity, "quantize") == 0)
        worker->experiment->files.changes++;
    worker->status.progress = *progress;
    worker->status.seconds_left = qs_pace_seconds_left(&worker->pace, progress);
}

static bool report(void *context, const struct qs_progress *progress)
{
    struct qs_worker *worker = context;
    bool stop;
    bool paused;

    if (progress->stage)
        record_progress(worker, progress);
    do {
        pthread_mutex_lock(&worker->lock);
        if (worker->paused && worker->status.paused && !worker->wants_frame && !must_stop(worker))
            wait_a_while(worker);
        stop = must_stop(worker);
        paused = worker->paused;
        bool wanted = worker->wants_frame || paused != worker->status.paused;
        pthread_mutex_unlock(&worker->lock);
        if (stop)
            break;
        if (wanted || (!paused && qs_now() >= worker->next_frame))
            publish(worker, false);
        if (paused)
            worker->pace = (struct qs_pace){};
        run_periodic_checks(worker, true);
    } while (paused);
    worker->status.progress.fit = nullptr; /* it lasts only as long as the report */
    return !stop;
}

static void say(void *context, enum qs_severity severity, const char *text)
{
    struct qs_worker *worker = context;

    qs_framer_say(worker->framer, severity, text);
}

static void clear_status(struct qs_worker *worker)
{
    g_autofree char *recoverable = qs_recovery_find(worker->experiment);

    worker->status.recoverable = recoverable != nullptr;
    worker->status.progress = (struct qs_progress){.layer = -1};
    worker->status.seconds_left = -1;
    worker->pace = (struct qs_pace){};
    qs_framer_refresh(worker->framer);
}

static void perform(struct qs_worker *worker, struct task *task)
{
    struct qs_error err = {};

    worker->preempted = false;
    worker->status.activity = task->activity;
    if (!(task->flags & QS_COMMAND_EDITS) && qs_now() >= worker->next_frame)
        publish(worker, false);
    int rc = task->run(worker->experiment, task->data, &err);

    pthread_mutex_lock(&worker->lock);
    bool resumes = rc < 0 && err.cancelled && worker->preempted && !worker->cancelled;
    if (resumes) {
        task->next = worker->queue;
        worker->queue = task;
        worker->running = nullptr;
    }
    pthread_mutex_unlock(&worker->lock);
    clear_status(worker);
    if (resumes)
        return;
    if (rc < 0)
        say(worker, err.cancelled ? QS_NOTE : QS_FAILURE,
            err.cancelled ? "cancelled; finished layers are kept" : err.message);
    publish(worker, true);
    free_task(task);
}

static void *work(void *context)
{
    struct qs_worker *worker = context;

    for (;;) {
        pthread_mutex_lock(&worker->lock);
        if (!worker->queue && !worker->wants_frame && !worker->stopping)
            wait_a_while(worker);
        take_next(worker);
        struct task *task = worker->running;
        bool stopping = worker->stopping;
        bool wanted = worker->wants_frame;
        pthread_mutex_unlock(&worker->lock);

        if (task)
            perform(worker, task);
        else if (stopping)
            return nullptr;
        else if (wanted)
            publish(worker, false);
        else
            run_periodic_checks(worker, false);
    }
}

static void free_worker(struct qs_worker *worker)
{
    worker->experiment->host = worker->own_host;
    qs_frame_free(worker->frame);
    qs_framer_free(worker->framer);
    pthread_cond_destroy(&worker->wake);
    pthread_mutex_destroy(&worker->lock);
    close(worker->descriptor);
    g_free(worker);
}

/* Signals other than a thread's own faults are for the screen's thread, which they wake. */
static int start_thread(struct qs_worker *worker)
{
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP};
    sigset_t all;
    sigset_t before;

    sigfillset(&all);
    for (size_t i = 0; i < G_N_ELEMENTS(faults); i++)
        sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int problem = pthread_create(&worker->thread, nullptr, work, worker);
    pthread_sigmask(SIG_SETMASK, &before, nullptr);
    return problem;
}

struct qs_worker *qs_worker_start(struct qs_experiment *experiment, struct qs_error *err)
{
    struct qs_worker *worker = g_new0(struct qs_worker, 1);
    pthread_condattr_t attributes;

    worker->experiment = experiment;
    worker->own_host = experiment->host;
    experiment->host = (struct qs_host){experiment->host.language, report, say, worker};
    pthread_mutex_init(&worker->lock, nullptr);
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(&worker->wake, &attributes);
    pthread_condattr_destroy(&attributes);
    worker->framer = qs_framer_new(experiment);
    worker->keep_cost =
        (double)qs_totals_of(experiment->quantized).float_bytes / KEEP_BYTES_PER_SECOND;
    worker->descriptor = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    int problem = worker->descriptor < 0 ? errno : 0;
    if (!problem) {
        clear_status(worker);
        publish(worker, false);
        problem = start_thread(worker);
    }
    if (!problem)
        return worker;
    qs_error_set(err, "cannot start the worker: %s", g_strerror(problem));
    free_worker(worker);
    return nullptr;
}

/* Needs the lock. Drops the queued tasks that have none of these flags. */
static void thin_queue(struct qs_worker *worker, unsigned kept_flags)
{
    for (struct task **place = &worker->queue; *place;) {
        struct task *task = *place;

        if ((task->flags & kept_flags) && !(task->flags & QS_COMMAND_ANALYSES)) {
            place = &task->next;
        } else {
            *place = task->next;
            free_task(task);
        }
    }
}

char *qs_worker_stop(struct qs_worker *worker, bool keep_unsaved)
{
    struct qs_experiment *experiment = worker->experiment;

    pthread_mutex_lock(&worker->lock);
    thin_queue(worker, QS_COMMAND_EDITS | QS_COMMAND_SAVES);
    worker->stopping = true;
    pthread_cond_broadcast(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
    pthread_join(worker->thread, nullptr);
    free_worker(worker);
    if (keep_unsaved)
        return g_strdup(qs_experiment_keep(experiment));
    qs_recovery_drop(experiment);
    return nullptr;
}

const struct qs_frame *qs_worker_frame(struct qs_worker *worker)
{
    eventfd_t count;

    pthread_mutex_lock(&worker->lock);
    eventfd_read(worker->descriptor, &count);
    const struct qs_frame *frame = qs_frame_share(worker->frame);
    pthread_mutex_unlock(&worker->lock);
    return frame;
}

int qs_worker_descriptor(const struct qs_worker *worker)
{
    return worker->descriptor;
}

/* Asking again for work that is still waiting adds nothing. */
static uint64_t enqueue(struct qs_worker *worker, const struct task *wanted, bool repeatable)
{
    struct task *task = g_memdup2(wanted, sizeof *wanted);

    pthread_mutex_lock(&worker->lock);
    const struct task *same = repeatable ? worker->queue : nullptr;
    while (same && same->activity != task->activity)
        same = same->next;
    uint64_t ticket = same ? same->ticket : ++worker->last_ticket;
    task->ticket = ticket;
    if (same)
        free_task(task);
    else
        append(&worker->queue, task);
    pthread_cond_broadcast(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
    return ticket;
}

static int invoke(struct qs_experiment *experiment, void *data, struct qs_error *err)
{
    const struct invocation *invocation = data;
    g_autoptr(json_t) result =
        qs_command_run(experiment, invocation->command, json_incref(invocation->arguments), err);

    return result ? 0 : -1;
}

static void free_invocation(void *data)
{
    struct invocation *invocation = data;

    g_free(invocation->command);
    json_decref(invocation->arguments);
    g_free(invocation);
}

uint64_t qs_worker_submit(struct qs_worker *worker, const char *command, json_t *arguments)
{
    struct invocation *invocation = g_new(struct invocation, 1);
    struct qs_error reported_later;
    const struct qs_command *known = qs_command_find(command, &reported_later);
    struct task task = {
        .activity = known ? known->name : "",
        .flags = known ? known->flags : 0,
        .run = invoke,
        .data = invocation,
        .release = free_invocation,
    };

    *invocation = (struct invocation){g_strdup(command), json_deep_copy(arguments)};
    json_decref(arguments);
    return enqueue(worker, &task,
                   (task.flags & QS_COMMAND_RESUMES) && !json_object_size(invocation->arguments));
}

uint64_t qs_worker_call(struct qs_worker *worker, const char *activity, qs_task *task, void *data,
                        GDestroyNotify release)
{
    struct task wanted = {.activity = activity, .run = task, .data = data, .release = release};

    return enqueue(worker, &wanted, false);
}

bool qs_worker_pending(struct qs_worker *worker, uint64_t ticket)
{
    pthread_mutex_lock(&worker->lock);
    bool pending = worker->running && worker->running->ticket == ticket;
    for (const struct task *task = worker->queue; task; task = task->next)
        pending |= task->ticket == ticket;
    pthread_mutex_unlock(&worker->lock);
    return pending;
}

/* Ends a change that the screen made under the lock. */
static void notify_and_unlock(struct qs_worker *worker)
{
    worker->wants_frame = true;
    pthread_cond_broadcast(&worker->wake);
    pthread_mutex_unlock(&worker->lock);
}

void qs_worker_pause(struct qs_worker *worker, bool paused)
{
    pthread_mutex_lock(&worker->lock);
    worker->paused = paused;
    notify_and_unlock(worker);
}

void qs_worker_cancel(struct qs_worker *worker)
{
    pthread_mutex_lock(&worker->lock);
    thin_queue(worker, QS_COMMAND_EDITS | QS_COMMAND_SAVES);
    worker->cancelled = true;
    worker->paused = false;
    notify_and_unlock(worker);
}

void qs_worker_select(struct qs_worker *worker, int row)
{
    pthread_mutex_lock(&worker->lock);
    worker->selected = row;
    notify_and_unlock(worker);
}
