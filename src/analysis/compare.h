/* Comparing a model's tensors with the float model's, and summing the results over a pass. */
#ifndef QS_ANALYSIS_COMPARE_H
#define QS_ANALYSIS_COMPARE_H

#include "quant/state.h"
#include "quantscope/metrics.h"

/* Adds value i to sums[i % channels]. */
void qs_compare(const float *exact, const float *actual, size_t count, struct qs_error_sums *sums,
                size_t channels);
void qs_sums_add(struct qs_error_sums *into, const struct qs_error_sums *from);
/* Noise over signal; finite even if the noise is not. */
double qs_noise_ratio(const struct qs_error_sums *sums);
/* Quantization can change what a detector keeps, and then there is nothing to compare. */
bool qs_comparable(const struct qs_tensor *exact, const struct qs_tensor *actual);

/* Counts of samples. */
struct qs_votes {
    double judged, agreed, labelled, top1, top5;
};

/* 0 unless the output is class scores. */
size_t qs_class_count(const struct qs_tensor *output, const struct qs_batch *batch);
size_t qs_best_class(const float *scores, size_t classes);
/* Judges `actual`; `labels` are those of the whole source, or nullptr. */
void qs_vote(struct qs_votes *votes, const struct qs_tensor *exact, const struct qs_tensor *actual,
             const struct qs_batch *batch, const int64_t *labels);
/* NaN if the whole is 0. */
double qs_share_of(double part, double whole);

/* A pass that adds to a block of doubles, or of structs made of doubles alone. The totals are the
 * same for any number of threads, and are summed over the ranks. */
struct qs_tally {
    const char *stage;
    void *totals; /* zeroed by the caller */
    size_t bytes;
    /* `sums` is laid out as the totals are. */
    int (*batch)(void *context, int thread, const struct qs_batch *batch, void *sums,
                 struct qs_error *err);
    void *context;
    bool heavy; /* each batch is worth a task */
};

[[nodiscard]] int qs_tally_run(const struct qs_tally *tally, const struct qs_quantized *q,
                               const struct qs_source *source, const struct qs_job *job,
                               struct qs_error *err);

/* metrics.c: qs_measure, which also gives each layer a new array with the SQNR of its channels. */
[[nodiscard]] struct qs_metrics *qs_measure_channels(const struct qs_quantized *q,
                                                     const struct qs_source *source,
                                                     double **channel_db, const struct qs_job *job,
                                                     struct qs_error *err);
size_t qs_layer_channels(const struct qs_layer *layer);

#endif
