/* A model, its data and all that the user has decided about them.
 *
 * The plan is always rebuilt from default < options < type rule < name rule or function < edit.
 * An experiment is changed through the commands of command.h, by one thread at a time. */
#ifndef QUANTSCOPE_EXPERIMENT_H
#define QUANTSCOPE_EXPERIMENT_H

#include "quantscope/metrics.h"

struct qs_option {
    const char *name;        /* with underscores; the command line has dashes instead */
    const char *placeholder; /* for help; NULL if the option is a flag */
    const char *help;
};

/* Every option, those that set a layer setting included. False past the last. */
bool qs_option_at(size_t index, struct qs_option *option);
/* Checks one option and puts it into the object `options`. The value may be the user's text. */
int qs_options_set(json_t *options, const char *name, const json_t *value, struct qs_error *err);

/* Per-layer settings decided by a program. */
struct qs_policy {
    const char *name; /* for messages */
    const char *text; /* its source, or NULL */
    /* Given an array that describes the layers, returns an object with
     *   "layers":    for each layer {"type": settings, "name": settings}, either being optional;
     *   "unmatched": a description of each rule that matched no layer;
     *   "waits":     true if it asked for a statistic that is not known yet. It may then leave a
     *                layer undecided, unless `last_call` is set. */
    json_t *(*decide)(struct qs_policy *policy, const json_t *layers, bool last_call,
                      struct qs_error *err);
    void (*free)(struct qs_policy *policy);
};

/* The user's own figure of merit, which is averaged over the samples. */
struct qs_scorer {
    /* The outputs hold one sample; `label` may be NULL. */
    int (*score)(struct qs_scorer *scorer, const struct qs_tensor *const *outputs,
                 const struct qs_tensor *const *float_outputs, size_t output_count,
                 const int64_t *label, double *score, struct qs_error *err);
    void (*free)(struct qs_scorer *scorer);
};

/* Turns the text of the user's files into callbacks; the library has no interpreter itself. */
struct qs_language {
    struct qs_policy *(*policy)(const char *name, const char *text, struct qs_error *err);
    struct qs_scorer *(*scorer)(const char *name, const char *text, struct qs_error *err);
};

enum qs_severity {
    QS_NOTE,
    QS_WARNING,
    QS_FAILURE,
};

/* How an experiment reaches whoever drives it. Any member may be NULL. */
struct qs_host {
    const struct qs_language *language;
    bool (*report)(void *context, const struct qs_progress *progress); /* as in qs_job */
    void (*say)(void *context, enum qs_severity severity, const char *text);
    void *context;
};

struct qs_experiment;

/* `model` is a model or a snapshot. `data` and `options` (made with qs_options_set) may be NULL. */
struct qs_experiment *qs_experiment_open(const char *model, const char *data, const json_t *options,
                                         const struct qs_host *host, struct qs_error *err);
void qs_experiment_free(struct qs_experiment *experiment);
typedef struct qs_experiment qs_experiment;
G_DEFINE_AUTOPTR_CLEANUP_FUNC(qs_experiment, qs_experiment_free)

const struct qs_quantizer *qs_experiment_quantizer(const struct qs_experiment *experiment);
/* Where `save` writes when it is given no path. Until this is set, or a snapshot is opened or
 * saved, there is no such place. */
void qs_experiment_set_snapshot_path(struct qs_experiment *experiment, const char *path);
/* Refuses a path that cannot be written, or that is one of the inputs. The snapshot being worked
 * on may be replaced by another snapshot. */
int qs_experiment_check_output(const struct qs_experiment *experiment, const char *path,
                               bool is_snapshot, struct qs_error *err);

/* Both take over their argument, also on failure; NULL removes what there was. */
int qs_experiment_set_policy(struct qs_experiment *experiment, struct qs_policy *policy,
                             struct qs_error *err);
void qs_experiment_set_scorer(struct qs_experiment *experiment, struct qs_scorer *scorer);

#endif
