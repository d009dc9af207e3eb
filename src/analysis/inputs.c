/* What the model's inputs look like, in the calibration data and in the held-out data. */
#include <math.h>

#include "analysis/preprocessing.h"

constexpr int MOST_SAMPLES = 1024;
constexpr size_t MOST_ELEMENTS = (size_t)1 << 25;
constexpr int COLOUR_CHANNELS = 4;
constexpr int FEWEST_TO_COMPARE = 16;
constexpr double DRIFT_RATIO = 2.5;

struct input_pass {
    const struct qs_study *study;
    struct qs_statistics **totals;
};

int qs_input_channel_axis(const struct qs_study *study, size_t input)
{
    const struct qs_shape *shape = &study->quantized->input_shapes[input];
    size_t given = study->preprocessing.channels;
    int last = shape->rank - 1;

    if (last < 1)
        return QS_NONE;
    if (given > 1)
        return shape->dim[1] == given ? 1 : shape->dim[last] == given ? last : QS_NONE;
    if (shape->dim[1] <= COLOUR_CHANNELS)
        return 1;
    if (shape->dim[last] <= COLOUR_CHANNELS)
        return last;
    return shape->dim[1] <= QS_MAX_INPUT_CHANNELS &&
                   study->quantized->model->inputs[input].dtype == QS_FLOAT
               ? 1
               : QS_NONE;
}

struct qs_spread qs_spread_of(const struct qs_statistics *statistics, int channel)
{
    size_t first = channel == QS_NONE ? 0 : (size_t)channel;
    size_t count = channel == QS_NONE ? statistics->channel_count : 1;
    double mean = 0;
    double square = 0;

    for (size_t c = first; c < first + count; c++) {
        mean += qs_channel_mean(statistics, c) / (double)count;
        square += qs_channel_mean_square(statistics, c) / (double)count;
    }
    return (struct qs_spread){mean, sqrt(MAX(square - mean * mean, 0))};
}

/* As a merge, so that the batches come in order. Reading is all the other work there is. */
static int observe_batch(struct qs_lane *lane, struct qs_error *err)
{
    const struct input_pass *gathering = lane->context;
    const struct qs_graph *model = gathering->study->quantized->model;
    const struct qs_machine *machine = lane->machines[QS_EXACT];
    const struct qs_batch *batch = &lane->batch;

    for (size_t i = 0; i < model->input_count; i++) {
        struct qs_tensor input = *qs_machine_value(machine, model->inputs[i].value);
        g_autoptr(qs_tensor) converted = nullptr;

        input.shape.dim[0] = batch->count;
        if (input.dtype != QS_FLOAT) {
            converted = qs_tensor_new(QS_FLOAT, &input.shape, err);
            if (!converted)
                return -1;
            for (size_t j = 0, count = qs_tensor_count(&input); j < count; j++)
                ((float *)converted->data)[j] = (float)qs_tensor_get(&input, j);
        }
        qs_statistics_add(gathering->totals[i], converted ? converted : &input,
                          qs_input_channel_axis(gathering->study, i),
                          lane->source->numbers + batch->first, batch->count, 0);
    }
    return 0;
}

static int observe_inputs(const struct qs_study *study, const struct qs_source *whole,
                          struct qs_statistics **totals, struct qs_error *err)
{
    const struct qs_quantized *q = study->quantized;
    size_t elements = 1;

    for (size_t i = 0; i < q->model->input_count; i++) {
        int axis = qs_input_channel_axis(study, i);

        totals[i] = qs_statistics_new(axis == QS_NONE ? 1 : MAX(q->input_shapes[i].dim[axis], 1));
        elements += qs_shape_count(&q->input_shapes[i]);
    }
    g_autofree struct qs_source *source =
        qs_source_spread(whole, CLAMP(MOST_ELEMENTS / elements, FEWEST_TO_COMPARE, MOST_SAMPLES));
    return qs_study_run(study, q->model,
                        &(struct qs_run){source, nullptr, observe_batch,
                                         &(struct input_pass){study, totals}, .stage = "checking",
                                         .per_task = 1, .on_every_rank = true},
                        err);
}

/* The mean of the samples' peaks is asked too, since one outlier sample can swell a deviation. */
static char *describe_drift(const char *name, const struct qs_statistics *calibration,
                            const struct qs_statistics *evaluation)
{
    struct qs_spread seen = qs_spread_of(calibration, QS_NONE);
    struct qs_spread held = qs_spread_of(evaluation, QS_NONE);
    double peaks = calibration->peak_sum / (double)calibration->samples /
                   (evaluation->peak_sum / (double)evaluation->samples);
    bool scaled = fabs(log(seen.std / held.std)) > log(DRIFT_RATIO) && fabs(log(peaks)) > log(2);

    if (MIN(calibration->count, evaluation->count) < FEWEST_TO_COMPARE ||
        (!scaled && fabs(seen.mean - held.mean) <= 1.25 * MAX(seen.std, held.std)))
        return nullptr;
    return g_strdup_printf("Input '%s' has mean %.3g and deviation %.3g in the calibration data, "
                           "but %.3g and %.3g in the held-out data",
                           name, seen.mean, seen.std, held.mean, held.std);
}

struct qs_input_check *qs_check_inputs(const struct qs_study *study, struct qs_error *err)
{
    const struct qs_graph *model = study->quantized->model;
    struct qs_input_check *check = g_new0(struct qs_input_check, 1);

    check->input_count = model->input_count;
    check->calibration = g_new0(struct qs_statistics *, model->input_count);
    check->evaluation = g_new0(struct qs_statistics *, model->input_count);
    if (observe_inputs(study, study->calibration, check->calibration, err) < 0 ||
        (study->evaluation &&
         observe_inputs(study, study->evaluation, check->evaluation, err) < 0) ||
        qs_judge_preprocessing(study, check, err) < 0) {
        qs_input_check_free(check);
        return nullptr;
    }
    for (size_t i = 0; study->evaluation && !check->drift && i < model->input_count; i++)
        check->drift = describe_drift(model->values[model->inputs[i].value].name,
                                      check->calibration[i], check->evaluation[i]);
    return check;
}

void qs_input_check_free(struct qs_input_check *check)
{
    if (!check)
        return;
    for (size_t i = 0; i < check->input_count; i++) {
        qs_statistics_free(check->calibration[i]);
        qs_statistics_free(check->evaluation[i]);
    }
    g_free(check->calibration);
    g_free(check->evaluation);
    g_free(check->verdict);
    g_free(check->drift);
    g_free(check);
}
