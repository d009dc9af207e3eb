#include "analysis/study.h"

#include "base/random.h"

constexpr double WORK_BUDGET = 4e11; /* in multiplications */
constexpr int OUTPUT_COST = 100;     /* of writing one element, in the same unit */
constexpr int NODE_COST = 50000;
constexpr int FEWEST_SAMPLES = 8;
constexpr int ISOLATED_SAMPLES = 128;
constexpr int TOKENS_PER_INPUT = 2;
constexpr int ISOLATED_ITERATIONS = 8;
constexpr int BASELINE_SAMPLES = 256;

size_t qs_affordable(const struct qs_quantized *q, double passes, size_t most)
{
    const struct qs_batching *batching = &q->batching;
    double cost = 1 + NODE_COST * (double)q->graph->node_count / (double)batching->size;

    for (const struct qs_layer *layer = q->layers; layer < q->layers + q->layer_count; layer++)
        cost += (double)layer->macs + OUTPUT_COST * (double)qs_shape_count(&layer->output_shape) /
                                          (double)batching->smallest;
    return (size_t)MIN(MAX(WORK_BUDGET / (cost * passes), FEWEST_SAMPLES), (double)most);
}

struct qs_source *qs_study_samples(const struct qs_study *study, double passes, size_t most)
{
    const struct qs_quantized *q = study->quantized;

    return qs_source_spread(study->evaluation ? study->evaluation : study->calibration,
                            study->samples ? study->samples : qs_affordable(q, passes, most));
}

static bool report_aside(void *context, const struct qs_progress *progress)
{
    const struct qs_job *job = context;
    struct qs_progress aside = {"trying", progress->fraction, .layer = QS_NONE};

    return !job->report || job->report(job->context, &aside);
}

int qs_trial_fit(struct qs_fitter *fitter, struct qs_quantized *trial, const struct qs_job *job,
                 struct qs_error *err)
{
    struct qs_job aside = *job;

    aside.no_metrics = true;
    aside.report = report_aside;
    aside.context = (void *)job;
    return qs_fitter_fit(fitter, trial, &aside, err);
}

struct qs_quantized *qs_trial_new(const struct qs_study *study, const struct qs_plan *plan,
                                  const struct qs_source *source, struct qs_error *err)
{
    g_autoptr(qs_quantized) trial = qs_quantized_afresh(study->quantized, plan, err);
    g_autoptr(qs_fitter) fitter = qs_fitter_new(source, nullptr);

    return trial && qs_trial_fit(fitter, trial, study->job, err) == 0 ? g_steal_pointer(&trial)
                                                                      : nullptr;
}

int qs_study_run(const struct qs_study *study, const struct qs_graph *graph,
                 const struct qs_run *run, struct qs_error *err)
{
    g_autoptr(qs_runner) runner =
        qs_runner_new(graph, nullptr, &study->quantized->batching, study->job);

    return qs_runner_run(runner, run, err);
}

static void add_copy(struct qs_graph *graph, const struct qs_node *node)
{
    int output = qs_graph_add_value(graph, node->name, nullptr);
    struct qs_node *copy =
        qs_graph_add_node(graph, node->name, node->op, node->inputs, node->input_count, &output, 1);

    for (const struct qs_attr *attr = node->attrs; attr < node->attrs + node->attr_count; attr++) {
        if (attr->tensor)
            qs_attr_set_tensor(copy, attr->name, qs_tensor_share(attr->tensor));
        else
            qs_attr_set_text(copy, attr->name, attr->text);
    }
}

/* Each layer with weights gets a copy, just before it, whose output goes nowhere. Only copies are
 * quantized, so each is fitted as if it were the only one. */
static struct qs_quantized *with_copies(const struct qs_quantized *q, struct qs_error *err)
{
    struct qs_graph *graph = qs_graph_copy(q->graph);
    g_autofree int *order = g_new(int, q->graph->node_count + q->layer_count);
    size_t count = 0;

    for (size_t node = 0; node < q->graph->node_count; node++) {
        int layer = q->node_layers[node];

        if (layer != QS_NONE && q->layers[layer].weight) {
            order[count++] = (int)graph->node_count;
            add_copy(graph, &q->graph->nodes[node]);
        }
        order[count++] = (int)node;
    }
    qs_graph_keep_nodes(graph, order, count);
    return qs_quantized_new(graph, q->input_shapes, err);
}

