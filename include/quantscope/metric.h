/* The measures of how far a quantized model's outputs are from the float model's. */
#ifndef QUANTSCOPE_METRIC_H
#define QUANTSCOPE_METRIC_H

#include "quantscope/tensor.h"

constexpr double QS_MAX_DB =
    200.0; /* the SQNR given to an exact result, and minus it to no signal */

/* A quantized tensor against the float one. */
struct qs_accuracy {
    bool known;
    double cosine_error, sqnr_db;
    double worst_channel_db;
    uint64_t worst_channel;
};

/* Sums over one channel of y, the float value, and e, the quantized value less y. */
struct qs_error_sums {
    double signal; /* y * y */
    double cross;  /* y * e */
    double noise;  /* e * e */
};

/* Adds value i to sums[i % channels]. */
void qs_compare(const float *exact, const float *actual, size_t count, struct qs_error_sums *sums,
                size_t channels);
/* Noise over signal; finite even if the noise is not. */
double qs_noise_ratio(const struct qs_error_sums *sums);
double qs_decibels(double signal, double noise);
struct qs_accuracy qs_accuracy_of(const struct qs_error_sums *channels, size_t count);

static inline void qs_error_sums_add(struct qs_error_sums *to, const struct qs_error_sums *sums)
{
    *to = (struct qs_error_sums){to->signal + sums->signal, to->cross + sums->cross,
                                 to->noise + sums->noise};
}

/* Writes to `matched` the row of `actual` that is like each row of `exact`, or zeros. Rows that
 * cannot be judged become zeros in both. */
void qs_match_rows(float *exact, size_t count, const float *actual, size_t actual_count,
                   size_t width, float *matched);

struct qs_output_sums {
    struct qs_error_sums errors;
    double count, equal; /* of its elements, if they are integers or decisions */
};

/* One output of both models for one batch. */
struct qs_output_pair {
    const struct qs_tensor *exact, *actual; /* row-major floats of one shape, or both nullptr */
    size_t samples;
    size_t classes;        /* 0 unless these are a classifier's scores */
    const int64_t *labels; /* of these samples, or nullptr */
    const struct qs_output_sums *sums;
};

/* All that a metric keeps of the batches so far. Each member is a plain sum. */
union qs_metric_sums {
    struct qs_error_sums errors;
    struct {
        double count, hits, float_hits;
    };
};

struct qs_scores;

struct qs_metric {
    const char *name; /* in reports */
    void (*add)(union qs_metric_sums *sums, const struct qs_output_pair *outputs);
    /* These give NaN if it does not apply. */
    double (*value)(const union qs_metric_sums *sums);
    double (*float_value)(const union qs_metric_sums *sums); /* optional: the float model's own */
    /* What a scan or a search minimises: 0 for the float model, and roughly the sum of what each
     * layer causes alone. */
    double (*loss)(const union qs_metric_sums *sums, const struct qs_scores *all);
};

/* Indices of the rows that the screen shows by name. */
enum : uint8_t {
    QS_SQNR,
    QS_AGREEMENT,
    QS_TOP1,
    QS_TOP5,
    QS_MAX_METRICS = 12,
};

/* Ends with nullptr. */
extern const struct qs_metric *const qs_metric_table[QS_MAX_METRICS + 1];

constexpr size_t QS_MAX_ROWS = 32;  /* further outputs share the last */
constexpr size_t QS_MAX_JOINED = 8; /* an output of more parts is taken whole */

struct qs_scores {
    union qs_metric_sums of[QS_MAX_METRICS];
    struct qs_error_sums rows[QS_MAX_ROWS]; /* of each output, and of each part of a mixed one */
    /* Over the samples: their number, and the products of each one's signal and noise. */
    double samples, signal_signal, signal_noise, noise_noise;
};

void qs_scores_add(struct qs_scores *scores, const struct qs_output_pair *outputs);
void qs_scores_add_sample(struct qs_scores *scores, const struct qs_error_sums *sample);
/* Half the 95% interval of the SQNR, in dB; NaN if there is one sample. */
double qs_score_margin(const struct qs_scores *scores);
double qs_score_value(const struct qs_scores *scores, size_t metric);
double qs_score_loss(const struct qs_scores *scores, size_t metric);

/* 0 unless the output is class scores. */
size_t qs_class_count(const struct qs_tensor *output, size_t samples);
size_t qs_best_class(const float *scores, size_t classes);

#endif
