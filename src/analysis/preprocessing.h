/* Judging the samples' preprocessing by what the model remembers of its training. */
#pragma once

#include "analysis/study.h"

/* inputs.c: the axis that a mean and a std run along, or QS_NONE. */
int qs_input_channel_axis(const struct qs_study *study, size_t input);

/* preprocessing.c: sets the check's state, layer, verdict and remedy. */
[[nodiscard]] int qs_judge_preprocessing(const struct qs_study *study, struct qs_input_check *check,
                                         struct qs_error *err);

/* reference.c: the first batch norm, or failing that the labels. */
struct qs_reference {
    const struct qs_study *study;
    size_t input; /* the model's only float input */
    int axis;
    size_t input_channels;
    struct qs_source *samples;

    /* What the batch norm expects of a value; `value` is QS_NONE if the labels must speak. */
    int value, value_axis, layer;
    bool direct; /* no layer comes before it */
    size_t end;  /* of the nodes that lead to it */
    const struct qs_tensor *mean, *variance;
    size_t channels;

    struct qs_runner *runner;
};

/* 1 if there is a reference, which must then be stopped; 0 if there is none. */
[[nodiscard]] int qs_reference_start(struct qs_reference *reference, const struct qs_study *study,
                                     struct qs_error *err);
void qs_reference_stop(struct qs_reference *reference);
/* For each channel of the batch norm, two numbers that are 0 if the samples, preprocessed that way,
 * match it: the shift of the mean in deviations, and the log of the ratio of the deviations. */
[[nodiscard]] int qs_reference_residuals(struct qs_reference *reference,
                                         const struct qs_preprocessing *preprocessing,
                                         double *residuals, struct qs_error *err);
/* The float model's top-1 with that preprocessing; NaN if its output is no class scores. */
[[nodiscard]] int qs_reference_top1(struct qs_reference *reference,
                                    const struct qs_preprocessing *preprocessing, double *top1,
                                    struct qs_error *err);

/* x * gain + offset */
struct qs_affine {
    double gain, offset;
};

struct qs_affine qs_preprocessing_map(const struct qs_preprocessing *preprocessing, size_t channel);
