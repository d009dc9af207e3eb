#include "analysis/compare.h"

#include "base/vector.h"
#include "cluster/cluster.h"

constexpr int LANES = 256;
constexpr int FLOAT_RUN = 256; /* terms that a sum may take in float before it moves to double */
constexpr double WORST_RATIO = 1e20;

/* Sums down the columns of a rows x width block; column j is channel (first + j) % channels. Where
 * the float model itself is not finite there is nothing to compare. */
QS_VECTORIZED static void compare_columns(const float *exact, const float *actual, size_t rows,
                                          size_t stride, size_t width, size_t first,
                                          struct qs_error_sums *sums, size_t channels)
{
    float signal[LANES] = {}, cross[LANES] = {}, noise[LANES] = {};

    for (size_t i = 0; i < rows; i++) {
        for (size_t j = 0; j < width; j++) {
            bool tame = fabsf(exact[i * stride + j]) < 1e17F;
            float y = tame ? exact[i * stride + j] : 0;
            float error = tame ? actual[i * stride + j] - y : 0;

            signal[j] += y * y;
            cross[j] += y * error;
            noise[j] += error * error;
        }
    }
    for (size_t j = 0, channel = first % channels; j < width; j++) {
        sums[channel].signal += signal[j];
        sums[channel].cross += cross[j];
        sums[channel].noise += noise[j];
        channel = channel + 1 == channels ? 0 : channel + 1;
    }
}

void qs_compare(const float *exact, const float *actual, size_t count, struct qs_error_sums *sums,
                size_t channels)
{
    for (size_t width = channels * MAX(LANES / 4 / channels, 1); count; width = count) {
        size_t rows = count / width;

        for (size_t row = 0; row < rows; row += FLOAT_RUN)
            for (size_t first = 0; first < width; first += LANES)
                compare_columns(exact + row * width + first, actual + row * width + first,
                                MIN(FLOAT_RUN, rows - row), width, MIN(LANES, width - first), first,
                                sums, channels);
        exact += rows * width;
        actual += rows * width;
        count -= rows * width;
    }
}

void qs_sums_add(struct qs_error_sums *into, const struct qs_error_sums *from)
{
    into->signal += from->signal;
    into->cross += from->cross;
    into->noise += from->noise;
}

double qs_noise_ratio(const struct qs_error_sums *sums)
{
    double ratio = sums->noise == 0 ? 0 : sums->noise / sums->signal;

    return ratio < WORST_RATIO ? ratio : WORST_RATIO;
}

bool qs_comparable(const struct qs_tensor *exact, const struct qs_tensor *actual)
{
    return exact->dtype == QS_FLOAT && qs_shape_equal(&exact->shape, &actual->shape);
}

/* How many classes beat the given one; the first of equal scores wins. */
static size_t rank_of(const float *scores, size_t classes, size_t given)
{
    size_t rank = 0;

    for (size_t i = 0; i < classes; i++)
        rank +=
            i < given ? !(scores[i] < scores[given]) : i > given && !(scores[i] <= scores[given]);
    return rank;
}

size_t qs_best_class(const float *scores, size_t classes)
{
    size_t best = 0;

    for (size_t i = 1; i < classes; i++)
        best = scores[i] > scores[best] ? i : best;
    return best;
}

/* Class scores are one axis of two or more values for each sample. */
size_t qs_class_count(const struct qs_tensor *output, const struct qs_batch *batch)
{
    const struct qs_shape *shape = &output->shape;
    size_t classes = qs_shape_product(shape, 1, shape->rank);

    for (int axis = 1; output->dtype == QS_FLOAT && axis < shape->rank; axis++)
        if (shape->dim[0] == batch->count && shape->dim[axis] == classes && classes > 1)
            return classes;
    return 0;
}

void qs_vote(struct qs_votes *votes, const struct qs_tensor *exact, const struct qs_tensor *actual,
             const struct qs_batch *batch, const int64_t *labels)
{
    size_t classes = qs_class_count(exact, batch);

    for (size_t row = 0; classes && row < batch->count; row++) {
        const float *scores = (const float *)actual->data + row * classes;
        int64_t label = labels ? labels[batch->first + row] : -1;
        size_t rank =
            (uint64_t)label < classes ? rank_of(scores, classes, (size_t)label) : SIZE_MAX;

        votes->judged++;
        votes->agreed += qs_best_class((const float *)exact->data + row * classes, classes) ==
                         qs_best_class(scores, classes);
        votes->labelled += labels != nullptr;
        votes->top1 += rank < 1;
        votes->top5 += rank < 5;
    }
}

double qs_share_of(double part, double whole)
{
    return whole > 0 ? part / whole : NAN;
}

struct running {
    const struct qs_tally *tally;
    double *task_sums; /* [threads][count] */
};

static int tally_batch(void *context, int thread, const struct qs_batch *batch,
                       struct qs_error *err)
{
    const struct running *running = context;
    const struct qs_tally *tally = running->tally;

    return tally->batch(tally->context, thread, batch,
                        running->task_sums + (size_t)thread * (tally->bytes / sizeof(double)), err);
}

static int merge_task(void *context, int thread, struct qs_error *)
{
    const struct running *running = context;
    size_t count = running->tally->bytes / sizeof(double);
    double *sums = running->task_sums + (size_t)thread * count;
    double *totals = running->tally->totals;

    for (size_t i = 0; i < count; i++) {
        totals[i] += sums[i];
        sums[i] = 0;
    }
    return 0;
}

int qs_tally_run(const struct qs_tally *tally, const struct qs_quantized *q,
                 const struct qs_source *source, const struct qs_job *job, struct qs_error *err)
{
    g_autofree double *task_sums = qs_alloc_zeroed((size_t)job->threads, tally->bytes, err);
    struct qs_pass pass = {.source = source,
                           .batching = q->private_state->batching,
                           .batch = tally_batch,
                           .merge = merge_task,
                           .context = &(struct running){tally, task_sums},
                           .shared = true};

    if (tally->heavy)
        pass.batching.per_task = 1;
    qs_pass_name(&pass, tally->stage);
    if (!task_sums || qs_pass_run(&pass, job, err) < 0)
        return -1;
    return qs_cluster_sum(tally->totals, tally->bytes / sizeof(double), err);
}
