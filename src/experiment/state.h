/* The inside of an experiment, for the files of this folder. Calls go one way: each file calls only
 * those listed before it here, with report/ coming before policy.c. After them come experiment.c
 * and file_jobs.c, then commands/, then worker/. */
#pragma once

#include <sys/stat.h>

#include "experiment/values.h"
#include "quantscope/analysis.h"
#include "quantscope/command.h"
#include "quantscope/dataset.h"
#include "quantscope/train.h"

/* Owned by files.c. */
struct qs_files {
    char *opened_path;   /* absolute: the model or snapshot that was opened */
    char *snapshot_path; /* where `save` writes, or nullptr */
    char *kept_path;     /* of the copy of unsaved work, once there is one */
    GHashTable *inputs;  /* the set of other paths that were read, and so must not be written */
    uint64_t changes;    /* rises with anything worth saving */
    uint64_t saved_changes, kept_changes;
    GHashTable *snapshots; /* how each snapshot's file was when it was last seen, by path */
    char model_hash[17];   /* of the float model: its nodes and every constant */
    bool kept_for_good;    /* the copy is to outlast the experiment */
    double next_keep;      /* when long work is next to be copied; 0 before any */
};

/* Owned by data.c. */
struct qs_data {
    struct qs_dataset *calibration, *evaluation;
    /* The calibration data in two parts: the second is kept out of every fit, and may be nullptr.
     */
    struct qs_source *fitted, *kept,
        *validation;          /* the last: those kept that have no copy fitted */
    struct qs_source *unseen; /* the same of the evaluation data, once it has been asked for */
    struct qs_fitter *fitter;
    json_t *options;
    json_t *record; /* {"path", "hash", "samples", "held_out", "total"} of the calibration data, or
                       nullptr */
    char *problem;  /* why the recorded data is not open, or nullptr */
    char evaluation_hash[17]; /* of the held-out data that the figures are from, or empty */
};

/* Samples that others have replaced, as undo holds them. */
struct qs_left_data {
    struct qs_data data;
    void (*clear)(struct qs_data *data);
};

/* All that decides the plan: a g_rc_box that is replaced but never changed. */
typedef struct qs_decisions {
    json_t *options;    /* by name */
    json_t *policy;     /* what qs_policy.decide gave, with "name", "text" and "path"; or nullptr */
    json_t *edits;      /* settings by layer name, or nullptr */
    size_t entry_count; /* how much of the history led here */
    /* The one exception: the model as it was when other decisions took over, for undo; or nullptr.
     */
    struct qs_quantized *left;
    struct qs_left_data *left_data; /* and its samples, if they were replaced too */
} qs_decisions;

/* Owned by decisions.c. */
struct qs_history {
    struct qs_decisions *present;
    GPtrArray *undo, *redo;   /* of qs_decisions */
    struct qs_plan *defaults; /* those of the release that made the snapshot; or nullptr */
    json_t *start;            /* {"model", "data", "options"}: where the history begins */
    json_t *entries;          /* of {"command", "arguments"} */
};

/* Owned by policy.c. */
struct qs_policies {
    bool loaded;        /* a policy file has been read in this run */
    struct stat file;   /* as it was just before that */
    GPtrArray *waiting; /* of qs_policy, to be asked again after calibration */
};

/* Owned by results.c. */
struct qs_results {
    uint64_t version; /* rises when the quantized model becomes another */
    struct qs_metrics *metrics;
    bool held_out;                /* the metrics are of samples that no fit has seen */
    struct qs_training *training; /* a run that `train` has not seen to its end, or nullptr */
    uint64_t measured_version, training_version;
    struct qs_scorer *scorer;
    json_t *score;    /* {"float", "quantized"} by the scorer, or nullptr */
    json_t *analyses; /* by command: {"serial", "version", "value"} */
    uint64_t analysis_serial;
    struct qs_scan_cache scans;
};

