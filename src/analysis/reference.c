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
static int feed(const struct candidate *candidate, struct qs_machine *machine,
                const struct qs_batch *batch, struct qs_error *err)
{
    const struct qs_reference *w = candidate->reference;

    if (qs_machine_feed(machine, w->samples, batch, err) < 0)
        return -1;
    const struct qs_tensor *input =
        qs_machine_value(machine, qs_machine_graph(machine)->inputs[w->input].value);
    size_t run = qs_shape_product(&input->shape, w->axis + 1, input->shape.rank);
    float *values = input->data;
    for (size_t c = 0; c < w->input_channels; c++) {
        struct qs_affine had = qs_preprocessing_map(&w->study->preprocessing, c);
        struct qs_affine wanted = qs_preprocessing_map(candidate->preprocessing, c);
        double gain = wanted.gain / had.gain;

        for (size_t first = c * run, count = qs_tensor_count(input); first < count;
             first += w->input_channels * run)
            for (size_t i = first; i < first + run; i++)
                values[i] = (float)((values[i] - had.offset) * gain + wanted.offset);
    }
    return 0;
}

static int sum_channels(void *context, int thread, const struct qs_batch *batch, void *totals,
                        struct qs_error *err)
{
    const struct candidate *candidate = context;
    const struct qs_reference *w = candidate->reference;
    struct qs_machine *machine = w->machines.of[thread];
    struct channel_sums *sums = totals;
    ptrdiff_t strides[QS_MAX_RANK];

    if (feed(candidate, machine, batch, err) < 0 ||
        qs_machine_run(machine, 0, w->end, nullptr, err) < 0)
        return -1;
    const struct qs_tensor *tensor = qs_machine_value(machine, w->value);
    if (!tensor)
        return 0;
    qs_tensor_strides(tensor, strides);
    const float *values = tensor->data;
    for (size_t i = 0, c = 0, count = qs_tensor_count(tensor); i < count;) {
        for (size_t end = i + (size_t)strides[w->value_axis]; i < end; i++) {
            sums[c].count++;
            sums[c].sum += values[i];
            sums[c].square_sum += (double)values[i] * values[i];
        }
        c = c + 1 == w->channels ? 0 : c + 1;
    }
    return 0;
}

static double median_of(const double *values, size_t count)
{
    g_autofree size_t *order = qs_order_falling(values, count);

    return values[order[count / 2]];
}

int qs_reference_residuals(struct qs_reference *w, const struct qs_preprocessing *preprocessing,
                           double *residuals, struct qs_error *err)
{
    g_autofree struct channel_sums *sums = g_new0(struct channel_sums, w->channels);
    g_autofree double *variances = g_new(double, w->channels);
    struct qs_tally tally = {"checking", sums, w->channels * sizeof *sums, sum_channels,
                             .context = &(struct candidate){w, preprocessing}};
    double least = 0;

    if (qs_tally_run(&tally, w->study->quantized, w->samples, w->study->job, err) < 0)
        return -1;
    for (size_t c = 0; c < w->channels; c++) {
        variances[c] = qs_tensor_get(w->variance, c);
        least = MAX(least, DEAD_VARIANCE * DEAD_VARIANCE * variances[c]);
    }
    least = MAX(least, DEAD_VARIANCE * median_of(variances, w->channels));
    for (size_t c = 0; c < w->channels; c++) {
        double mean = sums[c].sum / sums[c].count;
        double ratio = (sums[c].square_sum / sums[c].count - mean * mean) / variances[c];
        bool speaks = variances[c] > least && ratio > 0 && isfinite(ratio);

        residuals[2 * c] = speaks ? (mean - qs_tensor_get(w->mean, c)) / sqrt(variances[c]) : 0;
        residuals[2 * c + 1] = speaks ? log(ratio) / 2 : 0;
    }
    return 0;
}

static int count_hits(void *context, int thread, const struct qs_batch *batch, void *votes,
                      struct qs_error *err)
{
    const struct candidate *candidate = context;
    const struct qs_reference *w = candidate->reference;
    struct qs_machine *machine = w->machines.of[thread];
    struct qs_scratch scratch = {};
    struct qs_tensor output;
    int rc = -1;

    if (feed(candidate, machine, batch, err) == 0 &&
        qs_machine_run(machine, 0, qs_machine_graph(machine)->node_count, nullptr, err) == 0)
        rc = qs_machine_output(machine, 0, batch, &scratch, &output, err);
    if (rc == 0)
        qs_vote(votes, &output, &output, batch, w->samples->labels);
    g_free(scratch.data);
    return rc;
}

int qs_reference_top1(struct qs_reference *w, const struct qs_preprocessing *preprocessing,
                      double *top1, struct qs_error *err)
{
    struct qs_votes votes = {};
    struct qs_tally tally = {
        "checking",   &votes, sizeof votes, count_hits, &(struct candidate){w, preprocessing},
        .heavy = true};
    int rc = qs_tally_run(&tally, w->study->quantized, w->samples, w->study->job, err);

    *top1 = qs_share_of(votes.top1, votes.labelled);
    return rc;
}

