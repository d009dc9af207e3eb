#include "quant/private.h"

struct qs_fitter *qs_fitter_new(const struct qs_source *source, const struct qs_source *validation)
{
    return g_memdup2(&(struct qs_fitter){.source = source, .validation = validation},
                     sizeof(struct qs_fitter));
}

void qs_fitter_free(struct qs_fitter *fitter)
{
    if (fitter)
        qs_channel_statistics_free(fitter->original);
    g_free(fitter);
}

static int update_rescaling(struct qs_fitter *fitter, struct qs_quantized *q,
                            const struct qs_job *job, struct qs_error *err)
{
    uint64_t key = qs_rescale_key(q);

    if (key == q->rescaled_for)
        return 0;
    if (qs_rescale(fitter, q, job, err) < 0)
        return -1;
    q->rescaled_for = key;
    qs_refresh(q);
    return 0;
}

int qs_fitter_calibrate(struct qs_fitter *fitter, struct qs_quantized *q, const struct qs_job *job,
                        struct qs_error *err)
{
    if (update_rescaling(fitter, q, job, err) < 0)
        return -1;
    if (q->calibrated)
        return 0;
    if (qs_observe(q, fitter->source, "calibrating", job, err) < 0)
        return -1;
    q->calibrated = true;
    qs_refresh(q);
    return 0;
}

/* Hessians need them to leave out outlier samples, and bias correction for the inputs' means. */
static bool needs_statistics(const struct qs_quantized *q)
{
    for (size_t i = 0; i < q->layer_count; i++)
        if (qs_layer_needs_hessian(q, i) || (qs_layer_weight_bits(q, i) != QS_FLOAT_BITS &&
                                             qs_layer_setting(q, i, QS_BIAS_CORRECTION) != 0))
            return true;
    for (size_t value = 0; value < q->graph->value_count; value++)
        if (q->quantizers[value].enabled)
            return true;
    return false;
}

static void make_stale(struct qs_layer *layer)
{
    layer->fresh = false;
    layer->fit_stamp = 0;
}

/* The later layers were fitted behind the fits that fell back, and the next check needs those too.
 * Gives the last layer that is to be fitted, or nullptr. */
static struct qs_layer *reopen(struct qs_quantized *q)
{
    struct qs_layer *last = nullptr;

    for (struct qs_layer *layer = q->layers; layer < q->layers + q->layer_count; layer++)
        last = layer->fresh ? last : layer;
    for (struct qs_layer *layer = q->layers; last && layer < q->layers + q->layer_count; layer++)
        if (layer->fit && layer->fit->fell_back)
            make_stale(layer);
    return last;
}

int qs_fitter_fit(struct qs_fitter *fitter, struct qs_quantized *q, const struct qs_job *job,
                  struct qs_error *err)
{
    bool calibrate = !job->no_metrics || needs_statistics(q);

    if ((calibrate ? qs_fitter_calibrate : update_rescaling)(fitter, q, job, err) < 0)
        return -1;
    for (int value = 0; value < (int)q->graph->value_count; value++)
        if (q->quantizers[value].coded && !q->quantizers[value].fit &&
            qs_fit_constant(q, value, job, err) < 0)
            return -1;
    struct qs_layer *last = reopen(q);
    if (qs_sweep(q, fitter->source, job, err) < 0)
        return -1;
    if (!last || !fitter->validation || qs_fall_back(q, fitter->validation, job, err) == 0)
        return 0;
    make_stale(last); /* so that the next call checks again */
    return -1;
}
