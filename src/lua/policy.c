/* This also runs in a forked child, so it keeps away from GLib's containers and their locks. */
#include "lua/policy.h"

#include <string.h>

#include "experiment/values.h"

enum {
    CALL = 1, /* places on the stack of `call_policy` */
    POLICY,
};

/* Statistics that calibration brings, and those that a fit brings. */
static bool comes_with_calibration(const char *key)
{
    return (g_str_has_prefix(key, "input_") || g_str_has_prefix(key, "output_")) &&
           !g_str_has_suffix(key, "_shape");
}

static bool is_statistic(const char *key)
{
    return comes_with_calibration(key) || g_str_has_suffix(key, "_db") ||
           strcmp(key, "cosine_error") == 0 || strcmp(key, "worst_channel") == 0;
}

/* The __index of a layer: statistics are served from here, so that their use is noticed. */
static int look_up_statistic(lua_State *lua)
{
    struct qs_policy_call **current = lua_touserdata(lua, lua_upvalueindex(1));
    struct qs_policy_call *call = *current;
    const char *key = lua_type(lua, 2) == LUA_TSTRING ? lua_tostring(lua, 2) : "";

    if (call && is_statistic(key)) {
        json_object_set_new(call->answer, "consults", json_true());
        call->waits |= !call->calibrated && comes_with_calibration(key);
    }
    lua_getfield(lua, lua_upvalueindex(2), key);
    return 1;
}

static void push_layer(lua_State *lua, int handle, const json_t *facts)
{
    lua_newtable(lua);
    lua_newtable(lua);
    lua_pushvalue(lua, handle);
    lua_newtable(lua);
    qs_each_member (facts, key, value) {
        qs_lua_push_json(lua, value);
        lua_setfield(lua, is_statistic(key) ? -2 : -5, key);
    }
    lua_pushcclosure(lua, look_up_statistic, 2);
    lua_setfield(lua, -2, "__index");
    lua_setmetatable(lua, -2);
}

static void enter_layer(struct qs_policy_call *call, size_t number)
{
    call->layer = number;
    if (call->published_layer)
        *call->published_layer = number;
}

/* Pushes a holder with the table at `index` as an object. */
static json_t *hold_table(lua_State *lua, int index, const char *what)
{
    const char *problem;

    index = lua_absindex(lua, index);
    if (!lua_istable(lua, index))
        luaL_error(lua, "%s must be a table such as { weight_bits = 4 }, not a %s", what,
                   luaL_typename(lua, index));
    json_t **held = qs_lua_push_holder(lua);
    *held = qs_lua_to_json(lua, index, &problem);
    if (!*held)
        luaL_error(lua, "%s holds %s", what, problem);
    if (json_array_size(*held))
        luaL_error(lua, "%s must have names, as in { weight_bits = 4 }", what);
    if (json_is_array(*held)) {
        json_decref(*held);
        *held = json_object();
    }
    return *held;
}

static void rule(struct qs_policy_call *call, size_t layer, const char *kind, json_t *settings)
{
    json_t *layer_rules = json_array_get(json_object_get(call->answer, "layers"), layer);

    if (!json_object_get(layer_rules, kind))
        json_object_set_new(layer_rules, kind, json_object());
    json_object_update(json_object_get(layer_rules, kind), settings);
}

static void ask_function(lua_State *lua, struct qs_policy_call *call, int handle)
{
    int top = lua_gettop(lua);

    qs_each_item (call->layers, index, facts) {
        enter_layer(call, index + 1);
        lua_pushvalue(lua, POLICY);
        push_layer(lua, handle, facts);
        /* An error may come of a statistic that is still nil. If not, it comes again later. */
        if (lua_pcall(lua, 1, 1, 0) != LUA_OK) {
            if (!call->waits)
                lua_error(lua);
        } else if (lua_toboolean(lua, -1)) {
            rule(call, index, "name", hold_table(lua, -1, "the result"));
        }
        lua_settop(lua, top);
    }
}

static bool lua_pattern_matches(lua_State *lua, const char *pattern, const char *text)
{
    lua_pushstring(lua, text);
    lua_getfield(lua, -1, "find");
    lua_insert(lua, -2);
    lua_pushstring(lua, pattern);
    lua_call(lua, 2, 1);
    bool matches = lua_toboolean(lua, -1);
    lua_pop(lua, 1);
    return matches;
}

