#include "experiment/report/describe.h"
#include "exec/outputs.h"

#include <math.h>
#include <xxhash.h>

#include "config.h"
#include "experiment/state.h"
#include "quantscope/export.h"

constexpr int PLOT_BINS = 96;

static int most_common(const size_t counts[QS_FLOAT_BITS + 1])
{
    int best = QS_FLOAT_BITS;

    for (int bits = 0; bits < QS_FLOAT_BITS; bits++)
        if (counts[bits] && counts[bits] >= counts[best])
            best = bits;
    return best;
}

static size_t float_bytes(const struct qs_layer *layer)
{
    return layer->params * sizeof(float);
}

struct qs_totals qs_totals_of(const struct qs_quantized *quantized)
{
    size_t weights[QS_FLOAT_BITS + 1] = {};
    size_t activations[QS_FLOAT_BITS + 1] = {};
    struct qs_totals totals = {};

    for (size_t i = 0; i < quantized->layer_count; i++) {
        weights[qs_layer_weight_bits(quantized, i)] += quantized->layers[i].weight != nullptr;
        activations[qs_layer_activation_bits(quantized, i)]++;
        totals.bytes += qs_layer_bytes(quantized, i);
        totals.float_bytes += float_bytes(&quantized->layers[i]);
    }
    totals.weight_bits = most_common(weights);
    totals.activation_bits = most_common(activations);
    return totals;
}

bool qs_fit_has_codes(const struct qs_fit *fit)
{
    return fit && fit->bits != QS_FLOAT_BITS;
}

float qs_quantizer_threshold(const struct qs_quantizer *quantizer)
{
    if (!quantizer->enabled || quantizer->grid.scale <= 0)
        return 0;
    struct qs_range range = qs_grid_range(&quantizer->grid);
    /* A symmetric grid has one code more below zero than its threshold asks for. */
    return quantizer->scheme.symmetric ? range.high : qs_range_threshold(range);
}

static json_t *describe_bits(int bits)
{
    return bits == QS_FLOAT_BITS ? json_string("float") : json_integer(bits);
}

json_t *qs_describe_accuracy(const struct qs_accuracy *accuracy)
{
    if (!accuracy->known)
        return json_object();
    return json_pack("{so so so so}", "cosine_error", qs_json_number(accuracy->cosine_error),
                     "sqnr_db", qs_json_number(accuracy->sqnr_db), "worst_channel_db",
                     qs_json_number(accuracy->worst_channel_db), "worst_channel",
                     qs_json_size(accuracy->worst_channel));
}

json_t *qs_describe_statistics(const struct qs_statistics *statistics)
{
    double sum = 0;
    double square_sum = 0;

    if (!statistics || statistics->count == 0)
        return json_object();
    for (size_t i = 0; i < statistics->channel_count; i++) {
        sum += statistics->channels[i].sum;
        square_sum += statistics->channels[i].square_sum;
    }
    double mean = sum / (double)statistics->count;
    return json_pack(
        "{so so so so so}", "min", qs_json_number(statistics->min), "max",
        qs_json_number(statistics->max), "absmax",
        qs_json_number(fmaxf(-statistics->min, statistics->max)), "mean", qs_json_number(mean),
        "std", qs_json_number(sqrt(fmax(square_sum / (double)statistics->count - mean * mean, 0))));
}

json_t *qs_describe_structure(const struct qs_quantized *quantized, size_t index)
{
    const struct qs_layer *layer = &quantized->layers[index];

    return json_pack("{so ss ss so so so so so}", "index", qs_json_size(index + 1), "name",
                     layer->name, "op", layer->op, "params", qs_json_size(layer->params), "macs",
                     qs_json_size(layer->macs), "shape",
                     layer->weight ? qs_json_from_shape(&layer->weight->shape) : json_array(),
                     "input_shape", qs_json_from_shape(&layer->input_shape), "output_shape",
                     qs_json_from_shape(&layer->output_shape));
}

static json_t *describe_histogram(const struct qs_statistics *statistics)
{
    json_t *counts = json_array();
    double bins[PLOT_BINS];

    qs_histogram_resample(&statistics->values, statistics->min, statistics->max, bins, PLOT_BINS);
    for (size_t i = 0; i < PLOT_BINS; i++)
        json_array_append_new(counts, qs_json_number(bins[i]));
    return counts;
}

