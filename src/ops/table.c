#include "ops/table.h"

#include <stdlib.h>
#include <string.h>

const struct qs_op *const qs_ops[] = {
#define QS_OP(op) &(op),
#include "ops/table.def"
#undef QS_OP
    nullptr,
};

static int compare_name(const void *name, const void *entry)
{
    return strcmp(name, (*(const struct qs_op *const *)entry)->name);
}

const struct qs_op *qs_op_find(const char *name)
{
    const struct qs_op *const *entry =
        (const struct qs_op *const *)bsearch(name, (const void *)qs_ops, G_N_ELEMENTS(qs_ops) - 1,
                                             sizeof(const struct qs_op *), compare_name);

    return entry ? *entry : nullptr;
}
