/* Cross-layer equalization and SmoothQuant: making the rescaled graph that a plan asks for. */
#include <math.h>
#include <string.h>

#include "exec/score.h"
#include "quant/rescale/private.h"

constexpr int SET_SAMPLES = 96; /* in each set */
constexpr double LEAST_FIDELITY_DB = 60;

/* The ratios of noise that a change must save to be made unasked. The estimate for activations is
 * rough, and a Mul costs time for ever. Tuned on MobileNets and MiniLM. */
static const struct {
    double worth_folding, worth_a_mul;
} tuning = {.worth_folding = 1.6, .worth_a_mul = 2};

void qs_channel_statistics_free(struct qs_channel_statistics *original)
{
    if (!original)
        return;
    for (size_t value = 0; original->first && value < original->first->graph->value_count; value++)
        qs_statistics_free(original->second[value]);
    qs_quantized_free(original->first);
    g_free(original->second);
    g_free(original);
}

/* The two sets take turns among samples that are spread evenly. */
static int observe_set(struct qs_channel_statistics *original, size_t set,
                       const struct qs_source *source, const struct qs_job *job,
                       struct qs_error *err)
{
    size_t count = CLAMP(source->count / 2, 1, SET_SAMPLES);
    size_t samples[SET_SAMPLES];

    for (size_t i = 0; i < count; i++)
        samples[i] = (2 * i + set) * source->count / (2 * count);
    g_autofree struct qs_source *few = qs_source_select(source, samples, count);
    original->share = (double)count / (double)source->count;
    return qs_observe(original->first, few, "rescaling", job, err);
}

static struct qs_channel_statistics *channel_statistics_new(const struct qs_quantized *q,
                                                            const struct qs_source *source,
                                                            const struct qs_job *job,
                                                            struct qs_error *err)
{
    struct qs_channel_statistics *original = g_new(struct qs_channel_statistics, 1);
    g_autofree struct qs_plan *plain = qs_plan_new(q->layer_count);

    original->first = qs_quantized_afresh(q, plain, err);
    original->second = g_new0(struct qs_statistics *, q->model->value_count);
    int rc = original->first ? observe_set(original, 1, source, job, err) : -1;
    for (size_t value = 0; rc == 0 && value < q->model->value_count; value++)
        original->second[value] = g_steal_pointer(&original->first->quantizers[value].statistics);
    if (rc < 0 || observe_set(original, 0, source, job, err) < 0)
        g_clear_pointer(&original, qs_channel_statistics_free);
    return original;
}

static int prepare_statistics(struct qs_fitter *fitter, const struct qs_quantized *q,
                              const struct qs_job *job, struct qs_error *err)
{
    g_autofree struct qs_plan *plan = qs_plan_copy(q->plan);

    if (!fitter->original)
        fitter->original = channel_statistics_new(q, fitter->source, job, err);
    if (!fitter->original)
        return -1;
    /* Skipping a layer leaves the equalisation, which its neighbours may need. */
    for (size_t i = 0; i < plan->layer_count; i++) {
        if (plan->layers[i].value[QS_SKIP] != 0)
            plan->layers[i].value[QS_SMOOTH] = 0;
        plan->layers[i].value[QS_SKIP] = 0;
        if (plan->target->symmetric_only)
            plan->layers[i].value[QS_SYMMETRIC] = QS_AUTO;
        if (q->plan->layers[i].value[QS_SKIP] != 0)
            plan->layers[i].value[QS_WEIGHT_FORMAT] = plan->layers[i].value[QS_ACTIVATION_FORMAT] =
                QS_INT;
    }
    return qs_quantized_set_plan(fitter->original->first, plan, err);
}

/* New nodes to go beside a layer, or 0. */
struct muls {
    int before, after;
};

struct rescaling {
    const struct qs_channel_statistics *original;
    const struct qs_quantized *q; /* the original's */
    struct qs_scaled_layer *layers;
    struct qs_graph *graph;
    struct muls *muls; /* for each layer */
};

/* Appends a node that multiplies a layer's input or output by one factor for each channel. */
static int add_mul(struct rescaling *r, const char *name, int from, int to,
                   const struct qs_shape *shape, int axis, const float *factors)
{
    struct qs_tensor *constant = qs_tensor_of(QS_FLOAT, 1, shape->dim[axis], factors);
    int inputs[] = {from, qs_graph_add_derived(r->graph, name, ".factors", constant)};

    while (constant->shape.rank < shape->rank - axis)
        constant->shape.dim[constant->shape.rank++] = 1;
    qs_graph_add_node(r->graph, name, qs_op_find("Mul"), inputs, 2, &to, 1);
    return (int)r->graph->node_count - 1;
}

static void insert_mul(struct rescaling *r, const struct qs_region *region, float *factors)
{
    size_t first = qs_layer_at(region->sinks, 0);
    const struct qs_layer *layer = &r->q->layers[first];
    int output = qs_graph_add_derived(r->graph, layer->name, ".smoothed", nullptr);

    for (size_t c = 0; c < region->channels; c++)
        factors[c] = 1 / factors[c];
    r->muls[first].before =
        add_mul(r, r->graph->values[output].name, layer->input, output, &layer->input_shape,
                r->q->quantizers[layer->input].channel_axis, factors);
    for (guint i = 0; i < region->sinks->len; i++)
        r->graph->nodes[r->q->layers[qs_layer_at(region->sinks, i)].node].inputs[0] = output;
}

