#include "exec/tape.h"

#include "base/vector.h"
#include "exec/pool.h"
#include "ops/backward/backward.h"

struct qs_tape {
    struct qs_machine *machine;
    const struct qs_graph *graph;
    struct qs_pool pool;
    struct qs_scratch conversion;
    struct qs_sums *sums;        /* for each node */
    struct qs_parked *gradients; /* for each value; the data is nullptr while it is zero */
    bool *wanted;
    bool *leads;   /* the value's gradient leads to something that is wanted or collected */
    bool finished; /* the gradients are those of a pass that is over */

    /* The call being reversed, with room for the widest node. */
    const struct qs_tensor **from;
    struct qs_tensor **to;
    struct qs_parked *parts;
};

struct qs_tape *qs_tape_new(struct qs_machine *machine)
{
    struct qs_tape *tape = g_new0(struct qs_tape, 1);
    const struct qs_graph *graph = qs_machine_graph(machine);
    size_t widest = 0;

    for (size_t i = 0; i < graph->node_count; i++)
        widest = MAX(widest, MAX(graph->nodes[i].input_count, graph->nodes[i].output_count));
    qs_machine_keep_values(machine);
    tape->machine = machine;
    tape->graph = graph;
    tape->sums = g_new0(struct qs_sums, graph->node_count);
    tape->gradients = g_new0(struct qs_parked, graph->value_count);
    tape->wanted = g_new0(bool, graph->value_count);
    tape->leads = g_new0(bool, graph->value_count);
    tape->from = g_new0(const struct qs_tensor *, widest);
    tape->to = g_new0(struct qs_tensor *, widest);
    tape->parts = g_new0(struct qs_parked, widest);
    return tape;
}

static int allocate(struct qs_tape *tape, struct qs_parked *slot, const struct qs_tensor *like,
                    struct qs_error *err)
{
    struct qs_scratch buffer = qs_pool_take(&tape->pool, qs_tensor_bytes(like), err);

    *slot = (struct qs_parked){.tensor = *like, .capacity = buffer.capacity};
    slot->tensor.data = buffer.data;
    return buffer.data ? 0 : -1;
}

static void release(struct qs_tape *tape, struct qs_parked *slot)
{
    if (slot->tensor.data)
        qs_pool_give(&tape->pool, (struct qs_scratch){slot->tensor.data, slot->capacity});
    slot->tensor.data = nullptr;
}

static void forget_gradients(struct qs_tape *tape)
{
    for (size_t value = 0; value < tape->graph->value_count; value++)
        release(tape, &tape->gradients[value]);
    tape->finished = false;
}

void qs_tape_free(struct qs_tape *tape)
{
    if (!tape)
        return;
    forget_gradients(tape);
    qs_pool_drain(&tape->pool);
    g_free(tape->conversion.data);
    g_free(tape->sums);
    g_free(tape->gradients);
    g_free(tape->wanted);
    g_free(tape->leads);
    g_free(tape->from);
    g_free(tape->to);
    g_free(tape->parts);
    g_free(tape);
}

void qs_tape_want(struct qs_tape *tape, int value)
{
    tape->wanted[value] = tape->leads[value] = true;
}

void qs_tape_collect(struct qs_tape *tape, int node, struct qs_sums sums)
{
    tape->sums[node] = sums;
}

const struct qs_tensor *qs_tape_gradient(const struct qs_tape *tape, int value)
{
    if (value == QS_NONE || !tape->gradients[value].tensor.data)
        return nullptr;
    return &tape->gradients[value].tensor;
}

QS_VECTORIZED static void add(float *restrict total, const float *restrict part, size_t count)
{
    for (size_t i = 0; i < count; i++)
        total[i] += part[i];
}

static int accumulate(struct qs_tape *tape, int value, const struct qs_tensor *part,
                      struct qs_error *err)
{
    struct qs_tensor *total = &tape->gradients[value].tensor;
    struct qs_tensor view;

    if (!total->data) {
        if (allocate(tape, &tape->gradients[value], qs_machine_value(tape->machine, value), err) <
            0)
            return -1;
        qs_tensor_assign(total, part);
        return 0;
    }
    if (qs_tensor_view(part, total->channels_last, &tape->conversion, &view, err) < 0)
        return -1;
    add(total->data, view.data, qs_tensor_count(total));
    return 0;
}

