/* Conversions between element types. Narrow integers wrap; narrow floats keep their precision. */
#include "base/element.h"
#include "ops/backward/backward.h"
#include "ops/broadcast.h"
#include "ops/table.h"

static int infer_cast(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_element_info *type = qs_type_find(qs_attr_int(call->node, "to", 0), err);

    return type ? qs_infer_broadcast(call, type->dtype, err) : -1;
}

static int convert(const struct qs_call *call, struct qs_error *)
{
    struct qs_tensor *output = call->out[0];

    if (output->dtype == call->in[0]->dtype)
        qs_tensor_assign(output, call->in[0]);
    else
        for (size_t i = 0, count = qs_tensor_count(output); i < count; i++)
            qs_tensor_put(output, i, qs_tensor_get(call->in[0], i));
    return 0;
}

static int run_cast(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_element_info *type = qs_type_find(qs_attr_int(call->node, "to", 0), err);
    int64_t *to = call->out[0]->data;

    convert(call, err);
    if (type->dtype == QS_INT64 && type->size < sizeof *to) {
        int64_t top = (int64_t)1 << (8 * type->size - 1);
        int64_t sign = type->kind == 'i' ? top : 0;

        for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
            to[i] = ((to[i] & (2 * top - 1)) ^ sign) - sign;
    }
    return 0;
}

const struct qs_op qs_op_cast = {QS_ELEMENTWISE("Cast", 9, 1, 1, 0), .infer = infer_cast,
                                 .run = run_cast, .backward = qs_reshape_backward};

static int infer_cast_like(const struct qs_call *call, struct qs_error *)
{
    qs_output_like(call->out[0], call->in[0]);
    call->out[0]->dtype = call->in[1]->dtype;
    return 0;
}

const struct qs_op qs_op_cast_like = {
    .name = "CastLike",
    .since = 15,
    .min_inputs = 2,
    .max_inputs = 2,
    .layout = QS_LAYOUT_ANY,
    .infer = infer_cast_like,
    .run = convert,
    .backward = qs_reshape_backward,
};
