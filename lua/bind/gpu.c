// The cards.
#include "lua/bind/bind.h"

// gpu_absence(): why no GPU can be used, or nil
static int gpu_absence(lua_State *L) {
    lua_pushstring(L, ts_cuda() ? NULL : ts_error_message());
    return 1;
}

static int gpu_count(lua_State *L) {
    const ts_backend *cuda = ts_cuda();
    lua_pushinteger(L, cuda ? cuda->count() : 0);
    return 1;
}

// opened_cards(): the name of each that has been used
static int opened_cards(lua_State *L) {
    lua_settop(L, 0);
    luaL_checkstack(L, TS_MAX_CARDS, NULL);
    for (int i = 0; i < TS_MAX_CARDS; i++)
        if (ts_device_opened(i))
            lua_pushstring(L, ts_device_opened(i)->name);
    return lua_gettop(L);
}

static int describe_card(lua_State *L) {
    ts_device *device = tsl_device(L, 1);
    luaL_argcheck(L, device->synchronize, 1, "not a card");
    size_t total;
    lua_createtable(L, 0, 6);
    tsl_set_text(L, "device", device->name);
    tsl_set_text(L, "name", ts_cuda()->describe(device, &total));
    tsl_set_integer(L, "total", (lua_Integer)total);
    tsl_set_integer(L, "host_visits", (lua_Integer)device->host_visits);
    return 1;
}

static int synchronize(lua_State *L) {
    for (int i = 0; i < TS_MAX_CARDS; i++)
        if (ts_device_opened(i))
            tsl_check(L, ts_device_opened(i)->synchronize(ts_device_opened(i)));
    return 0;
}

static int allow_tf32(lua_State *L) {
    const ts_backend *cuda = ts_cuda();
    if (cuda)
        cuda->allow_tf32(lua_toboolean(L, 1));
    return 0;
}

static int default_device(lua_State *L) {
    tsl_default_device = tsl_device(L, 1);
    return 0;
}

void tsl_open_gpu(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"gpu_absence", gpu_absence},       {"gpu_count", gpu_count},
        {"opened_cards", opened_cards},     {"describe_card", describe_card},
        {"synchronize", synchronize},       {"allow_tf32", allow_tf32},
        {"default_device", default_device}, {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
