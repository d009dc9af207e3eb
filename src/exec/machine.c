#include "exec/machine.h"

#include <pthread.h>
#include <stdatomic.h>
#include <string.h>

#include "base/blas.h"
#include "exec/outputs.h"
#include "exec/pool.h"
#include "ops/table.h"

constexpr int MAX_STAGES = 6;
constexpr size_t MOST_PACKED_BYTES = 64 << 20; /* of matrices, past which a program streams them */

struct qs_program {
    const struct qs_graph *graph;
    struct qs_link *links;
    struct qs_output_kind *outputs;
    _Atomic(void *) *prepared; /* for each node, once it has run: forward, then backward */
    pthread_mutex_t preparing;
    size_t most_inputs, most_outputs;
    size_t matrix_bytes;
};

struct qs_machine {
    struct qs_program *program;
    struct qs_parked *slots; /* for each value; the data is nullptr unless it is live */
    struct qs_pool pool;
    struct qs_scratch scratch;
    bool owns_program, skip_products;
    struct qs_scratch *homes; /* if values are kept: the buffer that each had last, or nullptr */
    void *own_preparation;    /* of the present call, if it cannot be shared */

    /* The call being made, with room for the widest node. */
    const struct qs_tensor **in;
    struct qs_tensor **out;
    struct qs_tensor *views;
    struct qs_scratch *conversions;
    struct qs_parked *results;
};

static bool can_stream(const struct qs_graph *graph, const struct qs_node *node)
{
    return qs_node_rows(graph, node, &(struct qs_rows){}) && node->op->linear->streams;
}

struct qs_program *qs_program_new(const struct qs_graph *graph)
{
    struct qs_program *program = g_new0(struct qs_program, 1);

    program->graph = graph;
    program->links = qs_graph_links(graph);
    program->prepared = g_malloc0_n(2 * graph->node_count, sizeof *program->prepared);
    pthread_mutex_init(&program->preparing, nullptr);
    program->outputs = qs_output_kinds(graph);
    for (const struct qs_output_kind *kind = program->outputs;
         kind < program->outputs + graph->output_count; kind++) {
        if (kind->evidence != QS_NONE)
            program->links[kind->evidence].is_output = true;
        for (size_t i = 0; i < kind->part_count; i++)
            program->links[kind->parts[i]].is_output = true;
    }
    for (size_t i = 0; i < graph->node_count; i++) {
        program->most_inputs = MAX(program->most_inputs, graph->nodes[i].input_count);
        program->most_outputs = MAX(program->most_outputs, graph->nodes[i].output_count);
        if (can_stream(graph, &graph->nodes[i]))
            program->matrix_bytes +=
                qs_tensor_bytes(qs_graph_constant(graph, graph->nodes[i].inputs[1]));
    }
    return program;
}

void qs_program_forget(struct qs_program *program, int node)
{
    g_free(atomic_exchange(&program->prepared[2 * node], nullptr));
    g_free(atomic_exchange(&program->prepared[2 * node + 1], nullptr));
}

void qs_program_free(struct qs_program *program)
{
    if (!program)
        return;
    for (size_t i = 0; i < program->graph->node_count; i++)
        qs_program_forget(program, (int)i);
    pthread_mutex_destroy(&program->preparing);
    g_free((void *)program->prepared);
    g_free(program->links);
    g_free(program->outputs);
    g_free(program);
}

struct qs_machine *qs_machine_new(struct qs_program *program)
{
    struct qs_machine *machine = g_new0(struct qs_machine, 1);

    machine->program = program;
    machine->slots = g_new0(struct qs_parked, program->graph->value_count);
    machine->in = g_new0(const struct qs_tensor *, program->most_inputs);
    machine->views = g_new0(struct qs_tensor, program->most_inputs);
    machine->conversions = g_new0(struct qs_scratch, program->most_inputs);
    machine->out = g_new0(struct qs_tensor *, program->most_outputs);
    machine->results = g_new0(struct qs_parked, program->most_outputs);
    return machine;
}

