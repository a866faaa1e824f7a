// What any host of the user's code needs, be it the program or Python. None of it uses Readline.
#include <lauxlib.h>

#include "base/interrupt.h"
#include "base/progress.h"
#include "io/store/transaction.h"
#include "lua/bind/bind.h"
#include "lua/bind/library.h"
#include "shell/host.h"

enum { MOST_FRAMES = 12, MOST_LEVELS = 200 };

// Gives the error with a list of the user's own calls that led to it, innermost first.
static int trace(lua_State *L) {
    lua_createtable(L, 0, 1);
    lua_pushvalue(L, 1);
    lua_setfield(L, -2, "error");
    lua_Debug frame;
    for (int level = 1, count = 0;
         count < MOST_FRAMES && level < MOST_LEVELS && lua_getstack(L, level, &frame); level++) {
        lua_getinfo(L, "Sln", &frame);
        if (!tsl_is_user_frame(&frame))
            continue;
        lua_createtable(L, 0, 3);
        tsl_set_text(L, "source", frame.short_src);
        tsl_set_integer(L, "line", frame.currentline);
        lua_Debug caller;
        bool is_users = lua_getstack(L, level + 1, &caller) && lua_getinfo(L, "Sl", &caller) &&
                        tsl_is_user_frame(&caller);
        tsl_set_text(L, "name", is_users ? frame.name : NULL);
        lua_rawseti(L, -2, ++count);
    }
    return 1;
}

// guard(f, ...): "ok" and the results; "error" and a trace; or "interrupted". The only place where
// Ctrl-C ends.
static int guard(lua_State *L) {
    lua_pushcfunction(L, trace);
    lua_insert(L, 1);
    int status = lua_pcall(L, lua_gettop(L) - 2, LUA_MULTRET, 1);
    luaL_checkstack(L, 2, NULL);
    if (ts_interrupt_pending())
        lua_pushliteral(L, "interrupted");
    else
        lua_pushstring(L, status == LUA_OK ? "ok" : "error");
    lua_replace(L, 1);
    bool was_interrupted = ts_interrupt_pending();
    tsl_interrupt_clear(L);
    // Ctrl-C can come between the making of a transaction and its being marked to be closed, and
    // other writers would wait for that one.
    if (was_interrupted && ts_transaction_is_open())
        lua_gc(L, LUA_GCCOLLECT);
    ts_progress(NULL, NULL, 1);
    return lua_gettop(L);
}

// Lua's ipairs counts from 1 and cannot be told otherwise, so it would skip element 0 in silence.
static int checked_ipairs(lua_State *L) {
    if (luaL_getmetafield(L, 1, "counts_from_zero") != LUA_TNIL)
        return luaL_error(L,
                          "ipairs counts from 1, but shapes and tensors count from 0: use pairs");
    luaL_checkany(L, 1);
    return lua_tocfunction(L, lua_upvalueindex(1))(L);
}

void tsh_open_guard(lua_State *L) {
    lua_getglobal(L, "ipairs");
    lua_pushcclosure(L, checked_ipairs, 1);
    lua_setglobal(L, "ipairs");
    lua_pushcfunction(L, guard);
    lua_setfield(L, -2, "guard");
}
