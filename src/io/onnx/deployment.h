/* A simulation as its target will see it: how each quantizer is written, and what then fuses. */
#pragma once

#include "io/onnx/qdq.h"
#include "quantscope/export.h"

struct qs_deployment {
    const struct qs_quantized *quantized;
    struct qs_export_options options;
    struct qs_simulation *simulation;
    const struct qs_graph *graph; /* the simulation's */
    struct qs_link *links;
};

/* Fails if the plan breaks a rule of its target.
 */
[[nodiscard]] struct qs_deployment *qs_deployment_new(const struct qs_quantized *quantized,
                                                      const struct qs_export_options *options,
                                                      struct qs_error *err);
void qs_deployment_free(struct qs_deployment *deployment);
typedef struct qs_deployment qs_deployment;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_deployment, qs_deployment_free)

enum qs_dtype qs_deployment_dtype(const struct qs_deployment *deployment, int value);
/* True for a ReLU or Clip that is left out, as the quantizer after it confines its codes instead.
 */
bool qs_deployment_absorbs(const struct qs_deployment *deployment, int node);
/* How a quantizer node is written, and the value that it then reads. */
struct qs_activation qs_deployment_activation(const struct qs_deployment *deployment, int node,
                                              int *input);
/* False if the layer has no quantized weights. */
bool qs_deployment_parameters(const struct qs_deployment *deployment, size_t layer,
                              struct qs_parameters *parameters);
/* True if the runtime must be kept from fusing the layer with what follows it, or with its weight's
 * DQ, because it would then fail, change the result or fall back to float. */
bool qs_deployment_isolates_output(const struct qs_deployment *deployment, size_t layer);
bool qs_deployment_isolates_weight(const struct qs_deployment *deployment, size_t layer);
/* The same for a node that is no layer. */
bool qs_deployment_isolates_node(const struct qs_deployment *deployment, int index);
struct qs_verdict qs_deployment_verdict(const struct qs_deployment *deployment, size_t layer);