struct selection {
    lua_State *lua;
    const json_t *names; /* of all layers, as keys */
    const json_t *facts;
};

static bool selects(const struct selection *selection, const char *key, const json_t *selector)
{
    const char *name = qs_text_at(selection->facts, "name");
    const char *wanted = json_string_value(selector);

    if (json_is_array(selector)) {
        for (size_t i = 0; i < json_array_size(selector); i++)
            if (selects(selection, key, json_array_get(selector, i)))
                return true;
        return false;
    }
    if (!wanted || !g_utf8_validate(wanted, -1, nullptr))
        return luaL_error(selection->lua, "a rule's %s must be text, or a list of texts", key);
    if (strcmp(key, "op") == 0)
        return g_ascii_strcasecmp(wanted, qs_text_at(selection->facts, "op")) == 0;
    if (strcmp(key, "match") == 0)
        return lua_pattern_matches(selection->lua, wanted, name);
    /* A layer's own name is never read as a pattern. */
    return json_object_get(selection->names, wanted) ? strcmp(wanted, name) == 0
                                                     : g_pattern_match_simple(wanted, name);
}

static bool all_select(const struct selection *selection, json_t *selectors)
{
    qs_each_member (selectors, key, selector)
        if (!selects(selection, key, selector))
            return false;
    return true;
}

static void report_unmatched(struct qs_policy_call *call, lua_Integer number,
                             const json_t *selectors, json_t *settings)
{
    g_autofree char *text = json_dumps(selectors, 0);

    json_array_append_new(json_object_get(call->answer, "unmatched"),
                          json_sprintf("rule %lld %s", (long long)number, text ? text : ""));
    json_array_append(json_object_get(call->answer, "unused"), settings);
}

/* The library knows the tensors, and matches them. */
static void add_tensor_rule(lua_State *lua, struct qs_policy_call *call, json_t *tensor,
                            json_t *settings)
{
    if (json_is_array(tensor)) {
        qs_each_item (tensor, index, item)
            add_tensor_rule(lua, call, item, settings);
    } else if (!json_is_string(tensor) ||
               !g_utf8_validate(json_string_value(tensor), -1, nullptr)) {
        luaL_error(lua, "a rule's tensor must be text, or a list of texts");
    } else {
        json_array_append_new(json_object_get(call->answer, "tensors"),
                              json_pack("{sO sO}", "tensor", tensor, "settings", settings));
    }
}

/* Takes `counts_as` out of the settings. */
static const char *rule_kind(lua_State *lua, json_t *settings)
{
    bool by_name = json_object_get(settings, "name") || json_object_get(settings, "match");
    const char *const *kind = qs_rule_kinds;

    if (!json_object_get(settings, "counts_as"))
        return qs_rule_kinds[by_name ? QS_FROM_NAME_RULE : QS_FROM_TYPE_RULE];
    while (*kind && g_strcmp0(*kind, qs_text_at(settings, "counts_as")) != 0)
        kind++;
    if (!*kind)
        luaL_error(lua, "counts_as must be default, option, type, name or edit");
    json_object_del(settings, "counts_as");
    return *kind;
}

static void move_member(json_t *to, json_t *from, const char *key)
{
    json_object_set(to, key, json_object_get(from, key));
    json_object_del(from, key);
}

static void apply_rule(lua_State *lua, struct qs_policy_call *call, lua_Integer number,
                       const json_t *names)
{
    static const char *const selector_keys[] = {"name", "match", "op", "tensor"};
    json_t *settings = hold_table(lua, -1, "each rule");
    json_t *selectors = *qs_lua_push_holder(lua) = json_object();
    struct selection selection = {lua, names, nullptr};
    const char *kind = rule_kind(lua, settings);
    bool matched = false;

    for (size_t i = 0; i < G_N_ELEMENTS(selector_keys); i++)
        move_member(selectors, settings, selector_keys[i]);
    if (json_object_size(selectors) == 0) {
        move_member(json_object_get(call->answer, "options"), settings, "target");
        move_member(json_object_get(call->answer, "options"), settings, "seed");
    }
    if (json_object_get(selectors, "tensor")) {
        if (json_object_size(selectors) > 1)
            luaL_error(lua, "a rule names either tensors or layers, not both");
        add_tensor_rule(lua, call, json_object_get(selectors, "tensor"), settings);
        return;
    }
    for (size_t i = 0; i < json_array_size(call->layers); i++) {
        selection.facts = json_array_get(call->layers, i);
        if (all_select(&selection, selectors)) {
            rule(call, i, kind, settings);
            matched = true;
        }
    }
    if (!matched)
        report_unmatched(call, number, selectors, settings);
}

