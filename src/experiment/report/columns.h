/* The columns of the layer table, for the screen, text, HTML and CSV alike. */
#pragma once

#include "experiment/values.h"

/* One value of a JSON row, as people read it. A list of these ends with a nullptr heading. */
struct qs_report_field {
    const char *heading;
    const char *path;   /* keys joined by dots */
    const char *format; /* of a number; nullptr shows the value as it is */
    double factor;      /* 0 means 1 */
    bool left;          /* aligned as text */
};

enum qs_medium {
    QS_ON_SCREEN = 1 << 0,
    QS_IN_TEXT = 1 << 1,
    QS_IN_HTML = 1 << 2,
    QS_IN_CSV = 1 << 3, /* under its path, with underscores for dots */
};

struct qs_layer_column {
    unsigned media;
    struct qs_report_field field;
    int width, widest, rank; /* on the screen; see tui/draw/table.h */
};

/* Ends with no media. */
extern const struct qs_layer_column qs_layer_columns[];

/* The list of those for one medium, to be freed. */
struct qs_report_field *qs_layer_fields(enum qs_medium medium);
const json_t *qs_value_at(const json_t *object, const char *path);
/* A value in the field's format, to be freed. */
char *qs_field_text(const struct qs_report_field *field, const json_t *value);
