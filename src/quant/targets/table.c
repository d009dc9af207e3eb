/* The table of targets. */
#include "quantscope/target.h"

#include "base/suggest.h"

extern const struct qs_target qs_target_onnxruntime, qs_target_tensorrt;

const struct qs_target *const qs_targets[] = {&qs_target_onnxruntime, &qs_target_tensorrt, nullptr};

static const char *target_name(size_t index)
{
    return qs_targets[index] ? qs_targets[index]->name : nullptr;
}

const struct qs_target *qs_target_find(const char *name, struct qs_error *err)
{
    int index = qs_name_find(name, target_name, "target", err);

    return index < 0 ? nullptr : qs_targets[index];
}

const struct qs_op_rule *qs_target_rule(const struct qs_target *target, const struct qs_op *op)
{
    const struct qs_op_rule *rule = target->rules;

    while (rule->op ? !g_str_equal(rule->op, op->name)
                    : (op->traits & rule->traits) != rule->traits)
        rule++;
    return rule;
}
