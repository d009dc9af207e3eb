/* The parts of a frame that describe one layer. Each is a shared block (see shared.h). */
#pragma once

#include "quantscope/worker.h"

const struct qs_trace *qs_trace_new(const struct qs_fit *fit);
/* `grids`, one for each value, stand in for the quantizers' own unless nullptr. */
const struct qs_quantizer_view *qs_quantizer_view_new(const struct qs_quantized *quantized,
                                                      int value, const struct qs_grid *grids);
/* nullptr for a layer without weights. */
const struct qs_weight_view *qs_weight_view_new(const struct qs_layer *layer);
