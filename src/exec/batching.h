/* Cutting samples into batches, and giving them to a machine. */
#pragma once

#include "exec/machine.h"
#include "quantscope/exec.h"

constexpr int QS_MAX_BATCH = 1024;

/* Runs zeros through the graph, and so fails if the shapes (see qs_source) do not fit it. If
 * `tensors` is given it gets each value's type and shape, with no data, for the smallest batch. */
[[nodiscard]] int qs_batching_choose(const struct qs_graph *graph, const struct qs_shape *shapes,
                                     struct qs_batching *batching, struct qs_tensor *tensors,
                                     struct qs_error *err);

/* Of the layers' weights, as floats. */
size_t qs_weight_bytes(const struct qs_graph *graph);
/* In one sample of inputs with these shapes. */
size_t qs_sample_elements(const struct qs_shape *shapes, size_t count);

/* Samples of one shape. */
struct qs_batch {
    size_t index;
    size_t first, count; /* samples of the source */
    size_t rows;         /* count, and repeats of those samples to fill the batch */
    bool ends_task;      /* in a run, `merge` comes next */
};

/* The number that the user's file gives to one of a batch's rows. */
size_t qs_batch_sample(const struct qs_batch *batch, const struct qs_source *source, size_t row);

/* Clears the machine and reads a batch into its inputs. */
[[nodiscard]] int qs_machine_feed(struct qs_machine *machine, const struct qs_source *source,
                                  const struct qs_batch *batch, struct qs_error *err);
/* The same from a machine that was just fed, and whose graph has the same inputs. */
[[nodiscard]] int qs_machine_feed_like(struct qs_machine *machine, const struct qs_machine *other,
                                       struct qs_error *err);
