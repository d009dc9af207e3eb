/* The optimisers.
 *
 * Each parameter moves in a unit of its own: its natural size, times the relative error that the
 * model's outputs had at the start. So one rate serves every layer, width and model. Scales move in
 * their logarithm, with the levels held. */
#include <cblas.h>

#include "base/vector.h"
#include "train/trainer.h"

constexpr float MOMENTUM = 0.9F;
constexpr float VARIANCE_DECAY = 0.999F;
constexpr int LONGEST_MOVE = 2;     /* times the rate */
constexpr double WARM_SHARE = 0.05; /* of the run, over which a falling rate first rises */
constexpr float OVERHANG =
    0.49F; /* of a level beyond its grid, where moving further would change nothing */

/* The units of the other parameters, where that of a weight is the size of its row. */
constexpr float BIAS_UNIT = 0.125F;
constexpr float WEIGHT_SCALE_UNIT = 0.125F;
constexpr float GRID_SCALE_UNIT = 0.5F;

/* One update. */
struct motion {
    struct qs_trainer *t;
    float *parameters, *momentum, *variance, *gradient;
    float error;    /* the factor in every unit */
    float per_loss; /* turns the summed gradient into that of the mean loss */
    float rate;
    bool adam;
    float longest;       /* of SGD's moves: a scale's gradient is many times a weight's */
    float variance_gain; /* undoes the bias of Adam's variance towards its start at zero */
};

static double scheduled(const struct qs_trainer *t)
{
    const struct qs_training_history *history = &t->training->history;
    double done = (double)history->step / (double)history->steps;
    double warm = MIN((double)(history->step + 1) / (WARM_SHARE * (double)history->steps), 1);

    switch ((enum qs_schedule)qs_trainer_option(t, QS_TRAIN_SCHEDULE)) {
    case QS_SCHEDULE_COSINE:
        return warm * (1 + cos(G_PI * done)) / 2;
    case QS_SCHEDULE_LINEAR:
        return warm * (1 - done);
    default:
        return 1;
    }
}

/* Replaces a run of gradients by the distances to move, in units. A gradient times `per_unit` is
 * that by the parameter in its unit. */
QS_VECTORIZED static void turn_into_moves(const struct motion *m, size_t first, size_t count,
                                          float per_unit)
{
    float *restrict gradient = m->gradient + first;
    float *restrict momentum = m->momentum + first;
    float *restrict variance = m->variance + first;
    float factor = per_unit * m->per_loss;
    float gain = m->variance_gain;
    float rate = m->rate;

    for (size_t i = 0; i < count; i++) {
        float slope = fabsf(gradient[i] * factor) < 1e15F ? gradient[i] * factor : 0;

        momentum[i] = MOMENTUM * momentum[i] + (1 - MOMENTUM) * slope;
        variance[i] = VARIANCE_DECAY * variance[i] + (1 - VARIANCE_DECAY) * slope * slope;
    }
    if (m->adam)
        for (size_t i = 0; i < count; i++)
            gradient[i] = -rate * momentum[i] / (sqrtf(variance[i] * gain) + 1e-12F);
    else
        for (size_t i = 0; i < count; i++)
            gradient[i] = qs_clamp(-rate * momentum[i], -m->longest, m->longest);
}

static void move_scale(const struct motion *m, size_t place, float unit)
{
    float *scale = &m->parameters[place];

    turn_into_moves(m, place, 1, *scale * unit);
    *scale = qs_clamp(*scale * expf(m->gradient[place] * unit), QS_SMALLEST_SCALE, 1e30F);
}

/* The gradient by a block's scale, from those by its rounded weights. */
QS_VECTORIZED static float along_levels(const float *gradient, const float *levels,
                                        struct qs_block block)
{
    float sum = 0;

#pragma omp simd reduction(+ : sum)
    for (size_t i = block.first; i < block.first + block.count; i++)
        sum += gradient[i] * qs_clamp(nearbyintf(levels[i]), block.low, block.high);
    return sum;
}

