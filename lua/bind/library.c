// Puts the library together: the bindings as "tshell.core", and the embedded Lua over them.
#include "lua/bind/library.h"

#include "lua/bind/bind.h"

extern const tsl_chunk tsl_library_chunks[];

static int load_chunk(lua_State *L) {
    const tsl_chunk *chunk = lua_touserdata(L, lua_upvalueindex(1));
    if (luaL_loadbufferx(L, (const char *)chunk->code, chunk->size, chunk->name, "b") != LUA_OK)
        return lua_error(L);
    lua_call(L, 0, 1);
    return 1;
}

void tsl_preload(lua_State *L, const tsl_chunk *chunks) {
    luaL_getsubtable(L, LUA_REGISTRYINDEX, LUA_PRELOAD_TABLE);
    for (; chunks->name; chunks++) {
        lua_pushlightuserdata(L, (void *)chunks);
        lua_pushcclosure(L, load_chunk, 1);
        lua_setfield(L, -2, chunks->name);
    }
    lua_pop(L, 1);
}

static int open_core(lua_State *L) {
    static void (*const parts[])(lua_State *) = {
        tsl_open_raise,      tsl_open_signature,  tsl_open_box,         tsl_open_tuple,
        tsl_open_index,      tsl_open_ops,        tsl_open_create,      tsl_open_shape,
        tsl_open_compute,    tsl_open_layers,     tsl_open_system,      tsl_open_gpu,
        tsl_open_handle,     tsl_open_blob,       tsl_open_chunks,      tsl_open_elements,
        tsl_open_formats,    tsl_open_hdf5,       tsl_open_model,       tsl_open_model_run,
        tsl_open_csv,        tsl_open_recode,     tsl_open_log,         tsl_open_ranks,
        tsl_open_tasks,      tsl_open_store,      tsl_open_transaction, tsl_open_labelled,
        tsl_open_model_plan, tsl_open_model_step, tsl_open_model_infer, tsl_open_model_wire,
        tsl_open_quantize,   tsl_open_folders,    tsl_open_json,        tsl_open_unicode,
        tsl_open_lease,      tsl_open_compile,    tsl_open_trace,       tsl_open_gradient,
        tsl_open_canvas,     tsl_open_terminal,   tsl_open_digest,      tsl_open_snapshot,
        tsl_open_method};
    lua_createtable(L, 0, 220);
    for (int i = 0; i < TS_COUNT(parts); i++)
        parts[i](L);
    return 1;
}

int luaopen_tshell(lua_State *L) {
    // Most tensors die young, and only a generational collector finds those cheaply.
    lua_gc(L, LUA_GCGEN, 0, 0);
    tsl_preload(L, tsl_library_chunks);
    luaL_requiref(L, "tshell.core", open_core, false);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "tshell.init");
    lua_call(L, 1, 1);
    return 1;
}
