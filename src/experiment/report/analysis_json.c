#include "experiment/report/analysis_json.h"

#include <math.h>

#include "experiment/values.h"

static void put(json_t *object, const char *key, double number)
{
    json_object_set_new(object, key, qs_json_number(number));
}

static void put_size(json_t *object, const char *key, size_t size)
{
    json_object_set_new(object, key, qs_json_size(size));
}

static json_t *range_json(double min, double max, struct qs_spread spread)
{
    json_t *object = json_object();

    put(object, "min", min);
    put(object, "max", max);
    put(object, "mean", spread.mean);
    put(object, "std", spread.std);
    return object;
}

static json_t *samples_json(const struct qs_statistics *statistics)
{
    if (!statistics)
        return json_null();
    json_t *object =
        range_json(statistics->min, statistics->max, qs_spread_of(statistics, QS_NONE));
    json_t *channels = json_array();
    for (size_t c = 0; c < statistics->channel_count; c++)
        json_array_append_new(channels,
                              range_json(statistics->channels[c].min, statistics->channels[c].max,
                                         qs_spread_of(statistics, (int)c)));
    put_size(object, "samples", statistics->samples);
    put_size(object, "non_finite", statistics->non_finite);
    json_object_set_new(object, "channels", channels);
    return object;
}

json_t *qs_inputs_json(const struct qs_quantized *quantized, const struct qs_input_check *check)
{
    const struct qs_graph *model = quantized->model;
    bool wrong = check->state == QS_INPUT_WRONG;
    json_t *inputs = json_array();

    bool has_signal = false;

    for (size_t i = 0; i < check->input_count; i++)
        has_signal = has_signal || qs_input_is_signal(model, i);
    for (size_t i = 0; i < check->input_count; i++)
        json_array_append_new(inputs, json_pack("{ss so so}", "name",
                                                model->values[model->inputs[i].value].name,
                                                "calibration", samples_json(check->calibration[i]),
                                                "evaluation", samples_json(check->evaluation[i])));
    return json_pack("{so ss sb sb sb}", "inputs", inputs, "verdict",
                     check->drift && !wrong ? check->drift : check->verdict, "ok",
                     !wrong && !check->drift, "checked", check->state != QS_INPUT_UNCHECKED,
                     "doubtful", has_signal && check->state == QS_INPUT_UNCHECKED);
}

static json_t *class_json(int64_t class)
{
    return class < 0 ? json_null() : json_integer(class);
}

json_t *qs_breakdown_json(const struct qs_breakdown *breakdown, bool held_out)
{
    static const char *const names[] = {"float", [QS_PART_WEIGHTS] = "weights",
                                        [QS_PART_ACTIVATIONS] = "activations",
                                        [QS_PART_BOTH] = "both"};
    json_t *modes = json_array();
    json_t *worst = json_array();

    for (size_t parts = 0; parts < G_N_ELEMENTS(names); parts++) {
        const struct qs_mode *mode = &breakdown->modes[parts];
        json_t *object = json_pack("{ss}", "name", names[parts]);

        put(object, "sqnr_db", parts ? mode->sqnr_db : NAN);
        put(object, "agreement", mode->agreement);
        put(object, "top1", mode->top1);
        put(object, "top1_margin", mode->top1_margin);
        put(object, "top5", mode->top5);
        put(object, "top5_margin", mode->top5_margin);
        json_array_append_new(modes, object);
    }
    for (size_t i = 0; i < breakdown->worst_count; i++) {
        const struct qs_worst_sample *sample = &breakdown->worst[i];

        json_array_append_new(
            worst, json_pack("{so so so so so}", "sample", qs_json_size(sample->sample), "sqnr_db",
                             qs_json_number(sample->sqnr_db), "label", class_json(sample->label),
                             "float_class", class_json(sample->float_class), "class",
                             class_json(sample->quantized_class)));
    }
    return json_pack("{so sb so so}", "samples", qs_json_size(breakdown->source->count), "held_out",
                     held_out, "modes", modes, "worst", worst);
}

json_t *qs_baseline_json(const struct qs_metrics *metrics)
{
    json_t *result = json_object();
    json_t *layers = json_array();

    for (size_t i = 0; i < metrics->layer_count; i++) {
        json_t *layer = json_object();

        put(layer, "cosine_error", metrics->layers[i].cosine_error);
        put(layer, "sqnr_db", metrics->layers[i].sqnr_db);
        put(layer, "worst_channel_db", metrics->layers[i].worst_channel_db);
        json_array_append_new(layers, layer);
    }
    put_size(result, "samples", metrics->samples);
    put(result, "sqnr_db", metrics->output.sqnr_db);
    put(result, "agreement", metrics->values[QS_AGREEMENT]);
    put(result, "top1", metrics->values[QS_TOP1]);
    put(result, "float_top1", metrics->float_values[QS_TOP1]);
    json_object_set_new(result, "layers", layers);
    return result;
}

