/* The op table. Whatever the rest of the program knows about a kind of node stands in its qs_op. */
#ifndef QUANTSCOPE_OP_H
#define QUANTSCOPE_OP_H

#include "quantscope/format.h"
#include "quantscope/graph.h"

/* An elementwise node that the node before it can apply while its results are still in cache. */
struct qs_stage {
    enum {
        QS_STAGE_CLAMP,
        QS_STAGE_ADD,
        QS_STAGE_QUANTIZE,
    } kind;
    float low, high;     /* CLAMP */
    const float *addend; /* ADD: laid out as the output is */
    struct qs_grid grid; /* QUANTIZE */
};

struct qs_scratch;

/* One run of one node, on one thread. */
struct qs_call {
    const struct qs_node *node;
    const struct qs_tensor *const *in; /* node->input_count of them; nullptr where omitted */
    struct qs_tensor *const *out;      /* node->output_count of them; never nullptr */
    const void *prepared;              /* what op->prepare made */
    const struct qs_stage *stages;     /* for an op with QS_OP_FUSES to apply */
    size_t stage_count;
    struct qs_scratch *scratch;
};

/* nullptr if the input is omitted or past the end of the list. */
const struct qs_tensor *qs_call_input(const struct qs_call *call, size_t index);
/* Aligned, uninitialised memory that lasts until the next request on this thread. */
[[nodiscard]] void *qs_call_scratch(const struct qs_call *call, size_t bytes, struct qs_error *err);

/* Where a node adds the gradients of its own parameters. Each may be nullptr. */
struct qs_sums {
    float *weights; /* of a node that has qs_node_rows, as [rows][K] */
    float *bias;    /* of such a node, one for each row, whether or not it has a bias */
    float *scale;   /* of a quantizer */
};

/* One call taken backwards. Every gradient has the shape and layout of its tensor in `call`. */
struct qs_reverse {
    struct qs_call call; /* with its outputs filled; `prepared` is from op->prepare_backward */
    const struct qs_tensor *const *from; /* for each output; nullptr for zeros, but not for all */
    struct qs_tensor *const *to; /* for each input, uninitialised; nullptr where not wanted */
    struct qs_sums sums;
};

enum qs_layout {
    QS_LAYOUT_PLAIN,         /* every input arrives row-major, and so are the outputs */
    QS_LAYOUT_CHANNELS_LAST, /* input 0 arrives channels-last if its rank is 3 or more */
    QS_LAYOUT_ANY,           /* inputs arrive as they are */
};

enum qs_trait {
    /* Each output element is an element of input 0, so what is on a grid stays on that grid. */
    QS_OP_SELECTS = 1 << 0,
    /* f(s * x) = s * f(x) for any s > 0 given per channel, with the channels left in place. */
    QS_OP_HOMOGENEOUS = 1 << 1,
    QS_OP_SUMS = 1 << 2,  /* the output is input 0 plus input 1 */
    QS_OP_JOINS = 1 << 3, /* the output is its inputs side by side */
    QS_OP_FUSES = 1 << 4, /* `run` applies call->stages to its output */
    /* Each output element depends only on the inputs at its own place, after broadcasting. */
    QS_OP_ELEMENTWISE = 1 << 5,
    QS_OP_KEEPS_RANK = 1 << 6, /* output 0 has the rank and type of input 0 */
    QS_OP_COMMUTES = 1 << 7,   /* inputs 0 and 1 may change places */
    QS_OP_REDUCES = 1 << 8,    /* over the axes in input 1, which stay under `keepdims` */
    QS_OP_RESHAPES = 1 << 9,   /* it changes only the shape of input 0 */
    /* It works along `axis`, which before opset 13 meant all axes from there on. */
    QS_OP_SOFTMAX_AXIS = 1 << 10,
};

/* The rank of the output, for rewrites, which know no sizes. `n` is the length of the last input.
 */
enum qs_rank_rule {
    QS_RANK_BY_TRAITS,  /* from ELEMENTWISE, KEEPS_RANK, REDUCES or `linear`; otherwise unknown */
    QS_RANK_LIST,       /* 1 */
    QS_RANK_MATRIX,     /* 2 */
    QS_RANK_N,          /* n */
    QS_RANK_AT_LEAST_N, /* that of input 0, or n */
    QS_RANK_PLUS_N,     /* that of input 0, plus n */
    QS_RANK_MINUS_N,
    QS_RANK_INDEXED, /* input 1's axes replace one of input 0's */
};

