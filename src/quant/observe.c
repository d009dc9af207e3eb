/* The pass of the float model that gathers the statistics. */
#include <math.h>

#include "cluster/cluster.h"
#include "quant/histogram.h"
#include "quant/state.h"

constexpr int OUTLIER_GAP =
    4; /* empty octaves between an outlier sample's peak and all ordinary samples' */
constexpr int FEWEST_TO_JUDGE = 8;

struct observation;

struct worker {
    struct observation *pass;
    const struct qs_batch *batch;
    size_t numbers[QS_MAX_BATCH];
    struct qs_statistics **task; /* for each value */
};

struct observation {
    struct qs_quantized *q;
    const struct qs_source *source;
    struct qs_machines machines;
    struct worker *workers;
    bool *watched;
    int (*see)(void *worker, int value, const struct qs_tensor *tensor, struct qs_error *err);

    struct qs_statistics **totals; /* when gathering */
    const float *gaps;             /* when looking for outliers */
    float *outliers;               /* for each sample, 1 or 0 */
};

static struct qs_statistics **statistics_new(const struct qs_quantized *q)
{
    struct qs_statistics **all = g_new0(struct qs_statistics *, q->graph->value_count);

    for (size_t value = 0; value < q->graph->value_count; value++)
        if (q->private_state->watches[value].observed)
            all[value] = qs_statistics_new(q->private_state->watches[value].channel_count);
    return all;
}

static void statistics_free(const struct qs_quantized *q, struct qs_statistics **all)
{
    for (size_t value = 0; all && value < q->graph->value_count; value++)
        g_free(all[value]);
    g_free(all);
}

static int gather(void *context, int value, const struct qs_tensor *tensor, struct qs_error *)
{
    struct worker *worker = context;

    qs_statistics_add(worker->task[value], tensor,
                      worker->pass->q->private_state->watches[value].channel_axis, worker->numbers,
                      worker->batch->rows);
    return 0;
}

static int find_outliers(void *context, int value, const struct qs_tensor *tensor,
                         struct qs_error *)
{
    const struct worker *worker = context;
    const struct qs_batch *batch = worker->batch;

    for (size_t row = 0; row < batch->count; row++) {
        float peak = qs_sample_peak(tensor, row, batch->rows);

        if (isfinite(peak) && peak > worker->pass->gaps[value])
            worker->pass->outliers[batch->first + row] = 1;
    }
    return 0;
}

static int observe_batch(void *context, int thread, const struct qs_batch *batch,
                         struct qs_error *err)
{
    struct observation *pass = context;
    struct worker *worker = &pass->workers[thread];
    struct qs_machine *machine = pass->machines.of[thread];

    worker->pass = pass;
    worker->batch = batch;
    if (pass->totals && !worker->task)
        worker->task = statistics_new(pass->q);
    for (size_t row = 0; row < batch->rows; row++)
        worker->numbers[row] = qs_batch_sample(batch, pass->source, row);
    if (qs_machine_feed(machine, pass->source, batch, err) < 0)
        return -1;
    return qs_machine_run(machine, 0, pass->q->graph->node_count,
                          &(struct qs_observer){pass->watched, pass->see, worker}, err);
}

static int merge_task(void *context, int thread, struct qs_error *)
{
    struct observation *pass = context;

    for (size_t value = 0; pass->totals && value < pass->q->graph->value_count; value++) {
        if (pass->watched[value]) {
            qs_statistics_merge(pass->totals[value], pass->workers[thread].task[value]);
            qs_statistics_clear(pass->workers[thread].task[value]);
        }
    }
    return 0;
}

static void merge_block(void *into, const void *from)
{
    qs_statistics_merge(into, from);
}

static int join_ranks(const struct observation *pass, struct qs_error *err)
{
    if (pass->outliers)
        return qs_cluster_max_floats(pass->outliers, pass->source->count, err);
    for (size_t value = 0; value < pass->q->graph->value_count; value++)
        if (pass->totals[value] &&
            qs_cluster_merge(pass->totals[value], qs_statistics_size(pass->totals[value]),
                             merge_block, err) < 0)
            return -1;
    return 0;
}