static struct qs_plan *plan_for_copies(const struct qs_quantized *q, const struct qs_plan *plan,
                                       const bool *chosen)
{
    struct qs_plan *both = qs_plan_new(2 * q->layer_count);

    *both = (struct qs_plan){.target = plan->target, .seed = plan->seed};
    for (size_t i = 0; i < q->layer_count; i++) {
        if (chosen[i])
            both->layers[both->layer_count++] = plan->layers[i];
        else if (q->layers[i].weight)
            both->layers[both->layer_count++].value[QS_SKIP] = 1;
        both->layers[both->layer_count++].value[QS_SKIP] = 1;
    }
    for (size_t i = 0; i < both->layer_count; i++) {
        double *settings = both->layers[i].value;

        settings[QS_ACTIVATION_BITS] = QS_FLOAT_BITS;
        settings[QS_EQUALIZE] = settings[QS_SMOOTH] = 0;
        settings[QS_ITERATIONS] = ISOLATED_ITERATIONS;
        settings[QS_EFFORT] = QS_EFFORT_NORMAL;
    }
    return both;
}

/* Enough that no layer has fewer tokens than inputs, and could learn them by heart. */
static size_t isolated_sample_count(const struct qs_quantized *q, const bool *chosen)
{
    size_t count = qs_affordable(q, 16, ISOLATED_SAMPLES);

    for (size_t i = 0; i < q->layer_count; i++)
        if (chosen[i])
            count = MAX(count, qs_divide_up(TOKENS_PER_INPUT * qs_rows_width(&q->layers[i].rows),
                                            qs_layer_tokens(q, i)));
    return count;
}

/* The copies stay in the cache, so after an edit only the layers that it changed are fitted. */
static int fit_copies(const struct qs_study *study, const struct qs_plan *plan, const bool *chosen,
                      struct qs_error *err)
{
    const struct qs_quantized *q = study->quantized;
    struct qs_scan_cache *cache = study->cache;
    g_autofree struct qs_plan *both = plan_for_copies(q, plan, chosen);
    g_autofree struct qs_source *few =
        qs_source_spread(study->calibration, isolated_sample_count(q, chosen));
    g_autoptr(qs_fitter) fitter = qs_fitter_new(few, nullptr);
    uint64_t key = few->count;

    for (size_t i = 0; i < q->layer_count; i++)
        key = qs_random_stream(key, q->layers[i].digest);
    if (!cache->isolated || cache->key != key) {
        qs_quantized_free(cache->isolated);
        *cache = (struct qs_scan_cache){with_copies(q, err), key};
    }
    if (!cache->isolated || qs_quantized_set_plan(cache->isolated, both, err) < 0)
        return -1;
    return qs_trial_fit(fitter, cache->isolated, study->job, err);
}

const struct qs_fit **qs_isolated_fits(const struct qs_study *study, const struct qs_plan *plan,
                                       struct qs_error *err)
{
    const struct qs_quantized *q = study->quantized;
    g_autofree bool *chosen = g_new0(bool, q->layer_count + 1);
    g_autofree const struct qs_fit **fits = g_new0(const struct qs_fit *, q->layer_count + 1);
    bool any = false;

    for (size_t i = 0; i < q->layer_count; i++) {
        if (plan == q->plan && q->layers[i].fresh && !qs_layer_needs_hessian(q, i))
            fits[i] = q->layers[i].fit;
        else
            chosen[i] = q->layers[i].weight && plan->layers[i].value[QS_SKIP] == 0;
        any = any || chosen[i];
    }
    if (any && fit_copies(study, plan, chosen, err) < 0)
        return nullptr;
    for (size_t i = 0, copies = 0; i < q->layer_count; copies += q->layers[i++].weight != nullptr)
        if (chosen[i])
            fits[i] = study->cache->isolated->layers[i + copies].fit;
    return g_steal_pointer(&fits);
}

struct qs_metrics *qs_baseline(const struct qs_study *study, struct qs_error *err)
{
    const struct qs_quantized *q = study->quantized;
    g_autofree struct qs_plan *plan = qs_plan_copy(q->plan);
    g_autofree struct qs_source *few =
        qs_source_spread(study->calibration, qs_affordable(q, 16, BASELINE_SAMPLES));
    g_autofree struct qs_source *source = qs_study_samples(study, 16, BASELINE_SAMPLES);

    for (size_t i = 0; i < plan->layer_count; i++)
        plan->layers[i].value[QS_ROUNDING] = QS_NEAREST;
    g_autoptr(qs_quantized) trial = qs_trial_new(study, plan, few, err);
    return trial ? qs_measure(trial, source, study->job, err) : nullptr;
}
