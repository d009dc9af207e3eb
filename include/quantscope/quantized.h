/* A quantized model: a graph, its quantizers and its codes.
 *
 * It is a value. The fitter fills one, training changes one, a snapshot stores one, and simulation,
 * analyses and export need nothing else. Copies are cheap, and share what neither changes. */
#ifndef QUANTSCOPE_QUANTIZED_H
#define QUANTSCOPE_QUANTIZED_H

#include "quantscope/exec.h"
#include "quantscope/fit.h"
#include "quantscope/plan.h"
#include "quantscope/statistics.h"

/* A linear node. It has weights, or is a product of two computed tensors. Its settings are
 * shorthand for those of its weights and of the quantizers on its inputs. */
struct qs_layer {
    const char *name, *op; /* borrowed from the model */
    int node;              /* in the quantized model's graph, as are the values below */
    int input, output;
    int operand;  /* the second computed input, or QS_NONE */
    int result;   /* the output, after the ReLU or Clip that alone reads it if there is one */
    int shortcut; /* what a residual Add joins to the output, if computed earlier; or QS_NONE */
    struct qs_tensor *weight; /* borrowed from the graph; nullptr if there are none */
    struct qs_rows rows;
    size_t params;
    size_t macs;                               /* for one sample */
    struct qs_shape input_shape, output_shape; /* for the smallest batch */
    uint64_t digest;                           /* of the weight and the bias */

    struct qs_fit *fit;        /* the last finished fit, or nullptr */
    bool fresh;                /* the fit is that of the present plan */
    uint64_t stamp, fit_stamp; /* of all that such a fit depends on, and that this one did */
    bool too_wide;             /* for the rounding that was asked for: it gets nearest */
};

/* What becomes of a value on its way to the outputs. */
enum qs_effect_flag : uint8_t {
    QS_REACHES_OUTPUT = 1 << 0,       /* through no layer and no average */
    QS_FEEDS_HEAD = 1 << 1,           /* the same, but for one layer that scores each place */
    QS_MUST_NOT_BE_NEGATIVE = 1 << 2, /* or a Sqrt, Log or Div gives a NaN or infinity */
    QS_MUST_BE_POSITIVE = 1 << 3,
    QS_PEAKS_DECIDE = QS_REACHES_OUTPUT | QS_FEEDS_HEAD,
    QS_MUST_KEEP_SIGN = QS_MUST_NOT_BE_NEGATIVE | QS_MUST_BE_POSITIVE,
};

/* Every value of the graph has one, under the value's name. The plan decides if it acts. */
struct qs_quantizer {
    const char *name;
    int layer;                   /* whose settings it starts from, or QS_NONE */
    int rule;                    /* among the plan's tensors, or QS_NONE */
    struct qs_settings settings; /* the two together */

    /* Of a computed tensor. */
    bool enabled;
    bool for_all; /* every reader sees the quantized value, not only the layers that asked for it */
    int leader;   /* the value whose statistics decide the grid; often this one */
    struct qs_scheme scheme;
    struct qs_grid grid;              /* the scale is 0 until calibrated */
    struct qs_statistics *statistics; /* nullptr if not observed (yet) */
    bool beside_layer;                /* then it is observed under any plan */
    int channel_axis;                 /* as that layer sees it, or QS_NONE */

    /* Of a constant that is no layer's weight, such as an embedding table. Its rows lie along its
     * first axis. */
    bool coded;
    struct qs_fit *fit; /* nullptr until it is that of the present plan */

    uint64_t stamp; /* of what the grid or the fit is made from */
};

struct qs_quantized {
    const struct qs_graph *model; /* as it was given */
    /* The same function, layers and tensor names, with channels rescaled as the plan's `equalize`
     * and `smooth` ask. The fitter may replace it, and with it what follows. */
    const struct qs_graph *graph;
    bool rescaled; /* graph differs from model */
    const struct qs_link *links;
    const struct qs_tensor *tensors; /* each value's type and shape in the smallest batch */
    const uint8_t *effects;          /* each value's qs_effect_flag */
    const int *node_layers;          /* each node's layer, or QS_NONE */
    struct qs_layer *layers;
    size_t layer_count;
    struct qs_quantizer *quantizers; /* one for each value of graph */

    const struct qs_shape *input_shapes; /* of one sample, as in qs_source */
    struct qs_batching batching;
    struct qs_plan *plan;
    bool calibrated;       /* the statistics are complete, and so are the grids */
    uint64_t rescaled_for; /* the settings that the graph answers, as a digest */
    struct qs_structure *model_structure, *structure; /* private: the owners of the graphs */
};

/* Takes over `model`, also on failure, and starts with the default plan. Runs one sample of zeros
 * of the given shapes (see qs_source) through it, so a shape that does not fit fails here. */
[[nodiscard]] struct qs_quantized *
qs_quantized_new(struct qs_graph *model, const struct qs_shape *input_shapes, struct qs_error *err);
/* A new plan of the defaults. A layer whose output must keep its sign is skipped. */
struct qs_plan *qs_default_plan(const struct qs_quantized *quantized);
struct qs_quantized *qs_quantized_copy(const struct qs_quantized *quantized);
/* The same model under a plan, with no work done. */
[[nodiscard]] struct qs_quantized *qs_quantized_afresh(const struct qs_quantized *quantized,
                                                       const struct qs_plan *plan,
                                                       struct qs_error *err);
