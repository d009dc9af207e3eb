/* The inside of an experiment, for the files of this folder. */
#ifndef QS_EXPERIMENT_STATE_H
#define QS_EXPERIMENT_STATE_H

#include <sys/stat.h>

#include "experiment/values.h"
#include "quantscope/command.h"
#include "quantscope/dataset.h"
#include "quantscope/train.h"

struct qs_experiment {
    struct qs_host host;
    struct qs_job job;
    struct qs_quantized *quantized;

    char *opened_path;   /* absolute: the model or snapshot that was opened */
    char *snapshot_path; /* where `save` writes, or nullptr */
    char *kept_path;     /* of the copy of unsaved work, once there is one */
    json_t *read_paths;  /* as keys: every other file that was read, and so must not be written */

    json_t *data_options;
    json_t *data_record; /* {"path", "hash", "samples", "total"} of the samples, or nullptr */
    struct qs_dataset *data, *evaluation;
    char *data_problem; /* why the recorded data is not open, or nullptr */

    /* All that decides the plan, as an object that is replaced but never changed:
     *   "options": by name;
     *   "policy":  absent, or what qs_policy.decide gave, with its "name", "text" and "path";
     *   "edits":   settings by layer name;
     *   "steps":   how much of the history led here. */
    json_t *decisions;
    json_t *undo, *redo;      /* arrays of decisions */
    struct qs_plan *defaults; /* those of the release that made the snapshot; or nullptr */
    bool policy_loaded;       /* a policy file has been read in this run */
    struct stat policy_file;  /* as it was just before that */
    GPtrArray *waiting;       /* policies to be asked again after calibration */

    json_t *start;   /* {"model", "data", "options"}: where the history begins */
    json_t *history; /* of {"command", "arguments"} */

    struct qs_scorer *scorer;
    struct qs_metrics *metrics;
    struct qs_training *training; /* a run that `train` has not seen to its end, or nullptr */
    json_t *score;                /* {"float", "quantized"} by the scorer, or nullptr */
    json_t *analyses;             /* by command: {"serial", "version", "value"} */

    uint64_t version; /* rises when the quantized model becomes another */
    uint64_t measured_version, training_version;
    uint64_t analysis_serial;
    uint64_t changes; /* rises with anything worth saving */
    uint64_t saved_changes, kept_changes;
};

/* options.c */

/* A new object with the options of one scope. `options` may be nullptr. */
json_t *qs_options_in(const json_t *options, enum qs_scope scope);
struct qs_data_options qs_options_for_data(const json_t *options, size_t default_samples);
/* The job of a host, with the resources that the options allow. */
struct qs_job qs_options_job(const json_t *options, const struct qs_host *host);

/* experiment.c */

/* Takes over the quantized model, which the caller must give its plan; results so far are dropped.
 */
void qs_experiment_adopt(struct qs_experiment *experiment, struct qs_quantized *quantized);
/* The model's file name without folder and extension, to be freed. */
char *qs_experiment_name(const struct qs_experiment *experiment);
/* Notes a file (or nullptr) as an input, which no command may then write. */
void qs_experiment_protect(struct qs_experiment *experiment, const char *path);

/* data.c */

/* Opens samples and tells the host what was decided about them. */
[[nodiscard]] struct qs_dataset *qs_data_open(const char *path, const struct qs_graph *model,
                                              const struct qs_data_options *options,
                                              const struct qs_host *host, struct qs_error *err);
/* Starts on a model, which is taken over, with the given samples or (nullptr) none. */
[[nodiscard]] int qs_data_start(struct qs_experiment *experiment, struct qs_graph *model,
                                const char *path, struct qs_error *err);
/* Changes the samples (nullptr: the same file) or their options; work is kept if they are the same.
 */
[[nodiscard]] int qs_data_change(struct qs_experiment *experiment, const char *path,
                                 const json_t *options, struct qs_error *err);
/* Opens a snapshot's recorded data. If that is gone or has changed, the host is told. */
void qs_data_reopen(struct qs_experiment *experiment);
/* The samples to calibrate on, and those to measure on. */
[[nodiscard]] const struct qs_source *qs_data_calibration(struct qs_experiment *experiment,
                                                          struct qs_error *err);
[[nodiscard]] const struct qs_source *qs_data_evaluation(struct qs_experiment *experiment,
                                                         struct qs_error *err);

/* decisions.c */

/* Replaces one member of the decisions (taking it over; nullptr removes it) and rebuilds the plan.
 * On failure nothing is changed. */
