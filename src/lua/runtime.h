/* An interpreter with all of Lua, for the user's own programs: scripts, metrics and the prompt. */
#pragma once

#include "lua/convert.h"
#include "quantscope/experiment.h"

struct qs_runtime {
    lua_State *lua;
    const struct qs_host *host; /* is asked whether to go on; borrowed */
    const json_t *options;      /* that qs.open starts from; borrowed, or nullptr */
    bool cancelled;
    bool is_script; /* it stops once nobody reads what it prints */
    bool failed;    /* the script has, so the work that it leaves open is kept */
};

[[nodiscard]] struct qs_runtime *qs_runtime_new(const struct qs_host *host, struct qs_error *err);
void qs_runtime_free(struct qs_runtime *runtime);
struct qs_runtime *qs_runtime_of(lua_State *lua);

/* Lets the host cancel what this Lua thread is about to run. */
void qs_runtime_watch(lua_State *lua);
/* lua_pcall on the runtime's own stack, with the error or cancellation put into `err`. */
[[nodiscard]] int qs_runtime_call(struct qs_runtime *runtime, int arguments, int results,
                                  struct qs_error *err);
/* Runs source text, which leaves `results` values on the stack. */
[[nodiscard]] int qs_runtime_run(struct qs_runtime *runtime, const char *name, const char *text,
                                 int results, struct qs_error *err);
/* Raises `err` as a Lua error. A cancellation cannot be caught for good. */
int qs_runtime_raise(lua_State *lua, const struct qs_error *err);

/* callbacks.c. Both refer to the value at `index`, and must be freed before the runtime is, or by
 * its garbage collector. */
struct qs_policy *qs_runtime_policy(lua_State *lua, int index);
struct qs_scorer *qs_runtime_scorer(lua_State *lua, int index);

/* module.c */

int qs_lua_open_module(lua_State *lua);
/* Pushes an experiment that belongs to somebody else. */
void qs_lua_push_experiment(lua_State *lua, struct qs_experiment *experiment);
