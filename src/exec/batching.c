#include "exec/batching.h"

#include <string.h>

constexpr size_t CACHED_BYTES = 192 << 10;      /* for a batch's largest tensor: a few fit in L2 */
constexpr size_t TASK_BYTES = (size_t)48 << 20; /* of tensors computed by one task */
constexpr size_t PRODUCT_BYTES = 4 << 20; /* of a matrix product: past it, more rows gain nothing */
constexpr int LARGEST_FREE_BATCH = 64;

size_t qs_batch_sample(const struct qs_batch *batch, const struct qs_source *source, size_t row)
{
    size_t sample = batch->first + row % batch->count;

    return source->numbers ? source->numbers[sample] : sample;
}

size_t qs_sample_elements(const struct qs_shape *shapes, size_t count)
{
    size_t elements = 0;

    for (size_t i = 0; i < count; i++)
        elements += qs_shape_product(&shapes[i], 1, shapes[i].rank);
    return elements;
}

int qs_machine_feed(struct qs_machine *machine, const struct qs_source *source,
                    const struct qs_batch *batch, struct qs_error *err)
{
    const struct qs_graph *graph = qs_machine_graph(machine);
    g_autofree struct qs_tensor **inputs = g_new(struct qs_tensor *, graph->input_count);

    qs_machine_clear(machine);
    for (size_t i = 0; i < graph->input_count; i++) {
        struct qs_tensor like = {.dtype = graph->inputs[i].dtype,
                                 .shape = qs_source_shapes(source, batch->first)[i]};

        like.shape.dim[0] = batch->rows;
        inputs[i] = qs_machine_define(machine, graph->inputs[i].value, &like, err);
        if (!inputs[i])
            return -1;
    }
    if (source->read(source, batch->first, batch->count, inputs, err) < 0)
        return -1;
    for (size_t i = 0; i < graph->input_count; i++) {
        size_t bytes = qs_tensor_bytes(inputs[i]) / batch->rows;
        char *data = inputs[i]->data;

        for (size_t row = batch->count; row < batch->rows; row++)
            memcpy(data + row * bytes, data + (row - batch->count) * bytes, bytes);
    }
    return 0;
}

int qs_machine_feed_like(struct qs_machine *machine, const struct qs_machine *other,
                         struct qs_error *err)
{
    const struct qs_graph *graph = qs_machine_graph(machine);

    qs_machine_clear(machine);
    for (size_t i = 0; i < graph->input_count; i++) {
        const struct qs_tensor *input =
            qs_machine_value(other, qs_machine_graph(other)->inputs[i].value);

        if (qs_machine_put(machine, graph->inputs[i].value, input, err) < 0)
            return -1;
    }
    return 0;
}

struct probe {
    struct qs_tensor *tensors;
    size_t largest, total, held; /* bytes */
};

static int note_tensor(void *context, int value, const struct qs_tensor *tensor, struct qs_error *)
{
    struct probe *probe = context;

    probe->tensors[value] = (struct qs_tensor){.dtype = tensor->dtype, .shape = tensor->shape};
    probe->largest = MAX(probe->largest, qs_tensor_bytes(tensor));
    probe->total += qs_tensor_bytes(tensor);
    return 0;
}

static int read_zeros(const struct qs_source *source, size_t, size_t,
                      struct qs_tensor *const *inputs, struct qs_error *)
{
    for (size_t i = 0; i < source->input_count; i++)
        memset(inputs[i]->data, 0, qs_tensor_bytes(inputs[i]));
    return 0;
}

static int run_zeros(const struct qs_graph *graph, const struct qs_shape *shapes, size_t rows,
                     struct probe *probe, struct qs_error *err)
{
    struct qs_source zeros = {
        .count = rows, .input_count = graph->input_count, .shapes = shapes, .read = read_zeros};
    g_autoptr(qs_machine) machine = qs_machine_alone(graph);
    g_autofree bool *all = g_new(bool, graph->value_count + 1);
    struct qs_observer observer = {memset(all, true, graph->value_count), note_tensor, probe};

