/* require "quantscope". Every method of an experiment is a row of the command table. */
#include <string.h>

#include "config.h"
#include "experiment/report/formats.h"
#include "experiment/values.h"
#include "lua/runtime.h"
#include "quantscope/command.h"
#include "quantscope/model.h"

#define EXPERIMENT "quantscope.experiment"

struct handle {
    struct qs_experiment *experiment; /* nullptr once closed */
    bool owned;
    bool busy; /* a command is running, and may be calling back into Lua */
};

/* Pushes a holder with the argument at `index`. */
static json_t **hold_argument(lua_State *lua, int index, const char *what)
{
    json_t **held = qs_lua_push_holder(lua);
    const char *problem;

    *held = qs_lua_to_json(lua, index, &problem);
    if (!*held)
        luaL_error(lua, "%s: cannot take %s", what, problem);
    return held;
}

/* Gives Lua what a call has left in `result`, or raises its error. */
static int finish(lua_State *lua, json_t *const *result, const struct qs_error *err)
{
    if (!*result)
        return qs_runtime_raise(lua, err);
    qs_lua_push_json(lua, *result);
    return json_is_null(*result) ? 0 : 1;
}

static struct handle *check_handle(lua_State *lua, const char *method)
{
    struct handle *handle = luaL_testudata(lua, 1, EXPERIMENT);

    if (!handle)
        luaL_error(lua, "call it with a colon, as in s:%s()", method);
    else if (!handle->experiment)
        luaL_error(lua, "%s: the experiment is closed", method);
    else if (handle->busy)
        luaL_error(lua, "%s cannot be called from within a policy or metric", method);
    return handle;
}

/* Functions have no form in JSON, so the two commands that take one are served here. */
static bool takes_callback(lua_State *lua, struct handle *handle, const char *name)
{
    struct qs_error err = {};

    if (strcmp(name, "metric") == 0 && lua_isfunction(lua, 2)) {
        qs_experiment_set_scorer(handle->experiment, qs_runtime_scorer(lua, 2));
        return true;
    }
    if (strcmp(name, "policy") != 0 || !(lua_isfunction(lua, 2) || lua_istable(lua, 2)))
        return false;
    struct qs_policy *policy = qs_runtime_policy(lua, 2);
    handle->busy = true;
    int rc = qs_experiment_set_policy(handle->experiment, policy, &err);
    handle->busy = false;
    if (rc < 0)
        qs_runtime_raise(lua, &err);
    return true;
}

static int call_command(lua_State *lua)
{
    const struct qs_command *command = lua_touserdata(lua, lua_upvalueindex(1));
    struct handle *handle = check_handle(lua, command->name);
    int given = lua_gettop(lua) - 1;
    struct qs_error err = {};

    if (takes_callback(lua, handle, command->name))
        return 0;
    json_t *arguments = *qs_lua_push_holder(lua) = json_object();
    for (int i = 0; i < given; i++) {
        if (!command->arguments[i].name)
            return luaL_error(lua, "%s takes %d arguments at most", command->name, i);
        json_object_set(arguments, command->arguments[i].name,
                        *hold_argument(lua, i + 2, command->name));
    }
    json_t **result = qs_lua_push_holder(lua);
    handle->busy = true;
    *result = qs_command_run(handle->experiment, command->name, json_incref(arguments), &err);
    handle->busy = false;
    return finish(lua, result, &err);
}

static int close_experiment(lua_State *lua)
{
    struct handle *handle = luaL_checkudata(lua, 1, EXPERIMENT);
    /* As __close, this is given the error that ends the variable's scope. */
    bool failed = qs_runtime_of(lua)->failed || !lua_isnoneornil(lua, 2);

    if (!handle->owned || handle->busy)
        return 0;
    if (handle->experiment && failed)
        qs_experiment_rescue(handle->experiment);
    g_clear_pointer(&handle->experiment, qs_experiment_free);
    return 0;
}

static int find_method(lua_State *lua)
{
    const char *name = luaL_checkstring(lua, 2);
    struct qs_error err = {};

    if (strcmp(name, "close") == 0) {
        lua_pushcfunction(lua, close_experiment);
        return 1;
    }
    const struct qs_command *command = qs_command_find(name, &err);
    if (!command)
        return qs_runtime_raise(lua, &err);
    lua_pushlightuserdata(lua, (void *)command);
    lua_pushcclosure(lua, call_command, 1);
    return 1;
}