static json_t *describe_grid(const struct qs_quantizer *quantizer)
{
    const struct qs_grid *grid = &quantizer->grid;
    struct qs_range range = qs_grid_range(grid);
    json_t *object = json_pack(
        "{so si so si si si so so}", "threshold", qs_json_number(qs_quantizer_threshold(quantizer)),
        "bits", quantizer->scheme.bits, "step", qs_json_number(grid->scale), "zero_point",
        grid->zero_point, "lowest", grid->lowest, "highest", grid->highest, "low",
        qs_json_number(range.low), "high", qs_json_number(range.high));

    if (quantizer->statistics) {
        struct qs_estimate estimate = qs_grid_estimate(grid, quantizer->statistics);

        json_object_set_new(object, "clipped", qs_json_number(estimate.clipped_share));
        json_object_set_new(object, "levels_used", qs_json_size(estimate.levels_used));
    }
    return object;
}

/* For a value without a quantizer, the threshold that the layer's calibrator would give it. */
static json_t *unused_threshold(const struct qs_quantized *quantized, size_t layer,
                                const struct qs_statistics *statistics)
{
    const struct qs_quantizer *input = &quantized->quantizers[quantized->layers[layer].input];
    double calibrator = quantized->plan->layers[layer].value[QS_CALIBRATOR];

    if (!quantized->calibrated || !statistics || !input->enabled || calibrator < 0)
        return json_null();
    return qs_json_number(
        qs_range_threshold(qs_calibrators[(size_t)calibrator].range(statistics, &input->scheme)));
}

static json_t *describe_quantizer(const struct qs_quantized *quantized, size_t layer, int value,
                                  bool detailed)
{
    const struct qs_quantizer *quantizer = &quantized->quantizers[value];
    const struct qs_statistics *statistics = quantizer->statistics;
    json_t *object = json_pack("{ss sb}", "tensor", quantized->graph->values[value].name,
                               "quantized", quantizer->enabled);

    if (qs_quantizer_threshold(quantizer) > 0)
        json_object_update_new(object, describe_grid(quantizer));
    else
        json_object_set_new(object, "threshold", unused_threshold(quantized, layer, statistics));
    json_object_update_new(object, qs_describe_statistics(statistics));
    if (detailed && statistics && statistics->max > statistics->min)
        json_object_set_new(object, "histogram", describe_histogram(statistics));
    return object;
}

const char *qs_strongest_origin(const struct qs_settings *settings)
{
    enum qs_origin origin = QS_FROM_DEFAULT;

    for (int setting = 0; setting < QS_SETTING_COUNT; setting++)
        origin = MAX(origin, settings->origin[setting]);
    return qs_origin_names[origin];
}

static void add_settings(json_t *object, const struct qs_settings *settings)
{
    json_t *values = json_object();
    json_t *origins = json_object();

    for (int i = 0; i < QS_SETTING_COUNT; i++) {
        json_object_set_new(values, qs_setting_table[i].name, qs_settings_get(settings, i));
        json_object_set_new(origins, qs_setting_table[i].name,
                            json_string(qs_origin_names[settings->origin[i]]));
    }
    json_object_update_new(object, json_pack("{ss so so}", "set_by", qs_strongest_origin(settings),
                                             "settings", values, "origins", origins));
}

static json_t *describe_trace(const struct qs_fit *fit)
{
    json_t *points = json_array();

    for (size_t i = 0; i < fit->trace_count; i++) {
        const struct qs_trace_point *point = &fit->trace[i];

        json_array_append_new(points, json_pack("{si so so so so}", "iteration", point->iteration,
                                                "beta", qs_json_number(point->beta), "cosine_error",
                                                qs_json_number(point->cosine_error), "undecided",
                                                qs_json_number(point->undecided), "flipped",
                                                qs_json_number(point->flipped)));
    }
    return points;
}

/* Of the codes as a snapshot stores them. */
static guint64 hash_codes(const struct qs_fit *fit)
{
    g_autofree int16_t *codes = qs_fit_codes(fit, nullptr, &(struct qs_error){});

    return codes ? XXH3_64bits(codes, fit->weight_count * sizeof *codes) : 0;
}

static void add_fit(json_t *object, const struct qs_fit *fit, bool detailed)
{
    json_object_update_new(object, qs_describe_accuracy(&fit->accuracy));
    json_object_set_new(object, "fell_back", json_boolean(fit->fell_back));
    json_object_set_new(object, "trained", json_boolean(fit->trained));
    if (fit->nearest.known)
        json_object_set_new(object, "nearest", qs_describe_accuracy(&fit->nearest));
    if (qs_fit_has_codes(fit))
        json_object_set_new(object, "codes_hash",
                            json_sprintf("%016" G_GINT64_MODIFIER "x", hash_codes(fit)));
    if (detailed)
        json_object_set_new(object, "trace", describe_trace(fit));
}

