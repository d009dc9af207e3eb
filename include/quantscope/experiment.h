/* A model, its data and all that the user has decided about them.
 *
 * The plan is always rebuilt from default < options < type rule < name rule or function < edit.
 * An experiment is changed through the commands of command.h, by one thread at a time. */
#ifndef QUANTSCOPE_EXPERIMENT_H
#define QUANTSCOPE_EXPERIMENT_H

#include "quantscope/metrics.h"

struct qs_option {
    const char *name;        /* with underscores; the command line has dashes instead */
    const char *placeholder; /* for help; nullptr if the option is a flag */
    const char *help;
    enum qs_scope {
        QS_SCOPE_PLAN, /* saved with the work, as are those of the data */
        QS_SCOPE_DATA,
        QS_SCOPE_RUN,
    } scope;
    int setting; /* the layer setting that it gives, or -1 */
};

/* Every option, those that set a layer setting included. False past the last. */
bool qs_option_at(size_t index, struct qs_option *option);
/* Checks one option and puts it into the object `options`. The value may be the user's text. */
[[nodiscard]] int qs_options_set(json_t *options, const char *name, const json_t *value,
                                 struct qs_error *err);

/* What a rule can count as, for each origin; then nullptr. */
extern const char *const qs_rule_kinds[QS_ORIGIN_COUNT + 1];

/* Per-layer settings decided by a program. */
struct qs_policy {
    const char *name; /* for messages */
    const char *text; /* its source, or nullptr */
    /* Given an array that describes the layers, returns an object with
     *   "layers":    for each layer, settings under any of the qs_rule_kinds;
     *   "options":   "target" and "seed", if it gives them;
     *   "tensors":   rules for tensors, each {"tensor": name or pattern, "settings"};
     *   "unmatched": a description of each rule that matched no layer;
     *   "unused":    the settings of those rules;
     *   "printed":   lines for the user;
     *   "consults":  true if it read any statistic;
     *   "waits":     true if it asked for one that calibration will bring. It may then leave
     *                layers undecided. This cannot happen once `calibrated` is set. */
    json_t *(*decide)(struct qs_policy *policy, const json_t *layers, bool calibrated,
                      struct qs_error *err);
    void (*free)(struct qs_policy *policy);
};

/* The user's own figure of merit, which is averaged over the samples. */
struct qs_scorer {
    /* The outputs hold one sample; `label` may be nullptr. */
    int (*score)(struct qs_scorer *scorer, const struct qs_tensor *const *outputs,
                 const struct qs_tensor *const *float_outputs, size_t output_count,
                 const int64_t *label, double *score, struct qs_error *err);
    void (*free)(struct qs_scorer *scorer);
};

struct qs_host;

/* Turns the text of the user's files into callbacks; the library has no interpreter itself. */
struct qs_language {
    struct qs_policy *(*policy)(const char *name, const char *text, struct qs_error *err);
    struct qs_scorer *(*scorer)(const char *name, const char *text, const struct qs_host *host,
                                struct qs_error *err);
};

enum qs_severity {
    QS_NOTE,
    QS_WARNING,
    QS_FAILURE,
};

/* How an experiment reaches whoever drives it. Any member may be nullptr. */
struct qs_host {
    const struct qs_language *language;
    /* As in qs_job. Without a stage it only asks whether to go on. */
    bool (*report)(void *context, const struct qs_progress *progress);
    void (*say)(void *context, enum qs_severity severity, const char *text);
    void *context;
};

void qs_host_say(const struct qs_host *host, enum qs_severity severity, const char *format, ...)
    G_GNUC_PRINTF(3, 4);
/* Fails with err->cancelled if the work is to stop. */
[[nodiscard]] int qs_host_poll(const struct qs_host *host, struct qs_error *err);

/* This process's rank in an MPI job, or 0. Rank 0 alone speaks and writes files. */
int qs_host_rank(void);

struct qs_experiment;

/* `model` is a model or a snapshot. `data` and `options` (made with qs_options_set) may be nullptr.
 */
[[nodiscard]] struct qs_experiment *qs_experiment_open(const char *model, const char *data,
                                                       const json_t *options,
                                                       const struct qs_host *host,
                                                       struct qs_error *err);
/* The same for a look at a snapshot, or a run on other samples: its own data is left alone. */
[[nodiscard]] struct qs_experiment *qs_experiment_inspect(const char *snapshot,
                                                          const json_t *options,
                                                          const struct qs_host *host,
                                                          struct qs_error *err);
void qs_experiment_free(struct qs_experiment *experiment);
typedef struct qs_experiment qs_experiment;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_experiment, qs_experiment_free)

const struct qs_quantized *qs_experiment_quantized(const struct qs_experiment *experiment);
bool qs_experiment_has_data(const struct qs_experiment *experiment);
const struct qs_host *qs_experiment_host(const struct qs_experiment *experiment);
/* Where `save` writes when it is given no path. Until this is set, or a snapshot is opened or
 * saved, there is no such place. */
void qs_experiment_set_snapshot_path(struct qs_experiment *experiment, const char *path);
/* Refuses a path that cannot be written, or that is one of the inputs. The snapshot being worked
 * on may be replaced by another snapshot, unless somebody else has written it since the experiment
 * first looked at it. */
[[nodiscard]] int qs_experiment_check_output(const struct qs_experiment *experiment,
                                             const char *path, bool is_snapshot,
                                             struct qs_error *err);
/* Saves unsaved work where `recover` finds it. The path is borrowed; nullptr if there was nothing
 * to keep, or no way to keep it, which the host is told. */
const char *qs_experiment_keep(struct qs_experiment *experiment);
/* The same after a failure, telling the host how to go on. */
void qs_experiment_rescue(struct qs_experiment *experiment);

/* Both take over their argument, also on failure; nullptr removes what there was. */
[[nodiscard]] int qs_experiment_set_policy(struct qs_experiment *experiment,
                                           struct qs_policy *policy, struct qs_error *err);
void qs_experiment_set_scorer(struct qs_experiment *experiment, struct qs_scorer *scorer);

/* Refuses a path that cannot be written, or that is `input` (which may be nullptr). */
[[nodiscard]] int qs_output_check(const char *path, const char *input, struct qs_error *err);

/* Jobs that need no experiment. Each returns an object that says what was done. */

/* Runs a model, or a snapshot's quantized model, over all of `data`. `output` may be nullptr. */
[[nodiscard]] json_t *qs_infer_file(const char *model, const char *data, const char *output,
                                    const json_t *options, const struct qs_host *host,
                                    struct qs_error *err);
/* Writes a model, arrays or a folder of images as HDF5. */
[[nodiscard]] json_t *qs_import_file(const char *source, const char *output, const json_t *options,
                                     const struct qs_host *host, struct qs_error *err);

#endif
