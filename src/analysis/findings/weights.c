/* What the weights and their codes show: dead channels, and integers that may overflow. Each kind
 * makes one note, at the layer that has most of it, which lists all the layers that have any. */
#include <math.h>

#include "analysis/findings/inquiry.h"

constexpr double NO_FILTER = 1e-12;     /* of the layer's largest weight */
constexpr double CROWDED_BIAS = 0x1p27; /* scales; the fit keeps a bias below twice this */
constexpr int32_t ACCUMULATOR = INT32_MAX;

/* Of one kind of trouble, over the layers. */
struct census {
    json_t *layers; /* of {"layer", "count"} */
    size_t total, most;
    int worst;
};

enum trouble {
    DEAD,
    BIAS,
    OVERFLOW,
    PAIRS,
    TROUBLES,
};

static json_t *record(struct census *census, size_t layer, size_t count)
{
    if (!count)
        return nullptr;
    json_t *entry =
        json_pack("{sI sI}", "layer", (json_int_t)layer + 1, "count", (json_int_t)count);
    json_array_append_new(census->layers, entry);
    census->total += count;
    if (count > census->most) {
        census->most = count;
        census->worst = (int)layer;
    }
    return entry;
}

double *qs_row_peaks(const struct qs_layer *layer)
{
    const struct qs_rows *rows = &layer->rows;
    double *peaks = g_new0(double, qs_rows_count(rows) + 1);

    for (size_t row = 0; row < qs_rows_count(rows); row++) {
        const float *weights = (const float *)layer->weight->data +
                               row / rows->outputs * rows->group_stride +
                               row % rows->outputs * rows->output_stride;

        for (size_t c = 0; c < rows->channels; c++)
            for (size_t tap = 0; tap < rows->taps; tap++)
                peaks[row] = MAX(peaks[row],
                                 fabsf(weights[c * rows->channel_stride + tap * rows->tap_stride]));
    }
    return peaks;
}

static void count_dead(const struct qs_quantized *q, size_t index, struct census *census)
{
    const struct qs_layer *layer = &q->layers[index];
    const struct qs_statistics *result = q->quantizers[layer->result].statistics;
    size_t rows = qs_layer_channels(layer);
    g_autofree double *peaks = qs_row_peaks(layer);
    json_t *filters = json_array();
    json_t *silent = json_array();
    double largest = 0;

    for (size_t row = 0; row < rows; row++)
        largest = MAX(largest, peaks[row]);
    for (size_t row = 0; row < rows; row++) {
        if (peaks[row] <= NO_FILTER * largest)
            json_array_append_new(filters, json_integer((json_int_t)row));
        else if (result && result->channel_count == rows && result->channels[row].min == 0 &&
                 result->channels[row].max == 0)
            json_array_append_new(silent, json_integer((json_int_t)row));
    }
    json_t *entry = record(census, index, json_array_size(filters) + json_array_size(silent));
    /* Without an entry these only release the lists. */
    json_object_set_new(entry, "zero_filters", filters);
    json_object_set_new(entry, "never_fire", silent);
}

static size_t count_pairs(const int16_t *codes, size_t width, int32_t limit)
{
    size_t count = 0;

    for (size_t k = 0; k + 1 < width; k += 2)
        count += abs(codes[k] + codes[k + 1]) > limit;
    return count;
}

/* The largest magnitude that any inputs on the grid could give the row's sum. */
static double worst_sum(const int16_t *codes, size_t width, int zero_point,
                        const struct qs_grid *input)
{
    double above = input->highest - input->zero_point;
    double below = input->zero_point - input->lowest;
    double positive = 0;
    double negative = 0;

    for (size_t k = 0; k < width; k++) {
        positive += MAX(codes[k] - zero_point, 0);
        negative += MAX(zero_point - codes[k], 0);
    }
    return MAX(positive * above + negative * below, positive * below + negative * above);
}

static int count_overflows(const struct qs_quantized *q, size_t index, struct census *censuses,
                           struct qs_error *err)
{
    const struct qs_layer *layer = &q->layers[index];
    const struct qs_fit *fit = layer->fit;
    const struct qs_grid *input = &q->quantizers[layer->input].grid;
    size_t width = qs_rows_width(&layer->rows);
    float bias_scale = qs_layer_bias_scale(q, index);
    int32_t pair_limit = qs_layer_pair_limit(q, index);
    g_autofree int16_t *codes = qs_fit_codes(fit, &layer->rows, err);
    size_t counts[TROUBLES] = {};

