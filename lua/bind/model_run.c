// Running a model, with Lua functions taking part.
#include <string.h>

#include "graph/run/call.h"
#include "graph/run/run.h"
#include "lua/bind/model.h"

static void push_map(lua_State *L, const ts_collection *map) {
    tsl_push_values(L, map->items[TS_KEYS]);
    tsl_push_values(L, map->items[TS_VALUES]);
    lua_Integer count = luaL_len(L, -1);
    lua_createtable(L, 0, (int)count);
    for (lua_Integer i = 1; i <= count; i++) {
        lua_rawgeti(L, -3, i);
        lua_rawgeti(L, -3, i);
        lua_rawset(L, -3);
    }
    lua_replace(L, -3);
    lua_pop(L, 1);
}

// A sequence is a list, a map a table, and nothing nil.
static void push_value(lua_State *L, const ts_tensor *x) {
    const ts_collection *inner = ts_collection_in(x);
    luaL_checkstack(L, LUA_MINSTACK, NULL);
    if (!x || (inner && inner->kind == TS_NOTHING)) {
        lua_pushnil(L);
    } else if (!inner) {
        TSL_PUSH(L, ts_tensor_retain(x));
    } else if (inner->kind == TS_MAP) {
        push_map(L, inner);
    } else {
        lua_createtable(L, inner->count, 0);
        for (int i = 0; i < inner->count; i++) {
            push_value(L, inner->items[i]);
            lua_rawseti(L, -2, i + 1);
        }
    }
}

void tsl_open_collection(lua_State *L, int index) {
    index = lua_absindex(L, index);
    if (ts_collection_in(tsl_test_input(L, index))) {
        push_value(L, tsl_test_tensor(L, index));
        lua_replace(L, index);
    }
}

// Called with the Lua function and the invocation. The function gets copies, so it may write to
// them.
static int call_supplier(lua_State *L) {
    ts_invocation *c = lua_touserdata(L, 2);
    int count = c->node->proto->input_count;
    lua_settop(L, 1);
    luaL_checkstack(L, count + c->output_count + LUA_MINSTACK, "too many inputs");
    tsl_push_node(L, c->node);
    tsl_push_attributes(L, c->model, c->node);
    for (int i = 0; i < count; i++) {
        if (!c->in[i]) {
            lua_pushnil(L);
            continue;
        }
        TSL_PUSH(L, ts_value_copy(c->in[i], c->device));
        tsl_open_collection(L, -1);
    }
    lua_call(L, 2 + count, TS_MAX(c->output_count, 1));
    for (int i = 0; i < TS_MAX(c->output_count, 1); i++)
        tsl_check(L, ts_tensor_replace(&c->out[i], ts_value_copy(tsl_input(L, i + 1), c->device)));
    return 0;
}

ts_status tsl_call_back(const tsl_callback *callback, lua_CFunction caller, const void *pointer) {
    lua_State *L = callback->L;
    lua_pushcfunction(L, caller);
    lua_pushvalue(L, callback->index);
    lua_pushlightuserdata(L, (void *)pointer);
    if (lua_pcall(L, 2, 0, 0) == LUA_OK)
        return TS_OK;
    ts_error_set("%s",
                 lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "its function raised");
    lua_pop(L, 1);
    return TS_FAILED;
}

static ts_status supply_node(void *callback, ts_invocation *c) {
    return tsl_call_back(callback, call_supplier, c);
}

void tsl_begin_run(lua_State *L, ts_model *model, int supply, tsl_run_scope *scope) {
    *scope = (tsl_run_scope){.supply = {L, supply},
                             .supplier = {&scope->supply, supply_node},
                             .outer_supplier = model->supplier,
                             .is_on_lease = ts_context.card && model->device == &ts_cpu};
    model->supplier = lua_isnil(L, supply) ? NULL : &scope->supplier;
    if (scope->is_on_lease)
        ts_model_leave(model, ts_context.card);
}

void tsl_end_run(ts_model *model, const tsl_run_scope *scope) {
    if (scope->is_on_lease)
        ts_model_return(model);
    model->supplier = scope->outer_supplier;
}