static void scale_inputs(struct qs_scaled_layer *layer, const struct qs_rows *rows,
                         const float *factors)
{
    float *weights = layer->weights;

    for (size_t row = 0; row < qs_rows_count(rows); row++) {
        const float *of_group = factors + row / rows->outputs * rows->channels;

        for (size_t tap = 0; tap < rows->taps; tap++, weights += rows->channels)
            for (size_t c = 0; c < rows->channels; c++)
                weights[c] *= of_group[c];
    }
    layer->changed = true;
}

static void scale_outputs(struct qs_scaled_layer *layer, const struct qs_rows *rows,
                          const float *factors)
{
    size_t width = qs_rows_width(rows);

    for (size_t row = 0; row < qs_rows_count(rows); row++) {
        for (size_t k = 0; k < width; k++)
            layer->weights[row * width + k] /= factors[row];
        if (layer->bias)
            layer->bias[row] /= factors[row];
    }
    layer->changed = layer->rows_changed = true;
}

/* Only the layers that change keep a copy of their weights. */
static int load_layer(struct rescaling *r, size_t index, struct qs_error *err)
{
    const struct qs_layer *layer = &r->q->layers[index];
    struct qs_scaled_layer *scaled = &r->layers[index];

    if (scaled->weights)
        return 0;
    scaled->weights = qs_alloc(layer->params, sizeof(float), err);
    if (!scaled->weights)
        return -1;
    qs_rows_pack(&layer->rows, layer->weight->data, scaled->weights, sizeof(float));
    scaled->bias =
        g_memdup2(qs_layer_bias(r->q, index), qs_rows_count(&layer->rows) * sizeof(float));
    return 0;
}

static void unload_layer(struct qs_scaled_layer *layer)
{
    g_clear_pointer(&layer->weights, g_free);
    g_clear_pointer(&layer->bias, g_free);
}

static void rescale(struct rescaling *r, const struct qs_region *region)
{
    const struct qs_layer *layers = r->q->layers;
    g_autofree float *factors = g_new(float, region->channels);
    double gain = qs_region_factors(region, r->original, r->layers, factors);
    bool folds = region->sources->len > 0;
    double needed = folds ? tuning.worth_folding : tuning.worth_a_mul;

    for (guint i = 0; i < region->sinks->len; i++) {
        size_t sink = qs_layer_at(region->sinks, i);

        if (qs_layer_setting(r->q, sink, folds ? QS_EQUALIZE : QS_SMOOTH) == 1 ||
            (folds && qs_layer_setting(r->q, sink, QS_EFFORT) == QS_EFFORT_HIGH &&
             qs_layer_wanted_bits(r->q, sink) == QS_FLOAT_BITS))
            needed = 1;
    }
    if (!(gain > needed))
        return;
    for (guint i = 0; i < region->sinks->len; i++) {
        size_t sink = qs_layer_at(region->sinks, i);

        scale_inputs(&r->layers[sink], &layers[sink].rows, factors);
        qs_attr_set_tensor(&r->graph->nodes[layers[sink].node], QS_INPUT_FACTORS,
                           qs_tensor_of(QS_FLOAT, 1, region->channels, factors));
    }
    for (guint i = 0; i < region->sources->len; i++)
        scale_outputs(&r->layers[qs_layer_at(region->sources, i)],
                      &layers[qs_layer_at(region->sources, i)].rows, factors);
    if (!folds)
        insert_mul(r, region, factors);
}

static int rescale_region(struct rescaling *r, const struct qs_region *region, struct qs_error *err)
{
    const GArray *members[] = {region->sinks, region->sources};

    for (size_t kind = 0; kind < G_N_ELEMENTS(members); kind++)
        for (guint i = 0; i < members[kind]->len; i++)
            if (load_layer(r, qs_layer_at(members[kind], i), err) < 0)
                return -1;
    rescale(r, region);
    for (size_t i = 0; i < r->q->layer_count; i++)
        if (!r->layers[i].changed)
            unload_layer(&r->layers[i]);
    return 0;
}

static int rescale_output(struct rescaling *r, size_t index, struct qs_error *err)
{
    const struct qs_layer *layer = &r->q->layers[index];
    double smooth = qs_layer_setting(r->q, index, QS_SMOOTH);
    g_autofree float *factors = g_new(float, qs_rows_count(&layer->rows));

    if (smooth == 0 || r->layers[index].rows_changed ||
        !(qs_output_factors(r->original, index, factors) > (smooth == 1 ? 1 : tuning.worth_a_mul)))
        return 0;
    if (load_layer(r, index, err) < 0)
        return -1;
    scale_outputs(&r->layers[index], &layer->rows, factors);
    int even = qs_graph_add_derived(r->graph, layer->name, ".evened", nullptr);
    r->graph->nodes[layer->node].outputs[0] = even;
    r->muls[index].after =
        add_mul(r, r->graph->values[even].name, even, layer->output, &layer->output_shape,
                r->q->quantizers[layer->output].channel_axis, factors);
    return 0;
}

