#include "shell/host.h"

#include <lauxlib.h>

#include "lua/bind/bind.h"
#include "shell/libraries.h"

// library("jupyter" or "markdown"): the functions of that module
static int library(lua_State *L) {
    static ts_module modules[] = {{.name = "jupyter", .package = "libzmq3-dev and libssl-dev"},
                                  {.name = "markdown", .package = "libcmark-gfm-extensions-dev"}};
    const tsh_library *found = ts_module_load(
        &modules[luaL_checkoption(L, 1, NULL, (const char *[]){"jupyter", "markdown", NULL})]);
    if (!found)
        tsl_raise(L);
    lua_newtable(L);
    luaL_setfuncs(L, found->functions, 0);
    return 1;
}

int tsh_open_host(lua_State *L) {
    static const luaL_Reg functions[] = {{"library", library}, {NULL, NULL}};
    luaL_newlib(L, functions);
    tsh_open_guard(L);
    tsh_open_editor(L);
    tsh_open_child(L);
    tsh_open_signals(L);
    tsh_open_pager(L);
    return 1;
}
