/* Lua functions that an experiment calls: a script's own policy, and metrics. */
#include <math.h>

#include "lua/language.h"
#include "lua/policy.h"
#include "lua/runtime.h"

/* A value in the registry, called on a Lua thread of its own: the thread that handed it over may
 * be a coroutine that has ended since. */
struct callback {
    struct qs_runtime *runtime;
    lua_State *thread; /* holds the value at 1 */
    int anchor;
};

struct function_policy {
    struct qs_policy policy;
    struct callback callback;
};

struct function_scorer {
    struct qs_scorer scorer;
    struct callback callback;
    bool owns_runtime;
};

struct sample {
    const struct qs_tensor *const *outputs, *const *float_outputs;
    size_t output_count;
    const int64_t *label;
};

static struct callback callback_new(lua_State *lua, int index)
{
    struct callback callback = {.runtime = qs_runtime_of(lua)};

    index = lua_absindex(lua, index);
    callback.thread = lua_newthread(lua);
    callback.anchor = luaL_ref(lua, LUA_REGISTRYINDEX);
    lua_pushvalue(lua, index);
    lua_xmove(lua, callback.thread, 1);
    return callback;
}

static void callback_free(const struct callback *callback)
{
    luaL_unref(callback->thread, LUA_REGISTRYINDEX, callback->anchor);
}

static int callback_end(const struct callback *callback, int rc, struct qs_error *err)
{
    lua_settop(callback->thread, 1);
    return callback->runtime->cancelled ? qs_error_cancel(err) : rc;
}

static json_t *decide(struct qs_policy *policy, const json_t *layers, bool calibrated,
                      struct qs_error *err)
{
    const struct callback *callback = &((struct function_policy *)policy)->callback;
    struct qs_policy_call call = {policy->name, layers, calibrated, .answer = json_object()};

    qs_runtime_watch(callback->thread);
    lua_pushvalue(callback->thread, 1);
    if (callback_end(callback, qs_lua_call_policy(callback->thread, &call, err), err) == 0)
        return call.answer;
    json_decref(call.answer);
    return nullptr;
}

static void free_policy(struct qs_policy *policy)
{
    callback_free(&((struct function_policy *)policy)->callback);
    g_free(policy);
}

struct qs_policy *qs_runtime_policy(lua_State *lua, int index)
{
    struct function_policy policy = {{"policy", nullptr, decide, free_policy},
                                     callback_new(lua, index)};

    return g_memdup2(&policy, sizeof policy);
}

static void push_values(lua_State *lua, const struct qs_tensor *tensor)
{
    size_t count = qs_tensor_count(tensor);

    lua_createtable(lua, (int)count, 0);
    for (size_t i = 0; i < count; i++) {
        lua_pushnumber(lua, qs_tensor_get(tensor, i));
        lua_rawseti(lua, -2, (lua_Integer)i + 1);
    }
}

/* The flat values of the only output, or a list of such lists. */
static void push_outputs(lua_State *lua, const struct qs_tensor *const *outputs, size_t count)
{
    if (count == 1) {
        push_values(lua, outputs[0]);
        return;
    }
    lua_createtable(lua, (int)count, 0);
    for (size_t i = 0; i < count; i++) {
        push_values(lua, outputs[i]);
        lua_rawseti(lua, -2, (lua_Integer)i + 1);
    }
}

static int call_metric(lua_State *lua)
{
    const struct sample *sample = lua_touserdata(lua, 2);

    lua_settop(lua, 1);
    push_outputs(lua, sample->outputs, sample->output_count);
    push_outputs(lua, sample->float_outputs, sample->output_count);
    if (sample->label)
        lua_pushinteger(lua, *sample->label);
    lua_call(lua, lua_gettop(lua) - 1, 1);
    if (lua_isboolean(lua, -1))
        lua_pushnumber(lua, lua_toboolean(lua, -1));
    if (lua_type(lua, -1) != LUA_TNUMBER || !isfinite(lua_tonumber(lua, -1)))
        return luaL_error(lua, "the function must return a finite number or a boolean, not %s",
                          luaL_tolstring(lua, -1, nullptr));
    return 1;
}

static int score_sample(struct qs_scorer *scorer, const struct qs_tensor *const *outputs,
                        const struct qs_tensor *const *float_outputs, size_t output_count,
                        const int64_t *label, double *score, struct qs_error *err)
{
    const struct callback *callback = &((struct function_scorer *)scorer)->callback;
    struct sample sample = {outputs, float_outputs, output_count, label};
    lua_State *lua = callback->thread;

    qs_runtime_watch(callback->thread);
    lua_pushcfunction(lua, call_metric);
    lua_pushvalue(lua, 1);
    lua_pushlightuserdata(lua, &sample);
    if (lua_pcall(lua, 2, 1, 0) != LUA_OK)
        return callback_end(callback, qs_error_set(err, "metric: %s", qs_lua_error_text(lua)), err);
    *score = lua_tonumber(lua, -1);
    return callback_end(callback, 0, err);
}

static void free_scorer(struct qs_scorer *scorer)
{
    struct function_scorer *own = (struct function_scorer *)scorer;

    if (own->owns_runtime)
        qs_runtime_free(own->callback.runtime);
    else
        callback_free(&own->callback);
    g_free(own);
}

struct qs_scorer *qs_runtime_scorer(lua_State *lua, int index)
{
    struct function_scorer scorer = {{score_sample, free_scorer}, callback_new(lua, index), false};

    return g_memdup2(&scorer, sizeof scorer);
}

static struct qs_scorer *scorer_from_text(const char *name, const char *text,
                                          const struct qs_host *host, struct qs_error *err)
{
    struct qs_runtime *runtime = qs_runtime_new(host, err);

    if (!runtime || qs_runtime_run(runtime, name, text, 1, err) < 0) {
        qs_runtime_free(runtime);
        return nullptr;
    }
    if (!lua_isfunction(runtime->lua, -1)) {
        qs_error_set(err, "%s: a metric must return a function", name);
        qs_runtime_free(runtime);
        return nullptr;
    }
    struct qs_scorer *scorer = qs_runtime_scorer(runtime->lua, -1);
    ((struct function_scorer *)scorer)->owns_runtime = true;
    return scorer;
}

const struct qs_language qs_lua_language = {qs_lua_sandboxed_policy, scorer_from_text};
