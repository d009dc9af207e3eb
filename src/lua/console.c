/* The workbench's prompt. */
#include <string.h>

#include "experiment/report/lua_text.h"
#include "experiment/values.h"
#include "lua/language.h"
#include "lua/runtime.h"

constexpr int LONGEST_SHOWN = 4000;

struct qs_console {
    struct qs_worker *worker;
    struct qs_runtime *runtime; /* made by the first line, on the worker's thread */
};

struct line {
    struct qs_console *console;
    int selected_row;
    char text[];
};

/* Each command becomes a global. Nothing may write to the screen or end the program. The code
 * is stripped of its line numbers, so that no error message points into it. */
static const char setup[] =
    "local function set_up(experiment, say, commands)\n"
    "s, qs, print = experiment, require 'quantscope', say\n"
    "io.write = function(...) say(table.concat { ... }) end\n"
    "os.exit = function() error('press q to leave the workbench', 0) end\n"
    "io.read = function() error('the keyboard belongs to the workbench', 0) end\n"
    "for _, name in ipairs(commands) do\n"
    "  _G[name] = function(...) return experiment[name](experiment, ...) end\n"
    "end end\n"
    "load(string.dump(set_up, true))(...)\n";

/* Tables are shown with their content. */
static void describe_arguments(lua_State *lua)
{
    for (int i = 1; i <= lua_gettop(lua); i++) {
        const char *problem;
        json_t *value = lua_istable(lua, i) ? qs_lua_to_json(lua, i, &problem) : nullptr;
        char shown[LONGEST_SHOWN];

        if (!value)
            continue;
        char *text = qs_lua_literal(value);
        json_decref(value);
        g_strlcpy(shown, text, sizeof shown);
        g_free(text);
        lua_pushstring(lua, shown);
        lua_replace(lua, i);
    }
}

static int say(lua_State *lua)
{
    describe_arguments(lua);
    qs_host_say(qs_runtime_of(lua)->host, QS_NOTE, "%.*s", LONGEST_SHOWN, qs_lua_push_printed(lua));
    return 0;
}

static int set_up(lua_State *lua)
{
    struct qs_experiment *experiment = lua_touserdata(lua, 1);

    if (luaL_loadstring(lua, setup) != LUA_OK)
        return lua_error(lua);
    qs_lua_push_experiment(lua, experiment);
    lua_pushcfunction(lua, say);
    lua_newtable(lua);
    for (size_t i = 0; qs_command_at(i); i++) {
        lua_pushstring(lua, qs_command_at(i)->name);
        lua_rawseti(lua, -2, (lua_Integer)i + 1);
    }
    lua_call(lua, 3, 0);
    return 0;
}

static bool names_command(const char *text)
{
    struct qs_error no_such_command;

    return qs_command_find(text, &no_such_command) != nullptr;
}

/* A line is tried as an expression first. A command's name alone runs it. */
static int evaluate(lua_State *lua)
{
    const struct line *line = lua_touserdata(lua, 1);

    lua_pushinteger(lua, line->selected_row + 1);
    lua_setglobal(lua, "selected");
    lua_pushcfunction(lua, say);
    lua_pushfstring(lua, "return %s%s", line->text, names_command(line->text) ? "()" : "");
    if (luaL_loadbufferx(lua, lua_tostring(lua, -1), lua_rawlen(lua, -1), "=Lua", "t") != LUA_OK) {
        lua_pop(lua, 1);
        if (luaL_loadbufferx(lua, line->text, strlen(line->text), "=Lua", "t") != LUA_OK)
            return lua_error(lua);
    }
    lua_remove(lua, -2);
    lua_call(lua, 0, LUA_MULTRET);
    if (lua_gettop(lua) > 2)
        lua_call(lua, lua_gettop(lua) - 2, 0);
    return 0;
}

static int call(struct qs_runtime *runtime, lua_CFunction function, void *argument,
                struct qs_error *err)
{
    lua_pushcfunction(runtime->lua, function);
    lua_pushlightuserdata(runtime->lua, argument);
    return qs_runtime_call(runtime, 1, 0, err);
}

static int run_line(struct qs_experiment *experiment, void *data, struct qs_error *err)
{
    struct line *line = data;
    struct qs_console *console = line->console;

    if (!console->runtime) {
        console->runtime = qs_runtime_new(qs_experiment_host(experiment), err);
        if (!console->runtime || call(console->runtime, set_up, experiment, err) < 0)
            return -1;
    }
    return call(console->runtime, evaluate, line, err);
}

struct qs_console *qs_console_new(struct qs_worker *worker)
{
    struct qs_console *console = g_new0(struct qs_console, 1);

    console->worker = worker;
    return console;
}

void qs_console_free(struct qs_console *console)
{
    if (console)
        qs_runtime_free(console->runtime);
    g_free(console);
}

uint64_t qs_console_submit(struct qs_console *console, const char *line, int selected_row)
{
    size_t size = strlen(line) + 1;
    struct line *queued = g_malloc0(sizeof *queued + size);

    queued->console = console;
    queued->selected_row = selected_row;
    memcpy(queued->text, line, size);
    g_strstrip(queued->text);
    return qs_worker_call(console->worker, "lua", run_line, queued, g_free);
}