    qs_machine_skip_products(machine);
    if (qs_machine_feed(machine, &zeros, &(struct qs_batch){.count = rows, .rows = rows}, err) < 0)
        return -1;
    int rc = qs_machine_run(machine, 0, graph->node_count, &observer, err);
    probe->held = qs_machine_bytes(machine);
    return rc;
}

/* Many files declare a dynamic batch but reshape as if it were 1. */
static bool takes_batches(const struct qs_graph *graph, const struct qs_shape *shapes,
                          const struct qs_tensor *single)
{
    g_autofree struct qs_tensor *pair = g_new0(struct qs_tensor, graph->value_count);
    struct qs_error ignored;

    if (run_zeros(graph, shapes, 2, &(struct probe){.tensors = pair}, &ignored) < 0)
        return false;
    for (size_t i = 0; i < graph->output_count; i++) {
        struct qs_shape doubled = single[graph->outputs[i].value].shape;

        doubled.dim[0] *= 2;
        if (!doubled.rank || !qs_shape_equal(&doubled, &pair[graph->outputs[i].value].shape))
            return false;
    }
    return true;
}

/* 0 if the batch is dynamic. */
static size_t fixed_batch(const struct qs_graph *graph)
{
    for (size_t i = 0; i < graph->input_count; i++) {
        const struct qs_shape *shape = &graph->inputs[i].shape;

        if (shape->rank > 0 && shape->dim[0] != QS_DYNAMIC)
            return shape->dim[0];
    }
    return 0;
}

size_t qs_weight_bytes(const struct qs_graph *graph)
{
    size_t bytes = 0;
    struct qs_rows rows;

    for (size_t i = 0; i < graph->node_count; i++)
        if (qs_node_rows(graph, &graph->nodes[i], &rows))
            bytes += qs_rows_count(&rows) * qs_rows_width(&rows) * sizeof(float);
    return bytes;
}

/* The bytes of the largest output of a large matrix, or 1. */
static size_t largest_product(const struct qs_graph *graph, const struct qs_tensor *tensors)
{
    size_t largest = 1;
    struct qs_rows rows;

    for (const struct qs_node *node = graph->nodes; node < graph->nodes + graph->node_count; node++)
        if (qs_node_rows(graph, node, &rows) && node->op->linear->streams &&
            node->outputs[0] != QS_NONE &&
            rows.outputs * rows.channels * sizeof(float) > PRODUCT_BYTES)
            largest = MAX(largest, qs_tensor_bytes(&tensors[node->outputs[0]]));
    return largest;
}

int qs_batching_choose(const struct qs_graph *graph, const struct qs_shape *shapes,
                       struct qs_batching *batching, struct qs_tensor *tensors,
                       struct qs_error *err)
{
    g_autofree struct qs_tensor *own =
        tensors ? nullptr : g_new0(struct qs_tensor, graph->value_count);
    struct probe probe = {.tensors = tensors ? tensors : own, .largest = 1, .total = 1};
    size_t fixed = fixed_batch(graph);
    size_t size = MAX(fixed, 1);

    if (fixed > QS_MAX_BATCH)
        return qs_error_set(err, "the model fixes its batch at %zu, past the limit of %d", fixed,
                            QS_MAX_BATCH);
    *batching = (struct qs_batching){.size = size, .smallest = size};
    if (run_zeros(graph, shapes, size, &probe, err) < 0)
        return -1;
    batching->machine_bytes = probe.held / size;
    batching->tensor_bytes = probe.total / size;
    batching->input_elements = qs_sample_elements(shapes, graph->input_count);
    /* Small enough to stay in cache, unless more samples must share each reading of the weights. */
    size = MAX(CACHED_BYTES / probe.largest, 4 * qs_weight_bytes(graph) / probe.total);
    size = MIN(size, PRODUCT_BYTES / largest_product(graph, probe.tensors));
    if (!fixed && size > 1 && takes_batches(graph, shapes, probe.tensors))
        batching->size = MIN(size, LARGEST_FREE_BATCH);
    size = batching->size / batching->smallest * probe.total;
    batching->per_task =
        CLAMP(TASK_BYTES / size, 1, MAX(2 * LARGEST_FREE_BATCH / batching->size, 1));
    return 0;
}