int qs_tape_seed(struct qs_tape *tape, int value, const struct qs_tensor *gradient,
                 struct qs_error *err)
{
    const struct qs_tensor *tensor = qs_machine_value(tape->machine, value);

    if (tape->finished)
        forget_gradients(tape);
    if (!tensor || tensor->dtype != QS_FLOAT || !qs_shape_equal(&tensor->shape, &gradient->shape))
        return qs_error_set(err, "a gradient of shape %s does not fit '%s'",
                            qs_shape_text(&gradient->shape).text, tape->graph->values[value].name);
    return accumulate(tape, value, gradient, err);
}

static bool leads(const struct qs_tape *tape, int value)
{
    const struct qs_tensor *tensor = qs_machine_value(tape->machine, value);

    return tensor && tensor->dtype == QS_FLOAT && tape->leads[value];
}

static bool is_needed(const struct qs_tape *tape, size_t index)
{
    const struct qs_node *node = &tape->graph->nodes[index];
    const struct qs_sums *sums = &tape->sums[index];
    bool needed = sums->weights || sums->bias || sums->scale;

    for (size_t i = 0; i < node->input_count; i++)
        needed = needed || leads(tape, node->inputs[i]);
    return needed && node->op->backward != qs_zero_backward;
}

static void trace_leads(struct qs_tape *tape)
{
    for (size_t index = 0; index < tape->graph->node_count; index++) {
        const struct qs_node *node = &tape->graph->nodes[index];

        for (size_t i = 0; is_needed(tape, index) && i < node->output_count; i++)
            if (node->outputs[i] != QS_NONE)
                tape->leads[node->outputs[i]] = true;
    }
}

/* The first part of a gradient becomes the total, if it has the value's layout. */
static int deliver(struct qs_tape *tape, int value, struct qs_parked *part, struct qs_error *err)
{
    if (tape->gradients[value].tensor.data ||
        part->tensor.channels_last != qs_machine_value(tape->machine, value)->channels_last)
        return accumulate(tape, value, &part->tensor, err);
    tape->gradients[value] = *part;
    part->tensor.data = nullptr;
    return 0;
}

static int reverse_node(struct qs_tape *tape, size_t index, struct qs_error *err)
{
    const struct qs_node *node = &tape->graph->nodes[index];
    struct qs_reverse reverse = {.from = tape->from, .to = tape->to, .sums = tape->sums[index]};
    bool reached = false;

    for (size_t i = 0; i < node->output_count; i++) {
        tape->from[i] = qs_tape_gradient(tape, node->outputs[i]);
        reached = reached || tape->from[i];
    }
    if (!reached || !is_needed(tape, index))
        return 0;
    if (!node->op->backward)
        return qs_error_set(err, "the op has no backward function");
    int rc =
        qs_machine_recall(tape->machine, index, leads(tape, node->inputs[0]), &reverse.call, err);
    for (size_t i = 0; rc == 0 && i < node->input_count; i++) {
        tape->to[i] = nullptr;
        if (leads(tape, node->inputs[i])) {
            tape->to[i] = &tape->parts[i].tensor;
            rc = allocate(tape, &tape->parts[i], reverse.call.in[i], err);
        }
    }
    if (rc == 0)
        rc = node->op->backward(&reverse, err);
    for (size_t i = 0; i < node->input_count; i++) {
        if (rc == 0 && tape->to[i])
            rc = deliver(tape, node->inputs[i], &tape->parts[i], err);
        release(tape, &tape->parts[i]);
    }
    return rc;
}

int qs_tape_backward(struct qs_tape *tape, struct qs_error *err)
{
    if (tape->finished)
        forget_gradients(tape);
    tape->finished = true;
    trace_leads(tape);
    for (size_t index = tape->graph->node_count; index-- > 0;) {
        const struct qs_node *node = &tape->graph->nodes[index];

        if (reverse_node(tape, index, err) < 0)
            return qs_error_prefix(err, "gradient of node '%s' (%s)", node->name, node->op->name);
        for (size_t i = 0; i < node->output_count; i++)
            if (node->outputs[i] != QS_NONE && !tape->wanted[node->outputs[i]])
                release(tape, &tape->gradients[node->outputs[i]]);
    }
    return 0;
}
