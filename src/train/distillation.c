/* Distillation from the float model: at the outputs, and at features inside (Romero et al., 2015).
 * A few outputs say little about each of many weights, and the quantizers' noise drowns that; the
 * layers' inputs say far more. */
#include "base/vector.h"
#include "train/trainer.h"

constexpr int DEPTH_POWER = 4;

static double mean_square(const struct qs_trainer *t, int value)
{
    return qs_mean_square(t->q->quantizers[value].statistics);
}

/* Deep values count for far more: the early ones need only serve them, in whatever way is best. */
void qs_distillation_choose(struct qs_trainer *t)
{
    const struct qs_quantized *q = t->q;
    double total = 0;

    t->distilled = g_new0(bool, q->graph->value_count);
    t->features = g_new0(struct qs_distilled_feature, q->graph->value_count);
    for (size_t i = 1; qs_trainer_option(t, QS_TRAIN_FEATURE_WEIGHT) > 0 && i < q->layer_count;
         i++) {
        int value = q->layers[i].input;

        if (!t->distilled[value] && mean_square(t, value) > 0) {
            t->distilled[value] = true;
            t->features[value] = (struct qs_distilled_feature){
                t->simulation->graph->nodes[t->simulation->layer_nodes[i]].inputs[0],
                pow((double)i, DEPTH_POWER)};
            total += t->features[value].weight;
        }
    }
    for (size_t value = 0; total > 0 && value < q->graph->value_count; value++)
        t->features[value].weight *= qs_trainer_option(t, QS_TRAIN_FEATURE_WEIGHT) / total;
}

QS_VECTORIZED static void scale_difference(float *to, const float *actual, const float *exact,
                                           size_t count, float factor)
{
#pragma omp simd
    for (size_t i = 0; i < count; i++)
        to[i] = fabsf(exact[i]) < 1e17F ? (actual[i] - exact[i]) * factor : 0;
}

int qs_seed_difference(struct qs_lane *lane, int value, const struct qs_tensor *exact, float factor,
                       struct qs_error *err)
{
    const struct qs_train_worker *worker =
        &((struct qs_trainer *)lane->context)->workers[lane->thread];
    const struct qs_tensor *actual = qs_machine_value(worker->recorder, value);
    size_t count = qs_tensor_count(actual);

    /* A selection such as that of a detector may differ in length. */
    if (actual->dtype != QS_FLOAT || !qs_shape_equal(&exact->shape, &actual->shape))
        return 0;
    struct qs_tensor *difference = qs_lane_tensor(lane, 0, actual, err);
    exact = qs_lane_view(lane, 1, exact, actual->channels_last, err);
    if (!difference || !exact)
        return -1;
    /* The rows that only fill the batch count for nothing. */
    size_t used = actual->shape.rank && actual->shape.dim[0] % lane->batch.rows == 0
                      ? count / lane->batch.rows * lane->batch.count
                      : count;
    scale_difference(difference->data, actual->data, exact->data, used, factor);
    memset((float *)difference->data + used, 0, (count - used) * sizeof(float));
    const struct qs_tensor *seed = qs_lane_unpadded(lane, 1, difference, nullptr, err);
    return seed ? qs_tape_seed(worker->tape, value, seed, err) : -1;
}

/* Each feature's squared error counts as a share of its own signal, as that of the outputs does. */
int qs_distill_feature(void *lane, int value, const struct qs_tensor *exact, struct qs_error *err)
{
    const struct qs_trainer *t = ((struct qs_lane *)lane)->context;
    const struct qs_distilled_feature *feature = &t->features[value];
    const struct qs_statistics *statistics = t->q->quantizers[value].statistics;
    double signal = mean_square(t, value) * (double)statistics->count / (double)statistics->samples;

    return qs_seed_difference(lane, feature->as_read, exact,
                              (float)(2 * feature->weight * t->training->signal / signal), err);
}
