/* The user's own metric, for the float model and the quantized one. */
#include <string.h>

#include "experiment/state.h"
#include "quantscope/exec.h"

/* Float outputs are held for this many samples at a time. */
constexpr int CHUNK_SAMPLES = 128;

struct scoring {
    struct qs_scorer *scorer;
    const struct qs_source *whole;
    size_t offset; /* of the chunk */
    size_t output_count;
    struct qs_tensor **float_outputs; /* [CHUNK_SAMPLES][output_count] */
    double float_sum, quantized_sum;
};

int qs_score_use_file(struct qs_experiment *experiment, const char *path, struct qs_error *err)
{
    const struct qs_language *language = experiment->host.language;
    g_autofree char *text = qs_text_file_read(path, err);

    if (!text)
        return -1;
    if (!language)
        return qs_error_set(err, "%s: this program cannot run metrics", path);
    struct qs_scorer *scorer = language->scorer(path, text, &experiment->host, err);
    if (!scorer)
        return -1;
    qs_experiment_set_scorer(experiment, scorer);
    qs_experiment_protect(experiment, path);
    return 0;
}

static int read_chunk(const struct qs_source *source, size_t first, size_t count,
                      struct qs_tensor *const *inputs, struct qs_error *err)
{
    const struct scoring *scoring = source->context;

    return scoring->whole->read(scoring->whole, scoring->offset + first, count, inputs, err);
}

/* Replaces `to` with copies of one sample's share of each output. */
static int take_sample(const struct qs_tensor *const *outputs, size_t output_count, size_t sample,
                       size_t count, struct qs_tensor **to, struct qs_error *err)
{
    for (size_t i = 0; i < output_count; i++) {
        struct qs_shape shape = outputs[i]->shape;
        size_t bytes = qs_tensor_bytes(outputs[i]) / count;

        if (count > 1 && (shape.rank == 0 || shape.dim[0] % count != 0))
            return qs_error_set(err, "output %zu cannot be split into samples", i + 1);
        shape.dim[0] /= count;
        qs_tensor_free(to[i]);
        to[i] = qs_tensor_new(outputs[i]->dtype, &shape, err);
        if (!to[i])
            return -1;
        memcpy(to[i]->data, (const char *)outputs[i]->data + sample * bytes, bytes);
    }
    return 0;
}

static int add_score(struct scoring *scoring, size_t sample, struct qs_tensor **outputs,
                     double *sum, struct qs_error *err)
{
    const int64_t *labels = scoring->whole->labels;
    struct qs_tensor **reference = &scoring->float_outputs[sample * scoring->output_count];
    double score;

    if (scoring->scorer->score(scoring->scorer, (const struct qs_tensor *const *)outputs,
                               (const struct qs_tensor *const *)reference, scoring->output_count,
                               labels ? &labels[scoring->offset + sample] : nullptr, &score,
                               err) < 0)
        return -1;
    *sum += score;
    return 0;
}

static int score_float(void *context, size_t first, size_t count,
                       const struct qs_tensor *const *outputs, struct qs_error *err)
{
    struct scoring *scoring = context;

    for (size_t i = 0; i < count; i++) {
        struct qs_tensor **kept = &scoring->float_outputs[(first + i) * scoring->output_count];

        if (take_sample(outputs, scoring->output_count, i, count, kept, err) < 0 ||
            add_score(scoring, first + i, kept, &scoring->float_sum, err) < 0)
            return -1;
    }
    return 0;
}

static void free_tensors(struct qs_tensor **tensors, size_t count)
{
    for (size_t i = 0; i < count; i++)
        qs_tensor_free(tensors[i]);
    g_free(tensors);
}

static int score_quantized(void *context, size_t first, size_t count,
                           const struct qs_tensor *const *outputs, struct qs_error *err)
{
    struct scoring *scoring = context;
    struct qs_tensor **sample = g_new0(struct qs_tensor *, scoring->output_count);
    int rc = 0;

    for (size_t i = 0; i < count && rc == 0; i++) {
        rc = take_sample(outputs, scoring->output_count, i, count, sample, err);
        if (rc == 0)
            rc = add_score(scoring, first + i, sample, &scoring->quantized_sum, err);
    }
    free_tensors(sample, scoring->output_count);
    return rc;
}

static int score_chunks(struct scoring *scoring, const struct qs_graph *model,
                        const struct qs_graph *simulation, const struct qs_job *job,
                        struct qs_error *err)
{
    const struct qs_source *whole = scoring->whole;
    struct qs_source chunk = {.shapes = whole->shapes, .read = read_chunk, .context = scoring};
    struct qs_job quiet = *job;

    quiet.report = nullptr;
    for (; scoring->offset < whole->count; scoring->offset += CHUNK_SAMPLES) {
        struct qs_progress progress = {"scoring", (double)scoring->offset / (double)whole->count,
                                       -1, 0};

        chunk.count = MIN(CHUNK_SAMPLES, whole->count - scoring->offset);
        if (qs_job_report(job, &progress, err) < 0 ||
            qs_infer(model, &chunk, score_float, scoring, &quiet, err) < 0 ||
            qs_infer(simulation, &chunk, score_quantized, scoring, &quiet, err) < 0)
            return -1;
    }
    return 0;
}

json_t *qs_score_graph(struct qs_experiment *experiment, const struct qs_graph *quantized,
                       const struct qs_source *source, struct qs_error *err)
{
    const struct qs_graph *model = experiment->quantized->model;
    struct scoring scoring = {experiment->results.scorer, source,
                              .output_count = model->output_count};

    scoring.float_outputs = g_new0(struct qs_tensor *, CHUNK_SAMPLES * model->output_count);
    int rc = score_chunks(&scoring, model, quantized, &experiment->job, err);
    free_tensors(scoring.float_outputs, CHUNK_SAMPLES * model->output_count);
    if (rc < 0)
        return nullptr;
    return json_pack("{so so}", "float", qs_json_number(scoring.float_sum / (double)source->count),
                     "quantized", qs_json_number(scoring.quantized_sum / (double)source->count));
}

json_t *qs_score(struct qs_experiment *experiment, const struct qs_source *source,
                 struct qs_error *err)
{
    struct qs_simulation *simulation = qs_simulation_new(experiment->quantized, nullptr, err);
    json_t *score =
        simulation ? qs_score_graph(experiment, simulation->graph, source, err) : nullptr;

    qs_simulation_free(simulation);
    return score;
}