static const struct qs_tensor *recorded(const struct qs_node *node, const char *name)
{
    const struct qs_attr *attr = qs_attr_find(node, name);

    return attr ? attr->tensor : nullptr;
}

/* A batch norm before any layer is still a node. One after a first layer has been folded into it,
 * and has left its statistics there. */
static void find_batch_norm(struct qs_reference *w)
{
    const struct qs_quantized *q = w->study->quantized;
    const struct qs_graph *model = q->model;
    size_t layer = 0;

    for (size_t i = 0; i < model->node_count && !w->mean; i++) {
        const struct qs_node *node = &model->nodes[i];
        bool is_layer = layer < q->layer_count && node->name == q->layers[layer].name;

        if (layer == 0 && node->op == qs_op_find("BatchNormalization")) {
            w->mean = qs_graph_constant(model, qs_node_input(node, 3));
            w->variance = qs_graph_constant(model, qs_node_input(node, 4));
            w->value = node->inputs[0];
            w->value_axis = 1;
            w->end = i;
            w->direct = true;
            w->channels = w->mean ? qs_tensor_count(w->mean) : 0;
        } else if (is_layer && q->layers[layer].weight) {
            w->mean = recorded(node, "expected_mean");
            w->variance = recorded(node, "expected_variance");
            w->value = node->outputs[0];
            w->value_axis = node->op->layout == QS_LAYOUT_CHANNELS_LAST
                                ? 1
                                : q->layers[layer].output_shape.rank - 1;
            w->end = i + 1;
            w->channels = qs_layer_channels(&q->layers[layer]);
        }
        w->layer = q->layer_count ? (int)layer : QS_NONE;
        layer += is_layer;
    }
    if (!w->mean || !w->variance || !w->channels || qs_tensor_count(w->mean) != w->channels ||
        qs_tensor_count(w->variance) != w->channels) {
        w->value = QS_NONE;
        w->layer = q->layer_count ? 0 : QS_NONE;
    }
}

static int note_peaks(void *context, int thread, const struct qs_batch *batch, void *peaks,
                      struct qs_error *err)
{
    const struct qs_reference *w = context;
    struct qs_machine *machine = w->machines.of[thread];
    int input = qs_machine_graph(machine)->inputs[w->input].value;

    if (qs_machine_feed(machine, w->samples, batch, err) < 0)
        return -1;
    for (size_t row = 0; row < batch->count; row++)
        ((double *)peaks)[batch->first + row] =
            qs_sample_peak(qs_machine_value(machine, input), row, batch->rows);
    return 0;
}

/* One outlier sample would pass for a wrong scale of all samples. */
static int choose_samples(struct qs_reference *w, struct qs_error *err)
{
    const struct qs_quantized *q = w->study->quantized;
    const struct qs_source *all = w->study->calibration;
    size_t count = MIN(all->count, qs_affordable(q, 6, MOST_SAMPLES));
    size_t chosen[MOST_SAMPLES];
    double peaks[MOST_SAMPLES] = {};
    struct qs_tally tally = {"checking", peaks, sizeof peaks, note_peaks, .context = w};
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        chosen[i] = i * all->count / count;
    w->samples = qs_source_select(all, q->model, chosen, count);
    if (qs_tally_run(&tally, q, w->samples, w->study->job, err) < 0)
        return -1;
    double median = median_of(peaks, count);
    for (size_t i = 0; i < count; i++)
        if (median == 0 || peaks[i] <= OUTLIER_RATIO * median)
            chosen[kept++] = chosen[i];
    g_free(w->samples);
    w->samples = qs_source_select(all, q->model, chosen, kept);
    return 0;
}

int qs_reference_start(struct qs_reference *w, const struct qs_study *study, struct qs_error *err)
{
    const struct qs_quantized *q = study->quantized;
    size_t float_inputs = 0;
    size_t tokens = 1;

    *w = (struct qs_reference){.study = study, .layer = QS_NONE};
    for (size_t i = 0; i < q->model->input_count; i++) {
        if (q->model->inputs[i].dtype == QS_FLOAT) {
            w->input = i;
            float_inputs++;
        }
    }
    find_batch_norm(w);
    if (w->value != QS_NONE && w->layer != QS_NONE)
        tokens = qs_layer_tokens(q, (size_t)w->layer);
    if (float_inputs != 1 || (w->value == QS_NONE && !study->calibration->labels) ||
        tokens * study->calibration->count < FEWEST_TOKENS)
        return 0;
    w->axis = qs_input_channel_axis(study, w->input);
    w->input_channels = w->axis == QS_NONE ? 1 : q->input_shapes[w->input].dim[w->axis];
    w->machines = qs_machines_start(q->model, study->job);
    if (choose_samples(w, err) == 0)
        return 1;
    qs_reference_stop(w);
    return -1;
}

void qs_reference_stop(struct qs_reference *w)
{
    qs_machines_stop(&w->machines);
    g_clear_pointer(&w->samples, g_free);
}
