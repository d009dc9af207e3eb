/* Every op, for the table and for the rewrites that look for patterns. */
#pragma once

#include "ops/linear/linear.h"
#include "quantscope/op.h"

#define QS_OP(op) extern const struct qs_op op;
#include "ops/table.def"
#undef QS_OP
