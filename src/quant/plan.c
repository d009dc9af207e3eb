/* The table of settings, and plans. */
#include "quantscope/plan.h"

#include <math.h>
#include <string.h>

#include "base/random.h"
#include "base/suggest.h"
#include "quantscope/fit.h"
#include "quantscope/statistics.h"

const char *const qs_origin_names[QS_ORIGIN_COUNT] = {"default", "option", "type rule", "name rule",
                                                      "edit"};

static const char *granularity_name(size_t index)
{
    return (const char *[]){"channel", "tensor", "block", nullptr}[index];
}

static const char *weight_range_name(size_t index)
{
    return (const char *[]){"mse", "absmax", nullptr}[index];
}

static const char *effort_name(size_t index)
{
    return (const char *[]){"normal", "high", nullptr}[index];
}

static const char *calibrator_name(size_t index)
{
    return qs_calibrators[index].name;
}

static const char *rounding_name(size_t index)
{
    return qs_roundings[index].name;
}

static const char *format_name(size_t index)
{
    return qs_formats[index] ? qs_formats[index]->name : nullptr;
}

static const char *setting_name(size_t index)
{
    return index < QS_SETTING_COUNT ? qs_setting_table[index].name : nullptr;
}

const struct qs_setting_info qs_setting_table[QS_SETTING_COUNT] = {
    [QS_SKIP] = {"skip", "Leave the layer's weights and input in float", QS_KIND_BOOLEAN,
                 .affects = QS_AFFECTS_CODES | QS_AFFECTS_RESCALING},
    [QS_WEIGHT_BITS] = {"weight_bits", "Width of the weights: 2 to 8, 16 or float", QS_KIND_BITS,
                        .fallback = 8, .lowest = 2, .highest = 16,
                        .affects = QS_AFFECTS_CODES | QS_AFFECTS_RESCALING},
    [QS_ACTIVATION_BITS] = {"activation_bits", "Width of the layer's input: 4 to 16 or float",
                            QS_KIND_BITS, .fallback = 8, .lowest = 4, .highest = 16,
                            .affects = QS_AFFECTS_GRID | QS_AFFECTS_RESCALING},
    [QS_GRANULARITY] = {"granularity", "What shares a weight scale", QS_KIND_CHOICE,
                        .choice = granularity_name,
                        .affects = QS_AFFECTS_CODES | QS_AFFECTS_RESCALING},
    [QS_BLOCK_SIZE] = {"block_size", "Inputs in a block, for Gemm and MatMul", QS_KIND_INTEGER,
                       .automatic = true, .fallback = QS_AUTO, .lowest = 2, .highest = 65536,
                       .affects = QS_AFFECTS_CODES},
    [QS_SYMMETRIC] = {"symmetric",
                      "Grids centred on zero; auto is for weights, and where the target needs it",
                      QS_KIND_BOOLEAN, .automatic = true, .fallback = QS_AUTO,
                      .affects = QS_AFFECTS_GRID | QS_AFFECTS_CODES | QS_AFFECTS_RESCALING},
    [QS_WEIGHT_RANGE] = {"weight_range", "How weight scales are chosen", QS_KIND_CHOICE,
                         .choice = weight_range_name, .affects = QS_AFFECTS_CODES},
    [QS_CALIBRATOR] = {"calibrator", "How activation ranges are chosen", QS_KIND_CHOICE,
                       .choice = calibrator_name, .affects = QS_AFFECTS_GRID},
    [QS_PERCENTILE] = {"percentile", "Percentage of values that the percentile calibrator keeps",
                       QS_KIND_REAL, .fallback = 99.999, .lowest = 50, .highest = 100,
                       .affects = QS_AFFECTS_GRID},
    [QS_THRESHOLD] = {"threshold", "Magnitude at which the layer's input is clipped", QS_KIND_REAL,
                      .automatic = true, .fallback = QS_AUTO, .lowest = 1e-12, .highest = 1e30,
                      .affects = QS_AFFECTS_GRID},
    [QS_ROUNDING] = {"rounding", "How weights become codes", QS_KIND_CHOICE,
                     .choice = rounding_name, .affects = QS_AFFECTS_CODES | QS_AFFECTS_RESCALING},
    [QS_ITERATIONS] = {"iterations", "AdaRound's iterations", QS_KIND_INTEGER, .automatic = true,
                       .fallback = QS_AUTO, .lowest = 1, .highest = 1000000,
                       .affects = QS_AFFECTS_SOLVER},
    [QS_EFFORT] = {"effort", "How long to search for better codes", QS_KIND_CHOICE,
                   .choice = effort_name, .affects = QS_AFFECTS_SOLVER | QS_AFFECTS_RESCALING},
    [QS_BIAS_CORRECTION] = {"bias_correction", "Move the bias to cancel the mean error",
                            QS_KIND_BOOLEAN, .fallback = 1, .affects = QS_AFFECTS_CODES},
    [QS_EQUALIZE] = {"equalize",
                     "Cross-layer equalization: rescale the input's channels in the layer before",
                     QS_KIND_BOOLEAN, .automatic = true, .fallback = QS_AUTO,
                     .affects = QS_AFFECTS_RESCALING},
    [QS_SMOOTH] = {"smooth",
                   "SmoothQuant: rescale channels with a Mul where no layer can take the factors",
                   QS_KIND_BOOLEAN, .automatic = true, .fallback = QS_AUTO,
                   .affects = QS_AFFECTS_RESCALING},
    [QS_WEIGHT_FORMAT] = {"weight_format", "The number format of the weights", QS_KIND_CHOICE,
                          .choice = format_name, .affects = QS_AFFECTS_CODES},
    [QS_ACTIVATION_FORMAT] = {"activation_format", "The number format of the layer's input",
                              QS_KIND_CHOICE, .choice = format_name, .affects = QS_AFFECTS_GRID},
    [QS_OVERFLOW_FIX] = {"overflow_fix",
                         "Keep 8-bit products from saturating on x86 CPUs without VNNI",
                         QS_KIND_BOOLEAN, .fallback = 1, .affects = QS_AFFECTS_CODES},
};

