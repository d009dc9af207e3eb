/* Policies: asking a Lua function or list of rules about each layer. */
#pragma once

#include "lua/convert.h"
#include "quantscope/experiment.h"

/* One call of qs_policy.decide. */
struct qs_policy_call {
    const char *name;
    const json_t *layers;
    bool calibrated;
    json_t *answer; /* an object to fill; it belongs to the caller */
    size_t layer;   /* the number of the layer being asked about, or 0 */
    bool waits;
    size_t *published_layer; /* optional: kept equal to `layer`, for another process to read */
};

/* Asks the function or rules on top of the stack, and pops them. Raises no Lua error. */
[[nodiscard]] int qs_lua_call_policy(lua_State *lua, struct qs_policy_call *call,
                                     struct qs_error *err);
/* Puts the policy's name, and that of the layer if there is one, before an error. */
int qs_lua_blame(const struct qs_policy_call *call, size_t layer, const char *message,
                 struct qs_error *err);

/* A policy that runs `text` in a sandbox, afresh for each decision. */
[[nodiscard]] struct qs_policy *qs_lua_sandboxed_policy(const char *name, const char *text,
                                                        struct qs_error *err);
