/* The settings of each layer, and what set them. Plain data. */
#ifndef QUANTSCOPE_PLAN_H
#define QUANTSCOPE_PLAN_H

#include <jansson.h>
#include <stdint.h>

#include "quantscope/error.h"

constexpr int QS_FLOAT_BITS = 32; /* the width that means "not quantized" */
constexpr int QS_AUTO = -1;       /* a setting left to the target or to measurement */

enum qs_setting {
    QS_SKIP,
    QS_WEIGHT_BITS,
    QS_ACTIVATION_BITS,
    QS_GRANULARITY,
    QS_BLOCK_SIZE,
    QS_SYMMETRIC,
    QS_WEIGHT_RANGE,
    QS_CALIBRATOR, /* an index into qs_calibrators */
    QS_PERCENTILE,
    QS_THRESHOLD,
    QS_ROUNDING, /* an index into qs_roundings */
    QS_ITERATIONS,
    QS_EFFORT,
    QS_BIAS_CORRECTION,
    QS_EQUALIZE,
    QS_SMOOTH,
    QS_SETTING_COUNT,
};

enum qs_granularity {
    QS_PER_CHANNEL,
    QS_PER_TENSOR,
    QS_PER_BLOCK,
};

enum qs_weight_range {
    QS_RANGE_MSE,
    QS_RANGE_ABSMAX,
};

enum qs_effort {
    QS_EFFORT_NORMAL,
    QS_EFFORT_HIGH,
};

/* In rising order of precedence. */
enum qs_origin {
    QS_FROM_DEFAULT,
    QS_FROM_OPTION,
    QS_FROM_TYPE_RULE,
    QS_FROM_NAME_RULE, /* or a policy function */
    QS_FROM_EDIT,
    QS_ORIGIN_COUNT,
};

extern const char *const qs_origin_names[QS_ORIGIN_COUNT];

/* Choices are held as their index and booleans as 0 or 1. Files store them by name. */
struct qs_settings {
    double value[QS_SETTING_COUNT];
    enum qs_origin origin[QS_SETTING_COUNT];
};

struct qs_setting_info {
    const char *name; /* the policy key */
    const char *help;
    enum {
        QS_KIND_BOOLEAN,
        QS_KIND_BITS, /* a whole number, or "float" */
        QS_KIND_INTEGER,
        QS_KIND_REAL,
        QS_KIND_CHOICE,
    } kind;
    bool automatic; /* also takes "auto" */
    double fallback, lowest, highest;
    const char *(*choice)(size_t index); /* nullptr past the last */
};

extern const struct qs_setting_info qs_setting_table[QS_SETTING_COUNT];

/* Between a value as a user writes it and as it is held, for a row of this or any such table. */
[[nodiscard]] int qs_setting_parse(const struct qs_setting_info *info, const json_t *value,
                                   double *result, struct qs_error *err);
json_t *qs_setting_json(const struct qs_setting_info *info, double value);

struct qs_settings qs_settings_default(void);
/* The setting of that name, or -1 with an error that gives the nearest valid name. */
[[nodiscard]] int qs_setting_find(const char *name, struct qs_error *err);
/* Checks the value, and takes it unless the present one has a higher origin. */
[[nodiscard]] int qs_settings_set(struct qs_settings *settings, enum qs_setting setting,
                                  const json_t *value, enum qs_origin origin, struct qs_error *err);
/* The same for every member of an object. On failure nothing is changed. */
[[nodiscard]] int qs_settings_update(struct qs_settings *settings, const json_t *object,
                                     enum qs_origin origin, struct qs_error *err);
/* A new reference to the value as a user would write it. */
json_t *qs_settings_get(const struct qs_settings *settings, enum qs_setting setting);

/* A runtime: where its quantizers sit and which grids it takes. */
struct qs_target {
    const char *name;
    bool quantizes_outputs; /* a convolution's output gets a quantizer that every reader sees */
    bool symmetric_only;    /* every zero point is 0, and activation codes are signed */
    bool integer_bias;
    int widest_bits; /* anything wider stays float */
};

/* The default first; ends with a nullptr name. */
extern const struct qs_target qs_targets[];
[[nodiscard]] const struct qs_target *qs_target_find(const char *name, struct qs_error *err);

struct qs_plan {
    const struct qs_target *target;
    uint64_t seed;
    size_t layer_count;
    struct qs_settings layers[];
};

/* Plans are single blocks: release them with g_free. */
struct qs_plan *qs_plan_new(size_t layer_count);
struct qs_plan *qs_plan_copy(const struct qs_plan *plan);

#endif
