#include "exec/runner.h"

#include "base/resources.h"
#include "cluster/collectives.h"
#include "exec/cache.h"

constexpr size_t SEGMENTS = 24;
constexpr size_t SCRATCH_BYTES = 4 << 20;       /* a thread's tiles, stack and part of OpenBLAS */
constexpr size_t MOST_PACKED_BYTES = 128 << 20; /* allowed for a program's packed weights */

static size_t room_for(const struct qs_graph *graph, size_t sides, const struct qs_job *job)
{
    size_t taken = qs_resident_bytes() + sides * MIN(qs_weight_bytes(graph), MOST_PACKED_BYTES);

    return job->memory ? job->memory - MIN(taken, job->memory) : SIZE_MAX;
}

struct qs_runner *qs_runner_new(const struct qs_graph *exact, const struct qs_graph *rounded,
                                const struct qs_batching *batching, const struct qs_job *job)
{
    struct qs_runner *runner = g_new(struct qs_runner, 1);

    *runner = (struct qs_runner){
        .job = job,
        .batching = *batching,
        .programs = {qs_program_new(exact), rounded ? qs_program_new(rounded) : nullptr},
        .room = room_for(exact, rounded ? 2 : 1, job),
        .lanes = g_new(struct qs_lane, job->threads)};
    for (int i = 0; i < job->threads; i++)
        runner->lanes[i] = (struct qs_lane){
            runner, i,
            .machines = {qs_machine_new(runner->programs[QS_EXACT]),
                         rounded ? qs_machine_new(runner->programs[QS_ROUNDED]) : nullptr}};
    return runner;
}

void qs_runner_free(struct qs_runner *runner)
{
    if (!runner)
        return;
    for (int i = 0; i < runner->job->threads; i++)
        qs_lane_release(&runner->lanes[i]);
    for (int side = 0; side < QS_SIDES; side++)
        qs_program_free(runner->programs[side]);
    qs_cache_free(runner->cache);
    g_free(runner->lanes);
    g_free(runner);
}

struct schedule {
    struct qs_runner *runner;
    const struct qs_run *run;
    size_t batch_size, batch_count;
    GArray *starts; /* of each batch and of the one after the last, if shapes differ */
    GArray *tasks;  /* of qs_share: the batches of each */
};

static bool same_shapes(const struct qs_source *source, size_t a, size_t b)
{
    for (size_t i = 0; i < source->input_count; i++)
        if (!qs_shape_equal(&qs_source_shapes(source, a)[i], &qs_source_shapes(source, b)[i]))
            return false;
    return true;
}

static void cut_into_batches(struct schedule *s)
{
    const struct qs_source *source = s->run->source;

    s->batch_count = qs_divide_up(source->count, s->batch_size);
    for (size_t i = 0, start = 0; source->own_shapes && i <= source->count; i++) {
        if (i % source->count == 0 || i - start == s->batch_size ||
            !same_shapes(source, start, i)) {
            start = i;
            g_array_append_val(s->starts, start);
            s->batch_count = s->starts->len - 1;
        }
    }
}

static size_t batch_start(const struct schedule *s, size_t index)
{
    return s->starts->len ? g_array_index(s->starts, size_t, index)
                          : MIN(index * s->batch_size, s->run->source->count);
}

/* Ranks share out whole segments, which no task straddles. So for the usual numbers of ranks the
 * tasks are those of a single process, and so are the float sums within them. */
static void cut_into_tasks(struct schedule *s)
{
    size_t ranks = (size_t)qs_cluster_size();
    size_t segments = s->run->on_every_rank ? 1 : SEGMENTS % ranks ? ranks : SEGMENTS;
    struct qs_share own =
        s->run->on_every_rank ? (struct qs_share){0, 1} : qs_cluster_share(segments);
    size_t per_task = s->run->per_task ? s->run->per_task : s->runner->batching.per_task;

    for (size_t segment = own.first; segment < own.end; segment++) {
        size_t first = segment * s->batch_count / segments;
        size_t length = (segment + 1) * s->batch_count / segments - first;
        size_t parts = qs_divide_up(length, per_task);

        for (size_t i = 0; i < parts; i++) {
            struct qs_share task = {first + i * length / parts, first + (i + 1) * length / parts};

            g_array_append_val(s->tasks, task);
        }
    }
}

static int take_batch(const struct schedule *s, struct qs_lane *lane, struct qs_error *err)
{
    const struct qs_runner *runner = s->runner;
    bool resumes = runner->reached[QS_EXACT] || runner->reached[QS_ROUNDED];
    size_t slot = lane->batch.index * QS_SIDES;

    /* The cache does not hold the mask. */
    if ((!resumes || lane->source->mask) && qs_lane_feed(lane, err) < 0)
        return -1;
    for (size_t side = 0; resumes && side < QS_SIDES; side++)
        if (qs_cache_load(runner->cache, slot + side, lane->machines[side], err) < 0)
            return -1;
    if (s->run->batch && s->run->batch(lane, err) < 0)
        return -1;
    for (size_t side = 0; s->run->stops && side < QS_SIDES; side++)
        if (qs_cache_store(runner->cache, slot + side, lane->machines[side], err) < 0)
            return -1;
    return 0;
}