static json_t *describe_layer(const struct qs_experiment *experiment, size_t index,
                              const struct qs_export_report *verdicts, bool detailed)
{
    const struct qs_quantized *quantized = experiment->quantized;
    const struct qs_layer *layer = &quantized->layers[index];
    json_t *object = qs_describe_structure(quantized, index);
    json_t *input = describe_quantizer(quantized, index, layer->input, detailed);
    json_t *output = describe_quantizer(quantized, index, layer->result, detailed);

    json_object_update_new(
        object,
        json_pack("{so so so so sb sO sO}", "weight_bits",
                  layer->weight ? describe_bits(qs_layer_weight_bits(quantized, index))
                                : json_null(),
                  "activation_bits", describe_bits(qs_layer_activation_bits(quantized, index)),
                  "bytes", qs_json_size(qs_layer_bytes(quantized, index)), "float_bytes",
                  qs_json_size(float_bytes(layer)), "fitted", layer->fresh, "input_threshold",
                  json_object_get(input, "threshold"), "output_threshold",
                  json_object_get(output, "threshold")));
    if (layer->fresh && layer->fit)
        add_fit(object, layer->fit, detailed);
    if (qs_experiment_measured(experiment) && index < experiment->results.metrics->layer_count) {
        const struct qs_accuracy *measured = &experiment->results.metrics->layers[index];

        json_object_set_new(object, "accumulated", qs_describe_accuracy(measured));
        /* A fit that needed no samples has no figures of its own. */
        if (!layer->fit || !layer->fit->accuracy.known)
            json_object_update_new(object, qs_describe_accuracy(measured));
    }
    if (verdicts)
        json_object_update_new(object,
                               json_pack("{sb ss?}", "integer", verdicts->layers[index].integer,
                                         "why_not_integer", verdicts->layers[index].reason));
    add_settings(object, &quantized->plan->layers[index]);
    json_object_set_new(object, "input", input);
    if (layer->operand != QS_NONE)
        json_object_set_new(object, "second_input",
                            describe_quantizer(quantized, index, layer->operand, detailed));
    json_object_set_new(object, "output", output);
    return object;
}

/* nullptr while there is nothing to export. */
static struct qs_export_report *verdicts_of(const struct qs_quantized *quantized)
{
    struct qs_error left_to_export;

    if (!qs_quantized_ready(quantized))
        return nullptr;
    return qs_export_onnx(quantized, nullptr, &(struct qs_export_options){}, &left_to_export);
}

json_t *qs_describe_layer(const struct qs_experiment *experiment, size_t index)
{
    g_autofree struct qs_export_report *verdicts = verdicts_of(experiment->quantized);

    return describe_layer(experiment, index, verdicts, true);
}

json_t *qs_describe_layers(const struct qs_experiment *experiment, bool detailed)
{
    g_autofree struct qs_export_report *verdicts = verdicts_of(experiment->quantized);
    json_t *layers = json_array();

    for (size_t i = 0; i < experiment->quantized->layer_count; i++)
        json_array_append_new(layers, describe_layer(experiment, i, verdicts, detailed));
    return layers;
}

json_t *qs_describe_metrics(const struct qs_experiment *experiment)
{
    const struct qs_metrics *metrics = experiment->results.metrics;
    const struct qs_graph *model = experiment->quantized->model;

    if (!qs_experiment_measured(experiment))
        return json_null();
    json_t *outputs = json_array();
    const struct qs_graph *graph = experiment->quantized->graph;
    g_autofree struct qs_output_kind *kinds = qs_output_kinds(graph);
    for (size_t i = 0; i < MIN(metrics->output_count, model->output_count); i++) {
        json_t *output = json_pack("{ss}", "name", model->values[model->outputs[i].value].name);

        json_object_update_new(output, qs_describe_accuracy(&metrics->outputs[i]));
        if (!isnan(metrics->equal[i]))
            json_object_set_new(output, "equal", json_real(metrics->equal[i]));
        json_t *parts = json_array();
        for (size_t j = 0; j < kinds[i].part_count; j++) {
            json_t *part = qs_describe_accuracy(&metrics->rows[kinds[i].row + 1 + j]);

            json_object_set_new(part, "name", json_string(graph->values[kinds[i].parts[j]].name));
            if (metrics->rows[kinds[i].row + 1 + j].known)
                json_array_append(parts, part);
            json_decref(part);
        }
        json_object_set_new(output, "parts", parts);
        json_array_append_new(outputs, output);
    }
    json_t *object = qs_describe_accuracy(&metrics->output);
    json_object_update_new(object,
                           json_pack("{so so so}", "samples", qs_json_size(metrics->samples),
                                     "margin_db", qs_json_number(metrics->margin_db), "worst_db",
                                     qs_json_number(metrics->worst_db)));
    for (size_t i = 0; qs_metric_table[i]; i++) {
        g_autofree char *float_name = g_strconcat("float_", qs_metric_table[i]->name, nullptr);

        json_object_set_new(object, qs_metric_table[i]->name, qs_json_number(metrics->values[i]));
        if (qs_metric_table[i]->float_value)
            json_object_set_new(object, float_name, qs_json_number(metrics->float_values[i]));
    }
    json_object_update_new(object,
                           json_pack("{sb sO* so}", "held_out", experiment->results.held_out,
                                     "score", experiment->results.score, "outputs", outputs));
    return object;
}

