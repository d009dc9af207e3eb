/* Cross-entropy on the labels, and its gradient. */
#include <math.h>
#include <string.h>

#include "ops/table.h"
#include "train/trainer.h"

constexpr double LEAST_PROBABILITY = 1e-30;

bool qs_gives_probabilities(const struct qs_quantized *q)
{
    int producer = q->links[q->graph->outputs[0].value].producer;

    while (producer != QS_NONE && (q->graph->nodes[producer].op->traits & QS_OP_SELECTS))
        producer = q->links[q->graph->nodes[producer].inputs[0]].producer;
    return producer != QS_NONE && q->graph->nodes[producer].op == &qs_op_softmax;
}

/* `slopes` are zeros. */
static double cross_entropy(const float *scores, size_t classes, size_t label, bool probabilities,
                            float *slopes)
{
    double peak = scores[0];
    double sum = 0;

    if (probabilities) {
        if (scores[label] > LEAST_PROBABILITY)
            slopes[label] = -1 / scores[label];
        return -log(fmax(scores[label], LEAST_PROBABILITY));
    }
    for (size_t i = 1; i < classes; i++)
        peak = fmax(peak, scores[i]);
    for (size_t i = 0; i < classes; i++)
        sum += exp(scores[i] - peak);
    for (size_t i = 0; i < classes; i++)
        slopes[i] = (float)(exp(scores[i] - peak) / sum - (i == label));
    return peak + log(sum) - scores[label];
}

int qs_cross_entropy_add(struct qs_lane *lane, const struct qs_machine *machine,
                         struct qs_error *err)
{
    const struct qs_trainer *t = lane->context;
    const struct qs_train_worker *worker = &t->workers[lane->thread];
    int output = t->simulation->graph->outputs[0].value;
    const struct qs_tensor *scores = qs_lane_result(lane, 0, machine, output, err);
    struct qs_tensor like = {.shape = qs_machine_value(machine, output)->shape};
    struct qs_tensor *slopes = scores ? qs_lane_tensor(lane, 1, &like, err) : nullptr;

    if (!slopes)
        return -1;
    size_t classes = qs_class_count(scores, lane->batch.count);
    if (!classes)
        return qs_error_set(err, "the loss 'labels' needs class scores, but the first output is %s",
                            qs_shape_text(&scores->shape).text);
    memset(slopes->data, 0, qs_tensor_bytes(slopes));
    for (size_t row = 0; row < lane->batch.count; row++) {
        int64_t label = lane->source->labels[lane->batch.first + row];

        if ((uint64_t)label >= classes)
            return qs_error_set(
                err, "sample %zu has the label %" G_GINT64_FORMAT ", but the model has %zu classes",
                qs_batch_sample(&lane->batch, lane->source, row), label, classes);
        ((struct qs_loss_sums *)lane->sums)->loss +=
            cross_entropy((const float *)scores->data + row * classes, classes, (size_t)label,
                          t->gives_probabilities, (float *)slopes->data + row * classes);
    }
    return machine == worker->recorder ? qs_tape_seed(worker->tape, output, slopes, err) : 0;
}