[[nodiscard]] int qs_decide(struct qs_experiment *experiment, const char *member, json_t *value,
                            struct qs_error *err);
/* Makes these decisions, which are borrowed, the present ones. */
[[nodiscard]] int qs_decisions_use(struct qs_experiment *experiment, json_t *decisions,
                                   struct qs_error *err);
/* Edits layers; `changes` holds an object of settings for each layer name. */
[[nodiscard]] int qs_decisions_edit(struct qs_experiment *experiment, const json_t *changes,
                                    struct qs_error *err);
/* Makes the step from `before` to the present decisions one that can be undone. */
void qs_undo_push(struct qs_experiment *experiment, json_t *before);
void qs_undo_clear(struct qs_experiment *experiment);
/* Takes over `arguments`. */
void qs_history_add(struct qs_experiment *experiment, const char *command, json_t *arguments);
/* A new array of the steps that led to the present state. */
json_t *qs_history_entries(const struct qs_experiment *experiment);

/* policy.c */

/* `path` (or nullptr) is the file to reload it from. */
[[nodiscard]] int qs_policy_use_text(struct qs_experiment *experiment, const char *name,
                                     const char *text, const char *path, struct qs_error *err);
[[nodiscard]] int qs_policy_use_file(struct qs_experiment *experiment, const char *path,
                                     struct qs_error *err);
const char *qs_policy_path(const struct qs_experiment *experiment);
/* If the policy waits for statistics, calibrates and asks it again. */
[[nodiscard]] int qs_policy_settle(struct qs_experiment *experiment, struct qs_error *err);

/* work_commands.c */

/* Brings the fits, and then also the metrics, up to date. */
[[nodiscard]] int qs_experiment_fit(struct qs_experiment *experiment, struct qs_error *err);
[[nodiscard]] int qs_experiment_measure(struct qs_experiment *experiment, struct qs_error *err);
bool qs_experiment_measured(const struct qs_experiment *experiment);

/* train_commands.c */

/* nullptr unless there is a run, and the model is as it left it. */
struct qs_training *qs_experiment_training(const struct qs_experiment *experiment);

/* score.c */

[[nodiscard]] int qs_score_use_file(struct qs_experiment *experiment, const char *path,
                                    struct qs_error *err);
/* {"float", "quantized"}, for a graph that stands for the model or for its simulation. */
[[nodiscard]] json_t *qs_score_graph(struct qs_experiment *experiment,
                                     const struct qs_graph *quantized,
                                     const struct qs_source *source, struct qs_error *err);
[[nodiscard]] json_t *qs_score(struct qs_experiment *experiment, const struct qs_source *source,
                               struct qs_error *err);

/* session.c */

[[nodiscard]] int qs_session_save(const struct qs_experiment *experiment, const char *path,
                                  struct qs_error *err);
/* Replaces the work with that of a snapshot, whose data is not opened. */
[[nodiscard]] int qs_session_load(struct qs_experiment *experiment, const char *path,
                                  struct qs_error *err);

/* recovery.c */

/* The newest copy of unsaved work that an ended run left for this model, to be freed; or nullptr.
 */
char *qs_recovery_find(const struct qs_experiment *experiment);
/* Deletes this run's own copy. */
void qs_recovery_drop(struct qs_experiment *experiment);

/* command.c */

/* Around whatever a front end calls. They nest; the outermost end gives the outcome on which all
 * the ranks of an MPI job agree. */
void qs_section_begin(void);
[[nodiscard]] int qs_section_end(bool succeeded, struct qs_error *err);
/* The same end for work that gives a value, which is taken over. */
[[nodiscard]] json_t *qs_section_result(json_t *result, struct qs_error *err);
/* Of an MPI job, one rank alone writes files. */
bool qs_writes_files(void);

/* Keeps the borrowed result of an analysis of the present model. */
void qs_analysis_keep(struct qs_experiment *experiment, const char *name, json_t *value);
/* Borrowed; nullptr unless it describes the present model. */
json_t *qs_analysis_current(const struct qs_experiment *experiment, const char *name);
/* The index of the layer that a checked argument names. */
size_t qs_layer_argument(const json_t *number);

/* The families of the command table, each ending with a nullptr name. */
extern const struct qs_command qs_work_commands[], qs_edit_commands[], qs_query_commands[],
    qs_analysis_commands[], qs_file_commands[], qs_recovery_commands[], qs_train_commands[];

/* null for 0, and nullptr for a failure: what a handler with nothing to say returns. */
json_t *qs_command_done(int rc);

#endif