ts_bindings tsl_push_bindings(lua_State *L, int index, const ts_model *model) {
    int count = (int)luaL_len(L, index);
    ts_tensor **tensors =
        lua_newuserdatauv(L, (size_t)count * (sizeof(ts_tensor *) + sizeof(int)), 0);
    int *values = (int *)(tensors + count);
    for (int i = 0; i < count; i++) {
        lua_geti(L, index, i + 1);
        values[i] = (int)lua_tointeger(L, -1);
        tensors[i] = NULL;
        luaL_argcheck(L, values[i] >= 0 && values[i] < model->value_count, index, "no such value");
        lua_pop(L, 1);
    }
    return (ts_bindings){count, values, tensors};
}

static ts_bindings push_traced_feeds(lua_State *L, int index, const ts_model *model) {
    ts_bindings feeds = tsl_push_bindings(L, index, model);
    feeds.tensors = (ts_tensor **)tsl_tensor_list(L, index + 1, &feeds.count);
    luaL_argcheck(L, feeds.count == luaL_len(L, index), index + 1, "needs a tensor for each value");
    return feeds;
}

ts_bindings tsl_push_feeds(lua_State *L, int index, const ts_model *model) {
    ts_bindings feeds = push_traced_feeds(L, index, model);
    for (int i = 0; i < feeds.count; i++)
        tsl_check(L, ts_trace_read(feeds.tensors[i], "a model"));
    return feeds;
}

// Pushes a box for each result, and gives their slots.
static ts_tensor ***push_result_slots(lua_State *L, ts_bindings results) {
    luaL_checkstack(L, results.count + LUA_MINSTACK, "too many outputs");
    ts_tensor ***slots = lua_newuserdatauv(L, (size_t)results.count * sizeof *slots, 0);
    for (int i = 0; i < results.count; i++)
        slots[i] = tsl_push_slot(L);
    return slots;
}

static int give_results(lua_State *L, ts_tensor ***slots, ts_bindings results) {
    for (int i = 0; i < results.count; i++)
        *slots[i] = results.tensors[i];
    for (int i = 0; i < results.count; i++)
        tsl_open_collection(L, -1 - i);
    return results.count;
}

// From a table with "state" or "last_row" at the places of some results.
static const ts_purpose *push_purposes(lua_State *L, int index, int count) {
    static const char *const names[] = {"plain", "state", "last_row", NULL};
    luaL_checktype(L, index, LUA_TTABLE);
    ts_purpose *purposes = lua_newuserdatauv(L, (size_t)count * sizeof *purposes, 0);
    for (int i = 0; i < count; i++) {
        lua_geti(L, index, i + 1);
        purposes[i] = (ts_purpose)luaL_checkoption(L, -1, "plain", names);
        lua_pop(L, 1);
    }
    return purposes;
}

// model_run(model, fed values, their tensors, wanted values, supply, time, purposes): each wanted.
// supply(node, attributes, inputs...) gives outputs. time(step, seconds, multiply-adds, bytes) is
// for a profile.
static int model_run(lua_State *L) {
    enum { MODEL = 1, FED, TENSORS, WANTED, SUPPLY, TIME, PURPOSES };
    ts_model *model = tsl_model(L);
    lua_settop(L, PURPOSES);
    ts_bindings feeds = tsl_push_feeds(L, FED, model),
                results = tsl_push_bindings(L, WANTED, model);
    if (!lua_isnil(L, PURPOSES))
        results.purposes = push_purposes(L, PURPOSES, results.count);
    ts_tensor ***slots = push_result_slots(L, results);
    ts_profiler profiler = {&(tsl_callback){L, TIME}, tsl_report_cost};
    tsl_run_scope scope;
    tsl_begin_run(L, model, SUPPLY, &scope);
    ts_status status = lua_isnil(L, TIME) ? ts_model_run(model, feeds, results)
                                          : ts_model_profile(model, feeds, results, &profiler);
    tsl_end_run(model, &scope);
    tsl_check(L, status);
    return give_results(L, slots, results);
}

static ts_status run_as_written(ts_model *model, ts_bindings feeds, ts_bindings results) {
    ts_run *run = ts_run_start(model, feeds, results, (ts_run_mode){.as_written = true});
    ts_status status = run ? TS_OK : TS_FAILED;
    while (status == TS_OK && ts_run_where(run).stop != TS_FRAME_OVER)
        status = ts_run_advance(run, true);
    if (status == TS_OK)
        status = ts_run_finish(run, results);
    ts_run_free(run);
    return status;
}

