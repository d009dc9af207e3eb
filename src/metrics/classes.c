/* The metrics of a classifier, whose first output holds the scores. */
#include "quantscope/metric.h"

#include <math.h>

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
size_t qs_class_count(const struct qs_tensor *output, size_t samples)
{
    const struct qs_shape *shape = &output->shape;
    size_t classes = qs_shape_product(shape, 1, shape->rank);

    for (int axis = 1; output->dtype == QS_FLOAT && axis < shape->rank; axis++)
        if (shape->dim[0] == samples && shape->dim[axis] == classes && classes > 1)
            return classes;
    return 0;
}

static void add_agreement(union qs_metric_sums *sums, const struct qs_output_pair *outputs)
{
    size_t classes = outputs->sums->count > 0 ? 0 : outputs->classes;

    sums->count += outputs->sums->count;
    sums->hits += outputs->sums->equal;
    for (size_t i = 0; classes && i < outputs->samples; i++) {
        sums->count++;
        sums->hits += qs_best_class((const float *)outputs->exact->data + i * classes, classes) ==
                      qs_best_class((const float *)outputs->actual->data + i * classes, classes);
    }
    sums->float_hits = sums->count;
}

static void add_top(union qs_metric_sums *sums, const struct qs_output_pair *outputs, size_t k)
{
    size_t classes = outputs->labels ? outputs->classes : 0;
    const float *exact = classes ? outputs->exact->data : nullptr;
    const float *actual = classes ? outputs->actual->data : nullptr;

    for (size_t i = 0; classes && i < outputs->samples; i++) {
        size_t label = (size_t)outputs->labels[i];

        sums->count++;
        sums->hits += label < classes && rank_of(actual + i * classes, classes, label) < k;
        sums->float_hits += label < classes && rank_of(exact + i * classes, classes, label) < k;
    }
}

static void add_top1(union qs_metric_sums *sums, const struct qs_output_pair *outputs)
{
    add_top(sums, outputs, 1);
}

static void add_top5(union qs_metric_sums *sums, const struct qs_output_pair *outputs)
{
    add_top(sums, outputs, 5);
}

static double share(const union qs_metric_sums *sums)
{
    return sums->count > 0 ? sums->hits / sums->count : NAN;
}

static double float_share(const union qs_metric_sums *sums)
{
    return sums->count > 0 ? sums->float_hits / sums->count : NAN;
}

static double drop(const union qs_metric_sums *sums, const struct qs_scores *)
{
    return float_share(sums) - share(sums);
}

const struct qs_metric qs_metric_agreement = {"agreement", add_agreement, share, .loss = drop};
const struct qs_metric qs_metric_top1 = {"top1", add_top1, share, float_share, drop};
const struct qs_metric qs_metric_top5 = {"top5", add_top5, share, float_share, drop};