/* A weight tensor seen as groups * outputs rows of K = taps * channels inputs. Input
 * k = tap * channels + channel of row r = group * outputs + output lies at the sum of each index
 * times its stride. */
struct qs_rows {
    size_t groups, outputs, taps, channels;
    size_t group_stride, output_stride, tap_stride, channel_stride;
    int axis; /* of the weight tensor, along which per-channel scales lie */
};

/* An op that multiplies input 0 by input 1 and adds the optional input 2, one bias for each row.
 * In the op's layout its output is [positions][groups * outputs], and channels are innermost in
 * input 0 too. */
struct qs_linear {
    /* False if input 1 of this shape cannot be seen as rows. */
    bool (*rows)(const struct qs_node *node, const struct qs_shape *weight, struct qs_rows *rows);
    /* Writes the inputs behind the given output positions, as [count][groups][K]. Of the call it
     * needs the data of input 0, and the shapes of input 1 and the output. */
    void (*gather)(const struct qs_call *call, const size_t *positions, size_t count, float *to);
    size_t (*macs)(const struct qs_call *call);
    /* `run` can do without `prepare`, by reading or decoding the weight a tile at a time. A large
     * model is run that way, so that it holds its weights once. */
    bool streams;
};

/* Ops follow the newest ONNX opset; importers bring older nodes up to it. */
struct qs_op {
    const char *name;
    int since; /* the first opset that has the op in this form */
    size_t min_inputs, max_inputs;
    size_t max_outputs; /* 0 means 1 */
    enum qs_layout layout;
    unsigned traits;
    enum qs_rank_rule rank;

    /* Validates everything that `run` trusts, and sets the type, shape and layout of each output.
     * It may read the inputs' data. */
    int (*infer)(const struct qs_call *call, struct qs_error *err);
    /* Optional: repacks the inputs after the first into one block from qs_alloc. The executor keeps
     * it for all calls while those inputs are constants, whatever the shape of input 0. */
    void *(*prepare)(const struct qs_call *call, struct qs_error *err);
    /* Fills the outputs, which are uninitialised and never alias an input. */
    int (*run)(const struct qs_call *call, struct qs_error *err);
    const void *variant; /* what tells apart the ops that share a `run`, which knows its type */

    /* Fills the wanted gradients. An op that has none says so with qs_zero_backward. */
    int (*backward)(const struct qs_reverse *reverse, struct qs_error *err);
    /* Optional: like `prepare`, for when the gradient of input 0 is wanted. */
    void *(*prepare_backward)(const struct qs_call *call, struct qs_error *err);

    /* Optional: true if the node is a CLAMP or QUANTIZE stage on input 0. */
    bool (*stage)(const struct qs_graph *graph, const struct qs_node *node, struct qs_stage *stage);
    const struct qs_linear *linear;
};

/* nullptr if the op is not supported. */
const struct qs_op *qs_op_find(const char *name);
/* Every supported op by name, ending with nullptr. */
extern const struct qs_op *const qs_ops[];

/* Rounds input 0 to a grid and back. It occurs only in simulations, so it is not in the table. */
extern const struct qs_op qs_op_quantize;
void qs_quantize_node_set_grid(struct qs_node *node, const struct qs_grid *grid);
struct qs_grid qs_quantize_node_grid(const struct qs_node *node);
/* Gradients pass straight through the rounding. With this they pass the clipping as well. */
void qs_quantize_node_pass_clipped(struct qs_node *node);

/* True if the node is linear with a constant weight that can be seen as rows. */
bool qs_node_rows(const struct qs_graph *graph, const struct qs_node *node, struct qs_rows *rows);
size_t qs_rows_count(const struct qs_rows *rows);
size_t qs_rows_width(const struct qs_rows *rows); /* K */
/* Copy `size`-byte elements between a weight tensor's own layout and [rows][K]. */
void qs_rows_pack(const struct qs_rows *rows, const void *weight, void *matrix, size_t size);
void qs_rows_unpack(const struct qs_rows *rows, const void *matrix, void *weight, size_t size);

#endif
