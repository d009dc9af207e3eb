#include "experiment/worker/frame.h"

#include <string.h>

#include "experiment/report/describe.h"
#include "experiment/state.h"
#include "experiment/worker/shared.h"
#include "experiment/worker/views.h"

/* What changes only with a command. */
struct header {
    char *model_name, *snapshot_path, *policy_path;
    char **names; /* each layer's name, then its op */
    struct qs_totals totals;
    struct qs_metrics metrics;
    json_t *results;
};

struct table {
    const struct header *header; /* owns the rows' names */
    size_t count;
    struct qs_row rows[];
};

struct frame {
    struct qs_frame public; /* first, so that it is the shared block */
    const struct table *table;
};

/* Tells whether a layer's fit is the one that was seen before. */
struct fit_mark {
    const struct qs_fit *fit;
    uint64_t stamp;
};

struct qs_framer {
    const struct qs_experiment *experiment;
    uint64_t frame_serial, message_serial;
    const struct qs_message *messages[QS_MAX_MESSAGES];
    size_t message_count;

    /* Each of these is nullptr when it has to be made again. */
    const struct header *header;
    const struct table *table;
    const struct qs_quantizer_view *input, *output;
    const struct qs_weight_view *weights;

    struct fit_mark *marks;          /* of the table's rows */
    size_t trained_step, best_point; /* of the running training */
    bool calibrated;
    int selected;
};

const struct qs_frame *qs_frame_share(const struct qs_frame *frame)
{
    return qs_shared_take(frame);
}

void qs_frame_free(const struct qs_frame *frame)
{
    qs_shared_drop(frame);
}

static void clear_header(void *block)
{
    struct header *header = block;

    g_free(header->model_name);
    g_free(header->snapshot_path);
    g_free(header->policy_path);
    g_strfreev(header->names);
    json_decref(header->results);
}

/* A deep copy, since Jansson's reference counts are not for sharing between threads. */
static json_t *copy_results(const struct qs_experiment *experiment)
{
    json_t *results = json_deep_copy(experiment->results.analyses);

    qs_each_member (results, name, entry)
        json_object_set_new(entry, "stale", json_boolean(!qs_analysis_current(experiment, name)));
    return results;
}

static const struct header *header_new(const struct qs_experiment *experiment)
{
    const struct qs_quantized *quantized = experiment->quantized;
    struct header *header = qs_shared_new(sizeof *header, clear_header);

    header->model_name = qs_experiment_name(experiment);
    header->snapshot_path = g_strdup(experiment->files.snapshot_path);
    header->policy_path = g_strdup(qs_policy_path(experiment));
    header->names = g_new0(char *, 2 * quantized->layer_count + 1);
    for (size_t i = 0; i < quantized->layer_count; i++) {
        header->names[2 * i] = g_strdup(quantized->layers[i].name);
        header->names[2 * i + 1] = g_strdup(quantized->layers[i].op);
    }
    header->totals = qs_totals_of(quantized);
    if (experiment->results.metrics) {
        header->metrics = *experiment->results.metrics;
        header->metrics.outputs = header->metrics.layers = nullptr;
        header->metrics.equal = nullptr;
        header->metrics.output_count = header->metrics.layer_count = 0;
    }
    header->results = copy_results(experiment);
    return header;
}

static void clear_table(void *block)
{
    struct table *table = block;

    for (size_t i = 0; i < table->count; i++)
        qs_shared_drop(table->rows[i].trace);
    qs_shared_drop(table->header);
}

static bool fit_is_marked(const struct qs_framer *framer, size_t layer)
{
    const struct qs_fit *fit = framer->experiment->quantized->layers[layer].fit;

    return framer->table && framer->marks[layer].fit == fit &&
           (!fit ||
            framer->marks[layer].stamp == framer->experiment->quantized->layers[layer].fit_stamp);
}

static struct qs_row row_of(const struct qs_framer *framer, size_t i)
{
    const struct qs_quantized *quantized = framer->experiment->quantized;
    const struct qs_metrics *metrics = framer->experiment->results.metrics;
    const struct qs_layer *layer = &quantized->layers[i];
    struct qs_row row = {
        .name = framer->header->names[2 * i],
        .op = framer->header->names[2 * i + 1],
        .has_weights = layer->weight != nullptr,
        .params = layer->params,
        .macs = layer->macs,
        .bytes = qs_layer_bytes(quantized, i),
        .settings = quantized->plan->layers[i],
        .weight_bits = qs_layer_weight_bits(quantized, i),
        .activation_bits = qs_layer_activation_bits(quantized, i),
        .fresh = layer->fresh,

