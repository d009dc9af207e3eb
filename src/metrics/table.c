/* The table of metrics. */
#include "quantscope/metric.h"

extern const struct qs_metric qs_metric_sqnr, qs_metric_agreement, qs_metric_top1, qs_metric_top5;

const struct qs_metric *const qs_metric_table[QS_MAX_METRICS + 1] = {
    [QS_SQNR] = &qs_metric_sqnr,
    [QS_AGREEMENT] = &qs_metric_agreement,
    [QS_TOP1] = &qs_metric_top1,
    [QS_TOP5] = &qs_metric_top5,
};

void qs_scores_add(struct qs_scores *scores, const struct qs_output_pair *outputs)
{
    for (size_t i = 0; qs_metric_table[i]; i++)
        qs_metric_table[i]->add(&scores->of[i], outputs);
}

double qs_score_value(const struct qs_scores *scores, size_t metric)
{
    return qs_metric_table[metric]->value(&scores->of[metric]);
}

double qs_score_loss(const struct qs_scores *scores, size_t metric)
{
    return qs_metric_table[metric]->loss(&scores->of[metric], scores);
}
