/* Between Lua values and JSON. These functions may raise Lua errors. */
#pragma once

#include <jansson.h>
#include <lauxlib.h>
#include <lua.h>

/* Null becomes nil. */
void qs_lua_push_json(lua_State *lua, const json_t *value);
/* Pushes a userdata that owns a value, so that a Lua error cannot leak it. The place that is
 * returned starts as nullptr. */
json_t **qs_lua_push_holder(lua_State *lua);
/* A new reference, or nullptr with a static phrase in *problem; it raises no error. A table with
 * only the keys 1 to n, or none, becomes an array. */
json_t *qs_lua_to_json(lua_State *lua, int index, const char **problem);
/* The arguments of `print` as one line, which is pushed. */
const char *qs_lua_push_printed(lua_State *lua);
/* Loads source text, never bytecode, as the function of the file `name`. Gives Lua's status. */
int qs_lua_load_text(lua_State *lua, const char *name, const char *text);
/* The error on top of the stack as text, without calling any of the user's code. */
const char *qs_lua_error_text(lua_State *lua);
