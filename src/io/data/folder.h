/* A folder with a file for each sample, and the classes that their names give. */
#pragma once

#include "io/data/array.h"

struct qs_folder {
    char *root;
    bool holds_arrays;  /* .npy or .npz files, and not images */
    GPtrArray *files;   /* sorted paths from the root; at least one */
    GPtrArray *folders; /* paths from the root, of empty ones too */
    GHashTable *stamps; /* each file's size and time, by the address of its path */
};

/* Sets the collection's `folder` and `file_hash`. */
[[nodiscard]] int qs_folder_list(struct qs_collection *collection, struct qs_error *err);
void qs_folder_free(struct qs_folder *folder);
/* The whole path of a file, to release with g_free. Fails if it was written to since listed. */
[[nodiscard]] char *qs_folder_path(const struct qs_folder *folder, size_t number,
                                   struct qs_error *err);
/* Mixes all the bytes of a file into `hash`. */
[[nodiscard]] int qs_folder_hash(const struct qs_folder *folder, size_t number, uint64_t *hash,
                                 struct qs_error *err);

/* A class for each file, or nullptr. Files that lie beside the classes' folders leave the list.
 * `classes` is the model's count, or 0. */
int64_t *qs_folder_labels(struct qs_collection *collection, size_t classes);
