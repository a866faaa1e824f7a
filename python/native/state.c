#include "python/native/state.h"

#include <lualib.h>
#include <stdio.h>

#include "api/turn.h"
#include "base/heap.h"
#include "lua/bind/bind.h"
#include "lua/bind/library.h"
#include "shell/host.h"
#include "tensor/fuse/deferred.h"
#include "tensor/ops/shared.h"

extern const tsl_chunk tsl_shell_chunks[];

// Its address is the key, in the registry, of the function that answers requests.
static char answerer;

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static int open_count;

// The flag of the thread that has the turn. While Lua runs, that thread heeds the process's flag
// instead, as the threads that read and fetch for it do.
static const atomic_bool *_Atomic callers_flag;

// Heeded by work that must be finished. Unlike a mask, it holds for the workers too.
static const atomic_bool never;

void tsp_state_interrupt(const atomic_bool *flag) {
    if (callers_flag == flag)
        tsl_interrupt_request();
}

void tsp_stream_clear(tsp_stream *stream) {
    for (size_t i = 0; i < stream->count; i++) {
        free(stream->items[i].text);
        ts_tensor_release(stream->items[i].tensor);
    }
    free(stream->items);
    *stream = (tsp_stream){0};
}

// What the engine keeps for each thread is the state's while that runs, and gone afterwards.
static void enter(const tsp_state *state) {
    ts_context.default_device = state->default_device;
    tsl_collect_for_this_thread(state->lua);
    tsl_interrupt_follow(state->lua);
    tsl_interrupt_clear(state->lua);
}

static void leave(tsp_state *state) {
    state->default_device = ts_context.default_device;
    ts_context.default_device = NULL;
    ts_storage_set_collector(NULL, NULL);
    tsl_interrupt_follow(NULL);
    fflush(stdout);
}

// Calls `function` with `argument`, and makes a Lua error the thread's own.
static ts_status call_protected(lua_State *L, lua_CFunction function, void *argument) {
    lua_pushcfunction(L, function);
    lua_pushlightuserdata(L, argument);
    ts_status status = TS_OK;
    if (lua_pcall(L, 1, 0, 0) != LUA_OK)
        status = ts_fail("%s", lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "Lua failed");
    lua_settop(L, 0);
    return status;
}

static int open_host(lua_State *L) {
    lua_newtable(L);
    tsh_open_guard(L);
    return 1;
}

static int start(lua_State *L) {
    luaL_openlibs(L);
    tsl_interrupt_install(L);
    tsl_preload(L, tsl_shell_chunks);
    luaL_requiref(L, "tshell.shell.host", open_host, false);
    luaL_requiref(L, "tshell", luaopen_tshell, false);
    lua_getglobal(L, "require");
    lua_pushliteral(L, "tshell.shell.embedded");
    lua_call(L, 1, 1);
    lua_rawsetp(L, LUA_REGISTRYINDEX, &answerer);
    return 0;
}

ts_status tsp_state_open(tsp_state *state) {
    TS_TRY(ts_api_take_turn(&turn));
    lua_State *L = luaL_newstate();
    ts_status status = L ? call_protected(L, start, NULL) : ts_fail("out of memory");
    if (status == TS_OK) {
        state->lua = L;
        open_count++;
    } else if (L) {
        lua_close(L);
    }
    leave(state);
    pthread_mutex_unlock(&turn);
    return status;
}

ts_status tsp_state_close(tsp_state *state, bool may_wait) {
    if (may_wait)
        TS_TRY(ts_api_take_turn(&turn));
    else if (pthread_mutex_trylock(&turn) != 0)
        return TS_OK;
    if (state->lua) {
        enter(state);
        const atomic_bool *own = ts_interrupt_heed(&never);
        lua_close(state->lua);
        state->lua = NULL;
        leave(state);
        if (--open_count == 0)
            ts_shared_forget_all();
        else
            ts_shared_end_turn();
        ts_interrupt_heed(own);
    }
    pthread_mutex_unlock(&turn);
    return TS_OK;
}

static void push_item(lua_State *L, const tsp_item *item) {
    switch (item->kind) {
    case TSP_NIL:
        lua_pushnil(L);
        break;
    case TSP_BOOLEAN:
        lua_pushboolean(L, item->integer != 0);
        break;
    case TSP_INTEGER:
        lua_pushinteger(L, item->integer);
        break;
    case TSP_FLOAT:
        lua_pushnumber(L, item->number);
        break;
    case TSP_TEXT:
        lua_pushlstring(L, item->text, (size_t)item->integer);
        break;
    case TSP_TENSOR:
        TSL_PUSH(L, ts_shared_borrow(item->tensor));
        break;
    }
}

