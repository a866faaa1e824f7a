// Ctrl-C in Lua code. A hook raises once; while that error unwinds, __close handlers run freely,
// and a second hook raises it again wherever a protected call has caught it.
#include "base/interrupt.h"

#include <lualib.h>
#include <string.h>

#include "lua/bind/bind.h"
#include "lua/bind/library.h"

// Hooks belong to one coroutine, so the signal handler has to know which is running.
static lua_State *volatile running;
static lua_CFunction catchers[3];

// Whether one of the library's __close handlers is running. They are short, and one that is cut off
// leaves its work open for good, such as a model's run.
static bool is_closing(lua_State *L) {
    enum { DEEPEST_HANDLER = 4 };
    lua_Debug frame;
    for (int level = 0; level < DEEPEST_HANDLER && lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "nS", &frame);
        if (strcmp(frame.namewhat, "metamethod") == 0 && strcmp(frame.name, "close") == 0)
            return strncmp(frame.source, "=tshell.", strlen("=tshell.")) == 0;
    }
    return false;
}

static void stop(lua_State *L, lua_Debug *event) {
    if (event->event == LUA_HOOKCOUNT && is_closing(L))
        return;
    lua_sethook(L, NULL, 0, 0);
    if (ts_interrupt_pending())
        tsl_raise(L);
}

static void stop_if_caught(lua_State *L, lua_Debug *event) {
    lua_getinfo(L, "f", event);
    lua_CFunction returning = lua_tocfunction(L, -1);
    lua_pop(L, 1);
    for (int i = 0; returning && i < TS_COUNT(catchers); i++)
        if (returning == catchers[i])
            stop(L, event);
}

void tsl_interrupt_unwind(lua_State *L) {
    lua_sethook(L, stop_if_caught, LUA_MASKRET, 0);
}

static void arm(void) {
    if (running)
        lua_sethook(running, stop, LUA_MASKCOUNT, 1);
}

void tsl_interrupt_request(void) {
    ts_interrupt_set(true);
    arm();
}

void tsl_interrupt_overrun(void) {
    ts_interrupt_set_overdue(true);
    arm();
}

void tsl_interrupt_clear(lua_State *L) {
    ts_interrupt_set(false);
    if (lua_gethook(L) == stop || lua_gethook(L) == stop_if_caught)
        lua_sethook(L, NULL, 0, 0);
}

// Calls the function in the first upvalue, which runs `coroutine`.
static int enter(lua_State *L, lua_State *coroutine) {
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_insert(L, 1);
    running = coroutine ? coroutine : L;
    if (ts_interrupt_pending() && lua_gethook(L) == stop) // it came just before the switch
        arm();
    tsl_gpu_switch saved = tsl_gpu_resume(running);
    int status = lua_pcall(L, lua_gettop(L) - 1, LUA_MULTRET, 0);
    running = L;
    tsl_gpu_return(coroutine, saved);
    if (ts_interrupt_pending())
        tsl_raise(L);
    return status == LUA_OK ? lua_gettop(L) : lua_error(L);
}

static int resume(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTHREAD);
    return enter(L, lua_tothread(L, 1));
}

static int resume_wrapped(lua_State *L) {
    lua_getupvalue(L, lua_upvalueindex(1), 1);
    lua_State *coroutine = lua_tothread(L, -1);
    lua_pop(L, 1);
    return enter(L, coroutine);
}

static int wrap(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    lua_pushvalue(L, lua_upvalueindex(1));
    lua_pushvalue(L, 1);
    lua_call(L, 1, 1);
    lua_pushcclosure(L, resume_wrapped, 1);
    return 1;
}

static void decorate(lua_State *L, const char *name, lua_CFunction decorator) {
    lua_getfield(L, -1, name);
    lua_pushcclosure(L, decorator, 1);
    lua_setfield(L, -2, name);
}

void tsl_interrupt_follow(lua_State *L) {
    running = L;
}

void tsl_interrupt_install(lua_State *L) {
    static const char *const names[TS_COUNT(catchers)] = {"pcall", "xpcall", "load"};
    if (running)
        return;
    for (int i = 0; i < TS_COUNT(catchers); i++) {
        lua_getglobal(L, names[i]);
        catchers[i] = lua_tocfunction(L, -1);
        lua_pop(L, 1);
    }
    lua_getglobal(L, LUA_COLIBNAME);
    decorate(L, "resume", resume);
    decorate(L, "close", resume);
    decorate(L, "wrap", wrap);
    lua_pop(L, 1);
    running = L;
}
