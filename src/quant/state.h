/* What the quantizer's own files share. */
#ifndef QS_QUANT_STATE_H
#define QS_QUANT_STATE_H

#include "exec/pass.h"
#include "quantscope/quantized.h"

/* Of one value of the quantizer's graph. */
struct qs_watch {
    bool observed; /* some plan could quantize it, or the report wants it */
    int channel_axis;
    size_t channel_count;
    uint64_t grid_key; /* of the choices that the quantizer's grid was made from; 0 for none */
};

/* The model as it came, observed on two sets of samples. Factors are made from the first and judged
 * on both, since a channel's peak in a few samples can be far below its peak in others. */
struct qs_channel_statistics {
    struct qs_quantized *first;
    struct qs_statistics **second; /* for each value */
    double share;                  /* of all samples that each set is */
};

constexpr uint64_t QS_RESCALE_UNKNOWN = UINT64_MAX;

struct qs_quantized_private {
    /* Of the present graph. */
    struct qs_link *links;
    struct qs_tensor *tensors; /* each value's type and shape in the smallest batch, without data */
    struct qs_watch *watches;
    int *node_layers;         /* each node's layer, or QS_NONE */
    uint64_t *weight_digests; /* of each layer's weight and bias */
    struct qs_batching batching;

    uint64_t rescaled_for; /* the qs_rescale_key that the graph answers */
    struct qs_channel_statistics *original;

    /* Kept for the analyses while the graph and the samples last (see analysis/study.c). */
    struct qs_quantized *twins;
    size_t twin_samples;
};

/* layers.c: makes `graph` (taken over) the quantizer's, with new layers and quantizers. Fits stay.
 */
[[nodiscard]] int qs_adopt_graph(struct qs_quantized *q, struct qs_graph *graph,
                                 struct qs_error *err);
void qs_release_graph(struct qs_quantized *q);
const struct qs_node *qs_layer_node(const struct qs_quantized *q, size_t layer);
/* Of a layer with a shortcut: the Add's output, after its ReLU or Clip if it has one. */
int qs_layer_sum(const struct qs_quantized *q, const struct qs_layer *layer);
/* The float bias, or nullptr. */
const float *qs_layer_bias(const struct qs_quantized *q, size_t layer);
double qs_layer_setting(const struct qs_quantized *q, size_t layer, enum qs_setting setting);
/* The width that a layer's settings ask for its input, which may be shared with another layer. */
int qs_layer_wanted_bits(const struct qs_quantized *q, size_t layer);
/* The width, bounds and arrangement of scales that the plan gives a layer, without any arrays. */
struct qs_fit qs_layer_layout(const struct qs_quantized *q, size_t index);
bool qs_layer_is_symmetric(const struct qs_quantized *q, size_t layer);
const struct qs_rounding *qs_layer_rounding(const struct qs_quantized *q, size_t layer);
bool qs_layer_needs_hessian(const struct qs_quantized *q, size_t layer);
bool qs_layer_needs_fisher(const struct qs_quantized *q, size_t layer);
/* Adds the mean of each input, as [groups][width], to `means`. Needs statistics. */
[[nodiscard]] int qs_layer_mean_inputs(const struct qs_quantized *q, size_t index, double *means,
                                       struct qs_error *err);
/* The scale of the layer's input if its bias is to be a multiple of that times the weight scale. */
float qs_layer_bias_scale(const struct qs_quantized *q, size_t layer);

/* fit.c */
size_t qs_packed_bytes(int bits, size_t weights, size_t scales, size_t rows, bool zero_points);

/* placement.c: decides which quantizers are quantized, and chooses their grids if calibrated. */
void qs_place(struct qs_quantized *q);
/* Whether a node reads a value through its quantizer. */
bool qs_reads_quantized(const struct qs_quantized *q, int node, int value);
void qs_choose_grids(struct qs_quantized *q);
/* Takes the present grids as those of the present settings. */
void qs_keep_grids(struct qs_quantized *q);

/* stamps.c: gives each layer the stamp of all that its fit depends on, and sets `fresh`. */
void qs_stamp_layers(struct qs_quantized *q);
uint64_t qs_mix(uint64_t hash, double value);

/* observe.c: fills the statistics of every observed quantizer. */
[[nodiscard]] int qs_observe(struct qs_quantized *q, const struct qs_source *source,
                             const char *stage, const struct qs_job *job, struct qs_error *err);

/* rescale/rescale.c: of the settings that decide the rescaling; 0 if they ask for none. */
uint64_t qs_rescale_key(const struct qs_quantized *q);
/* Replaces the graph if the plan now asks for another. */
[[nodiscard]] int qs_rescale(struct qs_quantized *q, const struct qs_source *source,
                             const struct qs_job *job, struct qs_error *err);

void qs_channel_statistics_free(struct qs_channel_statistics *original);

/* simulation.c: like qs_simulation_new, but a layer that is not fresh cannot run until updated. */
[[nodiscard]] struct qs_simulation *
qs_simulation_draft(const struct qs_quantized *q, const unsigned char *parts, struct qs_error *err);
[[nodiscard]] int qs_simulation_update(struct qs_simulation *simulation,
                                       const struct qs_quantized *q, size_t index,
                                       struct qs_error *err);

/* sweep.c: fits the layers that are not fresh, in order. */
[[nodiscard]] int qs_sweep(struct qs_quantized *q, const struct qs_source *source,
                           const struct qs_job *job, struct qs_error *err);

#endif
