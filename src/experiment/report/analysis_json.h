/* The results of the analyses as JSON. Each function gives a new reference. */
#pragma once

#include "quantscope/analysis.h"

json_t *qs_inputs_json(const struct qs_quantized *quantized, const struct qs_input_check *check);
/* Its "modes" are in the order of the breakdown's. */
json_t *qs_breakdown_json(const struct qs_breakdown *breakdown, bool held_out);
json_t *qs_baseline_json(const struct qs_metrics *metrics);
json_t *qs_sensitivity_json(const struct qs_quantized *quantized,
                            const struct qs_sensitivity *sensitivity);
json_t *qs_findings_json(const GPtrArray *findings);
json_t *qs_search_json(const struct qs_search *search, const struct qs_goal *goal);
