// Running a model, with Lua functions taking part.
#include <string.h>

#include "graph/plan.h"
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

// Replaces a carrier, in the box at `index`, by its Lua form.
static void open_carrier(lua_State *L, int index) {
    index = lua_absindex(L, index);
    if (ts_collection_in(tsl_test_tensor(L, index))) {
        push_value(L, tsl_test_tensor(L, index));
        lua_replace(L, index);
    }
}

static void push_value_list(lua_State *L, const ts_tensor *const *values, int count) {
    lua_createtable(L, count, 0);
    for (int i = 0; i < count; i++) {
        push_value(L, values[i]);
        lua_rawseti(L, -2, i + 1);
    }
}

// The arguments of model_run.
enum { MODEL = 1, FED, TENSORS, WANTED, SUPPLY, OBSERVE, INSIDE };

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
        if (!c->in[i])
            lua_pushnil(L);
        else
            TSL_PUSH(L, ts_value_copy(c->in[i], c->device)), open_carrier(L, -1);
    }
    lua_call(L, 2 + count, TS_MAX(c->output_count, 1));
    for (int i = 0; i < TS_MAX(c->output_count, 1); i++)
        tsl_check(L, ts_tensor_replace(&c->out[i], ts_value_copy(tsl_tensor(L, i + 1), c->device)));
    return 0;
}

static int call_observer(lua_State *L) {
    const ts_invocation *c = lua_touserdata(L, 2);
    tsl_push_node(L, c->node);
    tsl_set_text(L, "scope", c->model->scope);
    lua_replace(L, 2);
    push_value_list(L, c->in, c->node->proto->input_count);
    push_value_list(L, (const ts_tensor *const *)c->out, c->output_count);
    lua_call(L, 4, 0);
    return 0;
}

// An error in Lua must not jump over the executor.
static ts_status call_back(lua_State *L, lua_CFunction caller, int function, const ts_invocation *c,
                           double seconds) {
    lua_pushcfunction(L, caller);
    lua_pushvalue(L, function);
    lua_pushlightuserdata(L, (void *)c);
    lua_pushnumber(L, seconds);
    if (lua_pcall(L, 3, 0, 0) == LUA_OK)
        return TS_OK;
    ts_error_set("%s",
                 lua_type(L, -1) == LUA_TSTRING ? lua_tostring(L, -1) : "its function raised");
    lua_pop(L, 1);
    return TS_FAILED;
}

static ts_status supply(void *L, ts_invocation *c) {
    return call_back(L, call_supplier, SUPPLY, c, 0);
}

static ts_status observe(void *L, const ts_invocation *c, double seconds) {
    return call_back(L, call_observer, OBSERVE, c, seconds);
}

// Pushes a userdata that holds the numbers of the list at `index`, and room for as many tensors.
static ts_bindings push_bindings(lua_State *L, int index, const ts_model *model) {
    int count = (int)luaL_len(L, index);
    ts_tensor **tensors =
        lua_newuserdatauv(L, (size_t)count * (sizeof(ts_tensor *) + sizeof(int)), 0);
    int *values = (int *)(tensors + count);
    for (int i = 0; i < count; i++) {
        lua_geti(L, index, i + 1);
        values[i] = (int)lua_tointeger(L, -1), tensors[i] = NULL;
        luaL_argcheck(L, values[i] >= 0 && values[i] < model->value_count, index, "no such value");
        lua_pop(L, 1);
    }
    return (ts_bindings){count, values, tensors};
}

