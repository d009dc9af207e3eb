/* What the rules about weighted layers share. */
#pragma once

#include "rewrite/editor.h"

/* True if the node is linear, with a constant float weight that can be seen as rows. */
bool qs_edit_rows(const struct qs_editor *editor, int index, struct qs_rows *rows);
/* True if broadcasting the tensor against the layer's output gives one float to each of its
 * `channels` and leaves its shape alone. */
bool qs_edit_is_per_channel(const struct qs_editor *editor, int layer, size_t channels,
                            const struct qs_tensor *tensor);

/* The entry for a channel, of a tensor that may hold one number for all. */
static inline double qs_channel_value(const struct qs_tensor *tensor, size_t channel)
{
    return qs_tensor_get(tensor, qs_tensor_count(tensor) == 1 ? 0 : channel);
}
