/* TensorRT, which decides on a kernel by the quantizers of its inputs. */
#include "quantscope/target.h"

static const struct qs_op_rule rules[] = {
    {"Conv", .needs = QS_NEEDS_SHORTCUT},
    {"ConvTranspose", .needs = QS_NEEDS_ONE_SCALE}, /* its documents disagree on the channel axis */
    {},
};

const struct qs_target qs_target_tensorrt = {
    .name = "tensorrt",
    .rules = rules,
    .formats = (const char *const[]){"int", "fp8", nullptr},
    .widest_bits = 8,
    .symmetric_only = true,
    .signed_activations = true,
    .block_size = 64,
    .block_bits = 4,
    .bytes_as_floats = true,
};
