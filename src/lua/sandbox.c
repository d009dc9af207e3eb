/* A policy runs in a child process. Hooks cannot stop Lua inside a pattern match or a finalizer,
 * and pcall swallows their errors; a signal stops anything. */
#include <errno.h>
#include <fcntl.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#include "experiment/values.h"
#include "lua/policy.h"

#define CPU_SECONDS 3
constexpr int CLOCK_SECONDS = 60; /* on a machine too busy to give it those */
#define MEMORY_MIB 128
constexpr int MOST_PRINTED_LINES = 4096;
constexpr int LONGEST_PRINTED_LINE = 1000;
constexpr size_t LARGEST_ANSWER = (size_t)64 << 20;

struct sandboxed {
    struct qs_policy policy;
    char *name, *text;
};

/* What the parent can still read when the child is dead. */
struct last_words {
    size_t layer;
    bool out_of_memory;
};

struct child {
    const char *text;
    struct qs_policy_call *call;
    struct last_words *last_words;
    size_t allocated;
};

static void *allocate(void *context, void *block, size_t old_size, size_t size)
{
    struct child *child = context;
    size_t others = child->allocated - (block ? old_size : 0);

    if (size == 0) {
        free(block);
        child->allocated = others;
        return nullptr;
    }
    block = size <= ((size_t)MEMORY_MIB << 20) - others ? realloc(block, size) : nullptr;
    if (block)
        child->allocated = others + size;
    else
        child->last_words->out_of_memory = true;
    return block;
}

static int print_for_user(lua_State *lua)
{
    json_t *lines = lua_touserdata(lua, lua_upvalueindex(1));
    const char *line = qs_lua_push_printed(lua);

    if (json_array_size(lines) < MOST_PRINTED_LINES)
        json_array_append_new(lines,
                              json_stringn_nocheck(line, strnlen(line, LONGEST_PRINTED_LINE)));
    return 0;
}

static int refuse_global(lua_State *lua)
{
    static const char *const withheld[] = {"io",     "os",       "require", "package", "load",
                                           "dofile", "loadfile", "debug",   nullptr};

    if (lua_type(lua, 2) == LUA_TSTRING && g_strv_contains(withheld, lua_tostring(lua, 2)))
        return luaL_error(lua, "a policy has no '%s'; a batch script has all of Lua",
                          lua_tostring(lua, 2));
    return 0;
}

static void set_up(lua_State *lua, json_t *printed)
{
    static const luaL_Reg libraries[] = {
        {LUA_GNAME, luaopen_base},       {LUA_STRLIBNAME, luaopen_string},
        {LUA_TABLIBNAME, luaopen_table}, {LUA_MATHLIBNAME, luaopen_math},
        {LUA_UTF8LIBNAME, luaopen_utf8}, {LUA_COLIBNAME, luaopen_coroutine},
    };
    static const char setup[] = "load, loadfile, dofile, warn, string.dump = nil\n"
                                "math.randomseed(0)\n"
                                "local say, refuse = ...\n"
                                "print = say\n"
                                "setmetatable(_G, { __index = refuse })";

    for (size_t i = 0; i < G_N_ELEMENTS(libraries); i++) {
        luaL_requiref(lua, libraries[i].name, libraries[i].func, 1);
        lua_pop(lua, 1);
    }
    if (luaL_loadstring(lua, setup) != LUA_OK)
        lua_error(lua);
    lua_pushlightuserdata(lua, printed);
    lua_pushcclosure(lua, print_for_user, 1);
    lua_pushcfunction(lua, refuse_global);
    lua_call(lua, 2, 0);
}

static int run_file(lua_State *lua)
{
    struct child *child = lua_touserdata(lua, 1);

    set_up(lua, json_object_get(child->call->answer, "printed"));
    if (qs_lua_load_text(lua, child->call->name, child->text) != LUA_OK)
        lua_error(lua);
    lua_call(lua, 0, 1);
    return 1;
}

static void set_deadlines(void)
{
    sigset_t deadlines;

    sigfillset(&deadlines);
    sigdelset(&deadlines, SIGPROF);
    sigdelset(&deadlines, SIGALRM);
    (void)signal(SIGPROF, SIG_DFL);
    (void)signal(SIGALRM, SIG_DFL);
    sigprocmask(SIG_SETMASK, &deadlines, nullptr);
    setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = CPU_SECONDS}, nullptr);
    alarm(CLOCK_SECONDS);
}

