/* Running many partly quantized variants of one model at little more than the cost of their tails.
 *
 * There are two graphs with the same nodes and values: one all quantized, and one in which each
 * quantizer does nothing and the weights are float. A variant takes each node from one or the other
 * by handing its live values over, so all variants share two sets of packed weights. Each starts
 * from a copy of a trunk run that has stopped at the first node in which it differs. */
#pragma once

#include "analysis/study.h"

/* The base side, with the given parts of layers [first, end) taken from the other. */
struct qs_variant {
    enum qs_side base;
    unsigned parts;
    size_t first, end;
};

struct qs_probe;

/* The model gives the grids, and `fits` (nullptr: its own) the weights. */
struct qs_probe *qs_probe_new(const struct qs_quantized *q, const struct qs_fit *const *fits,
                              const struct qs_job *job);
void qs_probe_free(struct qs_probe *probe);
typedef struct qs_probe qs_probe;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_probe, qs_probe_free)

/* Fills an outcome for each variant and, if `samples` is given, one for each sample of the first.
 */
[[nodiscard]] int qs_probe_run(struct qs_probe *probe, const struct qs_source *source,
                               const struct qs_variant *variants, size_t count,
                               struct qs_scores *outcomes, struct qs_sample_outcome *samples,
                               struct qs_error *err);
/* Adds up each layer's own output error, when it is given the float model's input to quantize. */
[[nodiscard]] int qs_probe_alone(struct qs_probe *probe, const struct qs_source *source,
                                 struct qs_error_sums *layers, struct qs_error *err);
/* A new graph with these parts of every layer quantized. */
struct qs_graph *qs_probe_graph(const struct qs_probe *probe, unsigned parts);

/* scan.c: what each layer does to the output. */

struct qs_effect {
    double noise; /* the loss of the study's metric; NaN if it is not known */
    bool estimated;
};

struct qs_scan {
    const struct qs_variant *kinds; /* each is tried on every layer in turn */
    size_t kind_count;
    bool wants_alone;

    struct qs_effect *effects;   /* [kind_count][layers] */
    double everything;           /* the noise over signal with all layers quantized */
    struct qs_error_sums *alone; /* for each layer, if wanted */
};

/* About how often a scan runs the model on each sample. */
double qs_scan_passes(const struct qs_quantized *q, size_t kind_count);
/* Scans with the isolated fits of a plan. */
[[nodiscard]] int qs_scan_run(struct qs_scan *scan, const struct qs_study *study,
                              const struct qs_plan *plan, const struct qs_source *source,
                              struct qs_error *err);
void qs_scan_clear(struct qs_scan *scan);
typedef struct qs_scan qs_scan;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(qs_scan, qs_scan_clear)

/* A new array of the indices of `values`, the largest first and equal ones in order. */
size_t *qs_order_falling(const double *values, size_t count);
