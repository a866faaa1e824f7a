// A tracer written in Lua: see tensor/core/operation.h.
#include "lua/bind/bind.h"
#include "lua/bind/watch.h"

static const char METATABLE[] = "tracer";
static const char PAUSE_METATABLE[] = "pause of tracing";

// Operations know nothing of the coroutine that calls them, so the functions run on a Lua thread of
// their own, at the bottom of whose stack they lie.
enum { OBSERVE = 1, MEASURE, FOLLOWS };

// Tracers nest. The thread's context has the innermost, which passes everything outwards first.
typedef struct lua_tracer {
    ts_tracer base;
    lua_State *thread;
    struct lua_tracer *outer;
    bool is_open;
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

static void push_numbers(lua_State *L, const double *numbers, int count) {
    if (!numbers) {
        lua_pushnil(L);
        return;
    }
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        lua_pushnumber(L, numbers[i]);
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
    case TS_SETTING_NUMBERS:
        push_numbers(L, setting->numbers.items, setting->numbers.count);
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

// Calls what is on the tracer's stack. Only the tracers around it hear what that does.
static ts_status call_back(lua_tracer *tracer, int arguments, int results) {
    lua_State *L = tracer->thread;
    ts_tracer *innermost = ts_context.tracer;
    ts_context.tracer = (ts_tracer *)tracer->outer;
    int outcome = lua_pcall(L, arguments, results, 0);
    ts_context.tracer = innermost;
    if (outcome == LUA_OK)
        return TS_OK;
    ts_error_set("%s", lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "the tracer failed");
    lua_pop(L, 1);
    return TS_FAILED;
}

static ts_status observe(ts_tracer *base, const ts_operation *operation) {
    lua_tracer *tracer = (lua_tracer *)base;
    if (tracer->outer)
        TS_TRY(observe(&tracer->outer->base, operation));
    if (!tracer->thread)
        return TS_OK;
    lua_pushcfunction(tracer->thread, tell);
    lua_pushvalue(tracer->thread, OBSERVE);
    lua_pushlightuserdata(tracer->thread, (void *)operation);
    return call_back(tracer, 2, 0);
}

// Gives the value on top of the stack to one of the two functions of each tracer that has it.
static void hand_to(lua_State *L, lua_tracer *tracer, int function) {
    if (!tracer)
        return;
    hand_to(L, tracer->outer, function);
    if (!tracer->thread || lua_isnil(tracer->thread, function))
        return;
    lua_pushvalue(tracer->thread, function);
    lua_pushvalue(L, -1);
    lua_xmove(L, tracer->thread, 1);
    tsl_check(L, call_back(tracer, 1, 0));
}

void tsl_trace_size(lua_State *L, int index) {
    if (!ts_is_tracing())
        return;
    lua_pushvalue(L, index);
    hand_to(L, (lua_tracer *)ts_context.tracer, MEASURE);
    lua_pop(L, 1);
}

bool tsl_is_followed(lua_State *L, int index) {
    if (!ts_is_tracing())
        return false;
    for (lua_tracer *tracer = (lua_tracer *)ts_context.tracer; tracer; tracer = tracer->outer) {
        if (!tracer->thread || lua_isnil(tracer->thread, FOLLOWS))
            continue;
        lua_pushvalue(tracer->thread, FOLLOWS);
        lua_pushvalue(L, index);
        lua_xmove(L, tracer->thread, 1);
        tsl_check(L, call_back(tracer, 1, 1));
        bool follows = lua_toboolean(tracer->thread, -1);
        lua_pop(tracer->thread, 1);
        if (follows)
            return true;
    }
    return false;
}

// announce(operation): tells every tracer of one that is made in Lua, as a table like the others
static int announce(lua_State *L) {
    luaL_checktype(L, 1, LUA_TTABLE);
    lua_settop(L, 1);
    lua_pushboolean(L, true); // so a tracer knows that the tensors' handles are not its own
    lua_setfield(L, 1, "is_announced");
    if (ts_is_tracing())
        hand_to(L, (lua_tracer *)ts_context.tracer, OBSERVE);
    return 0;
}

// One that is closed before those inside it, as by a coroutine, stays as a link that hears nothing.
static int stop_tracing(lua_State *L) {
    lua_tracer *tracer = luaL_checkudata(L, 1, METATABLE);
    tracer->is_open = false;
    tracer->thread = NULL;
    // What a value with a finaliser holds outlives a collection, and so soon counts as old.
    lua_pushnil(L);
    lua_setiuservalue(L, 1, 1);
    while ((tracer = (lua_tracer *)ts_context.tracer) && !tracer->is_open) {
        ts_context.tracer = (ts_tracer *)tracer->outer;
        lua_pushnil(L);
        lua_rawsetp(L, LUA_REGISTRYINDEX, tracer);
    }
    return 0;
}

// trace(observe, measure, follows): until the result is closed, calls the first with a table for
// each operation. That has the fields of ts_operation, with false for a tensor that is left out,
// and its settings by name. The second, if given, gets each tensor whose shape or size Lua reads.
// The third, if given, says of a result of rank 0 whether it must stay a tensor.
static int trace(lua_State *L) {
    luaL_checktype(L, OBSERVE, LUA_TFUNCTION);
    lua_settop(L, FOLLOWS);
    lua_tracer *tracer = lua_newuserdatauv(L, sizeof *tracer, 1);
    *tracer = (lua_tracer){{observe}, lua_newthread(L), (lua_tracer *)ts_context.tracer, true};
    lua_setiuservalue(L, -2, 1);
    lua_pushvalue(L, OBSERVE);
    lua_pushvalue(L, MEASURE);
    lua_pushvalue(L, FOLLOWS);
    lua_xmove(L, tracer->thread, 3);
    luaL_setmetatable(L, METATABLE);
    lua_pushvalue(L, -1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, tracer); // so that it lives for as long as it is in the chain
    ts_context.tracer = &tracer->base;
    return 1;
}

static int resume_tracing(lua_State *L) {
    ts_tracer **hidden = luaL_checkudata(L, 1, PAUSE_METATABLE);
    if (*hidden)
        ts_context.tracer = *hidden;
    *hidden = NULL;
    return 0;
}

// untraced(): until the result is closed, the tracers that are open hear nothing
static int untraced(lua_State *L) {
    ts_tracer **hidden = lua_newuserdatauv(L, sizeof(ts_tracer *), 0);
    luaL_setmetatable(L, PAUSE_METATABLE);
    *hidden = ts_context.tracer;
    ts_context.tracer = NULL;
    return 1;
}

static int is_tracing(lua_State *L) {
    lua_pushboolean(L, ts_is_tracing());
    return 1;
}

// count_tracers(): how many would hear of an operation
static int count_tracers(lua_State *L) {
    int count = 0;
    const lua_tracer *tracer = ts_is_tracing() ? (lua_tracer *)ts_context.tracer : NULL;
    for (; tracer; tracer = tracer->outer)
        count += tracer->is_open;
    lua_pushinteger(L, count);
    return 1;
}

static void push_serial(lua_State *L, uint64_t *serial) {
    static atomic_uint_fast64_t last;
    if (!*serial)
        *serial = ++last;
    lua_pushinteger(L, (lua_Integer)*serial);
}

// identity(x): numbers for the tensor and for its storage, which no other ever gets; and the
// storage's version
static int identity(lua_State *L) {
    ts_tensor *x = tsl_test_header(L, 1);
    luaL_argexpected(L, x, 1, "tensor");
    push_serial(L, &x->serial);
    push_serial(L, &x->storage->serial);
    lua_pushinteger(L, (lua_Integer)x->storage->version);
    return 3;
}

// share(x): another handle on the same tensor, which outlives x:free()
static int share(lua_State *L) {
    push_tensor(L, tsl_test_header(L, 1));
    return 1;
}

void tsl_open_trace(lua_State *L) {
    static const luaL_Reg functions[] = {{"trace", trace},
                                         {"untraced", untraced},
                                         {"is_tracing", is_tracing},
                                         {"announce", announce},
                                         {"count_tracers", count_tracers},
                                         {"identity", identity},
                                         {"share", share},
                                         {NULL, NULL}};
    static const luaL_Reg events[] = {
        {"__close", stop_tracing}, {"__gc", stop_tracing}, {NULL, NULL}};
    luaL_newmetatable(L, METATABLE);
    luaL_setfuncs(L, events, 0);
    luaL_newmetatable(L, PAUSE_METATABLE);
    lua_pushcfunction(L, resume_tracing);
    lua_setfield(L, -2, "__close");
    lua_pop(L, 2);
    luaL_setfuncs(L, functions, 0);
    tsl_open_watch(L);
    tsl_set_integer(L, "OPEN_END", TS_SLICE_OPEN);
}
