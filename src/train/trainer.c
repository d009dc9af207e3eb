/* A run of training: which samples come when, and when the held-out ones are asked. */
#include "train/trainer.h"

#include <math.h>

#include "base/random.h"

constexpr int HELD_OUT_PART = 8;
constexpr int MOST_HELD_OUT = 512;
constexpr int SAMPLES_PER_CHECKED = 4;
constexpr int FEWEST_CHECKS = 8;
/* On n held-out samples, a state must be below the first one's loss by this over root n of it. */
constexpr double MARGIN = 0.5;
/* Unless told, a run has as many epochs as fit in a budget of the model's multiplications. */
constexpr double EPOCH_BUDGET = 6e12;
constexpr int FEWEST_EPOCHS = 8;
constexpr int MOST_EPOCHS = 40;

struct qs_training *qs_training_new(const struct qs_train_options *options)
{
    struct qs_training *training = g_new0(struct qs_training, 1);

    training->options = *options;
    return training;
}

static void drop_arrays(struct qs_training *training)
{
    for (int i = 0; i < QS_TRAIN_ARRAY_COUNT; i++)
        g_clear_pointer(&training->arrays[i], qs_tensor_free);
}

void qs_training_free(struct qs_training *training)
{
    if (training)
        drop_arrays(training);
    g_free(training);
}

bool qs_training_finished(const struct qs_training *training)
{
    const struct qs_training_history *history = &training->history;

    return history->count > 0 && history->points[history->count - 1].step == history->steps;
}

/* Whether the fitter's validation samples will do. Others have been fitted on, and flatter the
 * start. */
static bool uses_validation(const struct qs_train_options *options, const struct qs_fitter *fitter)
{
    return fitter->validation &&
           (size_t)options->value[QS_TRAIN_HELD_OUT] <= fitter->validation->count;
}

static size_t held_out_of(const struct qs_train_options *options, const struct qs_fitter *fitter)
{
    size_t chosen = (size_t)options->value[QS_TRAIN_HELD_OUT];
    size_t offered =
        fitter->validation ? fitter->validation->count : fitter->source->count / HELD_OUT_PART;

    return chosen ? chosen : CLAMP(offered, 1, MOST_HELD_OUT);
}

int qs_train_check(const struct qs_train_options *options, const struct qs_graph *model,
                   const struct qs_fitter *fitter, struct qs_error *err)
{
    const struct qs_source *source = fitter->source;
    bool labels = options->value[QS_TRAIN_LOSS] == QS_LOSS_LABELS;

    if (!uses_validation(options, fitter) && held_out_of(options, fitter) >= source->count)
        return qs_error_set(err, "holding out %zu of the %zu samples leaves none to train on",
                            held_out_of(options, fitter), source->count);
    if (labels && !source->labels)
        return qs_error_set(err, "the loss 'labels' needs labels, and the samples have none");
    for (size_t i = 0; i < (labels ? 1 : model->output_count); i++)
        if (model->outputs[i].dtype == QS_FLOAT)
            return 0;
    return qs_error_set(err, "the output '%s' is not float, so there is no loss to train on",
                        model->values[model->outputs[0].value].name);
}

static double epochs_for(const struct qs_trainer *t, size_t samples)
{
    double macs = 1;

    if (qs_trainer_option(t, QS_TRAIN_EPOCHS) > 0)
        return qs_trainer_option(t, QS_TRAIN_EPOCHS);
    for (size_t i = 0; i < t->q->layer_count; i++)
        macs += (double)t->q->layers[i].macs;
    return CLAMP(floor(EPOCH_BUDGET / macs / (double)samples), FEWEST_EPOCHS, MOST_EPOCHS);
}

static int plan_history(struct qs_trainer *t, struct qs_error *err)
{
    struct qs_training_history *history = &t->training->history;
    size_t samples = t->trainees->count;
    size_t held_out = t->held_out->count;
    size_t steps = (size_t)qs_trainer_option(t, QS_TRAIN_STEPS);

    if (!steps)
        steps =
            (size_t)ceil(epochs_for(t, samples) * (double)samples / (double)qs_trainer_batch(t));
    if (history->count &&
        (history->steps != steps || history->held_out != held_out || history->samples != samples))
        return qs_error_set(err, "the saved training was begun on other samples");
    history->steps = steps;
    history->samples = samples;
    history->held_out = held_out;
    return 0;
}

