/* Fitting one weight, given what is known of its inputs. */
#include <math.h>
#include <string.h>

#include "base/random.h"
#include "quant/histogram.h"
#include "quant/private.h"
#include "quant/rounding/problem.h"

constexpr int FEWEST_FOR_A_MEAN = 8;
constexpr double TRANSFORMER_REPAIR = 0.25; /* tuned on ViT-tiny, MiniLM and DistilBERT */
/* A bias of at most this many scales leaves an int32 room to be corrected, and for the products. */
constexpr float BIAS_SCALES = 0x1p28F;
constexpr size_t CHUNK_WEIGHTS = 1 << 20; /* of a table, rounded at a time */

static float bias_of(const struct qs_quantized *q, size_t layer, size_t row)
{
    const float *bias = qs_layer_bias(q, layer);

    return bias ? bias[row] : 0;
}

static float *scale_floors(const struct qs_quantized *q, const struct qs_fit_request *request)
{
    const struct qs_hessian_sums *sums = request->sums;
    size_t rows = qs_rows_count(&q->layers[request->layer].rows);
    float input_scale = qs_layer_bias_scale(q, request->layer);
    float *floors = g_new0(float, rows);

    for (size_t row = 0; input_scale > 0 && row < rows; row++) {
        double correction = sums ? sums->r[row] / MAX(*sums->count, 1) : 0;

        floors[row] = (float)((fabsf(bias_of(q, request->layer, row)) + fabs(correction)) /
                              input_scale / BIAS_SCALES);
    }
    return floors;
}

/* Moves the bias by the mean error, then onto the integer grid that the target will use. */
static void set_bias(const struct qs_quantized *q, size_t layer, const struct qs_problem *p)
{
    struct qs_fit *fit = p->fit;
    float input_scale = qs_layer_bias_scale(q, layer);

    for (size_t row = 0; row < fit->row_count; row++) {
        const double *means = p->mean_x + row / p->outputs * p->width;
        double bias =
            bias_of(q, layer, row) + (p->loss.row_errors ? p->loss.row_errors[row].mean_r : 0);
        float scale = input_scale * fit->scales[row % fit->scale_rows * fit->blocks];

        for (size_t k = 0, i = row * p->width; k < p->width; k++, i++)
            bias -= (p->scales[i] * p->levels[i] - p->weights[i]) * means[k];
        fit->bias[row] = scale > 0 ? (float)CLAMP(nearbyint(bias / scale), -0x1p30, 0x1p30) * scale
                                   : (float)bias;
    }
}

static int set_codes(const struct qs_problem *p, const struct qs_rows *rows, struct qs_error *err)
{
    struct qs_fit *fit = p->fit;
    const struct qs_format *uneven = qs_uneven(fit->format);
    g_autofree int16_t *codes = qs_alloc(fit->weight_count, sizeof *codes, err);

    if (!codes)
        return -1;
    for (size_t i = 0; i < fit->weight_count; i++)
        codes[i] = (int16_t)(uneven ? uneven->code(p->levels[i])
                                    : (int32_t)(p->levels[i] - p->lowest[i]) + fit->lowest);
    return qs_fit_set_codes(fit, rows, codes, err);
}

/* A mean of n tokens removes the error's mean, but adds 1/n of its variance. */
static bool corrects_bias(const struct qs_quantized *q, const struct qs_fit_request *request)
{
    const struct qs_statistics *input = q->quantizers[q->layers[request->layer].input].statistics;

    if (qs_layer_setting(q, request->layer, QS_BIAS_CORRECTION) == 0)
        return false;
    return request->sums ? *request->sums->count >= FEWEST_FOR_A_MEAN
                         : input->count >= FEWEST_FOR_A_MEAN * input->channel_count;
}

static int solve(const struct qs_quantized *q, const struct qs_fit_request *request,
                 struct qs_problem *p, struct qs_error *err)
{
    size_t layer = request->layer;
    bool free_bias = corrects_bias(q, request);

    if (qs_problem_start(p, err) < 0 || qs_choose_scales(p, p->weights, false, err) < 0)
        return -1;
    if (request->sums) {
        if (qs_problem_take_sums(p, request->sums, free_bias, err) < 0 ||
            (request->fisher->inputs && qs_problem_weigh(p, request->fisher, err) < 0) ||
            qs_problem_solve(p, qs_layer_rounding(q, layer), err) < 0)
            return -1;
    } else if (free_bias && qs_layer_mean_inputs(q, layer, p->mean_x, err) < 0) {
        return -1;
    }
    set_bias(q, layer, p);
    return set_codes(p, &q->layers[layer].rows, err);
}

/* In a transformer, least squares on a layer's output is a poor guide to the model's: it attends to
 * the largest tokens, which the next normalisation scales down. */