QS_VECTORIZED static void move_levels(float *restrict levels, const float *moves,
                                      struct qs_block block, float unit, float overhang)
{
    for (size_t i = block.first; i < block.first + block.count; i++)
        levels[i] =
            qs_clamp(levels[i] + moves[i] * unit, block.low - overhang, block.high + overhang);
}

/* Scales each scale so that its largest weight just fits, keeping the weights as they are. */
static void fit_scales(const struct motion *m, const struct qs_trained_layer *layer)
{
    const struct qs_fit *fit = m->t->q->layers[layer->index].fit;
    size_t blocks = fit->row_count * fit->blocks;
    size_t entries = fit->scale_rows * fit->blocks;
    float *levels = m->parameters + layer->levels;
    float *scales = m->parameters + layer->scales;
    float *reach = memset(m->gradient + layer->scales, 0, entries * sizeof *reach);

    for (size_t index = 0; index < blocks; index++) {
        struct qs_block block = qs_block_at(fit, index);
        float below = MAX(fit->zero_points[block.entry] ? -block.low : block.high, 1);
        float above = MAX(block.high, 1);

        for (size_t i = block.first; i < block.first + block.count; i++)
            reach[block.entry] =
                MAX(reach[block.entry], MAX(levels[i] / above, -levels[i] / below));
    }
    for (size_t entry = 0; entry < entries; entry++) {
        /* A scale far above its weights is there to give the bias room. */
        reach[entry] = reach[entry] > 0.5F ? reach[entry] : 1;
        scales[entry] *= reach[entry];
    }
    for (size_t index = 0; index < blocks; index++) {
        struct qs_block block = qs_block_at(fit, index);

        for (size_t i = block.first; i < block.first + block.count; i++)
            levels[i] /= reach[block.entry];
    }
}

/* The bias is the output for the mean input, less the weights' share of that. */
static void centre_gradient(const struct motion *m, const struct qs_trained_layer *layer)
{
    const struct qs_rows *rows = &m->t->q->layers[layer->index].rows;
    size_t width = qs_rows_width(rows);

    for (size_t row = 0; row < qs_rows_count(rows); row++)
        cblas_saxpy((int)width, -m->gradient[layer->bias + row], qs_row_means(m->t, layer, row), 1,
                    m->gradient + layer->levels + row * width, 1);
}

static void move_layer(const struct motion *m, const struct qs_trained_layer *layer)
{
    const struct qs_fit *fit = m->t->q->layers[layer->index].fit;
    size_t width = fit->weight_count / fit->row_count;
    float *levels = m->parameters + layer->levels;
    float *gradient = m->gradient + layer->levels;

    centre_gradient(m, layer);
    for (size_t index = 0; index < fit->row_count * fit->blocks; index++) {
        struct qs_block block = qs_block_at(fit, index);
        float unit = m->error * layer->sizes[block.row];

        m->gradient[layer->scales + block.entry] += along_levels(gradient, levels, block);
        turn_into_moves(m, layer->levels + block.first, block.count, unit);
        move_levels(levels, gradient, block, unit / m->parameters[layer->scales + block.entry],
                    layer->mode == QS_SCALES_ABSMAX ? block.high - block.low : OVERHANG);
    }
    for (size_t row = 0; row < fit->row_count; row++) {
        float unit =
            BIAS_UNIT * m->error * layer->sizes[row] * sqrtf((float)width) * layer->input_size;

        turn_into_moves(m, layer->bias + row, 1, unit);
        m->parameters[layer->bias + row] += m->gradient[layer->bias + row] * unit;
    }
    for (size_t i = 0; layer->mode == QS_SCALES_LEARNED && i < fit->scale_rows * fit->blocks; i++)
        move_scale(m, layer->scales + i, WEIGHT_SCALE_UNIT * m->error);
    if (layer->mode == QS_SCALES_ABSMAX)
        fit_scales(m, layer);
}

