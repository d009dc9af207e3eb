/* Analysing a trial. */
#ifndef QS_TESTS_ANALYSIS_TRIALS_H
#define QS_TESTS_ANALYSIS_TRIALS_H

#include "quantscope/analysis.h"
#include "support/network.h"

static inline struct qs_study study_of(struct trial *trial)
{
    return (struct qs_study){.quantized = trial->q,
                             .calibration = &trial->storage.source,
                             .job = &trial->job,
                             .cache = &trial->scans};
}

static inline void apply_changes(struct trial *trial, const json_t *changes)
{
    for (size_t i = 0; i < trial->q->layer_count; i++) {
        g_autofree char *text = json_dumps(json_object_get(changes, trial->q->layers[i].name), 0);

        if (text)
            trial_set(trial, (int)i, text);
    }
    trial_fit(trial);
}

static inline void start_residual(struct trial *trial, const char *settings)
{
    trial_start(trial, net_residual(), net_samples(SHAPE(96, 3, 8, 8), 1));
    trial_set(trial, QS_NONE, settings);
}

#endif