static double repair_share(const struct qs_quantized *q, size_t layer)
{
    for (size_t i = 0; !qs_is_convolution(q, layer) && i < q->layer_count; i++)
        if (!qs_is_convolution(q, i) && qs_layer_tokens(q, i) > 1)
            return TRANSFORMER_REPAIR;
    return 1;
}

static int fit_weights(struct qs_quantized *q, const struct qs_fit_request *request,
                       struct qs_fit *fit, const struct qs_job *job, struct qs_error *err)
{
    size_t layer = request->layer;
    const struct qs_rows *rows = &q->layers[layer].rows;
    g_autofree float *packed =
        request->weights ? nullptr : qs_alloc(fit->weight_count, sizeof *packed, err);

    if (packed)
        qs_rows_pack(rows, q->layers[layer].weight->data, packed, sizeof *packed);
    else if (!request->weights)
        return -1;
    g_autofree float *floors = scale_floors(q, request);
    struct qs_problem problem = {
        .fit = fit,
        .groups = rows->groups,
        .outputs = rows->outputs,
        .width = qs_rows_width(rows),
        .weights = packed ? packed : request->weights,
        .scale_floor = floors,
        .repair = repair_share(q, layer),
        .widest_scales = qs_layer_setting(q, layer, QS_WEIGHT_RANGE) == QS_RANGE_ABSMAX,
        .high_effort = qs_layer_setting(q, layer, QS_EFFORT) == QS_EFFORT_HIGH,
        .seed = qs_random_stream(q->plan->seed, layer),
        .job = job,
        .from = request->from,
        .to = request->to,
        .now = request->from,
    };

    if (request->sums)
        fit->iterations = (int32_t)MAX(qs_layer_setting(q, layer, QS_ITERATIONS), 0);
    problem.from.fit = problem.now.fit = fit;
    int rc = solve(q, request, &problem, err);
    qs_problem_release(&problem);
    return rc;
}

int qs_fit_layer(struct qs_quantized *q, const struct qs_fit_request *request,
                 const struct qs_job *job, struct qs_error *err)
{
    struct qs_layer *layer = &q->layers[request->layer];
    struct qs_fit layout = qs_layer_layout(q, request->layer);
    g_autoptr(qs_fit) fit = qs_fit_new(&layout, err);

    if (!fit || (fit->bits != QS_FLOAT_BITS && fit_weights(q, request, fit, job, err) < 0))
        return -1;
    qs_fit_free(layer->fit);
    layer->fit = g_steal_pointer(&fit);
    layer->fit_stamp = layer->stamp;
    layer->fresh = true;
    return 0;
}

/* Rounds rows [first, first + count) to nearest. They have scales of their own, or are all. */
static int round_rows(const struct qs_quantized *q, int value, struct qs_fit *fit, size_t first,
                      size_t count, const struct qs_job *job, struct qs_error *err)
{
    size_t width = fit->weight_count / fit->row_count;
    g_autofree float *floors = g_new0(float, count);
    struct qs_fit part = *fit;
    struct qs_problem p = {&part,
                           1,
                           count,
                           width,
                           (const float *)qs_graph_constant(q->graph, value)->data + first * width,
                           floors,
                           .widest_scales = q->quantizers[value].settings.value[QS_WEIGHT_RANGE] ==
                                            QS_RANGE_ABSMAX,
                           .job = job};

    part.row_count = count;
    part.scale_rows = MIN(count, fit->scale_rows);
    part.weight_count = count * width;
    part.scales += first * fit->blocks;
    part.zero_points += first * fit->blocks;
    part.codes = (char *)fit->codes + first * width * (fit->bits > 8 ? 2 : 1);
    int rc = qs_problem_start(&p, err) < 0 || qs_choose_scales(&p, p.weights, false, err) < 0
                 ? -1
                 : set_codes(&p, nullptr, err);
    qs_problem_release(&p);
    return rc;
}

int qs_fit_constant(struct qs_quantized *q, int value, const struct qs_job *job,
                    struct qs_error *err)
{
    struct qs_fit layout = qs_constant_layout(q, value);
    size_t rows = layout.row_count;
    size_t chunk =
        layout.scale_rows > 1 ? qs_divide_up(CHUNK_WEIGHTS, layout.weight_count / rows) : rows;
    g_autoptr(qs_fit) fit = qs_fit_new(&layout, err);

    if (!fit)
        return -1;
    if (!isfinite(qs_sample_peak(qs_graph_constant(q->graph, value), 0, 1)))
        return qs_error_set(err, "tensor '%s' has NaN or infinity, so it cannot be quantized",
                            q->quantizers[value].name);
    for (size_t first = 0; first < rows; first += chunk)
        if (round_rows(q, value, fit, first, MIN(chunk, rows - first), job, err) < 0)
            return -1;
    q->quantizers[value].fit = g_steal_pointer(&fit);
    return 0;
}
