/* The pass of the float model that gathers the statistics. */
#include <math.h>

#include "quant/histogram.h"
#include "quant/private.h"

constexpr int OUTLIER_GAP = 4; /* empty octaves between an outlier sample's peak and all others' */
constexpr int FEWEST_TO_JUDGE = 8;

struct observation {
    const struct qs_quantized *q;
    const struct qs_job *job;
    const char *stage;
    const bool *watched;
    int (*see)(void *lane, int value, const struct qs_tensor *tensor, struct qs_error *err);

    struct qs_statistics **totals; /* when gathering: for each value */
    struct qs_statistics ***tasks; /* the same for each thread */
    const float *gaps;             /* when looking for outlier samples */
    float *outliers;               /* for each sample, 1 or 0 */
};

static struct qs_statistics **statistics_new(const struct observation *o)
{
    struct qs_statistics **all = g_new0(struct qs_statistics *, o->q->graph->value_count);

    for (int value = 0; value < (int)o->q->graph->value_count; value++)
        if (o->watched[value])
            all[value] = qs_statistics_new(qs_channel_count(o->q, value));
    return all;
}

static void statistics_free(const struct qs_quantized *q, struct qs_statistics **all)
{
    for (size_t value = 0; all && value < q->graph->value_count; value++)
        qs_statistics_free(all[value]);
    g_free(all);
}

static int gather(void *context, int value, const struct qs_tensor *tensor, struct qs_error *err)
{
    struct qs_lane *lane = context;
    const struct observation *o = lane->context;
    size_t numbers[QS_MAX_BATCH];
    size_t padding;

    tensor = qs_lane_unpadded(lane, 0, tensor, &padding, err);
    if (!tensor)
        return -1;
    for (size_t row = 0; row < lane->batch.rows; row++)
        numbers[row] = qs_batch_sample(&lane->batch, lane->source, row);
    qs_statistics_add(o->tasks[lane->thread][value], tensor, o->q->quantizers[value].channel_axis,
                      numbers, lane->batch.rows, padding);
    return 0;
}

static int find_outliers(void *context, int value, const struct qs_tensor *tensor,
                         struct qs_error *err)
{
    struct qs_lane *lane = context;
    const struct observation *o = lane->context;

    tensor = qs_lane_unpadded(lane, 0, tensor, nullptr, err);
    for (size_t row = 0; tensor && row < lane->batch.count; row++) {
        float peak = qs_sample_peak(tensor, row, lane->batch.rows);

        if (isfinite(peak) && peak > o->gaps[value])
            o->outliers[lane->batch.first + row] = 1;
    }
    return tensor ? 0 : -1;
}

static int observe_batch(struct qs_lane *lane, struct qs_error *err)
{
    const struct observation *o = lane->context;

    if (o->totals && !o->tasks[lane->thread])
        o->tasks[lane->thread] = statistics_new(o);
    return qs_lane_finish(lane, QS_EXACT, &(struct qs_observer){o->watched, o->see, lane}, err);
}

static int merge_task(struct qs_lane *lane, struct qs_error *)
{
    const struct observation *o = lane->context;

    for (size_t value = 0; o->totals && value < o->q->graph->value_count; value++) {
        if (o->watched[value]) {
            qs_statistics_merge(o->totals[value], o->tasks[lane->thread][value]);
            qs_statistics_clear(o->tasks[lane->thread][value]);
        }
    }
    return 0;
}

static void merge_block(void *into, const void *from)
{
    qs_statistics_merge(into, from);
}

static int run(struct observation o, const struct qs_source *source, struct qs_error *err)
{
    const struct qs_quantized *q = o.q;
    g_autoptr(qs_runner) runner = qs_runner_new(q->graph, nullptr, &q->batching, o.job);
    g_autofree struct qs_statistics ***tasks = o.tasks =
        g_new0(struct qs_statistics **, o.job->threads);
    g_autofree struct qs_reduction *reductions =
        g_new(struct qs_reduction, q->graph->value_count + 1);
    struct qs_run run = {source,          observe_batch, merge_task, &o, .reductions = reductions,
                         .stage = o.stage};

    if (o.outliers)
        reductions[run.reduction_count++] =
            (struct qs_reduction){QS_MAX_FLOATS, o.outliers, .count = source->count};
    for (size_t value = 0; o.totals && value < q->graph->value_count; value++)
        if (o.totals[value])
            reductions[run.reduction_count++] = (struct qs_reduction){
                QS_MERGE_BYTES, o.totals[value], qs_statistics_size(o.totals[value]), merge_block};
    int rc = qs_runner_run(runner, &run, err);
    for (int i = 0; i < o.job->threads; i++)
        statistics_free(q, tasks[i]);
    return rc;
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
static int set_inlier_maxima(struct observation o, const struct qs_source *source,
                             const float *gaps, struct qs_error *err)
{
    g_autofree float *outliers = g_new0(float, source->count);
    g_autofree size_t *samples = g_new(size_t, source->count);
    struct observation search = {
        o.q, o.job, o.stage, o.watched, find_outliers, .gaps = gaps, .outliers = outliers};
    size_t count = 0;

    if (run(search, source, err) < 0)
        return -1;
    for (size_t i = 0; i < source->count; i++)
        if (outliers[i] == 0)
            samples[count++] = i;
    if (count <= source->count / 2)
        return 0;
    g_autofree struct qs_source *ordinary = qs_source_select(source, samples, count);
    o.totals = statistics_new(&o);
    int rc = run(o, ordinary, err);
    for (size_t value = 0; rc == 0 && value < o.q->graph->value_count; value++)
        if (o.totals[value])
            take_ordinary(o.q->quantizers[value].statistics, o.totals[value]);
    statistics_free(o.q, o.totals);
    return rc;
}

/* Only the tensors beside layers can make a sample an outlier, whatever else the plan quantizes. */
int qs_observe(struct qs_quantized *q, const struct qs_source *source, const char *stage,
               const struct qs_job *job, struct qs_error *err)
{
    size_t values = q->graph->value_count;
    g_autofree bool *watched = g_new(bool, values);
    g_autofree float *gaps = g_new(float, values);
    struct observation o = {q, job, stage, watched, .see = gather};
    bool any_gap = false;

    for (size_t value = 0; value < values; value++) {
        const struct qs_quantizer *quantizer = &q->quantizers[value];

        watched[value] = quantizer->beside_layer || quantizer->statistics ||
                         (quantizer->enabled && quantizer->leader == (int)value);
    }
    g_autofree struct qs_statistics **totals = o.totals = statistics_new(&o);
    for (size_t value = 0; value < values; value++) {
        qs_statistics_free(q->quantizers[value].statistics);
        q->quantizers[value].statistics = totals[value];
    }
    if (run(o, source, err) < 0)
        return -1;
    for (size_t value = 0; value < values; value++) {
        gaps[value] = q->quantizers[value].beside_layer ? find_gap(totals[value]) : INFINITY;
        any_gap = any_gap || isfinite(gaps[value]);
    }
    return any_gap ? set_inlier_maxima(o, source, gaps, err) : 0;
}
