/* The Fisher information: how much the model's output cares about each direction of a layer's
 * weight error.
 *
 * Let J be the gradient, by a layer's weights, of one sample's outputs summed with random signs. An
 * error D of the weights moves that sum by <J, D>, and the mean square of that is the output error.
 * It is taken to factor as trace(A D B D^T), with A = mean(J J^T) between the layer's outputs and
 * B = mean(J^T J) between its inputs. B knows, as the plain covariance does not, that noise which
 * later pooling averages away costs little; A knows which outputs' errors can cancel each other. */
#pragma once

#include "quant/private.h"
#include "quant/rounding/problem.h"

/* One for each layer, filled for those that are to be fitted with high effort. Needs statistics. */
[[nodiscard]] struct qs_fisher *qs_fisher_measure(const struct qs_quantized *q,
                                                  const struct qs_source *source,
                                                  const struct qs_job *job, struct qs_error *err);
void qs_fisher_free(struct qs_fisher *fishers, size_t layer_count);
