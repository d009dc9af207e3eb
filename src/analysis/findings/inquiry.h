/* What the files that make findings share. */
#pragma once

#include "analysis/study.h"

/* Of one value, over the inspected samples. */
struct qs_sighting {
    double count, non_finite;
    double masked; /* minus infinity, or so far below zero that it stands for it */
    double large;  /* not masked, but not far from it in magnitude */
    double peak;   /* the mean over the batches of the largest finite magnitude */
};

struct qs_inquiry {
    const struct qs_study *study;
    const struct qs_quantized *q;
    size_t inspected; /* samples */
    /* For each value of the quantizer's graph, and of the model before its channels were rescaled.
     */
    struct qs_sighting *sightings, *original;
    GPtrArray *findings;
};

/* findings.c */

/* Adds a note. The text is put after the layer's name, if there is a layer. */
struct qs_finding *qs_note(const struct qs_inquiry *inquiry, const char *kind, int layer,
                           const char *format, ...) G_GNUC_PRINTF(4, 5);
void qs_offer(struct qs_finding *finding, const char *format, ...) G_GNUC_PRINTF(2, 3);
/* Makes a setting part of the fix; takes over `value`. */
void qs_change(const struct qs_inquiry *inquiry, struct qs_finding *finding, size_t layer,
               enum qs_setting setting, json_t *value);
/* Adds a figure to the details. */
void qs_detail(struct qs_finding *finding, const char *name, double value);
bool qs_was_found(const struct qs_inquiry *inquiry, const char *kind);

static inline const char *qs_plural(size_t count)
{
    return count == 1 ? "" : "s";
}

/* inspect.c */

[[nodiscard]] int qs_inspect(struct qs_inquiry *inquiry, struct qs_error *err);
bool qs_holds_sentinel(const struct qs_sighting *sighting);

/* The inputs of a Concat with the smallest and the largest range. */
struct qs_mixture {
    const struct qs_node *node; /* nullptr if their ranges are alike */
    int small, large;
};

struct qs_mixture qs_mixture_at(const struct qs_graph *graph, const struct qs_sighting *sightings,
                                const struct qs_node *node);
/* The same for the Concat that a value of the quantizer's graph comes from unchanged. */
struct qs_mixture qs_mixture_behind(const struct qs_inquiry *inquiry, int value);
/* The largest range of a tensor's channels, times `factors` if given, over the median one; and that
 * channel. */
double qs_channel_imbalance(const struct qs_statistics *statistics, const float *factors,
                            size_t *widest);

/* causes.c: a new finding that says why a part of a layer costs what it does, with its fix. */
struct qs_finding *qs_blame(const struct qs_inquiry *inquiry, size_t layer, enum qs_part part,
                            double only_db);

/* notes.c: what can be seen without measuring the output. */
void qs_note_tensors(const struct qs_inquiry *inquiry);
/* weights.c */
[[nodiscard]] int qs_note_weights(const struct qs_inquiry *inquiry, struct qs_error *err);
/* The largest magnitude of each row of a layer's float weights, as a new array. */
double *qs_row_peaks(const struct qs_layer *layer);
