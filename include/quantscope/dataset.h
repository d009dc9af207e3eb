/* The user's samples: HDF5, .npy, .npz or a folder with an image, .npy or .npz for each. Errors
 * name the file.
 *
 * Data is named by a path, which may end in a choice of arrays: FILE:/array, FILE:/group, or
 * FILE:INPUT=/array,INPUT=/array,labels=/array. */
#ifndef QUANTSCOPE_DATASET_H
#define QUANTSCOPE_DATASET_H

#include "quantscope/graph.h"
#include "quantscope/job.h"
#include "quantscope/source.h"

constexpr int QS_MAX_CHANNEL_VALUES = 64;

/* None, one for all channels, or one for each. */
struct qs_channel_values {
    size_t count;
    double value[QS_MAX_CHANNEL_VALUES];
};

/* In pixels; all zero if not given. */
struct qs_image_size {
    size_t height, width;
};

/* All zero means every sample, as it is. The inputs that qs_input_is_signal picks get
 * (x * scale - mean) / std. */
struct qs_data_options {
    size_t samples; /* at most so many, one drawn from each even part; 0 for all */
    double scale;   /* 0 means 1 */
    struct qs_channel_values mean, std;
    /* For image folders. A resize with a width of 0 brings the short side to `height`. */
    struct qs_image_size resize, crop;
    bool unhashed; /* leaves the hashes empty, which saves a pass over the samples */
};

/* Reads "224" or "HEIGHTxWIDTH". One number leaves the width 0, which as a crop means a square. */
[[nodiscard]] int qs_image_size_parse(const char *text, struct qs_image_size *size,
                                      struct qs_error *err);

struct qs_dataset {
    struct qs_source source; /* the chosen samples, for the model that it was opened for */
    size_t total;            /* samples in the file */
    char *path;              /* absolute, with the choice of arrays: it opens the same data again */
    char *file;              /* absolute, without the choice */
    char hash[17];           /* of every chosen sample as it is stored, and of its label */
    char file_hash[17]; /* of the file or folder, whatever the options; a large one is sampled */
    char **notes;       /* what was decided for the user, a sentence each; ends with nullptr */
    struct qs_dataset_private *private_state;
};

/* Keeps no pointer to `model` or `options`. */
[[nodiscard]] struct qs_dataset *qs_dataset_open(const char *path, const struct qs_graph *model,
                                                 const struct qs_data_options *options,
                                                 struct qs_error *err);
void qs_dataset_free(struct qs_dataset *dataset);
typedef struct qs_dataset qs_dataset;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_dataset, qs_dataset_free)

/* Whether a recorded hash, which may be nullptr, is either of the two. Snapshots of format version
 * 1 may hold the file's in place of the samples'. */
bool qs_dataset_has_hash(const struct qs_dataset *dataset, const char *recorded);

/* The file or folder that `path` names, without its choice of arrays. Release it with g_free. */
char *qs_data_file(const char *path);

/* Copies arrays, or a folder as `image` (NCHW) and `labels`, into a new HDF5 file, atomically.
 * Types are kept unless the options scale the values. `job` may be nullptr. `notes` gets a list
 * like a dataset's, to release with g_strfreev. */
[[nodiscard]] int qs_dataset_import(const char *path, const struct qs_data_options *options,
                                    const char *output, const struct qs_job *job, char ***notes,
                                    struct qs_error *err);

/* A model's outputs on their way to an HDF5 file: one dataset for each, in the outputs' order.
 * One that differs in shape between samples is a group, with a dataset for each sample. */
struct qs_output_writer;

/* Borrows `source`. */
[[nodiscard]] struct qs_output_writer *qs_output_writer_new(const char *path,
                                                            const struct qs_graph *model,
                                                            const struct qs_source *source,
                                                            struct qs_error *err);
/* A qs_sink, whose context is the writer. */
[[nodiscard]] int qs_output_writer_add(void *writer, size_t first, size_t count,
                                       const struct qs_tensor *const *outputs,
                                       struct qs_error *err);
/* Puts the file in place. Without this call, freeing the writer leaves `path` as it was. */
[[nodiscard]] int qs_output_writer_finish(struct qs_output_writer *writer, struct qs_error *err);
void qs_output_writer_free(struct qs_output_writer *writer);

#endif
