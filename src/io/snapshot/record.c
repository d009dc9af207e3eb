#include "io/snapshot/record.h"

#include <math.h>

/* clang-format off */
#define FIELD(type, member, kind) {#member, QS_FIELD_##kind, offsetof(struct type, member)}
/* clang-format on */

const struct qs_field qs_fit_fields[] = {
    FIELD(qs_fit, format, FORMAT),
    FIELD(qs_fit, bits, INT32),
    FIELD(qs_fit, lowest, INT32),
    FIELD(qs_fit, highest, INT32),
    FIELD(qs_fit, pair_limit, INT32),
    {"step_rows", QS_FIELD_SIZE, offsetof(struct qs_fit, scale_rows)},
    FIELD(qs_fit, blocks, SIZE),
    FIELD(qs_fit, block_size, SIZE),
    FIELD(qs_fit, row_count, SIZE),
    FIELD(qs_fit, weight_count, SIZE),
    FIELD(qs_fit, accuracy, ACCURACY),
    FIELD(qs_fit, nearest, ACCURACY),
    FIELD(qs_fit, fell_back, BOOLEAN),
    FIELD(qs_fit, trained, BOOLEAN),
    FIELD(qs_fit, iterations, INT32),
    FIELD(qs_fit, trace_count, SIZE),
    {},
};

const struct qs_field qs_grid_fields[] = {
    {"step", QS_FIELD_FLOAT, offsetof(struct qs_grid, scale)},
    FIELD(qs_grid, zero_point, INT32),
    FIELD(qs_grid, lowest, INT32),
    FIELD(qs_grid, highest, INT32),
    FIELD(qs_grid, format, FORMAT),
    {},
};

const struct qs_field qs_statistics_fields[] = {
    FIELD(qs_statistics, count, UINT64),
    FIELD(qs_statistics, non_finite, UINT64),
    FIELD(qs_statistics, samples, UINT64),
    FIELD(qs_statistics, min, FLOAT),
    FIELD(qs_statistics, max, FLOAT),
    FIELD(qs_statistics, whole_numbers, BOOLEAN),
    FIELD(qs_statistics, peak_sample, UINT64),
    FIELD(qs_statistics, peak_sum, DOUBLE),
    {"fence", QS_FIELD_FLOAT, offsetof(struct qs_statistics, inlier_max)},
    FIELD(qs_statistics, channel_count, SIZE),
    {"top", QS_FIELD_INT32, offsetof(struct qs_statistics, values.top)},
    {"zeros", QS_FIELD_UINT64, offsetof(struct qs_statistics, values.zeros)},
    {},
};

const struct qs_field qs_accuracy_fields[] = {
    FIELD(qs_accuracy, known, BOOLEAN),        FIELD(qs_accuracy, cosine_error, DOUBLE),
    FIELD(qs_accuracy, sqnr_db, DOUBLE),       FIELD(qs_accuracy, worst_channel_db, DOUBLE),
    FIELD(qs_accuracy, worst_channel, UINT64), {},
};

const struct qs_field qs_metrics_fields[] = {
    FIELD(qs_metrics, samples, SIZE),
    FIELD(qs_metrics, output, ACCURACY),
    FIELD(qs_metrics, margin_db, DOUBLE),
    FIELD(qs_metrics, worst_db, DOUBLE),
    FIELD(qs_metrics, clipped_layer, SIZE),
    FIELD(qs_metrics, clipped_db, DOUBLE),
    {},
};

const struct qs_field qs_plan_fields[] = {
    FIELD(qs_plan, seed, UINT64),
    {},
};

/* JSON has no such numbers, so they are text that Python's float() reads. */
static json_t *real_to_json(double value)
{
    if (isfinite(value))
        return json_real(value);
    if (isnan(value))
        return json_string("nan");
    return json_string(value > 0 ? "inf" : "-inf");
}

static double real_from_json(const json_t *json)
{
    return json_is_string(json) ? g_ascii_strtod(json_string_value(json), nullptr)
                                : json_number_value(json);
}

static json_t *field_to_json(enum qs_field_kind kind, const void *member)
{
    switch (kind) {
    case QS_FIELD_BOOLEAN:
        return json_boolean(*(const bool *)member);
    case QS_FIELD_INT32:
        return json_integer(*(const int32_t *)member);
    case QS_FIELD_UINT64:
        return json_integer((json_int_t)(*(const uint64_t *)member));
    case QS_FIELD_SIZE:
        return json_integer((json_int_t)(*(const size_t *)member));
    case QS_FIELD_FLOAT:
        return real_to_json(*(const float *)member);
    case QS_FIELD_DOUBLE:
        return real_to_json(*(const double *)member);
    case QS_FIELD_FORMAT:
        return json_string(qs_formats[*(const int *)member]->name);
    default:
        return qs_record_to_json(qs_accuracy_fields, member);
    }
}

static void field_from_json(enum qs_field_kind kind, void *member, const json_t *json)
{
    switch (kind) {
    case QS_FIELD_BOOLEAN:
        *(bool *)member = json_is_true(json);
        break;
    case QS_FIELD_INT32:
        *(int32_t *)member = (int32_t)json_integer_value(json);
        break;
    case QS_FIELD_UINT64:
        *(uint64_t *)member = (uint64_t)json_integer_value(json);
        break;
    case QS_FIELD_SIZE:
        *(size_t *)member = (size_t)json_integer_value(json);
        break;
    case QS_FIELD_FLOAT:
        *(float *)member = (float)real_from_json(json);
        break;
    case QS_FIELD_DOUBLE:
        *(double *)member = real_from_json(json);
        break;
    case QS_FIELD_FORMAT:
        for (int i = 0; qs_formats[i]; i++)
            if (g_strcmp0(qs_formats[i]->name, json_string_value(json)) == 0)
                *(int *)member = i;
        break;
    default:
        qs_record_from_json(qs_accuracy_fields, member, json);
    }
}

json_t *qs_record_to_json(const struct qs_field *fields, const void *record)
{
    json_t *json = json_object();

    for (const struct qs_field *field = fields; field->name; field++)
        json_object_set_new(json, field->name,
                            field_to_json(field->kind, (const char *)record + field->offset));
    return json;
}

void qs_record_from_json(const struct qs_field *fields, void *record, const json_t *json)
{
    for (const struct qs_field *field = fields; field->name; field++) {
        const json_t *value = json_object_get(json, field->name);

        if (value)
            field_from_json(field->kind, (char *)record + field->offset, value);
    }
}

struct qs_field *qs_metric_fields(void)
{
    GArray *fields = g_array_new(true, false, sizeof(struct qs_field));

    for (size_t i = 0; qs_metric_table[i]; i++) {
        g_autofree char *float_name = g_strconcat("float_", qs_metric_table[i]->name, nullptr);
        struct qs_field pair[] = {{qs_metric_table[i]->name, QS_FIELD_DOUBLE,
                                   offsetof(struct qs_metrics, values) + i * sizeof(double)},
                                  {g_intern_string(float_name), QS_FIELD_DOUBLE,
                                   offsetof(struct qs_metrics, float_values) + i * sizeof(double)}};

        g_array_append_vals(fields, pair, qs_metric_table[i]->float_value ? 2 : 1);
    }
    return (struct qs_field *)(void *)g_array_free(fields, false);
}

struct qs_fit_path qs_fit_path(const char *group, size_t index, const char *part)
{
    struct qs_fit_path path;

    g_snprintf(path.text, sizeof path.text, "%s/%zu/%s", group, index, part);
    return path;
}