struct qs_experiment {
    struct qs_host host;
    struct qs_job job;
    struct qs_quantized *quantized;
    struct qs_files files;
    struct qs_data data;
    struct qs_history history;
    struct qs_policies policies;
    struct qs_results results;
};

/* options.c */

/* A new object with the options of one scope. `options` may be nullptr. */
json_t *qs_options_in(const json_t *options, enum qs_scope scope);
/* The same for options not yet checked. One of another scope is an error with the text `refusal`,
 * or (nullptr) is dropped. */
[[nodiscard]] json_t *qs_options_checked(const json_t *given, enum qs_scope scope,
                                         const char *refusal, struct qs_error *err);
struct qs_data_options qs_options_for_data(const json_t *options, size_t default_samples);
/* The job of a host, with the resources that the options allow. */
struct qs_job qs_options_job(const json_t *options, const struct qs_host *host);

/* host.c */

/* Around whatever a front end calls. They nest; the outermost end gives the outcome on which all
 * the ranks of an MPI job agree. */
void qs_section_begin(void);
[[nodiscard]] int qs_section_end(bool succeeded, struct qs_error *err);
/* The same end for work that gives a value, which is taken over. */
[[nodiscard]] json_t *qs_section_result(json_t *result, struct qs_error *err);
/* Of an MPI job, one rank alone writes files. */
bool qs_writes_files(void);

/* files.c */

void qs_files_clear(struct qs_files *files);
/* The model's file name without folder and extension, to be freed. */
char *qs_experiment_name(const struct qs_experiment *experiment);
/* Notes a file (or nullptr) as an input, which no command may then write. */
void qs_experiment_protect(struct qs_experiment *experiment, const char *path);

bool qs_same_file(const struct stat *a, const struct stat *b);
/* Notes the snapshot that is at `path` as this experiment's own. */
void qs_snapshot_claim(const struct qs_experiment *experiment, const char *path);
bool qs_snapshot_is_own(const struct qs_experiment *experiment, const char *path);

/* results.c */

/* Takes over the quantized model, which the caller must give its plan; results so far are dropped.
 */
void qs_experiment_adopt(struct qs_experiment *experiment, struct qs_quantized *quantized);
/* Forgets the metrics and analyses, as when they would now be made on other samples. */
void qs_experiment_drop_figures(struct qs_experiment *experiment);
bool qs_experiment_measured(const struct qs_experiment *experiment);
/* nullptr unless there is a run, and the model is as it left it. */
struct qs_training *qs_experiment_training(const struct qs_experiment *experiment);
/* Whether some layer holds what training made of it. */
bool qs_is_trained(const struct qs_quantized *quantized);
/* Keeps the borrowed result of an analysis of the present model. */
void qs_analysis_keep(struct qs_experiment *experiment, const char *name, json_t *value);
/* Borrowed; nullptr unless it describes the present model. */
json_t *qs_analysis_current(const struct qs_experiment *experiment, const char *name);
/* A new object with all those, by command. */
json_t *qs_analyses_current(const struct qs_experiment *experiment);

/* decisions.c */

void qs_decisions_release(void *decisions);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_decisions, qs_decisions_release)
/* Both are borrowed; `entries` may be nullptr. */
struct qs_history qs_history_new(const struct qs_decisions *decisions, json_t *entries);
void qs_history_clear(struct qs_history *history);
/* Makes a copy of these decisions the present ones, and rebuilds the plan. On failure nothing is
 * changed. */
[[nodiscard]] int qs_decide(struct qs_experiment *experiment, const struct qs_decisions *decisions,
                            struct qs_error *err);
/* A new array of the values (int) that have this name or, if none has, match it as a pattern. */
GArray *qs_tensors_named(const struct qs_graph *model, const char *pattern);
/* Lays the plan's options among these over the present ones. */
[[nodiscard]] int qs_decide_options(struct qs_experiment *experiment, const json_t *options,
                                    struct qs_error *err);
/* Edits layers; `changes` holds an object of settings for each layer name. */
[[nodiscard]] int qs_decisions_edit(struct qs_experiment *experiment, const json_t *changes,
                                    struct qs_error *err);
