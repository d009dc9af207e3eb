/* An unfinished training run inside a snapshot, which makes that a checkpoint. */
#pragma once

#include "quantscope/snapshot.h"
#include "quantscope/train.h"

/* Adds the run to a snapshot's session, and gives a new table of borrowed arrays for its `tensors`.
 * Does nothing and gives nullptr for nullptr. */
GHashTable *qs_training_store(const struct qs_training *training, json_t *session);
/* Sets *training to nullptr if there is none. The trainer checks it against the model. */
[[nodiscard]] int qs_training_load(const struct qs_snapshot *snapshot,
                                   struct qs_training **training, struct qs_error *err);
