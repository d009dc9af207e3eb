/* A model on its way to integers: graph, plan, statistics, placement, fits.
 *
 * Fields are for reading, between calls or from within job->report. After a failed or cancelled
 * call the state is whole: finished layers keep their fits, and the next call goes on from there.
 * The result depends on the model, samples and plan alone, not on the way there. */
#ifndef QUANTSCOPE_QUANTIZED_H
#define QUANTSCOPE_QUANTIZED_H

#include "quantscope/fit.h"
#include "quantscope/job.h"
#include "quantscope/plan.h"
#include "quantscope/source.h"
#include "quantscope/statistics.h"

/* A linear node. It has weights, or is a product of two computed tensors. */
struct qs_layer {
    const char *name, *op; /* borrowed from the model */
    int node;              /* in the quantizer's graph, as are the values below */
    int input, output;
    int operand;  /* the second computed input, or QS_NONE */
    int result;   /* the output, after the ReLU or Clip that alone reads it if there is one */
    int shortcut; /* what a residual Add joins to the output, if computed earlier; or QS_NONE */
    struct qs_tensor *weight; /* borrowed from the graph; nullptr if there are none */
    struct qs_rows rows;
    size_t params;
    size_t macs;                               /* for one sample */
    struct qs_shape input_shape, output_shape; /* for the smallest batch */
    struct qs_fit *fit;                        /* the last finished fit, or nullptr */
    bool fresh;                                /* the fit is that of the present plan */
    uint64_t stamp;                            /* private */
};

/* A value of the graph, and its quantizer if the plan gives it one. */
struct qs_quantizer {
    struct qs_statistics *statistics; /* nullptr if not observed (yet) */
    bool enabled;
    bool for_all; /* every reader sees the quantized value, not only the layers that asked for it */
    int layer;    /* whose settings decide the grid */
    int leader;   /* the value whose statistics decide the grid; often this one */
    struct qs_scheme scheme;
    struct qs_grid grid; /* the scale is 0 until calibrated */
};

struct qs_quantized {
    struct qs_graph *model; /* as it was given */
    /* The same function and the same layers, with channels rescaled as the plan's `equalize` and
     * `smooth` ask. It may be replaced by any call below. */
    struct qs_graph *graph;
    bool rescaled; /* graph differs from model */
    struct qs_plan *plan;
    struct qs_layer *layers;
    size_t layer_count;
    struct qs_quantizer *quantizers; /* one for each value of graph */
    struct qs_shape *input_shapes;   /* of one sample, as in qs_source */
    bool calibrated;                 /* the statistics are complete, and so are the grids */
    const struct qs_fit *fitting;    /* in job->report: the unfinished fit of progress->layer, of
                                        which the trace and accuracies can be read; or nullptr */
    struct qs_quantized_private *private_state;
};

/* Takes over `model`, also on failure, and starts with the default plan. Runs one sample of zeros
 * of the given shapes (see qs_source) through it, so a shape that does not fit fails here. */
[[nodiscard]] struct qs_quantized *
qs_quantized_new(struct qs_graph *model, const struct qs_shape *input_shapes, struct qs_error *err);
void qs_quantized_free(struct qs_quantized *quantized);

/* Moments grow with the square of a layer's inputs. A layer with more than this many gets nearest
 * rounding in the quantizer's copy of any plan. */
constexpr int QS_WIDEST_HESSIAN = 12288;

/* Copies the plan, places the quantizers, chooses their grids if calibrated, and marks which fits
 * are fresh. Quick, and needs no data. Refuses what the target or a layer cannot do. */
[[nodiscard]] int qs_quantized_set_plan(struct qs_quantized *quantized, const struct qs_plan *plan,
                                        struct qs_error *err);

/* Gathers the statistics, unless they are there. Every call must be given the same samples. */
[[nodiscard]] int qs_quantized_calibrate(struct qs_quantized *quantized,
                                         const struct qs_source *source, const struct qs_job *job,
                                         struct qs_error *err);
/* Calibrates if the plan needs it, then fits each layer that is not fresh. */
[[nodiscard]] int qs_quantized_fit(struct qs_quantized *quantized, const struct qs_source *source,
                                   const struct qs_job *job, struct qs_error *err);
/* True if every layer is fresh and every quantizer has its grid. */
bool qs_quantized_ready(const struct qs_quantized *quantized);
/* Drops statistics and fits, for new samples of the same shapes. */
void qs_quantized_forget(struct qs_quantized *quantized);

/* The widths that a layer really gets, after `skip` and the target's limits. */
int qs_layer_weight_bits(const struct qs_quantized *quantized, size_t layer);
int qs_layer_activation_bits(const struct qs_quantized *quantized, size_t layer);
/* Bytes of a layer's weights, scales and bias under the plan, fitted or not. */
size_t qs_layer_bytes(const struct qs_quantized *quantized, size_t index);

/* Reopening saved work, in this order: qs_quantized_new; qs_quantized_restore_graph if the saved
 * one was rescaled (it takes over `graph`); qs_quantized_set_plan; store quantizers[].statistics,
 * each layer's fit and `fresh`, and `calibrated`; then qs_quantized_resume with a saved grid for
 * each value (scale 0 where there is none). That checks the parts against each other and makes them
 * stand as saved, even if this release would have computed others. */
[[nodiscard]] int qs_quantized_restore_graph(struct qs_quantized *quantized, struct qs_graph *graph,
                                             struct qs_error *err);
[[nodiscard]] int qs_quantized_resume(struct qs_quantized *quantized, const struct qs_grid *grids,
                                      struct qs_error *err);

/* The quantized model as a float graph: a copy of the quantizer's graph, whose values keep their
 * indices, with qs_op_quantize nodes put in and each fitted layer given a weight and a bias of its
 * own. Running it is the simulation, and writing it out is the export. */
struct qs_simulation {
    struct qs_graph *graph;
    int *layer_nodes; /* the node of each layer */
};

enum qs_part {
    QS_PART_WEIGHTS = 1 << 0,
    QS_PART_ACTIVATIONS = 1 << 1, /* the quantizers that the layer's settings decide */
    QS_PART_BOTH = QS_PART_WEIGHTS | QS_PART_ACTIVATIONS,
};

/* `parts` gives for each layer what is to be quantized; nullptr means everything. The quantizer
 * must be ready. */
[[nodiscard]] struct qs_simulation *qs_simulation_new(const struct qs_quantized *quantized,
                                                      const unsigned char *parts,
                                                      struct qs_error *err);
void qs_simulation_free(struct qs_simulation *simulation);

#endif
