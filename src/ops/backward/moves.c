/* Gradients of the ops that only move elements, or turn pairs of them. */
#include "base/memory.h"
#include "base/vector.h"
#include "ops/backward/backward.h"
#include "ops/common.h"

/* The bits of the smallest normal float: a tag below it could be flushed to zero. */
constexpr uint32_t FIRST_TAG = 0x800000U;

void qs_zero_gradients(const struct qs_reverse *reverse, size_t first)
{
    for (size_t i = first; i < reverse->call.node->input_count; i++)
        if (reverse->to[i])
            qs_tensor_fill(reverse->to[i], nullptr);
}

int qs_zero_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    qs_zero_gradients(reverse, 0);
    return 0;
}

int qs_rerun(struct qs_call call, const struct qs_tensor *const *in, struct qs_tensor *out,
             struct qs_error *err)
{
    call.in = in;
    call.out = &out;
    return out ? call.node->op->run(&call, err) : 0;
}

int qs_reshape_backward(const struct qs_reverse *reverse, struct qs_error *)
{
    struct qs_tensor flat = *reverse->call.in[0];

    flat.data = reverse->from[0]->data;
    flat.channels_last = reverse->from[0]->channels_last;
    if (reverse->to[0])
        qs_tensor_assign(reverse->to[0], &flat);
    qs_zero_gradients(reverse, 1);
    return 0;
}

/* A copy of a call, whose float inputs hold a different tag in each element. */
struct tagged {
    struct qs_tensor *tensors; /* inputs, then outputs */
    struct qs_tensor **pointers;
    size_t input_count, count;
};

static int tag_inputs(const struct qs_call *call, struct tagged *tagged, struct qs_error *err)
{
    uint32_t tag = FIRST_TAG;

    for (size_t i = 0; i < tagged->input_count; i++) {
        struct qs_tensor *tensor = &tagged->tensors[i];
        size_t count = call->in[i] ? qs_tensor_count(call->in[i]) : 0;
        float *tags;

        tagged->pointers[i] = (struct qs_tensor *)call->in[i];
        if (!call->in[i] || call->in[i]->dtype != QS_FLOAT)
            continue;
        *tensor = *call->in[i];
        tensor->data = tags = qs_alloc(count, sizeof *tags, err);
        if (!tags)
            return -1;
        for (size_t k = 0; k < count; k++)
            tags[k] = qs_bits_float(tag++);
        tagged->pointers[i] = tensor;
    }
    return 0;
}

static int move_tags(const struct qs_call *original, struct tagged *tagged, struct qs_error *err)
{
    struct qs_call call = *original;

    if (tag_inputs(original, tagged, err) < 0)
        return -1;
    for (size_t i = tagged->input_count; i < tagged->count; i++)
        tagged->pointers[i] = &tagged->tensors[i];
    call.in = (const struct qs_tensor *const *)tagged->pointers;
    call.out = tagged->pointers + tagged->input_count;
    if (call.node->op->infer(&call, err) < 0)
        return -1;
    for (size_t i = 0; i < call.node->output_count; i++) {
        call.out[i]->data = qs_alloc(qs_tensor_bytes(call.out[i]), 1, err);
        if (!call.out[i]->data)
            return -1;
    }
    return call.node->op->run(&call, err);
}

static void return_to_source(struct qs_tensor *gradient, uint32_t first_tag,
                             const struct qs_tensor *tags, const float *from)
{
    size_t limit = qs_tensor_count(gradient);
    float *to = gradient->data;

    for (size_t i = 0, count = qs_tensor_count(tags); i < count; i++) {
        uint32_t place = qs_float_bits(((const float *)tags->data)[i]) - first_tag;

        if (place < limit)
            to[place] += from[i];
    }
}

/* Running the op on tags shows where each output element came from, whatever the op. */
int qs_move_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_node *node = reverse->call.node;
    size_t count = node->input_count + node->output_count;
    g_autofree struct qs_tensor *tensors = g_new0(struct qs_tensor, count);
    g_autofree struct qs_tensor **pointers = g_new0(struct qs_tensor *, count);
    struct tagged tagged = {tensors, pointers, node->input_count, count};
    int rc = move_tags(&reverse->call, &tagged, err);
    uint32_t tag = FIRST_TAG;

    qs_zero_gradients(reverse, 0);
    for (size_t i = 0; rc == 0 && i < node->input_count; i++) {
        for (size_t k = 0; reverse->to[i] && k < node->output_count; k++)
            if (reverse->from[k])
                return_to_source(reverse->to[i], tag, &tensors[node->input_count + k],
                                 reverse->from[k]->data);
        tag += tensors[i].data ? (uint32_t)qs_tensor_count(&tensors[i]) : 0;
    }
    for (size_t i = 0; i < count; i++)
        g_free(tensors[i].data);
    return rc;
}

/* y = cos * x + sin * turned, where `turned` is x after a quarter turn. With tags for the cosines,
 * ones for x and no sines, y shows which entry of the tables each element used. */
static int by_rotary_tables(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    const struct qs_tensor *x = call->in[0];
    const struct qs_tensor *positions = qs_call_input(call, 3);
    const struct qs_tensor one = {.data = (float[]){1}};
    g_autoptr(qs_tensor) zeros = qs_tensor_new(QS_FLOAT, &call->in[1]->shape, err);
    g_autoptr(qs_tensor) table = qs_tensor_new(QS_FLOAT, &call->in[1]->shape, err);
    g_autoptr(qs_tensor) turned = qs_tensor_new(QS_FLOAT, &x->shape, err);
    g_autoptr(qs_tensor) tags = qs_tensor_new(QS_FLOAT, &x->shape, err);
    g_autoptr(qs_tensor) terms = qs_tensor_new(QS_FLOAT, &x->shape, err);

    if (!zeros || !table || !turned || !tags || !terms)
        return -1;
    qs_tensor_fill(table, &one);
    if (qs_rerun(*call, QS_INPUTS(x, zeros, table, positions), turned, err) < 0)
        return -1;
    qs_tensor_fill(terms, &one);
    for (size_t i = 0, count = qs_tensor_count(table); i < count; i++)
        ((float *)table->data)[i] = qs_bits_float(FIRST_TAG + (uint32_t)i);
    if (qs_rerun(*call, QS_INPUTS(terms, table, zeros, positions), tags, err) < 0)
        return -1;
    qs_zero_gradients(reverse, 1);
    for (size_t k = 1; k <= 2; k++) {
        qs_sum_products(terms, reverse->from[0], k == 1 ? x : turned);
        if (reverse->to[k])
            return_to_source(reverse->to[k], FIRST_TAG, tags, terms->data);
    }
    return 0;
}

/* The transpose of a rotation turns the other way. */
int qs_rotary_backward(const struct qs_reverse *reverse, struct qs_error *err)
{
    const struct qs_call *call = &reverse->call;
    g_autoptr(qs_tensor) sines = qs_tensor_new(QS_FLOAT, &call->in[2]->shape, err);

    if (!sines || ((reverse->to[1] || reverse->to[2]) && by_rotary_tables(reverse, err) < 0))
        return -1;
    qs_sum_scaled(sines, call->in[2], -1);
    return qs_rerun(*call, QS_INPUTS(reverse->from[0], call->in[1], sines, qs_call_input(call, 3)),
                    reverse->to[0], err);
}