struct qs_settings qs_settings_default(void)
{
    struct qs_settings settings = {};

    for (int i = 0; i < QS_SETTING_COUNT; i++)
        settings.value[i] = qs_setting_table[i].fallback;
    return settings;
}

int qs_setting_find(const char *name, struct qs_error *err)
{
    return qs_name_find(name, setting_name, "setting", err);
}

static bool is_word(const json_t *value, const char *word)
{
    return json_is_string(value) && strcmp(json_string_value(value), word) == 0;
}

static int refuse(const struct qs_setting_info *info, const json_t *value, struct qs_error *err)
{
    g_autofree char *given = json_dumps(value, JSON_ENCODE_ANY | JSON_REAL_PRECISION(9));
    g_autoptr(GString) valid = g_string_new(nullptr);

    if (info->kind == QS_KIND_BOOLEAN)
        g_string_append(valid, "true or false");
    else if (info->kind == QS_KIND_CHOICE)
        for (size_t i = 0; info->choice(i); i++)
            g_string_append_printf(valid, "%s\"%s\"", i ? ", " : "one of ", info->choice(i));
    else if (info == &qs_setting_table[QS_WEIGHT_BITS])
        g_string_append(valid, "2 to 8, 16");
    else
        g_string_printf(valid, "a %snumber from %.9g to %.9g",
                        info->kind == QS_KIND_REAL ? "" : "whole ", info->lowest, info->highest);
    return qs_error_set(err, "%s must be %s%s%s, not %.80s", info->name, valid->str,
                        info->kind == QS_KIND_BITS ? " or \"float\"" : "",
                        info->automatic ? " or \"auto\"" : "", given ? given : "nothing");
}

static bool number_is_valid(const struct qs_setting_info *info, double number)
{
    if (info == &qs_setting_table[QS_WEIGHT_BITS] && number > 8 && number < 16)
        return false;
    return number >= info->lowest && number <= info->highest &&
           (info->kind == QS_KIND_REAL || number == floor(number));
}

int qs_setting_parse(const struct qs_setting_info *info, const json_t *value, double *result,
                     struct qs_error *err)
{
    bool numeric = info->kind != QS_KIND_BOOLEAN && info->kind != QS_KIND_CHOICE;

    if (info->automatic && is_word(value, "auto")) {
        *result = QS_AUTO;
    } else if (info->kind == QS_KIND_BITS && is_word(value, "float")) {
        *result = QS_FLOAT_BITS;
    } else if (info->kind == QS_KIND_BOOLEAN && json_is_boolean(value)) {
        *result = json_is_true(value);
    } else if (info->kind == QS_KIND_CHOICE && json_is_string(value)) {
        *result = qs_name_find(json_string_value(value), info->choice, info->name, err);
        return *result < 0 ? -1 : 0;
    } else if (numeric && json_is_number(value) &&
               number_is_valid(info, json_number_value(value))) {
        *result = json_number_value(value);
    } else {
        return refuse(info, value, err);
    }
    return 0;
}

int qs_settings_set(struct qs_settings *settings, enum qs_setting setting, const json_t *value,
                    enum qs_origin origin, struct qs_error *err)
{
    double parsed = 0;