static void split_samples(struct qs_trainer *t, const struct qs_fitter *fitter)
{
    size_t count = held_out_of(&t->training->options, fitter);

    if (uses_validation(&t->training->options, fitter)) {
        t->held_out = qs_source_spread(fitter->validation, count);
        t->trainees = qs_source_spread(fitter->source, fitter->source->count);
    } else {
        t->held_out = qs_source_split(fitter->source, count, t->q->plan->seed, &t->trainees);
    }
    t->order = g_new(size_t, t->trainees->count);
    t->epoch = SIZE_MAX;
}

/* The epochs follow each other without a gap, each in an order that depends on the seed alone. */
static size_t sample_at(struct qs_trainer *t, size_t position)
{
    size_t count = t->training->history.samples;

    if (t->epoch != position / count) {
        uint64_t random = qs_random_stream(t->q->plan->seed, position / count);

        t->epoch = position / count;
        for (size_t i = 0; i < count; i++) {
            size_t other = qs_random_next(&random) % (i + 1);

            t->order[i] = other < i ? t->order[other] : 0;
            t->order[other] = i;
        }
    }
    return t->order[position % count];
}

static bool all_within(const float *values, size_t count, float least)
{
    for (size_t i = 0; i < count; i++)
        if (!(values[i] >= least && values[i] <= G_MAXFLOAT))
            return false;
    return true;
}

static bool arrays_are_valid(const struct qs_trainer *t)
{
    for (int i = 0; i < QS_TRAIN_ARRAY_COUNT; i++) {
        const struct qs_tensor *array = t->training->arrays[i];
        size_t count = i == QS_TRAIN_PEAKS ? qs_ranges_memory(t) : t->parameter_count;

        if (!array || array->dtype != QS_FLOAT || qs_tensor_count(array) != count ||
            !all_within(array->data, count, i >= QS_TRAIN_VARIANCE ? 0 : -G_MAXFLOAT))
            return false;
    }
    const float *parameters = qs_trainer_array(t, QS_TRAIN_PARAMETERS);
    for (size_t i = 0; i < t->layer_count; i++) {
        const struct qs_fit *fit = t->q->layers[t->layers[i].index].fit;

        if (!all_within(parameters + t->layers[i].scales, fit->scale_rows * fit->blocks,
                        FLT_TRUE_MIN))
            return false;
    }
    return t->training->signal > 0 &&
           all_within(parameters + t->parameter_count - t->grid_count, t->grid_count, FLT_TRUE_MIN);
}

static int start_arrays(struct qs_trainer *t, struct qs_error *err)
{
    if (t->training->history.count > 0)
        return arrays_are_valid(t) ? 0
                                   : qs_error_set(err, "the saved training does not fit the model");
    drop_arrays(t->training);
    for (int i = 0; i < QS_TRAIN_ARRAY_COUNT; i++) {
        size_t count = i == QS_TRAIN_PEAKS ? qs_ranges_memory(t) : t->parameter_count;

        t->training->arrays[i] = qs_tensor_new(QS_FLOAT, &(struct qs_shape){1, {count}}, err);
        if (!t->training->arrays[i])
            return -1;
    }
    return qs_parameters_take(t, err);
}

static int check_formats(const struct qs_quantized *q, struct qs_error *err)
{
    for (size_t i = 0; i < q->layer_count; i++)
        if (q->layers[i].fit->format != QS_INT)
            return qs_error_set(err, "layer '%s': only integers can be trained", q->layers[i].name);
    for (size_t value = 0; value < q->graph->value_count; value++)
        if (q->quantizers[value].grid.format != QS_INT)
            return qs_error_set(err, "tensor '%s': only integers can be trained",
                                q->quantizers[value].name);
    return 0;
}

static int start(struct qs_trainer *t, const struct qs_fitter *fitter, struct qs_error *err)
{
    if (qs_train_check(&t->training->options, t->q->graph, fitter, err) < 0)
        return -1;
    split_samples(t, fitter);
    if (plan_history(t, err) < 0)
        return -1;
    t->simulation = qs_simulation_new(t->q, err);
    if (!t->simulation || check_formats(t->q, err) < 0 || qs_parameters_lay_out(t, err) < 0)
        return -1;
    qs_ranges_lay_out(t);
    qs_ties_choose(t);
    if (t->parameter_count == 0)
        return qs_error_set(err, "nothing is quantized, so there is nothing to train");
    if (qs_train_workers_start(t, err) < 0 || start_arrays(t, err) < 0)
        return -1;
    t->gives_probabilities = qs_gives_probabilities(t->q);
    qs_distillation_choose(t);
    qs_update_simulation(t);
    t->training->grids = t->present;
    return 0;
}

struct qs_trainer *qs_trainer_new(struct qs_training *training, struct qs_quantized *quantized,
                                  const struct qs_fitter *fitter, const struct qs_job *job,
                                  struct qs_error *err)
{
    struct qs_trainer *t = g_new(struct qs_trainer, 1);

