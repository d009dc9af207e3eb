/* Running the start of the float model on samples that are preprocessed in another way. */
#include <math.h>

#include "analysis/preprocessing.h"
#include "analysis/probe.h"
#include "quant/histogram.h"

constexpr int MOST_SAMPLES = 64;
constexpr int FEWEST_TOKENS = 16;
constexpr int OUTLIER_RATIO = 16;      /* of a sample's peak to the median one's */
constexpr double DEAD_VARIANCE = 1e-4; /* of the median channel's */

struct candidate {
    struct qs_reference *reference;
    const struct qs_preprocessing *preprocessing;
};

struct channel_sums {
    double count, sum, square_sum;
};

struct qs_affine qs_preprocessing_map(const struct qs_preprocessing *preprocessing, size_t channel)
{
    size_t c = channel % MAX(preprocessing->channels, 1);

    if (!preprocessing->channels)
        return (struct qs_affine){1, 0};
    return (struct qs_affine){preprocessing->scale / preprocessing->std[c],
                              -preprocessing->mean[c] / preprocessing->std[c]};
}

/* Gives the input what the other preprocessing would have made of the stored samples. */
static void preprocess(const struct qs_lane *lane)
{
    const struct candidate *candidate = lane->context;
    const struct qs_reference *reference = candidate->reference;
    const struct qs_machine *machine = lane->machines[QS_EXACT];
    const struct qs_tensor *input =
        qs_machine_value(machine, qs_machine_graph(machine)->inputs[reference->input].value);
    size_t run = qs_shape_product(&input->shape, reference->axis + 1, input->shape.rank);
    float *values = input->data;
    for (size_t c = 0; c < reference->input_channels; c++) {
        struct qs_affine had = qs_preprocessing_map(&reference->study->preprocessing, c);
        struct qs_affine wanted = qs_preprocessing_map(candidate->preprocessing, c);
        double gain = wanted.gain / had.gain;

        for (size_t first = c * run, count = qs_tensor_count(input); first < count;
             first += reference->input_channels * run)
            for (size_t i = first; i < first + run; i++)
                values[i] = (float)((values[i] - had.offset) * gain + wanted.offset);
    }
}

static int sum_channels(struct qs_lane *lane, struct qs_error *err)
{
    const struct qs_reference *reference = ((const struct candidate *)lane->context)->reference;
    struct qs_machine *machine = lane->machines[QS_EXACT];
    struct channel_sums *sums = lane->sums;
    ptrdiff_t strides[QS_MAX_RANK];

    preprocess(lane);
    if (qs_machine_run(machine, 0, reference->end, nullptr, err) < 0)
        return -1;
    const struct qs_tensor *tensor = qs_machine_value(machine, reference->value);
    if (!tensor)
        return 0;
    qs_tensor_strides(tensor, strides);
    const float *values = tensor->data;
    for (size_t i = 0, c = 0, count = qs_tensor_count(tensor); i < count;) {
        for (size_t end = i + (size_t)strides[reference->value_axis]; i < end; i++) {
            sums[c].count++;
            sums[c].sum += values[i];
            sums[c].square_sum += (double)values[i] * values[i];
        }
        c = c + 1 == reference->channels ? 0 : c + 1;
    }
    return 0;
}

static double median_of(const double *values, size_t count)
{
    g_autofree size_t *order = qs_order_falling(values, count);

    return values[order[count / 2]];
}

int qs_reference_residuals(struct qs_reference *reference,
                           const struct qs_preprocessing *preprocessing, double *residuals,
                           struct qs_error *err)
{
    g_autofree struct channel_sums *sums = g_new0(struct channel_sums, reference->channels);
    g_autofree double *variances = g_new(double, reference->channels);
    struct qs_run run = {reference->samples,
                         sum_channels,
                         .context = &(struct candidate){reference, preprocessing},
                         sums,
                         reference->channels * sizeof *sums,
                         .stage = "checking"};
    double least = 0;

    if (qs_runner_run(reference->runner, &run, err) < 0)
        return -1;
    for (size_t c = 0; c < reference->channels; c++) {
        variances[c] = qs_tensor_get(reference->variance, c);
        least = MAX(least, DEAD_VARIANCE * DEAD_VARIANCE * variances[c]);
    }
    least = MAX(least, DEAD_VARIANCE * median_of(variances, reference->channels));
    for (size_t c = 0; c < reference->channels; c++) {
        double mean = sums[c].sum / sums[c].count;
        double ratio = (sums[c].square_sum / sums[c].count - mean * mean) / variances[c];
        bool speaks = variances[c] > least && ratio > 0 && isfinite(ratio);

        residuals[2 * c] =
            speaks ? (mean - qs_tensor_get(reference->mean, c)) / sqrt(variances[c]) : 0;
        residuals[2 * c + 1] = speaks ? log(ratio) / 2 : 0;
    }
    return 0;
}

static int count_hits(struct qs_lane *lane, struct qs_error *err)
{
    preprocess(lane);
    if (qs_lane_finish(lane, QS_EXACT, nullptr, err) < 0)
        return -1;
    return qs_lane_score(lane, lane->machines[QS_EXACT], lane->machines[QS_EXACT],
                         &(struct qs_tally){.scores = lane->sums}, err);
}

