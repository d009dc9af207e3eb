/* Finding the tensors whose channels can be rescaled together. */
#include "quant/rescale/private.h"

struct finder {
    const struct qs_quantized *q;
    bool *visited; /* for each value */
    bool *taken;   /* for each layer: it is a sink already */
};

static int channel_axis(const struct qs_quantized *q, size_t layer)
{
    return qs_layer_node(q, layer)->op->layout == QS_LAYOUT_CHANNELS_LAST
               ? 1
               : q->layers[layer].input_shape.rank - 1;
}

static bool is_sink(const struct finder *f, int node, int value, int axis)
{
    int layer = f->q->node_layers[node];

    return layer != QS_NONE && f->q->layers[layer].weight && f->q->layers[layer].input == value &&
           channel_axis(f->q, (size_t)layer) == axis &&
           f->q->quantizers[value].channel_axis == axis;
}

/* How many of a node's first inputs may be rescaled along with its output: none unless it lets a
 * factor on each channel through. */
static size_t passing_inputs(const struct finder *f, const struct qs_node *node, int axis)
{
    unsigned traits = node->op->traits;

    if (node->output_count != 1 || node->outputs[0] == QS_NONE)
        return 0;
    if (traits & QS_OP_HOMOGENEOUS)
        return axis == 1 || (traits & QS_OP_ELEMENTWISE);
    for (size_t i = 0; (traits & QS_OP_SUMS) && i < node->input_count; i++)
        if (!qs_shape_equal(&f->q->tensors[node->inputs[i]].shape,
                            &f->q->tensors[node->outputs[0]].shape))
            return 0;
    return traits & QS_OP_SUMS ? node->input_count : 0;
}

static void add_value(const struct finder *f, GArray *values, int value)
{
    if (!f->visited[value])
        g_array_append_val(values, value);
    f->visited[value] = true;
}

static bool follow_producer(const struct finder *f, int value, int axis, GArray *values,
                            struct qs_region *region)
{
    int producer = f->q->links[value].producer;
    size_t layer;

    if (producer == QS_NONE)
        return false;
    const struct qs_node *node = &f->q->graph->nodes[producer];
    if (f->q->node_layers[producer] != QS_NONE) {
        layer = (size_t)f->q->node_layers[producer];
        g_array_append_val(region->sources, layer);
        return f->q->layers[layer].weight && channel_axis(f->q, layer) == axis &&
               qs_rows_count(&f->q->layers[layer].rows) == region->channels;
    }
    size_t passing = passing_inputs(f, node, axis);
    for (size_t i = 0; i < passing; i++)
        add_value(f, values, node->inputs[i]);
    return passing > 0;
}

static bool follow_readers(const struct finder *f, int value, int axis, GArray *values,
                           struct qs_region *region)
{
    const struct qs_link *link = &f->q->links[value];
    bool closed = !link->is_output;

    for (size_t i = 0; i < link->reader_count; i++) {
        const struct qs_node *node = &f->q->graph->nodes[link->readers[i]];
        size_t passing = passing_inputs(f, node, axis);
        size_t layer = (size_t)f->q->node_layers[link->readers[i]];

        if (is_sink(f, link->readers[i], value, axis)) {
            g_array_append_val(region->sinks, layer);
            closed = closed && qs_channel_count(f->q, value) == region->channels;
        } else if (passing > 1 || (passing && node->inputs[0] == value)) {
            add_value(f, values, node->outputs[0]);
        } else {
            closed = false;
        }
    }
    return closed;
}

/* True if nothing but layers writes and reads the tensors joined to a layer's input. */
static bool grow(const struct finder *f, size_t layer, struct qs_region *region)
{
    g_autoptr(GArray) values = g_array_new(false, false, sizeof(int));
    int axis = channel_axis(f->q, layer);
    bool closed = true;

    add_value(f, values, f->q->layers[layer].input);
    for (guint i = 0; i < values->len; i++) {
        int value = g_array_index(values, int, i);

        closed &= follow_producer(f, value, axis, values, region);
        closed &= follow_readers(f, value, axis, values, region);
    }
    return closed && values->len;
}

/* A Mul cannot help a tensor that is quantized for all its readers before the Mul sees it. */
static void take_readers(const struct finder *f, size_t layer, struct qs_region *region)
{
    int value = f->q->layers[layer].input;
    const struct qs_link *link = &f->q->links[value];

    g_array_set_size(region->sources, 0);
    g_array_set_size(region->sinks, 0);
    for (size_t i = 0; !f->q->quantizers[value].for_all && i < link->reader_count; i++) {
        size_t reader = (size_t)f->q->node_layers[link->readers[i]];

        if (is_sink(f, link->readers[i], value, channel_axis(f->q, layer)) &&
            qs_layer_setting(f->q, reader, QS_SMOOTH) != 0)
            g_array_append_val(region->sinks, reader);
    }
}

static bool all_allow_folding(const struct qs_quantized *q, const GArray *sinks)
{
    for (guint i = 0; i < sinks->len; i++)
        if (qs_layer_setting(q, qs_layer_at(sinks, i), QS_EQUALIZE) == 0)
            return false;
    return sinks->len > 0;
}

static void free_region(gpointer pointer)
{
    struct qs_region *region = pointer;

    g_array_unref(region->sources);
    g_array_unref(region->sinks);
    g_free(region);
}

GPtrArray *qs_regions_find(const struct qs_quantized *original)
{
    g_autofree bool *visited = g_new0(bool, original->graph->value_count);
    g_autofree bool *taken = g_new0(bool, original->layer_count);
    struct finder f = {original, visited, taken};
    GPtrArray *regions = g_ptr_array_new_with_free_func(free_region);

    for (size_t layer = 0; layer < original->layer_count; layer++) {
        const struct qs_rows *rows = &original->layers[layer].rows;

        if (!original->layers[layer].weight || taken[layer])
            continue;
        struct qs_region *region = g_new(struct qs_region, 1);
        *region = (struct qs_region){g_array_new(false, false, sizeof(size_t)),
                                     g_array_new(false, false, sizeof(size_t)),
                                     rows->groups * rows->channels};
        if (!grow(&f, layer, region) || !all_allow_folding(original, region->sinks))
            take_readers(&f, layer, region);
        if (!region->sinks->len) {
            free_region(region);
            continue;
        }
        for (guint i = 0; i < region->sinks->len; i++)
            taken[qs_layer_at(region->sinks, i)] = true;
        g_ptr_array_add(regions, region);
    }
    return regions;
}
