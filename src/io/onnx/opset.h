/* The opset of an export. */
#pragma once

#include "io/onnx/deployment.h"

/* The model's own, raised as far as its quantizers need and lowered to what runtimes have. Fails if
 * no opset has all the nodes. */
[[nodiscard]] int qs_deployment_opset(const struct qs_deployment *deployment, struct qs_error *err);