int qs_reference_top1(struct qs_reference *reference, const struct qs_preprocessing *preprocessing,
                      double *top1, struct qs_error *err)
{
    struct qs_scores scores = {};
    int rc =
        qs_runner_run(reference->runner,
                      &(struct qs_run){reference->samples, count_hits,
                                       .context = &(struct candidate){reference, preprocessing},
                                       &scores, sizeof scores, .stage = "checking", .per_task = 1},
                      err);

    *top1 = qs_score_value(&scores, QS_TOP1);
    return rc;
}

static const struct qs_tensor *recorded(const struct qs_node *node, const char *name)
{
    const struct qs_attr *attr = qs_attr_find(node, name);

    return attr ? attr->tensor : nullptr;
}

/* A batch norm before any layer is still a node. One after a first layer has been folded into it,
 * and has left its statistics there. */
static void find_batch_norm(struct qs_reference *reference)
{
    const struct qs_quantized *q = reference->study->quantized;
    const struct qs_graph *model = q->model;
    size_t layer = 0;

    for (size_t i = 0; i < model->node_count && !reference->mean; i++) {
        const struct qs_node *node = &model->nodes[i];
        bool is_layer = layer < q->layer_count && node->name == q->layers[layer].name;

        if (layer == 0 && node->op == qs_op_find("BatchNormalization")) {
            reference->mean = qs_graph_constant(model, qs_node_input(node, 3));
            reference->variance = qs_graph_constant(model, qs_node_input(node, 4));
            reference->value = node->inputs[0];
            reference->value_axis = 1;
            reference->end = i;
            reference->direct = true;
            reference->channels = reference->mean ? qs_tensor_count(reference->mean) : 0;
        } else if (is_layer && q->layers[layer].weight) {
            reference->mean = recorded(node, "expected_mean");
            reference->variance = recorded(node, "expected_variance");
            reference->value = node->outputs[0];
            reference->value_axis = node->op->layout == QS_LAYOUT_CHANNELS_LAST
                                        ? 1
                                        : q->layers[layer].output_shape.rank - 1;
            reference->end = i + 1;
            reference->channels = qs_layer_channels(&q->layers[layer]);
        }
        reference->layer = q->layer_count ? (int)layer : QS_NONE;
        layer += is_layer;
    }
    if (!reference->mean || !reference->variance || !reference->channels ||
        qs_tensor_count(reference->mean) != reference->channels ||
        qs_tensor_count(reference->variance) != reference->channels) {
        reference->value = QS_NONE;
        reference->layer = q->layer_count ? 0 : QS_NONE;
    }
}

static int note_peaks(struct qs_lane *lane, struct qs_error *)
{
    const struct qs_reference *reference = lane->context;
    const struct qs_machine *machine = lane->machines[QS_EXACT];
    int input = qs_machine_graph(machine)->inputs[reference->input].value;

    for (size_t row = 0; row < lane->batch.count; row++)
        ((double *)lane->sums)[lane->batch.first + row] =
            qs_sample_peak(qs_machine_value(machine, input), row, lane->batch.rows);
    return 0;
}

/* One outlier sample would pass for a wrong scale of all samples. */
static int choose_samples(struct qs_reference *reference, struct qs_error *err)
{
    const struct qs_quantized *q = reference->study->quantized;
    const struct qs_source *all = reference->study->calibration;
    size_t count = MIN(all->count, qs_affordable(q, 6, MOST_SAMPLES));
    size_t chosen[MOST_SAMPLES];
    double peaks[MOST_SAMPLES] = {};
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        chosen[i] = i * all->count / count;
    reference->samples = qs_source_select(all, chosen, count);
    if (qs_runner_run(reference->runner,
                      &(struct qs_run){reference->samples, note_peaks, .context = reference, peaks,
                                       sizeof peaks, .stage = "checking"},
                      err) < 0)
        return -1;
    double median = median_of(peaks, count);
    for (size_t i = 0; i < count; i++)
        if (median == 0 || peaks[i] <= OUTLIER_RATIO * median)
            chosen[kept++] = chosen[i];
    g_free(reference->samples);
    reference->samples = qs_source_select(all, chosen, kept);
    return 0;
}

int qs_reference_start(struct qs_reference *reference, const struct qs_study *study,
                       struct qs_error *err)
{
    const struct qs_quantized *q = study->quantized;
    size_t float_inputs = 0;
    size_t tokens = 1;

    *reference = (struct qs_reference){.study = study, .layer = QS_NONE};
    for (size_t i = 0; i < q->model->input_count; i++) {
        if (qs_input_is_signal(q->model, i)) {
            reference->input = i;
            float_inputs++;
        }
    }
    find_batch_norm(reference);
    if (reference->value != QS_NONE && reference->layer != QS_NONE)
        tokens = qs_layer_tokens(q, (size_t)reference->layer);
    if (float_inputs != 1 || (reference->value == QS_NONE && !study->calibration->labels) ||
        tokens * study->calibration->count < FEWEST_TOKENS)
        return 0;
    reference->axis = qs_input_channel_axis(study, reference->input);
    reference->input_channels =
        reference->axis == QS_NONE ? 1 : q->input_shapes[reference->input].dim[reference->axis];
    reference->runner = qs_runner_new(q->model, nullptr, &q->batching, study->job);
    if (choose_samples(reference, err) == 0)
        return 1;
    qs_reference_stop(reference);
    return -1;
}

void qs_reference_stop(struct qs_reference *reference)
{
    g_clear_pointer(&reference->runner, qs_runner_free);
    g_clear_pointer(&reference->samples, g_free);
}
