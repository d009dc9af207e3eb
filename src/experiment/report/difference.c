/* Two pieces of work side by side. Layers are paired by name. */
#include <string.h>

#include "experiment/report/describe.h"
#include "experiment/state.h"

static json_t *pair(const json_t *a, const json_t *b, const char *key)
{
    return json_pack("[O? O?]", json_object_get(a, key), json_object_get(b, key));
}

static json_t *setting_changes(const json_t *a, const json_t *b)
{
    json_t *changes = json_object();

    qs_each_member (a, name, value)
        if (!json_equal(value, json_object_get(b, name)))
            json_object_set_new(changes, name, pair(a, b, name));
    return changes;
}

static const struct qs_fit *present_fit(const struct qs_experiment *experiment, const json_t *layer)
{
    const struct qs_layer *own = &experiment->quantized->layers[qs_size_at(layer, "index") - 1];

    return own->fresh ? own->fit : nullptr;
}

static double share_of_codes_changed(const struct qs_fit *a, const struct qs_fit *b)
{
    bool a_has_codes = qs_fit_has_codes(a);
    bool b_has_codes = qs_fit_has_codes(b);
    size_t changed = 0;

    if (!a_has_codes || !b_has_codes)
        return a_has_codes != b_has_codes;
    if (a->weight_count != b->weight_count)
        return 1;
    for (size_t i = 0; i < a->weight_count; i++)
        changed += qs_fit_code(a, i) != qs_fit_code(b, i);
    return (double)changed / (double)MAX(a->weight_count, 1);
}

static bool same_bytes(const void *a, const void *b, size_t size)
{
    return a && b ? memcmp(a, b, size) == 0 : a == b;
}

static bool same_scales_and_bias(const struct qs_fit *a, const struct qs_fit *b)
{
    if (!a || !b)
        return a == b;
    size_t scales = a->scale_rows * a->blocks;
    return a->row_count == b->row_count && scales == b->scale_rows * b->blocks &&
           same_bytes(a->scales, b->scales, scales * sizeof *a->scales) &&
           same_bytes(a->zero_points, b->zero_points, scales * sizeof *a->zero_points) &&
           same_bytes(a->bias, b->bias, a->row_count * sizeof *a->bias);
}

static bool same_grids(const struct qs_quantized *a, const struct qs_quantized *b)
{
    if (a->graph->value_count != b->graph->value_count)
        return false;
    for (size_t i = 0; i < a->graph->value_count; i++) {
        const struct qs_quantizer *first = &a->quantizers[i];
        const struct qs_quantizer *second = &b->quantizers[i];

        if (first->enabled != second->enabled ||
            (first->enabled && !same_bytes(&first->grid, &second->grid, sizeof first->grid)))
            return false;
    }
    return true;
}

static json_t *compare_layer(const struct qs_experiment *a, const json_t *first,
                             const struct qs_experiment *b, const json_t *second)
{
    const struct qs_fit *first_fit = present_fit(a, first);
    const struct qs_fit *second_fit = present_fit(b, second);
    double changed = share_of_codes_changed(first_fit, second_fit);
    json_t *changes =
        setting_changes(json_object_get(first, "settings"), json_object_get(second, "settings"));
    g_autoptr(json_t) thresholds = pair(first, second, "input_threshold");
    bool identical = changed == 0 && json_object_size(changes) == 0 &&
                     same_scales_and_bias(first_fit, second_fit) &&
                     json_equal(json_array_get(thresholds, 0), json_array_get(thresholds, 1));

    return json_pack("{sO sO sb so sf so so sO}", "index", json_object_get(first, "index"), "name",
                     json_object_get(first, "name"), "identical", identical, "changes", changes,
                     "codes_changed", changed, "sqnr_db", pair(first, second, "sqnr_db"), "bytes",
                     pair(first, second, "bytes"), "threshold", thresholds);
}

static json_t *layers_by_name(const json_t *report)
{
    json_t *by_name = json_object();

    qs_each_item (json_object_get(report, "layers"), index, layer)
        json_object_set(by_name, qs_text_at(layer, "name"), layer);
    return by_name;
}

static json_t *names_missing_from(const json_t *layers, const json_t *others)
{
    json_t *names = json_array();

    qs_each_member (layers, name, unused)
        if (!json_object_get(others, name))
            json_array_append_new(names, json_string(name));
    return names;
}

json_t *qs_describe_difference(const struct qs_experiment *a, const struct qs_experiment *b)
{
    g_autoptr(json_t) first = qs_describe_report(a, false);
    g_autoptr(json_t) second = qs_describe_report(b, false);
    g_autoptr(json_t) first_layers = layers_by_name(first);
    g_autoptr(json_t) second_layers = layers_by_name(second);
    const json_t *first_metrics = json_object_get(first, "metrics");
    const json_t *second_metrics = json_object_get(second, "metrics");
    json_t *layers = json_array();
    bool identical = json_object_size(first_layers) == json_object_size(second_layers) &&
                     a->quantized->plan->target == b->quantized->plan->target &&
                     same_grids(a->quantized, b->quantized);

    qs_each_member (first_layers, name, layer) {
        const json_t *other = json_object_get(second_layers, name);
        json_t *row = other ? compare_layer(a, layer, b, other) : nullptr;

        identical &= qs_flag_at(row, "identical");
        json_array_append_new(layers, row);
    }
    return json_pack("{sb so so so so so so so so so}", "identical", identical, "target",
                     pair(first, second, "target"), "samples", pair(first, second, "samples"),
                     "sqnr_db", pair(first_metrics, second_metrics, "sqnr_db"), "agreement",
                     pair(first_metrics, second_metrics, "agreement"), "top1",
                     pair(first_metrics, second_metrics, "top1"), "bytes",
                     pair(first, second, "bytes"), "layers", layers, "only_in_first",
                     names_missing_from(first_layers, second_layers), "only_in_second",
                     names_missing_from(second_layers, first_layers));
}
