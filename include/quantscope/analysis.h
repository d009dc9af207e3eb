/* The questions that follow a bad result: is the input right, is the loss real, where, and why.
 * Nothing here changes the quantized model, which must be ready unless a function says otherwise.
 */
#ifndef QUANTSCOPE_ANALYSIS_H
#define QUANTSCOPE_ANALYSIS_H

#include "quantscope/fitter.h"
#include "quantscope/metrics.h"

constexpr int QS_MAX_INPUT_CHANNELS = 64;

/* The model sees (x * scale - mean) / std. Channel c takes entry c % channels. */
struct qs_preprocessing {
    size_t channels; /* 0 if there is no preprocessing */
    double scale;
    double mean[QS_MAX_INPUT_CHANNELS], std[QS_MAX_INPUT_CHANNELS];
};

/* Fits that a scan made on the side, for the next scan of the same model and samples. */
struct qs_scan_cache {
    struct qs_quantized *isolated;
    uint64_t key;
};

/* What is being analysed. Everything is borrowed. */
struct qs_study {
    const struct qs_quantized *quantized;
    const struct qs_source *calibration;
    const struct qs_source *validation;    /* the fitter's */
    const struct qs_source *evaluation;    /* samples that the fit did not use, or nullptr */
    struct qs_preprocessing preprocessing; /* what both sources have applied */
    size_t samples;                        /* to measure on; 0 chooses by the cost of the model */
    const struct qs_job *job;
    struct qs_scan_cache *cache;
    size_t metric; /* the row of qs_metric_table whose loss scans and searches go by */
};

/* Is the input right? */

struct qs_input_check {
    size_t input_count;
    /* For each model input; the second list holds NULLs if there is no evaluation data. */
    struct qs_statistics **calibration, **evaluation;
    enum {
        QS_INPUT_UNCHECKED, /* the model and the labels give nothing to check against */
        QS_INPUT_MATCHES,
        QS_INPUT_WRONG,
    } state;
    int layer;                      /* where the mismatch shows, or QS_NONE */
    char *verdict;                  /* one sentence */
    struct qs_preprocessing remedy; /* if wrong, and one was found */
    char *drift; /* how the evaluation data is unlike the calibration, or nullptr */
};

/* The model need not be calibrated. */
[[nodiscard]] struct qs_input_check *qs_check_inputs(const struct qs_study *study,
                                                     struct qs_error *err);
void qs_input_check_free(struct qs_input_check *check);
/* As command-line options, to be freed. */
char *qs_preprocessing_text(const struct qs_preprocessing *preprocessing);

struct qs_spread {
    double mean, std;
};

/* Of one channel, or with QS_NONE of all. */
struct qs_spread qs_spread_of(const struct qs_statistics *statistics, int channel);

/* Is the loss real, and is it weights or activations? */

constexpr int QS_WORST_SAMPLES = 10;

/* Shares are NaN where they do not apply. Margins are half of a 95% confidence interval. */
struct qs_mode {
    struct qs_graph *graph; /* the model with these parts quantized */
    double sqnr_db, agreement, top1, top1_margin, top5, top5_margin;
};

/* Labels and classes are -1 where there are none. */
struct qs_worst_sample {
    size_t sample; /* as numbered in its file */
    double sqnr_db;
    int64_t label, float_class, quantized_class;
};

struct qs_breakdown {
    struct qs_source *source;               /* the samples that were used; it borrows the study's */
    struct qs_mode modes[QS_PART_BOTH + 1]; /* by the parts that are quantized */
    struct qs_worst_sample worst[QS_WORST_SAMPLES];
    size_t worst_count;
};

[[nodiscard]] struct qs_breakdown *qs_break_down(const struct qs_study *study,
                                                 struct qs_error *err);
void qs_breakdown_free(struct qs_breakdown *breakdown);

/* The present plan with nearest rounding everywhere. The model need not be calibrated. */
[[nodiscard]] struct qs_metrics *qs_baseline(const struct qs_study *study, struct qs_error *err);

/* Where? A layer is its weights and the activation quantizers that its settings decide. */

struct qs_layer_sensitivity {
    double alone_db;       /* at the layer's output, given the float model's input */
    double accumulated_db; /* there, with the error of all layers before */
    double only_db;        /* at the model's output, with only this layer quantized */
    double except_db;      /* there, with only this layer float */
    /* In a very deep model the layers that matter least are measured in groups. Then only_db is the
     * layer's share of its group's error, and except_db is NaN. */
    bool estimated;
    size_t rank;        /* by only_db, from 0 for the layer that costs most */
    double *channel_db; /* accumulated, for each output channel */
    size_t channel_count;
};

struct qs_sensitivity {
    size_t samples;
    double sqnr_db; /* with everything quantized */
    size_t layer_count;
    struct qs_layer_sensitivity layers[];
};

[[nodiscard]] struct qs_sensitivity *qs_scan_sensitivity(const struct qs_study *study,
                                                         struct qs_error *err);
void qs_sensitivity_free(struct qs_sensitivity *sensitivity);

/* Why? */

struct qs_finding {
    const char *kind; /* a static word, such as "outliers" */
    bool alarm;       /* it costs accuracy now; otherwise it is a note */
    int layer;        /* or QS_NONE */
    char *text;
    json_t *details; /* an object of the figures behind the text */

    char *fix;       /* in words, or nullptr if there is none */
    json_t *changes; /* an object of settings for each layer name */
    json_t *data;    /* an object of data options: scale, mean, std */
};

/* An array that owns its qs_findings: alarms first, and the worst first among them. */
[[nodiscard]] GPtrArray *qs_find_faults(const struct qs_study *study, struct qs_error *err);
/* A new object that splits the error of a value's quantizer; JSON null if it has none. */
json_t *qs_explain_quantizer(const struct qs_quantized *quantized, int value);

/* Mixed precision: choosing a width for each layer. */

/* With a least SQNR the model is made as small as may be; with a size alone, as good. */
struct qs_goal {
    double min_sqnr_db; /* or NaN */
    size_t max_bytes;   /* or 0 */
};

struct qs_tradeoff {
    size_t bytes;
    double sqnr_db;
    bool measured; /* rather than predicted */
    int bits;      /* of a uniform width */
};

struct qs_search {
    bool met;
    struct qs_tradeoff result; /* or the nearest to the goal */
    json_t *changes;           /* that give the result: settings for each layer name */
    size_t samples;            /* that it was checked on, and that the fit did not use */
    size_t fits;
    GArray *front, *uniform; /* of qs_tradeoff, by rising size */
};

/* The model need not be calibrated. A goal that cannot be met is no failure. */
[[nodiscard]] struct qs_search *qs_search_mixed_precision(const struct qs_study *study,
                                                          const struct qs_goal *goal,
                                                          struct qs_error *err);
void qs_search_free(struct qs_search *search);

#endif
