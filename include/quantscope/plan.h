/* The settings of each layer and tensor, and what set them. Plain data. */
#ifndef QUANTSCOPE_PLAN_H
#define QUANTSCOPE_PLAN_H

#include <jansson.h>
#include <stdint.h>

#include "quantscope/target.h"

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
    QS_WEIGHT_FORMAT, /* an index into qs_formats, as is the next */
    QS_ACTIVATION_FORMAT,
    QS_OVERFLOW_FIX,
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

/* What has to be made again when a setting changes. */
enum qs_affects : uint8_t {
    QS_AFFECTS_GRID = 1 << 0,   /* of an activation */
    QS_AFFECTS_CODES = 1 << 1,  /* of a weight */
    QS_AFFECTS_SOLVER = 1 << 2, /* the codes too, but only if they are rounded with a Hessian */
    QS_AFFECTS_RESCALING = 1 << 3,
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
    unsigned affects;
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

/* Takes those of `over` that affect any of these things, and are not defaults. */
void qs_settings_overlay(struct qs_settings *settings, const struct qs_settings *over,
                         unsigned affects);
/* Of the settings that affect any of these things, mixed into `digest`. */
uint64_t qs_settings_digest(const struct qs_settings *settings, unsigned affects, uint64_t digest);

/* Settings for one tensor. Those that are not defaults take the place of its layer's. */
struct qs_tensor_settings {
    int value; /* of the model */
    struct qs_settings settings;
};

struct qs_plan {
    const struct qs_target *target;
    uint64_t seed;
    size_t layer_count, tensor_count;
    struct qs_settings layers[]; /* and after them the tensors' */
};

/* Plans are single blocks: release them with g_free. */
struct qs_plan *qs_plan_new(size_t layer_count);
struct qs_plan *qs_plan_copy(const struct qs_plan *plan);
/* Of all its values, whatever set them. */
uint64_t qs_plan_digest(const struct qs_plan *plan);
const struct qs_tensor_settings *qs_plan_tensors(const struct qs_plan *plan);
/* The settings of a value of the model, which are added if need be. That moves the plan. */
struct qs_settings *qs_plan_tensor(struct qs_plan **plan, int value);

#endif
