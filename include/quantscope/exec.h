/* Running a graph. Each thread takes whole batches, small enough to stay in its cache. */
#ifndef QUANTSCOPE_EXEC_H
#define QUANTSCOPE_EXEC_H

#include "quantscope/job.h"
#include "quantscope/op.h"
#include "quantscope/source.h"

/* How a model's samples are grouped. It depends on the model alone, never on the machine or the
 * number of threads, so neither do the results. */
struct qs_batching {
    size_t size;
    size_t smallest; /* 1, or the size if the model fixes it; a short batch is filled up to this */
    size_t per_task; /* batches that are worth a task of their own */
    /* Bytes for one sample: of a machine's buffers, and of all the tensors that it computes. */
    size_t machine_bytes, tensor_bytes;
    size_t input_elements; /* of that sample */
};

/* Runs the graph once. On success the caller owns the row-major outputs, one for each port. */
[[nodiscard]] int qs_graph_evaluate(const struct qs_graph *graph,
                                    const struct qs_tensor *const *inputs,
                                    struct qs_tensor **outputs, struct qs_error *err);
/* The same for one node, whose inputs (nullptr where omitted) are given. */
[[nodiscard]] int qs_node_evaluate(const struct qs_node *node,
                                   const struct qs_tensor *const *inputs,
                                   struct qs_tensor **outputs, struct qs_error *err);

/* Receives the borrowed, row-major outputs for samples [first, first + count), in order. */
typedef int qs_sink(void *context, size_t first, size_t count,
                    const struct qs_tensor *const *outputs, struct qs_error *err);

/* Runs the graph over every sample. */
[[nodiscard]] int qs_infer(const struct qs_graph *graph, const struct qs_source *source,
                           qs_sink *sink, void *context, const struct qs_job *job,
                           struct qs_error *err);

#endif
