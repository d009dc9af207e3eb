/* Small seeded networks, and quantizing them in one call. */
#ifndef QS_TESTS_NETWORK_H
#define QS_TESTS_NETWORK_H

#include "quantscope/analysis.h"
#include "support/support.h"

/* Layers with random weights that keep the size of their input, and small random biases. */
int net_dense(struct qs_graph *graph, const char *name, int input, size_t inputs, size_t outputs);
/* 3x3 and padded. */
int net_conv(struct qs_graph *graph, const char *name, int input, size_t inputs, size_t outputs,
             size_t groups);
int net_unary(struct qs_graph *graph, const char *op, int input);
int net_binary(struct qs_graph *graph, const char *op, int left, int right);
int net_relu6(struct qs_graph *graph, int input);
/* Input 1 or 2 of the node added last, to be edited. */
float *net_last_constant(struct qs_graph *graph, size_t input);

/* stem, two residual blocks (the first depthwise), pooling and head, for [N, 3, 8, 8]. */
struct qs_graph *net_residual(void);
/* Samples whose neighbouring values are alike, as in real data. */
struct qs_tensor *net_samples(const struct qs_shape *shape, uint64_t seed);

/* A quantized model with its samples. */
struct trial {
    struct qs_quantized *q;
    struct qs_tensor *samples;
    struct test_source storage;
    struct qs_job job;
    struct qs_scan_cache scans;
};

/* With a fitter of its own. */
int test_fit(struct qs_quantized *q, const struct qs_source *source, const struct qs_job *job);
/* Takes over the graph and the samples. */
void trial_start(struct trial *trial, struct qs_graph *graph, struct qs_tensor *samples);
void trial_end(struct trial *trial);
/* Settings are JSON with single quotes, for one layer or, given QS_NONE, for all. */
void trial_set(struct trial *trial, int layer, const char *settings);
void trial_fit(struct trial *trial);
/* Output 0 of the simulation, or of the model as it came. */
struct qs_tensor *trial_run(const struct trial *trial, const struct qs_tensor *input,
                            bool quantized);
double trial_sqnr(const struct trial *trial, const struct qs_tensor *input);
/* Of every code, scale, bias and activation grid. */
uint64_t trial_digest(const struct trial *trial);

#endif
