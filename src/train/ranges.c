/* The activation grids during training. Those that follow the observed range lag by one update: all
 * threads and ranks round a batch to one grid, and only then learn its peaks. */
#include "base/vector.h"
#include "train/trainer.h"

constexpr double DECAY = 0.9; /* of a moving average, for each update */

static bool is_observed(enum qs_ranges mode)
{
    return mode == QS_RANGES_MOVING || mode == QS_RANGES_WINDOW;
}

/* The user's own threshold stands, and so does a grid that may hold whole numbers exactly. */
static enum qs_ranges mode_of(const struct qs_trainer *t, const struct qs_quantizer *quantizer)
{
    const struct qs_statistics *statistics = t->q->quantizers[quantizer->leader].statistics;

    if (quantizer->settings.value[QS_THRESHOLD] != QS_AUTO ||
        (statistics->whole_numbers && fmodf(1, quantizer->grid.scale) == 0))
        return QS_RANGES_FIXED;
    return (enum qs_ranges)qs_trainer_option(t, QS_TRAIN_RANGES);
}

static void join_grid(struct qs_trainer *t, int value, struct qs_node *node)
{
    const struct qs_quantizer *quantizer = &t->q->quantizers[value];
    struct qs_trained_grid *grid = t->grids;

    while (grid < t->grids + t->grid_count &&
           (t->q->quantizers[grid->value].leader != quantizer->leader ||
            t->q->quantizers[grid->value].layer != quantizer->layer))
        grid++;
    bool is_new = grid == t->grids + t->grid_count;
    if (is_new) {
        *grid = (struct qs_trained_grid){.scale = t->parameter_count++,
                                         .lead = (int)t->grid_count++,
                                         .mode = mode_of(t, quantizer)};
    }
    if (is_new || value == quantizer->leader) {
        grid->value = value;
        grid->observed = node->inputs[0];
    }
    t->grid_of[value] = (int)(grid - t->grids);
    if (is_observed(grid->mode))
        qs_quantize_node_pass_clipped(node);
}

void qs_ranges_lay_out(struct qs_trainer *t)
{
    struct qs_graph *graph = t->simulation->graph;
    size_t values = t->q->graph->value_count;

    t->grids = g_new(struct qs_trained_grid, values);
    t->grid_of = g_new(int, values);
    t->quantizer_nodes = g_new(int, values);
    t->present = g_new(struct qs_grid, values);
    for (size_t value = 0; value < values; value++) {
        t->grid_of[value] = QS_NONE;
        t->present[value] = t->q->quantizers[value].grid;
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        const struct qs_role *role = &t->simulation->roles[i];

        if (role->part == QS_PART_ACTIVATIONS) {
            t->quantizer_nodes[role->source] = (int)i;
            join_grid(t, role->source, &graph->nodes[i]);
        }
    }
}

/* A window keeps the peaks of each update in it, and a moving average one decaying sum. */
static size_t slot_count(const struct qs_trainer *t)
{
    if (qs_trainer_option(t, QS_TRAIN_RANGES) != QS_RANGES_WINDOW)
        return 1;
    return MIN((size_t)qs_trainer_option(t, QS_TRAIN_WINDOW), t->training->history.steps);
}

size_t qs_ranges_memory(const struct qs_trainer *t)
{
    return slot_count(t) * 2 * t->grid_count;
}

QS_VECTORIZED static void widen(float *peaks, const float *values, size_t count)
{
    float below = peaks[0];
    float above = peaks[1];

#pragma omp simd reduction(max : below, above)
    for (size_t i = 0; i < count; i++) {
        float value = fabsf(values[i]) < 1e30F ? values[i] : 0;

        below = -value > below ? -value : below;
        above = value > above ? value : above;
    }
    peaks[0] = below;
    peaks[1] = above;
}

void qs_ranges_observe(const struct qs_trainer *t, const struct qs_machine *machine, float *peaks)
{
    for (size_t i = 0; i < t->grid_count; i++) {
        const struct qs_tensor *tensor = qs_machine_value(machine, t->grids[i].observed);

        if (is_observed(t->grids[i].mode))
            widen(peaks + 2 * i, tensor->data, qs_tensor_count(tensor));
    }
}

void qs_ranges_remember(struct qs_trainer *t)
{
    size_t count = 2 * t->grid_count;
    float *slot =
        qs_trainer_array(t, QS_TRAIN_PEAKS) + t->training->history.step % slot_count(t) * count;
    bool moving = qs_trainer_option(t, QS_TRAIN_RANGES) == QS_RANGES_MOVING;

    for (size_t i = 0; i < count; i++)
        slot[i] = t->peaks[i] + (moving ? (float)DECAY * slot[i] : 0);
}

/* A moving average is divided by the weights of the terms that it has, so it starts unbiased. */
static struct qs_range observed_range(const struct qs_trainer *t, size_t index)
{
    const float *slot = qs_trainer_array(t, QS_TRAIN_PEAKS) + 2 * index;
    size_t updates = t->training->history.step;
    double share = (1 - DECAY) / (1 - pow(DECAY, (double)updates));
    struct qs_range range = {0, 0};

    if (t->grids[index].mode == QS_RANGES_MOVING)
        return (struct qs_range){(float)(-slot[0] * share), (float)(slot[1] * share)};
    for (size_t i = MIN(updates, slot_count(t)); i > 0; i--, slot += 2 * t->grid_count)
        range = (struct qs_range){MIN(range.low, -slot[0]), MAX(range.high, slot[1])};
    return range;
}

void qs_ranges_apply(struct qs_trainer *t)
{
    for (size_t i = 0; i < t->grid_count; i++) {
        const struct qs_trained_grid *grid = &t->grids[i];

        t->present[grid->value].scale = qs_trainer_array(t, QS_TRAIN_PARAMETERS)[grid->scale];
        if (is_observed(grid->mode) && t->training->history.step > 0)
            t->present[grid->value] =
                qs_grid_for(observed_range(t, i), &t->q->quantizers[grid->value].scheme);
    }
    for (size_t value = 0; value < t->q->graph->value_count; value++) {
        if (t->grid_of[value] == QS_NONE)
            continue;
        t->present[value] = t->present[t->grids[t->grid_of[value]].value];
        qs_quantize_node_set_grid(&t->simulation->graph->nodes[t->quantizer_nodes[value]],
                                  &t->present[value]);
    }
}
