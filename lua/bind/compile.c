// Recording for ts.compile.
#include <stdlib.h>
#include <string.h>

#include "lua/bind/bind.h"
#include "tensor/fuse/deferred.h"

enum { MOST_SHOWN = 64 };

static struct {
    int count;
    char *texts[MOST_SHOWN];
} sources;

static void keep_source(const ts_chain *chain) {
    char *text = sources.count < MOST_SHOWN ? ts_chain_source(chain) : NULL;
    for (int i = 0; text && i < sources.count; i++)
        if (strcmp(text, sources.texts[i]) == 0)
            free(text), text = NULL;
    if (text)
        sources.texts[sources.count++] = text;
}

// record(on): whether it was on
static int record(lua_State *L) {
    bool before = ts_context.defers;
    ts_context.defers = lua_toboolean(L, 1);
    lua_pushboolean(L, before);
    return 1;
}

// watch_chains(on): the source of each chain that was run since it was switched on
static int watch_chains(lua_State *L) {
    ts_deferred_watch(lua_toboolean(L, 1) ? keep_source : NULL);
    lua_createtable(L, sources.count, 0);
    for (; sources.count > 0; free(sources.texts[--sources.count])) {
        lua_pushstring(L, sources.texts[sources.count - 1]);
        lua_rawseti(L, -2, sources.count);
    }
    return 1;
}

// compute(x)
static int compute(lua_State *L) {
    if (tsl_test_header(L, 1) && tsl_test_header(L, 1)->deferred)
        tsl_test_input(L, 1);
    return 0;
}

void tsl_open_compile(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"record", record}, {"watch_chains", watch_chains}, {"compute", compute}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
