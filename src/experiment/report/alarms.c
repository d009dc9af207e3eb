/* The alarms that cost nothing once the model is measured. */
#include <math.h>

#include "experiment/report/describe.h"
#include "experiment/state.h"

constexpr int POOR_DB = 20;
constexpr size_t FEWEST_TO_FIT = 32;
constexpr size_t FEWEST_TO_JUDGE = 8;

[[gnu::format(printf, 3, 4)]] static void raise_alarm(json_t *alarms, const char *kind,
                                                      const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *text = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    json_array_append_new(alarms, json_pack("{ss so}", "kind", kind, "text", qs_json_raw(text)));
}

static const char *worst_name(const json_t *rows, double worst_db)
{
    qs_each_item (rows, index, row) {
        qs_each_item (json_object_get(row, "parts"), number, part)
            if (qs_number_at(part, "sqnr_db") < worst_db + 1e-3)
                return qs_text_at(part, "name");
        if (qs_number_at(row, "sqnr_db") < worst_db + 1e-3)
            return qs_text_at(row, "name");
    }
    return qs_text_at(json_array_get(rows, 0), "name");
}

json_t *qs_describe_alarms(const struct qs_experiment *experiment, const json_t *described,
                           size_t fitted)
{
    const struct qs_metrics *metrics = experiment->results.metrics;
    json_t *alarms = json_array();

    if (fitted && fitted < FEWEST_TO_FIT)
        raise_alarm(
            alarms, "few_samples",
            "too few samples: calibrated on %zu, and other data may well exceed the ranges; "
            "give %zu or more",
            fitted, 2 * FEWEST_TO_FIT);
    if (!qs_experiment_measured(experiment))
        return alarms;
    if (!experiment->results.held_out)
        raise_alarm(alarms, "not_held_out",
                    "the figures come from the samples that were fitted, and flatter: give more "
                    "samples, or --eval");
    else if (metrics->samples < FEWEST_TO_JUDGE)
        raise_alarm(alarms, "few_samples", "too few samples: the figures rest on %zu held out",
                    metrics->samples);
    if (!metrics->output.known)
        raise_alarm(
            alarms, "empty_output",
            "the outputs are empty or zero on every sample, also in float: nothing was measured");
    if (metrics->worst_db < POOR_DB)
        raise_alarm(
            alarms, "poor_output",
            "'%s' has %.1f dB, and below %d dB accuracy is at risk; --analyze looks for the cause",
            worst_name(json_object_get(described, "outputs"), metrics->worst_db), metrics->worst_db,
            POOR_DB);
    if (metrics->clipped_layer < experiment->quantized->layer_count && experiment->results.held_out)
        raise_alarm(alarms, "clipped",
                    "the ranges clip the held-out data, leaving the input of '%s' %.1f dB: the "
                    "calibration data is unlike it",
                    experiment->quantized->layers[metrics->clipped_layer].name,
                    metrics->clipped_db);
    return alarms;
}
