/* Running a range of a graph's nodes on one thread. */
#pragma once

#include "base/memory.h"
#include "quantscope/op.h"

/* What the threads that run a graph share: its links and its packed weights. Borrows the graph. */
struct qs_program;

struct qs_program *qs_program_new(const struct qs_graph *graph);
void qs_program_free(struct qs_program *program);
/* Drops a node's packed weights, because they have changed or will not be needed. No machine may be
 * running. */
void qs_program_forget(struct qs_program *program, int node);

/* Is shown, as soon as they are computed, the values whose flag is set. The tensor may be
 * channels-last, and is borrowed for the call. */
struct qs_observer {
    const bool *watched; /* one flag for each value */
    int (*see)(void *context, int value, const struct qs_tensor *tensor, struct qs_error *err);
    void *context;
};

/* One thread's live values and spare buffers. A value lives until its last reader has run; model
 * outputs live until the machine is cleared. */
struct qs_machine;

struct qs_machine *qs_machine_new(struct qs_program *program);
/* One with a program of its own. */
struct qs_machine *qs_machine_alone(const struct qs_graph *graph);
void qs_machine_free(struct qs_machine *machine);
typedef struct qs_machine qs_machine;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_machine, qs_machine_free)
const struct qs_graph *qs_machine_graph(const struct qs_machine *machine);
/* Of the buffers that it holds, in use or spare. */
size_t qs_machine_bytes(const struct qs_machine *machine);
/* The values that these name live as long as outputs do. */
const struct qs_output_kind *qs_machine_outputs(const struct qs_machine *machine);
/* From now on linear nodes give zeros without computing, which is enough to learn shapes. */
void qs_machine_skip_products(struct qs_machine *machine);
/* From now on every value is computed, with no fusing, and lives until the machine is cleared. */
void qs_machine_keep_values(struct qs_machine *machine);
void qs_machine_clear(struct qs_machine *machine);

/* Makes a value live, with the type, shape and layout of `like` and contents left to the caller. */
[[nodiscard]] struct qs_tensor *qs_machine_define(struct qs_machine *machine, int value,
                                                  const struct qs_tensor *like,
                                                  struct qs_error *err);
/* The same, with a copy of the contents. */
[[nodiscard]] int qs_machine_put(struct qs_machine *machine, int value,
                                 const struct qs_tensor *tensor, struct qs_error *err);
/* A live value or a constant, or nullptr. */
const struct qs_tensor *qs_machine_value(const struct qs_machine *machine, int value);

/* Runs nodes [first, end). The observer is optional, and sees the inputs too if first is 0. */
[[nodiscard]] int qs_machine_run(struct qs_machine *machine, size_t first, size_t end,
                                 const struct qs_observer *observer, struct qs_error *err);

/* Describes again the call of a node that has run on a machine that keeps values, with what
 * `prepare_backward` makes if `prepare` is set. It lasts until the machine is next used. */
[[nodiscard]] int qs_machine_recall(struct qs_machine *machine, size_t node, bool prepare,
                                    struct qs_call *call, struct qs_error *err);

/* A live value outside its machine; it owns tensor.data. */
struct qs_parked {
    int value;
    struct qs_tensor tensor;
    size_t capacity;
};

/* Moves every live value to the end of an array of qs_parked, and back from one. */
void qs_machine_park(struct qs_machine *machine, GArray *parked);
void qs_machine_unpark(struct qs_machine *machine, GArray *parked);

/* Makes `view` the tensor in the wanted layout, copying into the scratch only if it must. */
[[nodiscard]] int qs_tensor_view(const struct qs_tensor *tensor, bool channels_last,
                                 struct qs_scratch *scratch, struct qs_tensor *view,
                                 struct qs_error *err);