    if (qs_setting_parse(&qs_setting_table[setting], value, &parsed, err) < 0)
        return -1;
    if (origin >= settings->origin[setting]) {
        settings->value[setting] = parsed;
        settings->origin[setting] = origin;
    }
    return 0;
}

int qs_settings_update(struct qs_settings *settings, const json_t *object, enum qs_origin origin,
                       struct qs_error *err)
{
    struct qs_settings updated = *settings;
    const char *name;
    json_t *value;

    json_object_foreach ((json_t *)object, name, value) {
        int setting = qs_setting_find(name, err);

        if (setting < 0 || qs_settings_set(&updated, setting, value, origin, err) < 0)
            return -1;
    }
    *settings = updated;
    return 0;
}

json_t *qs_setting_json(const struct qs_setting_info *info, double value)
{
    if (value == QS_AUTO)
        return json_string("auto");
    if (info->kind == QS_KIND_BITS && value == QS_FLOAT_BITS)
        return json_string("float");
    if (info->kind == QS_KIND_BOOLEAN)
        return json_boolean(value != 0);
    if (info->kind == QS_KIND_CHOICE)
        return json_string(info->choice((size_t)value));
    return info->kind == QS_KIND_REAL ? json_real(value) : json_integer((json_int_t)value);
}

json_t *qs_settings_get(const struct qs_settings *settings, enum qs_setting setting)
{
    return qs_setting_json(&qs_setting_table[setting], settings->value[setting]);
}

void qs_settings_overlay(struct qs_settings *settings, const struct qs_settings *over,
                         unsigned affects)
{
    for (int i = 0; i < QS_SETTING_COUNT; i++) {
        if ((qs_setting_table[i].affects & affects) && over->origin[i] != QS_FROM_DEFAULT) {
            settings->value[i] = over->value[i];
            settings->origin[i] = over->origin[i];
        }
    }
}

uint64_t qs_settings_digest(const struct qs_settings *settings, unsigned affects, uint64_t digest)
{
    for (int i = 0; i < QS_SETTING_COUNT; i++)
        if (qs_setting_table[i].affects & affects)
            digest = qs_mix(digest, settings->value[i]);
    return digest;
}

static size_t plan_size(size_t layer_count, size_t tensor_count)
{
    return sizeof(struct qs_plan) + layer_count * sizeof(struct qs_settings) +
           tensor_count * sizeof(struct qs_tensor_settings);
}

struct qs_plan *qs_plan_new(size_t layer_count)
{
    struct qs_plan *plan = g_malloc0(plan_size(layer_count, 0));

    plan->target = qs_targets[0];
    plan->layer_count = layer_count;
    for (size_t i = 0; i < layer_count; i++)
        plan->layers[i] = qs_settings_default();
    return plan;
}

struct qs_plan *qs_plan_copy(const struct qs_plan *plan)
{
    return g_memdup2(plan, plan_size(plan->layer_count, plan->tensor_count));
}

uint64_t qs_plan_digest(const struct qs_plan *plan)
{
    uint64_t digest = qs_random_stream(g_str_hash(plan->target->name), plan->seed);

    for (size_t i = 0; i < plan->layer_count; i++)
        digest = qs_settings_digest(&plan->layers[i], ~0U, digest);
    /* Here it also matters whether a value was given, since only then is it used. */
    for (size_t i = 0; i < plan->tensor_count; i++) {
        const struct qs_tensor_settings *tensor = &qs_plan_tensors(plan)[i];

        digest = qs_settings_digest(&tensor->settings, ~0U, qs_mix(digest, tensor->value));
        for (int setting = 0; setting < QS_SETTING_COUNT; setting++)
            digest = qs_mix(digest, tensor->settings.origin[setting] != QS_FROM_DEFAULT);
    }
    return digest;
}

const struct qs_tensor_settings *qs_plan_tensors(const struct qs_plan *plan)
{
    return (const void *)(plan->layers + plan->layer_count);
}

struct qs_settings *qs_plan_tensor(struct qs_plan **plan, int value)
{
    size_t count = (*plan)->tensor_count;
    size_t index = 0;

    while (index < count && qs_plan_tensors(*plan)[index].value != value)
        index++;
    if (index == count) {
        *plan = g_realloc(*plan, plan_size((*plan)->layer_count, count + 1));
        (*plan)->tensor_count++;
    }
    struct qs_tensor_settings *entry = (struct qs_tensor_settings *)qs_plan_tensors(*plan) + index;
    if (index == count)
        *entry = (struct qs_tensor_settings){value, qs_settings_default()};
    return &entry->settings;
}
