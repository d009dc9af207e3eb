/* From the rows of one array to the samples of one model input. */
#pragma once

#include "io/data/array.h"

struct qs_feed {
    const struct qs_array *array;
    size_t total;           /* samples: the array's rows, or 1 if all of it is one sample */
    struct qs_shape wanted; /* by the model, of one sample; rank -1 for any */
    struct qs_shape shape;  /* of the first sample as a batch of one, as the model takes it */
    /* If not 0, a sample is stored as a matrix of so many rows, and is wanted transposed. */
    size_t transposed_rows;
    enum qs_dtype dtype;
    /* Each channel has its mean and deviation. */
    bool scaled;
    size_t channels;
    int channel_axis; /* of `shape` */
    float scale, mean[QS_MAX_CHANNEL_VALUES], std[QS_MAX_CHANNEL_VALUES];
};

enum qs_match {
    QS_MATCH_NONE,
    QS_MATCH_WHOLE, /* the array is a single sample */
    QS_MATCH_ROWS,
};

/* Sets up the feed if the array's shape settles how it becomes the port's. */
enum qs_match qs_feed_match(struct qs_feed *feed, const struct qs_array *array,
                            const struct qs_port *port);
/* Whether all of the array could be one sample for the port. */
bool qs_is_one_sample(const struct qs_array *array, const struct qs_port *port);
bool qs_options_scale(const struct qs_data_options *options);
[[nodiscard]] int qs_feed_set_scaling(struct qs_feed *feed, const struct qs_data_options *options,
                                      struct qs_error *err);
/* A sample as it is stored. These three name the array and sample in their errors. */
[[nodiscard]] int qs_feed_row(const struct qs_feed *feed, size_t number, bool with_data,
                              struct qs_sample *row, struct qs_error *err);
/* Of a sample as a batch of one. */
[[nodiscard]] int qs_feed_shape(const struct qs_feed *feed, size_t number, struct qs_shape *shape,
                                struct qs_error *err);
/* Fails unless the sample comes to that shape. */
[[nodiscard]] int qs_feed_read(const struct qs_feed *feed, size_t number,
                               const struct qs_shape *shape, void *to, struct qs_error *err);

/* The value for qs_source's `mask`, or -1. */
[[nodiscard]] int qs_find_padding_mask(const struct qs_graph *model, const struct qs_feed *feeds,
                                       size_t chosen, struct qs_error *err);

/* Finds the array for each input of the model, and the one that the user named as labels or
 * nullptr.
 */
[[nodiscard]] int qs_feeds_choose(struct qs_collection *collection, const struct qs_graph *model,
                                  struct qs_feed *feeds, const struct qs_array **labels,
                                  struct qs_error *err);
/* "/a [8, 3], /b [8]", cut short if there are many. */
char *qs_arrays_text(const GPtrArray *arrays);

bool qs_is_label_name(const char *name);
/* The length of the model's first output if that can be class scores, or else 0. */
size_t qs_model_classes(const struct qs_graph *model);

struct qs_label_search {
    const struct qs_feed *feeds;
    size_t feed_count;
    const struct qs_array *named; /* by the user, or nullptr */
    size_t classes, chosen;
};

/* A class for each chosen sample; *labels stays nullptr if there are none. */
[[nodiscard]] int qs_labels_read(struct qs_collection *collection,
                                 const struct qs_label_search *search, int64_t **labels,
                                 struct qs_error *err);
