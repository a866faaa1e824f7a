// Userdata that own an object of the engine other than a tensor.
#include "lua/bind/bind.h"

typedef struct {
    void *object;
    const tsl_handle_kind *kind;
} handle;

static const char METATABLE[] = "handle";

static int close_handle(lua_State *L) {
    handle *h = luaL_checkudata(L, 1, METATABLE);
    if (h->object)
        h->kind->destroy(h->object);
    h->object = NULL;
    return 0;
}

void **tsl_push_handle(lua_State *L, const tsl_handle_kind *kind) {
    handle *h = lua_newuserdatauv(L, sizeof *h, 0);
    *h = (handle){NULL, kind};
    luaL_setmetatable(L, METATABLE);
    return &h->object;
}

void **tsl_handle(lua_State *L, int index, const tsl_handle_kind *kind) {
    handle *h = luaL_checkudata(L, index, METATABLE);
    luaL_argexpected(L, h->kind == kind, index, kind->name);
    if (!h->object)
        tsl_error(L, "the %s has been closed", kind->name);
    return &h->object;
}

void tsl_open_handle(lua_State *L) {
    static const luaL_Reg events[] = {
        {"__gc", close_handle}, {"__close", close_handle}, {NULL, NULL}};
    luaL_newmetatable(L, METATABLE);
    luaL_setfuncs(L, events, 0);
    lua_pop(L, 1);
    lua_pushcfunction(L, close_handle);
    lua_setfield(L, -2, "close");
}
