#include "lua/convert.h"

#include <math.h>
#include <stdio.h>
#include <string.h>

#include "experiment/values.h"

#define HOLDER "quantscope.json"
constexpr int DEEPEST = 16;
constexpr int MOST_VALUES = 1000000;

void qs_lua_push_json(lua_State *lua, const json_t *value)
{
    luaL_checkstack(lua, 3, "the value is nested too deeply");
    switch (value ? json_typeof(value) : JSON_NULL) {
    case JSON_OBJECT:
        lua_createtable(lua, 0, (int)json_object_size(value));
        qs_each_member (value, key, item) {
            qs_lua_push_json(lua, item);
            lua_setfield(lua, -2, key);
        }
        break;
    case JSON_ARRAY:
        lua_createtable(lua, (int)json_array_size(value), 0);
        qs_each_item (value, index, item) {
            qs_lua_push_json(lua, item);
            lua_rawseti(lua, -2, (lua_Integer)index + 1);
        }
        break;
    case JSON_STRING:
        lua_pushlstring(lua, json_string_value(value), json_string_length(value));
        break;
    case JSON_INTEGER:
        lua_pushinteger(lua, json_integer_value(value));
        break;
    case JSON_REAL:
        lua_pushnumber(lua, json_real_value(value));
        break;
    case JSON_TRUE:
    case JSON_FALSE:
        lua_pushboolean(lua, json_is_true(value));
        break;
    default:
        lua_pushnil(lua);
        break;
    }
}

static int release_holder(lua_State *lua)
{
    json_t **place = luaL_checkudata(lua, 1, HOLDER);

    json_decref(*place);
    *place = nullptr;
    return 0;
}

json_t **qs_lua_push_holder(lua_State *lua)
{
    json_t **place = lua_newuserdatauv(lua, sizeof *place, 0);

    *place = nullptr;
    if (luaL_newmetatable(lua, HOLDER)) {
        lua_pushcfunction(lua, release_holder);
        lua_setfield(lua, -2, "__gc");
        lua_pushcfunction(lua, release_holder);
        lua_setfield(lua, -2, "__close");
    }
    lua_setmetatable(lua, -2);
    lua_toclose(lua, -1);
    return place;
}

struct conversion {
    lua_State *lua;
    size_t values;
    const char *problem;
};

static json_t *convert(struct conversion *conversion, int index, int depth);

static json_t *fail(struct conversion *conversion, const char *problem, json_t *unfinished)
{
    if (!conversion->problem)
        conversion->problem = problem;
    json_decref(unfinished);
    return nullptr;
}

static int compare_keys(const void *a, const void *b)
{
    return strcmp(*(const char *const *)a, *(const char *const *)b);
}

/* Lua's order of keys differs from run to run, and what is saved should not. */
static json_t *sorted(json_t *object)
{
    size_t count = 0;
    const char **keys = calloc(json_object_size(object), sizeof *keys);

    if (!keys)
        return object;
    qs_each_member (object, key, value)
        keys[count++] = key;
    qsort(keys, count, sizeof *keys, compare_keys);
    json_t *result = json_object();
    for (size_t i = 0; i < count; i++)
        json_object_set(result, keys[i], json_object_get(object, keys[i]));
    free(keys);
    json_decref(object);
    return result;
}

static json_t *convert_table(struct conversion *conversion, int index, int depth)
{
    lua_State *lua = conversion->lua;
    lua_Integer length = (lua_Integer)lua_rawlen(lua, index);
    json_t *result = length ? json_array() : json_object();

    if (depth > DEEPEST || !lua_checkstack(lua, 4))
        return fail(conversion, "a table that is nested too deeply", result);
    for (lua_Integer i = 1; i <= length; i++) {
        lua_rawgeti(lua, index, i);
        if (json_array_append_new(result, convert(conversion, lua_gettop(lua), depth + 1)) < 0)
            return fail(conversion, "a list that is too long", result);
        lua_pop(lua, 1);
    }
    for (lua_pushnil(lua); lua_next(lua, index); lua_pop(lua, 1)) {
        if (lua_isinteger(lua, -2) && lua_tointeger(lua, -2) >= 1 &&
            lua_tointeger(lua, -2) <= length)
            continue;
        if (length || lua_type(lua, -2) != LUA_TSTRING)
            return fail(conversion, "a table that is neither a list nor a set of names", result);
        if (json_object_set_new(result, lua_tostring(lua, -2),
                                convert(conversion, lua_gettop(lua), depth + 1)) < 0)
            return fail(conversion, "a name that is not UTF-8", result);
    }
    if (json_object_size(result))
        return sorted(result);
    if (length)
        return result;
    json_decref(result);
    return json_array();
}

static json_t *convert(struct conversion *conversion, int index, int depth)
{
    lua_State *lua = conversion->lua;

    if (++conversion->values > MOST_VALUES)
        return fail(conversion, "a table that is too large", nullptr);
    switch (lua_type(lua, index)) {
    case LUA_TNONE:
    case LUA_TNIL:
        return json_null();
    case LUA_TBOOLEAN:
        return json_boolean(lua_toboolean(lua, index));
    case LUA_TNUMBER:
        if (lua_isinteger(lua, index))
            return json_integer(lua_tointeger(lua, index));
        if (!isfinite(lua_tonumber(lua, index)))
            return fail(conversion, "a number that is not finite", nullptr);
        return json_real(lua_tonumber(lua, index));
    case LUA_TSTRING:
        if (strlen(lua_tostring(lua, index)) != lua_rawlen(lua, index))
            return fail(conversion, "text with a zero byte", nullptr);
        return json_string_nocheck(lua_tostring(lua, index));
    case LUA_TTABLE:
        return convert_table(conversion, index, depth);
    default:
        return fail(conversion, lua_isfunction(lua, index) ? "a function" : "an object", nullptr);
    }
}

json_t *qs_lua_to_json(lua_State *lua, int index, const char **problem)
{
    struct conversion conversion = {.lua = lua};
    int top = lua_gettop(lua);
    json_t *value = convert(&conversion, lua_absindex(lua, index), 0);

    lua_settop(lua, top);
    *problem = conversion.problem ? conversion.problem : "a value that is too large";
    return value;
}

const char *qs_lua_push_printed(lua_State *lua)
{
    int count = lua_gettop(lua);
    luaL_Buffer line;

    luaL_buffinit(lua, &line);
    for (int i = 1; i <= count; i++) {
        luaL_addstring(&line, i > 1 ? "  " : "");
        luaL_tolstring(lua, i, nullptr);
        luaL_addvalue(&line);
    }
    luaL_pushresult(&line);
    return lua_tostring(lua, -1);
}

int qs_lua_load_text(lua_State *lua, const char *name, const char *text)
{
    char chunk_name[FILENAME_MAX];

    /* A first line such as #!/usr/bin/env is skipped, but still counted. */
    if (text[0] == '#')
        text += strcspn(text, "\n");
    (void)snprintf(chunk_name, sizeof chunk_name, "@%s", name);
    return luaL_loadbufferx(lua, text, strlen(text), chunk_name, "t");
}

const char *qs_lua_error_text(lua_State *lua)
{
    return lua_type(lua, -1) == LUA_TSTRING ? lua_tostring(lua, -1) : "an error that is not text";
}
