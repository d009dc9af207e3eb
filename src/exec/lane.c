/* One thread of a run: its batch, its temporaries and its padding. */
#include "exec/runner.h"

struct slot {
    struct qs_scratch scratch;
    struct qs_tensor tensor;
};

static void free_slot(void *data)
{
    struct slot *slot = data;

    g_free(slot->scratch.data);
    g_free(slot);
}

static struct slot *slot_at(struct qs_lane *lane, size_t index)
{
    if (!lane->slots)
        lane->slots = g_ptr_array_new_with_free_func(free_slot);
    while (lane->slots->len <= index)
        g_ptr_array_add(lane->slots, g_new0(struct slot, 1));
    return lane->slots->pdata[index];
}

void qs_lane_release(struct qs_lane *lane)
{
    for (int side = 0; side < QS_SIDES; side++)
        qs_machine_free(lane->machines[side]);
    g_clear_pointer(&lane->slots, g_ptr_array_unref);
    g_clear_pointer(&lane->mask, g_byte_array_unref);
}

int qs_lane_feed(struct qs_lane *lane, struct qs_error *err)
{
    struct qs_machine *exact = lane->machines[QS_EXACT];
    struct qs_machine *rounded = lane->machines[QS_ROUNDED];

    g_clear_pointer(&lane->mask, g_byte_array_unref);
    if (qs_machine_feed(exact, lane->source, &lane->batch, err) < 0)
        return -1;
    if (lane->source->mask) {
        const struct qs_port *port = &qs_machine_graph(exact)->inputs[lane->source->mask - 1];
        const struct qs_tensor *mask = qs_machine_value(exact, port->value);

        lane->mask = g_byte_array_set_size(g_byte_array_new(), (guint)qs_tensor_count(mask));
        for (guint i = 0; i < lane->mask->len; i++)
            lane->mask->data[i] = qs_tensor_get(mask, i) != 0;
    }
    return rounded ? qs_machine_feed_like(rounded, exact, err) : 0;
}

int qs_lane_finish(struct qs_lane *lane, enum qs_side side, const struct qs_observer *observer,
                   struct qs_error *err)
{
    return qs_machine_run(lane->machines[side], lane->runner->reached[side],
                          qs_machine_graph(lane->machines[side])->node_count, observer, err);
}

struct qs_tensor *qs_lane_tensor(struct qs_lane *lane, size_t slot, const struct qs_tensor *like,
                                 struct qs_error *err)
{
    struct slot *own = slot_at(lane, slot);

    own->tensor = *like;
    own->tensor.data = qs_scratch_reserve(&own->scratch, qs_tensor_bytes(like), err);
    return own->tensor.data ? &own->tensor : nullptr;
}

struct qs_tensor *qs_lane_copy(struct qs_lane *lane, size_t slot, const struct qs_tensor *tensor,
                               bool channels_last, struct qs_error *err)
{
    struct qs_tensor *copy = qs_lane_tensor(lane, slot, tensor, err);

    if (copy) {
        copy->channels_last = channels_last && tensor->shape.rank >= 3;
        qs_tensor_assign(copy, tensor);
    }
    return copy;
}

const struct qs_tensor *qs_lane_view(struct qs_lane *lane, size_t slot,
                                     const struct qs_tensor *tensor, bool channels_last,
                                     struct qs_error *err)
{
    struct slot *own = slot_at(lane, slot);

    return qs_tensor_view(tensor, channels_last, &own->scratch, &own->tensor, err) < 0
               ? nullptr
               : &own->tensor;
}

const struct qs_tensor *qs_lane_result(struct qs_lane *lane, size_t slot,
                                       const struct qs_machine *machine, int value,
                                       struct qs_error *err)
{
    const struct qs_graph *graph = qs_machine_graph(machine);
    const struct qs_tensor *tensor = qs_machine_value(machine, value);

    if (!tensor) {
        qs_error_set(err, "nothing computes the output '%s'", graph->values[value].name);
        return nullptr;
    }
    const struct qs_tensor *view = qs_lane_view(lane, slot, tensor, false, err);
    if (view && view->shape.rank && view->shape.dim[0] % lane->batch.rows == 0)
        slot_at(lane, slot)->tensor.shape.dim[0] =
            view->shape.dim[0] / lane->batch.rows * lane->batch.count;
    return view;
}

/* Tokens lie along the first axis of their length in [batch, tokens, features] and its transpose,
 * along the first after the heads in attention, or together with the batch in a matrix. */
struct qs_padding qs_lane_padding(const struct qs_lane *lane, const struct qs_tensor *tensor)
{
    const struct qs_shape *shape = &tensor->shape;
    size_t length = lane->mask ? lane->mask->len / lane->batch.rows : 0;
    ptrdiff_t strides[QS_MAX_RANK];

    if (length < 2 || shape->rank < 2 || !qs_tensor_count(tensor))
        return (struct qs_padding){};
    qs_tensor_strides(tensor, strides);
    if (shape->rank == 2 && shape->dim[0] == lane->mask->len)
        return (struct qs_padding){lane->mask->data, length, length * shape->dim[1], shape->dim[1]};
    for (int axis = shape->rank > 3 ? 2 : 1; shape->rank > 2 && axis < shape->rank; axis++)
        if (shape->dim[axis] == length && shape->dim[0] <= lane->batch.rows)
            return (struct qs_padding){lane->mask->data, length, (size_t)strides[0],
                                       (size_t)strides[axis]};
    return (struct qs_padding){};
}

const struct qs_tensor *qs_lane_unpadded(struct qs_lane *lane, size_t slot,
                                         const struct qs_tensor *tensor, size_t *zeroed,
                                         struct qs_error *err)
{
    struct qs_padding padding = qs_lane_padding(lane, tensor);
    size_t count = 0;

    if (padding.mask)
        tensor = qs_lane_copy(lane, slot, tensor, tensor->channels_last, err);
    for (size_t i = 0, end = tensor && padding.mask ? qs_tensor_count(tensor) : 0; i < end;
         i += padding.token_stride) {
        if (qs_is_padding(&padding, i)) {
            memset((float *)tensor->data + i, 0, padding.token_stride * sizeof(float));
            count += padding.token_stride;
        }
    }
    if (zeroed)
        *zeroed = count;
    return tensor;
}
