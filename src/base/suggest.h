/* Looking a user's word up in a table of names. */
#pragma once

#include <stddef.h>

#include "quantscope/error.h"

/* The index of `word` among name(0), name(1)... up to the first nullptr. Otherwise -1, with an
 * error such as "unknown calibrator 'msee'; did you mean 'mse'?", in which `what` is "calibrator".
 */
[[nodiscard]] int qs_name_find(const char *word, const char *(*name)(size_t index),
                               const char *what, struct qs_error *err);
/* The least number of bytes to insert, delete or change; long words are cut short. */
size_t qs_edit_distance(const char *a, const char *b);