    *t = (struct qs_trainer){.training = training, .q = quantized, .job = job};
    if (start(t, fitter, err) < 0)
        g_clear_pointer(&t, qs_trainer_free);
    return t;
}

void qs_trainer_free(struct qs_trainer *t)
{
    if (!t)
        return;
    t->training->grids = nullptr;
    qs_train_workers_stop(t);
    for (size_t i = 0; i < t->layer_count; i++) {
        g_free(t->layers[i].sizes);
        g_free(t->layers[i].means);
    }
    qs_simulation_free(t->simulation);
    g_free(t->layers);
    g_free(t->grids);
    g_free(t->grid_of);
    g_free(t->quantizer_nodes);
    g_free(t->present);
    g_free(t->distilled);
    g_free(t->features);
    g_free(t->held_out);
    g_free(t->trainees);
    g_free(t->order);
    g_free(t);
}

/* Distillation is measured as noise over signal, so that the loss reads as an SQNR. */
static double mean_loss(const struct qs_trainer *t, size_t samples)
{
    if (qs_trainer_option(t, QS_TRAIN_LOSS) == QS_LOSS_LABELS)
        return t->tally.loss / (double)samples;
    return t->tally.scores.of[QS_SQNR].errors.noise / t->training->signal / (double)samples;
}

static int learn(struct qs_trainer *t, struct qs_error *err)
{
    size_t count = qs_trainer_batch(t);
    g_autofree size_t *samples = g_new(size_t, count);
    g_autofree struct qs_source *batch = nullptr;
    struct qs_variation variation = {
        .model = t->q->model,
        .seed = qs_random_stream(~t->q->plan->seed, t->training->history.step),
        .jitter = (float)qs_trainer_option(t, QS_TRAIN_JITTER),
        .shift = (float)qs_trainer_option(t, QS_TRAIN_SHIFT),
    };
    bool matches = qs_trainer_option(t, QS_TRAIN_LOSS) == QS_LOSS_DISTILL;

    for (size_t i = 0; i < count; i++)
        samples[i] = sample_at(t, t->training->history.step * count + i);
    variation.samples = batch = qs_source_select(t->trainees, samples, count);
    if (qs_pass_learn(t, matches ? qs_variation_source(&variation) : batch, err) < 0)
        return -1;
    t->training->loss_sum += mean_loss(t, count);
    qs_update(t);
    return 0;
}

/* Checks take far fewer samples than the updates between them, unless the run is short. */
static size_t steps_per_check(const struct qs_trainer *t)
{
    const struct qs_training_history *history = &t->training->history;
    size_t worthwhile = qs_divide_up(SAMPLES_PER_CHECKED * history->held_out, qs_trainer_batch(t));

    return CLAMP(worthwhile, qs_divide_up(history->steps, QS_MAX_CHECKS - 1),
                 qs_divide_up(history->steps, FEWEST_CHECKS));
}

static int check(struct qs_trainer *t, struct qs_error *err)
{
    struct qs_training *training = t->training;
    struct qs_training_history *history = &training->history;
    struct qs_training_point *point = &history->points[history->count];

    if (qs_pass_check(t, err) < 0)
        return -1;
    if (history->count == 0)
        training->signal =
            MAX(t->tally.scores.of[QS_SQNR].errors.signal / (double)history->held_out, 1e-30);
    struct qs_accuracy accuracy = qs_accuracy_of(&t->tally.scores.of[QS_SQNR].errors, 1);
    *point = (struct qs_training_point){
        .step = history->step,
        .loss =
            history->count ? training->loss_sum / (double)(history->step - point[-1].step) : NAN,
        .held_out_loss = mean_loss(t, history->held_out),
        .cosine_error = accuracy.cosine_error,
        .sqnr_db = accuracy.sqnr_db,
    };
    double to_beat = history->points[history->best].held_out_loss;
    if (point->held_out_loss <
        to_beat * (history->best ? 1 : 1 - MARGIN / sqrt((double)history->held_out))) {
        if (qs_parameters_install(t, err) < 0)
            return -1;
        history->best = history->count;
    }
    history->count++;
    training->loss_sum = 0;
    if (qs_training_finished(training))
        drop_arrays(training);
    return 0;
}

int qs_trainer_advance(struct qs_trainer *t, struct qs_error *err)
{
    const struct qs_training_history *history = &t->training->history;

    if (history->count == QS_MAX_CHECKS)
        return qs_error_set(err, "the saved training does not fit its options");
    if (history->step >= MIN(history->count * steps_per_check(t), history->steps))
        return check(t, err);
    return learn(t, err);
}