struct qs_machine *qs_machine_alone(const struct qs_graph *graph)
{
    struct qs_machine *machine = qs_machine_new(qs_program_new(graph));

    machine->owns_program = true;
    return machine;
}

void qs_machine_free(struct qs_machine *machine)
{
    if (!machine)
        return;
    qs_machine_clear(machine);
    qs_pool_drain(&machine->pool);
    for (size_t i = 0; i < machine->program->most_inputs; i++)
        g_free(machine->conversions[i].data);
    for (size_t i = 0; machine->homes && i < machine->program->graph->value_count; i++)
        g_free(machine->homes[i].data);
    g_free(machine->homes);
    g_free(machine->own_preparation);
    g_free(machine->scratch.data);
    g_free(machine->conversions);
    g_free(machine->views);
    g_free(machine->results);
    g_free(machine->in);
    g_free(machine->out);
    g_free(machine->slots);
    if (machine->owns_program)
        qs_program_free(machine->program);
    g_free(machine);
}

const struct qs_graph *qs_machine_graph(const struct qs_machine *machine)
{
    return machine->program->graph;
}

size_t qs_machine_bytes(const struct qs_machine *machine)
{
    size_t bytes = machine->scratch.capacity;

    for (size_t i = 0; i < machine->pool.count; i++)
        bytes += machine->pool.spare[i].capacity;
    for (size_t i = 0; i < machine->program->most_inputs; i++)
        bytes += machine->conversions[i].capacity;
    for (size_t value = 0; value < machine->program->graph->value_count; value++)
        bytes += machine->slots[value].tensor.data ? machine->slots[value].capacity : 0;
    return bytes;
}

const struct qs_output_kind *qs_machine_outputs(const struct qs_machine *machine)
{
    return machine->program->outputs;
}

void qs_machine_skip_products(struct qs_machine *machine)
{
    machine->skip_products = true;
}

void qs_machine_keep_values(struct qs_machine *machine)
{
    size_t count = machine->program->graph->value_count;

    if (machine->homes)
        return;
    machine->homes = g_new0(struct qs_scratch, count);
    for (size_t value = 0; value < count; value++)
        if (machine->slots[value].tensor.data)
            machine->homes[value] = (struct qs_scratch){machine->slots[value].tensor.data,
                                                        machine->slots[value].capacity};
}

/* So many values are live at once when they are kept that the pool would not hold them. */
static struct qs_scratch *home_of(const struct qs_machine *machine, const struct qs_parked *slot)
{
    return machine->homes && slot->value != QS_NONE ? &machine->homes[slot->value] : nullptr;
}

static int allocate(struct qs_machine *machine, struct qs_parked *slot, struct qs_error *err)
{
    struct qs_scratch *home = home_of(machine, slot);
    struct qs_scratch buffer;

    if (qs_shape_check(&slot->tensor.shape, err) < 0)
        return -1;
    if (home) {
        if (!qs_scratch_reserve(home, qs_tensor_bytes(&slot->tensor), err))
            return -1;
        buffer = *home;
    } else {
        buffer = qs_pool_take(&machine->pool, qs_tensor_bytes(&slot->tensor), err);
    }
    slot->tensor.data = buffer.data;
    slot->capacity = buffer.capacity;
    return buffer.data ? 0 : -1;
}

static void release(struct qs_machine *machine, struct qs_parked *slot)
{
    if (slot->tensor.data && !home_of(machine, slot))
        qs_pool_give(&machine->pool, (struct qs_scratch){slot->tensor.data, slot->capacity});
    slot->tensor.data = nullptr;
}

void qs_machine_clear(struct qs_machine *machine)
{
    for (size_t value = 0; value < machine->program->graph->value_count; value++)
        release(machine, &machine->slots[value]);
}

struct qs_tensor *qs_machine_define(struct qs_machine *machine, int value,
                                    const struct qs_tensor *like, struct qs_error *err)
{
    struct qs_parked *slot = &machine->slots[value];

    release(machine, slot);
    *slot = (struct qs_parked){.value = value, .tensor = *like};
    slot->tensor.data = nullptr;
    return allocate(machine, slot, err) < 0 ? nullptr : &slot->tensor;
}