    if (!codes)
        return -1;
    for (size_t row = 0; row < fit->row_count; row++) {
        size_t entry = row % fit->scale_rows;
        double bias = bias_scale > 0 ? fabsf(fit->bias[row]) / bias_scale / fit->scales[entry] : 0;

        counts[BIAS] += bias > CROWDED_BIAS;
        counts[OVERFLOW] +=
            bias + worst_sum(codes + row * width, width, fit->zero_points[entry], input) >
            ACCUMULATOR;
        counts[PAIRS] += pair_limit ? count_pairs(codes + row * width, width, pair_limit) : 0;
    }
    for (int trouble = BIAS; trouble < TROUBLES; trouble++)
        record(&censuses[trouble], index, counts[trouble]);
    return 0;
}

static void offer_room(const struct qs_inquiry *inquiry, struct qs_finding *finding,
                       enum trouble trouble, const struct census *census)
{
    for (size_t i = 0; i < json_array_size(census->layers); i++) {
        const json_t *entry = json_array_get(census->layers, i);
        size_t layer = (size_t)json_integer_value(json_object_get(entry, "layer")) - 1;

        if (trouble == PAIRS)
            qs_change(inquiry, finding, layer, QS_OVERFLOW_FIX, json_true());
        else
            qs_change(inquiry, finding, layer, QS_WEIGHT_BITS,
                      json_integer(MAX(qs_layer_weight_bits(inquiry->q, layer) - 1, 2)));
    }
}

static void report(const struct qs_inquiry *inquiry, enum trouble trouble,
                   const struct census *census)
{
    static const struct {
        const char *kind, *noun, *what, *fix;
    } table[TROUBLES] = {
        [DEAD] = {"dead_channels", "dead channel",
                  "(an all-zero filter, or a ReLU that never fires)", nullptr},
        [BIAS] = {"bias_headroom", "channel",
                  "whose bias nearly fills int32, so that the weight scale was raised", nullptr},
        [OVERFLOW] = {"accumulator", "channel", "whose int32 sum could overflow on extreme inputs",
                      "give those layers' weights one bit fewer"},
        [PAIRS] = {"saturation", "pair",
                   "of weights that could saturate 16 bits on x86 CPUs without VNNI",
                   "turn overflow_fix on for those layers"},
    };
    size_t layers = json_array_size(census->layers);
    g_autofree char *elsewhere =
        g_strdup_printf("; %zu in all, in %zu layers", census->total, layers);
    struct qs_finding *finding =
        qs_note(inquiry, table[trouble].kind, census->worst, "%zu %s%s %s%s", census->most,
                table[trouble].noun, qs_plural(census->most), table[trouble].what,
                layers > 1 ? elsewhere : "");

    qs_detail(finding, "count", (double)census->total);
    json_object_set(finding->details, "layers", census->layers);
    if (table[trouble].fix) {
        qs_offer(finding, "%s", table[trouble].fix);
        offer_room(inquiry, finding, trouble, census);
    }
}

int qs_note_weights(const struct qs_inquiry *inquiry, struct qs_error *err)
{
    const struct qs_quantized *q = inquiry->q;
    struct census censuses[TROUBLES];
    int rc = 0;

    for (int trouble = 0; trouble < TROUBLES; trouble++)
        censuses[trouble] = (struct census){.layers = json_array()};
    for (size_t i = 0; rc == 0 && i < q->layer_count; i++) {
        if (q->layers[i].weight)
            count_dead(q, i, &censuses[DEAD]);
        if (qs_layer_weight_bits(q, i) <= 8 && qs_layer_activation_bits(q, i) <= 8 &&
            q->layers[i].fit->blocks == 1)
            rc = count_overflows(q, i, censuses, err);
    }
    for (enum trouble trouble = 0; trouble < TROUBLES; trouble++) {
        if (censuses[trouble].total)
            report(inquiry, trouble, &censuses[trouble]);
        json_decref(censuses[trouble].layers);
    }
    return rc;
}
