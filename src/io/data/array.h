/* Arrays in a file or folder, read by rows. Errors leave it to the caller to name the file. */
#pragma once

#include <sys/stat.h>

#include "base/element.h"
#include "quantscope/dataset.h"

constexpr size_t QS_MAX_SAMPLES = (size_t)100000000;

struct qs_array {
    char *name; /* its path in the file, without the first slash */
    enum qs_element element;
    struct qs_shape shape;
    /* Rows are loaded in blocks of this many, and kept for a while; 0 if any are as cheap alone. */
    size_t block_rows;
    bool compressed; /* then more blocks are kept, for later passes over the same samples */
    /* Called from several threads at once. */
    int (*load)(const struct qs_array *array, size_t first, size_t count, void *to,
                struct qs_error *err);
    void *context;
    void (*free_context)(void *context); /* optional */
    struct qs_block_cache *cache;
};

/* Takes over the context, and copies the name. */
struct qs_array *qs_array_new(const struct qs_array *description);
void qs_array_free(struct qs_array *array);
/* A scalar counts as one row. */
size_t qs_array_rows(const struct qs_array *array);
size_t qs_array_row_bytes(const struct qs_array *array);
/* Row-major and little-endian. Safe to call from several threads. */
[[nodiscard]] int qs_array_read(const struct qs_array *array, size_t first, size_t count, void *to,
                                struct qs_error *err);
/* The place of sample `index` when `count` are spread evenly over `total`. */
size_t qs_spread(size_t index, size_t count, size_t total);

/* How a folder's images become one array. */
struct qs_image_request {
    struct qs_image_size resize, crop; /* the user's */
    struct qs_image_size fixed;        /* the model's; 0 along an axis that it leaves open */
    size_t channels;                   /* 0 for as many as the images have */
    bool channels_last;
    size_t classes; /* of the model, or 0 */
};

struct qs_collection {
    char *file;   /* as it was given */
    char *choice; /* what followed the file's name, or nullptr */
    bool is_folder;
    GPtrArray *arrays;
    GPtrArray *refusals; /* a sentence for each array that cannot be read */
    GPtrArray *notes;
    char hash[17]; /* set for a folder; see qs_collection_hash */
    int fd;        /* -1 for a folder */
    struct stat opened;
    void *context; /* what the arrays share */
    void (*free_context)(void *context);
};

/* `path` may end in a choice of arrays. This error does name the file. */
[[nodiscard]] struct qs_collection *
qs_collection_open(const char *path, const struct qs_image_request *images, struct qs_error *err);
void qs_collection_free(struct qs_collection *collection);
typedef struct qs_collection qs_collection;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_collection, qs_collection_free)

void qs_collection_note(struct qs_collection *collection, const char *format, ...)
    G_GNUC_PRINTF(2, 3);
/* Fills in `hash`. */
[[nodiscard]] int qs_collection_hash(struct qs_collection *collection, struct qs_error *err);
/* Fails if the file was written to since it was opened. */
[[nodiscard]] int qs_collection_check(const struct qs_collection *collection, struct qs_error *err);
/* Whether the array is `place` itself, or lies in the group of that name. */
bool qs_array_is_under(const struct qs_array *array, const char *place);

/* Each adds the arrays of one kind of file. */
[[nodiscard]] int qs_collect_hdf5(struct qs_collection *collection, struct qs_error *err);
[[nodiscard]] int qs_collect_npy(struct qs_collection *collection, struct qs_error *err);
[[nodiscard]] int qs_collect_npz(struct qs_collection *collection, struct qs_error *err);
[[nodiscard]] int qs_collect_images(struct qs_collection *collection,
                                    const struct qs_image_request *request, struct qs_error *err);
