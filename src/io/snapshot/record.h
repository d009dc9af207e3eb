/* Structs as JSON objects, member by member and by name, and the parts of a snapshot's file. */
#pragma once

#include "quantscope/snapshot.h"

#define QS_H5_RESCALED "balanced"
#define QS_H5_STATE "state"
#define QS_H5_SESSION "session"
#define QS_H5_HISTOGRAMS "activations/histograms"
#define QS_H5_PEAKS "activations/peaks"
#define QS_H5_CHANNELS "activations/channels"

constexpr int QS_PEAK_BINS = 256;
constexpr int QS_CHANNEL_COLUMNS = 4; /* min, max, sum, sum of squares */
/* Iteration, beta, cosine error, undecided, flipped; then the soft histogram. */
constexpr int QS_TRACE_SCALARS = 5;
constexpr int QS_TRACE_COLUMNS = QS_TRACE_SCALARS + QS_SOFT_BINS;

enum qs_field_kind {
    QS_FIELD_BOOLEAN,
    QS_FIELD_INT32,
    QS_FIELD_UINT64,
    QS_FIELD_SIZE,
    QS_FIELD_FLOAT,
    QS_FIELD_DOUBLE,
    QS_FIELD_FORMAT, /* one that is unknown has been refused with the settings */
    QS_FIELD_ACCURACY,
};

/* A list of them ends with a nullptr name. */
struct qs_field {
    const char *name;
    enum qs_field_kind kind;
    size_t offset;
};

extern const struct qs_field qs_fit_fields[], qs_grid_fields[], qs_statistics_fields[],
    qs_accuracy_fields[], qs_metrics_fields[], qs_plan_fields[];

json_t *qs_record_to_json(const struct qs_field *fields, const void *record);
/* A member that is missing keeps its value, so that a later release can add to a record. */
void qs_record_from_json(const struct qs_field *fields, void *record, const json_t *json);

/* A new list for the rows of qs_metric_table in a qs_metrics. */
struct qs_field *qs_metric_fields(void);

/* The path of a part of a fit, such as "codes"; of the fit's group for "". */
struct qs_fit_path {
    char text[64];
};

struct qs_fit_path qs_fit_path(const char *group, size_t index, const char *part);
