/* What comes before and after a product: checks, the bias, and the fused stages. */
#include "base/vector.h"
#include "ops/linear/linear.h"

constexpr int CHUNK = 2048; /* floats that go through all stages while in the first-level cache */

int qs_linear_check(const struct qs_call *call, size_t rows, struct qs_error *err)
{
    const struct qs_tensor *bias = qs_call_input(call, 2);

    for (size_t i = 0; i < call->node->input_count; i++)
        if (call->in[i] && call->in[i]->dtype != QS_FLOAT)
            return qs_error_set(err, "input %zu is %s, but must be float", i,
                                qs_dtype_name(call->in[i]->dtype));
    if (bias && rows && qs_tensor_count(bias) != rows)
        return qs_error_set(err, "the bias %s does not fit %zu output channels",
                            qs_shape_text(&bias->shape).text, rows);
    return 0;
}

const float *qs_linear_bias(const struct qs_call *call)
{
    const struct qs_tensor *bias = qs_call_input(call, 2);

    return bias ? bias->data : nullptr;
}

void qs_fill_rows(float *to, size_t count, const float *bias, size_t width)
{
    size_t total = count * width;

    if (!bias || !total) {
        memset(to, 0, total * sizeof *to);
        return;
    }
    memcpy(to, bias, width * sizeof *to);
    for (size_t done = width, run = width; done < total; done += run) {
        run = done <= CHUNK ? done : run;
        memcpy(to + done, to, MIN(run, total - done) * sizeof *to);
    }
}

QS_VECTORIZED static void clamp(float *values, size_t count, float low, float high)
{
    for (size_t i = 0; i < count; i++)
        values[i] = qs_clamp(values[i], low, high);
}

QS_VECTORIZED static void add(float *restrict values, const float *restrict addend, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] += addend[i];
}

void qs_stages_apply(const struct qs_call *call, size_t first, size_t count)
{
    for (size_t at = first; at < first + count; at += CHUNK) {
        float *values = (float *)call->out[0]->data + at;
        size_t length = MIN(CHUNK, first + count - at);

        for (size_t i = 0; i < call->stage_count; i++) {
            const struct qs_stage *stage = &call->stages[i];

            if (stage->kind == QS_STAGE_CLAMP)
                clamp(values, length, stage->low, stage->high);
            else if (stage->kind == QS_STAGE_ADD)
                add(values, stage->addend + at, length);
            else
                qs_grid_apply(&stage->grid, values, values, length);
        }
    }
}
