#include "tui/result.h"

const json_t *qs_result(const struct qs_frame *frame, const char *command)
{
    return json_object_get(json_object_get(frame->results, command), "value");
}

bool qs_result_is_stale(const struct qs_frame *frame, const char *command)
{
    return json_is_true(json_object_get(json_object_get(frame->results, command), "stale"));
}

const json_t *qs_result_layer(const struct qs_frame *frame, const char *command, size_t row)
{
    return json_array_get(json_object_get(qs_result(frame, command), "layers"), row);
}

bool qs_baseline_compares(const struct qs_frame *frame)
{
    return frame->metrics &&
           qs_size_at(qs_result(frame, "baseline"), "samples") == frame->metrics->samples;
}

const char *qs_member_text(const json_t *object, const char *key)
{
    return qs_json_get_text(object, key, "");
}

char *qs_value_text(const json_t *value)
{
    if (json_is_string(value))
        return g_strdup(json_string_value(value));
    if (json_is_number(value))
        return g_strdup_printf("%g", json_number_value(value));
    return g_strdup(json_is_true(value) ? "true" : json_is_false(value) ? "false" : "");
}

char *qs_setting_text(const struct qs_settings *settings, enum qs_setting setting)
{
    json_auto_t *value = qs_settings_get(settings, setting);

    return qs_value_text(value);
}
