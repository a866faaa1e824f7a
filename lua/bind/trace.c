// A tracer written in Lua: see tensor/core/operation.h.
#include "lua/bind/bind.h"

static const char METATABLE[] = "tracer";

// Operations know nothing of the coroutine that calls them, so the function runs on a Lua thread of
// its own, at the bottom of whose stack it lies.
typedef struct {
    ts_tracer base;
    lua_State *thread;
} lua_tracer;

static void push_tensor(lua_State *L, const ts_tensor *x) {
    if (x)
        *tsl_push_slot(L) = ts_tensor_retain(x);
    else
        lua_pushboolean(L, false);
}

static void push_tensors(lua_State *L, const ts_tensor *const *tensors, int count) {
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        push_tensor(L, tensors[i]);
        lua_rawseti(L, -2, i + 1);
    }
}

static void push_index(lua_State *L, const ts_index *index) {
    static const char *const kinds[] = {"integer", "slice", "new axis", "ellipsis", "tensor"};
    lua_createtable(L, index->count, 0);
    for (int i = 0; i < index->count; i++) {
        const ts_index_item *item = &index->items[i];
        lua_createtable(L, 0, 5);
        tsl_set_text(L, "kind", kinds[item->kind]);
        tsl_set_integer(L, "start", item->slice.start);
        tsl_set_integer(L, "stop", item->slice.stop);
        tsl_set_integer(L, "step", item->slice.step);
        push_tensor(L, item->tensor);
        lua_setfield(L, -2, "tensor");
        lua_rawseti(L, -2, i + 1);
    }
}

static void push_setting(lua_State *L, const ts_setting *setting) {
    switch (setting->kind) {
    case TS_SETTING_FLAG:
        lua_pushboolean(L, setting->flag);
        break;
    case TS_SETTING_INTEGER:
        lua_pushinteger(L, setting->integer);
        break;
    case TS_SETTING_NUMBER:
        lua_pushnumber(L, setting->number);
        break;
    case TS_SETTING_TEXT:
        lua_pushstring(L, setting->text);
        break;
    case TS_SETTING_LIST:
        if (setting->list)
            tsl_push_integers(L, setting->list->dims, setting->list->rank);
        else
            lua_pushnil(L);
        break;
    case TS_SETTING_INDEX:
        push_index(L, setting->index);
        break;
    }
}

// (function, operation)
static int tell(lua_State *L) {
    const ts_operation *operation = lua_touserdata(L, 2);
    lua_settop(L, 1);
    lua_createtable(L, 0, 5);
    tsl_set_text(L, "name", operation->name);
    push_tensors(L, operation->inputs, operation->input_count);
    lua_setfield(L, -2, "inputs");
    push_tensors(L, operation->results, operation->result_count);
    lua_setfield(L, -2, "results");
    push_tensor(L, operation->written);
    lua_setfield(L, -2, "written");
    lua_newtable(L);
    for (const ts_setting *setting = operation->settings; setting && setting->name; setting++) {
        push_setting(L, setting);
        lua_setfield(L, -2, setting->name);
    }
    lua_setfield(L, -2, "settings");
    lua_call(L, 1, 0);
    return 0;
}

static ts_status observe(ts_tracer *tracer, const ts_operation *operation) {
    lua_State *L = ((lua_tracer *)tracer)->thread;
    lua_pushcfunction(L, tell);
    lua_pushvalue(L, 1);
    lua_pushlightuserdata(L, (void *)operation);
    if (lua_pcall(L, 2, 0, 0) == LUA_OK)
        return TS_OK;
    ts_error_set("%s", lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "the tracer failed");
    lua_pop(L, 1);
    return TS_FAILED;
}

static int stop_tracing(lua_State *L) {
    lua_tracer *tracer = luaL_checkudata(L, 1, METATABLE);
    if (ts_context.tracer == &tracer->base)
        ts_context.tracer = NULL;
    return 0;
}

// trace(function): until the result is closed, calls that with a table for each operation. It has
// the fields of ts_operation, with false for a tensor that is left out, and its settings by name.
static int trace(lua_State *L) {
    luaL_checktype(L, 1, LUA_TFUNCTION);
    if (ts_context.tracer)
        tsl_error(L, "a function cannot be traced while another is");
    lua_tracer *tracer = lua_newuserdatauv(L, sizeof *tracer, 1);
    *tracer = (lua_tracer){{observe}, lua_newthread(L)};
    lua_setiuservalue(L, -2, 1);
    lua_pushvalue(L, 1);
    lua_xmove(L, tracer->thread, 1);
    luaL_setmetatable(L, METATABLE);
    ts_context.tracer = &tracer->base;
    return 1;
}

// identity(x): keys for the tensor and for its storage, which hold while the tensor lives; and the
// storage's version
static int identity(lua_State *L) {
    ts_tensor *x = tsl_test_header(L, 1);
    luaL_argexpected(L, x, 1, "tensor");
    lua_pushlightuserdata(L, x);
    lua_pushlightuserdata(L, x->storage);
    lua_pushinteger(L, (lua_Integer)x->storage->version);
    return 3;
}

// share(x): another handle on the same tensor, which outlives x:free()
static int share(lua_State *L) {
    push_tensor(L, tsl_test_header(L, 1));
    return 1;
}

void tsl_open_trace(lua_State *L) {
    static const luaL_Reg functions[] = {
        {"trace", trace}, {"identity", identity}, {"share", share}, {NULL, NULL}};
    static const luaL_Reg events[] = {
        {"__close", stop_tracing}, {"__gc", stop_tracing}, {NULL, NULL}};
    luaL_newmetatable(L, METATABLE);
    luaL_setfuncs(L, events, 0);
    lua_pop(L, 1);
    luaL_setfuncs(L, functions, 0);
    tsl_set_integer(L, "OPEN_END", TS_SLICE_OPEN);
}
