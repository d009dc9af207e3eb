/* Reading ONNX models. */
#ifndef QUANTSCOPE_ONNX_H
#define QUANTSCOPE_ONNX_H

#include "quantscope/graph.h"

/* The simplified graph of an ONNX file. External data must lie in the file's own folder. A model
 * with unsupported ops gets one error that lists them all. Errors name the file. */
[[nodiscard]] struct qs_graph *qs_onnx_read(const char *path, struct qs_error *err);

#endif
