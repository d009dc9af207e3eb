#include "base/memory.h"
#include "quantscope/op.h"

const struct qs_tensor *qs_call_input(const struct qs_call *call, size_t index)
{
    return index < call->node->input_count ? call->in[index] : nullptr;
}

void *qs_call_scratch(const struct qs_call *call, size_t bytes, struct qs_error *err)
{
    return qs_scratch_reserve(call->scratch, bytes, err);
}