static json_t *layer_json(const struct qs_quantized *quantized, size_t index,
                          const struct qs_layer_sensitivity *layer)
{
    json_t *object = json_pack("{so ss}", "index", qs_json_size(index + 1), "name",
                               quantized->layers[index].name);
    json_t *channels = json_array();

    for (size_t c = 0; c < layer->channel_count; c++)
        json_array_append_new(channels, qs_json_number(round(100 * layer->channel_db[c]) / 100));
    put_size(object, "rank", layer->rank + 1);
    put(object, "alone_db", layer->alone_db);
    put(object, "accumulated_db", layer->accumulated_db);
    put(object, "only_db", layer->only_db);
    put(object, "except_db", layer->except_db);
    json_object_set_new(object, "estimated", json_boolean(layer->estimated));
    put_size(object, "bytes", qs_layer_bytes(quantized, index));
    put_size(object, "macs", quantized->layers[index].macs);
    json_object_set_new(object, "input",
                        qs_explain_quantizer(quantized, quantized->layers[index].input));
    json_object_set_new(object, "channel_db", channels);
    return object;
}

json_t *qs_sensitivity_json(const struct qs_quantized *quantized,
                            const struct qs_sensitivity *sensitivity)
{
    json_t *layers = json_array();

    for (size_t i = 0; i < sensitivity->layer_count; i++)
        json_array_append_new(layers, layer_json(quantized, i, &sensitivity->layers[i]));
    return json_pack("{so so so}", "samples", qs_json_size(sensitivity->samples), "sqnr_db",
                     qs_json_number(sensitivity->sqnr_db), "layers", layers);
}

json_t *qs_findings_json(const GPtrArray *findings)
{
    json_t *list = json_array();

    for (guint i = 0; i < findings->len; i++) {
        const struct qs_finding *finding = findings->pdata[i];

        json_array_append_new(
            list,
            json_pack("{ss sb so ss ss? sO sO sO}", "kind", finding->kind, "alarm", finding->alarm,
                      "layer",
                      finding->layer == QS_NONE ? json_null() : json_integer(finding->layer + 1),
                      "text", finding->text, "fix", finding->fix, "changes", finding->changes,
                      "data", finding->data, "details", finding->details));
    }
    return list;
}

static json_t *tradeoffs_json(const GArray *points)
{
    json_t *list = json_array();

    for (guint i = 0; i < points->len; i++) {
        const struct qs_tradeoff *point = &g_array_index(points, struct qs_tradeoff, i);
        json_t *object = json_pack("{sb}", "measured", point->measured);

        if (point->bits)
            put_size(object, "bits", (size_t)point->bits);
        put_size(object, "bytes", point->bytes);
        put(object, "sqnr_db", point->sqnr_db);
        json_array_append_new(list, object);
    }
    return list;
}

static char *describe_search(const struct qs_search *search, const struct qs_goal *goal)
{
    GString *text = g_string_new(search->met ? "The search met its goal of " : "No plan has ");

    if (!isnan(goal->min_sqnr_db))
        g_string_append_printf(text, "%g dB%s", goal->min_sqnr_db, goal->max_bytes ? " in " : "");
    if (goal->max_bytes)
        g_string_append_printf(text, "at most %zu bytes", goal->max_bytes);
    g_string_append_printf(text, "%s %.2f dB in %zu bytes, on %zu samples that the fit did not use",
                           search->met ? ":" : "; the nearest has", search->result.sqnr_db,
                           search->result.bytes, search->samples);
    return g_string_free(text, false);
}

json_t *qs_search_json(const struct qs_search *search, const struct qs_goal *goal)
{
    g_autofree char *text = describe_search(search, goal);
    json_t *result = json_pack("{sb ss sO so so}", "met", search->met, "text", text, "changes",
                               search->changes, "front", tradeoffs_json(search->front), "uniform",
                               tradeoffs_json(search->uniform));

    put_size(result, "bytes", search->result.bytes);
    put(result, "sqnr_db", search->result.sqnr_db);
    put_size(result, "samples", search->samples);
    put_size(result, "fits", search->fits);
    return result;
}
