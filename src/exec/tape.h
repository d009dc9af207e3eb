/* Gradients by reverse-mode differentiation, on one thread.
 *
 * Say once what is wanted. Then, for each batch: feed and run the tape's machine, seed the
 * gradients of outputs, and go backward. */
#pragma once

#include "exec/machine.h"

struct qs_tape;

/* Borrows a machine, and makes it keep its values. */
struct qs_tape *qs_tape_new(struct qs_machine *machine);
void qs_tape_free(struct qs_tape *tape);

/* Keeps the gradient of a float value or constant for qs_tape_gradient. */
void qs_tape_want(struct qs_tape *tape, int value);
/* Has every backward pass add to the caller's sums for a node's parameters. */
void qs_tape_collect(struct qs_tape *tape, int node, struct qs_sums sums);

/* Adds to the gradient of a live value, from a float tensor of its shape in either layout. */
[[nodiscard]] int qs_tape_seed(struct qs_tape *tape, int value, const struct qs_tensor *gradient,
                               struct qs_error *err);
/* Takes the seeds back through the graph, and uses them up. It may be repeated with new seeds. */
[[nodiscard]] int qs_tape_backward(struct qs_tape *tape, struct qs_error *err);
/* A wanted gradient, laid out as its value is, or nullptr if none reached it. It lasts until the
 * next seed. */
const struct qs_tensor *qs_tape_gradient(const struct qs_tape *tape, int value);