int qs_machine_put(struct qs_machine *machine, int value, const struct qs_tensor *tensor,
                   struct qs_error *err)
{
    struct qs_tensor *copy = qs_machine_define(machine, value, tensor, err);

    if (!copy)
        return -1;
    qs_tensor_assign(copy, tensor);
    return 0;
}

const struct qs_tensor *qs_machine_value(const struct qs_machine *machine, int value)
{
    if (value != QS_NONE && machine->slots[value].tensor.data)
        return &machine->slots[value].tensor;
    return qs_graph_constant(machine->program->graph, value);
}

void qs_machine_park(struct qs_machine *machine, GArray *parked)
{
    for (size_t value = 0; value < machine->program->graph->value_count; value++) {
        if (machine->slots[value].tensor.data)
            g_array_append_vals(parked, &machine->slots[value], 1);
        machine->slots[value].tensor.data = nullptr;
    }
}

void qs_machine_unpark(struct qs_machine *machine, GArray *parked)
{
    qs_machine_clear(machine);
    for (guint i = 0; i < parked->len; i++) {
        const struct qs_parked *entry = &g_array_index(parked, struct qs_parked, i);

        machine->slots[entry->value] = *entry;
    }
    g_array_set_size(parked, 0);
}

int qs_tensor_view(const struct qs_tensor *tensor, bool channels_last, struct qs_scratch *scratch,
                   struct qs_tensor *view, struct qs_error *err)
{
    const struct qs_shape *shape = &tensor->shape;

    *view = (struct qs_tensor){.dtype = tensor->dtype,
                               .shape = *shape,
                               .channels_last = channels_last && shape->rank >= 3,
                               .data = tensor->data};
    if (view->channels_last == tensor->channels_last || shape->dim[1] == 1 ||
        qs_shape_product(shape, 2, shape->rank) == 1)
        return 0;
    view->data = qs_scratch_reserve(scratch, qs_tensor_bytes(tensor), err);
    if (!view->data)
        return -1;
    qs_tensor_assign(view, tensor);
    return 0;
}

/* One call: a node, and the nodes after it that were fused into it as stages. */
struct step {
    size_t first, last, end;
    const struct qs_observer *observer;
    struct qs_stage stages[MAX_STAGES];
    struct qs_call call;
};

static bool is_watched(const struct qs_observer *observer, int value)
{
    return observer && observer->watched[value];
}

/* True if the op decodes for itself the rows that it needs of an input held as codes. */
static bool reads_codes(const struct qs_node *node, size_t input)
{
    return node->op == &qs_op_gather ? qs_attr_int(node, "axis", 0) == 0
                                     : input == 1 && node->op->linear;
}

static int bind_inputs(struct qs_machine *machine, const struct qs_node *node, struct qs_error *err)
{
    enum qs_layout layout = node->op->layout;

    for (size_t i = 0; i < node->input_count; i++) {
        const struct qs_tensor *tensor = qs_machine_value(machine, node->inputs[i]);
        bool channels_last = layout == QS_LAYOUT_CHANNELS_LAST && i == 0;

        if (!tensor && (node->inputs[i] != QS_NONE || i < node->op->min_inputs))
            return qs_error_set(err, "input %zu is missing", i);
        if (tensor && layout != QS_LAYOUT_ANY && tensor->channels_last != channels_last) {
            if (qs_tensor_view(tensor, channels_last, &machine->conversions[i], &machine->views[i],
                               err) < 0)
                return -1;
            tensor = &machine->views[i];
        }
        if (tensor && tensor->decoder && !reads_codes(node, i)) {
            float *data =
                qs_scratch_reserve(&machine->conversions[i], qs_tensor_bytes(tensor), err);

            if (!data)
                return -1;
            tensor->decoder->decode(tensor->decoder, 0, SIZE_MAX, data);
            machine->views[i] = (struct qs_tensor){.shape = tensor->shape, .data = data};
            tensor = &machine->views[i];
        }
        machine->in[i] = tensor;
    }
    return 0;
}

