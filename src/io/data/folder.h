/* The image files in a folder, and the classes that their names give. */
#pragma once

#include "io/data/array.h"

/* Sorted paths from the folder, of which there is at least one. Also sets the collection's hash. */
[[nodiscard]] GPtrArray *qs_folder_list(struct qs_collection *collection, struct qs_error *err);
/* A class for each file, or nullptr. `classes` is the model's count, or 0. */
int64_t *qs_folder_labels(struct qs_collection *collection, const GPtrArray *files, size_t classes);