json_t *qs_describe_summary(const struct qs_experiment *experiment)
{
    const struct qs_quantized *quantized = experiment->quantized;
    const json_t *policy = experiment->history.present->policy;
    struct qs_totals totals = qs_totals_of(quantized);
    json_t *options = json_object();
    g_autofree char *name = qs_experiment_name(experiment);
    json_t *metrics = qs_describe_metrics(experiment);
    size_t fitted = qs_size_at(experiment->data.record, "samples") -
                    qs_size_at(experiment->data.record, "held_out");

    json_object_update(options, experiment->history.present->options);
    json_object_update(options, experiment->data.options);
    return json_pack(
        "{ss so so sO? so ss so so so sO? sO* so so so so sb so so}", "version", PACKAGE_VERSION,
        "name", qs_json_raw(name), "model", qs_json_raw(experiment->files.opened_path), "data",
        experiment->data.record, "samples", qs_json_size(fitted), "target",
        quantized->plan->target->name, "seed", qs_json_size(quantized->plan->seed), "options",
        options, "layer_count", qs_json_size(quantized->layer_count), "policy",
        json_object_get(policy, "name"), "unmatched_rules", json_object_get(policy, "unmatched"),
        "weight_bits", describe_bits(totals.weight_bits), "activation_bits",
        describe_bits(totals.activation_bits), "bytes", qs_json_size(totals.bytes), "float_bytes",
        qs_json_size(totals.float_bytes), "ready", qs_quantized_ready(quantized), "metrics",
        metrics, "alarms", qs_describe_alarms(experiment, metrics, fitted));
}

json_t *qs_describe_report(const struct qs_experiment *experiment, bool detailed)
{
    json_t *report = qs_describe_summary(experiment);

    json_object_set_new(report, "layers", qs_describe_layers(experiment, detailed));
    json_object_update_missing_new(report, qs_analyses_current(experiment));
    return report;
}

static json_t *describe_scales(const struct qs_layer *layer)
{
    const struct qs_fit *fit = layer->fit;
    json_t *thresholds = json_array();
    json_t *scales = json_array();
    json_t *zero_points = json_array();

    for (size_t i = 0; i < fit->scale_rows * fit->blocks; i++) {
        int zero = fit->zero_points[i];
        int reach = zero == 0 ? fit->highest : MAX(fit->highest - zero, zero - fit->lowest);

        json_array_append_new(thresholds, qs_json_number((double)fit->scales[i] * reach));
        json_array_append_new(scales, qs_json_number(fit->scales[i]));
        json_array_append_new(zero_points, json_integer(zero));
    }
    return json_pack("{si si si so so so so so}", "bits", fit->bits, "lowest", fit->lowest,
                     "highest", fit->highest, "axis",
                     fit->scale_rows > 1 ? json_integer(layer->rows.axis) : json_null(),
                     "block_size", fit->blocks > 1 ? qs_json_size(fit->block_size) : json_null(),
                     "thresholds", thresholds, "steps", scales, "zero_points", zero_points);
}

json_t *qs_describe_thresholds(const struct qs_quantized *quantized)
{
    json_t *activations = json_object();
    json_t *weights = json_object();

    for (size_t i = 0; i < quantized->graph->value_count; i++)
        if (qs_quantizer_threshold(&quantized->quantizers[i]) > 0)
            json_object_set_new(activations, quantized->graph->values[i].name,
                                describe_grid(&quantized->quantizers[i]));
    for (size_t i = 0; i < quantized->layer_count; i++) {
        const struct qs_layer *layer = &quantized->layers[i];

        if (layer->fresh && qs_fit_has_codes(layer->fit))
            json_object_set_new(weights, layer->name, describe_scales(layer));
    }
    return json_pack("{so so}", "activations", activations, "weights", weights);
}