static bool as_stage(const struct qs_machine *machine, const struct qs_node *node, int value,
                     struct qs_stage *stage)
{
    const struct qs_tensor *output = machine->out[0];

    if (node->op->stage)
        return node->inputs[0] == value && node->op->stage(machine->program->graph, node, stage);
    if (!(node->op->traits & QS_OP_SUMS) || node->input_count != 2)
        return false;
    const struct qs_tensor *addend =
        qs_machine_value(machine, node->inputs[node->inputs[0] == value]);
    if (!addend || addend->dtype != QS_FLOAT || addend->channels_last != output->channels_last ||
        !qs_shape_equal(&addend->shape, &output->shape))
        return false;
    *stage = (struct qs_stage){.kind = QS_STAGE_ADD, .addend = addend->data};
    return true;
}

static void fuse_stages(const struct qs_machine *machine, struct step *step)
{
    const struct qs_node *nodes = machine->program->graph->nodes;

    while (step->call.stage_count < MAX_STAGES && step->last + 1 < step->end) {
        int value = nodes[step->last].outputs[0];

        if (value == QS_NONE || is_watched(step->observer, value) ||
            qs_link_sole_reader(&machine->program->links[value]) != (int)step->last + 1 ||
            !as_stage(machine, &nodes[step->last + 1], value,
                      &step->stages[step->call.stage_count]))
            break;
        step->call.stage_count++;
        step->last++;
    }
}

static bool has_constant_operands(const struct qs_graph *graph, const struct qs_node *node)
{
    for (size_t i = 1; i < node->input_count; i++)
        if (node->inputs[i] != QS_NONE && !qs_graph_constant(graph, node->inputs[i]))
            return false;
    return true;
}

static void *prepare(struct qs_machine *machine, struct qs_call *call, bool backward,
                     struct qs_error *err)
{
    const struct qs_op *op = call->node->op;
    const struct qs_tensor *coded = op->linear && call->in[1]->decoder ? call->in[1] : nullptr;
    g_autoptr(qs_tensor) decoded = coded ? qs_tensor_copy(coded, err) : nullptr;

    if (coded && !decoded)
        return nullptr;
    if (coded)
        machine->in[1] = decoded;
    void *prepared = (backward ? op->prepare_backward : op->prepare)(call, err);
    if (coded)
        machine->in[1] = coded;
    return prepared;
}

static int prepare_call(struct qs_machine *machine, struct qs_call *call, bool backward,
                        struct qs_error *err)
{
    struct qs_program *program = machine->program;
    const struct qs_node *node = call->node;
    _Atomic(void *) *kept = &program->prepared[2 * (node - program->graph->nodes) + backward];

    g_clear_pointer(&machine->own_preparation, g_free);
    if (!(backward ? node->op->prepare_backward : node->op->prepare) ||
        (program->matrix_bytes > MOST_PACKED_BYTES && can_stream(program->graph, node)))
        return 0;
    if (!has_constant_operands(program->graph, node)) {
        machine->own_preparation = prepare(machine, call, backward, err);
    } else if (!*kept) {
        pthread_mutex_lock(&program->preparing);
        if (!*kept)
            *kept = prepare(machine, call, backward, err);
        pthread_mutex_unlock(&program->preparing);
    }
    call->prepared = machine->own_preparation ? machine->own_preparation : *kept;
    return call->prepared ? 0 : -1;
}

static int compute(struct qs_machine *machine, struct step *step, struct qs_error *err)
{
    const struct qs_node *node = step->call.node;

    if (machine->skip_products && node->op->linear) {
        memset(machine->out[0]->data, 0, qs_tensor_bytes(machine->out[0]));
        return 0;
    }
    if ((node->op->traits & QS_OP_FUSES) && !machine->homes)
        fuse_stages(machine, step);
    if (prepare_call(machine, &step->call, false, err) < 0)
        return -1;
    return node->op->run(&step->call, err);
}

