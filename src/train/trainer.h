/* What the trainer's own files share. */
#pragma once

#include "exec/score.h"
#include "exec/tape.h"
#include "quantscope/train.h"

constexpr float QS_SMALLEST_SCALE = 1e-18F;

/* The parameters are one list, which checkpoints hold as it is. Each layer with quantized weights
 * has its levels (weights in scales, before rounding, as [rows][K]), its outputs for the mean
 * input, and its scales. The scale of each grid follows. Gradients and the optimiser's moments are
 * laid out alike.
 *
 * The outputs stand in for the bias, so that a weight which moves to another code shifts no mean.
 */
struct qs_trained_layer {
    size_t index;
    size_t levels, bias, scales; /* places in the list */
    enum qs_weight_scales mode;
    float *sizes;     /* the root mean square of each row's float weights */
    float input_size; /* and that of the layer's input */
    float *means;     /* of its inputs, roughly, as [groups][K] */
};

/* The quantizers that share one grid. */
struct qs_trained_grid {
    int value;    /* of the model's graph: the one whose range decides */
    int observed; /* of the simulation: that value before it is rounded */
    size_t scale; /* its place in the list */
    int lead;     /* the grid whose scale it takes from the first update on; often itself */
    enum qs_ranges mode;
};

struct qs_distilled_feature {
    int as_read; /* what the value's layer reads in the simulation */
    double weight;
};

/* What a pass adds up. */
struct qs_loss_sums {
    double loss;
    struct qs_scores scores;
};

/* What a thread has beside its lane, whose machines are the teacher and the student. */
struct qs_train_worker {
    struct qs_machine *recorder; /* the student again, keeping its values for the tape */
    struct qs_tape *tape;
    float *gradient;
    float *peaks; /* for each grid, the largest magnitudes below and above zero */
};

struct qs_trainer {
    struct qs_training *training;
    struct qs_quantized *q;
    const struct qs_job *job;

    struct qs_simulation *simulation;
    struct qs_trained_layer *layers;
    struct qs_trained_grid *grids;
    size_t layer_count, grid_count, parameter_count;
    int *grid_of;            /* for each value of the model's graph, or QS_NONE */
    int *quantizer_nodes;    /* for each such value with a grid, its node in the simulation */
    struct qs_grid *present; /* for each such value */

    struct qs_source *held_out, *trainees;
    size_t *order; /* the trainees, shuffled for the epoch below */
    size_t epoch;

    struct qs_runner *runner;
    struct qs_train_worker *workers;
    bool *distilled; /* for each value of the model's graph, as are the features */
    struct qs_distilled_feature *features;
    bool gives_probabilities; /* output 0 has been through a softmax */

    bool learns; /* in the present pass */

    /* Of the last pass, over all threads and ranks. */
    float *gradient, *peaks;
    struct qs_loss_sums tally;
};

static inline double qs_trainer_option(const struct qs_trainer *t, enum qs_train_option option)
{
    return t->training->options.value[option];
}

static inline float *qs_trainer_array(const struct qs_trainer *t, enum qs_train_array array)
{
    return t->training->arrays[array]->data;
}

/* The samples of one update. */
static inline size_t qs_trainer_batch(const struct qs_trainer *t)
{
    return (size_t)(qs_trainer_option(t, QS_TRAIN_BATCH) *
                    qs_trainer_option(t, QS_TRAIN_ACCUMULATE));
}

/* The weights of one row that share a scale. */
struct qs_block {
    size_t row;
    size_t first, count; /* within the layer's [rows][K] */
    size_t entry;        /* of the fit's scales and zero points */
    float low, high;     /* the outermost levels */
};

/* parameters.c */

/* Of ordinary samples; 0 for nullptr. */
double qs_mean_square(const struct qs_statistics *statistics);
/* A fit has row_count * blocks of these. */
struct qs_block qs_block_at(const struct qs_fit *fit, size_t index);
const float *qs_row_means(const struct qs_trainer *t, const struct qs_trained_layer *layer,
                          size_t row);
[[nodiscard]] int qs_parameters_lay_out(struct qs_trainer *t, struct qs_error *err);
/* Fills the list from the quantizer's fits and grids. */
[[nodiscard]] int qs_parameters_take(struct qs_trainer *t, struct qs_error *err);
/* Gives the simulation one layer's rounded weights and bias, after qs_ranges_apply. `matrix` is
 * room for the weights. */
void qs_parameters_apply(struct qs_trainer *t, const struct qs_trained_layer *layer, float *matrix);
/* Makes the simulation's present state the quantizer's own. */
[[nodiscard]] int qs_parameters_install(struct qs_trainer *t, struct qs_error *err);

/* ranges.c */

/* Finds the grids, and gives their scales places at the end of the list. */
void qs_ranges_lay_out(struct qs_trainer *t);
/* The length of QS_TRAIN_PEAKS. */
size_t qs_ranges_memory(const struct qs_trainer *t);
/* Widens `peaks` by the values of a finished run. */
void qs_ranges_observe(const struct qs_trainer *t, const struct qs_machine *machine, float *peaks);
/* Remembers the peaks of the update that is being made. */
void qs_ranges_remember(struct qs_trainer *t);
/* Gives the simulation its grids. */
void qs_ranges_apply(struct qs_trainer *t);

/* ties.c: gives grids their leads. */
void qs_ties_choose(struct qs_trainer *t);

/* vary.c */

/* Borrowed samples, each changed a little at random. */
struct qs_variation {
    struct qs_source source;
    const struct qs_source *samples;
    const struct qs_graph *model;
    uint64_t seed;
    float jitter, shift;
};

const struct qs_source *qs_variation_source(struct qs_variation *variation);

/* features.c */

void qs_distillation_choose(struct qs_trainer *t);
/* A qs_observer's `see`, given the lane, for the teacher's run after the recorder's: seeds the tape
 * at each distilled feature. */
[[nodiscard]] int qs_distill_feature(void *lane, int value, const struct qs_tensor *exact,
                                     struct qs_error *err);
/* Seeds the tape at a value of the recorder with factor * (actual - exact). */
[[nodiscard]] int qs_seed_difference(struct qs_lane *lane, int value, const struct qs_tensor *exact,
                                     float factor, struct qs_error *err);

/* loss.c */

bool qs_gives_probabilities(const struct qs_quantized *q);
/* Adds the cross-entropy of a finished run to the lane's sums, and seeds the tape if the machine is
 * the recorder. */
[[nodiscard]] int qs_cross_entropy_add(struct qs_lane *lane, const struct qs_machine *machine,
                                       struct qs_error *err);

/* passes.c */

[[nodiscard]] int qs_train_workers_start(struct qs_trainer *t, struct qs_error *err);
void qs_train_workers_stop(struct qs_trainer *t);
/* Both fill the tally with sums over the samples; the first also the gradient and the peaks. */
[[nodiscard]] int qs_pass_learn(struct qs_trainer *t, const struct qs_source *samples,
                                struct qs_error *err);
[[nodiscard]] int qs_pass_check(struct qs_trainer *t, struct qs_error *err);

/* update.c */

/* Moves the parameters against the gradient, which it uses up, and counts the step. */
void qs_update(struct qs_trainer *t);
/* Gives the simulation all the parameters. */
void qs_update_simulation(struct qs_trainer *t);
