/* Commands that only look. */
#include "experiment/commands/handlers.h"
#include "experiment/report/describe.h"

static json_t *summary(struct qs_experiment *experiment, const json_t *, struct qs_error *)
{
    return qs_describe_summary(experiment);
}

static json_t *layers(struct qs_experiment *experiment, const json_t *, struct qs_error *)
{
    return qs_describe_layers(experiment, false);
}

static json_t *layer(struct qs_experiment *experiment, const json_t *arguments, struct qs_error *)
{
    return qs_describe_layer(experiment, qs_layer_argument(json_object_get(arguments, "layer")));
}

static json_t *codes(struct qs_experiment *experiment, const json_t *arguments,
                     struct qs_error *err)
{
    size_t index = qs_layer_argument(json_object_get(arguments, "layer"));

    if (qs_experiment_fit(experiment, err) < 0)
        return nullptr;
    const struct qs_fit *fit = experiment->quantized->layers[index].fit;
    if (!qs_fit_has_codes(fit))
        return json_null();
    json_t *list = json_array();
    for (size_t i = 0; i < fit->weight_count; i++)
        json_array_append_new(list, json_integer(qs_fit_code(fit, i)));
    return list;
}

static json_t *history(struct qs_experiment *experiment, const json_t *, struct qs_error *)
{
    return qs_history_entries(experiment);
}

static json_t *compare(struct qs_experiment *experiment, const json_t *arguments,
                       struct qs_error *err)
{
    g_autoptr(qs_experiment) other =
        qs_experiment_inspect(qs_text_at(arguments, "path"), nullptr, &experiment->host, err);

    return other ? qs_describe_difference(other, experiment) : nullptr;
}

const struct qs_command qs_query_commands[] = {
    {"summary", 0, {{}}, "Model, data, options, size and the last metrics", 0, summary},
    {"layers", 0, {{}}, "The layer table", 0, layers},
    {"layer",
     0,
     {{"layer", QS_ARG_LAYER, false}},
     "One layer, with histograms and its fit's curve",
     0,
     layer},
    {"codes",
     0,
     {{"layer", QS_ARG_LAYER, false}},
     "A layer's integer weights, as a flat list",
     0,
     codes},
    {"history", 0, {{}}, "The steps that led to the present plan", 0, history},
    {"compare",
     'C',
     {{"path", QS_ARG_INPUT, false}},
     "Compare a snapshot with the present work, layer by layer",
     QS_COMMAND_ANALYSES,
     compare},
    {},
};
