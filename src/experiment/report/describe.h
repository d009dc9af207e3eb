/* The state of the work as JSON: what Lua, reports and the layer table are made from.
 * Each function gives a new reference; what is not known is null or left out. */
#pragma once

#include "quantscope/experiment.h"

struct qs_totals {
    int weight_bits, activation_bits; /* of most layers */
    size_t bytes, float_bytes;
};

struct qs_totals qs_totals_of(const struct qs_quantized *quantized);
/* False for no fit (nullptr), and for that of weights that stay float. */
bool qs_fit_has_codes(const struct qs_fit *fit);
/* The magnitude at which a value is clipped; 0 if it has no grid. */
float qs_quantizer_threshold(const struct qs_quantizer *quantizer);
/* The name of the highest origin among the settings. */
const char *qs_strongest_origin(const struct qs_settings *settings);

json_t *qs_describe_accuracy(const struct qs_accuracy *accuracy);
json_t *qs_describe_statistics(const struct qs_statistics *statistics);
/* What a layer is, whatever the plan. */
json_t *qs_describe_structure(const struct qs_quantized *quantized, size_t index);
/* All layers; `detailed` adds histograms and the error curve of each fit. */
json_t *qs_describe_layers(const struct qs_experiment *experiment, bool detailed);
/* One layer in detail. */
json_t *qs_describe_layer(const struct qs_experiment *experiment, size_t index);
/* Null unless they are those of the present plan. */
json_t *qs_describe_metrics(const struct qs_experiment *experiment);
/* alarms.c: a list of {"kind", "text"}, given the described metrics and how many samples were
 * fitted. */
json_t *qs_describe_alarms(const struct qs_experiment *experiment, const json_t *described,
                           size_t fitted);
json_t *qs_describe_summary(const struct qs_experiment *experiment);
/* The summary with the layers and every analysis that is up to date. */
json_t *qs_describe_report(const struct qs_experiment *experiment, bool detailed);
/* The grid of each quantized tensor, and the scales of each layer's weights. */
json_t *qs_describe_thresholds(const struct qs_quantized *quantized);
/* What differs between two pieces of work, layer by layer. */
json_t *qs_describe_difference(const struct qs_experiment *a, const struct qs_experiment *b);
