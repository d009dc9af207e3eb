/* The losses and their gradients, summed over the samples of a batch. */
#include <math.h>
#include <string.h>

#include "ops/table.h"
#include "train/trainer.h"

constexpr double LEAST_PROBABILITY = 1e-30;

bool qs_gives_probabilities(const struct qs_quantized *q)
{
    int producer = q->private_state->links[q->graph->outputs[0].value].producer;

    while (producer != QS_NONE && (q->graph->nodes[producer].op->traits & QS_OP_SELECTS))
        producer = q->private_state->links[q->graph->nodes[producer].inputs[0]].producer;
    return producer != QS_NONE && q->graph->nodes[producer].op == &qs_op_softmax;
}

/* Where the float model itself is not finite there is nothing to match. `slopes` may be nullptr. */
static struct qs_error_sums compare(const float *exact, const float *actual, size_t count,
                                    float *slopes)
{
    struct qs_error_sums sums = {};

    for (size_t i = 0; i < count; i++) {
        double error = (double)actual[i] - exact[i];

        if (!(fabsf(exact[i]) < 1e17F))
            continue;
        sums.signal += (double)exact[i] * exact[i];
        sums.cross += exact[i] * error;
        sums.noise += error * error;
        if (slopes)
            slopes[i] = (float)(2 * error);
    }
    return sums;
}

/* `slopes` are zeros, or nullptr. */
static double cross_entropy(const float *scores, size_t classes, size_t label, bool probabilities,
                            float *slopes)
{
    double peak = scores[0];
    double sum = 0;

    if (probabilities) {
        if (slopes && scores[label] > LEAST_PROBABILITY)
            slopes[label] = -1 / scores[label];
        return -log(fmax(scores[label], LEAST_PROBABILITY));
    }
    for (size_t i = 1; i < classes; i++)
        peak = fmax(peak, scores[i]);
    for (size_t i = 0; i < classes; i++)
        sum += exp(scores[i] - peak);
    for (size_t i = 0; slopes && i < classes; i++)
        slopes[i] = (float)(exp(scores[i] - peak) / sum - (i == label));
    return peak + log(sum) - scores[label];
}

static int add_labels(const struct qs_trainer *t, struct qs_train_worker *worker,
                      const struct qs_tensor *scores, const struct qs_source *source,
                      const struct qs_batch *batch, float *slopes, struct qs_error *err)
{
    const struct qs_shape *shape = &scores->shape;
    size_t classes = qs_shape_product(shape, 1, shape->rank);

    if (shape->rank < 2 || shape->dim[0] != batch->count || classes < 2 ||
        (shape->dim[1] != classes && shape->dim[shape->rank - 1] != classes))
        return qs_error_set(err, "the loss 'labels' needs class scores, but the first output is %s",
                            qs_shape_text(shape).text);
    for (size_t row = 0; row < batch->count; row++) {
        int64_t label = source->labels[batch->first + row];

        if ((uint64_t)label >= classes)
            return qs_error_set(
                err, "sample %zu has the label %" G_GINT64_FORMAT ", but the model has %zu classes",
                qs_batch_sample(batch, source, row), label, classes);
        worker->tally.loss +=
            cross_entropy((const float *)scores->data + row * classes, classes, (size_t)label,
                          t->gives_probabilities, slopes ? slopes + row * classes : nullptr);
    }
    return 0;
}

static int add_match(struct qs_train_worker *worker, size_t output, const struct qs_tensor *actual,
                     const struct qs_batch *batch, float *slopes, struct qs_error *err)
{
    struct qs_tensor exact;

    if (qs_machine_output(worker->teacher, output, batch, &worker->exact, &exact, err) < 0)
        return -1;
    /* A selection such as that of a detector may differ in length. */
    if (!qs_shape_equal(&exact.shape, &actual->shape))
        return 0;
    struct qs_error_sums sums = compare(exact.data, actual->data, qs_tensor_count(actual), slopes);
    worker->tally.outputs.signal += sums.signal;
    worker->tally.outputs.cross += sums.cross;
    worker->tally.outputs.noise += sums.noise;
    return 0;
}

int qs_loss_add(const struct qs_trainer *t, struct qs_train_worker *worker,
                const struct qs_machine *machine, bool taught, const struct qs_source *source,
                const struct qs_batch *batch, struct qs_error *err)
{
    const struct qs_graph *graph = t->simulation->graph;
    bool labels = qs_trainer_option(t, QS_TRAIN_LOSS) == QS_LOSS_LABELS;

    for (size_t i = 0; i < (taught ? graph->output_count : 1); i++) {
        int value = graph->outputs[i].value;
        struct qs_tensor seed = {.dtype = QS_FLOAT};
        struct qs_tensor actual;

        if (qs_machine_output(machine, i, batch, &worker->actual, &actual, err) < 0)
            return -1;
        if (actual.dtype != QS_FLOAT)
            continue;
        if (machine == worker->recorder) {
            /* The rows that only fill the batch keep their zeros. */
            seed.shape = qs_machine_value(machine, value)->shape;
            seed.data = qs_scratch_reserve(&worker->seed, qs_tensor_bytes(&seed), err);
            if (!seed.data)
                return -1;
            memset(seed.data, 0, qs_tensor_bytes(&seed));
        }
        if ((taught && add_match(worker, i, &actual, batch, seed.data, err) < 0) ||
            (labels && i == 0 &&
             add_labels(t, worker, &actual, source, batch, seed.data, err) < 0) ||
            (seed.data && qs_tape_seed(worker->tape, value, &seed, err) < 0))
            return -1;
    }
    return 0;
}