        .threshold = qs_quantizer_threshold(&quantized->quantizers[layer->input]),
    };

    if (metrics && i < metrics->layer_count)
        row.accumulated = metrics->layers[i];
    if (fit_is_marked(framer, i))
        row.trace = qs_shared_take(framer->table->rows[i].trace);
    else if (layer->fit)
        row.trace = qs_trace_new(layer->fit);
    return row;
}

static bool table_is_current(const struct qs_framer *framer)
{
    const struct qs_quantized *quantized = framer->experiment->quantized;

    if (!framer->table || framer->calibrated != quantized->calibrated)
        return false;
    for (size_t i = 0; i < quantized->layer_count; i++)
        if (!fit_is_marked(framer, i) || framer->table->rows[i].fresh != quantized->layers[i].fresh)
            return false;
    return true;
}

static void update_table(struct qs_framer *framer)
{
    const struct qs_quantized *quantized = framer->experiment->quantized;
    size_t count = quantized->layer_count;
    struct table *table = qs_shared_new(sizeof *table + count * sizeof *table->rows, clear_table);

    table->header = qs_shared_take(framer->header);
    table->count = count;
    framer->marks = g_renew(struct fit_mark, framer->marks, count);
    for (size_t i = 0; i < count; i++) {
        const struct qs_fit *fit = quantized->layers[i].fit;

        table->rows[i] = row_of(framer, i);
        framer->marks[i] = (struct fit_mark){fit, quantized->layers[i].fit_stamp};
    }
    qs_shared_drop(framer->table);
    framer->table = table;
    framer->calibrated = quantized->calibrated;
}

static void forget_quantizers(struct qs_framer *framer)
{
    g_clear_pointer(&framer->input, qs_shared_drop);
    g_clear_pointer(&framer->output, qs_shared_drop);
}

/* nullptr unless a trainer is at work. */
static const struct qs_training *running_training(const struct qs_framer *framer)
{
    const struct qs_training *training = framer->experiment->results.training;

    return training && training->grids ? training : nullptr;
}

/* Each update moves the grids, and each better state rewrites the fits in place. */
static void follow_training(struct qs_framer *framer, const struct qs_training_history *history)
{
    if (history->best != framer->best_point)
        qs_framer_refresh(framer);
    if (history->step != framer->trained_step)
        forget_quantizers(framer);
    framer->best_point = history->best;
    framer->trained_step = history->step;
}

/* Comes before update_table, whose marks tell what has changed. */
static void update_selection(struct qs_framer *framer, int selected)
{
    const struct qs_quantized *quantized = framer->experiment->quantized;
    const struct qs_layer *layer = &quantized->layers[selected];
    bool moved = selected != framer->selected;

    if (moved || !quantized->calibrated || !framer->calibrated)
        forget_quantizers(framer);
    if (moved || !fit_is_marked(framer, (size_t)selected)) {
        qs_shared_drop(framer->weights);
        framer->weights = qs_weight_view_new(layer);
    }
    if (!framer->input) {
        const struct qs_training *training = running_training(framer);
        const struct qs_grid *grids = training ? training->grids : nullptr;

        framer->input = qs_quantizer_view_new(quantized, layer->input, grids);
        framer->output = qs_quantizer_view_new(quantized, layer->result, grids);
    }
    framer->selected = selected;
}

struct qs_framer *qs_framer_new(const struct qs_experiment *experiment)
{
    struct qs_framer *framer = g_new0(struct qs_framer, 1);

    framer->experiment = experiment;
    return framer;
}

void qs_framer_refresh(struct qs_framer *framer)
{
    g_clear_pointer(&framer->header, qs_shared_drop);
    g_clear_pointer(&framer->table, qs_shared_drop);
    g_clear_pointer(&framer->weights, qs_shared_drop);
    forget_quantizers(framer);
}