// model_run_traced(model, fed values, their tensors, wanted values, supply): the same, with every
// node run as the file has it, so that tracers hear of all the operations inside.
static int model_run_traced(lua_State *L) {
    enum { MODEL = 1, FED, TENSORS, WANTED, SUPPLY };
    ts_model *model = tsl_model(L);
    lua_settop(L, SUPPLY);
    ts_bindings feeds = push_traced_feeds(L, FED, model);
    ts_bindings results = tsl_push_bindings(L, WANTED, model);
    ts_tensor ***slots = push_result_slots(L, results);
    tsl_run_scope scope;
    tsl_begin_run(L, model, SUPPLY, &scope);
    ts_status status = run_as_written(model, feeds, results);
    tsl_end_run(model, &scope);
    if (status != TS_OK)
        tsl_error(L, "%s: %s", model->path, ts_error_message());
    return give_results(L, slots, results);
}

// model_reach(model): the set of values that can be made from the inputs
static int model_reach(lua_State *L) {
    const ts_model *model = tsl_model(L);
    bool *known = lua_newuserdatauv(L, (size_t)model->value_count, 0);
    for (int i = 0; i < model->value_count; i++)
        known[i] = model->values[i].input;
    ts_model_reach(model, known);
    lua_newtable(L);
    for (int i = 0; i < model->value_count; i++)
        if (known[i])
            tsl_set_integer(L, model->values[i].name, i);
    return 1;
}

// model_supply(model, domain, op)
static int model_supply(lua_State *L) {
    ts_model_supply(tsl_model(L), tsl_name(L, 2, "the domain"), tsl_name(L, 3, "the operator"));
    return 0;
}

// collection(kind, items)
static int collection(lua_State *L) {
    ts_collection_kind kind = (ts_collection_kind)luaL_checkoption(
        L, 1, NULL, (const char *[]){"sequence", "map", "nothing", NULL});
    int count;
    const ts_tensor *const *items = tsl_tensor_list(L, 2, &count);
    luaL_argcheck(L, kind != TS_MAP || count == 2, 2, "a map has keys and values");
    return TSL_PUSH(L, ts_collection_from(kind, items, count));
}

static void close_file(void *file) {
    ts_onnx_close(file);
}

static const ts_onnx_port *port_named(const ts_onnx_graph *g, const char *name) {
    for (int i = 0; i < g->input_count + g->output_count; i++) {
        const ts_onnx_port *port =
            i < g->input_count ? &g->inputs[i] : &g->outputs[i - g->input_count];
        if (strcmp(port->name, name) == 0)
            return port;
    }
    return NULL;
}

// model_read_value(model, path, choose): the value in a file, and its name. choose(stored name)
// gives that name.
static int model_read_value(lua_State *L) {
    static const tsl_handle_kind file_kind = {"file", close_file};
    const char *path = tsl_name(L, 2, "the path");
    void **file = tsl_push_handle(L, &file_kind);
    lua_toclose(L, -1);
    if (!(*file = ts_onnx_map(path, NULL)))
        tsl_error(L, "%s: %s", path, ts_error_message());
    ts_wire stored = ts_onnx_value_name(*file);
    lua_pushvalue(L, 3);
    lua_pushlstring(L, (const char *)stored.at, ts_wire_size(stored));
    lua_call(L, 1, 1);
    const ts_onnx_port *port = port_named(tsl_model(L)->graph, tsl_name(L, -1, "a name"));
    ts_tensor **value = tsl_push_slot(L);
    if (!(*value = ts_onnx_read_value(*file, port)))
        tsl_error(L, "%s: %s", path, ts_error_message());
    tsl_open_collection(L, -1);
    lua_insert(L, -2);
    return 2;
}

void tsl_open_model_run(lua_State *L) {
    static const luaL_Reg functions[] = {{"model_run", model_run},
                                         {"model_reach", model_reach},
                                         {"model_supply", model_supply},
                                         {"model_read_value", model_read_value},
                                         {"collection", collection},
                                         {"model_run_traced", model_run_traced},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
