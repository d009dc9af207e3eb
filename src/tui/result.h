/* Reading the analyses' JSON. Whatever is missing reads as nullptr, NaN or an empty text. */
#pragma once

#include "experiment/values.h"
#include "quantscope/worker.h"

const json_t *qs_result(const struct qs_frame *frame, const char *command);
bool qs_result_is_stale(const struct qs_frame *frame, const char *command);
/* The entry for one row in the result's "layers". */
const json_t *qs_result_layer(const struct qs_frame *frame, const char *command, size_t row);

const char *qs_member_text(const json_t *object, const char *key);
/* A setting's value as a user would type it, to be freed. */
char *qs_value_text(const json_t *value);
char *qs_setting_text(const struct qs_settings *settings, enum qs_setting setting);
/* Whether nearest rounding was measured on as many samples as the fit. */
bool qs_baseline_compares(const struct qs_frame *frame);