// Of the value on top of the stack.
static void read_item(lua_State *L, tsp_item *item) {
    if (lua_isboolean(L, -1)) {
        *item = (tsp_item){TSP_BOOLEAN, .integer = lua_toboolean(L, -1)};
    } else if (lua_isinteger(L, -1)) {
        *item = (tsp_item){TSP_INTEGER, .integer = lua_tointeger(L, -1)};
    } else if (lua_type(L, -1) == LUA_TNUMBER) {
        *item = (tsp_item){TSP_FLOAT, .number = lua_tonumber(L, -1)};
    } else if (lua_type(L, -1) == LUA_TSTRING) {
        size_t length;
        const char *text = lua_tolstring(L, -1, &length);
        *item = (tsp_item){TSP_TEXT, (int64_t)length, .text = ts_heap_text(text, length)};
        if (!item->text)
            tsl_raise(L);
    } else if (tsl_test_header(L, -1)) {
        *item = (tsp_item){TSP_TENSOR, .tensor = ts_shared_lend(tsl_test_tensor(L, -1))};
        if (!item->tensor)
            tsl_raise(L);
    }
}

typedef struct {
    const tsp_stream *request;
    tsp_stream *answer;
} exchange;

static int ask(lua_State *L) {
    exchange *e = lua_touserdata(L, 1);
    lua_rawgetp(L, LUA_REGISTRYINDEX, &answerer);
    lua_createtable(L, (int)TS_MIN(e->request->count, INT32_MAX), 2);
    for (size_t i = 0; i < e->request->count; i++) {
        push_item(L, &e->request->items[i]);
        lua_rawseti(L, -2, (lua_Integer)i + 1);
    }
    tsl_set_integer(L, "n", (lua_Integer)e->request->count);
    lua_call(L, 1, 2);
    if (lua_isnil(L, -2))
        return lua_error(L);

    int stream = lua_absindex(L, -2);
    lua_getfield(L, stream, "n");
    size_t count = (size_t)lua_tointeger(L, -1);
    e->answer->items = ts_heap_zeros(count, sizeof(tsp_item));
    if (!e->answer->items)
        tsl_raise(L);
    e->answer->count = count;
    for (size_t i = 0; i < count; i++) {
        lua_rawgeti(L, stream, (lua_Integer)i + 1);
        read_item(L, &e->answer->items[i]);
        lua_pop(L, 1);
    }
    return 0;
}

static ts_status ask_interruptibly(lua_State *L, exchange *e) {
    const atomic_bool *own = ts_interrupt_heed(NULL);
    callers_flag = own;
    if (own && *own) // it came just before
        tsl_interrupt_request();
    ts_status status = call_protected(L, ask, e);
    callers_flag = NULL;
    tsl_interrupt_clear(L);
    ts_interrupt_heed(own);
    return status;
}

// Deferred results belong to the thread that recorded them, and the next call may be another's.
static ts_status hand_over(void) {
    const atomic_bool *own = ts_interrupt_heed(&never);
    ts_status status = ts_deferred_run_all();
    if (ts_shared_end_turn())
        status = TS_FAILED;
    ts_interrupt_heed(own);
    return status;
}

static ts_status ask_in_turn(tsp_state *state, exchange *e) {
    if (!state->lua)
        return ts_fail("this shell has been closed");
    enter(state);
    ts_status status = ts_shared_begin_turn();
    if (status == TS_OK)
        status = ask_interruptibly(state->lua, e);

    // Handing over may collect garbage, whose finalisers leave messages of their own.
    char problem[TS_MESSAGE_SIZE];
    if (status != TS_OK)
        snprintf(problem, sizeof problem, "%s", ts_error_message());
    ts_status handed = hand_over();
    leave(state);
    if (status == TS_OK)
        return handed;
    return ts_fail("%s", problem);
}

ts_status tsp_state_ask(tsp_state *state, const tsp_stream *request, tsp_stream *answer) {
    TS_TRY(ts_api_take_turn(&turn));
    ts_status status = ask_in_turn(state, &(exchange){request, answer});
    pthread_mutex_unlock(&turn);
    return status;
}