/* The constants are new ones, since the old may be shared with other nodes. */
static int store_layer(struct rescaling *r, size_t index, struct qs_error *err)
{
    const struct qs_layer *layer = &r->q->layers[index];
    const struct qs_scaled_layer *scaled = &r->layers[index];
    int *inputs = r->graph->nodes[layer->node].inputs;

    if (!scaled->changed)
        return 0;
    struct qs_tensor *weight = qs_tensor_new(QS_FLOAT, &layer->weight->shape, err);
    if (!weight)
        return -1;
    qs_rows_unpack(&layer->rows, scaled->weights, weight->data, sizeof(float));
    inputs[1] = qs_graph_add_derived(r->graph, layer->name, ".balanced_weight", weight);
    if (scaled->bias)
        inputs[2] = qs_graph_add_derived(
            r->graph, layer->name, ".balanced_bias",
            qs_tensor_of(QS_FLOAT, 1, qs_rows_count(&layer->rows), scaled->bias));
    return 0;
}

static void order_nodes(struct rescaling *r)
{
    g_autofree int *order = g_new(int, r->graph->node_count);
    size_t count = 0;

    for (size_t node = 0; node < r->q->graph->node_count; node++) {
        int layer = r->q->node_layers[node];

        if (layer != QS_NONE && r->muls[layer].before)
            order[count++] = r->muls[layer].before;
        order[count++] = (int)node;
        if (layer != QS_NONE && r->muls[layer].after)
            order[count++] = r->muls[layer].after;
    }
    qs_graph_keep_nodes(r->graph, order, count);
    qs_graph_drop_unused_values(r->graph);
}

/* Leaves *graph nullptr if nothing is worth changing. */
static int build(const struct qs_channel_statistics *original, struct qs_graph **graph,
                 struct qs_error *err)
{
    const struct qs_quantized *q = original->first;
    g_autoptr(GPtrArray) regions = qs_regions_find(q);
    g_autoptr(qs_graph) copy = qs_graph_copy(q->graph);
    g_autofree struct qs_scaled_layer *layers = g_new0(struct qs_scaled_layer, q->layer_count);
    g_autofree struct muls *muls = g_new0(struct muls, q->layer_count);
    struct rescaling r = {original, q, layers, copy, muls};
    bool changed = false;
    int rc = 0;

    for (guint i = 0; rc == 0 && i < regions->len; i++)
        rc = rescale_region(&r, g_ptr_array_index(regions, i), err);
    for (size_t i = 0; rc == 0 && i < q->layer_count; i++)
        rc = rescale_output(&r, i, err);
    for (size_t i = 0; i < q->layer_count; i++) {
        rc = rc == 0 ? store_layer(&r, i, err) : rc;
        changed = changed || layers[i].changed;
        unload_layer(&layers[i]);
    }
    if (rc == 0 && changed) {
        order_nodes(&r);
        *graph = g_steal_pointer(&copy);
    }
    return rc;
}

/* Drops a rescaled graph that does not compute what the model does. */
static int verify(const struct qs_quantized *q, struct qs_graph **graph,
                  const struct qs_source *source, const struct qs_job *job, struct qs_error *err)
{
    g_autofree struct qs_source *few = qs_source_spread(source, 2);
    struct qs_scores scores = {};

    if (qs_score_models(q->model, *graph, &q->batching, few, "rescaling", job,
                        &(struct qs_tally){.scores = &scores}, err) < 0)
        return -1;
    if (qs_score_value(&scores, QS_SQNR) < LEAST_FIDELITY_DB)
        g_clear_pointer(graph, qs_graph_free);
    return 0;
}

static bool same_constants(const struct qs_graph *a, const struct qs_graph *b)
{
    for (size_t i = 0; a->value_count == b->value_count && i < a->value_count; i++) {
        const struct qs_tensor *left = a->values[i].constant;
        const struct qs_tensor *right = b->values[i].constant;

        if (left != right && (!left || !right || qs_tensor_bytes(left) != qs_tensor_bytes(right) ||
                              memcmp(left->data, right->data, qs_tensor_bytes(left)) != 0))
            return false;
    }
    return a->value_count == b->value_count;
}

int qs_rescale(struct qs_fitter *fitter, struct qs_quantized *q, const struct qs_job *job,
               struct qs_error *err)
{
    g_autoptr(qs_graph) graph = nullptr;

    if (qs_rescale_key(q) && fitter->source->count > 1 &&
        (prepare_statistics(fitter, q, job, err) < 0 || build(fitter->original, &graph, err) < 0))
        return -1;
    if (graph && q->rescaled && same_constants(graph, q->graph))
        return 0;
    if (graph && verify(q, &graph, fitter->source, job, err) < 0)
        return -1;
    if (graph)
        return qs_quantized_restore_graph(q, g_steal_pointer(&graph), err);
    if (q->rescaled)
        qs_adopt_structure(q, qs_structure_share(q->model_structure));
    return 0;
}
