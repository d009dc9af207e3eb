/* Jobs that go from file to file, with no experiment to work on. */
#include <math.h>

#include "experiment/state.h"
#include "quantscope/exec.h"
#include "quantscope/model.h"

struct inference {
    struct qs_output_writer *writer; /* or nullptr */
    const int64_t *labels;
    size_t scored, top1, top5;
};

/* The first of equal scores ranks highest, and NaN lowest. */
static size_t rank_of(const float *scores, size_t classes, size_t label)
{
    size_t rank = 0;

    for (size_t i = 0; i < classes; i++)
        rank += i != label &&
                (i < label ? !(scores[i] < scores[label]) : !(scores[i] <= scores[label]));
    return rank;
}

static void count_hits(struct inference *inference, const struct qs_tensor *output, size_t first,
                       size_t count)
{
    size_t classes = qs_tensor_count(output) / count;
    bool is_one_row = false;

    for (int axis = 0; axis < output->shape.rank; axis++)
        is_one_row |= output->shape.dim[axis] == classes;
    if (!inference->labels || output->dtype != QS_FLOAT || classes < 2 || !is_one_row)
        return;
    for (size_t i = 0; i < count; i++) {
        int64_t label = inference->labels[first + i];
        size_t rank = label >= 0 && (size_t)label < classes
                          ? rank_of((const float *)output->data + i * classes, classes, label)
                          : SIZE_MAX;

        inference->scored++;
        inference->top1 += rank < 1;
        inference->top5 += rank < 5;
    }
}

static int receive(void *context, size_t first, size_t count,
                   const struct qs_tensor *const *outputs, struct qs_error *err)
{
    struct inference *inference = context;

    count_hits(inference, outputs[0], first, count);
    return inference->writer ? qs_output_writer_add(inference->writer, first, count, outputs, err)
                             : 0;
}

static json_t *infer(const struct qs_graph *graph, const char *path, const char *output,
                     const json_t *options, const struct qs_host *host, struct qs_error *err)
{
    struct qs_data_options choice = qs_options_for_data(options, 0);
    struct qs_job job = qs_options_job(options, host);
    choice.unhashed = true;
    g_autoptr(qs_dataset) data = qs_data_open(path, graph, &choice, host, err);
    struct inference inference = {};

    if (!data || (output && qs_output_check(output, data->file, err) < 0))
        return nullptr;
    inference.labels = data->source.labels;
    inference.writer = output ? qs_output_writer_new(output, graph, &data->source, err) : nullptr;
    if (output && !inference.writer)
        return nullptr;
    int rc = qs_infer(graph, &data->source, receive, &inference, &job, err);
    if (rc == 0 && output)
        rc = qs_output_writer_finish(inference.writer, err);
    qs_output_writer_free(inference.writer);
    if (rc < 0)
        return nullptr;
    return json_pack(
        "{so so so}", "samples", qs_json_size(data->source.count), "top1",
        qs_json_number(inference.scored ? (double)inference.top1 / (double)inference.scored : NAN),
        "top5",
        qs_json_number(inference.scored ? (double)inference.top5 / (double)inference.scored : NAN));
}

static json_t *infer_snapshot(const char *path, const char *data, const char *output,
                              const json_t *options, const struct qs_host *host,
                              struct qs_error *err)
{
    g_autoptr(qs_experiment) experiment = qs_experiment_inspect(path, options, host, err);

    if (!experiment || (output && qs_experiment_check_output(experiment, output, false, err) < 0))
        return nullptr;
    if (!qs_quantized_ready(experiment->quantized)) {
        qs_error_set(err, "%s was saved before all its layers were fitted; quantize it first",
                     path);
        return nullptr;
    }
    g_autoptr(json_t) merged = json_copy(experiment->data.options);
    json_object_del(merged, "samples");
    json_object_update(merged, (json_t *)options);
    struct qs_simulation *simulation = qs_simulation_new(experiment->quantized, err);
    if (!simulation)
        return nullptr;
    json_t *result = infer(simulation->graph, data, output, merged, host, err);
    qs_simulation_free(simulation);
    return result;
}

static json_t *infer_file(const char *model, const char *data, const char *output,
                          const json_t *options, const struct qs_host *host, struct qs_error *err)
{
    enum qs_file_kind kind;

    if (qs_file_identify(model, &kind, err) < 0 ||
        (output && qs_output_check(output, model, err) < 0))
        return nullptr;
    if (kind == QS_FILE_SNAPSHOT)
        return infer_snapshot(model, data, output, options, host, err);
    g_autoptr(qs_graph) graph = qs_model_read(model, err);
    return graph ? infer(graph, data, output, options, host, err) : nullptr;
}

json_t *qs_infer_file(const char *model, const char *data, const char *output,
                      const json_t *options, const struct qs_host *host, struct qs_error *err)
{
    qs_section_begin();
    return qs_section_result(
        infer_file(model, data, qs_writes_files() ? output : nullptr, options, host, err), err);
}

static json_t *import_file(const char *source, const char *output, const json_t *options,
                           const struct qs_host *host, struct qs_error *err)
{
    struct qs_data_options choice = qs_options_for_data(options, 0);
    struct qs_job job = qs_options_job(options, host);
    g_autoptr(json_t) data_options = qs_options_in(options, QS_SCOPE_DATA);
    g_autofree char *file = qs_data_file(source);
    g_autoptr(qs_graph) graph = nullptr;
    enum qs_file_kind kind;
    int rc;

    if (qs_file_identify(source, &kind, err) < 0 || qs_output_check(output, file, err) < 0)
        return nullptr;
    if (kind == QS_FILE_ARRAYS || kind == QS_FILE_IMAGES) {
        g_auto(GStrv) notes = nullptr;

        rc = qs_dataset_import(source, &choice, output, &job, &notes, err);
        for (char **note = notes; note && *note; note++)
            qs_host_say(host, QS_NOTE, "%s", *note);
    } else if (json_object_size(data_options)) {
        rc = qs_error_set(err, "%s is a model: the options of samples do not apply to it", source);
    } else {
        graph = qs_model_read(source, err);
        rc = graph ? qs_model_write(graph, output, err) : -1;
    }
    return rc < 0 ? nullptr : qs_file_describe(output, err);
}

json_t *qs_import_file(const char *source, const char *output, const json_t *options,
                       const struct qs_host *host, struct qs_error *err)
{
    qs_section_begin();
    return qs_section_result(
        qs_writes_files() ? import_file(source, output, options, host, err) : json_null(), err);
}
