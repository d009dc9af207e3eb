/* Scales shared across residual Adds. The sum of two values on one grid is on that grid, so it is
 * not rounded again. That gain is too narrow a dip in the loss for gradients to find. */
#include "train/trainer.h"

constexpr double WORTH_A_TIE = 1.1; /* the ratio of estimated errors */

enum role {
    BRANCH,
    SHORTCUT,
    SUM,
    ROLES,
};

struct member {
    int lead; /* the grid whose scale this one has so far */
    const struct qs_statistics *statistics;
    struct qs_grid grid;
    double weight;
};

/* The choice rests on the statistics alone, so a run that is resumed makes it again. */
static struct qs_grid calibrated(const struct qs_trainer *t, int grid)
{
    const struct qs_quantizer *quantizer = &t->q->quantizers[t->grids[grid].value];

    return qs_grid_for(
        qs_calibrators[0].range(t->q->quantizers[quantizer->leader].statistics, &quantizer->scheme),
        &quantizer->scheme);
}

/* With the members' own scales if `scale` is 0. */
static double error_of(const struct member *members, float scale)
{
    double sum = 0;

    for (int role = 0; role < ROLES; role++) {
        struct qs_grid grid = members[role].grid;

        grid.scale = scale > 0 ? scale : grid.scale;
        struct qs_estimate estimate = qs_grid_estimate(&grid, members[role].statistics);
        sum += members[role].weight *
               (estimate.clipping + (scale > 0 && role == SUM ? 0 : estimate.rounding));
    }
    return sum;
}

static bool find_members(const struct qs_trainer *t, const int *values, struct member *members)
{
    for (int role = 0; role < ROLES; role++) {
        const struct qs_quantizer *quantizer = &t->q->quantizers[values[role]];
        int grid = t->grid_of[values[role]];

        if (!quantizer->for_all || grid == QS_NONE || t->grids[grid].mode != QS_RANGES_LEARNED)
            return false;
        members[role] =
            (struct member){t->grids[grid].lead, t->q->quantizers[quantizer->leader].statistics,
                            calibrated(t, grid), 1};
        members[role].grid.scale = calibrated(t, members[role].lead).scale;
    }
    /* A ReLU after the Add drops the branch's error wherever it gives zero. */
    const struct qs_statistics *sum = members[SUM].statistics;
    members[BRANCH].weight = 1 - (double)sum->values.zeros / (double)MAX(sum->count, 1);
    return true;
}

/* A grid that is tied already keeps its scale, so the others must come to it. */
static void consider(struct qs_trainer *t, const int *values, bool *leads)
{
    struct member members[ROLES];
    int best = QS_NONE;
    int tied = 0;

    if (!find_members(t, values, members))
        return;
    double least = error_of(members, 0) / WORTH_A_TIE;
    for (int role = 0; role < ROLES; role++)
        tied += leads[members[role].lead];
    for (int role = 0; role < ROLES; role++) {
        double error = error_of(members, members[role].grid.scale);

        if (tied == leads[members[role].lead] && error < least) {
            least = error;
            best = members[role].lead;
        }
    }
    for (int role = 0; best != QS_NONE && role < ROLES; role++) {
        t->grids[t->grid_of[values[role]]].lead = best;
        leads[best] = true;
    }
}

void qs_ties_choose(struct qs_trainer *t)
{
    const struct qs_quantized *q = t->q;
    g_autofree bool *leads = g_new0(bool, t->grid_count + 1);

    for (const struct qs_layer *layer = q->layers; layer < q->layers + q->layer_count; layer++)
        if (layer->shortcut != QS_NONE)
            consider(t, (int[]){layer->output, layer->shortcut, qs_layer_sum(q, layer)}, leads);
}
