/* A thread that runs commands on an experiment and publishes frames for a screen to draw.
 * Nothing here waits for the work, except qs_worker_stop. */
#ifndef QUANTSCOPE_WORKER_H
#define QUANTSCOPE_WORKER_H

#include "quantscope/command.h"
#include "quantscope/train.h"

/* The history of one fit, finished or under way. */
struct qs_trace {
    struct qs_accuracy accuracy, nearest;
    int32_t iterations; /* planned */
    size_t count;
    struct qs_trace_point points[QS_MAX_TRACE];
};

struct qs_row {
    const char *name, *op; /* as the model's file has them: not safe to print as they are */
    bool has_weights;
    size_t params, macs, bytes;
    struct qs_settings settings;
    int weight_bits, activation_bits; /* what the layer really gets */
    bool fresh;                       /* the fit is that of the present plan */
    float threshold;                  /* of the input's grid; 0 if it has none (yet) */
    struct qs_accuracy accumulated;   /* as last measured: see qs_metrics.layers */
    const struct qs_trace *trace;     /* of the last finished fit, or nullptr */
};

constexpr int QS_WEIGHT_BINS = 512;
constexpr int QS_MAX_CALIBRATORS = 16;

struct qs_weight_view {
    /* With a grid, a weight is counted at weight / scale + zero_point, so that the codes lowest to
     * highest of all channels line up. Without one it is counted at its value. */
    bool on_grid;
    int32_t lowest, highest;
    double low, high; /* the range of the bins */
    double bins[QS_WEIGHT_BINS];
    size_t levels_used;
    size_t row_count;
    float row_peaks[]; /* the largest magnitude in each output channel */
};

/* A computed tensor and its quantizer. */
struct qs_quantizer_view {
    const struct qs_statistics *statistics; /* nullptr until observed; grows during calibration */
    bool enabled;
    struct qs_scheme scheme;
    struct qs_grid grid; /* provisional during calibration; the scale is 0 if there is none */
    size_t range_count;  /* 0 until calibration has ended */
    struct qs_range ranges[QS_MAX_CALIBRATORS]; /* what each of qs_calibrators would choose */
};

struct qs_message {
    uint64_t serial; /* rises from 1 */
    enum qs_severity severity;
    char text[]; /* may hold several lines, and names from the user's files */
};

constexpr int QS_MAX_MESSAGES = 128;

/* All that a screen draws. It never changes, and what it points to lasts as long as it does. */
struct qs_frame {
    uint64_t serial;

    const char *model_name, *target;
    const char *snapshot_path, *policy_path; /* or nullptr */
    size_t samples;                          /* 0 without data */
    int weight_bits, activation_bits;        /* of most layers */
    size_t bytes, float_bytes;
    bool calibrated;
    bool ready;   /* every layer is fitted to the present plan */
    bool trained; /* some layer holds what training made of it */
    bool unsaved, can_undo, can_redo;
    bool recoverable;    /* `recover` would bring back the unsaved work of an earlier run */
    size_t reloads_held; /* saves of the policy file that were not reloaded, to spare training */

    /* The last measurement, or nullptr. Its arrays are left out: the rows have the layers' share.
     */
    const struct qs_metrics *metrics;
    bool metrics_stale; /* the plan has changed since */

    const char *activity; /* the name of the running command; nullptr when there is none to run */
    bool paused;
    struct qs_progress progress;    /* the stage is nullptr and the layer -1 if there is none */
    double seconds_left;            /* of the stage; negative if unknown */
    const struct qs_trace *fitting; /* of progress.layer, or nullptr */
    const struct qs_training_history *history; /* of the training that is running, or nullptr */

    const struct qs_row *rows;
    size_t row_count;

    int selected; /* the row that the next three describe, or -1 if there are no rows */
    const struct qs_quantizer_view *input, *output;
    const struct qs_weight_view *weights; /* nullptr if the layer has none */

    const struct qs_message *messages[QS_MAX_MESSAGES]; /* the latest, oldest first */
    size_t message_count;
    /* For each command with QS_COMMAND_ANALYSES that has run, under its name:
     * {"serial": rising number, "stale": the plan has changed since, "value": its result} */
    const json_t *results;
};

const struct qs_frame *qs_frame_share(const struct qs_frame *frame);
void qs_frame_free(const struct qs_frame *frame);

struct qs_worker;

/* The experiment is the worker's alone until it stops. The worker reloads the policy file when
 * that is saved, and keeps a copy of unsaved work for `recover`. */
[[nodiscard]] struct qs_worker *qs_worker_start(struct qs_experiment *experiment,
                                                struct qs_error *err);
/* Cancels the work and frees the worker. With `keep_unsaved` the copy of unsaved work is brought up
 * to date and its path returned, to be freed; otherwise it is deleted. */
char *qs_worker_stop(struct qs_worker *worker, bool keep_unsaved);

/* The latest frame, never nullptr; release it with qs_frame_free. */
const struct qs_frame *qs_worker_frame(struct qs_worker *worker);
/* For poll: readable while there is a frame that qs_worker_frame has not given out. */
int qs_worker_descriptor(const struct qs_worker *worker);

/* Queues a command, taking over `arguments` (see qs_command_run); a failure becomes a message.
 * Returns the ticket of the task. A running command that resumes, such as `quantize`, gives way to
 * whatever is queued and goes on afterwards, so an edit during a fit takes effect at once. */
uint64_t qs_worker_submit(struct qs_worker *worker, const char *command, json_t *arguments);
/* Queues a function in the same way. `activity` is a static word; `release` may be nullptr. */
typedef int qs_task(struct qs_experiment *experiment, void *data, struct qs_error *err);
uint64_t qs_worker_call(struct qs_worker *worker, const char *activity, qs_task *task, void *data,
                        GDestroyNotify release);
/* True while that task is queued or running. Once false, the latest frame shows its outcome. */
bool qs_worker_pending(struct qs_worker *worker, uint64_t ticket);

/* Selecting, editing and saving still work during a pause. */
void qs_worker_pause(struct qs_worker *worker, bool paused);
/* Stops the running task and ends a pause. Of the queue, only edits are kept. */
void qs_worker_cancel(struct qs_worker *worker);
/* Chooses the row (from 0) that later frames describe in detail. */
void qs_worker_select(struct qs_worker *worker, int row);

#endif