static int work(void *context, int thread, size_t task, struct qs_error *err)
{
    const struct schedule *s = context;
    struct qs_lane *lane = &s->runner->lanes[thread];
    struct qs_share batches = g_array_index(s->tasks, struct qs_share, task);

    for (size_t index = batches.first; index < batches.end; index++) {
        size_t first = batch_start(s, index);
        size_t count = batch_start(s, index + 1) - first;

        lane->batch =
            (struct qs_batch){index, first, count, MAX(count, s->runner->batching.smallest),
                              index + 1 == batches.end};
        if (take_batch(s, lane, err) < 0)
            return -1;
    }
    return 0;
}

static int merge(void *context, int thread, size_t, struct qs_error *err)
{
    const struct schedule *s = context;
    struct qs_lane *lane = &s->runner->lanes[thread];
    double *part = lane->sums;

    for (size_t i = 0; i < s->run->sum_bytes / sizeof *part; i++) {
        ((double *)s->run->sums)[i] += part[i];
        part[i] = 0;
    }
    return s->run->merge ? s->run->merge(lane, err) : 0;
}

static int reduce(const struct qs_reduction *r, struct qs_error *err)
{
    switch (r->kind) {
    case QS_SUM_DOUBLES:
        return qs_cluster_sum(r->data, r->count, err);
    case QS_SUM_FLOATS:
        return qs_cluster_sum_floats(r->data, r->count, err);
    case QS_MAX_FLOATS:
        return qs_cluster_max_floats(r->data, r->count, err);
    default:
        return qs_cluster_merge(r->data, r->count, r->merge, err);
    }
}

/* How many times larger than the one that the batching was chosen for the largest sample is. */
static double growth(const struct qs_batching *batching, const struct qs_source *source)
{
    size_t most = 0;

    for (size_t i = 0; i < (source->own_shapes ? source->count : 1); i++)
        most = MAX(most, qs_sample_elements(qs_source_shapes(source, i), source->input_count));
    return (double)most / (double)MAX(batching->input_elements, 1);
}

/* The cache has half of the room, and then a quarter is for the Hessians and their factors. */
static int threads_that_fit(const struct schedule *s)
{
    const struct qs_runner *runner = s->runner;
    const struct qs_batching *batching = &runner->batching;
    const struct qs_run *run = s->run;
    /* The lane's temporaries count as one more machine. */
    size_t machines = (runner->programs[QS_ROUNDED] ? 3 : 2) + run->machines;
    size_t sample = machines * batching->machine_bytes + run->copies * batching->tensor_bytes;
    size_t rows = MAX(MIN(s->batch_size, run->source->count), batching->smallest);
    double each = (double)(rows * sample) * growth(batching, run->source) +
                  (double)(run->thread_bytes + run->sum_bytes + SCRATCH_BYTES);
    double threads = (double)runner->room / (runner->cache ? 4 : 1) / each;

    return (int)CLAMP(threads, 1, runner->job->threads);
}

static int run_tasks(struct schedule *s, struct qs_error *err)
{
    const struct qs_run *run = s->run;
    struct qs_job job = *s->runner->job;
    struct qs_tasks tasks = {s->tasks->len, work, merge, s, run->from, run->to};

    job.threads = threads_that_fit(s);
    g_autofree char *sums = qs_alloc_zeroed((size_t)job.threads, run->sum_bytes, err);
    if (!sums)
        return -1;
    for (int i = 0; i < job.threads; i++) {
        s->runner->lanes[i].context = run->context;
        s->runner->lanes[i].source = run->source;
        s->runner->lanes[i].sums = sums + (size_t)i * run->sum_bytes;
    }
    if (run->stage) {
        tasks.from = (struct qs_progress){.stage = run->stage, .layer = QS_NONE};
        tasks.to = (struct qs_progress){.stage = run->stage, .layer = QS_NONE, .fraction = 1};
    }
    return qs_job_run(&job, &tasks, err);
}

int qs_runner_run(struct qs_runner *runner, const struct qs_run *run, struct qs_error *err)
{
    g_autoptr(GArray) starts = g_array_new(false, false, sizeof(size_t));
    g_autoptr(GArray) tasks = g_array_new(false, false, sizeof(struct qs_share));
    struct schedule schedule = {runner, run,
                                run->batch_size ? run->batch_size : runner->batching.size,
                                .starts = starts, .tasks = tasks};

    cut_into_batches(&schedule);
    cut_into_tasks(&schedule);
    if (run->stops && !runner->cache)
        runner->cache = qs_cache_new(QS_SIDES * schedule.batch_count, runner->room / 2);
    if (run_tasks(&schedule, err) < 0)
        return -1;
    for (int side = 0; run->stops && side < QS_SIDES; side++)
        for (; runner->reached[side] < run->stops[side]; runner->reached[side]++)
            qs_program_forget(runner->programs[side], (int)runner->reached[side]);
    if (run->on_every_rank)
        return 0;
    for (size_t i = 0; i < run->reduction_count; i++)
        if (reduce(&run->reductions[i], err) < 0)
            return -1;
    return run->sums ? qs_cluster_sum(run->sums, run->sum_bytes / sizeof(double), err) : 0;
}