// model_run(model, fed values, their tensors, wanted values, supply, observe, inside): each that is
// wanted. supply(node, attributes, inputs...) gives outputs; observe(node, seconds, inputs,
// outputs) gives nothing.
static int model_run(lua_State *L) {
    ts_model *model = tsl_model(L);
    lua_settop(L, INSIDE);
    ts_hooks hooks = {L, lua_isnil(L, SUPPLY) ? NULL : supply,
                      lua_isnil(L, OBSERVE) ? NULL : observe, lua_toboolean(L, INSIDE)};
    ts_bindings feeds = push_bindings(L, FED, model), results = push_bindings(L, WANTED, model);
    feeds.tensors = (ts_tensor **)tsl_tensor_list(L, TENSORS, &feeds.count);
    luaL_argcheck(L, feeds.count == luaL_len(L, FED), TENSORS, "needs a tensor for each value");
    luaL_checkstack(L, results.count + LUA_MINSTACK, "too many outputs");
    ts_tensor ***slots = lua_newuserdatauv(L, (size_t)results.count * sizeof *slots, 0);
    for (int i = 0; i < results.count; i++)
        slots[i] = tsl_push_slot(L);
    model->hooks = &hooks;
    ts_status status = ts_visit.card && model->device == &ts_cpu
                           ? ts_model_run_away(model, ts_visit.card, feeds, results)
                           : ts_model_run(model, feeds, results);
    model->hooks = NULL;
    tsl_check(L, status);
    for (int i = 0; i < results.count; i++)
        *slots[i] = results.tensors[i];
    for (int i = 0; i < results.count; i++)
        open_carrier(L, -1 - i);
    return results.count;
}

static void append_node(lua_State *L, const ts_node *node) {
    tsl_push_node(L, node);
    lua_rawseti(L, -2, luaL_len(L, -2) + 1);
}

static void append_merged(lua_State *L, const ts_merged *merged) {
    int count = 0, before = (int)luaL_len(L, -1);
    for (const ts_merged *m = merged; m; m = m->before)
        count++;
    for (; merged; merged = merged->before) {
        tsl_push_node(L, merged->node);
        lua_rawseti(L, -2, before + count--);
    }
}

static void set_flag(lua_State *L, const char *field, bool flag) {
    lua_pushboolean(L, flag);
    lua_setfield(L, -2, field);
}

static void push_step(lua_State *L, const ts_plan *plan, const ts_step *step) {
    int weights =
        step->input_count > TS_LAYER_WEIGHTS ? step->inputs[TS_LAYER_WEIGHTS] : TS_NO_VALUE;
    lua_createtable(L, 0, 4);
    set_flag(L, "packed", weights != TS_NO_VALUE && plan->slots[weights].packed);
    set_flag(L, "remembered", step->memo);
    set_flag(L, "chained", step->defers);
    lua_newtable(L);
    for (int i = 0; i < (step->shortcut ? step->shortcut->part_count : 1); i++)
        append_node(L, step->shortcut ? step->shortcut->parts[i].node : step->node);
    append_merged(L, step->merged);
    lua_setfield(L, -2, "nodes");
}

// model_plan(model, fed values, wanted values): its steps
static int model_plan(lua_State *L) {
    ts_model *model = tsl_model(L);
    ts_bindings feeds = push_bindings(L, 2, model), results = push_bindings(L, 3, model);
    const ts_plan *plan = ts_plan_for(model, feeds, results);
    if (!plan)
        tsl_error(L, "%s: %s", model->path, ts_error_message());
    lua_createtable(L, plan->step_count, 0);
    for (int i = 0; i < plan->step_count; i++) {
        push_step(L, plan, &plan->steps[i]);
        lua_rawseti(L, -2, i + 1);
    }
    return 1;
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

// carrier(kind, items)
static int carrier(lua_State *L) {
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
    open_carrier(L, -1);
    lua_insert(L, -2);
    return 2;
}

void tsl_open_model_run(lua_State *L) {
    static const luaL_Reg functions[] = {{"model_run", model_run},
                                         {"model_plan", model_plan},
                                         {"model_reach", model_reach},
                                         {"model_supply", model_supply},
                                         {"model_read_value", model_read_value},
                                         {"carrier", carrier},
                                         {NULL, NULL}};
    luaL_setfuncs(L, functions, 0);
}
