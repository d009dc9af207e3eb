/* What the files of this folder share. */
#pragma once

#include "exec/runner.h"
#include "quantscope/fitter.h"

constexpr uint64_t QS_RESCALING_UNKNOWN = UINT64_MAX;

/* structure.c */

/* A graph and all that follows from it alone. It is shared, and never changed. `model` is the
 * structure that it is a rescaling of, or nullptr. Takes over the graph. */
[[nodiscard]] struct qs_structure *qs_structure_new(struct qs_graph *graph,
                                                    const struct qs_shape *input_shapes,
                                                    const struct qs_structure *model,
                                                    struct qs_error *err);
struct qs_structure *qs_structure_share(struct qs_structure *structure);
void qs_structure_free(struct qs_structure *structure);
/* Gives q a structure, which is taken over, and new quantizers. Its layers keep their fits. */
void qs_adopt_structure(struct qs_quantized *q, struct qs_structure *structure);
void qs_release_quantizers(struct qs_quantized *q);
bool qs_is_clamp(const struct qs_graph *graph, const struct qs_node *node);
size_t qs_channel_count(const struct qs_quantized *q, int value);

/* effects.c: a new array of each value's qs_effect_flag. */
uint8_t *qs_find_effects(const struct qs_graph *graph, const struct qs_tensor *tensors);

/* layers.c */

/* After `skip`, the format and the target's limit. */
int qs_weight_bits(const struct qs_target *target, const struct qs_settings *settings);
int qs_activation_bits(const struct qs_target *target, const struct qs_settings *settings);
/* Those of a layer, for the quantizer of a value. */
struct qs_settings qs_settings_for(const struct qs_quantized *q, size_t layer, int value);
/* The format, bounds and arrangement of scales that the plan gives a weight, without any arrays. */
struct qs_fit qs_layer_layout(const struct qs_quantized *q, size_t index);
struct qs_fit qs_constant_layout(const struct qs_quantized *q, int value);
const struct qs_rounding *qs_layer_rounding(const struct qs_quantized *q, size_t layer);
bool qs_is_convolution(const struct qs_quantized *q, size_t layer);
bool qs_layer_needs_fisher(const struct qs_quantized *q, size_t layer);
/* Adds the mean of each input, as [groups][width], to `means`. Needs statistics. */
[[nodiscard]] int qs_layer_mean_inputs(const struct qs_quantized *q, size_t index, double *means,
                                       struct qs_error *err);

/* quantized.c: places the quantizers, chooses their grids, and marks which fits are fresh. */
void qs_refresh(struct qs_quantized *q);

/* placement.c */
void qs_place(struct qs_quantized *q);

/* stamps.c */

/* Makes anew each grid whose settings have changed; with `keep`, takes it as theirs instead. */
void qs_choose_grids(struct qs_quantized *q, bool keep);
/* Gives each weight the stamp of all that its fit depends on, and sets `fresh`. */
void qs_stamp_weights(struct qs_quantized *q);
/* Of the settings that decide the rescaling; 0 if they ask for none. */
uint64_t qs_rescale_key(const struct qs_quantized *q);

/* observe.c: fills the statistics of the values beside layers, and of others that lead a grid. */
[[nodiscard]] int qs_observe(struct qs_quantized *q, const struct qs_source *source,
                             const char *stage, const struct qs_job *job, struct qs_error *err);

/* rescale/rescale.c: replaces the graph if the plan now asks for another. */
[[nodiscard]] int qs_rescale(struct qs_fitter *fitter, struct qs_quantized *q,
                             const struct qs_job *job, struct qs_error *err);
void qs_channel_statistics_free(struct qs_channel_statistics *original);

/* weights.c: each gives a weight a new fit, which is fresh. */

struct qs_fit_request {
    size_t layer;
    const float *weights;               /* as [rows][width], if the caller has them so */
    const struct qs_hessian_sums *sums; /* without them, weights are rounded to nearest */
    const struct qs_fisher *fisher;
    struct qs_progress from, to;
};

[[nodiscard]] int qs_fit_layer(struct qs_quantized *q, const struct qs_fit_request *request,
                               const struct qs_job *job, struct qs_error *err);
[[nodiscard]] int qs_fit_constant(struct qs_quantized *q, int value, const struct qs_job *job,
                                  struct qs_error *err);

/* sweep.c: fits the layers that are not fresh, in order. */
[[nodiscard]] int qs_sweep(struct qs_quantized *q, const struct qs_source *source,
                           const struct qs_job *job, struct qs_error *err);

/* fallback.c: gives nearest rounding to the layers whose fits lose to it. All must be fresh. */
[[nodiscard]] int qs_fall_back(struct qs_quantized *q, const struct qs_source *validation,
                               const struct qs_job *job, struct qs_error *err);