static int run(struct observation *observation, const char *stage, const struct qs_job *job,
               struct qs_error *err)
{
    const struct qs_quantized *q = observation->q;
    g_autofree struct worker *workers = g_new0(struct worker, job->threads);
    g_autofree bool *watched = g_new(bool, q->graph->value_count);
    struct qs_pass pass = {.source = observation->source,
                           .batching = q->private_state->batching,
                           .batch = observe_batch,
                           .merge = merge_task,
                           .context = observation,
                           .shared = true};

    for (size_t value = 0; value < q->graph->value_count; value++)
        watched[value] = q->private_state->watches[value].observed;
    observation->watched = watched;
    observation->workers = workers;
    observation->machines = qs_machines_start(q->graph, job);
    qs_pass_name(&pass, stage);
    int rc = qs_pass_run(&pass, job, err);
    qs_machines_stop(&observation->machines);
    for (int i = 0; i < job->threads; i++)
        statistics_free(q, workers[i].task);
    return rc < 0 ? -1 : join_ranks(observation, err);
}

/* A magnitude within a wide gap that parts at most 1% of the samples from the rest, or infinity. */
static float find_gap(const struct qs_statistics *statistics)
{
    uint64_t live = statistics->samples - statistics->peaks[0];
    uint64_t above = 0;
    float gap = INFINITY;
    int empty = 0;

    for (int exponent = 254; exponent > 0 && live >= FEWEST_TO_JUDGE; exponent--) {
        if (!statistics->peaks[exponent]) {
            empty++;
            continue;
        }
        if (above && empty >= OUTLIER_GAP)
            gap = ldexpf(1, exponent - 127 + 2);
        above += statistics->peaks[exponent];
        empty = 0;
        if (above > MAX(live / 100, 1))
            break;
    }
    return gap;
}

static void take_ordinary(struct qs_statistics *all, const struct qs_statistics *ordinary)
{
    double scale = (double)all->samples / (double)MAX(ordinary->samples, 1);

    all->inlier_max = qs_statistics_peak(ordinary);
    for (size_t i = 0; i < all->channel_count; i++) {
        all->channels[i] = ordinary->channels[i];
        all->channels[i].sum *= scale;
        all->channels[i].square_sum *= scale;
    }
}

/* An outlier sample stands out in some tensors but only swells others, so it is left out of all of
 * them. This takes two more passes, but only when there is one. */
static int set_inlier_maxima(struct qs_quantized *q, const struct qs_source *source,
                             const float *gaps, const char *stage, const struct qs_job *job,
                             struct qs_error *err)
{
    g_autofree float *outliers = g_new0(float, source->count);
    g_autofree size_t *samples = g_new(size_t, source->count);
    g_autofree struct qs_source *ordinary = nullptr;
    struct observation search = {
        .q = q, .source = source, .see = find_outliers, .gaps = gaps, .outliers = outliers};
    struct observation again = {.q = q, .see = gather};
    size_t count = 0;

    if (run(&search, stage, job, err) < 0)
        return -1;
    for (size_t i = 0; i < source->count; i++)
        if (outliers[i] == 0)
            samples[count++] = i;
    if (count <= source->count / 2)
        return 0;
    again.source = ordinary = qs_source_select(source, q->graph, samples, count);
    again.totals = statistics_new(q);
    int rc = run(&again, stage, job, err);
    for (size_t value = 0; rc == 0 && value < q->graph->value_count; value++)
        if (again.totals[value])
            take_ordinary(q->quantizers[value].statistics, again.totals[value]);
    statistics_free(q, again.totals);
    return rc;
}

int qs_observe(struct qs_quantized *q, const struct qs_source *source, const char *stage,
               const struct qs_job *job, struct qs_error *err)
{
    g_autofree struct qs_statistics **totals = statistics_new(q);
    g_autofree float *gaps = g_new(float, q->graph->value_count);
    struct observation pass = {.q = q, .source = source, .see = gather, .totals = totals};
    bool any_gap = false;

    for (size_t value = 0; value < q->graph->value_count; value++) {
        g_free(q->quantizers[value].statistics);
        q->quantizers[value].statistics = totals[value];
    }
    if (run(&pass, stage, job, err) < 0)
        return -1;
    for (size_t value = 0; value < q->graph->value_count; value++) {
        gaps[value] = totals[value] ? find_gap(totals[value]) : INFINITY;
        any_gap = any_gap || isfinite(gaps[value]);
    }
    return any_gap ? set_inlier_maxima(q, source, gaps, stage, job, err) : 0;
}
