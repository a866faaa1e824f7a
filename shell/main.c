// The tshell program: a Lua state with the library in it, handed to the command line in cli.lua.
#include <lauxlib.h>
#include <lualib.h>
#include <signal.h>
#include <stdio.h>

#include "base/interrupt.h"
#include "lua/bind/library.h"
#include "shell/host.h"

extern const tsl_chunk tsl_shell_chunks[];

static int start(lua_State *L) {
    char **words = lua_touserdata(L, 1);
    luaL_openlibs(L);
    tsl_interrupt_install(L);
    tsl_preload(L, tsl_shell_chunks);
    luaL_requiref(L, "tshell.shell.host", tsh_open_host, false);
    luaL_requiref(L, "tshell", luaopen_tshell, false);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "tshell.shell.cli");
    lua_call(L, 1, 1);
    lua_newtable(L);
    for (int i = 0; words[i]; i++) {
        lua_pushstring(L, words[i]);
        lua_rawseti(L, -2, i);
    }
    lua_gc(L, LUA_GCRESTART);
    tsh_catch_signals();
    lua_call(L, 1, 1);
    return 1;
}

int main(int count, char **words) {
    (void)count;
    lua_State *L = luaL_newstate();
    if (!L) {
        fputs("tshell: out of memory\n", stderr);
        return 1;
    }
    lua_gc(L, LUA_GCSTOP); // start-up makes no garbage worth looking for
    lua_pushcfunction(L, start);
    lua_pushlightuserdata(L, (void *)words);
    int status = 1;
    if (lua_pcall(L, 1, 1, 0) == LUA_OK)
        status = (int)lua_tointeger(L, -1);
    else if (ts_interrupt_pending())
        status = 130;
    else
        fprintf(stderr, "tshell: %s\n", lua_tostring(L, -1));
    signal(SIGINT, SIG_DFL);
    tsl_interrupt_clear(L);
    lua_close(L);
    if (fflush(stdout) != 0 || ferror(stdout)) {
        fputs("tshell: cannot write to standard output\n", stderr);
        return 1;
    }
    return status;
}