static struct handle *push_handle(lua_State *lua)
{
    static const luaL_Reg metamethods[] = {
        {"__index", find_method}, {"__gc", close_experiment}, {"__close", close_experiment}, {}};
    struct handle *handle = lua_newuserdatauv(lua, sizeof *handle, 0);

    *handle = (struct handle){};
    if (luaL_newmetatable(lua, EXPERIMENT))
        luaL_setfuncs(lua, metamethods, 0);
    lua_setmetatable(lua, -2);
    return handle;
}

void qs_lua_push_experiment(lua_State *lua, struct qs_experiment *experiment)
{
    push_handle(lua)->experiment = experiment;
}

/* Pushes holders. The table at `index` goes over the options that the script was started with. */
static const json_t *check_options(lua_State *lua, int index)
{
    json_t *options = *qs_lua_push_holder(lua) = json_object();
    json_t *given = *hold_argument(lua, index, "options");
    struct qs_error err = {};

    if (!json_is_null(given) && !json_is_object(given) &&
        (!lua_istable(lua, index) || json_array_size(given)))
        luaL_error(lua, "options must be a table such as { samples = 512 }");
    json_object_update(options, (json_t *)qs_runtime_of(lua)->options);
    qs_each_member (given, name, value)
        if (qs_options_set(options, name, value, &err) < 0)
            qs_runtime_raise(lua, &err);
    return options;
}

static int open_experiment(lua_State *lua)
{
    const char *model = luaL_checkstring(lua, 1);
    struct qs_error err = {};

    if (lua_gettop(lua) == 2 && lua_istable(lua, 2)) {
        lua_pushnil(lua);
        lua_insert(lua, 2);
    }
    lua_settop(lua, 3);
    const char *data = luaL_optstring(lua, 2, nullptr);
    const json_t *options = check_options(lua, 3);
    /* Lua cannot see how large the experiments are that nothing refers to any more. */
    lua_gc(lua, LUA_GCCOLLECT);
    struct handle *handle = push_handle(lua);
    handle->owned = true;
    handle->experiment = qs_experiment_open(model, data, options, qs_runtime_of(lua)->host, &err);
    return handle->experiment ? 1 : qs_runtime_raise(lua, &err);
}

static int infer(lua_State *lua)
{
    const char *model = luaL_checkstring(lua, 1);
    const char *data = luaL_checkstring(lua, 2);
    const char *output = luaL_optstring(lua, 3, nullptr);
    struct qs_error err = {};

    lua_settop(lua, 4);
    const json_t *options = check_options(lua, 4);
    json_t **result = qs_lua_push_holder(lua);
    *result = qs_infer_file(model, data, output, options, qs_runtime_of(lua)->host, &err);
    return finish(lua, result, &err);
}

static int import(lua_State *lua)
{
    const char *source = luaL_checkstring(lua, 1);
    const char *output = luaL_checkstring(lua, 2);
    struct qs_error err = {};

    lua_settop(lua, 3);
    const json_t *options = check_options(lua, 3);
    json_t **result = qs_lua_push_holder(lua);
    *result = qs_import_file(source, output, options, qs_runtime_of(lua)->host, &err);
    return finish(lua, result, &err);
}

static int info(lua_State *lua)
{
    const char *path = luaL_checkstring(lua, 1);
    json_t **result = qs_lua_push_holder(lua);
    struct qs_error err = {};

    *result = qs_file_describe(path, &err);
    return finish(lua, result, &err);
}

static int moved(lua_State *lua)
{
    char *path =
        qs_path_moved(luaL_checkstring(lua, 1), luaL_checkstring(lua, 2), luaL_checkstring(lua, 3));

    lua_pushstring(lua, path);
    g_free(path);
    return 1;
}

static int to_json(lua_State *lua)
{
    lua_settop(lua, 1);
    json_t **held = hold_argument(lua, 1, "json");
    char *text = qs_format_json(*held);
    json_decref(*held);
    *held = qs_json_raw(g_strchomp(text));
    g_free(text);
    qs_lua_push_json(lua, *held);
    return 1;
}

int qs_lua_open_module(lua_State *lua)
{
    static const luaL_Reg functions[] = {{"open", open_experiment},
                                         {"infer", infer},
                                         {"import", import},
                                         {"info", info},
                                         {"json", to_json},
                                         {"moved", moved},
                                         {}};

    luaL_newlib(lua, functions);
    lua_pushliteral(lua, PACKAGE_VERSION);
    lua_setfield(lua, -2, "version");
    lua_pushinteger(lua, qs_host_rank());
    lua_setfield(lua, -2, "rank");
    return 1;
}
