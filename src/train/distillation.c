/* Matching the float model inside as well (Romero et al., 2015). A few outputs say little about
 * each of many weights, and the quantizers' noise drowns that; the layers' inputs say far more. */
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

/* Each value's squared error counts as a share of its own signal, as that of the outputs does. */
static int seed_feature(void *context, int value, const struct qs_tensor *exact,
                        struct qs_error *err)
{
    struct qs_train_worker *worker = context;
    const struct qs_trainer *t = worker->trainer;
    const struct qs_distilled_feature *feature = &t->features[value];
    const struct qs_statistics *statistics = t->q->quantizers[value].statistics;
    const struct qs_tensor *actual = qs_machine_value(worker->recorder, feature->as_read);
    double signal = mean_square(t, value) * (double)statistics->count / (double)statistics->samples;
    struct qs_tensor seed = *actual;
    struct qs_tensor view;

    if (!qs_shape_equal(&exact->shape, &actual->shape))
        return 0;
    seed.data = qs_scratch_reserve(&worker->seed, qs_tensor_bytes(actual), err);
    if (!seed.data || qs_tensor_view(exact, actual->channels_last, &worker->exact, &view, err) < 0)
        return -1;
    scale_difference(seed.data, actual->data, view.data, qs_tensor_count(actual),
                     (float)(2 * feature->weight * t->training->signal / signal));
    return qs_tape_seed(worker->tape, feature->as_read, &seed, err);
}

struct qs_observer qs_distillation_observer(struct qs_train_worker *worker)
{
    return (struct qs_observer){worker->trainer->distilled, seed_feature, worker};
}