static int call_node(struct qs_machine *machine, struct step *step, struct qs_error *err)
{
    const struct qs_node *node = step->call.node;

    if (bind_inputs(machine, node, err) < 0 || node->op->infer(&step->call, err) < 0)
        return -1;
    for (size_t i = 0; i < node->output_count; i++)
        if (allocate(machine, &machine->results[i], err) < 0)
            return -1;
    return compute(machine, step, err);
}

static void release_finished(struct qs_machine *machine, const int *values, size_t count,
                             size_t last_run)
{
    for (size_t i = 0; !machine->homes && i < count; i++) {
        if (values[i] == QS_NONE)
            continue;
        const struct qs_link *link = &machine->program->links[values[i]];
        if (!link->is_output &&
            (!link->reader_count || (size_t)link->readers[link->reader_count - 1] <= last_run))
            release(machine, &machine->slots[values[i]]);
    }
}

static int show(const struct qs_machine *machine, const struct qs_observer *observer, int value,
                struct qs_error *err)
{
    if (value == QS_NONE || !is_watched(observer, value))
        return 0;
    return observer->see(observer->context, value, qs_machine_value(machine, value), err);
}

static int run_step(struct qs_machine *machine, struct step *step, struct qs_error *err)
{
    const struct qs_node *nodes = machine->program->graph->nodes;
    const struct qs_node *node = &nodes[step->first];

    step->call = (struct qs_call){.node = node,
                                  .in = machine->in,
                                  .out = machine->out,
                                  .stages = step->stages,
                                  .scratch = &machine->scratch};
    for (size_t i = 0; i < node->output_count; i++) {
        machine->results[i] = (struct qs_parked){.value = node->outputs[i]};
        machine->out[i] = &machine->results[i].tensor;
    }
    int rc = call_node(machine, step, err);
    if (rc < 0)
        qs_error_prefix(err, "node '%s' (%s)", node->name, node->op->name);

    const struct qs_node *last = &nodes[step->last];
    for (size_t i = 0; i < node->output_count; i++) {
        struct qs_parked *result = &machine->results[i];

        result->value = last->outputs[i];
        if (rc < 0 || result->value == QS_NONE) {
            release(machine, result);
        } else {
            release(machine, &machine->slots[result->value]);
            machine->slots[result->value] = *result;
        }
    }
    for (size_t i = 0; rc == 0 && i < node->output_count; i++)
        rc = show(machine, step->observer, last->outputs[i], err);
    for (; node <= last; node++)
        release_finished(machine, node->inputs, node->input_count, step->last);
    release_finished(machine, last->outputs, last->output_count, step->last);
    return rc;
}

int qs_machine_run(struct qs_machine *machine, size_t first, size_t end,
                   const struct qs_observer *observer, struct qs_error *err)
{
    const struct qs_graph *graph = machine->program->graph;
    struct step step = {.end = end, .observer = observer};

    if (qs_blas_reserve(1, err) < 0)
        return -1;
    for (size_t i = 0; first == 0 && i < graph->input_count; i++)
        if (show(machine, observer, graph->inputs[i].value, err) < 0)
            return -1;
    for (step.first = first; step.first < end; step.first = step.last + 1) {
        step.last = step.first;
        if (run_step(machine, &step, err) < 0)
            return -1;
    }
    return 0;
}

int qs_machine_recall(struct qs_machine *machine, size_t node, bool prepare, struct qs_call *call,
                      struct qs_error *err)
{
    *call = (struct qs_call){.node = &machine->program->graph->nodes[node],
                             .in = machine->in,
                             .out = machine->out,
                             .scratch = &machine->scratch};
    for (size_t i = 0; i < call->node->output_count; i++) {
        int value = call->node->outputs[i];

        machine->results[i] = value == QS_NONE ? (struct qs_parked){} : machine->slots[value];
        machine->out[i] = &machine->results[i].tensor;
    }
    if (bind_inputs(machine, call->node, err) < 0)
        return -1;
    return prepare ? prepare_call(machine, call, true, err) : 0;
}
