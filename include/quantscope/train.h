/* Quantization-aware training of a fitted model's weights, biases and scales.
 *
 * The quantized model always holds the best state that the held-out samples have seen, as ordinary
 * fits and grids. Everything else that the run needs to go on is in a qs_training, so the two
 * together are a checkpoint, between calls and from within job->report. */
#ifndef QUANTSCOPE_TRAIN_H
#define QUANTSCOPE_TRAIN_H

#include "quantscope/fitter.h"

enum qs_train_option {
    QS_TRAIN_EPOCHS, /* 0: chosen by their cost */
    QS_TRAIN_STEPS,  /* 0: as many as the epochs take */
    QS_TRAIN_BATCH,
    QS_TRAIN_ACCUMULATE,
    QS_TRAIN_RATE,
    QS_TRAIN_OPTIMIZER,
    QS_TRAIN_SCHEDULE,
    QS_TRAIN_LOSS,
    QS_TRAIN_FEATURE_WEIGHT,
    QS_TRAIN_JITTER,
    QS_TRAIN_SHIFT,
    QS_TRAIN_RANGES,
    QS_TRAIN_WINDOW,
    QS_TRAIN_WEIGHT_SCALES,
    QS_TRAIN_HELD_OUT, /* 0: a share of the samples */
    QS_TRAIN_OPTION_COUNT,
};

enum qs_optimizer {
    QS_ADAM,
    QS_SGD,
};

enum qs_schedule {
    QS_SCHEDULE_COSINE,
    QS_SCHEDULE_LINEAR,
    QS_SCHEDULE_CONSTANT,
};

enum qs_loss {
    QS_LOSS_DISTILL,
    QS_LOSS_LABELS,
};

enum qs_ranges {
    QS_RANGES_LEARNED,
    QS_RANGES_MOVING,
    QS_RANGES_WINDOW,
    QS_RANGES_FIXED,
};

enum qs_weight_scales {
    QS_SCALES_LEARNED,
    QS_SCALES_ABSMAX,
    QS_SCALES_FIXED,
};

/* Choices are held as their index. Files store them by name. */
struct qs_train_options {
    double value[QS_TRAIN_OPTION_COUNT];
};

extern const struct qs_setting_info qs_train_option_table[QS_TRAIN_OPTION_COUNT];

struct qs_train_options qs_train_options_default(void);
/* Checks and takes every member of an object. */
[[nodiscard]] int qs_train_options_update(struct qs_train_options *options, const json_t *object,
                                          struct qs_error *err);
/* A new object of all the options, as a user would write them. */
json_t *qs_train_options_json(const struct qs_train_options *options);

/* Refuses options that the model or the samples cannot serve. */
[[nodiscard]] int qs_train_check(const struct qs_train_options *options,
                                 const struct qs_graph *model, const struct qs_fitter *fitter,
                                 struct qs_error *err);

/* One check on the held-out samples. */
struct qs_training_point {
    size_t step;
    double loss; /* the mean of the steps since the point before; NaN at step 0 */
    double held_out_loss, cosine_error, sqnr_db;
};

constexpr int QS_MAX_CHECKS = 64;

/* How a run has gone. Plain data, for showing. */
struct qs_training_history {
    size_t step, steps; /* updates made, and planned */
    size_t samples, held_out;
    size_t best; /* the point whose state the quantized model holds */
    size_t count;
    struct qs_training_point points[QS_MAX_CHECKS];
};

enum qs_train_array {
    QS_TRAIN_PARAMETERS,
    QS_TRAIN_MOMENTUM,
    QS_TRAIN_VARIANCE,
    QS_TRAIN_PEAKS, /* behind moving and windowed ranges */
    QS_TRAIN_ARRAY_COUNT,
};

struct qs_training {
    struct qs_train_options options;
    struct qs_training_history history;
    double loss_sum;      /* of the steps since the last point */
    double signal;        /* the float model's squared outputs, for an average sample */
    double gradient_size; /* of the first step, to which SGD's rate refers */
    /* Lists of floats; nullptr before the run has begun and after it has finished. */
    struct qs_tensor *arrays[QS_TRAIN_ARRAY_COUNT];
    /* While there is a trainer: the present grid of each value of the model's graph. */
    const struct qs_grid *grids;
};

struct qs_training *qs_training_new(const struct qs_train_options *options);
void qs_training_free(struct qs_training *training);
bool qs_training_finished(const struct qs_training *training);

/* Begins or resumes a run, borrowing everything. The quantized model must be ready and calibrated,
 * and to resume, both it and the samples must be those that the run was left with. */
[[nodiscard]] struct qs_trainer *qs_trainer_new(struct qs_training *training,
                                                struct qs_quantized *quantized,
                                                const struct qs_fitter *fitter,
                                                const struct qs_job *job, struct qs_error *err);
void qs_trainer_free(struct qs_trainer *trainer);
/* Makes the next update or the next check, and changes nothing if it fails or is cancelled. The run
 * must not have finished. */
[[nodiscard]] int qs_trainer_advance(struct qs_trainer *trainer, struct qs_error *err);

#endif
