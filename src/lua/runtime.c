#include "lua/runtime.h"

#include <lualib.h>

#include "experiment/values.h"
#include "lua/language.h"

constexpr int INSTRUCTIONS_BETWEEN_POLLS = 100000;

struct qs_runtime *qs_runtime_of(lua_State *lua)
{
    return *(struct qs_runtime **)lua_getextraspace(lua);
}

static void poll_host(lua_State *lua, lua_Debug *activation);

/* Once cancelled, every instruction fails, so that no pcall can carry on. */
int qs_runtime_raise(lua_State *lua, const struct qs_error *err)
{
    struct qs_runtime *runtime = qs_runtime_of(lua);

    if (err->cancelled) {
        runtime->cancelled = true;
        lua_sethook(lua, poll_host, LUA_MASKCOUNT, 1);
        lua_sethook(runtime->lua, poll_host, LUA_MASKCOUNT, 1);
    }
    return luaL_error(lua, "%s", err->message);
}

static void poll_host(lua_State *lua, lua_Debug *)
{
    struct qs_runtime *runtime = qs_runtime_of(lua);
    struct qs_error err;
    bool stop = runtime->cancelled || (runtime->is_script && ferror(stdout));

    if ((stop ? qs_error_cancel(&err) : qs_host_poll(runtime->host, &err)) < 0)
        qs_runtime_raise(lua, &err);
}

void qs_runtime_watch(lua_State *lua)
{
    qs_runtime_of(lua)->cancelled = false;
    lua_sethook(lua, poll_host, LUA_MASKCOUNT, INSTRUCTIONS_BETWEEN_POLLS);
}

static int set_up(lua_State *lua)
{
    luaL_openlibs(lua);
    luaL_getsubtable(lua, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    lua_pushcfunction(lua, qs_lua_open_module);
    lua_setfield(lua, -2, "quantscope");
    return 0;
}

struct qs_runtime *qs_runtime_new(const struct qs_host *host, struct qs_error *err)
{
    struct qs_runtime *runtime = g_new0(struct qs_runtime, 1);

    runtime->host = host;
    runtime->lua = luaL_newstate();
    if (runtime->lua) {
        *(struct qs_runtime **)lua_getextraspace(runtime->lua) = runtime;
        lua_pushcfunction(runtime->lua, set_up);
        if (lua_pcall(runtime->lua, 0, 0, 0) == LUA_OK)
            return runtime;
    }
    qs_runtime_free(runtime);
    qs_error_set(err, "out of memory: cannot start Lua");
    return nullptr;
}

void qs_runtime_free(struct qs_runtime *runtime)
{
    if (runtime && runtime->lua) {
        lua_sethook(runtime->lua, nullptr, 0, 0);
        lua_close(runtime->lua);
    }
    g_free(runtime);
}

static int error_as_text(lua_State *lua)
{
    luaL_tolstring(lua, 1, nullptr);
    return 1;
}

int qs_runtime_call(struct qs_runtime *runtime, int arguments, int results, struct qs_error *err)
{
    lua_State *lua = runtime->lua;
    int handler = lua_gettop(lua) - arguments;

    qs_runtime_watch(lua);
    lua_pushcfunction(lua, error_as_text);
    lua_insert(lua, handler);
    int status = lua_pcall(lua, arguments, results, handler);
    lua_remove(lua, handler);
    if (status == LUA_OK)
        return 0;
    if (runtime->cancelled)
        qs_error_cancel(err);
    else
        qs_error_set(err, "%s", qs_lua_error_text(lua));
    lua_pop(lua, 1);
    return -1;
}

static int load(struct qs_runtime *runtime, const char *name, const char *text,
                struct qs_error *err)
{
    if (qs_lua_load_text(runtime->lua, name, text) == LUA_OK)
        return 0;
    qs_error_set(err, "%s", qs_lua_error_text(runtime->lua));
    lua_pop(runtime->lua, 1);
    return -1;
}

int qs_runtime_run(struct qs_runtime *runtime, const char *name, const char *text, int results,
                   struct qs_error *err)
{
    return load(runtime, name, text, err) < 0 ? -1 : qs_runtime_call(runtime, 0, results, err);
}

/* Asks before it writes, so that a script whose last line nobody reads still saves its work. */
static int write_if_read(lua_State *lua)
{
    if (ferror(stdout))
        poll_host(lua, nullptr);
    return lua_tocfunction(lua, lua_upvalueindex(1))(lua);
}

static void guard_writer(lua_State *lua, const char *table, const char *name)
{
    lua_getglobal(lua, table);
    lua_getfield(lua, -1, name);
    lua_pushcclosure(lua, write_if_read, 1);
    lua_setfield(lua, -2, name);
    lua_pop(lua, 1);
}

/* Gets the script's function, its path and its arguments. */
static int start_script(lua_State *lua)
{
    char *const *arguments = lua_touserdata(lua, 3);
    const char *path = lua_touserdata(lua, 2);
    int count = 0;

    guard_writer(lua, "_G", "print");
    guard_writer(lua, "io", "write");
    lua_settop(lua, 1);
    lua_newtable(lua);
    lua_pushstring(lua, path);
    lua_rawseti(lua, 2, 0);
    for (; arguments[count]; count++) {
        luaL_checkstack(lua, 2, "too many arguments");
        lua_pushstring(lua, arguments[count]);
        lua_pushvalue(lua, -1);
        lua_rawseti(lua, 2, count + 1);
    }
    lua_rotate(lua, 2, -1);
    lua_setglobal(lua, "arg");
    lua_call(lua, count, 0);
    return 0;
}

int qs_lua_run_script(const char *path, char *const *arguments, const json_t *options,
                      const struct qs_host *host, struct qs_error *err)
{
    g_autofree char *text = qs_text_file_read(path, err);
    struct qs_runtime *runtime = text ? qs_runtime_new(host, err) : nullptr;

    if (!runtime)
        return -1;
    runtime->options = options;
    runtime->is_script = true;
    lua_pushcfunction(runtime->lua, start_script);
    int rc = load(runtime, path, text, err);
    if (rc == 0) {
        lua_pushlightuserdata(runtime->lua, (void *)path);
        lua_pushlightuserdata(runtime->lua, (void *)arguments);
        rc = qs_runtime_call(runtime, 3, 0, err);
    }
    if (rc < 0 && runtime->cancelled && ferror(stdout))
        qs_error_set(err, "%s was stopped: cannot write to standard output", path);
    runtime->failed = rc < 0;
    qs_runtime_free(runtime);
    return rc;
}
