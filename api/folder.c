// The C API for folders of test data, which runs the command's own Lua in a state of its own.
#include <lualib.h>
#include <pthread.h>
#include <stdio.h>

#include "api/tshell.h"
#include "lua/bind/bind.h"
#include "lua/bind/library.h"

typedef struct {
    const char *folder, *graph;
    int verbosity;
    bool fail_fast;
} request;

static int run(lua_State *L) {
    const request *r = lua_touserdata(L, 1);
    luaL_openlibs(L);
    luaL_requiref(L, "tshell", luaopen_tshell, false);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "tshell.onnx.runner");
    lua_call(L, 1, 1);
    lua_getfield(L, -1, "check_folder");
    lua_pushstring(L, r->folder);
    lua_pushinteger(L, r->verbosity);
    lua_pushstring(L, r->graph);
    lua_pushboolean(L, r->fail_fast);
    lua_call(L, 4, 0);
    return 0;
}

static ts_status run_in_new_state(request *r) {
    lua_State *L = luaL_newstate();
    if (!L)
        return ts_fail("out of memory");
    lua_pushcfunction(L, run);
    lua_pushlightuserdata(L, r);
    char problem[TS_MESSAGE_SIZE] = "";
    if (lua_pcall(L, 1, 0, 0) != LUA_OK)
        snprintf(problem, sizeof problem, "%s",
                 lua_isstring(L, -1) ? lua_tostring(L, -1) : "it failed");
    lua_close(L);
    fflush(stdout);
    return *problem ? ts_fail("%s", problem) : TS_OK;
}

int tshell_run_folder(const char *folder, int verbosity, int graph_format, int mode) {
    static const char *const formats[] = {NULL, "json", "dot"};
    if (!folder)
        return ts_fail("the folder is NULL");
    if (verbosity < 0 || verbosity == 3 || verbosity > 4)
        return ts_fail("the verbosity must be 0, 1, 2 or 4, not %d", verbosity);
    if (graph_format < 0 || graph_format >= TS_COUNT(formats) || mode < 0 ||
        mode > TSHELL_FAIL_FAST)
        return ts_fail("the graph format %d or the mode %d is unknown", graph_format, mode);
    // The bindings and HDF5 have settings for the whole process, and the output must not be mixed.
    static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
    pthread_mutex_lock(&turn);
    ts_status status = run_in_new_state(&(request){folder, formats[graph_format], verbosity, mode});
    pthread_mutex_unlock(&turn);
    return status;
}