void qs_framer_free(struct qs_framer *framer)
{
    qs_framer_refresh(framer);
    for (size_t i = 0; i < framer->message_count; i++)
        qs_shared_drop(framer->messages[i]);
    g_free(framer->marks);
    g_free(framer);
}

void qs_framer_say(struct qs_framer *framer, enum qs_severity severity, const char *text)
{
    size_t size = strlen(text) + 1;
    struct qs_message *message = qs_shared_new(sizeof *message + size, nullptr);

    message->serial = ++framer->message_serial;
    message->severity = severity;
    memcpy(message->text, text, size);
    if (framer->message_count == QS_MAX_MESSAGES) {
        qs_shared_drop(framer->messages[0]);
        memmove(framer->messages, framer->messages + 1,
                --framer->message_count * sizeof *framer->messages);
    }
    framer->messages[framer->message_count++] = message;
}

static void clear_frame(void *block)
{
    struct frame *frame = block;

    qs_shared_drop(frame->table);
    qs_shared_drop(frame->public.fitting);
    qs_shared_drop(frame->public.history);
    qs_shared_drop(frame->public.input);
    qs_shared_drop(frame->public.output);
    qs_shared_drop(frame->public.weights);
    for (size_t i = 0; i < frame->public.message_count; i++)
        qs_shared_drop(frame->public.messages[i]);
}

static void fill_header(struct qs_frame *frame, const struct qs_experiment *experiment,
                        const struct header *header)
{
    const struct qs_quantized *quantized = experiment->quantized;

    frame->model_name = header->model_name;
    frame->target = quantized->plan->target->name;
    frame->snapshot_path = header->snapshot_path;
    frame->policy_path = header->policy_path;
    frame->samples = experiment->data.fitted ? experiment->data.fitted->count : 0;
    frame->weight_bits = header->totals.weight_bits;
    frame->activation_bits = header->totals.activation_bits;
    frame->bytes = header->totals.bytes;
    frame->float_bytes = header->totals.float_bytes;
    frame->calibrated = quantized->calibrated;
    frame->ready = qs_quantized_ready(quantized);
    frame->trained = qs_is_trained(quantized);
    frame->unsaved = experiment->files.changes != experiment->files.saved_changes;
    frame->can_undo = experiment->history.undo->len > 0;
    frame->can_redo = experiment->history.redo->len > 0;
    frame->metrics = header->metrics.samples ? &header->metrics : nullptr;
    frame->metrics_stale = !qs_experiment_measured(experiment);
    frame->results = header->results;
}

const struct qs_frame *qs_framer_make(struct qs_framer *framer,
                                      const struct qs_frame_status *status)
{
    const struct qs_quantized *quantized = framer->experiment->quantized;
    struct frame *whole = qs_shared_new(sizeof *whole, clear_frame);
    struct qs_frame *frame = &whole->public;
    const struct qs_training *training = running_training(framer);

    if (training) {
        follow_training(framer, &training->history);
        frame->history = qs_shared_copy(&training->history, sizeof training->history);
    }
    if (!framer->header)
        framer->header = header_new(framer->experiment);
    frame->selected = MIN(MAX(status->selected, 0), (int)quantized->layer_count - 1);
    if (frame->selected >= 0)
        update_selection(framer, frame->selected);
    if (!table_is_current(framer))
        update_table(framer);

    whole->table = qs_shared_take(framer->table);
    frame->serial = ++framer->frame_serial;
    fill_header(frame, framer->experiment, framer->header);
    frame->recoverable = status->recoverable;
    frame->reloads_held = status->reloads_held;
    frame->activity = status->activity;
    frame->paused = status->paused;
    frame->progress = status->progress;
    frame->progress.fit = nullptr;
    frame->seconds_left = status->seconds_left;
    if (status->progress.fit && status->progress.layer >= 0)
        frame->fitting = qs_trace_new(status->progress.fit);
    frame->rows = framer->table->rows;
    frame->row_count = framer->table->count;
    frame->input = qs_shared_take(framer->input);
    frame->output = qs_shared_take(framer->output);
    frame->weights = qs_shared_take(framer->weights);
    frame->message_count = framer->message_count;
    for (size_t i = 0; i < framer->message_count; i++)
        frame->messages[i] = qs_shared_take(framer->messages[i]);
    return frame;
}
