/* Writing a quantized model as ONNX with QuantizeLinear and DequantizeLinear nodes. */
#ifndef QUANTSCOPE_EXPORT_H
#define QUANTSCOPE_EXPORT_H

#include "quantscope/quantized.h"

struct qs_export_options {
    /* Store the rounded weights as floats behind Q/DQ, not as integers behind DQ alone. */
    bool float_weights;
};

/* How the plan's target will run one layer of the exported file. */
struct qs_verdict {
    bool integer;
    const char *reason; /* static text saying why not; nullptr if it runs in integers */
};

struct qs_export_report {
    int opset;
    size_t bytes; /* 0 if nothing was written */
    size_t layer_count, integer_count;
    struct qs_verdict layers[];
};

/* Writes the simulation of a ready quantizer, replacing `path` atomically. With a nullptr path it
 * only reports. Release the report with g_free. Errors name the file. */
[[nodiscard]] struct qs_export_report *qs_export_onnx(const struct qs_quantized *quantized,
                                                      const char *path,
                                                      const struct qs_export_options *options,
                                                      struct qs_error *err);

#endif