/* Makes the step from `before` to the present decisions one that can be undone. */
void qs_undo_push(struct qs_experiment *experiment, struct qs_decisions *before);
[[nodiscard]] int qs_undo_move(struct qs_experiment *experiment, bool redo, struct qs_error *err);
void qs_undo_clear(struct qs_experiment *experiment);
/* Takes over `arguments`. */
void qs_history_add(struct qs_experiment *experiment, const char *command, json_t *arguments);
/* A new array of the entries that led to the present state. */
json_t *qs_history_entries(const struct qs_experiment *experiment);

/* data.c */

void qs_data_clear(struct qs_data *samples);
/* Whether both calibrate on the same numbers, going by their records. */
bool qs_data_same(const struct qs_data *a, const struct qs_data *b);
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
/* Gathers the statistics, unless they are there. */
[[nodiscard]] int qs_data_calibrate(struct qs_experiment *experiment, struct qs_error *err);
/* Whether the samples to measure on are ones that no fit has seen. */
bool qs_data_is_held_out(const struct qs_experiment *experiment);
/* The samples to calibrate on, and those to measure on. */
[[nodiscard]] const struct qs_source *qs_data_calibration(struct qs_experiment *experiment,
                                                          struct qs_error *err);
[[nodiscard]] const struct qs_source *qs_data_evaluation(struct qs_experiment *experiment,
                                                         struct qs_error *err);

/* policy.c */

/* `path` (or nullptr) is the file to reload it from. */
[[nodiscard]] int qs_policy_use_text(struct qs_experiment *experiment, const char *name,
                                     const char *text, const char *path, struct qs_error *err);
[[nodiscard]] int qs_policy_use_file(struct qs_experiment *experiment, const char *path,
                                     struct qs_error *err);
const char *qs_policy_path(const struct qs_experiment *experiment);
/* If the policy waits for statistics, calibrates and asks it again. */
[[nodiscard]] int qs_policy_settle(struct qs_experiment *experiment, struct qs_error *err);

/* score.c */

[[nodiscard]] int qs_score_use_file(struct qs_experiment *experiment, const char *path,
                                    struct qs_error *err);
/* {"float", "quantized"}, for a graph that stands for the model or for its simulation. */
[[nodiscard]] json_t *qs_score_graph(struct qs_experiment *experiment,
                                     const struct qs_graph *quantized,
                                     const struct qs_source *source, struct qs_error *err);
[[nodiscard]] json_t *qs_score(struct qs_experiment *experiment, const struct qs_source *source,
                               struct qs_error *err);

/* update.c */

/* Brings the fits, and then also the metrics, up to date. */
[[nodiscard]] int qs_experiment_fit(struct qs_experiment *experiment, struct qs_error *err);
[[nodiscard]] int qs_experiment_measure(struct qs_experiment *experiment, struct qs_error *err);

/* session.c */

[[nodiscard]] int qs_session_save(const struct qs_experiment *experiment, const char *path,
                                  struct qs_error *err);
/* The same for a file of the user's, which must not hold another writer's work. */
[[nodiscard]] int qs_session_write(const struct qs_experiment *experiment, const char *path,
                                   struct qs_error *err);
/* Replaces the work with that of a snapshot, whose data is not opened. */
[[nodiscard]] int qs_session_load(struct qs_experiment *experiment, const char *path,
                                  struct qs_error *err);

/* recovery.c */

/* The newest copy of unsaved work that an ended run left for this model, to be freed; or nullptr.
 */
char *qs_recovery_find(const struct qs_experiment *experiment);
/* For long work to call between its steps: copies it now and then, in case the program is killed.
 */
void qs_recovery_keep_up(struct qs_experiment *experiment);
/* Deletes this run's own copy. */
void qs_recovery_drop(struct qs_experiment *experiment);
/* Replaces the work with what qs_recovery_find finds. */
[[nodiscard]] int qs_recovery_restore(struct qs_experiment *experiment, struct qs_error *err);
