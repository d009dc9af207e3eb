/* Arrays in a file or folder, read by rows. Errors leave it to the caller to name the file. */
#pragma once

#include <sys/stat.h>

#include "base/element.h"
#include "quantscope/dataset.h"

constexpr size_t QS_MAX_SAMPLES = (size_t)100000000;

/* One sample, as it is stored. */
struct qs_sample {
    enum qs_element element;
    struct qs_shape shape; /* without the axis of samples */
    void *data;
};

void qs_sample_clear(struct qs_sample *row);
typedef struct qs_sample qs_sample;
G_DEFINE_AUTO_CLEANUP_CLEAR_FUNC(qs_sample, qs_sample_clear)
size_t qs_sample_bytes(const struct qs_sample *row);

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
    /* In place of `load`, for samples that were stored one by one. Each has its own type and shape;
     * those above are the first's. */
    int (*load_row)(const struct qs_array *array, size_t number, bool with_data,
                    struct qs_sample *row, struct qs_error *err);
    char *const *row_names; /* with `load_row` */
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
/* Row-major and little-endian. Safe to call from several threads. Not for `load_row`. */
[[nodiscard]] int qs_array_read(const struct qs_array *array, size_t first, size_t count, void *to,
                                struct qs_error *err);
/* One row of any array. The caller clears it, also after a failure. */
[[nodiscard]] int qs_array_row(const struct qs_array *array, size_t number, bool with_data,
                               struct qs_sample *row, struct qs_error *err);
/* The place of sample `index` when `count` of `total` are chosen: a seeded draw from each of as
 * many even parts, since fixed steps could keep pace with an order that repeats. */
size_t qs_chosen_sample(size_t index, size_t count, size_t total);
/* As strcmp, but "arr_2" comes before "arr_10". */
int qs_compare_numbered(const char *a, const char *b);

/* How a folder's images become one array. */
struct qs_image_request {
    struct qs_image_size resize, crop; /* the user's */
    struct qs_image_size fixed;        /* the model's; 0 along an axis that it leaves open */
    size_t channels;                   /* 0 for as many as the images have */
    bool channels_last;
    size_t classes; /* of the model, or 0 */
};

struct qs_collection {
    char *file;               /* as it was given */
    char *choice;             /* what followed the file's name, or nullptr */
    struct qs_folder *folder; /* or nullptr */
    GPtrArray *arrays;
    GPtrArray *refusals; /* a sentence for each array that cannot be read */
    GPtrArray *notes;
    uint64_t file_hash; /* set for a folder; see qs_collection_hash */
    int fd;             /* -1 for a folder */
    struct stat opened;
    void *context; /* what the arrays share */
    void (*free_context)(void *context);
};

/* `path` may end in a choice of arrays. This error does name the file. */
[[nodiscard]] struct qs_collection *
qs_collection_open(const char *path, const struct qs_image_request *images, struct qs_error *err);
/* Of a plain file, whose name is taken as it is. */
[[nodiscard]] struct qs_collection *qs_collection_open_file(const char *path, struct qs_error *err);
void qs_collection_free(struct qs_collection *collection);
typedef struct qs_collection qs_collection;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_collection, qs_collection_free)

void qs_collection_note(struct qs_collection *collection, const char *format, ...)
    G_GNUC_PRINTF(2, 3);
/* Once the samples have been looked at. Release with g_strfreev. */
char **qs_collection_take_notes(struct qs_collection *collection);
bool qs_collection_holds_images(const struct qs_collection *collection);
/* Fills in `file_hash`. */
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
[[nodiscard]] int qs_collect_files(struct qs_collection *collection, struct qs_error *err);
/* Notes what was done to the images that have been looked at. */
void qs_images_note(struct qs_collection *collection);

/* Makes arrays the rows of a new one, in the order of their names. They leave the collection and
 * `pool`; the new one joins the collection. */
struct qs_array *qs_stack_arrays(struct qs_collection *collection, GPtrArray *pool,
                                 GPtrArray *members, const char *name);
