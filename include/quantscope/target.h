/* The runtimes that a model can be quantized for, as data. */
#ifndef QUANTSCOPE_TARGET_H
#define QUANTSCOPE_TARGET_H

#include "quantscope/op.h"

/* What a runtime's integer kernel for an op asks of the quantizers around it. A layer's inputs are
 * quantized on every target. */
enum qs_kernel_need : uint8_t {
    QS_NEEDS_OUTPUT = 1 << 0,    /* a layer's output, for all its readers */
    QS_NEEDS_SHORTCUT = 1 << 1,  /* the other input of the residual Add that joins the kernel */
    QS_NEEDS_ONE_SCALE = 1 << 2, /* for all of a layer's weights */
    QS_KEEPS_GRID = 1 << 3,      /* the output takes the input's grid, if that has one */
    QS_JOINS_INTEGERS = 1 << 4,  /* with an input in integers, it gives its output in integers */
    QS_NEEDS_EDGES = 1 << 5,     /* every float input and output, whatever its neighbours do */
};

struct qs_op_rule {
    const char *op;  /* or nullptr, for the ops that have all of these */
    unsigned traits; /* of qs_op */
    unsigned needs;
    const char *float_reason; /* if the runtime has no integer kernel for it */
};

struct qs_target {
    const char *name;
    const struct qs_op_rule *rules; /* the first that matches counts; the last matches all */
    const char *const *formats;     /* the names of those that it takes; ends with nullptr */
    int widest_bits;                /* anything wider stays float */
    bool symmetric_only;            /* every zero point is 0 */
    bool signed_activations;
    bool integer_bias;
    /* Some of its kernels add the products of inputs 2k and 2k + 1 in 16 bits, saturating. */
    bool adds_pairs;
    size_t block_size; /* the smallest that it has a kernel for */
    /* Unless 0, blocks must be of this width, have that size or twice it, and divide the inputs.
     * Their kernel is weight-only, so the layer's input stays float. */
    int block_bits;
    bool bytes_as_floats; /* uint8 occurs only at the ports, and is cast only to and from float */
    /* Its optimiser makes an integer kernel of whatever lies between a DQ and a Q, so an export has
     * to fold clamps into the Q and keep apart what must not be fused. */
    bool fuses_qdq;
};

/* The default first; ends with nullptr. */
extern const struct qs_target *const qs_targets[];
[[nodiscard]] const struct qs_target *qs_target_find(const char *name, struct qs_error *err);
const struct qs_op_rule *qs_target_rule(const struct qs_target *target, const struct qs_op *op);

#endif
