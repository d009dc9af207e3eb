/* Conversions between element types. Narrow integers wrap; narrow floats keep their precision. */
#include <string.h>

#include "ops/backward/backward.h"
#include "ops/broadcast.h"
#include "ops/table.h"
#include "ops/types.h"

static const struct qs_type_info types[] = {
    [QS_ONNX_FLOAT] = {QS_FLOAT, 32, true},   [QS_ONNX_DOUBLE] = {QS_FLOAT, 64, true},
    [QS_ONNX_FLOAT16] = {QS_FLOAT, 16, true}, [QS_ONNX_BFLOAT16] = {QS_FLOAT, 16, true},
    [QS_ONNX_INT8] = {QS_INT64, 8, true},     [QS_ONNX_UINT8] = {QS_INT64, 8, false},
    [QS_ONNX_INT16] = {QS_INT64, 16, true},   [QS_ONNX_UINT16] = {QS_INT64, 16, false},
    [QS_ONNX_INT32] = {QS_INT64, 32, true},   [QS_ONNX_UINT32] = {QS_INT64, 32, false},
    [QS_ONNX_INT64] = {QS_INT64, 64, true},   [QS_ONNX_UINT64] = {QS_INT64, 64, false},
    [QS_ONNX_BOOL] = {QS_BOOL, 8, false},
};

const struct qs_type_info *qs_type_find(int64_t onnx_type, struct qs_error *err)
{
    if (onnx_type > 0 && onnx_type < (int64_t)G_N_ELEMENTS(types) && types[onnx_type].bits)
        return &types[onnx_type];
    qs_error_set(err,
                 "ONNX element type %" G_GINT64_FORMAT " is not supported: only floats of 16 "
                 "bits or more, integers of 8 bits or more and booleans are",
                 onnx_type);
    return nullptr;
}

enum qs_onnx_type qs_type_of(enum qs_dtype dtype)
{
    static const enum qs_onnx_type equals[] = {
        [QS_FLOAT] = QS_ONNX_FLOAT, [QS_INT64] = QS_ONNX_INT64, [QS_BOOL] = QS_ONNX_BOOL};

    return equals[dtype];
}

int64_t qs_type_wrap(const struct qs_type_info *type, int64_t value)
{
    uint64_t top = (uint64_t)1 << (type->bits - 1);
    uint64_t low = (uint64_t)value & (2 * top - 1);

    return (int64_t)(type->is_signed ? (low ^ top) - top : low);
}

static int infer_cast(const struct qs_call *call, struct qs_error *err)
{
    const struct qs_type_info *type = qs_type_find(qs_attr_int(call->node, "to", 0), err);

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
    const struct qs_type_info *type = &types[qs_attr_int(call->node, "to", 0)];
    int64_t *to = call->out[0]->data;

    convert(call, err);
    if (type->dtype == QS_INT64 && type->bits < 64)
        for (size_t i = 0, count = qs_tensor_count(call->out[0]); i < count; i++)
            to[i] = qs_type_wrap(type, to[i]);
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
