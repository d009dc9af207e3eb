/* Writing quantized tensors as QuantizeLinear and DequantizeLinear nodes. */
#pragma once

#include "io/onnx/builder.h"
#include "quantscope/fit.h"

/* The ONNX type that stores codes of that range, of at least `least_bits`. */
enum qs_onnx_type qs_code_type(int format, int32_t lowest, int32_t highest, int least_bits);
int qs_code_bits(enum qs_onnx_type type);
enum qs_onnx_type qs_weight_type(const struct qs_fit *fit);

/* A quantizer as it is written. Its codes may be confined to a part of what the type holds. */
struct qs_activation {
    struct qs_grid grid;
    enum qs_onnx_type type;
    bool clips_codes; /* confine the codes, not the floats, so that the Q can fuse with a layer */
};

int qs_activation_opset(const struct qs_activation *activation);
void qs_write_activation(struct qs_builder *builder, const struct qs_activation *activation,
                         const char *input, const char *output);

/* The weights and bias of one layer. */
struct qs_parameters {
    const char *name;
    const struct qs_fit *fit;
    const struct qs_rows *rows;
    const struct qs_tensor *weight; /* what the codes stand for */
    bool float_weight;              /* store that, behind a Q */
    float input_scale;              /* 0 if the bias is to stay float */
};

int qs_weight_opset(const struct qs_fit *fit);
/* These give the name of the float tensor that the layer reads; nullptr for a bias of zeros. */
const char *qs_write_weight(struct qs_builder *builder, const struct qs_parameters *layer);
const char *qs_write_bias(struct qs_builder *builder, const struct qs_parameters *layer);
/* True if the bias is written as integers, or not at all. */
bool qs_bias_is_integer(const struct qs_parameters *layer);

/* The stored parts of a table whose rows are dequantized one by one. */
struct qs_coded_table {
    const char *codes, *scales;
    const char *zero_points; /* nullptr if all are 0 */
    const char *blocks;      /* the block of each column, or nullptr */
    bool has_row_scales;
    bool packed; /* a byte holds a column of the first half and, above it, one of the second */
};

/* For integer codes with a row for each index of axis 0. */
struct qs_coded_table qs_write_table(struct qs_builder *builder, const char *name,
                                     const struct qs_tensor *constant);
/* Writes what a Gather along axis 0 gives, and returns its name. */
const char *qs_write_rows(struct qs_builder *builder, const struct qs_coded_table *table,
                          const char *indices);
