/* ONNX Runtime's CPU provider. */
#include "quantscope/target.h"

static const struct qs_op_rule rules[] = {
    {"Conv", .needs = QS_NEEDS_OUTPUT},
    {"ConvTranspose", .float_reason = "the runtime has no integer ConvTranspose"},
    {.traits = QS_OP_SELECTS, .needs = QS_KEEPS_GRID},
    {.traits = QS_OP_SUMS, .needs = QS_JOINS_INTEGERS},
    {},
};

const struct qs_target qs_target_onnxruntime = {
    .name = "onnxruntime",
    .rules = rules,
    .formats = (const char *const[]){"int", nullptr},
    .widest_bits = 16,
    .integer_bias = true,
    .adds_pairs = true,
    .block_size = 32,
    .fuses_qdq = true,
};