static int evaluate(struct child *child, struct qs_error *err)
{
    lua_State *lua = lua_newstate(allocate, child);

    if (!lua)
        return qs_lua_blame(child->call, 0, "out of memory", err);
    lua_pushcfunction(lua, run_file);
    lua_pushlightuserdata(lua, child);
    if (lua_pcall(lua, 1, 1, 0) != LUA_OK)
        return qs_lua_blame(child->call, 0, qs_lua_error_text(lua), err);
    return qs_lua_call_policy(lua, child->call, err);
}

/* Writes the answer, or the error as a JSON string. */
[[noreturn]] static void run_child(struct child *child, int output)
{
    struct qs_error err;

    set_deadlines();
    child->call->answer = json_pack("{s[]}", "printed");
    json_t *reply = evaluate(child, &err) < 0 ? qs_json_raw(err.message) : child->call->answer;
    _exit(json_dumpfd(qs_json_valid(reply), output, JSON_ENCODE_ANY | JSON_COMPACT) < 0);
}

static json_t *read_reply(int input)
{
    g_autoptr(GString) text = g_string_new(nullptr);
    char block[16384];
    ssize_t got;

    while ((got = read(input, block, sizeof block)) != 0 && text->len < LARGEST_ANSWER) {
        if (got < 0 && errno != EINTR)
            return nullptr;
        g_string_append_len(text, block, MAX(got, 0));
    }
    return json_loadb(text->str, text->len, JSON_DECODE_ANY, nullptr);
}

static json_t *await_child(pid_t pid, int input, const struct child *child, struct qs_error *err)
{
    g_autoptr(json_t) reply = read_reply(input);
    const char *problem = "the policy failed without an answer";
    const struct last_words *last_words = child->last_words;
    int status = 0;

    close(input);
    while (waitpid(pid, &status, 0) < 0 && errno == EINTR)
        continue;
    if (json_is_object(reply))
        return g_steal_pointer(&reply);
    if (last_words->out_of_memory)
        problem = "the policy went past its memory limit of " G_STRINGIFY(MEMORY_MIB) " MiB";
    else if (WIFSIGNALED(status) && (WTERMSIG(status) == SIGPROF || WTERMSIG(status) == SIGALRM))
        problem = "the policy went past its time limit of " G_STRINGIFY(CPU_SECONDS) " seconds";
    if (json_is_string(reply) && !last_words->out_of_memory)
        qs_error_set(err, "%s", json_string_value(reply));
    else
        qs_lua_blame(child->call, last_words->layer, problem, err);
    return nullptr;
}

static json_t *ask_child(struct child *child, struct qs_error *err)
{
    int ends[2];

    if (pipe2(ends, O_CLOEXEC) < 0) {
        qs_lua_blame(child->call, 0, g_strerror(errno), err);
        return nullptr;
    }
    pid_t pid = fork();
    if (pid == 0) {
        close(ends[0]);
        run_child(child, ends[1]);
    }
    if (pid < 0) {
        qs_lua_blame(child->call, 0, g_strerror(errno), err);
        close(ends[0]);
    }
    close(ends[1]);
    return pid < 0 ? nullptr : await_child(pid, ends[0], child, err);
}

static json_t *decide(struct qs_policy *policy, const json_t *layers, bool calibrated,
                      struct qs_error *err)
{
    struct last_words *last_words = mmap(nullptr, sizeof *last_words, PROT_READ | PROT_WRITE,
                                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    struct qs_policy_call call = {.name = policy->name, .layers = layers, .calibrated = calibrated};
    struct child child = {policy->text, &call, last_words, 0};

    if (last_words == MAP_FAILED) {
        qs_lua_blame(&call, 0, g_strerror(errno), err);
        return nullptr;
    }
    call.published_layer = &last_words->layer;
    json_t *answer = ask_child(&child, err);
    munmap(last_words, sizeof *last_words);
    return answer;
}

static void free_policy(struct qs_policy *policy)
{
    struct sandboxed *sandboxed = (struct sandboxed *)policy;

    g_free(sandboxed->name);
    g_free(sandboxed->text);
    g_free(sandboxed);
}

struct qs_policy *qs_lua_sandboxed_policy(const char *name, const char *text, struct qs_error *)
{
    struct sandboxed *sandboxed = g_new(struct sandboxed, 1);

    sandboxed->name = g_strdup(name);
    sandboxed->text = g_strdup(text);
    sandboxed->policy = (struct qs_policy){sandboxed->name, sandboxed->text, decide, free_policy};
    return &sandboxed->policy;
}