void qs_quantized_free(struct qs_quantized *quantized);
typedef struct qs_quantized qs_quantized;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_quantized, qs_quantized_free)

/* An attribute of a layer's node in the rescaled graph: what each channel of its input has been
 * divided by. */
constexpr char QS_INPUT_FACTORS[] = "expected_input_factors";

/* A Hessian grows with the square of a layer's inputs, so past this many there is none. */
constexpr int QS_WIDEST_HESSIAN = 12288;

/* Copies the plan, places the quantizers, chooses their grids if calibrated, and marks which fits
 * are fresh. Quick, and needs no data. Refuses what the target or a layer cannot do. */
[[nodiscard]] int qs_quantized_set_plan(struct qs_quantized *quantized, const struct qs_plan *plan,
                                        struct qs_error *err);
/* True if every fit is fresh and every quantizer has its grid. */
bool qs_quantized_ready(const struct qs_quantized *quantized);

/* Reopening saved work, in this order: qs_quantized_new; qs_quantized_restore_graph if the saved
 * one was rescaled (it takes over `graph`); qs_quantized_set_plan; store the statistics, the fits,
 * `fresh` and `calibrated`; then qs_quantized_resume with a saved grid for each value (scale 0
 * where there is none). That checks the parts against each other and makes them stand as saved,
 * even if this release would have computed others. */
[[nodiscard]] int qs_quantized_restore_graph(struct qs_quantized *quantized, struct qs_graph *graph,
                                             struct qs_error *err);
[[nodiscard]] int qs_quantized_resume(struct qs_quantized *quantized, const struct qs_grid *grids,
                                      struct qs_error *err);

/* Questions about a layer under the present plan. */

double qs_layer_setting(const struct qs_quantized *q, size_t layer, enum qs_setting setting);
const struct qs_node *qs_layer_node(const struct qs_quantized *q, size_t layer);
/* The float bias, or nullptr. */
const float *qs_layer_bias(const struct qs_quantized *q, size_t layer);
size_t qs_layer_channels(const struct qs_layer *layer);
/* Rows of its input matrix in one sample, at least 1: tokens of text, or pixels of a convolution's
 * output. The code calls both tokens. */
size_t qs_layer_tokens(const struct qs_quantized *q, size_t index);
/* Of a layer with a shortcut: the Add's output, after its ReLU or Clip if it has one. */
int qs_layer_sum(const struct qs_quantized *q, const struct qs_layer *layer);
/* The first layer at or after a node, or the last, or QS_NONE. */
int qs_layer_near(const struct qs_quantized *q, int node);
/* The widths that it really gets, after `skip` and the target's limits. */
int qs_layer_weight_bits(const struct qs_quantized *q, size_t layer);
int qs_layer_activation_bits(const struct qs_quantized *q, size_t layer);
/* The width that it asks for its input, which may be shared with another layer. */
int qs_layer_wanted_bits(const struct qs_quantized *q, size_t layer);
bool qs_layer_needs_hessian(const struct qs_quantized *q, size_t layer);
/* The scale of its input if its bias is to be a multiple of that times the weight scale; or 0. */
float qs_layer_bias_scale(const struct qs_quantized *q, size_t layer);
/* The most that the codes of inputs 2k and 2k + 1 may add up to, of either sign, for the target's
 * kernels not to saturate; 0 if no pair could. */
int32_t qs_layer_pair_limit(const struct qs_quantized *q, size_t index);
/* Bytes of its weights, scales and bias, fitted or not. */
size_t qs_layer_bytes(const struct qs_quantized *q, size_t index);

/* Whether a node reads a value through its quantizer. */
bool qs_reads_quantized(const struct qs_quantized *q, int node, int value);
/* The rows of a constant that is no layer's weight. */
struct qs_rows qs_constant_rows(const struct qs_tensor *constant);

enum qs_part : uint8_t {
    QS_PART_NONE,
    QS_PART_WEIGHTS = 1 << 0,
    QS_PART_ACTIVATIONS = 1 << 1, /* the quantizers that start from the layer's settings */
    QS_PART_BOTH = QS_PART_WEIGHTS | QS_PART_ACTIVATIONS,
};

/* How a node of a simulation differs from the float model. The part is 0 if it does not. */
struct qs_role {
    enum qs_part part;
    int layer;
    int source; /* in the float graph: the node that has other weights, or the value that is rounded
                 */
};

/* The quantized model as a float graph: a copy of its graph, whose values keep their indices, with
 * qs_op_quantize nodes put in and codes in place of weights. Running it is the simulation, and
 * writing it out is the export. */
struct qs_simulation {
    struct qs_graph *graph;
    int *layer_nodes;      /* the node of each layer */
    struct qs_role *roles; /* of each node */
};

/* The quantized model must be ready. */
[[nodiscard]] struct qs_simulation *qs_simulation_new(const struct qs_quantized *quantized,
                                                      struct qs_error *err);
/* The same at any stage: a layer that is not fresh keeps its float weights. */
struct qs_simulation *qs_simulation_draft(const struct qs_quantized *quantized);
/* Gives a layer the weights and bias of a fit, unless that is nullptr or float. */
void qs_simulation_set_fit(struct qs_simulation *simulation, const struct qs_quantized *quantized,
                           size_t index, const struct qs_fit *fit);
void qs_simulation_free(struct qs_simulation *simulation);
typedef struct qs_simulation qs_simulation;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_simulation, qs_simulation_free)

#endif