static bool has_named_keys(lua_State *lua, int index)
{
    for (lua_pushnil(lua); lua_next(lua, index); lua_pop(lua, 1))
        if (!lua_isinteger(lua, -2) || lua_tointeger(lua, -2) < 1 ||
            lua_tointeger(lua, -2) > (lua_Integer)lua_rawlen(lua, index)) {
            lua_pop(lua, 2);
            return true;
        }
    return false;
}

static void ask_rules(lua_State *lua, struct qs_policy_call *call)
{
    json_t *names = *qs_lua_push_holder(lua) = json_object();
    lua_Integer count = (lua_Integer)lua_rawlen(lua, POLICY);
    int top = lua_gettop(lua);

    qs_each_item (call->layers, index, facts)
        json_object_set_new(names, qs_text_at(facts, "name"), json_true());
    if (has_named_keys(lua, POLICY)) {
        if (count)
            luaL_error(lua, "a list of rules must hold only rules, each in its own { }");
        /* One rule may stand alone. */
        lua_pushvalue(lua, POLICY);
        apply_rule(lua, call, 1, names);
    }
    for (lua_Integer number = 1; number <= count; number++) {
        lua_rawgeti(lua, POLICY, number);
        apply_rule(lua, call, number, names);
        lua_settop(lua, top);
    }
}

static int forget_call(lua_State *lua)
{
    *(struct qs_policy_call **)lua_touserdata(lua, 1) = nullptr;
    return 0;
}

/* A layer that the policy keeps may outlive the call, so it gets a handle that is emptied. */
static int push_handle(lua_State *lua, struct qs_policy_call *call)
{
    *(struct qs_policy_call **)lua_newuserdatauv(lua, sizeof call, 0) = call;
    lua_newtable(lua);
    lua_pushcfunction(lua, forget_call);
    lua_setfield(lua, -2, "__close");
    lua_setmetatable(lua, -2);
    lua_toclose(lua, -1);
    return lua_gettop(lua);
}

static int call_policy(lua_State *lua)
{
    struct qs_policy_call *call = lua_touserdata(lua, CALL);

    if (lua_isfunction(lua, POLICY))
        ask_function(lua, call, push_handle(lua, call));
    else if (lua_istable(lua, POLICY))
        ask_rules(lua, call);
    else
        return luaL_error(lua, "a policy must return a function or a list of rules, not %s",
                          luaL_typename(lua, POLICY));
    return 0;
}

int qs_lua_blame(const struct qs_policy_call *call, size_t layer, const char *message,
                 struct qs_error *err)
{
    const char *name = qs_text_at(json_array_get(call->layers, layer - 1), "name");
    bool names_file = g_str_has_prefix(message, call->name);

    if (name)
        return qs_error_set(err, "%s%s%s (for layer '%s')", names_file ? "" : call->name,
                            names_file ? "" : ": ", message, name);
    return qs_error_set(err, "%s%s%s", names_file ? "" : call->name, names_file ? "" : ": ",
                        message);
}

int qs_lua_call_policy(lua_State *lua, struct qs_policy_call *call, struct qs_error *err)
{
    json_t *results = json_array();

    for (size_t i = 0; i < json_array_size(call->layers); i++)
        json_array_append_new(results, json_object());
    json_object_update_new(call->answer, json_pack("{so s{} s[] s[] s[]}", "layers", results,
                                                   "options", "tensors", "unmatched", "unused"));
    lua_pushcfunction(lua, call_policy);
    lua_pushlightuserdata(lua, call);
    lua_rotate(lua, -3, 2);
    int status = lua_pcall(lua, 2, 0, 0);
    if (status != LUA_OK) {
        qs_lua_blame(call, call->layer, qs_lua_error_text(lua), err);
        lua_pop(lua, 1);
        return -1;
    }
    if (call->waits)
        json_object_set_new(call->answer, "waits", json_true());
    return 0;
}