/* The root mean square of the gradients by the weights in their units, or by the grids' scales. */
static double gradient_size(const struct motion *m)
{
    const struct qs_trainer *t = m->t;
    double sum = 0;
    size_t count = t->layer_count ? 0 : t->grid_count;

    for (size_t i = 0; i < count; i++)
        sum += pow(m->gradient[t->grids[i].scale] * m->parameters[t->grids[i].scale], 2);
    for (const struct qs_trained_layer *layer = t->layers; layer < t->layers + t->layer_count;
         layer++) {
        const struct qs_layer *model = &t->q->layers[layer->index];
        size_t width = qs_rows_width(&model->rows);

        for (size_t i = 0; i < model->params; i++) {
            size_t row = i / width;
            float by_mean = m->gradient[layer->bias + row] * qs_row_means(t, layer, row)[i % width];

            sum += pow((m->gradient[layer->levels + i] - by_mean) * layer->sizes[row], 2);
        }
        count += model->params;
    }
    sum = sqrt(sum / (double)count) * m->error * m->per_loss;
    return isfinite(sum) ? sum : 0;
}

static struct motion motion_of(struct qs_trainer *t)
{
    struct qs_training *training = t->training;
    double updates = (double)training->history.step + 1;
    bool matches = qs_trainer_option(t, QS_TRAIN_LOSS) == QS_LOSS_DISTILL;
    double rate = qs_trainer_option(t, QS_TRAIN_RATE) * scheduled(t);
    struct motion m = {
        .t = t,
        .parameters = qs_trainer_array(t, QS_TRAIN_PARAMETERS),
        .momentum = qs_trainer_array(t, QS_TRAIN_MOMENTUM),
        .variance = qs_trainer_array(t, QS_TRAIN_VARIANCE),
        .gradient = t->gradient,
        .error = (float)CLAMP(pow(10, -training->history.points[0].sqnr_db / 20), 1e-3, 0.5),
        .per_loss = (float)(1 / (double)qs_trainer_batch(t) / (matches ? training->signal : 1)),
        .longest = (float)(LONGEST_MOVE * rate),
        .adam = qs_trainer_option(t, QS_TRAIN_OPTIMIZER) == QS_ADAM,
        .variance_gain = (float)(1 / (1 - pow(VARIANCE_DECAY, updates))),
    };

    if (!m.adam && !(training->gradient_size > 0))
        training->gradient_size = gradient_size(&m);
    m.rate = (float)(m.adam ? rate / (1 - pow(MOMENTUM, updates))
                            : rate / MAX(training->gradient_size, 1e-20));
    return m;
}

/* A layer's gradients are spent by now, so their place is free for its rounded weights. */
static int update_layer(void *context, int, size_t task, struct qs_error *)
{
    const struct motion *m = context;
    const struct qs_trained_layer *layer = &m->t->layers[task];

    if (m->gradient)
        move_layer(m, layer);
    qs_parameters_apply(m->t, layer, m->t->gradient + layer->levels);
    return 0;
}

static void update_layers(struct motion *m)
{
    struct qs_tasks tasks = {.count = m->t->layer_count, .work = update_layer, .context = m};
    struct qs_error never;

    qs_ranges_apply(m->t);
    (void)qs_job_run(m->t->job, &tasks, &never);
}

void qs_update(struct qs_trainer *t)
{
    struct motion m = motion_of(t);

    for (size_t i = 0; i < t->grid_count; i++)
        if (t->grids[i].mode == QS_RANGES_LEARNED)
            move_scale(&m, t->grids[i].scale, GRID_SCALE_UNIT * m.error);
    for (const struct qs_trained_grid *grid = t->grids; grid < t->grids + t->grid_count; grid++)
        m.parameters[grid->scale] = m.parameters[t->grids[grid->lead].scale];
    qs_ranges_remember(t);
    t->training->history.step++;
    update_layers(&m);
}

void qs_update_simulation(struct qs_trainer *t)
{
    update_layers(&(struct motion){.t = t});
}
